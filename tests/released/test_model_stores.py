"""Released SBC stores of PyMC models whose sampler or fingerprint has since changed."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import checks
from tests.released.test_stores import extend_store, read_parts

pytestmark = pytest.mark.slow


def run_discrete_sbc(**options):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 0, 3), 2, observed=np.ones(3))
    return checks.run_sbc(model, **options)


def run_custom_dist_sbc(logp=None, **options):
    import pymc as pm

    def build_normal(mu, size):
        return pm.Normal.dist(mu, size=size)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), dist=build_normal, logp=logp, observed=np.zeros(3))
    return checks.run_sbc(model, **options)


def test_discrete_model_store_is_extended_with_its_original_sampler():
    assert "PyMC's step methods" in extend_store("discrete-model", run_discrete_sbc).subject
    assert "NUTS within Gibbs" in run_discrete_sbc(sims=2, store="new").subject


def test_store_of_custom_dist_without_logp_is_extended():
    assert extend_store("custom-dist", run_custom_dist_sbc).contraction.keys() == {"mu"}


def test_store_of_an_unchanged_custom_logp_is_extended():
    extend_store("custom-logp", partial(run_custom_dist_sbc, lambda y, mu: -((y - mu) ** 2) / 2))


def test_store_of_a_changed_custom_logp_is_refused():
    """The release wrote it with the logp -(value - mu) ** 2 / 2."""
    store = Path("stores", "custom-logp")
    stored_parts = read_parts(store)
    with pytest.raises(checks.InputError, match="another model"):
        run_custom_dist_sbc(lambda value, mu: -((value - mu) ** 2), sims=2, store=store)
    assert read_parts(store) == stored_parts
