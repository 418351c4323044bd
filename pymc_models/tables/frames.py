"""Sources with typed columns: in-memory tables and Parquet files."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from checks.errors import InputError
from pymc_models.tables.cells import RawColumn, format_cell
from pymc_models.tables.table import Table

_IN_MEMORY_SOURCE = "the table"


def read_frame(frame: Any) -> Table:
    """Read a mapping of columns, a list of rows, or a DataFrame of any library."""
    if isinstance(frame, Mapping):
        return _read_mapping(frame)
    if hasattr(frame, "__dask_graph__"):
        frame = frame.compute()
    if type(frame).__module__.startswith("pandas") and hasattr(frame, "columns"):
        return _read_pandas(frame)
    if isinstance(frame, list) and frame and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        return _read_mapping({name: [row.get(name) for row in frame] for name in names})

    import polars as pl

    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if not hasattr(frame, "__arrow_c_stream__") or not hasattr(frame, "columns"):
        raise InputError(
            f"Cannot read a table from a {type(frame).__name__}. "
            "Give a file's path, a DataFrame or a dict of columns."
        )
    frame = pl.DataFrame(frame)
    return Table(
        _IN_MEMORY_SOURCE, list(map(format_cell, frame.columns)), len(frame), frame.to_series
    )


def read_parquet(content: bytes, source: str) -> Table:
    """Read a Parquet file, loading each column on demand."""
    import polars as pl

    def collect(*columns: pl.Expr) -> pl.DataFrame:
        try:
            return pl.scan_parquet(content).select(columns).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise InputError(f"Cannot read {source}: the Parquet file is damaged.") from error

    row_count = collect(pl.len()).item()
    if _requires_pandas(pl.read_parquet_metadata(content).get("pandas", "{}")):
        import pandas as pd

        table = _read_pandas(pd.read_parquet(io.BytesIO(content)))
        return replace(table, source=source, content=content, first_row_number=1)
    names = list(map(format_cell, pl.read_parquet_schema(content)))
    return Table(source, names, row_count, lambda i: collect(pl.nth(i)).to_series(), content, 1)


def _requires_pandas(metadata: str) -> bool:
    """Whether a Parquet file's pandas `metadata` has labels or types that Polars would lose."""
    description = json.loads(metadata)
    # A RangeIndex is stored only here, as a dict.
    has_named_range = any(
        isinstance(index, dict) and index["name"] for index in description.get("index_columns", ())
    )
    return has_named_range or any(
        column["numpy_type"].startswith(("period", "interval"))
        or (column["name"] is None and column["pandas_type"] in ("unicode", "object"))
        for column in description.get("columns", ())
    )


def _read_mapping(columns: Mapping[Any, Any]) -> Table:
    arrays = [_convert_column(name, values) for name, values in columns.items()]
    if len({len(array) for array in arrays}) > 1:
        lengths = {name: len(array) for name, array in zip(columns, arrays, strict=True)}
        raise InputError(f"The columns must have one length, but their lengths are {lengths}.")
    row_count = len(arrays[0]) if arrays else 0
    return Table(_IN_MEMORY_SOURCE, list(map(format_cell, columns)), row_count, arrays.__getitem__)


def _convert_column(name: object, values: Any) -> RawColumn:
    if type(values).__name__ == "Series":
        return values
    if isinstance(values, list | tuple | range):
        # NumPy would turn a list that mixes text and numbers into text, and NaN into "nan".
        is_numeric = all(issubclass(t, int | float | np.number) for t in set(map(type, values)))
        values = np.array(values, dtype=None if is_numeric else object)
    if np.ndim(values) != 1:
        raise InputError(f"Column {name!r} must be a list or an array, with one value a row.")
    if np.ma.is_masked(values):
        missing: Any = np.nan if values.dtype.kind in "biuf" else None
        return np.where(values.mask, missing, values.data)
    return np.asarray(values)


def _read_pandas(frame: Any) -> Table:
    index = frame.index
    if any(name is not None for name in index.names):  # `groupby` puts the labels here
        levels = [name for name in index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels)
    elif index.dtype.kind == "O" and index.nlevels == 1 and "group" not in frame.columns:
        frame = frame.reset_index(names="group")
    columns = [column for _, column in frame.items()]
    return Table(
        _IN_MEMORY_SOURCE, [format_cell(c.name) for c in columns], len(frame), columns.__getitem__
    )
