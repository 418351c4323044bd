"""Plots of prior predictive distributions against their reference ranges."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from checks.arrays import Floats
from checks.display.figures import BLUE, GREEN, GREY, ORANGE, RED, create_figure, escape_label
from checks.gate.distributions import PredictiveDistribution
from checks.gate.rule import GRADES, UNBOUNDED, Bounds, Fault, Grade, PredictiveSummary

_COLOURS = {"pass": GREEN, "warn": ORANGE, "reject": RED}
_MAX_PANEL_COUNT = 4
_MAX_LABELLED_ROWS = 12


class JudgementView(Protocol):
    """The attributes of a judgement that are plotted."""

    @property
    def quantity(self) -> str: ...
    @property
    def predicted(self) -> PredictiveDistribution: ...
    @property
    def plausible(self) -> Bounds: ...
    @property
    def summary(self) -> PredictiveSummary: ...
    @property
    def faults(self) -> tuple[Fault, ...]: ...
    @property
    def history(self) -> Floats | None: ...
    @property
    def variable(self) -> str | None: ...
    @property
    def grade(self) -> Grade: ...
    @property
    def severity(self) -> tuple[int, float, float]: ...
    @property
    def draws(self) -> int: ...


def plot_judgements(judgements: Sequence[JudgementView]) -> Figure:
    """One panel per reference range, with a density per quantity, or an interval if many."""
    by_reference: dict[Bounds | str | None, list[JudgementView]] = {}
    for judgement in judgements:
        key = judgement.variable if judgement.plausible == UNBOUNDED else judgement.plausible
        by_reference.setdefault(key, []).append(judgement)
    panels = list(by_reference.values())[:_MAX_PANEL_COUNT]
    heights = [
        1.3 + 0.45 * len(panel) if len(panel) <= _MAX_LABELLED_ROWS else 4 for panel in panels
    ]
    size = (7.5, sum(heights) + 0.4)
    figure, axes = create_figure(len(panels), 1, size, squeeze=False, height_ratios=heights)
    for panel, members in zip(axes[:, 0], panels, strict=True):
        grid = _configure_axis(panel, members)
        _plot_reference(panel, members[0], grid)
        if len(members) <= _MAX_LABELLED_ROWS:
            _plot_densities(panel, members, grid)
        else:
            _plot_intervals(panel, members, grid)
        panel.spines["left"].set_visible(False)
        panel.tick_params(axis="y", length=0)
        if panel.get_legend_handles_labels()[0]:
            panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    figure.supxlabel("What the prior predicts; a bar holds 89 percent", fontsize="medium")
    return figure


def _configure_axis(panel: Axes, judgements: Sequence[JudgementView]) -> Floats:
    """Scale the x axis to the range and the predictions, and return an even grid along it."""
    band = [end for end in judgements[0].plausible if np.isfinite(end)]
    interval_bounds = np.array([[j.summary.lower, j.summary.upper] for j in judgements]).ravel()
    interval_bounds = interval_bounds[np.isfinite(interval_bounds)]
    unit = max(map(abs, band), default=0.0) or float(np.abs(interval_bounds).max(initial=0)) or 1.0
    ends = np.append(
        np.clip(interval_bounds, -1e6 * unit, 1e6 * unit), band or [0] * (not len(interval_bounds))
    )
    if judgements[0].history is not None:
        ends = np.append(ends, np.quantile(judgements[0].history, [0.01, 0.99]))
    low, high = float(ends.min()), float(ends.max())
    positive = low >= 0
    # A symlog axis makes a wide density around zero bimodal, so it is reserved for heavy tails.
    min_iqr = 0 if positive else min(judgement.summary.iqr for judgement in judgements)
    if max(high, -low) > 40 * max(unit, min_iqr):
        linear_limit = min((abs(end) for end in band if end), default=unit)
        panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(linear_limit)))
        panel.locator_params(axis="x", numticks=8)
    scale = panel.xaxis.get_transform()
    start, stop = scale.transform(np.array([low, high]))
    margin = 0.12 * (stop - start or unit)
    start = max(start - margin, 0.0 if positive else -np.inf)
    stop = min(stop + margin, 1.0 if positive and 0.5 < high <= 1 else np.inf)
    grid: Floats = scale.inverted().transform(np.linspace(start, stop, 161))
    panel.set_xlim(grid[0], grid[-1])
    return grid


def _plot_reference(panel: Axes, judgement: JudgementView, grid: Floats) -> None:
    if judgement.plausible != UNBOUNDED:
        label = "plausible" if judgement.history is None else "most of the history"
        low, high = np.clip(judgement.plausible, grid[0], grid[-1])
        panel.axvspan(low, high, facecolor=(BLUE, 0.13), lw=0, label=label)
        panel.axvspan(low, high, fill=False, edgecolor=(BLUE, 0.6), zorder=3)  # over dense lines
    if judgement.history is not None:
        rug_height = np.full(len(judgement.history), 0.03)
        transform = panel.get_xaxis_transform()
        panel.plot(
            judgement.history, rug_height, "|", color=BLUE, transform=transform, label="past values"
        )


def _plot_densities(panel: Axes, judgements: Sequence[JudgementView], grid: Floats) -> None:
    for row, judgement in enumerate(judgements):
        has_reference = judgement.faults or judgement.plausible != UNBOUNDED
        colour, summary = _COLOURS[judgement.grade] if has_reference else GREY, judgement.summary
        edges = grid[::4] if judgement.draws else grid
        masses = np.diff(judgement.predicted.cdf(np.append(edges[0] - 1e-300, edges[1:])))
        heights = 0.75 * masses / (masses.max() or 1)
        panel.stairs(heights - row, edges, baseline=-row, fill=True, color=colour, alpha=0.45)
        bar = np.clip([summary.lower, summary.upper], grid[0], grid[-1])
        panel.plot(bar, [-row, -row], color=colour, linewidth=3, solid_capstyle="butt")
        if has_reference:
            kind = f"\n{judgement.faults[0].kind}" if judgement.faults else ""
            transform = panel.get_yaxis_transform()
            panel.text(1.01, 0.2 - row, judgement.grade + kind, transform=transform, va="center")
    rows = 0.2 - np.arange(len(judgements))
    panel.set_yticks(rows, [escape_label(judgement.quantity) for judgement in judgements])
    panel.set_ylim(0.7 - len(judgements), 0.9)


def _plot_intervals(panel: Axes, judgements: Sequence[JudgementView], grid: Floats) -> None:
    ordered = sorted(judgements, key=lambda j: (j.summary.upper, j.summary.median))
    bars = np.clip([[j.summary.lower, j.summary.upper] for j in ordered], grid[0], grid[-1])
    grades = np.array([judgement.grade for judgement in ordered])
    width = min(max(150 / len(ordered), 0.5), 3)
    for grade in GRADES:
        if len(rows := np.flatnonzero(grades == grade)):
            label = f"{grade} ({len(rows):,})"
            lower, upper = bars[rows].T
            panel.hlines(rows, lower, upper, _COLOURS[grade], linewidth=width, label=label)
    most_severe = max(ordered, key=lambda judgement: judgement.severity)
    least_severe = min(ordered, key=lambda judgement: judgement.severity)
    tick_labels = {ordered.index(most_severe): f"worst: {escape_label(most_severe.quantity)}"}
    if abs(ordered.index(least_severe) - ordered.index(most_severe)) > len(ordered) / 15:
        tick_labels[ordered.index(least_severe)] = f"best: {escape_label(least_severe.quantity)}"
    panel.set_yticks(list(tick_labels), list(tick_labels.values()))
