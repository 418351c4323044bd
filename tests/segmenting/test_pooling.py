"""Pooled effects against plain quadrature, under the Normal and the binomial likelihood."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, special, stats

from pymc_models.decisions.utility import Utility
from pymc_models.distributions import HalfNormal, Normal
from pymc_models.distributions.links import Linear
from pymc_models.priors.types import Complete, Fixed, Pooled
from pymc_models.segmenting.contrasts import CellMeans, pool_effects
from pymc_models.segmenting.count_likelihood import (
    MIN_TRUNCATED_MASS,
    UNIFORM_WEIGHT,
    CountLikelihood,
)
from tests.segmenting.test_analysis import build_cells

STEP = 0.001
EFFECTS = np.arange(-999.5, 1000) * STEP
EDGES = np.arange(-1000, 1001) * STEP
PRIOR = Pooled(Normal(0, 0.2), HalfNormal(0.1))


def tabulate_binomial(successes, trials):
    """Each segment's likelihood of `EFFECTS`, summed over a plain grid of both arms' rates."""
    successes, trials = np.array(np.broadcast_arrays(successes, trials), float)
    counts = CellMeans.from_counts(successes, trials).counts
    prior = CountLikelihood.from_counts(counts, is_pooled=True).baseline_prior
    control, treated = np.arange(0.5, 1 / STEP) * STEP, np.arange(1 / STEP + 1) * STEP
    index = np.arange(len(treated)) + np.arange(len(control))[::-1, None]
    likelihoods = []
    for (y0, y1), (n0, n1) in zip(successes, trials, strict=True):
        joint = np.ones(index.shape)
        joint[:, [0, -1]] /= 2
        if prior:
            baselines = (n0 * control[:, None] + n1 * treated) / (n0 + n1)
            density = np.interp(baselines, control, stats.beta.pdf(control, prior.a, prior.b))
            mass = np.bincount(index.ravel(), (joint * density).ravel() * STEP)
            density /= mass.clip(MIN_TRUNCATED_MASS)[index]
            joint *= UNIFORM_WEIGHT + (1 - UNIFORM_WEIGHT) * density
        joint *= np.outer(stats.binom.pmf(y0, n0, control), stats.binom.pmf(y1, n1, treated))
        likelihoods.append(np.bincount(index.ravel(), joint.ravel()))
    return np.array(likelihoods)


def integrate_population(prior, likelihoods):
    """Each segment's posterior masses on `EFFECTS`, from a plain grid of centres and spreads."""
    tails, spreads = prior.select_tails(len(likelihoods)), (np.arange(0.5, 30) / 30) ** 2 / 2
    centres = np.abs(EDGES[::2]) < 0.6
    sds = tails.compute_spreads(spreads, Linear())[..., None]
    kernels = np.diff(special.ndtr(np.arange(-2000, 2001) * STEP / sds))
    kernels = kernels[:, :, None]  # shape (spread, component, segment, offset)
    marginals = signal.fftconvolve(likelihoods[None, None], kernels)[..., 1999:4000:2]
    by_level = np.einsum("lk,pksc->plsc", tails.weights, marginals.clip(1e-300))
    weights = by_level.prod(axis=2) * np.array(tails.level_probabilities)[:, None]
    weights *= (stats.norm.pdf(spreads, 0, 0.1) * np.sqrt(spreads))[:, None, None]
    weights *= stats.norm.pdf(EDGES[::2], 0, 0.2) * centres
    cavity = np.zeros((*marginals.shape[:-1], len(EDGES)))
    cavity[..., ::2] = np.einsum("lk,plsc->pksc", tails.weights, weights[:, :, None] / by_level)
    masses = signal.fftconvolve(cavity, kernels, axes=-1).sum(axis=(0, 1))[:, 2000:4000]
    return masses.clip(0) * likelihoods


def assert_matches(pooled, masses):
    masses = masses / masses.sum(axis=1, keepdims=True)
    cdfs = np.insert(masses.cumsum(axis=1), 0, 0, axis=1)
    lower, upper = np.transpose([np.interp([0.055, 0.945], cdf, EDGES) for cdf in cdfs])
    actual = np.hstack([pooled.mean, pooled.lower, pooled.upper]).T
    errors = (actual - [masses @ EFFECTS, lower, upper]) / (upper - lower)
    assert np.abs(errors).max() < 0.015
    assert pooled.p_better[:, 0] == pytest.approx(masses @ (EFFECTS > 0), abs=0.01)
    losses = masses @ np.outer(EFFECTS, [1, -1]).clip(0)
    assert pooled.expected_loss == pytest.approx(losses, rel=0.05, abs=2e-5)


def pool_counts(successes, trials, prior):
    cells = CellMeans.from_counts(*np.array(np.broadcast_arrays(successes, trials), float))
    return pool_effects(cells, prior, Utility(), 0.89)


@pytest.mark.parametrize(("lift", "segment_count"), [(0.3, 4), (0, 8), (0.2, 8), (0.7, 5)])
def test_estimates_match_quadrature(lift, segment_count):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.03, 0.08, segment_count)
    observed = rng.normal(0.02, se) + lift * (np.arange(segment_count) == 1)
    expected = integrate_population(PRIOR, stats.norm.pdf(EFFECTS, np.c_[observed], np.c_[se]))
    assert_matches(pool_effects(build_cells(observed, se), PRIOR, Utility(), 0.89), expected)


@pytest.mark.parametrize(
    ("successes", "trials"),
    [
        ([[0, 0], [0, 0], [1, 4]], 20),
        ([[0, 0], [0, 0], [0, 1], [2, 0], [0, 0], [1, 9]], 20),
        ([[2, 0], [0, 0], [5, 1], [1, 0], [3, 0], [0, 1]], [200, 12]),
        ([[500, 510], [480, 470], [0, 3], [3, 0], [0, 3], [1, 2]], [[1000]] * 2 + [[3]] * 4),
        ([[40, 40], [38, 40], [40, 39], [39, 40], [40, 12]], 40),
    ],
)
def test_small_counts_match_quadrature(successes, trials):
    likelihoods = tabulate_binomial(successes, trials)
    assert_matches(pool_counts(successes, trials, PRIOR), integrate_population(PRIOR, likelihoods))


@pytest.mark.parametrize("sd", [1e3, 0.1])
@pytest.mark.parametrize("prior_type", [Fixed, Complete])
def test_unpooled_and_shared_effects_match_quadrature(prior_type, sd):
    successes, trials = [[0, 0], [0, 3], [2, 1], [7, 480]], [[20, 20], [3, 3], [900, 12], [9, 500]]
    likelihoods = tabulate_binomial(successes, trials)
    if prior_type is Complete:
        likelihoods[:] = likelihoods.prod(axis=0)
    pooled = pool_counts(successes, trials, prior_type(Normal(0, sd)))
    assert_matches(pooled, likelihoods * stats.norm.pdf(EFFECTS, 0, sd))


@pytest.mark.parametrize(
    ("size", "baselines", "effect"), [(5, [0.05], 0.1), (3, [0.3], 0.2), (15, [0.02, 0.3], 0.06)]
)
def test_many_tiny_segments_cover_their_common_effect(size, baselines, effect):
    rates = np.resize(baselines, 300)[:, None] + [0, effect]
    pooled = pool_counts(np.random.default_rng(0).binomial(size, rates), size, Pooled())
    assert ((pooled.lower < effect) & (effect < pooled.upper)).mean() > 0.86


@pytest.mark.parametrize("size", [10**9, 10**13])
def test_rare_events_among_huge_counts_are_pooled(size):
    successes = [[size // 10] * 2, [0, 3], [5, 0], [size // 100] * 2, [0, 0]]
    _, gain, loss, *_ = size * pool_counts(successes, size, Pooled()).mean[:, 0]
    assert -5 < loss < gain < 3


@pytest.mark.parametrize("size", [1e9, 1e12, 1e14])
def test_huge_counts_keep_their_observed_effects(size):
    pooled = pool_counts(size * np.array([[0.1, 0.2], [0.1, 0.1]]), size, Pooled())
    margins = special.ndtri(0.945) * np.sqrt(np.array([0.25, 0.18]) / size)
    assert (pooled.upper[:, 0] - [0.1, 0]) / margins == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("size", [1e4, 1e7])
def test_an_arm_without_events_leaves_the_other_arms_beta(size):
    pooled = pool_counts([[0, size / 5]], size, Fixed())
    treated = stats.beta(size / 5 + 1, size * 4 / 5 + 1)
    expected = treated.ppf([0.055, 0.945]) - 1 / size
    assert [*pooled.lower[0], *pooled.upper[0]] == pytest.approx(expected, abs=0.03 * treated.std())


ARM_COUNTS = st.tuples(st.sampled_from([0, 1e-6, 0.01, 0.5, 1]), st.sampled_from([1, 7, 300, 1e9]))


@settings(max_examples=15)
@given(st.lists(st.tuples(ARM_COUNTS, ARM_COUNTS), min_size=2, max_size=7))
def test_any_counts_give_consistent_summaries(cells):
    rates, trials = np.moveaxis(cells, -1, 0)
    pooled = pool_counts(np.rint(rates * trials), trials, Pooled())
    assert ((pooled.lower < pooled.upper) & (np.abs(pooled.mean) <= 1)).all()
    upside, downside = pooled.expected_loss.T
    assert (downside <= 1.01 * (1 - pooled.p_better[:, 0]) + 1e-12).all()
    width = (pooled.upper - pooled.lower + 1e-3 * np.abs(pooled.mean))[:, 0]
    assert (np.abs(upside - downside - pooled.mean[:, 0]) < 0.05 * width).all()
