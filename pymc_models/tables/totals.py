"""Detection of total and subtotal rows, which must not be counted beside the rows that they sum."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats, Ints
from pymc_models.tables.cells import Factor
from pymc_models.tables.number_parsing import compute_resolution

_CERTAIN = r"((grand|sub)[ -]?)?total(s|e|es|t)?|totaal|gesamt(summe|ergebnis)?|summe"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        _CERTAIN,
        r"all|overall|sum|combined|pooled|average|mean",
        r".*\b(sub)?totals?\b.*|all .*|any( .*)?|both( .*)?|persons",
        r"[-\u2013\u2014]*",
        r"(grand |sub)?totals? ?:.*",
        r"all( (?!other|else|remaining|the rest).*)?|overall",
        rf"({_CERTAIN})\b.*",
        r"all .*|any( .*)?|both(?! sexes| genders)( .*)?|combined|pooled|[-\u2013\u2014]*",
    )
]
_SUBSTRINGS = (
    "tota", "gesamt", "sum", "all", "combined", "pooled", "average", "mean", "both", "persons",
    "any", "*",
)  # fmt: skip
_BLANK_LABELS = ("", "-", "--", "\u2013", "\u2014")
_MAX_LEVEL_COUNT = 4  # nested subtotals count each row once per level

CANDIDATE_PATTERN = rf"(?i){'|'.join(map(re.escape, _SUBSTRINGS))}|^[\s\u2013\u2014-]*$"
"""Matches every cell that may mark a total, so a column with no match need not be examined."""


class _LabelMasks(NamedTuple):
    """Row masks by what the label says, in the order of _PATTERNS."""

    certain: Bools
    likely: Bools
    possible: Bools
    blank: Bools
    declared: Bools
    """As in "Total: Search", which may sum rows that the table omits."""
    universal: Bools
    """As in "All students"."""
    prefixed: Bools
    """Starts with a certain word."""
    ambiguous: Bools
    """As in "Both", which also names real categories."""

    @property
    def candidates(self) -> Bools:
        return self.certain | self.likely | self.possible | self.blank

    def mask_total_rates(self, rates: Floats | None) -> Floats | None:
        """`rates` with NaN for an unambiguous total, whose rate may be an unweighted mean."""
        is_total = self.candidates & ~self.ambiguous
        return None if rates is None else np.where(is_total, np.nan, rates)


class Subtotals(NamedTuple):
    """The rows that columns other than the labels mark as totals."""

    marked: Mapping[str, Bools]
    """By column, the mask of the rows that it marks and that are totals."""
    inconsistent: Mapping[str, Bools]
    """By column, the mask of the rows that it marks but that do not sum their group's others."""


def find_totals(
    groups: Factor, values: Sequence[Floats], rates: Floats | None = None
) -> tuple[Bools, Bools]:
    """Row masks of the totals, and of rows labelled as totals that do not sum the `values`.

    `rates` are as in `find_subtotals`.
    """
    masks, index = _classify_labels(groups), groups.index
    rates = masks.mask_total_rates(rates)
    certain, likely = masks.certain, masks.likely | masks.blank
    if not values:
        likely[1:-1] = False
        is_total = (certain | likely) & (np.bincount(index) == 1)[index]
        return is_total | masks.declared, certain & ~is_total
    candidates = masks.candidates
    is_total = candidates.copy()
    if candidates.any():
        is_total, sums_several = _match_blocks(candidates, certain, values, rates)
        # Equalling one adjacent row is coincidence, as is a match in only some of a label's rows.
        is_total &= (sums_several & ~certain).any() | certain
        is_total &= ~np.isin(index, index[candidates & ~is_total]) | certain
        is_total |= masks.declared | (certain & np.isnan(values).all(axis=0))
        # A label with several rows, such as one a period, may sum the others only in aggregate.
        for label_index in np.flatnonzero(np.bincount(index[candidates & ~is_total]) > 1)[:10]:
            rows = index == label_index
            is_total |= _match_margins(rows, ~rows & ~is_total, 0 * index, values, certain, rates)
        if likely[-1] and len(values) > 1 and (others := ~candidates).sum() > 2:  # rounded means
            is_total[-1] |= all(abs(column[-1] - column[others].mean()) <= 0.5 for column in values)
    # Whatever its label, an end row that sums three or more rows in each column is a total.
    if len(values) > 1 and not is_total.any() and len(is_total) > 3:
        for end in (0, -1):
            is_total[end] = _sums_other_rows(end, np.array(values), masks.likely[end])
    return is_total, certain & ~is_total


def find_subtotals(
    groups: Factor,
    strata: Ints,
    markers: Mapping[str, Factor],
    values: Sequence[Floats],
    rates: Floats | None = None,
) -> Subtotals:
    """Find the rows that a column of `markers` marks as totals.

    Args:
        groups: The rows' labels.
        strata: An index that is equal for the rows that will be aggregated together.
        markers: The other columns, by name.
        values: The additive columns. If there are none, the marker alone decides.
        rates: Published rates of the sizes in `values[0]`. Sizes often add up by design, so a row
            with an ambiguous label must also have the weighted mean rate of the rows that it sums.
    """
    masks = {name: _classify_labels(factor) for name, factor in markers.items()}
    has_no_label = _classify_labels(groups).blank
    marked = {name: mask.prefixed & has_no_label for name, mask in masks.items()}
    remains = ~np.logical_or.reduce(list(marked.values()))

    def has_siblings(rows: Bools) -> Bools:
        return np.asarray(rows & remains & np.isin(strata, strata[remains & ~rows]))

    for name, mask in masks.items():
        if not values:
            marked[name] |= has_siblings(mask.certain | mask.universal)
        # Blank cells are tried last and alone, since most of them only lack a value.
        worded = mask.candidates & ~mask.blank
        known_rates = mask.mask_total_rates(rates)
        for rows in (mask.certain, worded, mask.candidates) if values else ():
            if (rows := rows & remains & ~marked[name]).any():
                parts = remains & ~marked[name] & ~rows
                marked[name] |= _match_margins(rows, parts, strata, values, worded, known_rates)
        if values and (rows := mask.certain & remains & ~marked[name]).any():
            kept = np.flatnonzero(remains & ~marked[name])
            matches, _ = _match_blocks(rows[kept], rows[kept], [c[kept] for c in values])
            marked[name][kept[matches]] = True
        remains &= ~marked[name]

    inconsistent = {}
    for name, mask in masks.items():
        inconsistent[name] = has_siblings(mask.certain)
        if values and _is_superset(rows := has_siblings(mask.universal), remains, strata, values):
            inconsistent[name] |= rows
    return Subtotals(marked, inconsistent)


def _classify_labels(groups: Factor) -> _LabelMasks:
    labels, index = groups
    masks = np.zeros((len(_PATTERNS), len(labels)), dtype=bool)
    joined = "\n".join(["", *labels, ""]).lower()  # one search avoids several matches per label
    substrings = [substring for substring in _SUBSTRINGS if substring in joined]
    if substrings or any(f"\n{label}\n" in joined for label in _BLANK_LABELS):
        for i, label in enumerate(map(str.lower, labels)):
            if label in _BLANK_LABELS or any(map(label.__contains__, substrings)):
                word = label[:200].strip(" :*.()")
                masks[:, i] = [bool(pattern.fullmatch(word)) for pattern in _PATTERNS]
    row_masks = masks[:, index] if masks.any() else np.zeros((len(masks), len(index)), dtype=bool)
    return _LabelMasks(*row_masks)


def _sums_other_rows(row_index: int, columns: Floats, is_likely: bool) -> bool:
    """Whether a row sums all others in each of `columns`, allowing for suppressed terms."""
    others = np.delete(columns, row_index, axis=1)
    excess = columns[:, row_index] - np.nansum(others, axis=1)
    missing_count = np.isnan(others).sum(axis=1)
    is_exact = (excess == 0) & (columns[:, row_index] > 0)
    if not (is_exact | ((missing_count > 0) & (excess >= 0))).all():
        return False
    if is_exact.any() or is_likely:
        return True
    # No column is complete. Suppressed rows are small, so only a small excess can be theirs.
    has_three_terms = (others.shape[1] - missing_count >= 3).all()
    return bool(has_three_terms and (excess <= missing_count * np.nanmedian(others, axis=1)).all())


def _match_blocks(
    candidates: Bools, certain: Bools, values: Sequence[Floats], rates: Floats | None = None
) -> tuple[Bools, Bools]:
    """Row masks of the `candidates` that sum at least one row, and at least two rows.

    A candidate may sum the block above it, the block below it, or all other rows. It may exceed a
    sum with missing terms if it is `certain`, or if another column matches exactly.
    """
    rows = np.flatnonzero(candidates)

    def sum_ranges(columns: Floats) -> Floats:
        """Shape (4, column_count, candidate_count)."""
        cumulative = np.where(candidates, 0, columns).cumsum(axis=1)
        blocks = np.diff(cumulative[:, [*rows, -1]], prepend=0)
        # A group such as "Total Wine" is a candidate too, but belongs in the sum of all others.
        others = columns.sum(axis=1, keepdims=True) - columns[:, rows]
        ranges = blocks[:, :-1], blocks[:, 1:], cumulative[:, -1:], others
        return np.array(np.broadcast_arrays(*ranges))

    columns = np.array(values)
    stated, sums = columns[:, rows], sum_ranges(np.nan_to_num(columns))
    row_counts = sum_ranges(np.ones((1, len(candidates))))[:, 0]
    matches = np.isclose(sums, stated, rtol=1e-9, atol=0)
    if (is_missing := np.isnan(columns)).any():
        may_exceed = certain[rows] | matches.any(axis=1, keepdims=True)
        matches |= may_exceed & (sum_ranges(is_missing.astype(float)) > 0) & (stated >= sums)
    matches |= np.isnan(stated)
    if rates is not None:
        outcomes = rates * columns[:1]
        errors = abs(sum_ranges(np.nan_to_num(outcomes)) - outcomes[:, rows])
        is_incomplete = sum_ranges(np.isnan(outcomes).astype(float)) > 0
        matches &= is_incomplete | ~(errors > compute_resolution(rates) * stated[0])
    summed_count = np.zeros(len(candidates))
    summed_count[rows] = (row_counts * matches.all(axis=1)).max(axis=0) * (stated > 0).any(axis=0)
    return summed_count > 0, summed_count > 1


def _match_margins(
    candidates: Bools,
    parts: Bools,
    strata: Ints,
    values: Sequence[Floats],
    is_worded: Bools,
    rates: Floats | None,
) -> Bools:
    """The `candidates` that share a stratum with `parts`, if they sum them in every such stratum.

    Row order does not matter. Candidates that are all `is_worded` may exceed an incomplete sum.
    """
    stratum_count = int(strata.max()) + 1

    def sum_by_stratum(rows: Bools, columns: Floats) -> Floats:
        return np.array([np.bincount(strata[rows], c[rows], stratum_count) for c in columns])

    columns = np.array(values)
    is_shared = np.isin(np.arange(stratum_count), np.intersect1d(strata[candidates], strata[parts]))
    rows, parts = candidates & is_shared[strata], parts & is_shared[strata]
    stated, sums = (sum_by_stratum(mask, np.nan_to_num(columns)) for mask in (rows, parts))
    is_unknown, is_incomplete = (sum_by_stratum(m, np.isnan(columns)) > 0 for m in (rows, parts))
    may_exceed = is_worded[rows].all()
    if not stated.any() or (rows.sum() >= parts.sum() and not may_exceed):
        return np.zeros_like(rows)
    if rates is not None:
        own, others = (sum_by_stratum(mask, rates * columns[:1]) for mask in (rows, parts))
        errors = abs(own * sums - others * stated)  # NaN where a rate or a size is unknown
        if (errors > compute_resolution(rates) * stated * sums).any():
            return np.zeros_like(rows)
    is_bound = may_exceed & (is_unknown | (is_incomplete & (stated >= sums)))
    for level_count in range(1, _MAX_LEVEL_COUNT + 1):
        if (np.isclose(stated, level_count * sums, rtol=1e-9, atol=0) | is_bound).all():
            return rows
    return np.zeros_like(rows)


def _is_superset(rows: Bools, remains: Bools, strata: Ints, values: Sequence[Floats]) -> bool:
    """Whether, in every column, no other row of their strata exceeds the largest of `rows`."""
    siblings = remains & ~rows & np.isin(strata, strata[rows])
    for column in values:
        maxima = np.full(int(strata.max()) + 1, np.nan)
        np.fmax.at(maxima, strata[rows], column[rows])
        if (column[siblings] > maxima[strata[siblings]]).any():
            return False
    return True
