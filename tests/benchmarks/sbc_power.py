"""SBC: false alarms and power

A cell says how many separate runs of 100 or 1,000 simulations failed. The default allows false
alarms in 1% of runs. The built-in models use Halloway's twelve outlets.
"""

from dataclasses import replace

import checks
import pymc_models as pmm
from pymc_models.examples import halloway
from tests.benchmarks import sbc_models
from tests.benchmarks.harness import Figures
from tests.checks.sbc import conjugate

TRUTH = "beta(12,88)"


def count_failed_runs(result, sims):
    starts = range(0, len(result.outcomes) - sims + 1, sims)
    runs = [replace(result, outcomes=result.outcomes[start : start + sims]) for start in starts]
    return f"{sum(not run.passed for run in runs)} of {len(runs)}" if runs else ""


def run_accuracy():
    yield measure_failures()
    yield measure_recalibration()


def measure_failures():
    mean_model, table = conjugate.build_mean_model, halloway.table()
    correct = {
        "Normal mean": checks.run_sbc(mean_model(), engine=conjugate.build_engine(), sims=10_000),
        "`beta(12,88)`": pmm.sbc(TRUTH, table, sims=30_000),
        "`pooled`": pmm.sbc("pooled", table, sims=1000),
        "Regression, NUTS": checks.run_sbc(sbc_models.build_regression_model(), sims=2000),
    }
    faulty = {
        name: checks.run_sbc(mean_model(), engine=engine, sims=3000)
        for name, engine in conjugate.FAULTY_ENGINES.items()
    }
    faulty |= {
        "Mean-field VI": checks.run_sbc(
            conjugate.build_line_model(), engine=conjugate.sample_mean_field, sims=3000
        ),
        "The centred funnel, NUTS": checks.run_sbc(sbc_models.build_schools_model(centred=True)),
        "Empirical Bayes": pmm.sbc("empirical", table, truth=TRUTH, sims=1000),
    }
    cases = {f"None: {name}": result for name, result in correct.items()} | faulty
    rows = [
        [name, count_failed_runs(result, 100), count_failed_runs(result, 1000)]
        for name, result in cases.items()
    ]
    return Figures("", ["Planted fault", "100 simulations", "1,000 simulations"], rows)


def measure_recalibration(sims=1000):
    table = halloway.table()
    remap = pmm.calibrate("empirical", table, truth=TRUTH)
    cases = {
        "Empirical Bayes": pmm.sbc("empirical", table, truth=TRUTH, sims=sims),
        "Empirical Bayes, calibrated": pmm.sbc(
            "empirical", table, truth=TRUTH, calibration=remap, sims=sims
        ),
    }
    levels = (0.5, 0.89)
    rows = [
        [name, *("{:.1%} ± {:.1%}".format(*run.tests[0].compute_coverage(x)) for x in levels)]
        for name, run in cases.items()
    ]
    note = (
        f"Coverage in {sims:,} worlds from `{TRUTH}`, after calibration on {remap.worlds:,} others."
    )
    return Figures("Calibration", ["Method", *(f"{x:.0%} intervals" for x in levels)], rows, note)
