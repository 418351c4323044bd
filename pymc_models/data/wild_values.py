"""Measurements so far from all others that they are taken for errors, such as a slipped decimal.

The rule needs a gap between the wild values and the rest. A heavy-tailed likelihood would instead
discount the long tail of skewed data, and so estimate something other than the mean.
"""

from dataclasses import replace

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.data.dataset import Dataset, WildValue
from pymc_models.families.statistics import SufficientStatistics

MIN_SCORE = 8.0
"""A wild value is this many robust sds from its group's median, after the covariates' effects."""
MIN_GAP = 3.0
"""It is also this many times as far out as any value that is kept."""
MAX_SHARE = 0.02
_MAX_LEVERAGE = 0.49
_MAX_PASS_COUNT = 4


def set_aside_wild_values(data: Dataset) -> Dataset:
    """The dataset without its wild measurements, which it lists in `wild_values`."""
    if data.rows.has_known_noise or not data.has_outcomes or data.wild_values:
        return data
    roles = [role for role in ("test", "group") if role in data.factors]
    units, cells = _index_labels(data, roles), _index_labels(data, [*roles, "period"])
    columns = np.hstack([np.empty((len(cells), 0)), *(each.values for each in data.covariates)])
    values, kept = data.rows.outcome, np.arange(len(cells))
    for _ in range(_MAX_PASS_COUNT):
        wild = _find_wild_values(values[kept], columns[kept], cells[kept], units[kept])
        if not len(wild) or len(values) - len(kept) + len(wild) > max(MAX_SHARE * len(values), 2):
            break
        kept = np.delete(kept, wild)
    if len(kept) == len(values):
        return data
    labels, index = data.factors["group"]
    describe_row = str if data.table is None else data.table.describe_row
    wild_values = tuple(
        WildValue(labels[int(index[row])], float(values[row]), describe_row(row))
        for row in np.setdiff1d(np.arange(len(values)), kept).tolist()
    )
    sd = SufficientStatistics.from_values(units[kept], values[kept], int(units.max()) + 1).pooled_sd
    rows = data.rows.from_arrays(values[kept], np.full(len(kept), sd))
    return replace(data.select_rows(kept), rows=rows, wild_values=wild_values)


def _find_wild_values(values: Floats, columns: Floats, cells: Ints, units: Ints) -> Ints:
    counts = np.bincount(cells)[cells]
    residuals, leverage = values, 1 / counts
    if columns.size:  # least squares within cells
        centred = columns - np.column_stack(
            [np.bincount(cells, c)[cells] / counts for c in columns.T]
        )
        basis, singular_values, _ = np.linalg.svd(
            centred / np.ptp(columns, axis=0).clip(1e-300), full_matrices=False
        )
        basis = basis[:, singular_values > 1e-8]
        residuals, leverage = values - basis @ (values @ basis), leverage + (basis**2).sum(axis=1)
    # A row that its cell or its covariates can fit alone says nothing of how wild it is.
    rows = np.flatnonzero(leverage < _MAX_LEVERAGE)
    if len(rows) < 4:
        return rows[:0]
    distances = np.abs(residuals - _compute_medians(residuals, cells))[rows]
    pooled_sd = 1.3 * np.minimum(distances, np.quantile(distances, 0.9, method="lower")).mean()
    if not pooled_sd > 0:  # nine values in ten equal their median: the others are the data
        return rows[:0]
    scores = distances / np.maximum(1.48 * _compute_medians(distances, units[rows]), pooled_sd)
    order = np.argsort(-scores)[: max(int(MAX_SHARE * len(values)), 2) + 1]
    is_gap = scores[order[:-1]] > np.maximum(MIN_SCORE, MIN_GAP * scores[order[1:]])
    return rows[order[: np.flatnonzero(is_gap).max(initial=-1) + 1]]


def _compute_medians(values: Floats, index: Ints) -> Floats:
    """For each value, the median of those with its `index`."""
    ordered, counts = values[np.lexsort((values, index))], np.bincount(index)
    starts, counts = (counts.cumsum() - counts)[index], counts[index]
    return np.asarray((ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2)


def _index_labels(data: Dataset, roles: list[str]) -> Ints:
    """An index of the combinations of labels in those of `roles` that the dataset has."""
    factors = [data.factors[role] for role in roles if role in data.factors]
    keys = np.ravel_multi_index([f.index for f in factors], [len(f.labels) for f in factors])
    return np.unique(keys, return_inverse=True)[1]
