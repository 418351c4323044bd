"""The plausible ranges and histories that a prior is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from checks.errors import InputError
from checks.gate.policy import Policy
from checks.gate.rule import TAIL, UNBOUNDED, Bounds, validate_bounds
from checks.gate.verdict import Judgement, Verdict, format_range
from pymc_models.distributions import LogNormal
from pymc_models.families.base import Family
from pymc_models.gate.history import judge_history, judge_spread_at_level
from pymc_models.gate.range_rule import assess_prior, judge_range
from pymc_models.priors.types import Pooled, Prior, Sceptical

_SPREAD_DRAW_COUNT = 10_000


@dataclass(frozen=True)
class References:
    """Usually one range or one history. A saved prior brings its own, and a fit may add more."""

    ranges: tuple[Bounds, ...] = ()
    histories: tuple[Family, ...] = ()
    is_version_1: bool = False
    """Whether they were all saved in format version 1. They then keep the rule that accepted the
    prior, so that a stored prior or a running experiment is never rejected later."""
    level_count: int = 0
    """The number of levels that share a pooled prior's spread, if there is a table."""

    def __bool__(self) -> bool:
        return bool(self.ranges or self.histories)

    def __str__(self) -> str:
        ranges = [f"the plausible range {format_range(bounds)}" for bounds in self.ranges]
        return " and ".join(ranges + ["the history"] * bool(self.histories))

    def evaluate(self, prior: Prior, family: type[Family], policy: Policy, seed: int) -> Verdict:
        """The gate's verdict on a prior whose defaults are resolved."""
        judgements, subject = list[Judgement](), f"The prior {prior}"
        if isinstance(prior, Pooled) and prior.level_spreads:
            prior = combine_level_spreads(prior, self.level_count)
        for bounds in self.ranges:
            if self.is_version_1:
                judgements.append(assess_prior(prior, family, bounds, policy))
            else:
                judgements += judge_range(prior, family, bounds, policy)
        for history in self.histories:
            judgements.append(judge_history(prior, history, policy, seed))
            if not self.is_version_1 and judgements[-1].grade != "reject":
                judgements += judge_spread_at_level(prior, history, policy, seed)
        return Verdict(tuple(judgements), subject=subject, policy=policy)


def combine_level_spreads(prior: Pooled, level_count: int) -> Pooled:
    """The plain pooled prior under which a group strays as far as it does through all the levels.

    Its spread is the log-normal with the median and the upper 89% limit of the levels' total.
    """
    own, rng = prior.level_spreads, np.random.default_rng(0)
    level_count = max(level_count, len({"group", *own}))
    shared = [prior.outline[1]] * (level_count - len(own))
    variance = sum(each.draw(rng, _SPREAD_DRAW_COUNT) ** 2 for each in shared) / level_count
    variance += sum(each.draw(rng, _SPREAD_DRAW_COUNT) ** 2 for each in own.values())
    median, upper = np.quantile(np.log(variance) / 2, [0.5, 1 - TAIL]).tolist()
    spread = LogNormal(median, (upper - median) / float(special.ndtri(1 - TAIL)))
    return Pooled(prior.centre, spread, tails=prior.tails, size_trend=prior.size_trend)


def validate_plausible(plausible: Sequence[float], prior: Prior, family: type[Family]) -> Bounds:
    """Return `plausible` as bounds; raise `InputError` unless finite and within the support."""
    bounds = validate_bounds(plausible, "plausible")
    minimum, maximum = UNBOUNDED if isinstance(prior, Sceptical) else family.conjugate.support
    if not minimum <= bounds[0] < bounds[1] <= maximum or bounds[1] - bounds[0] == UNBOUNDED[1]:
        hint = (
            " Write 5% as 0.05, or name the family if these are not rates." if maximum == 1 else ""
        )
        limits = "" if minimum == UNBOUNDED[0] else f", {format_range((minimum, maximum))}"
        raise InputError(
            f"The plausible range is {bounds[0]:g} to {bounds[1]:g}, but with "
            f"{' and '.join(family.synonyms)} its ends must be finite numbers{limits}.{hint}"
        )
    return bounds
