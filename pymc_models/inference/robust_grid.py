"""Trapezoid grids over the branches of a `RobustHyperposterior`, and draws that smooth them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.inference.hyperposterior import QuadratureConvergenceError
from pymc_models.inference.robust_hyperposterior import BranchProfile, Nodes, RobustHyperposterior

_MAX_NODE_COUNT = 200_000
_MAX_SPREAD_STEP = 0.35
"""On the link scale. A group's CDF varies this fast with the spread, however wide its posterior."""
_SUBCELL_COUNT = 16
_SUBCELL_OFFSETS = (np.arange(_SUBCELL_COUNT) + 0.5) / _SUBCELL_COUNT - 0.5


@dataclass(frozen=True, eq=False)
class BranchGrid:
    """Evenly spaced link-scale spreads, each with a row of standardised centres and slopes."""

    hyperposterior: RobustHyperposterior
    profile: BranchProfile
    link_spreads: Floats
    step: float
    rows: Ints
    """Each node's index into `link_spreads`."""
    z: Floats
    """Shape (2, node_count)."""
    z_steps: Floats
    """Shape (2, row_count)."""
    nodes: Nodes
    log_mass: Floats

    def subdivide_rows(self) -> tuple[Floats, Floats]:
        """The link-scale spread and the log mass of each node's subcells, on a last axis.

        The spread's log marginal is interpolated by a parabola through each row and its neighbours.
        """
        masses = np.bincount(self.rows, np.exp(self.log_mass - self.log_mass.max()))
        values = np.log(np.maximum(masses, 1e-12))
        starts_at_zero = self.profile.includes_zero and self.link_spreads[0] < self.step
        padded = np.concatenate([[values[0] - 3 * (not starts_at_zero)], values, [values[-1] - 3]])
        slopes, curvatures = (padded[2:] - padded[:-2]) / 2, np.diff(padded, 2)
        offsets = _SUBCELL_OFFSETS
        log_ratios = np.outer(slopes, offsets) + np.outer(curvatures, offsets**2 / 2)
        link_spreads = self.link_spreads[:, None] + self.step * offsets
        return link_spreads[self.rows], self.log_mass[:, None] + log_ratios[self.rows]

    def jitter_nodes(self, index: Ints, link_spread: Floats, rng: np.random.Generator) -> Nodes:
        """Continuous values near the nodes at `index`, whose subcells are at `link_spread`.

        The kernel shrinks towards each row's mean, which keeps the row's variance (West, 1993).
        """
        weights = np.exp(self.log_mass - self.log_mass.max()) + 1e-300
        totals, rows = np.bincount(self.rows, weights), self.rows[index]
        means, squares = (
            np.array([np.bincount(self.rows, weights * axis**power) for axis in self.z]) / totals
            for power in (1, 2)
        )
        variances = np.maximum(squares - means**2, 0.5)[:, rows]
        bandwidths = 0.4 * self.z_steps[:, rows]
        offsets = self.z[:, index] - means[:, rows] + rng.normal(0, bandwidths)
        z = means[:, rows] + offsets * np.sqrt(variances / (variances + bandwidths**2))
        link_spread = link_spread + self.step / _SUBCELL_COUNT * rng.uniform(-0.5, 0.5, len(index))
        link_centre, spread, slope = self.profile.unstandardize(link_spread, z)
        centre = self.hyperposterior.link.apply_inverse_link(link_centre)
        return Nodes(centre, spread, slope, self.nodes.level_weights[index])


def build_grids(
    hyperposterior: RobustHyperposterior, profiles: Sequence[BranchProfile], refinement: float
) -> list[BranchGrid]:
    """A grid for each branch that has mass. Steps and truncation error shrink with `refinement`."""
    log_total = np.logaddexp.reduce([profile.log_integral for profile in profiles])
    log_tolerance = log_total + np.log(1e-3 / refinement**6)
    return [
        _build_grid(hyperposterior, profile, log_tolerance, refinement**-0.5)
        for profile in profiles
        if profile.log_integral > log_tolerance - 3
    ]


def subdivide_grids(grids: Sequence[BranchGrid]) -> tuple[Nodes, Floats]:
    """Nodes and weights with many more spreads, for the spread's quantiles."""
    parts, log_masses = [], []
    for grid in grids:
        link_spreads, log_mass = grid.subdivide_rows()
        nodes = grid.nodes.take(np.arange(log_mass.size) // _SUBCELL_COUNT)
        spreads = grid.profile.spread_link.apply_inverse_link(link_spreads.ravel())
        parts.append(nodes._replace(spread=spreads))
        log_masses.append(log_mass.ravel())
    return Nodes.concatenate(parts), special.softmax(np.concatenate(log_masses))


def draw_nodes(
    grids: Sequence[BranchGrid], count: int, rng: np.random.Generator
) -> tuple[Nodes, Ints]:
    """`count` independent draws, and labels that are equal only for draws close to one another."""
    link_spreads, log_masses = zip(*(grid.subdivide_rows() for grid in grids), strict=True)
    probabilities = special.softmax(np.concatenate(log_masses).ravel())
    cells = np.sort(rng.choice(len(probabilities), count, p=probabilities))
    parts, start = [], 0
    for grid, spreads in zip(grids, link_spreads, strict=True):
        own = cells[(start <= cells) & (cells < start + spreads.size)] - start
        parts.append(grid.jitter_nodes(own // _SUBCELL_COUNT, spreads.ravel()[own], rng))
        start += spreads.size
    order = rng.permutation(count)
    return Nodes.concatenate(parts).take(order), cells[order] // 4


def _build_grid(
    hyperposterior: RobustHyperposterior,
    profile: BranchProfile,
    log_tolerance: float,
    step_factor: float,
) -> BranchGrid:
    """`log_tolerance` is the log of the mass that a row may misplace or truncate."""

    def compute_step(log_mass: Floats | float) -> Floats:
        """The step at which the trapezoid rule integrates a standard Normal accurately enough."""
        return np.asarray(np.pi * np.sqrt(2 / np.maximum(log_mass - log_tolerance + 2, np.pi)))

    log_integral, peak = profile.log_integral, profile.log_mass.max()
    spread_sd = np.exp(log_integral - peak) / np.sqrt(2 * np.pi)
    low, high = profile.find_bounds(peak - max(log_integral - log_tolerance + 1, 3))
    step = float(min(spread_sd, _MAX_SPREAD_STEP) * step_factor)
    link_spreads = low + (np.arange(max(np.ceil((high - low) / step), 1)) + 0.5) * step
    log_mass = profile.interpolate_log_mass(link_spreads) + np.log(step)

    normal_step = compute_step(log_mass)
    min_step = np.minimum(np.exp(log_tolerance - log_mass), normal_step)
    bandwidths = _compute_bandwidths(hyperposterior, profile, link_spreads)
    z_steps = np.maximum(normal_step / bandwidths, min_step) * step_factor
    radii = np.sqrt(2 * np.maximum(log_mass - log_tolerance + 3, 0.5))
    rows, z = _enumerate_discs(radii, z_steps, profile.has_trend)

    # With few groups the tails are heavier than a Normal's, so the spacing grows exponentially.
    sinh_scale = max(3.0, np.sqrt(hyperposterior.counts.sum()))
    modes = profile.interpolate_modes(link_spreads)
    sds = np.array([np.exp(modes.log_centre_sd), modes.slope_sd])
    volumes = ((sds * z_steps)[:, rows] * np.cosh(z / sinh_scale))[: 1 + profile.has_trend]
    z = sinh_scale * np.sinh(z / sinh_scale)
    values = profile.unstandardize(link_spreads[rows], z)
    nodes, log_density = hyperposterior.evaluate(*values, profile.has_trend)
    log_density += profile.spread_link.compute_log_jacobian(link_spreads[rows])
    log_mass = log_density + np.log(step * volumes.prod(axis=0))
    return BranchGrid(
        hyperposterior, profile, link_spreads, step, rows, z, z_steps, nodes, log_mass
    )


def _compute_bandwidths(
    hyperposterior: RobustHyperposterior, profile: BranchProfile, link_spreads: Floats
) -> Floats:
    """How much faster than the density a small group's CDF varies in the centre and the slope."""
    modes, groups = profile.interpolate_modes(link_spreads), hyperposterior.groups
    spreads = profile.spread_link.apply_inverse_link(link_spreads)
    centre_sd = np.exp(modes.log_centre_sd)
    ends = hyperposterior.link.apply_inverse_link(modes.centre + np.outer([-0.5, 0.5], centre_sd))
    location_sd = np.nan_to_num(np.diff(groups.conjugate.link.apply_link(ends), axis=0)[0])
    min_log_size = hyperposterior.shape.compute_log_sizes(groups).min()
    trend_sd = np.abs(modes.regression * location_sd / centre_sd + min_log_size) * modes.slope_sd
    return np.hypot(1, [location_sd / spreads, trend_sd / np.hypot(spreads, location_sd)])


def _enumerate_discs(radii: Floats, steps: Floats, is_planar: bool) -> tuple[Ints, Floats]:
    """The row and the coordinates of each lattice point within its row's radius of the origin."""
    half_counts = (radii / steps).astype(np.int64) * [[1], [is_planar]]
    widths = 2 * half_counts + 1
    if not 0 < (counts := widths.prod(axis=0, dtype=float)).sum() <= _MAX_NODE_COUNT:
        raise QuadratureConvergenceError
    rows = np.repeat(np.arange(len(radii)), counts.astype(np.int64))
    offsets = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    z = (np.divmod(offsets, widths[1, rows]) - half_counts[:, rows]) * steps[:, rows]
    inside = np.hypot(z[0], z[1]) <= radii[rows]
    return rows[inside], z[:, inside]
