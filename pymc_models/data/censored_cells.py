"""Count columns in which a publisher gives some cells only as a range, such as `<5` or `10-14`."""

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import format_count
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.censored import CENSORED_TYPES, MAX_RANGE_WIDTH, censor_counts
from pymc_models.tables.table import Table

_ROUNDING_ERROR = 1e-9


def read_counts(
    table: Table, family: type[Family], column: str, size_column: str
) -> tuple[Table, Family]:
    """Read an outcome and its size. If any outcome is censored, the table gets a note."""
    ranges = table.read_ranges(column, is_percent=False) if family in CENSORED_TYPES else None
    if ranges is None:
        return table, family.read(table, column, size_column)
    is_censored = ~np.isnan(ranges[0])
    exact = family.read(table.fill_cells(column, is_censored, "0"), column, size_column)
    published = exact.outcome[~is_censored & (exact.size > 0)]
    smallest_nonzero = published[published > 0].min(initial=np.iinfo(np.int64).max)
    # A publisher who prints zeros, and no other small count, withholds only counts from 1 up.
    excludes_zero = (published == 0).any() & (ranges[0] == -np.inf) & (ranges[1] >= 1)
    excludes_zero &= (ranges[1] < smallest_nonzero) & (exact.size > 0)
    ranges[0, excludes_zero] = 1
    table, rows = apply_count_ranges(table, column, exact, ranges)
    if excludes_zero.any():
        table = table.add_note("The table prints its zeros, so no censored count is taken as 0.")
    return table, rows


def apply_count_ranges[F: Family](
    table: Table, column: str, exact: F, ranges: Floats
) -> tuple[Table, F]:
    """Censor the counts of `exact` to the inclusive `ranges`, which are NaN for an exact count."""
    is_censored = ~np.isnan(ranges[0])
    lower = np.where(is_censored, np.ceil(ranges[0] - _ROUNDING_ERROR).clip(0), exact.outcome)
    upper = np.where(is_censored, np.floor(ranges[1] + _ROUNDING_ERROR), exact.outcome)
    limit = np.where(exact.size > 0, exact.design if isinstance(exact, Rates) else np.inf, 0)
    reason = "no possible count lies in that range. Correct it, or the size beside it"
    table.reject_rows(lower > np.minimum(upper, limit), column, reason)
    upper = np.where((lower > 1) | (upper - lower > MAX_RANGE_WIDTH), np.fmin(upper, limit), upper)
    reason = (
        f"the bounds of a censored count may differ by at most {MAX_RANGE_WIDTH}. Give narrower "
        "bounds, such as 10-19"
    )
    table.reject_rows(upper - lower > MAX_RANGE_WIDTH, column, reason)
    note = (
        f"Censored counts, in {format_count(int(is_censored.sum()), 'row')} of {len(table):,}, "
        "were fitted as lying anywhere in their range."
    )
    rows = censor_counts(exact.from_arrays(lower, exact.design), upper.astype(np.int64))
    return table.add_note(note), rows
