"""Prior elicitation from a range, a mean or quantiles, giving a Beta, a Gamma or a Normal."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from checks.display.formatting import format_list, format_percent
from checks.errors import InputError
from pymc_models.distributions import Beta, Conjugate, Gamma, Normal
from pymc_models.priors.types import Fixed, Prior


@dataclass(frozen=True)
class Elicited(Prior):
    """No pooling, from summaries that determine a distribution once the family is known."""

    @abstractmethod
    def fit_distribution(self, conjugate: type[Conjugate]) -> tuple[Conjugate, str]:
        """The matching distribution of type `conjugate`, and its `source` text."""

    def to_fixed(self, conjugate: type[Conjugate]) -> Fixed:
        """The equivalent `Fixed` prior, whose `source` says how it was derived."""
        distribution, method = self.fit_distribution(conjugate)
        return Fixed(distribution, source=", ".join(filter(None, [method, self.source])))


@dataclass(frozen=True)
class Range(Elicited):
    """No pooling, from the family's prior that has `mass` in the range and equal tails outside."""

    lower: float
    upper: float
    mass: float = 0.95

    def __post_init__(self) -> None:
        if not -math.inf < self.lower < self.upper < math.inf:
            raise InputError(f"{self} is empty, reversed or unbounded. Give finite lower < upper.")
        if not 0 < self.mass < 1:
            raise InputError(f"mass={self.mass:g} is not between 0 and 1. Give one such as 0.95.")

    def fit_distribution(self, conjugate: type[Conjugate]) -> tuple[Conjugate, str]:
        tail = (1 - self.mass) / 2
        source = (
            f"fitted to put {format_percent(self.mass)} between {self.lower:g} and {self.upper:g}"
        )
        return fit_quantiles(conjugate, (self.lower, self.upper), (tail, 1 - tail)), source

    @property
    def spec(self) -> str:
        return f"range({self.lower!r},{self.upper!r},{self.mass!r})"

    def __str__(self) -> str:
        return f"range({self.lower:g}, {self.upper:g})"


@dataclass(frozen=True)
class Mean(Elicited):
    """A prior mean and its effective sample size, `worth`: trials, exposure or precision."""

    mean: float
    worth: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.mean) and 0 < self.worth < math.inf):
            raise InputError(f"{self} needs a finite mean and a positive worth: mean(0.12, 100).")

    def fit_distribution(self, conjugate: type[Conjugate]) -> tuple[Conjugate, str]:
        minimum, maximum = conjugate.support
        if not minimum < self.mean < maximum:
            raise InputError(f"The mean {self.mean:g} must be between {minimum:g} and {maximum:g}.")
        return build_from_mean(conjugate, self.mean, self.worth), f"set to a mean of {self.mean:g}"

    @property
    def spec(self) -> str:
        return f"mean({self.mean!r},{self.worth!r})"

    def __str__(self) -> str:
        return f"mean({self.mean:g}, {self.worth:g})"


@dataclass(frozen=True, init=False)
class Quantiles(Elicited):
    """Values and the probability of falling below each: `Quantiles({0.1: 0.05, 0.9: 0.2})`."""

    levels: tuple[float, ...]
    values: tuple[float, ...]

    def __init__(self, quantiles: Mapping[float, float], *, source: str = "") -> None:
        levels = tuple(sorted(map(float, quantiles)))
        values = tuple(float(quantiles[level]) for level in levels)
        is_increasing = np.isfinite(values).all() and (np.diff(values) > 0).all()
        if len(levels) < 2 or not all(0 < level < 1 for level in levels) or not is_increasing:
            raise InputError(
                "Give two or more quantiles, as probabilities between 0 and 1 with values that "
                "rise with them: quantiles(p10=0.05, p90=0.2)."
            )
        vars(self).update(source=source, levels=levels, values=values)

    def fit_distribution(self, conjugate: type[Conjugate]) -> tuple[Conjugate, str]:
        outer_quantiles = (self.values[0], self.values[-1]), (self.levels[0], self.levels[-1])
        fitted = fit_quantiles(conjugate, *outer_quantiles)
        if len(self.levels) > 2:
            fitted = self._fit_least_squares(fitted)
        fitted_levels = fitted.cdf(np.array(self.values))
        # Two parameters cannot match three quantiles in general, so report the fitted levels.
        clauses = [
            f"{format_percent(p)} below {v:g}"
            for p, v in zip(fitted_levels, self.values, strict=True)
        ]
        return fitted, f"fitted to stated quantiles, putting {format_list(clauses)}"

    def _fit_least_squares(self, start: Conjugate) -> Conjugate:
        from scipy.optimize import least_squares

        def perturb_start(step: np.ndarray) -> Conjugate:
            link = start.link
            link_sd = math.sqrt(start.compute_link_cumulants()[1])
            mean = float(link.apply_inverse_link(link.apply_link(start.mean) + link_sd * step[0]))
            return build_from_mean(type(start), mean, float(start.worth * np.exp(step[1])))

        def compute_residuals(step: np.ndarray) -> np.ndarray:
            """In normal scores, which weight the tails as much as the centre."""
            fitted_levels = np.clip(
                perturb_start(step).cdf(np.array(self.values)), 1e-15, 1 - 1e-15
            )
            return np.asarray(special.ndtri(fitted_levels) - special.ndtri(self.levels))

        return perturb_start(least_squares(compute_residuals, [0, 0]).x)

    @property
    def spec(self) -> str:
        names = (f"p{100 * level:.10f}".rstrip("0").rstrip(".") for level in self.levels)
        pairs = (f"{n.replace('.', '_')}={v!r}" for n, v in zip(names, self.values, strict=True))
        return f"quantiles({','.join(pairs)})"

    def __str__(self) -> str:
        return self.spec


def build_from_mean(conjugate: type[Conjugate], mean: float, worth: float) -> Conjugate:
    """The `conjugate` distribution with this mean and effective sample size."""
    if conjugate is Beta:
        return Beta(mean * worth, (1 - mean) * worth)
    return Gamma(mean * worth, worth) if conjugate is Gamma else Normal(mean, worth**-0.5)


def fit_quantiles(
    conjugate: type[Conjugate], values: tuple[float, float], levels: tuple[float, float]
) -> Conjugate:
    """The `conjugate` distribution whose quantiles at `levels` are the increasing `values`."""
    lower, upper = values
    if conjugate is Normal:
        z = special.ndtri(levels)
        sigma = float((upper - lower) / (z[1] - z[0]))
        return Normal(float(lower - z[0] * sigma), sigma)
    if lower <= 0 or (conjugate is Beta and upper >= 1):
        valid = "strictly between 0 and 1 (write 5% as 0.05)" if conjugate is Beta else "above 0"
        raise InputError(
            f"No {conjugate.__name__} prior fits {lower:g} to {upper:g}: give values {valid}."
        )

    def match_lower_quantile(shape: float) -> Conjugate:
        if conjugate is Beta:
            return Beta(shape, float(special.btdtrib(shape, levels[0], lower)))
        return Gamma(shape, float(special.gammaincinv(shape, levels[0]) / lower))

    # With the lower quantile fixed, the upper one decreases with the first shape: bisect on it.
    bracket = [math.log(1e-4), math.log(1e13)]
    for _ in range(60):
        candidate = match_lower_quantile(math.exp(middle := sum(bracket) / 2))
        bracket[int(candidate.cdf(upper) > levels[1])] = middle
    if not np.allclose(candidate.cdf(np.array(values)), levels, rtol=1e-4):
        raise InputError(
            f"No {conjugate.__name__} prior fits {lower:g} to {upper:g}. Try another range."
        )
    return candidate
