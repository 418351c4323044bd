"""Every command on every model, in Python and on the command line, with the same result."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import pymc_models as pmm
from checks import InputError
from pymc_models.fitting.funnel import compute_funnel_limits
from pymc_models.inference import solver
from pymc_models.models.support import UNDEFINED_PAIRS
from tests.sample_tables import format_options, make_parts, make_shop, make_stores

pytestmark = pytest.mark.filterwarnings("ignore::checks.UncalibratedWarning")

ROOT = Path(__file__).parents[1]
SHOP = make_shop(4, 200)
PARTS = make_parts(4, (10, 20)).rename(columns={"machine": "arm"})
RATES = make_stores(4, 2, trials=(100, 400)).rename(columns={"store": "arm"})
RATIOS = RATES.assign(predicted=0.12 * RATES.trials).drop(columns="trials")
STUDIES = RATES.assign(study=["a", "a", "b", "b"], arm=["control", "new"] * 2)
CENSORED = RATES.assign(successes=["<20", *RATES.successes[1:]])
MODELS = {
    "flat": (RATES, "flat", {}),
    "informed": (RATES, "beta(2,14)", {}),
    "complete": (RATES, "complete", {}),
    "empirical": (RATES, "empirical", {}),
    "pooled": (RATES, "pooled", {}),
    "shared": (RATES, "shared", {}),
    "sceptical": (RATES, "sceptical(0.3)", {}),
    "learnt": (RATES, "learnt.json", {}),
    "multilevel": (RATES, "pooled", {"region": "area"}),
    "measurements": (PARTS, "pooled", {"measurement": "weight"}),
    "ratios": (RATIOS, "pooled", {"observed": "successes", "expected": "predicted"}),
    "meta-analysis": (STUDIES, "pooled", {"group": "study", "arm": "arm"}),
    "censored": (CENSORED, "pooled", {}),
    "hurdle": (SHOP, "flat", {"revenue": "spend"}),
    "hurdle with a lift": (SHOP, "sceptical(0.3)", {"revenue": "spend"}),
    "hurdle with regions": (SHOP, "pooled", {"revenue": "spend", "region": "area"}),
}
SLOW_MODELS = {"multilevel", "censored", "measurements", "hurdle with regions"}


class Case:
    """One model's table and options, as each interface takes them."""

    def __init__(self, name):
        self.name, (table, self.prior, self.columns) = name, MODELS[name]
        table.to_csv("table.csv", index=False)
        table.assign(test="first").to_csv("tests.csv", index=False)
        table.assign(test="second").to_csv("tests.csv", index=False, header=False, mode="a")
        self.options = {"prior": self.prior, **self.columns}
        self.truth = "beta(2,14)" if name == "empirical" else self.prior
        self.plausible = {"measurements": (90, 110), "ratios": (0.3, 3)}.get(name, (0.03, 0.3))
        if self.prior.startswith(("sceptical", "learnt")) or name == "meta-analysis":
            self.plausible = (-0.6, 0.6)

    def fit(self):
        return pmm.fit("table.csv", **self.options)


def run_fit(case):
    result = case.fit()
    lower, upper = result.bounds
    assert ((lower < result.posterior.mean) & (result.posterior.mean < upper)).all()
    return result, ["fit", "table.csv"], case.options


def run_vet(case):
    options = {"design": "table.csv", "plausible": case.plausible, **case.columns}
    result = pmm.vet(case.prior, **options)
    assert result.passed
    return result, ["vet", case.prior], options


def run_check(case):
    result = pmm.check(case.fit())
    assert ((result.predictions.p_values > 0) & (result.predictions.p_values <= 1)).all()
    return result, ["check", "table.csv"], case.options


def run_compare(case):
    alternatives = [
        "flat" if case.name in ("measurements", "ratios", "meta-analysis") else "beta(3,20)"
    ]
    result = pmm.compare(case.fit(), alternatives)
    assert len(result.scores) == 2
    assert np.isfinite(result.summary().to_numpy()).all()
    return result, ["compare", "table.csv"], case.options | {"against": alternatives}


def run_sensitivity(case):
    result = pmm.sensitivity(case.fit())
    assert (result.spread > 0).all()
    return result, ["sensitivity", "table.csv"], case.options


def run_predict(case):
    fit = case.fit()
    result = fit.including(fit.predict(500))
    table = result.summary()
    assert table.next_mean.between(table.next_lower, table.next_upper).all()
    return result, ["fit", "table.csv"], case.options | {"predict": 500}


def run_decide(case):
    options = case.options | {"threshold": 0.01, "more": 100}
    result = pmm.decide("table.csv", **options)
    assert result.summary().p_best.sum() == pytest.approx(1)
    assert 0 <= result.value_of_round <= 1.05 * result.summary().expected_loss.min() + 1e-9
    from_fit = pmm.decide(case.fit(), threshold=0.01, more=100)
    assert result.summary().equals(from_fit.summary())
    assert set(from_fit.findings()) <= set(result.findings())
    return result, ["decide", "table.csv"], options


def run_decide_by(case):
    options = case.options | {"threshold": 0.01, "by": "test"}
    result = pmm.decide("tests.csv", **options)
    alone = pmm.decide("table.csv", **case.options).summary().p_best
    np.testing.assert_allclose(result.summary().p_best["second"], alone, atol=0.05)
    return result, ["decide", "tests.csv"], options


def run_plan(case):
    options = case.options | {"design": "table.csv", "looks": [50, 100], "threshold": 0.02}
    result = pmm.plan(**options, sims=50)
    assert 0 <= result.p_wrong <= result.p_stop <= 1
    return result, ["plan"], options | {"sims": 50}


def run_sbc(case):
    options = {"truth": case.truth, "sims": 10, "workers": 1, **case.columns}
    result = pmm.sbc(case.prior, "table.csv", **options)
    assert result.failure_counts["failed"] == result.failure_counts["unsimulable"] == 0
    return result, ["sbc", case.prior], options | {"design": "table.csv"}


def run_misspecified_sbc(case):
    case.truth = "outliers"
    result, *command = run_sbc(case)
    assert result.positions["unusual_groups"].shape == (10, 1)
    return result, *command


def run_calibrate(case):
    options = {"truth": case.truth, "sims": 20, "workers": 1, **case.columns}
    result = pmm.calibrate(case.prior, "table.csv", **options)
    fit = pmm.fit("table.csv", **case.options, calibration=result, prob=0.2)
    assert (fit.bounds != fit.solved.interval(0.2)).any()
    return result, ["calibrate", case.prior], options | {"design": "table.csv"}


def run_shortlist(case):
    options = case.options | {"top": 1}
    result = pmm.fit("table.csv", **options)
    assert result.summary().p_top.sum() == pytest.approx(1)
    assert all(each.lower <= each.mean + 1e-12 <= each.upper + 2e-12 for each in result.population)
    assert np.isfinite(compute_funnel_limits(result, [0.95]).bounds).all()
    return result, ["fit", "table.csv"], options


def run_sample_size(case):
    precision = np.ptp(case.fit().bounds, axis=0).mean().item() / 4
    options = case.options | {"precision": precision, "sims": 20}
    result = pmm.plan_sample_size("table.csv", **options)
    assert result.summary().half_width.is_monotonic_decreasing
    return result, ["plan"], options | {"design": "table.csv"}


COMMANDS = {
    "fit": run_fit,
    "vet": run_vet,
    "check": run_check,
    "compare": run_compare,
    "sensitivity": run_sensitivity,
    "predict": run_predict,
    "shortlist": run_shortlist,
    "sample-size": run_sample_size,
    "decide": run_decide,
    "decide --by": run_decide_by,
    "plan": run_plan,
    "sbc": run_sbc,
    "sbc --truth": run_misspecified_sbc,
    "calibrate": run_calibrate,
}


@pytest.fixture(scope="module")
def learnt_prior(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "learnt.json"
    pmm.prior_from_archive(ROOT / "docs" / "data" / "tests.csv", save=path)
    return path.read_bytes()


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_MODELS)) for name in MODELS]
)
def case(request, learnt_prior, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("learnt.json").write_bytes(learnt_prior)
    return Case(request.param)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_works_or_is_listed_as_undefined(case, command, cli, monkeypatch):
    if reason := UNDEFINED_PAIRS.get((case.name, command.split()[0])):
        monkeypatch.setattr(solver, "compile_solver", pytest.fail)  # it must not start to fit
        with pytest.raises(InputError, match=re.escape(reason)):
            COMMANDS[command](case)
        return
    if case.name == "meta-analysis" and command.startswith(("decide", "plan")):
        # In these commands `arm` names the alternatives, so studies are compared through a fit.
        assert pmm.decide(case.fit()).summary().p_best.sum() == pytest.approx(1)
        return
    result, arguments, options = COMMANDS[command](case)
    output = cli(*arguments, *format_options(options), "--json")
    assert output.json == result.to_dict()
    assert "nan" not in result.text
    assert pickle.loads(pickle.dumps(result)).to_dict() == output.json


def test_datatree_has_every_variable_of_the_pymc_model(case):
    fit = case.fit()
    tree, model = fit.to_datatree(50), fit.to_pymc()
    for group, variables in [
        ("posterior", model.free_RVs + model.deterministics),
        ("posterior_predictive", model.observed_RVs),
    ]:
        for variable in variables:
            dims = model.named_vars_to_dims.get(variable.name, ())
            assert tree[group][variable.name].dims == ("chain", "draw", *dims)
            for dim in dims:
                assert list(tree[group][dim].values) == list(model.coords[dim])
    (log_likelihood,) = tree["log_likelihood"].data_vars.values()
    assert log_likelihood.dims == ("chain", "draw", "group")


def test_manual_lists_every_undefined_pair():
    page = " ".join((ROOT / "docs" / "models.md").read_text("utf-8").split())
    rows = re.findall(
        r"\| `(\w+)` \| `?([^|`]+)`? \| ([^|]+) \|", page.partition("## Undefined")[2]
    )
    assert {(model, feature) for model, feature, _ in rows} == set(UNDEFINED_PAIRS)
    for model, feature, reason in rows:
        assert UNDEFINED_PAIRS[model, feature].startswith(reason)
