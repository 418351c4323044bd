"""The posterior of revenue: the product of independent posteriors of conversion and spend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from checks.arrays import Floats
from checks.display.result import Finding
from pymc_models.distributions import Beta
from pymc_models.distributions.dirichlet import sample_weighted_means
from pymc_models.distributions.lattice import GammaLattice, approximate_gamma_quantiles
from pymc_models.inference.exact import UnpooledPosterior
from pymc_models.inference.posterior import DrawsPosterior, Posterior
from pymc_models.models.base import Draws
from pymc_models.models.spend import Spend

if TYPE_CHECKING:
    from checks.sampling.nuts import Samples
    from checks.sbc.study import FailureKind

_MAX_LATTICE_GROUP_COUNT = 5  # a lattice loses its advantage in many dimensions
_BLOCK_TEST_COUNT = 32  # the tests of a batch that have random numbers of their own


@dataclass(frozen=True, eq=False)
class HurdlePosterior(DrawsPosterior):
    """Its means are exact, and its intervals come from quasi-random points or independent draws."""

    conversion: Posterior
    spend: Spend
    seed: int = 0
    quantity: str = "revenue"

    @cached_property
    def draws(self) -> Draws:
        conversion, spend, group_count = self.conversion, self.spend, len(self.spend.counts)
        if group_count > _MAX_LATTICE_GROUP_COUNT or not isinstance(conversion, UnpooledPosterior):
            count = np.clip(200_000 // group_count, 2_000, 20_000)
            return self.draw(int(count), np.random.default_rng(self.seed))
        lattice, beta = GammaLattice(), conversion.data.update(conversion.population)
        buyers, others = map(lattice, beta.parameters.values())
        rate = buyers / (buyers + others)
        mean_order = sample_weighted_means(spend.amounts, spend.concentrations, lattice)
        return {"rate": rate.T, "spend": mean_order.T, self.quantity: (rate * mean_order).T}

    @cached_property
    def mean(self) -> Floats:
        return self.conversion.mean * self.spend.mean

    @property
    def data_weight(self) -> Floats:
        return self.conversion.data_weight * self.spend.data_weight

    @property
    def draw_limit(self) -> int | None:
        return self.conversion.draw_limit

    @property
    def samples(self) -> "Samples | None":
        return self.conversion.samples

    @property
    def failure(self) -> "FailureKind | None":
        return self.conversion.failure

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        draws = self.conversion.draw(count, rng) | {"spend": self.spend.draw(count, rng)}
        return draws | {self.quantity: draws["rate"] * draws["spend"]}

    def new_group(self) -> None:
        return None

    def findings(self) -> Sequence[Finding]:
        return self.conversion.findings()


def approximate_mean_orders(
    spend: Spend, count: int, rng: np.random.Generator, added_variance: Floats | float = 0.0
) -> Floats:
    """Fast draws for a batch: a moment-matched Gamma, plus the unseen order's part.

    `spend` has the shape (test_count, arm_count, band_count), and the result (arm_count,
    test_count, count). `added_variance` is that of an independent factor with mean 1.
    """
    weights, amounts = spend.concentrations, spend.amounts
    total = weights.sum(axis=-1)
    mean, square = ((weights * amounts**power)[..., :-1].sum(axis=-1) / total for power in (1, 2))
    relative_variance = (square / mean**2 - 1).clip(1e-12) / (total + 1)
    shape = 1 / (relative_variance + (1 + relative_variance) * added_variance)
    terms = np.transpose(
        [shape, mean / shape, weights[..., -1].clip(1e-9), amounts[..., -1] / total], (1, 0, 2)
    )

    # Generating random numbers is most of the cost, so blocks of tests share them.
    test_count, arm_count = total.shape
    size = min(test_count, _BLOCK_TEST_COUNT), arm_count, count
    scores, log_uniforms = rng.standard_normal(size), -rng.standard_exponential(size)
    mean_weight = weights[..., -1].mean()
    gammas = rng.standard_gamma(1 + mean_weight, size) / (1 + mean_weight)
    draws = np.empty((arm_count, test_count, count))
    for start in range(0, test_count, _BLOCK_TEST_COUNT):
        tests, used = np.s_[start : start + size[0]], np.s_[: test_count - start]
        shape, scale, weight, amount = terms[tests].swapaxes(0, 1)[..., None]
        block = np.maximum(approximate_gamma_quantiles(shape, scores[used]), 1e-9) * scale
        # A Gamma(weight) variable is a Gamma(1 + weight) one times a uniform to 1 / weight.
        block += np.exp(log_uniforms[used] / weight) * gammas[used] * ((1 + weight) * amount)
        draws[:, tests] = block.swapaxes(0, 1)
    return draws


def approximate_revenue(
    spend: Spend, conversion: Beta, count: int, rng: np.random.Generator
) -> Floats:
    """As `approximate_mean_orders`, times `conversion`, of shape (test_count, arm_count)."""
    scaled = replace(spend, amounts=spend.amounts * np.asarray(conversion.mean)[..., None])
    return approximate_mean_orders(scaled, count, rng, (conversion.sd / conversion.mean) ** 2)
