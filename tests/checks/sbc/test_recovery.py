import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import checks
from checks.sbc.recovery import compute_contraction
from tests.checks.sbc.conjugate import NOISE_SD, ROW_COUNT, build_engine, simulate_normal


def run_sbc(engine, sims):
    return checks.run_sbc(simulator=simulate_normal, engine=engine, sims=sims, workers=1)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(0.01, 0.99))
def test_contraction_matches_normal_closed_form(expected):
    mean, error = np.random.default_rng(0).normal(size=(2, 20_000))
    mean *= expected**0.5
    truth = mean + (1 - expected) ** 0.5 * error
    assert compute_contraction(truth, mean) == pytest.approx(expected, abs=0.02)


def test_contraction_of_binary_parameter_matches_closed_form():
    rng = np.random.default_rng(0)
    probability = rng.choice([0.1, 0.9], 20_000)
    truth = (rng.random(20_000) < probability).astype(float)
    assert compute_contraction(truth, probability) == pytest.approx(1 - 0.09 / 0.25, abs=0.02)


def test_contraction_is_stable_under_a_cauchy_prior():
    truth, other = np.random.default_rng(0).standard_cauchy((2, 1000))
    assert compute_contraction(truth, other) < 0.01
    assert compute_contraction(truth, truth) == pytest.approx(1)
    assert compute_contraction(truth, np.zeros(1000)) == 0
    assert np.isnan(compute_contraction(np.ones(1000), other))


def test_report_gives_contraction_and_plots_estimates_against_truth():
    result = run_sbc(build_engine(), sims=600)
    expected = 1 - 1 / (1 + ROW_COUNT / NOISE_SD**2)
    assert result.to_dict()["contraction"] == {"mu": pytest.approx(expected, abs=0.07)}
    truth, mean = result.charts()[-1].draw().axes[0].collections[0].get_offsets().T
    assert np.polyfit(truth, mean, 1)[0] == pytest.approx(expected, abs=0.07)


def test_report_says_when_the_design_is_uninformative():
    result = run_sbc(build_engine(row_count=0), sims=200)
    assert result.contraction["mu"] < 0.05
    assert "Such data say little about mu." in result.text
