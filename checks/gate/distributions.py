"""The interface that the gate needs of a predictive distribution, exact or simulated."""

import math
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats

_MAX_FLOAT = sys.float_info.max


class PredictiveDistribution(Protocol):
    """A univariate distribution. `ppf` of 0 and 1 gives the bounds of its support."""

    def cdf(self, x: Floats, /) -> Any: ...

    def ppf(self, p: Floats, /) -> Any: ...


class EmpiricalDistribution:
    """The distribution of simulated values. NaN and infinity lie outside every range."""

    def __init__(
        self, values: ArrayLike, *, is_unbounded: bool = False, is_success_count: bool = False
    ) -> None:
        """The flags state what draws cannot show: no upper bound, or a number of trials."""
        self.sorted = np.sort(np.asarray(values, dtype=float), axis=None)
        self.sorted[np.searchsorted(self.sorted, np.nan) :] = np.inf
        self.is_unbounded, self.is_success_count = is_unbounded, is_success_count

    @classmethod
    def from_sorted(cls, values: Floats, is_unbounded: bool, is_success_count: bool) -> Self:
        """The distribution of `values`, which are sorted and hold no NaN, without a copy."""
        self = cls.__new__(cls)
        self.sorted, self.is_unbounded, self.is_success_count = (
            values,
            is_unbounded,
            is_success_count,
        )
        return self

    def __len__(self) -> int:
        return len(self.sorted)

    def cdf(self, x: Floats, /) -> Floats:
        finite = np.minimum(np.maximum(x, -_MAX_FLOAT), _MAX_FLOAT)
        return self.sorted.searchsorted(finite, side="right") / len(self.sorted)

    def ppf(self, p: Floats, /) -> Floats:
        values = self.sorted[np.minimum((p * len(self)).astype(int), len(self) - 1)]
        return np.where(p == 1, np.inf, values) if self.is_unbounded else values

    def list_quantiles(self, levels: Iterable[float]) -> list[float]:
        """`ppf` for a few levels below 1, without the overhead of array operations."""
        count = len(self.sorted)
        return [self.sorted.item(min(int(level * count), count - 1)) for level in levels]

    @property
    def is_integer(self) -> bool:
        return bool(np.all(self.sorted == np.floor(self.sorted)))


def compute_mass(predicted: PredictiveDistribution, lower: ArrayLike, upper: ArrayLike) -> Floats:
    """Probability of each closed interval [`lower`, `upper`]."""
    bounds = np.array([np.nextafter(lower, -np.inf), upper], dtype=float)
    lower_cdf, upper_cdf = np.reshape(predicted.cdf(bounds.ravel()), bounds.shape)
    mass: Floats = np.maximum(upper_cdf - lower_cdf, 0.0)
    return mass


@lru_cache(maxsize=4096)  # the elements of a long vector repeat the same proportions
def compute_wilson_bound(draw_count: float, z: float, proportion: float) -> float:
    """Wilson score bound of `proportion`: the upper bound for positive `z`, else the lower.

    At a proportion of 0, where Wilson's upper bound is loose, the exact binomial bound is used.
    """
    if proportion == 0 and z > 0:
        return -math.expm1(math.log(math.erfc(z / math.sqrt(2)) / 2) / draw_count)
    k = z**2 / draw_count
    margin = z * math.sqrt((proportion * (1 - proportion) + k / 4) / draw_count)
    return (proportion + k / 2 + margin) / (1 + k)
