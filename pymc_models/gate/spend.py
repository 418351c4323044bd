"""Vet the prior on spend, whose scale comes from the data, against a history's orders."""

from dataclasses import replace

import numpy as np

from checks.arrays import Floats
from checks.gate.distributions import EmpiricalDistribution
from checks.gate.policy import Policy
from checks.gate.rule import UNBOUNDED
from checks.gate.verdict import Verdict, assess_prediction
from pymc_models.models.spend import Spend

_DRAW_COUNT = 4_000
_PRICE_CHANGE_FACTOR = 3.0  # the change since the history that is still plausible
_REMEDY = (
    "Check that the data and the history are in the same currency and unit. "
    "To use this history anyway, give an override with your reason."
)


def judge_spend_prior(spend: Spend, past_orders: Floats, policy: Policy, seed: int) -> Verdict:
    """Compare the prior predictive mean order of a group with the typical `past_orders`."""
    # The last two bands only widen the prior, and would move its median away from its mean.
    amounts, concentrations = spend.amounts[:, :-2], spend.prior[:, :-2]
    prior = Spend(amounts, np.zeros(amounts.shape, np.int64), concentrations)
    draws = prior.draw(max(_DRAW_COUNT // len(spend.counts), 10), np.random.default_rng(seed))
    low, high = sorted([np.median(past_orders), past_orders.mean()])
    plausible = (
        float(f"{low / _PRICE_CHANGE_FACTOR:.3g}"),
        float(f"{high * _PRICE_CHANGE_FACTOR:.3g}"),
    )
    judgement = assess_prediction(
        "a buyer's mean spend", EmpiricalDistribution(draws), plausible, UNBOUNDED, policy
    )
    # The prior's width reflects its few pseudo-orders, so only its location is judged.
    faults = tuple(f for f in judgement.faults if f.kind in ("out of scale", "wrong", "off-centre"))
    judgement = replace(judgement, faults=faults)
    advice = (_REMEDY,) if judgement.grade == "reject" else ()
    return Verdict((judgement,), "The prior on spend", advice, policy)
