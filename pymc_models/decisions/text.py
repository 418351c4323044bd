"""The sentences on a decision's estimates. Each stands alone, and is empty if it does not apply."""

import math
from collections.abc import Iterable

import numpy as np

from checks.display.formatting import (
    escape_text,
    format_bounds,
    format_count,
    format_list,
    format_number,
    format_percent,
    format_probability,
)
from pymc_models.decisions import outcomes
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.utility import Utility
from pymc_models.families.base import Family

PROFIT_UNIT = "profit a trial"
_HIGH_PROBABILITY = 0.9
MAX_LISTED_ARM_COUNT = 50  # the table has the others
_MIN_PRINTED_LOSS = 1e-8  # a smaller loss would be written as 1.2e-20


def join_paragraphs(*paragraphs: Iterable[str]) -> str:
    """Paragraphs from their sentences, with the empty ones left out."""
    return "\n\n".join(filter(None, (" ".join(filter(None, each)) for each in paragraphs)))


def format_arm(comparison: ArmComparison, arm_index: int) -> str:
    """An arm's label, safe to put in a sentence."""
    label = escape_text(comparison.labels[arm_index])
    return f"arm {label}" if label.isdigit() else label


def describe_quantity(quantity: str, utility: Utility) -> str:
    """The unit of lifts and losses, to follow 'in'."""
    if utility.is_monetary:
        return PROFIT_UNIT
    return "the estimates' unit" if quantity == "effect" else escape_text(quantity)


def describe_unit(comparison: ArmComparison) -> str:
    return describe_quantity(comparison.quantity, comparison.posterior.utility)


# Estimates


def describe_estimates(comparison: ArmComparison) -> str:
    """The reference, the challenger, and the lift between them with its interval."""
    arms = [comparison.reference, comparison.challenger]
    means = comparison.posterior.expected_payoff[arms, 0]
    digits = _count_distinguishing_digits(*means)
    estimates = [
        f"{format_number(mean, digits)} for {format_arm(comparison, arm)}"
        for arm, mean in zip(arms, means, strict=True)
    ]
    lift = comparison.lifts[comparison.challenger_row]
    mean, lower, upper = format_bounds(lift.mean, lift.lower, lift.upper)
    direction = " (lower is better)" * (comparison.posterior.utility.sign < 0)
    return (
        f"The best estimate is {format_list(estimates)}{direction}, a lift of {mean} in "
        f"{describe_unit(comparison)}, and there is {format_probability(comparison.rule.prob)} it "
        f"lies between {lower} and {upper} (equal-tailed)."
    )


def describe_other_arms(comparison: ArmComparison) -> str:
    """The arms that `describe_estimates` leaves out, from the best down."""
    posterior, described = comparison.posterior, (comparison.reference, comparison.challenger)
    arms = [
        f"{format_number(posterior.expected_payoff[arm, 0])} for {format_arm(comparison, arm)} "
        f"({format_percent(posterior.p_best[arm, 0])})"
        for arm in comparison.ranking
        if arm not in described
    ]
    if not arms:
        return ""
    listed = format_list(arms, max_items=MAX_LISTED_ARM_COUNT)
    return f"Other estimates, with the probability of being best: {listed}."


def describe_profits(comparison: ArmComparison) -> str:
    """The total profit of those two arms, and whether the best rate has a lower profit."""
    posterior, utility, sentences = comparison.posterior, comparison.posterior.utility, []
    if not utility.is_monetary:
        return ""
    profit, rate = posterior.expected_payoff[:, 0], posterior.parameter_mean[:, 0]
    if utility.volume:
        totals = [
            f"{format_number(profit[arm] * utility.volume)} for {format_arm(comparison, arm)}"
            for arm in (comparison.reference, comparison.challenger)
        ]
        sentences.append(
            f"Over {format_count(utility.volume, 'trial')} the profit is {format_list(totals)}."
        )
    highest = int(rate.argmax())
    if utility.lower_is_better:
        sentences.append("Each value counts as a cost, since lower is better.")
    elif rate[highest] > rate[comparison.ranking[0]]:
        result = "loses money" if profit[highest] < 0 else "earns less"
        sentences.append(
            f"{format_arm(comparison, highest)} has the better {comparison.quantity} but {result}."
        )
    return " ".join(sentences)


def describe_relative_lift(comparison: ArmComparison) -> str:
    """The challenger's lift as a percentage of the reference, where that is defined."""
    lift = comparison.lifts[comparison.challenger_row]
    fractions = [lift.relative_median, lift.relative_lower, lift.relative_upper]
    percents = [round(100 * fraction, 6) for fraction in fractions if fraction is not None]
    if not percents or math.isinf(percents[2]):
        return ""
    digits = _count_distinguishing_digits(percents[1], percents[2], min_digits=2)
    median, lower, upper = (f"{'+' * (each > 0)}{format_number(each, digits)}" for each in percents)
    return (
        f"In relative terms the median lift is {median} percent, and there is "
        f"{format_probability(comparison.rule.prob)} it lies between {lower} and {upper} "
        "(equal-tailed)."
    )


def describe_expected_loss(comparison: ArmComparison) -> str:
    """The leader's probability of being best and its expected loss, always in one sentence."""
    leader, posterior = comparison.ranking[0], comparison.posterior
    arm_count = len(comparison.labels)
    claim = "is better" if arm_count == 2 else f"is the best of the {arm_count:,}"
    if posterior.utility.is_monetary:
        claim = "earns more" if arm_count == 2 else "earns the most"
    loss, volume = posterior.expected_loss[leader, 0], posterior.utility.volume
    cost = "too small to measure"
    if loss > 0:
        cost = f"{format_loss(loss, comparison.rule.threshold)} in {describe_unit(comparison)}"
        if volume:
            cost += f" ({format_loss(loss * volume)} over {format_count(volume, 'trial')})"
    probability = _format_estimated_probability(posterior.p_best[leader, 0], posterior.draw_count)
    return (
        f"There is {probability} {format_arm(comparison, leader)} {claim}; "
        f"allowing that we may be wrong, the expected cost of choosing it is {cost}."
    )


def describe_trivial_effect(comparison: ArmComparison) -> str:
    """A note that a highly probable effect is too small to matter."""
    leader, runner_up = comparison.ranking[:2]
    posterior, evaluation = comparison.posterior, comparison.evaluation
    if posterior.p_best[leader, 0] < _HIGH_PROBABILITY or evaluation.is_prior_driven[0]:
        return ""
    opening, rope = "That is a high probability of a trivial effect", evaluation.rope
    is_bounded = np.isfinite(comparison.rule.rope or 0).all()
    if rope is not None and is_bounded and rope.p_inside[comparison.challenger_row, 0] > 0.5:
        return f"{opening}: the lift most likely lies inside the ROPE."
    threshold = comparison.rule.threshold
    if threshold is not None and posterior.expected_loss[runner_up, 0] < threshold:
        name = format_arm(comparison, runner_up)
        return f"{opening}: {name} would also cost less than the threshold."
    return ""


# Further rounds


def describe_round_size(design: Family) -> str:
    """'50 more an arm', 'standard errors of 1 and 2'."""
    sizes = design.design
    is_even = not np.ptp(sizes)
    figures = format_list([f"{size:,.15g}" for size in (sizes[:1] if is_even else sizes)])
    if outcomes.is_counted(design):
        return f"{figures} more{' an arm' * is_even}"
    return f"standard errors of {figures}"


def describe_round_value(
    comparison: ArmComparison, round_size: str, value: float, cost: float | None = None
) -> str:
    """The `value` per trial of one more round, against its total `cost`."""
    volume, unit = comparison.posterior.utility.volume, describe_unit(comparison)
    text = f"One more round ({round_size}) is worth {format_number(value)} in {unit}"
    if volume:
        text += f", or {format_number(value * volume)} over {format_count(volume, 'trial')}"
    if cost is None:
        return f"{text}."
    outcome = "more" if value * (volume or 1) > cost else "no more"
    return f"{text}: {outcome} than its cost of {format_number(cost)}."


# Numbers


def _format_estimated_probability(probability: float, draw_count: int | None) -> str:
    """A probability in words, with no more precision than `draw_count` draws support."""
    if draw_count and draw_count < 10_000 and probability > 1 - 1 / draw_count:
        return f"an over {format_percent(1 - 1 / draw_count)} probability"
    return format_probability(probability)


def format_loss(loss: float, threshold: float | None = None) -> str:
    """The fewest digits that keep `loss` within 5 percent, and on its side of `threshold`."""
    if 0 < loss < _MIN_PRINTED_LOSS <= (threshold or math.inf):
        return f"under {format_number(_MIN_PRINTED_LOSS, 1)}"
    digits = 1 if math.isclose(float(f"{loss:.1g}"), loss, rel_tol=0.05) and loss < 0.001 else 2
    if threshold is not None:
        digits = _count_distinguishing_digits(loss, threshold, digits)
    return format_number(loss, digits)


def _count_distinguishing_digits(first: float, second: float, min_digits: int = 3) -> int:
    """The fewest significant digits at which two numbers print differently."""
    candidates = range(min_digits, 12)
    return next(
        (n for n in candidates if format_number(first, n) != format_number(second, n)), min_digits
    )
