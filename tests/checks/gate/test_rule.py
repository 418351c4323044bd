import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from checks.errors import InputError
from checks.gate.distributions import EmpiricalDistribution, compute_wilson_bound
from checks.gate.policy import POLICY, Policy
from checks.gate.verdict import judge


def test_vague_prior_is_rejected_when_possible_range_is_given():
    assert judge(stats.norm(0, 1e4), (140, 200)).judgements[0].kinds == "vague"
    assert judge(stats.norm(0, 1e4), (140, 200), possible=(0, math.inf)).verdict == "reject"


@pytest.mark.parametrize(("mu", "sigma"), [(0, 100), (20, 10)])
def test_count_orders_of_magnitude_from_range_is_rejected(mu, sigma):
    verdict = judge(stats.lognorm(sigma, scale=math.exp(mu)), (1, 50))
    assert (verdict.verdict, verdict.judgements[0].kinds) == ("reject", "out of scale")


def test_zero_count_is_not_out_of_scale():
    counts = EmpiricalDistribution(np.random.default_rng(0).poisson(0.5, 4000))
    assert judge(counts, (1, 50)).verdict == "warn"


@given(st.floats(-30, 30), st.floats(-6, 6), st.floats(-1e3, 1e3), st.floats(-8, 8))
def test_verdict_is_invariant_to_affine_transformation(mu, log_sd, origin, log_unit):
    sd, unit = math.exp(log_sd), math.exp(log_unit)
    original = judge(stats.norm(mu, sd), (-3, 4))
    bounds = (origin - 3) * unit, (origin + 4) * unit
    rescaled = judge(stats.norm((origin + mu) * unit, sd * unit), bounds)
    assert rescaled.verdict == original.verdict
    assert rescaled.inside == pytest.approx(original.inside, abs=1e-8)


def test_narrow_range_is_rejected_below_a_twentieth_of_peak_density():
    edge = math.sqrt(-2 * math.log(POLICY.wrong))
    verdicts = [judge(stats.norm(), (z, z + 1e-3)).verdict for z in (edge - 0.02, edge + 0.02)]
    assert verdicts == ["warn", "reject"]


def test_nan_and_overflow_lie_outside_every_range():
    draws = EmpiricalDistribution([1.0] * 7 + [np.nan, np.inf, -np.inf])
    verdict = judge(draws, (0, math.inf))
    assert (verdict.verdict, verdict.inside) == ("reject", pytest.approx(0.7))


def test_wilson_bound_matches_scipy():
    expected = stats.binomtest(30, 200).proportion_ci(0.95, method="wilson")
    z = stats.norm.ppf(0.975)
    assert [
        compute_wilson_bound(200, -z, 0.15),
        compute_wilson_bound(200, z, 0.15),
    ] == pytest.approx(list(expected))


def test_policy_prints_and_changes_verdict():
    assert "0.05  reject if it holds" in str(POLICY)
    assert judge(stats.norm(), (-1, 1)).verdict == "pass"
    assert judge(stats.norm(), (-1, 1), policy=Policy(inside=0.9)).verdict == "warn"
    with pytest.raises(InputError, match="between 0 and 1"):
        Policy(wrong=5)


def test_require_raises_with_full_reason():
    vague, wrong = judge(stats.norm(0, 100), (1, 2)), judge(stats.norm(), (9, 10))
    assert vague.require() is vague
    with pytest.raises(AssertionError, match="Vague"):
        vague.require(strict=True)
    with pytest.raises(AssertionError, match=r"predicts about 0 .* 9 to 10 was expected"):
        wrong.require()


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"plausible": (2, 1)}, "lower first"),
        ({"plausible": (0, math.nan)}, "lower first"),
        ({"plausible": (1, 2, 3)}, "two numbers"),
        ({"plausible": 3}, "two numbers"),
        ({"plausible": (-1, 2), "possible": (0, 5)}, "exceeds the possible range"),
        ({}, "No finite bound"),
    ],
)
def test_judge_rejects_invalid_ranges(ranges, message):
    with pytest.raises(InputError, match=message):
        judge(stats.norm(), **ranges)


@pytest.mark.parametrize(("sd", "fault"), [(2e4, "vague"), (3e4, "too wide"), (1e12, "too wide")])
def test_interval_over_10_000_times_the_range_is_rejected(sd, fault):
    verdict = judge(stats.norm(0, sd), (-4, 4))  # the 89% interval is 3.2 sd wide
    assert (verdict.passed, verdict.judgements[0].kinds) == (fault == "vague", fault)


def test_flat_proportion_is_not_too_wide_for_a_narrow_range():
    assert judge(stats.uniform(), (1e-6, 2e-6)).judgements[0].kinds == "vague"


def test_upper_bound_on_zero_events_is_exact():
    bound = compute_wilson_bound(1050, 4, 0.0)
    assert stats.binom.pmf(0, 1050, bound) == pytest.approx(stats.norm.sf(4))
    assert bound < POLICY.impossible_warn


@pytest.mark.parametrize(("shape", "grade"), [(0.014, "reject"), (0.1, "warn")])
def test_mass_at_both_ends_of_a_proportion_is_wrong_below_a_twentieth_in_range(shape, grade):
    assert judge(stats.beta(shape, shape), (0.05, 0.95)).verdict == grade  # 4% and 25% in range
