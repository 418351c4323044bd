"""SBC of the model corpus

CPU time of 1,000 simulations in one process, scaled from 30, on every eighth model of
`tests/checks/corpus.py` that both sides can run. The peer is simuk, scaled from one simulation.
For 100 latent labels, the peer is `engine="steps"`, scaled likewise.
"""

import logging
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pymc as pm
import simuk

import checks
from checks.sbc.engines import DEFAULT_DRAW_COUNT
from checks.sbc.models import UserModelStudy
from checks.sbc.study import SimulationAborted
from tests.benchmarks.harness import Row, Timing
from tests.checks.corpus import CORPUS

SIMULATION_COUNT = 1000


def measure_cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def time_sbc(build_model, sims=30, engine="auto"):
    def prepare():
        study = UserModelStudy(build_model(), None, engine, {}, None, False, DEFAULT_DRAW_COUNT)
        simulate = study.prepare()
        run_simulations(simulate, [sims])  # the first one builds the remaining graphs
        return simulate

    prepare()
    start = time.process_time()
    simulate = prepare()
    setup_seconds = time.process_time() - start
    seconds = measure_cpu_seconds(lambda: run_simulations(simulate, range(sims)))
    return setup_seconds + seconds * SIMULATION_COUNT / sims


def run_simulations(simulate, seeds):
    for seed in seeds:
        with suppress(SimulationAborted), np.errstate(all="ignore"):
            simulate(np.random.default_rng(seed))


def time_simuk(build_model):
    def run_simulation():
        peer = simuk.SBC(build_model(), num_simulations=1, seed=0, progress_bar=False)
        peer.run_simulations()
        if not peer._simulations_complete:  # simuk logs an error instead of raising it
            raise RuntimeError("simuk completed no simulation")

    run_simulation()
    return SIMULATION_COUNT * measure_cpu_seconds(run_simulation)


def build_large_mixture():
    with pm.Model() as model:
        label = pm.Categorical("label", pm.Dirichlet("weights", [4, 4, 4]), shape=100)
        pm.Normal("y", pm.Normal("centres", [-4, 0, 4], 1)[label], 1, observed=np.zeros(100))
    return model


def compare_with_simuk(build_model):
    """Our time and simuk's, or None if either cannot run the model."""
    try:
        ours = Timing(time_sbc(build_model))
    except checks.InputError:
        return None
    with suppress(Exception):  # simuk fails in many ways
        return ours, Timing(time_simuk(build_model))


def run():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        cases = list(CORPUS.values())[::8]
        timings = (compare_with_simuk(partial(case.build, case.sensible)) for case in cases)
        rows = sorted(
            (Row("", ours, "simuk", theirs, 200) for ours, theirs in filter(None, timings)),
            key=lambda row: row.ratio,
        )
        yield rows[(len(rows) - 1) // 2]._replace(job=f"Median of {len(rows)} models")
        yield rows[0]._replace(job="The lowest ratio", target=None)
        ours = Timing(time_sbc(build_large_mixture))
        theirs = Timing(time_sbc(build_large_mixture, sims=1, engine="steps"))
        yield Row("100 latent labels", ours, "step methods", theirs, target=10)
