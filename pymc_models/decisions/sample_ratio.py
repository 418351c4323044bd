"""The sample ratio mismatch test: whether the arms' sizes fit the intended allocation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.decisions.validators import validate_numbers

MISMATCH_P_VALUE = 0.001
DOUBTFUL_P_VALUE = 0.01


def normalize_split(split: ArrayLike | None, arm_count: int) -> Floats:
    """The intended fraction of each arm. It is even if `split` is None."""
    weights = np.ones(arm_count) if split is None else validate_numbers("split", split)
    if len(weights) != arm_count or (weights <= 0).any():
        raise InputError(
            f"The split needs a weight above zero for each of the {arm_count} arms, not {split!r}."
        )
    return np.asarray(weights / weights.sum())


def compute_mismatch_p_value(sizes: Floats, fractions: Floats) -> Floats:
    """The chi-squared p-value of each test's `sizes`, shape (arm_count, test_count)."""
    total = sizes.sum(axis=0)
    expected = fractions[:, None] * np.maximum(total, 1)
    # Without the continuity correction, small tests would be flagged too often.
    deviation = np.maximum(np.abs(sizes - expected) - 0.5, 0)
    statistic = (deviation**2 / expected).sum(axis=0)
    return np.where(total > 0, special.chdtrc(len(sizes) - 1, statistic), 1.0)


@dataclass(frozen=True, eq=False)
class SampleRatioCheck:
    """One test's arm sizes against the intended allocation."""

    labels: Sequence[str]
    sizes: Floats
    weights: ArrayLike | None = None

    @property
    def intended_fractions(self) -> Floats:
        return normalize_split(self.weights, len(self.sizes))

    @cached_property
    def p_value(self) -> float:
        return float(compute_mismatch_p_value(self.sizes[:, None], self.intended_fractions)[0])

    @property
    def is_doubtful(self) -> bool:
        return self.p_value < DOUBTFUL_P_VALUE

    @property
    def is_mismatched(self) -> bool:
        return self.p_value < MISMATCH_P_VALUE
