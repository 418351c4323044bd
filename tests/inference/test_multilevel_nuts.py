"""The density that NUTS sees, against SciPy's. Nothing here is compiled or sampled."""

from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_models.distributions.special import compute_log_rising_factorial
from pymc_models.families.measurements import build_noise_prior
from pymc_models.inference.multilevel_nuts import MultilevelParameterization
from tests import sample_tables

SMALL_TABLES = {
    "rates": (sample_tables.make_stores(6, 2), {"region": "area", "covariates": ["size"]}),
    "events": (sample_tables.make_pumps(3, 3), {"period": "month"}),
    "measurements": (
        sample_tables.make_parts(3, (1, 6)),
        {"measurement": "weight", "covariates": ["shift"]},
    ),
    "estimates": (sample_tables.make_studies(5), {"covariates": ["dose"]}),
    "trials": (sample_tables.make_visits(3, 60), {"outcome": "bought", "covariates": ["device"]}),
}


def compile_interpreted(arguments, outputs):
    mode = pytensor.compile.Mode("py", None)
    return pytensor.function(arguments, outputs, mode=mode, on_unused_input="ignore")


def build_model(table, options, prior="pooled(tails=light)"):
    return sample_tables.build_test_model(table, prior, **options)


def compile_sampler_density(model):
    """From a point in the sampler's space to its log density and the parameters there."""
    sampled = MultilevelParameterization(model).build()
    named = sampled.replace_rvs_by_values([sampled[name] for name in model.parameter_names])
    function = compile_interpreted(sampled.value_vars, [sampled.logp(), *named])
    shapes = [variable.type.shape for variable in sampled.value_vars]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def evaluate(point):
        density, *values = function(*map(np.reshape, np.split(point, ends[:-1]), shapes))
        return density, dict(zip(model.parameter_names, values, strict=True))

    return evaluate, ends[-1]


def compute_reference_density(model, draws):
    (centre, spread), design = model.prior.outline, model.design
    total = centre.logpdf(draws["mu"])
    share = (len(design.levels) + bool(model.trends)) ** -0.5
    total += sum(spread.logpdf(draws[name] / share) for name in model.spread_priors)
    spreads = model.tails.compute_spreads(draws["spread"], model.link)[:, None]

    def mix_components(log_densities):
        levels = np.log(model.tails.weights @ np.exp(log_densities))
        return special.logsumexp(levels.sum(axis=1), b=model.tails.level_probabilities)

    for level in design.explicit_levels:
        effects = draws[level.effect_name]
        if level.name == "group":
            total += mix_components(stats.norm.logpdf(effects, 0, spreads))
        else:
            total += stats.norm.logpdf(effects, 0, draws[level.spread_name]).sum()
    if model.trends:  # these tables have three evenly spaced periods, so each duration is 1
        steps, p = np.diff(draws["trend_effect"].reshape(-1, 3)), draws["change_probability"]
        walk, change = draws["trend_spread"], np.hypot(draws["trend_spread"], draws["change_size"])
        total += np.log(
            (1 - p) * stats.norm.pdf(steps, 0, walk) + p * stats.norm.pdf(steps, 0, change)
        ).sum()
        total += stats.beta.logpdf(p, 1, 19)
        total += stats.lognorm.logpdf(draws["change_size"], 0.5, scale=spread.ppf(0.5))
    values = model.compute_expected(draws, "rows")
    if design.is_conjugate and design.cells:
        population = model.rows.population(values, draws["cell_spread"])
        return total + model.rows.compute_log_marginal(population).sum()
    if design.is_conjugate:
        marginals = model.rows.compute_log_marginal(model.rows.population(values, spreads))
        return total + mix_components(marginals)
    if not model.measurements:
        return total + model.rows.log_likelihood(values).sum()
    total += build_noise_prior(spread).logpdf(draws["noise"])
    total += stats.halfnorm.logpdf(draws["noise_spread"], scale=0.5)
    row, degrees_of_freedom = model.measurements.row_index, 2 + 0.5 / draws["noise_spread"] ** 2
    residuals = model.measurements.values - values[row]
    for group in np.unique(design.row_groups):
        own = residuals[design.row_groups[row] == group]
        scale = draws["noise"] ** 2 * np.eye(len(own))
        total += stats.multivariate_t.logpdf(own, shape=scale, df=float(degrees_of_freedom))
    return total


def measure_mismatch(model, against):
    """How far the two log densities are from differing by a constant, Jacobian included."""
    evaluate, size = compile_sampler_density(model)
    differences = []
    for point in np.random.default_rng(0).normal(size=(4, size)):
        density, draws = evaluate(point)
        ahead, behind = (
            np.array(
                [np.hstack(list(evaluate(point + step)[1].values())) for step in h * np.eye(size)]
            )
            for h in (1e-5, -1e-5)
        )
        jacobian = (ahead - behind) / 2e-5
        log_jacobian = np.linalg.slogdet(jacobian[:, jacobian.any(axis=0)])[1]  # paths start at 0
        differences.append(density - log_jacobian - compute_reference_density(against, draws))
    return np.ptp(differences)


@pytest.mark.parametrize("kind", SMALL_TABLES)
def test_sampler_density_matches_the_reference(kind):
    model = build_model(*SMALL_TABLES[kind])
    assert measure_mismatch(model, model) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        SMALL_TABLES["rates"],
        SMALL_TABLES["events"],
        (sample_tables.make_parts(5, (2, 3)), {"measurement": "weight"}),
    ],
    ids=["conjugate outliers", "trends", "normal outliers"],
)
def test_sampler_density_matches_the_reference_with_outliers_and_trends(case):
    model = build_model(*case, "pooled")
    assert model.has_outliers or model.trends
    assert measure_mismatch(model, model) < 1e-5


def test_sampler_density_matches_the_reference_with_a_bounded_centre():
    model = build_model(
        *SMALL_TABLES["rates"], "pooled(centre=uniform(0.05,0.3), spread=uniform(0,2), tails=light)"
    )
    assert measure_mismatch(model, model) < 1e-5


def test_reference_density_detects_another_prior():
    model = build_model(*SMALL_TABLES["rates"])
    other = build_model(*SMALL_TABLES["rates"], "pooled(spread=halfnormal(0.9), tails=light)")
    assert measure_mismatch(model, replace(model, prior=other.prior)) > 1e-3


@pytest.mark.parametrize(
    ("kind", "change", "factor", "shift"),
    [
        ("events", lambda t: t.assign(exposure=t.exposure / 1000), 1000, 0),
        ("measurements", lambda t: t.assign(weight=t.weight * 1e6 - 3e9), 1e6, -3e9),
        ("estimates", lambda t: t.assign(estimate=t.estimate * 100, se=t.se * 100), 100, 0),
        ("estimates", lambda t: t.assign(dose=t.dose * 1e-6 + 7), 1, 0),
    ],
)
def test_units_do_not_change_the_posterior(kind, change, factor, shift):
    table, options = SMALL_TABLES[kind]
    (before, size), (after, _) = (
        compile_sampler_density(build_model(t, options)) for t in (table, change(table))
    )
    differences = []
    for point in np.random.default_rng(0).normal(size=(4, size)):
        (old, draws), (new, changed) = before(point), after(point)
        assert (changed["mu"] - shift) / factor == pytest.approx(draws["mu"], rel=1e-6)
        differences.append(new - old)
    assert np.ptp(differences) < 1e-6


SHAPE, COUNT = pt.dscalars("shape", "count")
RISING = compile_interpreted([SHAPE, COUNT], compute_log_rising_factorial(SHAPE, COUNT, pt))


@given(st.floats(-12, 30), st.integers(0, 5000))
def test_log_rising_factorial_is_accurate_at_any_shape(power, count):
    expected = np.log(10**power + np.arange(count)).sum()
    assert RISING(10**power, count) == pytest.approx(expected, abs=1e-7, rel=1e-12)


@given(st.sampled_from(list(sample_tables.STRUCTURES)), st.integers(0, 10**6))
def test_sampler_inputs_are_finite_for_any_prior_draw(kind, seed):
    make_table, options = sample_tables.STRUCTURES[kind]
    model, rng = build_model(make_table(), options), np.random.default_rng(seed)
    simulated = model.simulate_data(model.sample_prior(rng), rng)
    inputs = MultilevelParameterization(simulated).compute_inputs()
    assert all(np.isfinite(values).all() for values in inputs.values())


@pytest.mark.parametrize("kind", SMALL_TABLES)
def test_density_without_one_group_matches_the_reference(kind):
    model = build_model(*SMALL_TABLES[kind])
    others = model.select_groups(np.arange(len(model.totals)) != 1)
    assert measure_mismatch(others, others) < 1e-5
    assert measure_mismatch(others, model) > 1e-3
