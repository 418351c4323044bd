"""A column in its source's storage type, and its conversion to labels or floats."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from checks.arrays import Floats, Ints

type RawColumn = Any
"""A NumPy array, or a pandas or Polars Series, left unconverted since conversion dominates cost."""

MIN_POLARS_ROW_COUNT = 50_000  # below this, importing Polars costs more than it saves
_UNFORMATTED_PATTERN = r"[^ -~]|^ | $"  # matches any text that `format_cell` could change


class Factor(NamedTuple):
    """Distinct labels in order of first appearance, and each row's index into them."""

    labels: list[str]
    index: Ints  # type: ignore[assignment]  # hides tuple.index


def factorize_column(cells: RawColumn) -> Factor:
    """Encode `cells` as text labels, with "" for a missing value."""
    values, index = _factorize_values(cells)
    is_many = len(values) > MIN_POLARS_ROW_COUNT
    if is_many and _is_polars_text(cells) and not may_match(cells, _UNFORMATTED_PATTERN):
        return Factor(values, index)
    texts = [v.strip() if type(v) is str and v.isascii() else format_cell(v) for v in values]
    if texts == values:
        return Factor(texts, index)
    labels, merged_index = _factorize_list(texts)
    return Factor(labels, merged_index[index])


def format_cell(value: object) -> str:
    """Format a cell as NFC text without surrounding whitespace, or "" if it is missing."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, float | np.floating) and (np.isnan(value) or value.is_integer()):
        return "" if np.isnan(value) else str(int(value))
    return unicodedata.normalize("NFC", str(value)).strip()


def cast_numeric_column(cells: RawColumn) -> Floats | None:
    """Copy `cells` as floats with NaN where missing, or return None if the dtype is not numeric."""
    if _is_polars(cells):
        is_numeric = cells.dtype.is_numeric() or cells.dtype.to_python() is bool
        return np.array(cells.cast(float).to_numpy()) if is_numeric else None
    if cells.dtype.kind not in "biuf":
        return None
    if isinstance(cells, np.ndarray):
        return cells.astype(np.float64)
    return np.array(cells.to_numpy(np.float64, na_value=np.nan))


def cast_text_column(cells: RawColumn, *, allow_decimals: bool) -> Floats | None:
    """Cast a Polars text column to floats, or return None if some number needs the full parser."""
    if not _is_polars_text(cells):
        return None
    numbers = cells.cast(float if allow_decimals else int, strict=False)
    unparsed = cells.filter(numbers.is_null()).unique()
    return None if unparsed.str.contains(r"\d").any() else numbers.cast(float).to_numpy()


def may_match(cells: RawColumn, pattern: str) -> bool:
    """False only if no cell is missing, or is text other than a number that contains `pattern`."""
    if _is_polars_text(cells):
        if str(cells[0]).isdigit() and not cells.cast(int, strict=False).null_count():
            return False
        return bool(cells.null_count() or cells.str.contains(pattern).any())
    if (numbers := cast_numeric_column(cells)) is not None:
        return bool(np.isnan(numbers).any())
    return any(map(re.compile(pattern).search, factorize_column(cells).labels))


def convert_arrow_column(cells: Any) -> RawColumn:
    """An Arrow column of text, in the type that is quickest at its length."""
    if len(cells) <= MIN_POLARS_ROW_COUNT:
        return np.array(cells.to_pylist(), object)
    import polars as pl

    return pl.Series(cells)


def take_rows(cells: RawColumn, row_indices: Ints) -> RawColumn:
    """Select the cells at `row_indices`."""
    return cells.gather(row_indices) if _is_polars(cells) else cells.take(row_indices)


def _is_polars(cells: RawColumn) -> bool:
    return type(cells).__module__.startswith("polars")  # avoids importing Polars


def _is_polars_text(cells: RawColumn) -> bool:
    return _is_polars(cells) and cells.dtype.to_python() is str


def _factorize_values(cells: RawColumn) -> tuple[list[Any], Ints]:
    if _is_polars(cells):
        return _factorize_with_polars(cells)
    if cells.dtype == object:  # the values may be unhashable
        return _factorize_list([v if type(v) is str else format_cell(v) for v in cells.tolist()])
    if not isinstance(cells, np.ndarray):
        index, uniques = cells.array.factorize()
        values = uniques.tolist()
        if index.min(initial=0) >= 0:
            return values, index
        return _factorize_list(np.array([*values, None], dtype=object)[index].tolist())
    if len(cells) > MIN_POLARS_ROW_COUNT and cells.dtype.kind in "biufU":
        return _factorize_with_polars(cells)
    return _factorize_list((cells.astype(str) if cells.dtype.kind in "MS" else cells).tolist())


def _factorize_with_polars(cells: RawColumn) -> tuple[list[Any], Ints]:
    import polars as pl

    series = pl.Series(cells)
    if series.dtype.is_nested() or series.dtype.is_object():
        return _factorize_list(list(map(format_cell, series.to_list())))
    if series.dtype in (pl.String, pl.Categorical, pl.Enum):
        series = series.cast(pl.String).fill_null("")
    values = series.unique(maintain_order=True)
    if len(values) == len(series):
        return values.to_list(), np.arange(len(values))
    if series.dtype == pl.String:  # several times as fast as replace_strict
        index = series.cast(pl.Enum(values)).to_physical()
    else:
        index = series.replace_strict(values, np.arange(len(values)), return_dtype=pl.UInt32)
    return values.to_list(), index.to_numpy().astype(np.int64)


def _factorize_list(values: list[Any]) -> tuple[list[Any], Ints]:
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(indices), np.fromiter(map(indices.__getitem__, values), np.int64, len(values))
