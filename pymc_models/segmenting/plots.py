"""Plots of treatment effects, by segment and by visitor."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from checks.arrays import Floats
from checks.display.figures import BLUE, GREY, ORANGE, create_figure, escape_label
from checks.display.formatting import format_percent
from pymc_models.segmenting.estimates import SegmentEstimates
from pymc_models.segmenting.visitors import VisitorTable

MAX_PLOTTED_SEGMENTS, MAX_PANEL_COUNT = 30, 4


def plot_segment_effects(estimates: SegmentEstimates) -> Figure:
    """A forest plot of the largest segments, with one panel per treatment."""
    partition, effects, visitors = estimates.partition, estimates.effects, estimates.visitors
    shown = np.sort(np.argsort(-partition.shares, kind="stable")[:MAX_PLOTTED_SEGMENTS])
    arms, rows = visitors.arms[1 : MAX_PANEL_COUNT + 1], np.arange(len(shown))
    labels = [textwrap.fill(escape_label(partition.labels[i], 90), 36) for i in shown]
    height = 1.8 + 0.2 * len(shown) * (0.5 + max(label.count("\n") + 1 for label in labels))
    figure, panels = create_figure(
        1, len(arms), (4.5 + 2.5 * len(arms), height), sharex=True, sharey=True, squeeze=False
    )
    interval_label = f"{format_percent(estimates.prob)} interval"
    for k, (arm, panel) in enumerate(zip(arms, panels[0], strict=True)):
        lower, upper = effects.lower[shown, k], effects.upper[shown, k]
        panel.axvline(0, color=GREY, linewidth=0.8)
        panel.axvline(estimates.overall.mean[0, k], color=GREY, linestyle=":", label="everyone")
        panel.hlines(rows, lower, upper, BLUE, lw=2, label=interval_label)
        panel.plot(effects.mean[shown, k], rows, "o", color=BLUE, label="best estimate")
        panel.plot(estimates.observed.effect[shown, k], rows, "x", color=ORANGE, label="observed")
        panel.set(title=_format_title(visitors, arm), xlabel=_format_axis_label(visitors))
        panel.locator_params(axis="x", nbins=5)
    panels[0, 0].set(yticks=rows, yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    subset = f"the {len(shown)} largest of " if len(shown) < len(partition.labels) else ""
    claim = partition.claim.replace("_", " ")
    figure.suptitle(f"Effects in {subset}{len(partition.labels):,} segments ({claim})")
    entries = panels[0, 0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_visitor_effects(
    visitors: VisitorTable, mean: Floats, bounds: Floats, prob: float
) -> Figure:
    """The mean effect and interval in each percentile bin, with one panel per treatment."""
    arms = visitors.arms[1 : MAX_PANEL_COUNT + 1]
    figure, panels = create_figure(
        1, len(arms), (3.5 + 3 * len(arms), 4), sharey=True, squeeze=False
    )
    label = f"{format_percent(prob)} interval"
    for k, (arm, panel) in enumerate(zip(arms, panels[0], strict=True)):
        bins = np.array_split(mean[:, k].argsort(), min(len(mean), 100))
        centre, lower, upper = ([v[rows, k].mean() for rows in bins] for v in (mean, *bounds))
        percentile = np.linspace(0, 100, len(bins))
        panel.axhline(0, color=GREY, linewidth=0.8)
        panel.fill_between(percentile, lower, upper, color=BLUE, alpha=0.2, lw=0, label=label)
        panel.plot(percentile, centre, color=BLUE, label="best estimate")
        panel.set_title(_format_title(visitors, arm))
        panel.set_xlabel("visitors, by percentile of their effect")
    panels[0, 0].set(ylabel=_format_axis_label(visitors))
    panels[0, 0].legend(frameon=False, loc="upper left")
    return figure


def _format_title(visitors: VisitorTable, arm: str) -> str:
    return f"{escape_label(arm, 16)} against {escape_label(visitors.arms[0], 16)}"


def _format_axis_label(visitors: VisitorTable) -> str:
    return f"effect on {escape_label(visitors.columns[1])}"
