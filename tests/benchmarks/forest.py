"""The causal forest.

CPU seconds from a DataFrame to every visitor's effect and interval, without imports, in one run on
one core. There are five covariates and a rate near 10%. The peer is pytyche 0.2.1 with bartz 0.10
at its defaults, on the CPU, with JAX's compilation; it is built for a GPU. It takes minutes on the
other jobs, so only the first is compared.

Accuracy
--------
Of each visitor's effect and its 89% interval, with five covariates and a rate near 10% unless the
scenarios are random. No seed here was used to tune or calibrate the forest.
"""

import subprocess
import sys
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import stats

from checks.calibration.remap import UncalibratedWarning
from pymc_models.segmenting.effects import fit_effects
from pymc_models.segmenting.scenarios import EffectScenario
from pymc_models.segmenting.sweep import sample_scenarios
from tests.benchmarks.harness import Figures, Row, Timing

COMPARISON_SEEDS = {
    EffectScenario("step", "binary", 5_000): [8001, 8002, 8003, 8004],
    EffectScenario("smooth", "binary", 5_000): [8005, 8006, 8007],
    EffectScenario("step", "revenue", 5_000): [8008, 8009],
    EffectScenario("step", "binary", 50_000): [8010],
    EffectScenario("smooth", "binary", 50_000): [8011],
}
HELD_OUT_SCENARIO_COUNT = 72
SEED_COUNTS = dict(zip(COMPARISON_SEEDS, [40, 40, 100, 6, 6], strict=True))
MIN_COVERAGE, MAX_AVERAGE_COVERAGE = 0.86, 0.93
PEER = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
PEER += ["--compile-bytecode", "--with", "pytyche==0.2.1", "--with", "bartz==0.10.*", "python"]

SCRIPT_TEMPLATE = """
import os, re, sys, time
os.sched_setaffinity(0, {{max(os.sched_getaffinity(0))}})
import numpy as np, pandas as pd
{imports}
table, kind = pd.read_csv("visitors.csv"), sys.argv[1]
names = [name for name in table if name.startswith("x")]
start = time.process_time()
{fit}
mib = int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024
cost = [time.process_time() - start, mib]
np.savez("fitted.npz", effects=[mean, lower, upper], cost=cost)
"""
OUR_SCRIPT = SCRIPT_TEMPLATE.format(
    imports="import stochtree\nfrom pymc_models.segmenting.effects import fit_effects",
    fit="""
effects = fit_effects(table, control="A", covariates=names).summary()
mean, lower, upper = effects[["mean", "lower", "upper"]].to_numpy().T
""",
)
PEER_SCRIPT = SCRIPT_TEMPLATE.format(
    imports="""
from pytyche import fit
from pytyche.analysis._contrasts import contrast_samples
from pytyche.contracts import ObservedExperimentData, VariantData
""",
    fit="""
variants = []
for arm, rows in table.groupby("arm"):
    bought = rows.outcome > 0
    visitors = rows[names].assign(
        visitor_id=rows.index.astype(str), experiment_id="test", variant=arm, converted=bought,
        revenue=rows.outcome.astype(float), orders_count=bought * 1, sessions_count=1,
    ).astype(dict.fromkeys(["visitor_id", "experiment_id", "variant"], object))
    variants.append(VariantData(arm, visitors, len(rows), int(bought.sum()), rows.outcome.sum()))
metric = "conversion_rate" if kind == "binary" else "revenue_per_visitor"
draws = contrast_samples(fit(ObservedExperimentData("test", metric, variants)))[..., 0]
mean, (lower, upper) = draws.mean(axis=1), np.quantile(draws, [0.055, 0.945], axis=1)
""",
)


def measure_fit(python, code, scenario, seed):
    """Time, RMSE and coverage of one package on one experiment, with a constant-effect RMSE."""
    columns, truth = scenario.simulate(seed)
    order = np.argsort(columns["arm"], kind="stable")  # the peer returns visitors arm by arm
    table, truth = pd.DataFrame(columns).iloc[order], truth[order, 0]
    table.to_csv("visitors.csv", index=False)
    subprocess.run([*python, "-W", "ignore", "-c", code, scenario.outcome_kind], check=True)
    with np.load("fitted.npz") as fitted:
        (mean, lower, upper), (cpu, mib) = fitted["effects"], fitted["cost"]
    control, treated = table.groupby("arm")["outcome"].mean()
    rmse, constant_rmse = (
        np.sqrt(np.mean((estimate - truth) ** 2)) for estimate in (mean, treated - control)
    )
    coverage = np.mean((lower <= truth) & (truth <= upper))
    return {
        "cpu": cpu,
        "mib": mib,
        "rmse": rmse,
        "constant_rmse": constant_rmse,
        "coverage": coverage,
    }


def describe_scenario(scenario):
    return f"{scenario.effect_shape}, {scenario.outcome_kind}, {scenario.visitor_count:,} visitors"


def compare_with_peer():
    rows = []
    for scenario, seeds in COMPARISON_SEEDS.items():
        ours, theirs = (
            pd.DataFrame(measure_fit(*side, scenario, seed) for seed in seeds).mean()
            for side in [([sys.executable], OUR_SCRIPT), (PEER, PEER_SCRIPT)]
        )
        reduction = 1 - ours.rmse / theirs.rmse
        verdict = f"{reduction:.0%}: {'met' if reduction >= 0.15 else '**missed**'}"
        errors = [ours.rmse, theirs.rmse, verdict, ours.constant_rmse]
        coverages = [f"{ours.coverage:.0%}", f"{theirs.coverage:.0%}"]
        rows.append([describe_scenario(scenario), len(seeds), *errors, *coverages])
    header = ["Effect", "Seeds", "RMSE", "Its RMSE", "Lower by (target 15%)", "RMSE of one effect"]
    note = (
        "With so few seeds these are rough: one experiment's coverage has an sd of over 10 points."
    )
    return Figures("Beside pytyche", [*header, "Coverage", "Its coverage"], rows, note)


def compute_coverages(scenario, seed):
    """The shares of visitors' effects, and of average effects, that their intervals contain."""
    columns, truth = scenario.simulate(seed)
    with warnings.catch_warnings(action="ignore", category=UncalibratedWarning):
        effects = fit_effects(columns, control="A", covariates=scenario.covariate_names)
    lower, upper = effects.bounds
    averages = zip(effects.overall, truth.mean(axis=0), strict=True)
    return [
        np.mean((lower <= truth) & (truth <= upper)),
        np.mean([effect.lower <= true <= effect.upper for effect, true in averages]),
    ]


def measure_coverage():
    groups = defaultdict(list)
    for scenario, (first_seed, *_) in COMPARISON_SEEDS.items():
        seeds = range(first_seed, first_seed + SEED_COUNTS[scenario])
        groups[describe_scenario(scenario)] = [compute_coverages(scenario, seed) for seed in seeds]
    for scenario, seed in sample_scenarios(HELD_OUT_SCENARIO_COUNT, seed=1):
        coverages = compute_coverages(scenario, seed)
        size = "under 5,000 visitors" if scenario.visitor_count < 5000 else "5,000 or more"
        for group in "all", scenario.effect_shape, scenario.outcome_kind, size:
            groups[f"random: {group}"].append(coverages)
    rows = []
    for group, results in sorted(groups.items()):
        means, errors = np.mean(results, axis=0), stats.sem(results)
        maximum = MAX_AVERAGE_COVERAGE if group == "random: all" else 1
        visitor, average = (f"{m:.1%} ± {100 * e:.1f}" for m, e in zip(means, errors, strict=True))
        visitor += "" if MIN_COVERAGE <= means[0] <= maximum else ": **missed**"
        rows.append([group, len(results), visitor, average])
    note = (
        "With one standard error. The target for a visitor's effect is at least 86% in every row, "
        "and at most 93% over all random scenarios."
    )
    header = ["Scenarios", "Number", "A visitor's effect", "The average effect"]
    return Figures("Coverage", header, rows, note)


def time_fit(python, code, scenario):
    result = measure_fit(python, code, scenario, COMPARISON_SEEDS[scenario][0])
    return Timing(result["cpu"], result["mib"])


def run():
    first, *others = (scenario for scenario in COMPARISON_SEEDS if scenario.effect_shape == "step")
    ours, theirs = time_fit([sys.executable], OUR_SCRIPT, first), time_fit(PEER, PEER_SCRIPT, first)
    yield Row(describe_scenario(first), ours, "pytyche", theirs)
    for scenario in others:
        yield Row(describe_scenario(scenario), time_fit([sys.executable], OUR_SCRIPT, scenario))


def run_accuracy():
    yield measure_coverage()
    yield compare_with_peer()
