import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py

from checks.sampling.convergence import DivergenceContext, describe_divergence_remedy
from checks.sampling.model_structure import list_centred_variables, select_sampler


@wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def double(value):
    return np.asarray(2 * value)


@pytest.mark.parametrize(
    ("define_mean", "expected"),
    [
        (lambda: pm.Normal("mu"), "nuts"),
        (lambda: pm.Normal("mu") + pm.Poisson("count", 2), "gibbs"),
        (lambda: pm.Multinomial("counts", 5, [0.5, 0.5])[0], "steps"),
        (lambda: double(pm.Normal("mu")), "steps"),
    ],
)
def test_sampler_suits_the_model(define_mean, expected):
    with pm.Model() as model:
        pm.Normal("y", define_mean(), observed=0)
    assert select_sampler(model) == expected


def test_only_variables_with_a_random_scale_are_centred():
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        pm.Normal("centred", mu, tau, shape=3)
        pm.StudentT("robust", nu=4, mu=0, sigma=tau)
        pm.Normal("shifted", mu, 1)
        pm.Normal("y", mu + tau * pm.Normal("offset"), tau, observed=0)
    assert list_centred_variables(model) == ("centred", "robust")


@pytest.mark.parametrize(
    ("context", "opening"),
    [
        (DivergenceContext(("theta",), 0.8), "write theta in non-centred form"),
        (DivergenceContext((), 0.8), "raise target_accept from 0.8 to 0.95"),
        (DivergenceContext((), 0.99), "tighten the priors"),
    ],
)
def test_divergence_remedy_suits_the_model(context, opening):
    assert describe_divergence_remedy(context).startswith(opening)
