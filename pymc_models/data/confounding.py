"""Simpson's paradox: an unused column by which both the allocation and the outcome vary."""

import contextlib
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from checks.errors import InputError
from pymc_models.data.adjustment import StratifiedCells, get_row_values
from pymc_models.data.dataset import Dataset
from pymc_models.data.dispersion import has_user_rows
from pymc_models.families.binomial import Rates
from pymc_models.tables.table import Table

_SAMPLE_ROW_COUNT = 4_000
_MAX_ALLOCATION_P_VALUE = 0.001
_MIN_Z_SCORE = 2.0  # of the change in a lift, against what reweighting alone would cause
_MIN_CHANGE = 0.3  # in standard errors of that lift
# Numbers in a unit's row may be other outcomes, which the arms move, though seldom this far.
_MAX_NUMERIC_LABEL_COUNT, _MIN_NUMERIC_IMBALANCE = 200, 0.2


class Confounder(NamedTuple):
    """A column, and the difference between two arms with and without stratifying by it."""

    column: str
    arm: str
    reference: str
    crude_lift: float
    stratified_lift: float


def list_stratum_columns(table: Table, columns: Collection[str]) -> dict[str, bool]:
    """Those of `columns` with few enough labels to be strata, and whether each holds numbers."""
    if columns and (stride := len(table) // _SAMPLE_ROW_COUNT) > 1:
        is_dropped = np.ones(len(table), bool)
        is_dropped[::stride] = False
        table = table.drop_rows(is_dropped)
    candidates = {}
    for column in columns:
        label_count, is_numeric = len(table.read_labels(column).labels), True
        with contextlib.suppress(InputError):  # malformed numbers
            is_numeric = table.is_boolean(column) or isinstance(
                table.read_covariate(column), np.ndarray
            )
        if label_count <= min(0.6 * len(table), _MAX_NUMERIC_LABEL_COUNT if is_numeric else np.inf):
            candidates[column] = is_numeric
    return candidates


def find_confounder(data: Dataset, candidates: dict[str, bool]) -> Confounder | None:
    """The column of `list_stratum_columns` that changes a lift the most, if any does clearly."""
    if not candidates:
        return None
    groups, (sizes, totals) = data.factors["group"].index, get_row_values(data)
    group_sizes = np.bincount(groups, sizes)
    if not group_sizes.all():
        return None
    means, variance = np.bincount(groups, totals) / group_sizes, _estimate_variance(data)
    crude_lifts, crude_variances = (means - means[0])[1:], _sum_with_first(variance / group_sizes)
    has_unit_rows = data.has_unit_rows or has_user_rows(data)
    units = np.ones(len(groups)) if has_unit_rows else sizes

    largest_change, confounder = _MIN_CHANGE, None
    for column, is_numeric in candidates.items():
        strata = data.read_labels(column).index
        cells = StratifiedCells.from_rows(strata, groups, sizes, totals)
        if cells.sizes.sum() < group_sizes.sum() / 2:  # it is another name for the arms
            continue
        lifts = (cells.means - cells.means[0])[1:]
        variances = _sum_with_first(variance * cells.weights**2 @ (1 / cells.sizes))
        changes = np.abs(lifts - crude_lifts)
        changes *= changes**2 > _MIN_Z_SCORE**2 * (variances - crude_variances)
        changes /= np.sqrt(crude_variances)
        if changes[arm := int(changes.argmax())] <= largest_change:
            continue
        if has_unit_rows or isinstance(data.rows, Rates):
            p_value, imbalance = _test_allocation(strata, groups, units)
            is_outcome = has_unit_rows and is_numeric and imbalance < _MIN_NUMERIC_IMBALANCE
            if is_outcome or p_value >= _MAX_ALLOCATION_P_VALUE:
                continue
        largest_change, labels = changes[arm], (data.labels[arm + 1], data.labels[0])
        confounder = Confounder(column, *labels, float(crude_lifts[arm]), float(lifts[arm]))
    return confounder


def _sum_with_first(variances: Floats) -> Floats:
    return np.asarray(variances[1:] + variances[0] + 1e-300)


def _estimate_variance(data: Dataset) -> float:
    """The variance of the metric in one unit of size."""
    sizes, totals = get_row_values(data)
    if data.spend is not None or not data.rows.has_known_noise:
        return float(totals.var())
    if not data.rows.is_additive:  # an estimate's size is its precision
        return 1.0
    rate, adjustment = totals.sum() / sizes.sum(), data.adjustment
    effects = None if adjustment is None else adjustment.design_effects
    design_effect = 1.0 if effects is None else effects.mean()
    return float(design_effect * rate * (1 - rate / data.rows.conjugate.support[1]))


def _test_allocation(strata: Ints, groups: Ints, units: Floats) -> tuple[float, float]:
    """The p-value of a constant allocation, and the largest distance between two arms' mixes."""
    group_count = int(groups.max()) + 1
    cells = np.bincount(strata * group_count + groups, units, (strata.max() + 1) * group_count)
    counts = cells.reshape(-1, group_count)
    counts = counts[counts.any(axis=1)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    mixes = counts / counts.sum(axis=0)
    distance = np.abs(mixes - mixes[:, :1]).sum(axis=0).max() / 2
    return float(special.chdtrc((len(counts) - 1) * (group_count - 1), statistic)), float(distance)
