"""Each group's posterior in a multilevel model whose last level is conjugate, without drawing it.

Given a state of the levels above, a group's posterior is a mixture of conjugate distributions, one
for each component of the tails. Averaging those over weighted states (Rao-Blackwellisation) has a
far smaller error than as many draws. Similar distributions are merged by matching their moments.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.inference.mixture import ColumnMixture
from pymc_models.latent.approximation import MAX_BATCH_SIZE
from pymc_models.latent.likelihoods import ConjugateLikelihood
from pymc_models.latent.sampler import Sample, resample_indices
from pymc_models.latent.structure import LeafValues
from pymc_models.models.base import Draws, take_draws
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.multilevel_draws import name_latent_draws

DRAW_ERROR = 0.64
"""The standard error of an 89% bound from n plain draws is this over √n, in interval widths."""

_BOUND_SCORE = 1.598  # of an 89% interval
_PROBE_STATE_COUNT, _PROBE_GROUP_COUNT = 64, 150
_MAX_REFINED_GROUP_COUNT = 100  # for which finer bins cost little
_MIN_WEIGHT = 1e-9  # a state of no weight may be infinite
_LOCATION_RANGE = 2.75  # in sds of the predictor


class GroupMarginals(NamedTuple):
    mixture: ColumnMixture
    outlier_probabilities: Floats
    data_weights: Floats


class _StateBlock(NamedTuple):
    """Some states. The arrays of components have them on their first axis."""

    predictor: Floats
    spreads: Floats
    weights: Floats
    """Each state's weight times each group's probability of each component."""


class _Probe(NamedTuple):
    """A few equally weighted states, and the ordinary posterior of a few groups in each."""

    predictor: Floats
    """Of all groups, shape (state_count, group_count)."""
    spread: Floats
    means: Floats
    variances: Floats
    """These and `means` are on the link scale, in units of each group's posterior sd."""


def estimate_state_error(model: MultilevelModel, sample: Sample) -> float:
    """What `DRAW_ERROR` becomes for states, in the group whose bounds depend on them most."""
    probe = _probe_states(model, sample)
    bounds = np.array([-_BOUND_SCORE, _BOUND_SCORE])[:, None, None]
    probabilities = special.ndtr((bounds - probe.means) / np.sqrt(probe.variances))
    plain_variance = special.ndtr(_BOUND_SCORE) * special.ndtr(-_BOUND_SCORE)
    share = np.quantile(probabilities.var(axis=1).mean(axis=0), 0.98) / plain_variance
    return float(DRAW_ERROR * np.fmin(share, 1) ** 0.5)


@np.errstate(all="ignore")
def compute_group_marginals(model: MultilevelModel, sample: Sample) -> GroupMarginals:
    """Ordinary components are merged in bins of the predictor and the spread, others entirely."""
    probe, draws = _probe_states(model, sample), name_latent_draws(model, sample.trace)
    location_count, spread_edges = _choose_bins(probe)
    origin = probe.predictor.mean(axis=0)
    width = probe.predictor.std(axis=0) * 2 * _LOCATION_RANGE / location_count + 1e-300
    data, centre = model.last_level_data, model.link.apply_inverse_link(origin)
    anchor = data.update(data.population(centre, probe.spread.mean())).mean

    def compute_moments(block: _StateBlock, component: int) -> list[Floats]:
        """The weight, and its products with two moments and with the share of the prior."""
        centre = model.link.apply_inverse_link(block.predictor)
        posterior = data.update(population := data.population(centre, block.spreads[component]))
        weight, offset = block.weights[component].astype(float), posterior.mean - anchor
        square, share = offset * offset + posterior.sd**2, population.worth / posterior.worth
        return [weight, weight * offset, weight * square, weight * share]

    group_count, bin_count = len(data), (len(spread_edges) + 1) * location_count
    sums = np.zeros((4, bin_count + len(model.tails.scales) - 1, group_count))
    weights, kept = np.zeros(sums.shape[1:]), np.flatnonzero(sample.weights > _MIN_WEIGHT)
    if model.has_outliers:  # blocks of the level without outliers are cheaper
        kept = kept[draws["tail_level"][kept].argsort(kind="stable")]
    for block in _iterate_blocks(model, sample, take_draws(draws, kept), sample.weights[kept]):
        bins = ((block.predictor - origin) / width + location_count / 2).clip(0, location_count - 1)
        bins = bins.astype(int) + location_count * spread_edges.searchsorted(block.spreads[0])
        index = (bins * group_count + np.arange(group_count)).ravel()
        for total, moment in zip(sums, compute_moments(block, 0), strict=True):
            np.add.at(total.reshape(-1), index, moment.ravel())
        weights[bin_count:] += block.weights[1:].sum(axis=1)
    weights[:bin_count] = sums[0, :bin_count]

    if model.has_outliers:  # an outlier depends little on the state, so a few states suffice
        has_any = np.array(model.tails.outlier_shares)[draws["tail_level"]] > 0
        state_weights = sample.weights * (has_any + _MIN_WEIGHT)
        few = take_draws(draws, _resample_states(state_weights))
        for block in _iterate_blocks(model, sample, few, np.ones(_PROBE_STATE_COUNT)):
            for component in range(1, len(block.weights)):
                sums[:, bin_count + component - 1] += np.sum(compute_moments(block, component), 1)

    total, *moments = np.where(sums[0] > 0, sums, sums.sum(axis=1, keepdims=True))
    offset, square, share = np.array(moments) / total
    variance = np.maximum(square - offset**2, 1e-14 * square)
    weights /= weights.sum(axis=0)
    mixture = ColumnMixture(weights, data.conjugate.match_moments(anchor + offset, variance))
    data_weights = (1 - mixture.average(share)).round(9)
    return GroupMarginals(mixture, weights[bin_count:].sum(axis=0), data_weights)


def _iterate_blocks(
    model: MultilevelModel, sample: Sample, draws: Draws, weights: Floats
) -> Iterator[_StateBlock]:
    likelihood, step = sample.likelihood, max(MAX_BATCH_SIZE // len(model.totals), 1)
    assert isinstance(likelihood, ConjugateLikelihood)
    for start in range(0, len(weights), step):
        states = take_draws(draws, np.s_[start : start + step])
        predictor, scalars = (
            model.compute_predictor(states, "groups"),
            model.get_hyperparameters(states),
        )
        responsibilities = likelihood.compute_responsibilities(
            LeafValues(predictor, np.empty(0), scalars)
        )
        yield _StateBlock(
            predictor,
            likelihood.population.compute_spreads(scalars["spread"]),
            responsibilities * weights[start : start + step, None].astype(responsibilities.dtype),
        )


def _resample_states(weights: Floats) -> Ints:
    return resample_indices(weights, _PROBE_STATE_COUNT, np.random.default_rng(0))


@np.errstate(all="ignore")
def _probe_states(model: MultilevelModel, sample: Sample) -> _Probe:
    states = name_latent_draws(model, take_draws(sample.trace, _resample_states(sample.weights)))
    predictor, data = model.compute_predictor(states, "groups"), model.last_level_data
    groups = np.argsort(data.size)[:: -(-len(data) // _PROBE_GROUP_COUNT)]
    centre = model.link.apply_inverse_link(predictor[:, groups])
    posterior = data.take(groups).update(data.population(centre, states["spread"][:, None]))
    means, variances, _ = posterior.compute_link_cumulants()
    total = means.var(axis=0) + variances.mean(axis=0)
    means = (means - means.mean(axis=0)) / np.sqrt(total)
    return _Probe(predictor, states["spread"], means, variances / total)


def _choose_bins(probe: _Probe) -> tuple[int, Floats]:
    """The number of bins of the predictor, and the edges of those of the spread.

    Both grow with how much the states differ, so that only similar distributions are merged.
    """
    refinement = 2 if probe.predictor.shape[1] <= _MAX_REFINED_GROUP_COUNT else 1
    between_variances = probe.means.var(axis=0)
    location_count = 1 + 2 * int(refinement * 6.9 * np.nanmax(between_variances) ** 1.5 + 0.7)
    log_range = np.nanmax(np.ptp(np.log(probe.variances + between_variances), axis=0))
    spread_count = refinement * int(np.clip(1.5 * log_range + 0.5, 1, 5))
    levels = special.ndtr(np.linspace(-2.1, 2.1, spread_count + 1)[1:-1])
    return location_count, np.quantile(probe.spread, levels)
