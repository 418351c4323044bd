"""Plots of the tested ECDFs with their bands, and of estimates against true values."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from checks.arrays import Floats
from checks.display.figures import BLUE, GREY, RED, create_figure, escape_label
from checks.errors import InputError
from checks.sbc.bands import LEVELS, compute_ecdf_counts
from checks.sbc.recovery import ParameterRecovery
from checks.sbc.text import format_contraction, format_reading
from checks.sbc.uniformity_tests import UniformityTest, fold_ranks

MAX_PANEL_COUNT = 12
MAX_CURVE_COUNT = 30
MAX_POINT_COUNT = 2000


def plot_ranks(tests: Sequence[UniformityTest]) -> Figure:
    """Rank ECDF minus the uniform CDF. Positive values mean that the posterior is biased up."""
    figure, panels = _create_panels(sorted(tests, key=lambda test: test.passed), "faults first")
    for axes, test in panels:
        _draw_ecdfs(axes, test, test.ranks, baseline=LEVELS)
    figure.supxlabel("Share of the posterior below the truth (grey: what chance allows)", size=10)
    figure.supylabel("Rank ECDF less the uniform", size=10)
    return figure


def plot_coverage(tests: Sequence[UniformityTest]) -> Figure:
    """Empirical against nominal coverage. A curve below the diagonal means undercoverage."""
    figure, panels = _create_panels(sorted(tests, key=lambda test: test.passed), "faults first")
    for axes, test in panels:
        _draw_ecdfs(axes, test, fold_ranks(test.ranks), baseline=np.zeros_like(LEVELS))
        axes.set_ylim(0, 1)
    figure.supxlabel("Nominal coverage (grey: what chance allows)", size=10)
    figure.supylabel("Actual coverage", size=10)
    return figure


def plot_recovery(recoveries: Sequence[ParameterRecovery]) -> Figure:
    """Posterior means against true values. A horizontal cloud means uninformative data."""
    ordered = sorted(recoveries, key=lambda recovery: recovery.contraction)
    figure, panels = _create_panels(ordered, "lowest contraction first")
    for axes, recovery in panels:
        indices = np.flatnonzero(np.isfinite(recovery.truth) & np.isfinite(recovery.mean))
        indices = np.random.default_rng(0).permutation(indices)[:MAX_POINT_COUNT]
        truth, mean = recovery.truth.flat[indices], recovery.mean.flat[indices]
        lower, median, upper = np.quantile(truth, [0.01, 0.5, 0.99])
        if lower > 0 and upper > 10 * median:  # a heavy right tail
            axes.set(xscale="log", yscale="log")
        elif upper > lower:
            limits = (lower - 0.15 * (upper - lower), upper + 0.15 * (upper - lower))
            axes.set(xlim=limits, ylim=limits)
        axes.scatter(truth, mean, 6, BLUE, alpha=min(0.2 + 50 / len(truth), 1), lw=0)
        axes.plot(*[[truth.min(), truth.max()]] * 2, color=GREY, lw=0.8)
        name = _format_panel_name(recovery.name, recovery.truth.shape[1])
        axes.set_title(f"{name}\ncontraction {format_contraction(recovery.contraction)}", size=10)
    figure.supxlabel("True value (grey: a perfect estimate)", size=10)
    figure.supylabel("Posterior mean", size=10)
    return figure


def _create_panels[T](
    variables: Sequence[T], ordering: str
) -> tuple[Figure, Iterator[tuple[Any, T]]]:
    """A figure with one axes for each of the first `MAX_PANEL_COUNT` variables."""
    if not variables:
        raise InputError("No simulation produced the values, so there is nothing to plot.")
    panel_count = min(len(variables), MAX_PANEL_COUNT)
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    size = (max(3.3 * column_count + 0.4, 5.5), 2.6 * row_count + 0.6)
    figure, grid = create_figure(row_count, column_count, size, squeeze=False)
    for unused_axes in grid.flat[panel_count:]:
        unused_axes.remove()
    if panel_count < len(variables):
        figure.suptitle(f"{panel_count} of {len(variables)} variables, {ordering}", size=10)
    return figure, zip(grid.flat, variables[:panel_count], strict=False)


def _draw_ecdfs(axes: Any, test: UniformityTest, values: Floats, baseline: Floats) -> None:
    size, lower, upper = test.band
    counts = compute_ecdf_counts(values)
    rejected = test.band.is_violated_by(counts)
    axes.fill_between(
        LEVELS, lower / size - baseline, upper / size - baseline, color=GREY, alpha=0.2, lw=0
    )
    axes.plot(LEVELS, LEVELS - baseline, color=GREY, lw=0.8)
    style = {"lw": 1.6} if len(counts) == 1 else {"lw": 0.8, "alpha": 0.6}
    for element in np.argsort(~rejected, kind="stable")[:MAX_CURVE_COUNT]:
        color = RED if rejected[element] else BLUE
        axes.plot(LEVELS, counts[element] / size - baseline, color=color, **style)
    title = f"{_format_panel_name(test.name, len(counts))}\n{format_reading(test)}"
    axes.set_title(title, size=10, color="black" if test.passed else RED)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _format_panel_name(name: str, element_count: int) -> str:
    return escape_label(name, 20) + (f" ({element_count:,})" if element_count > 1 else "")
