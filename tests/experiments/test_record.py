"""The experiment file: input validation, recorded changes, and atomic writes."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import pymc_models as pmm
from checks import InputError, PriorRejected
from pymc_models.experiments.record import read_record

SAMPLE = Path(__file__).parents[2] / "docs" / "data" / "experiment-v1.json"
HEADER = "arm,device,successes,trials\n"
PLAN = "--arms A B --control A --looks 1000 2000 --threshold 0.001"


@pytest.fixture
def started(new, counts):
    experiment = new(by="device")
    experiment.add(counts(A=(100, 1000), B=(150, 1000)) | {"device": ["phone", "phone"]})
    return experiment


def test_version_1_file_opens_and_accepts_round(tmp_path):
    experiment = pmm.Experiment(shutil.copy(SAMPLE, tmp_path))
    status = experiment.status()
    recorded = json.loads(SAMPLE.read_text())["rounds"][-1]["look"]
    result = status.summary().loc["B", ["lift", "lift_lower", "lift_upper"]]
    assert result.tolist() == pytest.approx(recorded["lifts"]["B"], abs=1e-7)
    assert "The plan was changed after round 1" in status.text
    table = {"arm": ["A", "B"], "device": ["phone"] * 2, "successes": [40, 230]}
    assert experiment.add(table | {"trials": [400, 1600]}).choice == "B"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (HEADER + "B,phone,5,50\n", [], "no data for the control 'A'"),
        (HEADER + "A,phone,0,0\nB,phone,5,50\n", [], "no data for the control 'A'"),
        (HEADER + "A,phone,5,50\n", [], "no data for the arm 'B'"),
        (
            HEADER + "A,phone,5,50\nB,phone,5,50\nC,phone,5,50\n",
            [],
            "row 4, column 'arm' holds 'C'",
        ),
        (HEADER + "A,phone,51,50\nB,phone,5,50\n", [], "more than the trials"),
        (HEADER + "A,phone,5,50\nB,laptop,5,50\n", [], "No segment"),
        (HEADER + "B,phone,150,1000\nA,phone,100,1000\n", [], "already added, as round 1"),
        (HEADER + "A,phone,5,50\nB,phone,5,50\n", ["--split", 1], "weight above zero"),
        (HEADER + "A,phone,5,50\nB,phone,5,50\n", ["--events", "trials"], "events does not apply"),
        (HEADER + "A,Phone,5,50\nB,Phone,5,50\n", [], "was 'phone' in earlier rounds"),
        (HEADER + "A,phone,210,2000\nB,phone,290,2000\n", [], "look like running totals"),
        (
            HEADER + "A,x,5,50\nB,x,6,50\nA,y,7,60\nB,y,8,60\nA,xy,12,110\nB,xy,14,110\n",
            [],
            "'xy' is the sum of the others",
        ),
        ("arm,device,converted,total\nA,x,1,25\nA,x,0,0\nB,x,1,9\n", [], "could count the trials"),
        (HEADER + "A,phone,5,50\nB,phone,5,50\n", ["--replace", " "], "written reason"),
        (HEADER + "B,phone,5,50\n", ["--replace", "Wrong file"], "no data for the control"),
        ("arm,successes,trials\nA,5,50\nB,5,50\n", [], "no column 'device'"),
        ("arm,device\nA,0\nB,1\n", ["--outcome", "device"], "cannot play two roles"),
        ("arm,device,outcome\nA,phone,2\nB,phone,1\n", [], "give 0 or 1"),
    ],
)
def test_invalid_round_leaves_file_unchanged(cli, started, table, options, message):
    before = started.path.read_bytes()
    run = cli("experiment", "add", started.path, "-", *options, stdin=table)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr
    assert started.path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (PLAN.replace("--control A", "--control Z"), "no arm 'Z'"),
        (PLAN.replace("A B", "A A"), "repeated"),
        (PLAN.replace("--threshold 0.001", ""), "needs a rule"),
        (PLAN.replace("--looks 1000 2000", ""), "needs its looks"),
        (PLAN.replace("2000", "1000"), "running totals"),
        (f"{PLAN} --outcome bought --by bought", "cannot play two roles"),
        (f"{PLAN} --by-segment", "needs Thompson"),
        (f"{PLAN} --control-share 0", "between 0.01 and 0.99"),
        (f"{PLAN} --prior pooled", "cannot pool"),
        (f"{PLAN} --prior normal(0,1)", "does not suit"),
        (f"{PLAN} --round-cost 5", "needs a volume"),
        ("", "Name the arms"),
    ],
)
def test_invalid_plan_creates_no_file(cli, tmp_path, options, message):
    run = cli("experiment", "new", tmp_path / "test.json", *options.split())
    assert run.status == 2
    assert message in run.stderr
    assert not list(tmp_path.iterdir())


def test_existing_file_is_never_overwritten(cli, started):
    before = started.path.read_bytes()
    assert cli("experiment", "new", started.path, *PLAN.split()).status == 2
    assert cli("experiment", "status", started.path, "--out", started.path).status == 2
    assert started.path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[]",
        lambda text: text.replace('"threshold": 0.001', '"threshold": 0.01'),
        lambda text: text.replace('"threshold": 0.001', '"threshold": -1'),
        lambda text: text.replace('"total": 150.0', '"total": 151.0'),
        lambda text: text.replace('"version": 2', '"version": 3', 1),
    ],
)
def test_corrupt_file_is_rejected_and_unchanged(cli, started, damage):
    started.path.write_text(damaged := damage(started.path.read_text()))
    table = HEADER + "A,phone,5,50\nB,phone,5,50\n"
    for command, *rest in (["status"], ["add", "-"], ["amend", "--reason", "x", "--prob", 0.9]):
        run = cli("experiment", command, started.path, *rest, stdin=table)
        assert run.status == 2
        assert str(started.path) in run.stderr
    assert started.path.read_text() == damaged


@pytest.mark.parametrize("metric", ["revenue", "mean"])
def test_amount_metrics_reject_aggregated_rows(new, metric):
    experiment = new(metric=metric, outcome="spent")
    daily = {"arm": ["A", "B"] * 2, "visitors": [900] * 4, "spent": [510, 620, 480, 700]}
    for table in (daily, {"arm": ["A", "B"], "spent": [990, 1320]}):
        with pytest.raises(InputError, match="Give one row per visitor"):
            experiment.add(table)
    experiment.add({"arm": ["A", "B"] * 2, "spent": [0, 0, 5, 9]})
    with pytest.raises(InputError, match="Give one row per visitor"):
        experiment.add(daily)


def test_export_with_subtotals_matches_clean_table(new, tmp_path):
    rows = ["A;x;1.000;100", "A;y;500;20", "A;Total;1.500;120", " B ;x;1.000;130", "B;y;500;30"]
    rows = ["Variant;Device;Visitors;Conversions", *rows, "B;Total;1.500;160", "Total;;3.000;280"]
    (export := tmp_path / "export.csv").write_text("\r\n".join(rows), encoding="utf-16")
    clean = {"arm": [*"AABB"], "device": [*"xyxy"], "successes": [100, 20, 130, 30]}
    result = [new(by="device").add(t) for t in (export, clean | {"trials": [1000, 500] * 2})]
    pd.testing.assert_frame_equal(*(status.segments.summary() for status in result))
    assert "Left out as a total" in result[0].text


def test_column_names_are_reused_in_later_rounds(new):
    experiment = new(looks=[2, 4])
    experiment.add({"cell": [*"AABB"], "paid": [0, 1, 1, 1]}, arm="cell", outcome="paid")
    status = experiment.add({"cell": [*"AABB"], "paid": [0, 0, 1, 0]})
    assert status.summary()["mean"].tolist() == pytest.approx([2 / 6, 4 / 6])


def test_inline_counts_match_table(cli, new, counts):
    typed, filed = new(outcome="bought"), new().add(counts(A=(10, 1000), B=(20, 1000)))
    assert cli("experiment", "add", typed.path, "A=10/1000", "A=20/1000").status == 2
    result = cli("experiment", "add", typed.path, "B=20/1000", "A=10/1000", "--json").json
    assert result["arms"] == filed.to_dict()["arms"]
    mixed = new()
    mixed.add({"arm": ["A", "B"], "clicks": [5, 6], "users": [900, 900]})
    assert "has varied" not in mixed.add({"A": (10, 1000), "B": (20, 1000)}).text


def test_replaced_round_is_excluded_and_disclosed(new):
    reference, corrected = new(), new()
    with pytest.raises(InputError, match="no round to replace"):
        corrected.add({"A": (1, 9), "B": (1, 9)}, replace="Too soon")
    for experiment in (reference, corrected):
        experiment.add({"A": (100, 1000), "B": (150, 1000)})
    assert corrected.add({"A": (100, 1000), "B": (990, 1000)}).action == "stop"
    second = {"A": (140, 1000), "B": (99, 1000)}
    status = corrected.add(second, replace="A typo")
    assert status.to_dict()["arms"] == reference.add(second).to_dict()["arms"]
    assert status.action == "continue"
    assert "Round 2 was replaced" in status.paragraphs()[0]
    assert read_record(corrected.path).replaced[0].round.look.choice == "B"

    corrected.amend("Phones looked good in round 2", by="device")
    with pytest.raises(InputError, match="plan was changed after it"):
        corrected.add({"arm": ["A", "B"], "device": ["x", "x"], "outcome": [0, 1]}, replace="Again")


def test_results_pickle(started):
    status = started.status()
    for result in (status, status.segments, started.draw([0.1, 0.2])):
        expected = result.to_json()
        assert pickle.loads(pickle.dumps(result)).to_json() == expected


def test_checksum_ignores_json_layout(started):
    text = started.status().text
    started.path.write_text(json.dumps(json.loads(started.path.read_text()), sort_keys=True))
    assert started.status().text == text


def test_coincidence_allows_and_discloses_duplicate(new, counts):
    experiment, table = new(looks=[50, 100]), counts(A=(5, 50), B=(7, 50))
    experiment.add(table)
    assert "same data as round 1" in experiment.add(table, coincidence=True).text


def test_concurrent_threads_add_each_round_once(new, counts):
    path = new().path

    def add(successes):
        try:
            return bool(pmm.Experiment(path).add(counts(A=(successes, 1000), B=(100, 1000))))
        except InputError:
            return False

    with ThreadPoolExecutor(8) as writers:
        added = list(writers.map(add, [*range(100, 108)] * 2))
    assert sum(added) == 8
    assert sorted(r.cells[0].total for r in read_record(path).rounds) == [*range(100, 108)]


@pytest.mark.slow
def test_concurrent_processes_add_each_round_once(new):
    path = new().path
    command = [sys.executable, "-m", "pymc_models", "experiment", "add", path, "B=100/1000"]
    writers = [
        subprocess.Popen([*command, f"A={n}/1000"], stdout=subprocess.DEVNULL) for n in (1, 2, 3, 3)
    ]
    assert sorted(writer.wait() for writer in writers) == [0, 0, 0, 2]
    assert sorted(r.cells[0].total for r in read_record(path).rounds) == [1, 2, 3]


def test_failed_write_preserves_file(new, counts, monkeypatch):
    experiment = new()
    before = experiment.path.read_bytes()

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        experiment.add(counts(A=(5, 50), B=(7, 50)))
    assert experiment.path.read_bytes() == before


def test_amendment_is_disclosed_and_applies_at_next_look(cli, new, counts):
    experiment = new(threshold=1e-6)
    experiment.add(counts(A=(100, 1000), B=(120, 1000)))
    change = ["--threshold", 0.01, "--sustained-rounds", 1, "--reason", "The board is impatient"]
    result = cli("experiment", "amend", experiment.path, *change, "--json").json
    assert result["action"] == "continue"
    assert result["amendments"][0]["after_round"] == 1
    status = experiment.add(counts(A=(100, 1000), B=(121, 1000)))
    assert status.action == "stop"
    for expected in ("after round 1", "threshold from 1e-06 to 0.01", "The board is impatient"):
        assert expected in status.paragraphs()[0]


def test_only_rule_amendment_resets_streak(new, counts):
    for change, action in (({"threshold": 0.002}, "continue"), ({"looks": [1000, 1900]}, "stop")):
        experiment = new()
        experiment.add(counts(A=(100, 1000), B=(150, 1000)))
        experiment.amend("Why not", **change)
        assert experiment.add(counts(A=(101, 1000), B=(150, 1000))).action == action


def test_amendment_can_drop_arm(new, counts):
    experiment = new(arms=["A", "B", "C"], value=[1, 2, 3])
    experiment.add(counts(A=(100, 1000), B=(150, 1000), C=(100, 1000)))
    experiment.amend("B broke", arms=["C", "A"])
    status = experiment.add(counts(A=(100, 1000), C=(100, 1000)))
    assert status.summary()["profit"].to_dict() == pytest.approx({"A": 0.1, "C": 0.3}, 0.01)
    assert len(status.plot().axes) == 3


@pytest.mark.parametrize(
    ("reason", "change", "message"),
    [
        (" ", {"threshold": 0.1}, "written reason"),
        ("x", {"threshold": 0.001}, "changes nothing"),
        ("x", {"threshold": None}, "needs a rule"),
        ("x", {"looks": None}, "needs its looks"),
        ("x", {"metric": "mean"}, "no setting"),
        ("x", {"arms": ["B", "C"]}, "must stay"),
        ("x", {"arms": ["A", "B", "C"]}, "not added"),
        ("x", {"allocation": "greedy"}, "greedy"),
        ("x", {"plausible": (0.1, 0.2)}, "goes with a prior"),
    ],
)
def test_invalid_amendment_leaves_file_unchanged(started, reason, change, message):
    before = started.path.read_bytes()
    with pytest.raises(InputError, match=message):
        started.amend(reason, **change)
    assert started.path.read_bytes() == before


def test_gate_vets_initial_and_amended_prior(new, counts):
    with pytest.raises(PriorRejected):
        new(prior="beta(400,600)", plausible=(0.03, 0.23))
    experiment = new(prior="beta(12,88)", plausible=(0.03, 0.23))
    with pytest.raises(PriorRejected):
        experiment.amend("More hopeful", prior="beta(400,600)")
    experiment.amend("More hopeful", prior="beta(400,600)", override="A new product")
    status = experiment.add(counts(A=(100, 1000), B=(120, 1000)))
    assert status.provenance()["override"] == "A new product"
    assert "The prior and the data conflict" in status.paragraphs()[0]


def test_saved_prior_is_embedded_with_rule(new, tmp_path):
    saved = tmp_path / "prior.json"
    pmm.vet("beta(12,88)", plausible=(0.03, 0.23), save=saved, rule={"threshold": 0.004})
    kept, departed = new(prior=saved, threshold=None), new(prior=saved, threshold=0.1)
    saved.unlink()
    assert kept.status().to_dict()["rule"]["threshold"] == 0.004
    assert "departs" not in kept.status().text
    assert "departs from the rule saved with the prior" in departed.status().text


def test_planned_outcome_column_is_enforced(new):
    table = {"arm": ["A", "B"] * 2, "bought": [0, 1, 0, 0], "clicked": [1, 1, 0, 1]}
    with pytest.raises(InputError, match="plan's outcome is 'bought'"):
        new(outcome="bought").add(table, outcome="clicked")
    unplanned = new()
    unplanned.add(table, outcome="bought")
    assert "column has varied" in unplanned.add(table | {"x": [0] * 4}, outcome="clicked").text


def test_archived_experiment_yields_prior(new, counts, tmp_path):
    archive = tmp_path / "past.csv"
    archive.write_text(
        earlier := "owner,visitors,variant,test,conversions\nme,90,x,old,9\nme,80,y,old,7"
    )
    experiment = new(sustained_rounds=1)
    with pytest.raises(InputError, match="Only a finished"):
        experiment.archive(archive)
    experiment.add(counts(A=(100, 1000), B=(150, 1000)))
    experiment.archive(archive, name="=new")
    for name, message in (("=new", "already has a test"), ("other", "identical data")):
        with pytest.raises(InputError, match=message):
            experiment.archive(archive, name=name)
    assert archive.read_text().startswith(earlier)
    assert pd.read_csv(archive).iloc[3, 1:].tolist() == [1000, "B", "'=new", 150]
    following = new(prior=pmm.prior_from_archive(archive).prior)
    assert "2 past tests" in following.add(counts(A=(90, 1000), B=(99, 1000))).text


def test_incompatible_archive_is_unchanged(new, counts, tmp_path):
    experiment, archive = new(sustained_rounds=1), tmp_path / "past.csv"
    experiment.add(counts(A=(100, 1000), B=(150, 1000)))
    for content in ("test;arm;successes;trials\nold;x;9;90\n", "test,lift,se\nold,0.1,0.2\n"):
        archive.write_text(content)
        with pytest.raises(InputError, match="must be comma-separated"):
            experiment.archive(archive)
        assert archive.read_text() == content
