"""Whole experiments simulated at known rates."""

import subprocess
import sys

import numpy as np
import pytest

import pymc_models as pmm
from checks import InputError
from pymc_models.experiments import scenarios, simulator
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.scenarios import ExperimentScenario
from tests.benchmarks.rounds import sum_rounds

UNREACHABLE_THRESHOLD = 1e-300  # a threshold at which no experiment stops


def approx_share(share, sims):
    """Within four standard errors."""
    return pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / sims))


def test_even_plan_matches_exact_enumeration(new):
    rule = {"looks": [50, 100, 150], "threshold": 0.004, "sustained_rounds": 2}
    exact = pmm.plan(rates=[0.175, 0.15], **rule).to_dict()
    result = new(**rule).simulate([0.175, 0.15], sims=4000)
    assert result.stops.p_stop == approx_share(exact["p_stop"], 4000)
    assert result.stops.p_wrong == approx_share(exact["p_wrong"], 4000)
    assert result.p_wrong_ship == pytest.approx(result.stops.p_wrong)
    assert result.regret == pytest.approx(0.025 * result.stops.expected_trials, rel=0.01)
    assert result.to_dict()["choice_regret"] == pytest.approx(0.025 * result.p_wrong_ship)


def test_drift_under_thompson_allocation_keeps_error_rates(new, monkeypatch):
    experiment = new(allocation="thompson", threshold=1e-4)
    stationary, drifting = (experiment.simulate([0.2, 0.2], drift=d, sims=2000) for d in (0, 0.3))
    assert drifting.coverage == approx_share(stationary.coverage, 1000)
    assert drifting.p_wrong_ship == approx_share(stationary.p_wrong_ship, 1000)

    monkeypatch.setattr(ArmSample, "combine_rounds", sum_rounds)
    unstratified = experiment.simulate([0.2, 0.2], drift=0.3, sims=2000)
    assert unstratified.coverage < 0.6
    assert unstratified.p_wrong_ship > 3 * drifting.p_wrong_ship


@pytest.mark.parametrize(
    ("settings", "truth"),
    [
        ({}, {"rates": [0.1, 0.105], "drift": 0.1}),
        ({"metric": "events"}, {"rates": [0.1, 0.105], "drift": 0.1}),
        ({"metric": "mean"}, {"rates": [-5, -4.98], "drift": 1, "sd": 1}),
        ({"metric": "mean", "by": "d"}, {"rates": {"x": [0, 0], "y": [90, 90]}, "sd": [1, 2]}),
        (
            {"by": "device", "by_segment": True},
            {"rates": {"phone": [0.2, 0.25], "laptop": [0.15, 0.1]}, "drift": 0.1},
        ),
    ],
)
def test_intervals_cover_under_thompson_allocation_and_drift(new, settings, truth):
    experiment = new(
        allocation="thompson", threshold=UNREACHABLE_THRESHOLD, looks=[500, 1000, 1500], **settings
    )
    assert experiment.simulate(**truth, sims=600).coverage == approx_share(0.89, 600)


@pytest.mark.parametrize("prior", ["flat", pytest.param("sceptical(0.2)", marks=pytest.mark.slow)])
def test_revenue_intervals_cover_at_least_nominally(new, prior):
    # The unseen order widens a lift's interval when buyers are few.
    experiment = new(metric="revenue", allocation="thompson", prior=prior, looks=[500, 1000, 1500])
    assert 0.86 < experiment.simulate([5, 5.1], drift=2, order=50, sims=300).coverage < 0.99


def test_intervals_overcover_with_very_unequal_segments(new):
    experiment = new(
        allocation="thompson", threshold=UNREACHABLE_THRESHOLD, by="device", by_segment=True
    )
    result = experiment.simulate({"phone": [0.5, 0.55], "laptop": [0.1, 0.05]}, sims=600)
    assert result.coverage > 0.89


@pytest.mark.slow
def test_sparse_revenue_error_rate_matches_normal_data(new):
    plan = {"allocation": "thompson", "threshold": 0.005}
    sd = np.sqrt(0.01 * 50**2 * np.e - 0.5**2)  # 1 in 100 buys, for a lognormal 50 on average
    normal = new(metric="mean", **plan).simulate([0.5, 0.5], sd=sd, sims=1000)
    sparse = new(metric="revenue", **plan).simulate([0.5, 0.5], order=50, sims=2000)
    assert sparse.p_wrong_ship < normal.p_wrong_ship + 0.02  # two standard errors
    assert sparse.coverage > 0.86


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "order", "spread"), [(0.5, 50, 2), (1, [100, 25], 1)])
def test_heavy_tailed_orders_keep_low_error_rate(new, monkeypatch, mean, order, spread):
    monkeypatch.setattr(scenarios, "_ORDER_LOG_SD", spread)
    se = np.sqrt(mean * np.mean(order) * np.exp(spread**2) / 1000)
    plan = new(metric="revenue", allocation="thompson", threshold=se / 100)
    assert plan.simulate([mean, mean], order=order, sims=3000).p_wrong_ship < 0.06  # normal: 0.03


def test_text_labels_values_when_control_is_reordered(new):
    experiment = new(control="B", value=[1, 2])
    assert "true rates of 0.1 for B and 0.2 for A" in experiment.simulate([0.1, 0.2], sims=5).text
    change = "value from (2 for B and 1 for A) to (1 for B and 3 for A)"
    assert change in experiment.amend("New prices", value=[1, 3]).text


def test_simulated_revenue_has_expected_moments(new):
    scenario = ExperimentScenario.from_options(
        new(metric="revenue").status().state.plan, [5, 25], 0, None, [50, 80]
    )
    sums = scenario.sample_round(
        0, 1000, np.full((1, 2, 500), 0.5), np.random.default_rng(0)
    ).statistics
    means = np.array([5, 25])
    np.testing.assert_allclose(sums.mean[0].mean(axis=1), means, rtol=0.03)
    variance = (sums.squares / sums.size)[0].mean(axis=1)
    np.testing.assert_allclose(variance, means * [50, 80] * np.e - means**2, rtol=0.1)


def test_thompson_allocation_lowers_regret(new):
    rates = {"phone": [0.1, 0.2], "laptop": [0.1, 0.06]}
    regrets = [
        new(by="device", threshold=UNREACHABLE_THRESHOLD, **settings)
        .simulate(rates, sims=100)
        .regret
        for settings in (
            {},
            {"allocation": "thompson"},
            {"allocation": "thompson", "by_segment": True},
        )
    ]
    assert regrets[0] == pytest.approx(2500 * (0.1 + 0.04), rel=0.02)
    assert regrets[0] > regrets[1] > regrets[2]


def test_simulator_matches_real_analysis(new):
    experiment = new(by="device", allocation="thompson", by_segment=True, threshold=0.002)
    for _ in range(3):
        drawn = experiment.draw({"phone": [0.1, 0.14], "laptop": [0.2, 0.2]}, drift=0.1)
        status = experiment.add(drawn.table)
    state = status.state
    scenario = ExperimentScenario.from_options(
        state.plan, {"phone": [0.1, 0.14], "laptop": [0.2, 0.2]}, 0.1, None, None
    )
    batch = simulator.RunningExperiments(scenario, state.prior, 1, state.segment_samples)
    loss = status.summary()["expected_loss"]
    np.testing.assert_allclose(batch.posterior.expected_loss[:, 0], loss, 1e-4)
    allocation = batch.compute_allocation()[..., 0]
    np.testing.assert_allclose(allocation, state.get_shares(state.segments))


def test_analysis_does_not_import_scenarios():
    code = "import sys, pymc_models.experiments.experiment; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pymc_models.experiments.state" in loaded
    assert not {ExperimentScenario.__module__, "pymc", "pandas", "matplotlib", "scipy.stats"} & set(
        loaded
    )


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({"rates": [0.1]}, "for each arm"),
        ({"rates": [0.1, 0.9], "drift": 0.2}, "between 0 and 1"),
        ({"rates": [0.1, 0.1], "sd": 1}, "only then"),
        ({"rates": {"phone": [0.1, 0.1]}}, "a plan with 'by'"),
        ({"rates": [0.1, 0.1], "sims": 0}, "sims"),
    ],
)
def test_invalid_scenario_is_rejected(new, truth, message):
    with pytest.raises(InputError, match=message):
        new().simulate(**truth)


def test_command_runs_five_simulated_rounds(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        completed = cli("experiment", *line.split(), "--json")
        assert completed.status == 0, completed.stderr
        return completed.json

    run(
        "new test.json --arms A B C --control A --looks 1000 2000 3000 4000 5000 --threshold 0.001 "
        "--by device --allocation thompson --by-segment"
    )
    truth = "--segments phone laptop --rates 0.1 0.2 0.1 0.1 0.1 0.1 --drift 0.05"
    for _ in range(5):
        run(f"draw test.json {truth} --out round.csv")
        result = run("add test.json round.csv")
        assert min(shares["A"] for shares in result["next_round"]["allocation"].values()) >= 0.2
    assert (result["action"], result["choice"], len(result["rounds"])) == ("stop", "B", 5)
    assert {(s["segment"], s["arm"]): s["claim"] for s in result["segments"]}[
        "phone", "B"
    ] == "confirmed"
    assert run("status test.json --out report.html") == result
    assert run("status test.json --segments")["segments"] == result["segments"]
    assert run(f"simulate test.json {truth} --sims 50")["p_wrong_ship"] == 0
    assert run("archive test.json past.csv")["tests"] == 1
