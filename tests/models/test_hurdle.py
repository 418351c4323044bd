"""Revenue a visitor, against closed forms, an order-by-order bootstrap and PyMC."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_models as pmm
from checks.errors import InputError
from checks.gate.verdict import PriorRejected
from pymc_models.models import spend as spend_module
from pymc_models.models.spend import Orders, Spend
from tests.benchmarks.revenue_coverage import measure_coverage
from tests.benchmarks.shops import SPENDS, simulate_shop

SKEWED = SPENDS["log-normal, sd 1"][0]
MONEY = ["mean", "lower", "upper", "spend", "spend_lower", "spend_upper"]


@pytest.fixture(scope="module")
def table():
    return simulate_shop(np.random.default_rng(0), 2000, 0.05, SKEWED)


def make_arms(**orders):
    """1,000 visitors an arm, of whom some placed these orders."""
    spend = [np.pad(np.asarray(each, float), (0, 1000 - len(each))) for each in orders.values()]
    return pl.DataFrame({"arm": np.repeat(list(orders), 1000), "spend": np.concatenate(spend)})


def test_means_match_the_closed_form():
    # Both arms have a geometric mean of 20, so their scales are pooled completely.
    table = make_arms(A=[10, 40] * 15, B=[20] * 10)
    actual = pmm.fit(table, revenue="spend", prior="flat").summary()
    mean, unseen = 950 / 40, 40 * 4 * (1 + 25 / 40)
    worth = 2 + 0.1 + 0.1 * (unseen - mean) / (mean - 10 / 4)
    spend = (np.array([750, 200]) + worth * mean) / (np.array([30, 10]) + worth)
    assert actual["conversion"].tolist() == pytest.approx([31 / 1002, 11 / 1002])
    assert actual["spend"].tolist() == pytest.approx(spend)
    assert actual["mean"].tolist() == pytest.approx(spend * [31 / 1002, 11 / 1002])
    assert actual["revenue"].tolist() == [750, 200]


@pytest.mark.parametrize("name", SPENDS)
def test_bands_match_a_dirichlet_weight_on_every_order(name):
    rng = np.random.default_rng(1)
    orders = SPENDS[name][0](rng, 75)
    unseen = np.clip(0.75 * 2 * orders.sum(), 2 * orders.max(), 4 * orders.max())
    unseen *= (1 + 25 / 150) * np.clip(1 + 0.4 * stats.skew(np.log(orders)), 1, 2)
    offset = (unseen - orders.mean()) / (orders.mean() - orders.min() / 4)
    shapes = [*np.full(75, 1 + 1.6 / 75), 0.4, 0.1 * offset, 0.1]
    spend = rng.dirichlet(shapes, 20_000) @ [*orders, orders.mean(), orders.min() / 4, unseen]
    revenue = spend * rng.beta(1 + 75, 1001 - 75, 20_000)

    table = make_arms(A=orders, B=100 * orders)
    actual = pmm.fit(table, revenue="spend", prior="flat").summary().loc["A"]
    for draws, ends in ((revenue, MONEY[1:3]), (spend, MONEY[4:])):
        # Five standard errors of a share of these draws.
        assert [(draws < actual[end]).mean() for end in ends] == pytest.approx(
            [0.055, 0.945], abs=0.01
        )


@pytest.mark.parametrize("prices", [(49, 49), (20, 2000)])
def test_fixed_prices_are_recovered_exactly(prices):
    table = make_arms(A=[prices[0]] * 50, B=[prices[1]] * 8)
    actual = pmm.fit(table, revenue="spend").summary()
    for column in MONEY[3:]:
        assert actual[column].tolist() == pytest.approx(prices)


def test_two_equal_orders_do_not_establish_a_fixed_price():
    actual = pmm.fit(make_arms(A=[49], B=[49]), revenue="spend").summary().loc["A"]
    assert actual["spend_lower"] < 0.75 * 49 < 49 < actual["spend_upper"]


def test_group_with_no_buyer_spans_the_other_groups_prices():
    table = make_arms(retail=[18, 22] * 25, trade=[1800, 2200] * 25, new=[])
    actual = pmm.fit(table, revenue="spend").summary()
    assert actual["spend"].iloc[:2].tolist() == pytest.approx([20, 2000], rel=0.01)
    assert actual.loc["new", "spend_lower"] < 200 < 1000 < actual.loc["new", "spend_upper"]


def simulate_spend(name, buyer_count, scales, data_set_count=1000):
    """The posterior of spend in many data sets at once, and each group's true mean order."""
    (sample_orders, mean), rng = SPENDS[name], np.random.default_rng(0)
    counts = rng.poisson(buyer_count, (data_set_count, len(scales)))
    cells = np.arange(counts.size).repeat(counts.ravel())
    amounts = sample_orders(rng, len(cells)) * np.take(scales, cells % len(scales))
    orders = Orders(amounts, cells, np.ones(len(cells), int))
    return Spend.from_orders(orders, np.ones(counts.shape)), mean * np.array(scales)


def test_cheap_group_borrows_no_price_from_an_expensive_one():
    spend, truth = simulate_spend("gamma, shape 5", 50, [0.4, 40])
    draws = (spend.draw_shares((200,), np.random.default_rng(1)) * spend.amounts).sum(axis=-1)
    assert spend.mean.mean(axis=0) == pytest.approx(truth, rel=0.05)
    assert np.mean(np.abs((draws < truth).mean(axis=0) - 0.5) < 0.445) > 0.86


def test_spend_of_many_small_groups_is_covered_under_a_heavy_tail():
    spend, truth = simulate_spend("Pareto, index 1.4", 10, [1] * 20, 200)
    shares = spend.draw_shares((100,), np.random.default_rng(1))
    ranks = ((shares * spend.amounts).sum(axis=-1) < truth).mean(axis=0)
    assert np.mean(np.abs(ranks - 0.5) < 0.445) > 0.8


@pytest.mark.parametrize("name", SPENDS)
@pytest.mark.parametrize(("buyer_count", "scales"), [(10, [1, 1]), (50, [1, 100])])
def test_prior_adds_no_bias_to_the_sample_mean(name, buyer_count, scales):
    spend, truth = simulate_spend(name, buyer_count, scales)
    sample_means = (spend.amounts * spend.counts).sum(axis=(0, 2)) / spend.counts.sum(axis=(0, 2))
    assert spend.mean.mean(axis=0) / truth == pytest.approx(sample_means / truth, abs=0.05)


@given(st.lists(st.tuples(st.floats(1e-3, 1e6), st.integers(0, 5), st.integers(1, 3)), max_size=12))
def test_batched_and_weighted_orders_match_single_data_sets(entries):
    amounts, cells, counts = np.reshape(entries, (-1, 3)).T
    cells, counts = cells.astype(int), counts.astype(int)
    batch = Spend.from_orders(Orders(amounts, cells, counts), np.ones((3, 2)))
    assert (batch.amounts >= 0).all()
    for index in range(3):
        rows = np.flatnonzero(cells // 2 == index).repeat(counts[cells // 2 == index])
        single = Spend.from_orders(Orders.from_visitors(amounts[rows], cells[rows] % 2), np.ones(2))
        assert batch.amounts[index, :, -1] == pytest.approx(single.amounts[:, -1], rel=1e-6)
        totals = [(s.amounts * s.counts).sum(axis=-1) for s in (batch, single)]
        assert totals[0][index] == pytest.approx(totals[1])


@settings(max_examples=10)
@given(st.sampled_from([1e-6, 0.01, 100, 1e9]), st.integers(0, 1000))
def test_estimates_scale_with_the_currency(unit, seed):
    table = simulate_shop(np.random.default_rng(seed), 300, 0.1, SKEWED)
    euros, other = (
        pmm.fit(rows, revenue="spend", prior="flat").summary()[MONEY].to_numpy()
        for rows in (table, table.with_columns(pl.col("spend") * unit))
    )
    assert other / unit == pytest.approx(euros, rel=1e-9)


@pytest.mark.parametrize("prior", ["pooled", "flat", "complete"])
def test_table_with_no_order_gives_a_warning_and_finite_estimates(prior):
    fit = pmm.fit(make_arms(A=[], B=[]), revenue="spend", prior=prior)
    assert "multiples of one order, not money" in fit.text
    assert np.isfinite(fit.summary().drop(columns="flag").to_numpy(float)).all()
    assert (fit.summary()["upper"] < 0.01).all()


def test_group_with_no_buyer_takes_its_spend_from_the_prior():
    actual = pmm.fit(make_arms(A=[40, 60] * 20, B=[]), revenue="spend").summary().loc["B"]
    assert actual["spend_lower"] < 50 < actual["spend_upper"]
    assert actual["data_weight"] == 0


def test_gate_vets_the_prior_on_conversion(table, cli, tmp_path):
    table.write_csv(file := tmp_path / "shop.csv")
    for command in ("fit", "decide"):
        args = command, file, "--revenue", "spend", "--plausible", 0.02, 0.1, "--json"
        assert cli(*args, "--prior", "beta(40,60)").status == 1
        assert cli(*args, "--prior", "beta(5,95)").json["gate"]["verdict"] == "pass"


def test_history_vets_conversion_and_scales_the_spend_prior(table):
    past = make_arms(A=[50] * 50 + [5000], B=[50] * 45, C=[50] * 55)
    fit = pmm.fit(table, revenue="spend", prior="beta(50,950)", history=past)
    assert fit.gate_result.verdict != "not vetted"
    assert fit.to_dict()["spend_prior"]["verdict"] == "pass"
    assert fit.model.orders.unseen_order > 2 * table["spend"].max()
    again = pmm.fit(table, revenue="spend", history=table)
    assert (again.gate_result.verdict, again.model.orders.past_order_count) == ("not vetted", 0)


@pytest.mark.parametrize("function", [pmm.fit, pmm.decide])
def test_gate_rejects_a_spend_prior_in_another_unit_than_the_history(table, function):
    in_cents = simulate_shop(
        np.random.default_rng(1), 2000, 0.05, lambda rng, n: 100 * SKEWED(rng, n)
    )
    with pytest.raises(PriorRejected, match="same currency"):
        function(table, revenue="spend", history=in_cents)
    result = function(table, revenue="spend", history=in_cents, override="Prices fell")
    assert result.to_dict()["spend_prior"]["verdict"] == "reject"
    assert result.provenance()["override"] == "Prices fell"


@pytest.mark.parametrize(
    ("cell", "message"),
    [("-5", "negative"), ("", "0 for nothing"), ("free", "not text"), ("1e99", "lie between")],
)
def test_invalid_amount_is_refused_with_its_row(cli, cell, message):
    rows = f"arm,spend\nA,0\nA,5\nB,{cell}\nB,7\n"
    for command in ("fit", "decide"):
        run = cli(command, "-", "--revenue", "spend", stdin=rows)
        assert (run.status, run.stdout) == (2, "")
        assert "row 4" in run.stderr
        assert message in " ".join(run.stderr.split())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: pmm.fit({"arm": ["A", "B"], "spend": [90, 80]}, revenue="spend"), "a row a vis"),
        (lambda t: pmm.fit(t, revenue="arm", group="arm"), "two roles"),
        (lambda t: pmm.fit(t, revenue="spend", outcome="spend"), "not both"),
        (lambda t: pmm.fit(t, revenue="spend", plausible=(1, 3)), "that of conversion"),
    ],
)
def test_invalid_revenue_options_are_refused(table, call, message):
    with pytest.raises(InputError, match=message):
        call(table)


@pytest.mark.parametrize("suffix", [".html", ".csv", ".nc"])
def test_revenue_fit_is_saved_in_every_format(table, tmp_path, suffix):
    fit = pmm.fit(table, revenue="spend")
    pmm.save(fit.including(fit.ranks(), fit.against(1.5)), file := tmp_path / f"shop{suffix}")
    if suffix == ".nc":
        saved = pmm.decide(file, var="revenue").summary()["mean"]
        assert saved.tolist() == pytest.approx(fit.posterior.mean, rel=0.02)
    else:
        assert "spend" in file.read_text("utf-8")


def test_sbc_passes_and_detects_a_planted_fault(table, monkeypatch):
    run = {"revenue": "spend", "sims": 300, "workers": 1}
    result = pmm.sbc("beta(2,38)", table, **run)
    assert (result.verdict, "'spend' as revenue" in result.text) == ("pass", True)
    draw = spend_module.Spend.draw
    monkeypatch.setattr(spend_module.Spend, "draw", lambda s, *args: (draw(s, *args) + s.mean) / 2)
    assert pmm.sbc("beta(2,38)", table, **run).verdict == "fail"


@pytest.mark.slow
def test_pooled_conversion_passes_sbc(table):
    assert pmm.sbc("pooled", table, revenue="spend", sims=500, workers=1).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(("buyer_count", "min_coverage"), [(10, 0.81), (100, 0.84)])
def test_unseen_order_maintains_coverage_under_a_heavy_tail(monkeypatch, buyer_count, min_coverage):
    # At 10 buyers, 3,000 data sets give 0.85. The standard error of these 400 is 0.016.
    assert measure_coverage("Pareto, index 1.4", buyer_count)[0] > min_coverage
    monkeypatch.setattr(spend_module, "UNSEEN_ORDER_RATIOS", (1, 1))
    monkeypatch.setattr(spend_module, "_SKEW_SLOPE", 0)
    assert measure_coverage("Pareto, index 1.4", buyer_count)[0] < 0.8


@pytest.mark.slow
def test_nuts_on_the_pymc_model_matches_the_posterior():
    from checks.sampling.nuts import sample

    table = make_arms(A=[10] * 30 + [20] * 9 + [90] * 2, B=[10] * 12 + [20] * 20 + [90] * 4)
    fit = pmm.fit(table, revenue="spend", prior="beta(2,38)")
    draws = sample(fit.to_pymc()).draws["revenue"].reshape(-1, 2)
    for end, share in zip(fit.bounds, (0.055, 0.945), strict=True):
        assert (draws < end).mean(axis=0) == pytest.approx([share] * 2, abs=0.02)
