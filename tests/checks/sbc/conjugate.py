"""Conjugate models, with correct and deliberately faulty engines that need no compilation."""

import numpy as np

ROW_COUNT, NOISE_SD = 8, 2.0
X = np.linspace(1, 3, 10)  # uncentred, so the intercept and the slope are correlated


def simulate_normal(rng):
    mu = rng.normal()
    return {"mu": mu}, {"y": rng.normal(mu, NOISE_SD, ROW_COUNT)}


def build_mean_model():
    """`simulate_normal`, as a PyMC model."""
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), NOISE_SD, observed=np.zeros(ROW_COUNT))
    return model


def build_engine(prior_mean=0.0, noise_sd=NOISE_SD, row_count=ROW_COUNT, sd_factor=1.0):
    """An engine for `simulate_normal`, which is correct at the default arguments."""

    def sample_posterior(data, rng):
        precision = 1 + row_count / noise_sd**2
        mean = (prior_mean + data["y"][:row_count].sum() / noise_sd**2) / precision
        return {"mu": rng.normal(mean, sd_factor * precision**-0.5, 200)}

    return sample_posterior


FAULTY_ENGINES = {
    "A wrong prior, half an sd off": build_engine(prior_mean=0.5),
    "A variance passed as an sd": build_engine(noise_sd=NOISE_SD**2),
    "A posterior that ignores the data": build_engine(row_count=0),
    "Half the data dropped": build_engine(row_count=ROW_COUNT // 2),
}


def build_line_model():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * X, 1, observed=np.zeros(len(X)))
    return model


def sample_mean_field(data, rng):
    """Draws from the optimum of mean-field VI for `build_line_model`."""
    design = np.column_stack([np.ones_like(X), X])
    precision = np.eye(2) + design.T @ design
    mean = np.linalg.solve(precision, design.T @ data["y"])
    a, b = rng.normal(mean, np.diag(precision) ** -0.5, (200, 2)).T
    return {"a": a, "b": b}
