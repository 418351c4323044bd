"""Quadrature rules for the posterior of a population's centre and spread, for every family.

Trapezoid rules in the spread and the standardised centre converge exponentially. A rule is accepted
only when a finer one gives the same probabilities for the groups most sensitive to it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.families.base import Family
from pymc_models.inference.hyperposterior import HyperposteriorProfile, QuadratureConvergenceError
from pymc_models.inference.mixture import Mixture

TOLERANCE = 3e-6
"""The absolute error allowed in a posterior probability."""
_MAX_NODE_COUNT = 150_000
_MAX_GROUPS_WITHOUT_GAUSS = 50
_GAUSS_ORDERS = (1, 2, 3, 4, 6, 8, 11)


class QuadratureRule(NamedTuple):
    """Nodes and normalised weights; every array has shape (node_count,)."""

    profile: HyperposteriorProfile
    link_centre: Floats
    spread: Floats
    weights: Floats
    error: float = np.nan
    """The largest absolute difference in a probability between this rule and a finer one."""

    @property
    def centre(self) -> Floats:
        return np.asarray(self.profile.hyperposterior.link.apply_inverse_link(self.link_centre))

    def build_mixture(self, groups: Family) -> Mixture:
        """The posterior of each of `groups`, with one component for each node."""
        population = self.profile.hyperposterior.build_population(self.link_centre, self.spread)
        return Mixture(self.weights, groups.update(population))


@np.errstate(all="ignore")
def build_rule(
    groups: Family, profile: HyperposteriorProfile, tolerance: float = TOLERANCE
) -> QuadratureRule:
    """A small rule that gives the posterior probabilities of `groups` to within `tolerance`."""
    probes = groups.take(_select_probe_groups(groups))
    refinement, rule = 1.0, _build_trapezoid_rule(profile, 1.0, tolerance)
    bounds = rule.build_mixture(probes).quantiles(np.array([[0.055], [0.945]]))
    width = np.maximum(bounds[1] - bounds[0], rule.build_mixture(probes).mean_component_sd)

    def evaluate_probes(rule: QuadratureRule) -> Floats:
        """The CDF at both `bounds` and the rescaled mean, shape (3, probe_count)."""
        mixture = rule.build_mixture(probes)
        # The mean of a group with no data may be undefined under a heavy-tailed hyperprior.
        mean = np.where(probes.size > 0, 0.1 * mixture.mean / width, 0)
        return np.vstack([mixture.cdf(bounds[:, None]), mean])

    current = evaluate_probes(rule)
    while True:
        refinement *= 1.4
        reference = evaluate_probes(finer := _build_trapezoid_rule(profile, refinement, tolerance))
        error = np.abs(current - reference).max()
        # Beyond 10,000 nodes the remaining error is rounding or a tail of negligible mass.
        if error < tolerance * (1 if len(finer.weights) < 10_000 else 30):
            break
        rule, current = finer, reference
    if len(groups) <= _MAX_GROUPS_WITHOUT_GAUSS:
        return rule._replace(error=error)

    # With many groups the hyperposterior is narrow, and a low-order Gauss rule suffices. Under
    # strong shrinkage a probability error barely moves a quantile, so the tolerance is relaxed.
    lower, upper = groups.conjugate.link.apply_link(bounds)
    unpooled_width = 3 * np.sqrt(np.median(groups.approximate_link_moments()[1]))
    allowed_errors = tolerance * np.clip(np.nan_to_num(unpooled_width / (upper - lower)), 1, 30)
    for order in _GAUSS_ORDERS:
        gauss_rule = _build_gauss_rule(finer, order, refinement, tolerance)
        if ((errors := np.abs(evaluate_probes(gauss_rule) - reference)) < allowed_errors).all():
            return gauss_rule._replace(error=errors.max())
    return rule._replace(error=error)


@np.errstate(all="ignore")
def build_coarse_rule(profile: HyperposteriorProfile) -> QuadratureRule:
    """A rule with many spreads and a loose tolerance, for the spread's mean and quantiles."""
    return _build_trapezoid_rule(profile, 1.0, 1e-3, min_spread_count=160)


def _select_probe_groups(groups: Family) -> Ints:
    """Indices of the smallest, the most outlying and a large group, and more if there are many."""
    size = groups.size
    values, variances = groups.approximate_link_moments()
    z = (values - np.median(values)) / np.sqrt(variances + np.median(variances))
    indices = [size.argmin(), np.abs(z).argmax(), np.argsort(size)[len(size) * 3 // 4]]
    if len(groups) > _MAX_GROUPS_WITHOUT_GAUSS:
        indices += [z.argmin(), z.argmax(), values.argmin(), values.argmax()]
        indices += range(0, len(groups), len(groups) // 8)
    return np.unique(indices)


def _build_trapezoid_rule(
    profile: HyperposteriorProfile, refinement: float, tolerance: float, min_spread_count: int = 16
) -> QuadratureRule:
    low, high = profile.spread_bounds
    count = round(max(min_spread_count, (high - low) / 0.35) * refinement)
    link_spreads = low + (np.arange(count) + 0.5) * (high - low) / count
    _, centre, spread, log_mass = _build_centre_nodes(profile, link_spreads, refinement, tolerance)
    weights = special.softmax(log_mass)
    kept = weights > tolerance / (10 * len(weights))
    return QuadratureRule(profile, centre[kept], spread[kept], weights[kept] / weights[kept].sum())


def _build_centre_nodes(
    profile: HyperposteriorProfile, link_spreads: Floats, refinement: float, tolerance: float
) -> tuple[Ints, Floats, Floats, Floats]:
    """Trapezoid nodes at each of `link_spreads`: spread index, link centre, spread and log mass."""
    # A small group's conditional sd is about the spread, so the step must be smaller than that.
    # Spreads with little posterior mass tolerate a larger step.
    spreads = profile.spread_link.apply_inverse_link(link_spreads)
    bandwidth = np.hypot(1, _compute_centre_sd(profile, link_spreads) / spreads)
    mass = special.softmax(profile.interpolate_modes(link_spreads).log_density)
    inverse_tolerance = np.maximum(mass / tolerance, 1)
    smooth_step = np.pi * np.sqrt(2 / (np.log(inverse_tolerance) + 5)) / bandwidth
    step = np.maximum(smooth_step, 1 / inverse_tolerance) / refinement

    max_z = 5.5
    while True:
        counts = np.ceil(2 * max_z / step).astype(np.int64) + 1
        if counts.sum() > _MAX_NODE_COUNT:
            raise QuadratureConvergenceError
        index, ends = np.repeat(np.arange(len(link_spreads)), counts), np.cumsum(counts)
        z = (np.arange(ends[-1]) - (ends - (counts + 1) / 2)[index]) * step[index]
        link_centre, spread, log_density = profile.evaluate_nodes(link_spreads[index], z)
        log_mass = log_density + np.log(step)[index]
        boundary = log_density[np.append(ends - 1, ends - counts)] - log_mass.max()
        if np.exp(boundary).sum() < 0.1 * tolerance * np.exp(log_mass - log_mass.max()).sum():
            return index, link_centre, spread, log_mass
        max_z *= 1.4


def _build_gauss_rule(
    reference: QuadratureRule, order: int, refinement: float, tolerance: float
) -> QuadratureRule:
    """A Gauss rule for the spread's marginal, and at each node one for the centre's conditional."""
    profile = reference.profile
    # A group's variance is about spread² plus the centre's variance, so integrate in its log.
    centre_sd = _compute_centre_sd(profile, profile.spread_grid[:1])[0]
    log_variances = np.log1p((reference.spread / centre_sd) ** 2)
    nodes, spread_weights = _compute_gauss_nodes(log_variances, reference.weights, order)
    spreads = centre_sd * np.sqrt(np.expm1(nodes))
    link_spreads = profile.spread_link.apply_link(spreads)
    indices, centres, _, log_mass = _build_centre_nodes(
        profile, link_spreads, refinement, tolerance
    )
    convergence_rate = np.log1p(2 * (spreads / _compute_centre_sd(profile, link_spreads)) ** 2)
    orders = np.log(np.maximum(spread_weights / tolerance, 2)) / convergence_rate
    orders = np.clip(np.ceil(orders * min(order / 8, 1)), min(order, 2), 12).astype(int)
    blocks = []
    for index, centre_order in enumerate(orders):
        selected = indices == index
        conditional = special.softmax(log_mass[selected])
        nodes, weights = _compute_gauss_nodes(centres[selected], conditional, centre_order)
        blocks.append([nodes, np.full(len(nodes), spreads[index]), spread_weights[index] * weights])
    return QuadratureRule(profile, *np.hstack(blocks))


def _compute_centre_sd(profile: HyperposteriorProfile, link_spreads: Floats) -> Floats:
    """The centre's conditional sd at each of `link_spreads`, on the family's link scale."""
    modes, hyperposterior = profile.interpolate_modes(link_spreads), profile.hyperposterior
    ends = hyperposterior.link.apply_inverse_link(modes.mode + np.outer([-0.5, 0.5], modes.sd))
    left, right = hyperposterior.data.conjugate.link.apply_link(ends)
    return np.asarray(np.nan_to_num(right - left))


def _compute_gauss_nodes(values: Floats, weights: Floats, order: int) -> tuple[Floats, Floats]:
    """`order` nodes and weights that match the first 2 * `order` - 1 moments of `values`."""
    mean = weights @ values
    centred = values - mean
    powers = np.vander(centred / (np.sqrt(weights @ centred**2) or 1), order, increasing=True)
    polynomials, _ = np.linalg.qr(np.sqrt(weights)[:, None] * powers)
    nodes, vectors = np.linalg.eigh(polynomials.T @ (centred[:, None] * polynomials))
    return mean + nodes, vectors[0] ** 2
