"""Coverage of revenue a visitor.

Each row is 400 simulated tests in which one visitor in twenty buys, fitted at the defaults of
`decide`. A figure is the share of 89% intervals that held the truth; chance alone moves it by
about 1 point, and the lift's by 1.5. The lift is between identical arms. "Normal" is the usual
interval. "Bias" is measured against the sample mean, which is unbiased and shares its noise.
"""

import numpy as np

import pymc_models as pmm
from tests.benchmarks.harness import Figures
from tests.benchmarks.shops import SPENDS, simulate_shop

SIMS, CONVERSION, MIN_COVERAGE = 400, 0.05, 0.86
HEADER = ["Orders", "Revenue", "Spend", "Lift", "Normal", "Bias", "Target"]


def measure_coverage(name, buyers, arms="AB", prior="shared", sims=SIMS, price_ratio=1):
    """How often the intervals of revenue, spend, the lift and a plain Normal hold; and the bias.

    The last arm's orders are multiplied by `price_ratio`, and its estimates divided by it.
    """
    scales = np.append(np.ones(len(arms) - 1), price_ratio)
    (orders, spend), rng, scores = SPENDS[name], np.random.default_rng(buyers), []
    truth = CONVERSION * spend
    for _ in range(sims):
        table = simulate_shop(rng, round(buyers / CONVERSION), CONVERSION, orders, arms)
        scaled = table.with_columns(spend=table["spend"] * np.resize(scales, len(table)))
        fit = pmm.fit(scaled, revenue="spend", prior=prior)
        draws = fit.posterior.draws
        revenue, mean_order = draws["revenue"] / scales, draws["spend"] / scales
        rows = table["spend"].to_numpy().reshape(-1, len(arms))
        errors = revenue - truth, mean_order - spend, revenue[:, 1] - revenue[:, 0]
        covered = [np.mean(np.abs((error < 0).mean(axis=0) - 0.5) < 0.445) for error in errors]
        normal = np.abs(rows.mean(0) - truth) < 1.598 * rows.std(0, ddof=1) / np.sqrt(len(rows))
        bias = np.mean(fit.posterior.mean / scales - rows.mean(0)) / truth
        scores.append([*covered, normal.mean(), bias])
    return np.mean(scores, axis=0)


def build_rows(buyers, max_bias, **options):
    for name in SPENDS:
        figures = np.round(measure_coverage(name, buyers, **options), 2)
        is_met = figures[0] >= MIN_COVERAGE and abs(figures[-1]) <= max_bias
        yield [name, *(f"{x:z.0%}" for x in figures), "met" if is_met else "**missed**"]


def measure_fixed_price():
    table = {"arm": ["A", "B"] * 500, "spend": [49] * 50 + [0] * 950}
    return pmm.fit(table, revenue="spend").summary()["spend"].iloc[0]


def run_accuracy():
    note = "The targets are 86% coverage of revenue and a bias within 10%."
    yield Figures("Two arms of 10 buyers", HEADER, list(build_rows(10, 0.1)), note)
    note = (
        "Each arm is scored in its own unit, and the bias must be within 5%. At one price of 49, "
        f"mean spend is {measure_fixed_price():.2f}."
    )
    rows = list(build_rows(50, 0.05, price_ratio=100))
    yield Figures("50 buyers, at prices of 1 to 100", HEADER, rows, note)
    yield Figures("Two arms of 2,000 buyers", HEADER, list(build_rows(2000, 0.05)))
    many = build_rows(10, 0.1, arms="ABCDEFGHIJKLMNOPQRST", prior="pooled", sims=SIMS // 4)
    note = "At the defaults of `fit`, with 100 data sets a row."
    yield Figures("Twenty groups of 10 buyers", HEADER, list(many), note)
