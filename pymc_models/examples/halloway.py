"""Halloway: a fictional chain of twelve outlets, and one month of vouchers issued and redeemed.

The figures are from the course phoebefu6/learn-bayesian-with-phoebe. The outlets' true rates are
kept apart, in `halloway_truth`, where no analysis can use them by accident.
"""

from pymc_models.distributions import Beta
from pymc_models.priors.types import Fixed, Pooled

_OUTLETS = (
    ("Northgate", 1, 18),
    ("Riverside", 4, 24),
    ("Old Quay", 1, 31),
    ("Hillcrest", 9, 40),
    ("Market Row", 8, 55),
    ("Station", 9, 70),
    ("Abbey Green", 7, 95),
    ("Parkside", 22, 140),
    ("Docklands", 19, 210),
    ("Kingsway", 67, 320),
    ("The Arcade", 71, 540),
    ("Westfield", 127, 900),
)

PLAUSIBLE = (0.032, 0.225)
"""The lowest and highest rates that the chain has ever seen."""

FLAT = Fixed(Beta(1, 1), source="with every rate alike")
WEAK = Fixed(Beta(2, 14), source="from a rough idea of voucher schemes")
INFORMED = Fixed(Beta(12, 88), source="from the chain's history")
WRONG = Fixed(Beta(40, 60), source="from wishful thinking")
PRIORS = {"flat": FLAT, "weak": WEAK, "informed": INFORMED, "wrong": WRONG, "pooled": Pooled()}


def table() -> dict[str, list[str | int]]:
    """The month's counts, as columns that `fit` or any DataFrame accepts."""
    columns = zip(*_OUTLETS, strict=True)
    return dict(zip(("outlet", "redeemed", "issued"), map(list, columns), strict=True))
