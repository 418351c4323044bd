"""For a normal likelihood the transport is exact: every weight is the marginal likelihood."""

from dataclasses import replace

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pymc_models.latent.approximation import build_transport, sample_blocks
from pymc_models.latent.proposals import CentreProposal
from tests.sample_tables import build_test_model


def make_table(rng):
    """Nested regions, a covariate of rows, and periods with gaps."""
    group, month = np.indices((4, 4, 2)).reshape(3, -1)[:2]
    table = pd.DataFrame({"study": group, "month": month**2, "dose": rng.normal(size=32)})
    table = table.assign(land=group // 3, area=group.clip(1), estimate=rng.normal(size=32))
    return table.assign(se=rng.lognormal(0, 1, 32))[(group != 1) | (month % 2 == 0)]


def compute_log_evidence(model, spreads):
    """From the dense covariance of all rows."""
    covariance = np.diag(model.rows.se**2) + 2.0**2
    for level in model.design.levels:
        loadings = level.apply("rows", np.eye(level.size))
        covariance += spreads[level.spread_name] ** 2 * loadings.T @ loadings
    steps = np.diag(np.sqrt(model.trends.durations))
    paths = model.design.levels[-1].apply("rows", model.trends.accumulate_steps(steps))
    covariance += spreads["trend_spread"] ** 2 * paths.T @ paths
    return stats.multivariate_normal.logpdf(model.rows.estimate, cov=covariance)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_weights_are_the_marginal_likelihood_for_any_noise(seed):
    rng, prior = np.random.default_rng(seed), "pooled(centre=normal(0,2), spread=halfnormal(1))"
    options = {"region": ["land", "area"], "period": "month", "covariates": "dose"}
    model = build_test_model(make_table(rng), prior, **options)
    latent, count = model.latent, 5
    hyperparameters = {name: rng.lognormal(-1, 1, (count, 1)) for name in latent.hyperpriors}
    transport = build_transport(latent, hyperparameters)
    knots = np.linspace(-15, 15, 6001)  # fine enough for the centre's prior to be exact
    transport = replace(transport, centre=CentreProposal(knots, stats.norm.logpdf(knots, 0, 2)))

    root = transport.sample_root(hyperparameters, rng.normal(size=(count, len(latent.matrix) + 1)))
    noise = [rng.normal(size=(count, *shape)) for shape in transport.noise_shapes]
    changes = np.zeros((count, latent.period_count - 1, latent.group_count), bool)
    exact = latent.likelihood.compute_log_likelihood
    blocks = sample_blocks(transport, root, [], noise, changes, exact)
    actual = root.log_weight + sum(block.log_weight.sum(axis=1) for block in blocks)
    expected = [
        compute_log_evidence(model, {name: v[state, 0] for name, v in hyperparameters.items()})
        for state in range(count)
    ]
    assert np.ptp(actual - expected) < 1e-5 < np.ptp(expected)
