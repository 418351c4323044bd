"""The fast samplers of revenue, against plain Dirichlet and Beta draws."""

import numpy as np
import pytest

import pymc_models as pmm
from pymc_models.distributions import Beta
from pymc_models.inference.hurdle import approximate_revenue
from pymc_models.models.spend import Spend
from tests.benchmarks.shops import SPENDS, simulate_shop

LEVELS, DRAW_COUNT = np.array([0.005, 0.055, 0.5, 0.945, 0.995]), 20_000
STANDARD_ERRORS = np.sqrt(2 * LEVELS * (1 - LEVELS) / DRAW_COUNT)


def fit_with_reference_draws(name, visitor_count, rng):
    table = simulate_shop(rng, visitor_count, 0.05, SPENDS[name][0])
    posterior = pmm.fit(table, revenue="spend", prior="flat").posterior
    spend, buyers = posterior.spend, posterior.spend.counts.sum(axis=1)
    conversion = Beta(1.0 + buyers, 1.0 + visitor_count - buyers)
    mean_orders = [
        rng.dirichlet(weights + 1e-300, DRAW_COUNT) @ amounts
        for weights, amounts in zip(spend.concentrations, spend.amounts, strict=True)
    ]
    rates = rng.beta(conversion.a, conversion.b, (DRAW_COUNT, 2))
    return posterior, conversion, rates * np.transpose(mean_orders)


def compute_level_errors(actual, expected):
    return np.abs((actual.reshape(-1, 1) < np.quantile(expected, LEVELS)).mean(axis=0) - LEVELS)


@pytest.mark.parametrize("name", SPENDS)
@pytest.mark.parametrize("visitor_count", [200, 10_000])
def test_lattice_and_merged_bands_match_plain_draws(name, visitor_count):
    rng = np.random.default_rng(0)
    posterior, _, expected = fit_with_reference_draws(name, visitor_count, rng)
    for draws in (posterior.draws, posterior.draw(DRAW_COUNT, rng)):
        for contrast in ([1, 0], [-1, 1]):
            errors = compute_level_errors(draws["revenue"] @ contrast, expected @ contrast)
            assert (errors < 4 * STANDARD_ERRORS).all()


@pytest.mark.parametrize("name", SPENDS)
def test_batch_approximation_matches_the_mean_and_tails(name):
    rng = np.random.default_rng(0)
    posterior, conversion, expected = fit_with_reference_draws(name, 2_000, rng)
    spend, test_count = posterior.spend, 40  # more than one block
    parts = spend.amounts, spend.counts, spend.prior
    batch = Spend(*(np.broadcast_to(part, (test_count, *part.shape)) for part in parts))
    actual = approximate_revenue(batch, conversion, 1_000, rng)
    errors = compute_level_errors(actual[1] - actual[0], expected @ [-1, 1])
    # Rules read the tails. Two moments do not fix the median of skewed orders.
    assert errors[LEVELS != 0.5].max() < 0.01
    assert actual.mean(axis=(1, 2)) == pytest.approx(posterior.mean, rel=0.02)
