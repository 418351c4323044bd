"""Designs of future data, and the distribution of the count that one arm may produce."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family

type TrueRate = float | Conjugate
"""One arm's true rate, or the distribution that it is drawn from."""

MIN_PROBABILITY = 1e-12
"""Counts with a smaller probability are not enumerated."""


def build_design(family: type[Family], sizes: Any, outcome: Any = 0) -> Family:
    """Arms with the given trials, exposures or standard errors, and by default zero outcomes."""
    shape = np.broadcast(outcome, sizes).shape
    outcome_dtype, size_dtype = family.get_dtypes().values()
    return family.from_arrays(
        np.full(shape, outcome, outcome_dtype), np.full(shape, sizes, size_dtype)
    )


def build_design_of_size(family: type[Family], sizes: Floats) -> Family:
    """Arms whose `Family.size` is nearest to `sizes`. That of an estimate is its precision."""
    if not family.is_additive:
        return build_design(family, np.maximum(sizes, 1e-200) ** -0.5)
    _, size_dtype = family.get_dtypes().values()
    return build_design(family, np.rint(sizes) if size_dtype is np.int64 else sizes)


def combine_rounds(rounds: Sequence[Family]) -> Family:
    """Each arm's data aggregated over `rounds`, which all have one shape."""
    family, shape = type(rounds[0]), rounds[0].outcome.shape
    columns = zip(*(data.arrays.values() for data in rounds), strict=True)
    stacked = family(*(np.ravel([np.broadcast_to(a, shape) for a in column]) for column in columns))
    index = np.tile(np.arange(rounds[0].outcome.size), len(rounds))
    return family(*(array.reshape(shape) for array in stacked.aggregate(index).arrays.values()))


def is_counted(data: object) -> bool:
    """Whether `data` is a family with integer outcomes, which can be enumerated."""
    return isinstance(data, Family) and data.outcome.dtype.kind == "i"


def compute_count_range(family: type[Family], size: float, rate: TrueRate) -> range:
    """Counts that hold all but a negligible probability, by Bernstein's bound."""
    means = size * _compute_rate_bounds(rate)
    margin = 7.5 * np.sqrt(compute_count_variances(family, size, rate)) + 20
    last = min(means[1] + margin[1], size * family.conjugate.support[1] if size else 0, 2**62)
    return range(int(max(means[0] - margin[0], 0)), int(last) + 1)


def compute_count_variances(family: type[Family], size: float, rate: TrueRate) -> Floats:
    """The variance of the count at the lowest and at the highest plausible rate."""
    rates = _compute_rate_bounds(rate)
    return np.asarray(size * rates * (1 - rates / family.conjugate.support[1]))


def compute_log_pmf(family: type[Family], size: float, rate: TrueRate, counts: Ints) -> Floats:
    """The log probability of each of `counts`."""
    data = build_design(family, size, counts)
    if size == 0:
        return np.where(counts == 0, 0.0, -np.inf)
    if isinstance(rate, Conjugate):
        return np.asarray(data.compute_log_marginal(rate))
    return data.log_likelihood(rate)


def enumerate_counts(family: type[Family], size: float, rate: TrueRate) -> tuple[Ints, Floats]:
    """The counts with a probability above `MIN_PROBABILITY`, and their log probabilities."""
    candidates = compute_count_range(family, size, rate)
    counts = np.arange(candidates.start, candidates.stop)
    log_pmf = compute_log_pmf(family, size, rate, counts)
    kept = np.flatnonzero(log_pmf > np.log(MIN_PROBABILITY))
    return counts[kept[0] : kept[-1] + 1], log_pmf[kept[0] : kept[-1] + 1]


def _compute_rate_bounds(rate: TrueRate) -> Floats:
    tails = np.array([MIN_PROBABILITY, 1 - MIN_PROBABILITY])
    return np.asarray(rate.ppf(tails) if isinstance(rate, Conjugate) else np.full(2, rate))
