"""SBC of PyMC models."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from pytensor.compile.maker import FunctionMaker
from scipy import special, stats

import checks
from checks.sbc import graphs
from checks.sbc.engines import DEFAULT_SETTINGS, ENGINES
from checks.sbc.fingerprint import fingerprint
from checks.sbc.models import UserModelStudy
from tests.benchmarks.sbc_models import build_schools_model
from tests.checks.sbc.conjugate import NOISE_SD, ROW_COUNT, build_engine, build_mean_model


def run_sbc(model, sims=100, **options):
    return checks.run_sbc(model, sims=sims, **{"workers": 1} | options)


def get_rejections(result):
    return {test.name: test.classify() for test in result.tests if not test.passed}


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """A function that returns the compilations made by any process since its last call."""
    log = tmp_path / "compiled"

    def record_calls(owner, name):
        original = getattr(owner, name)

        def log_call(*args, **kwargs):
            with log.open("a") as file:
                print(name, file=file)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, log_call)

    def pop_names():
        names = log.read_text().split()
        log.unlink()
        return names

    record_calls(FunctionMaker, "create")  # every PyTensor function is made here
    record_calls(nutpie, "compile_pymc_model")
    return pop_names


@pytest.mark.slow
def test_compilation_count_is_independent_of_sims_and_workers(compilations):
    model = build_mean_model()
    before = fingerprint(model)
    short_run, first_compilations = run_sbc(model, sims=4), compilations()
    assert first_compilations.count("compile_pymc_model") == 1
    long_run = run_sbc(model, workers=2)
    assert len(compilations()) <= len(first_compilations) * (
        1 if sys.platform == "linux" else 2
    )  # forked
    with ThreadPoolExecutor(2) as threads:
        threaded = run_sbc(model, executor=threads)
    assert len(compilations()) <= len(first_compilations)

    assert long_run.passed
    assert list(long_run.positions) == ["mu", "log_likelihood"]
    np.testing.assert_equal(long_run.positions, threaded.positions)
    np.testing.assert_equal(long_run.positions["mu"][:4], short_run.positions["mu"])
    assert fingerprint(model) == before


def test_simulator_model_detects_wrong_prior():
    with pm.Model() as other:
        pm.Normal("y", pm.Normal("mu", 2), NOISE_SD, shape=ROW_COUNT)
    assert get_rejections(run_sbc(build_mean_model(), simulator=other))["mu"] == ("biased down",)


def test_posterior_sbc_draws_truths_from_posterior_and_fits_both_data_sets():
    points = []
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), NOISE_SD, observed=np.full(ROW_COUNT, 9.0))
    result = run_sbc(
        model, sims=200, posterior=True, quantities={"q": lambda v: points.append(v) or 0}
    )
    truths = [
        points[i]["mu"]
        for i in range(len(points))
        if not i or points[i]["y"] is not points[i - 1]["y"]
    ]
    assert len(truths) == 200
    assert stats.kstest(truths, stats.norm(6, 3**-0.5).cdf).pvalue > 0.001
    assert result.passed  # a fit to the new data alone would be biased down, towards the prior


def test_deterministics_and_log_likelihood_match_scipy():
    with pm.Model() as model:
        rate = pm.Deterministic("rate", pm.math.exp(pm.Normal("a")))
        n = pm.Poisson("n", rate, observed=[1, 2])
        pm.Normal("y", n * rate, 2, observed=[0.0, 0.0])
    a, data = np.array([-1.0, 0.5]), {"n": np.array([0, 3]), "y": np.array([0.3, 4.0])}
    quantities = graphs.QuantityEvaluator(model, ["rate", "log_likelihood"])({"a": a}, data)
    rates = np.exp(a)[:, None]
    log_densities = stats.poisson.logpmf(data["n"], rates) + stats.norm.logpdf(
        data["y"], data["n"] * rates, 2
    )
    assert quantities["rate"] == pytest.approx(np.exp(a))
    assert quantities["log_likelihood"] == pytest.approx(log_densities.sum(axis=1))


def test_overflowing_prior_fails_as_unsimulable():
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=1e21 * pm.LogNormal("mu"), alpha=2, observed=[1, 2])
    result = run_sbc(model, sims=20, engine=build_engine())
    assert result.verdict == "fail"
    assert result.failure_counts["unsimulable"] > 15
    assert "too wide, so tighten it" in result.text


def build_minibatch_model():
    with pm.Model() as model:
        batch = pm.Minibatch(np.ones(9), batch_size=2)
        pm.Normal("y", pm.Normal("mu"), observed=batch, total_size=9)
    return model


def build_bernoulli_model(prior=pm.Normal, observed=(0, 1), potential=False):
    with pm.Model() as model:
        mu = prior("mu")
        pm.Bernoulli("y", logit_p=mu, observed=observed)
        if potential:
            pm.Potential("extra", -mu)
    return model


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: "model.py", {}, "must be a pm.Model, not a str"),
        (lambda: build_bernoulli_model(observed=None), {}, "Set `observed=`"),
        (lambda: build_bernoulli_model(pm.Flat), {}, "'mu' has an improper prior"),
        (lambda: build_bernoulli_model(potential=True), {}, "The Potential 'extra'"),
        (
            lambda: build_bernoulli_model(lambda name: pm.Poisson(name, 1)),
            {"engine": "nuts"},
            "discrete 'mu'",
        ),
        (build_bernoulli_model, {"engine": "gibbs"}, "Use engine='nuts'"),
        (build_bernoulli_model, {"engine": "advi", "tune": 500}, "apply only to the engines"),
        (
            build_minibatch_model,
            {},
            "full data",
        ),
        (build_bernoulli_model, {"var_names": ["nu"]}, "Choose from 'mu'"),
        (build_bernoulli_model, {"quantities": {"mu": sum}}, "already has a variable 'mu'"),
        (
            build_bernoulli_model,
            {"simulator": lambda rng: ({"mu": 0}, {"y": [0.5, 1]}), "engine": build_engine()},
            "non-integers",
        ),
    ],
)
def test_invalid_model_raises_input_error(model, options, message):
    with pytest.raises(checks.InputError, match=message):
        run_sbc(model(), **options)


def build_initval_model():
    with pm.Model(coords={"row": range(5)}) as model:
        x, y = pm.Data("x", np.arange(5.0), dims="row"), pm.Data("observed", np.ones(5, int))
        mean = pm.math.exp(pm.Normal("a", 0, 0.3, initval=0.1) * x)
        pm.Poisson("y", mean, observed=y, shape=x.shape, dims="row")
    return model


def build_simplex_model():
    with pm.Model() as model:
        pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(3)), observed=[10, 5, 5])
    return model


def build_no_gradient_model():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def compute_mean(mu):
        return np.asarray(2 * mu)

    with pm.Model() as model:
        pm.Normal("y", compute_mean(pm.Normal("mu", initval=0.5)), 2, observed=np.ones(3))
    return model


def build_discrete_model():
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 0, 3), 2, observed=np.ones(3))
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [build_initval_model, build_simplex_model, build_discrete_model, build_no_gradient_model],
)
def test_correct_model_passes(model):
    result = run_sbc(model(), sims=60)
    assert result.passed
    assert "log_likelihood" in result.positions


@pytest.mark.slow
def test_centred_eight_schools_diverges_and_fails():
    result = run_sbc(build_schools_model(centred=True), sims=1000, workers=2)
    assert "tau" in get_rejections(result)
    assert result.failure_counts["divergent"] > 100
    assert "write effect in non-centred form" in result.text
    assert result.to_dict()["elements"][0]["quantity"] == "effect[A]"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["advi", "fullrank_advi"])
def test_advi_matches_closed_form_and_resets_between_fits(engine):
    fit = ENGINES[engine].compile(
        graphs.share_observations(build_mean_model()), 100, DEFAULT_SETTINGS
    )
    first, other, again = (
        fit({"y_slot": np.full(ROW_COUNT, y)}, np.random.default_rng(0)).draws["mu"]
        for y in (3.0, -1.5, 3.0)
    )
    assert (first.mean(), other.mean()) == pytest.approx((2, -1), abs=0.2)  # 100 draws: ± 0.06
    assert first.std() == pytest.approx(3**-0.5, abs=0.15)
    assert np.array_equal(first, again)


@pytest.mark.slow
def test_centred_eight_schools_warns_in_a_short_run():
    result = run_sbc(build_schools_model(centred=True), sims=60)
    assert result.verdict != "pass"
    assert result.divergence_context == (("effect",), 0.8)
    with pytest.raises(AssertionError, match="write effect in non-centred form"):
        result.require(strict=True)


@pytest.mark.slow
def test_sampler_settings_reach_the_sampler():
    model = build_schools_model()
    careless, careful = (run_sbc(model, sims=40, target_accept=rate) for rate in (0.3, 0.99))
    assert careless.failure_counts["divergent"] > 20 > 4 > careful.failure_counts["divergent"]
    assert careless.divergence_context == ((), 0.3)
    assert "non-centred" not in careless.text


def test_sbc_command_passes_on_sampler_settings(cli, tmp_path, monkeypatch):
    def record_settings(study):
        raise checks.InputError(repr(tuple(study.settings)))

    monkeypatch.setattr(UserModelStudy, "prepare", record_settings)
    (path := tmp_path / "mean.py").write_text(
        "from tests.checks.sbc.conjugate import build_mean_model"
    )
    options = ["--target-accept", 0.95, "--tune", 500, "--max-treedepth", 12, "--workers", 1]
    assert "(0.95, 500, 1, 12)" in cli("sbc", f"{path}:build_mean_model", *options).stderr


def test_oversized_run_is_refused_before_compiling_or_storing(tmp_path, monkeypatch):
    monkeypatch.setattr(UserModelStudy, "prepare", lambda _: pytest.fail("the study was prepared"))
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("slope") * pm.Data("x", np.ones(40_000)))
        pm.Normal("y", mean, observed=np.ones(40_000))
    with pytest.raises(checks.InputError, match="40,001 quantities exceeds the limit"):
        run_sbc(model, sims=1000, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


LOG_SHAPE_GRID = np.linspace(-4, 3, 1400)


def build_beta_model():
    with pm.Model() as model:
        shape = pm.math.exp(pm.Normal("log_shape", -1.5, 0.6))
        pm.Beta("share", 2, shape, observed=np.full(20, 0.5))
    return model


def simulate_beta(rng):
    log_shape = rng.normal(-1.5, 0.6)
    return {"log_shape": log_shape}, {"share": rng.beta(2, np.exp(log_shape), 20)}


def sample_beta_posterior(data, rng):
    log_likelihood = stats.beta.logpdf(data["share"][:, None], 2, np.exp(LOG_SHAPE_GRID)).sum(0)
    weights = special.softmax(log_likelihood + stats.norm.logpdf(LOG_SHAPE_GRID, -1.5, 0.6))
    return {"log_shape": rng.choice(LOG_SHAPE_GRID, 200, p=weights) + rng.uniform(-1, 1, 200) / 400}


@pytest.mark.parametrize("simulator", [None, simulate_beta], ids=["model", "function"])
def test_data_rounded_to_one_are_redrawn_and_reported_apart_from_the_verdict(simulator):
    result = run_sbc(build_beta_model(), simulator=simulator, engine=sample_beta_posterior)
    assert (result.verdict, result.failure_counts["failed"]) == ("pass", 0)
    assert 5 < result.to_dict()["rounded"]["share"] < 50
    assert ("SBC: rounding", "warn") in [finding[:2] for finding in result.findings()]


def test_point_masses_and_impossible_values_are_not_rounding():
    with pm.Model() as model:
        shape = pm.HalfNormal("shape")
        pm.Gamma("time", shape, 1, observed=np.ones(2))
        pm.Censored("spend", pm.Normal.dist(shape), lower=0, upper=1, observed=np.ones(2))
    detect = graphs.RoundingDetector(model)
    data = {"time": np.array([0.0, 2.0]), "spend": np.array([0.0, 1.0])}
    assert detect({"shape": np.array(0.001)}, data) == ["time"]
    assert detect({"shape": np.array(3.0)}, data) == []


def test_simulator_variable_is_ranked_without_a_log_likelihood():
    def simulate(rng, mu, size):
        return rng.normal(mu, NOISE_SD, size)

    with pm.Model() as model:
        pm.Simulator("y", simulate, pm.Normal("mu"), observed=np.zeros(ROW_COUNT))
    result = run_sbc(model, engine=build_engine())
    assert (result.verdict, list(result.positions)) == ("pass", ["mu"])
