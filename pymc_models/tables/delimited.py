"""Delimited text, parsed by PyArrow: as fast as Polars, and several times as quick to import."""

import codecs
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import csv

from checks.arrays import Bools, Ints
from checks.errors import InputError
from pymc_models.tables.cells import (
    RawColumn,
    convert_arrow_column,
    format_cell,
    take_rows,
)
from pymc_models.tables.layout import (
    MAX_FOOTNOTE_COUNT,
    PREVIEW_ROW_COUNT,
    compute_median_width,
    find_header,
)
from pymc_models.tables.number_parsing import NumberFormat, infer_decimal_mark
from pymc_models.tables.table import Table

MAX_ROW_BYTES = 2**24
_PREVIEW_LINE_COUNT = 5 * PREVIEW_ROW_COUNT  # a quoted cell may hold line breaks
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_QUOTING_HINT = 'Look for a stray quote: a cell that contains one is written as "12"" pizza".'


class _Block(NamedTuple):
    """The rows of one width, as an Arrow table of text."""

    row_indices: Ints
    cells: Any


@dataclass(frozen=True)
class _Grid:
    """Rows of any widths. PyArrow parses one width at a time, so each width has a block."""

    blocks: list[_Block]

    @classmethod
    def parse(cls, utf8: bytes, delimiter: str, usual_width: int) -> Self:
        cells, others = _parse_block(utf8, delimiter, usual_width, use_threads=True)
        if others and others[0].number is None:  # only a serial parse numbers the rows
            cells, others = _parse_block(utf8, delimiter, usual_width)
        by_width = defaultdict(list)
        for row in others:
            by_width[row.actual_columns].append(row)
        indices = np.delete(np.arange(len(cells) + len(others)), [r.number - 1 for r in others])
        blocks = [_Block(indices, cells)]
        for width, rows in by_width.items():
            cells, _ = _parse_block("\n".join(row.text for row in rows).encode(), delimiter, width)
            blocks.append(_Block(np.array([row.number - 1 for row in rows]), cells))
        return cls(blocks)

    def __len__(self) -> int:
        return sum(len(block.cells) for block in self.blocks)

    def drop_first_rows(self, count: int) -> Self:
        starts = [int(indices.searchsorted(count)) for indices, _ in self.blocks]
        pairs = zip(self.blocks, starts, strict=True)
        return type(self)([_Block(b.row_indices[i:] - count, b.cells[i:]) for b, i in pairs])

    def list_rows(self) -> list[list[str]]:
        rows = {
            index: row
            for indices, cells in self.blocks
            for index, *row in zip(indices.tolist(), *cells.to_pydict().values(), strict=True)
        }
        return [rows[index] for index in range(len(rows))]

    def load_column(self, index: int) -> RawColumn:
        chunks = [
            cells[index].chunks if index < cells.num_columns else [pa.nulls(len(cells), "string")]
            for _, cells in self.blocks
        ]
        column = convert_arrow_column(pa.chunked_array(chain(*chunks), "string"))
        if len(self.blocks[0].cells) == len(column):
            return column
        row_indices = np.concatenate([block.row_indices for block in self.blocks])
        return take_rows(column, np.argsort(row_indices, kind="stable"))

    def find_empty_rows(self, first_column: int = 0) -> Bools:
        """Whether each row is empty from `first_column` on."""
        is_empty = np.zeros(len(self), bool)
        for indices, cells in self.blocks:
            mask = np.ones(len(cells), bool)
            for column in cells.columns[first_column:]:
                if not mask.any():
                    break
                mask &= np.concatenate([*map(_find_blank_cells, column.chunks), mask[:0]])
            is_empty[indices] = mask
        return is_empty


def read_delimited(content: bytes, source: str) -> Table:
    """Read text separated by commas, semicolons, tabs or bars."""
    utf8 = content if content.isascii() else _transcode_to_utf8(content)
    if b"\0" in utf8[:4096]:
        raise InputError(f"Cannot read {source}: it is not text. Save it as CSV UTF-8 or xlsx.")
    delimiter, rows = _infer_delimiter(utf8)
    preview = [list(map(format_cell, row)) for row in rows]
    names, body_index = find_header(preview, source)
    utf8 = _strip_spaces_before_quotes(utf8, delimiter)
    grid = _Grid.parse(utf8, delimiter, mode(len(row) for row in rows if any(row)))
    _reject_unclosed_quote(grid, utf8, delimiter, source)

    body = grid.drop_first_rows(body_index)
    number_format = NumberFormat(infer_decimal_mark(chain(*preview[body_index:])), delimiter)
    table = Table(
        source, names, len(body), body.load_column, content, body_index + 1, number_format
    )
    tail = body.drop_first_rows(max(len(body) - MAX_FOOTNOTE_COUNT, 0)).list_rows()
    table = table.drop_rows(body.find_empty_rows()).drop_footnotes(tail)
    is_too_wide = ~body.find_empty_rows(len(names))
    if table.kept_indices is not None:
        is_too_wide = is_too_wide[table.kept_indices]
    if is_too_wide.any():
        raise InputError(
            f"In {source}, {table.describe_row(int(is_too_wide.argmax()))} has more cells than the "
            f"header has names. Name every column, and quote a cell that contains {delimiter!r}."
        )
    return table


def _transcode_to_utf8(content: bytes) -> bytes:
    from charset_normalizer import from_bytes

    # By default it obeys "charset=" in any cell, and may rank cp1252 first for valid UTF-8.
    decodings = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=99, preemptive_behaviour=False
    )
    if not decodings:
        return b"\0"
    best = min(decodings, key=lambda decoding: _ENCODINGS.index(decoding.encoding))
    return str(best).encode().removeprefix(codecs.BOM_UTF8)


def _parse_block(
    utf8: bytes, delimiter: str, width: int, use_threads: bool = False
) -> tuple[Any, list[Any]]:
    """The rows that have `width` cells, and PyArrow's `InvalidRow` for each of the others."""
    names, others = list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    is_large = len(utf8) > MAX_ROW_BYTES
    try:
        cells = csv.read_csv(
            pa.BufferReader(utf8 or b"\n"),
            csv.ReadOptions(
                column_names=names, block_size=MAX_ROW_BYTES, use_threads=use_threads and is_large
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in utf8,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, "string"), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"A row is longer than the limit of 16 MiB. {_QUOTING_HINT}") from error
    return cells, others


def _find_blank_cells(cells: Any) -> Bools:
    """Mask of the cells of an Arrow text array that hold only whitespace."""
    _, offset_buffer, text_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    is_blank = np.diff(offsets) == 0
    if not is_blank.all():
        first_bytes = np.frombuffer(text_buffer, np.uint8).take(offsets[:-1], mode="clip")
        may_be_space = (first_bytes <= ord(" ")) | (first_bytes == _NO_BREAK_SPACE[0])
        if (may_be_space & ~is_blank).any():
            return np.array([not cell.strip() for cell in cells.to_pylist()])
    return np.asarray(is_blank)


def _strip_spaces_before_quotes(utf8: bytes, delimiter: str) -> bytes:
    """Make `1, "Leeds"` a quoted cell. A doubled quote within a cell's text keeps its space."""
    if b'"' not in utf8 or b' "' not in utf8:  # the first test is several times as fast
        return utf8
    boundary = f"{delimiter}\r\n".encode()
    return re.sub(rb'([%b]) +(?="(?!"[^%b]))' % (boundary, boundary), rb"\1", utf8)


def _infer_delimiter(utf8: bytes) -> tuple[str, list[list[str]]]:
    """The delimiter that gives most of the first rows one width, and those rows."""
    line_ends = islice(re.finditer(rb"\r\n?|\n|\Z", utf8), _PREVIEW_LINE_COUNT)
    head = utf8[: max(match.end() for match in line_ends)]
    # A comma loses ties, since it also occurs in numbers.
    candidates = [mark for mark in "\t;,|" if mark.encode() in head] or [","]
    if declared := re.match(rb'"?sep=([,;\t|])', head):
        candidates = [declared[1].decode()]
    previews = {
        mark: _Grid.parse(_strip_spaces_before_quotes(head, mark), mark, 1).list_rows()
        for mark in candidates
    }

    def count_full_rows(delimiter: str) -> int:
        rows = previews[delimiter][:PREVIEW_ROW_COUNT]
        width = max(compute_median_width(rows), 2)
        return sum(len(row) >= width for row in rows)

    delimiter = max(candidates, key=count_full_rows)
    return delimiter, previews[delimiter][:PREVIEW_ROW_COUNT]


def _reject_unclosed_quote(grid: _Grid, utf8: bytes, delimiter: str, source: str) -> None:
    """PyArrow lets such a quote absorb later rows, into a cell that the text does not quote."""
    if b'"' not in utf8:
        return
    line_count = utf8.count(b"\n") or utf8.count(b"\r")
    if line_count + (utf8[-1:] not in b"\r\n") == len(grid):
        return
    for indices, cells in grid.blocks:
        for column in cells.columns:
            position = 0
            for index, cell in enumerate(column.to_pylist()):
                if "\n" not in cell and "\r" not in cell:
                    continue
                quoted = ('"' + cell.replace('"', '""') + '"').encode()
                # Two cells of one quote each, such as ditto marks, enclose a whole row's cells.
                is_ditto = {cell[0], cell[-1]} <= {delimiter, "\r", "\n"} and (
                    cell.count(delimiter) >= max(cells.num_columns - 1, 1)
                )
                if is_ditto or (position := utf8.find(quoted, position)) < 0:
                    raise InputError(
                        f"In {source}, row {indices[index] + 1:,} opens a quote that it does not "
                        f"close. {_QUOTING_HINT}"
                    )
