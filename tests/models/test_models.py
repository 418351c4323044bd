"""Each model's methods against its own PyMC model, and against plain Monte Carlo."""

import numpy as np
import pytensor
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special

from tests.sample_tables import (
    build_test_model,
    make_parts,
    make_pumps,
    make_shop,
    make_stores,
    make_studies,
    make_visits,
)

STORES, SHOP = make_stores(4, 2, trials=(5, 40)), make_shop(4, 20)
VISITS = make_visits(3, 40).assign(month=np.arange(40) % 2)
RATE_PRIOR = "pooled(centre=beta(4,12), spread=lognormal(-0.7,0.2))"
MEAN_PRIOR = "pooled(centre=normal(100,1), spread=lognormal(0.7,0.2))"
CASES = {
    "informed": (STORES, {"prior": "beta(2,14)"}),
    "complete": (STORES, {"prior": "complete(beta(2,14))"}),
    "pooled": (STORES, {"prior": RATE_PRIOR}),
    "pooled gamma": (make_pumps(3, 1), {"prior": "pooled(shape=gamma(9,3), rate=gamma(20,1))"}),
    "lift": (STORES, {"prior": "sceptical(studentt(3,0,0.3))"}),
    "regions": (STORES, {"prior": RATE_PRIOR, "region": "area", "covariates": "size"}),
    "outliers": (make_stores(6, 2, trials=(5, 40)), {"prior": RATE_PRIOR, "region": "area"}),
    "outliers with row covariates": (
        make_visits(5, 40),
        {"prior": RATE_PRIOR, "outcome": "bought", "covariates": "device"},
    ),
    "estimates": (make_studies(4), {"prior": MEAN_PRIOR.replace("100", "3"), "covariates": "dose"}),
    "periods": (make_pumps(3, 3, hours=(2, 20)), {"prior": RATE_PRIOR, "period": "month"}),
    "row covariates": (VISITS, {"prior": RATE_PRIOR, "outcome": "bought", "covariates": "device"}),
    "row covariates and periods": (
        VISITS,
        {"prior": RATE_PRIOR, "outcome": "bought", "covariates": "device", "period": "month"},
    ),
    "measurements": (
        make_parts(3, (1, 4)),
        {"prior": MEAN_PRIOR, "measurement": "weight", "covariates": "shift"},
    ),
    "hurdle": (SHOP, {"prior": RATE_PRIOR, "revenue": "spend"}),
    "hurdle with regions": (SHOP, {"prior": RATE_PRIOR, "revenue": "spend", "region": "area"}),
}


@pytest.fixture(params=CASES)
def model(request):
    table, options = CASES[request.param]
    return build_test_model(table, **options)


def sample_complete_draw(model, rng):
    """A prior draw, on a leading axis, with the other variables of the PyMC model."""
    draws = {name: np.asarray(value)[None] for name, value in model.sample_prior(rng).items()}
    if model.name == "complete":
        draws["mu"] = draws[model.quantity][:, 0]
    if "noise" in draws:  # the prior spans five orders of magnitude
        draws["noise"] = np.array([3.0])
    return model.complete_draws(draws, rng)


def test_pymc_model_has_the_same_values_and_likelihood(model):
    graph, rng = remove_value_transforms(model.to_pymc()), np.random.default_rng(1)
    outputs = [graph.observedlogp, *graph.replace_rvs_by_values(graph.deterministics)]
    mode = pytensor.compile.Mode("py", None)
    evaluate = pytensor.function(graph.value_vars, outputs, mode=mode, on_unused_input="ignore")

    differences = []
    for _ in range(3):
        draws = sample_complete_draw(model, rng)
        actual, *deterministics = evaluate(*(draws[rv.name][0] for rv in graph.free_RVs))
        differences.append(actual - model.compute_log_likelihood(draws)[0])
        for variable, value in zip(graph.deterministics, deterministics, strict=True):
            assert_allclose(value, draws[variable.name][0], rtol=1e-9, err_msg=variable.name)
    assert np.ptp(differences) < 1e-5


def test_dims_match_the_pymc_model(model):
    graph = model.to_pymc()
    for name, variable in graph.named_vars.items():
        assert list(graph.named_vars_to_dims.get(name, ())) == list(model.dims.get(name, ()))
        assert len(model.dims.get(name, ())) == variable.ndim
    assert [rv.name for rv in graph.observed_RVs] == list(model.observations)


def test_observations_aggregate_to_the_totals(model):
    assert_allclose(model.aggregate_observations(model.observations).outcome, model.totals.outcome)


def test_combining_a_model_with_itself_doubles_its_log_likelihood_ratios(model):
    rng = np.random.default_rng(2)
    draws = [sample_complete_draw(model, rng) for _ in range(2)]
    single, double = (
        np.diff([each.compute_log_likelihood(draw)[0] for draw in draws])
        for each in (model, model.combine(model))
    )
    assert_allclose(double, 2 * single, rtol=1e-6)


def test_group_likelihood_matches_monte_carlo_over_the_group_parameters(model):
    """Their difference is a constant of the data, so two draws of the shared parameters show it."""
    rng, group, count = np.random.default_rng(3), 2, 20_000
    alone = model.select_groups(np.arange(len(model.totals)) == group)
    actual, expected, errors = [], [], []
    for _ in range(2):
        draws = sample_complete_draw(model, rng)
        repeated = {name: np.repeat(values, count, axis=0) for name, values in draws.items()}
        with np.errstate(invalid="ignore"):
            log_likelihoods = alone.compute_log_likelihood(model.resample_groups(repeated, rng))
        weights = special.softmax(log_likelihoods)
        expected.append(special.logsumexp(log_likelihoods))
        errors.append(np.sqrt(max(weights @ weights - 1 / count, 0)))
        some = {name: values[:200] for name, values in repeated.items()}
        actual.append(special.logsumexp(model.compute_group_log_likelihood(some, rng)[:, group]))
    assert max(errors) < 0.1
    assert np.diff(actual) == pytest.approx(np.diff(expected), abs=4 * np.hypot(*errors) + 0.01)


@pytest.mark.parametrize("case", ["periods", "row covariates"])
def test_group_likelihood_is_that_of_the_total_when_rows_share_their_value(case):
    table, options = CASES[case]
    model, rng = build_test_model(table, **options), np.random.default_rng(4)
    draws = sample_complete_draw(model, rng)
    suffixes = ("spread", "_effect", "_size", "change_probability")  # all that vary within a group
    draws |= {name: 1e-6 * value for name, value in draws.items() if name.endswith(suffixes)}
    expected = model.totals.log_likelihood(draws["mu"])
    assert_allclose(model.compute_group_log_likelihood(draws, rng)[0], expected, atol=1e-4)
