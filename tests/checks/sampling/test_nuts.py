import os
import pickle
import signal
import threading

import numpy as np
import pymc as pm
import pytest

from checks.errors import InputError
from checks.sampling import nuts
from checks.sampling.convergence import SamplerFailed


@pytest.fixture(scope="module")
def funnel():
    """Neal's funnel, compiled once. At `curvature=0` it is a conjugate normal model."""
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        curvature, observed = pm.Data("curvature", 0.0), pm.Data("observed", [1.0, -3.0])
        x = pm.Normal("x", 0, pm.math.exp(curvature * pm.Normal("log_scale")), dims="side")
        pm.Normal("y", x, pm.math.exp(2 * curvature), observed=observed, dims="side")
    return model, nuts.compile_model(model)


@pytest.fixture
def sample(funnel, monkeypatch):
    def sample_funnel(data=None, **options):
        model, compiled = funnel
        compiled_models = [compiled.with_data(**(data or {}))]  # a second compilation raises
        monkeypatch.setattr(nuts, "compile_model", lambda _: compiled_models.pop())
        return nuts.sample(model, **options)

    return sample_funnel


def test_draws_match_closed_form_and_are_reproducible(sample):
    samples = sample()
    assert samples.draws["x"].shape == (4, 1000, 2)
    assert samples.draws["x"].mean(axis=(0, 1)) == pytest.approx([0.5, -1.5], abs=0.05)
    assert samples.draws["x"].var(axis=(0, 1)) == pytest.approx([0.5, 0.5], abs=0.05)
    assert np.array_equal(samples.draws["x"], sample().draws["x"])
    assert not np.array_equal(samples.draws["x"], sample(seed=1).draws["x"])


def test_datatree_has_coordinates(sample):
    tree = sample().to_datatree()
    assert tree.posterior["x"].sel(side="right").mean() < -1
    assert not tree.sample_stats["diverging"].any()


def test_samples_and_their_diagnostics_are_picklable(sample):
    samples = sample()
    restored = pickle.loads(pickle.dumps(samples))
    assert restored.to_datatree().posterior.equals(samples.to_datatree().posterior)
    assert restored.convergence.to_json() == samples.convergence.to_json()


def test_short_run_is_retried_with_more_draws(sample):
    samples = sample(draws=100)
    assert samples.convergence.attempts > 1
    assert samples.draws["x"].shape[1] == samples.convergence.draws > 100


def test_funnel_fails_after_every_attempt(sample):
    with pytest.raises(SamplerFailed, match="did not converge") as failure:
        sample({"curvature": 6.0}, draws=50, chains=2)
    assert failure.value.result.context.centred_variables == ("x",)
    assert failure.value.result.attempts == len(nuts.SAMPLER_SETTINGS)


def test_infinite_data_raise_input_error(sample):
    with pytest.raises(InputError, match="could not run"):
        sample({"observed": [np.inf, 0.0]}, chains=2)


def test_sigint_raises_instead_of_returning_short_trace(sample):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        sample(draws=1_000_000, chains=2)


def test_single_chain_raises_input_error(funnel):
    with pytest.raises(InputError, match="chains >= 2"):
        nuts.sample(funnel[0], chains=1)
