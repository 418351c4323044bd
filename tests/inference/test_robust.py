"""The default pooled model, with heavy tails and a size trend, against plain quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_models as pmm
from checks import InputError
from pymc_models.diagnostics.cross_validation import cross_validate
from pymc_models.families import population
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.inference import compression, robust_grid, robust_quadrature
from pymc_models.inference.exact import solve_exactly
from pymc_models.priors.parsing import parse_prior
from tests.inference.oracle import RobustOracle, build_midpoint_grid, compute_default_log_prior

LIGHT = "pooled(tails=light, size_trend=false)"
HALF_NORMAL_MEDIAN = stats.halfnorm.median()
RATES = Rates([1, 4, 9, 7, 22, 30], [18, 24, 70, 95, 140, 60])
EVENTS = Events([5, 1, 5, 14, 3, 19], [94.3, 15.7, 62.9, 126, 5.24, 131.4])
SPARSE_EVENTS = Events([0, 0, 0, 1, 0, 2, 1, 9, 3, 5], [1.5, 3, 4, 7, 12, 30, 60, 90, 200, 400])
ESTIMATES = Estimates([0.3, -1.1, 0.8, 0.1, -0.4, 6.0], [1.0, 0.8, 1.2, 0.5, 1.0, 1.0])
SLOPES = np.linspace(-2, 2, 21)

CASES = {
    "rates": (RATES, "pooled"),
    "events": (EVENTS, "pooled(centre=halfcauchy(1))"),
    "sparse events": (SPARSE_EVENTS, "pooled(centre=lognormal(-3,1))"),
    "estimates": (ESTIMATES, "pooled(centre=normal(0,5), spread=halfnormal(1))"),
}


def build_oracle(case):
    data, spreads = CASES[case][0], build_midpoint_grid(4.5, 45)
    log_centre_prior, centres, slopes = {
        "rates": (np.zeros_like, np.linspace(-4.5, 3, 76), SLOPES),
        "events": (stats.halfcauchy.logpdf, np.linspace(-5, 4, 91), SLOPES),
        "sparse events": (
            stats.lognorm(1, 0, np.exp(-3)).logpdf,
            np.linspace(-7, 1, 81),
            np.linspace(-2, 2, 41),
        ),
        "estimates": (stats.norm(0, 5).logpdf, np.linspace(-7, 8, 301), ()),
    }[case]

    def compute_log_prior(mu, spread):
        return log_centre_prior(mu) + compute_default_log_prior(mu, spread)

    return RobustOracle(data, compute_log_prior, centres, spreads, HALF_NORMAL_MEDIAN, slopes)


def simulate_rates(count, spread, slope=0.0, seed=0):
    rng = np.random.default_rng(seed)
    log_sizes = rng.uniform(np.log(20), np.log(1000), count)
    rates = special.expit(-2 + slope * (log_sizes - 5) + rng.normal(0, spread, count))
    trials = np.exp(log_sizes).astype(int)
    return Rates(rng.binomial(trials, rates), trials)


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * (c != "estimates")) for c in CASES]
)
def test_fit_matches_plain_quadrature(case):
    oracle, fit = build_oracle(case), pmm.fit(CASES[case][0], prior=CASES[case][1])
    assert oracle.measure_error(fit.posterior.mean, fit.bounds) < 1e-3
    assert_allclose(fit.posterior.outlier_probability, oracle.outlier_probability, atol=1e-3)
    assert (fit.pooling.p_size_trend or 0) == pytest.approx(oracle.p_trend, abs=1e-3)
    assert fit.pooling.spread == pytest.approx(oracle.spread_mean, rel=5e-3)
    assert_allclose(cross_validate(fit).compute_log_scores(), oracle.held_out_scores, atol=0.02)


def test_oracle_detects_a_perturbed_mixture(monkeypatch):
    monkeypatch.setattr("pymc_models.priors.population._MIN_SPREAD_RATIO", 0.25)
    fit = pmm.fit(ESTIMATES, prior=CASES["estimates"][1])
    assert build_oracle("estimates").measure_error(fit.posterior.mean, fit.bounds) > 1e-3


@pytest.mark.parametrize(
    ("spread", "slope"),
    [(0.3, 0), (0.3, -0.3), pytest.param(0, 0, marks=pytest.mark.slow)],
    ids=["heterogeneous", "trend", "identical"],
)
def test_compression_of_many_groups_matches_the_uncompressed_fit(spread, slope, monkeypatch):
    data, subset = simulate_rates(1500, spread, slope), np.arange(0, 1500, 25)
    actual = solve_exactly(pmm.Pooled(), data)
    monkeypatch.setattr(compression, "_MAX_UNCOMPRESSED_COUNT", np.inf)
    monkeypatch.setattr(robust_quadrature, "_MAX_UNCOMPRESSED_SIZE", np.inf)
    expected = solve_exactly(pmm.Pooled(), data)
    assert actual.node_count < expected.node_count / 2
    summaries = (
        each.quadrature.group_rule.summarize(data.take(subset)) for each in (actual, expected)
    )
    assert robust_quadrature.measure_error(*summaries) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_merging_components_keeps_the_bounds_of_skewed_groups(seed):
    rng = np.random.default_rng(seed)
    exposure = np.geomspace(3, 300, 40)
    data = Events(rng.poisson(0.01 * exposure * rng.lognormal(0, 1, 40)), exposure)
    rule, thin = solve_exactly(pmm.Pooled(), data).quadrature.rule, data.take(np.s_[:5])
    responsibilities, components = rule.update_components(thin)
    weights = responsibilities * rule.weights[:, None, None]
    lower, upper, _ = rule.summarize(thin)
    cdf, pdf = (
        (weights * function(upper, components.shape, scale=1 / components.rate)).sum(axis=(0, 1))
        for function in (stats.gamma.cdf, stats.gamma.pdf)
    )
    assert np.max(np.abs(cdf - 0.945) / pdf / (upper - lower)) < 1e-3


def test_error_estimate_refines_a_coarse_grid(monkeypatch):
    expected = solve_exactly(pmm.Pooled(), ESTIMATES)
    build_grid = robust_grid._build_grid
    monkeypatch.setattr(robust_grid, "_build_grid", lambda *a: build_grid(*a[:3], 1.6 * a[3]))
    hyperposterior = expected.quadrature.grids[0].hyperposterior
    profiles = [grid.profile for grid in expected.quadrature.grids]
    coarse = robust_quadrature.RobustRule.from_grids(
        robust_grid.build_grids(hyperposterior, profiles, 1), 1
    )
    refined = solve_exactly(pmm.Pooled(), ESTIMATES).quadrature.rule
    summary = expected.quadrature.rule.summarize(ESTIMATES)
    assert robust_quadrature.measure_error(coarse.summarize(ESTIMATES), summary) > 5e-3
    assert robust_quadrature.measure_error(refined.summarize(ESTIMATES), summary) < 2e-3


@pytest.mark.parametrize("data", [RATES, EVENTS, ESTIMATES, Rates([0] * 8, [20, 57] * 4)])
def test_draws_match_posterior_quantiles(data):
    posterior, levels = solve_exactly(pmm.Pooled(), data), np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    draws = posterior.draw(20_000, np.random.default_rng(0))
    below = (draws[data.quantity][:, None] <= posterior.quantiles(levels)).mean(axis=0)
    assert (np.abs(below.T - levels) < 4.5 * np.sqrt(levels * (1 - levels) / 20_000)).all()
    assert len(np.unique(draws["mu"])) == len(np.unique(draws["spread"])) == 20_000


@pytest.mark.parametrize("prior", ["pooled", LIGHT])
@pytest.mark.parametrize("data", [RATES, EVENTS, ESTIMATES])
def test_draws_of_groups_alone_keep_their_joint_distribution(data, prior):
    posterior, rng = solve_exactly(parse_prior(prior), data), np.random.default_rng(0)
    actual, expected = (
        draw(20_000, rng)[data.quantity] for draw in (posterior.draw_groups, posterior.draw)
    )
    contrasts = (each - each.mean(axis=1, keepdims=True) for each in (actual, expected))
    assert stats.ks_2samp(*contrasts).pvalue.min() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("case", ["rates", "estimates"])
def test_nuts_matches_the_exact_engine(case):
    data, prior = CASES[case]
    exact, nuts = (pmm.fit(data, prior=prior, engine=engine) for engine in ("exact", "nuts"))
    assert_allclose(
        (nuts.posterior.mean - exact.posterior.mean) / np.ptp(exact.bounds, axis=0), 0, atol=0.03
    )
    assert_allclose(nuts.posterior.data_weight, exact.posterior.data_weight, atol=0.02)
    assert (nuts.pooling.p_size_trend or 0) == pytest.approx(
        exact.pooling.p_size_trend or 0, abs=0.04
    )
    assert nuts.pooling.outliers == pytest.approx(exact.pooling.outliers, abs=0.04)


@pytest.mark.slow
def test_pymc_density_matches_the_stated_model():
    model = pmm.fit(RATES).to_pymc()
    rates, n = np.array([0.1, 0.2, 0.15, 0.1, 0.12, 0.5]), RATES.trials
    point = {
        "mu_interval__": special.logit(0.15), "spread_log__": np.log(0.3), "has_trend": 1,
        "slope_if_trend": -0.2, "tail_level": 4, "rate_logodds__": special.logit(rates),
    }  # fmt: skip
    centres = special.expit(special.logit(0.15) - 0.2 * (np.log(n) - np.log(n).mean()))
    excess = (np.array([[1], [5], [25], [625]]) ** 2 - 1) * (0.09 + (0.2 * HALF_NORMAL_MEDIAN) ** 2)
    variance = 0.09 + excess / (1 + excess / [[16], [16], [16], [256]])
    densities = stats.beta.pdf(rates, 1 / (variance * (1 - centres)), 1 / (variance * centres))
    expected = np.log([0.9, 0.055, 0.038, 0.007] @ densities).sum() + np.log(0.2 * 0.25)
    expected += stats.halfnorm.logpdf(0.3) + stats.norm.logpdf(-0.2, 0, 0.5)
    expected += stats.binom.logpmf(RATES.successes, n, rates).sum()
    assert model.compile_logp(jacobian=False)(point) == pytest.approx(expected)


def test_outlier_is_named_and_not_shrunk():
    rng = np.random.default_rng(0)
    trials = np.append(100, rng.integers(50, 500, 199))
    data = Rates(np.append(25, rng.binomial(trials[1:], 0.05)), trials)
    fit, light = pmm.fit(data), pmm.fit(data, prior=LIGHT)
    assert fit.posterior.mean[0] > 0.21 > 0.1 > light.posterior.mean[0]
    assert fit.posterior.data_weight[0] > 0.85
    assert next(iter(fit.pooling.outliers.items())) == ("1", pytest.approx(1, abs=1e-3))
    assert "group 1 (with an over 99.99 percent probability)" in fit.text
    assert "group 1 (with" in pmm.check(fit, ["pooled"]).text
    assert "hospital 1 (with" in pmm.fit(data, group_name="hospital").pooling.text
    assert light.pooling.outliers is None


@pytest.mark.parametrize("group_count", [12, 100])
@pytest.mark.parametrize("family", ["rates", "events", "estimates"])
def test_gross_outlier_leaves_the_other_intervals_alone(family, group_count):
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(2500), np.log(25_000), group_count)).astype(int)
    typical, gross = {
        "rates": (Rates(rng.binomial(sizes, 0.001), sizes), 0.1 * sizes[0]),
        "events": (Events(rng.poisson(sizes * 0.001), sizes * 1.0), sizes[0]),
        "estimates": (Estimates(rng.normal(0, 1.05, group_count), np.ones(group_count)), 100),
    }[family]
    outcome = typical.outcome.copy()
    outcome[0] = gross
    posterior = solve_exactly(pmm.Pooled(), data := typical.from_arrays(outcome, typical.design))
    others = solve_exactly(pmm.Pooled(), typical.take(np.s_[1:]))
    ratios = np.ptp(posterior.interval(), axis=0)[1:] / np.ptp(others.interval(), axis=0)
    assert np.median(ratios) < 1.2  # 1.5 to 4 without the widest component
    assert posterior.mean[0] == pytest.approx(data.observed[0], rel=0.01)


def test_text_attributes_strong_shrinkage_to_the_prior():
    text = pmm.fit(Rates([9] + [25] * 40, [60] + [500] * 40), prior=LIGHT).paragraph("1")
    assert "Its own data would set it apart" in text
    assert "data cannot" not in text


def test_size_trend_is_recovered_and_disclosed():
    fit = pmm.fit(simulate_rates(80, 0.15, slope=-0.35))
    assert fit.pooling.p_size_trend > 0.999
    assert fit.pooling.size_slope == pytest.approx(-0.35, abs=0.08)
    assert "Size was used" in fit.text
    assert not [finding for finding in fit.checks if finding.outcome == "warn"]
    assert "Size was used" not in pmm.fit(simulate_rates(80, 0.15)).text


def test_randomised_arms_have_no_size_trend():
    data = simulate_rates(8, 0.05, slope=-0.5)
    arms = dict(
        zip(
            "ABCDEFGH", zip(data.successes.tolist(), data.trials.tolist(), strict=True), strict=True
        )
    )
    actual = pmm.decide(arms, prior="pooled").summary()["mean"]
    expected = pmm.fit(data, prior="pooled(size_trend=false)").posterior.mean
    assert_allclose(actual, expected, atol=2e-3)
    assert np.abs(pmm.fit(data).posterior.mean - expected).max() > 0.02


def test_fewer_than_five_groups_have_one_population():
    data = RATES.take(np.s_[2:])
    assert pmm.fit(data).summary().equals(pmm.fit(data, prior=LIGHT).summary())


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_results_do_not_depend_on_the_unit(unit):
    rescaled = replace(EVENTS, exposure=EVENTS.exposure / unit)
    assert_allclose(pmm.fit(rescaled).bounds / unit, pmm.fit(EVENTS).bounds, rtol=5e-3)
    rescaled = Estimates(ESTIMATES.estimate * unit, ESTIMATES.se * unit)
    assert_allclose(pmm.fit(rescaled).bounds / unit, pmm.fit(ESTIMATES).bounds, atol=5e-3)


def test_prior_draws_have_the_stated_frequencies():
    prior = RATES.resolve_prior_defaults(pmm.Pooled())
    shape = population.PopulationShape.from_design(prior, RATES)
    draws = shape.draw_hyperparameters(prior, 50_000, np.random.default_rng(0))
    assert_allclose(np.bincount(draws.level) / 50_000, RobustOracle.LEVEL_PROBABILITIES, atol=0.01)
    assert (draws.slope != 0).mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    "spec", [LIGHT, "pooled(tails=light)", "pooled(spread=halfnormal(2), size_trend=false)"]
)
def test_options_round_trip_through_the_spec(spec):
    assert parse_prior(spec).spec == spec


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pooled(tails=heavy)", "learnt"),
        ("pooled(size_trend=maybe)", "true or false"),
        ("pooled(tails=3)", "light"),
    ],
)
def test_invalid_option_lists_the_valid_values(spec, message):
    with pytest.raises(InputError, match=message):
        parse_prior(spec)


@st.composite
def generate_rates(draw):
    trials = draw(st.lists(st.integers(0, 50) | st.integers(0, 10**7), min_size=5, max_size=8))
    return Rates([draw(st.integers(0, n)) for n in trials], trials)


@settings(max_examples=8, deadline=None)
@given(generate_rates())
def test_swapping_successes_and_failures_reflects_posterior(data):
    posterior = solve_exactly(pmm.Pooled(), data)
    mirrored = solve_exactly(pmm.Pooled(), Rates(data.failures, data.trials))
    lower, upper = bounds = posterior.interval()
    assert ((lower >= 0) & (lower <= upper) & (upper <= 1)).all()
    assert ((posterior.data_weight >= 0) & (posterior.data_weight <= 1 + 1e-9)).all()
    assert (np.abs(bounds[::-1] - 1 + mirrored.interval()) <= 2e-3 * (upper - lower) + 1e-12).all()
