"""The posterior of the centre, spread, slope and tail level, and its profile over the spread.

The tail level is summed out. The posterior has two branches, with and without a size trend. In
each, the centre and slope are standardised by their Laplace approximation given the spread.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats, Ints
from pymc_models.distributions.links import FAST_NUMPY, ArcSinh, Linear, Link
from pymc_models.distributions.special import LOG_ROOT_2PI
from pymc_models.families.base import Family
from pymc_models.families.population import Hyperparameters, PopulationShape
from pymc_models.inference.hyperposterior import QuadratureConvergenceError
from pymc_models.priors.population import SLOPE_PRIOR, select_components
from pymc_models.priors.types import Hierarchical

NEGLIGIBLE_LOG_MASS = 13.0
BLOCK_SIZE = 32_000
"""Array elements evaluated at a time, to stay in the processor's cache."""
_STENCIL = np.array([-1.0, 0.0, 1.0])
_MAX_ITERATIONS = 40


class Nodes(NamedTuple):
    """Values of the hyperparameters; the first axis of each array is the node."""

    centre: Floats
    spread: Floats
    slope: Floats
    level_weights: Floats
    """The posterior of the tail level given the node, shape (node_count, level_count)."""

    def take(self, index: Ints | Bools) -> "Nodes":
        return Nodes(*(array[index] for array in self))

    def draw_levels(self, rng: np.random.Generator) -> Hyperparameters:
        uniforms = rng.random((len(self.centre), 1))
        levels = select_components(self.level_weights[..., None], uniforms)[:, 0]
        return Hyperparameters(self.centre, self.spread, self.slope, levels)

    @classmethod
    def concatenate(cls, parts: Iterable["Nodes"]) -> "Nodes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class LaplaceApproximations(NamedTuple):
    """A Normal for the link-scale centre and the slope at each spread."""

    centre: Floats
    slope: Floats
    log_centre_sd: Floats
    """Given the slope."""
    slope_sd: Floats
    regression: Floats
    """The change in the centre's conditional mean per unit of slope."""


@dataclass(frozen=True, eq=False)
class RobustHyperposterior:
    """The unnormalised posterior given `groups`, each of which occurs `counts` times."""

    prior: Hierarchical
    shape: PopulationShape
    groups: Family
    counts: Floats

    @property
    def link(self) -> Link:
        return self.prior.outline[0].link

    @cached_property
    def link_moments(self) -> tuple[Floats, Floats]:
        return self.groups.approximate_link_moments()

    def evaluate(
        self, link_centre: Floats, spread: Floats, slope: Floats, has_trend: bool
    ) -> tuple[Nodes, Floats]:
        """The nodes at these values and their log density, in one branch."""
        centre = self.link.apply_inverse_link(link_centre)
        log_joint = self.compute_log_evidence(centre, spread, slope)
        log_joint += np.log(self.shape.tails.level_probabilities)
        log_density = np.logaddexp.reduce(log_joint, axis=1)
        nodes = Nodes(centre, spread, slope, np.exp(log_joint - log_density[:, None]))
        log_density += self._compute_log_prior(link_centre, spread, slope, has_trend)
        return nodes, np.where(np.isfinite(log_density), log_density, -np.inf)

    def compute_log_evidence(self, centre: Floats, spread: Floats, slope: Floats) -> Floats:
        """The log likelihood of all groups, shape (node_count, level_count)."""
        tails, blocks = self.shape.tails, []
        size = BLOCK_SIZE // (len(tails.scales) * len(self.groups) + 1) + 1
        for start in range(0, len(centre), size):
            block = (values[start : start + size] for values in (centre, spread, slope))
            components = self.shape.build_components(self.groups, *block)
            log_likelihoods = self.groups.compute_log_marginal(components, FAST_NUMPY)
            blocks.append(tails.compute_log_marginals(log_likelihoods) @ self.counts)
        return np.concatenate(blocks)

    def find_modes(
        self, spreads: Floats, start: LaplaceApproximations, has_trend: bool, best: float
    ) -> tuple[LaplaceApproximations, Floats]:
        """Newton's method at each of `spreads`, and the log integral for each tail level.

        A spread whose log integral stays far below `best`, or the others', need not converge.
        """
        state = np.array(start)
        log_integrals = np.full((len(spreads), len(self.shape.tails.weights)), -np.inf)
        active, damping = np.arange(len(spreads)), np.ones(len(spreads))
        previous = np.full(len(spreads), -np.inf)
        for _ in range(_MAX_ITERATIONS):
            current = LaplaceApproximations(*state[:, active])
            updated, values, gain = self._take_newton_step(spreads[active], current, has_trend)
            value = values.max(axis=1)
            damping[active] /= np.where(value < previous[active] - 0.5, 2, 1)
            previous[active] = value
            change = np.nan_to_num(np.array(updated) - current, posinf=0, neginf=0)
            change[:2] *= damping[active]
            state[:, active] += change
            converged = gain < 0.3
            log_integrals[active] = values + np.where(converged, gain, 0)[:, None]
            best = max(best, value.max())
            negligible = ~(value + 4 * gain > best - 2 * NEGLIGIBLE_LOG_MASS)
            if not len(active := active[~(converged | negligible) & (damping[active] > 0.05)]):
                break
        return LaplaceApproximations(*state), log_integrals

    def _take_newton_step(
        self, spreads: Floats, current: LaplaceApproximations, has_trend: bool
    ) -> tuple[LaplaceApproximations, Floats, Floats]:
        """The next iterate, the current log integral by level, and the predicted gain in it."""
        # The prior's link may differ from the family's, so differentiate the map between them.
        spacing = np.minimum(np.exp(current.log_centre_sd), 1.0 + np.abs(current.centre)) / 4
        points = current.centre + _STENCIL[:, None] * spacing
        locations = self.groups.conjugate.link.apply_link(self.link.apply_inverse_link(points))
        log_priors = self._compute_log_prior(points, spreads, current.slope, has_trend)
        jacobian, link_concavity = _differentiate(locations, spacing)
        prior_score, prior_information = _differentiate(log_priors, spacing)

        log_sizes = self.shape.compute_log_sizes(self.groups)
        own_locations = locations[1][:, None] + current.slope[:, None] * log_sizes
        log_joint, scores, informations = self._differentiate_groups(own_locations, spreads)
        powers = (self.counts * log_sizes ** np.arange(3)[:, None]).T
        score, slope_score = (scores @ powers[:, :2]).T
        # Use the observed information where it is safely positive definite, else that of EM.
        observed, complete = np.moveaxis(informations @ powers, -1, 1)
        margin = observed - 0.3 * complete
        is_safe = (margin[0] > 0) & (margin[0] * margin[2] >= has_trend * margin[1] ** 2)
        information, cross, slope_information = np.where(is_safe, observed, complete)

        precision = information * jacobian**2 + np.maximum(score * link_concavity, 0)
        precision += np.maximum(prior_information, 0.25 * prior_score**2 * (prior_information <= 0))
        score, cross = score * jacobian + prior_score, cross * jacobian
        regression = -has_trend * cross / precision
        slope_precision = slope_information + regression * cross + SLOPE_PRIOR.worth
        slope_score += regression * score - current.slope * SLOPE_PRIOR.worth
        slope_step = has_trend * slope_score / slope_precision
        centre_step = score / precision + regression * slope_step
        gain = (score**2 / precision + slope_score * slope_step) / 2

        # On a log or log-odds scale the quadratic model holds for steps of about one.
        step_size = np.maximum(np.abs(centre_step), np.abs(slope_step))
        shrink = 1 if isinstance(self.link, Linear) else np.maximum(step_size, 1)
        log_sd, slope_sd = -np.log(precision) / 2, has_trend * slope_precision**-0.5
        log_volume = log_sd + LOG_ROOT_2PI + (np.log(slope_sd) + LOG_ROOT_2PI if has_trend else 0)
        values = log_joint + (log_priors[1] + log_volume)[:, None]
        updated = LaplaceApproximations(
            current.centre + centre_step / shrink,
            current.slope + slope_step / shrink,
            log_sd,
            slope_sd,
            regression,
        )
        return updated, np.where(np.isfinite(values), values, -np.inf), gain

    def _differentiate_groups(
        self, locations: Floats, spreads: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Derivatives of each group's log likelihood in its own link-scale centre, `locations`.

        Returns the log joint by level, the scores, and the observed and complete-data information.
        """
        groups, tails = self.groups, self.shape.tails
        spacing = 0.03 * np.sqrt(self.link_moments[1] + spreads[:, None] ** 2)
        points = locations + _STENCIL[:, None, None] * spacing
        centres = groups.conjugate.link.apply_inverse_link(points)[:, :, None]
        component_spreads = tails.compute_spreads(spreads, groups.conjugate.link)[..., None]
        components = groups.population(centres, component_spreads)
        log_likelihoods = groups.compute_log_marginal(components, FAST_NUMPY)
        scores, informations = _differentiate(log_likelihoods, spacing[:, None])

        log_joint = tails.compute_log_marginals(log_likelihoods[1]) @ self.counts
        log_joint += np.log(tails.level_probabilities)
        level_weights = special.softmax(log_joint, axis=1)
        weights = tails.compute_responsibilities(log_likelihoods[1], level_weights)
        score = (weights * scores).sum(axis=1)
        complete = np.maximum((weights * informations).sum(axis=1), 0)
        observed = (weights * (informations - scores * scores)).sum(axis=1) + score * score
        return log_joint, score, np.array([observed, complete])

    def _compute_log_prior(
        self, link_centre: Floats, spread: Floats, slope: Floats, has_trend: bool
    ) -> Floats:
        log_prior = self.prior.log_density(self.link.apply_inverse_link(link_centre), spread)
        log_prior = log_prior + self.link.compute_log_jacobian(link_centre)
        probability = self.shape.trend_probability
        if has_trend:
            return np.asarray(log_prior + np.log(probability) + SLOPE_PRIOR.logpdf(slope))
        return np.asarray(log_prior + np.log1p(-probability))


def _differentiate(values: Floats, spacing: Floats) -> tuple[Floats, Floats]:
    """The first derivative and the negated second, from `values` on `_STENCIL`."""
    left, middle, right = values
    return (right - left) / (2 * spacing), (2 * middle - left - right) / (spacing * spacing)


@dataclass(frozen=True, eq=False)
class BranchProfile:
    """The Laplace approximations of one branch, on a grid that resolves the spread's marginal."""

    has_trend: bool
    spread_link: Link
    spread_grid: Floats
    """Increasing spreads, on the scale of `spread_link`."""
    modes: LaplaceApproximations
    log_mass: Floats
    """The log marginal density on `spread_grid`, comparable between branches."""
    includes_zero: bool

    def interpolate_modes(self, link_spread: Floats) -> LaplaceApproximations:
        return LaplaceApproximations(
            *(np.interp(link_spread, self.spread_grid, values) for values in self.modes)
        )

    @cached_property
    def log_integral(self) -> float:
        """The approximate log posterior mass of the branch."""
        peak = self.log_mass.max()
        return float(peak + np.log(np.trapezoid(np.exp(self.log_mass - peak), self.spread_grid)))

    def unstandardize(self, link_spread: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The link-scale centre, the spread and the slope at `z`, shape (2, node_count)."""
        modes = self.interpolate_modes(link_spread)
        slope_offset = modes.slope_sd * z[1]
        centre = modes.centre + np.exp(modes.log_centre_sd) * z[0] + modes.regression * slope_offset
        return centre, self.spread_link.apply_inverse_link(link_spread), modes.slope + slope_offset

    def interpolate_log_mass(self, link_spread: Floats) -> Floats:
        # The square root of the deficit is linear on each side of a Normal's mode.
        peak = self.log_mass.max()
        roots = np.sqrt(np.minimum(peak - self.log_mass, 1e12))
        return np.asarray(peak - np.interp(link_spread, self.spread_grid, roots) ** 2)

    def find_bounds(self, min_log_mass: float) -> tuple[float, float]:
        """The link-scale spreads outside which the log marginal is below `min_log_mass`."""
        inside = np.flatnonzero(self.log_mass >= min_log_mass)
        first, last = max(inside[0] - 1, 0), min(inside[-1] + 1, len(self.log_mass) - 1)
        positions = np.arange(8 * first, 8 * last + 1) / 8
        grid = np.interp(positions, np.arange(len(self.spread_grid)), self.spread_grid)
        lower, upper = grid[self.interpolate_log_mass(grid) >= min_log_mass - 1][[0, -1]]
        return 0.0 if self.includes_zero and inside[0] == 0 else lower, upper


@np.errstate(all="ignore")
def find_profiles(hyperposterior: RobustHyperposterior) -> list[BranchProfile]:
    """The profile without a trend and, if the population may have one, that with a trend."""
    prior, counts = hyperposterior.prior, hyperposterior.counts
    spread_prior = prior.outline[1]
    values, variances = hyperposterior.link_moments
    pooled_se = np.sum(counts / variances) ** -0.5
    min_spread, max_spread = spread_prior.ppf(np.array([0.02, 1 - 1e-6]))
    if spread_prior.folded:
        min_spread = min(min_spread, 0.2 * pooled_se * (counts.sum() + 1) ** 0.25)
        max_spread = min(max_spread, 100 * spread_prior.ppf(0.5))
    low, high = spread_prior.link.apply_link(np.array([min_spread, max_spread]))
    grid = np.linspace(low, high, int(np.clip(high - low + 2, 8, 100)))

    # The median is close to the mode wherever a majority of the groups agree.
    weights = counts / (variances + np.median(variances))
    median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    centre = hyperposterior.groups.conjugate.link.apply_inverse_link(median)
    bounds = prior.outline[0].ppf(np.array([0.0, 1e-3, 0.5, 0.84, 1 - 1e-3, 1.0]))
    if not bounds[0] < centre < bounds[-1]:
        centre = np.clip(centre, bounds[1], bounds[-2])
    prior_sd = np.diff(hyperposterior.link.apply_link(bounds[2:4]))[0]
    first = [hyperposterior.link.apply_link(centre), 0, np.log(min(prior_sd, pooled_se)), 0, 0]
    start = LaplaceApproximations(*np.outer(first, np.ones(len(grid))))

    profiles: list[BranchProfile] = []
    best = -np.inf
    for has_trend in (False, True)[: 1 + (hyperposterior.shape.trend_probability > 0)]:
        full_grid, modes, log_density = _refine_grid(hyperposterior, grid, start, has_trend, best)
        start = LaplaceApproximations(*(np.interp(grid, full_grid, values) for values in modes))
        link = spread_prior.link
        log_mass = log_density + link.compute_log_jacobian(full_grid)
        best = max(best, log_mass.max())
        if includes_zero := spread_prior.folded and log_mass[0] > best - NEGLIGIBLE_LOG_MASS:
            # As in `HyperposteriorProfile`: the density is even in the spread.
            spreads = link.apply_inverse_link(full_grid)
            varies = np.abs(log_density - log_density[0]) > 0.5
            outlier_scale = hyperposterior.shape.tails.min_spread or np.inf
            link = ArcSinh(min(spreads[varies.argmax()], 2 * pooled_se, 2 * outlier_scale))
            full_grid = link.apply_link(spreads)
            log_mass = log_density + link.compute_log_jacobian(full_grid)
        profiles.append(BranchProfile(has_trend, link, full_grid, modes, log_mass, includes_zero))
    if not np.isfinite(best):
        raise QuadratureConvergenceError
    return profiles


def _refine_grid(
    hyperposterior: RobustHyperposterior,
    pending: Floats,
    start: LaplaceApproximations,
    has_trend: bool,
    best: float,
) -> tuple[Floats, LaplaceApproximations, Floats]:
    """Add link-scale spreads until the grid covers the mass and resolves each tail level's peak.

    Returns the grid, the modes on it, and the log marginal density of the spread.
    """
    spread_prior = hyperposterior.prior.outline[1]
    link, level_count = spread_prior.link, len(hyperposterior.shape.tails.weights)
    grid, modes, log_density = np.empty(0), np.empty((5, 0)), np.empty((0, level_count))
    for _ in range(_MAX_ITERATIONS):
        spreads = link.apply_inverse_link(pending)
        threshold = best - np.max(link.compute_log_jacobian(pending))
        new_modes, new_density = hyperposterior.find_modes(spreads, start, has_trend, threshold)
        order = np.argsort(grid := np.append(grid, pending))
        grid, modes = grid[order], np.hstack([modes, new_modes])[:, order]
        log_density = np.vstack([log_density, new_density])[order]
        log_mass = log_density + np.reshape(link.compute_log_jacobian(grid), (-1, 1))
        best = max(best, log_mass.max())

        additions, cutoff = [np.empty(0)], best - NEGLIGIBLE_LOG_MASS
        extension = max((grid[-1] - grid[0]) / 8, 1) * np.arange(1, 5)
        if log_mass[-1].max() > cutoff:
            additions.append(grid[-1] + extension)
        # A folded prior's grid must reach spreads where the density is constant.
        is_flat = spread_prior.folded and abs(np.diff(log_density[:2].max(axis=1))[0]) < 0.5
        if log_mass[0].max() > cutoff and not is_flat:
            additions.append(grid[0] - extension)
        for level, peak in enumerate(log_mass.argmax(axis=0)):
            if 0 < peak < len(grid) - 1:
                gaps = np.diff(grid[peak - 1 : peak + 2])
                drops = log_mass[peak, level] - log_mass[[peak - 1, peak + 1], level]
                # A concave curve cannot exceed the extension of either chord.
                bound = log_mass[peak, level] + np.max(drops / gaps * gaps[::-1])
                if bound > cutoff and drops.sum() > 5:
                    additions.append(grid[peak] + gaps * [-0.5, 0.5])
        if not len(pending := np.unique(np.concatenate(additions))):
            return grid, LaplaceApproximations(*modes), np.logaddexp.reduce(log_density, axis=1)
        start = LaplaceApproximations(*(np.interp(pending, grid, values) for values in modes))
    raise QuadratureConvergenceError
