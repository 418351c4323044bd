"""The table of prior predictive quantiles that `vet` shows beside its verdict."""

from typing import NamedTuple, Self

import numpy as np

from checks.arrays import Floats
from checks.gate.rule import TAIL, Bounds
from pymc_models.families.base import Family
from pymc_models.gate.history import sample_prior_predictive
from pymc_models.models.base import Model
from pymc_models.priors.types import Prior

_EXCHANGEABLE_DRAW_COUNT = 100_000
_MIN_MODEL_DRAW_COUNT, _MAX_MODEL_DRAW_COUNT = 200, 4_000
_MAX_SIMULATED_VALUES = 4_000_000


class PredictionRow(NamedTuple):
    """The median and 89% interval of one prediction. The fields are the table's columns."""

    data: str
    median: float
    lower: float
    upper: float
    p_inside: float

    @classmethod
    def from_draws(cls, label: str, draws: Floats, bounds: Bounds) -> Self:
        median, lower, upper = np.quantile(draws, [0.5, TAIL, 1 - TAIL], method="inverted_cdf")
        p_inside = float(np.mean((bounds[0] <= draws) & (draws <= bounds[1])))
        return cls(label, median, lower, upper, p_inside)


def predict_exchangeable_groups(
    prior: Prior, design: Family, bounds: Bounds, rng: np.random.Generator
) -> list[PredictionRow]:
    """The observed value of the smallest and of the largest group of `design`."""
    if not (groups := _find_extreme_groups(design.size)):
        return []
    design, size_name = design.take(groups), list(design.arrays)[-1]
    draws = sample_prior_predictive(prior, design, _EXCHANGEABLE_DRAW_COUNT, rng)
    return [
        PredictionRow.from_draws(f"{size_name} {size:,.10g}", values, bounds)
        for size, values in zip(design.design, draws.T, strict=True)
    ]


def predict_multilevel_groups(
    model: Model, bounds: Bounds, rng: np.random.Generator
) -> list[PredictionRow]:
    """The same from every level of `model`, and the parameter that covariates make least sure."""
    draw_count = _MAX_SIMULATED_VALUES // model.observation_count
    draw_count = min(max(draw_count, _MIN_MODEL_DRAW_COUNT), _MAX_MODEL_DRAW_COUNT)
    groups = _find_extreme_groups(model.totals.size)
    parameters, observed = [], []
    for _ in range(draw_count):
        draws = model.sample_prior(rng)
        parameters.append(draws[model.quantity])
        totals = model.aggregate_observations(model.sample_observations(draws, rng))
        observed.append(totals.take(groups).observed)

    rows = []
    group_index = model.data.factors["group"].index
    if not all(covariate.varies_within(group_index) for covariate in model.data.covariates):
        values = np.array(parameters)
        widest = np.ptp(np.quantile(values, [TAIL, 1 - TAIL], axis=0), axis=0).argmax()
        label = f"long run, {model.data.labels[int(widest)]}"
        rows.append(PredictionRow.from_draws(label, values[:, widest], bounds))
    for size, values in zip(model.group_sizes[groups], np.transpose(observed), strict=True):
        label = f"{model.total_names[1]} {size:,.10g}"
        rows.append(PredictionRow.from_draws(label, values, bounds))
    return rows


def _find_extreme_groups(sizes: Floats) -> list[int]:
    """The indices of the minimum and the maximum of the positive `sizes`, without repeats."""
    if not (nonempty := np.flatnonzero(sizes > 0)).size:
        return []
    extremes = nonempty[[sizes[nonempty].argmin(), sizes[nonempty].argmax()]]
    return list(dict.fromkeys(extremes.tolist()))
