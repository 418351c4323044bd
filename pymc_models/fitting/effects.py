"""What a multilevel model reports besides its groups: effects, change points and risk ratios."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from checks.arrays import Floats
from pymc_models.latent.structure import Nesting
from pymc_models.models.base import Draws, take_draws
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.multilevel_draws import compute_average_predictor

MIN_CHANGE_PROBABILITY = 0.5
_MAX_VALUE_COUNT = 5_000_000  # draws times cells
_MAX_LOG_RATIO = 700.0


class Effect(NamedTuple):
    """A posterior mean and an equal-tailed interval. The fields are JSON keys."""

    name: str
    mean: float
    lower: float
    upper: float


class Change(NamedTuple):
    """A lasting rise or fall in one group. The fields are JSON keys."""

    group: str
    period: str
    """The most probable first period at the new level."""
    probability: float
    """That the group has a change point in this direction."""
    mean: float
    """The size on the link scale, given that there is one, with its equal-tailed interval."""
    lower: float
    upper: float


class StandardizedRatios(NamedTuple):
    """Indirect standardisation. The fields are column names."""

    observed: Floats
    expected: Floats
    """The outcome of the group's own rows in an average group. It sums to the observed total."""
    standardised_ratio: Floats
    """The partly pooled ratio of the group's outcome to the expected one."""
    standardised_ratio_lower: Floats
    standardised_ratio_upper: Floats


def summarize_effects(model: MultilevelModel, draws: Draws, prob: float) -> dict[str, list[Effect]]:
    """Any `regions`, `periods` and `covariates`, the overall `drift`, and the `spreads`."""

    def summarize(names: Sequence[str], values: Floats) -> list[Effect]:
        bounds = np.quantile(values, _get_tail_levels(prob), axis=0).tolist()
        return list(map(Effect, names, values.mean(axis=0).tolist(), *bounds))

    spreads = {
        "group" if name == "spread" else name.removesuffix("_spread"): draws[name]
        for name in [*model.spread_priors, *(["noise"] if model.measurements else [])]
    }
    contrasts = model.compute_contrasts(draws)
    effects = {f"{dim}s": summarize(model.coords[dim], each) for dim, each in contrasts.items()}
    if (periods := contrasts.get("period")) is not None:
        effects["drift"] = summarize(["first to latest"], periods[:, -1:] - periods[:, :1])
    if "covariates" in effects and model.rows.is_additive:
        effects["covariate_ratios"] = [
            Effect(name, *convert_to_ratios(values)) for name, *values in effects["covariates"]
        ]
    return effects | {"spreads": summarize(list(spreads), np.column_stack([*spreads.values()]))}


def convert_to_ratios(differences: Sequence[float]) -> list[float]:
    """Differences in log odds or log rate, as odds ratios or rate ratios."""
    return np.exp(np.minimum(differences, _MAX_LOG_RATIO)).tolist()  # type: ignore[no-any-return]


def find_changes(model: MultilevelModel, draws: Draws, prob: float) -> tuple[list[Change], Floats]:
    """The probable rises and falls, most probable first; and each group's probability of any."""
    trends, changes = model.trends, []
    assert trends
    draws = _thin_draws(draws, len(trends.step_cells))
    steps = trends.compute_steps(draws["trend_effect"])
    probabilities = trends.compute_change_probabilities(draws, steps)
    groups = Nesting(trends.cells.groups[trends.step_cells], len(model.totals))
    log_unchanged, total = np.log1p(-np.minimum(probabilities, 1 - 1e-12)), np.zeros(1)
    for has_direction in steps > 0, steps <= 0:
        by_group = groups.sum_children(log_unchanged * has_direction)
        total, any_change = total + by_group, -np.expm1(by_group)
        for group in np.flatnonzero(any_change.mean(axis=0) >= MIN_CHANGE_PROBABILITY):
            own = np.flatnonzero(groups.parents == group)
            weights = probabilities[:, own] * has_direction[:, own]
            cell = trends.step_cells[own[weights.sum(axis=0).argmax()]]
            # In each draw, the sum of the steps that are change points, given that one is.
            sizes = (weights * steps[:, own]).sum(axis=1) / (any_change[:, group] + 1e-300)
            mass = any_change[:, group]
            bounds = np.quantile(sizes, _get_tail_levels(prob), weights=mass, method="inverted_cdf")
            period = model.coords["period"][trends.cells.periods[cell]]
            size = float(np.average(sizes, weights=mass))
            label = model.data.labels[int(group)]
            changes.append(Change(label, period, float(mass.mean()), size, *bounds.tolist()))
    changes.sort(key=lambda change: (-round(change.probability, 2), -abs(change.mean)))
    return changes, -np.expm1(total).mean(axis=0)


def compute_standardized_ratios(
    model: MultilevelModel, draws: Draws, prob: float
) -> StandardizedRatios:
    """Each group's outcome against what its own rows' covariates and periods predict.

    The rows are placed by the posterior means. A group's ratio is then a monotone function of its
    average predictor, so the bounds of that give the bounds of the ratio.
    """
    design, rows, link = model.design, model.rows, model.link
    groups, observed = Nesting(design.row_groups, len(model.totals)), model.totals.outcome
    means = {name: draws[name].mean(axis=0) for name in model.parameter_names}
    means["mu"] = link.apply_inverse_link(link.apply_link(draws["mu"]).mean())
    fitted = model.compute_predictor(means, "rows")
    baseline = link.apply_link(means["mu"]) + sum(
        level.apply("rows", means[level.effect_name]) for level in model.layout.dense_levels
    )
    if 0 < observed.sum() < link.apply_inverse_link(np.inf) * rows.size.sum():
        for _ in range(20):  # Newton's method for the average group
            score, information = map(np.sum, rows.compute_link_derivatives(baseline))
            baseline += np.clip(score / information, -1, 1)
            if abs(score) < 1e-9 * information:
                break
    expected = groups.sum_children(rows.size * link.apply_inverse_link(baseline))

    def compute_ratio(shift: Floats) -> Floats:
        predicted = rows.size * link.apply_inverse_link(fitted + groups.expand_parents(shift))
        return groups.sum_children(predicted) / np.where(expected > 0, expected, np.nan)

    averages = compute_average_predictor(model, _thin_draws(draws, model.layout.leaf_count))
    nodes, weights = hermegauss(3)
    levels = [*_get_tail_levels(prob), *special.ndtr(nodes)]
    shifts = np.quantile(averages, levels, axis=0) - averages.mean(axis=0)
    lower, upper, *at_nodes = map(compute_ratio, shifts)
    return StandardizedRatios(observed, expected, weights @ at_nodes / weights.sum(), lower, upper)


def _thin_draws(draws: Draws, draw_size: int) -> Draws:
    count = max(_MAX_VALUE_COUNT // draw_size, 250)
    return take_draws(draws, np.s_[:: -(-len(draws["mu"]) // count)])


def _get_tail_levels(prob: float) -> list[float]:
    return [(1 - prob) / 2, (1 + prob) / 2]
