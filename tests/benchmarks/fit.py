"""Pooled fits

Ours is `pmm.fit(table).summary()` from a pandas DataFrame, with the gate, the conflict test and
the quadrature's check of itself. It fits the default, with outliers and a size trend, unless
the job says "light". The peer is the best plain PyMC form of the simpler, light model: the
groups are integrated out, a warm `pm.sample` draws 4 chains of 1,000, and NumPy then draws and
summarises the groups. Tables are simulated, with sizes from 10 to 1,000, and each timed call of
ours gets a table that it has not seen.

Accuracy
--------
The light model against `pm.sample`, on the [timed tables](speed.md#pooled-fits).
"""

import inspect
import logging

import numpy as np
import nutpie
import pandas as pd

import pymc_models as pmm
from tests.benchmarks import fit_peer
from tests.benchmarks.harness import Figures, Row, time_call, time_command, time_script

LIGHT = "pooled(tails=light, size_trend=false)"
PLAUSIBLE = {"rates": (0.03, 0.3), "events": (0.03, 0.3), "estimates": (-0.5, 0.5)}


def make_table(family, groups, seed, spread=0.4):
    rng = np.random.default_rng([seed, groups])
    size = np.exp(rng.uniform(np.log(10), np.log(1000), groups))
    effect = rng.normal(0, spread, groups)
    if family == "rates":
        trials = size.astype(int)
        columns = {
            "successes": rng.binomial(trials, 1 / (1 + 7 / np.exp(effect))),
            "trials": trials,
        }
    elif family == "events":
        columns = {"events": rng.poisson(0.12 * np.exp(effect) * size), "exposure": size}
    else:
        columns = {"estimate": rng.normal(effect / 2, 2 / size**0.5), "se": 2 / size**0.5}
    return pd.DataFrame({"group": [f"g{i}" for i in range(groups)], **columns})


def time_fit(family, groups, repeats, prior="pooled", **world):
    """Timed on fresh tables, of which the last is the peer's."""
    tables = [make_table(family, groups, seed, **world) for seed in range(repeats + 1)]
    return time_call(
        lambda: pmm.fit(tables.pop(), prior=prior, plausible=PLAUSIBLE[family]).summary(),
        repeats=repeats,
    )


def build_peer(family, groups, **world):
    data = make_table(family, groups, 0, **world)
    prior = pmm.fit(data, plausible=PLAUSIBLE[family]).prior
    return data, fit_peer.build_model(data, prior.centre.to_pymc, prior.spread.to_pymc)


def run():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    gaps = []
    cases = [(family, groups, 0.4) for family in PLAUSIBLE for groups in (12, 10_000)]
    for family, groups, spread in [*cases, ("rates", 200, 0.4), ("rates", 10_000, 0.0)]:
        job = f"{family}, {groups:,} {'groups' if spread else 'identical groups'}"
        data, model = build_peer(family, groups, spread=spread)
        default, exact = (
            time_fit(family, groups, 41 if groups < 1000 else 5, prior, spread=spread)
            for prior in ("pooled", LIGHT)
        )
        sampled = time_call(
            lambda d=data, m=model: fit_peer.sample_posterior(d, m),
            repeats=3 if groups < 1000 else 1,
        )
        yield Row(job, default, "`pm.sample`", sampled, target=40)
        if family == "rates" and spread and groups != 200:
            yield Row(f"{job}, light", exact, "`pm.sample`", sampled, target=100)
        gap = (exact.value[["mean", "lower", "upper"]].to_numpy() - sampled.value).T
        gaps.append(
            [job, f"{np.abs(gap / (exact.value.upper - exact.value.lower).values).max():.1%}"]
        )
        if (family, groups) == ("rates", 12):
            yield time_precompiled(f"{job}, light", exact, data, model)
    for groups in 100_000, 1_000_000, 5_000_000:
        timing = time_fit("rates", groups, 1)
        yield Row(f"rates, {groups:,} groups", timing, most_mib=1024 * max(groups // 10**6, 1))
    yield from time_processes()
    note = "The largest gap in any mean or bound, as a share of that group's interval."
    yield Figures("Agreement with the peer", ["Job", "Largest gap"], gaps, note)


def time_precompiled(job, exact, data, model):
    compiled = nutpie.compile_pymc_model(model)

    def sample():
        tree = nutpie.sample(compiled, chains=4, draws=1000, seed=0, progress_bar=False)
        return fit_peer.summarize_groups(data, tree)

    return Row(job, exact, "nutpie, precompiled", time_call(sample, repeats=11), target=8)


def time_processes():
    for groups in 12, 1_000_000:
        make_table("rates", groups, 0).to_csv(file := f"{groups}.csv", index=False)
        process = time_command(
            "fit", file, "--plausible", 0.03, 0.3, repeats=7 if groups == 12 else 3
        )
        job = f"`pymc-models fit`, whole process, {groups:,} groups"
        if groups > 12:
            yield Row(job, process, most_mib=1024)
        else:
            theirs = time_script(inspect.getsource(fit_peer), file)
            yield Row(job, process, "a PyMC script", theirs, target=8, most_mib=theirs.mib / 2)
