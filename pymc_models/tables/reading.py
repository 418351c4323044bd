"""The entry point for every table: dispatch on the source's type and a file's signature."""

import io
import os
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from checks.errors import InputError
from pymc_models.tables.cells import RawColumn
from pymc_models.tables.frames import read_frame, read_parquet
from pymc_models.tables.table import ColumnLoader, Table

type TableLike = Any
"""A path, "-" for standard input, a DataFrame of any library, a dict of columns, or a Table."""

MAX_FILE_BYTES = 2**31
MAX_ROW_COUNT = 100_000_000  # a short row takes 20 times its bytes in memory, more from Parquet
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(source: TableLike, *, sheet: str | None = None) -> Table:
    """Read CSV, TSV, a workbook, Parquet or a DataFrame. A file's content determines its format."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        table = _read_file(os.fspath(source), sheet)
    else:
        table = read_frame(source)
    if not len(table):
        raise InputError(f"There are no rows of data in {table.source}.")
    return table


@dataclass
class _FileColumnLoader:
    """A ColumnLoader that pickles as the file's bytes, and parses them again on first use."""

    content: bytes
    source: str
    sheet: str | None
    load_column: ColumnLoader | None = None

    def __call__(self, column_index: int) -> RawColumn:
        if self.load_column is None:
            self.load_column = _parse_content(self.content, self.source, self.sheet).load_column
        return self.load_column(column_index)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"load_column": None}


def _read_file(path: str, sheet: str | None) -> Table:
    # A file name may contain bytes that are not UTF-8, which no output could encode.
    name = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    source = "standard input" if path == "-" else name
    content = _read_bytes(path, source)
    table = _parse_content(content, source, sheet)
    if len(table) > MAX_ROW_COUNT:
        raise InputError(f"{table.source} has over {MAX_ROW_COUNT:,} rows. Sum them by group.")
    loader = _FileColumnLoader(content, source, sheet, table.load_column)
    return replace(table, load_column=loader)


def _parse_content(content: bytes, source: str, sheet: str | None) -> Table:
    if content.startswith(_WORKBOOK_SIGNATURES):
        from pymc_models.tables.workbooks import read_workbook

        return read_workbook(content, source, sheet)
    if sheet is not None:
        raise InputError(f"{source} is not a workbook, so it has no sheet {sheet!r}.")
    if content.startswith(b"PAR1"):
        return read_parquet(content, source)
    if re.match(rb'\s*\[?\s*\{\s*"', content):
        raise InputError(f"{source} is JSON, not a table. Give CSV, xlsx or Parquet.")
    from pymc_models.tables.delimited import read_delimited

    return read_delimited(content, source)


def _read_bytes(path: str, source: str) -> bytes:
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on ~draft.csv
    if path == "-" and sys.stdin is None:
        raise InputError("Cannot read standard input: it is closed.")
    try:
        if path != "-" and file.is_file():
            _validate_size(file.stat().st_size, source)
            return file.read_bytes()
        with nullcontext(sys.stdin.buffer) if path == "-" else file.open("rb") as stream:
            buffer = io.BytesIO()
            while buffer.write(stream.read(2**20)):
                _validate_size(buffer.tell(), source)
            return buffer.getvalue()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def _validate_size(byte_count: int, source: str) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"Cannot read {source}: it is over 2 GiB. Sum its rows, or drop columns.")
