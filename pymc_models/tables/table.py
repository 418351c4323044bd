"""A table whose columns are parsed on demand, with errors that name the row and the column."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import escape_text, format_count, format_list
from checks.errors import InputError
from pymc_models.tables.cells import (
    MIN_POLARS_ROW_COUNT,
    Factor,
    RawColumn,
    cast_numeric_column,
    cast_text_column,
    factorize_column,
    may_match,
    take_rows,
)
from pymc_models.tables.layout import TextRows, find_footnote_index
from pymc_models.tables.number_parsing import (
    BOOLEAN_WORDS,
    CENSORED,
    MISSING,
    SUPPRESSED,
    UNCALCULATED,
    NumberFormat,
    is_rate_name,
    parse_range,
)
from pymc_models.tables.totals import CANDIDATE_PATTERN, find_subtotals, find_totals

type ColumnLoader = Callable[[int], RawColumn]
"""Maps a column index to that column, with every row of the source."""

MAX_COUNT = 10**15  # float64 represents every integer up to here
_ROUNDING_ERROR = 1e-9  # of a count that a spreadsheet computed
_MAX_SPELLING_CHECK_LABELS = 1000  # more labels than this are codes, which may differ in case alone
_AMBIGUOUS_MARK = (
    "the mark could separate thousands or start decimals. "
    "Leave it out of thousands (1234), or give a fraction a fourth decimal (1.2340)"
)


class ColumnSelectionError(InputError):
    """The header does not determine the column for a role, so the caller must name it."""


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """Named columns from a file or a DataFrame. `read_table` creates one."""

    source: str
    names: Sequence[str]
    source_row_count: int
    """The number of data rows in the source, dropped rows included."""
    load_column: ColumnLoader
    content: bytes | None = None
    """The bytes of the file, or None for an in-memory source."""
    first_row_number: int = 0
    """The row number of the first data row: as in a spreadsheet, or 0 for an in-memory source."""
    number_format: NumberFormat = field(default_factory=NumberFormat)
    kept_indices: Ints | None = None
    """Source indices of the remaining rows, or None if no row was dropped."""
    notes: tuple[str, ...] = ()
    """Sentences for the output on rows that were dropped or converted."""
    _label_cache: dict[str, Factor] = field(default_factory=dict, init=False)
    _number_cache: dict[tuple[str, bool], Floats] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.source_row_count if self.kept_indices is None else len(self.kept_indices)

    def __repr__(self) -> str:
        return f"<Table of {format_count(len(self), 'row')} from {self.source}: {list(self.names)}>"

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_label_cache": {}, "_number_cache": {}}

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the file, or of a DataFrame's names and values."""
        digest = hashlib.sha256(self.content or b"")
        for column_index, name in enumerate(self.names if self.content is None else ()):
            cells = self.load_column(column_index)
            numbers = cast_numeric_column(cells)
            labels, values = factorize_column(cells) if numbers is None else ([], numbers)
            digest.update("\0".join([name, *labels]).encode(errors="replace") + values.tobytes())
        return f"sha256:{digest.hexdigest()}"

    def find_column(self, role: str, given: str | None = None, synonyms: Iterable[str] = ()) -> str:
        """Return the column `given`, else the one named `role`, else one among `synonyms`."""
        name = self.find_optional_column(role, given, synonyms)
        if name is None:
            columns = format_list([repr(name) for name in self.names if name], "or", max_items=30)
            raise ColumnSelectionError(
                f"No column of {self.describe_header()} is named {role!r}. "
                f"Say which to use with {self.format_option(role)}: {columns}."
            )
        return name

    def find_optional_column(
        self, role: str, given: str | None = None, synonyms: Iterable[str] = ()
    ) -> str | None:
        """As `find_column`, but return None if `given` is None and no column name matches."""
        if given in self.names:
            return given
        for candidates in [[role], synonyms] if given is None else [[str(given)]]:
            keys = set(map(_normalize_name, candidates))
            matches = [name for name in self.names if _normalize_name(name) in keys]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise ColumnSelectionError(
                    f"In {self.source}, {format_list(list(map(repr, matches)))} could each be "
                    f"the {role}. Say which with {self.format_option(role)}."
                )
        if given is not None:
            raise InputError.unknown("column", given, filter(None, self.names))
        return None

    def read_labels(self, column: str) -> Factor:
        """Read `column` as labels in order of first appearance, with "" for a missing one."""
        if column not in self._label_cache:
            self._label_cache[column] = factorize_column(self._load_cells(column))
        return self._label_cache[column]

    def read_factor(self, column: str) -> Factor:
        """As `read_labels`, but reject a missing label and two spellings of one label."""
        labels, index = factor = self.read_labels(column)
        self._reject_uncalculated(column)
        if "" in labels:
            self.reject_rows(index == labels.index(""), column, "every row needs a label")
        if duplicates := _find_near_duplicates(labels):
            first, second = duplicates
            reason = (
                f"it differs from {labels[first]!r} only in case or a full stop. "
                "Use one spelling, or rename one of them"
            )
            self.reject_rows(index == second, column, reason)
        return factor

    def read_counts(self, column: str) -> Ints:
        """Read `column` as integers in [0, MAX_COUNT], none missing."""
        values = self._parse_numbers(column, is_count=True)
        self._reject_non_finite(values, column, "a count", missing_ok=False)
        if is_rate_name(column, values):
            raise InputError(
                f"In {self.source}, the name of column {column!r} says that it holds rates, not "
                f"counts. Give it as {self.format_option('percent')} or "
                f"{self.format_option('proportion')}, with {self.format_option('trials')}; or "
                "rename it if it does hold counts."
            )
        self.reject_rows(values < -_ROUNDING_ERROR, column, "a count cannot be negative")
        self.reject_rows(values > MAX_COUNT, column, f"a count may be at most {MAX_COUNT:,}")
        counts = np.rint(values).astype(np.int64)
        if (counts != values).any():
            is_fraction = ~np.isclose(counts, values, rtol=1e-14, atol=_ROUNDING_ERROR)
            self.reject_rows(is_fraction, column, "give a whole number, not a rate or a percentage")
        return counts

    def read_numbers(self, column: str, missing_ok: bool = False) -> Floats:
        """Read `column` as finite floats, with NaN for a missing value if `missing_ok`."""
        values = self._parse_numbers(column, is_count=False)
        self._reject_non_finite(values, column, "a number", missing_ok)
        return values

    def read_percentages(self, column: str) -> Floats:
        """As `read_numbers`, but a cell may end in a percent sign."""
        return self._strip_percent_signs(column).read_numbers(column)

    def read_ranges(self, column: str, *, is_percent: bool) -> Floats | None:
        """The bounds of each censored cell, shape (2, row_count), or None if there is no such cell.

        Other cells get NaN, and a missing bound is infinite.
        """
        if not self._match_text_rows(column, CENSORED).any():
            return None
        (labels, index), mark = self.read_labels(column), self.number_format.decimal_mark or "."
        cells = labels if is_percent else ["" if "%" in label else label for label in labels]
        ranges = np.array([parse_range(cell, mark) for cell in cells])[index].T
        return None if np.isnan(ranges).all() else ranges

    def read_booleans(self, column: str) -> Bools:
        """Read `column` as booleans: 0 or 1, true or false, yes or no."""
        values = self._parse_booleans(column)
        if np.isnan(values).any():
            self._reject_uncalculated(column)
        self.reject_rows(
            (values != 0) & (values != 1), column, "give 0 or 1, true or false, yes or no"
        )
        return np.asarray(values == 1)

    def is_boolean(self, column: str) -> bool:
        """Whether `column` has parsable values, and all of them are booleans."""
        values = self._parse_booleans(column)
        parsed = values[~np.isnan(values)]
        return bool(parsed.size and ((parsed == 0) | (parsed == 1)).all())

    def read_covariate(self, column: str) -> Floats | Factor:
        """Read `column` as floats with NaN where missing, or as labels if any cell is text."""
        values = self._parse_numbers(column, is_count=False)
        if self._find_text_rows(values, column).any():
            self._reject_uncalculated(column)
            return self.read_labels(column)
        return self.read_numbers(column, missing_ok=True)

    def reject_rows(self, mask: Bools, column: str, reason: str) -> None:
        """If `mask` selects any row, raise an InputError with the first one's cell and `reason`."""
        if not mask.any():
            return
        row_index, other_count = int(mask.argmax()), int(mask.sum()) - 1
        (cell,), _ = factorize_column(take_rows(self._load_cells(column), np.array([row_index])))
        state = f"holds {cell[:60]!r}" if cell else "is empty"
        others = f" The same goes for {format_count(other_count, 'more row')}." * bool(other_count)
        raise InputError(
            f"In {self.source}, {self.describe_row(row_index)}, column {column!r} {state}: "
            f"{reason.rstrip('.')}.{others}"
        )

    def describe_row(self, row_index: int) -> str:
        """Name the row at `row_index` by its row number in the source."""
        source_index = row_index if self.kept_indices is None else int(self.kept_indices[row_index])
        suffix = "" if self.first_row_number else " (counting from 0)"
        return f"row {self.first_row_number + source_index:,}{suffix}"

    def add_note(self, note: str) -> "Table":
        """Append a sentence to `notes`."""
        return replace(self, notes=(*self.notes, note))

    def add_column(self, name: str, values: NDArray[Any]) -> "Table":
        """Append a column, with one of `values` for each remaining row."""
        cells = np.zeros(self.source_row_count, values.dtype)
        cells[slice(None) if self.kept_indices is None else self.kept_indices] = values
        loader = partial(_load_appended, self.load_column, len(self.names), cells)
        return replace(self, names=[*self.names, name], load_column=loader)

    def fill_cells(self, column: str, mask: Bools, text: str) -> "Table":
        """Replace the cells of `column` that `mask` selects by `text`."""
        labels, index = self.read_labels(column)
        cells = np.where(mask, text, np.array(labels, object)[index])
        names = ["" if name == column else name for name in self.names]
        return replace(self, names=names).add_column(column, cells)

    def drop_rows(self, mask: Bools, *notes: str) -> "Table":
        """Drop the rows that `mask` selects and append `notes`. Row numbers are preserved."""
        if not mask.any():
            return self
        kept = np.flatnonzero(~mask) if self.kept_indices is None else self.kept_indices[~mask]
        if not kept.size:
            raise InputError(f"There are no rows of data in {self.source}.")
        return replace(self, kept_indices=kept, notes=self.notes + notes)

    def drop_footnotes(self, tail: TextRows) -> "Table":
        """Drop the footnotes, with a note. `tail` is the last rows, blank ones included."""
        if sum(map(bool, self.names)) < 2 or (start := find_footnote_index(tail)) is None:
            return self
        source_indices = (
            np.arange(self.source_row_count) if self.kept_indices is None else self.kept_indices
        )
        is_footnote = source_indices >= self.source_row_count - len(tail) + start
        text = next(filter(None, map(str.strip, tail[start])))
        first = self._quote_row(text[:60], int(is_footnote.argmax()))
        other_count = int(is_footnote.sum()) - 1
        others = f" and {format_count(other_count, 'more row')}" if other_count else ""
        return self.drop_rows(is_footnote, f"Left out as a footnote: {first}{others}.")

    def drop_totals(
        self,
        label_column: str,
        value_columns: Sequence[str],
        within: Sequence[str] = (),
        rate_column: str | None = None,
    ) -> "Table":
        """Drop total and subtotal rows, with a note. The `value_columns` must be additive.

        Two value columns imply aggregated rows, so `drop_subtotals` is then applied first.
        `rate_column` holds published rates, if the one value column is their size.
        """
        table = self
        if len(value_columns) > 1:
            table = self.drop_subtotals(label_column, value_columns, within)
        groups = table.read_labels(label_column)
        is_large_file = self.content is not None and len(groups.labels) > MIN_POLARS_ROW_COUNT
        if is_large_file and not may_match(table._load_cells(label_column), CANDIDATE_PATTERN):
            groups = Factor(groups.labels[:1], np.zeros(len(table), np.int64))  # all are ordinary
        summands, rates = table._parse_summands(value_columns), table._parse_rates(rate_column)
        is_total, is_inconsistent = find_totals(groups, summands, rates)
        reason = "a total that is not the sum of its rows. Delete it, or rename it if it is a group"
        table.reject_rows(is_inconsistent, label_column, reason)
        return table.drop_marked_totals({label_column: is_total})

    def drop_subtotals(
        self,
        label_column: str,
        value_columns: Sequence[str],
        within: Sequence[str] = (),
        rate_column: str | None = None,
    ) -> "Table":
        """Drop the rows that any other column marks as totals, with a note.

        Rows that differ in a column of `within` are analysed separately, so it marks no totals.
        """
        excluded = {label_column, *value_columns, *within}
        markers = {
            name: self.read_labels(name)
            for name in self.names
            if name not in excluded
            and self.names.count(name) == 1
            and may_match(self._load_cells(name), CANDIDATE_PATTERN)
        }
        if not markers:
            return self
        groups = self.read_labels(label_column)
        strata = groups.index
        for labels, index in map(self.read_labels, within):
            strata = np.unique(strata.astype(np.int64) * len(labels) + index, return_inverse=True)[
                1
            ]
        summands, rates = self._parse_summands(value_columns), self._parse_rates(rate_column)
        subtotals = find_subtotals(groups, strata, markers, summands, rates)
        for column, mask in subtotals.inconsistent.items():
            reason = (
                f"a total that is not the sum of the other rows with its {label_column!r}, so "
                "they may overlap. Keep either the totals or rows that do not overlap"
            )
            self.reject_rows(mask, column, reason)
        return self.drop_marked_totals(subtotals.marked)

    def drop_marked_totals(self, masks: Mapping[str, Bools]) -> "Table":
        """Drop the rows of every mask, quoting each from the column that marks it."""
        is_total = np.logical_or.reduce(list(masks.values()))
        rows, examples = np.flatnonzero(is_total), []
        for row in rows[:3]:
            labels, index = self.read_labels(next(name for name in masks if masks[name][row]))
            examples.append(self._quote_row(labels[index[row]], row))
        note = f"Left out as a total: {_format_examples(examples, len(rows))}."
        return self.drop_rows(is_total, note)

    def drop_suppressed(
        self, label_column: str, outcome_column: str, size_column: str, *, keep_labels: bool = False
    ) -> "Table":
        """Drop the rows whose outcome or size the publisher withheld, with a note.

        A censored outcome such as <5 stays if its size is known, since dropping only the small
        counts would bias every estimate upward. `keep_labels` rejects a label that would be lost.
        """
        is_suppressed = self._match_text_rows(outcome_column, SUPPRESSED)
        is_suppressed |= self._match_text_rows(size_column, SUPPRESSED, CENSORED)
        if not is_suppressed.any():
            return self
        labels, index = self.read_labels(label_column)
        if keep_labels or is_suppressed.all():
            reason = "every row with this label has a suppressed value. Give it, or delete the rows"
            self.reject_rows(~np.isin(index, index[~is_suppressed]), label_column, reason)
        rows = np.flatnonzero(is_suppressed)
        examples = [self._quote_row(labels[index[row]], row) for row in rows[:3]]
        note = (
            f"Left out as suppressed: {format_count(len(rows), 'row')} of {len(self):,} "
            f"({_format_examples(examples, len(rows))})."
        )
        return self.drop_rows(is_suppressed, note)

    def describe_header(self) -> str:
        """`source`, followed by the header's row number if that is not 1."""
        header_number = self.first_row_number - 1
        return self.source + f" (header in row {header_number})" * (header_number > 1)

    def format_option(self, role: str) -> str:
        """The option that names the column for `role`: `--role` for a file, else `role=`."""
        return f"{role}=" if self.content is None else f"--{role}"

    def _quote_row(self, text: str, row_index: int) -> str:
        return f"'{escape_text(text)}' in {self.describe_row(row_index)}"

    def _parse_summands(self, columns: Sequence[str]) -> list[Floats]:
        is_count = not self.number_format.has_decimal_point
        return [self._parse_numbers(name, is_count, strict=False) for name in columns]

    def _parse_rates(self, column: str | None) -> Floats | None:
        if column is None:
            return None
        return self._strip_percent_signs(column)._parse_numbers(column, False, strict=False)

    def _strip_percent_signs(self, column: str) -> "Table":
        labels, index = self.read_labels(column)
        stripped = np.array([label.removesuffix("%").strip() for label in labels], object)[index]
        return replace(self, names=[]).add_column(column, stripped)

    def _match_text_rows(self, column: str, *patterns: re.Pattern[str]) -> Bools:
        """Mask of the rows whose cell is not a number, and matches any of `patterns`."""
        mask = np.isnan(self._parse_summands([column])[0])
        if mask.any():
            labels, index = self.read_labels(column)
            candidates = np.unique(index[mask]).tolist()
            matches = [i for i in candidates if any(p.fullmatch(labels[i]) for p in patterns)]
            mask &= np.isin(index, matches)
        return mask

    def _reject_uncalculated(self, column: str) -> None:
        labels, index = self.read_labels(column)
        if UNCALCULATED in labels:
            reason = "open the workbook in a spreadsheet program, and save it to store the results"
            self.reject_rows(index == labels.index(UNCALCULATED), column, reason)

    def _load_cells(self, column: str) -> RawColumn:
        column = self.find_column("column", column)
        if self.names.count(column) > 1:
            raise InputError(f"Two columns of {self.source} are named {column!r}. Rename one.")
        cells = self.load_column(self.names.index(column))
        return cells if self.kept_indices is None else take_rows(cells, self.kept_indices)

    def _parse_numbers(self, column: str, is_count: bool, strict: bool = True) -> Floats:
        """Parse `column` with NaN for a non-number. `strict` rejects an ambiguous decimal mark."""
        if (column, is_count) in self._number_cache:
            return self._number_cache[column, is_count]
        cells = self._load_cells(column)
        values = cast_numeric_column(cells)
        if values is None:
            # A point needs the full parser in a count, or where it may separate thousands.
            allow_decimals = self.number_format.has_decimal_point and not is_count
            values = cast_text_column(cells, allow_decimals=allow_decimals)
        if values is None:
            labels, index = self.read_labels(column)
            numbers, is_ambiguous = self.number_format.parse_column(labels, is_count=is_count)
            values = np.array(numbers)[index]
            if any(is_ambiguous):
                if not strict:
                    return values
                self.reject_rows(np.array(is_ambiguous)[index], column, _AMBIGUOUS_MARK)
        self._number_cache[column, is_count] = values
        return values

    def _parse_booleans(self, column: str) -> Floats:
        """Parse `column` as numbers, with 0 or 1 for a boolean word and NaN for other text."""
        values = self._parse_numbers(column, is_count=False)
        if not np.isnan(values).any():
            return values
        labels, index = self.read_labels(column)
        from_words = np.array([BOOLEAN_WORDS.get(label.lower(), np.nan) for label in labels])[index]
        return np.where(np.isnan(values), from_words, values)

    def _find_text_rows(self, values: Floats, column: str) -> Bools:
        """Mask of the rows whose cell is neither a number nor a missing-value marker."""
        mask = np.isnan(values)
        if mask.any():
            cells = take_rows(self._load_cells(column), np.flatnonzero(mask))
            labels, index = factorize_column(cells)
            mask[mask] = np.array([label.lower() not in MISSING for label in labels])[index]
        return mask

    def _reject_non_finite(
        self, values: Floats, column: str, expected: str, missing_ok: bool
    ) -> None:
        if np.isfinite(values).all():
            return
        if (is_text := self._find_text_rows(values, column)).any():
            self._reject_uncalculated(column)
            labels, index = self.read_labels(column)
            actual = "a percentage" if "%" in labels[index[is_text.argmax()]] else "text"
            self.reject_rows(is_text, column, f"give {expected}, not {actual}")
        self.reject_rows(np.isinf(values), column, f"give {expected} that is finite")
        if not missing_ok:
            reason = f"{expected} is missing. Add it or delete the row"
            self.reject_rows(np.isnan(values), column, reason)


def _load_appended(
    load: ColumnLoader, appended_index: int, cells: RawColumn, index: int
) -> RawColumn:
    return cells if index == appended_index else load(index)


def _format_examples(examples: list[str], count: int) -> str:
    """List the `examples` of `count` items, and say how many more there are."""
    return format_list(examples + [f"{count - len(examples):,} more"] * (count > len(examples)))


def _find_near_duplicates(labels: Sequence[str]) -> tuple[int, int] | None:
    """Indices of the first two labels that differ only in case or a final full stop."""
    first_indices: dict[str, int] = {}
    for index, label in enumerate(labels if len(labels) <= _MAX_SPELLING_CHECK_LABELS else ()):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(key) > 1 and first_indices.setdefault(key, index) != index:
            return first_indices[key], index
    return None


@lru_cache(maxsize=1024)
def _normalize_name(name: str) -> str:
    """Remove case, whitespace and punctuation, so that `At Bats` matches `at_bats`."""
    return re.sub(r"[\s_.:-]+", "", unicodedata.normalize("NFKC", name).casefold())
