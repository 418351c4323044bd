"""Plots of a fit: caterpillar, funnel, forest, shrinkage, and the effects of a multilevel model."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, NullFormatter

from checks.arrays import Floats, Ints
from checks.display.figures import BLUE, GREY, ORANGE, RED, create_figure, escape_label
from checks.display.formatting import INTERVAL_NAMES, format_percent
from pymc_models.fitting.effects import Effect
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.fitting.flags import Flags
from pymc_models.fitting.funnel import FunnelLimits
from pymc_models.fitting.population import CredibleInterval

_MAX_LABELLED_GROUPS = 40
_MAX_POINT_COUNT = 20_000
_MAX_LABELLED_EFFECTS = 60
_MAX_TICK_COUNT = 8
_MAX_LABELLED_OUTLIERS = 12
_WIDTH = 6.4  # inches
_MARKERS = {0: "o", 1: ">", -1: "<"}  # so that colour is not the only cue


def plot_caterpillar(estimates: GroupEstimates, flags: Flags, ax: Axes | None = None) -> Figure:
    """Each group's estimate and interval, in order of the estimate, coloured by its flag."""
    mean, (lower, upper), nouns = estimates.posterior.mean, estimates.bounds, estimates.nouns
    order = np.argsort(-mean, kind="stable")
    is_labelled = len(order) <= _MAX_LABELLED_GROUPS
    axes = _get_axes(ax, 1.6 + 0.27 * len(order) if is_labelled else 5.5)
    rows = np.unique(np.linspace(0, len(order) - 1, _MAX_POINT_COUNT).astype(int))
    width = 4 if is_labelled else np.clip(260 / len(rows), 0.3, 3)
    for sign, colour, label in _list_flag_styles(estimates):
        if (shown := rows[flags.signs[order[rows]] == sign]).size:
            groups = order[shown]
            axes.hlines(
                shown + 1, lower[groups], upper[groups], color=colour, linewidth=width, alpha=0.4,
                rasterized=not is_labelled,
            )  # fmt: skip
            axes.plot(
                mean[groups], shown + 1, _MARKERS[sign], color=colour, label=label,
                markersize=6 if is_labelled else 2.5, markeredgewidth=0, rasterized=not is_labelled,
            )  # fmt: skip
    axes.axvline(flags.reference, color="black", linestyle="--", linewidth=0.8)
    if is_labelled:
        axes.set_yticks(rows + 1, [escape_label(estimates.labels[group]) for group in order])
    else:
        axes.set_ylabel(escape_label(f"{nouns.groups}, ranked from the highest", 60))
    margin = max(0.6, len(order) / 60)
    axes.set_ylim(len(order) + margin, 1 - margin)
    _label_values(axes.xaxis, estimates, f", with {_describe_interval(estimates)}")
    return _add_legend(axes, ax)


def plot_funnel(
    estimates: GroupEstimates, limits: FunnelLimits, levels: Sequence[float], ax: Axes | None = None
) -> Figure:
    """Each group's observed value against its size. Those outside the limits are labelled."""
    totals, model, axes = estimates.data, estimates.model, _get_axes(ax, 4.8)
    groups = np.flatnonzero((totals.size > 0) & ~totals.is_censored)
    sizes, observed = model.group_sizes[groups], totals.observed[groups]
    for level, bounds, style in zip(levels, limits.bounds, cycle(["--", "-", ":"])):
        axes.plot(
            limits.sizes, bounds[0], style, color=GREY, lw=1, label=f"{100 * level:g}% limits"
        )
        axes.plot(limits.sizes, bounds[1], style, color=GREY, lw=1)

    innermost = limits.bounds[np.argmin(levels)]
    lower, upper = (np.interp(np.log(sizes), np.log(limits.sizes), each) for each in innermost)
    excess = np.maximum(observed - upper, lower - observed) / np.maximum(upper - lower, 1e-300)
    marker_size = np.clip(90 / np.sqrt(len(groups) + 1), 2, 6)
    for is_outside, colour, label in ((False, BLUE, "within"), (True, RED, "outside")):
        index = np.flatnonzero((excess > 0) == is_outside)[:: len(groups) // _MAX_POINT_COUNT + 1]
        if index.size:
            axes.plot(
                sizes[index], observed[index], "D" if is_outside else "o", color=colour,
                label=label,
                markersize=marker_size, markeredgewidth=0, alpha=0.75, rasterized=True,
            )  # fmt: skip
    if (censored := np.flatnonzero(totals.is_censored)[:_MAX_POINT_COUNT]).size:
        axes.plot(
            model.group_sizes[censored], totals.censor_values(totals.observed)[censored], "v",
            color=GREY, label="censored: at most this", markersize=marker_size, markeredgewidth=0,
            alpha=0.75, rasterized=True,
        )  # fmt: skip
        if observed.any():  # the limit of a tiny group would flatten the rest
            axes.set_ylim(-0.03 * observed.max(), min(axes.get_ylim()[1], 1.5 * observed.max()))
    size_name = model.total_names[1]
    axes.set(xscale="log", xlabel=escape_label(estimates.dataset.columns.get(size_name, size_name)))
    axes.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if np.ptp(np.log10(limits.sizes)) < 3 else (1,))
    )
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    _label_values(axes.yaxis, estimates, ", as observed")
    outliers = [i for i in np.argsort(-excess)[:_MAX_LABELLED_OUTLIERS] if excess[i] > 0]
    labels = [escape_label(estimates.labels[groups[i]], 24) for i in outliers]
    _annotate_points(axes, np.column_stack([sizes, observed])[outliers], labels)
    return _add_legend(axes, ax)


def plot_forest(
    estimates: GroupEstimates,
    summaries: Mapping[str, CredibleInterval],
    ax: Axes | None = None,
) -> Figure:
    """A row a group in the table's order, then a row for each of `summaries`."""
    count = len(estimates.labels)
    rows, step = np.arange(count), (count - 1) // _MAX_LABELLED_EFFECTS + 1
    axes = _get_axes(ax, 2.2 + 0.25 * min(count, _MAX_LABELLED_EFFECTS))
    axes.hlines(rows, *estimates.bounds, color=BLUE, linewidth=4 / step, alpha=0.4)
    axes.plot(estimates.posterior.mean, rows, "o", color=BLUE, markersize=5, label="best estimate")
    axes.plot(estimates.data.reported_values, rows, "x", color=ORANGE, label="own figure")
    summary_rows = count + step * (0.5 + np.arange(len(summaries)))
    mean, lower, upper = zip(*summaries.values(), strict=True)
    axes.hlines(summary_rows, lower, upper, color="black", linewidth=2)
    axes.plot(mean, summary_rows, "D", color="black")
    if (reference := estimates.data.reference_value) is not None:
        axes.axvline(reference, color=GREY, linestyle="--", linewidth=0.8)
    names = [*estimates.labels[::step], *summaries]
    axes.set_yticks([*rows[::step], *summary_rows], [escape_label(name) for name in names])
    axes.set_ylim(summary_rows[-1] + step, -step)
    _label_values(axes.xaxis, estimates, f", with {_describe_interval(estimates)}")
    return _add_legend(axes, ax)


def plot_shrinkage(
    estimates: GroupEstimates, typical: float | None, ax: Axes | None = None
) -> Figure:
    """A row a group, least data first; with many groups, each estimate against its sample size."""
    group_count = len(estimates.labels)
    is_labelled = group_count <= _MAX_LABELLED_GROUPS
    axes = _get_axes(ax, 1.7 + 0.27 * group_count if is_labelled else 4.5)
    (_draw_rows if is_labelled else _draw_scatter)(axes, estimates)
    if typical is not None:
        draw_line = axes.axvline if is_labelled else axes.axhline
        label = escape_label(f"typical {estimates.nouns.group}")
        draw_line(typical, color=GREY, linestyle="--", linewidth=1, label=label)
    return _add_legend(axes, ax)


def _draw_rows(axes: Axes, estimates: GroupEstimates) -> None:
    totals = estimates.data
    order = np.argsort(totals.size, kind="stable")
    rows, mean = np.arange(len(order)), estimates.posterior.mean[order]
    observed, (lower, upper) = totals.reported_values[order], estimates.bounds[:, order]
    axes.hlines(rows, observed, mean, color=ORANGE, linewidth=1, linestyle=":")
    axes.hlines(rows, lower, upper, color=BLUE, linewidth=5, alpha=0.3)
    axes.plot(observed, rows, "x", color=ORANGE, markeredgewidth=2, label="own figure")
    axes.plot(mean, rows, "o", color=BLUE, label="best estimate")
    axes.set_yticks(rows, [escape_label(estimates.labels[group]) for group in order])
    axes.set_ylim(len(order) - 0.4, -0.6)
    _label_values(axes.xaxis, estimates, f", with {_describe_interval(estimates)}")
    if np.ptp(totals.size):
        axes.set_ylabel("more data  ←  →  less data", color=GREY)


def _draw_scatter(axes: Axes, estimates: GroupEstimates) -> None:
    totals, model = estimates.data, estimates.model
    index = np.flatnonzero(totals.size)[:: len(totals) // _MAX_POINT_COUNT + 1]
    sizes, marker_size = model.group_sizes[index], np.clip(90 / np.sqrt(len(index) + 1), 1.5, 5)
    for values, marker, colour, edge_width, label in (
        (totals.reported_values, "x", ORANGE, 1, "own figure"),
        (estimates.posterior.mean, "o", BLUE, 0, "best estimate"),
    ):
        axes.plot(
            sizes, values[index], marker, color=colour, label=label, markersize=marker_size,
            markeredgewidth=edge_width, alpha=0.6, rasterized=True,
        )  # fmt: skip
    size_name = model.total_names[1]
    axes.set(xscale="log", xlabel=escape_label(estimates.dataset.columns.get(size_name, size_name)))
    _label_values(axes.yaxis, estimates)


def _get_axes(ax: Axes | None, height: float) -> Axes:
    axes: Axes = create_figure(size=(_WIDTH, height))[1] if ax is None else ax
    return axes


def _add_legend(axes: Axes, user_axes: Axes | None) -> Figure:
    """A figure of our own has room below it. On the user's axes the legend stays inside."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    if user_axes is None:
        figure.legend(loc="outside lower center", ncols=4, frameon=False, columnspacing=1.2)
    else:
        axes.legend(frameon=False, fontsize="small")
    return figure


def _label_values(axis: Axis, estimates: GroupEstimates, suffix: str = "") -> None:
    axis.set_label_text(escape_label(estimates.nouns.quantity, 40) + suffix)
    if estimates.nouns.is_percent:
        axis.set_major_formatter(lambda value, _: f"{100 * value:.10g}%")


def _describe_interval(estimates: GroupEstimates) -> str:
    return f"{100 * estimates.prob:g}% interval ({INTERVAL_NAMES[estimates.interval]})"


def _list_flag_styles(estimates: GroupEstimates) -> list[tuple[int, str, str]]:
    """The sign, colour and label of each flag. Red marks the side that needs attention."""
    if estimates.report.lower_is_better:
        return [(0, GREY, "unclear"), (1, RED, "above (worse)"), (-1, BLUE, "below (better)")]
    return [(0, GREY, "unclear"), (1, BLUE, "above"), (-1, RED, "below")]


def _annotate_points(axes: Axes, points: Floats, labels: Sequence[str]) -> None:
    """Label the points in order, skipping any whose label would cover an earlier one."""
    axes.autoscale_view()
    fractions = (axes.transData + axes.transAxes.inverted()).transform(points.reshape(-1, 2))
    occupied: list[tuple[float, float, float]] = []
    for point, (x, y), label in zip(points, fractions, labels, strict=True):
        width, side = 0.016 * len(label) + 0.02, -1 if x > 0.7 else 1
        left, right = sorted([x, x + side * width])
        if not any(
            left < end and start < right and abs(y - row) < 0.04 for start, end, row in occupied
        ):
            occupied.append((left, right, y))
            alignment = "left" if side > 0 else "right"
            axes.annotate(
                label, tuple(point), (5 * side, 0), textcoords="offset points", fontsize="small",
                ha=alignment, va="center",
            )  # fmt: skip


def plot_effects(
    effects: Sequence[Effect],
    title: str,
    prob: float,
    unit: str,
    reference: float | None,
    ax: Axes | None = None,
) -> Figure:
    """A row an effect, labelled as far as there is room, with a line at `reference`."""
    names, mean, lower, upper = zip(*effects, strict=True)
    rows, step = np.arange(len(names)), (len(names) - 1) // _MAX_LABELLED_EFFECTS + 1
    axes = _get_axes(ax, 1.5 + 0.22 * min(len(names), _MAX_LABELLED_EFFECTS))
    axes.hlines(rows, lower, upper, color=BLUE, linewidth=5, alpha=0.3)
    axes.plot(mean, rows, "o", color=BLUE)
    axes.set_yticks(rows[::step], [escape_label(name) for name in names[::step]])
    if reference is not None:
        axes.axvline(reference, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel=unit, ylim=(len(names) - 0.4, -0.6))
    return _add_title(ax or axes.figure, title, prob)


def plot_period_effects(
    effects: Sequence[Effect], title: str, prob: float, unit: str, ax: Axes | None = None
) -> Figure:
    """A line through the periods, with its credible band."""
    names, mean, lower, upper = zip(*effects, strict=True)
    columns = np.arange(len(names))
    step = -(len(names) // _MAX_TICK_COUNT + 1)  # from the latest backwards
    axes = _get_axes(ax, 4)
    axes.fill_between(columns, lower, upper, color=BLUE, alpha=0.3, linewidth=0)
    axes.plot(columns, mean, color=BLUE, marker=".")
    axes.set_xticks(columns[::step], [escape_label(name) for name in names[::step]])
    axes.set_ylabel(unit)
    return _add_title(ax or axes.figure, title, prob)


class GroupTrend(NamedTuple):
    """One group in each of its `periods`, which index all the periods."""

    label: str
    periods: Ints
    observed: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    change_periods: Sequence[int]


def plot_trends(
    trends: Sequence[GroupTrend],
    periods: Sequence[str],
    times: Floats,
    title: str,
    prob: float,
    unit: str,
) -> Figure:
    """A panel a group: its own figures, its path with a credible band, and its change points."""
    column_count = min(len(trends), 2 if len(trends) == 4 else 3)
    row_count = -(-len(trends) // column_count)
    figure, first_axes = create_figure(size=(8, 1.6 + 1.7 * row_count))
    first_axes.remove()
    panels = figure.subplots(row_count, column_count, sharex=True, squeeze=False).ravel()
    ticks = np.unique(
        np.linspace(0, len(periods) - 1, 3 if column_count > 1 else 6).round()
    ).astype(int)
    handles = {}
    for index, (axes, trend) in enumerate(zip(panels, trends, strict=False)):
        x = times[trend.periods]
        axes.fill_between(x, trend.lower, trend.upper, color=BLUE, alpha=0.25, linewidth=0)
        (handles["own figure"],) = axes.plot(x, trend.observed, "x", color=ORANGE, markersize=4)
        (handles["best estimate of the path"],) = axes.plot(x, trend.mean, color=BLUE)
        for period in trend.change_periods:
            between = (times[period - 1] + times[period]) / 2
            handles["change point"] = axes.axvline(between, color=GREY, linestyle="--", linewidth=1)
        axes.set_title(escape_label(trend.label), fontsize="medium")
        axes.set_xticks(times[ticks], [escape_label(periods[tick], 10) for tick in ticks])
        axes.tick_params(labelsize="small", labelbottom=index >= len(trends) - column_count)
        axes.locator_params(axis="y", nbins=4)
    for axes in panels[len(trends) :]:
        axes.remove()
    figure.supylabel(unit, fontsize="medium")
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    return _add_title(figure, title, prob)


def _add_title(target: Axes | Figure | SubFigure, title: str, prob: float) -> Figure:
    """Title the user's axes, or a figure of our own."""
    set_title = target.set_title if isinstance(target, Axes) else target.suptitle
    set_title(f"{title}, with {format_percent(prob)} intervals (equal-tailed)")
    figure = target.get_figure(root=True)
    assert figure is not None
    return figure
