import math
import pickle

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.model.transform.optimization import freeze_model
from scipy import stats

import pymc_models
from checks.errors import InputError
from checks.gate.expectations import Expect
from checks.gate.models import sweep, vet
from checks.gate.policy import Policy
from checks.gate.verdict import PriorRejected, judge
from tests.checks.corpus import CORPUS


def build_single_variable_model(distribution, *parameters, **options):
    with pm.Model() as model:
        distribution("x", *parameters, **options)
    return model


def test_vague_out_of_scale_and_overflowing_priors():
    height = build_single_variable_model(pm.Normal, 0, 1e4)
    assert vet(height, plausible=(140, 200)).judgements[0].kinds == "vague"
    assert vet(height, plausible=(140, 200), possible=(0, math.inf)).verdict == "reject"
    for mu, sigma in (0, 100), (20, 10):
        assert (
            vet(build_single_variable_model(pm.LogNormal, mu, sigma), plausible=(1, 50)).verdict
            == "reject"
        )
    huge = vet(
        build_single_variable_model(pm.NegativeBinomial, mu=1e21, alpha=2), plausible=(1, 50)
    )
    assert (huge.verdict, huge.judgements[0].faults[0].kind) == ("reject", "impossible")


def test_small_positive_quantity_is_not_treated_as_proportion():
    exact = judge(stats.expon(scale=1e-3), (1e-8, 1e-7))
    assert (
        vet(build_single_variable_model(pm.Exponential, 1e3), plausible=(1e-8, 1e-7)).verdict
        == exact.verdict
    )
    assert exact.verdict == "reject"


def test_worst_elements_are_named_by_coordinate():
    with pm.Model(coords={"town": ["Ayr", "Zürich", "Oslo"]}) as model:
        pm.Normal("x", [0, 50, 0], 1, dims="town")
    verdict = vet(model, plausible=(-3, 3))
    assert "x[Zürich]" in verdict.reasons[0]
    assert list(verdict.summary().verdict) == ["reject", "pass", "pass"]


def test_statistics_match_closed_form():
    model = build_single_variable_model(pm.Uniform, 0, 1, shape=10)
    for stat in "max", lambda values: values.max():
        details = vet(model, plausible=(0.9, 1), stat=stat).details()
        assert abs(details["inside"] - (1 - 0.9**10)) < 4 * details["inside_error"] < 0.05


def test_verdict_near_threshold_is_independent_of_seed():
    reach = stats.norm.ppf(0.5 + 0.52 / 2)
    verdicts = [
        vet(build_single_variable_model(pm.Normal), plausible=(-reach, reach), seed=s)
        for s in range(20)
    ]
    assert {verdict.verdict for verdict in verdicts} == {"pass"}
    assert min(verdict.draws for verdict in verdicts) > 2000


def test_verdict_on_threshold_is_borderline_at_draw_limit():
    reach, policy = stats.norm.ppf(0.75), Policy(most_draws=50_000)
    for seed in range(5):
        verdict = vet(
            build_single_variable_model(pm.Normal),
            plausible=(-reach, reach),
            policy=policy,
            seed=seed,
        )
        assert (verdict.verdict, verdict.draws) == ("warn", 50_000)
        assert "Borderline" in verdict.text


def test_sweep_matches_exact_rule_without_compilation_or_mutation(monkeypatch):
    with pm.Model() as model:
        pm.Normal("x", pm.Data("mu", 0.0), pm.Data("sd", 1.0))
    monkeypatch.setattr(pytensor, "function", pytest.fail)
    swept = sweep(model, {"mu": [0, 10], "sd": [0.01, 1, 100]}, plausible=(-2, 2))
    expected = [judge(stats.norm(mu, sd), (-2, 2)).verdict for mu, sd in swept.summary().index]
    assert swept.verdicts == expected == ["warn", "pass", "warn", "reject", "reject", "warn"]
    assert model["sd"].get_value() == 1
    assert swept.worst_cases[0].predicted.sorted.base is None  # no view of a larger array
    assert len(swept.plot().axes[0].get_yticks()) == 6
    with pytest.raises(InputError, match=r"no pm\.Data named 'sigma'"):
        sweep(model, {"sigma": [1]}, plausible=(-2, 2))


@pytest.mark.parametrize(("groups", "named"), [(3, 3), (3000, 2)])
def test_plot_limits_number_of_row_labels(groups, named):
    model = build_single_variable_model(pm.Normal, np.linspace(0, 12, groups), 1)
    labels = vet(model, plausible=(-3, 3)).plot().axes[0].get_yticklabels()
    assert len(labels) == named


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plausible": (0, 1)}, "var is required"),
        ({"var": "y", "plausible": (0, 1)}, "no variable 'y'. Choose from 'intercept'"),
        ({"var": "p"}, "No finite bound"),
        ({"var": "p", "plausible": (0, 1), "stat": "mode"}, "no statistic 'mode'"),
        ({"var": "p", "plausible": (0, 1), "stat": np.sort}, "to a scalar"),
        ({"var": "p", "history": [0.1, 0.2]}, "25 elements, and history has 2"),
        ({"var": "p", "history": "past.csv"}, "numbers for the history"),
        ({"var": "p", "history": [0.1] * 25, "sizes": [1, 2]}, "2 sizes for 25"),
        ({"var": "p", "plausible": (0, 1), "sizes": 5}, "without history"),
        ({"var": "p - q", "plausible": (0, 1)}, "no variable 'q'"),
        ({"var": "p.sum()", "plausible": (0, 1)}, "A formula may use"),
        ({"var": "p[0, 1]", "plausible": (0, 1)}, "Cannot evaluate"),
        ({"var": pm.math.exp(1.0), "plausible": (0, 1)}, "uses no variable"),
        ({"var": "p", "plausible": (0, 1), "potentials": {"a": "prior"}}, "names of pm.Potentials"),
        ({"var": ["p"], "plausible": (0, 1)}, "is not a string"),
        ({"var": "p", "plausible": (-math.inf, math.inf)}, "No finite bound"),
    ],
)
def test_vet_rejects_invalid_arguments(options, message):
    with pm.Model() as model:
        pm.Bernoulli(
            "renewed", pm.Deterministic("p", pm.math.sigmoid(pm.Normal("intercept", shape=25)))
        )
    with pytest.raises(InputError, match=message):
        vet(model, **options)


def test_element_limit_does_not_apply_to_statistics():
    model = build_single_variable_model(pm.Uniform, 0, 1, shape=20_001)
    with pytest.raises(InputError, match="at most 20,000"):
        vet(model, plausible=(0, 1))
    assert vet(model, possible=(0, 1), stat="max").verdict == "pass"


@pytest.mark.parametrize(("sd", "verdict"), [(0.3, "pass"), (1, "reject"), (3, "reject")])
def test_explosive_process_is_rejected(sd, verdict):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("growth", 0, sd) ** 100, 1)
    judged = vet(model, var="y", plausible=(-10, 10))
    assert (judged.verdict, "Explosive" in judged.text) == (verdict, verdict == "reject")


def test_flat_rate_observed_as_count_is_not_out_of_scale():
    with pm.Model() as model:
        pm.Binomial("y", 100_000, pm.Beta("rate", 1, 1), observed=30)
    assert vet(model, plausible=(10, 50)).verdict == "warn"


def test_range_without_integers_is_invalid_for_integer_variable():
    with pytest.raises(InputError, match="an integer, and none lies between"):
        vet(build_single_variable_model(pm.Bernoulli, 0.5), plausible=(0.1, 0.9))


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_missing_values_keep_their_indices():
    with pm.Model() as model:
        pm.Normal("y", [0, 0, 50], 1, observed=np.array([np.nan, 1, 2]))
    assert vet(model, plausible=(-3, 3)).ranked[0].quantity == "y[2]"


def test_plot_shows_range_beside_extreme_or_invalid_draws():
    with pm.Model() as model:
        pm.Normal("wild", pm.Normal("base") ** np.array([1, 49]))
        pm.Normal("invalid", 0, model["base"])
    assert vet(model, var="wild", plausible=(-3, 3)).plot().axes[0].get_xscale() == "symlog"
    assert vet(model, var="invalid", plausible=(-3, 3)).plot().axes[0].get_xlim()[1] < 10


@pytest.mark.parametrize("trials", [1, 5, 10])
def test_small_history_groups_do_not_hide_wrong_level(trials):
    past = stats.binom.ppf(np.arange(trials / 2, 300, trials) / 300, trials, 0.1)
    table = {"group": range(len(past)), "successes": past, "trials": np.full(len(past), trials)}
    for a, b, rejected in (40, 60, True), (10, 90, False):
        with pm.Model() as model:
            pm.Binomial("y", trials, pm.Beta("rate", a, b, shape=len(past)))
        assert vet(model, var="y", history=past, sizes=trials).passed != rejected
        assert pymc_models.vet(f"beta({a},{b})", history=table).passed != rejected


def test_binary_history_has_no_spread_fault():
    model = build_single_variable_model(pm.Bernoulli, 0.1, shape=300)
    assert vet(model, history=np.arange(300) < 60).judgements[0].kinds == "wrong level"


def test_results_survive_pickling():
    with pm.Model() as model:
        pm.Normal("x", pm.Data("mu", 50.0), shape=3)
    rejected = vet(model, plausible=(-3, 3), stat=lambda values: values[0], history=[0, 1, 2])
    results = rejected, judge(stats.norm(), (0, 1)), sweep(model, {"mu": [0]}, plausible=(-3, 3))
    for result in results:
        assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
    assert str(pickle.loads(pickle.dumps(PriorRejected(rejected)))) == rejected.text


def test_reasons_group_elements_by_variable_not_by_label():
    with pm.Model() as model:
        pm.Normal("x[a]", 50, shape=2)
        pm.Normal("x[b]", 50, shape=2)
    reasons = vet(model, Expect("x[a]", (0, 1)), Expect("x[b]", (0, 1))).reasons
    assert len(reasons) == 3  # one for each variable, and the list of the other elements


@pytest.mark.parametrize(
    ("log_spend", "psi", "grade", "fault"),
    [
        (25, 0.4, "reject", "too wide"),
        (11, 0.4, "warn", "outlying"),
        (25, 0.03, "warn", "outlying"),
        (3, 0.4, "pass", ""),
    ],
)
def test_minority_of_mass_far_outside_range_is_a_fault(log_spend, psi, grade, fault):
    with pm.Model() as model:
        pm.HurdleLogNormal("y", psi=psi, mu=pm.Normal("mu", log_spend), sigma=1, observed=[0, 9])
    verdict = vet(model, plausible=(0, 100))
    assert (verdict.verdict, verdict.ranked[0].kinds) == (grade, fault)


@pytest.mark.parametrize(
    ("build", "condition"),
    [
        (lambda: pm.OrderedLogistic("y", 0, pm.Normal("cuts", shape=3)), "0 <= p <=1"),
        (lambda: pm.Categorical("y", pm.Normal("p", 0.3, 0.1, shape=3)), "sum(p) = 1"),
        (lambda: pm.Weibull("y", 2, pm.Normal("scale", 1, 1)), "beta > 0"),
    ],
)
def test_invalid_parameters_are_rejected_and_named(build, condition):
    with pm.Model() as model:
        build()
    verdict = vet(model, var="y", plausible=(0, 3))
    assert (verdict.verdict, verdict.ranked[0].faults[0].kind) == ("reject", "impossible")
    assert "parameters of y" in verdict.advice[0]
    assert condition in verdict.advice[0]


def test_expression_of_several_variables_matches_closed_form():
    with pm.Model() as model:
        shared = pm.Normal("shared", 0, 50)
        home, away = pm.Normal("home", shared + 2, 3, shape=2), pm.Normal("away", shared, 4)
    expected = stats.norm(2, 5).cdf(9) - stats.norm(2, 5).cdf(-5)
    for var, label in ("home[1] - away", "home[1] - away"), (home[1] - away, "f(away, home)"):
        verdict = vet(model, Expect(var, (-5, 9)))
        assert verdict.inside == pytest.approx(expected, abs=0.03)
        assert verdict.ranked[0].quantity == label
    labels = vet(model, var="home - away", plausible=(-5, 9)).summary().index
    assert set(labels) == {"(home - away)[0]", "(home - away)[1]"}


def test_frozen_model_gets_the_same_verdict():
    case = CORPUS["linear"]
    model = case.build(case.absurd)
    assert vet(freeze_model(model), *case.expectations).text == vet(model, *case.expectations).text
