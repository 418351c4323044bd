"""Empirical Bayes on Halloway's design, before and after its calibration."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import checks
import pymc_models as pmm
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates

TRUTH = "beta(12,88)"
TABLE = halloway.table()


@pytest.fixture(scope="module")
def remap():
    return pmm.calibrate("empirical", TABLE, truth=TRUTH, sims=400, workers=1)


@pytest.fixture(scope="module")
def raw():
    with pytest.warns(checks.UncalibratedWarning):
        return pmm.fit(TABLE, prior="empirical")


@pytest.mark.slow
def test_calibration_raises_coverage_from_73_to_89_percent_on_new_data(raw):
    remap = pmm.calibrate("empirical", TABLE, truth=TRUTH)
    rng, coverage = np.random.default_rng(1), []
    with warnings.catch_warnings(action="ignore", category=checks.UncalibratedWarning):
        for rates in rng.beta(12, 88, (1000, 12)):
            data = Rates(rng.binomial(raw.data.trials, rates), raw.data.trials)
            fit = pmm.fit(data, prior="empirical")
            ends = fit.bounds, checks.apply_calibration(fit, remap).bounds
            coverage.append([np.mean((low < rates) & (rates < high)) for low, high in ends])
    assert np.mean(coverage, axis=0) == pytest.approx([0.73, 0.89], abs=0.02)


def test_sbc_judges_a_calibration(remap):
    result = pmm.sbc("empirical", TABLE, truth=TRUTH, calibration=remap, sims=300, workers=1)
    actual, error = result.tests[0].compute_coverage(0.89)
    assert actual == pytest.approx(0.89, abs=3 * np.hypot(error, remap.coverage[2].error))


def test_intervals_probabilities_and_draws_are_remapped_together(raw, remap):
    fit = checks.apply_calibration(raw, remap)
    lower, upper = fit.bounds
    assert (upper - lower > np.ptp(raw.bounds, axis=0)).all()
    assert np.array_equal(fit.posterior.mean, raw.posterior.mean)
    assert fit.posterior.cdf(lower) == pytest.approx(0.055)
    draws = fit.posterior.draw(1000, np.random.default_rng(0))["rate"]
    assert (draws < upper).mean(axis=0) == pytest.approx(0.945, abs=0.002)
    assert (np.ptp(fit.posterior.interval(0.89, "hdi"), axis=0) <= (upper - lower) * 1.0001).all()


def test_paragraph_discloses_the_calibration_instead_of_the_warning(raw, remap):
    with warnings.catch_warnings(action="error"):
        fit = pmm.fit(TABLE, prior="empirical", calibration=remap)
    for text in fit.text, fit.paragraph("Northgate"):
        assert "calibrated on 400 simulated worlds with true rates from Beta(12, 88)" in text
        assert "Uncalibrated" not in text
    assert "Uncalibrated" in raw.paragraph("Northgate")
    assert "Uncalibrated" in raw.to_dict()["text"]


def test_uncalibrated_fit_warns_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = pmm.fit(TABLE, prior="empirical")
        fit.summary(), repr(fit), fit.to_json()
        pmm.fit(TABLE, prior="pooled")
    assert [warning.category for warning in caught] == [checks.UncalibratedWarning]


def test_process_warns_once_for_many_fits():
    code = """
import warnings, pymc_models as pmm
for _ in range(3):
    pmm.fit({"group": ["a", "b"], "successes": [1, 9], "trials": [20, 20]}, prior="empirical")
    with warnings.catch_warnings():  # as libraries do
        pass
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stderr.count("UncalibratedWarning") == 1


def test_another_model_design_or_level_is_refused(raw, remap):
    with pytest.raises(checks.InputError, match="made for empirical on successes and trials, not"):
        pmm.fit(TABLE, prior="pooled", calibration=remap)
    with pytest.raises(checks.InputError, match=r"groups 12 \(here 5\)"):
        pmm.fit(raw.data.take(np.s_[:5]), prior="empirical", calibration=remap)
    with pytest.raises(checks.InputError, match=r"most trials 900 \(here 9,000\)"):
        pmm.sbc("empirical", 10 * raw.data.trials, calibration=remap)
    with pytest.raises(checks.InputError, match="holds for intervals up to"):
        pmm.fit(TABLE, prior="empirical", calibration=remap, prob=0.9999).summary()


def test_calibration_applies_to_designs_within_its_range():
    remap = pmm.calibrate("flat", [10] * 3, [50] * 6, truth=[TRUTH, "flat"], sims=100, workers=1)
    assert remap.designs["groups"] == (3, 6)
    assert "Beta(12, 88) or " in remap.population
    assert pmm.fit(Rates([2] * 4, [20] * 4), prior="flat", calibration=remap).calibration == remap


@pytest.mark.parametrize(
    ("name", "message"), [("prior.json", "other than a calibration"), ("no/a.json", "no directory")]
)
def test_invalid_save_path_is_refused_before_the_sweep(cli, tmp_path, name, message):
    (kept := tmp_path / "prior.json").write_text('{"format": "prior"}')
    run = cli(
        "calibrate", "flat", "--design", "absent.csv", "--truth", TRUTH, "--save", tmp_path / name
    )
    assert (run.status, message in run.stderr) == (2, True)
    assert kept.read_text() == '{"format": "prior"}'


def test_calibrate_command_writes_a_file_that_fit_reads(cli, tmp_path):
    data, file = tmp_path / "data.csv", tmp_path / "remap.json"
    data.write_text("group,successes,trials\na,1,10\nb,5,30\n")
    sweep = ("calibrate", "flat", "--design", data, "--truth", TRUTH, "--sims", 100)
    made = cli(*sweep, "--save", file, "--json", "--out", tmp_path / "remap.png")
    assert (made.status, made.json["worlds"]) == (0, 100)
    used = cli("fit", data, "--prior", "flat", "--calibration", file, "--json")
    assert "calibrated on 100 simulated worlds" in used.json["text"]
    assert cli("fit", data, "--calibration", file).status == 2
    assert cli(*sweep, "--save", data).status == 2
    assert data.read_text().startswith("group")
