"""`vet(design=)` evaluates a whole model as `fit` does, without reading outcomes."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from checks.errors import InputError
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_dataset
from pymc_models.gate.api import vet
from pymc_models.gate.models import PriorOptions, evaluate_model

STORES_FILE = Path(__file__).parents[2] / "docs" / "data" / "stores.csv"
GROUPS = {"group": list("abcdef"), "area": list("NNNSSS"), "floor": [1, 2, 1, 2, 1, 9]}
UNITS = {"group": list("abcd") * 3, "area": list("NNSS") * 3}
VALUES = [0, 3.5, 0, 0, 2.0, 0, 7.5, 0, 1.0, 0, 0, 4.0]
TRIALS = {"trials": [10, 20, 30, 40, 50, 60]}
COUNTS = [1, 2, 3, 9, 4, 7]

# The design's columns, its outcome column and values, the keywords, and the model's name.
CASES = {
    "rates": (GROUPS | TRIALS, "successes", COUNTS, {}, "pooled"),
    "events": (GROUPS | {"hours": TRIALS["trials"]}, "events", COUNTS, {}, "pooled"),
    "estimates": (GROUPS | {"se": [0.5] * 6}, "estimate", COUNTS, {}, "pooled"),
    "named": (
        GROUPS | {"asked": TRIALS["trials"]},
        "yes",
        COUNTS,
        {"successes": "yes", "trials": "asked"},
        "pooled",
    ),
    "percent": (GROUPS | TRIALS, "rate", [10, 10, 10, 20, 8, 15], {"percent": "rate"}, "pooled"),
    "multilevel": (
        GROUPS | TRIALS,
        "successes",
        COUNTS,
        {"region": "area", "covariates": "floor"},
        "multilevel",
    ),
    "trials": (UNITS, "y", [value > 0 for value in VALUES], {"outcome": "y"}, "pooled"),
    "measurement": (UNITS, "y", VALUES, {"measurement": "y"}, "multilevel"),
    "revenue": (UNITS, "y", VALUES, {"revenue": "y"}, "hurdle"),
    "revenue-region": (UNITS, "y", VALUES, {"revenue": "y", "region": "area"}, "hurdle"),
}


@pytest.fixture(autouse=True)
def reduce_draw_counts(monkeypatch):
    monkeypatch.setattr("pymc_models.gate.predictions._MAX_MODEL_DRAW_COUNT", 200)
    monkeypatch.setattr("pymc_models.gate.predictions._EXCHANGEABLE_DRAW_COUNT", 20_000)


@pytest.mark.parametrize("plausible", [None, (0.05, 0.4)])
@pytest.mark.parametrize("case", CASES)
def test_outcomes_do_not_change_the_result(case, plausible):
    design, column, outcomes, keywords, model_name = CASES[case]
    tables = [design, design | {column: outcomes}, design | {column: [""] * len(outcomes)}]
    absent, filled, blank = (
        vet("pooled", design=table, plausible=plausible, **keywords) for table in tables
    )
    assert absent.to_dict() == filled.to_dict() == blank.to_dict()
    assert absent.text == filled.text
    assert absent.to_dict()["model"] == model_name


@pytest.mark.parametrize("plausible", [None, (0.05, 0.4)])
@pytest.mark.parametrize("case", CASES)
def test_saved_prior_resolves_as_in_a_fit(case, plausible, tmp_path):
    design, column, outcomes, keywords, _ = CASES[case]
    path = tmp_path / "prior.json"
    vetting = vet("pooled", design=design, plausible=plausible, save=path, **keywords)
    data = read_dataset(design | {column: outcomes}, ColumnSpec.from_keywords(**keywords))
    direct = evaluate_model(data, PriorOptions("pooled", plausible)).gate_result
    reloaded = evaluate_model(data, PriorOptions(path)).gate_result
    assert reloaded.prior == direct.prior
    assert vetting.verdict == reloaded.verdict == direct.verdict
    assert not reloaded.record.edited


@pytest.mark.parametrize("case", CASES)
def test_wrong_prior_is_rejected_for_every_model(case):
    design, _, _, keywords, _ = CASES[case]
    prior = "pooled(centre=beta(400,600), spread=halfnormal(0.02))"
    assert vet(prior, design=design, plausible=(0.01, 0.05), **keywords).verdict == "reject"


@pytest.mark.parametrize("case", ["named", "percent", "measurement", "revenue"])
def test_history_is_read_by_the_design_columns(case):
    design, column, outcomes, keywords, _ = CASES[case]
    prior = "pooled(centre=beta(20,20), spread=halfnormal(1))"
    vetting = vet(prior, design=design, history=design | {column: outcomes}, **keywords)
    assert len(vetting.references.histories[0]) == len(set(design["group"]))


def test_predictions_match_the_beta_binomial():
    table = vet("beta(4,16)", design=GROUPS | TRIALS, plausible=(0.1, 0.3)).summary()
    assert list(table.index) == ["long run", "trials 10", "trials 60"]
    expected = np.diff(stats.betabinom(60, 4, 16).cdf([5, 18]))[0]
    assert table.p_inside["trials 60"] == pytest.approx(expected, abs=0.013)  # 4 standard errors


def test_extreme_covariate_has_the_widest_prediction():
    prior = "pooled(centre=beta(400,600), spread=halfnormal(1))"
    table = vet(prior, design=GROUPS | TRIALS, covariates="floor").summary()
    assert table.index[1] == "long run, f"


def test_sceptical_prior_has_no_worth_without_outcomes():
    design = {"group": ["A", "B"], "trials": [100, 100], "successes": [10, 20]}
    vetting = vet("sceptical(0.2)", design=design, plausible=(-0.5, 0.5))
    assert (vetting.verdict, vetting.worth, vetting.model.name) == ("pass", None, "lift")


@pytest.mark.parametrize(
    ("prior", "keywords", "message"),
    [
        ("pooled", {"region": "area"}, "without a design"),
        ("pooled", {"trials": "asked"}, "give a design"),
        ("flat", {"design": GROUPS | TRIALS, "region": "area"}, "need a pooled prior"),
        ("pooled", {"design": GROUPS | TRIALS, "family": "events"}, "design holds rates"),
        ("pooled", {"design": GROUPS, "revenue": "spend"}, "its own label"),
        ("pooled", {"design": GROUPS}, "do not say which"),
    ],
)
def test_invalid_design_raises_input_error(prior, keywords, message):
    with pytest.raises(InputError, match=message):
        vet(prior, **keywords)


def test_vet_command_saves_a_multilevel_prior(cli, tmp_path):
    path = tmp_path / "prior.json"
    columns = "--region", "area", "--covariates", "floor_space", "--trials", "trials"
    run = cli("vet", "pooled", "--design", STORES_FILE, *columns, "--save", path, "--json")
    assert (run.status, run.json["model"]) == (0, "multilevel")
    assert json.loads(path.read_text())["family"] == "rates"
    assert cli("vet", "pooled", "--region", "area").status == 2
