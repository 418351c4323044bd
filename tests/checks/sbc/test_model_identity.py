"""A store's fingerprint follows the Python functions behind a model's custom operations."""

from types import ModuleType

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from pytensor.graph import Op

from checks.sbc.fingerprint import fingerprint
from checks.sbc.model_identity import has_custom_ops

OBSERVED = np.zeros(3)


def draw_normal(mu, rng=None, size=None):
    return rng.normal(mu, 1, size)


def build_normal(mu, size):
    return pm.Normal.dist(mu, size=size)


def build_logp(scale):
    return lambda value, mu: -scale * (value - mu) ** 2


def define_custom_logp(mu, scale):
    pm.CustomDist("y", mu, logp=build_logp(scale), random=draw_normal, observed=OBSERVED)


def define_logp_in_another_module(mu, scale):
    module = ModuleType("densities")
    module.logp = build_logp(scale)
    pm.CustomDist("y", mu, logp=lambda *inputs: module.logp(*inputs), observed=OBSERVED)


def define_symbolic_dist_with_logp(mu, scale):
    pm.CustomDist("y", mu, dist=build_normal, logp=build_logp(scale), observed=OBSERVED)


def define_truncated_logcdf(mu, scale):
    latent = pm.CustomDist.dist(mu, dist=build_normal, logcdf=build_logp(scale))
    pm.Truncated("y", latent, lower=-1, observed=OBSERVED)


def define_mixture_component(mu, scale):
    component = pm.CustomDist.dist(mu, logp=build_logp(scale), random=draw_normal)
    pm.Mixture("y", [0.5, 0.5], [component, pm.Normal.dist()], observed=OBSERVED)


def define_simulator_function(mu, scale):
    pm.Simulator("y", lambda rng, mu, size: rng.normal(mu, scale, size), mu, observed=OBSERVED)


def draw_simulated(rng, mu, size):
    return rng.normal(mu, 1, size)


def define_simulator_epsilon(mu, scale):
    pm.Simulator("y", draw_simulated, mu, epsilon=scale, observed=OBSERVED)


def define_simulator_summary(mu, scale):
    pm.Simulator("y", draw_simulated, mu, sum_stat=lambda x: scale * x, observed=OBSERVED)


def define_wrapped_function(mu, scale):
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def compute_mean(mu):
        return np.asarray(scale * mu)

    pm.Normal("y", compute_mean(mu), observed=OBSERVED)


def define_op_subclass(mu, scale):
    class Scale(Op):
        itypes = otypes = [pt.dscalar]

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(scale * inputs[0])

    pm.Normal("y", Scale()(mu), observed=OBSERVED)


def build_model(define, scale):
    with pm.Model() as model:
        define(pm.Normal("mu"), scale)
    return model


@pytest.mark.parametrize(
    "define",
    [
        define_custom_logp,
        define_logp_in_another_module,
        define_symbolic_dist_with_logp,
        define_truncated_logcdf,
        define_mixture_component,
        define_simulator_function,
        define_simulator_epsilon,
        define_simulator_summary,
        define_wrapped_function,
        define_op_subclass,
    ],
)
def test_fingerprint_changes_only_when_the_custom_function_does(define):
    first, rebuilt, changed = (fingerprint(build_model(define, scale)) for scale in (2.0, 2.0, 3.0))
    assert first == rebuilt != changed


def test_custom_dist_defined_by_its_graph_has_no_custom_ops():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), dist=build_normal, observed=OBSERVED)
    assert not has_custom_ops(model)
