"""Quasi-random points, which integrate more accurately than as many independent draws."""

from functools import cache
from itertools import count

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints

GAMMA_POINT_COUNT = 8_192
# The Korobov multiplier with the least P2 discrepancy in 48 dimensions, each of weight 0.02.
_MULTIPLIER = 915
_MIN_CUBE_SHAPE = 15  # from which Wilson and Hilferty's cube is within 0.01 sd of a quantile
_TABLE_SCORES = np.linspace(-4, 4, 41)
_TABLE_LEVELS = special.ndtr(_TABLE_SCORES)


def build_lattice(point_count: int, dimension_count: int) -> Floats:
    """A Kronecker sequence in the unit cube: multiples of the square roots of primes, modulo 1."""
    candidates = np.arange(2, 12 * dimension_count)
    primes = [n for n in candidates if (n % candidates[: int(n**0.5) - 1]).all()]
    steps = np.append(1 / point_count, np.sqrt(primes[: dimension_count - 1]))
    return np.asarray(steps[:, None] * (np.arange(point_count) + 0.5) % 1)


def approximate_gamma_quantiles(shape: Floats, scores: Floats) -> Floats:
    """Wilson and Hilferty's quantiles of a standard Gamma, at standard normal `scores`."""
    variance = 1 / (9 * shape)
    root = scores * np.sqrt(variance)
    root += 1 - variance
    return np.asarray(root * root * root * shape)


class GammaLattice:
    """A source of `GAMMA_POINT_COUNT` joint points of independent standard Gamma variables."""

    def __init__(self) -> None:
        self._dimensions = count()

    def __call__(self, shapes: Floats) -> Floats:
        """A row of points for each of `shapes`, each on a new dimension of the lattice."""
        return np.array([self._transform_dimension(shape) for shape in shapes])

    def _transform_dimension(self, shape: Floats) -> Floats:
        scores, index, fraction = _tabulate_dimension(next(self._dimensions))
        if shape >= _MIN_CUBE_SHAPE:
            return approximate_gamma_quantiles(shape, scores)
        # A quantile's cube root is nearly linear in the score.
        roots = np.cbrt(special.gammaincinv(max(float(shape), 1e-9), _TABLE_LEVELS))
        root = roots.take(index) + np.diff(roots).take(index) * fraction
        return np.asarray(root * root * root)


@cache
def _tabulate_dimension(dimension: int) -> tuple[Floats, Ints, Floats]:
    """A dimension's normal scores, and each one's interval and position in `_TABLE_SCORES`."""
    step = pow(_MULTIPLIER, dimension, GAMMA_POINT_COUNT)
    # The shift keeps any one point from being extreme in every dimension.
    shift = np.random.default_rng(dimension).integers(GAMMA_POINT_COUNT)
    ranks = (step * np.arange(GAMMA_POINT_COUNT) + shift) % GAMMA_POINT_COUNT
    scores = special.ndtri((ranks + 0.5) / GAMMA_POINT_COUNT)
    fraction, index = np.modf(np.interp(scores, _TABLE_SCORES, np.arange(len(_TABLE_SCORES))))
    return scores, index.astype(np.int64), fraction
