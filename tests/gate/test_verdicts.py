"""Reference verdicts, from the exact gate and from simulation of the PyMC model."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from checks.gate import models
from checks.gate.policy import POLICY
from checks.gate.verdict import judge
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.gate.api import vet
from pymc_models.gate.history import judge_history
from pymc_models.priors.parsing import parse_prior
from tests.gate.helpers import build_pymc_model

PLAUSIBLE, RARE_RANGE, TEN_PERCENT_RANGE = (0.032, 0.225), (0.001, 0.005), (0.05, 0.15)
UNSCALED_POOLED = "pooled(centre=uniform(0,1))"
RANGES = [
    (PLAUSIBLE, "pass", "", ["beta(2,14)", "beta(12,88)", "beta(3,25)"]),
    (PLAUSIBLE, "warn", "vague", ["beta(1,1)", "beta(.5,.5)", UNSCALED_POOLED]),
    (PLAUSIBLE, "warn", "off-centre", ["beta(25,75)", "beta(4,6)"]),
    (PLAUSIBLE, "warn", "too sure", ["beta(1200,8800)"]),
    (PLAUSIBLE, "reject", "wrong", ["beta(30,70)"]),
    (PLAUSIBLE, "reject", "wrong", ["beta(40,60)", "beta(35,65)", "beta(88,12)", "beta(1,999)"]),
    (PLAUSIBLE, "reject", "wrong", ["beta(.01,.01)"]),
    (RARE_RANGE, "warn", "vague", ["beta(1,1)", UNSCALED_POOLED]),
    (RARE_RANGE, "reject", "wrong", ["beta(12,88)"]),
    (TEN_PERCENT_RANGE, "pass", "", ["beta(3,25)"]),
    (TEN_PERCENT_RANGE, "warn", "vague", ["beta(1,1)"]),
    (TEN_PERCENT_RANGE, "reject", "wrong", ["beta(40,60)"]),
]


@pytest.mark.parametrize(
    ("plausible", "verdict", "fault", "prior"),
    [(*row, prior) for *row, priors in RANGES for prior in priors],
)
def test_range_verdict_matches_reference_and_simulation(plausible, verdict, fault, prior):
    exact = vet(prior, plausible=plausible).gate
    model = build_pymc_model(parse_prior(prior), Rates([1], [18]))
    simulated = models.vet(model, var="rate", plausible=plausible)
    assert (exact.verdict, exact.judgements[0].kinds, exact.draws) == (verdict, fault, 0)
    assert simulated.verdict == verdict
    assert simulated.inside == pytest.approx(exact.inside, abs=4 * (0.25 / simulated.draws) ** 0.5)


@pytest.mark.parametrize(
    ("prior", "plausible", "verdict", "fault"),
    [
        ("beta(30,70)", (0.03, 0.23), "reject", "off-centre"),
        ("beta(70,30)", (0.77, 0.97), "reject", "off-centre"),
        ("normal(2.3,1)", (-1, 1), "reject", "off-centre"),
        ("beta(1,9)", (0.15, 0.17), "warn", "off-centre"),  # 4% in range, but 19% beyond it
        ("beta(12000,88000)", PLAUSIBLE, "reject", "too sure"),
        ("beta(225000,775000)", (0.03, 0.23), "reject", "too sure"),
        ("gamma(1e5,1e5)", (0.5, 2), "reject", "too sure"),
        ("normal(0,0.001)", (-1, 1), "reject", "too sure"),
        ("sceptical(0.001)", (-0.5, 0.5), "reject", "too sure"),
        ("beta(2,2000)", (0.0001, 0.1), "warn", "too sure"),  # wide in log odds
        ("beta(2000,2)", (0.9, 0.9999), "warn", "too sure"),
        ("pooled(beta(2,14), halfnormal(0.001))", (0.03, 0.23), "reject", "too little spread"),
        ("pooled(beta(2,14), halfnormal(0.02))", (0.03, 0.23), "warn", "too little spread"),
        ("pooled(beta(2,14), halfnormal(0.1))", (0.03, 0.23), "pass", ""),
        ("pooled(spread=halfnormal(0.001))", (0.03, 0.23), "reject", "too little spread"),
        ("pooled(gamma(8,8), halfnormal(0.001))", (0.5, 2), "reject", "too little spread"),
        ("pooled(normal(0,1), halfcauchy(1e-4))", (-2, 2), "reject", "too little spread"),
        ("pooled(beta(2,14), halfnormal(100))", (0.03, 0.23), "reject", "wrong"),
        ("complete(beta(2,14))", (0.03, 0.23), "pass", ""),
        ("pooled(centre=logitnormal(-2,0.5))", (0.03, 0.23), "pass", ""),
    ],
)
def test_exact_verdict_on_location_width_and_spread(prior, plausible, verdict, fault):
    gate = vet(prior, plausible=plausible).gate
    assert (gate.verdict, gate.ranked[0].kinds) == (verdict, fault)


@given(st.floats(-10, 6), st.floats(0.5, 4))
def test_prior_elicited_from_the_range_passes(lower_logit, logit_width):
    lower, upper = special.expit([lower_logit, lower_logit + logit_width]).tolist()
    assert vet(f"range({lower},{upper})", plausible=(lower, upper)).verdict == "pass"


def test_wide_logit_normal_is_rejected():
    class LogitNormal:
        def cdf(self, x):
            return special.ndtr(special.logit(np.clip(x, 0, 1)) / 100)

        def ppf(self, p):
            return special.expit(100 * special.ndtri(p))

    with pm.Model() as model:
        pm.Deterministic("rate", pm.math.sigmoid(pm.Normal("logit", 0, 100)))
    assert judge(LogitNormal(), PLAUSIBLE).verdict == "reject"
    assert models.vet(model, var="rate", plausible=PLAUSIBLE).verdict == "reject"


@pytest.mark.parametrize(
    ("prior", "verdict", "fault"),
    [
        ("beta(12,88)", "pass", ""),
        ("beta(2,14)", "pass", ""),
        ("beta(1,1)", "warn", "too much spread"),
        ("beta(40,60)", "reject", "wrong level"),
        ("beta(25,75)", "reject", "wrong level"),
        ("beta(1200,8800)", "reject", "too little spread"),
        ("beta(8,2)", "reject", "wrong level"),
    ],
)
def test_history_verdict_matches_reference_and_simulation(outlets, prior, verdict, fault):
    model = build_pymc_model(parse_prior(prior), outlets)
    for seed in range(3):
        built_in = vet(prior, history=outlets, seed=seed).gate
        simulated = models.vet(model, history=outlets.successes, sizes=outlets.trials, seed=seed)
        for result in built_in, simulated:
            assert (result.verdict, result.judgements[0].kinds.split(",")[0]) == (verdict, fault)


@pytest.mark.parametrize(
    ("prior", "inside"),
    [("flat", 0.193), ("beta(2,14)", 0.80136), ("beta(12,88)", 0.99707), ("beta(40,60)", 5.0e-5)],
)
def test_inside_matches_reference_mass(prior, inside):
    assert vet(prior, plausible=PLAUSIBLE).inside == pytest.approx(inside, rel=1e-3, abs=0)


@given(st.floats(-16, 16), st.floats(-14, 0))
def test_vague_priors_pass_every_range(logit, log_width):
    low = special.expit(logit)
    plausible = low, min(low + np.exp(log_width) * (1 - low), 1)
    for prior in "flat", "beta(.5,.5)", UNSCALED_POOLED, "pooled":
        assert vet(prior, plausible=plausible).passed


@pytest.mark.parametrize(
    "history",
    [Rates([5], [5000]), Rates([0] * 10, [57] * 10), Rates([3, 1, 2], [10**6] * 3), Rates(9, 9)],
)
def test_vague_priors_pass_extreme_histories(history):
    assert all(
        vet(prior, history=history).passed for prior in ["flat", "beta(.5,.5)", UNSCALED_POOLED]
    )


@pytest.mark.parametrize("simulation_count", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_history_false_rejection_rate_is_five_percent(outlets, simulation_count):
    rng, prior = np.random.default_rng(0), parse_prior("beta(12,88)")
    histories = [outlets.simulate(rng.beta(12, 88, 12), rng) for _ in range(simulation_count)]
    grades = [judge_history(prior, past, POLICY, seed).grade for seed, past in enumerate(histories)]
    assert stats.binomtest(grades.count("reject"), simulation_count, 0.05).pvalue > 0.002


def test_small_design_does_not_change_the_verdict():
    result = vet("beta(40,60)", plausible=PLAUSIBLE, trials=18)
    exact = np.diff(stats.betabinom(18, 40, 60).cdf([0, 4]))[0]
    assert result.verdict == "reject"
    assert result.summary().p_inside["trials 18"] == pytest.approx(exact, abs=0.004)


@pytest.mark.parametrize(
    ("prior", "references"),
    [
        ("beta(40,60)", {"plausible": PLAUSIBLE}),
        ("beta(40,60)", {"plausible": (0, 0.01)}),
        ("beta(40,60)", {"plausible": (0.99, 1)}),
        ("beta(30,70)", {"plausible": PLAUSIBLE}),
        ("beta(225000,775000)", {"plausible": (0.03, 0.23)}),
        ("pooled(centre=beta(2,14), spread=halfnormal(0.001))", {"plausible": PLAUSIBLE}),
        ("complete(beta(40,60))", {"plausible": PLAUSIBLE}),
        ("pooled(centre=beta(40,60), spread=halfnormal(0.1))", {"plausible": PLAUSIBLE}),
        ("gamma(50,1)", {"plausible": (0.1, 2)}),
        ("gamma(50,1)", {"history": Events([3, 8, 1, 12], [4, 6, 3, 9])}),
        ("normal(100,1)", {"plausible": (-5, 5)}),
        ("normal(0,.01)", {"history": Estimates([3, -8, 1, 12], [1, 1, 1, 1])}),
        ("sceptical(.01)", {"plausible": (0.5, 1)}),
        ("sceptical(.01)", {"history": Estimates([0.3, -0.8, 0.1, 0.5], [0.1] * 4)}),
    ],
)
def test_rejection_suggests_passing_prior_of_same_type(prior, references):
    result = vet(prior, **references)
    assert result.verdict == "reject"
    assert type(result.suggestion) is type(result.prior)
    assert f'"{result.suggestion.spec}"' in result.text
    assert vet(result.suggestion.spec, **references).verdict == "pass"


def test_rejection_is_attributed_to_centre_or_spread(outlets):
    off = vet("pooled(centre=beta(40,60), spread=halfnormal(0.1))", plausible=PLAUSIBLE)
    tight = vet("pooled(centre=beta(14,86), spread=halfnormal(0.01))", history=outlets)
    assert "blame is the prior on the centre" in off.text
    assert "blame is the prior on the spread" in tight.text
    model = build_pymc_model(tight.prior.simplify(), outlets)
    simulated = models.vet(model, history=outlets.successes, sizes=outlets.trials)
    assert "blame is spread ~ HalfNormal" in simulated.text


def test_suggestion_for_symmetric_range_has_zero_mean():
    assert vet("normal(0,0.001)", plausible=(-2, 2)).suggestion.spec == "normal(0,1)"
