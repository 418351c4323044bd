"""Allocation of the next round's visitors to arms: even, or by Thompson sampling."""

from collections.abc import Sequence

import numpy as np

from checks.arrays import Floats
from pymc_models.distributions import Conjugate
from pymc_models.experiments.plan import ExperimentPlan
from pymc_models.experiments.samples import ArmSample
from pymc_models.priors.types import Sceptical, SharedBaseline

_DEFAULT_CONTROL_SHARE = 0.2
_EXPLORATION_SHARE = 0.25
"""The fraction of the non-control share that is divided evenly among the treatments."""


def get_min_control_share(plan: ExperimentPlan) -> float:
    """The control's minimum share, in every round and segment."""
    return plan.control_share or min(_DEFAULT_CONTROL_SHARE, 1 / len(plan.arms))


def compute_initial_shares(plan: ExperimentPlan) -> Floats:
    """Equal shares, unless the control's minimum is larger."""
    arm_count = len(plan.arms)
    control = max(get_min_control_share(plan), 1 / arm_count)
    return np.append(control, np.full(arm_count - 1, (1 - control) / (arm_count - 1)))


def compute_next_shares(
    plan: ExperimentPlan, prior: Conjugate | Sceptical | SharedBaseline, rounds: Sequence[ArmSample]
) -> Floats:
    """The shares after `rounds`, in their shape. Segments on a leading axis are independent."""
    sample = ArmSample.combine_rounds(rounds)
    statistics = sample.statistics
    shares = np.broadcast_to(compute_initial_shares(plan)[:, None], statistics.size.shape)
    if plan.allocation == "even":
        return shares
    batch = sample.rearrange(lambda cells: np.moveaxis(cells, -2, 0).reshape(len(plan.arms), -1))
    p_best = plan.metric_model.compute_posterior(batch, prior, plan.utility, True).p_best
    thompson = compute_thompson_shares(p_best, get_min_control_share(plan))
    thompson = np.moveaxis(thompson.reshape(-1, *shares[..., 0, :].shape), 0, -2)
    return np.where(statistics.size > 0, thompson, shares)


def compute_thompson_shares(p_best: Floats, min_control_share: float) -> Floats:
    """Each arm's minimum share plus the remainder in proportion to `p_best`, in steps of 0.01."""
    treatment_count = len(p_best) - 1
    min_share = max(_EXPLORATION_SHARE * (1 - min_control_share) / treatment_count, 0.01)
    floors = np.append(min_control_share, np.full(treatment_count, min_share))
    shares = floors[:, None] + (1 - floors.sum()) * p_best / p_best.sum(axis=0)
    # Rounding the cumulative sums up keeps the total at 1 and the control above its minimum.
    percents: Floats = np.ceil(100 * shares.cumsum(axis=0) - 1e-6)
    return np.diff(percents, axis=0, prepend=0) / 100
