"""The `laplace` engine against plain quadrature, NUTS and its own simulations."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_models as pmm
from checks import InputError
from pymc_models.inference import laplace
from pymc_models.priors.parsing import parse_prior
from tests import sample_tables


def summarize_draws(draws):
    return np.array([draws.mean(axis=0), *np.quantile(draws, [0.055, 0.945], axis=0)])


def compute_interval_errors(actual, expected):
    """The errors of the mean and the 89% bounds, as shares of the interval's width."""
    return np.abs(np.subtract(actual, expected)) / (expected[2] - expected[1])


def summarize_grid(values, weights):
    weights = weights / weights.sum()
    bounds = np.interp([0.055, 0.945], weights.cumsum() - weights / 2, values)
    return np.array([weights @ values, *bounds])


def test_thin_rare_counts_in_many_regions_match_quadrature():
    """With two groups of 3 trials a region, Laplace's method alone misjudges the spread."""
    rng, region = np.random.default_rng(0), np.repeat(np.arange(120), 2)
    successes = rng.binomial(3, special.expit(rng.normal(-3, 1.2, 120))[region])
    table = pd.DataFrame({"store": range(240), "area": region, "successes": successes, "trials": 3})
    prior = "pooled(region_spread=halfnormal(1), group_spread=lognormal(-1,0.001), tails=light)"
    draws = pmm.fit(table, region="area", prior=prior).solved.draws

    centres, spreads = np.linspace(-4.5, -1.5, 61), np.linspace(0.02, 3, 75)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    rates = special.expit(centres[:, None, None] + spreads[:, None] * nodes)
    shapes = np.exp(2) / (1 - rates), np.exp(2) / rates
    by_count = [stats.betabinom.pmf(count, 3, *shapes) for count in range(4)]
    log_posterior = stats.logistic.logpdf(centres)[:, None] + stats.halfnorm.logpdf(spreads)
    for first, second in successes.reshape(-1, 2):
        log_posterior += np.log((by_count[first] * by_count[second]) @ weights)
    posterior = special.softmax(log_posterior)
    for name, values, axis in ("mu", special.expit(centres), 1), ("region_spread", spreads, 0):
        expected = summarize_grid(values, posterior.sum(axis=axis))
        assert compute_interval_errors(summarize_draws(draws[name]), expected).max() < 0.05


@pytest.mark.parametrize("trials", [(2, 5), (2, 3000)])
def test_group_marginals_match_quadrature(trials):
    """With one region spread pinned near zero, the centre and the spread make a plane."""
    table = sample_tables.make_stores(20, 2, trials)
    prior = "pooled(region_spread=lognormal(-12,0.01), group_spread=halfnormal(1), tails=light)"
    fit = pmm.fit(table, region="area", prior=prior)

    points, spreads = np.meshgrid(np.linspace(-5, 1, 61), np.linspace(0.025, 3.975, 80))
    centres, spreads = special.expit(points).reshape(-1, 1), spreads.reshape(-1, 1)
    a, b = 1 / (spreads**2 * (1 - centres)), 1 / (spreads**2 * centres)
    successes, counts = table.successes.to_numpy(), table.trials.to_numpy()
    log_posterior = stats.betabinom.logpmf(successes, counts, a, b).sum(axis=1, keepdims=True)
    log_posterior += np.log(centres * (1 - centres)) + stats.halfnorm.logpdf(spreads)
    weights = special.softmax(log_posterior).ravel()
    groups = stats.beta(a + successes, b + counts - successes)

    widths = np.ptp(fit.bounds, axis=0)
    assert np.abs((fit.posterior.mean - weights @ groups.mean()) / widths).max() < 0.02
    for bound, level in zip(fit.bounds, (0.055, 0.945), strict=True):
        below, above = (weights @ groups.cdf(bound + shift * widths) for shift in (-0.02, 0.02))
        assert ((below < level) & (level < above)).all()
    expected_weights = weights @ (counts / (a + b + counts))
    np.testing.assert_allclose(fit.posterior.data_weight, expected_weights, atol=0.01)


def test_joint_draws_are_made_on_demand_and_agree_with_the_summaries():
    table = sample_tables.make_stores(60, 6)
    table.loc[59, "successes"] = 300
    fit = pmm.fit(table, region="area", covariates="size")
    fit.summary()
    assert "draws" not in vars(fit.solved)
    draws = fit.solved.draws
    errors = compute_interval_errors(
        summarize_draws(draws["rate"]), [fit.posterior.mean, *fit.bounds]
    )
    assert np.sqrt(np.mean(errors**2)) < 0.015
    probabilities = fit.solved.marginals.outlier_probabilities
    np.testing.assert_allclose((draws["component"] > 0).mean(axis=0), probabilities, atol=0.04)
    assert probabilities[59] > 0.5


@pytest.mark.parametrize(
    "means", [(2409, 705), (-672, -729)], ids=["far apart", "far from the prior"]
)
def test_spread_of_measurements_matches_quadrature(means):
    """The first has a local mode at a huge sd. The second has a second mode at a huge spread."""
    machine = np.repeat([0, 1], [2, 200])
    weight = np.array(means)[machine] + np.resize([1.0, -1.0], len(machine))
    prior = "pooled(centre=cauchy(100,20), spread=halfcauchy(2))"
    fit = pmm.fit({"machine": machine, "weight": weight}, measurement="weight", prior=prior)

    spreads = np.geomspace(1, 1e5, 2000)  # far above the standard errors of the means
    density = stats.halfcauchy.pdf(spreads, scale=2) * spreads
    density *= stats.norm.pdf(np.diff(means), scale=2**0.5 * spreads)
    density *= special.voigt_profile(np.mean(means) - 100, spreads / 2**0.5, 20)
    expected = summarize_grid(np.log(spreads), density)
    actual = summarize_draws(np.log(fit.solved.draws["spread"]))
    assert compute_interval_errors(actual, expected).max() < 0.04


def test_differences_far_above_the_prior_are_not_taken_for_outliers():
    estimates = [-116, 220, -74, 4, 181, 326, -225, 444, 152, -69, -4, -291]
    fit = pmm.fit(sample_tables.make_studies().assign(estimate=estimates), covariates="dose")
    assert not fit.pooling.outliers
    assert fit.pooling.spread == pytest.approx(np.std(estimates, ddof=1), rel=0.2)


def test_outlier_within_a_region_keeps_its_own_rate():
    table = sample_tables.make_stores(40, 4, trials=(200, 200))
    rates = np.where(np.arange(40) == 0, 0.25, 0.05)
    table["successes"] = np.random.default_rng(0).binomial(200, rates)
    robust, light = (
        pmm.fit(table, region="area", prior=p) for p in ("pooled", "pooled(tails=light)")
    )
    observed = table.successes[0] / 200
    assert abs(robust.posterior.mean[0] - observed) < 0.015 < observed - light.posterior.mean[0]
    assert list(robust.pooling.outliers) == ["s0"]
    assert np.ptp(robust.posterior.mean[1:]) < np.ptp(light.posterior.mean[1:]) / 2


def test_each_level_takes_its_own_prior():
    prior = "pooled(region_spread=lognormal(-4,0.01), tails=light)"
    fit = pmm.fit(sample_tables.make_stores(), region="area", prior=prior)
    spreads = {spread.name: spread.mean for spread in fit.effects["spreads"]}
    assert spreads["region"] == pytest.approx(np.exp(-4), rel=0.01)
    assert spreads["group"] > 0.3
    assert parse_prior(fit.prior.spec).region_spread == fit.prior.region_spread
    with pytest.raises(InputError, match="region_spread"):
        pmm.fit(sample_tables.make_stores(), prior=prior)


def test_same_seed_gives_the_same_fit_and_reports_its_error():
    first, second = (pmm.fit(sample_tables.make_studies(), covariates="dose") for _ in range(2))
    assert first.to_dict() == second.to_dict()
    assert first.engine == "laplace"
    assert first.solved.bound_error <= laplace.MAX_BOUND_ERROR
    assert ("Approximation error", "pass") in [finding[:2] for finding in first.findings()]


@pytest.mark.slow
def test_fit_imports_no_sampler_or_compiler():
    code = (
        "import sys, pymc_models as pmm; from tests.sample_tables import make_pumps;"
        "pmm.fit(make_pumps(3, 3), period='month').to_dict();"
        "print(sorted({'pymc', 'pytensor', 'numba', 'nutpie'} & set(sys.modules)))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[]"


@pytest.mark.slow
def test_inaccurate_run_falls_back_to_nuts(monkeypatch):
    sample = laplace.Sampler.sample
    monkeypatch.setattr(laplace.Sampler, "sample", lambda self, *_: sample(self, 50))
    fit = pmm.fit(sample_tables.make_studies(4), covariates="dose")
    assert fit.engine == "nuts"
    assert fit.solved.samples.convergence.passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options"),
    [
        (sample_tables.make_stores(12, 2, (2, 3000)), {"region": "area", "covariates": "size"}),
        (sample_tables.make_pumps(4, 4), {"period": "month"}),
        (sample_tables.make_parts(6), {"measurement": "weight", "covariates": "shift"}),
    ],
    ids=["regions", "trends", "measurements"],
)
def test_groups_match_nuts(table, options):
    actual, sampled = (pmm.fit(table, **options, engine=name) for name in ("laplace", "nuts"))
    expected = np.array([sampled.posterior.mean, *sampled.bounds])
    errors = compute_interval_errors([actual.posterior.mean, *actual.bounds], expected)
    assert np.sqrt(np.mean(errors**2)) < 0.025  # most of which is the error of NUTS


@pytest.mark.slow
@pytest.mark.parametrize("kind", sample_tables.STRUCTURES)
def test_sbc_passes(kind):
    make_table, options = sample_tables.STRUCTURES[kind]
    assert pmm.sbc("pooled", make_table(), **options, sims=50, workers=1).verdict == "pass"


@pytest.mark.slow
def test_sbc_passes_when_one_group_has_nearly_all_measurements():
    table = sample_tables.make_parts(2, (2, 2000))
    assert pmm.sbc("pooled", table, measurement="weight", sims=400, workers=1).verdict == "pass"
