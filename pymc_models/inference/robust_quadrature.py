"""Quadrature for a population with heavy tails or a size trend, with a measured error.

Trapezoid grids are refined until two in succession give the same bounds and means for the groups
most sensitive to them. With many groups, a coreset replaces them in the likelihood and a few nodes
replace the grids; both are tested on the same groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.families.population import PopulationShape
from pymc_models.inference.compression import build_coreset, compress_weights
from pymc_models.inference.hyperposterior import QuadratureConvergenceError
from pymc_models.inference.mixture import ColumnMixture, merge_components
from pymc_models.inference.robust_grid import BranchGrid, build_grids
from pymc_models.inference.robust_hyperposterior import Nodes, RobustHyperposterior, find_profiles
from pymc_models.priors.types import Hierarchical

TOLERANCE = 1e-3
"""The error allowed in a group's mean or bound, as a share of its 89% interval's width."""
_LEVELS = np.array([[0.055], [0.945]])
_REFINEMENT_RATIO = 1.35
_MAX_ERROR_RATIO = 4.0
"""The difference between successive grids is usually over this many times the finer one's error."""
_MAX_REFINEMENT = 12.0
_MAX_CORESET_LEVEL = 8
_MAX_UNCOMPRESSED_SIZE = 40_000  # nodes times distinct groups


class GroupPosteriors(NamedTuple):
    """The posterior of some groups; each array has shape (group_count,)."""

    mixture: ColumnMixture
    data_weight: Floats
    outlier_probability: Floats


@dataclass(frozen=True, eq=False)
class RobustRule:
    """Nodes with normalised weights."""

    shape: PopulationShape
    nodes: Nodes
    weights: Floats
    bin_widths: tuple[float, float]
    """For `merge_components`."""

    @classmethod
    def from_grids(cls, grids: Sequence[BranchGrid], refinement: float) -> Self:
        weights = special.softmax(np.concatenate([grid.log_mass for grid in grids]))
        kept = weights > 1e-4 / refinement**6 / len(weights)
        nodes = Nodes.concatenate(grid.nodes for grid in grids).take(kept)
        bin_widths = 0.45 / refinement, 0.03 / refinement
        return cls(
            grids[0].hyperposterior.shape, nodes, weights[kept] / weights[kept].sum(), bin_widths
        )

    def select_nodes(self, indices: Ints, weights: Floats) -> Self:
        return replace(self, nodes=self.nodes.take(indices), weights=weights / weights.sum())

    def reweight(self, log_ratios: Floats) -> Self:
        """The rule for a likelihood that differs by `log_ratios` (node_count, level_count)."""
        joint = special.softmax(
            np.log(self.weights[:, None] * self.nodes.level_weights) + log_ratios
        )
        weights = joint.sum(axis=1)
        nodes = self.nodes._replace(level_weights=joint / (weights[:, None] + 1e-300))
        return replace(self, nodes=nodes, weights=weights)

    def update_components(self, groups: Family) -> tuple[Floats, Conjugate]:
        """Responsibilities and posteriors, shape (node_count, component_count, group_count)."""
        populations = self.shape.build_components(groups, *self.nodes[:3])
        responsibilities = self.shape.compute_responsibilities(
            groups, populations, self.nodes.level_weights
        )
        return responsibilities, groups.update(populations)

    @np.errstate(all="ignore")
    def update(self, groups: Family) -> GroupPosteriors:
        responsibilities, components = self.update_components(groups)
        weights = responsibilities * self.weights[:, None, None]
        spreads = self.shape.tails.compute_spreads(self.nodes.spread, groups.conjugate.link)
        precisions = spreads[..., None] ** -2 + groups.size / _estimate_unit_variances(groups)
        log_sds = -np.log(precisions) / 2
        if self.bin_widths[0] == np.inf:  # the branches differ in the variance of the means
            log_sds += (self.nodes.slope != 0)[:, None, None]
        return GroupPosteriors(
            merge_components(weights, components, log_sds, self.bin_widths),
            groups.size * (weights / components.worth).sum(axis=(0, 1)),
            weights[:, 1:].sum(axis=(0, 1)),
        )

    def average_likelihoods(self, groups: Family, power: int) -> Floats:
        """The log of the mean of each group's marginal likelihood raised to `power`."""
        components = self.shape.build_components(groups, *self.nodes[:3])
        log_likelihoods = self.shape.compute_log_likelihoods(groups, components)
        log_marginals = self.shape.tails.compute_log_marginals(log_likelihoods)
        weights = (self.weights[:, None] * self.nodes.level_weights)[..., None]
        return np.asarray(special.logsumexp(power * log_marginals, b=weights, axis=(0, 1)))

    def draw_prior_values(self, groups: Family, count: int, rng: np.random.Generator) -> Floats:
        """Parameters of new groups with the sizes of `groups`, shape (count, group_count)."""
        nodes = self.nodes.take(rng.choice(len(self.weights), count, p=self.weights))
        return self.shape.draw_prior_values(groups, nodes.draw_levels(rng), rng)

    def summarize(self, groups: Family) -> Floats:
        """The lower bound, upper bound and mean of each group, shape (3, group_count)."""
        mixture = self.update(groups).mixture
        bounds = mixture.quantiles(_LEVELS)
        # The mean of a group with no data may be undefined under a heavy-tailed hyperprior.
        return np.vstack([bounds, np.where(groups.size > 0, mixture.mean, bounds[0])])


def _estimate_unit_variances(groups: Family) -> Floats:
    """The link-scale variance of one unit of each group's size."""
    return np.where(groups.size > 0, groups.approximate_link_moments()[1] * groups.size, 1)


class RobustQuadrature(NamedTuple):
    grids: list[BranchGrid]
    rule: RobustRule
    """The nodes of `grids`."""
    group_rule: RobustRule
    """The rule for the posteriors of all groups, which has fewer nodes if they are many."""
    error: float
    """The largest error measured, as a share of an interval's width."""


def build_hyperposterior(
    prior: Hierarchical, shape: PopulationShape, groups: Family, counts: Ints, level: int = 0
) -> RobustHyperposterior:
    """For distinct `groups` that occur `counts` times. A `level` halves the coreset's cells."""
    has_data = groups.size > 0
    cell_width = min(1.0, (1e4 / counts.sum()) ** (1 / 8)) / 2**level
    coreset = build_coreset(groups.take(has_data), counts[has_data].astype(float), cell_width)
    return RobustHyperposterior(prior, shape, *coreset)


@np.errstate(all="ignore")
def build_robust_quadrature(
    prior: Hierarchical, shape: PopulationShape, groups: Family, counts: Ints
) -> RobustQuadrature:
    """Integrate the hyperposterior given distinct `groups`, each of which occurs `counts` times."""
    probes = groups.take(_select_probe_groups(groups))

    def integrate(hyperposterior: RobustHyperposterior) -> RobustQuadrature:
        quadrature, expected = _refine_grids(hyperposterior, probes)
        if len(quadrature.rule.weights) * len(groups) > _MAX_UNCOMPRESSED_SIZE:
            return _compress_quadrature(quadrature, groups, probes, expected)
        return quadrature

    quadrature = integrate(first := build_hyperposterior(prior, shape, groups, counts))
    if len(first.groups) == np.count_nonzero(groups.size):
        return quadrature
    # Reweighting the rule finds the first coreset that agrees with the next.
    current, rule = first, quadrature.group_rule
    summary, log_evidence = rule.summarize(probes), first.compute_log_evidence(*rule.nodes[:3])
    for level in range(1, _MAX_CORESET_LEVEL):
        finer = build_hyperposterior(prior, shape, groups, counts, level)
        log_ratios = finer.compute_log_evidence(*rule.nodes[:3]) - log_evidence
        previous, summary = summary, rule.reweight(log_ratios).summarize(probes)
        if (error := measure_error(previous, summary)) < 0.7 * TOLERANCE:
            quadrature = quadrature if current is first else integrate(current)
            return quadrature._replace(error=max(error, quadrature.error))
        current = finer
    raise QuadratureConvergenceError


def measure_error(actual: Floats, expected: Floats) -> float:
    """The largest difference between two results of `summarize`, in interval widths."""
    lower, upper, mean = expected
    # The mean of a very skewed posterior lies outside its interval.
    width = np.maximum(upper, mean) - np.minimum(lower, mean)
    return float(np.max(np.abs(actual - expected) / np.maximum(width, 1e-9 * np.abs(mean))))


def _refine_grids(
    hyperposterior: RobustHyperposterior, probes: Family
) -> tuple[RobustQuadrature, Floats]:
    """The first grids that agree with the previous, and their summary of `probes`."""
    refinement = 1.0
    profiles, previous, change = find_profiles(hyperposterior), None, np.inf
    while refinement < _MAX_REFINEMENT:
        grids = build_grids(hyperposterior, profiles, refinement)
        rule = RobustRule.from_grids(grids, refinement)
        summary = rule.summarize(probes)
        if previous is not None:
            previous_change, change = change, measure_error(previous, summary)
            # If the changes fall geometrically, this is the sum of those still to come.
            error = change / np.clip(previous_change / (change + 1e-12) - 1, 1, _MAX_ERROR_RATIO)
            if error < 0.8 * TOLERANCE:
                return RobustQuadrature(grids, rule, rule, float(error)), summary
        previous, refinement = summary, refinement * _REFINEMENT_RATIO
    raise QuadratureConvergenceError


def _compress_quadrature(
    quadrature: RobustQuadrature, groups: Family, probes: Family, expected: Floats
) -> RobustQuadrature:
    """Set `group_rule` to the first small rule whose summary of `probes` is `expected`."""
    others = groups.take(np.s_[:: len(groups) // 8 + 1])
    sample = groups.from_arrays(
        np.append(probes.outcome, others.outcome), np.append(probes.design, others.design)
    )
    for rule in _generate_small_rules(quadrature.rule, sample):
        if (error := measure_error(rule.summarize(probes), expected)) < 0.6 * TOLERANCE:
            return quadrature._replace(group_rule=rule, error=max(error, quadrature.error))
    return quadrature


def _generate_small_rules(rule: RobustRule, sample: Family) -> Iterator[RobustRule]:
    """Subsets of the nodes of `rule`, in order of size."""
    # Where the spread is well identified, the groups' CDFs span few dimensions over the nodes.
    if len(rule.weights) < 400:
        features = _compute_cdf_features(rule, sample)
        for rank in (4, 8, 14):
            yield rule.select_nodes(*compress_weights(features[: rank + 1], rule.weights))

    # Where it is near zero, each spread keeps the moments of its centres and slopes. A group's
    # components at one spread then merge into one, which is smooth however few they were.
    nodes, subsets = rule.nodes, []
    rows = np.unique(np.where(nodes.slope == 0, nodes.spread, -nodes.spread), return_inverse=True)[
        1
    ]
    for row in range(rows.max() + 1):
        members = np.flatnonzero(rows == row)
        weights = rule.weights[members]
        points = np.array([nodes.centre[members], nodes.slope[members]])
        points -= np.average(points, axis=1, weights=weights, keepdims=True)
        x, y = points / (np.sqrt(np.average(points**2, axis=1, weights=weights))[:, None] + 1e-300)
        indices, weights = compress_weights(np.array([x**0, x, y, x * x, x * y, y * y]), weights)
        subsets.append((members[indices], weights))
    all_indices, all_weights = zip(*subsets, strict=True)
    small = rule.select_nodes(np.concatenate(all_indices), np.concatenate(all_weights))
    yield replace(small, bin_widths=(np.inf, rule.bin_widths[1]))


def _compute_cdf_features(rule: RobustRule, groups: Family) -> Floats:
    """A constant, then the principal components over the nodes of the approximate CDFs."""
    responsibilities, components = rule.update_components(groups)
    means, sds = components.mean, components.sd
    mean = rule.weights @ (responsibilities * means).sum(axis=1)
    sd = np.sqrt(rule.weights @ (responsibilities * (sds**2 + (means - mean) ** 2)).sum(axis=1))
    cdfs = [special.ndtr((mean + z * sd - means) / sds) for z in (-1.6, 0, 1.6)]
    features = np.nan_to_num(np.hstack([(responsibilities * cdf).sum(axis=1) for cdf in cdfs]))
    features -= rule.weights @ features
    _, scales, directions = np.linalg.svd(
        np.sqrt(rule.weights)[:, None] * features, full_matrices=False
    )
    return np.vstack([np.ones(len(features)), directions @ features.T / (scales[:, None] + 1e-12)])


def _select_probe_groups(groups: Family) -> Ints:
    """Indices of the smallest and largest groups, and of some at each degree of outlyingness."""
    values, variances = groups.approximate_link_moments()
    order = np.argsort((values - np.median(values)) / np.sqrt(variances + np.median(variances)))
    # Borderline outliers are the most sensitive, and their rank is unknown.
    ranks = 3 ** np.arange(max(int(np.log(len(groups) / 2) / np.log(3)), 2)) - 1
    ranks = ranks[ranks < len(groups)]
    return np.unique([groups.size.argmin(), groups.size.argmax(), *order[ranks], *order[~ranks]])
