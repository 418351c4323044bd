import numpy as np
import pymc as pm
import pytest
from scipy import stats

from checks.gate.expectations import Expect
from checks.gate.models import vet
from checks.gate.parameters import _FAMILIES, find_adjustable_priors
from checks.gate.prior_predictive import PriorSampler
from checks.gate.repair import repair_priors
from checks.gate.verdict import PriorRejected
from tests.checks.corpus import CORPUS, DESIGN, X

ARGUMENTS = {
    "StudentT": {"nu": 5, "mu": 1, "sigma": 2},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0},
    "MvNormal": {"mu": [1, 2], "cov": [[2, 1], [1, 3]]},
    "ZeroSumNormal": {"sigma": 2, "shape": 3},
    "Dirichlet": {"a": [2, 3]},
}


def list_changed_names(repair):
    return [change.name for change in repair.changes]


@pytest.mark.parametrize("family", _FAMILIES.values(), ids=lambda family: family.name)
def test_printed_line_defines_the_prior_that_was_read(family):
    defaults = dict(zip(filter(None, family.keywords), (2, 5, 3), strict=False))
    with pm.Model() as model:
        getattr(pm, family.name)("x", **ARGUMENTS.get(family.name, defaults))
    (prior,) = find_adjustable_priors(model, [model["x"]])
    with pm.Model() as pasted:
        exec(prior.describe_change(model, prior.values).code, {"pm": pm})
    draws = [PriorSampler(m, ["x"]).draw(5, np.random.default_rng(0))["x"] for m in (model, pasted)]
    np.testing.assert_allclose(*draws, rtol=1e-6, strict=True)


def test_repair_is_near_the_smallest_change_and_leaves_the_model_unchanged():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.Data("sd", 1e9))
    repair = repair_priors(model, plausible=(-4, 4))
    (change,) = repair.changes
    widest = 4 / stats.norm.ppf(0.75)  # the sd that has half of its mass in range
    assert 0.5 * widest < change.after["sigma"] < widest
    assert (change.after["mu"], model["sd"].get_value()) == (0, 1e9)
    draws = pm.draw(repair.model["x"], 2000, random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(draws, stats.norm(0, change.after["sigma"]).cdf).pvalue > 0.001


def test_log_rate_is_moved_on_the_log_scale():
    case = CORPUS["poisson"]
    model = case.build(case.absurd)
    (change,) = repair_priors(model, *case.expectations).changes
    assert 0 < change.after["mu"] < np.log(50)
    assert change.new_prior in vet(model, *case.expectations).advice[0]


def test_mislocated_prior_is_changed_rather_than_a_wider_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("level", 0, 0.1) + pm.Normal("tilt", 0, 5) * X, 4)
    assert list_changed_names(repair_priors(model, var="y", plausible=(140, 200))) == ["level"]


def test_two_faulty_priors_are_changed_and_no_third():
    with pm.Model() as model:
        mean = pm.Normal("intercept", -900, 10) + pm.Normal("slope", 0, 1000) * X
        pm.Normal("y", mean, pm.HalfNormal("noise", 5), observed=X)
    repair = repair_priors(model, plausible=(140, 200), possible=(0, 300))
    assert (set(list_changed_names(repair)), repair.verdict.verdict) == (
        {"intercept", "slope"},
        "pass",
    )


@pytest.mark.slow
def test_model_with_only_vague_priors_is_repaired():
    with pm.Model() as model:
        terms = [pm.Normal(f"b{i}", 0, 1000) * DESIGN[:, i] for i in range(8)]
        mean = pm.Normal("intercept", 0, 1000) + sum(terms)
        pm.Normal("y", mean, pm.Uniform("noise", 0, 1000), observed=X)
    assert repair_priors(model, plausible=(140, 200), possible=(0, 400)).verdict.verdict == "pass"


def test_warning_gets_advice_and_too_sure_prior_is_widened():
    with pm.Model() as model:
        pm.Normal("x", 0, 0.001)
    verdict = vet(model, plausible=(-4, 4))
    (change,) = repair_priors(model, plausible=(-4, 4)).changes
    assert (verdict.verdict, verdict.ranked[0].kinds) == ("warn", "too sure")
    assert 0.25 < change.after["sigma"] < 1
    assert change.new_prior in verdict.advice[0]


def test_repair_does_not_depend_on_observed_values():
    def repair_with(observed):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 500, 2), 1, observed=observed)
        return repair_priors(model, plausible=(-9, 9))

    assert repair_with(X).code == repair_with(X + 1e6).code
    repaired = repair_with(X).model
    assert repaired.rvs_to_values[repaired["y"]].data == pytest.approx(X)


def test_repair_against_history_moves_the_level():
    history = stats.norm(20, 3).ppf(np.linspace(0.02, 0.98, 30))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 90, 2), pm.HalfNormal("sd", 4), observed=np.zeros(30))
    repair = repair_priors(model, history=history)
    assert (list_changed_names(repair), repair.verdict.verdict) == (["mu"], "pass")


def test_expression_applies_to_the_repaired_model():
    with pm.Model() as model:
        expect = Expect(pm.Normal("home", 90, 2) - pm.Normal("away", 1, 2), (-9, 9))
    assert vet(repair_priors(model, expect).model, expect).verdict == "pass"


def test_passing_model_is_returned_without_changes():
    case = CORPUS["linear"]
    repair = repair_priors(case.build(case.sensible), *case.expectations)
    assert (repair.changes, repair.code, repair.to_dict()["changes"]) == ((), "", [])


def test_rejection_that_no_parameter_can_fix_raises():
    with pm.Model() as model:
        pm.Beta("x", 2, 2)
    with pytest.raises(PriorRejected, match="found no change to the parameters of x"):
        repair_priors(model, plausible=(5, 6))


def test_plot_shows_each_range_before_and_after():
    case = CORPUS["varying_intercepts"]
    figure = repair_priors(case.build(case.absurd), *case.expectations).plot()
    labels = [[label.get_text()[:5] for label in axes.get_yticklabels()] for axes in figure.axes]
    assert labels == [["befor", "after"]] * 2


def test_only_the_wide_elements_of_a_vector_are_narrowed():
    with pm.Model() as model:
        coefficients = pm.Normal("b", [170, 0], [5, 1000])
        pm.Normal("y", coefficients[0] + coefficients[1] * X, 8, observed=X)
    (change,) = repair_priors(model, plausible=(140, 200)).changes
    assert change.after["sigma"][0] == 5
    assert 5 < change.after["sigma"][1] < 25


def test_uniform_prior_is_moved_and_loses_its_initial_value():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("a", 100, 1e6, initval=5000), 1, observed=X)
    repair = repair_priors(model, plausible=(150, 200))
    assert repair.verdict.verdict == "pass"
    assert repair.model.rvs_to_initial_values[repair.model["a"]] is None


def test_unordered_cutpoints_are_not_repaired_by_saturating_the_link():
    with pm.Model() as model:
        pm.OrderedLogistic("y", X, pm.Normal("cuts", shape=3), observed=np.arange(len(X)) % 4)
    with pytest.raises(PriorRejected, match="transform or link"):
        repair_priors(model, plausible=(0, 3))
