"""The salmon mailing: the letter that wins more subscriptions loses money.

A fish seller tries a plain letter, A, against one with a sample of salmon, B. The story and its
figures are from Rasmus Bååth's exercises in Bayesian data analysis.
"""

from pymc_models.decisions.deciding import decide
from pymc_models.decisions.result import Decision
from pymc_models.distributions import Beta
from pymc_models.priors.types import Fixed

ARMS = {"A": (6, 16), "B": (10, 16)}
"""Subscriptions, and letters sent."""
VALUE = 1000
"""What a subscription earns."""
COST = (30, 300)
"""What each letter costs."""
INFORMED = Fixed(Beta(3, 25), source="from earlier mailings")
PLAUSIBLE = (0.05, 0.15)
"""The sign-up rates that earlier mailings saw."""


def decision(threshold: float | None = None) -> Decision:
    """The choice of letter by profit, under the informed prior."""
    return decide(
        ARMS, value=VALUE, cost=COST, prior=INFORMED, plausible=PLAUSIBLE, threshold=threshold
    )
