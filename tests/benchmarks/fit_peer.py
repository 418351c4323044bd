"""A pooled fit as a practised PyMC user writes it. As a script, it fits a CSV of rates."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm


def build_model(data, centre, spread):
    with pm.Model() as model:
        mu, spread = centre("mu"), spread("spread")
        if "trials" in data:
            a, b = 1 / (spread**2 * (1 - mu)), 1 / (spread**2 * mu)
            held = pm.math.minimum(1, 1e10 / (a + b))  # BetaBinomial is wrong past this
            pm.BetaBinomial("y", a * held, b * held, data.trials, observed=data.successes)
        elif "exposure" in data:
            pm.NegativeBinomial("y", mu * data.exposure.values, spread**-2, observed=data.events)
        else:
            pm.Normal("y", mu, pm.math.sqrt(spread**2 + data.se.values**2), observed=data.estimate)
    return model


def sample_posterior(data, model):
    tree = pm.sample(1000, chains=4, model=model, random_seed=0, progressbar=False)
    return summarize_groups(data, tree)


def summarize_groups(data, tree):
    rng = np.random.default_rng(0)
    mu, spread = (tree.posterior[name].values.ravel() for name in ("mu", "spread"))
    y, size = (data[name].to_numpy()[:, None] for name in data.columns[1:])
    if "trials" in data:
        draws = rng.beta(1 / (spread**2 * (1 - mu)) + y, 1 / (spread**2 * mu) + size - y)
    elif "exposure" in data:
        draws = rng.gamma(spread**-2 + y, 1 / (spread**-2 / mu + size))
    else:
        variance = 1 / (spread**-2 + size**-2)
        draws = rng.normal(variance * (mu / spread**2 + y / size**2), np.sqrt(variance))
    return np.column_stack([draws.mean(axis=1), *np.quantile(draws, [0.055, 0.945], axis=1)])


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1])
    print(sample_posterior(table, build_model(table, pm.Uniform, partial(pm.HalfNormal, sigma=1))))
