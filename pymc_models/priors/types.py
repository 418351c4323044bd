"""The prior types: no pooling, complete pooling, partial pooling, and priors on a lift."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from checks.errors import InputError
from pymc_models.distributions import (
    Conjugate,
    Distribution,
    LogNormal,
    Normal,
    TruncatedCauchy,
    Uniform,
)
from pymc_models.distributions.links import Values
from pymc_models.priors.population import LEARNT_TAILS, LIGHT_TAILS, MIN_GROUP_COUNT, ScaleMixture
from pymc_models.priors.provenance import USER_GIVEN, Provenance, ScaleSource, describe_default

type Tails = Literal["learnt", "light"]

_UNHASHED = {"fingerprint": False}  # `validation.identity` adds such a field where it is in use


@dataclass(frozen=True)
class Prior(ABC):
    source: str = field(default="", kw_only=True)
    """Display text on where it came from, to follow its name: 'from last year's vouchers'."""
    provenance: Provenance = field(
        default=USER_GIVEN, kw_only=True, repr=False, compare=False, metadata={"fingerprint": False}
    )
    """Its origin as typed data, which the package sets and the gate reads."""

    def __post_init__(self) -> None:
        for part in vars(self).values():
            if isinstance(part, Distribution):
                part.checked()

    def mark_default(self, scaled_to: ScaleSource | None) -> Self:
        """This prior with the provenance of a default and, unless it has one, the source."""
        source = self.source or describe_default(scaled_to)
        return replace(self, source=source, provenance=Provenance("default", scaled_to))

    @property
    @abstractmethod
    def spec(self) -> str:
        """Text that `parse_prior` reads back to this prior, less its source."""

    @property
    def stored_name(self) -> str:
        """What names the prior in a calibration. Unlike `spec`, it is independent of defaults."""
        return self.spec

    @abstractmethod
    def __str__(self) -> str: ...


@dataclass(frozen=True)
class Fixed(Prior):
    """No pooling: every group starts from `distribution`. Without one, it is the flat prior."""

    distribution: Conjugate | None = None

    @property
    def spec(self) -> str:
        return _spec(self.distribution) if self.distribution else "flat"

    def __str__(self) -> str:
        return str(self.distribution or "flat")


@dataclass(frozen=True)
class SharedBaseline(Fixed):
    """No pooling, but every arm starts from one event's worth of data at the arms' typical rate.

    Before there are data the baseline is unknown, so the gate judges the flat prior. The model of
    a dataset replaces `distribution` with one that is centred on that dataset.
    """

    @property
    def spec(self) -> str:
        return "shared"

    def __str__(self) -> str:
        return "a shared baseline"


@dataclass(frozen=True)
class Complete(Prior):
    """Complete pooling: all groups share one value, which starts from `distribution` or flat."""

    distribution: Conjugate | None = None

    @property
    def spec(self) -> str:
        return f"complete({_spec(self.distribution)})" if self.distribution else "complete"

    def __str__(self) -> str:
        return f"complete pooling under {self.distribution or 'a flat prior'}"


@dataclass(frozen=True)
class Empirical(Prior):
    """Empirical Bayes: the best-fitting population, taken as known. Intervals are too narrow."""

    @property
    def spec(self) -> str:
        return "empirical"

    def __str__(self) -> str:
        return "empirical Bayes"


@dataclass(frozen=True)
class Hierarchical(Prior):
    """Partial pooling: groups come from a population whose centre and spread are uncertain."""

    @property
    @abstractmethod
    def outline(self) -> tuple[Distribution, Distribution]:
        """Distributions with the support and approximate scale of the centre and of the spread."""

    @abstractmethod
    def log_density(self, centre: Values, spread: Values) -> Values: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int | None = None) -> tuple[Values, Values]:
        """Centres and spreads."""

    @abstractmethod
    def to_pymc(self) -> tuple[Any, Any]:
        """Add the centre, `mu`, and `spread` to the PyMC model in context."""

    def compute_free_variables(self, centre: Values, spread: Values) -> dict[str, Values]:
        """The values of the free variables that `to_pymc` adds."""
        return {"mu": centre, "spread": spread}


@dataclass(frozen=True)
class Pooled(Hierarchical):
    """Partial pooling with a prior on each of centre and spread; a family fills in those left out.

    The spread is about the sd of the groups: of their logits for rates, of their logs for events.
    """

    centre: Distribution | None = None
    spread: Distribution | None = None
    tails: Tails = field(default="learnt", kw_only=True, metadata=_UNHASHED)
    """With "learnt", some groups may be outliers from a wider population; with "light", none."""
    size_trend: bool = field(default=True, kw_only=True, metadata=_UNHASHED)
    """Whether the centre of rates and events may trend with a group's log size."""
    # In a multilevel model, the prior on one level's spread in place of its share of `spread`.
    region_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)
    subregion_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)
    group_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)
    covariate_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)
    period_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)
    trend_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)
    cell_spread: Distribution | None = field(default=None, kw_only=True, metadata=_UNHASHED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tails not in get_args(Tails.__value__):
            raise InputError.unknown("tails", str(self.tails), get_args(Tails.__value__))
        if not isinstance(self.size_trend, bool):
            raise InputError(f"size_trend must be true or false, not {self.size_trend!r}.")
        for level, prior in self.level_spreads.items():
            if prior.ppf(0.0) < 0:
                raise InputError(f"{level}_spread cannot be negative: for {prior} use halfnormal.")

    @property
    def level_spreads(self) -> dict[str, Distribution]:
        """The priors of the levels that have their own, by the level's name."""
        return {name.removesuffix("_spread"): prior for name, prior in self._own_spreads.items()}

    @property
    def _own_spreads(self) -> dict[str, Distribution]:
        return {k: prior for k, prior in vars(self).items() if k.endswith("_spread") and prior}

    @property
    def is_simple(self) -> bool:
        """Whether there is one population, with no outliers and no trend, for any groups."""
        return self.tails == "light" and not self.size_trend

    def simplify(self) -> "Pooled":
        """The same prior with light tails and no size trend."""
        return replace(self, tails="light", size_trend=False)

    def restore_released_defaults(self) -> "Pooled":
        """This resolved prior as release 0.1.0 meant it, which did not scale a rate's centre."""
        if not (self.provenance.has_default_centre and isinstance(self.centre, TruncatedCauchy)):
            return self.simplify()
        is_described = self.source == describe_default(self.provenance.scaled_to)
        return replace(
            self.simplify(),
            centre=Uniform(0.0, 1.0),
            source=describe_default(None) if is_described else self.source,
            provenance=Provenance(self.provenance.origin),
        )

    def allows_outliers(self, group_count: int) -> bool:
        return self.tails != "light" and group_count >= MIN_GROUP_COUNT

    def select_tails(self, group_count: int) -> ScaleMixture:
        """The population's scale mixture, for `group_count` groups with data."""
        if not self.allows_outliers(group_count):
            return LIGHT_TAILS
        return LEARNT_TAILS.scale_to(self.outline[1])

    @property
    def outline(self) -> tuple[Distribution, Distribution]:
        if self.centre is None or self.spread is None:
            raise ValueError("centre or spread is None: call Family.resolve_prior_defaults first.")
        return self.centre, self.spread

    def log_density(self, centre: Values, spread: Values) -> Values:
        return self.outline[0].logpdf(centre) + self.outline[1].logpdf(spread)

    def draw(self, rng: np.random.Generator, size: int | None = None) -> tuple[Values, Values]:
        return self.outline[0].draw(rng, size), self.outline[1].draw(rng, size)

    def to_pymc(self) -> tuple[Any, Any]:
        return self.outline[0].to_pymc("mu"), self.outline[1].to_pymc("spread")

    @property
    def spec(self) -> str:
        tails = "light" if self.tails == "light" else None
        size_trend = None if self.size_trend else "false"
        return _pooled_spec(
            centre=self.centre,
            spread=self.spread,
            tails=tails,
            size_trend=size_trend,
            **self._own_spreads,
        )

    @property
    def stored_name(self) -> str:
        # Release 0.1.0 had neither feature, so a name lists the features that are present.
        tails = None if self.tails == "light" else self.tails
        size_trend = "true" if self.size_trend else None
        return _pooled_spec(
            centre=self.centre,
            spread=self.spread,
            tails=tails,
            size_trend=size_trend,
            **self._own_spreads,
        )

    def __str__(self) -> str:
        centre, spread = self.centre or "the default", self.spread or "the default"
        limits = ["light tails"] * (self.tails == "light") + ["no size trend"] * (
            not self.size_trend
        )
        own = [f"{level} spread {prior}" for level, prior in self.level_spreads.items()]
        *first, last = f"centre {centre}", f"spread {spread}", *own, *limits
        return f"partial pooling with {', '.join(first)} and {last}"


@dataclass(frozen=True)
class PooledGamma(Hierarchical):
    """Partial pooling of events as textbooks state it: priors on the Gamma's own parameters."""

    shape: Distribution
    rate: Distribution

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(part.ppf(0.0) == 0 and part.ppf(1.0) > 1e15 for part in (self.shape, self.rate)):
            raise InputError(
                "The priors on shape and rate must span all positive values: "
                "use exponential, gamma, lognormal, halfnormal or halfcauchy."
            )

    @property
    def outline(self) -> tuple[Distribution, Distribution]:
        log_shape, log_rate = np.log([self.shape.ppf(0.5), self.rate.ppf(0.5)])
        return LogNormal(log_shape - log_rate, 3.0), LogNormal(-log_shape / 2, 1.0)

    def log_density(self, centre: Values, spread: Values) -> Values:
        shape = spread**-2
        log_jacobian = np.log(2) - 5 * np.log(spread) - 2 * np.log(centre)
        return self.shape.logpdf(shape) + self.rate.logpdf(shape / centre) + log_jacobian

    def draw(self, rng: np.random.Generator, size: int | None = None) -> tuple[Values, Values]:
        shape = self.shape.draw(rng, size)
        return shape / self.rate.draw(rng, size), shape**-0.5

    def to_pymc(self) -> tuple[Any, Any]:
        import pymc as pm

        shape, rate = self.shape.to_pymc("alpha"), self.rate.to_pymc("beta")
        return pm.Deterministic("mu", shape / rate), pm.Deterministic("spread", shape**-0.5)

    def compute_free_variables(self, centre: Values, spread: Values) -> dict[str, Values]:
        return {"alpha": spread**-2, "beta": spread**-2 / centre}

    @property
    def spec(self) -> str:
        return _pooled_spec(shape=self.shape, rate=self.rate)

    def __str__(self) -> str:
        return f"partial pooling with shape {self.shape} and rate {self.rate}"


@dataclass(frozen=True, init=False)
class Sceptical(Prior):
    """A prior on the lift between arms: a distribution, or the sd of a Normal about no lift."""

    lift: Distribution

    def __init__(
        self, lift: Distribution | float, *, source: str = "", provenance: Provenance = USER_GIVEN
    ) -> None:
        distribution = lift if isinstance(lift, Distribution) else Normal(0.0, lift)
        vars(self).update(source=source, provenance=provenance, lift=distribution.checked())

    @property
    def spec(self) -> str:
        return f"sceptical({_spec(self.lift)})"

    def __str__(self) -> str:
        return f"sceptical, with the lift {self.lift}"


def _spec(distribution: Distribution) -> str:
    values = (repr(float(value)).removesuffix(".0") for value in distribution.parameters.values())
    return f"{type(distribution).__name__.lower()}({','.join(values)})"


def _pooled_spec(**parts: Distribution | str | None) -> str:
    stated = ", ".join(
        f"{name}={part if isinstance(part, str) else _spec(part)}"
        for name, part in parts.items()
        if part
    )
    return f"pooled({stated})" if stated else "pooled"
