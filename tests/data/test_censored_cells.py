"""Censored cells are read as ranges, and every output shows the range."""

import pandas as pd
import pytest

import pymc_models as pmm
from checks import InputError

TABLE = {"group": list("abcd"), "successes": ["12", "<5", "9", "7"], "trials": [90, 40, 80, 60]}


def read_bounds(cells, role="successes", size=40, **options):
    size_role = "exposure" if role == "events" else "trials"
    table = {"group": list("ab"), "value": cells, size_role: [size] * 2}
    censoring = pmm.fit(table, prior="flat", **{role: "value"}, **options).data.censoring
    return censoring.lower[0], censoring.upper[0]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, (0, 4)) for cell in ("<5", "< 5", "≤4", "<=4", "n<5", "Fewer than 5", "0-4")),
        *((cell, (0, 4)) for cell in ("4 or fewer", "<5*", "(<5)", "LE4", "LT5")),
        ("1\N{EN DASH}4", (1, 4)),
        ("10 to 19", (10, 19)),
        *((cell, (36, 40)) for cell in (">35", "36+", "36 or more", "GE36")),
    ],
)
def test_cell_is_read_as_inclusive_bounds(cell, expected):
    assert read_bounds([cell, "20"]) == expected


def test_published_zero_excludes_zero_from_the_range():
    assert read_bounds(["<5", "0"]) == read_bounds(["<5", "0"], "events") == (1, 4)


@pytest.mark.parametrize(
    ("cell", "expected"), [(">95%", (191, 200)), ("<5", (0, 9)), ("10-14%", (19, 28))]
)
def test_censored_percentage_is_converted_to_counts(cell, expected):
    assert read_bounds([cell, "50"], "percent", 200) == expected


@pytest.mark.parametrize(
    ("cell", "role", "message"),
    [
        ("50-60", "successes", "no possible count"),
        ("9-3", "successes", "no possible count"),
        ("<0", "events", "no possible count"),
        (">100", "events", "at most 500"),
        ("<5%", "successes", "not a percentage"),
    ],
)
def test_unusable_range_is_rejected_at_its_row(cell, role, message):
    with pytest.raises(InputError, match=f"row 0.*{message}"):
        read_bounds([cell, "20"], role)


def test_censored_estimate_is_rejected():
    with pytest.raises(InputError, match="row 1"):
        pmm.fit({"group": list("ab"), "estimate": ["3", "<5"], "se": [1, 1]})


def test_total_row_beside_censored_cells_is_dropped():
    table = {
        name: [*TABLE[name], cell] for name, cell in zip(TABLE, ["Total", "31", 270], strict=True)
    }
    assert list(pmm.fit(table).labels) == list("abcd")


def test_outputs_show_the_range_and_no_imputed_count(tmp_path):
    fit = pmm.fit(TABLE)
    assert fit.summary().successes.tolist() == [12, "<5", 9, 7]
    assert "(<5 of 40)" in fit.paragraph("b")
    pmm.save(fit, tmp_path / "fit.csv")
    assert pd.read_csv(tmp_path / "fit.csv").successes.tolist() == TABLE["successes"]
    (own_figures,) = (line for line in fit.plot().axes[0].lines if line.get_label() == "own figure")
    assert pd.isna(own_figures.get_xdata()).sum() == 1


def test_saved_fit_reopens_with_its_censoring(tmp_path):
    pmm.save(fit := pmm.fit(TABLE), tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pmm.load_fit(tmp_path / "fit.nc").summary(), fit.summary())


def test_batch_decision_uses_the_censored_likelihood():
    table = {"arm": list("ABAB"), "successes": TABLE["successes"], "trials": TABLE["trials"]}
    batch = pmm.decide(table | {"test": list("xxyy")}, by="test", prior="flat")
    single = pmm.decide({name: cells[:2] for name, cells in table.items()}, arm="arm", prior="flat")
    assert batch.summary().p_best.tolist()[:2] == single.summary().p_best.tolist()


def test_segments_refuse_a_censored_count():
    table = TABLE | {"group": list("ABAB"), "device": list("ppdd")}
    with pytest.raises(InputError, match=r"row 1.*exact counts"):
        pmm.segments(table, arm="group", by="device", successes="successes", trials="trials")
