"""Spreadsheet writers: CSV and xlsx. A label is never written as a formula."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from checks.display.result import Result
from checks.errors import InputError
from pymc_models.reports.content import collect_provenance, get_override

MAX_XLSX_ROW_COUNT = 250_000

_FORMULA_START, _SIGNED_NUMBER = r"^\s*[=+@-]", r"^[+-][\d.]*$"


def write_csv(result: Result, path: Path) -> None:
    """Write the unrounded table. Text that parses as a formula gets a leading apostrophe."""
    frame, texts = _build_frame(result), pl.col(pl.String)
    if reason := get_override(result):
        frame = frame.with_columns(override=pl.lit(reason))
    is_formula = texts.str.contains(_FORMULA_START) & ~texts.str.contains(_SIGNED_NUMBER)
    frame = frame.with_columns(pl.when(is_formula).then("'" + texts).otherwise(texts).name.keep())
    frame = frame.rename(lambda name: f"'{name}" if name.startswith(tuple("=+@-")) else name)
    # Without a byte-order mark, Excel shows Zürich as ZÃ¼rich.
    has_non_ascii = any(
        column.str.contains(r"[^\x00-\x7f]").any() for column in frame.select(texts)
    )
    with path.open("wb") as stream:
        frame.write_csv(stream, include_bom=has_non_ascii)


def write_xlsx(result: Result, path: Path, command: Sequence[str]) -> None:
    """Write the table to one sheet, and the text, findings and provenance to another."""
    import xlsxwriter

    frame = _build_frame(result)
    if len(frame) > MAX_XLSX_ROW_COUNT:
        raise InputError(f"A workbook may have at most {MAX_XLSX_ROW_COUNT:,} rows. Write .csv.")
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        bold = workbook.add_format({"bold": True, "valign": "top"})
        if frame.width:
            sheet = workbook.add_worksheet("Table")
            sheet.set_row(0, None, bold)
            for i, column in enumerate(frame):
                max_length = max(map(len, [column.name, *map(str, column.head(100))]))
                sheet.set_column(i, i, min(max_length + 4, 50 if column.dtype == pl.String else 16))
            sheet.freeze_panes(1, 1)
            sheet.autofilter(0, 0, len(frame), frame.width - 1)
            _write_rows(sheet, [frame.columns])
            _write_rows(sheet, frame.iter_rows(), first_index=1)
        sheet = workbook.add_worksheet("Summary")
        sheet.set_column(0, 0, 28, bold)
        sheet.set_column(1, 1, 110, workbook.add_format({"text_wrap": True, "valign": "top"}))
        paragraphs = [
            (None if i else result.title, text) for i, text in enumerate(result.paragraphs())
        ]
        checks = [(f"{check}: {outcome}", detail) for check, outcome, detail in result.findings()]
        _write_rows(
            sheet, [*paragraphs, (), *checks, (), *collect_provenance(result, command).items()]
        )
    path.write_bytes(stream.getvalue())


def _build_frame(result: Result) -> pl.DataFrame:
    columns = {
        name: values.tolist()
        if isinstance(values, np.ndarray) and values.dtype == object
        else values
        for name, values in result.columns().items()
    }
    return pl.DataFrame(columns, strict=False).fill_nan(None)


def _write_rows(sheet: Any, rows: Iterable[Sequence[object]], first_index: int = 0) -> None:
    for i, row in enumerate(rows, first_index):
        for j, value in enumerate(row):
            if not isinstance(value, str):
                sheet.write(i, j, value)
            else:  # `write` converts text to formulas and links; `write_string` parses <r> as XML
                sheet.write_string(i, j, f" {value}" if value.startswith("<r>") else value)
