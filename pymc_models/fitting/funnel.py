"""The limits of a funnel plot, from the model's own posterior predictive distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.inference.posterior import validate_interval

_SIZE_COUNT = 12
_VALUE_COUNT = 300_000  # draws times observations, at each size
_MIN_DRAW_COUNT = 10
_MIN_NEIGHBOUR_COUNT = 12


class FunnelLimits(NamedTuple):
    sizes: Floats
    bounds: Floats
    """Shape (level_count, 2, size_count): the central interval of a group's observed value."""


def compute_funnel_limits(estimates: GroupEstimates, levels: Sequence[float]) -> FunnelLimits:
    """Predict the observed value of a group whose own parameters are new, at a range of sizes.

    Each size uses the groups nearest to it in size, so the limits follow any trend with size.
    """
    for level in levels:
        validate_interval(level)
    model, rng = estimates.model, np.random.default_rng(estimates.seed)
    count = max(_VALUE_COUNT // model.observation_count, _MIN_DRAW_COUNT)
    draws = model.resample_groups(estimates.solved.draw(count, rng), rng)

    groups = np.flatnonzero(model.totals.size > 0)
    own_sizes = model.group_sizes[groups]
    sizes = np.geomspace(own_sizes.min() / 1.15, own_sizes.max() * 1.15, _SIZE_COUNT)
    if own_sizes.dtype.kind == "i":
        sizes = np.unique(np.rint(sizes).clip(1))
    tails = np.array([[(1 - level) / 2, (1 + level) / 2] for level in levels])
    columns = []
    for size in sizes:
        distance = np.abs(np.log(own_sizes / size))
        nearest = groups[np.argsort(distance)[: max(len(groups) // 4, _MIN_NEIGHBOUR_COUNT)]]
        predicted = model.predict_totals(draws, size, rng)
        values = predicted.observed[:, nearest]
        if predicted.outcome.dtype.kind == "i":  # interpolate between counts
            values = (values + rng.uniform(-0.5, 0.5, values.shape) / size).clip(
                *predicted.conjugate.support
            )
        columns.append(np.quantile(values, tails))
    return FunnelLimits(sizes, np.stack(columns, axis=-1))
