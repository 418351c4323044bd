import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from checks.sbc.bands import LEVELS, compute_ecdf_band, compute_ecdf_counts
from checks.sbc.ranks import compute_fractional_rank, thin_chains
from checks.sbc.uniformity_tests import run_uniformity_test


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(st.integers(0, 4), st.lists(st.integers(0, 4), min_size=1, max_size=20), st.integers(0, 99))
def test_fractional_rank_is_bounded_by_rank_and_ties(truth, draws, seed):
    result = compute_fractional_rank(truth, draws, np.random.default_rng(seed)) * (len(draws) + 1)
    assert sum(d < truth for d in draws) <= result <= sum(d <= truth for d in draws) + 1


@pytest.mark.parametrize("draws", [1, 6, 100])
@pytest.mark.parametrize(
    "source",
    [stats.norm(), stats.bernoulli(0.1), stats.beta(0.001, 0.001), stats.randint(3, 4)],
    ids=["continuous", "mostly tied", "rounded to 0 or 1", "constant"],
)
def test_ranks_are_uniform_for_any_ties_and_draw_count(source, draws, rng):
    values = source.rvs((draws + 1, 5000), random_state=rng)
    assert (
        stats.kstest(compute_fractional_rank(values[0], values[1:], rng), "uniform").pvalue > 0.001
    )


def test_infinite_and_nan_values_rank_at_the_extremes(rng):
    draws = np.tile(np.arange(9.0)[:, None], 3)
    with np.errstate(invalid="ignore"):
        result = compute_fractional_rank([-np.inf, np.nan, np.inf], draws, rng)
    assert np.floor(10 * result).tolist() == [0, 0, 9]


def test_discrete_uniform_ranks_give_flat_ecdf(rng):
    positions = compute_fractional_rank(
        np.repeat(np.arange(7), 1500), np.arange(6)[:, None] + 0.5, rng
    )
    assert run_uniformity_test("x", ["x"], positions[:, None], 0.01).passed
    assert np.abs(compute_ecdf_counts(positions[:, None]) / 10_500 - LEVELS).max() < 0.005


def test_thinning_removes_autocorrelation(rng):
    correlated = signal.lfilter([1], [1, -0.95], rng.normal(size=(2, 2000)))
    draws, converged = thin_chains(
        {"correlated": correlated, "free": rng.normal(size=(2, 2000, 3))}
    )
    thinned = draws["correlated"]
    assert converged
    assert draws["free"].shape == (len(thinned), 3)
    assert np.corrcoef(thinned[1:], thinned[:-1])[0, 1] < 0.4


def test_thinning_uses_minimum_ess(rng):
    slow = np.repeat(rng.normal(size=(1, 20)), 20, axis=1)
    draws, converged = thin_chains({"slow": slow, "free": rng.normal(size=(1, 400))})
    assert len(draws["free"]) < 40
    assert not converged


def test_disagreeing_or_constant_chains_are_unconverged(rng):
    assert not thin_chains({"x": rng.normal([[0], [3]], 1, (2, 500))}).converged
    assert not thin_chains({"x": np.ones((1, 500))}).converged
    assert thin_chains({"x": rng.normal(size=(1, 500)), "fixed": np.ones((1, 500))}).converged


@pytest.mark.parametrize("sims", [10, 150, 1000])
def test_band_violation_probability_matches_simulation(sims, rng):
    band, runs = compute_ecdf_band(sims, 0.1), 8000
    probability = band.compute_violation_probability()
    violated = band.is_violated_by(compute_ecdf_counts(rng.random((sims, runs))))
    assert 0.08 < probability <= 0.1
    assert stats.binomtest(int(violated.sum()), runs, probability).pvalue > 0.001


@pytest.mark.parametrize("correlation", [0, 0.6, 1])
def test_false_alarm_rate_holds_for_dependent_quantities(correlation, rng):
    def is_rejected():
        common, own = rng.normal(size=(100, 1)), rng.normal(size=(100, 8))
        scores = correlation**0.5 * common + (1 - correlation) ** 0.5 * own
        return not run_uniformity_test("x", [], stats.norm.cdf(scores), 0.1).passed

    assert np.mean([is_rejected() for _ in range(500)]) <= 0.1


def test_power_at_detection_limit_is_ninety_percent(rng):
    band = compute_ecdf_band(200, 0.005)
    for coverage in band.compute_detection_limits(0.89):
        folded_ranks = np.interp(rng.random((200, 2000)), [0, coverage, 1], [0, 0.89, 1])
        assert 0.88 < band.is_violated_by(compute_ecdf_counts(folded_ranks)).mean() < 1


@pytest.mark.parametrize(
    ("mean", "sd", "expected"),
    [
        (0, 1, ()),
        (0, 0.7, ("too narrow",)),
        (0, 1.4, ("too wide",)),
        (0.5, 1, ("biased up",)),
        (-0.5, 1, ("biased down",)),
        (0.5, 0.6, ("biased up", "too narrow")),
    ],
)
def test_classification_and_coverage_match_closed_form(mean, sd, expected, rng):
    posterior = stats.norm(mean, sd)
    result = run_uniformity_test("x", ["x"], posterior.cdf(rng.normal(size=(2000, 1))), 0.01)
    actual, error = result.compute_coverage(0.89)
    assert result.classify() == expected
    assert actual == pytest.approx(
        np.ptp(stats.norm.cdf(posterior.interval(0.89))), abs=3.5 * error
    )


def test_mean_test_detects_small_error_common_to_all_elements(rng):
    result = run_uniformity_test("x", [], stats.norm.cdf(rng.normal(0, 1.12, (300, 100))), 0.01)
    assert result.mean_rejected
    assert result.element_rejected.mean() < 0.1
    assert result.classify() == ("too narrow",)
