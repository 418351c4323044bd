"""Experiments stored by the release report the same status and accept another round."""

import json
from pathlib import Path

import pytest

import pymc_models as pmm

NEXT_ROUNDS = {
    "conversion": {"A": (108, 1000), "B": (131, 1000)},
    "thompson": {"A": (30, 300), "B": (220, 1700)},
    "amended": {"A": (108, 1000), "B": (131, 1000)},
    "replaced": {"A": (108, 1000), "B": (131, 1000)},
    "sceptical": {"A": (108, 1000), "B": (131, 1000)},
    "learnt-prior": {"A": (108, 1000), "B": (131, 1000)},
    "revenue": "visitors.csv",
    "segments": "segment-round.csv",
}


def summarize_status(status):
    table = status.summary().select_dtypes("number")
    return {
        "action": status.action,
        "choice": status.choice,
        "finished": status.finished,
        **{
            f"{column}[{arm}]": value
            for column in table
            for arm, value in table[column].dropna().items()
        },
    }


def assert_status_matches(status, expected_summary):
    summary = summarize_status(status)
    released_keys = {key: summary[key] for key in expected_summary}
    assert released_keys == pytest.approx(expected_summary)


@pytest.mark.parametrize("name", NEXT_ROUNDS)
def test_status_matches_the_release(name, expected):
    path = Path(f"experiments/{name}.json")
    content = path.read_bytes()
    assert_status_matches(pmm.Experiment(path).status(), expected[name]["stored"])
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", NEXT_ROUNDS)
def test_added_round_matches_the_release(name, expected):
    path = Path(f"experiments/{name}.json")
    stored = json.loads(path.read_text("utf-8"))

    assert_status_matches(pmm.Experiment(path).add(NEXT_ROUNDS[name]), expected[name]["extended"])

    assert_status_matches(pmm.Experiment(path).status(), expected[name]["extended"])
    extended = json.loads(path.read_text("utf-8"))
    assert len(extended["rounds"]) == len(stored["rounds"]) + 1
    assert len(extended["plans"]) == len(stored["plans"])
    assert len(extended["replaced"]) == len(stored["replaced"])


@pytest.mark.parametrize(
    ("name", "reason"),
    [("amended", "Totals were requested"), ("replaced", "Two digits were swapped")],
)
def test_status_discloses_the_stored_reason(name, reason):
    assert reason in pmm.Experiment(f"experiments/{name}.json").status().text
