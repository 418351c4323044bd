"""Calibration of positions whose correct remap has a closed form."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri

import checks


def simulate_worlds(count=2000, sd_ratio=lambda spread, sizes: 2.0):
    """The true errors have `sd_ratio` times the posterior standard deviation."""
    rng, sizes = np.random.default_rng(0), np.repeat([10.0, 1000.0], 3)
    return [
        checks.World(ndtr(rng.normal(0, sd_ratio(spread, sizes), 6)), {"units": 6}, spread, sizes)
        for spread in rng.uniform(1, 2, count)
    ]


def calibrate(worlds):
    return checks.calibrate(worlds, model="a toy", population="of Normals")


@pytest.fixture(scope="module")
def calibration():
    return calibrate(simulate_worlds())


def test_remap_matches_closed_form(calibration):
    stated = ndtr(np.array([-4, -2, 0, 1, 3]))
    assert ndtri(calibration.actual(stated)) == pytest.approx(ndtri(stated) / 2, abs=0.06)
    row = calibration.summary().loc["any", 0.89]
    assert row.before == pytest.approx(2 * ndtr(ndtri(0.945) / 2) - 1, abs=0.015)
    assert row.after == pytest.approx(0.89, abs=0.005)


@given(st.floats(0.001, 0.99))
def test_remap_is_increasing_and_invertible(calibration, level):
    assert calibration.stated(level) < calibration.stated(level + 0.005)
    assert calibration.actual(calibration.stated(level)) == pytest.approx(level, rel=1e-6)


def test_remap_preserves_zero_and_one(calibration):
    assert calibration.actual([0, 1]).tolist() == [0, 1]


def test_each_size_stratum_has_its_own_remap():
    remap = calibrate(simulate_worlds(sd_ratio=lambda _, sizes: np.where(sizes < 100, 2, 1)))
    scores = ndtri(remap.actual(ndtr([1.6, 1.6]), np.array([10, 1000])))
    assert scores == pytest.approx([0.8, 1.6], abs=0.07)


def test_coverage_is_reported_by_spread():
    remap = calibrate(simulate_worlds(sd_ratio=lambda spread, _: spread))
    after = [row.after for row in remap.coverage if row.spread]
    assert after == sorted(after, reverse=True)
    assert after[0] > 0.95 > 0.83 > after[-1]
    assert f"({100 * after[-1]:.0f} to {100 * after[0]:.0f}, depending on the true" in remap.text


def test_file_is_versioned_and_round_trips(calibration, tmp_path):
    calibration.save(path := tmp_path / "toy.json")
    stored = json.loads(path.read_text())
    assert (stored["format"], stored["version"]) == ("calibration", 1)
    assert stored["calibration"]["population"] == "of Normals"
    assert checks.Calibration.load(path) == calibration


def test_calibration_is_picklable(calibration):
    assert pickle.loads(pickle.dumps(calibration)) == calibration


def test_save_overwrites_only_a_calibration(calibration, tmp_path):
    calibration.save(path := tmp_path / "toy.json")
    calibration.save(path)
    path.write_text("{}")
    with pytest.raises(checks.InputError, match="other than a calibration"):
        calibration.save(path)
    assert path.read_text() == "{}"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda file: file.update(version=2), "upgrade"),
        (lambda file: file.update(format="prior"), "not a calibration file"),
        (lambda file: file["calibration"]["knots"].reverse(), "increasing pairs"),
        (lambda file: file["calibration"]["coverage"].clear(), "a row for all worlds"),
        (lambda file: file["calibration"].pop("model"), "`model`"),
    ],
)
def test_corrupt_file_raises_input_error(calibration, tmp_path, corrupt, message):
    calibration.save(path := tmp_path / "toy.json")
    corrupt(stored := json.loads(path.read_text()))
    path.write_text(json.dumps(stored))
    with pytest.raises(checks.InputError, match=message):
        checks.Calibration.load(path)


@pytest.mark.parametrize(
    ("worlds", "message"),
    [
        (simulate_worlds(19), "20 or more worlds"),
        (
            [*simulate_worlds(20), checks.World([np.nan], {"units": 6}, 1)],
            r"worlds\[20\] needs positions",
        ),
        ([*simulate_worlds(20), checks.World([0.5], {"rows": 6}, 1)], "must have the keys"),
        ([*simulate_worlds(20), checks.World([0.5], {"units": 6}, 1, [1, 2])], "one size for each"),
        ([checks.World([0, 1], {}, 1)] * 30, "too far outside"),
    ],
)
def test_invalid_worlds_raise_input_error(worlds, message):
    with pytest.raises(checks.InputError, match=message):
        calibrate(worlds)
