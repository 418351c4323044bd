"""Parsing of cells as counts, numbers, booleans and labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checks.errors import InputError
from pymc_models.tables.number_parsing import parse_number
from pymc_models.tables.reading import read_table


def build_csv(*cells, delimiter=","):
    rows = [("group", "x"), *((f"g{i}", f'"{cell}"') for i, cell in enumerate(cells))]
    return "\n".join(map(delimiter.join, rows))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-3", "negative"),
        ("2.5", "whole number"),
        ("0.125", "whole number"),
        ("12%", "not a percentage"),
        ("12.5 %", "not a percentage"),
        ("", "missing"),
        ("n/a", "missing"),
        ("#DIV/0!", "not text"),
        ("<5", "not text"),
        ("1_000", "not text"),
        ("1e16", "at most"),
        ("1e999", "finite"),
        ("1.000", "thousands"),
        ("1.234", "thousands"),
    ],
)
def test_read_counts_rejects_invalid_cell_by_row_and_column(read_content, cell, message):
    with pytest.raises(InputError, match=f"row 3, column 'x' .*{message}"):
        read_content(build_csv(5, cell, 7)).read_counts("x")


@pytest.mark.parametrize(
    ("delimiter", "cells", "numbers"),
    [
        (",", ["1.234", "2"], [1.234, 2]),
        (",", ["1,234", "2"], [1234, 2]),
        (",", ["1,5", "1,234"], [1.5, 1.234]),
        ("\t", ["1.234", "2"], [1.234, 2]),
        (";", ["1.234", "0,5"], [1234, 0.5]),
        (";", ["1.234", "0.5"], [1.234, 0.5]),
        (";", ["1.234", "1.234.567"], [1234, 1234567]),
        (";", ["1,234", "12,50 €"], [1.234, 12.5]),
        (",", ["$1,200.50", "-$3", "(4.5)", "\N{MINUS SIGN}2e-3"], [1200.5, -3, -4.5, -0.002]),
        (",", ["12,34,567", ".5"], [1234567, 0.5]),
    ],
)
def test_decimal_mark_is_inferred_from_unambiguous_cells(read_content, delimiter, cells, numbers):
    assert (
        read_content(build_csv(*cells, delimiter=delimiter)).read_numbers("x").tolist() == numbers
    )


@pytest.mark.parametrize(
    ("delimiter", "cells", "kind"),
    [
        (";", ["1.234", "2"], "numbers"),
        (";", ["1,234", "2"], "numbers"),
        ("\t", ["1,234", "2"], "numbers"),
        ("\t", ["1.234", "2"], "counts"),
        (";", ["12,000", "3,000"], "counts"),
        (",", ["1,234", "1.234"], "numbers"),
    ],
)
def test_ambiguous_decimal_mark_is_rejected(read_content, delimiter, cells, kind):
    with pytest.raises(InputError, match=r"row 2.*thousands or start decimals"):
        getattr(read_content(build_csv(*cells, delimiter=delimiter)), f"read_{kind}")("x")


def test_decimal_mark_is_inferred_from_another_column(read_content):
    assert read_content("g;hours;cost\na;1.234;0,5\nb;7;2").read_numbers("hours").tolist() == [
        1234,
        7,
    ]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_parse_number_round_trips_with_either_decimal_mark(value):
    swapped = str.maketrans(".,", ",.")
    for text in (repr(value), f"{value:,}"):
        assert parse_number(text) == parse_number(text.translate(swapped), ",") == value


def test_read_booleans_parses_digits_and_words(read_content):
    table = read_content(build_csv("1", "0", "TRUE", "no", " Yes", "0.0"))
    assert table.is_boolean("x")
    assert table.read_booleans("x").tolist() == [True, False, True, False, True, False]


@pytest.mark.parametrize("cell", ["2", "maybe", ""])
def test_read_booleans_rejects_other_values(read_content, cell):
    with pytest.raises(InputError, match=r"row 3.*0 or 1"):
        read_content(build_csv(1, cell)).read_booleans("x")


def test_read_numbers_allows_missing_values_only_with_missing_ok(read_content):
    table = read_content(build_csv(1.5, "", "NA"))
    np.testing.assert_equal(table.read_numbers("x", missing_ok=True), [1.5, np.nan, np.nan])
    np.testing.assert_equal(table.read_covariate("x"), [1.5, np.nan, np.nan])
    with pytest.raises(InputError, match=r"row 3.*1 more row"):
        table.read_numbers("x")


def test_read_covariate_returns_labels_for_text(read_content):
    labels, index = read_content(build_csv("web", "", 3, "web ")).read_covariate("x")
    assert (labels, index.tolist()) == (["web", "", "3"], [0, 1, 2, 0])


def test_read_factor_rejects_missing_label(read_content):
    with pytest.raises(InputError, match="row 3, column 'x' is empty"):
        read_content(build_csv("a", " ")).read_factor("x")


@pytest.mark.parametrize("misspelling", ["NEW", "new.", "\uff4eew"])
def test_read_factor_rejects_near_duplicate_label(read_content, misspelling):
    with pytest.raises(InputError, match=r"row 4.*differs from 'new'"):
        read_content(build_csv("new", "old", misspelling)).read_factor("x")


def test_read_factor_accepts_codes_that_differ_in_case():
    for codes in (["a", "A"], ["xy", "XY", *map(str, range(1000))]):
        assert read_table({"x": codes}).read_factor("x").labels == codes


def test_find_column_matches_normalized_names_and_synonyms():
    table = read_table({"At Bats": [1], "Hits": [1], "wins": [1], "trials %": [1]})
    assert table.find_column("trials", None, ["n", "at_bats"]) == "At Bats"
    assert table.find_column("successes", "hits") == "Hits"
    assert table.find_column("wins", None, ["hits"]) == "wins"
    assert table.find_optional_column("group") is None
    with pytest.raises(InputError, match="'Hits' and 'wins' could each be the successes"):
        table.find_column("successes", None, ["wins", "hits"])
    with pytest.raises(InputError, match=r"no column 'hit'\. Choose from 'At Bats'"):
        table.find_column("successes", "hit")
