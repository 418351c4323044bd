"""Nested levels of regions, whose labels may restart within each region above them."""

from collections.abc import Mapping

import numpy as np

from checks.arrays import Ints
from checks.display.formatting import escape_text
from pymc_models.data.covariates import find_first_rows
from pymc_models.tables.cells import Factor
from pymc_models.tables.table import Table

SEPARATOR = " / "


def read_regions(table: Table, columns: Mapping[str, str]) -> dict[str, Factor]:
    """The factor of each role in `columns`, which is ordered from the outermost."""
    factors: dict[str, Factor] = {}
    parent = None
    for role, column in columns.items():
        factor = table.read_factor(column)
        factor = qualify_labels(factor, parent) if parent else factor
        if parent and len(factor.labels) == len(parent.labels):
            reason = "this column divides no region further. Give the outermost level first"
            table.reject_rows(np.ones(len(table), bool), column, reason)
        if len(factor.labels) == 1:
            reason = "all groups are in this region, so regions explain nothing. Leave them out"
            table.reject_rows(np.ones(len(table), bool), column, reason)
        factors[role] = parent = factor
    return factors


def qualify_labels(factor: Factor, parent: Factor) -> Factor:
    """`factor` itself if it nests in `parent`, and otherwise each label within each parent."""
    if (parent.index == parent.index[find_first_rows(factor.index)][factor.index]).all():
        return factor
    keys = parent.index.astype(np.int64) * len(factor.labels) + factor.index
    distinct, index = np.unique(keys, return_inverse=True)
    pairs = (divmod(key, len(factor.labels)) for key in distinct.tolist())
    return Factor([parent.labels[i] + SEPARATOR + factor.labels[j] for i, j in pairs], index)


def validate_nesting(
    table: Table, column: str, regions: Factor, groups: Factor, unit_index: Ints
) -> None:
    """Raise `InputError` unless each unit is in one region, and some region has several."""
    (names, index), first_rows = regions, find_first_rows(unit_index)
    is_inconsistent = index != index[first_rows][unit_index]
    row = first_rows[unit_index[is_inconsistent.argmax()]]
    reason = (
        f"'{escape_text(groups.labels[int(groups.index[row])])}' is in "
        f"'{escape_text(names[int(index[row])])}' in {table.describe_row(row)}, and an arm can "
        "be in one region only. To adjust for regions that all arms share, give them as a covariate"
    )
    table.reject_rows(is_inconsistent, column, reason)
    if len(names) == len(first_rows):
        reason = "no two groups share one, so regions explain nothing. Leave them out"
        table.reject_rows(np.ones(len(table), bool), column, reason)
