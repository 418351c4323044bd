"""Invented shops whose true mean order is known, and whose orders follow no one curve."""

import numpy as np
import polars as pl

PRICES, POPULARITY = [4.99, 9.99, 19.99, 49.99, 199.0], [0.35, 0.35, 0.2, 0.08, 0.02]

# Each draws n orders, and comes with their true mean.
SPENDS = {
    "log-normal, sd 1": (lambda rng, n: rng.lognormal(3, 1, n), np.exp(3.5)),
    "gamma, shape 0.5": (lambda rng, n: rng.gamma(0.5, 100, n), 50),
    "gamma, shape 5": (lambda rng, n: rng.gamma(5, 10, n), 50),
    "Pareto, index 2.5": (lambda rng, n: 30 * (1 + rng.pareto(2.5, n)), 50),
    "Pareto, index 1.4": (lambda rng, n: 20 * (1 + rng.pareto(1.4, n)), 70),
    "five prices": (lambda rng, n: rng.choice(PRICES, n, p=POPULARITY), np.dot(PRICES, POPULARITY)),
    "1 in 50 is 20 times as large": (
        lambda rng, n: _draw_with_outliers(rng, n, 0.02, 20),
        50 * 1.38,
    ),
    "1 in 500 is 100 times as large": (
        lambda rng, n: _draw_with_outliers(rng, n, 0.002, 100),
        50 * 1.198,
    ),
}


def _draw_with_outliers(rng, n, share, times):
    return rng.gamma(4, 12.5, n) * np.where(rng.random(n) < share, times, 1)


def simulate_shop(rng, visitors, conversion, orders, arms="AB"):
    """A row a visitor, with `visitors` in each arm."""
    bought = rng.random(visitors * len(arms)) < conversion
    spend = np.zeros(len(bought))
    spend[bought] = orders(rng, bought.sum())
    arm = pl.Series(list(arms)).gather(np.arange(len(bought)) % len(arms))
    return pl.DataFrame({"arm": arm, "spend": spend})
