"""Overdispersion, against cluster-robust standard errors and the coverage of A/A tests."""

import numpy as np
import polars as pl
import pytest

import pymc_models as pmm


def simulate_users(rng, user_count=300, shapes=(0.5, 4.5)):
    trials = rng.geometric(1 / 6, 2 * user_count)
    successes = rng.binomial(trials, rng.beta(*shapes, len(trials)))
    return {"arm": np.repeat(["A", "B"], user_count), "successes": successes, "trials": trials}


def simulate_days(rng, shared_sd=0.0, own_sd=0.15, is_even=True, day_count=14):
    shared = np.tile(rng.normal(0, shared_sd, day_count), 2)
    rates = 0.1 * np.exp(shared + rng.normal(0, own_sd, 2 * day_count))
    trials = np.resize(rng.integers(500, 1500, day_count * (1 if is_even else 2)), 2 * day_count)
    labels = {"arm": np.repeat(["A", "B"], day_count), "day": np.tile(np.arange(day_count), 2)}
    return labels | {"successes": rng.binomial(trials, rates), "trials": trials}


def simulate_events(rng):
    exposure = rng.uniform(0.5, 3, 400)
    events = rng.poisson(exposure * rng.gamma(0.7, 2, 400))
    return {"arm": ["A", "B"] * 200, "events": events, "exposure": exposure}


def sum_rows(table):
    return (
        pl.DataFrame(table)
        .drop("day", "outlet", strict=False)
        .group_by("arm", maintain_order=True)
        .sum()
    )


def compute_miss_rate(tables):
    """The fraction of A/A tests whose 89 percent interval of the lift excludes zero."""
    return np.mean(
        [abs(pmm.decide(table).columns()["p_best"][0] - 0.5) > 0.445 for table in tables]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulate",
    [
        simulate_users,
        simulate_events,
        simulate_days,
        lambda rng: simulate_days(rng, shared_sd=0.3, own_sd=0.12),
        lambda rng: simulate_days(rng, shared_sd=0.3, own_sd=0, is_even=False),
    ],
    ids=["users", "events", "days", "shared days", "uneven days"],
)
def test_a_a_intervals_miss_at_nominal_rate(simulate):
    rng = np.random.default_rng(0)
    tables = [simulate(rng) for _ in range(500)]
    assert compute_miss_rate(tables) == pytest.approx(0.11, abs=3 * 0.014)
    assert compute_miss_rate(map(sum_rows, tables[:200])) > 0.2


@pytest.mark.parametrize("analyse", [pmm.decide, pmm.fit])
def test_interval_matches_cluster_robust_standard_error(analyse):
    table = simulate_users(np.random.default_rng(1), 5000)
    arm = analyse(table, prior="flat").summary().loc["A"]
    successes, trials = table["successes"][:5000], table["trials"][:5000]
    rate = successes.sum() / trials.sum()
    se = np.linalg.norm(successes - rate * trials) / trials.sum()
    assert arm["mean"] == pytest.approx(rate, abs=se / 5)
    assert (arm["upper"] - arm["lower"]) / (2 * 1.598) == pytest.approx(se, rel=0.08)


@pytest.mark.slow
def test_week_of_moderately_overdispersed_rows_keeps_its_miss_rate():
    rng = np.random.default_rng(0)
    tables = (simulate_days(rng, own_sd=0.1, day_count=7) for _ in range(4000))
    assert 0.09 < compute_miss_rate(tables) < 0.135


def test_fit_reports_and_predicts_real_counts():
    table = simulate_users(np.random.default_rng(1))
    fit, totals = pmm.fit(table, prior="flat"), sum_rows(table)
    assert fit.summary()["trials"].tolist() == totals["trials"].to_list()
    predicted, independent = (
        fit.predict().summary(),
        pmm.fit(totals, prior="flat").predict().summary(),
    )
    assert predicted["next_mean"].tolist() == pytest.approx(totals["successes"].to_list(), rel=0.03)
    widths = [(each["next_upper"] - each["next_lower"]).mean() for each in (predicted, independent)]
    assert widths[0] > 1.3 * widths[1]


def test_few_strata_and_shared_days_are_not_overdispersion():
    devices = {"arm": list("AABB"), "successes": [20, 300, 25, 310], "trials": [1000] * 4}
    days = simulate_days(np.random.default_rng(2), shared_sd=0.5, own_sd=0)
    for table in (devices, days):
        assert pmm.decide(table).summary().equals(pmm.decide(sum_rows(table)).summary())


def test_sample_ratio_counts_users_not_their_visits():
    table = simulate_users(np.random.default_rng(0))
    table["trials"][0] += 400
    assert pmm.decide(table).to_dict()["split"]["p_value"] == 1


def test_batch_adjusts_each_test():
    rng = np.random.default_rng(0)
    tables = [pl.DataFrame(simulate_users(rng)).with_columns(test=index) for index in range(3)]
    actual = pmm.decide(pl.concat(tables), by="test").summary().xs("2")
    expected = pmm.decide(tables[2].drop("test")).summary()
    assert actual["upper"].tolist() == pytest.approx(expected["upper"].tolist())


@pytest.mark.parametrize("options", [{}, {"strata": "country"}])
@pytest.mark.parametrize("stratum_count", [2, 5, 8])
def test_unequal_strata_with_different_lifts_are_not_overdispersion(stratum_count, options):
    trials = np.tile(12_800 // 2 ** np.arange(stratum_count), 2)
    rates = np.concatenate([np.full(stratum_count, 0.1), np.resize([0.14, 0.07], stratum_count)])
    table = {"arm": np.repeat(["A", "B"], stratum_count), "trials": trials}
    table |= {"successes": np.rint(trials * rates), "country": list("abcdefgh"[:stratum_count]) * 2}
    summed = pl.DataFrame(table).drop("country")
    actual, expected = (
        (summary["upper"] - summary["lower"]).tolist()
        for summary in (
            pmm.decide(table, **options).summary(),
            pmm.decide(sum_rows(summed)).summary(),
        )
    )
    assert actual == pytest.approx(expected, rel=0.02)


def test_users_within_few_strata_are_still_overdispersed():
    table = simulate_users(np.random.default_rng(1)) | {"device": ["mobile", "desktop"] * 300}
    stratified, crude = (pmm.decide(table, strata=name).summary() for name in ("device", "none"))
    widths = [(each["upper"] - each["lower"]).tolist() for each in (stratified, crude)]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)
