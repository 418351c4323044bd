"""Each segment's posterior on a grid, where it can be reweighted by the exact count likelihood.

Probabilities and expected losses are sums over the same grid, so they agree far into the tails.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats
from pymc_models.families.normal import Estimates
from pymc_models.inference.mixture import Mixture
from pymc_models.segmenting.count_likelihood import CountLikelihood
from pymc_models.segmenting.pooling import SegmentLikelihoods

_KNOTS = np.sinh(np.linspace(-4.5, 4.5, 41))  # in posterior sds
_CELLS_PER_KNOT = 6
_LARGE_SAMPLE_COUNT = 20  # successes and failures in each arm, at which the likelihood is Normal
_MIN_TAIL = 1e-300


class EffectGrid(NamedTuple):
    """A histogram for each segment."""

    edges: Floats
    """Increasing, shape (segment_count, cell_count + 1)."""
    masses: Floats

    @classmethod
    def from_mixture(cls, mixture: Mixture, knots: Floats) -> Self:
        """Interpolate the CDF of a Normal `mixture` between sorted `knots`, in normal scores."""
        signs = np.where(knots > mixture.mean[:, None], -1, 1)  # each tail keeps its precision
        means, sds = mixture.components.mean, mixture.components.sd
        tails = np.transpose(
            [
                mixture.average(special.ndtr(sign * (knot - means) / sds))
                for sign, knot in zip(signs.T, knots.T, strict=True)
            ]
        )
        scores = signs * special.ndtri(tails.clip(_MIN_TAIL, 1 - 1e-16))
        steps = np.arange(_CELLS_PER_KNOT) / _CELLS_PER_KNOT

        def subdivide(values: Floats) -> Floats:
            inner = values[:, :-1, None] + np.diff(values)[..., None] * steps
            return np.column_stack([inner.reshape(len(values), -1), values[:, -1]])

        masses = _compute_normal_masses(subdivide(scores))
        # Interpolating towards a tail that underflowed would overstate it.
        is_resolved = tails > _MIN_TAIL
        masses *= (is_resolved[:, 1:] & is_resolved[:, :-1]).repeat(_CELLS_PER_KNOT, axis=1)
        return cls(subdivide(knots), masses / masses.sum(axis=1, keepdims=True))

    @property
    def values(self) -> Floats:
        return (self.edges[:, 1:] + self.edges[:, :-1]) / 2

    def compute_expectation(self, values: Floats) -> Floats:
        return np.asarray((self.masses * values).sum(axis=1))

    def compute_quantiles(self, levels: Floats) -> Floats:
        """Shape (segment_count, level_count), for `levels` that broadcast to it."""
        cdf = np.insert(self.masses.cumsum(axis=1), 0, 0.0, axis=1)
        levels = np.broadcast_to(levels, (len(cdf), levels.shape[-1]))
        return np.array([*map(np.interp, levels, cdf, self.edges)])

    def compute_log_ratios(self, estimates: Estimates, counts: CountLikelihood) -> Floats:
        """In each cell, the log of the binomial likelihood over the Normal one of `estimates`."""
        scores = (self.edges - estimates.estimate[:, None]) / estimates.se[:, None]
        normal = _compute_normal_masses(scores)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            log_ratios = counts.evaluate(self.values) + np.log(np.diff(self.edges) / normal)
        return np.where(normal > 1e50 * _MIN_TAIL, log_ratios, -np.inf)

    def take(self, rows: Bools) -> Self:
        return type(self)(self.edges[rows], self.masses[rows])

    def reweight(self, log_ratios: Floats) -> Self:
        with np.errstate(divide="ignore"):
            log_masses = np.log(self.masses) + log_ratios
        # A prior with no mass on any possible difference in rates is left as it is.
        masses, rows = self.masses.copy(), ~np.isneginf(log_masses).all(axis=1)
        masses[rows] = special.softmax(log_masses[rows], axis=1)
        return self._replace(masses=masses)


def tabulate_effects(
    mixture: Mixture,
    data: SegmentLikelihoods,
    counts: CountLikelihood | None,
    prob: float,
    threshold: float,
    is_shared: bool = False,
) -> tuple[EffectGrid, Floats]:
    """The grid, and the mean and interval bounds, shape (3, segment_count).

    Args:
        mixture: The posteriors given `data.proposal`, whose Normal likelihoods are replaced
            wherever the `counts` are small.
        threshold: An effect that must be an edge of the grid.
        is_shared: Whether all segments have one effect, which every likelihood then informs.
    """
    tails = np.array([1 - prob, 1 + prob]) / 2
    summaries = np.array([mixture.mean, *mixture.quantiles(tails[:, None])])
    mean, lower, upper = summaries[..., None]
    knots = [mean + _KNOTS * (upper - lower) / np.ptp(special.ndtri(tails)), threshold + 0 * mean]
    if not is_shared:  # an outlier's posterior is as wide as its likelihood
        knots.append(data.knots)
    grid = EffectGrid.from_mixture(mixture, np.sort(np.hstack(knots)))
    if counts is None or not (rows := counts.min_counts < _LARGE_SAMPLE_COUNT).any():
        return grid, summaries
    log_ratios = grid.take(rows).compute_log_ratios(data.proposal.take(rows), counts.take(rows))
    if is_shared:
        rows, log_ratios = np.ones_like(rows), log_ratios.sum(axis=0)
    exact = grid.take(rows).reweight(log_ratios)
    grid.masses[rows] = exact.masses
    summaries[0, rows] = exact.compute_expectation(exact.values)
    summaries[1:, rows] = exact.compute_quantiles(tails).T
    return grid, summaries


def _compute_normal_masses(scores: Floats) -> Floats:
    """The standard Normal mass between consecutive `scores`, precise in both tails."""
    upper, lower = -np.diff(special.ndtr(-scores)), np.diff(special.ndtr(scores))
    return np.asarray(np.where(scores[:, :-1] > 0, upper, lower).clip(0))
