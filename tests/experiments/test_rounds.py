"""An experiment's estimates, verdict and allocation after each round."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import pymc_models as pmm
from checks import InputError
from pymc_models.experiments.allocation import compute_thompson_shares
from pymc_models.experiments.metrics import METRICS
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.strata import average_strata, combine_rounds, compute_harmonic_size
from pymc_models.families.statistics import SufficientStatistics

ESTIMATE_COLUMNS = ["mean", "lower", "upper", "p_best", "expected_loss", "lift", "lift_lower"]
SIZES = arrays(float, (4, 3, 1), elements=st.integers(1, 10_000))


def get_warnings(status):
    return {f.check: f.detail for f in status.findings() if f.outcome == "warn"}


@pytest.mark.parametrize("prior", ["flat", "beta(12,88)", "sceptical(0.2)"])
def test_even_rounds_match_decide_on_totals(new, counts, prior):
    experiment = new(prior=prior)
    experiment.add(counts(A=(100, 1000), B=(121, 1000)))
    status = experiment.add(counts(A=(77, 700), B=(70, 700)))
    expected = pmm.decide({"A": (177, 1700), "B": (191, 1700)}, control="A", prior=prior, more=1000)
    pd.testing.assert_frame_equal(
        status.summary()[ESTIMATE_COLUMNS], expected.summary()[ESTIMATE_COLUMNS], rtol=1e-9
    )
    assert status.value_of_round == pytest.approx(expected.value_of_round)


def test_lift_is_stratified_by_round(new, counts):
    a, b = np.array([[900, 9000], [200, 1000]]), np.array([[90, 1000], [1710, 9000]])
    experiment = new(looks=[5000, 10_000])
    for one, other in zip(a, b, strict=True):
        status = experiment.add(counts(A=one, B=other), split=[one[1], other[1]])
    weights = np.sqrt(a[:, 1] * b[:, 1])
    differences = b[:, 0] / b[:, 1] - a[:, 0] / a[:, 1]
    assert status.summary().loc["B", "lift"] == pytest.approx(
        np.average(differences, weights=weights),
        abs=0.2 / 3600,  # half a trial in each arm's size
    )
    assert pmm.decide({"A": tuple(a.sum(0)), "B": tuple(b.sum(0))}).leader == "B"
    assert status.to_dict()["leader"] == "A"


@given(SIZES, arrays(float, (4, 1, 1), elements=st.floats(0, 0.9)))
def test_stratified_difference_ignores_baseline_and_allocation(size, baseline):
    lifts = np.array([[0.0], [0.1], [0.03]])
    rounds = [
        SufficientStatistics(*parts)
        for parts in zip(size, size * (baseline + lifts), 0 * size, strict=True)
    ]
    combined = combine_rounds(rounds)
    np.testing.assert_allclose(combined.mean - combined.mean[0], lifts, atol=1e-9)
    assert (combined.size <= size.sum(axis=0) * (1 + 1e-9)).all()  # weighting never adds evidence


def test_effective_size_matches_sampling_variance():
    size = np.array([[500.0, 500], [100, 900], [800, 200]])[..., None] * np.ones(20_000)
    total = np.random.default_rng(0).binomial(size.astype(int), 0.3)
    combined = combine_rounds(
        [SufficientStatistics(*parts) for parts in zip(size, total, 0.21 * size, strict=True)]
    )
    np.testing.assert_allclose(combined.mean.var(axis=1), 0.21 / combined.size[:, 0], rtol=0.04)
    np.testing.assert_allclose(combined.squares / combined.size, 0.21)


def test_round_weights_keep_unit_variance_under_adaptive_allocation():
    rng, even = np.random.default_rng(0), np.full((2, 50_000), 500.0)

    def sample_round(size):
        return SufficientStatistics(size, rng.normal(0, np.sqrt(size)), size)

    def compute_z_variance(combined):
        return np.mean(np.diff(combined.mean, axis=0) ** 2 / (1 / combined.size).sum(axis=0))

    first = sample_round(even)
    is_extreme = np.abs(np.diff(first.mean, axis=0)) > np.sqrt(2 / 500)
    rounds = [first, sample_round(np.where(is_extreme, [[100.0], [900.0]], even))]
    assert compute_z_variance(combine_rounds(rounds)) == pytest.approx(1, abs=0.025)  # four errors
    stacked = SufficientStatistics(*np.stack(rounds, axis=1))
    assert (
        compute_z_variance(average_strata(stacked, compute_harmonic_size(stacked.size))) > 1.08
    )  # by precision alone


def test_stop_requires_streak_of_one_arm(new, counts):
    twice, once, flipped = new(), new(sustained_rounds=1), new()
    first, second = counts(A=(100, 1000), B=(150, 1000)), counts(A=(101, 1000), B=(140, 1000))
    assert [twice.add(each).action for each in (first, second)] == ["continue", "stop"]
    assert once.add(first).choice == "B"
    flipped.add(first)
    status = flipped.add(counts(A=(250, 1000), B=(100, 1000)))
    assert status.summary().loc["A", "expected_loss"] < 0.001
    assert status.action == "continue"


def test_add_round_skips_interim_analysis_below_minimum_size(new, counts):
    experiment = new()
    experiment.add(counts(A=(100, 1000), B=(150, 1000)))
    status = experiment.add(counts(A=(1, 10), B=(1, 10)))
    assert status.action == "continue"
    assert "the rule was not applied" in status.text
    assert "Stop" not in status.text
    assert status.to_dict()["next_round"]["size"] == 1980
    assert experiment.add(counts(A=(50, 495), B=(70, 495))).action == "stop"


def test_deviations_from_planned_looks_are_disclosed(new, counts):
    experiment = new(looks=[1000, 2000], threshold=1e-6)
    experiment.add(counts(A=(100, 1000), B=(101, 1000)))
    with pytest.raises(InputError, match="look like running totals"):
        experiment.add(large := counts(A=(205, 2000), B=(203, 2000)))
    status = experiment.add(large, coincidence=True)
    assert "would count twice" in get_warnings(status)["Looks"]
    assert "Continue" not in status.text
    assert status.finished
    assert "inconclusive" in status.text
    assert "1 look more than the 2" in experiment.add(counts(A=(9, 900), B=(9, 900))).text


def test_sample_ratio_is_tested_against_each_round_allocation(new, counts):
    experiment = new(allocation="thompson")
    status = experiment.add(counts(A=(100, 1000), B=(160, 1000)))
    assert status.allocation["everyone"] == pytest.approx({"A": 0.21, "B": 0.79})
    assert not get_warnings(experiment.add(counts(A=(42, 425), B=(230, 1575))))
    experiment.add(counts(A=(99, 1000), B=(150, 1000)))
    later = experiment.add(counts(A=(40, 410), B=(230, 1590)))
    assert get_warnings(later)["Split"].startswith("Round 3: The split looks broken")
    assert get_warnings(later)["Split"] in later.paragraphs()[0]


@given(st.integers(2, 20), st.floats(0.01, 0.8), st.integers(0, 1000))
def test_thompson_shares_respect_minimums(arms, control, seed):
    p_best = np.random.default_rng(seed).dirichlet(np.full(arms, 0.1), 20).T
    shares = compute_thompson_shares(p_best, control)
    np.testing.assert_allclose(shares.sum(axis=0), 1)
    assert (shares[0] >= control - 1e-8).all()
    assert (shares >= 0.01 - 1e-9).all()


def test_thompson_shares_follow_p_best(new, counts):
    status = new(allocation="thompson", lower_is_better=True).add(counts(A=(90, 999), B=(80, 999)))
    p_lower = stats.norm.cdf(
        10 / 1001 / np.hypot(stats.beta(91, 910).std(), stats.beta(81, 920).std())
    )
    assert status.allocation["everyone"]["B"] == pytest.approx(0.2 + 0.6 * p_lower, abs=0.011)
    assert new(control_share=0.9).status().allocation["everyone"]["A"] == 0.9


def test_values_are_reordered_with_control(new, counts):
    experiment = new(arms=["B", "A"], value=[5, 10], volume=1e6, round_cost=50, prior="flat")
    status = experiment.add(counts(A=(100, 1000), B=(150, 1000)))
    assert status.summary()["profit"].to_dict() == pytest.approx({"A": 1.008, "B": 0.7535}, 1e-3)
    assert "its cost of 50" in status.text


def test_events_match_decide(new):
    table = {"arm": ["A", "B"], "events": [30, 14], "exposure": [10.5, 9.25]}
    status = new(metric="events", looks=[10, 20.5], lower_is_better=True).add(table)
    expected = pmm.decide(table, control="A", lower_is_better=True)
    pd.testing.assert_frame_equal(
        status.summary()[ESTIMATE_COLUMNS], expected.summary()[ESTIMATE_COLUMNS], rtol=1e-6
    )


@given(st.floats(1, 1e9), st.floats(0, 1))
def test_rounded_counts_preserve_rate(size, rate):
    data = METRICS["conversion"].build_data(
        ArmSample(SufficientStatistics(*np.array([[size], [size * rate], [0]])))
    )
    assert data.observed[0] == pytest.approx(rate, abs=0.76 / min(size, data.trials[0]))
    if (rarer := size * min(rate, 1 - rate)) > 1:
        assert data.trials[0] == pytest.approx(size, abs=0.5 + 0.51 * size / rarer)


def test_archived_counts_reproduce_status_in_decide(new, tmp_path):
    experiment = new(looks=[1000, 2000], allocation="thompson")
    for _ in range(2):
        status = experiment.add(experiment.draw([0.1, 0.13], drift=0.1).table)
    rows = experiment.archive(tmp_path / "past.csv").summary()
    expected = pmm.decide(rows, arm="arm", control="A")
    pd.testing.assert_frame_equal(
        status.summary()[ESTIMATE_COLUMNS], expected.summary()[ESTIMATE_COLUMNS], rtol=1e-9
    )


def test_choosing_control_reports_no_inflation(new):
    status = new(threshold=None, rope=(-0.1, 0.1)).add({"A": (100, 1000), "B": (110, 1000)})
    assert status.choice == "A"
    assert "inflate" not in status.text


def test_mean_matches_welch_interval(new):
    values = np.random.default_rng(0).gamma(4, [[10], [11]], (2, 2000))
    experiment = new(metric="mean", outcome="spent", threshold=0.01)
    for part in np.split(values, 2, axis=1):
        status = experiment.add({"arm": np.repeat(["A", "B"], 1000), "spent": part.ravel()})
    welch = stats.ttest_ind(values[1], values[0], equal_var=False).confidence_interval(0.89)
    bounds = status.summary().loc["B", ["lift_lower", "lift_upper"]].tolist()
    assert bounds == pytest.approx(list(welch), abs=0.01)
    assert status.choice == "B"
    assert "replays" in status.text


@pytest.mark.parametrize("successes", [0, 1000])
def test_constant_outcomes_give_finite_status(new, counts, successes):
    experiment = new(allocation="thompson", by="day", threshold=1e-6)
    for day in (1, 2):
        table = counts(A=(successes, 1000), B=(successes, 1000)) | {"day": [day, day]}
        status = experiment.add(table)
    assert status.action == "continue"
    assert "nan" not in status.text
