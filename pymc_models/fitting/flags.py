"""Which groups are credibly above or below a reference, and how many of those flags are wrong."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.fitting.estimates import GroupEstimates

_FLAG_NAMES = np.array(["unclear", "above", "below"], object)
_MAX_SIMULATED_GROUP_COUNT = 25
_DRAW_COUNT = 4000
_MAX_EXACT_Z = 5  # beyond it, a cdf has too few digits to invert


@dataclass(frozen=True, eq=False)
class Flags:
    """A flag needs a credible interval that excludes the reference, and a probability of being
    wrong of at most that interval's tail. So the expected share of wrong flags (the Bayesian false
    sign rate) is at most that tail too.
    """

    estimates: GroupEstimates
    reference: float
    is_estimated: bool
    """Whether the reference is the groups' own average, and so is uncertain too."""

    @property
    def is_tied(self) -> bool:
        """Whether only their sizes could set the groups apart."""
        totals = self.estimates.data
        return totals.reference_value is None and totals.get_observed_range() is None

    @cached_property
    def signs(self) -> Ints:
        groups, signs, _ = self._flagged
        all_signs = np.zeros(len(self.estimates.labels), np.int64)
        all_signs[groups] = signs
        return all_signs

    @property
    def names(self) -> NDArray[np.object_]:
        return _FLAG_NAMES[self.signs]

    @property
    def expected_false_count(self) -> float:
        return float(self._flagged[2].sum())

    def list_groups(self, sign: int) -> Ints:
        """The groups flagged on one side, the furthest first."""
        groups = np.flatnonzero(self.signs == sign)
        return groups[np.argsort(-sign * self.estimates.posterior.mean[groups], kind="stable")]

    def compute_p_below(self, groups: Ints) -> Floats:
        """The probability that each of `groups` is truly below the reference."""
        estimates, posterior = self.estimates, self.estimates.posterior
        group_count = len(estimates.labels)
        if self.is_estimated and group_count <= _MAX_SIMULATED_GROUP_COUNT:
            rng = np.random.default_rng(estimates.seed)
            values = posterior.draw_groups(_DRAW_COUNT, rng)[estimates.model.quantity]
            averages = values.mean(axis=1, keepdims=True)
            is_below = values[:, groups] < averages - averages.mean() + self.reference
            return np.asarray((is_below.sum(axis=0) + 0.5) / (_DRAW_COUNT + 1))
        p_below = posterior.cdf(self.reference)[groups]
        if not self.is_estimated:
            return p_below
        # The average of so many groups is nearly normal.
        sds = np.ptp(estimates.bounds, axis=0) / (2 * special.ndtri((1 + estimates.prob) / 2))
        # Groups that rest on the population move together, so they count as fewer.
        effective_count = max(np.nan_to_num(posterior.data_weight, nan=1).sum(), 1)
        average_variance = np.mean(sds**2) / effective_count
        distances, z = self.reference - posterior.mean[groups], special.ndtri(p_below)
        distances = np.where(
            np.abs(z) < _MAX_EXACT_Z, z.clip(-_MAX_EXACT_Z, _MAX_EXACT_Z) * sds[groups], distances
        )
        return np.asarray(special.ndtr(distances / np.sqrt(sds[groups] ** 2 + average_variance)))

    @cached_property
    def _flagged(self) -> tuple[Ints, Ints, Floats]:
        """The flagged groups, their signs, and the probability that each sign is wrong."""
        lower, upper = self.estimates.bounds
        groups = np.flatnonzero((lower > self.reference) | (upper < self.reference))
        if not groups.size or self.is_tied:
            return groups[:0], groups[:0], np.empty(0)
        p_below, is_above = self.compute_p_below(groups), lower[groups] > self.reference
        p_wrong = np.where(is_above, p_below, 1 - p_below)
        keep = p_wrong <= (1 - self.estimates.prob) / 2
        return groups[keep], np.where(is_above, 1, -1)[keep], p_wrong[keep]
