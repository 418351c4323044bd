"""The posterior of many tests at once, for simulations and tables of tests."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from checks.arrays import Ints
from pymc_models.decisions.arm_posterior import (
    ArmPosterior,
    ConjugateArmPosterior,
    IntervalArmPosterior,
    ReportableArmPosterior,
    SampledArmPosterior,
)
from pymc_models.decisions.grid_posterior import GridArmPosterior
from pymc_models.decisions.utility import Utility
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.inference import exact
from pymc_models.inference.lift import choose_point_count, compute_lift_points
from pymc_models.inference.lift_grid import (
    MAX_NODE_COUNT,
    compute_grid_extent,
    supports_grid,
    tabulate_lifts,
)
from pymc_models.models.shared_baseline import compute_shared_prior
from pymc_models.models.support import require_defined
from pymc_models.priors.types import Complete, Fixed, Pooled, Prior, Sceptical, SharedBaseline

type AnalysisPrior = Conjugate | Prior
"""The conjugate prior of every arm, or a prior that relates the arms."""

_MAX_GRID_ARM_COUNT = 50
_BLOCK_NODE_COUNT = 150_000  # keeps the working arrays near the cache
_MAX_SIMULATED_NODE_COUNT = 6_000_000


def is_conjugate(prior: AnalysisPrior) -> bool:
    """Whether the arms of a test have independent conjugate posteriors under `prior`."""
    return isinstance(prior, Conjugate | SharedBaseline)


def get_analysis_prior(prior: Prior) -> AnalysisPrior:
    """A resolved prior in the form that `compute_arm_posterior` takes."""
    if isinstance(prior, Complete):
        require_defined("complete", "decide")
    if isinstance(prior, SharedBaseline):  # it is centred again on each simulated test
        return prior
    return prior.distribution if isinstance(prior, Fixed) and prior.distribution else prior


def compute_arm_posterior(
    data: Family,
    prior: AnalysisPrior,
    utility: Utility,
    control_index: int,
    approximate: bool = False,
    seed: int = 0,
) -> ReportableArmPosterior:
    """The posterior of `data`, shape (arm_count, test_count).

    `approximate` trades precision for speed, as far as a simulation allows.
    """
    if isinstance(prior, SharedBaseline):
        prior = compute_shared_prior(data)
    if isinstance(prior, Conjugate):
        return ConjugateArmPosterior(
            data.update(prior), not approximate, utility=utility, data=data
        )
    arm_count, test_count = data.outcome.shape
    draw_count = 1024 if approximate else choose_point_count(arm_count)
    if isinstance(prior, Sceptical):
        grid_size = 8 if approximate else 32
        points = compute_lift_points(prior.lift, data, control_index, draw_count, grid_size)
        draws = data.conjugate.link.apply_inverse_link(points)
    else:
        draws = np.empty((arm_count, test_count, draw_count))
        if isinstance(prior, Pooled):  # the sizes of randomised arms say nothing of their rates
            prior = replace(prior, size_trend=False)
        for test in range(test_count):
            posterior = exact.solve_exactly(prior, data.take(np.s_[:, test]))
            rng = np.random.default_rng(seed + test * approximate)
            draws[:, test] = posterior.draw(draw_count, rng)[data.quantity].T
    return SampledArmPosterior(draws, utility=utility, data=data)


def compute_simulated_posterior(
    data: Family, prior: AnalysisPrior, utility: Utility, control_index: int
) -> ArmPosterior:
    """The posterior of a batch of simulated tests, by the fastest method that suits them all."""
    if isinstance(prior, Sceptical) and _suits_grid(data, prior, utility):
        extent = compute_grid_extent(prior.lift, data, control_index)
        node_count = extent.node_count.max()
        if (
            node_count <= MAX_NODE_COUNT
            and node_count * data.size.size <= _MAX_SIMULATED_NODE_COUNT
        ):
            grid = tabulate_lifts(prior.lift, data, control_index, extent)
            return GridArmPosterior(grid, control_index, utility=utility, data=data)
    return compute_arm_posterior(data, prior, utility, control_index, approximate=True)


def iterate_posteriors(
    data: Family, prior: AnalysisPrior, utility: Utility, control_index: int, seed: int
) -> Iterator[tuple[Ints, IntervalArmPosterior]]:
    """Yield the indices of some tests of `data` with their posterior, until all are covered."""
    remaining = np.arange(data.outcome.shape[1])
    if isinstance(prior, Sceptical) and _suits_grid(data, prior, utility):
        extent = compute_grid_extent(prior.lift, data, control_index)
        # Tests that need similar grids share one.
        order = np.lexsort((extent.baseline_count, extent.panel_count // 2, extent.has_tails))
        is_small = extent.node_count[order] <= MAX_NODE_COUNT
        order, remaining = order[is_small], order[~is_small]
        blocks = np.cumsum(extent.node_count[order] * (len(data) - 1)) // _BLOCK_NODE_COUNT
        for tests in filter(len, np.split(order, np.flatnonzero(np.diff(blocks)) + 1)):
            block = data.take(np.s_[:, tests])
            grid = tabulate_lifts(prior.lift, block, control_index, extent.take(tests))
            yield tests, GridArmPosterior(grid, control_index, utility=utility, data=block)
    block_size = 2**15 if is_conjugate(prior) else 16
    for start in range(0, len(remaining), block_size):
        tests = remaining[start : start + block_size]
        block = data.take(np.s_[:, tests])
        yield tests, compute_arm_posterior(block, prior, utility, control_index, seed=seed)


def _suits_grid(data: Family, prior: Sceptical, utility: Utility) -> bool:
    return (
        supports_grid(prior.lift, data) and utility.is_uniform and len(data) <= _MAX_GRID_ARM_COUNT
    )
