"""Additive terms of a log marginal likelihood, compressed to a size independent of the groups."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from checks.arrays import Floats
from pymc_models.distributions.links import MathBackend, Values

# A term is analytic within π of the real axis in log(value), so on a unit interval of log(value)
# Chebyshev interpolation at this many nodes is exact to rounding error.
_NODES = chebyshev.chebpts1(14)
_MOMENTS_TO_WEIGHTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_MAX_UNCOMPRESSED_SIZE = 100


class Term(NamedTuple):
    """One summand of each group's log marginal: `weights * function(values, population, xp)`."""

    function: Callable[[Floats, Any, MathBackend], Values]
    values: Floats
    """Non-negative, shape (group_count,)."""
    weights: Floats

    def compress(self) -> "Term":
        """A term with few `values` and the same weighted sum, for any population."""
        if len(self.values) <= _MAX_UNCOMPRESSED_SIZE:
            return self
        values, index = np.unique(self.values, return_inverse=True)
        weights = np.bincount(index, self.weights)
        if len(values) <= _MAX_UNCOMPRESSED_SIZE:
            return Term(self.function, values, weights)

        is_zero = values == 0
        logs = np.log(values[~is_zero])
        starts, interval = np.unique(np.floor(logs), return_inverse=True)
        basis = chebyshev.chebvander(2 * (logs - starts[interval]) - 1, len(_NODES) - 1)
        moments = np.array([np.bincount(interval, weights[~is_zero] * row) for row in basis.T])
        return Term(
            self.function,
            np.append(values[is_zero], np.exp(starts[:, None] + (_NODES + 1) / 2)),
            np.append(weights[is_zero], moments.T @ _MOMENTS_TO_WEIGHTS),
        )
