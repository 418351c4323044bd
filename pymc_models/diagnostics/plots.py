"""Plots of the prior beside the posterior, and of estimates under alternative priors."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from checks.arrays import Floats
from checks.display.figures import BLUE, GREY, ORANGE, create_figure, escape_label
from checks.gate.distributions import EmpiricalDistribution, PredictiveDistribution
from pymc_models.fitting.result import Fit
from pymc_models.inference.exact import ExactPosterior, UnpooledPosterior, compute_prior_predictive

_MAX_CURVE_COUNT = 12
_MAX_ROW_COUNT = 24
_PRIOR_DRAW_COUNT = 4000


def plot_update(fit: Fit) -> Figure:
    """The prior against the posterior, for a dozen groups from the least data to the most."""
    by_size = np.argsort(fit.data.size, kind="stable")
    groups = by_size[
        np.unique(np.linspace(0, len(by_size) - 1, _MAX_CURVE_COUNT).round().astype(int))
    ]
    observed, posterior, prior = (
        fit.data.reported_values[groups],
        fit.solved.take(groups),
        _predict_prior(fit),
    )

    lower, upper = posterior.quantiles([0.001, 0.999])
    lower, upper = lower.min(), upper.max()
    margin = upper - lower  # a vague prior is truncated, so that the posteriors stay visible
    values = np.concatenate([prior.ppf(np.array([0.001, 0.999])), observed, [lower, upper]])
    first, last = np.clip([np.nanmin(values), np.nanmax(values)], lower - margin, upper + margin)
    edges = np.linspace(first, last, 241 if isinstance(posterior, ExactPosterior) else 81)
    prior_mass = np.diff(prior.cdf(edges))
    posterior_mass = np.diff([posterior.cdf(edge) for edge in edges], axis=0).T

    figure, axes = create_figure(size=(7.5, 1.6 + 0.4 * len(groups)))
    for row, mass in enumerate([prior_mass, *posterior_mass]):
        colour, label = (BLUE, "posterior" if row == 1 else None) if row else (ORANGE, "prior")
        heights = 0.85 * mass / (mass.max() or 1)
        axes.stairs(heights - row, edges, baseline=-row, fill=True, color=colour, label=label)
    rows = -np.arange(1, len(groups) + 1)
    axes.plot(observed, rows, "^", color=GREY, markersize=5, label="the group's own figure")
    size_name, sizes = fit.model.total_names[1], fit.model.group_sizes
    names = [f"{escape_label(fit.labels[g], 20)} ({size_name} {sizes[g]:,.9g})" for g in groups]
    axes.set_yticks(0.3 + np.append(0, rows), ["any group, before the data", *names])
    subset = (
        "" if len(groups) == len(by_size) else f", for {len(groups)} of {len(by_size):,} groups"
    )
    axes.set(xlim=(edges[0], edges[-1]), xlabel=f"{fit.data.quantity.capitalize()}{subset}")
    axes.locator_params(axis="x", nbins=5)
    figure.legend(loc="outside upper left", ncols=3, frameon=False)
    return figure


def _predict_prior(fit: Fit) -> PredictiveDistribution:
    """The prior predictive distribution of a group's quantity."""
    if isinstance(fit.solved, UnpooledPosterior):
        return fit.solved.population
    if isinstance(fit.solved, ExactPosterior):
        return compute_prior_predictive(fit.prior, fit.data)
    model, rng = fit.model, np.random.default_rng(fit.seed)
    count = fit.limit_draw_count(_PRIOR_DRAW_COUNT, 10 * model.observation_count)
    with np.errstate(all="ignore"):  # a heavy-tailed prior may overflow
        values = np.ravel([model.sample_prior(rng)[model.quantity] for _ in range(count)])
    return EmpiricalDistribution(values)


def plot_sensitivity(
    labels: Sequence[str], observed: Floats, means: Mapping[str, Floats]
) -> Figure:
    """A row a group and a marker a prior, for the groups whose `means` differ most."""
    table = np.array(list(means.values()))
    groups = np.sort(np.argsort(-np.ptp(table, axis=0), kind="stable")[:_MAX_ROW_COUNT])
    rows, table = np.arange(len(groups)), table[:, groups]
    figure, axes = create_figure(size=(7.5, 1.7 + 0.28 * len(groups)))
    axes.hlines(rows, table.min(axis=0), table.max(axis=0), color="#DDDDDD")
    axes.plot(observed[groups], rows, "|", color="black", ms=12, label="own figure")
    for name, values, marker in zip(means, table, itertools.cycle("osD^vP"), strict=False):
        axes.plot(values, rows, marker, markersize=5, alpha=0.8, label=f" {escape_label(name)}")
    axes.set_yticks(rows, [escape_label(labels[group]) for group in groups])
    subset = f": the {len(groups)} most sensitive of {len(labels):,} groups" * (
        len(groups) < len(labels)
    )
    axes.set(ylim=(len(groups) - 0.4, -0.6), xlabel=f"Best estimate{subset}")
    axes.locator_params(axis="x", nbins=6)
    figure.legend(loc="outside upper left", ncols=5, frameon=False)
    return figure
