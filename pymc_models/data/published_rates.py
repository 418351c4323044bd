"""Successes recovered from a published percentage or proportion and its number of trials."""

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import escape_text, format_count
from checks.errors import InputError
from pymc_models.data.censored_cells import apply_count_ranges
from pymc_models.data.columns import RATE_SCALES
from pymc_models.families.binomial import Rates
from pymc_models.tables.number_parsing import compute_resolution
from pymc_models.tables.table import Table


def read_published_rates(
    table: Table, role: str, column: str, label_column: str, trials_column: str
) -> tuple[Table, Rates]:
    """The table with a note on the conversion, and the nearest whole counts.

    An end row that sums the trials and averages the rates is dropped as a total.
    """
    scale, trials = RATE_SCALES[role], table.read_counts(trials_column)
    ranges, filled = table.read_ranges(column, is_percent=role == "percent"), table
    is_exact = np.ones(len(table), bool) if ranges is None else np.isnan(ranges[0])
    if ranges is not None:
        filled = table.fill_cells(column, ~is_exact, "0")
    values = filled.read_percentages(column) if role == "percent" else filled.read_numbers(column)
    hint = f". For percentages, use {table.format_option('percent')}" * (role == "proportion")
    reason = f"a {role} must lie between 0 and {scale}{hint}"
    table.reject_rows((values < 0) | (values > scale), column, reason)
    rates, resolution = values / scale, compute_resolution(values) / scale
    if role == "percent" and is_exact.any() and values.max() <= 1:
        _reject_proportions(table, column, rates[is_exact], 1.0 * trials[is_exact], resolution)

    is_total = np.zeros(len(table), bool)
    for end in (0, -1) if len(table) > 3 else ():
        if 0 < 2 * trials[end] == trials.sum():
            error = abs(np.average(rates, weights=trials) - rates[end])
            is_total[end] = error <= resolution / 2 + trials[~is_exact].sum() / trials[end]
    table = table.drop_marked_totals({label_column: is_total})
    rates, trials = rates[~is_total], trials[~is_total]

    note = f"Successes are '{escape_text(column)}' of the trials, to the nearest whole number."
    # Rounding to `resolution` has a variance of resolution**2 / 12.
    if coarse_count := int(
        (trials * resolution**2 / 12 > np.maximum(rates * (1 - rates), resolution)).sum()
    ):
        note += (
            f" In {format_count(coarse_count, 'row')} the rate's rounding exceeds its sampling "
            "error, so the intervals are too narrow: give counts, or more decimals."
        )
    table, exact = table.add_note(note), Rates(np.rint(rates * trials).astype(np.int64), trials)
    if ranges is None:
        return table, exact
    # Bands such as 10-14 and 15-19 hold rounded percentages, so they meet at 14.5.
    ranges = ranges + np.isfinite(ranges).all(axis=0) * np.array([[-0.5], [0.5 - 1e-6]])
    ranges = ranges[:, ~is_total].clip(0, scale) / scale * trials
    return apply_count_ranges(table, column, exact, ranges)


def _reject_proportions(
    table: Table, column: str, rates: Floats, trials: Floats, resolution: float
) -> None:
    """Reject percentages that most rows' counts cannot give, as when Excel stores 95% as 0.95."""
    counts = rates * trials
    if np.mean(np.abs(counts - counts.round()) > trials * resolution / 2 + 1e-9) >= 0.5:
        raise InputError(
            f"In {table.source}, column {column!r} holds no value above 1, and as percentages of "
            f"the trials these give no whole counts. Use {table.format_option('proportion')}."
        )
