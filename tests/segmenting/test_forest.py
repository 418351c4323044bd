"""The causal forest against known effects, and segment discovery."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest

from checks.calibration.remap import Calibration, UncalibratedWarning
from checks.errors import InputError
from checks.sampling.convergence import SamplerFailed
from pymc_models.segmenting import forest_fit, partition, sweep
from pymc_models.segmenting.analysis import segments
from pymc_models.segmenting.effects import CALIBRATION, fit_effects
from pymc_models.segmenting.scenarios import EffectScenario
from pymc_models.segmenting.visitors import VisitorTable

OPTIONS = {"control": "A", "covariates": ["age", "device"]}


def simulate_visitors(visitors, arms="AB", seed=0):
    """A categorical and a numeric covariate, both with missing values."""
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(visitors) < 0.1, np.nan, rng.integers(18, 70, visitors))
    device = rng.choice(np.array(["phone", "laptop", "tablet", None]), visitors)
    table = pd.DataFrame({"arm": rng.choice(list(arms), visitors), "age": age, "device": device})
    return table, rng


def compute_rmse(estimate, truth):
    return float(np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth)) ** 2)))


@pytest.fixture(scope="module")
def step_data():
    """B helps on phones and harms elsewhere."""
    table, rng = simulate_visitors(4000)
    truth = np.where(table["device"] == "phone", 0.35, -0.15)
    table["outcome"] = rng.random(len(table)) < 0.3 + truth * (table["arm"] == "B")
    return table, truth


@pytest.fixture(scope="module")
def effects(step_data):
    return fit_effects(step_data[0], **OPTIONS)


@pytest.fixture(scope="module")
def discovered(step_data):
    return segments(step_data[0], **OPTIONS)


def test_fit_effects_recovers_step_effect(effects, step_data):
    rows, truth = effects.summary(), step_data[1]
    assert compute_rmse(rows["mean"], truth) < truth.std() / 4
    assert ((rows["lower"] < truth) & (truth < rows["upper"])).mean() > 0.8
    assert set(rows["claim"]) == {"exploratory"}
    assert effects.details()["importance"]["device"] > 0.9
    assert "calibrated on" in effects.text
    assert "ship" not in effects.text


def test_predict_matches_columns_by_name_after_pickling(effects, step_data):
    again = pickle.loads(pickle.dumps(effects)).predict(step_data[0].iloc[:9, ::-1])
    assert again.mean == pytest.approx(effects.mean[:9])
    assert again.to_dict()["overall"][0]["claim"] == "exploratory"  # anyone may have picked them
    new = effects.predict({"device": ["phone", "watch"], "age": [200, 30]}).summary()
    assert new["lower"][0] > 0 > new["upper"][1]


def test_fit_effects_separates_treatments_and_splits_on_missing_values():
    table, rng = simulate_visitors(1500, "CAB")
    truth = np.column_stack([2.0 * table["age"].isna(), (table["age"].fillna(40) - 40) / 15])
    given = np.column_stack([table["arm"] == "B", table["arm"] == "C"])
    table["outcome"] = (table["device"] == "tablet") + (truth * given).sum(axis=1)
    table["outcome"] += rng.normal(0, 0.7, len(table))
    means = fit_effects(table, **OPTIONS).summary()["mean"].unstack()
    assert compute_rmse(means["B"], truth[:, 0]) < truth[:, 0].std() / 2
    assert compute_rmse(means["C"], truth[:, 1]) < truth[:, 1].std() / 2


def test_fit_effects_recovers_revenue_effect():
    table, rng = simulate_visitors(4000)
    young, phone, given = table["age"] < 40, table["device"] == "phone", table["arm"] == "B"
    truth = (0.3 + 0.3 * young) * (20 + 30 * phone) - 0.3 * 20
    bought = rng.random(len(table)) < 0.3 + 0.3 * young * given
    table["outcome"] = bought * (20 + 30 * phone * given) * rng.gamma(4, 0.25, len(table))
    effects = fit_effects(table, **OPTIONS)
    assert effects.forest.visitors.outcome_kind == "revenue"
    assert compute_rmse(effects.mean[:, 0], truth) < truth.std() / 2


@pytest.mark.parametrize("seed", range(3))
def test_heteroscedasticity_creates_no_heterogeneity(seed):
    table, rng = simulate_visitors(2000, seed=seed)
    table["outcome"] = rng.normal(0, np.where(table["age"] > 60, 5, 0.3))
    effects = fit_effects(table, **OPTIONS)
    assert effects.mean.std() < 0.05
    assert "no clear sign" in effects.text


def test_discovery_defines_and_evaluates_segments_on_held_out_rows(discovered):
    rows = discovered.summary().sort_values("effect")
    assert rows["choice"].tolist() == ["A", "B"]
    assert rows["share"].tolist() == pytest.approx([0.75, 0.25], abs=0.03)
    assert rows["effect"].tolist() == pytest.approx([-0.15, 0.35], abs=0.1)
    assert rows.index[1] == "device is phone"
    assert rows["stability"].min() > 0.9
    assert set(rows["claim"]) == {"honest_estimate"}
    assert discovered.policy.gain == pytest.approx(0.25 * 0.35, abs=0.03)
    assert "For 'device is phone', ship B" in discovered.text
    assert "stop B and keep A" in discovered.text
    new = pd.DataFrame({"device": ["phone", "watch"]}, index=[7, 3])
    assert discovered.assign(new)["choice"].to_dict() == {7: "B", 3: "A"}


def test_discovered_segments_pickle(discovered):
    restored = pickle.loads(pickle.dumps(discovered))
    assert restored.to_json() == discovered.to_json()
    assert restored.assign({"device": ["phone"]})["choice"].tolist() == ["B"]


def test_forest_is_fitted_without_held_out_rows(discovered, step_data, monkeypatch):
    table, held, seen = step_data[0], discovered.partition.estimation_mask, []

    def record_training_rows(visitors, *rest):
        seen.append(visitors.outcome)
        raise StopIteration

    monkeypatch.setattr(partition, "fit_forest", record_training_rows)
    with pytest.raises(StopIteration):
        segments(table, **OPTIONS)
    assert seen[0].tolist() == table["outcome"][~held].tolist()
    phones = table[held & (table["device"] == "phone")].groupby("arm")["outcome"].mean()
    assert discovered.observed.effect.max() == pytest.approx(phones["B"] - phones["A"])


def test_zero_holdout_gives_exploratory_claims(step_data):
    result = segments(step_data[0][:1500], holdout=0, **OPTIONS)
    assert set(result.summary()["claim"]) == {"exploratory"}
    assert result.heterogeneous
    assert "For 'device" not in result.text


def test_constant_effect_gives_one_segment():
    table, rng = simulate_visitors(3000)
    base = 0.1 + 0.4 * (table["device"] == "phone")
    table["outcome"] = rng.random(len(table)) < base + 0.1 * (table["arm"] == "B")
    result = segments(table, **OPTIONS)
    assert result.summary().index.tolist() == ["everyone"]
    assert "no evidence of heterogeneity" in result.text
    assert result.policy.gain == 0


def test_fit_effects_warns_outside_calibration_and_is_seeded(step_data):
    with pytest.warns(UncalibratedWarning, match=r"visitors 500 to 100,000 \(here 150\)"):
        first, same, other = (fit_effects(step_data[0][:150], seed=s, **OPTIONS) for s in (0, 0, 1))
    assert "Uncalibrated" in first.text
    assert first.to_json() == same.to_json() != other.to_json()


@pytest.mark.parametrize("analyze", [fit_effects, segments])
def test_unbalanced_arms_give_only_exploratory_claims(step_data, analyze):
    table = step_data[0][:1200]
    is_dropped = (table["arm"] == "A") & (table["age"] > 40) & (table.index % 4 > 0)
    result = analyze(table[~is_dropped], **OPTIONS)
    assert {*result.summary()["claim"], result.to_dict()["overall"][0]["claim"]} == {"exploratory"}
    assert "honest" not in result.text


def test_diagnose_chains_detects_disagreement():
    rng = np.random.default_rng(0)
    visitors = VisitorTable(["A", "B"], np.arange(400) % 2, rng.normal(size=400), "continuous")
    draws, chain_offsets = rng.normal(0, 0.1, (30, 1, 4, 50)), np.array([0, 0, 0, 0.5])[:, None]
    assert forest_fit.diagnose_chains(draws, visitors).findings()[0].outcome == "pass"
    assert (
        forest_fit.diagnose_chains(draws + chain_offsets, visitors).findings()[0].outcome == "fail"
    )
    assert (
        forest_fit.diagnose_chains((draws + chain_offsets) / 100, visitors).findings()[0].outcome
        == "warn"
    )
    assert not forest_fit.diagnose_chains(draws * np.nan, visitors).passed


def test_fit_effects_raises_without_convergence(step_data, monkeypatch):
    diagnose, chain_offsets = forest_fit.diagnose_chains, np.array([0, 0, 0, 1])[:, None]
    monkeypatch.setattr(
        forest_fit, "diagnose_chains", lambda draws, rest: diagnose(draws + chain_offsets, rest)
    )
    with pytest.raises(SamplerFailed, match="did not converge"):
        fit_effects(step_data[0][:150], **OPTIONS)


def test_fit_effects_rejects_small_arms(step_data):
    with pytest.raises(InputError, match="needs 20 visitors in each arm"):
        fit_effects(step_data[0][:30], **OPTIONS)


def test_missing_stochtree_gives_install_command(step_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "stochtree", None)
    monkeypatch.delitem(sys.modules, "pymc_models.segmenting.forest_sampler", raising=False)
    with pytest.raises(InputError, match=r"pip install 'pymc-models\[forest\]'"):
        fit_effects(step_data[0], **OPTIONS)


def test_plots_show_estimates(discovered, effects):
    drawn = [
        line.get_xdata() for line in discovered.plot().axes[0].lines if line.get_marker() == "o"
    ]
    assert drawn[0] == pytest.approx(discovered.effects.mean[:, 0])
    curve = effects.plot().axes[0].lines[-1].get_ydata()
    assert np.mean(curve) == pytest.approx(effects.mean.mean())


@pytest.mark.parametrize("kind", sweep.OUTCOME_KINDS)
def test_scenario_data_match_true_effects(kind):
    columns, truth = EffectScenario("step", kind, 100_000, covariate_count=2, rate=0.3).simulate(1)
    top = truth[:, 0] > np.median(truth) + 1e-9
    given, control = (columns["outcome"][top & (columns["arm"] == arm)] for arm in "BA")
    se = np.sqrt(given.var() / len(given) + control.var() / len(control))
    assert abs(given.mean() - control.mean() - truth[top].mean()) < 4 * se < truth[top].mean()


def test_bundled_calibration_matches_sweep_scenarios():
    shipped, scenarios = (
        Calibration.load(CALIBRATION),
        [w for w, _ in sweep.list_calibration_scenarios()],
    )
    sizes = [scenario.visitor_count for scenario in scenarios]
    assert (shipped.worlds, shipped.population) == (len(scenarios), sweep.POPULATION)
    assert shipped.designs["visitors"] == (min(sizes), max(sizes))


@pytest.mark.slow
def test_bundled_calibration_covers_held_out_scenarios():
    scenarios = sweep.sample_scenarios(80, seed=2, shapes=sweep.CALIBRATION_SHAPES)
    small = [pair for pair in scenarios if pair[0].visitor_count < 3000]
    scored = [sweep.score_scenario(*pair) for pair in small]
    assert sweep.fit_calibration(scored).worlds == len(small)
    remap = Calibration.load(CALIBRATION)
    coverage = [np.mean(np.abs(remap.actual(score.positions) - 0.5) < 0.445) for score in scored]
    assert abs(np.mean(coverage) - 0.89) < 3 * np.std(coverage) / np.sqrt(len(coverage))


@pytest.mark.slow
def test_command_discovers_hillstrom_segments(cli, shared_data):
    covariates = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    arms = ["--arm", "segment", "--control", "No E-Mail", "--outcome", "visit"]
    run = cli("segments", shared_data("hillstrom"), *arms, "--covariates", *covariates, "--json")
    assert run.json["overall"][0]["effect"] == pytest.approx(3894 / 21307 - 2262 / 21306, abs=1e-4)
    womens = [row for row in run.json["segments"] if row["arm"] == "Womens E-Mail"]
    assert "womens = 0" in min(womens, key=lambda row: row["effect"])["segment"]
    assert "ship Mens E-Mail" in run.json["text"]
