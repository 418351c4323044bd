"""Simultaneous confidence bands for the empirical CDF of uniform values.

The band is that of Säilynoja, Bürkner and Vehtari (2022): pointwise binomial limits, widened to
hold for the whole curve. ECDFs are integer counts, so rounding cannot cause a false alarm.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats, Ints

BIN_COUNT = 100
LEVELS = np.arange(1, BIN_COUNT) / BIN_COUNT


def compute_ecdf_counts(values: Floats) -> Ints:
    """For each column of `values` in [0, 1], the count below each level: (column, level)."""
    column_count = values.shape[1]
    bins = np.minimum((values * BIN_COUNT).astype(np.int64), BIN_COUNT - 1)
    bins += BIN_COUNT * np.arange(column_count)
    counts = np.bincount(bins.ravel(), minlength=BIN_COUNT * column_count)
    return counts.reshape(column_count, BIN_COUNT).cumsum(axis=1)[:, :-1]


class EcdfBand(NamedTuple):
    """Inclusive limits on the count of `sample_size` uniform values below each of `LEVELS`."""

    sample_size: int
    lower: Ints
    upper: Ints

    def is_violated_by(self, counts: Ints) -> Bools:
        """Whether each ECDF, shape (..., level), is outside the band at any level."""
        return np.asarray(((counts < self.lower) | (counts > self.upper)).any(axis=-1))

    def compute_violation_probability(self) -> float:
        """The exact probability that the ECDF of uniform values violates the band.

        Uniform values are a Poisson process conditioned on its total. Its increments are
        independent, so one convolution per level sums the paths that stay inside.
        """
        size, mean = self.sample_size, self.sample_size / BIN_COUNT
        increment = _compute_poisson_pmf(np.arange(int(mean + 12 * math.sqrt(mean) + 30)), mean)
        paths, offset = np.ones(1), 0
        for lower, upper in zip([*self.lower, size], [*self.upper, size], strict=True):
            paths = np.convolve(paths, increment)[lower - offset : upper - offset + 1]
            offset = lower
        return float(1 - paths.sum() / _compute_poisson_pmf(np.array(size), size))

    def compute_detection_limits(self, level: float, power: float = 0.9) -> tuple[float, float]:
        """The true CDF values at `level` beyond which the band is violated with `power` or more."""
        index = round(level * BIN_COUNT) - 1
        size, lower, upper = self.sample_size, self.lower[index], self.upper[index]
        return (
            float(special.bdtri(lower - 1, size, power)) if lower > 0 else 0.0,
            float(special.bdtri(upper, size, 1 - power)) if upper < size else 1.0,
        )


@lru_cache(maxsize=64)
def compute_ecdf_band(sample_size: int, false_alarm: float) -> EcdfBand:
    """The narrowest band that uniform values violate with probability at most `false_alarm`."""
    radius = min(int(4.5 * math.sqrt(sample_size)) + 10, sample_size)  # over 9 standard deviations
    means = np.round(sample_size * LEVELS).astype(np.int64)
    counts = means[:, None] + np.arange(-radius, radius + 1)
    cdf = special.bdtr(counts.clip(0, sample_size), sample_size, LEVELS[:, None]) * (counts >= 0)

    def build_pointwise_band(tail: float) -> EcdfBand:
        lower = counts[:, 0] + (cdf <= tail).sum(axis=1)
        return EcdfBand(sample_size, lower, sample_size - lower[::-1])

    # Bisect the pointwise tail probability. The union bound makes the lower end valid.
    valid_tail, invalid_tail = false_alarm / (2 * len(LEVELS)), false_alarm / 2
    for _ in range(7):
        tail = math.sqrt(valid_tail * invalid_tail)
        if build_pointwise_band(tail).compute_violation_probability() <= false_alarm:
            valid_tail = tail
        else:
            invalid_tail = tail
    return build_pointwise_band(valid_tail)


def _compute_poisson_pmf(counts: Ints, mean: float) -> Floats:
    return np.asarray(np.exp(counts * math.log(mean) - mean - special.gammaln(counts + 1)))
