"""Calibration of the multilevel models.

Every fit is by the `laplace` engine under the default prior, unless its row says otherwise.
Where a small spread with several outliers rivals a large spread with none, the engine may miss one
mode, which is the likely reason that two designs cover the spread 2 points too rarely.
"""

import logging

import numpy as np

import pymc_models as pmm
from checks.sampling.nuts import sample
from checks.sbc.ranks import compute_fractional_rank
from checks.sbc.study import LOG_LIKELIHOOD
from pymc_models.fitting.effects import find_changes
from pymc_models.inference.multilevel_nuts import MultilevelParameterization
from pymc_models.inference.solver import SolverOptions, compile_solver
from tests import sample_tables
from tests.benchmarks.harness import Figures

SIMULATION_COUNT, TREND_SIMULATION_COUNT, TABLE_COUNT = 1000, 200, 60
NUTS_DRAW_COUNT = 4000
RATES = {"region": "area", "covariates": ["size"]}
DESIGNS = {
    kind: (make(), options) for kind, (make, options) in sample_tables.STRUCTURES.items()
} | {
    "rates, 1 to 5 trials a group": (sample_tables.make_stores(trials=(1, 5)), RATES),
    "rates, 10 to 10,000,000 trials a group": (sample_tables.make_stores(trials=(10, 1e7)), RATES),
    "measurements, 2 in one group and 2,000 in the other": (
        sample_tables.make_parts(2, (2, 2000)),
        {"measurement": "weight"},
    ),
}
NUTS_DESIGNS = {
    "10 groups of 2 to 3,000 trials, 2 regions": (
        sample_tables.make_stores(10, 2, (2, 3000)),
        RATES,
    ),
    "150 groups of 5 to 400 trials, 12 regions": (
        sample_tables.make_stores(150, 12, seed=1),
        RATES,
    ),
    "1,000 groups of 2 to 5 trials, 500 regions": (
        sample_tables.make_stores(1000, 500, (2, 5)),
        RATES,
    ),
    "400 trials with a covariate, 8 groups": DESIGNS["trials, with a covariate of rows"],
}
STATIC_PRIOR = "pooled({})".format(
    ", ".join(f"{level}_spread=halfnormal(0.001)" for level in ("period", "trend", "cell"))
)
SCENARIOS = {
    "No store changes": ("pooled", {}),
    "The same, under a prior that says so": (STATIC_PRIOR, {}),
    "One drops 0.7 in log odds for the last 3 months": ("pooled", {"drop": 0.7}),
    "Each walks by 0.03 a month": ("pooled", {"walk": 0.03}),
    "Each walks by 0.1 a month": ("pooled", {"walk": 0.1}),
}


def format_coverage(ranks):
    return f"{np.mean(np.abs(ranks - 0.5) < 0.445):.1%}"


def run_sbc(kind, table, options):
    count = TREND_SIMULATION_COUNT if "period" in options else SIMULATION_COUNT
    result = pmm.sbc("pooled", table, sims=count, workers=1, **options)
    ranks = result.positions
    values = next(ranks[name] for name in ("rate", "effect", "mean") if name in ranks)
    coverage = map(format_coverage, (values, ranks["spread"], ranks[LOG_LIKELIHOOD]))
    return [kind, result.verdict, *coverage, sum(result.failure_counts.values())]


def run_scenario(name, prior, options):
    template = sample_tables.build_test_model(sample_tables.make_panel(), prior, period="month")
    solver, rng = (
        compile_solver(template, SolverOptions(for_simulation=True)),
        np.random.default_rng(0),
    )
    ranks, biases, change_counts = [], [], []
    for seed in range(TABLE_COUNT):
        table = sample_tables.make_panel(seed=seed, **options)
        model = template.with_observations({"successes": table.successes.to_numpy()})
        draws, truth = solver(model, rng).draws, table.true[table.month == 12].to_numpy()
        ranks.append(compute_fractional_rank(truth, draws["rate"], rng))
        biases.append(draws["rate"][:, 0].mean() / truth[0] - 1)
        named = [change.group for change in find_changes(model, draws, 0.89)[0]]
        change_counts.append(["s0" in named, len(set(named) - {"s0"}) / 11])
    first, others = np.split(np.array(ranks), [1], axis=1)
    named_first, named_others = (f"{share:.1%}" for share in np.mean(change_counts, axis=0))
    bias = f"{np.mean(biases):+.1%}"
    return [name, bias, format_coverage(first), named_first, format_coverage(others), named_others]


def compare_with_nuts(name, table, options):
    fit, rng = pmm.fit(table, **options), np.random.default_rng(0)
    form = MultilevelParameterization(fit.model)
    chains = sample(form.build(), draws=NUTS_DRAW_COUNT).draws
    draws = {name: chains[name] for name in form.variable_names}
    repeat_count = 4 if fit.model.design.is_conjugate else 1  # of each group's conjugate draw
    values = np.concatenate(
        [form.sample_group_values(draws, rng)["rate"].astype("f4") for _ in range(repeat_count)], 1
    )

    def summarize(values):
        bounds = np.quantile(values, [0.055, 0.945], axis=(0, 1))
        return np.array([values.mean(axis=(0, 1), dtype=float), *bounds])

    expected, row = summarize(values), [name]
    for actual in [fit.posterior.mean, *fit.bounds], summarize(values[:2]):
        errors = np.abs(actual - expected) / (expected[2] - expected[1])
        row += [f"{np.sqrt(np.mean(errors**2)):.1%}", f"{errors.max():.1%}"]
        if len(row) == 3:
            row.append("met" if errors.max() <= 0.02 else "**missed**")
    return row


def run():
    logging.disable(logging.INFO)
    yield Figures(
        "Errors against NUTS",
        ["Design", "RMS", "Largest", "Target: 2%", "NUTS's own: RMS", "Largest"],
        [compare_with_nuts(name, *design) for name, design in NUTS_DESIGNS.items()],
        "Of every group's mean and 89% bounds, as shares of the interval's width. They include the "
        f"error of NUTS's 4 chains of {NUTS_DRAW_COUNT:,} draws, estimated from two of the chains.",
    )
    yield Figures(
        "Groups that change",
        ["Scenario", "First store: bias", "Coverage", "Named", "Other stores: coverage", "Named"],
        [run_scenario(name, *scenario) for name, scenario in SCENARIOS.items()],
        f"{TABLE_COUNT} tables of 12 stores in 12 months, with 1,000 trials at about 10%. Coverage "
        "is that of the latest rate by its 89% interval. Named means reported as having changed. "
        "Where no store changes at all, the true spreads over time are zero, the edge of their "
        "prior, so the intervals are conservative.",
    )
    yield Figures(
        "SBC, and how often 89% intervals hold the truth",
        ["Design", "Verdict", "Groups", "Spread", "Log likelihood", "Failed or unconverged"],
        [run_sbc(kind, *design) for kind, design in DESIGNS.items()],
        f"{SIMULATION_COUNT:,} simulations of each, or {TREND_SIMULATION_COUNT} by month, so a "
        "coverage has a standard error of at most 1 point, or 2.2.",
    )
