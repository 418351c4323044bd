"""NUTS within Gibbs, against posteriors computed by enumeration."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import checks
from checks.sampling.chains import SamplerSettings
from checks.sampling.gibbs import GibbsSampler

pytestmark = pytest.mark.slow


def sample_chain(model, draw_count=40_000):
    settings = SamplerSettings(0.8, 500, 1)
    return GibbsSampler(model)({}, settings, draw_count, np.random.default_rng(0))


def assert_mean_matches(draws, expected):
    """Within four Monte Carlo standard errors, from batch means."""
    means = np.reshape(draws, (40, -1, *draws.shape[1:])).mean(axis=1)
    assert np.all(abs(means.mean(axis=0) - expected) < 4 * means.std(axis=0, ddof=1) / 40**0.5)


def test_independent_labels_and_continuous_mean_match_enumeration():
    observed, centres = np.array([-1.0, 0.5, 2, 3]), np.array([-2.0, 0, 2])
    prior = np.array([0.2, 0.3, 0.5])
    with pm.Model() as model:
        mean = pm.Normal("mu") + pm.math.constant(centres)[pm.Categorical("label", prior, shape=4)]
        pm.Normal("y", mean, 1, observed=observed)
    labels = np.array(list(itertools.product(range(3), repeat=4)))
    residuals = observed - centres[labels]
    log_weights = stats.multivariate_normal(cov=np.eye(4) + 1).logpdf(residuals)
    weights = special.softmax(log_weights + np.log(prior[labels]).sum(axis=1))
    means = residuals.sum(axis=1) / 5
    values = sample_chain(model).values
    assert_mean_matches(values["label"], weights @ labels)
    assert_mean_matches(values["mu"], weights @ means)
    assert_mean_matches(values["mu"] ** 2, weights @ means**2 + 1 / 5)


def test_dependent_indicators_match_enumeration():
    """The all-zero state is invalid, so a joint proposal alone would never leave all ones."""
    slopes, observed = np.array([1.0, 2, -1.5]), np.array([0.5, 1.5, 1.0])
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.5, shape=3)
        pm.Normal("y", included @ slopes, included.sum() / 2, observed=observed)
    states = np.array(list(itertools.product(range(2), repeat=3)))[1:]
    log_weights = stats.norm.logpdf(observed[:, None], states @ slopes, states.sum(axis=1) / 2)
    expected = special.softmax(log_weights.sum(axis=0)) @ states
    assert_mean_matches(sample_chain(model).values["included"], expected)


def test_unbounded_counts_match_closed_form_from_an_impossible_start():
    observed = np.array([0, 12, 60])
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("count", 20, shape=3), 0.4, observed=observed)
    unseen = sample_chain(model).values["count"] - observed  # Poisson with a mean of 20 * 0.6
    assert_mean_matches(unseen, 12)
    assert_mean_matches((unseen - 12.0) ** 2, 12)


def test_nuts_matches_correlated_skewed_and_badly_scaled_targets():
    covariance = np.array([[1e4, 0.9], [0.9, 1e-4]])
    with pm.Model() as model:
        pm.Bernoulli("flag", 0.3)
        pm.MvNormal("pair", np.zeros(2), covariance)
        pm.Gamma("time", 2, 1)
    chain = sample_chain(model)
    pair, time = chain.values["pair"], np.exp(chain.values["time_log__"])
    assert_mean_matches(pair[:, :, None] * pair[:, None, :], covariance)
    assert_mean_matches(time[:, None] < stats.gamma(2).ppf([0.05, 0.5, 0.95]), [0.05, 0.5, 0.95])
    assert chain.stats["diverging"].mean() < 0.001


def test_sample_accepts_a_discrete_variable_that_the_data_determine():
    with pm.Model() as model:
        mean = pm.Deterministic("mean", 100 * pm.Bernoulli("flag", 0.5) + pm.HalfNormal("mu"))
        pm.Normal("y", mean, 1, observed=[0.0])
    samples = checks.sample(model)
    assert samples.convergence.quantities == ["mu"]
    assert samples.draws["mean"].shape[0] == 4
    assert samples.draws["mean"].mean() == pytest.approx(np.pi**-0.5, abs=0.04)
