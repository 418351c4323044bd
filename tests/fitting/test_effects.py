"""Trends, change points, forecasts, risk adjustment and new groups, on data with known answers."""

import numpy as np
import pytest
from scipy import special

import pymc_models as pmm
from checks import InputError
from tests.sample_tables import PATIENT_OPTIONS, make_panel, make_patients, make_stores

PANEL, PATIENTS = make_panel(6, 8, drop=0.7), make_patients(12, 4000)


@pytest.fixture(scope="module")
def panel_fit():
    return pmm.fit(PANEL, period="month")


@pytest.fixture(scope="module")
def patient_fit():
    return pmm.fit(PATIENTS, **PATIENT_OPTIONS)


def test_dropped_group_is_estimated_at_its_new_level(panel_fit):
    recent = PANEL[(PANEL.store == "s0") & (PANEL.month > 5)]
    assert panel_fit.posterior.mean[0] == pytest.approx(recent.successes.mean() / 1000, rel=0.08)


def test_only_the_dropped_group_is_named_with_when_and_how_much(panel_fit):
    (change,) = panel_fit.changes
    assert (change.group, change.period) == ("s0", "6")
    assert change.probability > 0.95
    assert change.mean == pytest.approx(-0.7, abs=0.25)
    assert panel_fit.to_dict()["changes"] == [change._asdict()]
    assert "s0 fell suddenly, most likely in 6" in panel_fit.text
    assert (panel_fit.summary().p_change.iloc[1:] < 0.3).all()


def test_forecast_continues_the_latest_level_and_adds_uncertainty(panel_fit):
    table = panel_fit.predict().summary()  # over the 1,000 trials of one month
    np.testing.assert_allclose(table.next_mean / 1000, panel_fit.posterior.mean, rtol=0.04)
    exact = panel_fit.predict(10**9).summary()
    widths = (exact.next_upper - exact.next_lower) / 10**9
    assert (widths > np.diff(panel_fit.bounds, axis=0)[0]).all()


def test_trend_plot_draws_each_period_and_marks_the_change(panel_fit):
    (axes,) = panel_fit.plot_trends("s0").axes
    observed, path, change = axes.lines
    np.testing.assert_allclose(observed.get_ydata(), PANEL.successes[:8] / 1000)
    assert path.get_ydata()[-1] == pytest.approx(panel_fit.posterior.mean[0], rel=0.03)
    assert change.get_xdata()[0] == 5.5
    with pytest.raises(InputError, match="s9"):
        panel_fit.plot_trends(["s9"])


@pytest.mark.slow
def test_temporary_dip_gives_a_fall_and_a_rise():
    table = make_panel(6, 14, trials=3000).sample(frac=0.9, random_state=0)
    is_dip = (table.store == "s2") & table.month.between(6, 9)
    table.loc[is_dip, "successes"] //= 2
    changes = pmm.fit(table, period="month").changes
    assert sorted((c.group, c.mean > 0) for c in changes) == [("s2", False), ("s2", True)]


def test_adjusted_rates_are_averages_over_all_patients(patient_fit):
    assert patient_fit.pooling.centre == pytest.approx(PATIENTS.died.mean(), rel=0.15)
    draws = patient_fit.model.complete_draws(patient_fit.solved.draws, np.random.default_rng(0))
    columns = PATIENTS[PATIENT_OPTIONS["covariates"]].to_numpy()
    for index in range(0, 2000, 100):
        risks = (columns - columns.mean(axis=0)) @ draws["slope"][index]
        points = special.logit(draws["mu"][index]) + draws["group_effect"][index]
        expected = special.expit(points[:, None] + risks).mean(axis=1)
        np.testing.assert_allclose(draws["rate"][index], expected, rtol=1e-3)


def test_standardised_ratios_shrink_observed_over_expected(patient_fit):
    table = patient_fit.summary()
    assert table.expected.sum() == pytest.approx(PATIENTS.died.sum())
    raw, ratio = table.observed / table.expected, table.standardised_ratio
    np.testing.assert_allclose(ratio - 1, table.data_weight * (raw - 1), atol=0.08)
    assert ratio.between(table.standardised_ratio_lower, table.standardised_ratio_upper).all()
    severity = PATIENTS.groupby("hospital").severity.mean()
    assert (table.expected / table.trials).corr(severity) > 0.6


def test_slopes_are_also_odds_ratios(patient_fit):
    ratios = [effect.mean for effect in patient_fit.effects["covariate_ratios"]]
    np.testing.assert_allclose(ratios, np.exp([0.9, 0.6, -0.4]), rtol=0.2)
    assert "an odds ratio of" in patient_fit.text


def test_new_group_follows_its_region_and_covariates():
    fit = pmm.fit(make_stores(trials=(500, 2000)), region="area", covariates="size")

    def predict(*arguments):
        return fit.new_group(*arguments).to_dict()["new_group"]

    region, anywhere = max(fit.effects["regions"], key=lambda effect: effect.mean), predict()
    known = predict(region.name)
    assert known["mean"] == pytest.approx(region.mean, rel=0.03)
    assert known["upper"] - known["lower"] < anywhere["upper"] - anywhere["lower"]
    small, large = (special.logit(predict("r0", {"size": size})["mean"]) for size in (0, 1))
    assert large - small == pytest.approx(fit.effects["covariates"][0].mean, abs=0.03)
    for arguments in ["r9"], [None, {"age": 1}], [None, {"size": "big"}]:
        with pytest.raises(InputError):
            fit.new_group(*arguments)
