"""Decisions and plans.

Both sides go from counts to each arm's mean, interval, probability of being best and expected loss;
bayesian-testing uses its default 20,000 draws. The NumPy simulation of a plan uses a normal
approximation, and is scaled to a standard error of 0.0001. Threshold searches are timed once.
"""

from functools import partial

import numpy as np
import pandas as pd
from bayesian_testing.experiments import BinaryDataTest
from scipy import special

import pymc_models as pmm
from tests.benchmarks.decision_scenarios import format_target
from tests.benchmarks.harness import Figures, Row, time_call, time_command, time_script
from tests.benchmarks.release import RELEASE, time_both_versions
from tests.conftest import SHARED_DATA
from tests.decisions.test_quadrature import compute_first_loss, compute_p_second_higher

PEER = "bayesian-testing"
PEER_SCRIPT = """
from bayesian_testing.experiments import BinaryDataTest
test = BinaryDataTest()
test.add_variant_data_agg("A", 100, 10), test.add_variant_data_agg("B", 100, 20)
print(test.evaluate())
"""


def run_peer(arms):
    test = BinaryDataTest()
    for name, (successes, trials) in arms.items():
        test.add_variant_data_agg(name, trials, successes, a_prior=1, b_prior=1)
    return test.evaluate()


def generate_tests(rng, arms, tests, max_exponent=6):
    """Tests of 10 to a million trials an arm, at rates of 0.1 to 50 percent."""
    for _ in range(tests):
        trials, rate = int(10 ** rng.uniform(1, max_exponent)), 10 ** rng.uniform(-3, -0.3)
        successes = rng.binomial(trials, rate * rng.uniform(0.9, 1.1, arms))
        yield {str(arm): (int(count), trials) for arm, count in enumerate(successes)}


def time_per_test(call, tests):
    return time_call(lambda: [call(test) for test in tests]).scaled(1 / len(tests))


def simulate_p_stop(rates, looks, threshold, sims):
    rng, counts, stopped = np.random.default_rng(0), np.zeros((2, sims)), 0
    for look, added in zip(looks, np.diff(looks, prepend=0), strict=True):
        counts = counts + [rng.binomial(added, rate, counts.shape[1]) for rate in rates]
        mean = (counts + 1) / (look + 2)
        sd = np.sqrt((mean * (1 - mean)).sum(axis=0) / (look + 3))
        z = np.abs(mean[1] - mean[0]) / sd
        stops = sd * (np.exp(-z * z / 2) / np.sqrt(2 * np.pi) - z * special.ndtr(-z)) < threshold
        counts, stopped = counts[:, ~stops], stopped + stops.sum()
    return stopped / sims


def benchmark_archive():
    path = SHARED_DATA / "upworthy.csv"
    frame = pd.read_csv(path)
    subset = [
        {str(row.arm): (row.clicks, row.impressions) for row in rows.itertuples()}
        for _, rows in list(frame.groupby("test"))[::20]
    ]
    peer = time_call(lambda: [run_peer(test) for test in subset], repeats=1)
    ours = time_call(lambda: pmm.decide(path, by="test", prior="shared").summary())
    note = "Ours includes reading the file; the peer is timed on every twentieth test and scaled."
    scaled = peer.scaled(frame["test"].nunique() / len(subset))
    yield Row("The 4,873 tests of the Upworthy archive", ours, PEER, scaled, 20, note=note)
    learnt = time_call(lambda: pmm.decide(path, by="test").summary(), repeats=1)
    yield Row("The same, under the default prior learnt from them", learnt, PEER, scaled, 10)
    sceptical = time_call(
        lambda: pmm.decide(path, by="test", prior="sceptical(0.1)").summary(), repeats=1
    )
    yield Row("The same, under a sceptical prior", sceptical, PEER, scaled, 10)


def count_broken_splits(frame):
    broken = (
        pmm.decide(frame, by="test", prior="shared")
        .summary()["broken_split"]
        .groupby("test")
        .first()
    )
    faulty = frame.groupby("test")["created_at"].first().between("2013-06-25", "2014-01-11")
    periods = {"25 June 2013 to 10 January 2014": broken[faulty], "any other time": broken[~faulty]}
    rows = [[name, len(tests), int(tests.sum())] for name, tests in periods.items()]
    note = "The archive's authors think that randomisation was faulty in the first period."
    return Figures(
        "Broken splits in the Upworthy archive", ["Period", "Tests", "Flagged"], rows, note
    )


def measure_winners_curse(frame):
    """Pick winners on a random half of each test's impressions, and score them on the other."""
    rng, clicks, shown = np.random.default_rng(0), frame["clicks"], frame["impressions"]
    first = frame.assign(impressions=shown // 2)
    first["clicks"] = rng.hypergeometric(clicks, shown - clicks, first["impressions"])
    held_out = (clicks - first["clicks"]) / (shown - first["impressions"])
    held_out.index = pd.MultiIndex.from_frame(frame[["test", "arm"]].astype(str))
    rows = []
    for name, prior in (("flat", "flat"), ("learnt (the default)", None)):
        arms = pmm.decide(first, by="test", prior=prior).summary()
        arms["held_out"] = held_out
        values, by_test = arms[["mean", "held_out"]], arms.groupby("test")[["mean", "held_out"]]
        others = (by_test.transform("sum") - values) / (by_test.transform("count") - 1)
        lifts = 1000 * (values - others)[arms["p_best"] > 0.95]
        claimed, delivered = lifts.mean()
        target = format_target("within 25%", delivered >= 0.75 * claimed) if prior is None else ""
        rows.append([name, len(lifts), f"{claimed:.1f}", f"{delivered:.1f}", target])
    header = ["Prior", "Winners", "Claimed lift", "Delivered lift", "Target"]
    note = (
        "A winner has over 95 percent probability of being best on half of its test's impressions. "
        "Lifts are clicks per 1,000 over the test's other arms, delivered on the other half."
    )
    return Figures("The winner's curse in the Upworthy archive", header, rows, note)


def measure_accuracy(rng):
    errors = {"ours": [], PEER: []}
    for arms in generate_tests(rng, 2, 100, max_exponent=2.7):
        (a, b), (c, d) = ((s + 1, n - s + 1) for s, n in arms.values())
        p_best, loss = (
            float(compute_p_second_higher(a, b, c, d)),
            float(compute_first_loss(a, b, c, d)),
        )
        ours, peer = pmm.decide(arms, prior="flat").columns(), run_peer(arms)
        results = {
            "ours": (ours["p_best"][1], ours["expected_loss"][0]),
            PEER: (peer[1]["prob_being_best"], peer[0]["expected_loss"]),
        }
        for name, (p, cost) in results.items():
            errors[name].append([abs(p - p_best), abs(cost / loss - 1)])
    rows = [
        [name, *(f"{e:.0e}" for e in np.max(results, axis=0))] for name, results in errors.items()
    ]
    header = ["", "Probability of being best", "Expected loss, relative"]
    return Figures("Worst error in 100 random tests", header, rows, "Against exact fractions.")


def run():
    rng = np.random.default_rng(0)
    for arms in (2, 10):
        tests = list(generate_tests(rng, arms, 50))
        peer = time_per_test(run_peer, tests)
        yield Row(
            f"{arms} arms", time_per_test(lambda t: pmm.decide(t).columns(), tests), PEER, peer, 5
        )
        both = time_both_versions(f"[pmm.decide(test).columns() for test in {tests}]", repeats=9)
        ours, release = (timing.scaled(1 / len(tests)) for timing in both)
        yield Row(f"{arms} arms", ours, RELEASE, release, 1)
    ours = time_command("decide", "A=10/100", "B=20/100", "--threshold", 0.001)
    note = "Ours is nearly all imports. The peer needs no SciPy, and replays nothing."
    title = "2 arms with the paragraph, whole process"
    yield Row(title, ours, PEER, time_script(PEER_SCRIPT), None, note=note)
    for size in (100, 10**4, 10**9):
        arms = {"A": (size // 10, size), "B": (size // 10 + int(size**0.5), size)}
        with_text = time_call(
            lambda arms=arms, n=size: pmm.decide(arms, threshold=0.01 / n**0.5).text
        )
        yield Row(f"Text and replays, {size:,} trials an arm", with_text, target=None)
    if SHARED_DATA.exists():
        yield from benchmark_archive()
    for last, rates, threshold in ((1000, (0.15, 0.175), 1e-3), (100_000, (0.15, 0.153), 1e-5)):
        looks = np.arange(1, 11) * last // 10
        job = rates, looks, threshold
        ours = time_call(lambda j=job: pmm.plan(j[0], looks=j[1], threshold=j[2]).p_stop, repeats=3)
        peer = time_call(lambda j=job: simulate_p_stop(*j, sims=200_000), repeats=3)
        sims = ours.value * (1 - ours.value) / 1e-4**2
        title = f"A plan of ten looks, up to {last:,} an arm"
        yield Row(title, ours, "NumPy simulation", peer.scaled(sims / 200_000), 10)
    yield from benchmark_threshold_search()
    yield from benchmark_cuped(rng)


def benchmark_threshold_search():
    four_arms = {"rates": [0.1, 0.1, 0.105, 0.11], "looks": list(range(500, 7001, 500))}
    sceptical = {"rates": [0.1, 0.11], "looks": list(range(1000, 5001, 1000))}
    sceptical["prior"] = "sceptical(0.1)"
    for title, options in (("4 arms and 14 looks", four_arms), ("a sceptical prior", sceptical)):
        ours, release = time_both_versions(f"pmm.plan(**{options}, max_wrong=0.05).threshold")
        yield Row(f"Solve for the threshold, {title}", ours, RELEASE, release, 10)


def benchmark_cuped(rng, row_count=10**6):
    before = rng.gamma(2, 20, row_count)
    bought = rng.random(row_count) < before / 500
    table = pd.DataFrame({"arm": rng.choice(["A", "B"], row_count), "before": before})
    outcomes = {"outcome": bought, "measurement": rng.normal(before), "revenue": bought * before}
    for role, values in outcomes.items():
        call = partial(pmm.decide, table.assign(y=values), covariates="before", **{role: "y"})
        timing = time_call(lambda call=call: call().text, repeats=3)
        yield Row(f"CUPED on 1,000,000 rows, `--{role}`", timing)


def run_accuracy():
    yield measure_accuracy(np.random.default_rng(0))
    if SHARED_DATA.exists():
        frame = pd.read_csv(SHARED_DATA / "upworthy.csv")
        yield measure_winners_curse(frame)
        yield count_broken_splits(frame)
