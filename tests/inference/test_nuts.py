"""The PyMC models are the same models: by log density, and by the posterior that NUTS finds."""

import numpy as np
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_models as pmm
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.inference.exchangeable_nuts import CollapsedParameterization
from tests.sample_tables import build_test_model

FAMILIES = [
    Rates([1, 4, 9], [18, 24, 40]),
    Events([5, 0, 14], [94.3, 6.0, 126]),
    Estimates([28.0, 8, -3], [15.0, 10, 16]),
]


def compute_log_density(pymc_model, **values):
    """The log density at untransformed values, by the interpreter, which spares a compilation."""
    point = {}
    for rv in pymc_model.free_RVs:
        transform, value = pymc_model.rvs_to_transforms[rv], np.asarray(values[rv.name], float)
        if transform:
            value = transform.forward(value, *rv.owner.inputs).eval(mode="FAST_COMPILE")
        point[pymc_model.rvs_to_values[rv].name] = value
    return pymc_model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point)


@pytest.mark.parametrize("data", FAMILIES, ids=lambda data: type(data).__name__)
def test_generative_density_is_the_marginal_times_the_conjugate_update(data):
    model, values = build_test_model(data), np.array([0.1, 0.15, 0.2])
    prior, form = model.prior, CollapsedParameterization(model, model.prior)
    population = data.population(0.13, 0.4)
    marginal = prior.log_density(0.13, 0.4) + data.log_evidence(population)
    with pytensor.config.change_flags(cxx=""):
        whole = compute_log_density(model.to_pymc(), mu=0.13, spread=0.4, **{data.quantity: values})
        swappable, sampled = (
            compute_log_density(graph, standardized_centre=0.3, spread=0.4)
            for graph in (form.build_with_shared_inputs()[0], form.build())
        )
    assert swappable == pytest.approx(sampled)
    assert whole == pytest.approx(marginal + data.update(population).logpdf(values).sum())


@pytest.mark.parametrize("prior", ["pooled", "flat", "complete", "empirical", "range(0.05,0.3)"])
@pytest.mark.filterwarnings("ignore::checks.UncalibratedWarning")
def test_every_prior_gives_a_model_with_named_groups(prior):
    pymc_model = pmm.fit(halloway.table(), prior=prior).to_pymc()
    assert pymc_model.coords["group"][0] == "Northgate"
    assert tuple(pymc_model.named_vars_to_dims["rate"]) == ("group",)
    assert [rv.name for rv in pymc_model.observed_RVs] == ["successes"]


def test_counts_past_32_bits_are_preserved():
    pymc_model = pmm.fit(Rates([3 * 10**9], [10**10]), prior="flat").to_pymc()
    expected = stats.binom.logpmf(3 * 10**9, 10**10, 0.3)
    assert compute_log_density(pymc_model, rate=[0.3]) == pytest.approx(expected, abs=1e-3)


def assert_posteriors_agree(sampled, known):
    """Within five Monte Carlo errors, at the fewest effective draws that the checks allow."""
    for level in (0.055, 0.5, 0.945):
        below = sampled.cdf(known.quantiles(level)[0])
        assert_allclose(below, level, atol=5 * np.sqrt(level * (1 - level) / 400))
    values = sampled.draws[sampled.quantity]
    assert (np.abs(sampled.mean - known.mean) < 5 * values.std(axis=0) / 20).all()
    assert_allclose(sampled.data_weight, known.data_weight, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "prior"),
    [
        (Rates([0] * 10, [57] * 10), "pooled"),
        (Rates([14] * 12, [100] * 12), "pooled"),
        (Rates([10**8, 1, 2, 0], [10**9, 10, 10, 10]), "pooled"),
        (FAMILIES[0], "beta(12,88)"),
        (FAMILIES[0], "complete"),
        (FAMILIES[0], "sceptical(0.5)"),
        (FAMILIES[1], "pooled"),
        (FAMILIES[2], "pooled"),
    ],
    ids=["zeros", "identical", "giant", "fixed", "complete", "lift", "events", "estimates"],
)
def test_nuts_matches_the_exact_posterior(data, prior):
    assert_posteriors_agree(
        *(pmm.fit(data, prior=prior, engine=engine).posterior for engine in ("nuts", "exact"))
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_nuts_matches_on_halloway_and_differs_from_another_prior():
    import arviz as az

    fit = pmm.fit(halloway.table(), engine="nuts")
    assert_posteriors_agree(fit.posterior, pmm.fit(halloway.table()).posterior)
    with pytest.raises(AssertionError):
        assert_posteriors_agree(fit.posterior, pmm.fit(halloway.table(), prior="flat").posterior)
    tree = fit.to_datatree()
    assert az.summary(tree, round_to="none")["r_hat"].max() < 1.01
    assert not tree.sample_stats["diverging"].any()
    assert az.loo(tree).elpd == pytest.approx(
        az.loo(pmm.fit(halloway.table()).to_datatree()).elpd, abs=0.5
    )
