"""The posterior of a lift model, as quasi-random points from tabulated densities."""

from collections.abc import Callable

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate, Distribution
from pymc_models.distributions.lattice import build_lattice
from pymc_models.families.base import Family
from pymc_models.inference.posterior import IndependentDraws
from pymc_models.models.lift import LiftModel

_REFINEMENT_STEPS = np.linspace(0, 1, 10)[1:-1]
_BLOCK_SIZE = 200_000


def solve_lift(model: LiftModel, point_count: int | None = None) -> IndependentDraws:
    """The joint posterior at `point_count` points; by default, `choose_point_count`."""
    totals, control, link = model.totals, model.control_index, model.baseline_prior.link
    point_count = point_count or choose_point_count(len(totals))
    one_test = totals.take(np.s_[:, None])
    points = compute_lift_points(model.prior.lift, one_test, control, point_count, 32)[:, 0].T
    if totals.is_censored.any():
        points = _correct_for_censoring(points, totals)
    values = link.apply_inverse_link(points)
    lifts = points[:, model.challengers] - points[:, [control]]
    draws = {"baseline": values[:, control], "lift": lifts, model.quantity: values}

    # For normal data, the weight on an estimate is the ratio of posterior to sampling variance.
    unpooled_variance = totals.approximate_link_moments()[1]
    data_weight = np.minimum(points[::8].var(axis=0) / unpooled_variance, 1) * (totals.size > 0)

    # The lattice is sorted by baseline, so the golden ratio gives an independent coordinate.
    levels = (np.arange(1024) + 0.5) * (5**0.5 - 1) / 2 % 1
    baselines = points[np.linspace(0, point_count, 1024, False, dtype=int), control]
    new_values = link.apply_inverse_link(baselines + model.prior.lift.ppf(levels))
    new_arm = IndependentDraws({model.quantity: new_values[:, None]}, model.quantity)
    return IndependentDraws(draws, model.quantity, data_weight, new_arm)


def _correct_for_censoring(points: Floats, totals: Family) -> Floats:
    """Resample `points`, which rest on conjugate approximations, to the exact likelihood."""
    flat = totals.defaults(None).flat
    log_ratios = totals.compute_link_log_likelihood(points) + flat.compute_link_density(points)[0]
    log_ratios -= totals.update(flat).compute_link_density(points)[0]
    cdf = special.softmax(log_ratios.sum(axis=1)).cumsum()
    return np.asarray(points[cdf.searchsorted((np.arange(len(points)) + 0.5) / len(points))])


def choose_point_count(arm_count: int) -> int:
    """The size of a joint sample of the arms: smaller when there are many."""
    return int(np.clip(2**21 // arm_count, 2**13, 2**16))


def compute_lift_points(
    lift: Distribution, data: Family, control: int, point_count: int, grid_size: int
) -> Floats:
    """Quasi-random posterior points on the link scale, (arm_count, test_count, point_count).

    `data` is (arm_count, test_count). Given the control the other arms are independent, so the
    control's marginal and their conditionals are tabulated, and map a lattice by their quantiles.
    """
    # Simulations often repeat one another's counts.
    columns = np.vstack(np.broadcast_arrays(*data.arrays.values()))
    _, distinct, copies = np.unique(columns, axis=1, return_index=True, return_inverse=True)
    unpooled = data.update(data.defaults(None).flat).take(np.s_[:, distinct])
    arm_count, test_count = unpooled.dimensions
    lattice = build_lattice(point_count, arm_count)
    batch = max(_BLOCK_SIZE // (arm_count * max(point_count, 16 * grid_size**2)), 1)
    parts = [
        _transform_lattice(
            lift, unpooled.take(np.s_[:, start : start + batch]), control, lattice, grid_size
        )
        for start in range(0, test_count, batch)
    ]
    return np.concatenate(parts, axis=1)[:, copies]


def _transform_lattice(
    lift: Distribution, unpooled: Conjugate, control: int, lattice: Floats, grid_size: int
) -> Floats:
    link, scores = unpooled.link, np.linspace(-5.5, 5.5, grid_size)
    others = np.delete(np.arange(len(lattice)), control)
    base, rest = unpooled.take(np.s_[control, :, None]), unpooled.take((others, ..., None, None))
    prior_grid, rest_grid = lift.ppf(special.ndtr(scores)), _build_grid(rest, scores)

    def tabulate_lifts(baseline: Floats) -> _TabulatedDensity:
        def compute_log_density(step: Floats) -> Floats:
            point = baseline[..., None] + step
            likelihood = rest.compute_link_density(point)[0] - link.compute_log_jacobian(point)
            return np.asarray(likelihood + lift.logpdf(step))

        start = np.broadcast_arrays(prior_grid, rest_grid - baseline[..., None])
        return _TabulatedDensity.tabulate(
            compute_log_density, np.concatenate(start, axis=-1), scores
        )

    tables: list[tuple[Floats, _TabulatedDensity]] = []

    def compute_log_marginal(baseline: Floats) -> Floats:
        tables.append((baseline, lifts := tabulate_lifts(baseline)))
        return np.asarray(base.compute_link_density(baseline)[0] + lifts.log_area.sum(0))

    # The control lies where its own data put it, or is pulled towards the best-measured other arm.
    centre, variance, _ = rest.compute_link_cumulants()
    anchor = np.take_along_axis(centre, variance.argmin(axis=0)[None], axis=0)[0, ..., 0]
    start = np.concatenate([_build_grid(base, scores), anchor - prior_grid], axis=-1)
    with np.errstate(over="ignore", invalid="ignore"):
        marginal = _TabulatedDensity.tabulate(compute_log_marginal, start, scores)
        order = np.argsort(np.hstack([baseline for baseline, _ in tables]))
        sorted_ = np.s_[:, np.arange(len(order))[:, None], order]  # as the marginal's points are
        conditionals = _TabulatedDensity(
            np.concatenate([lifts.x for _, lifts in tables], axis=2)[sorted_],
            np.concatenate([lifts.log_y for _, lifts in tables], axis=2)[sorted_],
        )

    tests, rows = marginal.x.shape
    cell, fraction = marginal.locate(np.arange(tests)[:, None], lattice[0])
    baseline = marginal.interpolate(cell, fraction)
    row = cell + tests * rows * np.arange(len(others))[:, None, None]
    left, right = (conditionals.ppf(row + side, lattice[1:, None]) for side in (0, 1))
    steps = np.insert(left + fraction * (right - left), control, 0.0, axis=0)
    return np.asarray(baseline + steps)


def _build_grid(distribution: Conjugate, scores: Floats) -> Floats:
    """A grid across a distribution on its link scale, extended along the longer tail."""
    centre, variance, third = distribution.compute_link_cumulants()
    skew = np.clip(third / variance**1.5, -1, 1) * scores / 6
    return np.asarray(centre + np.sqrt(variance) * scores * np.exp(skew))


class _TabulatedDensity:
    """Densities, one along each last axis, whose logs are linear between the nodes `x`."""

    def __init__(self, x: Floats, log_y: Floats) -> None:
        """`x` is sorted along its last axis."""
        self.x, self.log_y = x, log_y
        peak = np.fmax.reduce(log_y, axis=-1, keepdims=True)
        height = np.fmax(log_y - peak, -600)
        self.log_ratio = np.diff(height, append=height[..., -1:])
        cells = np.diff(x) * np.exp(height[..., :-1]) * special.exprel(self.log_ratio[..., :-1])
        area = np.insert(cells.cumsum(axis=-1), 0, 0.0, axis=-1)
        self.log_area = np.log(area[..., -1]) + peak[..., 0]
        # Density i's cdf is offset by i, so that one sorted search serves them all.
        self.rows = np.arange(area[..., 0].size).reshape(*area.shape[:-1], 1)
        self.cdf = (area / area[..., -1:] + self.rows).ravel()

    @classmethod
    def tabulate(
        cls, log_density: Callable[[Floats], Floats], start: Floats, scores: Floats
    ) -> "_TabulatedDensity":
        """Evaluate a density at `start`, then refine the grid near its mode and across its bulk."""
        x = log_y = start[..., :0]

        def add_nodes(more: Floats) -> tuple[Floats, Floats]:
            both = np.concatenate([x, more], -1), np.concatenate([log_y, log_density(more)], -1)
            order = np.argsort(both[0])
            return np.take_along_axis(both[0], order, -1), np.take_along_axis(both[1], order, -1)

        x, log_y = add_nodes(start)
        for _ in range(2):
            peak = np.fmax(log_y, -np.inf).argmax(axis=-1, keepdims=True)
            sides = np.take_along_axis(x, np.clip(peak + np.array([-1, 1]), 0, x.shape[-1] - 1), -1)
            x, log_y = add_nodes(sides[..., :1] + np.diff(sides) * _REFINEMENT_STEPS)
        coarse = cls(x, log_y)
        return cls(*add_nodes(coarse.ppf(coarse.rows, special.ndtr(scores))))

    def locate(self, row: Ints, probability: Floats) -> tuple[Ints, Floats]:
        """The cell that holds a quantile of each density in `row`, and the fraction of it below."""
        level = row + np.clip(probability, 1e-8, 1 - 1e-8)
        cell = np.searchsorted(self.cdf, level) - 1
        share = (level - self.cdf[cell]) / (self.cdf[cell + 1] - self.cdf[cell])
        log_ratio = self.log_ratio.ravel()[cell] + 1e-100
        return cell, np.log1p(np.minimum(share, 1 - 1e-15) * np.expm1(log_ratio)) / log_ratio

    def interpolate(self, cell: Ints, fraction: Floats) -> Floats:
        x = self.x.ravel()
        return np.asarray(x[cell] + fraction * (x[cell + 1] - x[cell]))

    def ppf(self, row: Ints, probability: Floats) -> Floats:
        return self.interpolate(*self.locate(row, probability))
