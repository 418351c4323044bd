"""Coverage when the model is wrong

Each cell is `pmm.sbc(prior, design, truth=…)` on 50 groups of 20 to 1,000 trials at 5%, or the
like: the coverage of 89% intervals over all groups, then over the
[unusual ones](../how-to/check-with-sbc.md#when-the-model-is-wrong). With 200 simulations (50 for
periods), the figure for a single unusual group is good to about 3 points (6).
"""

import numpy as np
import pandas as pd

import pymc_models as pmm
from pymc_models.validation.populations import POPULATIONS
from tests.benchmarks.harness import Figures


def list_designs():
    """Each name, prior, table and column options."""
    rng = np.random.default_rng(0)
    sizes = np.geomspace(20, 1000, 50).astype(int)
    groups = pd.DataFrame({"group": [f"g{index}" for index in range(50)]})
    rates = groups.assign(successes=np.round(0.05 * sizes), trials=sizes)
    yield "Rates, light model", "pooled(tails=light, size_trend=false)", rates, {}
    yield "Rates", "pooled", rates, {}
    yield "Events", "pooled", groups.assign(events=rates.successes, exposure=sizes), {}
    yield "Estimates", "pooled", groups.assign(estimate=0.0, se=sizes**-0.5), {}
    regions = rates.assign(region=[f"r{index % 5}" for index in range(50)])
    yield "Rates in 5 regions", "pooled", regions, {"region": "region"}
    months = rates.merge(pd.DataFrame({"month": range(1, 5)}), how="cross")
    yield "Rates over 4 periods", "pooled", months, {"period": "month"}
    rows = groups.loc[groups.index.repeat(sizes // 10)]
    measurements = rows.assign(value=rng.normal(50, 4, len(rows)))
    yield "Measurements", "pooled", measurements, {"measurement": "value"}
    rows = groups.loc[groups.index.repeat(sizes)]
    spend = (rng.random(len(rows)) < 0.05) * rng.lognormal(3, 0.7, len(rows))
    yield "Revenue", "pooled", rows.assign(spend=spend), {"revenue": "spend"}


def run():
    rows = []
    for name, prior, design, columns in list_designs():
        sims, cells = 50 if "period" in columns else 200, []
        for truth in POPULATIONS:
            result = pmm.sbc(prior, design, truth=truth, sims=sims, **columns)
            coverages = (test.compute_coverage(0.89)[0] for test in result.tests)
            cells.append("; ".join(f"{coverage:.0%}" for coverage in coverages))
        rows.append([name, *cells])
    yield Figures("All groups; unusual groups", ["Model", *POPULATIONS], rows)
