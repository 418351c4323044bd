"""Regions, covariates, periods and measurements.

Each time is that of a whole call, from the table to the summary. Ours is full Bayes under
the default prior. The longest calls are timed once, and the others by the median of a few.

- **Bambi** runs four chains of 1,000 draws through nutpie, with a warm cache.
- **lme4, glmmTMB and gpboost** give maximum-likelihood spreads, with normal effects and independent
  periods. They run only if `Rscript` with those packages, or `gpboost`, is installed.
- **NUTS** is `engine="nuts"` under `pooled(tails=light)`, the method and model of release 0.1.0.
"""

import importlib.util
import logging
import shutil
import subprocess
import warnings
from functools import partial

import numpy as np

import pymc_models as pmm
from tests.benchmarks.harness import Row, Timing, time_call, time_command
from tests.sample_tables import (
    PATIENT_OPTIONS,
    format_options,
    make_panel,
    make_parts,
    make_patients,
    make_stores,
)

RATES = {"region": "area", "covariates": ["size"]}
LIGHT = "pooled(tails=light)"
SIMULATION_COUNT = 30
R_SCRIPT = """
suppressMessages(library({package})); table <- read.csv("peer.csv")
formula <- cbind(successes, trials - successes) ~ {terms}
run <- function(rows) system.time({function}(formula, rows, family = binomial))[[3]]
invisible(suppressWarnings(run(head(table, 200)))); first <- run(table)
cat(if (first > 2) first else median(c(first, run(table), run(table))))
"""


def time_calls(call, repeats=1):
    return Timing(time_call(call, repeats=repeats, warm=False).seconds)


def time_fit(table, repeats=1, **options):
    return time_calls(lambda: pmm.fit(table, **options).summary(), repeats)


def time_bambi(table):
    import bambi as bmb

    def fit():
        model = bmb.Model("p(successes, trials) ~ size + (1|area)", table, family="beta_binomial")
        model.fit(chains=4, random_seed=0, progressbar=False, inference_method="nutpie")

    return time_calls(fit, repeats=3)


def time_r(package, table, terms):
    if not shutil.which("Rscript"):
        return None
    table.to_csv("peer.csv", index=False)
    function = "glmer" if package == "lme4" else package
    code = R_SCRIPT.format(package=package, function=function, terms=terms)
    run = subprocess.run(["Rscript", "-e", code], capture_output=True, text=True, check=True)
    return Timing(float(run.stdout))


def time_gpboost(table):
    if not importlib.util.find_spec("gpboost"):
        return None
    import gpboost

    def fit():
        model = gpboost.GPModel(
            group_data=table.hospital.to_numpy(),
            likelihood="bernoulli_logit",
            matrix_inversion_method="cholesky",
        )
        columns = table[PATIENT_OPTIONS["covariates"]].assign(intercept=1.0)
        model.fit(y=table.died.to_numpy(float), X=columns)

    return time_calls(fit, repeats=3)


def run():
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", category=FutureWarning, module="bambi")
    job, stores = "150 groups, 12 regions, a covariate", make_stores(150, 12, seed=1)
    yield Row(job, time_fit(stores, 5, **RATES), "Bambi", time_bambi(stores), 50)
    stores.to_csv("stores.csv", index=False)
    whole = time_command("fit", "stores.csv", *format_options(RATES))
    yield Row(
        "The same, whole command", whole, "a plain fit", time_command("fit", "stores.csv"), 0.5
    )

    def time_sbc(prior, engine, count):
        options = {**RATES, "sims": count, "workers": 1, "engine": engine}
        return time_calls(partial(pmm.sbc, prior, stores, **options)).seconds

    time_sbc(LIGHT, "nuts", 10)  # fills the compile cache
    short, long = (time_sbc(LIGHT, "nuts", count) for count in (10, 10 + SIMULATION_COUNT))
    sampled = Timing(short + (long - short) * 990 / SIMULATION_COUNT)
    own = Timing(time_sbc("pooled", "auto", SIMULATION_COUNT)).scaled(1000 / SIMULATION_COUNT)
    note = f"both are extrapolated from {SIMULATION_COUNT} simulations"
    yield Row("The same, 1,000 SBC simulations", own, "NUTS", sampled, 30, note=note)

    table = make_stores(2000, 50, seed=2).assign(age=np.random.default_rng(0).normal(size=2000))
    own = time_fit(table, 3, region="area", covariates=["size", "age"])
    for package in "lme4", "glmmTMB":
        peer = time_r(package, table, "size + age + (1|area) + (1|store)")
        yield Row("2,000 groups, 50 regions, 2 covariates", own, package, peer, 2)

    table = make_panel(500, 24, trials=200, walk=0.03, drop=0.7)
    peer = time_r("glmmTMB", table, "(1|month) + (1|store) + (1|store:month)")
    yield Row("500 groups in 24 periods", time_fit(table, period="month"), "glmmTMB", peer, 1)

    table = make_patients(600, 200_000)
    own = time_fit(table, 3, **PATIENT_OPTIONS)
    yield Row("200,000 patients, 600 hospitals", own, "gpboost", time_gpboost(table), 0.33)
    own = time_fit(make_patients(600, 5_000_000), **PATIENT_OPTIONS)
    yield Row("5,000,000 patients, 600 hospitals", own)

    parts = make_parts(40, (100, 100)).assign(age=np.random.default_rng(0).normal(size=4000))
    for job, table, options in (
        ("4,000 measurements, a covariate", parts, {"measurement": "weight"}),
        ("64,000 rows in 2 arms, a covariate", make_patients(2, 64_000), {"outcome": "died"}),
    ):
        own = time_fit(table, 3, **options, covariates="age")
        sampled = time_fit(table, **options, covariates="age", prior=LIGHT, engine="nuts")
        yield Row(job, own, "NUTS", sampled, 30)
