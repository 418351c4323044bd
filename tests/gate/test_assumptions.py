import numpy as np
import pytest
from scipy import stats

from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.gate.conflict import check_prior_data_conflict
from pymc_models.gate.history import read_history
from pymc_models.gate.trend import check_size_trend
from pymc_models.priors.parsing import parse_prior


@pytest.mark.parametrize(
    ("prior", "data", "found"),
    [
        ("beta(100,100)", Rates(111, 11618), True),
        ("beta(3,25)", Rates([6, 10], [16, 16]), True),
        ("beta(3,25)", Rates([2, 3], [16, 16]), False),
        ("beta(40,60)", Rates([1] * 12, [10] * 12), True),
        ("flat", Rates([0, 10**9], [10**9, 10**9]), False),
        ("beta(.5,.5)", Rates([5000] * 100, [10_000] * 100), False),
        ("pooled", Rates([0, 0], [10**6, 10**6]), False),
        ("pooled(centre=uniform(.4,.5), spread=halfnormal(.1))", Rates([9, 9], [99, 99]), True),
        ("pooled(centre=uniform(.4,.5), spread=halfnormal(2))", Rates([9, 9], [99, 99]), False),
        ("complete", Rates([10, 60], [200, 200]), True),
        ("gamma(20,10)", Events(0, 10.0), True),
        ("gamma(20,10)", Events(18, 10.0), False),
        ("pooled(shape=exponential(1), rate=gamma(.1,1))", Events([5, 1], [94.0, 15.0]), False),
        ("sceptical(.05)", Rates([100, 200], [1000, 1000]), True),
        ("sceptical(.05)", Rates([100, 110], [1000, 1000]), False),
    ],
)
def test_check_prior_data_conflict_matches_expected_outcome(prior, data, found):
    result = check_prior_data_conflict(parse_prior(prior), data)
    assert (result.found, bool(result.sentence)) == (found, found)


@pytest.mark.parametrize("se", [0.01, 1, 30])
@pytest.mark.parametrize("z", [2.2, -3.5])
def test_normal_p_value_equals_prior_predictive_tail(se, z):
    result = check_prior_data_conflict(
        parse_prior("normal(5,2)"), Estimates(5 + z * np.hypot(2, se), se)
    )
    assert result.p_value == pytest.approx(2 * stats.norm.sf(abs(z)), rel=0.06)


def test_conflict_names_the_group_and_skips_empty_groups():
    data = Rates([0, 12, 30, 110], [0, 100, 50, 1000])
    assert (
        "C shows 30 of 50"
        in check_prior_data_conflict(parse_prior("beta(12,88)"), data, "ABCD").sentence
    )
    assert check_prior_data_conflict(parse_prior("flat"), Rates(0, 0)).finding.outcome == "not run"
    assert check_prior_data_conflict(parse_prior("empirical"), data).finding.outcome == "not run"


def test_false_positive_rates_hold_under_the_prior(outlets):
    rng, prior = np.random.default_rng(0), parse_prior("beta(12,88)")
    simulation_count = [outlets.simulate(rng.beta(12, 88, 12), rng) for _ in range(600)]
    assert (
        np.mean([check_prior_data_conflict(prior, data).found for data in simulation_count]) < 0.05
    )
    assert np.mean([check_size_trend(data).found for data in simulation_count]) < 0.02


@pytest.mark.parametrize(("slope", "expected_bias"), [(0.03, "overstates"), (-0.03, "understates")])
def test_check_size_trend_detects_simulated_trend(slope, expected_bias):
    rng = np.random.default_rng(0)
    trials = np.geomspace(10, 3000, 60).astype(int)
    rates = 0.3 + slope * np.log(trials / 200) + rng.normal(0, 0.02, 60)
    assert expected_bias in check_size_trend(Rates(rng.binomial(trials, rates), trials)).sentence


def test_check_size_trend_skips_degenerate_data(outlets):
    for data in outlets.take(np.s_[:3]), Rates(range(9), [50] * 9), Rates([0] * 9, range(9)):
        assert check_size_trend(data).finding.outcome == "not run"


def test_check_size_trend_detects_trend_in_batting_data(shared_data):
    assert (
        "rises with sample size" in check_size_trend(read_history(shared_data("batting"))).sentence
    )
