"""Parsing and ordering of period labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checks.errors import InputError
from pymc_models.data.periods import read_periods
from pymc_models.tables.reading import read_table


def read_times(labels):
    return read_periods(read_table({"period": labels}), "period")[1]


@pytest.mark.parametrize(
    ("labels", "gaps"),
    [
        (["Mar-22", "Mar-23", "Mar-24"], [1, 1]),
        (["Nov-19", "Dec-19", "Jan-20", "Mar-20"], [1, 1, 2]),
        (["Jan-19", "Jun-19", "Jan-20"], [5, 7]),
        (["Mar-30", "Mar-31", "Apr-01"], [1, 1]),
        (["Aug 2019", "Sept 2019", "November 2019"], [1, 2]),
        (["Week-1", "Week-2", "Week-10"], [1, 8]),
        (["W - 1", "W - 2", "W - 4"], [1, 2]),
        (["Day-1", "Day0", "Day2"], [1, 2]),
        (["t-3", "t-2", "t-1"], [1, 1]),
        (["-2", "-1", "1.5"], [1, 2.5]),
        (["2019.5", "2020.0", "2021.0"], [1, 2]),
        (["2018-19", "2019-20", "2021-22"], [1, 2]),
        (["2010/11", "2011/12", "2012/13"], [1, 1]),
        (["FY18/19", "FY19/20", "FY21/22"], [1, 2]),
        (["2018/19 Q4", "2019/20 Q1", "2019/20 Q3"], [1, 2]),
        (["2011-11", "2011-12", "2012-02"], [1, 2]),
        (["201911", "201912", "202002"], [1, 2]),
        (["11.2019", "12.2019", "02.2020"], [1, 2]),
        (["7/31/2020", "8/1/2020", "1/2/2021"], [1, 154]),
        (["31.08.2019", "01.09.2019", "02.01.2020"], [1, 123]),
        (["01/11/2019", "01/12/2019", "13/01/2020"], [30, 43]),
        (["01/11/2019", "01/12/2019", "01/01/2020"], [30, 31]),
        (["31-Aug-19", "30-Sep-19", "31-Oct-19"], [30, 31]),
        (["Dec 30, 2019", "Jan 6, 2020", "Jan 20, 2020"], [1, 2]),
        (["Q4 2019", "Q1 2020", "Q3 2020"], [1, 2]),
        (["2019Q4", "2020Q1", "2020Q3"], [1, 2]),
    ],
)
def test_labels_are_ordered_and_spaced_by_time(labels, gaps):
    times = read_times([labels[i] for i in (-1, *range(len(labels) - 1))])
    actual_gaps = np.diff(list(times.values()))
    assert list(times) == labels
    assert actual_gaps / actual_gaps[0] == pytest.approx(np.divide(gaps, gaps[0]))


@pytest.mark.parametrize("labels", [["Nov", "Dec", "Jan"], ["21 Dec", "28 Dec", "4 Jan"]])
def test_labels_without_year_cross_new_year_in_file_order(labels):
    assert list(read_times(labels)) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["01/02/2024", "02/01/2024", "03/01/2024"],
        ["01/02/2024", "01/03/2024", "02/03/2024"],
        ["Jan-19", "Jan-20", "Feb-19", "Feb-20"],
    ],
)
def test_ambiguous_labels_are_rejected(labels):
    with pytest.raises(InputError, match=r"can be read .* or .* Write them like"):
        read_times(labels)


@pytest.mark.parametrize("label", ["13/31/2020", "spring", "31/12/2020"])
def test_label_in_another_format_is_rejected_by_row(label):
    with pytest.raises(InputError, match=r"row 2 .*every period alike"):
        read_times(["7/30/2020", "7/31/2020", label])


@given(
    st.dates(pd.Timestamp("1995").date(), pd.Timestamp("2030").date()),
    st.sampled_from(["D", "W", "MS", "ME", "QS"]),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%d-%b-%y", "%Y/%m/%d"]),
    st.permutations(range(8)),
)
def test_regular_dates_are_ordered_correctly_or_rejected(start, frequency, pattern, order):
    labels = pd.date_range(start, periods=8, freq=frequency).strftime(pattern).tolist()
    try:
        assert list(read_times([labels[i] for i in order])) == labels
    except InputError as error:
        assert "can be read" in str(error)  # noqa: PT017
