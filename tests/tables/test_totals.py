import pytest

from checks.errors import InputError
from pymc_models.tables.reading import read_table

A, B, C = ("a", 1, 10), ("b", 2, 25), ("c", 4, 40)


def drop_totals(*rows, value_columns=("s", "n")):
    columns = dict(zip("gsn", zip(*rows, strict=True), strict=True))
    return read_table(columns).drop_totals("g", value_columns)


@pytest.mark.parametrize(
    "rows",
    [
        [A, B, C, ("Total", 7, 75)],
        [("GRAND TOTAL:", 7, 75), A, B, C],
        [A, B, C, ("Total", None, 75)],
        [A, B, C, ("Total", None, None)],
        [A, B, C, (None, 7, 75)],
        [A, B, C, ("合計", 7, 75)],
        [A, B, C, ("Total", 7, 75), ("Average", 2.3, 25)],
        [A, B, ("All outlets", 7, 75), C],
        [A, B, ("North total", 3, 35), C, ("South total", 4, 40), ("Total", 7, 75)],
        [("Subtotal", 3, 35), A, B, ("Subtotal", 4, 40), C],
    ],
)
def test_drop_totals_drops_sums_with_note(rows):
    table = drop_totals(*rows)
    assert table.read_factor("g").labels == ["a", "b", "c"]
    assert table.read_counts("n").tolist() == [10, 25, 40]
    assert "Left out as a total" in table.notes[0]


@pytest.mark.parametrize(
    "rows",
    [
        [A, B, ("Total Wine", 4, 40)],
        [A, B, ("All Saints", 4, 40)],
        [A, ("All Saints", 1, 10), C],
        [A, ("Total Wine", 1, 10), C],
        [("poor", 1, 10), ("average", 2, 10), ("good", 3, 10)],
        [A, B, ("large", 3, 35)],
        [("a", 0, 10), ("b", 0, 10), ("c", 0, 10), ("d", 0, 30)],
    ],
)
def test_drop_totals_keeps_groups_that_resemble_totals(rows):
    table = drop_totals(*rows)
    assert (len(table), table.notes) == (len(rows), ())


def test_total_includes_group_that_resembles_total():
    assert len(drop_totals(A, B, ("Total Wine", 4, 40), ("Total", 7, 75))) == 3


def test_inconsistent_total_is_rejected():
    with pytest.raises(InputError, match=r"row 3 .*not the sum"):
        drop_totals(A, B, C, ("Total", 7, 80))


def test_label_alone_identifies_total_without_value_columns():
    table = drop_totals(A, ("Total Wine", 4, 40), ("Overall", 2, 5), value_columns=())
    assert table.read_factor("g").labels == ["a", "Total Wine"]


def test_label_repeated_over_rows_is_not_total():
    rows = [("a", 1, 0), ("all", 1, 0), ("a", 0, 0), ("all", 0, 0), ("all", 1, 0)]
    assert (
        len(drop_totals(*rows, value_columns=["s"]))
        == len(drop_totals(*rows, value_columns=()))
        == 5
    )


def test_drop_totals_preserves_row_numbers():
    with pytest.raises(InputError, match="row 3 "):
        drop_totals(A, B, ("Subtotal", 3, 35), ("c", -4, 40)).read_counts("s")


@pytest.mark.parametrize(
    ("last_row", "is_total"),
    [(("England", 8, 90), True), (("All", 30, 300), True), (("London", 30, 300), False)],
)
def test_end_row_may_sum_a_fully_suppressed_row(last_row, is_total):
    assert len(drop_totals(("d", "*", "*"), A, B, C, last_row)) == 5 - is_total
