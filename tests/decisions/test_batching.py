"""Tables of many tests: the learnt prior, and the grid that computes it against the lattice."""

import numpy as np
import polars as pl
import pytest
from scipy import special

import pymc_models as pmm
from pymc_models.decisions.updating import compute_arm_posterior, iterate_posteriors
from pymc_models.decisions.utility import Utility
from pymc_models.distributions import Cauchy, Normal, StudentT
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events
from pymc_models.priors.types import Sceptical


def simulate_tests(test_count, rng):
    """A table of two-arm tests, and their true rates."""
    logits = rng.normal(-3, 0.5, (test_count, 1)) + [0, 1] * rng.standard_t(3, (test_count, 1)) / 12
    rates = special.expit(logits)
    labels = {"test": np.repeat(np.arange(test_count), 2), "arm": ["A", "B"] * test_count}
    return pl.DataFrame(
        labels | {"successes": rng.binomial(3000, rates).ravel(), "trials": 3000}
    ), rates


def compute_claimed_ratio(batch, true_rates):
    """The winners' estimated lift over their true one."""
    p_best, means = (batch.columns()[name].reshape(-1, 2) for name in ("p_best", "mean"))
    direction = np.diff((p_best > 0.95).astype(int))
    return (direction * np.diff(means)).sum() / (direction * np.diff(true_rates)).sum()


def test_learnt_prior_corrects_winners_curse():
    table, rates = simulate_tests(1000, np.random.default_rng(0))
    learnt, flat = (pmm.decide(table, by="test", prior=prior) for prior in (None, "flat"))
    assert compute_claimed_ratio(learnt, rates) == pytest.approx(1, abs=0.15)
    assert compute_claimed_ratio(flat, rates) > 1.25
    assert learnt["7"].columns()["p_best"] == pytest.approx(
        learnt.columns()["p_best"][14:16], abs=0.005
    )


@pytest.mark.parametrize(
    ("test_count", "options", "spec"),
    [(49, {}, "shared"), (50, {}, "sceptical"), (50, {"plausible": (0.01, 0.2)}, "shared")],
)
def test_default_prior_is_learnt_from_50_tests(test_count, options, spec):
    table, _ = simulate_tests(test_count, np.random.default_rng(0))
    assert pmm.decide(table, by="test", **options).details()["prior"]["spec"].startswith(spec)


@pytest.mark.parametrize("family", [Rates, Events])
@pytest.mark.parametrize("lift", [Normal(0, 0.1), StudentT(3, 0, 0.2), Cauchy(0, 0.01)], ids=str)
def test_grid_matches_lattice(family, lift):
    rng, prior, tails = np.random.default_rng(0), Sceptical(lift), np.array([0.055, 0.945])
    sizes = (10 ** (rng.uniform(1, 5, 5) + rng.uniform(-0.5, 0.5, (3, 5)))).astype(int)
    rates = special.expit(rng.uniform(-5, 1, 5) + rng.normal(0, 0.3, sizes.shape))
    data = family(rng.binomial(sizes, rates), sizes)
    utility = Utility.from_options(3, value=2, cost=0.01, lower_is_better=family is Events)
    for tests, actual in iterate_posteriors(data, prior, utility, 1, 0):
        expected = compute_arm_posterior(data.take(np.s_[:, tests]), prior, utility, 1)
        sd = expected.draws.std(axis=-1)
        assert actual.p_best == pytest.approx(expected.p_best, abs=0.005)
        assert actual.expected_loss / sd == pytest.approx(expected.expected_loss / sd, abs=0.02)
        quantiles = [each.compute_quantiles(tails) / sd for each in (actual, expected)]
        assert quantiles[0] == pytest.approx(quantiles[1], abs=0.05)
        p_above = [each.compute_p_lift_above(1, sd[0] / 2) for each in (actual, expected)]
        assert p_above[0] == pytest.approx(p_above[1], abs=0.005)
