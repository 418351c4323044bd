"""Location of the header and the footnotes in a sheet that may also contain titles and gaps."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import median_high

from checks.errors import InputError
from pymc_models.tables.number_parsing import CENSORED, SUPPRESSED, is_data_value

type TextRows = Sequence[Sequence[str]]

PREVIEW_ROW_COUNT = 100
MAX_FOOTNOTE_COUNT = 200

_NOTE_HEADING = re.compile(r"((foot)?notes?|(data )?sources?|n\.?b\.?) ?\d*(:|$)|©", re.IGNORECASE)
_NOTE_TEXT = re.compile(r"^([*†‡\[(]|-{2,}|```|\d+[.)] )|[.:]$|: |(\S+ ){3}")
_LAST_CLAUSE = re.compile(r" .*[^\W\d]\.")  # what follows a sentence's last comma


def compute_median_width(rows: TextRows) -> int:
    """The median number of non-empty cells, among the rows that have more than one."""
    widths = [sum(map(bool, row)) for row in rows]
    return median_high([width for width in widths if width > 1] or [1])


def find_header(rows: TextRows, source: str) -> tuple[list[str], int]:
    """The column names, and the index of the first row below the header.

    In a header of several rows, a repeated name is prefixed with the merged cell above it.
    """
    index = _find_header_index(rows, source)
    if index + 1 < len(rows) and _is_numeric_subheader(rows[index], rows[index + 1]):
        index += 1
    names = list(rows[index])
    for upper in reversed(rows[:index]):
        if not any(upper[1:]) or (merged := _merge_header_rows(upper, names)) == names:
            break
        names = merged
    while not names[-1]:
        names.pop()
    return names, index + 1


def find_footnote_index(tail: TextRows) -> int | None:
    """The index of the first footnote among the last rows of a table, if it has any.

    Footnotes are rows without numbers. They start below a blank row, or at one that reads as prose.
    """
    footnote_index = None
    labels = {cell.strip() for row in tail if _has_data(row) for cell in row}
    for index in range(len(tail) - 1, 0, -1):
        cells = [cell.strip() for cell in tail[index] if cell.strip()]
        if not cells:
            continue
        has_heading = bool(_NOTE_HEADING.match(cells[0]))
        # Only an unquoted comma splits a note into several cells.
        is_marked = cells[0].startswith(("*", "†", "‡"))
        is_sentence = bool(
            _LAST_CLAUSE.fullmatch(tail[index][len(cells) - 1])
        ) and not _is_withheld(cells)
        is_split = len(cells) > 1 and not _has_data(cells) and (is_marked or is_sentence)
        is_single = len(cells) == 1 and not is_data_value(cells[0]) and cells[0] not in labels
        if not (is_single or is_split or (has_heading and ":" in cells[0])):
            break
        if (
            has_heading
            or is_split
            or _NOTE_TEXT.search(cells[0][:200])
            or not "".join(tail[index - 1]).strip()
        ):
            footnote_index = index
    return footnote_index


def _find_header_index(rows: TextRows, source: str) -> int:
    """The index of the first full-width row of names that has data beneath it."""
    non_empty = [index for index, row in enumerate(rows) if any(row)]
    if not non_empty:
        raise InputError(f"There is nothing in {source}: it needs a header and rows of data.")
    width = compute_median_width(rows)
    # pandas and R leave the header cell above their row labels empty.
    full_width = [i for i in non_empty if sum(map(bool, rows[i][1:])) + 1 >= width] or non_empty
    for index, next_index in pairwise(non_empty):
        if _has_data(rows[index]):
            # A title with a number in it, such as "Vouchers, March, 2024", has a gap below it.
            is_title = next_index > index + 1 and not _has_data(rows[next_index])
            if index in full_width and width > 2 and not is_title:
                break
        elif index in full_width and (_has_data(below := rows[next_index]) or _is_withheld(below)):
            return index
    candidates = [i for i in non_empty if i <= full_width[0] and not _has_data(rows[i])]
    if candidates and sum(map(bool, rows[candidates[-1]])) > 1:
        return candidates[-1]
    return full_width[0]


def _is_numeric_subheader(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Whether `lower` repeats values, such as years, under the merged cells of `upper`."""
    is_merged = any(b and not a for a, b in zip_longest(upper[1:], lower[1:]))
    has_no_label = bool(upper[0] and lower and not lower[0])
    return is_merged and has_no_label and min(_count_names(lower).values()) > 1


def _merge_header_rows(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """Fill the empty names of `lower` from `upper`, and qualify its repeated names."""
    counts, merged, parent = _count_names(lower), [], ""
    for above, name in zip_longest(upper, lower, fillvalue=""):
        parent = above or parent  # a merged cell stores its value in its first column only
        merged.append(f"{parent} {name}".strip() if counts[name] > 1 else name or above)
    return merged[: len(lower)] if len(_count_names(merged)) > len(counts) else list(lower)


def _count_names(row: Sequence[str]) -> Counter[str]:
    return Counter(filter(None, row))


def _is_withheld(row: Sequence[str]) -> bool:
    """Whether a cell after the first is suppressed or censored. A lone letter may be a name."""
    cells = (cell for cell in row[1:] if len(cell) > 1 or not cell.isalpha())
    return any(SUPPRESSED.fullmatch(cell) or CENSORED.fullmatch(cell) for cell in cells)


def _has_data(row: Sequence[str]) -> bool:
    return any(map(is_data_value, row))
