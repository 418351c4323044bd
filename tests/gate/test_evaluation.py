import json

import numpy as np
import pytest

from checks.errors import InputError
from checks.gate.verdict import PriorRejected
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events
from pymc_models.gate.api import plot_priors, vet
from pymc_models.gate.evaluation import run_prior_gate
from pymc_models.gate.history import prior_from_history

PLAUSIBLE = (0.032, 0.225)
NEW_DATA = Rates([3, 11], [30, 70])


def test_rejected_prior_requires_override_and_reports_it():
    with pytest.raises(PriorRejected, match="would accept"):
        run_prior_gate("beta(40,60)", NEW_DATA, plausible=PLAUSIBLE)
    with pytest.raises(InputError, match="written reason"):
        run_prior_gate("beta(40,60)", NEW_DATA, plausible=PLAUSIBLE, override="  ")
    used = run_prior_gate(
        "beta(40,60)", NEW_DATA, plausible=PLAUSIBLE, override="the voucher doubled"
    )
    assert "the gate rejected it" in used.disclosure
    assert "the voucher doubled" in used.disclosure
    assert "the voucher doubled" in used.findings()[0].detail
    assert used.details()["gate"]["override"] == "the voucher doubled"


def test_prior_without_reference_is_not_vetted():
    result = run_prior_gate("beta(40,60)", NEW_DATA)
    assert result.verdict == result.details()["gate"]["verdict"] == "not vetted"
    assert "worth 100 pseudo-observations; it is not vetted" in result.disclosure
    with pytest.raises(AssertionError, match="not vetted"):
        vet("beta(40,60)").require()


def test_history_equal_to_fitted_data_is_excluded(outlets):
    for history in outlets.take(np.s_[::-1]), outlets.take(np.s_[1:]), outlets.aggregate_all():
        result = run_prior_gate("beta(12,88)", outlets, history=history)
        assert "not vetted, since the history is the data being fitted" in result.disclosure
    assert run_prior_gate("beta(12,88)", NEW_DATA, history=outlets).verdict == "pass"
    assert (
        run_prior_gate("beta(12,88)", outlets, history=outlets, plausible=PLAUSIBLE).verdict
        == "pass"
    )


def test_history_that_built_the_prior_is_excluded(outlets, tmp_path):
    prior = prior_from_history(outlets)
    vet(prior, save=tmp_path / "prior.json")
    for source in prior, tmp_path / "prior.json":
        assert (
            "not vetted, since the history built"
            in run_prior_gate(source, NEW_DATA, history=outlets).disclosure
        )
    assert "count twice" in run_prior_gate(prior, outlets).disclosure
    scaled = run_prior_gate("pooled", Events([2], [3.0]), history=Events([3, 9], [4.0, 5.0]))
    assert scaled.verdict == "not vetted"


def test_history_is_read_with_the_data_columns():
    columns = {"group": "town", "successes": "yes", "trials": "asked"}
    history = {"town": ["a", "b"], "yes": [11, 14], "asked": [100, 100]}
    assert (
        run_prior_gate("beta(12,88)", NEW_DATA, history=history, columns=columns).verdict == "pass"
    )
    assert vet("beta(12,88)", history=history, columns=columns).verdict == "pass"
    with pytest.raises(InputError, match="--columns group=town"):
        vet("beta(12,88)", history=history)
    arms = {"arm": "variant", "successes": "successes", "trials": "trials"}
    usual = dict(zip(columns, history.values(), strict=True))
    assert run_prior_gate("beta(12,88)", NEW_DATA, history=usual, columns=arms).verdict == "pass"
    with pytest.raises(InputError, match="history holds events and exposure"):
        run_prior_gate("flat", NEW_DATA, history=Events([1], [2.0]))


def test_subsampled_history_still_rejects_wrong_prior():
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 300, 50_000)
    history = Rates(rng.binomial(trials, rng.beta(12, 88, len(trials))), trials)
    right, near, wrong = (vet(f"beta({a},{100 - a})", history=history) for a in (12, 15, 25))
    assert [right.verdict, wrong.verdict] == ["pass", "reject"]
    assert "runs high" in near.text


@pytest.fixture
def saved_path(tmp_path, outlets):
    path = tmp_path / "prior.json"
    rule = {"threshold": 0.001, "looks": np.array([50, 100])}
    vet("range(0.06,0.2)", plausible=PLAUSIBLE, history=outlets, save=path, rule=rule)
    return path


def test_saved_prior_restores_references_date_and_rule(saved_path, outlets):
    result = run_prior_gate(str(saved_path), NEW_DATA)
    assert result.prior == run_prior_gate("range(0.06,0.2)", NEW_DATA).prior
    assert result.rule == {"threshold": 0.001, "looks": [50, 100]}
    assert "0.032 to 0.225 and the history. It was fixed on" in result.disclosure
    assert "the history is the data being fitted" in run_prior_gate(saved_path, outlets).disclosure


@pytest.mark.parametrize(
    "edit",
    [
        {"prior": "beta(12,88)"},
        {"rule": {"threshold": 0.01}},
        {"fixed_at": "2020-01-01T00:00:00Z"},
        {"history": None},
        {"checksum": ""},
    ],
)
def test_checksum_detects_edits_and_ignores_layout(saved_path, edit):
    content = json.loads(saved_path.read_text())
    saved_path.write_text(json.dumps(content, sort_keys=True))
    assert "edited" not in run_prior_gate(saved_path, NEW_DATA).disclosure
    saved_path.write_text(json.dumps(content | edit))
    assert "has been edited since" in run_prior_gate(saved_path, NEW_DATA).disclosure


def test_saved_verdict_is_recomputed_on_load(saved_path):
    saved_path.write_text(json.dumps(json.loads(saved_path.read_text()) | {"prior": "beta(40,60)"}))
    with pytest.raises(PriorRejected):
        run_prior_gate(saved_path, NEW_DATA, plausible=(0.3, 0.5))


def test_save_never_overwrites_a_file(tmp_path):
    path = tmp_path / "prior.json"
    refused = vet("beta(40,60)", plausible=PLAUSIBLE, save=path)
    assert not refused.passed
    assert refused.text.endswith("Nothing was saved.")
    assert not path.exists()
    vet("beta(40,60)", plausible=PLAUSIBLE, save=path, override="a new offer")
    first = path.stat().st_mtime_ns
    vet("beta(40,60)", plausible=PLAUSIBLE, save=path, override="a new offer")
    with pytest.raises(InputError, match="records another prior"):
        vet("flat", plausible=PLAUSIBLE, save=path)
    assert path.stat().st_mtime_ns == first
    assert run_prior_gate(path, NEW_DATA).override == "a new offer"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"version": 3}, "upgrade"),
        ({"family": "events"}, "saved for events"),
        ({"rule": {"treshold": 1}}, "unknown field"),
        ({"history": {"signature": "", "columns": {"successes": [9], "trials": [2]}}}, "more than"),
    ],
)
def test_invalid_saved_prior_raises_input_error(saved_path, edit, message):
    saved_path.write_text(json.dumps(json.loads(saved_path.read_text()) | edit))
    with pytest.raises(InputError, match=message):
        run_prior_gate(saved_path, NEW_DATA)


def test_vet_command_reports_verdict_and_saves_rule(cli, outlets_file, tmp_path):
    run = cli("vet", "beta(40,60)", "--plausible", *PLAUSIBLE, "--trials", 18, "--json")
    assert (run.status, run.json["verdict"]) == (1, "reject")
    assert run.json["inside"] == pytest.approx(5.0e-5, rel=1e-2)
    assert "0.032 to 0.225 was expected" in run.json["reasons"][0]
    assert cli("vet", "flat", "--history", outlets_file, "--json").json["verdict"] == "warn"
    assert cli("vet", "normal(0,1)", "--plausible", -2, 2).status == 0

    path = tmp_path / "prior.json"
    saving = "--plausible", *PLAUSIBLE, "--save", path, "--threshold", 0.001, "--rope", -0.01, 0.01
    assert cli("vet", "history", "--history", outlets_file, "--discount", 0.5, *saving).status == 0
    assert run_prior_gate(path, NEW_DATA).rule == {"threshold": 0.001, "rope": (-0.01, 0.01)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("flat --plausible 0.3 0.1", "lower first"),
        ("flat --plausible 3 23", "Write 5% as 0.05"),
        ("flat --trials 18.5", "positive whole number"),
        ("flat --trials 0", "positive whole number"),
        ("beta(1,2) --exposure 3", "does not suit"),
        ("flat --trials 3 --se 1", "has trials, not se"),
        ("flat --family counts", "Choose from"),
        ("flat --threshold 0.01", "file to save"),
        ("flat --save prior.txt", "ends in .json"),
        ("flat --save p.json --threshold -1", "rule.threshold"),
        ("flat --save p.json --looks 100 50", "positive and increasing"),
        ("flat --var y", "--var applies only"),
        ("history", "--history FILE"),
        ("missing.json", "Cannot read"),
        ("jeffreys", "Choose from"),
    ],
)
def test_vet_command_rejects_invalid_arguments(cli, arguments, message):
    run = cli("vet", *arguments.split())
    assert run.status == 2
    assert message in " ".join(run.stderr.split())


def test_plot_priors_labels_each_verdict():
    panel = plot_priors({"$flat$": "flat", "bold": "beta(40,60)"}, plausible=PLAUSIBLE).axes[0]
    assert [text.get_text() for text in panel.texts] == ["warn\nvague", "reject\nwrong"]
    assert panel.get_yticklabels()[0].get_text() == r"\$flat\$"
