"""Plots of observations against their posterior predictive distributions."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import setp
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from checks.arrays import Floats
from checks.display.figures import BLUE, GREY, RED, SKY, create_figure, escape_label
from checks.errors import InputError
from checks.predictive.statistics import StatisticCheck

_MAX_LABELLED_COUNT = 30


def plot_predictions(
    labels: Sequence[str], observed: Floats, predicted: Floats, outliers: Sequence[int], noun: str
) -> Figure:
    """Observations on their intervals: labelled rows if few, else sorted by width or median.

    `predicted` has the rows lower, median and upper. `outliers` holds indices, the worst first.
    """
    lower, median, upper = predicted
    count = len(labels)
    interval_style = {"color": SKY, "alpha": 0.6, "label": "89% predictive interval"}
    if count <= _MAX_LABELLED_COUNT:
        figure, axes = create_figure(size=(7, 1.5 + 0.28 * count))
        x, y, marker_size = observed, np.arange(count, dtype=np.float64), 28.0
        axes.hlines(y, lower, upper, linewidth=6, **interval_style)
        axes.set_yticks(y, [escape_label(label) for label in labels])
        axes.set(ylim=(count - 0.4, -0.6), xlabel="Observed and predicted")
    else:
        figure, axes = create_figure()
        by_width = np.ptp(upper - lower) > np.ptp(median)
        ranks = np.argsort(np.argsort(lower - upper if by_width else median, kind="stable"))
        x, y, marker_size = ranks.astype(np.float64), observed, min(max(2000 / count, 1.5), 14)
        line_width = min(max(300 / count, 0.3), 4)
        axes.vlines(x, lower, upper, linewidth=line_width, rasterized=True, **interval_style)
        order = "from the least predictable to the most" if by_width else "by what is predicted"
        axes.set(xlabel=f"{count:,} {noun}s, {order}", ylabel="Observed and predicted")
        axes.set_xticks([])
        axes.set_ymargin(0.12)  # space for the annotation
    failed = np.isin(np.arange(count), outliers)
    axes.scatter(
        x[~failed], y[~failed], marker_size, BLUE, lw=0, label="observed", rasterized=count > 1000
    )
    if outliers:
        label = f"failed ({len(outliers):,})"
        axes.scatter(x[failed], y[failed], max(marker_size, 14), RED, marker="D", lw=0, label=label)
    if outliers and count > _MAX_LABELLED_COUNT:
        worst = outliers[0]
        is_right_half = x[worst] > count / 2
        axes.annotate(
            f"worst: {escape_label(labels[worst])}",
            (x[worst], y[worst]),
            (x[worst], 0.95),
            textcoords=axes.get_xaxis_transform(),
            arrowprops={"arrowstyle": "-", "color": GREY, "relpos": (is_right_half, 0)},
            ha="right" if is_right_half else "left",
        )
    for collection in axes.collections[1:]:
        collection.set_zorder(3)
    legend = figure.legend(loc="outside upper left", ncols=3, frameon=False)
    for handle in filter(None, legend.legend_handles):  # legible at any marker size
        setp(handle, **{"linewidth": 6} if isinstance(handle, Line2D) else {"sizes": [28]})
    return figure


def plot_statistics(checks: Sequence[StatisticCheck], failed_labels: Sequence[str]) -> Figure:
    """A histogram of each statistic over the replicates, with a line at its observed value."""
    if not checks:
        raise InputError("There is nothing to plot. Pass statistics, such as ['zeros', 'sd'].")
    column_count = min(len(checks), 3)
    row_count = math.ceil(len(checks) / column_count)
    size = (max(3.0 * column_count, 5), 2.2 * row_count + 0.5)
    figure, grid = create_figure(row_count, column_count, size, squeeze=False)
    for unused_axes in grid.flat[len(checks) :]:
        unused_axes.remove()
    for axes, check in zip(grid.flat, checks, strict=False):
        lower, upper = np.quantile(check.replicated, [0.002, 0.998], method="nearest")
        values = check.replicated[(lower <= check.replicated) & (check.replicated <= upper)]
        distinct = np.unique(values)
        if 1 < len(distinct) <= 40:  # one bar for each value of a discrete statistic
            width = 0.9 * np.diff(distinct).min()
            axes.bar(*np.unique(values, return_counts=True), width, color=SKY)
        else:
            axes.hist(values, 30, color=SKY)
        color = RED if check.label in failed_labels else BLUE
        axes.axvline(check.observed, color=color, lw=2)
        axes.set_title(escape_label(check.label, 24), size=10, color=color)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    figure.supxlabel("Replicates (bars) and observed value (line; red if not reproduced)", size=10)
    return figure
