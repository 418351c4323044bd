"""Raw measurements, whose sd differs by group and is unknown.

A group's variance is scaled inverse chi-squared about `noise` squared, so a small group borrows its
sd from the others. Integrating the variance out leaves a multivariate Student's t.
"""

from typing import TYPE_CHECKING, Self

import numpy as np

from checks.arrays import Floats, Ints
from checks.errors import InputError
from pymc_models.distributions import Distribution, Gamma, HalfNormal, LogNormal
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.distributions.special import LOG_ROOT_2PI, compute_log_rising_factorial
from pymc_models.families.normal import Estimates
from pymc_models.families.statistics import SufficientStatistics

if TYPE_CHECKING:
    from pymc_models.tables.table import Table

NOISE_SPREAD_PRIOR = HalfNormal(0.5)
"""The prior on `noise_spread`, which is about the sd of the groups' log sds."""


class Measurements(Estimates):
    """Measurements, or their means. `se` rests on the pooled sd, and serves checks and plots."""

    quantity = "mean"
    has_known_noise = False

    @classmethod
    def read_values(cls, table: "Table", column: str, group_index: Ints) -> Self:
        """Read a column with a row a measurement."""
        values = table.read_numbers(column)
        if table.is_boolean(column):
            raise InputError(
                f"Column {column!r} holds only 0 and 1: give it as the outcome instead."
            )
        return cls.from_values(values, column, group_index)

    @classmethod
    def from_values(cls, values: Floats, column: str, group_index: Ints) -> Self:
        """The `values` of `column`, each with their pooled sd within groups."""
        statistics = SufficientStatistics.from_values(
            group_index, values, int(group_index.max()) + 1
        )
        if not statistics.squares.sum() > 1e-26 * (values @ values):
            raise InputError(
                f"No group has two different values of {column!r}, so its noise cannot be told "
                "from real differences. Give a row a measurement, or estimates with standard "
                "errors."
            )
        return cls(values, np.full(len(values), statistics.pooled_sd))


class Means(Estimates):
    """Adjusted means of measurements, with standard errors that count as known."""

    quantity = "mean"


def compute_rounding_squares(values: Floats, group_index: Ints, group_count: int) -> Floats:
    """The sum of squares that rounding hides in each group whose values are all equal.

    Without it, such a group has an unbounded likelihood at an sd of zero. The variance is that of
    rounding to the least gap between two values, and at least 1% of the pooled variance.
    """
    statistics = SufficientStatistics.from_values(group_index, values, group_count)
    is_constant = (statistics.size > 1) & (statistics.squares <= 1e-26 * statistics.total**2)
    if not is_constant.any() or len(distinct := np.unique(values)) < 2:
        return np.zeros(group_count)
    variance = max(np.diff(distinct).min() ** 2 / 12, 0.01 * statistics.pooled_sd**2)
    return np.asarray(is_constant * (statistics.size - 1) * variance)


def build_noise_prior(spread_prior: Distribution) -> Distribution:
    """The prior on `noise`, which may be hundreds of times the spread or a hundredth of it."""
    return LogNormal(float(np.log(spread_prior.ppf(0.5))), 3.0)


def build_precision_population(noise: Values, noise_spread: Values) -> Gamma:
    """The distribution of the groups' precisions. Its shape is over 1: variances have a mean."""
    shape = 1 + 0.25 / noise_spread**2
    return Gamma(shape, shape * noise**2)


def compute_student_log_likelihood(
    squares: Values, counts: Values, precisions: Gamma, xp: MathBackend = NUMPY
) -> Values:
    """The log density of each group's `counts` values, from their `squares` about the truth."""
    shape, rate, half = precisions.shape, precisions.rate, counts / 2
    misfit = (shape + half) * xp.log1p(squares / (2 * rate))
    normalizer = compute_log_rising_factorial(shape, half, xp) - half * xp.log(rate)
    return normalizer - misfit - counts * LOG_ROOT_2PI
