"""Adjust each group's estimate for strata, covariates (CUPED) and overdispersion.

The result is an equivalent sample: independent trials with the adjusted mean and its precision.
Every model and prior then applies to it as to any other totals.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import escape_text, format_list, format_number, format_percent
from checks.errors import InputError
from pymc_models.data.dataset import Adjustment, Dataset
from pymc_models.data.dispersion import (
    compute_student_inflation,
    estimate_design_effects,
    estimate_imbalance_effects,
    find_blocks,
    has_clustered_rows,
)
from pymc_models.families.base import Family
from pymc_models.families.measurements import Means
from pymc_models.families.normal import Estimates

_MIN_VARIANCE_RATIO = 1e-4  # a covariate that explains more than this all but is the outcome
_MIN_DESIGN_EFFECT = 1.1  # below it, unequal mixes of blocks are ignored
_PRIOR_ROW_COUNT = 2  # a stratum's variance is shrunk towards the overall one


class StratifiedCells(NamedTuple):
    """Sums by stratum and group, shape (stratum_count, group_count), in strata with every group."""

    sizes: Floats
    totals: Floats
    is_complete: Bools
    """For each of the original strata, whether it has every group."""

    @classmethod
    def from_rows(
        cls, strata: Ints, groups: Ints, sizes: Floats, totals: Floats
    ) -> "StratifiedCells":
        shape = int(strata.max()) + 1, int(groups.max()) + 1
        cells = strata * shape[1] + groups
        sizes, totals = (
            np.bincount(cells, v, shape[0] * shape[1]).reshape(shape) for v in (sizes, totals)
        )
        is_complete = (sizes > 0).all(axis=1)
        return cls(sizes[is_complete], totals[is_complete], is_complete)

    @property
    def weights(self) -> Floats:
        """The Mantel-Haenszel weights, which are the strata's sizes if allocation is constant."""
        harmonic_sizes = 1 / (1 / self.sizes).sum(axis=1)
        return np.asarray(harmonic_sizes / harmonic_sizes.sum())

    @property
    def means(self) -> Floats:
        """Each group's mean, standardised to the same mix of strata."""
        return self.weights @ (self.totals / self.sizes)


def get_row_values(data: Dataset) -> tuple[Floats, Floats]:
    """Each row's size and total, whose ratio is the metric: a rate, revenue or a measurement."""
    rows = data.rows
    if data.spend is not None or not rows.has_known_noise:
        return np.ones(len(rows)), rows.outcome if data.spend is None else data.spend
    return rows.size, 1.0 * rows.outcome if rows.is_additive else rows.outcome * rows.size


def can_regress_covariates(data: Dataset) -> bool:
    """Whether a row is one unit, and its covariates are the only structure and are its own."""
    groups = data.factors["group"].index
    return (
        data.structure == ["covariates"]
        and data.has_unit_rows
        and all(covariate.varies_within(groups) for covariate in data.covariates)
    )


def adjust_for_overdispersion(data: Dataset) -> Dataset:
    """`data`, with its totals deflated if rows of one group vary more than their trials explain."""
    if data.structure or not has_clustered_rows(data):
        return data
    within = estimate_design_effects(data, blocks := find_blocks(data))
    effects = np.ones(len(data.labels)) if within is None else within
    if blocks is not None:
        effects = effects + estimate_imbalance_effects(data, blocks)
    if within is None and effects.mean() < _MIN_DESIGN_EFFECT:
        return data
    totals = data.raw_totals
    equivalent = _build_equivalent_counts(totals, totals.observed, totals.size / effects)
    adjustment = Adjustment(equivalent, totals.observed, 1 / effects, design_effects=within)
    return replace(data, adjustment=adjustment, notes=(*data.notes, _describe_dispersion(effects)))


def standardize_groups(data: Dataset, strata: Sequence[str] = ()) -> Dataset:
    """`data` without its covariates, with each group adjusted to the same strata and covariates."""
    groups, (sizes, totals) = data.factors["group"].index, get_row_values(data)
    stratum_index = np.zeros(len(groups), np.int64)
    for column in strata:
        labels, index = data.read_labels(column)
        stratum_index = np.unique(stratum_index * len(labels) + index, return_inverse=True)[1]
    cells = StratifiedCells.from_rows(stratum_index, groups, sizes, totals)
    if not len(cells.sizes):
        raise InputError(
            f"No stratum of {format_list([repr(column) for column in strata])} has data on every "
            "arm, so the arms cannot be compared within strata. Give coarser strata."
        )

    raw_sizes, variances = (
        np.bincount(groups, sizes),
        _compute_relative_variances(data, cells, stratum_index),
    )
    inverse_sizes = (cells.weights**2 * variances) @ (1 / cells.sizes)
    notes = [_describe_strata(strata, cells, raw_sizes.sum())] if strata else []
    means = cells.means
    if data.covariates:
        shifts, ratios, leverages = _regress_covariates(data, totals, stratum_index, cells)
        means, inverse_sizes = means - shifts, ratios * (inverse_sizes + leverages)
        notes.append(_describe_covariates(data, ratios))
    if (blocks := find_blocks(data)) is None and strata:
        blocks = stratum_index
    if (effects := estimate_design_effects(data, blocks)) is not None:
        inverse_sizes *= effects
        notes.append(_describe_dispersion(effects))

    equivalent, rows = data.raw_totals, data.rows
    if not rows.has_known_noise:
        standard_errors = np.sqrt(_estimate_group_variances(groups, totals) * inverse_sizes)
        equivalent, rows = Means(means, standard_errors), Estimates(rows.outcome, rows.design)
    elif not rows.is_additive:
        equivalent = rows.from_arrays(means, np.sqrt(inverse_sizes))
    elif data.spend is None:  # for revenue the totals are conversions, and stay as they are
        equivalent = _build_equivalent_counts(equivalent, means, 1 / inverse_sizes)
    size_ratios = 1 / (inverse_sizes * raw_sizes)
    # Rows in different strata are not summed, so the reader's note on aggregation is dropped.
    source_notes = data.table.notes if strata and data.table is not None else data.notes
    return replace(
        data,
        rows=rows,
        covariates=(),
        adjustment=Adjustment(
            equivalent, means, size_ratios, tuple(strata), data.covariates, effects
        ),
        columns={**data.columns, **({"strata": ", ".join(strata)} if strata else {})},
        notes=(*source_notes, *notes),
    )


def _compute_relative_variances(data: Dataset, cells: StratifiedCells, strata: Ints) -> Floats:
    """The variance of one unit in each stratum, over its variance if strata are ignored."""
    sizes = cells.sizes.sum(axis=1)
    if data.spend is not None or not data.rows.has_known_noise:
        groups, values = data.factors["group"].index, get_row_values(data)[1]
        squares = _subtract_means(values, strata * len(data.labels) + groups) ** 2
        overall = (_subtract_means(values, groups) ** 2).sum() / max(
            len(values) - len(data.labels), 1
        )
        within = np.bincount(strata, squares)[cells.is_complete] / (overall or 1.0)
        return np.asarray(
            (within + _PRIOR_ROW_COUNT) / (sizes - len(data.labels) + _PRIOR_ROW_COUNT)
        )
    rates, upper = cells.totals.sum(axis=1) / sizes, data.rows.conjugate.support[1]
    mean = cells.weights @ rates
    if not data.rows.is_additive or not 0 < mean < upper:
        return np.ones(len(sizes))
    bias_correction = sizes / (sizes - 1) if np.isfinite(upper) else 1.0
    variances = rates * (1 - rates / upper) * bias_correction / (mean * (1 - mean / upper))
    return np.asarray(variances.clip(_MIN_VARIANCE_RATIO))


def _regress_covariates(
    data: Dataset, values: Floats, strata: Ints, cells: StratifiedCells
) -> tuple[Floats, Floats, Floats]:
    """For each group: the part of its mean that its covariates explain, the fraction of its
    variance that remains, and the leverage of its covariates' mean."""
    groups = data.factors["group"].index
    cell_index, ones = strata * len(data.labels) + groups, np.ones(len(groups))
    columns = np.hstack([covariate.values for covariate in data.covariates]).T
    columns = (columns - columns.mean(axis=1, keepdims=True)) / (
        columns.std(axis=1, keepdims=True) + 1e-300
    )
    x = np.array([_subtract_means(column, cell_index) for column in columns])
    y = _subtract_means(values, cell_index)
    inverse = np.linalg.pinv(x @ x.T, 1e-10, hermitian=True)
    slopes = inverse @ (x @ y)
    # Leave-one-out residuals, so that one extreme row cannot explain itself away.
    residuals = (y - slopes @ x) / np.maximum(1 - (inverse @ x * x).sum(axis=0), 0.01)
    before, after = np.bincount(groups, y**2), np.bincount(groups, residuals**2)
    ratios = np.where(before > 0, after / np.where(before > 0, before, 1), 1.0)

    means = np.array([StratifiedCells.from_rows(strata, groups, ones, c).means for c in columns])
    offsets = means - np.average(means, axis=1, weights=cells.sizes.sum(axis=0))[:, None]
    # The groups' errors from the slopes are opposed, not independent, so each counts twice.
    leverages = 2 * (inverse @ offsets * offsets).sum(axis=0)
    return slopes @ offsets, ratios.clip(_MIN_VARIANCE_RATIO), leverages


def _subtract_means(values: Floats, index: Ints) -> Floats:
    return np.asarray(values - (np.bincount(index, values) / np.bincount(index).clip(1))[index])


def _estimate_group_variances(groups: Ints, values: Floats) -> Floats:
    """Each group's variance, shrunk towards the pooled one and widened for its own error."""
    squares = np.bincount(groups, _subtract_means(values, groups) ** 2)
    counts = np.bincount(groups) - 1.0
    pooled = squares.sum() / counts.sum()
    variances = (squares + _PRIOR_ROW_COUNT * pooled) / (counts + _PRIOR_ROW_COUNT)
    return np.asarray(variances * compute_student_inflation(counts + counts.mean()))


def _build_equivalent_counts(totals: Family, means: Floats, sizes: Floats) -> Family:
    """Whole counts with these `means`, and `sizes` as nearly as that allows."""
    upper = totals.conjugate.support[1]
    if totals.is_censored.any():  # `means` and `sizes` are of the imputed counts
        flat = totals.defaults(None).flat
        censored, imputed = totals.update(flat), totals.imputed.update(flat)
        means, sizes = means + censored.mean - imputed.mean, sizes * censored.worth / imputed.worth
    means = np.nan_to_num(means).clip(0, upper)
    rarer = np.minimum(means, upper - means)
    counts = np.where(rarer * sizes > 0.1, np.rint(rarer * sizes).clip(1), 0)
    sizes = np.where(counts > 0, counts / np.where(counts > 0, rarer, 1), sizes)
    if np.isinf(upper):
        return totals.from_arrays(counts, sizes)
    trials = np.maximum(np.rint(sizes), totals.size > 0)
    return totals.from_arrays(np.where(means <= 0.5, counts, trials - counts), trials)


def _describe_dispersion(effects: Floats) -> str:
    return (
        "The rows vary more than independent events would (overdispersion), so a typical total "
        f"counts as a sample {format_number(float(np.median(effects)), 2)} times smaller."
    )


def _describe_strata(strata: Sequence[str], cells: StratifiedCells, total_size: float) -> str:
    columns = format_list([f"'{escape_text(column)}'" for column in strata])
    text = (
        f"Arms are compared within the {len(cells.sizes):,} strata of {columns}, and their "
        "estimates are for the same mix of them."
    )
    if not cells.is_complete.all():
        fraction = format_percent(1 - cells.sizes.sum() / total_size)
        text += f" Strata that lack an arm, with {fraction} of the data, are left out."
    return text


def _describe_covariates(data: Dataset, ratios: Floats) -> str:
    names = format_list([f"'{escape_text(covariate.name)}'" for covariate in data.covariates])
    reduction = 1 - float(ratios.mean())
    effect = f"{100 * reduction:.0f} percent" if reduction >= 0.005 else "none"
    return (
        f"The estimates are adjusted for {names} (CUPED), which removes {effect} of their "
        "variance. That is valid only for values from before the test."
    )
