"""Estimates with known standard errors: the normal-normal model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import format_number
from pymc_models.distributions import Cauchy, HalfCauchy, Normal
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.distributions.special import LOG_ROOT_2PI
from pymc_models.families.base import Defaults, Family
from pymc_models.families.terms import Term

if TYPE_CHECKING:
    from pymc_models.tables.table import Table


@dataclass(frozen=True, eq=False)
class Estimates(Family):
    estimate: Floats
    se: Floats

    conjugate = Normal
    quantity = "effect"
    is_additive = False
    no_data = (0.0, np.inf)
    synonyms = {
        "estimate": ("effect", "effect_size", "lift", "mean"),
        "se": ("standard_error", "std_error", "std_err", "stderr", "sem"),
    }

    @classmethod
    def read(cls, table: "Table", estimate: str, se: str, /) -> Self:
        data = cls(table.read_numbers(estimate), table.read_numbers(se))
        table.reject_rows(data.se <= 0, se, "a standard error must be above zero")
        return data

    @property
    def size(self) -> Floats:
        return 1.0 / self.se**2

    @property
    def observed(self) -> Floats:
        return self.estimate

    def describe(self, group: int) -> str:
        return f"{self.estimate[group]:,.6g} with a standard error of {self.se[group]:,.3g}"

    @staticmethod
    def describe_worth(worth: float) -> str:
        return f"one pseudo-observation with a standard error of {format_number(worth**-0.5)}"

    def aggregate(self, index: Ints) -> Self:
        precision = np.bincount(index, self.size)
        return type(self)(
            np.bincount(index, self.size * self.estimate) / precision, precision**-0.5
        )

    @staticmethod
    def population(centre: Values, spread: Values) -> Normal:
        return Normal(centre, spread)

    def update(self, prior: Normal) -> Normal:
        precision = prior.worth + self.size
        return Normal(
            prior.mu + self.size / precision * (self.estimate - prior.mu), precision**-0.5
        )

    def terms(self) -> list[Term]:
        # The square (estimate - mu)² is expanded about a point near both, to avoid cancellation.
        origin = self.size @ self.estimate / (self.size.sum() or 1.0)
        offset, variance = self.estimate - origin, 1 / self.size

        def compute_precision(v: Floats, normal: Normal, xp: MathBackend) -> Values:
            return 1 / (v + normal.sigma**2)

        def compute_cross_term(v: Floats, normal: Normal, xp: MathBackend) -> Values:
            return (normal.mu - origin) * compute_precision(v, normal, xp)

        def compute_origin_term(v: Floats, normal: Normal, xp: MathBackend) -> Values:
            precision = compute_precision(v, normal, xp)
            return 0.5 * (xp.log(precision) - (normal.mu - origin) ** 2 * precision) - LOG_ROOT_2PI

        return [
            Term(compute_origin_term, variance, np.ones(len(self))),
            Term(compute_cross_term, variance, offset),
            Term(compute_precision, variance, -0.5 * offset**2),
        ]

    def log_likelihood(self, value: Values) -> Floats:
        return np.asarray(Normal(value, self.se).logpdf(self.estimate))

    def simulate(self, value: Values, rng: np.random.Generator) -> Self:
        return type(self)(rng.normal(value, self.se), self.se)

    def observe(self, value: Values, **options: Any) -> None:
        import pymc as pm

        pm.Normal("estimate", mu=value, sigma=self.se, **options)

    def compute_link_log_likelihood(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return -0.5 * self.size * (self.estimate - point) ** 2

    def compute_marginal_kernel(self, population: Normal, xp: MathBackend = NUMPY) -> Values:
        variance = self.se**2 + population.sigma**2
        return -0.5 * ((self.estimate - population.mu) ** 2 / variance + np.log(variance))

    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        # Standard errors give the unit but not the size of the effects, hence the Cauchy tails.
        if plausible:
            midpoint, half_width = sum(plausible) / 2, (plausible[1] - plausible[0]) / 2
            centre, spread = Cauchy(midpoint, half_width), HalfCauchy(half_width / 2)
            return Defaults(Normal(midpoint, 1e3 * half_width), centre, spread, "range")
        known = self.se[np.isfinite(self.se)]
        unit = float(np.median(known)) if known.size else 1.0
        centre, spread = Cauchy(0.0, 1e3 * unit), HalfCauchy(unit)
        return Defaults(Normal(0.0, 1e6 * unit), centre, spread, "standard_errors")
