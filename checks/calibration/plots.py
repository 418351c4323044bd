"""Plots of empirical against nominal coverage."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from checks.arrays import Floats
from checks.display.figures import BLUE, GREY, ORANGE, create_figure
from checks.display.formatting import format_number


class CoverageRow(Protocol):
    """Coverage at one nominal level, before and after recalibration."""

    @property
    def spread(self) -> tuple[float, float] | None: ...
    @property
    def nominal(self) -> float: ...
    @property
    def before(self) -> float: ...
    @property
    def after(self) -> float: ...
    @property
    def error(self) -> float: ...


def plot_calibration(coverage: Sequence[CoverageRow], level: float) -> Figure:
    """Coverage before and after a remap, by nominal level and by true spread."""
    overall_rows = [row for row in coverage if row.spread is None]
    spread_rows = [(row.spread, row) for row in coverage if row.spread]
    figure, grid = create_figure(
        1, 1 + bool(spread_rows), (9 if spread_rows else 5, 3.8), squeeze=False, sharey=True
    )
    levels = [row.nominal for row in overall_rows]
    level_axes = grid[0, 0]
    level_axes.plot(levels, levels, color=GREY, ls="--", lw=1, label="as claimed")
    _draw_before_and_after(level_axes, levels, overall_rows)
    level_axes.set(xlabel="Nominal coverage", ylabel="Actual coverage", xticks=levels)
    level_axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    level_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    level_axes.legend(frameon=False)
    if spread_rows:
        spread_axes = grid[0, 1]
        spread_axes.axhline(level, color=GREY, ls="--", lw=1)
        _draw_before_and_after(
            spread_axes, range(len(spread_rows)), [row for _, row in spread_rows]
        )
        names = [
            f"{format_number(low, 2)} to\n{format_number(high, 2)}"
            for (low, high), _ in spread_rows
        ]
        spread_axes.set_xticks(range(len(spread_rows)), names)
        spread_axes.set(
            xlabel=f"True spread ({level:.0%} intervals)", xlim=(-0.4, len(spread_rows) - 0.6)
        )
    return figure


def _draw_before_and_after(axes: Any, x: Sequence[float], rows: Sequence[CoverageRow]) -> None:
    axes.plot(x, [row.before for row in rows], "s-", color=ORANGE, label="before")
    errors = [row.error for row in rows]
    axes.errorbar(x, [row.after for row in rows], errors, fmt="o-", color=BLUE, label="after")


def plot_track_record(nominal: Floats, actual: Floats, lower: Floats, upper: Floats) -> Figure:
    """Empirical coverage of past intervals, with confidence bounds, against nominal coverage."""
    figure, axes = create_figure(size=(5, 4.5))
    axes.plot([0, 1], [0, 1], color=GREY, ls="--", lw=1, label="as claimed")
    error_bars = np.abs([actual - lower, upper - actual])
    axes.errorbar(nominal, actual, error_bars, fmt="o", color=BLUE, clip_on=False, label="achieved")
    axes.set(xlabel="Nominal coverage", ylabel="Actual coverage", xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper left")
    return figure
