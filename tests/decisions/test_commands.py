"""`pymc-models decide` and `pymc-models plan`."""

import shlex

import pytest

TWO = "decide A=10/100 B=20/100"
FLAT = "--prior", "flat"
PLAN = "plan --rates 0.15 0.175"


def test_decide_json_matches_reference_values(cli):
    actual = cli(*TWO.split(), *FLAT, "--threshold", 0.001, "--json").json
    assert (actual["action"], actual["choice"]) == ("stop", "B")
    assert actual["arms"][1]["arm"] == "B"
    assert actual["arms"][1]["mean"] == pytest.approx(21 / 102)
    assert actual["arms"][1]["p_best"] == pytest.approx(0.97517303, abs=1e-8)
    assert actual["arms"][1]["expected_loss"] == pytest.approx(0.00047936, abs=1e-8)
    assert cli(*TWO.split(), "--json").json["action"] is None


def test_plan_json_matches_reference_values(cli):
    actual = cli(*PLAN.split(), *FLAT, "--looks", 50, 100, "--threshold", 0.001, "--json").json
    figures = [actual[key] for key in ("p_stop", "p_wrong", "expected_trials")]
    assert figures == pytest.approx([0.165939, 0.025405, 96.151], rel=1e-4)
    assert actual["reported_lift"] > actual["true_lift"]
    assert [look["look"] for look in actual["looks"]] == [50, 100]


@pytest.mark.parametrize(
    ("table", "options", "leader"),
    [
        ("arm,successes,trials\nA,10,100\nB,20,100\n", "", "B"),
        ("arm,bought\n007,yes\nNA,no\n007,yes\nNA,no\n", "--outcome bought", "007"),
        ("arm,f,h\nA,3,10.5\nB,9,20\n", "--events f --exposure h --lower-is-better", "A"),
        ("arm,y,s\nA,-1,0.5\nB,-2,0.5\n", "--estimate y --se s", "A"),
    ],
)
def test_decide_accepts_every_family(cli, table, options, leader):
    actual = cli("decide", "-", *options.split(), "--threshold", 0.01, "--json", stdin=table).json
    assert actual["leader"] == leader
    assert actual["replays"]["p_wrong"] < actual["replays"]["p_stop"]


def test_rejected_prior_exits_with_status_1_unless_overridden(cli):
    command = [*TWO.split(), "--prior", "beta(40,60)", "--plausible", 0.05, 0.15]
    assert cli(*command).status == 1
    assert "a new market" in cli(*command, "--override", "a new market", "--json").json["text"]


def test_html_report_has_four_charts(cli, tmp_path):
    page = tmp_path / "decision.html"
    assert cli(*TWO.split(), "--threshold", 0.001, "--out", page).status == 0
    assert page.read_text().count("<img") == 4


def test_html_report_escapes_labels(cli, tmp_path):
    page = tmp_path / "decision.html"
    arms = ["<b>$x^$=5/50", "_a=b=10/50"]
    run = cli("decide", *arms, "--threshold", 0.001, "--rope", -0.01, 0.01, "--out", page)
    assert run.status == 0
    assert "_a=b" in page.read_text()
    assert "<b>$x" not in page.read_text()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("decide", "two arms or more"),
        ("decide A=1/2", "two arms or more"),
        ("decide A=1/2 A=2/3", "'A' is repeated"),
        ("decide A=10/8 B=2/3", "more successes than its trials"),
        ("decide A=1/0 B=2/3", "more successes than its trials"),
        ("decide A=-1/8 B=2/3", "negative"),
        ("decide A=0.1/8 B=2/3", "whole number"),
        ("decide A=10% B=2/3", "two numbers"),
        ("decide A=nan/8 B=2/3", "finite"),
        ("decide 1/2 2/3", "not an arm"),
        ("decide A=1/0 B=2/3 --family estimates", "se must be above zero"),
        (f"{TWO} --threshold -1", "above zero"),
        (f"{TWO} --threshold 0.1 --looks 100 50", "larger than the last"),
        (f"{TWO} --looks 100 50", "larger than the last"),
        (f"{TWO} --threshold 0.1 --rates 15 17", "between 0 and 1"),
        (f"{TWO} --value 1 2 3", "2 arms but 3 numbers"),
        (f"{TWO} --cost 1 2", "needs a value"),
        (f"{TWO} --split 1", "each of the 2 arms"),
        (f"{TWO} --control C", "no arm 'C'"),
        (f"{TWO} --rope -inf inf", "One of them may be infinite"),
        (f"{TWO} --rope 0.1 -0.1", "the lower first"),
        (f"{TWO} --rope -0.1 0.1 --relative-rope --value 1 --cost 1", "no meaning"),
        (f"{TWO} --more 2.5", "not a size"),
        (f"{TWO} --more 50 --round-cost 3", "needs a volume"),
        (f"{TWO} --prob 89", "between 0 and 1"),
        (f"{PLAN} --looks 100", "needs looks and a rule"),
        (f"{PLAN} --looks 100 100 --threshold 0.1", "larger than the last"),
        (f"{PLAN} --looks 100 --threshold 0.1 --sustained-rounds 2", "could never stop"),
        (f"{PLAN} --looks 1e13 --threshold 0.1", "limit"),
        (f"{PLAN} --looks 100 --max-wrong 5", "between 0 and 1"),
        (f"{PLAN} --looks 100 --threshold 0.1 --truth flat", "not both"),
        (f"{PLAN} --looks 100 --threshold 0.1 --sims 0", "1 or more"),
        ("plan --rates 0.1 --looks 100 --max-wrong 0.01", "Every threshold"),
        ("plan --looks 100 --threshold 0.1", "true rates"),
    ],
)
def test_invalid_input_exits_with_status_2_and_names_cause(cli, command, cause):
    run = cli(*shlex.split(command))
    assert (run.status, run.stdout) == (2, "")
    assert cause in " ".join(run.stderr.split())
