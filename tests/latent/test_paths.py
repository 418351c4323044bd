"""The Kalman recursions and the change-point moves, against dense Gaussian densities."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_models.latent.paths import ChangeProblem, Message, filter_backward, sample_steps

OBSERVED, PRECISION = np.array([0.1, -0.1, 0.9, 1.0]), np.array([30.0, 10.0, 20.0, 25.0])
WALK, CHANGE, START, PROBABILITY = np.array([0.01, 0.02, 0.01]), 0.5, 0.2, 0.1
CONFIGURATIONS = np.array(list(product([False, True], repeat=3)))


def compute_log_evidence(changes):
    variances = np.append(START, WALK + CHANGE * changes).cumsum()
    covariance = np.minimum.outer(variances, variances) + np.diag(1 / PRECISION)
    return stats.multivariate_normal.logpdf(OBSERVED, cov=covariance)


LOG_FACTORS = np.array([compute_log_evidence(each) for each in CONFIGURATIONS])
LOG_FACTORS -= LOG_FACTORS[0]
LOG_JOINT = LOG_FACTORS + stats.bernoulli.logpmf(CONFIGURATIONS, PROBABILITY).sum(axis=1)


def build_problem(copy_count):
    """The same series as many groups."""
    cells = Message(PRECISION[None, :, None], np.tile(OBSERVED[None, :, None], copy_count))
    log_odds = np.full((1, 3, 1), special.logit(PROBABILITY))
    return ChangeProblem(cells, np.array([[START]]), WALK[None, :, None], CHANGE, log_odds)


def index_configurations(changes):
    return np.array([4, 2, 1]) @ changes[0]


@given(st.integers(0, 10**6), st.integers(2, 7))
def test_path_weight_times_likelihood_is_the_evidence(seed, period_count):
    rng = np.random.default_rng(seed)
    observed, precision = rng.normal(size=period_count), rng.lognormal(0, 2, period_count)
    variances, start = rng.lognormal(-1, 2, (1, period_count - 1, 1)), rng.normal()
    filtered = filter_backward(
        Message(precision[None, :, None], observed[None, :, None]), variances
    )
    noise = rng.normal(size=variances.shape)
    path, log_weight = sample_steps(filtered, variances, np.array([[start]]), noise)

    actual = log_weight.item() + stats.norm.logpdf(observed, path.ravel(), precision**-0.5).sum()
    totals = np.append(0, variances.cumsum())
    covariance = np.minimum.outer(totals, totals) + np.diag(1 / precision)
    expected = stats.multivariate_normal.logpdf(observed - start, cov=covariance)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_gibbs_updates_reach_the_enumerated_posterior():
    count, rng = 4000, np.random.default_rng(0)
    problem, changes = build_problem(count), np.zeros((1, 3, count), bool)
    for _ in range(30):
        previous, (changes, log_factor) = changes, problem.propose_changes(changes, rng)
    before, after = index_configurations(previous), index_configurations(changes)
    np.testing.assert_allclose(log_factor[0], LOG_FACTORS[after] - LOG_FACTORS[before], atol=1e-9)
    expected = count * special.softmax(LOG_JOINT)
    assert stats.chisquare(np.bincount(after, minlength=8), expected).pvalue > 0.001


def test_sampled_changes_estimate_the_evidence_without_bias():
    changes, log_weight = build_problem(20_000).sample_changes(np.random.default_rng(0))
    weights = np.exp(log_weight[0] + LOG_FACTORS[index_configurations(changes)])
    assert weights.mean() == pytest.approx(np.exp(LOG_JOINT).sum(), abs=4 * stats.sem(weights))
    assert stats.sem(weights) < 0.02 * weights.mean()
