"""Partial pooling of segments' effects, under the count likelihood where counts are small.

The population and its quadrature are those of the default pooled model; only a segment's marginal
likelihood differs.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats
from pymc_models.distributions import Conjugate, Normal
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.families.normal import Estimates
from pymc_models.families.population import PopulationShape
from pymc_models.inference.exact import ExactPosterior, RobustPosterior, solve_exactly
from pymc_models.inference.hyperposterior import QuadratureConvergenceError
from pymc_models.inference.mixture import ColumnMixture, Mixture
from pymc_models.inference.robust_grid import build_grids
from pymc_models.inference.robust_hyperposterior import RobustHyperposterior, find_profiles
from pymc_models.inference.robust_quadrature import RobustQuadrature, RobustRule
from pymc_models.priors.types import Hierarchical, Prior
from pymc_models.segmenting.count_likelihood import KNOT_SCORES, CountLikelihood

_MIN_NORMAL_COUNT = 10  # successes and failures per arm, for a Normal term in the hyperposterior
_REFINEMENT = 2.0
_BLOCK_SIZE = 2000  # populations times segments
_MIN_LIKELIHOOD = 1e-300


@dataclass(frozen=True, eq=False)
class SegmentLikelihoods(Estimates):
    """Observed effects, whose marginal likelihood is binomial wherever `is_small`.

    That log likelihood is stored as linear pieces. Each piece times a Normal
    population has a closed-form integral.
    """

    is_small: Bools
    knots: Floats
    """Increasing effects that resolve each likelihood, shape (segment_count, knot_count)."""
    log_likelihoods: Floats
    """At `knots`, with a maximum near zero."""

    @classmethod
    @cache
    def get_dtypes(cls) -> Mapping[str, type[np.int64 | np.float64]]:
        return Estimates.get_dtypes()

    @classmethod
    def from_estimates(cls, estimates: Estimates, counts: CountLikelihood | None) -> Self:
        means, sds = estimates.estimate.copy(), estimates.se.copy()
        scores = np.tile([-30, *KNOT_SCORES, 30], (len(means), 1))
        knots, log_likelihoods = means[:, None] + sds[:, None] * scores, -(scores**2) / 2
        is_small = np.zeros(len(means), bool)
        if counts and (is_small := counts.min_counts < _MIN_NORMAL_COUNT).any():
            knots[is_small], log_likelihoods[is_small] = counts.take(is_small).tabulate()
            low, high = knots[is_small].T[np.searchsorted(scores[0], [-1.2, 1.2]) - [0, 1]]
            means[is_small], sds[is_small] = (low + high) / 2, (high - low) / 2
        return cls(means, sds, is_small, knots, log_likelihoods)

    def take(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def proposal(self) -> Estimates:
        """Normal likelihoods, wide enough to be importance-weighted to the binomial ones."""
        wide_se = (self.knots[:, -2] - self.knots[:, 1]) / 3
        return Estimates(self.estimate, np.where(self.is_small, wide_se, self.se))

    def compute_log_marginal(self, population: Conjugate, xp: MathBackend = NUMPY) -> Values:
        assert isinstance(population, Normal)
        log_marginals = Estimates.compute_marginal_kernel(self, population)
        small, shape = self.take(self.is_small), log_marginals.shape
        centres, spreads = (
            np.broadcast_to(values, shape)[..., self.is_small].reshape(-1, len(small), 1)
            for values in (population.mean, population.sd)
        )
        size = _BLOCK_SIZE // len(small) + 1
        blocks = [
            small._integrate_pieces(Normal(centres[i : i + size], spreads[i : i + size]))
            for i in range(0, len(centres), size)
        ]
        values = np.log(np.concatenate(blocks).clip(_MIN_LIKELIHOOD))
        log_marginals[..., self.is_small] = values.reshape(*shape[:-1], -1)
        return log_marginals

    def compute_marginal_kernel(self, population: Normal, xp: MathBackend = NUMPY) -> Values:
        return self.compute_log_marginal(population)

    def _integrate_pieces(self, population: Normal) -> Floats:
        """Each piece times the population is a truncated Normal; `erfcx` keeps its tails exact."""
        tilts = population.sigma * (np.diff(self.log_likelihoods) / np.diff(self.knots))
        z = (self.knots - population.mu) / population.sigma
        heights = np.exp(self.log_likelihoods - z * z / 2)
        starts, ends = z[..., :-1] - tilts, z[..., 1:] - tilts
        start_tails, end_tails = (
            np.copysign(special.erfcx(np.abs(bounds) / np.sqrt(2)), bounds) / 2
            for bounds in (starts, ends)
        )
        masses = heights[..., :-1] * start_tails - heights[..., 1:] * end_tails
        has_mode = np.signbit(starts) & ~np.signbit(ends)
        log_totals = self.log_likelihoods[:, :-1] + tilts * (tilts / 2 - z[..., :-1])
        masses[has_mode] += np.exp(log_totals[has_mode])
        return np.asarray(masses.sum(axis=-1))


def solve_segments(prior: Prior, data: SegmentLikelihoods) -> tuple[ExactPosterior, Mixture]:
    """The joint posterior, for draws, and each segment's marginal posterior.

    A segment's marginal has the count likelihood of all the others, but `data.proposal` in place
    of its own. `prior` has its defaults resolved.
    """
    if not isinstance(prior, Hierarchical) or len(data) == 1:
        with suppress(QuadratureConvergenceError):  # faster, but fails on a very narrow prior
            posterior = solve_exactly(prior, data.proposal)
            return posterior, posterior.build_mixture(data.proposal)
    assert isinstance(prior, Hierarchical)
    shape = PopulationShape.from_design(prior, data)
    if len(data) == 1 or not data.is_small.any():
        # Also for light tails, whose own rejection sampler fails on effects 1e5 se apart.
        posterior = RobustPosterior.from_data(prior, shape, data.proposal)
        return posterior, posterior.build_mixture(data.proposal)
    _, first, index, counts = np.unique(data.knots, True, True, True, axis=0)
    groups = data.take(first)
    hyperposterior = RobustHyperposterior(prior, shape, groups, counts.astype(float))
    with np.errstate(all="ignore"):
        grids = build_grids(hyperposterior, find_profiles(hyperposterior), _REFINEMENT)
    rule = RobustRule.from_grids(grids, _REFINEMENT)
    estimates = Estimates(data.estimate, data.se)
    posterior = RobustPosterior(estimates, RobustQuadrature(grids, rule, rule, np.nan))
    return posterior, _build_marginals(rule, groups).take(index.ravel())


def _build_marginals(rule: RobustRule, groups: SegmentLikelihoods) -> Mixture:
    """Divide each segment's likelihood out of the nodes' weights, and update by its proposal."""
    populations, tails = rule.shape.build_components(groups, *rule.nodes[:3]), rule.shape.tails
    assert isinstance(populations, Normal)
    log_marginals = tails.compute_log_marginals(groups.compute_log_marginal(populations))
    offsets = log_marginals.min(axis=1, keepdims=True)
    level_weights = rule.weights[:, None] * rule.nodes.level_weights
    cavity = tails.weights.T @ (level_weights[..., None] * np.exp(offsets - log_marginals))
    log_weights = np.log(cavity.clip(_MIN_LIKELIHOOD)) - offsets
    log_weights += groups.proposal.compute_marginal_kernel(populations)
    weights = special.softmax(log_weights, axis=(0, 1))
    # No component is pruned: one that is negligible under the proposal may hold an outlier's mass.
    rows = tuple(np.indices(weights.shape[:2]).reshape(2, -1))
    return ColumnMixture(weights[rows], groups.proposal.update(populations).take(rows))
