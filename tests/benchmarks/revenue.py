"""Revenue a visitor.

One visitor in twenty buys. Orders are log-normal, as the peer's `DeltaLognormalDataTest` assumes.
It gets its rows from pandas, and uses 20,000 draws. Ours adds lifts, checks and the text. A whole
process on a small file is nearly all imports.
"""

import numpy as np

import pymc_models as pmm
from tests.benchmarks.harness import Row, time_call, time_command, time_script
from tests.benchmarks.shops import SPENDS, simulate_shop

PEER = """
from bayesian_testing.experiments import DeltaLognormalDataTest

def evaluate(frame):
    test = DeltaLognormalDataTest()
    for arm, spend in frame.groupby("arm")["spend"]:
        test.add_variant_data(arm, spend.tolist())
    return test.evaluate()
"""
FROM_FILE = (
    PEER + "import sys, pandas as pd; print(evaluate(pd.read_csv(sys.argv[1], engine='pyarrow')))"
)


def run():
    rng, peer = np.random.default_rng(0), {}
    exec(PEER, peer)
    for rows in (20_000, 200_000, 10_000_000):
        table = simulate_shop(rng, rows // 2, 0.05, SPENDS["log-normal, sd 1"][0])
        table.write_csv("visitors.csv", float_precision=2)
        repeats = 1 if rows > 1e6 else 3
        if rows < 1e6:
            frame = table.to_pandas()
            ours = time_call(
                lambda frame=frame: pmm.decide(frame, revenue="spend").text, repeats=21
            )
            theirs = time_call(lambda frame=frame: peer["evaluate"](frame), repeats=21)
            yield Row(f"Decide on {rows:,} visitors, in Python", ours, "bayesian-testing", theirs)
        args = "visitors.csv", "--revenue", "spend"
        ours = time_command("decide", *args, repeats=repeats)
        theirs = time_script(FROM_FILE, "visitors.csv", repeats=repeats)
        job = f"Decide on {rows:,} visitors, whole process"
        yield Row(job, ours, "bayesian-testing", theirs, most_mib=2048)
    ours = time_command("decide", *args, "--threshold", 0.001, repeats=1)
    yield Row("The same, with a threshold and its replays", ours, most_mib=2048)
    yield Row("The same, fitted with pooling", time_command("fit", *args, repeats=1), most_mib=2048)
    groups = simulate_shop(
        rng, 1000, 0.05, SPENDS["log-normal, sd 1"][0], [f"g{i}" for i in range(1000)]
    )
    ours = time_call(lambda: pmm.fit(groups, revenue="spend").text, repeats=1)
    yield Row("Fit 1,000 groups of 1,000 visitors, in Python", ours)
