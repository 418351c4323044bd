"""The interface of a likelihood with a conjugate prior, which every model and solver uses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import format_bounds, format_number
from checks.errors import InputError
from pymc_models.distributions import Conjugate, Distribution
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.families.terms import Term
from pymc_models.priors.elicitation import Elicited
from pymc_models.priors.provenance import Origin, Provenance, ScaleSource
from pymc_models.priors.types import Complete, Fixed, Pooled, PooledGamma, Prior, SharedBaseline

if TYPE_CHECKING:
    from pymc_models.tables.table import Table


class Defaults(NamedTuple):
    """The distributions that the priors `flat` and `pooled` resolve to."""

    flat: Conjugate
    centre: Distribution
    spread: Distribution
    scaled_to: ScaleSource | None = None
    """What set their scale, or None if they are scale-free."""
    is_flat_scaled: bool = True
    """False if `scaled_to` applies only to the pooled prior."""


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """Observed data: an outcome and what it was measured over, each with one entry a group.

    The methods broadcast, with groups on the last axis.
    """

    conjugate: ClassVar[type[Conjugate]]
    quantity: ClassVar[str]
    """The name of each group's parameter, in paragraphs and in the PyMC model."""
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]]
    """For each field, the column names that are found without an option."""
    is_additive: ClassVar[bool] = True
    """Whether two rows of one group merge by adding their fields."""
    no_data: ClassVar[tuple[float, float]] = (0, 0)
    """The fields of a group with no data."""
    reference_value: ClassVar[float | None] = None
    """The value that groups are compared with, if it is not that of the typical group."""
    has_known_noise: ClassVar[bool] = True
    """False if the likelihood has a scale parameter that must be estimated."""

    def __post_init__(self) -> None:
        for name, dtype in self.get_dtypes().items():
            given = vars(self)[name]
            if isinstance(given, (np.ndarray, Sequence, Real)):  # not a PyTensor variable
                vars(self)[name] = np.array(given, dtype, copy=None, ndmin=1)

    @classmethod
    @cache
    def get_dtypes(cls) -> Mapping[str, type[np.int64 | np.float64]]:
        """The type of each field, by name: the outcome and then the design."""
        return {field.name: np.int64 if field.type is Ints else np.float64 for field in fields(cls)}

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without the cached closures, which do not pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    # Data

    @classmethod
    @abstractmethod
    def read(cls, table: "Table", outcome: str, size: str, /) -> Self:
        """Read and validate the two named columns."""

    @classmethod
    def create_empty(cls, group_count: int = 1) -> Self:
        """Groups with no data."""
        return cls.from_arrays(*(np.full(group_count, value) for value in cls.no_data))

    @property
    @abstractmethod
    def size(self) -> Floats:
        """How much data each group has, in the unit of a prior's `worth`."""

    @property
    @abstractmethod
    def observed(self) -> Floats:
        """Each group's own unpooled value; NaN for a group with no data."""

    @abstractmethod
    def describe(self, group: int) -> str:
        """Format one group's data: '1 of 18'."""

    @classmethod
    def is_proportion(cls) -> bool:
        """Whether the quantity lies between 0 and 1, and so is shown as a percentage."""
        return cls.conjugate.support == (0, 1)

    @classmethod
    def format_values(cls, *values: float) -> list[str]:
        """Format values of the quantity, or an estimate and its bounds. A proportion gets "%"."""
        scale, unit = (100, "%") if cls.is_proportion() else (1, "")
        scaled = [scale * value for value in values]
        texts = format_bounds(*scaled) if len(scaled) == 3 else map(format_number, scaled)
        return [text + unit for text in texts]

    def describe_outcome(self, outcome: str, group: int) -> str:
        """As `describe`, with the text `outcome` in place of the group's own."""
        return f"{outcome} of {self.design[group]:,}"

    @staticmethod
    @abstractmethod
    def describe_worth(worth: float) -> str:
        """Format a prior effective sample size: '100 pseudo-observations'."""

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self.get_dtypes()}

    @property
    def outcome(self) -> NDArray[Any]:
        return next(iter(self.arrays.values()))

    @property
    def design(self) -> NDArray[Any]:
        """The second field, which is known before the outcome is."""
        return list(self.arrays.values())[-1]

    @property
    def is_censored(self) -> Bools:
        """Whether each outcome is known only to lie in a range. See `families.censored`."""
        return np.zeros(self.outcome.shape, bool)

    @property
    def imputed(self) -> "Family":
        """The same data with every outcome exact."""
        return self

    @property
    def reported_arrays(self) -> dict[str, NDArray[Any]]:
        """`arrays` for display, with text such as `<5` for a censored outcome."""
        return self.arrays

    @property
    def reported_values(self) -> Floats:
        """`observed` for display, with NaN for a censored outcome."""
        return np.where(self.is_censored, np.nan, self.observed)

    def censor_values(self, values: Floats) -> Floats:
        """Replace each value that lies in its group's censored range by the upper bound."""
        return values

    def __len__(self) -> int:
        return len(self.design)

    @classmethod
    def from_arrays(cls, *arrays: Values) -> Self:
        """Build the data from its outcome and design arrays, in that order."""
        return cls(*arrays)

    def take(self, index: Any) -> Self:
        return self.from_arrays(self.outcome[index], self.design[index])

    def resize(self, size: ArrayLike) -> Self:
        """A design for the same groups, with new values of the second field and no outcomes."""
        name, old = list(self.arrays.items())[-1]
        new = np.asarray(size, float)
        is_integer = old.dtype.kind == "i"
        if (
            new.shape not in ((), old.shape)
            or not ((new > 0) & (new <= 1e15)).all()
            or (is_integer and (new % 1).any())
        ):
            kind = "whole number" if is_integer else "number"
            raise InputError(f"Give the {name} as one positive {kind}, or one for each group.")
        return self.from_arrays(np.zeros(old.shape), np.broadcast_to(new, old.shape))

    def aggregate(self, index: Ints) -> Self:
        """Merge entry `i` into group `index[i]`."""
        return self.from_arrays(np.bincount(index, self.outcome), np.bincount(index, self.design))

    def combine(self, other: Self) -> Self:
        """Merge two independent samples of the same groups."""
        return self.concatenate(other).aggregate(np.tile(np.arange(len(self)), 2))

    def concatenate(self, other: Self) -> Self:
        """These groups, followed by those of `other`, which may be censored only if these are."""
        return self.from_arrays(*map(np.append, self.arrays.values(), other.arrays.values()))

    def mask(self, keep: Bools) -> Self:
        """The same groups, with no data where `keep` is false."""
        return self.from_arrays(*map(partial(np.where, keep), self.arrays.values(), self.no_data))

    def aggregate_all(self) -> Self:
        """Merge all groups into one."""
        return self.aggregate(np.zeros(len(self), np.int64))

    def deduplicate(self) -> tuple[Self, Ints]:
        """The distinct groups, and each original group's index among them."""
        pairs = np.column_stack([self.outcome, self.design]).astype(float).view(complex).ravel()
        _, first, index = np.unique(pairs, return_index=True, return_inverse=True)
        return self.take(first), index

    # The model

    @staticmethod
    @abstractmethod
    def population(centre: Values, spread: Values) -> Conjugate:
        """The distribution that groups come from."""

    @abstractmethod
    def update(self, prior: Any) -> Conjugate:
        """Each group's posterior under a conjugate prior."""

    def update_jointly(self, prior: Conjugate) -> Conjugate:
        """The posterior of one value that all groups share."""
        return self.aggregate_all().update(prior)

    @abstractmethod
    def terms(self) -> list[Term]:
        """The additive terms of each group's log marginal likelihood."""

    @abstractmethod
    def log_likelihood(self, value: Values) -> Floats:
        """Each group's log likelihood when its parameter is `value`."""

    @abstractmethod
    def simulate(self, value: Values, rng: np.random.Generator) -> Self:
        """New outcomes on the same design."""

    @abstractmethod
    def observe(self, value: Values, **options: Any) -> None:
        """Add the likelihood to the PyMC model in context; `options` hold `observed` and `dims`."""

    @abstractmethod
    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        """Proper default priors, which may use the design but never the outcomes."""

    def compute_link_log_likelihood(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        """`log_likelihood` at `point` on the link scale, up to a constant.

        This is the density that `observe` states. Override it only with a faster equivalent.
        """
        value = self.conjugate.link.apply_inverse_link(point, xp)
        if xp is NUMPY:
            return self.log_likelihood(value)
        import pymc as pm

        with pm.Model(model=None) as model:
            self.observe(value)
        return pm.logp(model.free_RVs[0], self.outcome, warn_rvs=False)

    def compute_link_derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        """The score and the information of `log_likelihood` at `point` on the link scale.

        These hold for a canonical link. A family with any other link overrides them.
        """
        link = self.conjugate.link
        score = self.size * (self.observed - link.apply_inverse_link(point))
        return score, self.size * np.exp(link.compute_log_jacobian(point)) + np.zeros(point.shape)

    def compute_marginal_kernel(self, population: Any, xp: MathBackend = NUMPY) -> Values:
        """`compute_log_marginal` up to a constant. Override it only with a faster equivalent."""
        return self.compute_log_marginal(population, xp)

    def compute_expected_outcome(self, value: Values) -> Floats:
        """The mean outcome when a group's parameter is `value`."""
        return np.asarray(value * self.size if self.is_additive else value)

    def compute_spread(self, centre: Values, worth: Values) -> Values:
        """The spread of the population that has this centre and worth."""
        return np.sqrt(self.population(centre, 1.0).worth / worth)

    def compute_log_marginal(self, population: Conjugate, xp: MathBackend = NUMPY) -> Values:
        """Each group's log likelihood, with its parameter integrated over `population`."""
        return sum(t.weights * t.function(t.values, population, xp) for t in self.terms())

    @cached_property
    def log_evidence(self) -> Callable[..., Values]:
        """`compute_log_marginal` summed over groups, at a cost independent of their number."""
        terms = [term.compress() for term in self.terms()]

        def compute_evidence(population: Conjugate, xp: MathBackend = NUMPY) -> Values:
            return sum(t.function(t.values, population, xp) @ t.weights for t in terms)

        return compute_evidence

    def resolve_prior_defaults(
        self,
        prior: Prior,
        plausible: tuple[float, float] | None = None,
        history: "Family | None" = None,
    ) -> Prior:
        """`prior` with its defaults filled in for this family; an error if it does not suit."""
        if isinstance(prior, Fixed | Complete) and prior.distribution is not None:
            self._require(isinstance(prior.distribution, self.conjugate), prior)
            return prior
        past = history.get_observed_range() if history is not None and not plausible else None
        default = self.defaults(plausible or past)
        scaled_to = "history" if past and default.scaled_to else default.scaled_to
        match prior:
            case Elicited():
                return prior.to_fixed(self.conjugate)
            case SharedBaseline() if self.outcome.dtype.kind != "i":  # flat favours no estimate
                return self.resolve_prior_defaults(Fixed(source=prior.source), plausible, history)
            case SharedBaseline():  # the data will set its scale
                return replace(prior, distribution=default.flat).mark_default(None)
            case Fixed(None) | Complete(None):
                prior = replace(prior, distribution=default.flat)
                return prior.mark_default(scaled_to if default.is_flat_scaled else None)
            case PooledGamma():
                self._require(self.conjugate.support == (0, np.inf), prior)
            case Pooled(centre, spread):
                self._validate_hyperpriors(centre, spread)
                if centre and spread:
                    return prior
                prior = replace(
                    prior, centre=centre or default.centre, spread=spread or default.spread
                )
                if not (centre or spread):
                    return prior.mark_default(scaled_to)
                unscaled = self.defaults(None)
                if scaled_to and not unscaled.scaled_to and centre == unscaled.centre:
                    return prior.mark_default(None)  # the default as it is with no reference
                origin: Origin = "default_spread" if centre else "default_centre"
                return replace(prior, provenance=Provenance(origin, scaled_to))
        return prior

    def approximate_link_moments(self) -> tuple[Floats, Floats]:
        """The approximate mean and variance of each unpooled posterior, on the link scale."""
        return self.update(self.defaults(None).flat).compute_link_cumulants()[:2]

    def get_observed_range(self) -> tuple[float, float] | None:
        """The range of the observed values, if they have one."""
        values = self.observed[self.size > 0]
        if not values.size or not np.ptp(values):
            return None
        return float(values.min()), float(values.max())

    def _validate_hyperpriors(
        self, centre: Distribution | None, spread: Distribution | None
    ) -> None:
        minimum, maximum = self.conjugate.support
        if centre and not minimum <= centre.ppf(0.0) < centre.ppf(1.0) <= maximum:
            name = "logitnormal" if maximum == 1 else "lognormal"
            raise InputError(
                f"The centre {centre} allows an impossible {self.quantity}. Give one that stays "
                f"within {minimum:g} to {maximum:g}. For a normal prior on the "
                f"{self.conjugate.link.name}, write centre={name}(mu,sigma)."
            )
        if spread and spread.ppf(0.0) < 0:
            raise InputError(f"A spread cannot be negative: for {spread} use halfnormal.")

    def _require(self, suits: bool, prior: Prior) -> None:
        if not suits:
            raise InputError(
                f"The prior {prior} does not suit {' and '.join(self.arrays)}. Choose from pooled, "
                f"flat, complete, empirical, range(lo,hi) or {self.conjugate.__name__.lower()}(…)."
            )
