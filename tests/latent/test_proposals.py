"""Each proposal has the density that it states, and is close to its target."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pymc_models.distributions import Cauchy, Normal, Uniform
from pymc_models.distributions.links import Linear
from pymc_models.latent.proposals import CentreProposal, HyperProposal


def test_hyperparameter_proposal_has_the_density_that_it_states():
    covariance = np.array([[0.3, -0.1], [-0.1, 0.1]])
    rng, target = np.random.default_rng(0), stats.multivariate_normal([-0.2, 0], covariance)
    proposal = HyperProposal.from_moments(np.zeros(2), covariance)
    proposal = proposal.refit(rng.standard_t(3, (500, 2)) * [0.6, 0.4], 100)
    noise = rng.normal(size=(200_000, 2))
    points, log_weights = proposal.transform_noise(noise)
    np.testing.assert_allclose(proposal.compute_noise(points), noise, atol=1e-9)
    weights = 2 * np.pi * np.exp(log_weights + target.logpdf(points))
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert np.average(points, axis=0, weights=weights) == pytest.approx([-0.2, 0], abs=0.01)


def test_profile_finds_a_long_tail():
    target, noise = stats.loggamma(0.5), np.random.default_rng(0).normal(size=(20_000, 1))
    normal = HyperProposal.from_moments(np.log([0.5]), np.array([[2.0]]))
    profiled = normal.profile(lambda points: target.logpdf(points[:, 0]))
    largest = []
    for proposal in normal, profiled:
        points, log_weights = proposal.transform_noise(noise)
        largest.append(
            special.softmax(log_weights + target.logpdf(points[:, 0])).max() * len(noise)
        )
    assert largest[1] < 5 < 50 < largest[0]


@settings(max_examples=30)
@given(
    st.sampled_from([Cauchy(0.0, 1.0), Normal(0.0, 1.0), Uniform(-1.0, 1.0)]),
    st.floats(-30, 30),
    st.floats(-3, 3),
)
def test_centre_proposal_follows_any_prior_and_likelihood(prior, mean, log_sd):
    def compute_log_prior(points):
        is_inside = (prior.ppf(0.0) < points) & (points < prior.ppf(1.0))
        return np.where(is_inside, prior.logpdf(points), -np.inf)

    model = SimpleNamespace(
        link=Linear(), centre_prior=prior, compute_centre_log_prior=compute_log_prior
    )
    proposal, sd = CentreProposal.from_model(model, mean), np.exp(log_sd)

    def transform(noise):
        return proposal.transform_noise(noise, np.full(len(noise), mean), np.full(len(noise), sd))

    noise = special.ndtri((np.arange(400) + 0.5) / 400)
    points, log_weights = transform(noise)
    derivatives = (transform(noise + 1e-5)[0] - points) / 1e-5
    assert np.median(np.abs(log_weights - np.log(derivatives) - noise**2 / 2)) < 0.01
    weights = special.softmax(
        log_weights + prior.logpdf(points) + stats.norm.logpdf(points, mean, sd)
    )
    assert 1 / (weights @ weights) > 100
