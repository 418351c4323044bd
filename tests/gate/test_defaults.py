"""The default priors: their scale, the gate's verdict on them, and their conflict tests."""

import numpy as np
import pytest
from scipy import special, stats

import pymc_models as pmm
from checks.errors import InputError
from pymc_models.distributions import HalfNormal, Uniform
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.gate.conflict import check_prior_data_conflict, check_range_conflict
from pymc_models.gate.evaluation import run_prior_gate
from pymc_models.inference.exact import solve_exactly
from pymc_models.priors.parsing import parse_prior

RATE_RANGES = [
    (0.03, 0.23), (0.001, 0.005), (0.05, 0.15), (0.01, 0.05), (0.2, 0.3), (0.6, 0.9), (0.4, 0.6),
    (0.1, 0.2), (0, 0.01), (0.99, 1), (1e-6, 1e-5), (0, 1),
]  # fmt: skip
HUGE_EVENTS = Events([63700, 3800, 79500, 37300], [103.6e6, 15.3e6, 138.1e6, 63.2e6])


@pytest.mark.parametrize(
    ("family", "plausible"),
    [*(("rates", bounds) for bounds in RATE_RANGES), ("events", (0.5, 2)), ("estimates", (-1, 3))],
)
def test_default_pooled_prior_passes_the_range_that_scaled_it(family, plausible):
    assert pmm.vet("pooled", family=family, plausible=plausible).verdict == "pass"


def test_default_is_vague_for_a_range_much_narrower_than_its_spread():
    assert pmm.vet("pooled", plausible=(0.1, 0.11)).gate.ranked[0].kinds == "vague"


def test_uniform_centre_and_flat_prior_ignore_the_range():
    prior = pmm.vet("pooled(centre=uniform(0,1))", plausible=(0.03, 0.23)).prior
    assert (prior.centre, prior.spread) == (Uniform(0, 1), HalfNormal(1))
    assert prior == pmm.vet("pooled").prior  # `source` included, which identifies an SBC store
    flat = pmm.vet("flat", plausible=(0.03, 0.23)).prior
    assert (flat.spec, flat.provenance.scaled_to) == ("beta(1,1)", None)


@pytest.mark.parametrize("plausible", [(0.6, 0.9), (0.001, 0.005)])
def test_wrong_range_barely_moves_the_estimates(outlets, plausible):
    unscaled, scaled = (
        pmm.fit(outlets, plausible=bounds).summary() for bounds in (None, plausible)
    )
    shift = (scaled["mean"] - unscaled["mean"]).abs() / (unscaled.upper - unscaled.lower)
    assert shift.max() < 0.05


@pytest.mark.parametrize("plausible", [(0.03, 0.23), (0.001, 0.005)])
def test_scaled_centre_matches_plain_quadrature(plausible):
    data = Rates([1, 1], [10, 12])  # under the second range, the centre's posterior is bimodal
    prior = data.resolve_prior_defaults(parse_prior("pooled"), plausible)
    mu, root = special.expit(np.linspace(-14, 8, 500))[:, None], (np.arange(100) + 0.5) / 100
    spread = 5.5 * root**2
    a, b = 1 / (spread**2 * (1 - mu)), 1 / (spread**2 * mu)
    weights = stats.cauchy(prior.centre.location, prior.centre.scale).pdf(mu) * mu * (1 - mu)
    weights = weights * stats.norm.pdf(spread) * root
    weights *= stats.betabinom.pmf(1, 10, a, b) * stats.betabinom.pmf(1, 12, a, b)
    posterior = solve_exactly(prior, data)
    width = np.ptp(posterior.quantiles([0.055, 0.945])[:, 0])
    expected = np.average((a + 1) / (a + b + 10), weights=weights)
    assert posterior.mean[0] == pytest.approx(expected, abs=1e-3 * width)


def test_history_still_vets_a_stated_spread_under_a_default_centre(outlets):
    assert pmm.vet("pooled", history=outlets).verdict == "not vetted"
    assert pmm.vet("pooled(spread=halfnormal(0.01))", history=outlets).verdict == "reject"


def test_partly_default_prior_is_saved_without_a_placeholder_scale(tmp_path):
    text, path = "pooled(spread=halfnormal(0.5))", tmp_path / "prior.json"
    pmm.vet(text, family="events", save=path)
    assert run_prior_gate(path, HUGE_EVENTS).prior == run_prior_gate(text, HUGE_EVENTS).prior


@pytest.mark.parametrize("prior", ["pooled", "flat", "pooled(spread=halfnormal(0.5))"])
@pytest.mark.parametrize(
    "data",
    [HUGE_EVENTS, Events([10**10] * 2, [1e12] * 2), Estimates([5e7, 5e7 + 1], [0.5, 1.0])],
)
def test_default_scaled_to_the_design_never_conflicts(prior, data):
    assert check_prior_data_conflict(parse_prior(prior), data).finding.outcome == "pass"


@pytest.mark.parametrize("prior", ["pooled(centre=gamma(50,5e7))", "complete"])
def test_stated_centre_and_complete_pooling_still_conflict(prior):
    assert check_prior_data_conflict(parse_prior(prior), HUGE_EVENTS).found


def test_data_far_from_the_scaling_history_are_reported():
    history = Events([6, 4, 8], [1e7, 1e7, 1e7])
    prior = run_prior_gate("pooled", HUGE_EVENTS, history=history).prior
    assert "far from the history" in check_prior_data_conflict(prior, HUGE_EVENTS).sentence


def test_data_outside_the_range_are_reported_first(outlets):
    fit = pmm.fit(outlets, plausible=(0.6, 0.9))
    assert fit.text.startswith(
        "The data lie outside the plausible range 60% to 90%: in all they show 345 of 2,443"
    )
    assert fit.to_dict()["gate"]["data_outside_range"]
    assert not pmm.fit(outlets, plausible=(0.03, 0.23)).to_dict()["gate"]["data_outside_range"]
    assert pmm.vet("pooled", design=outlets, plausible=(0.6, 0.9)).range_conflict is None
    decision = pmm.decide({"A": (10, 100), "B": (20, 100)}, plausible=(0.6, 0.9))
    assert decision.text.startswith("The data lie outside")


@pytest.mark.parametrize(
    ("bounds", "data", "control", "is_outside"),
    [
        ((0.01, 0.05), Rates([0, 0, 1], [5, 5, 5]), None, False),
        ((0.01, 0.05), Rates([0, 0], [0, 5000]), None, True),
        ((0.01, 0.05), Rates([1, 0, 0] * 20, [1] * 60), None, True),  # only the total shows it
        ((0.4, 0.6), Rates([10, 90, 12, 88], [100] * 4), None, True),  # only the groups do
        ((0.1, 0.2), Rates([15, 14, 16, 35], [100] * 4), None, False),  # one unusual group
        ((0.5, 2), Events([0, 1], [30.0, 30.0]), None, True),
        ((-1, 1), Estimates([3, 4], [0.5, 0.5]), None, True),
        ((0.5, 1), Rates([100, 200], [1000, 1000]), 0, False),
        ((0.5, 1), Rates([100, 200], [1000, 1000]), 1, True),
    ],
)
def test_check_range_conflict_matches_expected_outcome(bounds, data, control, is_outside):
    assert check_range_conflict(bounds, data, control).found == is_outside


def test_range_conflict_is_rare_on_the_boundary_of_the_range(outlets):
    rng = np.random.default_rng(0)
    simulations = (outlets.simulate(np.full(12, 0.23), rng) for _ in range(1000))
    count = sum(check_range_conflict((0.03, 0.23), data).found for data in simulations)
    assert stats.binomtest(count, 1000, 0.005, "greater").pvalue > 0.002


def test_assumed_family_is_stated_with_the_log_odds_syntax(outlets):
    prior, suggested = "pooled(centre=normal(-2,0.5))", "pooled(centre=logitnormal(-2,0.5))"
    vetting = pmm.vet(prior)
    assert (vetting.is_family_assumed, vetting.to_dict()["family"]) == (True, "estimates")
    assert suggested in vetting.text
    assert not pmm.vet(prior, family="estimates").is_family_assumed
    assert pmm.vet(suggested).to_dict()["family"] == "rates"
    with pytest.raises(InputError, match="logitnormal"):
        pmm.fit(outlets, prior=prior)
    assert pmm.fit(outlets, prior=suggested).summary()["mean"].between(0.05, 0.25).all()
