"""Guardrails: their readings, and one verdict from them and the primary rule."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import special

import pymc_models as pmm
from checks.errors import InputError


def build_table(*retained):
    """Each arm converts clearly better than the one before it."""
    arms = range(len(retained))
    return {
        "arm": list("ABC")[: len(retained)],
        "successes": [1000 + 300 * arm for arm in arms],
        "trials": [20_000] * len(retained),
        "retained": retained,
    }


@pytest.mark.parametrize(
    ("retained", "margin", "readings", "choice"),
    [
        ((10_000, 10_000), 0.02, ["holds"], "B"),
        ((10_000, 9600), 0.02, ["not enough data"], None),
        ((10_000, 9000), 0.02, ["breached"], "A"),
        ((10_000, 9000), -0.02, ["breached"], "A"),
        ((10_000, 9000), "rise=0.02", ["holds"], "B"),
        ((10_000, 11_000), "rise=0.02", ["breached"], "A"),
        ((10_000, 10_000, 9000), 0.02, ["holds", "breached"], "B"),
        ((10_000, 9600, 10_000), 0.02, ["not enough data", "holds"], "C"),
    ],
)
def test_verdict_combines_primary_rule_and_guardrail(retained, margin, readings, choice):
    options = {"threshold": 0.001, "guardrail": {"retained": margin}, "value": 1}
    decision = pickle.loads(pickle.dumps(pmm.decide(build_table(*retained), **options)))
    assert [row["reading"] for row in decision.to_dict()["guardrails"]] == readings
    assert (decision.action, decision.choice) == ("stop" if choice else "continue", choice)
    assert decision.text.startswith(f"Choose {choice}" if choice else "Keep testing")


def test_numeric_guardrail_matches_normal_closed_form():
    rng = np.random.default_rng(0)
    seconds = rng.normal([10, 10.1], 2, (2000, 2))
    table = {"arm": ["A", "B"] * 2000, "bought": rng.random(4000) < 0.1, "seconds": seconds.ravel()}
    decision = pmm.decide(table, outcome="bought", guardrail=("seconds", "rise=0.15"))
    z = (0.15 - np.diff(seconds.mean(axis=0))[0]) / np.sqrt(seconds.var(axis=0).sum() / 2000)
    assert decision.to_dict()["guardrails"][0]["p_holds"] == pytest.approx(
        special.ndtr(z), abs=0.002
    )
    assert decision.action is None


def test_batch_applies_guardrail_to_each_test():
    tables = [build_table(10_000, second) for second in (9000, 10_000)]
    tests = pl.concat(pl.DataFrame(each).with_columns(test=i) for i, each in enumerate(tables))
    batch = pmm.decide(tests, by="test", threshold=0.001, guardrail={"retained": 0.02})
    assert batch.columns()["chosen"].tolist() == [True, False, False, True]
    assert batch.to_dict()["arms"][1]["retained reading"] == "breached"


def test_command_takes_several_guardrails(cli, shared_data):
    guardrails = ["--guardrail", "retention_7", "-0.002", "--guardrail", "sum_gamerounds", "5"]
    command = "decide", shared_data("cookie_cats"), "--outcome", "retention_1", *guardrails
    result = cli(*command, "--json").json
    assert [row["reading"] for row in result["guardrails"]] == ["breached", "holds"]


@pytest.mark.parametrize(
    ("guardrail", "message"),
    [
        ({"retained": "+0.01"}, "rise="),
        ({"retained": "rise=-0.01"}, "must pair"),
        ({"retained": np.nan}, "must pair"),
        ("retained", "must pair"),
        ({"kept": 0.01}, "no column 'kept'"),
        ({"successes": 0.01}, "two roles"),
    ],
)
def test_invalid_guardrail_is_rejected(guardrail, message):
    with pytest.raises(InputError, match=message):
        pmm.decide(build_table(1, 2), guardrail=guardrail)
