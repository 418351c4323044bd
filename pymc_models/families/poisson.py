"""Events over exposure: the gamma-Poisson model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import format_count, format_number
from pymc_models.distributions import Gamma, HalfCauchy, HalfNormal
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.distributions.special import compute_log_rising_factorial, log_multiset
from pymc_models.families.base import Defaults, Family
from pymc_models.families.terms import Term

if TYPE_CHECKING:
    from pymc_models.tables.table import Table


@dataclass(frozen=True, eq=False)
class Events(Family):
    events: Ints
    exposure: Floats

    conjugate = Gamma
    quantity = "rate"
    synonyms = {
        "events": ("count", "failures", "deaths", "cases", "incidents", "claims", "accidents"),
        "exposure": ("hours", "days", "years", "person_years", "population"),
    }

    @classmethod
    def read(cls, table: "Table", events: str, exposure: str, /) -> Self:
        data = cls(table.read_counts(events), table.read_numbers(exposure))
        table.reject_rows(data.exposure < 0, exposure, "an exposure cannot be negative")
        reason = "the row has events, so give the exposure they occurred in"
        table.reject_rows((data.exposure == 0) & (data.events > 0), exposure, reason)
        if not data.exposure.any():
            table.reject_rows(
                data.exposure == 0, exposure, "at least one group needs some exposure"
            )
        return data

    @property
    def size(self) -> Floats:
        return self.exposure

    @property
    def observed(self) -> Floats:
        return self.events / np.where(self.exposure > 0, self.exposure, np.nan)

    def describe(self, group: int) -> str:
        events = format_count(self.events[group], "event")
        return f"{events} in an exposure of {self.exposure[group]:,.10g}"

    def describe_outcome(self, outcome: str, group: int) -> str:
        return f"{outcome} events in an exposure of {self.exposure[group]:,.10g}"

    @staticmethod
    def describe_worth(worth: float) -> str:
        return f"a pseudo-exposure of {format_number(worth)}"

    @staticmethod
    def population(centre: Values, spread: Values) -> Gamma:
        return Gamma(1 / spread**2, 1 / (spread**2 * centre))

    def update(self, prior: Gamma) -> Gamma:
        return Gamma(prior.shape + self.events, prior.rate + self.exposure)

    def terms(self) -> list[Term]:
        ones = np.ones(self.design.shape)
        nonzero = np.where(self.size > 0, self.size, self.size.max(initial=1.0))
        return [
            Term(lambda y, gamma, xp: log_multiset(gamma.shape, y, xp), ones * self.events, ones),
            Term(lambda e, gamma, xp: gamma.shape * xp.log1p(e / gamma.rate), self.size, -ones),
            Term(lambda e, gamma, xp: xp.log1p(gamma.rate / e), nonzero, -ones * self.events),
        ]

    def log_likelihood(self, value: Values) -> Floats:
        return np.asarray(Gamma(self.events + 1.0, 1.0).logpdf(value * self.exposure))

    def simulate(self, value: Values, rng: np.random.Generator) -> Self:
        return type(self)(rng.poisson(value * self.exposure), self.exposure)

    def observe(self, value: Values, **options: Any) -> None:
        import pymc as pm

        pm.Poisson("events", mu=value * self.exposure, **options)

    def compute_link_log_likelihood(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return self.events * point - self.exposure * np.exp(point)

    def compute_marginal_kernel(self, population: Gamma, xp: MathBackend = NUMPY) -> Values:
        shape, rate, events = population.shape, population.rate, self.events
        decay = shape * xp.log1p(self.exposure / rate) + events * xp.log(rate + self.exposure)
        if xp is NUMPY or not isinstance(events, np.ndarray):
            return compute_log_rising_factorial(shape, events, xp) - decay
        counts, index = np.unique(events, return_inverse=True)  # every row has the same shape
        return compute_log_rising_factorial(shape, counts, xp)[index] - decay

    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        # A half-Cauchy is flat near zero, so it does not inflate all-zero counts, and its heavy
        # tail does not shrink counts far above its scale.
        if plausible:
            scale, flat_mean = sum(plausible) / 2, 5 * plausible[1]
        else:
            scale = 100 / (float(self.exposure.mean()) if self.exposure.any() else 1.0)
            flat_mean = 1e6 * scale
        flat, centre = Gamma(1.0, 1 / flat_mean), HalfCauchy(scale)
        return Defaults(flat, centre, HalfNormal(1.0), "range" if plausible else "exposures")
