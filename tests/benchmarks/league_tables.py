"""League tables

Each job is a whole call, the fit included, beside a plain `fit(table).summary()`. At 200 groups it
should add at most twice the plain fit's time, a ratio of 0.33.
"""

from functools import partial

import pymc_models as pmm
from tests.benchmarks.harness import Row, time_call
from tests.sample_tables import make_stores


def run():
    for group_count in 200, 20_000:
        yield from time_jobs(group_count)


def time_jobs(group_count):
    table = make_stores(group_count, trials=(20, 2000))
    censored = table.assign(successes=table.successes.astype(str).mask(table.successes < 10, "<10"))
    fit, is_small = partial(pmm.fit, table), group_count == 200
    measure = partial(time_call, repeats=5 if is_small else 1, warm=is_small)
    jobs = {
        "Text and flags": lambda: fit().text,
        "Top 5": lambda: fit(top=5).summary(),
        "Save as .nc": lambda: pmm.save(fit(), "fit.nc"),
        "`load_fit`": lambda: pmm.load_fit("fit.nc").summary(),
    }
    plain = measure(lambda: fit().summary())
    for job, call in jobs.items():
        name = f"{job}, {group_count:,} groups"
        yield Row(name, measure(call), "plain", plain, 0.33 if is_small else None)
    if not is_small:
        timing = measure(lambda: pmm.fit(censored).summary())
        yield Row(f"{(table.successes < 10).sum():,} counts censored", timing, "plain", plain, None)
