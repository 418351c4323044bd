"""Layouts that agencies and reporting tools publish."""

import csv
import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from checks.errors import InputError
from pymc_models.tables import delimited
from pymc_models.tables.reading import read_table


def sum_by_label(table, label="g", outcome="s", size="n", within=()):
    table = table.drop_totals(label, [outcome, size], within).drop_suppressed(label, outcome, size)
    labels, index = table.read_factor(label)
    sums = [np.bincount(index, table.read_counts(name)) for name in (outcome, size)]
    return dict(zip(labels, zip(*sums, strict=True), strict=True)), " ".join(table.notes)


DEVICE_ROWS = ["A,Mobile,54,600", "A,Desktop,46,400", "B,Mobile,65,600", "B,Desktop,53,400"]
ARM_TOTALS = {"A": (100, 1000), "B": (118, 1000)}


@pytest.mark.parametrize(
    "marker", ["Total", "Subtotal", "All", "All devices", "", "--", "Both", "*"]
)
@pytest.mark.parametrize("order", [(0, 1, 4, 2, 3, 5), (0, 2, 1, 3, 4, 5), (5, 3, 0, 4, 1, 2)])
def test_subtotal_in_another_column_is_dropped_in_any_order(read_content, marker, order):
    rows = [*DEVICE_ROWS, f"A,{marker},100,1000", f"B,{marker},118,1000"]
    sums, notes = sum_by_label(read_content("\n".join(["g,device,s,n", *(rows[i] for i in order)])))
    assert sums == ARM_TOTALS
    assert "Left out as a total" in notes


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from(["Total", "All", None]), st.booleans())
def test_cube_and_rollup_reduce_to_leaf_rows(seed, marker, is_cube):
    rng, keys = np.random.default_rng(seed), ["g", "sex", "age"]
    leaves = pd.DataFrame(itertools.product("AB", "FM", "xyz"), columns=keys)
    leaves["s"], leaves["n"] = rng.integers(1, 500, 12), rng.integers(500, 5000, 12)
    subsets = [["g", "sex"], ["g"], []]
    subsets += [["g", "age"], ["sex", "age"], ["sex"], ["age"]] if is_cube else []
    margins = [
        leaves.groupby(subset or np.zeros(12))[["s", "n"]].sum().reset_index(drop=not subset)
        for subset in subsets
    ]
    frame = pd.concat([leaves, *margins]).sample(frac=1, random_state=seed)
    expected = {g: (rows.s.sum(), rows.n.sum()) for g, rows in leaves.groupby("g")}
    assert sum_by_label(read_table(frame.fillna(marker) if marker else frame))[0] == expected


@pytest.mark.parametrize("marker", ["Total", "All students"])
def test_subtotal_over_overlapping_rows_is_rejected(read_content, marker):
    rows = ["g,subgroup,s,n", f"A,{marker},100,1000", "A,Girls,54,600", "A,Low income,70,700"]
    with pytest.raises(InputError, match=r"row 2, column 'subgroup' .*may overlap"):
        sum_by_label(read_content("\n".join(rows)))


@pytest.mark.parametrize(
    "markers",
    [
        ["Total"] * 4,
        ["Total hip", "Partial hip"] * 2,
        ["", "late", "", ""],
        ["Returning", "All visitors"] * 2,
        ["All other", "Desktop"] * 2,
    ],
)
def test_rows_that_resemble_subtotals_are_kept(markers):
    columns = {"g": list("AABB"), "x": markers, "s": [54, 46, 65, 53], "n": [600, 400] * 2}
    assert sum_by_label(read_table(columns)) == (ARM_TOTALS, "")


def test_within_column_marks_no_subtotals(read_content):
    table = read_content("\n".join(["g,device,s,n", *DEVICE_ROWS, "A,Total,100,1000"]))
    assert len(table.drop_totals("g", ["s", "n"], within=["device"])) == 5


def test_total_with_own_label_is_found_by_another_column(read_content):
    content = "level,g,s,n\nsite,a,1,10\nTotal,Kent,3,30\nsite,b,2,20\n"
    assert list(sum_by_label(read_content(content))[0]) == ["a", "b"]


def test_subtotal_among_estimates_is_found_by_its_marker():
    table = read_table({"g": list("aaab"), "sex": ["F", "M", "Overall", "Overall"]})
    assert table.drop_subtotals("g", []).read_labels("sex").index.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "footer",
    [
        "Total: Campaigns, --,3,30\nTotal: Account, --,9,70\nTotal: Search, --,1,10\n",
        "Total - all campaigns,,3,30\nTotal - Display,,2,20\n",
        ",Total: Account,9,70\n,Total: Search,1,10\n",
    ],
)
def test_partial_and_unlabelled_totals_are_dropped(read_content, footer):
    sums, notes = sum_by_label(read_content(f"status,g,s,n\non,a,1,10\non,b,2,20\n{footer}"))
    assert sums == {"a": (1, 10), "b": (2, 20)}
    assert "in row 4" in notes


@pytest.mark.parametrize(
    "cell",
    ["Too Few to Report", "Suppressed", "N/A", "NA", "*", "**", "Not Available", "[c]", ".."],
)
@pytest.mark.parametrize("total", ["", "Total,12,150\n", "All,12,150\n", "England,12,150\n"])
def test_suppressed_rows_are_dropped_counted_and_named(read_content, cell, total):
    content = f"g,s,n\na,1,10\nb,{cell},20\nc,3,30\nd,{cell},40\ne,5,50\n{total}"
    sums, notes = sum_by_label(read_content(content))
    assert list(sums) == ["a", "c", "e"]
    assert "suppressed: 2 rows of 5 ('b' in row 3 and 'd' in row 5)" in notes


@pytest.mark.parametrize("cells", ["<5,<10", "*,*", "Suppressed,Too Few to Report"])
def test_withheld_first_row_is_not_the_header(read_content, cells):
    sums, _ = sum_by_label(read_content(f"Title\ng,s,n\na,{cells}\nb,1,10\nc,2,20\n"))
    assert list(sums) == ["b", "c"]


def test_row_with_censored_size_is_suppressed(read_content):
    sums, _ = sum_by_label(read_content("g,s,n\na,1,10\nb,<5,<10\nc,*,*\nTotal,7,25\n"))
    assert list(sums) == ["a"]


@pytest.mark.parametrize("cell", ["-", ""])
def test_possibly_zero_count_is_never_dropped(read_content, cell):
    with pytest.raises(InputError, match=r"row 3.*missing"):
        sum_by_label(read_content(f"g,s,n\na,1,10\nb,{cell},20\nc,3,40\n"))


@pytest.mark.parametrize(
    "footer",
    [
        "Source: tills",
        "Source: NHS England, monthly return, 2020, provisional, revised",
        "* provisional,,\nFinance",
        "Notes\n1. Counts are rounded.",
        '"Figures exclude sites that closed, or moved"',
        '"---"\n' + '"Dataset: deaths"\n' * 60,
    ],
)
def test_notes_directly_below_data_are_dropped(read_content, footer):
    sums, notes = sum_by_label(read_content(f"g,s,n\na,1,10\nb,2,20\n{footer}\n"))
    assert sums == {"a": (1, 10), "b": (2, 20)}
    assert "footnote" in notes


def test_known_label_without_value_is_not_footnote(read_content):
    table = read_content("arm,spend\nFree delivery on orders,5\nB,0\nFree delivery on orders,\n")
    assert (len(table), table.notes) == (3, ())


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            ",Attendances,,Over 4 hours,\nTrust,Type 1,Type 2,Type 1,Type 2",
            ["Attendances Type 1", "Attendances Type 2", "Over 4 hours Type 1"],
        ),
        (
            "A&E, March\nTrust,Attendances,,Over 4 hours,\n,Type 1,Type 2,Type 1,Other",
            ["Attendances Type 1", "Type 2", "Over 4 hours Type 1"],
        ),
        ("Trust,Seen,,Late,\n,2019,2020,2019,2020", ["Seen 2019", "Seen 2020", "Late 2019"]),
    ],
)
def test_repeated_names_are_qualified_by_row_above(read_content, header, names):
    table = read_content(f"{header}\nLeeds,900,80,70,1\nYork,500,40,30,2\nHull,400,20,10,0\n")
    assert list(table.names[:4]) == ["Trust", *names]
    assert table.read_counts(names[2]).tolist() == [70, 30, 10]


@pytest.mark.parametrize(
    "name", ["Percent vaccinated", "% passed", "pass_rate", "PctLate", "Deaths per 100,000", "CTR"]
)
def test_count_column_named_as_rate_is_rejected(name):
    with pytest.raises(InputError, match=r"holds rates.*percent="):
        read_table({name: [95, 90]}).read_counts(name)


@pytest.mark.parametrize(
    "name", ["Shares", "rated", "Rate limited", "Number in top 10%", "operations"]
)
def test_count_column_that_resembles_rate_is_accepted(name):
    assert read_table({name: [95, 90]}).read_counts(name).tolist() == [95, 90]


def test_count_with_rounding_error_is_accepted(read_content):
    table = read_content("g,n\na,1430.000000000001\nb,28.999999999999996\nc,-1e-13\n")
    assert table.read_counts("n").tolist() == [1430, 29, 0]


def test_long_note_in_unused_column_is_accepted(read_content):
    note = '"' + "word, word\n" * 50_000 + '"'
    assert len(sum_by_label(read_content(f"g,s,n,note\na,1,10,{note}\nb,2,20,{note}\n"))[0]) == 2


def test_charset_in_cell_does_not_change_encoding(read_content):
    table = read_content("g,n,note\nZürich,1,text/html; charset=windows-1252\n")
    assert table.read_labels("g").labels == ["Zürich"]
    assert table.read_labels("note").labels == ["text/html; charset=windows-1252"]


def test_quote_after_space_is_parsed_at_any_size(read_content):
    table = read_content(
        'id, g, s, n\n1, "Leeds", 3, 40\n2, "York, N", 4, 50\n3, 12" pizza, 1, 9\n'
    )
    assert list(sum_by_label(table)[0]) == ["Leeds", "York, N", '12" pizza']


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.text('a1,"\n', max_size=3), max_size=2), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_ragged_rows_from_the_csv_module_keep_their_cells_and_order(notes, newline, quoting):
    rows = [[f"g{i}", "1", "2", *cells] for i, cells in enumerate([["x", "y"]] * 9 + notes)]
    stream = io.StringIO()
    csv.writer(stream, lineterminator=newline, quoting=quoting).writerows([list("gsnab"), *rows])
    table = delimited.read_delimited(stream.getvalue().encode(), "file")
    for column_index, (labels, index) in enumerate(map(table.read_labels, "gsnab")):
        expected = [[*row, "", ""][column_index].strip() for row in rows]
        assert [labels[i] for i in index] == expected


@pytest.mark.parametrize("later_label", ["c", '"c"'])
def test_unclosed_quote_cannot_absorb_rows(read_content, later_label):
    with pytest.raises(InputError, match="row 3 opens a quote"):
        read_content(f'g,s,n\na,1,10\n"b,2,20\n{later_label},3,30\nd,4,40\n')


def test_footnote_is_found_after_a_threaded_parse(read_content, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 64)
    table = read_content("Title\ng,s,n\n" + "a,1,10\nb,2,20\n" * 50 + "Source: tills\n")
    assert sum_by_label(table)[0].keys() == {"a", "b"}
    assert len(table) == 100


def write_formulas(path, results):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["g", "s", "n"])
        for i, result in enumerate(results, 1):
            sheet.write_row(i, 0, [f"g{i}", None, 100])
            sheet.write_formula(i, 1, f"=C{i + 1}/10", None, result)
    return path


def test_uncalculated_formulas_are_rejected(tmp_path):
    paths = [write_formulas(tmp_path / "a.xlsx", [0, 0]), tmp_path / "b.xlsx"]
    openpyxl.load_workbook(paths[0]).save(paths[1])
    for table in map(read_table, paths):
        for read in table.read_counts, table.read_covariate, table.read_factor, table.read_booleans:
            with pytest.raises(InputError, match=r"row 2.*formula with no result"):
                read("s")


def rewrite_parts(path, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source,
        zipfile.ZipFile(path, "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))


def test_calculated_zeros_are_accepted(tmp_path):
    assert read_table(write_formulas(tmp_path / "a.xlsx", [10, 0])).read_counts("s").tolist() == [
        10,
        0,
    ]
    rewrite_parts(path := write_formulas(tmp_path / "b.xlsx", [0, 0]), b' fullCalcOnLoad="1"', b"")
    assert read_table(path).read_counts("s").tolist() == [0, 0]


def test_spill_error_on_another_sheet_is_ignored(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write_formula(0, 0, "=B1:B9", None, "#REF!")
        sheet = workbook.add_worksheet()
        for i, row in enumerate([("g", "s", "n"), ("a", 1, 10), ("b", 2, 20)]):
            sheet.write_row(i, 0, row)
    rewrite_parts(path, b"#REF!", b"#SPILL!")
    assert sum_by_label(read_table(path))[0] == {"a": (1, 10), "b": (2, 20)}


@pytest.mark.parametrize(
    ("index", "column", "labels"),
    [
        (pd.RangeIndex(1, 3, name="store"), "store", ["1", "2"]),
        (pd.Index(["a", "b"], name="store"), "store", ["a", "b"]),
        (pd.Index(["a", "b"]), "group", ["a", "b"]),
        (
            pd.period_range("2024-01", periods=2, freq="M", name="month"),
            "month",
            ["2024-01", "2024-02"],
        ),
    ],
)
def test_parquet_preserves_pandas_index_and_periods(tmp_path, index, column, labels):
    pd.DataFrame({"n": [3, 4]}, index=index).to_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").read_factor(column).labels == labels


def test_masked_values_are_missing():
    mask = [False, True]
    table = read_table(
        {"n": np.ma.array([3, 999], mask=mask), "g": np.ma.array(["a", "b"], mask=mask)}
    )
    np.testing.assert_equal(table.read_covariate("n"), [3, np.nan])
    assert table.read_labels("g").labels == ["a", ""]


def test_dask_frame_is_computed():
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"g": ["a", "b"], "s": [1, 2], "n": [10, 20]}), 2)
    assert sum_by_label(read_table(frame))[0] == {"a": (1, 10), "b": (2, 20)}


@pytest.mark.parametrize(
    ("title", "footnote"),
    [("Vouchers, March, 2024\n\n", ""), ("", "Provisional, and may change.\n")],
)
def test_title_and_footnote_may_have_unquoted_commas(read_content, title, footnote):
    sums, _ = sum_by_label(read_content(f"{title}g,s,n\nA,1,10\nB,2,25\n{footnote}"))
    assert sums == {"A": (1, 10), "B": (2, 25)}


@pytest.mark.parametrize("label", ["Both", "Any", "*"])
def test_category_that_sums_nothing_is_kept(read_content, label):
    table = read_content(f"g,channel,s,n\nA,Email,5,50\nA,SMS,6,50\nA,{label},14,100\n")
    assert sum_by_label(table) == ({"A": (25, 200)}, "")
