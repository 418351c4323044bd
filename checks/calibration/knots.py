"""A monotone piecewise-linear map from nominal probabilities to empirical frequencies."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from checks.arrays import Floats
from checks.errors import InputError

type Knots = tuple[tuple[float, float], ...]
"""Pairs of a nominal quantile level and the frequency of true values below that quantile."""

_MAX_NORMAL_SCORE = 7.0  # a probability closer to 1 has too few significant digits
# The endpoints of the usual intervals are knots, so they have no interpolation error.
_TAIL_LEVELS = np.array([0.001, 0.005, 0.01, 0.025, 0.04, 0.055, 0.075, 0.1, 0.15, 0.25, 0.375])
_LEVELS = np.concatenate([_TAIL_LEVELS, [0.5], 1 - _TAIL_LEVELS[::-1]]).round(3)


def fit_knots(positions: Floats, weights: Floats) -> Knots:
    """Weighted quantiles of `positions`, at each level with three or more positions beyond it."""
    levels = _LEVELS[np.minimum(_LEVELS, 1 - _LEVELS) * len(positions) >= 3]
    quantiles = np.quantile(positions, levels, weights=weights, method="inverted_cdf")
    in_range = np.abs(special.ndtri(quantiles)) < _MAX_NORMAL_SCORE
    quantiles, first_indices = np.unique(quantiles[in_range], return_index=True)
    if len(quantiles) < 2:
        raise InputError(
            "The true values are too far outside their posteriors to recalibrate: nearly all "
            "positions are 0 or 1. Use a method that suits the simulated data."
        )
    return tuple(zip(quantiles.tolist(), levels[in_range][first_indices].tolist(), strict=True))


def is_increasing(knots: Knots) -> bool:
    """Whether there are two or more knots, strictly increasing inside the unit square."""
    pairs = itertools.pairwise([(0.0, 0.0), *knots, (1.0, 1.0)])
    return len(knots) > 1 and all(x0 < x1 and y0 < y1 for (x0, y0), (x1, y1) in pairs)


def interpolate_knots(knots: Sequence[Sequence[float]], probabilities: ArrayLike) -> Floats:
    """Interpolate on the probit scale, on which a wrong normal width or centre is linear."""
    x, y = special.ndtri(np.transpose(knots))
    scores = special.ndtri(np.asarray(probabilities, dtype=float))
    extrapolation = (scores - scores.clip(x[0], x[-1])) * (y[-1] - y[0]) / (x[-1] - x[0])
    mapped = (np.interp(scores, x, y) + extrapolation).clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)
    return np.asarray(special.ndtr(np.where(np.isinf(scores), scores, mapped)))
