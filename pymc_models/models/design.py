"""The design of a multilevel model: which effects add up to each row's value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from checks.arrays import Bools, Floats, Ints
from checks.errors import InputError
from pymc_models.data.covariates import Covariate, find_first_rows
from pymc_models.data.dataset import REGION_ROLES, Dataset
from pymc_models.distributions.links import Values

MAX_GROUP_COUNT = 50_000
MAX_CELL_COUNT = 250_000
MAX_ROW_COUNT = 5_000_000
MAX_ROW_MATRIX_SIZE = 100_000_000  # rows times covariate terms
MAX_LEAF_MATRIX_SIZE = 50_000_000  # groups, times the most periods of one, times terms and periods
_MAX_ALWAYS_MERGED = 100_000

type LevelName = Literal[
    "covariate", "period", "centre", "region", "subregion", "subsubregion", "group", "cell"
]
type Loadings = NDArray[Any]
"""For each row, the index of its one effect; or a matrix of its weight on every effect."""
type Target = Literal["rows", "groups"]


def apply_loadings(loadings: Loadings, effects: Values) -> Values:
    """What `effects`, on the last axis, add to each row."""
    return effects[..., loadings] if loadings.ndim == 1 else effects @ loadings.T


@dataclass(frozen=True, eq=False)
class VarianceComponent:
    """A level of the model: a set of effects that share one spread."""

    name: LevelName
    size: int
    rows: Loadings
    groups: Loadings
    """The loadings at which each group is reported: the latest period, average covariates."""
    basis: Floats | None = None
    """If given, the loadings index its rows, each of which is a weight on every effect."""

    def apply(self, target: Target, effects: Values) -> Values:
        """What `effects`, on the last axis, add to each row or each group."""
        effects = effects if self.basis is None else effects @ self.basis.T
        return apply_loadings(self.rows if target == "rows" else self.groups, effects)

    def expand_basis(self) -> Self:
        """The same level with matrix loadings, whose memory grows with rows times effects."""
        if self.basis is None:
            return self
        return replace(self, rows=self.basis[self.rows], groups=self.basis[self.groups], basis=None)

    @property
    def is_nested(self) -> bool:
        """Whether each row has exactly one of its effects."""
        return self.rows.ndim == 1 and self.basis is None

    @property
    def spread_name(self) -> str:
        return "spread" if self.name == "group" else f"{self.name}_spread"

    @property
    def effect_name(self) -> str:
        return f"{self.name}_effect"

    @property
    def dim(self) -> str:
        """The dimension of its effects. Those of the periods are the steps between them."""
        return "period_step" if self.name == "period" else self.name

    @property
    def is_group_specific(self) -> bool:
        """Whether each effect belongs to a single group."""
        return self.name in ("group", "cell")


class CovariateScaling(NamedTuple):
    """How the covariate terms were standardised, so that their units and coding do not matter."""

    means: Floats
    scales: Floats
    slope_weights: Floats
    """The matrix from the covariates' effects to their slopes in the table's units."""
    varies_by_row: Bools
    """Whether each term differs between two rows of a group."""


class Cells(NamedTuple):
    """Each group in each period in which it has data, and in the latest; sorted in that order."""

    groups: Ints
    periods: Ints
    times: Floats
    """The time of each period, in any one unit."""

    @property
    def positions(self) -> Ints:
        """Each cell's index among those of its group."""
        return np.arange(len(self.groups)) - np.searchsorted(self.groups, self.groups)


@dataclass(frozen=True, eq=False)
class MultilevelDesign:
    """What is known before the outcomes. Rows that it cannot distinguish have been merged."""

    levels: tuple[VarianceComponent, ...]
    """Covariates and periods, then the nested levels, outermost first."""
    is_conjugate: bool
    """Whether each effect of the last level has at most one row, so it can be integrated out."""
    scaling: CovariateScaling | None = None
    cells: Cells | None = None

    @property
    def explicit_levels(self) -> tuple[VarianceComponent, ...]:
        """The levels whose effects are additive on the link scale."""
        return self.levels[:-1] if self.is_conjugate else self.levels

    @property
    def region_levels(self) -> list[VarianceComponent]:
        return [level for level in self.levels if level.name in REGION_ROLES]

    @property
    def row_groups(self) -> Ints:
        return self.get_level("group").rows

    @property
    def period_weights(self) -> Floats | None:
        """Each period's weight on each step of the random walk that all groups share."""
        return next((level.basis for level in self.levels if level.name == "period"), None)

    def get_level(self, name: LevelName) -> VarianceComponent:
        return next(level for level in self.levels if level.name == name)

    def select_rows(self, keep: Bools) -> Self:
        """The same effects, on fewer rows."""
        levels = tuple(replace(level, rows=level.rows[keep]) for level in self.levels)
        return replace(self, levels=levels)


def build_multilevel_design(data: Dataset) -> tuple[MultilevelDesign, Ints, Ints]:
    """The design, the indices of the dataset's non-empty rows, and the merged row of each."""
    group, group_count = data.factors["group"].index.astype(np.int64), len(data.labels)
    _validate_size(group_count, MAX_GROUP_COUNT, "groups")
    used_rows, groups = np.flatnonzero(data.rows.size > 0), np.arange(group_count)
    first_rows, periods = find_first_rows(group), data.factors.get("period")
    period_count = len(periods.labels) if periods else 1
    cell = group * period_count + (periods.index if periods else 0)
    # The precision of a measurement is estimated, and a design must not depend on outcomes.
    weights = data.rows.size if data.rows.has_known_noise else np.ones(len(group))
    columns, scaling = _standardize(data.covariates, group, weights)
    row_terms = np.flatnonzero(scaling.varies_by_row if scaling else [])
    merged_index = _merge_rows(cell[used_rows], [columns[used_rows, term] for term in row_terms])
    kept, levels, cells = used_rows[find_first_rows(merged_index)], [], None
    _validate_size(len(kept), MAX_ROW_COUNT, "different rows")
    _validate_size(len(kept) * columns.shape[1], MAX_ROW_MATRIX_SIZE, "rows times covariate terms")

    if scaling:
        reported = columns[first_rows] * ~scaling.varies_by_row
        levels.append(VarianceComponent("covariate", columns.shape[1], columns[kept], reported))
    times = np.array([data.period_times[label] for label in periods.labels] if periods else [])
    if periods and period_count > 1:
        latest, walk = np.full(group_count, period_count - 1), build_random_walk(times)
        levels.append(
            VarianceComponent("period", period_count - 1, periods.index[kept], latest, walk)
        )
    for role in REGION_ROLES:
        if regions := data.factors.get(role):
            index = regions.index[first_rows]
            levels.append(VarianceComponent(role, len(regions.labels), index[group[kept]], index))
    levels.append(VarianceComponent("group", group_count, group[kept], groups))
    observed_cells = cell[kept][np.append(True, np.diff(cell[kept]) > 0)]
    if (np.diff(observed_cells // period_count) == 0).any():
        latest = groups * period_count + period_count - 1
        keys = np.union1d(observed_cells, latest)
        cells = Cells(*np.divmod(keys, period_count), times)
        _validate_size(len(keys), MAX_CELL_COUNT, "combinations of a group and a period")
        levels.append(
            VarianceComponent(
                "cell", len(keys), keys.searchsorted(cell[kept]), keys.searchsorted(latest)
            )
        )
    leaf_count = group_count * (int(cells.positions.max()) + 1 if cells else 1)
    size = leaf_count * (columns.shape[1] + period_count)
    _validate_size(size, MAX_LEAF_MATRIX_SIZE, "cells times covariate terms and periods")

    is_conjugate = not len(row_terms) and (cells is not None) == (period_count > 1)
    design = MultilevelDesign(
        tuple(levels), data.rows.has_known_noise and is_conjugate, scaling, cells
    )
    return design, used_rows, merged_index


def _merge_rows(cells: Ints, columns: Sequence[Floats]) -> Ints:
    """An index that is equal for identical rows, and increases with the cell."""
    index = cells
    for column in columns:
        distinct = np.unique(column)
        if len(cells) > _MAX_ALWAYS_MERGED and len(distinct) > len(cells) // 10:
            index = np.empty(len(cells), np.int64)  # too few rows would merge to repay the sorting
            index[np.argsort(cells, kind="stable")] = np.arange(len(cells))
            return index
        index = _rank_keys(index * len(distinct) + distinct.searchsorted(column))
    return _rank_keys(index)


def _rank_keys(keys: Ints) -> Ints:
    """Each key's index among the distinct keys."""
    if keys.max() > 10 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return np.asarray((np.bincount(keys) > 0).cumsum()[keys] - 1)


def build_random_walk(times: Floats) -> Floats:
    """Each time's weights on standard normal steps: centred, with a mean variance of one."""
    weights = np.tri(len(times), len(times) - 1, -1) * np.sqrt(np.diff(times))
    weights -= weights.mean(axis=0)
    return np.asarray(weights / np.sqrt((weights**2).sum(axis=1).mean()))


def _standardize(
    covariates: Sequence[Covariate], group: Ints, row_weights: Floats
) -> tuple[Floats, CovariateScaling | None]:
    """Centre and scale the covariates, so that the variances of all their terms sum to one.

    A covariate of rows is centred on the average trial, and one of groups on the average group.
    """
    if not covariates:
        return np.empty((len(group), 0)), None
    columns, means, scales, slope_weights, varies_by_row = [], [], [], [], []
    first_rows = find_first_rows(group)
    for covariate in covariates:
        values, term_count = covariate.values, len(covariate.terms)
        varies = covariate.varies_within(group)
        sample, weights = (values, row_weights) if varies else (values[first_rows], None)
        mean = np.average(sample, axis=0, weights=weights)
        variance = np.average((sample - mean) ** 2, axis=0, weights=weights).sum()
        is_constant = not variance > 1e-24 * (mean @ mean)  # as it may be within one test
        scale = np.inf if is_constant else np.sqrt(variance * len(covariates))
        columns.append((values - mean) / scale)
        slope_weights.append((np.eye(term_count) - (term_count > 1) / term_count) / scale)
        means.append(mean)
        scales += [scale] * term_count
        varies_by_row += [varies] * term_count
    return np.hstack(columns), CovariateScaling(
        np.hstack(means), np.array(scales), block_diag(*slope_weights), np.array(varies_by_row)
    )


def _validate_size(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise InputError(
            f"This model has {count:,} {noun}, past the limit of {limit:,}. Fit parts of the "
            "table separately, or use longer periods or fewer covariates."
        )
