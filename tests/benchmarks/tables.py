"""Reading tables

Each job is a whole process, from a file to labels and checked numbers. The peer is pandas, with the
faster of its parsers and only the columns needed. It checks nothing.
"""

import numpy as np
import polars as pl

from tests.benchmarks.harness import Row, time_script

OUR_SCRIPT = """
import sys
from pymc_models.tables.reading import read_table
file, label, kind, *values = sys.argv[1:]
table = read_table(file).drop_totals(label, values)
table.read_factor(label), [getattr(table, f"read_{kind}")(name) for name in values]
"""
PANDAS_SCRIPT = """
import sys, pandas as pd
engine, file, label, _, *values = sys.argv[1:]
columns = dict(usecols=[label, *values], dtype={label: str})
if file.endswith("xlsx"):
    frame = pd.read_excel(file, **columns)
else:
    frame = pd.read_csv(file, engine=engine, **columns)
frame[label].factorize(), [frame[name].to_numpy(float) for name in values]
"""


def simulate_groups(row_count, rng):
    trials = rng.integers(1, 5000, row_count)
    frame = pl.DataFrame({"successes": rng.binomial(trials, 0.1), "trials": trials})
    return frame.select(pl.format("outlet {}", pl.int_range(row_count)).alias("group"), pl.all())


def simulate_visitors(row_count, rng):
    return pl.DataFrame(
        {
            "visitor": rng.permutation(row_count),
            "arm": pl.Series(["control", "free delivery", "voucher"]).gather(
                rng.integers(0, 3, row_count)
            ),
            "device": pl.Series(["phone", "tablet", "desktop"]).gather(
                rng.integers(0, 3, row_count)
            ),
            "age": rng.integers(18, 90, row_count),
            "spend": (rng.lognormal(3.5, 1, row_count) * (rng.random(row_count) < 0.1)).round(2),
        }
    )


def compare_with_pandas(job, *args, most_mib=None, engines=("c", "pyarrow"), **options):
    ours = time_script(OUR_SCRIPT, *args, **options)
    theirs = min(time_script(PANDAS_SCRIPT, engine, *args, **options) for engine in engines)
    return Row(job, ours, "pandas", theirs, None, most_mib)


def run():
    rng = np.random.default_rng(0)
    counts = ("group", "counts", "successes", "trials")
    simulate_groups(12, rng).write_csv("small.csv")
    yield compare_with_pandas("12 groups, CSV", "small.csv", *counts)
    simulate_groups(50_000, rng).write_excel("book.xlsx")
    yield compare_with_pandas(
        "50,000 groups, xlsx", "book.xlsx", *counts, engines=["openpyxl"], repeats=1, warm=False
    )
    simulate_groups(1_000_000, rng).write_csv("large.csv")
    yield compare_with_pandas("1,000,000 groups, CSV", "large.csv", *counts, most_mib=1024)
    simulate_groups(1_000_000, rng).write_csv("quoted.csv", quote_style="always")
    yield compare_with_pandas("The same, quoted", "quoted.csv", *counts, repeats=1)
    simulate_visitors(10_000_000, rng).write_csv("visitors.csv")
    spend = ("visitors.csv", "arm", "numbers", "spend")
    yield compare_with_pandas(
        "10,000,000 visitors, CSV", *spend, most_mib=2048, repeats=1, warm=False
    )
