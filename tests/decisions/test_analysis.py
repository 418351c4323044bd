"""`decide` and `plan` on every model, against the fit, closed forms and full decisions."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import special

import pymc_models as pmm
from checks.errors import InputError
from pymc_models.examples import halloway
from tests.benchmarks.shops import SPENDS, simulate_shop

LOG_NORMAL = SPENDS["log-normal, sd 1"][0]


def build_orders(**orders):
    """1,000 visitors per arm, of whom some placed these orders."""
    spend = [np.pad(np.asarray(each, float), (0, 1000 - len(each))) for each in orders.values()]
    return pl.DataFrame({"arm": np.repeat(list(orders), 1000), "spend": np.concatenate(spend)})


def build_visitors(seed):
    """Four arms in two regions, with a column for every model."""
    rng, arm = np.random.default_rng(seed), np.repeat(np.arange(4), 300)
    bought = rng.random(len(arm)) < 0.1 + 0.02 * arm
    return pl.DataFrame({
        "test": f"test {seed}",
        "arm": np.array(list("ABCD"))[arm],
        "area": np.where(arm < 2, "north", "south"),
        "month": rng.integers(1, 4, len(arm)),
        "floor": np.array([1.0, 3.0, 2.0, 5.0])[arm],
        "bought": bought,
        "spend": bought * rng.gamma(2, 20, len(arm)),
        "minutes": rng.normal(10 + 0.1 * arm, 2),
    })  # fmt: skip


def mark_slow(options):
    return pytest.param(options, marks=pytest.mark.slow)


MODELS = [
    {"outcome": "bought"},
    {"outcome": "bought", "prior": "sceptical(0.2)"},
    {"outcome": "bought", "prior": "pooled"},
    {"revenue": "spend"},
    {"revenue": "spend", "prior": "sceptical(0.2)"},
    mark_slow({"measurement": "minutes"}),
    mark_slow({"outcome": "bought", "region": "area"}),
    mark_slow({"outcome": "bought", "covariates": "floor"}),
    mark_slow({"outcome": "bought", "period": "month"}),
    mark_slow({"revenue": "spend", "region": "area"}),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_batch_with_more_matches_individual_decision_and_pickles(model):
    tables, options = [build_visitors(0), build_visitors(1)], {"threshold": 0.01, "more": 300}
    batch = pickle.loads(pickle.dumps(pmm.decide(pl.concat(tables), by="test", **model, **options)))
    decision = pickle.loads(pickle.dumps(pmm.decide(tables[1], **model, **options)))
    rows, expected = batch.summary().xs("test 1"), decision.summary()
    for name in ("mean", "p_best", "expected_loss"):
        assert rows[name].tolist() == pytest.approx(expected[name].tolist())
    assert rows["value_of_round"].tolist() == pytest.approx([decision.value_of_round] * 4)
    assert 0 < decision.value_of_round < expected["expected_loss"].min()
    assert batch["test 1"].leader == decision.leader


@pytest.mark.parametrize("model", [each for each in MODELS if "pooled" not in str(each)], ids=str)
def test_plan_from_design_stops_more_often_with_more_data(model):
    threshold = 0.001 if "outcome" in model else 0.02
    options = {"design": build_visitors(0), "threshold": threshold, "sims": 100, **model}
    result = pickle.loads(pickle.dumps(pmm.plan(looks=[200, 200_000], **options)))
    stopped_by_look = result.summary()["p_stopped_by_now"]
    assert list(stopped_by_look.index) == [200, 200_000]
    assert max(stopped_by_look.iloc[0] + 0.3, 0.9) < stopped_by_look.iloc[1]


@pytest.mark.slow
def test_plan_of_measurements_matches_normal_closed_form():
    table = build_visitors(0).filter(pl.col("area") == "north")
    sd = np.sqrt(table.group_by("arm").agg(pl.col("minutes").var())["minutes"].mean())
    result = pmm.plan(
        [10, 10.2], design=table, measurement="minutes", looks=[800], rope=(0, 1e-9), sims=4000
    )
    p_ship = special.ndtr(0.2 / (sd * np.sqrt(2 / 800)) - special.ndtri(0.945))
    assert result.to_dict()["p_choose"]["B"] == pytest.approx(p_ship, abs=0.03)


@pytest.mark.parametrize("prior", ["shared", "flat", "empirical", "pooled", "sceptical(0.3)"])
@pytest.mark.filterwarnings("ignore:.*empirical Bayes")
def test_table_and_its_fit_give_same_figures_and_findings(prior):
    without_trend = prior.replace("pooled", "pooled(size_trend=false)")  # as for randomised arms
    of_fit = pmm.decide(pmm.fit(halloway.table(), prior=without_trend))
    of_table = pmm.decide(halloway.table(), arm="outlet", prior=prior)
    assert of_table.summary().equals(of_fit.summary())
    assert [each for each in of_table.findings() if each.check != "Split"] == of_fit.findings()


def test_arm_labelled_control_is_default_control():
    counts = {"new": (20, 100), "Control": (10, 100)}
    (lift,) = pmm.decide(counts).lifts
    assert (lift.arm, lift.control) == ("new", "Control")
    table = {"t": ["x"] * 2, "arm": list(counts), "successes": [20, 10], "trials": [100] * 2}
    assert pmm.decide(table, by="t").columns()["lift"] == pytest.approx([lift.mean, 0])


@pytest.mark.parametrize("call", [pmm.decide, lambda t, **o: pmm.plan(design=t, **o)])
def test_complete_pooling_is_rejected_before_fitting(call, monkeypatch):
    monkeypatch.setattr("pymc_models.decisions.analysis.fit_model", None)
    with pytest.raises(InputError, match="arms are the same"):
        call(build_visitors(0), outcome="bought", prior="complete", threshold=0.1, looks=[10])


class TestRevenue:
    def test_table_and_its_fit_give_same_summary(self):
        table = simulate_shop(np.random.default_rng(0), 2000, 0.05, LOG_NORMAL)
        fit = pmm.fit(table, revenue="spend", prior="shared")
        assert pmm.decide(fit).summary().equals(pmm.decide(table, revenue="spend").summary())

    def test_sceptical_prior_applies_to_conversion(self):
        table, prior = build_orders(A=[10] * 40, B=[10] * 70), "sceptical(0.05)"
        actual = pmm.decide(table, revenue="spend", prior=prior).summary()["conversion"]
        expected = pmm.decide({"A": (40, 1000), "B": (70, 1000)}, prior=prior).summary()["mean"]
        assert actual.tolist() == pytest.approx(expected.tolist(), rel=1e-3)

    def test_rule_never_stops_without_orders(self):
        decision = pmm.decide(build_orders(A=[], B=[]), revenue="spend", threshold=1)
        assert decision.action == "continue"

    def test_value_of_round_at_one_price_matches_that_of_conversion(self):
        table = build_orders(A=[10] * 300, B=[10] * 310)
        expected = pmm.decide({"A": (300, 1000), "B": (310, 1000)}, value=10, more=1000)
        actual = pmm.decide(table, revenue="spend", more=1000)
        assert actual.value_of_round == pytest.approx(expected.value_of_round, rel=0.05)

    def test_gate_vets_prior_on_conversion(self, cli, tmp_path):
        build_orders(A=[10] * 40, B=[10] * 70).write_csv(path := tmp_path / "shop.csv")
        command = "decide", path, "--revenue", "spend", "--plausible", 0.02, 0.1, "--json"
        assert cli(*command, "--prior", "beta(40,60)").status == 1
        assert cli(*command, "--prior", "beta(5,95)").json["gate"]["verdict"] == "pass"

    def test_plan_command_reads_design(self, cli, tmp_path):
        build_orders(A=[10] * 40, B=[10] * 70).write_csv(path := tmp_path / "shop.csv")
        options = "--rates 0.4 0.7 --looks 5000 --threshold 0.001 --sims 50 --json"
        result = cli("plan", "--design", path, "--revenue", "spend", *options.split()).json
        assert result["p_choose"] == {"A": 0, "B": 1}

    def test_typed_arms_are_rejected(self):
        with pytest.raises(InputError, match="typed in"):
            pmm.decide({"A": (1, 9), "B": (2, 9)}, revenue="spend")

    def test_hillstrom_matches_sample_means(self, cli, shared_data):
        result = cli("decide", shared_data("hillstrom"), "--revenue", "spend", "--json").json
        rows = pl.read_csv(shared_data("hillstrom"), infer_schema_length=None)
        means = rows.group_by("segment", maintain_order=True).agg(pl.col("spend").mean())["spend"]
        assert [arm["mean"] for arm in result["arms"]] == pytest.approx(means.to_list(), abs=0.02)
        assert result["leader"] == "Mens E-Mail"

    @pytest.mark.slow
    def test_simulated_stop_rate_matches_full_decisions(self):
        rng, options = np.random.default_rng(0), {"revenue": "spend", "threshold": 0.03}
        decisions = [
            pmm.decide(simulate_shop(rng, 2000, 0.05, LOG_NORMAL), **options) for _ in range(300)
        ]
        expected = np.mean([decision.action == "stop" for decision in decisions])
        actual = np.mean([decision.simulation.identical.p_stop for decision in decisions[:100]])
        assert actual == pytest.approx(expected, abs=3 * np.sqrt(expected * (1 - expected) / 300))
