"""Reading of delimited text, Parquet and workbooks."""

import csv
import hashlib
import io
import pickle
import re
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from checks.errors import InputError
from pymc_models.tables import reading
from pymc_models.tables.cells import format_cell
from pymc_models.tables.reading import read_table

PLAIN = "group,successes,trials\n007,1,18\nNA,4,1234\nZürich,0,31\n"
ROWS = [("007", 1, 18), ("NA", 4, 1234), ("Zürich", 0, 31)]
SEMICOLONS = PLAIN.replace(",", ";")
allow_function_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def extract_rows(table):
    group, *counts = map(table.find_column, ["group", "successes", "trials"])
    table = table.drop_totals(group, counts)
    labels, index = table.read_factor(group)
    return list(zip([labels[i] for i in index], *map(table.read_counts, counts), strict=True))


VARIANTS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "Windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": PLAIN.replace("\n", "\r"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "combining accent": PLAIN.replace("ü", "u\u0308"),
    "no last line end": PLAIN.strip(),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "thousands commas": PLAIN.replace("1234", '"1,234"'),
    "thousands commas, tabs": PLAIN.replace(",", "\t").replace("1234", "1,234"),
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "thousands apostrophes": SEMICOLONS.replace("1234", "1'234"),
    "zero decimals": PLAIN.replace("18", "18.0").replace("1234", "1234.00"),
    "zero decimals after commas": SEMICOLONS.replace("18", "18,00").replace("1234", "1.234,00"),
    "title": "Vouchers, by outlet\n\n" + PLAIN,
    "padded title": "Vouchers,,\nMonth,3,\n,,\n" + PLAIN,
    "title with commas": "Vouchers, by outlet, March\n" + SEMICOLONS,
    "blank rows": PLAIN.replace("\n", "\n\n,,\n  \n"),
    "stray spaces": PLAIN.replace(",", " , "),
    "header case": PLAIN.replace("group,successes,trials", "GROUP, Successes ,Trials"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "blank first column": "".join(f",{line}\n" for line in PLAIN.split()),
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.split())),
    "sparse last column": PLAIN.replace("trials", "trials,note").replace("18", '18,"a,\nb"'),
    "total": PLAIN + "Total,5,1283\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_identical_rows(read_content, variant):
    assert extract_rows(read_content(VARIANTS[variant])) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nothing in"),
        ("group,successes,trials\n", "no rows of data"),
        ("group,successes,trials\n,,\n", "no rows of data"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "not text"),
        (b"PK\x03\x04 cut short", "damaged"),
        ('[{"group": "a"}]', "is JSON"),
        (b"PAR1 cut short", "damaged"),
        (PLAIN.replace("1234", "1,234"), "row 3 has more cells"),
        (PLAIN.replace("1234", "1,234").replace("trials", "trials,"), "row 3 has more cells"),
        (PLAIN.replace("NA,4,1234", "NA,4"), "row 3, column 'trials' is empty"),
        (PLAIN.replace("NA", '"NA'), "quote"),
        (PLAIN.replace("trials", "n"), "with --trials: 'group', 'successes' or 'n'"),
        (PLAIN.replace("successes", "group"), "could each be the group"),
        (PLAIN.split("\n", 1)[1], "No column .* is named 'group'"),
        ("Title\n\n" + PLAIN.replace("\nZürich,0", "\n\nZürich,x"), "row 7, column 'successes'"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(read_content, content, message):
    with pytest.raises(InputError, match=message):
        extract_rows(read_content(content))


@pytest.mark.parametrize("note", ['12" pizza', '"left open', ' "spaced"'])
def test_stray_quote_never_merges_rows(read_content, note):
    content = PLAIN.replace("trials", "trials,note").replace("18", f"18,{note}")
    for quoted in (content, content.replace("31", f"31,{note}")):
        try:
            assert extract_rows(read_content(quoted)) == ROWS
        except InputError as error:
            assert "quote" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "content", ['g,s,n\nA,1,9\n",2,9\n",3,9\n', 'g,s,n,note\nA,1,9,ok\nB,2,9,"\nC,3,9,"\n']
)
def test_ditto_marks_do_not_merge_rows(read_content, content):
    with pytest.raises(InputError, match="row 3 opens a quote"):
        read_content(content)


def test_header_is_found_below_two_column_notes(read_content):
    table = read_content("Test,Checkout\nOwner,Web\n\narm,bought\nA,no\nB,TRUE\n")
    assert table.read_booleans("bought").tolist() == [False, True]


@allow_function_fixtures
@given(
    labels=st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8).filter(
            format_cell
        ),
        min_size=1,
        max_size=5,
    ),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_labels_round_trip_through_csv(read_content, labels, separator, encoding):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("g", "n"), *((x, 7) for x in labels)])
    names, index = read_content(file.getvalue().encode(encoding)).read_labels("g")
    assert [names[i] for i in index] == list(map(format_cell, labels))


@allow_function_fixtures
@given(st.text('ab1,;."\n\r -%', max_size=30))
def test_arbitrary_content_is_parsed_or_rejected(read_content, body):
    try:
        rows = extract_rows(read_content("group,successes,trials\n" + body))
    except InputError:
        return
    assert all(label and successes >= 0 for label, successes, _ in rows)


def test_digest_is_sha256_of_file(read_content):
    assert read_content(PLAIN).digest == f"sha256:{hashlib.sha256(PLAIN.encode()).hexdigest()}"


def test_read_table_reads_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    assert extract_rows(read_table("-")) == ROWS


def test_read_table_reads_parquet(tmp_path):
    frame = pl.DataFrame(ROWS, ["group", "successes", "trials"], orient="row")
    frame.write_parquet(tmp_path / "a.parquet")
    assert extract_rows(read_table(tmp_path / "a.parquet")) == ROWS


def test_unreadable_or_oversized_source_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_table("~absent.csv")
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path)
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 5)
    (tmp_path / "a.csv").write_text(PLAIN, "utf-8")
    with pytest.raises(InputError, match="over 2 GiB"):
        read_table(tmp_path / "a.csv")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    with pytest.raises(InputError, match="over 2 GiB"):
        read_table("-")


@pytest.fixture
def write_workbook(tmp_path):
    def write(**sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
            for name, content in sheets.items():
                sheet = workbook.add_worksheet(name)
                for i, row in enumerate(content):
                    sheet.write_row(i, 1, row)
        return tmp_path / "a.xlsx"

    return write


SHEET = [(), ("Vouchers",), (), ("Group", "Successes", "Trials"), *ROWS, (), ("Total", 5, 1283)]


def test_only_sheet_with_table_is_selected(write_workbook):
    table = read_table(write_workbook(Notes=[("Read me",)], March=SHEET))
    assert extract_rows(table) == ROWS
    assert table.describe_row(0) == "row 5"


def test_several_sheets_require_sheet_option(write_workbook):
    path = write_workbook(March=SHEET[:6], April=SHEET)
    assert extract_rows(read_table(path, sheet="April")) == ROWS
    for sheet in (None, "May"):
        with pytest.raises(InputError, match="'March' or 'April'"):
            read_table(path, sheet=sheet)


@pytest.mark.parametrize("distant_cell", ["", "stray"])
def test_distant_cell_is_rejected_unless_only_formatted(tmp_path, distant_cell):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for i, row in enumerate(SHEET):
            sheet.write_row(i, 0, row)
        sheet.write("XFD1048576", distant_cell, workbook.add_format({"bold": True}))
    if distant_cell:
        with pytest.raises(InputError, match="stray cell"):
            read_table(path)
    else:
        assert extract_rows(read_table(path)) == ROWS


def test_workbook_numbers_keep_full_precision(write_workbook):
    values = [1.23456789012345e-7, 1e-12, 1 / 3, 1.234]
    table = read_table(write_workbook(A=[("group", "se"), *enumerate(values)]))
    assert table.read_numbers("se").tolist() == values


def test_workbook_dates_omit_midnight(tmp_path):
    with xlsxwriter.Workbook(
        path := tmp_path / "a.xlsx", {"default_date_format": "d mmm"}
    ) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["day", "hour", "n"])
        for i in (1, 2):
            sheet.write_row(i, 0, [datetime(2024, 3, i), datetime(2024, 3, 1, 6 * (i - 1)), 5])
    table = read_table(path)
    assert table.read_labels("day").labels == ["2024-03-01", "2024-03-02"]
    assert table.read_labels("hour").labels == ["2024-03-01 00:00:00", "2024-03-01 06:00:00"]


def test_numeric_cell_among_decimal_commas_is_rejected(write_workbook):
    with pytest.raises(InputError, match="row 3"):
        read_table(write_workbook(A=[("group", "se"), ("a", "0,5"), ("b", 1.234)])).read_numbers(
            "se"
        )


@pytest.mark.parametrize("footer", ["\nSource: tills\n", ",,\n* provisional,,\n\n,By finance,\n"])
def test_footnotes_are_dropped_with_note(read_content, footer):
    table = read_content(f"g,s,n\na,1,10\n\nb,2,20\n{footer}")
    assert table.read_counts("n").tolist() == [10, 20]
    assert re.match(r"Left out as a footnote: '.+' in row 6", table.notes[0])


@pytest.mark.parametrize("footer", ["c,,\n", "\nc,3,\n", "\n,3,\n", "\nc,,\nd,4,40\n"])
def test_row_with_missing_counts_is_not_footnote(read_content, footer):
    with pytest.raises(InputError, match="a count is missing"):
        read_content(f"g,s,n\na,1,10\nb,2,20\n{footer}").read_counts("n")


def test_row_count_above_limit_is_rejected(read_content, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROW_COUNT", 2)
    assert len(read_content("arm,y\nA,1\nB,0\n")) == 2
    with pytest.raises(InputError, match="over 2 rows"):
        read_content("arm,y\nA,1\nB,0\nA,0\n")


def test_csv_table_pickles_as_its_bytes(read_content):
    table = read_content(PLAIN + "".join(f"outlet {i},{i},5000\n" for i in range(2000)))
    expected = extract_rows(table)
    pickled = pickle.dumps(table)
    assert len(pickled) < len(table.content) + 1000
    assert extract_rows(pickle.loads(pickled)) == expected


def test_workbook_and_parquet_tables_pickle_without_their_files(write_workbook, tmp_path):
    frame = pl.DataFrame(ROWS, ["group", "successes", "trials"], orient="row")
    frame.write_parquet(parquet_path := tmp_path / "a.parquet")
    workbook_path = write_workbook(March=SHEET[:6], April=SHEET)
    for path, sheet in [(parquet_path, None), (workbook_path, "April")]:
        table = read_table(path, sheet=sheet)
        path.unlink()
        restored = pickle.loads(pickle.dumps(table))
        assert (extract_rows(restored), restored.digest) == (ROWS, table.digest)
