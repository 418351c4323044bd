import numpy as np
import pytest
from scipy import stats

import checks


def build_record(below, covered, above, **options):
    actual = np.repeat([-1, 0.5, 2], [below, covered, above])
    return checks.track_record(np.zeros_like(actual), np.ones_like(actual), actual, **options)


@pytest.mark.parametrize(
    ("counts", "reading"),
    [
        ((5, 88, 7), "consistent"),
        ((15, 70, 15), "too narrow"),
        ((0, 100, 0), "too wide"),
        ((28, 70, 2), "biased up"),
        ((0, 0, 10), "biased down"),
    ],
)
def test_readings_and_bounds_match_scipy_binomial_test(counts, reading):
    result = build_record(*counts)
    (row,) = result.to_dict()["coverage"]
    expected = stats.binomtest(counts[1], sum(counts)).proportion_ci()
    assert (row["lower"], row["upper"]) == pytest.approx(expected)
    assert (row["reading"], result.passed) == (reading, reading == "consistent")
    assert row["actual"] == counts[1] / sum(counts)


def test_asymmetric_misses_are_reported_without_failing():
    assert build_record(0, 178, 22).passed
    assert build_record(0, 178, 22).is_asymmetric.all()
    assert "lean to one side" in build_record(0, 178, 22).text
    assert not build_record(9, 178, 13).is_asymmetric.any()


def test_bounds_are_inclusive_and_nan_values_are_pending():
    result = checks.track_record([0] * 4, [1] * 4, [0, 1, 5, np.nan], prob=[0.5, 0.9, 0.9, 0.9])
    assert result.summary().actual.to_dict() == {0.5: 1, 0.9: 0.5}
    assert "no value yet: 1 interval" in result.text


@pytest.mark.parametrize(
    ("arguments", "prob", "message"),
    [
        (([0], [1, 2], [1]), 0.89, "same shape"),
        (([0, 2], [1, 1], [1, 1]), 0.89, "index 1"),
        (([0], [1], [1]), 89, "as 0.89"),
        (([0], [1], [np.nan]), 0.89, "nothing to score"),
        (([0], [1], ["high"]), 0.89, "must be numbers"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, prob, message):
    with pytest.raises(checks.InputError, match=message):
        checks.track_record(*arguments, prob=prob)


def test_track_command_reads_table(cli, tmp_path):
    table = "low,high,sold,prob\n" + "1,3,2,0.8\n" * 10 + "1,3,4,0.8\n" * 10 + "1,3,,0.8\n"
    process = cli(
        "track", "-", "--actual", "sold", "--json", "--out", tmp_path / "t.png", stdin=table
    )
    assert (process.status, process.json["verdict"], process.json["pending"]) == (1, "fail", 1)
    assert process.json["coverage"][0]["nominal"] == 0.8
    assert cli("track", "-", "--actual", "sold", "--prob", 0.5, stdin=table).status == 0
    reversed_bounds = cli("track", "-", stdin="lower,upper,actual\n1,2,1\n3,2,1\n")
    assert reversed_bounds.status == 2
    assert "above the upper end" in reversed_bounds.stderr
