"""The numerical content of a segment analysis: effects, the best arms and the policy's value."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Bools, Ints
from pymc_models.claims import ClaimLevel
from pymc_models.decisions.utility import Utility
from pymc_models.gate.assumptions import AssumptionTest
from pymc_models.gate.results import GateResult
from pymc_models.segmenting.contrasts import (
    MAX_FALSE_DISCOVERY_RATE,
    CellMeans,
    PooledEffects,
    select_discoveries,
)
from pymc_models.segmenting.partition import Partition
from pymc_models.segmenting.visitors import VisitorTable


class SegmentEffect(NamedTuple):
    """Posterior mean and interval of one treatment's effect relative to the control."""

    arm: str
    effect: float
    lower: float
    upper: float
    claim: ClaimLevel


class PolicyValue(NamedTuple):
    """The gain per visitor of giving each segment its own arm, over the best single arm."""

    arms: list[str]
    """The forest's choice for each segment, made without the rows that evaluate it."""
    best_single_arm: str
    gain: float
    lower: float
    upper: float
    p_better: float | None
    """None if the policy gives every segment `best_single_arm`."""
    claim: ClaimLevel


@dataclass(frozen=True, repr=False, eq=False)
class SegmentEstimates:
    """Observed and pooled effects of each treatment, by segment and overall."""

    visitors: VisitorTable
    partition: Partition
    observed: CellMeans
    effects: PooledEffects
    overall: PooledEffects
    utility: Utility
    gate_result: GateResult
    conflict: AssumptionTest
    prob: float

    @property
    def min_probability(self) -> float:
        """The one-sided probability at which an interval of level `prob` excludes zero."""
        return (1 + self.prob) / 2

    @property
    def overall_claim(self) -> ClaimLevel:
        """The claim of the whole sample, which holds only if the arms look randomised."""
        is_confounded = bool(self.partition.imbalanced_columns)
        return ClaimLevel.EXPLORATORY if is_confounded else ClaimLevel.HONEST_ESTIMATE

    @cached_property
    def choice(self) -> Ints:
        """The index of the arm with the lowest expected loss in each segment."""
        return np.nanargmax(self.utility.compute_gains(self.effects.mean), axis=1)

    @property
    def false_discovery_rate(self) -> float:
        """The limit on the expected share of `winners` that are no better than the control."""
        return min(MAX_FALSE_DISCOVERY_RATE, 1 - self.prob)

    @property
    def winners(self) -> Bools:
        """Where a treatment is reported to beat the control, shaped like `effects.mean`."""
        is_discovery = select_discoveries(self.observed, self.utility, self.false_discovery_rate)
        return is_discovery & (self.effects.p_better >= self.min_probability)

    @property
    def heterogeneous(self) -> bool:
        """Whether some segment's effect clearly differs from the average."""
        return bool((np.abs(self.effects.p_above_average - 0.5) >= self.prob / 2).any())

    @cached_property
    def policy(self) -> PolicyValue | None:
        """The unpooled value of the discovered policy on the estimation rows."""
        discovery = self.partition.discovery
        if not discovery or np.isnan(self.observed.mean).any():
            return None
        shares, arms = self.partition.shares, self.visitors.arms
        gains, one_hot = self.utility.compute_gains(self.observed.effect), np.eye(len(arms))
        single_index = int((shares @ gains).argmax())
        chosen = discovery.segments.best_arm_index if len(shares) > 1 else [single_index]
        weights = shares[:, None] * (one_hot[chosen] - one_hot[single_index])
        gain = float((weights * gains).sum())
        se = float(np.sqrt((weights**2 * self.observed.variance).sum()))
        margin = float(special.ndtri(self.min_probability) * se)
        return PolicyValue(
            arms=[arms[k] for k in chosen],
            best_single_arm=arms[single_index],
            gain=gain,
            lower=gain - margin,
            upper=gain + margin,
            p_better=float(special.ndtr(gain / se)) if se else None,
            claim=self.partition.claim,
        )

    def get_effect(self, segment_index: int | None, arm_index: int) -> SegmentEffect:
        """One arm's effect in a segment, or overall if `segment_index` is None."""
        pooled = self.overall if segment_index is None else self.effects
        claim = self.overall_claim if segment_index is None else self.partition.claim
        cell = segment_index or 0, arm_index - 1
        mean, lower, upper = (float(values[cell]) for values in pooled[:3])
        return SegmentEffect(self.visitors.arms[arm_index], mean, lower, upper, claim)
