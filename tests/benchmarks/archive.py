"""Priors from past tests.

Accuracy
--------
The study uses the exploratory set of the Upworthy Research Archive (Matias, Munger, Aubin Le Quere
and Ebersole 2021, CC BY 4.0), and is left out if `upworthy.csv` is not among the public data. Tests
from 25 June 2013 to 10 January 2014 are dropped, since their randomisation was probably faulty.
The prior is learnt from the earlier half of the rest. In each later test, the impressions of the
first two arms are dealt at random into two halves, and one half predicts the other's lift in click
rate.
"""

from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

import pymc_models as pmm
from checks.sbc.ranks import compute_fractional_rank
from pymc_models.families.binomial import Rates
from pymc_models.inference.lift import compute_lift_points
from tests.benchmarks.harness import Figures, Row, time_call, time_command

UPWORTHY = Path(__file__).parents[3] / "shared" / "data" / "upworthy.csv"
DRAW_COUNT = 2048


def simulate_archive(rng, lifts, trials=5000, base=0.05):
    """An archive of two-arm tests with these true lifts in log odds."""
    odds = base / (1 - base) * np.exp(np.column_stack([0 * lifts, lifts])).ravel()
    tests = np.repeat(np.arange(len(lifts)), 2)
    arms = np.tile(["old", "new"], len(lifts))
    successes = rng.binomial(trials, odds / (1 + odds))
    return pl.DataFrame({"test": tests, "arm": arms, "successes": successes, "trials": trials})


def split_by_date(file):
    rows = pl.read_csv(file, schema_overrides={"test": pl.String})
    rows = rows.filter(~pl.col("created_at").is_between(pl.lit("2013-06-25"), pl.lit("2014-01-11")))
    dates = rows.unique("test")["created_at"].sort()
    early = pl.col("created_at") < dates[len(dates) // 2]
    later = rows.filter(~early & (pl.col("arm") <= 2)).filter(pl.len().over("test") == 2)
    return rows.filter(early), later.sort("test", "arm")


def evaluate_split_halves(file):
    """The learnt prior, the held-out lifts, and the scores of each prediction method."""
    (earlier, later), rng = split_by_date(file), np.random.default_rng(0)
    learnt = pmm.prior_from_archive(earlier)
    clicks, impressions = (
        later[name].to_numpy().reshape(-1, 2).T for name in ("clicks", "impressions")
    )
    training = Rates(
        rng.hypergeometric(clicks, impressions - clicks, impressions // 2), impressions // 2
    )
    held_out = Rates(clicks - training.successes, impressions - training.trials)

    raw, actual = (np.diff(half.observed, axis=0)[0] for half in (training, held_out))
    flat = training.update(training.defaults(None).flat)
    score = np.abs(raw) / np.hypot(*flat.sd)
    winners = score > np.quantile(score, 0.9)

    def score_predictions(predicted, rates):
        replicates = rng.binomial(held_out.trials, rates) / held_out.trials
        rank_distance = np.abs(
            compute_fractional_rank(actual, replicates[:, 1] - replicates[:, 0], rng) - 0.5
        )
        return {
            "squared_errors": (predicted - actual) ** 2,
            "slope": predicted @ actual / (predicted @ predicted),
            "coverage": [np.mean(rank_distance < level / 2) for level in (0.5, 0.89)],
            "winner_coverage": np.mean(rank_distance[winners] < 0.445),
            "winner_predicted": np.abs(predicted[winners]).mean(),
            "winner_actual": (np.sign(raw) * actual)[winners].mean(),
        }

    points = compute_lift_points(learnt.prior.lift, training, 0, DRAW_COUNT, 16)
    shrunk = np.moveaxis(special.expit(points), -1, 0)
    methods = {
        "Raw lift": score_predictions(raw, flat.draw(rng, (DRAW_COUNT, *clicks.shape))),
        "Shrunk lift": score_predictions((shrunk[:, 1] - shrunk[:, 0]).mean(axis=0), shrunk),
    }
    return learnt, actual, methods


def run_upworthy_study():
    learnt, actual, methods = evaluate_split_halves(UPWORTHY)
    gain = methods["Raw lift"]["squared_errors"] - methods["Shrunk lift"]["squared_errors"]
    share = (
        np.array([gain.mean(), gain.std() / len(gain) ** 0.5])
        / methods["Raw lift"]["squared_errors"].mean()
    )
    note = (
        f"The prior from {learnt.lifts.test_count:,} earlier tests is `{learnt.prior.spec}`. On "
        f"{len(actual):,} later tests, shrinking cuts the squared error by {share[0]:.0%} "
        f"(standard error {share[1]:.0%}); predicting no lift at all has an error of "
        f"{1000 * np.sqrt(np.mean(actual**2)):.2f}. Lifts and errors are in clicks a thousand "
        "impressions. A slope of 1 means that lifts come true at their predicted size. The raw "
        "lift's intervals come from a flat prior. Winners are the tenth of tests whose first half "
        "looked most decisive."
    )
    header = ["Prediction", "RMS error", "Slope", "50% holds", "89% holds", "89% holds for winners"]
    rows = [
        [
            name,
            1000 * np.sqrt(scores["squared_errors"].mean()),
            scores["slope"],
            *(f"{value:.1%}" for value in (*scores["coverage"], scores["winner_coverage"])),
            1000 * scores["winner_predicted"],
            1000 * scores["winner_actual"],
        ]
        for name, scores in methods.items()
    ]
    header += ["Winners' predicted lift", "Their held-out lift"]
    return Figures("One half predicts the other", header, rows, note)


def measure_coverage(rng, archives=200):
    """How often the learnt 89% range holds the next true lift, in invented archives."""
    populations = {
        "Normal, sd 0.1": lambda n: rng.normal(0, 0.1, n),
        "Student t, 2 degrees, scale 0.1": lambda n: 0.1 * rng.standard_t(2, n),
        "Laplace, scale 0.2": lambda n: rng.laplace(0, 0.2, n),
    }
    for name, lifts in populations.items():
        coverage = np.zeros((archives, 3))
        for archive, column in np.ndindex(coverage.shape):
            prior = pmm.prior_from_archive(simulate_archive(rng, lifts((5, 30, 300)[column]))).prior
            coverage[archive, column] = np.mean(np.abs(lifts(2000)) < prior.lift.ppf(0.945))
        yield [name, *(f"{share:.0%}" for share in coverage.mean(axis=0))]


def run():
    rng = np.random.default_rng(0)
    for tests in (50, 5_000, 500_000):
        table = simulate_archive(rng, 0.1 * rng.standard_t(3, tests))
        learning = time_call(lambda table=table: pmm.prior_from_archive(table).text, repeats=3)
        yield Row(f"Learn from {tests:,} tests, in Python", learning)
    table.head(10_000).write_csv("tests.csv")
    yield Row("Learn from 5,000 tests, whole process", time_command("archive", "tests.csv"))


def run_accuracy():
    rng = np.random.default_rng(0)
    if UPWORTHY.exists():
        yield run_upworthy_study()
    note = (
        "How often the learnt prior's 89% range holds the next true lift, over 200 invented "
        "archives a cell. Each arm has 5,000 trials at a rate of about 0.05."
    )
    header = ["True lifts", "5 tests", "30 tests", "300 tests"]
    yield Figures("Known truths", header, list(measure_coverage(rng)), note)
