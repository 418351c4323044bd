import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_models.distributions.links import ArcSinh, Linear, Log, Logit

LINKS = [Linear(), Log(), Logit(), Logit(0.05, 2.0), ArcSinh(0.3)]
VALUES = np.array([0.1, 0.5, 0.9])


@pytest.mark.parametrize("link", LINKS, ids=repr)
def test_inverse_link_inverts_link(link):
    assert_allclose(link.apply_inverse_link(link.apply_link(VALUES)), VALUES)


@pytest.mark.slow
@pytest.mark.parametrize("link", LINKS, ids=repr)
def test_pytensor_link_matches_numpy(link):
    import pytensor.tensor as pt

    actual = link.apply_link(pt.as_tensor(VALUES), pt).eval(mode="FAST_COMPILE")
    assert_allclose(actual, link.apply_link(VALUES), atol=1e-12)
