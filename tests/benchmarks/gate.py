"""The gate

The peer is a warm `pm.sample_prior_predictive` of 4,000 draws. Each verdict on a built-in prior is
for a new range, so none comes from a cache.

Accuracy
--------
False alarms, on 600 data sets a row drawn from the prior being judged. The target is 5% at most.
"""

import itertools
import logging
import operator
from functools import partial

import numpy as np
import pymc as pm

from checks.gate import models
from checks.gate.expectations import Expect
from checks.gate.policy import POLICY
from checks.gate.repair import repair_priors
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.gate.api import vet
from pymc_models.gate.conflict import check_prior_data_conflict
from pymc_models.gate.history import sample_group_parameters
from pymc_models.gate.references import References
from pymc_models.priors.parsing import parse_prior
from tests.benchmarks.harness import Figures, Row, time_call, time_command, time_script
from tests.checks.corpus import CORPUS
from tests.gate.helpers import build_pymc_model

SIZES = np.geomspace(18, 900, 12).round()
PEER = "PyMC"
SCRIPT = """
import pymc as pm
with pm.Model():
    pm.Beta("rate", 12, 88)
    rate = pm.sample_prior_predictive(4000, random_seed=0).prior["rate"]
print(float(((rate > 0.03) & (rate < 0.23)).mean()))
"""


def estimate_mass_by_sampling(model, var, low, high):
    tree = pm.sample_prior_predictive(4000, model, var_names=[var], random_seed=0)
    group = "prior_predictive" if model[var] in model.observed_RVs else "prior"
    values = tree[group][var].to_numpy()
    return ((low <= values) & (values <= high)).mean(axis=(0, 1)).min()


def run():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    yield from benchmark_built_in_priors()
    yield from benchmark_pymc_models()
    ours = time_command("vet", "beta(12,88)", "--plausible", 0.03, 0.23)
    yield Row(
        "`pymc-models vet`, whole process", ours, "a PyMC script", time_script(SCRIPT, repeats=1)
    )
    yield benchmark_corpus()


def run_accuracy():
    yield measure_false_alarms()


def benchmark_built_in_priors():
    data = Rates(np.random.default_rng(0).binomial(SIZES.astype(int), 0.12), SIZES)
    highs = itertools.count(0.23, 1e-5)
    for prior in "beta(12,88)", "pooled":
        model = build_pymc_model(parse_prior(prior), data)
        ours = time_call(lambda p=prior: vet(p, plausible=(0.03, next(highs))).verdict, repeats=51)
        theirs = time_call(
            lambda m=model: estimate_mass_by_sampling(m, "rate", 0.03, 0.23), repeats=3
        )
        yield Row(f"Judge `{prior}`", ours, PEER, theirs, target=100)
    spreads = (f"pooled(spread=halfnormal({1 + step / 1000}))" for step in itertools.count(1))
    ours = time_call(lambda: vet(next(spreads), plausible=(0.03, 0.23)).verdict, repeats=21)
    yield Row("Judge a new pooled prior", ours, PEER, theirs, target=100)


def build_regression(row_count, slope_sd=5.0):
    x = np.linspace(-2, 2, row_count)
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, pm.Data("slope_sd", slope_sd))
        mean = pm.Normal("intercept", 170, 10) + slope * x
        pm.Normal("height", mean, pm.HalfNormal("noise", 8), observed=np.full(row_count, 170.0))
    return model


def benchmark_pymc_models():
    for row_count, target in (25, 2), (2000, 5):
        model = build_regression(row_count)
        ours = time_call(lambda m=model: models.vet(m, plausible=(140, 200)))
        theirs = time_call(
            lambda m=model: estimate_mass_by_sampling(m, "height", 140, 200), repeats=3
        )
        yield Row(f"Judge a regression of {row_count:,} rows", ours, PEER, theirs, target=target)
    yield benchmark_sweep(build_regression(25))
    design = np.random.default_rng(0).normal(size=(8, 50_000))
    with pm.Model() as model:
        slopes = [pm.Normal(f"slope{i}", 0, 1000 if i == 5 else 1) for i in range(len(design))]
        mean = pm.Normal("intercept", 170, 10) + sum(map(operator.mul, slopes, design))
        pm.Normal("height", mean, pm.HalfNormal("noise", 8), observed=np.full(50_000, 170.0))
    expect = Expect("height", (5, 30), possible=(0, 200), stat="sd")
    ours = time_call(lambda: models.vet(model, expect), repeats=1, warm=False)
    yield Row("Reject 50,000 rows and 10 priors, with advice", ours, max_seconds=3)


def benchmark_corpus():
    rows = []
    for index, (name, case) in enumerate(CORPUS.items()):
        sensible, absurd, expectations = (
            *map(case.build, (case.sensible, case.absurd)),
            case.expectations,
        )
        passed = time_call(partial(models.vet, sensible, *expectations), repeats=1)
        rejected = time_call(partial(models.vet, absurd, *expectations), repeats=1, warm=False)
        repaired = time_call(partial(repair_priors, absurd, *expectations), repeats=1, warm=False)
        sample = partial(pm.sample_prior_predictive, 4000, sensible, random_seed=0)
        peer = None
        if index % 4 == 0 and not case.needs_mcmc and not sensible.potentials:
            peer = time_call(partial(sample, var_names=[e.var for e in expectations]), repeats=1)
        rows.append((name, passed, rejected, repaired, peer))

    def summarize(job, column, is_right):
        seconds = [row[column].seconds for row in rows]
        ratios = {row[0]: row[4].seconds / row[column].seconds for row in rows if row[4]}
        return [
            job,
            f"{sum(is_right(row[column].value) for row in rows)} of {len(rows)}",
            f"{np.median(seconds):.2g} s",
            f"{np.median(list(ratios.values())):.1f}x",
            f"{min(ratios.values()):.1f}x",
        ]

    return Figures(
        "The corpus",
        ["Job", "Right", "Median time", "Median ratio", "Lowest"],
        [
            summarize("Pass a sensible prior", 1, lambda verdict: verdict.verdict == "pass"),
            summarize("Reject an absurd prior, with advice", 2, lambda verdict: not verdict.passed),
            summarize("Repair it", 3, lambda repair: repair.verdict.verdict == "pass"),
        ],
        "Each model of `tests/checks/corpus.py` once, and the peer on every fourth.",
        page="speed",
    )


def benchmark_sweep(model):
    settings = np.geomspace(0.5, 500, 100)

    def sample_each_setting():
        for setting in settings[::20]:
            pm.set_data({"slope_sd": setting}, model)
            estimate_mass_by_sampling(model, "height", 140, 200)

    ours = time_call(
        lambda: models.sweep(model, {"slope_sd": settings}, plausible=(140, 200)), repeats=3
    )
    theirs = time_call(sample_each_setting, repeats=1, warm=False).scaled(20)
    return Row("Sweep 100 settings", ours, f"{PEER}, scaled from 5", theirs, target=10)


def measure_false_alarms(dataset_count=600):
    cases = [
        ("beta(12,88)", "12 groups", Rates(0 * SIZES, SIZES)),
        ("beta(12,88)", "1 group of 200", Rates(0, 200)),
        ("gamma(2,20)", "12 exposures", Events(0 * SIZES, SIZES)),
        ("normal(0,1)", "8 estimates", Estimates([0] * 8, np.linspace(0.2, 2, 8))),
        ("pooled(beta(2,14), halfnormal(0.5))", "12 groups", Rates(0 * SIZES, SIZES)),
    ]
    rng, rows = np.random.default_rng(0), []
    for text, description, design in cases:
        prior = parse_prior(text)
        drawn = [
            design.simulate(sample_group_parameters(prior, design, 1, rng)[0], rng)
            for _ in range(dataset_count)
        ]
        rejected = [
            not References(histories=(data,)).evaluate(prior, type(data), POLICY, seed).passed
            for seed, data in enumerate(drawn)
        ]
        conflicts = [check_prior_data_conflict(prior, data).found for data in drawn]
        rows.append(
            [f"`{text}`", description, f"{np.mean(rejected):.1%}", f"{np.mean(conflicts):.1%}"]
        )
    return Figures("", ["Prior", "Data", "Rejected by history", "Conflict"], rows)
