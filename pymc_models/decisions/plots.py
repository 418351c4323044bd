"""The plots of a decision and of a plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from checks.arrays import Floats
from checks.display.figures import BLUE, GREY, PALETTE, RED, create_figure, escape_label
from checks.display.formatting import format_number, format_percent
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics
from pymc_models.decisions.text import describe_unit

_RANGE_PROBABILITIES = np.array([0.0005, 0.9995])
_WIDTH = 5.2  # inches: narrow enough for the text to be legible on a phone
_MAX_TEST_COUNT = 15
_MAX_LABEL_LENGTH = 14


def plot_arms(comparison: ArmComparison) -> Figure:
    """The posterior density of each leading arm's parameter."""
    figure, axes = create_figure(size=(_WIDTH, 2.9))
    posterior, colours = comparison.posterior, _assign_colours(comparison)
    ranges, labels = posterior.compute_quantiles(_RANGE_PROBABILITIES), _shorten_labels(comparison)
    peaks = []
    for arm, colour in colours.items():
        low, high = ranges[:, arm, 0]
        edges = np.linspace(low, high, 50 if posterior.draw_count else 200)
        mass = _smooth_histogram(posterior.compute_histogram(arm, edges), posterior.draw_count)
        # Matplotlib leaves out of the legend any label that starts with an underscore.
        peaks.append(_draw_density(axes, edges, mass, colour, f" {labels[arm]}"))
    # A precise arm's peak is clipped, so that an imprecise one stays visible.
    axes.set_ylim(0, 1.05 * min(max(peaks), 12 * min(peaks)))
    arm_count = len(comparison.labels)
    shown = f"{len(colours)} of the {arm_count:,} arms" if len(colours) < arm_count else "each arm"
    return _label_figure(figure, f"What {shown} could be", comparison.quantity)


def plot_lift(comparison: ArmComparison) -> Figure:
    """The posterior density of the challenger's lift, with its interval and the ROPE."""
    figure, axes = create_figure(size=(_WIDTH, 2.9))
    posterior, rule, reference = comparison.posterior, comparison.rule, comparison.reference
    relative, row = rule.relative_rope, comparison.challenger_row
    quantiles = posterior.compute_lift_quantiles(reference, rule.tail_probabilities, relative)
    lower, upper = quantiles[:, row, 0]
    upper = min(upper, 1e6) if relative else upper
    margin = 0.6 * (upper - lower)
    start = max(lower - margin, -0.999) if relative else lower - margin
    edges = np.linspace(start, upper + margin, 50 if posterior.draw_count else 120)
    p_above = [posterior.compute_p_lift_above(reference, edge, relative)[row, 0] for edge in edges]
    colour = _assign_colours(comparison)[comparison.challenger]
    mass = _smooth_histogram(-np.diff(p_above), posterior.draw_count)
    peak = _draw_density(axes, edges, mass, colour)
    level = f"{100 * rule.prob:g}% interval"
    axes.plot([lower, upper], [0, 0], color="black", lw=4, label=level, clip_on=False, zorder=5)
    axes.axvline(0, color=GREY, lw=1)
    axes.set_ylim(0, 1.05 * peak or 1)
    if rule.rope:
        label = "too small to matter (ROPE)" if np.isfinite(rule.rope).all() else "ROPE"
        limits = min(edges[0], 0), max(edges[-1], 0)
        axes.axvspan(
            *np.where(np.isinf(rule.rope), limits, rule.rope),
            color=GREY,
            alpha=0.2,
            lw=0,
            label=label,
        )
    if relative:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    labels = _shorten_labels(comparison)
    title = f"The lift of {labels[comparison.challenger]} over {labels[reference]}"
    x_label = "relative lift" if relative else f"lift in {describe_unit(comparison)}"
    return _label_figure(figure, title, x_label)


def plot_loss(comparison: ArmComparison) -> Figure:
    """The expected loss of choosing each leading arm, against the threshold."""
    colours, labels = _assign_colours(comparison), list(_shorten_labels(comparison).values())
    losses = comparison.posterior.expected_loss[list(colours), 0]
    figure = _draw_losses(labels, losses, list(colours.values()), comparison.rule.threshold)
    x_label = f"expected loss in {describe_unit(comparison)}"
    return _label_figure(figure, "The cost of each choice", x_label)


def plot_leader_losses(
    tests: Sequence[str], losses: Floats, threshold: float | None, unit: str
) -> Figure:
    """The expected loss of each test's leading arm; only the largest, if there are many tests."""
    shown = np.argsort(-losses, kind="stable")[:_MAX_TEST_COUNT]
    labels = [escape_label(tests[index], _MAX_LABEL_LENGTH + 6) for index in shown]
    figure = _draw_losses(labels, losses[shown], [BLUE] * len(shown), threshold)
    title = "Each test" if len(shown) == len(tests) else f"The {len(shown)} largest losses"
    return _label_figure(figure, title, f"leader's expected loss in {unit}")


def plot_stops(
    result: OperatingCharacteristics, identical: OperatingCharacteristics | None = None
) -> Figure:
    """The probability of a correct and of a wrong stop at each look."""
    figure, axes = create_figure(size=(_WIDTH, 3.6))
    x = np.arange(len(result.looks))
    p_stop, p_wrong = result.totals.p_stop.sum(axis=1), result.totals.p_wrong.sum(axis=1)
    percent = format_percent(result.p_wrong).replace(" percent", "%")
    axes.bar(x, p_wrong, 0.6, color=RED, label=f"on the wrong arm ({percent})")
    axes.bar(x, p_stop - p_wrong, 0.6, bottom=p_wrong, color=BLUE, label="on an arm no worse")
    if identical:
        p_identical = identical.totals.p_stop.sum(axis=1)
        axes.plot(x, p_identical, "D", color="black", mec="white", label="if the arms are equal")
    if len(x) > 1:
        axes.plot(x, p_stop.cumsum(), ".-", color=GREY, label="stopped by this look")
    ticks = np.s_[:: -((len(x) - 1) // 5 + 1)]
    sizes = [f"{look:,.0f}" if 100 <= look < 1e6 else f"{look:.3g}" for look in result.looks[ticks]]
    axes.set_xticks(x[ticks], sizes)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylabel="replays that stop", xlim=(-1, len(x)))
    return _label_figure(figure, "When the rule stops", "size an arm at each look", column_count=2)


def _draw_losses(
    labels: Sequence[str], losses: Floats, colours: Sequence[str], threshold: float | None
) -> Figure:
    figure, axes = create_figure(size=(_WIDTH, 1.5 + 0.45 * len(labels)))
    rows = np.arange(len(labels))
    # Losses span many orders of magnitude, so one far below the rest is drawn at the edge.
    floor = min(losses.max() or 1.0, threshold or np.inf) / 1000
    clipped = np.maximum(losses, floor)
    axes.scatter(clipped, rows, c=colours, s=60, zorder=3)
    for row, x, loss in zip(rows, clipped, losses, strict=True):
        text = format_number(loss, 2) if loss >= floor else f"under {format_number(floor, 1)}"
        box = {"color": "white", "pad": 1}
        axes.annotate(text, (x, row), (0, 9), textcoords="offset points", ha="center", bbox=box)
    if threshold:
        axes.axvline(threshold, color="black", ls="--", lw=1, label=f"threshold, {threshold:g}")
    marks = np.append(clipped, threshold or clipped[0])
    margin = max(3, (marks.max() / marks.min()) ** 0.3)
    axes.set(xscale="log", xlim=(marks.min() / margin, marks.max() * margin))
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(rows) - 0.5, -0.8)
    axes.minorticks_off()
    return figure


def _assign_colours(comparison: ArmComparison) -> dict[int, str]:
    """A colour for the reference and for the best other arms, in the order of their indices."""
    others = [arm for arm in comparison.ranking if arm != comparison.reference]
    shown = sorted([comparison.reference, *others[: len(PALETTE) - 1]])
    return dict(zip(shown, PALETTE, strict=False))


def _shorten_labels(comparison: ArmComparison) -> dict[int, str]:
    """The plotted arms' labels, truncated at the start if eliding the middle makes two equal."""
    length = _MAX_LABEL_LENGTH
    labels = {arm: comparison.labels[arm] for arm in _assign_colours(comparison)}
    if len({escape_label(label, length) for label in labels.values()}) < len(labels):
        labels = {
            arm: f"…{label[1 - length :]}" if len(label) > length else label
            for arm, label in labels.items()
        }
    return {arm: escape_label(label, length) for arm, label in labels.items()}


def _smooth_histogram(mass: Floats, draw_count: int | None) -> Floats:
    """Remove the sampling noise of a histogram of draws, with a filter that keeps its peak."""
    if draw_count is None:
        return mass
    kernel = np.array([-2, 3, 6, 7, 6, 3, -2]) / 21  # Savitzky-Golay, quadratic
    return np.asarray(np.convolve(np.pad(mass, 3, "edge"), kernel, "valid").clip(0))


def _draw_density(axes: Any, edges: Any, mass: Any, colour: str, label: str | None = None) -> float:
    """Draw the density of a histogram, and return its maximum."""
    centres, density = (edges[1:] + edges[:-1]) / 2, mass / np.maximum(np.diff(edges), 1e-300)
    axes.plot(centres, density, color=colour, label=label)
    axes.fill_between(centres, density, color=colour, alpha=0.2, lw=0)
    axes.spines["left"].set_visible(False)
    axes.set_yticks([])
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)  # an offset shows rates below zero
    return float(density.max())


def _label_figure(figure: Figure, title: str, x_label: str, column_count: int = 3) -> Figure:
    (axes,) = figure.axes
    axes.set_title(title, loc="left")
    axes.set_xlabel(escape_label(x_label, 48))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(
            frameon=False, loc="outside lower center", ncols=column_count, columnspacing=1
        )
    return figure
