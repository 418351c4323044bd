"""Irregular files and special labels, from input to output through `fit` and `decide`."""

import csv
from pathlib import Path

import pytest

from tests.reports.sample import SPECIAL_LABELS

MESSY = Path(__file__).parents[2] / "docs" / "data" / "messy.csv"
TIDY = "group,successes,trials\n007,12,140\nZürich,151,1234\nOld Quay,1,31\n"


@pytest.mark.parametrize(("command", "key"), [("fit", "groups"), ("decide", "arms")])
def test_messy_file_gives_same_result_as_tidy_file(cli, command, key):
    options = ["--arm", "outlet"] if command == "decide" else []
    messy = cli(command, MESSY, *options, "--json").json
    assert messy[key] == cli(command, "-", "--json", stdin=TIDY).json[key]
    assert "Left out as a total: 'Total' in row 8." in messy["text"]


@pytest.mark.parametrize("command", ["fit", "decide"])
def test_labels_are_escaped_from_file_to_report(cli, tmp_path, command):
    with (tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(label, 5 + 9 * ("$" in label or "\x1b" in label), 50) for label in SPECIAL_LABELS]
        csv.writer(file).writerows([("group", "successes", "trials"), *rows])
    run = cli(command, tmp_path / "in.csv", "--out", tmp_path / "report.html")
    assert (run.status, run.stderr) == (0, "")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not any(raw in page for raw in ("\x1b", "<b>", "<img src=x"))
    assert "\x1b" not in run.stdout
    assert "[red]" in run.stdout
