"""Small weighted subsets that reproduce sums over a large set (Carathéodory-Tchakaloff)."""

from itertools import product

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.families.base import Family

_MAX_UNCOMPRESSED_COUNT = 600
_POWERS = np.array([pair for pair in product(range(4), repeat=2) if sum(pair) <= 3])


def compress_weights(features: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """At most `len(features)` column indices, with positive weights that keep the row sums.

    The sums are `features @ weights`. Columns with large `weights` are preferred.
    """
    if len(weights) <= len(features):
        return np.arange(len(weights)), weights
    from scipy.optimize import nnls

    preference = np.sqrt(weights) / (features * features).sum(axis=0)
    solution, _ = nnls(features * preference, features @ weights, maxiter=100 * len(features))
    indices = np.flatnonzero(solution)
    return indices, (solution * preference)[indices]


def build_coreset(groups: Family, counts: Floats, cell_width: float) -> tuple[Family, Floats]:
    """A weighted subset of `groups`, which occur `counts` times, for sums of smooth functions.

    Groups are binned by log size and standardised value. In each cell of `cell_width`, the subset
    keeps the sum of every cubic polynomial in the two.
    """
    if len(groups) <= _MAX_UNCOMPRESSED_COUNT:
        return groups, counts
    log_sizes = np.log(groups.size)
    log_sizes -= log_sizes.mean()
    values, variances = groups.approximate_link_moments()
    residuals = values - log_sizes * (log_sizes @ values) / (log_sizes @ log_sizes + 1)
    subsets = []
    for column in _split_by_key(np.floor((log_sizes - log_sizes.min()) / cell_width)):
        lower, median, upper = np.quantile(residuals[column], [0.25, 0.5, 0.75])
        scale = max((upper - lower) / 1.35, np.sqrt(np.min(variances[column])))
        z = 4 * np.arcsinh((residuals[column] - median) / (4 * scale))
        for cell in _split_by_key(np.floor(z / cell_width)):
            members = column[cell]
            points = np.array([log_sizes[members], z[cell]])
            points = (points - points.mean(axis=1, keepdims=True)) * (2 / cell_width)
            first, second = (np.vander(axis, 4, increasing=True).T for axis in points)
            features = first[_POWERS[:, 0]] * second[_POWERS[:, 1]]
            indices, weights = compress_weights(features, counts[members])
            subsets.append((members[indices], weights))
    all_indices, all_weights = zip(*subsets, strict=True)
    return groups.take(np.concatenate(all_indices)), np.concatenate(all_weights)


def _split_by_key(keys: Floats) -> list[Ints]:
    """The indices of each distinct value of `keys`."""
    order = np.argsort(keys)
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
