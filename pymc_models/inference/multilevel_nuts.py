"""A multilevel model for NUTS, with each effect standardised by a Gaussian approximation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs
from scipy import special

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.distributions import Distribution
from pymc_models.families.measurements import (
    NOISE_SPREAD_PRIOR,
    build_noise_prior,
    build_precision_population,
    compute_student_log_likelihood,
)
from pymc_models.inference.gaussian_approximation import (
    GaussianApproximation,
    fit_gaussian_approximation,
    list_levels,
    list_lower_sds,
)
from pymc_models.inference.parameterization import Parameterization
from pymc_models.inference.scale_transform import ScaleTransform
from pymc_models.models.base import Draws
from pymc_models.models.design import MAX_GROUP_COUNT, LevelName, apply_loadings
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.multilevel_draws import (
    compute_data_weight,
    sample_group_values,
    sample_new_group,
)
from pymc_models.models.trends import compute_step_variances
from pymc_models.priors.population import select_components

type _Inputs = Mapping[str, Any]
"""The result of `compute_inputs`, as arrays or as shared variables."""

MAX_EFFECT_COUNT = 12_000
MAX_ROW_COUNT = 100_000
MAX_MATRIX_SIZE = 5_000_000  # rows times covariate terms and periods
_MAX_STORED_VALUES = 20_000_000  # draws times groups


@dataclass(frozen=True, eq=False)
class MultilevelParameterization(Parameterization):
    model: MultilevelModel

    max_group_count = MAX_GROUP_COUNT

    def __post_init__(self) -> None:
        model = self.model
        effect_count = sum(level.size for level in model.design.explicit_levels)
        effect_count += len(model.trends.step_cells) if model.trends else 0
        term_count = 1 + sum(level.size for level in model.layout.dense_levels)
        for count, limit, noun in (
            (effect_count, MAX_EFFECT_COUNT, "effects"),
            (len(model.rows), min(MAX_ROW_COUNT, MAX_MATRIX_SIZE // term_count), "different rows"),
        ):
            if count > limit:
                raise InputError(
                    f"NUTS takes up to {limit:,} {noun}, and this model has {count:,}. Fit parts "
                    "of the table separately, or use fewer periods or covariates."
                )

    @cached_property
    def variable_names(self) -> list[str]:
        return self.model.parameter_names + ["tail_logits"] * self.model.has_outliers

    @cached_property
    def approximation(self) -> GaussianApproximation:
        return fit_gaussian_approximation(self.model)

    def build(self) -> pm.Model:
        return _build_graph(self.model, self.compute_inputs())

    def build_with_shared_inputs(self) -> tuple[pm.Model, Collection[str]]:
        shared = {
            name: pytensor.shared(value, name, shape=value.shape)
            for name, value in self.compute_inputs().items()
        }
        graph = _build_graph(self.model, shared)
        return graph, shared.keys() & {root.name for root in graph_inputs(graph.potentials)}

    def compute_inputs(self) -> Draws:
        model, approximation = self.model, self.approximation
        inputs = {
            "outcome": model.rows.outcome,
            "residuals": approximation.residuals,
            "origin": approximation.origin,
            "centre_sd": approximation.spreads["centre"],
        }
        if model.measurements:
            inputs["squares"] = model.group_squares
        for scale_name, transform in self._build_transforms().items():
            inputs |= {f"{scale_name}_{k}": value for k, value in transform._asdict().items()}
        for name, (matrix, variances, rotation) in approximation.estimators.items():
            inputs[f"{name}_variances"] = variances
            if rotation is None:  # each row contributes to one effect only
                inputs[f"{name}_estimator"] = matrix.sum(axis=0)
            else:
                inputs |= {f"{name}_estimator": matrix, f"{name}_rotation": rotation}
        return {name: np.array(value, float, order="C") for name, value in inputs.items()}

    def choose_thinning(self, chain_count: int, draw_count: int) -> int:
        value_count = chain_count * draw_count * len(self.model.totals)
        return min(value_count // _MAX_STORED_VALUES + 1, draw_count // 250)

    def sample_group_values(self, draws: Draws, rng: np.random.Generator) -> Draws:
        level = {}
        if self.model.has_outliers:
            probabilities = special.softmax(draws["tail_logits"], axis=-1)[..., None]
            uniforms = rng.random((*draws["mu"].shape, 1))
            level["tail_level"] = select_components(probabilities, uniforms)[..., 0]
        return level | sample_group_values(self.model, draws | level, rng)

    def summarize_pooling(self, draws: Draws, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return compute_data_weight(self.model, draws), sample_new_group(self.model, draws, rng)

    def _build_transforms(self) -> dict[str, ScaleTransform]:
        model, approximation = self.model, self.approximation
        spread_prior, transforms = model.prior.outline[1], {}
        for level in model.design.levels:
            prior, share = model.spread_priors[level.spread_name]
            transforms[level.spread_name] = ScaleTransform.from_estimate(
                prior,
                approximation.spreads[level.name] / share,
                level.size,
                approximation.log_likelihood_ratios[level.name],
            )
        if model.measurements:
            residual_count = len(model.measurements.values) - int(
                np.count_nonzero(model.group_sizes)
            )
            bartlett = -0.5 * model.row_statistics.size @ np.log(approximation.relative_variances)
            transforms["noise"] = ScaleTransform.from_estimate(
                build_noise_prior(spread_prior), approximation.noise, residual_count, np.inf
            )
            transforms["noise_spread"] = ScaleTransform.from_estimate(
                NOISE_SPREAD_PRIOR, 0.2, np.inf, float(bartlett)
            )
        return transforms


def _build_graph(model: MultilevelModel, inputs: _Inputs) -> pm.Model:
    levels, centre_prior = list_levels(model), model.prior.outline[0]
    with pm.Model() as graph:
        spreads: dict[LevelName, Any] = {"centre": inputs["centre_sd"]}
        for level in model.design.levels:
            prior, share = model.spread_priors[level.spread_name]
            spreads[level.name] = _add_scale(inputs, level.spread_name, prior, share)
        noise = _add_noise(model, inputs) if model.measurements else 1.0

        def estimate_effects(index: int, residuals: Any) -> tuple[Any, Any]:
            """The GLS estimates of level `index`, and their variances."""
            level, estimator = levels[index], inputs[f"{levels[index].name}_estimator"]
            if (
                level.name == "centre"
                and index == len(levels) - 2
                and not model.design.is_conjugate
            ):
                # As the spread nears zero, the weight moves to the largest groups.
                groups, error = estimate_effects(index + 1, residuals)
                weights = 1 / (error + spreads["group"] ** 2)
                variance = 1 / weights.sum(keepdims=True)
                return (weights * groups).sum() * variance, variance
            variances = inputs[f"{level.name}_variances"]
            lower_sds = list_lower_sds(levels, index, spreads, noise)
            error = sum(variances[:, i] * sd**2 for i, sd in enumerate(lower_sds))
            if level.rows.ndim == 2:
                return pt.dot(estimator, residuals), error
            return pt.zeros(level.size)[level.rows].inc(estimator * residuals), error

        fitted = _add_trends(model) if model.trends else pt.zeros(len(model.rows))
        for index, level in enumerate(levels[: len(model.design.explicit_levels) + 1]):
            name, sd = level.name, spreads[level.name]
            estimate, error = estimate_effects(index, inputs["residuals"] - fitted)
            variance = error / (error + sd**2)
            offset = pm.Flat(f"{name}_offset", shape=level.size)
            z = sd * estimate / (error + sd**2) + pt.sqrt(variance) * offset
            log_jacobian = 0.5 * pt.log(variance).sum()

            if name == "centre":
                link, point = centre_prior.link, inputs["origin"] + sd * z[0]
                if link != model.link:  # the prior's bounds would be discontinuities in `point`
                    point, log_jacobian = offset[0], 0.0
                mu = pm.Deterministic("mu", link.apply_inverse_link(point, pt))
                log_jacobian += link.compute_log_jacobian(point, pt)
                pm.Potential(name, pm.logp(centre_prior.to_pymc(), mu) + log_jacobian)
                point = point if link == model.link else model.link.apply_link(mu, pt)
                fitted += point - inputs["origin"]
                continue
            if name == "group" and model.has_outliers:
                scales = model.tails.compute_spreads(sd, model.link)[:, None] / sd
                log_prior = _mix_components(model, -0.5 * (z / scales) ** 2 - pt.log(scales))
            else:
                log_prior = -0.5 * (z**2).sum()
            pm.Potential(name, log_jacobian + log_prior)
            if level.rows.ndim == 2:
                z = pt.dot(inputs[f"{name}_rotation"], z)
            fitted += apply_loadings(level.rows, pm.Deterministic(level.effect_name, sd * z))

        point = inputs["origin"] + fitted
        pm.Potential("evidence", _build_log_likelihood(model, inputs, point, graph))
    return graph


def _mix_components(model: MultilevelModel, log_densities: Any, repeats: Any = 1) -> Any:
    """The log density of all groups from each component's, with the tail level summed out."""
    highest = pt.max(log_densities, axis=0)
    ratios = pt.exp(pt.maximum(log_densities - highest, -300))
    logits = (repeats * pt.log(pt.dot(model.tails.weights, ratios))).sum(axis=1)
    logits = pm.Deterministic("tail_logits", logits + np.log(model.tails.level_probabilities))
    return (repeats * highest).sum() + pt.logsumexp(logits)


def _add_trends(model: MultilevelModel) -> Any:
    """Add each group's path, and return what it adds to the rows.

    A step is the walk's sd times the sinh of a coordinate, which brings a change point within a
    few units of zero however small the walk is.
    """
    trends, (prior, share) = model.trends, model.spread_priors["trend_spread"]
    assert trends
    variables = {
        "trend_spread": pm.Deterministic("trend_spread", share * prior.to_pymc("trend_unshared")),
        "change_size": model.hyperpriors["change_size"].distribution.to_pymc("change_size"),
    }
    probability = trends.change_prior.to_pymc("change_probability")
    walk, change = compute_step_variances(variables, trends.durations)
    coordinate = pm.Flat("trend_coordinate", shape=len(trends.durations))
    z, ratio = pt.sinh(coordinate), walk / change
    log_prior = pt.logaddexp(
        pt.log1p(-probability) - 0.5 * z**2,
        pt.log(probability) + 0.5 * (pt.log(ratio) - ratio * z**2),
    )
    pm.Potential("trend", (log_prior + pt.log(pt.cosh(coordinate))).sum())
    path = pm.Deterministic("trend_effect", trends.accumulate_steps(pt.sqrt(walk) * z, pt))
    return model.design.levels[-1].apply("rows", path)


def _add_noise(model: MultilevelModel, inputs: _Inputs) -> Any:
    """Add `noise` and `noise_spread`, and return the sd that the effects' estimates have."""
    counts = model.group_sizes[model.group_sizes > 0]
    noise_spread = _add_scale(inputs, "noise_spread", NOISE_SPREAD_PRIOR)
    shape = build_precision_population(1.0, noise_spread).shape
    # The more alike the sds are, the more precisely they determine `noise`, which makes a funnel.
    unit = (1 / (0.25 / shape + 0.5 / counts)).sum() ** -0.5
    noise = _add_scale(inputs, "noise", build_noise_prior(model.prior.outline[1]), unit=unit)
    shrinkage = 3 / (counts.max() + 2)  # a large group's own sd does not follow `noise`
    return noise**shrinkage * inputs["noise_estimate"] ** (1 - shrinkage)


def _add_scale(
    inputs: _Inputs, name: str, prior: Distribution, share: float = 1.0, unit: Any = 1.0
) -> Any:
    transform = ScaleTransform(*(inputs[f"{name}_{field}"] for field in ScaleTransform._fields))
    return pm.Deterministic(name, share * transform.add_variable(name, prior, unit))


def _build_log_likelihood(
    model: MultilevelModel, inputs: _Inputs, point: Any, graph: pm.Model
) -> Any:
    """The log likelihood, when the explicit effects put the rows at `point` on the link scale."""
    rows = model.rows
    if not rows.is_censored.any():  # a simulation may then replace the outcomes
        rows = rows.from_arrays(inputs["outcome"], rows.design)
    if model.measurements:
        between = rows.size * (rows.outcome - point) ** 2
        squares = pt.as_tensor(inputs["squares"])[model.design.row_groups].inc(between)
        precisions = build_precision_population(graph["noise"], graph["noise_spread"])
        return compute_student_log_likelihood(squares, model.group_sizes, precisions, pt).sum()
    if not model.design.is_conjugate:
        return rows.compute_link_log_likelihood(point, pt).sum()

    repeats: Any = 1
    if (
        isinstance(rows.outcome, np.ndarray) and not model.trends
    ):  # identical rows are evaluated once
        loadings = [level.rows for level in model.design.explicit_levels]
        keys = np.column_stack([rows.deduplicate()[1], *loadings])
        _, distinct, repeats = np.unique(keys, axis=0, return_index=True, return_counts=True)
        rows, point = rows.take(distinct), point[distinct]
    spread = graph[model.design.levels[-1].spread_name]
    centres = model.link.apply_inverse_link(point, pt)
    if model.design.cells or not model.has_outliers:
        return (repeats * rows.compute_marginal_kernel(rows.population(centres, spread), pt)).sum()
    spreads = model.tails.compute_spreads(spread, model.link)
    populations = [rows.population(centres, spreads[i]) for i in range(len(model.tails.scales))]
    kernels = [rows.compute_marginal_kernel(population, pt) for population in populations]
    return _mix_components(model, pt.stack(kernels), repeats)
