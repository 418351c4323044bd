"""Simulation-based calibration

Each job is 1,000 simulations, from model to verdict, with a warm compilation cache. The peer
is simuk, extrapolated from 1 and 3 simulations. Both run at their defaults, on every core.
"""

import logging

import simuk

import checks
import pymc_models as pmm
from pymc_models.examples import halloway
from tests.benchmarks import sbc_models
from tests.benchmarks.harness import Row, Timing, time_call

SIMS = 1000
MODELS = {
    "Linear regression, 30 rows": sbc_models.build_regression_model,
    "Logistic regression, 100 rows by 4": sbc_models.build_logistic_model,
    "Eight schools, non-centred": sbc_models.build_schools_model,
    "Negative binomial trend, 40 rows": sbc_models.build_count_model,
}
SIMUK_DRAW_COUNT = 2000  # two chains, the fewest that `pm.sample` runs


def time_once(call):
    return time_call(call, repeats=1, warm=False)


def time_simuk(model):
    def simulate(sims):
        simuk.SBC(model, num_simulations=sims, seed=0, progress_bar=False).run_simulations()

    one, three = time_call(lambda: simulate(1), repeats=1), time_once(lambda: simulate(3))
    return Timing(one.seconds + (SIMS - 1) * (three.seconds - one.seconds) / 2)


def get_verdict(run):
    """Read the text too, so that the timing includes the uniformity tests."""
    return run.text and run.verdict


def run():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for job, build in MODELS.items():
        checks.run_sbc(build(), sims=2)
        ours = time_once(lambda b=build: get_verdict(checks.run_sbc(b())))
        yield Row(job, ours, "simuk", theirs := time_simuk(build()), target=200)
    ours = time_once(lambda: checks.run_sbc(build(), draws=SIMUK_DRAW_COUNT, sims=SIMS // 5).text)
    yield Row("The last at simuk's 2,000 draws, scaled", ours.scaled(5), "simuk", theirs, None)

    table, prior = halloway.table(), "pooled(tails=light, size_trend=false)"
    theirs = time_simuk(pmm.fit(table, prior=prior).to_pymc())
    for job, each in {"`pooled`, light tails": prior, "`pooled`, the default": "pooled"}.items():
        ours = time_once(lambda p=each: get_verdict(pmm.sbc(p, table)))
        yield Row(f"{job}, 12 groups", ours, "simuk, light tails", theirs, target=2000)
