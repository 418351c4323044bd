"""`fit` through its public interface, in Python and on the command line."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import checks
import pymc_models as pmm
from checks.sampling import nuts
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates

HEADER = "group,successes,trials\n"
HALLOWAY = pd.DataFrame(halloway.table()).to_csv(index=False)


@pytest.fixture(scope="module")
def pooled():
    return pmm.fit(halloway.table())


def test_json_has_the_documented_keys_and_values(cli, pooled):
    run = cli("fit", "-", "--json", stdin=HALLOWAY)
    assert (run.status, run.stderr) == (0, "")
    assert {"groups", "interval", "prior", "gate", "pooling", "text"} <= run.json.keys()
    assert run.json["interval"] == {"prob": 0.89, "kind": "eti"}
    assert [row["group"] for row in run.json["groups"]] == halloway.table()["outlet"]
    for key in ("mean", "lower", "upper", "data_weight"):
        assert [row[key] for row in run.json["groups"]] == list(pooled.summary()[key])


def test_paragraph_states_estimate_interval_and_prior_in_order(pooled):
    prior = "pooled(centre=uniform(0,1), tails=light, size_trend=false)"
    text = pmm.fit(halloway.table(), prior=prior, plausible=(0.03, 0.23)).paragraph("Northgate")
    phrases = [
        "For Northgate (1 of 18), the best estimate ",
        "with an 89 percent probability between 6.04% and 18.1% (equal-tailed)",
        "not enough to flag it",
        "The prior (",
        "pseudo-observations",
        "passed the prior check",
    ]
    offsets = [text.index(phrase) for phrase in phrases]
    assert offsets == sorted(offsets)
    assert "significant" not in pooled.text
    assert "'redeemed' as successes" in pooled.text


def test_paragraph_uses_the_interval_options_and_significant_digits():
    text = pmm.fit(Rates([20], [100_000]), prior="flat", prob=0.95, interval="hdi").text
    assert "0.0210%, with a 95 percent probability" in text
    assert "(highest-density)" in text
    assert "not vetted" in text


def test_rejected_prior_is_fitted_only_with_an_override(cli, tmp_path):
    wrong = ["fit", "-", "--prior", "beta(40,60)", "--plausible", 0.032, 0.225]
    run = cli(*wrong, "--json", "--out", tmp_path / "no.csv", stdin=HALLOWAY)
    assert run.status == 1
    assert "groups" not in run.json
    assert list(tmp_path.iterdir()) == []

    run = cli(*wrong, "--override", "a richer offer", "--out", tmp_path / "yes.csv", stdin=HALLOWAY)
    text = " ".join(run.stdout.split())
    assert run.status == 0
    assert text.index("a richer offer") < text.index("conflict") < text.index("best estimate")
    assert "a richer offer" in (tmp_path / "yes.csv").read_text(encoding="utf-8-sig")


def test_sampler_failure_gives_status_1_and_no_estimates(cli, monkeypatch):
    def run_stuck_chains(compiled, settings, *, draws, chains, **_):
        values = {"rate_logodds__": np.full((chains, draws, 12), np.nan)}
        return values, dict.fromkeys(nuts.STATISTICS.values(), np.zeros((chains, draws), bool))

    monkeypatch.setattr(nuts, "compile_model", lambda model: None)
    monkeypatch.setattr(nuts, "run_chains", run_stuck_chains)
    run = cli("fit", "-", "--prior", "flat", "--engine", "nuts", "--json", stdin=HALLOWAY)
    assert run.status == 1
    assert "attempt 3" in run.json["text"]
    assert "best estimate" not in run.stdout


def test_every_table_format_gives_the_same_fit(pooled, tmp_path):
    frame = pd.DataFrame(halloway.table())
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    for table in (frame, pl.DataFrame(halloway.table()), *tmp_path.iterdir()):
        assert_allclose(pmm.fit(table).bounds, pooled.bounds, rtol=0)

    rows = [(name, trial < hits) for name, hits, n in frame.to_numpy() for trial in range(n)]
    by_trial = pmm.fit(pd.DataFrame(rows, columns=["outlet", "used"]), outcome="used")
    assert by_trial.summary().equals(pooled.summary())


def test_labels_are_preserved_repeats_summed_and_totals_dropped(cli, tmp_path):
    table = HEADER + "007,1,10\nNA,2,20\nZürich,3,30\n007,4,40\nTotal,10,100\n"
    run = cli("fit", "-", "--json", "--out", tmp_path / "out.csv", stdin=table)
    rows = [(row["group"], row["successes"], row["trials"]) for row in run.json["groups"]]
    assert rows == [("007", 5, 50), ("NA", 2, 20), ("Zürich", 3, 30)]
    assert "summed for 1 repeated label: '007'" in run.json["text"]
    assert "Left out as a total" in run.json["text"]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as written:
        assert [row["group"] for row in csv.DictReader(written)] == ["007", "NA", "Zürich"]


def test_single_group_is_not_pooled():
    assert "nothing can be pooled" in pmm.fit(Rates([3], [20])).text


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (HEADER + "a,1,5\nb,10,8", [], "row 3, column 'successes'"),
        (HEADER + "a,1,0", [], "more than the trials"),
        (HEADER + "a,-1,5", [], "negative"),
        (HEADER + "a,1.5,5", [], "whole number"),
        (HEADER + "a,,5", [], "missing"),
        (HEADER + "a,12%,500", [], "percentage"),
        ("group,events,exposure\na,1,2\nb,3,0", [], "row 3, column 'exposure'"),
        ("group,events,exposure\na,1,-2", [], "cannot be negative"),
        ("group,estimate,se\na,1,2\nb,3,0", [], "row 3, column 'se'"),
        (HEADER + "town,units,units sent\na,1,5", [], "(header in row 2)"),
        ("group,x,y\na,1,2", [], "('group', 'x' and 'y') do not say which"),
        (HEADER + "a,1,5", ["--trials", "sent"], "no column 'sent'"),
        (HEADER + "a,1,5", ["--trials", "successes"], "two roles"),
        (HEADER + "a,1,5", ["--successes", "successes", "--se", "trials"], "No model reads"),
        (HEADER + "a,1,5", ["--prior", "weak"], "Choose from pooled"),
        (HEADER + "a,1,5", ["--prior", "gamma(1,2)"], "does not suit"),
        (HEADER + "a,1,5", ["--prior", "sceptical(0.1)"], "needs 2 to"),
        (HEADER + "a,1,5", ["--prior", "pooled(centre=normal(0,1))"], "impossible rate"),
        (HEADER + "a,0,5\nb,0,9", ["--prior", "empirical"], "no population"),
        (HEADER + "a,1,5", ["--plausible", 0.3, 0.1], "the lower first"),
        (HEADER + "a,1,5", ["--prob", 89], "such as 0.89"),
        (HEADER + "a,1,5", ["--focus", "b"], "Choose from 'a'"),
        (HEADER + "a,1,5", ["--target", 15], "between 0 and 1"),
        (HEADER + "a,1,5", ["--predict", 2.5], "whole number"),
        (HEADER + "a,1,5", ["--ranks", "--seed", -1], "seed"),
    ],
)
def test_invalid_input_gives_status_2_and_its_cause(cli, table, options, cause):
    run = cli("fit", "-", *options, stdin=table)
    assert (run.status, run.stdout) == (2, "")
    assert cause in run.stderr


def test_missing_file_gives_status_2(cli, tmp_path):
    run = cli("fit", tmp_path / "absent.csv")
    assert run.status == 2
    assert "absent.csv" in run.stderr


def test_impossible_counts_are_refused_in_a_family():
    with pytest.raises(checks.InputError, match="more than the trials"):
        pmm.fit(Rates([10], [8]))


def test_targets_ranks_and_predictions_match_closed_forms():
    fit = pmm.fit(Rates([3, 9], [20, 30]), prior="beta(2,5)")
    a, b = np.array([5, 11]), np.array([22, 26])
    assert_allclose(fit.against(0.2).summary()["p_above"], stats.beta.sf(0.2, a, b))

    second_is_higher = integrate.quad(
        lambda x: stats.beta.pdf(x, 11, 26) * stats.beta.cdf(x, 5, 22), 0, 1
    )[0]
    ranks = fit.ranks().summary()
    assert ranks["p_highest"].iloc[1] == pytest.approx(second_is_higher, abs=0.01)
    assert ranks["rank"].iloc[1] == pytest.approx(2 - second_is_higher, abs=0.01)

    predicted, known = fit.predict(100).summary(), stats.betabinom(100, a, b)
    assert_allclose(predicted["next_mean"], known.mean())
    assert_allclose(predicted[["next_lower", "next_upper"]].T, known.interval(0.89), atol=1)
    assert_allclose(fit.new_group().summary().iloc[0, 1:], stats.beta(2, 5).interval(0.89))


def test_new_group_matches_a_group_with_no_trials(pooled):
    data = pooled.data
    padded = pmm.fit(Rates([*data.successes, 0], [*data.trials, 0])).summary()
    assert_allclose(
        pooled.new_group().summary().iloc[0], padded[["mean", "lower", "upper"]].iloc[-1], atol=1e-5
    )


def test_complete_pooling_ranks_all_groups_equally():
    ranks = pmm.fit(halloway.table(), prior="complete").ranks().summary()
    assert_allclose(ranks["p_highest"], 1 / 12, atol=0.01)


def test_results_depend_only_on_the_seed(cli):
    arguments = ["fit", "-", "--ranks", "--predict", 100, "--target", 0.15, "--new-group", "--json"]
    first = cli(*arguments, stdin=HALLOWAY).json
    assert (
        first
        == cli(*arguments, stdin=HALLOWAY).json
        != cli(*arguments, "--seed", 1, stdin=HALLOWAY).json
    )
    assert {"rank", "next_mean", "p_above"} <= first["groups"][0].keys()
    assert first["new_group"]["lower"] < first["new_group"]["mean"]


@pytest.mark.parametrize("groups", [3, 3000])
def test_plot_draws_every_group(groups):
    trials = np.arange(groups) + 10
    figure = pmm.fit(Rates(trials // 7, trials)).plot()
    assert [len(line.get_xdata()) for line in figure.axes[0].lines[:2]] == [groups, groups]


@pytest.mark.parametrize(
    ("name", "options", "groups"),
    [
        ("rat_tumours", ["--successes", "tumours", "--trials", "rats"], 71),
        ("surgical", [], 12),
        ("efron_morris", [], 18),
        ("batting", [], 18_220),
        ("pumps", [], 10),
        ("eight_schools", [], 8),
        ("kidney_cancer", [], 3109),
    ],
)
def test_public_data_fit_from_the_command_line(cli, shared_data, name, options, groups):
    rows = cli("fit", shared_data(name), *options, "--json").json["groups"]
    assert len(rows) == groups
    assert all(row["lower"] < row["mean"] < row["upper"] for row in rows)


def test_small_fit_imports_no_heavy_library():
    code = (
        "import sys; from pymc_models.cli.app import run; "
        "run(['fit', '-', '--plausible', '0.03', '0.2']); print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", code], input=HALLOWAY, capture_output=True, text=True, check=True
    )
    heavy = {
        "pymc",
        "arviz",
        "xarray",
        "pandas",
        "polars",
        "matplotlib",
        "scipy.stats",
        "scipy.optimize",
    }
    assert "Northgate" in process.stdout
    assert not heavy & set(process.stdout.split())


def test_typical_rate_of_few_groups_lies_within_their_range():
    table = {"group": list("abc"), "successes": [267, 189, 122], "trials": [21_300] * 3}
    fit = pmm.fit(table)
    assert fit.data.observed.min() < fit.pooling.typical < fit.data.observed.max()
    assert fit.pooling.centre > fit.data.observed.max()  # so the mean would mislead


def test_groups_with_no_event_are_not_ranked():
    text = pmm.fit({"group": list("abc"), "events": [0, 0, 0], "exposure": [2, 30, 400]}).text
    assert "cannot rank them" in text
    assert "lower" not in text
