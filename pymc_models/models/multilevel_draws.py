"""What follows from posterior draws of a multilevel model's parameters, by any engine."""

from collections.abc import Mapping

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.latent.approximation import MAX_BATCH_SIZE
from pymc_models.latent.likelihoods import ConjugateLikelihood, MeasurementLikelihood
from pymc_models.latent.paths import Message, filter_backward
from pymc_models.latent.structure import (
    MIN_PRECISION,
    TAIL_SCORE,
    LeafDensity,
    LeafValues,
    choose_components,
)
from pymc_models.models.base import Draws, take_draws
from pymc_models.models.multilevel import MultilevelModel, flatten_draws
from pymc_models.models.trends import compute_step_variances

_MAX_WEIGHT_VALUES = 100_000  # draws times cells, for the data weights


def name_latent_draws(model: MultilevelModel, trace: Draws) -> Draws:
    """Draws of `latent`, as the model's parameters."""
    draws = {"mu": model.link.apply_inverse_link(trace["coefficients"][..., 0])}
    draws |= {name: trace[name] for name in model.parameter_names if name in trace}
    if model.has_outliers:
        draws["tail_level"] = model.group_effect.level_thresholds.searchsorted(trace[TAIL_SCORE])
    return draws | model.layout.name_effects(trace)


def sample_group_values(
    model: MultilevelModel,
    draws: Draws,
    rng: np.random.Generator,
    emulator: LeafDensity | None = None,
) -> Draws:
    """Draw each group's value, component and sd from their posterior, given the parameters."""
    shape, flat = draws["mu"].shape, flatten_draws(draws)
    draw_count, likelihood = len(flat["mu"]), emulator or model.latent.likelihood
    if model.has_outliers and "group_effect" not in draws and not emulator and draw_count > 128:
        assert isinstance(likelihood, ConjugateLikelihood)
        pilot = _compute_leaf_values(model, take_draws(flat, np.s_[:: draw_count // 64 + 1]))
        likelihood = likelihood.emulate(pilot) or likelihood

    latest_data = model.last_level_data.take(model.design.levels[-1].groups)

    def sample_block(draws: Draws) -> Draws:
        added: Draws = {}
        if model.has_outliers and "group_effect" in draws:
            hyperparameters = model.get_hyperparameters(draws)
            log_weights, sds = model.group_effect.compute_components(hyperparameters)
            scores = log_weights - np.log(sds) - 0.5 * (draws["group_effect"] / sds) ** 2
            added["component"] = choose_components(scores, rng.random(scores.shape[1:]))[0]
        elif model.has_outliers:
            assert isinstance(likelihood, ConjugateLikelihood)
            scores = likelihood.compute_component_scores(_compute_leaf_values(model, draws))
            added["component"] = choose_components(scores, rng.random(scores.shape[1:]))[0]
        if isinstance(likelihood, MeasurementLikelihood):
            added["sd"] = likelihood.sample_sds(_compute_leaf_values(model, draws), rng)
        if model.design.is_conjugate:
            population = model.build_population(draws | added, "groups")
            added[model.quantity] = latest_data.update(population).draw(rng)
        return added

    leaf_count = model.layout.leaf_count if model.measurements else len(model.totals)
    step = max(MAX_BATCH_SIZE // leaf_count, 1)
    blocks = [
        sample_block(take_draws(flat, np.s_[i : i + step])) for i in range(0, draw_count, step)
    ]
    added = {
        name: np.concatenate([block[name] for block in blocks]).reshape(*shape, -1)
        for name in blocks[0]
    }
    if not model.design.is_conjugate:
        added[model.quantity] = model.compute_expected(draws, "groups")
    return added


def sample_new_group(
    model: MultilevelModel,
    draws: Draws,
    rng: np.random.Generator,
    regions: Mapping[str, int] | None = None,
    terms: Floats | None = None,
) -> Floats:
    """Draw the value of one more group in the latest period, on a new last axis.

    Args:
        model: The fitted model.
        draws: Posterior draws.
        rng: For the group's own effects.
        regions: Its index in each level of regions that is not a new one.
        terms: Its covariate terms in the table's units. NaN means the average or the case mix.
    """
    design, case_mix, point = model.design, model.case_mix, model.compute_typical(draws)[..., None]
    if model.has_outliers:
        draws = draws | {"component": model.sample_components(draws, 1, rng)}
    if terms is not None and design.scaling:
        standardized = np.nan_to_num((terms - design.scaling.means) / design.scaling.scales)
        point = point + (draws["covariate_effect"] @ standardized)[..., None]
        case_mix = case_mix and case_mix._replace(is_mixed=case_mix.is_mixed * np.isnan(terms))
    for level in design.explicit_levels:
        if regions and level.name in regions:
            point = point + draws[level.effect_name][..., regions[level.name], None]
        elif level.is_nested:
            point = rng.normal(point, model.compute_sds(draws, level.spread_name))
    if trends := model.trends:
        point += trends.sample_steps(draws, trends.full_durations, rng).sum(axis=-1, keepdims=True)
    if case_mix:
        return np.asarray(case_mix.standardize(point, draws["covariate_effect"], model.link))
    value = model.link.apply_inverse_link(point)
    if design.is_conjugate:
        sds = model.compute_sds(draws, design.levels[-1].spread_name)
        value = model.rows.population(value, sds).draw(rng)
    return np.asarray(value)


def compute_paths(model: MultilevelModel, draws: Draws, cells: Ints) -> Floats:
    """The values in these `cells` without their own noise: each group's underlying path."""
    design, shared = model.design, model.design.period_weights
    assert design.cells
    assert shared is not None
    point = model.compute_lasting_predictor(draws)[..., design.cells.groups[cells]]
    point += draws["period_effect"] @ (shared[design.cells.periods[cells]] - shared[-1]).T
    if model.trends:
        latest = design.levels[-1].groups[design.cells.groups[cells]]
        point += draws["trend_effect"][..., cells] - draws["trend_effect"][..., latest]
    return np.asarray(model.standardize(point, draws))


def compute_average_predictor(model: MultilevelModel, draws: Draws) -> Floats:
    """Each group's mean predictor, weighting its rows by size, for draws on one axis."""
    layout, values = model.layout, _compute_leaf_values(model, draws)
    sizes = model.rows.size[layout.row_order]
    leaf_sizes = layout.rows.sum_children(sizes)
    sums = values.intercepts * leaf_sizes
    sums += values.slopes @ layout.rows.sum_children(layout.row_covariates * sizes)
    group_sizes = leaf_sizes.reshape(-1, layout.group_count).sum(axis=0).clip(1e-300)
    return np.asarray(sums.reshape(len(sums), -1, layout.group_count).sum(axis=1) / group_sizes)


def compute_data_weight(model: MultilevelModel, draws: Draws) -> Floats:
    """The derivative of each group's estimate with respect to a shift of all its own data.

    The shared effects are fixed. Unless the groups are conjugate, it is taken on the link scale in
    a normal approximation.
    """
    flat, layout, last = flatten_draws(draws), model.layout, model.design.levels[-1]
    stride = -(-len(flat["mu"]) // int(np.clip(_MAX_WEIGHT_VALUES // last.size, 100, 400)))
    draws = take_draws(flat, np.s_[::stride])
    if model.latent.group_effect is None:
        data = model.last_level_data
        weights = data.size / data.update(model.build_population(draws, "groups")).worth
        return np.asarray(weights.mean(axis=0).round(9))
    if model.measurements:
        unit_precision = draws["sd"] ** -2
    else:
        values = draws[model.quantity] if model.design.cells else draws[model.quantity].mean(axis=0)
        unit_precision = np.exp(model.link.compute_log_jacobian(model.link.apply_link(values)))
    sizes = np.zeros(layout.leaf_count)
    sizes[layout.last_level_leaves] = model.last_level_data.size
    precision = sizes.reshape(-1, layout.group_count) * np.atleast_2d(unit_precision)[:, None]
    cells, retention = Message(precision + MIN_PRECISION, np.zeros(1)), np.ones(1)
    if model.design.cells:
        variance = draws["cell_spread"][:, None, None] ** 2
        latest = precision.reshape(len(precision), -1)[:, layout.last_level_leaves[last.groups]]
        cells, retention = cells.add_variance(variance), 1 / (1 + latest * variance[:, 0])
    group_precision = cells.precision.sum(axis=1)
    if trends := model.trends:
        walk, change = compute_step_variances(draws, trends.durations)
        steps = trends.compute_steps(draws["trend_effect"])
        is_change = trends.compute_change_probabilities(draws, steps) > 0.5
        variances = np.zeros((len(steps), layout.leaf_count))
        variances[:, layout.last_level_leaves[trends.step_cells]] = np.where(
            is_change, change, walk
        )
        variances = variances.reshape(len(steps), -1, layout.group_count)[:, 1:]
        filtered = filter_backward(cells, variances).precision
        retention = retention / (1 + filtered[:, 1:] * variances).prod(axis=1)
        group_precision = filtered[:, 0]
    retention = retention / (1 + group_precision * model.compute_sds(draws, "spread") ** 2)
    return np.asarray((1 - retention.mean(axis=0)).round(9))


def _compute_leaf_values(model: MultilevelModel, draws: Draws) -> LeafValues:
    coefficients = model.layout.stack_coefficients(model.link.apply_link(draws["mu"]), draws)
    intercepts = model.layout.compute_intercepts(coefficients, draws)
    slopes = coefficients[:, 1 + model.layout.row_terms]
    return LeafValues(intercepts, slopes, model.get_hyperparameters(draws))
