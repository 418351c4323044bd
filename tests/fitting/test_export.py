import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import checks
import pymc_models as pmm
from pymc_models.distributions import Beta
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates
from tests.inference.oracle import Oracle, build_midpoint_grid, compute_default_log_prior
from tests.sample_tables import make_shop, make_stores


@pytest.fixture(scope="module")
def pooled():
    return pmm.fit(halloway.table())


def test_loo_under_the_flat_prior_is_exact():
    fit = pmm.fit(halloway.table(), prior="flat")
    exact = -np.log(fit.data.trials + 1).sum()  # every count is equally likely
    assert exact == pytest.approx(-55.4, abs=0.05)
    assert az.loo(fit.to_datatree()).elpd == pytest.approx(exact, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # Kingsway is influential
def test_loo_matches_leaving_each_group_out(pooled):
    data = pooled.data
    posterior = Oracle(
        data, compute_default_log_prior, np.linspace(-5, 2, 100), build_midpoint_grid(4, 60)
    )
    log_probabilities = data.compute_log_marginal(
        data.population(posterior.mu[:, None], posterior.spread[:, None])
    )
    held_out = -special.logsumexp(-log_probabilities, b=posterior.weights[:, None], axis=0)
    tree = pooled.to_datatree()
    assert az.loo(tree).elpd == pytest.approx(held_out.sum(), abs=0.3)

    plain = data.log_likelihood(tree.posterior["rate"].to_numpy())
    tree["log_likelihood"]["successes"].values = plain
    with pytest.warns(UserWarning, match="Pareto"):
        assert az.loo(tree).elpd > held_out.sum() + 1


def test_loo_under_complete_pooling():
    fit = pmm.fit(halloway.table(), prior="complete")
    data, total = fit.data, fit.data.aggregate_all()
    others = Beta(1 + total.successes - data.successes, 1 + total.failures - data.failures)
    assert az.loo(fit.to_datatree()).elpd == pytest.approx(
        data.compute_log_marginal(others).sum(), abs=0.3
    )


def test_arviz_summarises_and_plots_it(pooled):
    tree = pooled.to_datatree()
    summary = az.summary(tree, var_names="rate", round_to="none")
    assert summary.loc["rate[Northgate]", "mean"] == pytest.approx(0.1204, abs=0.003)
    forest = az.plot_forest(tree, var_names="rate", backend="none")
    assert "Northgate" in forest.data["group"]


def test_netcdf_keeps_the_draws_and_the_override(cli, tmp_path):
    rejected = ["--prior", "beta(40,60)", "--plausible", 0.032, 0.225, "--override", "a new offer"]
    run = cli(
        "fit",
        "-",
        *rejected,
        "--out",
        tmp_path / "fit.nc",
        stdin="group,successes,trials\n007,1,18\nNA,4,24",
    )
    assert run.status == 0
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert list(tree.posterior["group"].values) == ["007", "NA"]
        assert tree.posterior["rate"].shape == (4, 1000, 2)
        assert tree.attrs["override"] == "a new offer"


@pytest.mark.filterwarnings("ignore")
def test_arviz_ranks_empirical_bayes_as_compare_does(pooled):
    fits = {"pooled": pooled, "empirical": pmm.fit(halloway.table(), prior="empirical")}
    expected = pmm.compare(fits).summary().elpd
    actual = az.compare({name: fit.to_datatree() for name, fit in fits.items()}, round_to="none")
    assert list(actual.index) == list(expected.index) == ["pooled", "empirical"]
    assert actual.elpd["empirical"] == pytest.approx(expected["empirical"], abs=1e-3)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_pit_is_uniform_on_a_correct_model():
    rng, trials = np.random.default_rng(0), np.full(200, 2000)
    fit = pmm.fit(Rates(rng.binomial(trials, rng.beta(12, 88, 200)), trials))
    tree = fit.to_datatree(250)
    assert stats.kstest(az.loo_pit(tree)["successes"], "uniform").pvalue > 0.01

    conditional = rng.binomial(trials, tree.posterior["rate"])
    tree["posterior_predictive"]["successes"].values = conditional
    assert stats.kstest(az.loo_pit(tree)["successes"], "uniform").pvalue < 1e-6


def test_revenue_log_likelihood_is_beta_binomial_times_dirichlet_multinomial():
    fit = pmm.fit(make_shop(), revenue="spend", prior="beta(2,14)")
    buyers, spend = fit.conversion.data, fit.model.spend
    expected = stats.betabinom.logpmf(buyers.successes, buyers.trials, 2, 14)
    expected += stats.dirichlet_multinomial.logpmf(spend.counts, spend.prior, buyers.successes)
    assert az.loo(fit.to_datatree(100)).elpd == pytest.approx(expected.sum(), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["beta(40,60)", "flat", "pooled"])
def test_psense_matches_power_scale_and_refuses_the_marginal_tree(prior):
    fit = pmm.fit(halloway.table(), prior=prior)
    with pytest.raises(TypeError, match="log prior not found"):
        az.psense_summary(fit.to_datatree())
    tree = fit.to_datatree(power_scaling=True)
    actual = az.psense_summary(tree, var_names="rate", round_to=6)
    expected = checks.power_scale(fit.to_pymc(), fit.to_datatree()).summary().loc[actual.index]
    np.testing.assert_allclose(
        actual[["prior", "likelihood"]], expected[["prior", "likelihood"]], atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options"),
    [(make_stores(12, 3), {"region": "area"}), (make_shop(), {"revenue": "spend"})],
    ids=["regions", "revenue"],
)
def test_pymc_posterior_predictive_matches_predict(table, options):
    import pymc as pm

    fit = pmm.fit(table, **options)
    tree = pm.sample_posterior_predictive(fit.to_datatree(), fit.to_pymc(), random_seed=0)
    draws = {name: values.to_numpy() for name, values in tree.posterior_predictive.items()}
    totals = fit.model.aggregate_observations(draws).outcome
    actual = np.quantile(totals, [0.055, 0.945], axis=(0, 1))
    expected = fit.predict().summary()[["next_lower", "next_upper"]].to_numpy().T
    assert (np.abs(actual - expected) <= 1 + 0.06 * np.ptp(expected, axis=0)).all()
