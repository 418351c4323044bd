"""Risk adjustment: values averaged over the covariates of all rows (direct standardisation).

The inverse link is not linear, so the value of an average row is not the average value.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from checks.arrays import Floats
from pymc_models.distributions.links import NUMPY, Link, MathBackend, Values
from pymc_models.latent.structure import Nesting

_BIN_COUNT = 24
_BLOCK_SIZE = 200_000


class CaseMix(NamedTuple):
    columns: Floats
    """The standardised covariates of each row, shape (row_count, term_count)."""
    weights: Floats
    """Each row's share of the trials or the exposure."""
    is_mixed: Floats
    """1 for each term that is averaged over, and 0 for one that the points already include."""

    def standardize(
        self, points: Values, effects: Values, link: Link, xp: MathBackend = NUMPY
    ) -> Values:
        """The mean over rows of the inverse link at `points` (..., point) plus each row's terms."""
        effects = effects * self.is_mixed
        if xp is not NUMPY:
            offsets = xp.dot(self.columns, effects)
            return xp.dot(link.apply_inverse_link(points[..., None] + offsets, xp), self.weights)
        offsets, weights = self._compress_rows(effects.reshape(-1, effects.shape[-1]))
        flat = points.reshape(len(offsets), -1)
        step = max(_BLOCK_SIZE // max(flat.shape[1], 10 * len(weights)), 1)
        blocks = [
            _average_inverse_link(flat[i : i + step], offsets[i : i + step], weights, link)
            for i in range(0, len(flat), step)
        ]
        return np.concatenate(blocks).reshape(points.shape)

    def _compress_rows(self, effects: Floats) -> tuple[Floats, Floats]:
        """A few offsets for each draw of `effects`, with weights, that stand for all the rows'.

        Rows are binned by their offset at the mean effects. Each bin gives two offsets that have
        the mean and the variance of its rows' in that draw.
        """
        if len(self.weights) <= 2 * _BIN_COUNT:
            return effects @ self.columns.T, self.weights
        typical = self.columns @ effects.mean(axis=0)
        scaled = (typical - typical.min()) / (np.ptp(typical) * (1 + 1e-9) + 1e-300)
        bins = Nesting((scaled * _BIN_COUNT).astype(np.int8), _BIN_COUNT)
        offsets, weights = [], []
        for rows in bins.list_children():
            columns, shares = self.columns[rows], self.weights[rows]
            mean = shares @ columns / shares.sum()
            covariance = ((columns - mean).T * shares) @ (columns - mean) / shares.sum()
            sd = np.sqrt(np.abs(((effects @ covariance) * effects).sum(axis=1)))
            offsets += [effects @ mean - sd, effects @ mean + sd]
            weights += [shares.sum() / 2] * 2
        return np.column_stack(offsets), np.array(weights)


def _average_inverse_link(points: Floats, offsets: Floats, weights: Floats, link: Link) -> Floats:
    """For many points, the average is interpolated on the link scale, where it is nearly linear."""

    def average(points: Floats) -> Floats:
        return np.asarray(link.apply_inverse_link(points[..., None] + offsets[:, None]) @ weights)

    lower, upper = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    centre, half_width = (lower + upper) / 2, (upper - lower) / 2 + 1e-12
    node_count = int(6 + 2 * half_width.max())
    if points.shape[1] <= node_count or max(-lower.min(), upper.max()) > 20:
        return average(points)
    nodes = chebyshev.chebpts1(node_count)
    values = link.apply_link(average(centre + half_width * nodes))
    coefficients = np.linalg.solve(chebyshev.chebvander(nodes, node_count - 1), values.T)
    interpolated = chebyshev.chebval((points - centre) / half_width, coefficients[..., None], False)
    return np.asarray(link.apply_inverse_link(interpolated))
