"""The posterior after every pair of outcomes of two arms.

Each outcome's posterior is tabulated once for each prior, so a figure for all the pairs that have
that prior is one matrix product, unless it has a closed form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from checks.arrays import Bools, Floats
from pymc_models.decisions.arm_posterior import ArmPosterior
from pymc_models.decisions.closed_form import compare_beta_grid
from pymc_models.decisions.quadrature import AffineArms, TabulatedArms, tabulate_arms
from pymc_models.decisions.utility import Utility
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.models.shared_baseline import compute_shared_prior

type MatrixFactors = tuple[Floats, Floats]
"""A row for each outcome of the first arm, and of the second. A pair's value is a dot product."""


@dataclass(frozen=True, eq=False)
class OutcomePairs:
    """The cells under `mask` in some `rows` of the matrix of first by second arm outcomes."""

    first: Family
    second: Family
    rows: slice
    mask: Bools

    def expand(self, first: Floats, second: Floats) -> Floats:
        """Map a value for each outcome of either arm to the shape (2, pair_count)."""
        columns = np.broadcast_to(second, self.mask.shape)[self.mask]
        return np.stack([np.repeat(first[self.rows], self.mask.sum(axis=1)), columns])

    @cached_property
    def observed(self) -> Floats:
        return self.expand(self.first.observed, self.second.observed)

    @cached_property
    def size(self) -> Floats:
        return self.expand(self.first.size, self.second.size)


@dataclass(frozen=True, eq=False)
class OutcomePosteriors:
    """The posterior after each outcome of the first arm, and after each of the second."""

    first: Conjugate
    second: Conjugate
    utility: Utility
    _cache: dict[tuple[int, float, bool], MatrixFactors] = field(default_factory=dict)

    @cached_property
    def means(self) -> tuple[Floats, Floats]:
        return self.first.mean, self.second.mean

    @property
    def first_count(self) -> int:
        return len(self.means[0])

    @cached_property
    def payoffs(self) -> AffineArms:
        """Those of `first`, followed by those of `second`."""
        parts = [np.broadcast_arrays(*arm.parameters.values()) for arm in (self.first, self.second)]
        value, cost = (
            np.repeat(np.broadcast_to(per_arm, (2, 1)), [len(means) for means in self.means])
            for per_arm in (self.utility.value, self.utility.cost)
        )
        return AffineArms.broadcast(type(self.first)(*np.hstack(parts)), value, -cost)

    def compute_first_loss(self, rows: slice) -> Floats:
        """The expected loss of choosing the first arm, for `rows` by all columns."""
        if self._closed_form is not None:
            loss, (first, second) = self._closed_form[1][rows], self.means
            return loss if self.utility.sign > 0 else loss + first[rows, None] - second
        left, right = self._first_loss_factors
        return left[rows] @ right.T

    def compute_p_second_higher(
        self, rows: slice, shifted_arm: int, margin: float, relative: bool
    ) -> Floats:
        """P(second arm is higher), with `margin` added to the arm `shifted_arm`."""
        if not margin and self._closed_form is not None:
            return self._closed_form[0][rows]
        if (key := (shifted_arm, margin, relative)) not in self._cache:
            count = self.first_count
            shift = margin * ((np.arange(len(self.payoffs.mean))[:, None] >= count) == shifted_arm)
            table = self._tabulate(1 + shift, 0.0) if relative else self._tabulate(1.0, shift)
            self._cache[key] = _build_factors(table.cdf[:count], table.mass[count:])
        left, right = self._cache[key]
        return left[rows] @ right.T

    @cached_property
    def _first_loss_factors(self) -> MatrixFactors:
        table, count = self._tabulate(self.utility.sign, 0.0), self.first_count
        return _build_factors(table.compute_expected_excess(table.cdf[:count]), table.mass[count:])

    @cached_property
    def _closed_form(self) -> tuple[Floats, Floats] | None:
        return compare_beta_grid(self.first, self.second) if self.utility.is_identity else None

    def _tabulate(self, scale: Any, shift: Any) -> TabulatedArms:
        arms = self.payoffs
        return tabulate_arms(AffineArms(arms.x, scale * arms.scale, scale * arms.shift + shift))


class PriorRegion(NamedTuple):
    """The pairs of outcomes that are analysed under one prior."""

    posteriors: OutcomePosteriors
    """Of the outcomes in the region's bounding box."""
    first_row: int = 0
    first_column: int = 0
    mask: Bools | None = None
    """The region within that box; None if it is every pair."""


def find_shared_prior_regions(
    first: Family, second: Family, utility: Utility, is_probable: Bools
) -> list[PriorRegion]:
    """The regions of a shared baseline, which depends on both arms' outcomes."""

    def compute_priors(rows: Any, columns: Any) -> Conjugate:
        counts = np.array(np.broadcast_arrays(first.outcome[rows, None], second.outcome[columns]))
        sizes = np.reshape([first.design[0], second.design[0]], (2, 1, 1))
        return compute_shared_prior(first.from_arrays(counts, sizes))

    priors = compute_priors([0, -1], [0, -1])  # they are monotonic, so the corners bound them
    if not np.ptp(priors.mean):
        prior = priors.take((0, 0))
        return [PriorRegion(OutcomePosteriors(first.update(prior), second.update(prior), utility))]
    priors, regions = compute_priors(np.s_[:], np.s_[:]), []
    means = np.where(is_probable, priors.mean, 0)
    while means.flat[index := means.argmax()]:
        mask = means == means.flat[index]
        prior = priors.take(np.unravel_index(index, means.shape))
        means[mask] = 0
        (top, bottom), (left, right) = (np.flatnonzero(mask.any(axis=i))[[0, -1]] for i in (1, 0))
        rows, columns = np.s_[top : bottom + 1], np.s_[left : right + 1]
        arms = first.take(rows).update(prior), second.take(columns).update(prior)
        posteriors = OutcomePosteriors(*arms, utility)
        regions.append(PriorRegion(posteriors, top, left, mask[rows, columns]))
    return regions


@dataclass(frozen=True, eq=False)
class PairPosterior(ArmPosterior):
    """A posterior whose tests are pairs of outcomes."""

    regions: Sequence[PriorRegion]
    pairs: OutcomePairs

    @cached_property
    def parameter_mean(self) -> Floats:
        if self.regions[0].mask is None:
            return self.pairs.expand(*self.regions[0].posteriors.means)
        first = self._assemble(lambda posteriors, rows: posteriors.means[0][rows, None])
        return np.stack([first, self._assemble(lambda posteriors, _: posteriors.means[1])])

    @cached_property
    def p_best(self) -> Floats:
        second = self.compute_p_beats_control(0)[0]
        return np.stack([1 - second, second])

    @cached_property
    def expected_loss(self) -> Floats:
        first = self._assemble(OutcomePosteriors.compute_first_loss)
        second = first + self.expected_utility[0] - self.expected_utility[1]
        return np.stack([first, second]).clip(0)

    def compute_p_lift_above(
        self, control_index: int, margin: Any = 0.0, relative: bool = False
    ) -> Floats:
        p_higher = self._assemble(
            lambda each, rows: each.compute_p_second_higher(rows, control_index, margin, relative)
        ).clip(0, 1)[None]
        return 1 - p_higher if control_index else p_higher

    def _assemble(self, compute: Callable[[OutcomePosteriors, slice], Floats]) -> Floats:
        """A value for each pair, from `compute` on the rows of each region that hold pairs."""
        pairs, start = self.pairs, self.pairs.rows.start
        matrix = np.empty(pairs.mask.shape)
        for posteriors, top, left, mask in self.regions:
            if mask is None:
                return np.asarray(compute(posteriors, pairs.rows)[pairs.mask])
            first, last = max(start, top), min(start + len(matrix), top + len(mask))
            if first < last:
                rows = np.s_[first - top : last - top]
                block = matrix[first - start : last - start, left : left + mask.shape[1]]
                np.copyto(block, compute(posteriors, rows), where=mask[rows])
        return np.asarray(matrix[pairs.mask])


def _build_factors(first: Floats, second: Floats) -> MatrixFactors:
    # Negligible terms are zeroed, since subnormal numbers would slow the product tenfold.
    left, right = (np.where(np.abs(t) < 1e-100, 0, t).reshape(len(t), -1) for t in (first, second))
    return left, right
