"""Strata, confounders and CUPED, against hand calculations, least squares and coverage."""

import numpy as np
import polars as pl
import pytest

import pymc_models as pmm
from checks.errors import InputError

METRICS = [{"outcome": "bought"}, {"measurement": "minutes"}, {"revenue": "spend"}]
OUTLETS = {
    "arm": ["A", "B", "A", "B"],
    "outlet": ["north", "north", "south", "south"],
    "successes": [450, 50, 200, 1800],
    "trials": [9000, 1000, 1000, 9000],
}


def simulate_visitors(rng, row_count=2000, is_uneven=False):
    """An A/A test whose outcomes depend on the outlet and on a value from before the test."""
    outlet, before = rng.integers(8, size=row_count), rng.gamma(2, 1, row_count)
    is_b = rng.random(row_count) < (np.linspace(0.2, 0.8, 8)[outlet] if is_uneven else 0.5)
    bought = rng.random(row_count) < np.linspace(0.05, 0.3, 8)[outlet] * (before / 2).clip(0, 3)
    return pl.DataFrame({
        "arm": np.where(is_b, "B", "A"),
        "outlet": outlet,
        "before": before,
        "bought": bought,
        "spend": bought * rng.gamma(2, 10 * before),
        "minutes": 3 * before + outlet + rng.normal(0, 1, row_count),
    }).sort("arm")  # fmt: skip


class TestConfounders:
    def test_verdict_is_withheld_until_column_is_named_or_declined(self):
        decision = pmm.decide(OUTLETS, threshold=0.001)
        assert (decision.action, decision.choice) == (None, None)
        confounder = decision.to_dict()["confounder"]
        assert (confounder["column"], confounder["crude_lift"]) == ("outlet", pytest.approx(0.12))
        assert pmm.decide(OUTLETS, threshold=0.001, strata="none").choice == "B"
        assert pmm.decide(OUTLETS, threshold=0.001, strata="outlet").action == "continue"
        assert (
            pmm.decide(pmm.fit(OUTLETS, group="arm", prior="flat"), threshold=0.001).action is None
        )

    @pytest.mark.parametrize("metric", [METRICS[0], METRICS[2]], ids=str)
    def test_numeric_column_of_visitors_is_found_only_if_allocation_varies(self, metric):
        rng = np.random.default_rng(0)
        uneven, even = (simulate_visitors(rng, 10_000, each) for each in (True, False))
        assert pmm.decide(uneven, **metric).confounder.column == "outlet"
        assert pmm.decide(even, **metric).confounder is None

    def test_uneven_allocation_alone_is_not_confounding(self):
        assert pmm.decide(OUTLETS | {"successes": [900, 130, 100, 1170]}).confounder is None

    def test_other_outcomes_are_not_confounders(self, shared_data):
        assert pmm.decide(shared_data("hillstrom"), outcome="conversion").confounder is None

    def test_batch_withholds_only_confounded_test(self):
        sound = OUTLETS | {"trials": [9000] * 4, "successes": [450, 900, 200, 400]}
        tests = [pl.DataFrame(each).with_columns(test=i) for i, each in enumerate([OUTLETS, sound])]
        batch = pmm.decide(pl.concat(tests), by="test", threshold=0.001)
        assert batch.columns()["chosen"].tolist() == [False, False, False, True]
        assert batch["0"].action is None

    def test_command_line_names_the_option(self, cli):
        table = pl.DataFrame(OUTLETS).write_csv()
        command = "decide", "-", "--threshold", 0.001, "--json"
        assert "--strata" in cli(*command, stdin=table).json["text"]
        assert cli(*command, "--strata", "outlet", stdin=table).json["action"] == "continue"


class TestStrata:
    def test_lift_matches_mantel_haenszel_risk_difference(self):
        table = OUTLETS | {"successes": [450, 70, 600, 900], "trials": [9000, 1000, 3000, 4000]}
        trials = np.reshape(table["trials"], (2, 2))
        rates, weights = (
            np.reshape(table["successes"], (2, 2)) / trials,
            1 / (1 / trials).sum(axis=1),
        )
        weights /= weights.sum()
        se = np.sqrt(weights**2 @ (rates * (1 - rates) / trials).sum(axis=1))
        (lift,) = pmm.decide(table, strata="outlet").lifts
        assert lift.mean == pytest.approx(weights @ np.diff(rates)[:, 0], abs=se / 20)
        assert (lift.upper - lift.lower) / (2 * 1.598) == pytest.approx(se, rel=0.08)

    @pytest.mark.parametrize(
        ("data", "strata", "message"),
        [
            (OUTLETS, "arm", "two roles"),
            (OUTLETS, "shop", "no column 'shop'"),
            (OUTLETS | {"outlet": list("nsns")}, "outlet", "No stratum"),
            ({"A": (1, 9), "B": (2, 9)}, "outlet", "need a table"),
        ],
    )
    def test_invalid_strata_are_rejected(self, data, strata, message):
        with pytest.raises(InputError, match=message):
            pmm.decide(data, strata=strata)


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_cuped_matches_least_squares(metric):
    table = simulate_visitors(np.random.default_rng(0), 40_000)
    y = table[next(iter(metric.values()))].to_numpy().astype(float)
    x = np.column_stack([table["arm"] == "B", np.ones(len(y)), table["before"]])
    coefficients, (squares,), *_ = np.linalg.lstsq(x, y)
    se = np.sqrt(squares / len(y) * np.linalg.inv(x.T @ x)[0, 0])
    (lift,) = pmm.decide(table, covariates="before", **metric).lifts
    assert lift.mean == pytest.approx(coefficients[0], abs=se / 5)
    assert (lift.upper - lift.lower) / (2 * 1.598) == pytest.approx(se, rel=0.03)
    assert se < 0.96 * 2 * y.std() / np.sqrt(len(y))


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_replays_and_further_round_use_real_sizes(metric):
    table = simulate_visitors(np.random.default_rng(0))
    options = {"threshold": 0.001, "looks": [500, 1000], "more": 500, "covariates": "before"}
    result = pmm.decide(table, **options, **metric).to_dict()
    assert result["replays"]["looks"] == [500, 1000]
    assert 0 < result["next_round"]["value"] < min(arm["expected_loss"] for arm in result["arms"])


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS[:2], ids=str)
@pytest.mark.parametrize("adjustment", [{"strata": "outlet"}, {"covariates": "before"}], ids=str)
def test_a_a_intervals_miss_at_nominal_rate(metric, adjustment):
    rng, p_best = np.random.default_rng(0), []
    for _ in range(500):
        table = simulate_visitors(rng, 1000, is_uneven="strata" in adjustment)
        p_best.append(
            pmm.decide(table, **metric, **{"strata": "none"} | adjustment).columns()["p_best"][0]
        )
    assert np.mean(np.abs(np.array(p_best) - 0.5) > 0.445) == pytest.approx(0.11, abs=3 * 0.014)


def test_stratified_rows_are_not_described_as_summed():
    assert "summed" in pmm.decide(OUTLETS, strata="none").text
    assert "summed" not in pmm.decide(OUTLETS, strata="outlet").text


def test_batch_text_names_its_strata_and_guardrails():
    table = OUTLETS | {"test": ["x"] * 4, "errors": [9, 1, 1, 9]}
    text = pmm.decide(table, by="test", strata="outlet", guardrail={"errors": "rise=0.01"}).text
    assert "strata of 'outlet'" in text
    assert "guardrail on 'errors'" in text
