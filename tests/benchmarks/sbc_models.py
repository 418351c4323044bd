"""Small PyMC models of different kinds, for the SBC benchmarks."""

import numpy as np
import pymc as pm

SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def build_regression_model():
    x = np.linspace(-2, 2, 30)
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 2) + pm.Normal("slope", 0, 1) * x
        pm.Normal("y", mean, pm.LogNormal("noise", 0, 0.5), observed=np.zeros(30))
    return model


def build_logistic_model():
    x = np.random.default_rng(0).normal(size=(100, 4))
    with pm.Model() as model:
        log_odds = pm.Normal("intercept", 0, 1) + x @ pm.Normal("weights", 0, 1, shape=4)
        pm.Bernoulli("y", logit_p=log_odds, observed=np.zeros(100, dtype=int))
    return model


def build_schools_model(centred=False):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        if centred:
            effect = pm.Normal("effect", mu, tau, dims="school")
        else:
            offset = pm.Normal("offset", dims="school")
            effect = pm.Deterministic("effect", mu + tau * offset, dims="school")
        pm.Normal("y", effect, SCHOOL_ERRORS, observed=np.zeros(8), dims="school")
    return model


def build_count_model():
    x = np.linspace(-1, 1, 40)
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("level", 2, 0.5) + pm.Normal("trend", 0, 0.5) * x)
        shape = pm.Gamma("shape", 4, 1)
        pm.NegativeBinomial("y", mu=mean, alpha=shape, observed=np.ones(40, dtype=int))
    return model
