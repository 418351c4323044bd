"""The posteriors of many lift models at once, on a product grid of baseline and lift.

Given the baseline, the arms' lifts are independent. The baseline takes the trapezoid rule on a
uniform grid. All the lifts of a test share one mesh of Gauss-Legendre panels with an edge at zero,
so comparing arms needs only cumulative sums.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.distributions import Cauchy, Distribution, Normal, StudentT
from pymc_models.distributions.links import Link
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events

MAX_NODE_COUNT = 30_000
"""Per arm. A test that needs more has very unequal or very distant arms."""

_NODES, _WEIGHTS = legendre.leggauss(6)
# Maps the masses at a panel's nodes to the Legendre coefficients of their cumulative mass.
_CUMULATIVE = legendre.legint(np.linalg.inv(legendre.legvander(_NODES, 5)), lbnd=-1) / _WEIGHTS
_CUMULATIVE_AT_NODES = (legendre.legvander(_NODES, 6) @ _CUMULATIVE).T
_TAIL_EDGES = np.array([2.0, 10.0, 60.0])  # in panel widths beyond the bulk
_UPSAMPLING = 4
_LOG_PARTITIONS: Mapping[type[Family], Callable[[Floats], Floats]] = {
    Rates: lambda point: np.maximum(point, 0) + np.log1p(np.exp(-np.abs(point))),
    Events: np.exp,
}


class GridExtent(NamedTuple):
    """The grid that each test needs, on the link scale. Each array has an entry per test."""

    baseline_start: Floats
    baseline_stop: Floats
    baseline_count: Ints
    panel_width: Floats
    first_panel: Floats
    panel_count: Ints
    refinement_count: Ints
    """How often the two panels next to zero are split, to resolve a narrow prior."""
    has_tails: Ints
    """Whether a likelihood is so skewed that the mesh needs further panels at both ends."""

    def take(self, tests: Ints) -> "GridExtent":
        fields: list[Any] = [field[tests] for field in self]
        return GridExtent(*fields)

    @property
    def node_count(self) -> Floats:
        extra = 2 * (self.refinement_count + len(_TAIL_EDGES) * self.has_tails)
        return np.asarray(1.0 * self.baseline_count * (self.panel_count + extra) * len(_NODES))


def supports_grid(lift: Distribution, data: Family) -> bool:
    """Whether the prior is smooth with its mode at zero, and the data are counts."""
    is_smooth = isinstance(lift, Normal | StudentT | Cauchy)
    return is_smooth and type(data) in _LOG_PARTITIONS and bool(abs(lift.cdf(0.0) - 0.5) < 1e-9)


def compute_grid_extent(lift: Distribution, data: Family, control_index: int) -> GridExtent:
    """`data` has the shape (arm_count, test_count)."""
    mean, variance, third = data.update(data.defaults(None).flat).compute_link_cumulants()
    sd, skew = np.sqrt(variance), third / variance**1.5
    pooled_variance = 1 / (1 / variance).sum(axis=0)
    # The baseline lies between the control's own estimate and that of all arms together.
    centres = mean[control_index], (mean / variance).sum(axis=0) * pooled_variance
    low, high = np.minimum(*centres), np.maximum(*centres)
    start = low - (sd * (4.5 - 3 * skew.clip(max=0)))[control_index]
    stop = high + (sd * (4.5 + 3 * skew.clip(0)))[control_index]

    mean, sd, skew = (np.delete(each, control_index, axis=0) for each in (mean, sd, np.abs(skew)))
    width = (3 * sd / (1 + skew)).min(axis=0)
    margin = 4.5 * np.sqrt(sd**2 + variance[control_index])
    first = np.floor((mean - high - margin).min(axis=0) / width).clip(max=-1)
    last = np.ceil((mean - low + margin).max(axis=0) / width).clip(1)
    counts = np.array([
        np.ceil((stop - start) / np.sqrt(pooled_variance)) + 1,
        last - first,
        np.ceil(np.log(width / (2.5 * lift.ppf(0.84))) / np.log(3)).clip(0),
        np.abs(third / variance**1.5).max(axis=0) > 0.3,
    ]).clip(max=MAX_NODE_COUNT).astype(np.int64)  # fmt: skip
    return GridExtent(start, stop, counts[0], width, first, *counts[1:])


@dataclass(frozen=True, eq=False)
class LiftGrid:
    """A tabulated posterior. The axes are treatments, tests, baseline nodes and lift nodes."""

    link: Link
    baselines: Floats
    """On the link scale, shape (test_count, baseline_count)."""
    baseline_mass: Floats
    edges: Floats
    """Of the lift's panels, shape (test_count, panel_count + 1)."""
    lifts: Floats
    """The lift nodes, shape (test_count, lift_count)."""
    values: Floats
    """An arm's parameter at each node, shape (test_count, baseline_count, lift_count)."""
    mass: Floats
    """Each treatment's probability at each lift node, given the baseline."""

    @cached_property
    def control_values(self) -> Floats:
        return np.asarray(self.link.apply_inverse_link(self.baselines))

    @cached_property
    def cdf(self) -> Floats:
        """The conditional probability that a treatment's lift is below each node."""
        within = self._panel_masses.reshape(-1, len(_NODES)) @ _CUMULATIVE_AT_NODES
        cdf = within.reshape(self._panel_masses.shape) + self._mass_before_panel[..., None]
        return np.asarray(cdf.reshape(self.mass.shape))

    def compute_conditional_cdf(self, lift: Floats) -> Floats:
        """`cdf` at any `lift`, which broadcasts to the first three axes."""
        edges, lift = self.edges[None, :, None], np.broadcast_to(lift, self.mass.shape[:-1])
        panel = (lift[..., None] >= edges[..., 1:-1]).sum(axis=-1, keepdims=True)
        left, right = (np.take_along_axis(edges, panel + side, -1)[..., 0] for side in (0, 1))
        position = np.clip(2 * (lift - left) / (right - left) - 1, -1, 1)
        masses = np.take_along_axis(self._panel_masses, panel[..., None], -2)[..., 0, :]
        within = (legendre.legvander(position, len(_NODES)) @ _CUMULATIVE * masses).sum(axis=-1)
        before = np.take_along_axis(self._mass_before_panel, panel, -1)[..., 0]
        return np.asarray(np.clip(before + within, 0, 1))

    def compute_marginal_cdf(self, points: Floats) -> Floats:
        """P(arm's link value < `points`), shape (..., 1 + treatment_count, test_count).

        The control comes first. The grid of baselines is too coarse to sum over, so its cumulative
        mass is interpolated at each lift node.
        """
        control, treatments = self._cumulative_over_baseline
        of_control = self._interpolate(control[None, :, None], points[..., :1, :, None])
        of_treatments = self._interpolate(treatments, points[..., 1:, :, None] - self.lifts)
        return np.concatenate([of_control, of_treatments], axis=-2)

    def _interpolate(self, table: Floats, baselines: Floats) -> Floats:
        start, stop, count = self.baselines[:, :1], self.baselines[:, -1:], table.shape[-1]
        position = np.clip((baselines - start) / (stop - start), 0, 1 - 1e-12) * (count - 1)
        cell = position.astype(np.int64)
        index = cell + np.arange(0, table.size, count).reshape(table.shape[:-1])
        left, right = table.take(index), table.take(index + 1)
        return np.asarray((left + (position - cell) * (right - left)).sum(axis=-1))

    @cached_property
    def _cumulative_over_baseline(self) -> tuple[Floats, Floats]:
        matrix = _build_cumulative_matrix(self.baselines.shape[1])
        return self.baseline_mass @ matrix, self.mass.swapaxes(-1, -2) @ (
            self.baseline_mass[..., None] * matrix
        )

    @property
    def _panel_masses(self) -> Floats:
        return self.mass.reshape(*self.mass.shape[:-1], -1, len(_NODES))

    @cached_property
    def _mass_before_panel(self) -> Floats:
        totals = self.mass.reshape(-1, len(_NODES)) @ np.ones(len(_NODES))
        totals = totals.reshape(self._panel_masses.shape[:-1])
        return np.asarray(totals.cumsum(axis=-1) - totals)


def tabulate_lifts(
    lift: Distribution, data: Family, control_index: int, extent: GridExtent
) -> LiftGrid:
    """The posterior of `data`, (arm_count, test_count), on a grid that suits all its tests."""
    width, link = extent.panel_width[:, None], data.conjugate.link
    bulk = extent.first_panel[:, None] + np.arange(extent.panel_count.max() + 1)
    inner = np.tile(3.0 ** -np.arange(1, extent.refinement_count.max() + 1), (len(width), 1))
    tails = _TAIL_EDGES[: len(_TAIL_EDGES) * extent.has_tails.max()]
    edges = width * np.sort(
        np.hstack([bulk, inner, -inner, bulk[:, :1] - tails, bulk[:, -1:] + tails])
    )
    half_width = np.diff(edges)[..., None] / 2
    lifts = (edges[:, :-1, None] + half_width * (_NODES + 1)).reshape(len(edges), -1)
    log_prior = lift.logpdf(lifts) + np.log(half_width * _WEIGHTS).reshape(lifts.shape)
    baselines = np.linspace(
        extent.baseline_start, extent.baseline_stop, extent.baseline_count.max(), axis=1
    )

    # With a canonical link, the log likelihood is total * point - size * log_partition(point).
    points = np.minimum(
        baselines[..., None] + lifts[:, None], 300 if isinstance(data, Events) else np.inf
    )
    size = np.delete(data.size, control_index, axis=0)[..., None, None]
    total = size * np.nan_to_num(np.delete(data.observed, control_index, axis=0))[..., None, None]
    mass = total * points
    mass -= size * _LOG_PARTITIONS[type(data)](points)
    mass += log_prior[:, None]
    peak = mass.max(axis=-1, keepdims=True)
    mass -= peak
    np.exp(np.maximum(mass, -200, out=mass), out=mass)  # subnormal numbers are slow
    evidence = mass.sum(axis=-1, keepdims=True)
    mass /= evidence

    control = data.update(data.defaults(None).flat).take(np.s_[control_index, :, None])
    log_mass = control.compute_link_density(baselines)[0] + (np.log(evidence) + peak).sum(0)[..., 0]
    baseline_mass = special.softmax(log_mass, axis=-1)
    values = link.apply_inverse_link(points)
    return LiftGrid(link, baselines, baseline_mass, edges, lifts, values, mass)


@cache
def _build_cumulative_matrix(count: int) -> Floats:
    """Maps masses at `count` uniform nodes to a finer cdf, by sinc interpolation."""
    offsets = np.linspace(0, count - 1, _UPSAMPLING * (count - 1) + 1) - np.arange(count)[:, None]
    return np.asarray(0.5 + special.sici(np.pi * offsets)[0] / np.pi)
