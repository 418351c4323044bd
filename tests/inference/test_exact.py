"""The exact engine against plain quadrature, and properties that hold for any data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from checks import InputError
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_dataset
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.families.population import PopulationShape
from pymc_models.inference import exact, quadrature
from pymc_models.priors.parsing import parse_prior
from tests.inference.oracle import Oracle, build_midpoint_grid, compute_default_log_prior

HALLOWAY = read_dataset(halloway.table(), ColumnSpec()).totals
RATES = Rates([1, 4, 9], [18, 24, 40])
EVENTS = Events([5, 1, 0, 14], [94.3, 15.7, 6.0, 126])
ESTIMATES = Estimates([28.0, 8, -3, 7], [15.0, 10, 16, 11])


def solve_posterior(data, prior="pooled"):
    return exact.solve_exactly(parse_prior(prior), data, PopulationShape())  # one population


ORACLE_CASES = {
    "one trial each": (
        Rates([0, 1, 1, 0, 0], [1] * 5),
        "pooled",
        compute_default_log_prior,
        (-9, 9, 500),
        6,
    ),
    "a single group": (Rates([3], [20]), "pooled", compute_default_log_prior, (-11, 9, 900), 6),
    "no trials": (
        Rates([0, 4, 9], [0, 24, 40]),
        "pooled",
        compute_default_log_prior,
        (-9, 7, 800),
        6,
    ),
    "rates near 1e-3": (
        Rates([1, 3, 0], [2000] * 3),
        "pooled",
        compute_default_log_prior,
        (-13, 5, 700),
        6,
    ),
    "custom hyperpriors": (
        RATES,
        "pooled(centre=beta(2,14), spread=lognormal(-1,0.4))",
        lambda mu, s: stats.beta.logpdf(mu, 2, 14) + stats.lognorm.logpdf(s, 0.4, scale=np.e**-1),
        (-6, 2, 150),
        3,
    ),
    "events": (
        EVENTS,
        "pooled(centre=halfcauchy(1))",
        lambda mu, s: stats.halfcauchy.logpdf(mu) + stats.halfnorm.logpdf(s),
        (-8, 10, 900),
        6,
    ),
    "estimates": (
        ESTIMATES,
        "pooled(centre=normal(0,20), spread=halfnormal(10))",
        lambda mu, s: stats.norm.logpdf(mu, 0, 20) + stats.halfnorm.logpdf(s, scale=10),
        (-80, 90, 700),
        60,
    ),
}


@pytest.mark.parametrize("case", ORACLE_CASES)
def test_posterior_matches_plain_quadrature(case):
    data, prior, log_prior, centre_grid, max_spread = ORACLE_CASES[case]
    oracle = Oracle(
        data, log_prior, np.linspace(*centre_grid), build_midpoint_grid(max_spread, 110)
    )
    posterior = solve_posterior(data, prior)
    lower, upper = posterior.interval()
    assert_allclose((posterior.mean - oracle.mean()) / (upper - lower), 0, atol=5e-5)
    assert_allclose(oracle.cdf(lower), 0.055, atol=2e-5)
    assert_allclose(oracle.cdf(upper), 0.945, atol=2e-5)


def test_tiny_rates_match_the_poisson_limit():
    counts, size = [1, 3, 0, 2], [10**6] * 4
    # Where rates are tiny, a Beta is a Gamma; both priors on the centre are flat there.
    prior = "pooled(centre=uniform(0,0.0001))"
    rates, events = (
        solve_posterior(Rates(counts, size), prior),
        solve_posterior(Events(counts, size), prior),
    )
    assert_allclose(rates.mean, events.mean, rtol=2e-3)
    assert_allclose(rates.interval(), events.interval(), rtol=2e-3)


def test_hdi_has_requested_mass_and_equal_density_at_bounds():
    oracle = Oracle(
        RATES, compute_default_log_prior, np.linspace(-9, 7, 600), build_midpoint_grid(6, 100)
    )
    lower, upper = solve_posterior(RATES).interval(0.8, "hdi")
    assert_allclose(oracle.cdf(upper) - oracle.cdf(lower), 0.8, atol=2e-5)
    assert_allclose(oracle.pdf(lower), oracle.pdf(upper), rtol=2e-3)


@pytest.mark.parametrize(("successes", "trials"), [(0, 20), (1, 18), (20, 20), (500, 10**6)])
def test_hdi_under_fixed_prior_matches_scipy(successes, trials):
    beta = stats.beta(1 + successes, 1 + trials - successes)
    below = optimize.minimize_scalar(
        lambda p: beta.ppf(p + 0.89) - beta.ppf(p), bounds=(0, 0.11), options={"xatol": 1e-12}
    ).x
    actual = solve_posterior(Rates([successes], [trials]), "flat").interval(0.89, "hdi")[:, 0]
    assert_allclose(actual, beta.ppf([below, below + 0.89]), atol=1e-5 * beta.std())


@pytest.mark.parametrize("kappa", [30, 1e9], ids=["heterogeneous groups", "identical groups"])
def test_gauss_rule_matches_dense_rule_with_fewer_nodes(kappa):
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 3000, 10_000)
    data = Rates(rng.binomial(trials, rng.beta(0.2 * kappa, 0.8 * kappa, len(trials))), trials)
    posterior, subset = solve_posterior(data), np.s_[::500]
    dense = quadrature._build_trapezoid_rule(posterior.profile, 2, 1e-8).build_mixture(
        data.take(subset)
    )
    assert posterior.node_count < len(dense.weights) / 10
    assert_allclose(posterior.mean[subset], dense.mean, atol=1e-6)
    bounds = dense.quantiles(np.array([[0.055], [0.945]]))
    assert_allclose(posterior.interval()[:, subset], bounds, atol=1e-5)


def test_error_estimate_refines_coarse_rule(monkeypatch):
    expected = solve_posterior(HALLOWAY).interval()
    build_trapezoid_rule = quadrature._build_trapezoid_rule
    monkeypatch.setattr(
        quadrature,
        "_build_trapezoid_rule",
        lambda profile, refinement, tolerance: build_trapezoid_rule(
            profile, refinement / 4, tolerance
        ),
    )
    coarse = quadrature._build_trapezoid_rule(
        solve_posterior(HALLOWAY).profile, 1, 3e-6
    ).build_mixture(HALLOWAY)
    assert np.abs(coarse.quantiles(np.array([[0.055], [0.945]])) - expected).max() > 1e-3
    assert_allclose(solve_posterior(HALLOWAY).interval(), expected, atol=1e-5)


def test_exceeding_max_node_count_raises(monkeypatch):
    monkeypatch.setattr(quadrature, "_MAX_NODE_COUNT", 50)
    with pytest.raises(InputError, match="could not reach its accuracy"):
        solve_posterior(HALLOWAY).interval()


@pytest.mark.parametrize("data", [HALLOWAY, Rates([0] * 10, [57] * 10), EVENTS, ESTIMATES])
def test_draws_match_posterior_quantiles(data):
    posterior = solve_posterior(data)
    draws = posterior.draw(5000, np.random.default_rng(0))
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    below = (draws[data.quantity][:, None] <= posterior.quantiles(levels)).mean(axis=0)
    errors = np.sqrt(levels * (1 - levels) / 5000)
    assert (np.abs(below.T - levels) < 4.5 * errors).all()
    rule = quadrature.build_coarse_rule(posterior.profile)
    logs = np.log(draws["spread"])
    assert abs(logs.mean() - rule.weights @ np.log(rule.spread)) < 4.5 * logs.std() / 5000**0.5


def test_draws_of_a_sharply_peaked_centre_match_plain_quadrature():
    posterior = exact.solve_exactly(parse_prior("pooled"), Estimates([0, 2e5], [1.0, 1.0]))
    draws = posterior.draw(4000, np.random.default_rng(0))["mu"]
    mu, spread = 1000 * np.sinh(np.linspace(-12, 12, 2001)), np.geomspace(1e3, 1e9, 200)[:, None]
    prior = stats.cauchy.pdf(mu, 0, 1000) * np.hypot(mu, 1000) * stats.halfcauchy.pdf(spread)
    mass = prior * spread * stats.norm.pdf(0, mu, spread) * stats.norm.pdf(2e5, mu, spread)
    cdf = mass.sum(axis=0).cumsum() / mass.sum()
    assert stats.kstest(draws, lambda value: np.interp(value, mu, cdf)).pvalue > 0.001


def test_second_mode_is_found_under_prior_data_conflict():
    far = Estimates(1e6 + np.array([300.0, -250, 40, -90]), np.full(4, 0.01))
    rule = quadrature.build_coarse_rule(solve_posterior(far).profile)
    assert rule.weights @ rule.centre == pytest.approx(1e6, abs=5)


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_results_do_not_depend_on_the_unit(unit):
    events = solve_posterior(replace(EVENTS, exposure=EVENTS.exposure / unit))
    assert_allclose(events.interval() / unit, solve_posterior(EVENTS).interval(), rtol=1e-4)
    estimates = solve_posterior(Estimates(ESTIMATES.estimate * unit, ESTIMATES.se * unit))
    assert_allclose(estimates.interval() / unit, solve_posterior(ESTIMATES).interval(), atol=1e-3)


def test_zero_events_give_mean_near_inverse_total_exposure():
    assert solve_posterior(Events([0] * 10, [2.0] * 10)).mean[0] == pytest.approx(1 / 20, rel=0.05)


@pytest.mark.parametrize("data", [Rates.create_empty(), EVENTS])
def test_pooled_prior_predictive_matches_simulation(data):
    prior, rng = data.resolve_prior_defaults(parse_prior("pooled")), np.random.default_rng(0)
    simulated = data.population(*prior.draw(rng, 200_000)).draw(rng)
    levels = np.array([0.05, 0.3, 0.6, 0.95])
    below = (simulated[:, None] <= exact.compute_prior_predictive(prior, data).ppf(levels)).mean(
        axis=0
    )
    assert_allclose(below, levels, atol=0.006)


@st.composite
def generate_rates(draw):
    trials = draw(st.lists(st.integers(0, 50) | st.integers(0, 10**7), min_size=1, max_size=6))
    return Rates([draw(st.integers(0, n)) for n in trials], trials)


@settings(max_examples=30)
@given(generate_rates())
def test_swapping_successes_and_failures_reflects_posterior(data):
    posterior, mirrored = solve_posterior(data), solve_posterior(Rates(data.failures, data.trials))
    lower, upper = posterior.interval()
    assert ((lower >= 0) & (lower <= upper) & (upper <= 1)).all()
    assert ((posterior.data_weight >= 0) & (posterior.data_weight <= 1)).all()
    assert_allclose(posterior.mean, 1 - mirrored.mean, atol=1e-5)
    assert_allclose([upper, lower], 1 - mirrored.interval(), atol=2e-5)
