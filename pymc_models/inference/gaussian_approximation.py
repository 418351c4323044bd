"""A normal approximation to a multilevel model's effects, for any values of the spreads.

Centred effects diverge on sparse data, and non-centred ones on rich data. Standardising each effect
by its approximate conditional posterior suits both. That is only a change of variables: a poor
approximation would slow the sampler, not bias it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from checks.arrays import Floats
from pymc_models.models.design import LevelName, VarianceComponent
from pymc_models.models.multilevel import MultilevelModel

_ITERATION_COUNT = 12
_NO_DATA_VARIANCE = 1e12  # of an estimate from no data, as a multiple of its level's variance
_ONE_SD_LEVELS = special.ndtr(np.array([-1.0, 0.0, 1.0]))


class GlsEstimator(NamedTuple):
    """Estimates one level's effects from the residuals of the levels above it."""

    matrix: Any
    """From the rows' residuals to the rotated effects."""
    variances: Floats
    """Each estimate's variance is this times the squares of `list_lower_sds`."""
    rotation: Floats | None
    """For matrix loadings, the axes along which the estimates are independent."""


class GaussianApproximation(NamedTuple):
    estimators: Mapping[LevelName, GlsEstimator]
    origin: float
    """The prior median of the centre, on the link scale."""
    residuals: Floats
    """Each row's working response, minus the origin."""
    spreads: Mapping[LevelName, float]
    """Point estimates. That of the centre is the sd of its prior."""
    noise: float
    """A point estimate of the sd of a measurement, or 1."""
    relative_variances: Floats
    """Each row's variance of a measurement, as a multiple of `noise` squared."""
    log_likelihood_ratios: Mapping[LevelName, float]
    """Approximately, of each level's estimated spread against a spread of zero."""


def list_levels(model: MultilevelModel) -> list[VarianceComponent]:
    """The model's levels, with the centre as the outermost of the nested ones."""
    zeros = np.zeros(len(model.rows), np.int64)
    levels = [VarianceComponent("centre", 1, zeros, zeros)]
    levels += map(VarianceComponent.expand_basis, model.design.levels)
    return sorted(levels, key=lambda level: -level.rows.ndim)


def list_lower_sds(
    levels: list[VarianceComponent], index: int, spreads: Mapping[LevelName, Any], noise: Any
) -> list[Any]:
    """The sds that add error to the estimates of level `index`, innermost first."""
    return [noise, *(spreads[level.name] for level in levels[:index:-1])]


def fit_gaussian_approximation(model: MultilevelModel) -> GaussianApproximation:
    """Iteratively reweighted least squares, with MacKay's update for the spreads."""
    rows, link, levels = model.rows, model.link, list_levels(model)
    lower, origin, upper = link.apply_link(model.prior.outline[0].ppf(_ONE_SD_LEVELS))
    spread_prior, share = model.spread_priors["spread"]
    prior_spread = share * float(spread_prior.ppf(0.5))
    overall = rows.aggregate_all().update(rows.defaults(None).flat).mean
    point = link.apply_link(rows.update(rows.population(overall, prior_spread)).mean)
    spreads = {level.name: prior_spread for level in levels}
    spreads["centre"] = max((upper - lower) / 2, abs(float(point.mean()) - origin))
    matrices = {level.name: _build_loading_matrix(level) for level in levels}
    noise, relative_variances = 1.0, np.ones(len(rows))
    if model.measurements:
        groups, inverse = np.unique(model.design.row_groups, return_inverse=True)
        group_means = rows.aggregate(inverse).observed[inverse]
        noise, relative_variances = _estimate_noise(model, group_means, len(groups))

    for _ in range(_ITERATION_COUNT):
        score, precision = rows.compute_link_derivatives(point)
        residuals = point + score / precision - origin
        estimators = _build_estimators(
            levels, matrices, relative_variances / precision, spreads, noise
        )
        ratios: dict[LevelName, float] = {}
        result = GaussianApproximation(
            estimators, origin, residuals, dict(spreads), noise, relative_variances, ratios
        )
        remainder, degrees_of_freedom = residuals, 0.0
        for index, level in enumerate(levels):
            estimator, variance = estimators[level.name], spreads[level.name] ** 2
            lower_sds = list_lower_sds(levels, index, result.spreads, noise)
            error = estimator.variances @ np.square(lower_sds)
            data_weight, estimates = variance / (variance + error), estimator.matrix @ remainder
            effects = data_weight * estimates
            if level.rows.ndim == 1:  # the centre would move towards the most precise effects
                estimates = estimates - np.average(estimates, weights=1 / error)
            ratios[level.name] = _compute_log_ratio(estimates**2 / error, levels[index + 1 :])
            if level.name != "centre":
                floor = min(prior_spread**2, float(np.median(error)))
                spreads[level.name] = np.sqrt((effects @ effects + floor) / (data_weight.sum() + 1))
            rotated = effects if estimator.rotation is None else estimator.rotation @ effects
            remainder = remainder - matrices[level.name] @ rotated
            degrees_of_freedom += data_weight.sum()
        step = origin + residuals - remainder - point
        point = point + (step.clip(-1, 1) if rows.is_additive else step)
        if model.measurements:
            noise, relative_variances = _estimate_noise(model, point, degrees_of_freedom)
    return result


def _compute_log_ratio(squared_scores: Floats, lower_levels: list[VarianceComponent]) -> float:
    """From squared z-scores. Where there is a lower level, its spread can absorb the misfit."""
    ratio = max(float(squared_scores.mean()), 1.0)
    deviance = len(squared_scores) * (ratio - 1 - np.log(ratio))
    if lower_levels:
        deviance = lower_levels[-1].size * np.log1p(deviance / lower_levels[-1].size)
    return float(deviance) / 2


def _estimate_noise(
    model: MultilevelModel, fitted: Floats, degrees_of_freedom: float
) -> tuple[float, Floats]:
    """The typical sd of a measurement, and each row's variance as a multiple of its square."""
    statistics, group = model.row_statistics, model.design.row_groups
    squares = statistics.squares + statistics.size * (statistics.mean - fitted) ** 2
    pooled = squares.sum() / max(statistics.size.sum() - degrees_of_freedom, 1.0)
    own = (np.bincount(group, squares) + 3 * pooled) / (np.bincount(group, statistics.size) + 2)
    return float(np.sqrt(pooled)), own[group] / pooled


def _build_loading_matrix(level: VarianceComponent) -> Any:
    if level.rows.ndim == 2:
        return level.rows
    count = len(level.rows)
    return sparse.csr_array((np.ones(count), level.rows, np.arange(count + 1)), (count, level.size))


def _build_estimators(
    levels: list[VarianceComponent],
    matrices: Mapping[LevelName, Any],
    row_variances: Floats,
    spreads: Mapping[LevelName, float],
    noise: float,
) -> dict[LevelName, GlsEstimator]:
    """Generalised least squares for each level, marginalising the lower ones by Woodbury."""
    estimators, lower_levels = {}, list[tuple[Any, Any, Any]]()
    precision = sparse.diags_array(1 / (noise**2 * row_variances))
    for level in reversed(levels):
        loadings, variance, rotation = matrices[level.name], spreads[level.name] ** 2, None
        weighted = precision @ loadings
        for _, inner, gain in lower_levels:
            weighted = weighted - inner @ (gain @ (inner.T @ loadings))
        if level.rows.ndim == 1:
            information = weighted.sum(axis=0)
        else:
            information, rotation = np.linalg.eigh(loadings.T @ weighted)
            weighted = weighted @ rotation
        has_data = information * variance > 1 / _NO_DATA_VARIANCE
        matrix = sparse.diags_array(has_data / np.where(has_data, information, 1)) @ weighted.T
        no_data_variance = _NO_DATA_VARIANCE * variance / noise**2
        columns = [np.where(has_data, matrix**2 @ row_variances, no_data_variance)]
        columns += [((matrix @ inner) ** 2).sum(axis=1) for inner, _, _ in lower_levels]
        estimators[level.name] = GlsEstimator(matrix, np.column_stack(columns), rotation)
        gain = sparse.diags_array(1 / (1 / variance + information))
        lower_levels.append((loadings, weighted, gain))
    return estimators
