"""A sequential test of revenue, whose visitors and orders are simulated."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from checks.arrays import Bools, Floats, Ints
from pymc_models.decisions.arm_posterior import SampledArmPosterior
from pymc_models.decisions.sequential.design import SequentialDesign
from pymc_models.decisions.stopping_rules import StoppingRule
from pymc_models.distributions import Beta
from pymc_models.families.binomial import Rates
from pymc_models.families.revenue import RevenueTotals
from pymc_models.inference.hurdle import HurdlePosterior, approximate_revenue
from pymc_models.models.shared_baseline import compute_shared_prior
from pymc_models.models.spend import Orders, Spend
from pymc_models.priors.types import SharedBaseline

_DRAW_COUNT = 512


@dataclass(frozen=True, eq=False, kw_only=True)
class RevenueDesign(SequentialDesign):
    """Each arm converts as in `pilot`, with its orders rescaled to its true revenue.

    The sizes of `rounds` are visitors, and `prior` is a conjugate prior on conversion. The prior on
    spend is rebuilt from the simulated orders at each look.
    """

    pilot: HurdlePosterior

    @property
    def is_enumerable(self) -> bool:
        return False

    def estimate_cost(self, rule: StoppingRule) -> float:
        return max(50.0 * self.sizes.size, 200)

    def choose_batch_size(self, rule: StoppingRule) -> int:
        return 200

    def start(self, true_rates: Floats) -> "_RevenueState":
        amounts = self.pilot.spend.amounts * (true_rates.T / self.pilot.mean)[..., None]
        return _RevenueState(self, true_rates, amounts, np.zeros(amounts.shape, np.int64))


@dataclass(frozen=True, eq=False)
class _RevenueState:
    """`amounts` and `counts` of orders have the shape (test_count, arm_count, band_count)."""

    design: RevenueDesign
    true_rates: Floats
    amounts: Floats
    counts: Ints
    analysis: SampledArmPosterior | None = None

    @property
    def posterior(self) -> SampledArmPosterior:
        assert self.analysis is not None
        return self.analysis

    def advance(self, look: int, rng: np.random.Generator) -> Self:
        pilot, sizes = self.design.pilot, np.rint(self.design.sizes).astype(np.int64)
        added, weights = sizes[look] - sizes[look - 1] * (look > 0), pilot.spend.concentrations
        buyers = rng.binomial(added, pilot.conversion.mean, self.counts.shape[:2])
        counts = self.counts + rng.multinomial(buyers, weights / weights.sum(axis=1, keepdims=True))
        return replace(self, counts=counts, analysis=self._analyse(counts, sizes[look], rng))

    def select(self, tests: Bools) -> Self:
        return type(self)(
            self.design, self.true_rates[:, tests], self.amounts[tests], self.counts[tests]
        )

    def _analyse(
        self, counts: Ints, visitors: Ints, rng: np.random.Generator
    ) -> SampledArmPosterior:
        amounts, entries = self.amounts, np.flatnonzero(counts)
        orders = Orders(
            amounts.ravel()[entries], entries // counts.shape[2], counts.ravel()[entries]
        )
        spend = Spend.from_orders(orders, np.broadcast_to(visitors, counts.shape[:2]))
        buyers, prior = counts.sum(axis=2), self.design.prior
        if isinstance(prior, SharedBaseline):
            prior = compute_shared_prior(Rates(buyers.T, visitors[:, None])).take(np.s_[:, None])
        assert isinstance(prior, Beta)
        conversion = Rates(buyers, visitors).update(prior)
        draws = approximate_revenue(spend, conversion, _DRAW_COUNT, rng)
        # With no order there is no unit, so the arms count as empty and no rule stops.
        sizes = visitors[:, None] * buyers.any(axis=1)
        data = RevenueTotals.from_arrays((amounts * counts).sum(axis=2).T, sizes)
        return SampledArmPosterior(draws, utility=self.design.utility, data=data)
