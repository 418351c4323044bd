"""The censored likelihood and its posteriors, against SciPy's CDFs and plain quadrature."""

import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import pymc_models as pmm
from pymc_models.distributions import Beta, Gamma
from pymc_models.families.binomial import Rates
from pymc_models.families.censored import censor_counts
from pymc_models.families.poisson import Events

LOWER, UPPER = np.array([0, 7, 1, 10, 0, 0]), np.array([4, 7, 4, 14, 0, 4])
SIZES = np.array([40, 50, 30, 200, 20, 3])
FAMILIES = [
    (Rates, Beta(2.0, 30.0), stats.beta(2, 30)),
    (Events, Gamma(2.0, 30.0), stats.gamma(2, scale=1 / 30)),
]
GRID = (np.arange(4000) + 0.5) / 4000


def compute_probability(family, value, lower=LOWER, upper=UPPER, sizes=SIZES):
    counts = stats.binom(sizes, value) if family is Rates else stats.poisson(sizes * value)
    return counts.cdf(upper) - counts.cdf(lower - 1)


def summarize_density(density):
    """The mean and the 89% interval of each column of `density`, which is on `GRID`."""
    weights = density / density.sum(axis=0)
    bounds = [np.interp([0.055, 0.945], w.cumsum() - w / 2, GRID) for w in weights.T]
    return np.vstack([GRID @ weights, np.transpose(bounds)])


def measure_error(fit, expected):
    """The largest errors in a mean and in a bound, as shares of the interval's width."""
    errors = np.abs([fit.posterior.mean, *fit.bounds] - expected) / (expected[2] - expected[1])
    return errors[0].max(), errors[1:].max()


def build_table(counts, sizes, limit=5, **columns):
    cells = [f"<{limit}" if count < limit else str(count) for count in counts]
    labels = [f"group {index}" for index in range(len(cells))]
    return {"group": labels, "successes": cells, "trials": sizes, **columns}


@pytest.mark.parametrize(("family", "prior", "reference"), FAMILIES)
def test_likelihood_and_update_match_quadrature(family, prior, reference):
    data = pickle.loads(pickle.dumps(censor_counts(family(LOWER, SIZES), UPPER)))
    values = np.array([[0.02], [0.1]])
    expected = np.log(compute_probability(family, values))
    np.testing.assert_allclose(data.log_likelihood(values), expected, atol=1e-8)
    np.testing.assert_allclose(
        data.take(np.s_[:, None]).log_likelihood(values.T), expected.T, atol=1e-8
    )

    points = prior.link.apply_link(values)
    below, middle, above = (data.compute_link_log_likelihood(points + h) for h in (-1e-3, 0, 1e-3))
    derivatives = [(above - below) / 2e-3, (2 * middle - above - below) / 1e-6]
    np.testing.assert_allclose(middle, expected, atol=1e-8)
    np.testing.assert_allclose(data.compute_link_derivatives(points), derivatives, atol=1e-4)

    def integrate_power(power):
        def integrand(x):
            return x**power * reference.pdf(x) * compute_probability(family, x)

        return integrate.fixed_quad(lambda x: integrand(x[:, None]).T, 0, 1, n=200)[0]

    mass, first, second = map(integrate_power, range(3))
    np.testing.assert_allclose(data.compute_log_marginal(prior), np.log(mass), atol=1e-6)
    np.testing.assert_allclose(data.log_evidence(prior), np.log(mass).sum(), atol=1e-6)
    np.testing.assert_allclose(data.update(prior).mean, first / mass, rtol=1e-5)
    variance = second / mass - (first / mass) ** 2
    np.testing.assert_allclose(data.update(prior).sd ** 2, variance, rtol=1e-4)


@pytest.mark.parametrize("family", [Rates, Events])
def test_aggregate_keeps_the_product_of_the_rows_likelihoods(family):
    index, values = np.array([0, 0, 0, 1, 2, 1]), np.array([[0.01], [0.05], [0.2]])
    totals = censor_counts(family(LOWER, SIZES), UPPER).aggregate(index)
    expected = np.log(compute_probability(family, values)) @ np.eye(3)[index]
    actual = totals.log_likelihood(values)
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=1e-6)
    assert totals.reported_arrays[next(iter(totals.arrays))].tolist() == ["8 to 15", "10 to 18", 0]


@pytest.mark.parametrize("prior", ["flat", "complete"])
def test_unpooled_and_complete_fits_match_quadrature(prior):
    sizes = np.tile([40, 25, 90, 60], 60)  # too many censored counts to convolve
    counts = np.random.default_rng(0).binomial(sizes, 0.05)
    lower, upper = np.where(counts < 5, 0, counts), np.where(counts < 5, 4, counts)
    density = compute_probability(Rates, GRID[:, None], lower, upper, sizes).clip(1e-300)
    if prior == "complete":
        density = special.softmax(np.log(density).sum(axis=1))[:, None]
    fit = pmm.fit(build_table(counts, sizes), prior=prior)
    assert max(measure_error(fit, summarize_density(density))) < 0.005
    np.testing.assert_allclose(fit.draws().mean(axis=0), fit.posterior.mean, rtol=0.05)


def test_pooled_fit_matches_quadrature():
    counts, sizes = (
        np.array([0, 2, 9, 1, 14, 6, 3, 4]),
        np.array([15, 60, 90, 300, 120, 50, 30, 80]),
    )
    lower, upper = np.where(counts < 5, 0, counts), np.where(counts < 5, 4, counts)
    likelihood = compute_probability(Rates, GRID[:, None], lower, upper, sizes)
    centres, spreads = np.meshgrid(np.linspace(0.005, 0.3, 40), np.linspace(0.03, 2, 30))
    hyperprior = (stats.beta(4, 60).pdf(centres) * stats.halfnorm(scale=0.5).pdf(spreads)).ravel()
    shapes = (1 / (spreads**2 * each).reshape(-1, 1) for each in (1 - centres, centres))
    populations = np.diff(special.betainc(*shapes, np.linspace(0, 1, len(GRID) + 1)))
    marginals = populations @ likelihood
    held_out = (hyperprior * marginals.prod(axis=1))[:, None] / marginals.clip(1e-300)
    expected = summarize_density(likelihood * (populations.T @ held_out))

    prior = "pooled(centre=beta(4,60), spread=halfnormal(0.5), tails=light, size_trend=false)"
    mean_error, bound_error = measure_error(
        pmm.fit(build_table(counts, sizes), prior=prior), expected
    )
    assert mean_error < 0.005
    assert bound_error < 0.025  # the documented error of matching two moments
    midpoints = build_table(np.where(counts < 5, 2, counts), sizes, limit=0)
    assert measure_error(pmm.fit(midpoints, prior=prior), expected)[0] > 0.05


def test_lift_fit_matches_quadrature():
    table = {"group": ["control", "new"], "successes": ["<5", "6"], "trials": [50, 100]}
    points = special.logit(GRID[::4])
    lift_density = stats.norm(0, 0.5).pdf(points - points[:, None]) / (GRID * (1 - GRID))[::4]
    control, new = stats.binom(50, GRID).cdf(4), stats.binom(100, GRID).pmf(6)
    joint = control[::4, None] * lift_density * new[::4]
    density = np.column_stack([np.interp(GRID, GRID[::4], joint.sum(axis)) for axis in (1, 0)])
    fit = pmm.fit(table, prior="sceptical(0.5)")
    assert max(measure_error(fit, summarize_density(density))) < 0.015


def test_censoring_removes_the_upward_bias_of_dropping_small_counts():
    rng = np.random.default_rng(0)
    sizes, rates = rng.integers(20, 200, 400), rng.beta(8, 192, 400)
    counts = rng.binomial(sizes, rates)
    fit = pmm.fit(build_table(counts, sizes))
    dropped = pmm.fit(build_table(counts[counts >= 5], sizes[counts >= 5]))
    assert fit.population.centre.lower < 0.04 < fit.population.centre.upper
    assert dropped.population.centre.lower > 0.05
    is_covered = (fit.bounds[0] < rates) & (rates < fit.bounds[1])
    assert 0.83 < is_covered[counts < 5].mean() < 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"region": "area", "prior": "pooled(tails=light)"},
        {"group": "pair", "covariates": "x", "prior": "pooled(tails=light)"},
        {"group": "pair", "arm": "arm"},
    ],
)
def test_default_engine_matches_nuts(options):
    rng = np.random.default_rng(0)
    sizes = rng.integers(30, 150, 24)
    table = build_table(
        rng.binomial(sizes, rng.beta(10, 190, 24)), sizes, area=list("abcd") * 6,
        pair=np.arange(24) // 2, arm=["control", "new"] * 12, x=rng.normal(size=24),
    )  # fmt: skip
    options = {"group": "group"} | options
    sampled = pmm.fit(table, engine="nuts", **options)
    expected = np.array([sampled.posterior.mean, *sampled.bounds])
    mean_error, bound_error = measure_error(pmm.fit(table, **options), expected)
    assert mean_error < 0.04
    assert bound_error < 0.1
