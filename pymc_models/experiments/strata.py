"""Stratified estimates from data with different allocations, in which the baseline cancels.

A stratum is a round, or a segment within a round. Summing strata confounds the arms with changes in
the baseline (Simpson's paradox); an average with the same weights for every arm does not.

The last two axes of all statistics here are (arm_count, experiment_count).
"""

from collections.abc import Sequence

import numpy as np

from checks.arrays import Floats
from pymc_models.families.statistics import SufficientStatistics


def compute_row_weights(size: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The effective size of a weighted average over axis 0, and one visitor's weight in it.

    A stratum in which an arm is empty gets zero weight.
    """
    weights = weights * (size > 0).all(axis=-2, keepdims=True)
    weights = weights * invert_positive(weights.sum(axis=0))
    row_weights = weights * invert_positive(size)
    return invert_positive((weights * row_weights).sum(axis=0)), row_weights


def average_strata(strata: SufficientStatistics, weights: Floats) -> SufficientStatistics:
    """The equivalent sample with the mean and precision of a weighted average over axis 0."""
    size, row_weights = compute_row_weights(strata.size, weights)
    total = size * (row_weights * strata.total).sum(axis=0)
    squares = size**2 * (row_weights**2 * strata.squares).sum(axis=0)
    return SufficientStatistics(size, total, squares)


def compute_round_weights(size: Floats) -> Floats:
    """The root of the product of the harmonic and arithmetic means of each round's arm sizes.

    Inverse-variance weights would be biased under adaptive allocation, because early outcomes
    set later weights. With the root, a round's share of the variance depends only on its size.
    """
    return np.sqrt(compute_harmonic_size(size) * size.mean(axis=-2, keepdims=True))


def stack_rounds(rounds: Sequence[SufficientStatistics]) -> SufficientStatistics:
    return SufficientStatistics(*map(np.stack, zip(*rounds, strict=True)))


def combine_rounds(rounds: Sequence[SufficientStatistics]) -> SufficientStatistics:
    stacked = stack_rounds(rounds)
    return average_strata(stacked, compute_round_weights(stacked.size))


def compute_harmonic_size(size: Floats) -> Floats:
    """The harmonic mean over arms: the size per arm of an equally precise balanced design."""
    return invert_positive(invert_positive(size).mean(axis=-2, keepdims=True))


def invert_positive(values: Floats) -> Floats:
    """`1 / values`, with zero where a value is not positive."""
    return np.asarray(1 / np.where(values > 0, values, np.inf))
