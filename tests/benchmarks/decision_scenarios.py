"""Decisions on ordinary data.

Default decisions on simulated data that their simplest model does not describe. An A/A test misses
when the lift's 89% interval excludes zero. With 2,000 tests a row, chance moves that by 0.7 points.
"""

from functools import partial

import numpy as np

import pymc_models as pmm
from tests.benchmarks.harness import Figures
from tests.data.test_dispersion import simulate_days, simulate_events, simulate_users, sum_rows

TEST_COUNT = 2_000
HEADER = ["Scenario", "Unadjusted", "Default", "Target"]


def format_target(target, is_met):
    return f"{target}: {'met' if is_met else '**missed**'}"


def is_miss(decision):
    return abs(decision.columns()["p_best"][0] - 0.5) > 0.445


def measure_small_arm():
    flat, shared = (
        pmm.decide({"A": (0, 1000), "B": (0, 100)}, prior=prior).columns()["p_best"][1]
        for prior in ("flat", None)
    )
    target = format_target("35 to 65%", 0.35 <= shared <= 0.65)
    yield ["P(0/100 beats 0/1,000)", f"{flat:.0%}", f"{shared:.0%}", target]
    design = {"looks": [250, 500, 1000, 2000], "split": [9, 1], "threshold": 0.001}
    flat, shared = (
        [pmm.plan([0.01, rate], prior=prior, **design).p_wrong for rate in (0.005, 0.02)]
        for prior in ("flat", None)
    )
    yield [
        "Wrong stops at 9:1 and 1%; the small arm half, or twice, as good",
        *("{:.0%}, {:.0%}".format(*each) for each in (flat, shared)),
        format_target("8 points apart, 18%", np.ptp(shared) <= 0.08 and max(shared) <= 0.18),
    ]


def measure_overdispersion():
    scenarios = {
        "a row a user": simulate_users,
        "events, a row a user": simulate_events,
        "14 days": simulate_days,
        **{
            f"7 days, sd {sd:g} in log rate": partial(simulate_days, own_sd=sd, day_count=7)
            for sd in (0, 0.1, 0.2)
        },
        "7 shared days, uneven split": partial(
            simulate_days, shared_sd=0.3, own_sd=0.1, is_even=False, day_count=7
        ),
    }
    for name, simulate in scenarios.items():
        rng = np.random.default_rng(0)
        tables = [simulate(rng) for _ in range(TEST_COUNT)]
        yield format_miss_rates(f"A/A misses, {name}", map(sum_rows, tables), tables, 9)


def format_miss_rates(name, unadjusted_tables, tables, min_percent, **options):
    unadjusted = np.mean([is_miss(pmm.decide(table)) for table in unadjusted_tables])
    adjusted = np.mean([is_miss(pmm.decide(table, **options)) for table in tables])
    target = format_target(f"{min_percent} to 13%", min_percent <= round(100 * adjusted) <= 13)
    return [name, f"{unadjusted:.0%}", f"{adjusted:.0%}", target]


def simulate_outlets(rng):
    """No effect in five outlets, where the better ones give B more of their visitors."""
    sizes, rates = rng.integers(500, 3000, 5), np.sort(rng.uniform(0.03, 0.2, 5))
    in_b = rng.binomial(sizes, np.sort(rng.uniform(0.1, 0.9, 5)))
    trials = np.append(sizes - in_b, in_b)
    labels = {"arm": np.repeat(["A", "B"], 5), "outlet": list("vwxyz") * 2}
    return labels | {"successes": rng.binomial(trials, np.tile(rates, 2)), "trials": trials}


def measure_confounding():
    rng = np.random.default_rng(0)
    tables = [simulate_outlets(rng) for _ in range(TEST_COUNT)]
    summed = [sum_rows(table) for table in tables]
    unadjusted, default = (
        np.mean([is_miss(each) and not each.confounder for each in map(pmm.decide, source)])
        for source in (summed, tables)
    )
    name = "A/A misses with no question, split and rate vary by outlet"
    yield [name, f"{unadjusted:.0%}", f"{default:.0%}", format_target("0 to 13%", default <= 0.13)]
    yield format_miss_rates("A/A misses, with `strata`", summed, tables, 0, strata="outlet")


def run_accuracy():
    rows = [*measure_small_arm(), *measure_overdispersion(), *measure_confounding()]
    note = "Unadjusted is the flat prior in the first two rows, and summed rows in the rest."
    yield Figures("Error rates", HEADER, rows, note)
