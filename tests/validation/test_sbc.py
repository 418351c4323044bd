from pathlib import Path

import numpy as np
import pytest

import pymc_models as pmm
from checks.errors import InputError
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_design
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.inference import solver

SIZES = np.array([18, 40, 95, 210, 900])
DESIGNS = {
    "rates": (Rates(SIZES // 8, SIZES), "beta(2,14)"),
    "events": (Events(SIZES // 8, SIZES / 7), "gamma(2,3)"),
    "estimates": (Estimates([28, 8, -3, 7, -1], [15, 10, 16, 11, 9]), "normal(0,5)"),
}


def run_sbc(prior, design, sims=300, **options):
    return pmm.sbc(prior, design, sims=sims, workers=1, **options)


@pytest.mark.parametrize("engine", ["exact", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.parametrize("prior", ["fixed", "complete", "pooled"])
@pytest.mark.parametrize("family", DESIGNS)
def test_every_fully_bayesian_model_passes_on_each_engine(family, prior, engine):
    design, fixed = DESIGNS[family]
    result = run_sbc(fixed if prior == "fixed" else prior, design, engine=engine, sims=200)
    assert result.passed, result.text
    assert result.failure_counts["failed"] == result.failure_counts["unsimulable"] == 0
    population = {"mu", "spread"} if prior == "pooled" else set()
    if prior == "pooled":
        population |= {"tail_level", *["size_slope"] * design.is_additive}
    assert set(result.positions) == {design.quantity, "log_likelihood", *population}


@pytest.mark.parametrize("family", DESIGNS)
def test_posterior_sbc_passes(family):
    result = run_sbc("pooled", DESIGNS[family][0], posterior=True, sims=200)
    assert result.passed
    assert "their own posterior" in result.text


def test_planted_fault_in_the_exact_engine_is_detected(monkeypatch):
    solve = solver.solve_exactly
    monkeypatch.setattr(
        solver,
        "solve_exactly",
        lambda p, d, shape: solve(p, Rates(2 * d.successes, 2 * d.trials), shape),
    )
    assert run_sbc("pooled", SIZES, sims=100).tests[0].classify() == ("too narrow",)


@pytest.mark.parametrize("prior", ["sceptical(0.3)", "sceptical(studentt(3,0,0.1))"])
@pytest.mark.parametrize("family", DESIGNS)
def test_lift_model_passes(family, prior):
    result = run_sbc(prior, DESIGNS[family][0].take(np.s_[:3]), sims=60, control="2")
    assert result.passed, result.text
    assert set(result.positions) == {DESIGNS[family][0].quantity, "lift", "log_likelihood"}


def test_lift_model_fails_when_true_lifts_are_larger():
    assert not run_sbc("sceptical(0.1)", SIZES[:3], truth="sceptical(1)", sims=40).passed


def test_rates_that_round_to_0_or_1_pass():
    result = run_sbc("beta(0.01,0.01)", SIZES, sims=1000)
    assert result.passed
    assert result.summary().actual["rate", 0.89] == pytest.approx(0.89, abs=0.015)


def test_exact_engine_draws_despite_overflowing_proposals():
    class OverflowingGenerator(np.random.Generator):
        def standard_t(self, df, size):
            return np.append(super().standard_t(df, size - 9), np.full(9, 1e4))

    rng = OverflowingGenerator(np.random.PCG64(0))
    draws = pmm.fit(halloway.table()).posterior.draw(2000, rng)
    assert draws["mu"].mean() == pytest.approx(0.13876, abs=0.002)


def test_outcomes_in_a_design_are_optional_and_ignored(tmp_path):
    file = tmp_path / "design.csv"
    file.write_text("group,trials\n" + "".join(f"{i},{n}\n" for i, n in enumerate(SIZES, 1)))
    runs = [
        run_sbc("pooled", design, sims=10) for design in (file, list(SIZES), DESIGNS["rates"][0])
    ]
    assert runs[0].text.endswith("Columns used: 'group' as group and 'trials' as trials.")
    for other in runs[1:]:
        np.testing.assert_equal(runs[0].positions, other.positions)


@pytest.mark.parametrize(
    ("table", "family", "sizes"),
    [
        ("shop;sent\na;10\nb;5\na;20\nTotal;35\n", Rates, [30, 5]),
        ("pump,hours\na,1.5\nb,20\n", Events, [1.5, 20]),
        ("study,se\na,1\nb,2\nc,3\n", Estimates, [1, 2, 3]),
    ],
)
def test_design_of_any_family_is_read_without_outcomes(tmp_path, table, family, sizes):
    (file := tmp_path / "design.csv").write_text(table)
    data = read_design(file, ColumnSpec()).totals
    assert (type(data), data.design.tolist()) == (family, sizes)


def test_store_refuses_another_prior_design_truth_or_engine(tmp_path):
    options = {"prior": "pooled", "design": SIZES, "sims": 5, "store": tmp_path}
    run_sbc(**options)
    run_sbc(**options | {"sims": 9})
    for change in {"prior": "flat"}, {"design": SIZES + 1}, {"truth": "flat"}, {"engine": "nuts"}:
        with pytest.raises(InputError, match="another model"):
            run_sbc(**options | change)


def test_sbc_command_fails_empirical_bayes_at_73_percent_coverage(cli):
    run = cli("sbc", "empirical", "--truth", "beta(12,88)", "--sims", 500, "--json")
    assert (run.status, run.json["verdict"]) == (1, "fail")
    rows = {(row["quantity"], row["nominal"]): row for row in run.json["coverage"]}
    assert rows["rate", 0.89]["actual"] == pytest.approx(0.73, abs=0.03)
    assert rows["rate", 0.89]["reading"] == "too narrow"
    assert run.json["elements"][0]["quantity"] == "rate[Northgate]"


def test_sbc_command_passes_a_correct_model_and_writes_its_report(cli, tmp_path):
    page = tmp_path / "sbc.html"
    run = cli("sbc", "beta(2,14)", "--sims", 100, "--seed", 3, "--json", "--out", page)
    assert (run.status, run.json["verdict"], run.json["seed"]) == (0, "pass", 3)
    assert "Where the truth ranked" in page.read_text()
    assert "Estimate against truth" in page.read_text()


def test_contraction_matches_the_beta_binomial_closed_form():
    result = run_sbc("beta(20,20)", [40] * 10)
    assert result.contraction == {"rate": pytest.approx(40 / (40 + 20 + 20), abs=0.04)}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("poled", "poled"),
        ("pooled --sims 0", "sims must be"),
        ("pooled --engine advi", "Choose from 'auto', 'exact', 'laplace' or 'nuts'"),
        ("pooled --design absent.csv", "absent.csv"),
        ("pooled --design negative.csv", "row 3, column 'issued'"),
        ("pooled --design sizes.csv --posterior", "give a table that has them"),
        ("pooled --truth empirical", "No truth can be drawn"),
        ("pooled --truth gamma(1,1)", "does not suit"),
        ("empirical --engine nuts", "Use the exact engine"),
        ("pooled --target-accept 0.9", "for a PyMC model"),
        ("absent.py:model", "no Python file absent.py"),
        ("absent.py:model --design sizes.csv", "--design is for a built-in model"),
    ],
)
def test_invalid_input_gives_status_2(cli, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    Path("sizes.csv").write_text("group,trials\na,10\nb,20\n")
    Path("negative.csv").write_text("group,issued\na,10\nb,-20\n")
    run = cli("sbc", *args.split())
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr
