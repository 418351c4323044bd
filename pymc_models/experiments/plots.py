"""Plots of an experiment by round, and of the effects in its planned segments."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from checks.display.figures import BLUE, GREEN, GREY, PALETTE, RED, create_figure, escape_label
from checks.display.formatting import format_percent
from checks.display.result import Column
from pymc_models.claims import ClaimLevel
from pymc_models.decisions.text import describe_unit
from pymc_models.experiments.state import ExperimentState, read_sample
from pymc_models.segmenting.plots import MAX_PLOTTED_SEGMENTS

_CLAIM_STYLES = {
    ClaimLevel.EXPLORATORY: (GREY, "x"),
    ClaimLevel.HONEST_ESTIMATE: (BLUE, "o"),
    ClaimLevel.CONFIRMED: (GREEN, "D"),
}


def plot_rounds(state: ExperimentState) -> Figure:
    """Three panels: the lifts, the leader's expected loss, and the observed allocation."""
    figure, panels = create_figure(3, 1, size=(7.0, 7.5), sharex=True)
    arms = dict.fromkeys(arm for version in state.record.plans for arm in version.plan.arms)
    colours = {arm: PALETTE[index % len(PALETTE)] for index, arm in enumerate(arms)}
    _draw_lifts(panels[0], state, colours)
    _draw_losses(panels[1], state, colours)
    _draw_allocation(panels[2], state, colours)
    amended_rounds = {version.after_round for version in state.record.plans} - {0}
    for panel in panels:
        panel.set_xlim(0.4, len(state.rounds) + 0.6)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for number in amended_rounds:
            panel.axvline(number + 0.5, color=RED, ls=":", label="plan changed")
    panels[-1].set_xlabel("round")
    entries = {
        label: handle
        for panel in panels[::-1]
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=6, frameon=False)
    return figure


def plot_planned_segments(state: ExperimentState, table: Mapping[str, Column]) -> Figure:
    """A forest plot of the rows of `table` with the largest `share`."""
    shown = np.sort(np.argsort(-np.asarray(table["share"]), kind="stable")[:MAX_PLOTTED_SEGMENTS])
    effect, lower, upper, claims = (
        np.asarray(table[name])[shown] for name in ("effect", "lower", "upper", "claim")
    )
    figure, axes = create_figure(size=(7.0, 1.9 + 0.3 * len(shown)))
    plan, rows = state.plan, np.arange(len(shown))
    axes.axvline(0, color=GREY, lw=0.8)
    for claim, (colour, marker) in _CLAIM_STYLES.items():
        if (mask := claims == claim).any():
            axes.hlines(rows[mask], lower[mask], upper[mask], colour, lw=2)
            axes.plot(effect[mask], rows[mask], marker, color=colour, label=claim.replace("_", " "))
    labels = [
        f"{escape_label(table['segment'][i])}: {escape_label(table['arm'][i], 12)}" for i in shown
    ]
    axes.set(yticks=rows, yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    interval = f"with its {format_percent(plan.prob)} interval"
    axes.set_xlabel(escape_label(f"effect in {describe_unit(state.comparison)}, {interval}", 80))
    subset = f", in the first {len(shown)} by size" * (len(shown) < len(table["claim"]))
    axes.set_title(f"Effects against {escape_label(plan.control, 16)}{subset}", loc="left")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _draw_lifts(axes: Axes, state: ExperimentState, colours: dict[str, str]) -> None:
    plan, treatments = state.plan, list(colours)[1:]
    axes.axhline(0, color=GREY, lw=0.8)
    if plan.rope and not plan.relative_rope:
        axes.axhspan(*plan.rope, color=GREY, alpha=0.2, lw=0, label="ROPE")
    for index, arm in enumerate(treatments):
        looks = [(number, *look.lifts[arm]) for number, look in state.looks if arm in look.lifts]
        rounds, mean, lower, upper = np.reshape(looks, (-1, 4)).T
        rounds += 0.4 * (index + 0.5) / len(treatments) - 0.2
        axes.vlines(rounds, lower, upper, colours[arm], lw=2, alpha=0.6)
        axes.plot(rounds, mean, "o-", color=colours[arm], lw=1)
    control = escape_label(plan.control, 12)
    axes.set_title(f"Lift over {control} ({100 * plan.prob:g}% interval)", loc="left")
    axes.set_ylabel(escape_label(f"lift in {describe_unit(state.comparison)}"))


def _draw_losses(axes: Axes, state: ExperimentState, colours: dict[str, str]) -> None:
    threshold, looks = state.plan.threshold, [look for _, look in state.looks]
    rounds = np.array([number for number, _ in state.looks])
    losses = np.array([look.expected_loss for look in looks])
    # Losses span many orders of magnitude, so very small ones are clipped to the axis minimum.
    min_loss = (threshold or losses.max(initial=0) or 1.0) / 1e4
    clipped = np.maximum(losses, min_loss)
    axes.plot(rounds, clipped, color=GREY, lw=1)
    for number, loss, look in zip(rounds, clipped, looks, strict=True):
        marker = "o" if look.expected_loss >= min_loss else "v"
        axes.plot(number, loss, marker, color=colours[look.leader])
    if (is_stop := np.array([look.choice is not None for look in looks], bool)).any():
        axes.plot(rounds[is_stop], clipped[is_stop], "ko", ms=13, mfc="none", label="stop")
    if threshold:
        axes.axhline(threshold, color="black", ls="--", lw=1, label="threshold")
    values = [*clipped, threshold or 1e4 * min_loss]
    axes.set(yscale="log", ylim=(min(values) / 3, max(values) * 3))
    axes.set_title("The leader's expected loss", loc="left")


def _draw_allocation(axes: Axes, state: ExperimentState, colours: dict[str, str]) -> None:
    statistics = [read_sample(r, r.segments, list(colours)).statistics for r in state.rounds]
    sizes = np.array([each.size.sum(axis=(0, 2)) for each in statistics]).T
    shares, rounds = sizes / sizes.sum(axis=0), np.arange(len(statistics)) + 1
    for (arm, colour), share, top in zip(colours.items(), shares, shares.cumsum(0), strict=True):
        label = f" {escape_label(arm, 18)}"  # Matplotlib omits labels that start with "_"
        axes.bar(rounds, share, 0.8, top - share, color=colour, ec="white", label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title("Who got which arm", loc="left")
