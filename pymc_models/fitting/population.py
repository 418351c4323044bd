"""The centre and the spread of the groups, with credible intervals."""

from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.inference.posterior import DrawsPosterior, IndependentDraws
from pymc_models.models.base import Draws

_DRAW_COUNT = 4_000
_MAX_VALUE_COUNT = 200_000  # draws times groups
_MIN_QUANTILE_DRAW_COUNT, _MIN_DRAW_COUNT = 1_000, 30
_MAX_LINK_DEVIATION = 10.0  # of a draw from its mean, in log odds or log rate


class CredibleInterval(NamedTuple):
    mean: float
    lower: float
    upper: float


class Population(NamedTuple):
    centre: CredibleInterval
    spread: CredibleInterval
    """The sd of the groups' true values, on the family's link scale."""


def summarize_draws(values: Floats, estimates: GroupEstimates) -> CredibleInterval:
    """The mean and the interval that `estimates` asks for."""
    mean = float(values.mean())
    if len(values) < _MIN_QUANTILE_DRAW_COUNT:  # a statistic of so many groups is normal
        margin = special.ndtri((1 + estimates.prob) / 2) * values.std(ddof=1)
        return CredibleInterval(mean, mean - margin, mean + margin)
    posterior = IndependentDraws({"value": values[:, None]}, "value")
    lower, upper = posterior.interval(estimates.prob, estimates.interval)[:, 0].tolist()
    return CredibleInterval(mean, lower, upper)


def draw_shared_parameters(estimates: GroupEstimates) -> Draws:
    """Posterior draws, at a cost that does not grow with the number of groups."""
    if isinstance(estimates.solved, DrawsPosterior):
        return estimates.solved.draws
    one_group = estimates.solved.take(np.zeros(1, np.int64))
    return one_group.draw(_DRAW_COUNT, np.random.default_rng(estimates.seed))


def summarize_sample(estimates: GroupEstimates) -> Population:
    """The mean and the sd of these groups' own true values, for a model with no population."""
    has_data, rng = estimates.data.size > 0, np.random.default_rng(estimates.seed)
    count = int(np.clip(_MAX_VALUE_COUNT // len(has_data), _MIN_DRAW_COUNT, _DRAW_COUNT))
    values = estimates.posterior.draw(count, rng)[estimates.model.quantity]
    kept = has_data if has_data.any() else ~has_data
    values, link = values[:, kept], estimates.data.conjugate.link
    with np.errstate(divide="ignore"):
        points, means = (
            np.nan_to_num(link.apply_link(each), posinf=37, neginf=-745)  # the range of doubles
            for each in (values, estimates.posterior.mean[kept])
        )
    if estimates.data.is_additive:  # one draw of an outlier with no successes would dominate
        points = points.clip(means - _MAX_LINK_DEVIATION, means + _MAX_LINK_DEVIATION)
    spreads = points.std(axis=1)
    centre = summarize_draws(values.mean(axis=1), estimates)
    return Population(centre, summarize_draws(spreads.round(12), estimates))
