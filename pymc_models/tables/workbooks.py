"""Spreadsheets: xlsx, xls and ods."""

import io
import re
import zipfile
import zlib
from itertools import chain

import fastexcel
import numpy as np
import polars as pl

from checks.display.formatting import format_list
from checks.errors import InputError
from pymc_models.tables.cells import format_cell
from pymc_models.tables.layout import MAX_FOOTNOTE_COUNT, PREVIEW_ROW_COUNT, find_header
from pymc_models.tables.number_parsing import UNCALCULATED, NumberFormat, infer_decimal_mark
from pymc_models.tables.table import Table

MAX_CELL_COUNT = 20_000_000
MAX_UNCOMPRESSED_BYTES = 2**30

_DECLARED_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FORMULA_CELL = re.compile(
    rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"(?P<attributes>[^>]*)>'
    rb"<f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>(?P<value>[^<]*)</v>|<v ?/>)?</c>"
)
_UNKNOWN_ERROR = re.compile(  # such as #SPILL!, on which fastexcel rejects the whole sheet
    rb'(t="e"[^>]*>(?:<f\b[^>]*(?:/>|>[^<]*</f>))?<v>)#(?!N/A|DIV/0|NAME|NULL|NUM|REF|VALUE)[^<]*'
)


def read_workbook(content: bytes, source: str, sheet: str | None) -> Table:
    """Read the named sheet, or else the only visible one that contains a table."""
    try:
        _validate_size(content, source)
        workbook = fastexcel.read_excel(_repair_cells(content))
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError.unknown("sheet", sheet, workbook.sheet_names)
        loaded = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in (workbook.sheet_names if sheet is None else [sheet])
        ]
        tables = [s for s in loaded if s.visible == "visible" and s.width > 1 and s.height > 1]
        if len(tables) > 1:
            choices = format_list([repr(table.name) for table in tables], "or", max_items=30)
            raise InputError(f"{source} has several sheets. Choose one with --sheet: {choices}.")
        selected = (tables or loaded)[0]
        numbers = workbook.load_sheet(selected.name, header_row=None, skip_rows=0, dtypes="float")
        cells = pl.DataFrame(
            list(map(_restore_precision, selected.to_polars(), numbers.to_polars()))
        )
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(
            f"Cannot read {source} as a workbook: it is damaged, has a password, or is another "
            "kind of archive. Save it again as xlsx or CSV."
        ) from error
    cells = cells.select(map(_strip_midnight, cells))
    if len(loaded) > 1 or sheet is not None:
        source = f"{source}, sheet {selected.name!r}"
    preview = _format_rows(cells.head(PREVIEW_ROW_COUNT))
    names, body_index = find_header(preview, source)
    body = cells[body_index:]
    is_blank = body.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == ""))
    number_format = NumberFormat(infer_decimal_mark(chain(*preview[body_index:])))
    table = Table(source, names, len(body), body.to_series, content, body_index + 1, number_format)
    tail = _format_rows(body.tail(MAX_FOOTNOTE_COUNT))
    return table.drop_rows(np.asarray(is_blank.to_series())).drop_footnotes(tail)


def _format_rows(cells: pl.DataFrame) -> list[list[str]]:
    return [list(map(format_cell, row)) for row in cells.rows()]


def _repair_cells(content: bytes) -> bytes:
    """Replace the cells of an xlsx file that fastexcel would misread or fail on."""
    if not content.startswith(b"PK"):
        return content
    archive = zipfile.ZipFile(io.BytesIO(content))
    if "xl/workbook.xml" not in archive.namelist():
        return content
    # A library that cannot calculate sets this flag, and a spreadsheet program clears it.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    repaired = {}
    for name in filter(_is_worksheet, archive.namelist()):
        original = archive.read(name)
        xml = _UNKNOWN_ERROR.sub(rb"\1#VALUE!", original) if b't="e"' in original else original
        if b"<f" in xml:
            xml = _mark_uncalculated(xml, placeholder=b"0" if is_stale else b"")
        if xml != original:
            repaired[name] = xml
    if not repaired:
        return content
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, repaired.get(name) or archive.read(name))
    return stream.getvalue()


def _mark_uncalculated(xml: bytes, placeholder: bytes) -> bytes:
    """Replace the formulas of each column in which none has a result other than `placeholder`."""

    def has_result(cell: re.Match[bytes]) -> bool:
        value = cell["value"] or b""
        return value != placeholder if value else b't="str"' in cell["attributes"]

    calculated = {cell["column"] for cell in _FORMULA_CELL.finditer(xml) if has_result(cell)}
    template = b'<c r="%s%s" t="inlineStr"><is><t>' + UNCALCULATED.encode() + b"</t></is></c>"
    return _FORMULA_CELL.sub(
        lambda cell: (
            cell[0] if cell["column"] in calculated else template % cell.group("column", "row")
        ),
        xml,
    )


def _is_worksheet(part_name: str) -> bool:
    return part_name.startswith("xl/worksheets/")


def _validate_size(content: bytes, source: str) -> None:
    """Reject a sheet whose bounding box, which fastexcel allocates, could exhaust memory."""
    if not content.startswith(b"PK"):
        return  # xls has at most 65,536 rows
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(part.file_size for part in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
        raise InputError(f"{source} unpacks to over 1 GiB. Save the table as CSV.")
    for name in filter(_is_worksheet, archive.namelist()):
        # The declared dimension is quick to read, but includes cells that are only formatted.
        declared = _DECLARED_DIMENSION.findall(archive.open(name).read(4096))
        if (
            _compute_area(declared) > MAX_CELL_COUNT
            and _compute_area(_FILLED_CELL.findall(archive.read(name))) > MAX_CELL_COUNT
        ):
            raise InputError(
                f"A sheet of {source} spans over {MAX_CELL_COUNT:,} cells. Delete any stray cell "
                "beyond the table (Ctrl+End finds the last), or save the table as CSV."
            )


def _compute_area(cells: list[tuple[bytes, bytes]]) -> int:
    """The cell count of the range from A1 that contains all (column, row) references."""
    letters = max((column for column, _ in cells), key=lambda c: (len(c), c), default=b"")
    width = sum((code - ord("@")) * 26**power for power, code in enumerate(reversed(letters)))
    return int(width * max((int(row) for _, row in cells), default=0))


def _restore_precision(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore the digits after the ninth decimal, which fastexcel drops from `texts`."""
    rounded = (texts.cast(float, strict=False) != numbers).fill_null(False)
    return texts.zip_with(~rounded, numbers.cast(str))


def _strip_midnight(texts: pl.Series) -> pl.Series:
    """Remove the time that fastexcel appends to dates, if it is midnight in every cell."""
    midnight = texts.str.ends_with(" 00:00:00")
    if midnight.any() and (midnight == texts.str.contains(r"^\d{4}-\d\d-\d\d \d\d:")).all():
        return texts.str.strip_suffix(" 00:00:00")
    return texts
