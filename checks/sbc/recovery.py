"""Parameter recovery: how closely the posterior means of a run follow the true values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from checks.arrays import Floats
from checks.sbc.study import SimulationResult

MIN_SIMULATION_COUNT = 3


@dataclass(frozen=True, eq=False)
class ParameterRecovery:
    """One variable's true values and posterior means, each of shape (simulation, element)."""

    name: str
    truth: Floats
    mean: Floats

    @cached_property
    def element_contractions(self) -> Floats:
        """The posterior contraction of each element. NaN where the true value is constant."""
        return np.array(list(map(compute_contraction, self.truth.T, self.mean.T)))

    @property
    def contraction(self) -> float:
        """The mean posterior contraction of the elements that vary."""
        return float(np.nanmean(self.element_contractions))


def collect_recoveries(results: Sequence[SimulationResult]) -> list[ParameterRecovery]:
    """The recovery of each variable that varies, from the `results` that hold estimates."""
    rows = [result.estimates for result in results if result.estimates]
    recoveries = []
    for name in rows[0] if len(rows) >= MIN_SIMULATION_COUNT else ():
        values = np.array([row[name] for row in rows], dtype=float).reshape(len(rows), 2, -1)
        recovery = ParameterRecovery(name, values[:, 0], values[:, 1])
        if not np.isnan(recovery.element_contractions).all():
            recoveries.append(recovery)
    return recoveries


def compute_contraction(truth: Floats, mean: Floats) -> float:
    """The expected fraction of prior variance that the data remove, from 0 to 1.

    By the law of total variance, it is the squared correlation of `truth` and the posterior
    `mean`. Both are first mapped to the normal scores of `truth`, because a heavy-tailed prior
    has no variance.
    """
    is_finite = np.isfinite(truth) & np.isfinite(mean)
    truth, mean, count = truth[is_finite], mean[is_finite], is_finite.sum()
    values, ties = np.unique(truth, return_counts=True)
    if count < MIN_SIMULATION_COUNT or np.ptp(values) <= 1e-12 * np.abs(values).max():
        return np.nan
    normal_scores = special.ndtri((ties.cumsum() - ties / 2) / count)
    scores = np.interp([truth, mean], values, normal_scores)
    (truth_variance, covariance), (_, mean_variance) = np.cov(scores)
    r_squared = covariance**2 / (truth_variance * mean_variance) if covariance > 1e-12 else 0.0
    return float(np.clip(1 - (1 - r_squared) * (count - 1) / (count - 2), 0, 1))  # adjusted R²
