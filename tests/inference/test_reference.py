"""Published examples and edge cases, against values from independent quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_models as pmm
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_dataset
from pymc_models.distributions import Beta
from pymc_models.examples import halloway
from pymc_models.examples.halloway_truth import TRUTH
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events
from pymc_models.models.empirical import estimate_population
from pymc_models.tables.reading import read_table

LIGHT = "pooled(tails=light, size_trend=false)"
SUMMARY_COLUMNS = ["mean", "lower", "upper"]
EXPECTED_POOLED = [
    (0.120418, 0.060369, 0.180774),
    (0.145776, 0.089935, 0.212746),
    (0.105415, 0.048366, 0.159839),
    (0.169421, 0.114990, 0.240951),
    (0.141270, 0.094034, 0.194996),
    (0.133579, 0.089349, 0.181701),
    (0.103163, 0.061743, 0.145637),
    (0.149971, 0.113096, 0.191740),
    (0.104740, 0.074012, 0.137623),
    (0.193048, 0.157685, 0.229934),
    (0.132553, 0.111303, 0.154765),
    (0.140809, 0.123509, 0.158871),
]
ignore_uncalibrated = pytest.mark.filterwarnings("ignore::checks.UncalibratedWarning")


def test_halloway_pooled():
    fit = pmm.fit(halloway.table(), prior=LIGHT)
    assert_allclose(fit.summary()[SUMMARY_COLUMNS], EXPECTED_POOLED, atol=1e-5, rtol=0)
    assert fit.summary().loc["Northgate", "data_weight"] == pytest.approx(0.2166, abs=5e-5)
    assert fit.pooling.centre == pytest.approx(0.13876, abs=1e-5)
    assert fit.pooling.spread == pytest.approx(0.3571, abs=1e-4)
    assert fit.pooling.worth == pytest.approx(75, abs=2)


def test_reference_detects_perturbed_hyperprior():
    fit = pmm.fit(
        halloway.table(), prior="pooled(spread=halfnormal(1.02), tails=light, size_trend=false)"
    )
    assert np.abs(fit.summary()[SUMMARY_COLUMNS].to_numpy() - EXPECTED_POOLED).max() > 1e-5


@pytest.mark.parametrize(
    ("prior", "northgate", "westfield"),
    [
        (halloway.FLAT, (0.100, 0.020, 0.222), 0.142),
        (halloway.WEAK, (0.088, 0.026, 0.175), 0.141),
        (halloway.INFORMED, (0.110, 0.068, 0.159), 0.139),
        (halloway.WRONG, (0.347, 0.279, 0.419), 0.167),
    ],
    ids=str,
)
def test_halloway_under_fixed_priors(prior, northgate, westfield):
    summary = pmm.fit(halloway.table(), prior=prior).summary()
    assert_allclose(summary.loc["Northgate", SUMMARY_COLUMNS], northgate, atol=5e-4)
    assert summary.loc["Westfield", "mean"] == pytest.approx(westfield, abs=5e-4)


@ignore_uncalibrated
def test_halloway_by_empirical_bayes():
    fit = pmm.fit(halloway.table(), prior="empirical")
    assert fit.pooling.centre == pytest.approx(0.136717, abs=1e-6)
    assert fit.pooling.worth == pytest.approx(111.506, abs=2e-3)
    assert fit.posterior.mean[0] == pytest.approx(0.12544, abs=5e-6)
    assert fit.posterior.data_weight[0] == pytest.approx(0.139, abs=5e-4)


def test_published_grid_point_reproduces_published_values():
    fit = pmm.fit(halloway.table(), prior=Beta(0.135 * 116, 0.865 * 116))
    assert round(fit.posterior.mean[0], 3) == 0.124
    assert round(fit.posterior.data_weight[0], 2) == 0.13


@ignore_uncalibrated
@pytest.mark.parametrize(("prior", "error"), [(LIGHT, 0.0268), ("empirical", 0.0251)])
def test_halloway_error_against_true_rates(prior, error):
    fit = pmm.fit(halloway.table(), prior=prior)
    assert TRUTH.error(fit.posterior.mean) == pytest.approx(error, abs=5e-5)
    assert TRUTH.error(fit.data.observed) == pytest.approx(0.0538, abs=5e-5)


def test_error_of_complete_pooling():
    # The published 0.0306 is for the raw overall rate, to which a flat prior adds 1 in 2.
    assert TRUTH.error(345 / 2443) == pytest.approx(0.0306, abs=5e-5)
    assert_allclose(pmm.fit(halloway.table(), prior="complete").posterior.mean, 346 / 2445)


def test_all_zero_groups():
    fit = pmm.fit(Rates([0] * 10, [57] * 10), prior=LIGHT)
    mean, lower, upper = fit.summary()[SUMMARY_COLUMNS].iloc[0]
    assert (mean, upper) == pytest.approx((0.0017245, 0.00602), rel=2e-3)
    assert lower == pytest.approx(0.0000058, abs=5e-8)  # the reference has two digits
    assert "the prior sets it" in fit.text
    assert "the prior sets it" not in pmm.fit(halloway.table(), prior=LIGHT).text


def test_outlier_among_all_zero_groups():
    summary = pmm.fit(Rates([30] + [0] * 9, [57] * 10), prior=LIGHT).summary()
    assert_allclose(summary[SUMMARY_COLUMNS].iloc[0], (0.508781, 0.403468, 0.613818), atol=1e-5)
    assert summary["mean"].iloc[1] == pytest.approx(0.002590, rel=2e-3)


def test_identical_groups():
    summary = pmm.fit(Rates([14] * 12, [100] * 12), prior=LIGHT).summary()
    assert_allclose(summary[SUMMARY_COLUMNS], [(0.140598, 0.119172, 0.163159)] * 12, atol=1e-5)


def test_empirical_bayes_caps_its_worth_at_the_total_trials():
    assert estimate_population(Rates([14] * 12, [100] * 12)).worth == pytest.approx(1200)


def test_no_trials_and_no_failures():
    summary = pmm.fit(Rates([0, 300], [0, 300]), prior="flat").summary()
    assert_allclose(summary["mean"], [0.5, 301 / 302])
    assert_allclose(summary["data_weight"], [0, 300 / 302])


def test_very_large_group_is_not_shrunk():
    summary = pmm.fit(Rates([10**8, 1, 2, 0], [10**9, 10, 10, 10]), prior=LIGHT).summary()
    unpooled = stats.beta(10**8, 9 * 10**8).interval(0.89)
    assert_allclose(summary[["lower", "upper"]].iloc[0], unpooled, atol=1e-8)


def test_rat_tumours(shared_data):
    groups = pmm.fit(shared_data("rat_tumours"), successes="tumours", trials="rats")
    population = estimate_population(groups.data.take(np.s_[:70]))
    assert (population.a, population.b) == pytest.approx((2.3048, 14.0797), abs=2e-4)
    last = pmm.fit(groups.data, prior=LIGHT).summary()[SUMMARY_COLUMNS].iloc[-1]
    assert_allclose(last, (0.209571, 0.103408, 0.339579), atol=1e-5)


def test_efron_and_morris(shared_data):
    table = read_table(shared_data("efron_morris"))
    held_out = table.read_counts("remaining_hits") / table.read_counts("remaining_at_bats")
    fit = pmm.fit(table, prior=LIGHT)
    assert ((fit.data.observed - held_out) ** 2).sum() == pytest.approx(0.0857, abs=5e-5)
    assert ((fit.posterior.mean - held_out) ** 2).sum() == pytest.approx(0.0266, abs=5e-5)


def test_maximum_likelihood_on_large_tables(shared_data):
    batting = estimate_population(read_dataset(shared_data("batting"), ColumnSpec()).totals)
    assert (batting.a, batting.b) == pytest.approx((16.20, 56.91), abs=5e-3)
    table = read_table(shared_data("kidney_cancer"))
    counties = Events(table.read_counts("deaths"), table.read_numbers("population"))
    kidney = estimate_population(counties)
    assert (kidney.shape, kidney.rate) == pytest.approx((15.71, 303_174), rel=5e-4)


def test_pumps_under_the_published_prior(shared_data):
    fit = pmm.fit(shared_data("pumps"), prior="pooled(shape=exponential(1), rate=gamma(0.1,1))")
    assert_allclose(fit.posterior.mean[[0, -1]], (0.0598, 1.9898), atol=5e-5)
    rule = fit.posterior.rule
    assert rule.weights @ rule.spread**-2 == pytest.approx(0.6972, abs=5e-5)
    assert rule.weights @ (rule.spread**-2 / rule.centre) == pytest.approx(0.9268, abs=5e-5)


def test_eight_schools_under_published_priors(shared_data):
    path = shared_data("eight_schools")
    pooling = pmm.fit(
        path,
        prior="pooled(centre=normal(0,5), spread=halfcauchy(5), tails=light, size_trend=false)",
    ).pooling
    # posteriordb's figures are means of 10,000 draws whose sd is 3.3.
    assert (pooling.centre, pooling.spread) == pytest.approx((4.41, 3.60), abs=0.033)
    flat = pmm.fit(
        path,
        prior="pooled(centre=normal(0,1e5), spread=halfnormal(1e5), tails=light, size_trend=false)",
    )
    assert (flat.pooling.centre, flat.pooling.spread) == pytest.approx((7.93, 6.58), abs=0.01)
    assert flat.posterior.mean[0] == pytest.approx(11.40, abs=0.005)
    shared = pmm.fit(path, prior="complete").posterior.common
    assert (shared.mean[0], shared.sd[0]) == pytest.approx((7.686, 4.072), abs=5e-4)
