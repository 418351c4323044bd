import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from checks.errors import InputError
from checks.sampling.convergence import diagnose


def simulate_chains(correlation=0.0, shape=(4, 1000), seed=0):
    return lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape))


def get_failed_checks(convergence):
    return {finding.check for finding in convergence.findings() if finding.outcome == "fail"}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-0.6, 0.9), st.integers(2, 5), st.integers(150, 300), st.sampled_from([1, 9]))
def test_diagnostics_match_arviz_with_and_without_ties(correlation, chain_count, half, decimals):
    draws = simulate_chains(correlation, (chain_count, 2 * half), seed=half).round(decimals)
    result = diagnose({"x": draws})
    assert result.r_hat[0] == pytest.approx(array_stats.rhat(draws), rel=1e-9)
    assert result.ess_bulk[0] == pytest.approx(array_stats.ess(draws), rel=1e-2)
    tail = array_stats.ess(draws, method="tail", prob=0.05)
    assert result.ess_tail[0] == pytest.approx(tail, rel=1e-2)


def test_ess_matches_closed_form_for_autoregression():
    result = diagnose({"x": simulate_chains(0.5, (4, 20_000))})
    assert result.ess_bulk[0] == pytest.approx(80_000 * (1 - 0.5) / (1 + 0.5), rel=0.05)
    assert result.passed


@pytest.mark.parametrize(
    ("draws", "failed"),
    [
        (simulate_chains() + np.array([[0], [0], [0], [1]]), "R-hat"),
        (simulate_chains() * np.array([[1], [1], [1], [3]]), "R-hat"),
        (simulate_chains() + np.linspace(0, 2, 1000), "R-hat"),
        (simulate_chains(0.95), "Bulk ESS"),
        (simulate_chains(shape=(1, 4000)), "R-hat"),
        (simulate_chains(shape=(4, 3)), "Tail ESS"),
        (np.ones((4, 1000)), "R-hat"),
        (np.where(simulate_chains() > 3, np.nan, simulate_chains()), "Bulk ESS"),
        (np.where(simulate_chains() > 3, np.inf, simulate_chains()), "R-hat"),
    ],
    ids=["shifted", "wider", "drifting", "slow", "single", "short", "constant", "nan", "inf"],
)
def test_faulty_chains_fail(draws, failed):
    result = diagnose({"x": draws})
    assert not result.passed
    assert failed in get_failed_checks(result)


def test_failure_text_gives_count_threshold_quantity_and_remedy():
    draws = np.stack([simulate_chains(seed=1), simulate_chains(0.99)], axis=-1)
    text = diagnose({"rate": draws}, diverging=np.arange(4000) < 3).text
    assert "3 of 4,000 draws diverged" in text
    assert "under 400 for 1 of 2 quantities" in text
    assert "for rate[1]): take more draws" in text


def test_tree_depth_warns_without_failing():
    result = diagnose({"x": simulate_chains()}, at_max_depth=[True])
    assert result.passed
    assert "greatest tree depth" in result.text


@pytest.mark.parametrize(
    "draws", [{}, {"x": np.ones(9)}, {"x": simulate_chains(), "y": simulate_chains()[:2]}]
)
def test_invalid_shape_raises_input_error(draws):
    with pytest.raises(InputError, match="chain, draw"):
        diagnose(draws)
