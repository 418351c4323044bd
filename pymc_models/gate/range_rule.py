"""The rule for a built-in prior against a plausible range.

It is stricter than the rule for any model, whose variables may be narrow or remote by design.
Here the range is about exactly the quantity that the prior states.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import special

from checks.gate.policy import Policy
from checks.gate.rule import TAIL, UNBOUNDED, Bounds, Fault
from checks.gate.verdict import Judgement, assess_prediction
from pymc_models.distributions import Distribution
from pymc_models.families.base import Family
from pymc_models.inference.exact import PriorPredictiveMixture, compute_prior_predictive
from pymc_models.priors.types import Fixed, Pooled, Prior, Sceptical


@lru_cache(maxsize=256)
def judge_range(
    prior: Prior, family: type[Family], bounds: Bounds, policy: Policy
) -> tuple[Judgement, ...]:
    """Judge one group's parameter and, for a pooled prior, the differences between groups."""
    judgement = _escalate_faults(assess_prior(prior, family, bounds, policy), policy)
    if not isinstance(prior, Pooled):
        return (judgement,)
    # The default is wider than the range that scaled it on purpose, so half the mass suffices.
    if policy.inside / 2 <= judgement.summary.inside < policy.inside:
        default = family.create_empty().resolve_prior_defaults(Pooled(), bounds)
        if isinstance(default, Pooled) and default.outline == prior.outline:
            faults = tuple(fault for fault in judgement.faults if fault.kind != "vague")
            judgement = replace(judgement, faults=faults)
    return judgement, *_judge_spread(prior, family, bounds, policy)


def assess_prior(prior: Prior, family: type[Family], bounds: Bounds, policy: Policy) -> Judgement:
    """Apply the rule for any model to what a built-in prior predicts."""
    prediction: Distribution | PriorPredictiveMixture
    match prior:
        case Sceptical(Distribution() as prediction) | Fixed(Distribution() as prediction):
            pass
        case _:
            prediction = compute_prior_predictive(prior, family)
    quantity = describe_quantity(prior, family)
    return assess_prediction(quantity, prediction, bounds, UNBOUNDED, policy)


def describe_quantity(prior: Prior, family: type[Family]) -> str:
    """The name of what `prior` predicts: the lift if it is sceptical, else a group's parameter."""
    if not isinstance(prior, Sceptical):
        return f"a group's long-run {family.quantity}"
    scale = family.conjugate.link.name
    return f"the lift in {scale}" if scale else "the lift"


def _judge_spread(
    prior: Pooled, family: type[Family], bounds: Bounds, policy: Policy
) -> tuple[Judgement, ...]:
    """A judgement if the population is too narrow even at the spread's upper 89% limit.

    One group's prediction cannot show this, because an uncertain centre makes it wide.
    """
    centre = sum(bounds) / 2
    population = family.population(centre, float(prior.outline[1].ppf(1 - TAIL)))
    if population.sd > policy.too_sure * (bounds[1] - bounds[0]):
        return ()
    quantity = f"the groups about a centre of {centre:.10g}, at the largest likely spread,"
    judgement = assess_prediction(quantity, population, bounds, UNBOUNDED, policy)
    return tuple(
        replace(judgement, faults=(fault._replace(kind="too little spread"),))
        for fault in _escalate_faults(judgement, policy).faults
        if fault.kind == "too sure"
    )


def _escalate_faults(judgement: Judgement, policy: Policy) -> Judgement:
    """`judgement`, with the extreme cases of 'off-centre' and 'too sure' as rejections."""

    def is_extreme(fault: Fault) -> bool:
        if fault.kind == "off-centre":
            # A narrow range holds little of any prior, so the mass beyond it counts too.
            below_lower, below_upper = judgement.predicted.cdf(np.array(judgement.plausible))
            return bool(min(below_upper, 1 - below_lower) < policy.off_centre_mass)
        return fault.kind == "too sure" and _compare_widths(judgement) < policy.far_too_sure

    if not judgement.faults:
        return judgement
    faults = (f._replace(grade="reject") if is_extreme(f) else f for f in judgement.faults)
    return replace(judgement, faults=tuple(faults))


def _compare_widths(judgement: Judgement) -> float:
    """The 89% interval's width as a fraction of the range's, on the more lenient of two scales.

    A range may span orders of magnitude, so the second scale is the logit or the log.
    """
    ends = np.array([[judgement.summary.lower, judgement.summary.upper], judgement.plausible])
    scales = [ends]
    if ends.min() > 0:
        scales.append(special.logit(ends) if ends.max() < 1 else np.log(ends))
    return max(float(np.ptp(interval) / np.ptp(bounds)) for interval, bounds in scales)
