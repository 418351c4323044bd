"""Revenue in experiments: the hurdle model of `decide`, and the model of format version 1."""

import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from scipy import stats

import pymc_models as pmm
from checks import InputError
from pymc_models.experiments.record import read_record, write_record
from tests.benchmarks.shops import SPENDS, simulate_shop

COLUMNS = ["mean", "lower", "upper", "expected_loss"]


@pytest.fixture
def new_version_1(new):
    """Create a revenue experiment as format version 1 stored it: with a prior on event rates."""

    def create(**settings):
        experiment = new(metric="events", **{"prior": "flat"} | settings)
        record = read_record(experiment.path)
        version = replace(record.plans[0], plan=replace(record.plan, metric="revenue"))
        write_record(replace(record, version=1, plans=[version]), experiment.path)
        return experiment

    return create


@pytest.mark.parametrize("prior", ["flat", "beta(5,95)", "sceptical(0.1)"])
@pytest.mark.parametrize("name", ["log-normal, sd 1", "five prices"])
def test_even_rounds_match_decide(new, name, prior):
    rng = np.random.default_rng(0)
    rounds = [simulate_shop(rng, size, 0.05, SPENDS[name][0]) for size in (1000, 700)]
    experiment = new(metric="revenue", prior=prior)
    status = [experiment.add(table) for table in rounds][-1]
    expected = pmm.decide(pl.concat(rounds), revenue="spend", control="A", prior=prior, more=1000)
    # Four Monte Carlo standard errors of an interval's bound, in 20,000 draws.
    tolerance = 0.02 * (expected.summary()["upper"] - expected.summary()["lower"]).max()
    np.testing.assert_allclose(
        status.summary()[COLUMNS], expected.summary()[COLUMNS], atol=tolerance
    )
    assert status.value_of_round == pytest.approx(expected.value_of_round, abs=tolerance)
    assert pickle.loads(pickle.dumps(status)).to_json() == status.to_json()


def test_price_change_and_uneven_allocation_give_no_lift(new):
    def build_round(price, sizes):
        spend = np.concatenate([np.resize([price, 2 * price, *[0] * 8], size) for size in sizes])
        return {"arm": np.repeat(["A", "B"], sizes), "spend": spend}

    experiment = new(metric="revenue", looks=[5000, 10_000])
    experiment.add(build_round(10, [9000, 1000]), split=[9, 1])
    status = experiment.add(build_round(30, [1000, 9000]), split=[1, 9])
    assert status.summary()["mean"].tolist() == pytest.approx([6, 6], rel=0.01)  # summed: 3.6, 8.4


def test_stored_histogram_preserves_count_and_total(new):
    table = simulate_shop(np.random.default_rng(0), 20_000, 0.5, SPENDS["log-normal, sd 1"][0])
    experiment = new(metric="revenue")
    experiment.add(table)
    for cell in json.loads(experiment.path.read_text())["rounds"][0]["cells"]:
        amounts, counts = np.transpose(cell["orders"])
        assert counts.sum() == len(table.filter(pl.col("spend") > 0, arm=cell["arm"]))
        assert (amounts @ counts, len(counts) < 400) == (pytest.approx(cell["total"]), True)


def test_allocation_by_segment_follows_spend(new):
    experiment = new(metric="revenue", by="device", allocation="thompson", by_segment=True)
    phone, laptop = build_orders([20] * 99, [60] * 99), build_orders([900] * 99, [300] * 99)
    table = {name: [*phone[name], *laptop[name]] for name in phone}
    shares = experiment.add(table | {"device": np.repeat(["phone", "laptop"], 2000)}).allocation
    assert (shares["phone"]["B"], shares["laptop"]["B"]) == pytest.approx((0.8, 0.2), abs=0.011)


@pytest.mark.parametrize("settings", [{"prior": "gamma(6,3)"}, {"plausible": (2, 6)}])
def test_prior_on_revenue_is_rejected(new, settings):
    with pytest.raises(InputError, match="about conversion"):
        new(metric="revenue", **settings)


def test_version_1_keeps_its_model_through_an_amendment(new_version_1):
    experiment = new_version_1()
    experiment.add(build_orders([50] * 9, [50] * 16))
    status = experiment.amend("A firmer prior", prior="gamma(6,3)")
    assert "pseudo-orders;" in status.text
    assert "orders" not in json.loads(experiment.path.read_text())["rounds"][0]["cells"][0]


def test_archive_holds_conversions(new, tmp_path):
    experiment = new(metric="revenue", looks=[1000])
    experiment.add(build_orders([50] * 30, [20] * 45))
    rows = experiment.archive(tmp_path / "past.csv").summary()
    assert rows[["successes", "trials"]].to_numpy().tolist() == [[30, 1000], [45, 1000]]


def build_orders(a, b, visitors=1000):
    spent = [*a, *[0] * (visitors - len(a)), *b, *[0] * (visitors - len(b))]
    return {"arm": np.repeat(["A", "B"], visitors), "revenue": spent}


def test_version_1_fixed_price_matches_adjusted_poisson(new_version_1):
    status = new_version_1().add(build_orders([50] * 9, [50] * 16, 10_000))
    for arm, total, events in (("A", 450, 9 - 3), ("B", 800, 16 - 4)):
        exact = stats.gamma(events + 1, scale=total / events / 10_000).interval(0.89)
        assert status.summary().loc[arm, ["lower", "upper"]].tolist() == pytest.approx(exact, 0.002)


def test_version_1_prior_worth_is_in_orders(new_version_1):
    assert "worth 6 pseudo-orders;" in new_version_1(prior="gamma(6,3)").status().text
    sceptical = new_version_1(prior="sceptical(0.1)").add(build_orders([50] * 90, [50] * 160))
    # Two counts of n measure their log ratio with a variance of 2 / n.
    worth = re.search(r"worth (\d+) pseudo-orders an arm", sceptical.text)[1]
    assert int(worth) == pytest.approx(2 / 0.1**2, rel=0.02)


def test_single_large_order_does_not_stop(new):
    status = new(metric="revenue", threshold=0.5, sustained_rounds=1).add(
        build_orders([50] * 30, [50] * 20 + [20_000])
    )
    assert status.action == "continue"
    assert status.summary().loc["B", "lift_lower"] < 0
    assert (status.summary()["lower"] > 0).all()


def test_zero_revenue_round_is_accepted_unless_first(new):
    experiment = new(metric="revenue", threshold=None, rope=(-0.05, 0.05), relative_rope=True)
    with pytest.raises(InputError, match="no revenue at all"):
        experiment.add(build_orders([], []))
    first = experiment.add(build_orders([50] * 40, [60] * 40)).summary()["mean"]
    second = experiment.add(build_orders([], []))
    assert second.summary()["mean"].tolist() == pytest.approx((first / 2).tolist(), 0.01)
    assert second.to_dict()["lifts"][0]["relative_median"] == pytest.approx(0.2, abs=0.02)
    assert second.to_dict()["replays"]["looks"] == [1000, 2000, 3000, 4000, 5000]
