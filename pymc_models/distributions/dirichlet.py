"""The distribution of a Dirichlet-weighted mean, sampled without storing the weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats

type GammaSampler = Callable[[Floats], Floats]
"""Maps an array of shapes to a row of standard Gamma values for each."""

_MIN_BULK_WEIGHT = 50
_MAX_KURTOSIS_ERROR = 0.1


class _Bulk(NamedTuple):
    """The weighted mean of the `value_count` lowest values. Arrays are (group_count, 1)."""

    value_count: int
    weight: Floats
    mean: Floats
    sd: Floats
    skew: Floats


def sample_weighted_means(values: Floats, concentrations: Floats, sample: GammaSampler) -> Floats:
    """The mean of each row of positive `values` under Dirichlet weights, a row of samples each."""
    order = values.argsort(axis=1)
    ordered = [np.take_along_axis(each, order, 1) for each in (values, concentrations)]
    total: Floats | float = 0.0
    weight: Floats | float = 0.0
    if bulk := _summarize_bulk(*ordered):
        # The mean of some values is independent of their total weight.
        shape = (2 / np.maximum(np.abs(bulk.skew), 1e-3)) ** 2
        slope = np.copysign(bulk.sd, bulk.skew) / np.sqrt(shape)
        total = sample(shape[:, 0]) * slope + (bulk.mean - shape * slope)
        total *= (weight := sample(bulk.weight[:, 0]))
        values, concentrations = (each[:, bulk.value_count :] for each in ordered)
    for index in range(values.shape[1]):
        gammas = sample(concentrations[:, index])
        weight += gammas
        total += gammas * values[:, index, None]
    return np.asarray(total / weight)


def _summarize_bulk(values: Floats, concentrations: Floats) -> _Bulk | None:
    """The most low values whose weighted mean is a shifted Gamma, to its fourth moment."""
    weight = concentrations.cumsum(axis=1) + 1e-300
    centre = values[:, [values.shape[1] // 2]]
    deviations = values / centre - 1
    first, second, third, fourth = (
        (concentrations * deviations**power).cumsum(axis=1) / weight for power in (1, 2, 3, 4)
    )
    fourth += first * (first * (6 * second - 3 * first**2) - 4 * third)
    third += first * (2 * first**2 - 3 * second)
    second = np.maximum(second - first**2, 1e-18)
    skew = 2 * third / second**1.5 * np.sqrt(weight + 1) / (weight + 2)
    kurtosis = 6 * (fourth / second**2 - 1) / (weight + 3)
    is_gamma = np.abs(kurtosis - 1.5 * skew**2) <= _MAX_KURTOSIS_ERROR
    is_valid = (is_gamma & (np.abs(skew) < 1) | (second < 1e-12)) & (weight >= _MIN_BULK_WEIGHT)
    if not len(candidates := np.flatnonzero(is_valid.all(axis=0))):
        return None
    last = candidates[-1:]
    sd = np.sqrt(second / (weight + 1))
    mean, sd = (centre * part[:, last] for part in (1 + first, sd))
    return _Bulk(int(last[0]) + 1, weight[:, last], mean, sd, skew[:, last].clip(-1, 1))
