"""Special functions that stay accurate and fast for large arguments.

A difference of `gammaln` or `betaln` values has an error above 0.1 at arguments of 1e14. Here the
leading terms of Stirling's formula cancel analytically, and only its remainder is computed.
"""

import math

import numpy as np
from scipy.special import ndtr

from pymc_models.distributions.links import FAST_NUMPY, NUMPY, MathBackend, Values

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
LARGE_SHAPE = 100.0
_MAX_DIRECT_ARGUMENT = 1e8  # log Γ has a rounding error of 2e-7 here
_MIN_SERIES_ARGUMENT = 15.0  # four terms of the series have an error below 2e-14 above this


def stirling_remainder(z: Values, xp: MathBackend = NUMPY) -> Values:
    """log Γ(z) minus Stirling's approximation to it."""

    def compute_directly(z: Values) -> Values:
        return xp.gammaln(z) - (z - 0.5) * xp.log(z) + z - LOG_ROOT_2PI

    is_small, inverse = z < _MIN_SERIES_ARGUMENT, 1 / xp.maximum(z, _MIN_SERIES_ARGUMENT)
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    if isinstance(series, np.ndarray):  # evaluate log Γ only where it is needed
        series[is_small] = compute_directly(z[is_small])
        return series
    return xp.where(is_small, compute_directly(xp.minimum(z, _MIN_SERIES_ARGUMENT)), series)


def log_beta(a: Values, b: Values, xp: MathBackend = NUMPY) -> Values:
    """log B(a, b)."""
    remainders = stirling_remainder(a, xp) + stirling_remainder(b, xp)
    return (
        (LOG_ROOT_2PI - 0.5 * xp.log(b) + remainders - stirling_remainder(a + b, xp))
        - (a - 0.5) * xp.log1p(b / a)
        - b * xp.log1p(a / b)
    )


def log_multiset(shape: Values, count: Values, xp: MathBackend = NUMPY) -> Values:
    """log of Γ(shape + count) / (Γ(shape) count!), the factor in every conjugate count model."""
    if xp is FAST_NUMPY and np.max(shape) + np.max(count) < _MAX_DIRECT_ARGUMENT:
        return xp.gammaln(shape + count) - xp.gammaln(shape) - xp.gammaln(count + 1.0)
    return -xp.log(shape + count) - log_beta(shape, count + 1.0, xp)


def compute_log_rising_factorial(shape: Values, count: Values, xp: MathBackend = NUMPY) -> Values:
    """log Γ(shape + count) - log Γ(shape), to 4e-8 however large the shape.

    Both arguments are shifted up by four, where Stirling's series holds. With no branch and no
    special function, this compiles and differentiates several times as fast as `log_multiset`.
    """

    def multiply_shifts(z: Values) -> Values:
        ends = z * (z + 3)
        return ends * (ends + 2)  # z (z + 1) (z + 2) (z + 3)

    def sum_series(z: Values) -> Values:
        square = 1 / (z * z)
        return (1 / 12 - square * (1 / 360 - square / 1260)) / z

    count = count * 1.0  # PyTensor would downcast integers
    low, high = shape + 4, shape + (count + 4)
    stirling = (low - 0.5) * xp.log1p(count / low) + count * (xp.log(high) - 1)
    shifts = multiply_shifts(shape + count) / multiply_shifts(shape)
    return stirling + sum_series(high) - sum_series(low) - xp.log(shifts)


def log_gamma_cumulants(shape: Values) -> tuple[Values, Values, Values]:
    """Digamma and its first two derivatives at `shape`, to within a few percent."""
    inverse, shifted = 1 / shape, 1 / (shape + 0.5)
    return (
        -np.log(shifted) - inverse,
        inverse * inverse + shifted,
        -2 * inverse * inverse * inverse - shifted * shifted,
    )


def large_beta_cdf(a: Values, b: Values, x: Values) -> Values:
    """Peizer and Pratt's approximation, within 1e-6 for shapes of `LARGE_SHAPE` or more."""
    s, t, n = a - 0.5, b - 0.5, a + b - 1
    deviation = n * x - s
    correction = (x - 0.5) / 3 + 0.02 * (x / b - (1 - x) / a + (x - 0.5) / (a + b))
    precision = (
        _compute_deviance_ratio(deviation / s) / s + _compute_deviance_ratio(-deviation / t) / t
    ) / (1 + 1 / (6 * n))
    return ndtr((deviation + correction) * np.sqrt(precision))


def large_gamma_cdf(shape: Values, x: Values, side: int = 1) -> Values:
    """Peizer and Pratt's approximation for Gamma(`shape`, 1); `side=-1` gives the upper tail."""
    s = shape - 0.5
    return ndtr(
        side * (x - shape + 1 / 3 - 0.02 / shape) * np.sqrt(_compute_deviance_ratio(x / s - 1) / s)
    )


@np.errstate(all="ignore")
def _compute_deviance_ratio(excess: Values) -> Values:
    """The ratio of the Poisson deviance to its Normal approximation at a relative `excess`."""
    ratio = 2 * (1 - np.log1p(np.maximum(excess, -1)) / excess) / excess
    return np.where(np.abs(excess) < 1e-7, 1.0, ratio)
