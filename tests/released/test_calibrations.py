"""Calibrations saved by the release give the same intervals."""

import pytest

import checks
import pymc_models as pmm

CASES = {
    "empirical": ("rates.csv", "empirical"),
    "flat": ("rates.csv", "flat"),
    "pooled": ("rates.csv", "pooled(tails=light, size_trend=false)"),
    "by-size": ("many-groups.csv", "flat"),
    "events": ("events.csv", "gamma(2,4)"),
}


def get_intervals(fit):
    return fit.summary()[["lower", "upper"]].to_numpy().ravel().tolist()


@pytest.mark.filterwarnings("ignore::checks.UncalibratedWarning")
@pytest.mark.parametrize("name", CASES)
def test_calibrated_intervals_match_the_release(name, expected):
    table, prior = CASES[name]
    path = f"calibrations/{name}.json"
    intervals = pytest.approx(expected[name])
    uncalibrated = pmm.fit(table, prior=prior)
    assert get_intervals(uncalibrated) != intervals
    assert get_intervals(pmm.fit(table, prior=prior, calibration=path)) == intervals
    calibration = checks.Calibration.load(path)
    assert get_intervals(checks.apply_calibration(uncalibrated, calibration)) == intervals


@pytest.mark.parametrize("plausible", [None, (0.03, 0.23)])
def test_calibration_of_the_pooled_prior_selects_the_model_it_was_made_for(plausible, expected):
    fit = pmm.fit("rates.csv", plausible=plausible, calibration="calibrations/pooled.json")
    assert get_intervals(fit) == pytest.approx(expected["pooled"])
    assert fit.prior.is_simple


def test_calibration_is_refused_for_another_prior():
    with pytest.raises(checks.InputError):
        pmm.fit("rates.csv", prior="flat", calibration="calibrations/empirical.json")
