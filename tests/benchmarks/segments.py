"""Segments.

Twenty named segments of unequal size, from one row a visitor to the paragraph. The peer is a
hierarchical Normal model in PyMC, sampled by nutpie from ready-made estimates.

Accuracy
--------
Simulated experiments with known effects, analysed at the defaults.
"""

import numpy as np
import pandas as pd
from scipy import special

from pymc_models.segmenting.analysis import segments
from pymc_models.segmenting.scenarios import EffectScenario
from tests.benchmarks.harness import Figures, Row, time_call, time_command

SEGMENT_COUNT, SIM_COUNT, SEARCH_COUNT = 20, 300, 30
MAX_FLUKE_SHARE, MIN_POWER, MAX_FALSE_HETEROGENEITY = 0.08, 0.55, 0.05


def simulate_table(seed, visitors, rate, responders=(), treated=0.5, gain=0.1):
    """A table in which the arm adds `gain` to the rate of the `responders` alone."""
    rng = np.random.default_rng(seed)
    weights = np.linspace(1, 4, SEGMENT_COUNT)
    segment, given = (
        rng.choice(SEGMENT_COUNT, visitors, p=weights / weights.sum()),
        rng.random(visitors),
    )
    base = rate * rng.uniform(0.5, 1.5, SEGMENT_COUNT)[segment]
    bought = rng.random(visitors) < base + gain * np.isin(segment, responders) * (given < treated)
    return {"arm": (given < treated) * 1, "outcome": bought, "segment": segment}


def analyze_table(table):
    return segments(table, control=0, by="segment")


def build_counts(successes, trials):
    """A table of counts from arrays that broadcast to (segment_count, arm_count)."""
    successes, trials = np.broadcast_arrays(successes, trials)
    segment, arm = np.indices(trials.shape).reshape(2, -1)
    columns = {"successes": successes.ravel(), "trials": trials.ravel()}
    return {"segment": segment, "arm": arm, **columns}


def format_share(share, is_met):
    return f"{share:.1%}" + ("" if is_met else ": **missed**")


def sample_with_pymc(observed):
    import pymc as pm

    effect, se = observed.effect[:, 0], observed.se[:, 0]
    with pm.Model():
        centre, spread = pm.Cauchy("mu", 0, 100 * np.median(se)), pm.HalfCauchy("s", np.median(se))
        pm.Normal(
            "seen", centre + spread * pm.Normal("z", shape=SEGMENT_COUNT), se, observed=effect
        )
        return pm.sample(progressbar=False, random_seed=0, quiet=True)


def measure_winners(name, responders, gain):
    is_real = np.isin(range(SEGMENT_COUNT), responders)
    tables = (simulate_table(seed, 20_000, 0.1, responders, gain=gain) for seed in range(SIM_COUNT))
    winners = np.array([analyze_table(table).winners[:, 0] for table in tables])
    fluke_share, power = winners[:, ~is_real].sum() / winners.sum(), winners[:, is_real].mean()
    return [
        name,
        format_share(fluke_share, fluke_share <= MAX_FLUKE_SHARE),
        format_share(power, power >= MIN_POWER),
    ]


def measure_null_tables(name, rate, trials):
    trials, outcomes = np.array(trials), []
    for successes in np.random.default_rng(0).binomial(trials, rate, (SIM_COUNT, *trials.shape)):
        result = analyze_table(build_counts(successes, trials))
        effects, z = result.effects, result.observed.effect / result.observed.se
        is_covered = (effects.lower <= 0) & (effects.upper >= 0)
        has_unpooled_winner = (z >= special.ndtri(result.min_probability)).any()
        outcomes.append(
            [result.heterogeneous, result.winners.any(), has_unpooled_winner, is_covered.mean()]
        )
    differs, *shares = np.mean(outcomes, axis=0)
    first = format_share(differs, differs <= MAX_FALSE_HETEROGENEITY)
    return [name, first, *(f"{share:.1%}" for share in shares)]


def measure_empty_cells():
    """0 of 20 in both arms, beside the interval of a difference of two Beta(1, 21) variables."""
    control, treated = np.random.default_rng(0).beta(1, 21, (2, 1_000_000))
    rows = [["Draws of two Beta(1, 21)", *np.quantile(treated - control, [0.055, 0.945]), "", ""]]
    table = build_counts([[0, 0], [100, 150]], [[20], [1000]])
    for prior in "flat", "pooled":
        row = segments(table, by="segment", prior=prior).summary().iloc[0]
        rows.append([f"`{prior}`", *row[["lower", "upper", "p_better", "expected_loss"]]])
    header = ["Prior", "Lower", "Upper", "P(better)", "Expected loss"]
    return Figures(
        "0 of 20 in both arms", header, rows, "Beside a segment at 10% and 15% of 1,000."
    )


def measure_discovery(shape):
    scenario, found, covered = EffectScenario(shape, "binary", 4000, rate=0.25), [], []
    for seed in range(SEARCH_COUNT):
        table, truth = scenario.simulate(seed)
        result = segments(table, control="A", covariates=scenario.covariate_names)
        index, effects = result.partition.index, result.effects
        true = np.bincount(index, truth[:, 0]) / np.bincount(index)
        covered += list((effects.lower[:, 0] <= true) & (true <= effects.upper[:, 0]))
        found.append([len(true) > 1, result.heterogeneous])
    return [shape, *np.sum(found, axis=0), f"{sum(covered)} of {len(covered)}"]


def run():
    table = simulate_table(0, 20_000, 0.1)
    peer = time_call(lambda: sample_with_pymc(analyze_table(table).observed), repeats=1)
    yield Row("20,000 visitors", time_call(lambda: analyze_table(table).text), "PyMC by hand", peer)
    large = pd.DataFrame(simulate_table(0, 1_000_000, 0.1))
    yield Row("1,000,000 visitors", time_call(lambda: analyze_table(large).text))
    pd.DataFrame(table).to_csv("test.csv", index=False)
    arguments = ["test.csv", "--control", "0", "--by", "segment"]
    yield Row("20,000 visitors, command line", time_command("segments", *arguments))
    pd.DataFrame(build_counts([[1e11, 2e11], [1e11, 1e11]], 1e12)).to_csv("counts.csv", index=False)
    timing = time_command("segments", "counts.csv", "--by", "segment")
    yield Row("Four rows of 10^12 visitors, command line", timing, most_mib=150)


def run_accuracy():
    yield Figures(
        "False discoveries",
        ["True gain", "Flukes among winners (target 8%)", "True winners found (target 55%)"],
        [
            measure_winners("10 points in one segment", [10], 0.1),
            measure_winners("10 points in three", [3, 10, 17], 0.1),
            measure_winners("5 points in six", range(2, 20, 3), 0.05),
        ],
        f"Over {SIM_COUNT} experiments with 20 segments and 20,000 visitors at 10%.",
    )
    yield Figures(
        "No effect",
        [
            "Segments and visitors an arm",
            "Said to differ (target 5%)",
            "Any winner",
            "Unpooled",
            "Coverage",
        ],
        [
            measure_null_tables(
                "2 of 1,000 and 8 of 3, at 50%", 0.5, [[1000] * 2] * 2 + [[3] * 2] * 8
            ),
            measure_null_tables("20 of 500, at 10%", 0.1, [[500, 500]] * 20),
            measure_null_tables("20 of 50, at 2%", 0.02, [[50, 50]] * 20),
            measure_null_tables("20 of 225 against 25, at 5%", 0.05, [[225, 25]] * 20),
        ],
        f"Shares of {SIM_COUNT} tables. Unpooled names a winner by testing each segment at 5.5%.",
    )
    yield measure_empty_cells()
    yield Figures(
        "Segments that the forest finds",
        ["True effect", "Segments found", "Said to differ", "89% intervals that hold the truth"],
        [measure_discovery(shape) for shape in ("none", "constant", "step")],
        f"Of {SEARCH_COUNT} experiments with 4,000 visitors, five covariates and a rate near 25%.",
    )
