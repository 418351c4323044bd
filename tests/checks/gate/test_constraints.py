import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

from checks.errors import InputError
from checks.gate.models import sweep, vet
from checks.gate.prior_predictive import PriorSampler
from checks.gate.repair import repair_priors
from tests.checks.corpus import RING

Y = np.array([0.3, -0.2, 0.5, 0.1])
TRANSFORMS = pm.distributions.transforms


def draw_variable(model, name, draw_count=4000):
    return PriorSampler(model, [name], potentials={}).draw(draw_count, np.random.default_rng(0))[
        name
    ]


@pytest.mark.parametrize(
    ("build_term", "reference"),
    [
        (lambda x: pt.switch(x > 1, 0, -np.inf), stats.truncnorm(1, np.inf)),
        (lambda x: -0.5 * (x - 2) ** 2, stats.norm(1, 0.5**0.5)),
        (lambda x: x, stats.norm(1, 1)),
    ],
)
def test_potential_reweights_the_prior(build_term, reference):
    with pm.Model() as model:
        pm.Potential("term", build_term(pm.Normal("x")))
    assert stats.kstest(draw_variable(model, "x"), reference.cdf).pvalue > 0.001


def test_potential_on_a_child_reweights_its_parent():
    with pm.Model() as model:
        pm.Potential("term", -0.5 * (pm.Normal("child", pm.Normal("parent")) - 3) ** 2)
    assert (
        stats.kstest(draw_variable(model, "parent"), stats.norm(1, (2 / 3) ** 0.5).cdf).pvalue
        > 0.001
    )


def test_constraining_transform_truncates_the_prior():
    with pm.Model() as model:
        pm.Normal("x", 1, transform=TRANSFORMS.log)
    reference = stats.truncnorm(-1, np.inf, 1)
    assert stats.kstest(draw_variable(model, "x"), reference.cdf).pvalue > 0.001


def test_order_under_a_hyperprior_reweights_the_hyperprior():
    with pm.Model() as model:
        pm.Normal("cuts", [1, 0], pm.Exponential("scale", 1), transform=TRANSFORMS.ordered)

    def compute_moment(power):
        return integrate.quad(lambda s: s**power * np.exp(-s) * stats.norm.sf(2**-0.5 / s), 0, 50)[
            0
        ]

    expected = compute_moment(1) / compute_moment(0)
    assert draw_variable(model, "scale", 20_000).mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_prior_that_rejection_cannot_reach_is_sampled_by_nuts():
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential("term", -0.5 * ((x - 50) / 3) ** 2 * pm.Data("weight", 1.0))
        pm.Normal("y", x, pm.HalfNormal("noise", 1e7), observed=Y)
    assert vet(model, var="x", plausible=(47, 53)).inside == pytest.approx(0.683, abs=0.04)
    repair = repair_priors(model, plausible=(30, 70))
    assert ([change.name for change in repair.changes], repair.verdict.verdict) == (
        ["noise"],
        "pass",
    )
    with pytest.raises(InputError, match="cannot be swept"):
        sweep(model, {"weight": [1, 2]}, plausible=(30, 70))


@pytest.mark.slow
def test_icar_with_random_sigma_follows_its_unnormalized_density():
    with pm.Model() as model:
        pm.ICAR("field", RING, sigma=pm.Gamma("sigma", 20, 20), zero_sum_stdev=0.05)
    # The density lacks the factor sigma ** -7, which turns Gamma(20, 20) into Gamma(27, 20).
    assert draw_variable(model, "sigma").mean() == pytest.approx(27 / 20, abs=0.03)


@pytest.mark.parametrize(
    "build_term",
    [
        lambda mu: pm.logp(pm.Normal.dist(mu, 1), Y),
        lambda mu: pm.logp(pm.Normal.dist(mu, 1), pm.Data("y", Y)).sum(),
        lambda mu: -0.5 * ((Y - mu) ** 2).sum(),
    ],
)
def test_likelihood_potential_does_not_rescue_an_absurd_prior(build_term):
    with pm.Model() as model:
        pm.Potential("term", build_term(pm.Normal("mu", 0, 1e6)))
    verdict = vet(model, plausible=(-3, 3))
    assert verdict.verdict == "reject"
    assert "likelihood: the Potential term" in verdict.text


def test_censored_likelihood_beside_an_observed_variable_is_left_out():
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1)
        pm.Exponential("times", rate, observed=[1.0, 2])
        pm.Potential("censored", pm.logccdf(pm.Exponential.dist(rate), [9.0, 8]))
    assert stats.kstest(draw_variable(model, "rate"), stats.expon().cdf).pvalue > 0.001


def test_ambiguous_potential_requires_a_role():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("y", mu, observed=Y)
        pm.Potential("term", -0.5 * ((Y - mu) ** 2).sum())
    with pytest.raises(InputError, match="'term' could be a term of the prior or a likelihood"):
        vet(model, plausible=(-3, 3))
    for role, expected in ("prior", "pass"), ("likelihood", "warn"):
        assert vet(model, plausible=(-3, 3), potentials={"term": role}).verdict == expected
    with pytest.raises(InputError, match="Choose from 'prior' or 'likelihood'"):
        vet(model, plausible=(-3, 3), potentials={"term": "data"})


def test_improper_prior_with_only_a_likelihood_is_refused():
    with pm.Model() as model:
        pm.Potential("term", pm.logp(pm.Normal.dist(pm.Flat("mu"), 1), Y))
    with pytest.raises(InputError, match="'mu' has an improper prior"):
        vet(model, plausible=(-3, 3))
