"""Successes out of trials: the beta-binomial model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import format_count
from pymc_models.distributions import Beta, HalfNormal, TruncatedCauchy, Uniform
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.distributions.special import compute_log_rising_factorial, log_multiset
from pymc_models.families.base import Defaults, Family
from pymc_models.families.terms import Term

if TYPE_CHECKING:
    from pymc_models.tables.table import Table


@dataclass(frozen=True, eq=False)
class Rates(Family):
    successes: Ints
    trials: Ints

    conjugate = Beta
    quantity = "rate"
    synonyms = {
        "successes": ("success", "conversions", "converted", "redeemed", "redemptions", "clicks",
                      "hits", "wins", "responses", "purchases", "deaths", "cases", "events"),
        "trials": ("n", "attempts", "visitors", "issued", "sent", "impressions", "at_bats",
                   "operations", "patients", "users", "sample_size", "total"),
    }  # fmt: skip

    @classmethod
    def read(cls, table: "Table", successes: str, trials: str, /) -> Self:
        rates = cls(table.read_counts(successes), table.read_counts(trials))
        reason = f"that is more than the trials in {trials!r}. Correct it, or swap the two columns"
        table.reject_rows(rates.successes > rates.trials, successes, reason)
        return rates

    @classmethod
    def from_trials(cls, is_success: Bools) -> Self:
        """A row a trial. It stores one byte a row, since a table may have millions."""
        rates = cls.create_empty(0)
        ones = np.broadcast_to(np.int64(1), len(is_success))
        vars(rates).update(successes=is_success.view(np.int8), trials=ones)
        return rates

    def aggregate(self, index: Ints) -> Self:
        if self.successes.dtype != np.int8:
            return super().aggregate(index)
        trials = np.bincount(index)  # counting is several times as fast as a weighted sum
        successes = np.bincount(index[self.successes.view(bool)], minlength=len(trials))
        return self.from_arrays(successes, trials)

    @property
    def failures(self) -> Ints:
        return self.trials - self.successes

    @property
    def size(self) -> Floats:
        return self.trials.astype(float)

    @property
    def observed(self) -> Floats:
        return self.successes / np.where(self.trials > 0, self.trials, np.nan)

    def describe(self, group: int) -> str:
        return f"{self.successes[group]:,} of {self.trials[group]:,}"

    @staticmethod
    def describe_worth(worth: float) -> str:
        return format_count(float(f"{worth:.3g}"), "pseudo-observation")

    @staticmethod
    def population(centre: Values, spread: Values) -> Beta:
        # Beta(mu kappa, (1 - mu) kappa), where spread = 1 / sqrt(kappa mu (1 - mu)).
        return Beta(1 / (spread**2 * (1 - centre)), 1 / (spread**2 * centre))

    def update(self, prior: Beta) -> Beta:
        return Beta(prior.a + self.successes, prior.b + self.failures)

    def terms(self) -> list[Term]:
        ones = np.ones(self.design.shape)
        return [
            Term(lambda y, beta, xp: log_multiset(beta.a, y, xp), ones * self.successes, ones),
            Term(lambda f, beta, xp: log_multiset(beta.b, f, xp), ones * self.failures, ones),
            Term(lambda n, beta, xp: log_multiset(beta.worth, n, xp), self.size, -ones),
        ]

    def log_likelihood(self, value: Values) -> Floats:
        as_density = Beta(self.successes + 1.0, self.failures + 1.0).logpdf(value)
        return np.asarray(as_density - np.log1p(self.trials))

    def simulate(self, value: Values, rng: np.random.Generator) -> Self:
        return type(self)(rng.binomial(self.trials, value), self.trials)

    def observe(self, value: Values, **options: Any) -> None:
        import pymc as pm

        pm.Binomial("successes", n=self.trials, p=value, **options)

    def compute_link_log_likelihood(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return self.successes * point - self.trials * xp.softplus(point)

    def compute_link_derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        expected = self.trials * (rate := NUMPY.sigmoid(point))
        return self.successes - expected, expected * (1 - rate)

    def compute_marginal_kernel(self, population: Beta, xp: MathBackend = NUMPY) -> Values:
        shapes = [population.a, population.b, population.worth]
        counts = [self.successes, self.failures, self.trials]
        if xp is NUMPY:
            factors = list(map(compute_log_rising_factorial, shapes, counts))
        else:  # one call for all three keeps the graph small enough for PyTensor to fuse
            factors = compute_log_rising_factorial(xp.stack(shapes), xp.stack(counts), xp)
        return factors[0] + factors[1] - factors[2]

    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        flat, spread = Beta(1.0, 1.0), HalfNormal(1.0)
        if not plausible:
            return Defaults(flat, Uniform(0.0, 1.0), spread)
        midpoint = sum(plausible) / 2
        # However narrow the range, the centre's scale is at least 0.2 in log odds.
        scale = max((plausible[1] - plausible[0]) / 4, 0.2 * midpoint * (1 - midpoint))
        centre = TruncatedCauchy(float(f"{midpoint:.12g}"), float(f"{scale:.3g}"))
        return Defaults(flat, centre, spread, "range", is_flat_scaled=False)
