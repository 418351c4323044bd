import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from pymc_models.distributions import Beta, Gamma, conjugate

LEVELS = special.ndtr(np.linspace(-6, 6, 97))
SHAPES = st.floats(-1, 9).map(lambda power: 10**power)


def assert_approximate_cdf_matches(distribution):
    values = np.append(distribution.ppf(LEVELS), [-1, 0, 1, distribution.mean, np.inf])
    approximate, exact = distribution.approximate_cdf(values), distribution.cdf(values)
    assert_allclose(approximate, exact, rtol=0, atol=1e-6)
    assert_allclose(approximate, exact, rtol=1e-3, atol=1e-12)  # so extreme intervals hold too


@given(SHAPES, SHAPES)
def test_approximate_cdf_matches_exact_cdf(a, b):
    assert_approximate_cdf_matches(Beta(a, b))
    assert_approximate_cdf_matches(Gamma(a, b))


@pytest.mark.parametrize("other_shape", [100, 200, 300, 1e4, 1e9])
def test_approximate_cdf_is_accurate_at_threshold_shape(other_shape):
    for distribution in Beta(100, other_shape), Beta(other_shape, 100), Gamma(100, other_shape):
        assert_approximate_cdf_matches(distribution)


def test_lower_threshold_shape_fails_tolerance(monkeypatch):
    monkeypatch.setattr(conjugate, "LARGE_SHAPE", 20)
    with pytest.raises(AssertionError):
        assert_approximate_cdf_matches(Beta(20, 40))


@pytest.mark.parametrize("shape", [1e5, 3e5, 1e7, 1e9])
def test_large_shape_gamma_tails_match_mpmath(shape):
    sd = shape**0.5

    def integrate_density(*scores):
        with mpmath.workdps(30):
            log_normalizer = mpmath.loggamma(shape)
            edges = [shape + z * sd for z in scores]
            return float(
                mpmath.quad(
                    lambda x: mpmath.exp((shape - 1) * mpmath.log(x) - x - log_normalizer), edges
                )
            )

    gamma = Gamma(shape, 2.0)
    assert gamma.cdf((shape - 5 * sd) / 2) == pytest.approx(
        integrate_density(-15, -8, -5), rel=1e-8, abs=0
    )
    assert gamma.sf((shape + 5 * sd) / 2) == pytest.approx(
        integrate_density(5, 8, 15), rel=1e-8, abs=0
    )
