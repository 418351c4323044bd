"""Published rates, subtotals and suppressed cells, through the commands."""

import pytest

import pymc_models as pmm
from checks.errors import InputError

SUBTOTALS = """arm,device,visitors,conversions
A,Mobile,600,54
A,Desktop,400,46
A,Total,1000,100
B,Mobile,600,65
B,Desktop,400,53
B,Total,1000,118
"""
SCHOOLS = "school,Enrolled,Percent vaccinated\nAsh,200,{}\nElm,80,{}\nOak,30,{}\n"


def test_decide_counts_subtotals_once(cli):
    result = cli(
        "decide", "-", "--prior", "flat", "--threshold", 0.0005, "--json", stdin=SUBTOTALS
    ).json
    typed = cli(
        "decide", "A=100/1000", "B=118/1000", "--prior", "flat", "--threshold", 0.0005, "--json"
    ).json
    assert result["arms"] == typed["arms"]
    assert result["arms"][1]["p_best"] == pytest.approx(0.9013, abs=5e-5)
    assert result["arms"][1]["expected_loss"] == pytest.approx(0.000651, abs=5e-7)
    assert "Left out as a total: 'Total' in row 4 and 'Total' in row 7." in result["text"]


def test_decide_by_column_keeps_its_total_as_a_test(cli):
    run = cli("decide", "-", "--by", "device", "--json", stdin=SUBTOTALS)
    assert (run.status, "Left out" in run.json["text"]) == (0, False)


@pytest.mark.parametrize(
    ("option", "cells"),
    [
        ("--percent", ["95", "87.5", "66.7"]),
        ("--percent", ["95%", "88 %", '"66,7%"']),
        ("--proportion", ["0.95", "0.875", "0.67"]),
    ],
)
def test_published_rate_is_converted_to_successes(cli, option, cells):
    table = SCHOOLS.format(*cells) + "Yew,12,*\n"
    run = cli(
        "fit", "-", option, "Percent vaccinated", "--trials", "Enrolled", "--json", stdin=table
    )
    counts = [(row["successes"], row["trials"]) for row in run.json["groups"]]
    assert counts == [(190, 200), (70, 80), (20, 30)]
    assert "suppressed: 1 row of 4 ('Yew' in row 5)" in run.json["text"]


@pytest.mark.parametrize(
    ("options", "cells", "message"),
    [
        (["--successes"], [95, 70, 20], "Give it as --percent"),
        (["--proportion"], [95, 70, 20], "use --percent"),
        (["--percent"], [0.95, 0.875, 0.667], "Use --proportion"),
        (["--percent"], [95, 101, 20], "row 3"),
        (["--events", "Enrolled", "--percent"], [95, 70, 20], "not with events"),
    ],
)
def test_rate_in_wrong_role_is_rejected(cli, options, cells, message):
    table = SCHOOLS.format(*cells)
    run = cli("fit", "-", *options, "Percent vaccinated", "--trials", "Enrolled", stdin=table)
    assert run.status == 2
    assert message in run.stderr


def test_small_percentages_are_accepted():
    fit = pmm.fit({"group": ["a", "b"], "ctr": [0.5, 0.75], "n": [1000, 400]}, percent="ctr")
    assert fit.data.successes.tolist() == [5, 3]


@pytest.mark.parametrize(("percent", "group_count"), [(90, 3), (50, 4)])
def test_end_row_is_total_only_if_it_averages_the_rates(percent, group_count):
    table = {"group": ["Kent", *"abc"], "p": [percent, 95, 88, 67], "n": [310, 200, 80, 30]}
    assert len(pmm.fit(table, percent="p").labels) == group_count


@pytest.mark.parametrize(("trials", "is_coarse"), [(1000, False), (1_000_000, True)])
def test_coarse_rounding_is_disclosed(trials, is_coarse):
    fit = pmm.fit({"group": ["a", "b"], "p": [95, 90], "n": [trials] * 2}, percent="p")
    assert ("rounding exceeds" in fit.text) == is_coarse


@pytest.mark.parametrize(
    "columns", [("successes", "trials"), ("events", "hours"), ("estimate", "se")]
)
def test_suppressed_rows_are_dropped_in_every_family(columns):
    outcome, size = columns
    table = {"group": list("abc"), outcome: ["3", "Suppressed", "5"], size: ["10", "10", "20"]}
    assert list(pmm.fit(table).labels) == ["a", "c"]


@pytest.mark.parametrize(
    "command",
    [
        ["decide", "{}"],
        ["check", "{}"],
        ["archive", "{}"],
        ["vet", "flat", "--history", "{}", "--columns"],
    ],
)
def test_commands_give_same_result_from_percentages_and_counts(cli, tmp_path, command):
    rows = "test,arm,s,p,n\n1,A,10,5,200\n1,B,30,15,200\n2,A,20,20,100\n2,B,22,22,100\n"
    (path := tmp_path / "a.csv").write_text(rows)

    def run_with(role, column):
        options = [f"{role}={column}"] if command[0] == "vet" else [f"--{role}", column]
        result = cli(*(token.format(path) for token in command), *options, "--json").json
        return {key: result[key] for key in result.keys() - {"text", "columns", "notes"}}

    assert run_with("percent", "p") == run_with("successes", "s")


def test_decide_rejects_arm_with_only_suppressed_rows():
    table = {"arm": list("ABC"), "successes": ["*", "12", "15"], "trials": [100] * 3}
    with pytest.raises(InputError, match=r"holds 'A'.*suppressed"):
        pmm.decide(table)


@pytest.mark.parametrize("label", ["Both", "Any", "Combined"])
@pytest.mark.parametrize(("rate", "is_total"), [("20", False), ("20%", False), ("11", True)])
def test_ambiguous_label_is_a_total_only_at_the_mean_rate(label, rate, is_total):
    columns = {"group": ["Email", "SMS", label], "p": ["10", "13", rate], "n": [500, 500, 1000]}
    fit = pmm.fit(columns, percent="p", trials="n", prior="flat")
    assert len(fit.summary()) == 3 - is_total


@pytest.mark.parametrize(
    ("label", "rate", "expected_trials"),
    [
        ("Both", 20, 2000),
        ("Any", 20, 2000),
        ("Both", 11, 1000),
        ("Both sexes", 20, 1000),
        ("Total", 20, 1000),
    ],
)
def test_ambiguous_marker_is_a_subtotal_only_at_the_mean_rate(label, rate, expected_trials):
    columns = {
        "group": list("AAABBB"),
        "channel": ["Email", "SMS", label] * 2,
        "p": [10, 13, rate] * 2,
        "n": [500, 500, 1000] * 2,
    }
    fit = pmm.fit(columns, percent="p", trials="n", prior="flat")
    assert list(fit.summary()["trials"]) == [expected_trials] * 2
