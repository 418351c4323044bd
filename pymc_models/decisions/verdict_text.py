"""The sentences on a stopping rule, its verdict, and the checks that qualify or withhold it."""

import math
from collections.abc import Mapping

import numpy as np

from checks.display.formatting import (
    escape_text,
    format_bounds,
    format_count,
    format_list,
    format_number,
)
from pymc_models.data.confounding import Confounder
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.guardrails import GuardedVerdict, GuardrailResult
from pymc_models.decisions.sample_ratio import SampleRatioCheck
from pymc_models.decisions.stopping_rules import RopeEvaluation, RopeReading, StoppingRule
from pymc_models.decisions.text import MAX_LISTED_ARM_COUNT, describe_unit, format_arm, format_loss


def describe_rule(rule: StoppingRule, unit: str) -> str:
    """The condition on which `rule` stops. `unit` is that of the threshold, to follow 'in'."""
    criteria = []
    if rule.threshold is not None:
        streak = f" at {rule.sustained_rounds} looks running" * (rule.sustained_rounds > 1)
        criteria.append(
            f"the leading arm's expected loss is under {rule.threshold:g} in {unit}{streak}"
        )
    if rule.rope is not None:
        criteria.append(
            f"the {100 * rule.prob:g} percent interval of the lift lies wholly inside or "
            f"outside {_describe_rope(rule)}"
        )
    return ", and ".join(criteria)


def describe_departures(departures: Mapping[str, object]) -> str:
    """The options that override a saved rule. `departures` holds their saved values."""
    if not departures:
        return ""
    options = [f"{name.replace('_', ' ')} ({value})" for name, value in departures.items()]
    return f"This departs from the rule saved with the prior, in its {format_list(options)}."


def describe_choice(arm: str, is_split_broken: bool) -> str:
    """The opening of a verdict that stops. After a broken split it is no recommendation."""
    return f"Check the split before choosing {arm}" if is_split_broken else f"Choose {arm}"


def describe_verdict(
    comparison: ArmComparison, is_split_broken: bool, no_stop_heading: str = "Keep testing"
) -> str:
    """What the rule says and why, or how to choose a rule."""
    if not comparison.rule:
        return (
            "There is no verdict without a rule, since a probability alone never decides. Choose "
            "a threshold (the largest expected cost you would shrug off) or a ROPE (the lifts too "
            "small to act on)."
        )
    evaluation, threshold = comparison.evaluation, comparison.rule.threshold
    rope, choice = evaluation.rope, evaluation.choice[0]
    if evaluation.is_prior_driven[0] and not evaluation.stop[0]:
        cause = _describe_prior_driven(comparison)
        return f"{no_stop_heading}: a choice must come from the data, and {cause}."
    reasons = [] if threshold is None else [_describe_threshold_result(comparison, threshold)]
    if rope is not None:
        reasons.append(_describe_rope_result(comparison, rope))
        if threshold is not None and evaluation.meets_threshold[0] != rope.is_conclusive[0]:
            met, unmet = reasons if evaluation.meets_threshold[0] else reasons[::-1]
            return (
                f"{no_stop_heading}: the rules disagree, and a choice needs both; {met}, but "
                f"{unmet}."
            )
    if not evaluation.stop[0]:
        return f"{no_stop_heading}: {', and '.join(reasons)}."
    opening = describe_choice(format_arm(comparison, choice), is_split_broken)
    claim = "the rule is met" if is_split_broken else "that is safe now"
    text = f"{opening}: {claim}, as {', and '.join(reasons)}."
    if choice != comparison.ranking[0]:  # the loss that the text states otherwise is the leader's
        loss = format_loss(comparison.posterior.expected_loss[choice, 0])
        text += f" The expected cost of that choice is {loss} in {describe_unit(comparison)}."
    if rope is not None and rope.choice[0] != choice:
        text += (
            " The rules disagree on the arm: the ROPE sees no reason to leave "
            f"{format_arm(comparison, rope.choice[0])}, so keep it if switching costs anything."
        )
    return text


def describe_guarded_verdict(
    verdict: GuardedVerdict, comparison: ArmComparison, is_split_broken: bool
) -> str:
    """The verdict of the primary rule, on all the arms in `comparison`, and of the guardrails."""
    excluded = format_list([escape_text(arm) for arm in verdict.excluded_arms], max_items=5)
    breach = f"{excluded} {'breaches' if len(verdict.excluded_arms) == 1 else 'breach'} a guardrail"
    if verdict.comparison is None:
        control = format_arm(comparison, comparison.reference)
        return f"{describe_choice(control, is_split_broken)}: {breach}."
    sentences = [describe_verdict(verdict.comparison, is_split_broken)]
    if verdict.undecided_metrics:
        arm = format_arm(verdict.comparison, verdict.comparison.evaluation.choice[0])
        metrics = format_list([f"'{escape_text(name)}'" for name in verdict.undecided_metrics])
        sentences = [
            f"Keep testing: the rule would choose {arm}, but there is not enough data to show "
            f"that it keeps the guardrail on {metrics}."
        ]
    elif verdict.choice not in (None, comparison.labels[comparison.reference]):
        sentences.append("It keeps every guardrail.")
    if excluded:
        sentences.append(f"The rule excludes {excluded}, for breaching a guardrail.")
    return " ".join(sentences)


def describe_guardrail(result: GuardrailResult) -> str:
    """One guardrail's limit, and each arm's lift and reading."""
    guardrail, comparison, arms = result.guardrail, result.comparison, []
    for lift in comparison.lifts:
        mean, lower, upper = format_bounds(lift.mean, lift.lower, lift.upper)
        reading = result.readings[lift.arm]
        arms.append(f"{mean} ({lower} to {upper}) for {escape_text(lift.arm)}: {reading}")
    return (
        f"On '{escape_text(guardrail.column)}', which may "
        f"{'rise' if guardrail.lower_is_better else 'fall'} by at most {guardrail.margin:g}, the "
        f"lift with its {100 * comparison.rule.prob:g} percent interval (equal-tailed) is "
        f"{'; '.join(arms[:MAX_LISTED_ARM_COUNT])}."
    )


def describe_confounder(confounder: Confounder, option: str) -> str:
    """The question that withholds a verdict. `option` is `strata` as the user would spell it."""
    column, arm, reference = map(escape_text, confounder[:3])
    return (
        f"The arms have different mixes of '{column}', and the outcome varies with it (Simpson's "
        f"paradox): {arm} differs from {reference} by {format_number(confounder.crude_lift)} in "
        f"all, but by {format_number(confounder.stratified_lift)} within it. If '{column}' was "
        f"fixed before the test, name it with {option}; if the arms can affect it, name "
        '"none" instead. The figures here are not adjusted for it.'
    )


def _describe_rope(rule: StoppingRule) -> str:
    scale, unit = (100, " percent") if rule.relative_rope else (1, "")
    low, high = (scale * end for end in rule.rope or (0.0, 0.0))
    if math.isinf(high):
        return f"the ROPE of {low:g}{unit} or more"
    return (
        f"the ROPE of {high:g}{unit} or less"
        if math.isinf(low)
        else f"the ROPE of {low:g} to {high:g}{unit}"
    )


def _describe_threshold_result(comparison: ArmComparison, threshold: float) -> str:
    loss = comparison.posterior.expected_loss[comparison.ranking[0], 0]
    side = "under" if loss < threshold else "not under"
    subject = "its expected cost"
    if comparison.choice != comparison.labels[comparison.ranking[0]]:
        subject = f"the expected cost of choosing {format_arm(comparison, comparison.ranking[0])}"
    text = f"{subject} is {side} the threshold of {threshold:,.10g}"
    required, streak = comparison.rule.sustained_rounds, comparison.evaluation.streak.rounds[0]
    if required > 1 and streak:
        text += f" at {format_count(streak, 'look')} running, of the {required} required"
    return text


def _describe_rope_result(comparison: ArmComparison, rope: RopeEvaluation) -> str:
    """Each reading once, with its arms in rank order, so that truncation never hides a winner."""
    treatments = comparison.posterior.get_treatment_indices(comparison.reference)
    readings = dict(zip(treatments, rope.readings[:, 0], strict=True))
    names: dict[int, list[str]] = {}
    for arm in comparison.ranking:
        if arm in readings:
            names.setdefault(readings[arm], []).append(format_arm(comparison, arm))
    parts = [
        f'"{RopeReading(each)}" for {format_list(arms, max_items=3)}'
        for each, arms in names.items()
    ]
    return f"{_describe_rope(comparison.rule)} reads {', and '.join(parts)}"


def _describe_prior_driven(comparison: ArmComparison) -> str:
    data = comparison.posterior.data
    if data is not None and (data.size == 0).any():
        names = [format_arm(comparison, int(arm)) for arm in np.flatnonzero(data.size == 0)]
        return f"there are none for {format_list(names)}"
    leader = format_arm(comparison, comparison.ranking[0])
    return f"it is the prior, not the results, that puts {leader} ahead"


def describe_sample_ratio(check: SampleRatioCheck) -> str:
    """The result of the sample ratio mismatch test."""
    allocation = "an even split"
    if check.weights is not None:
        allocation = f"a split of {':'.join(f'{100 * f:.3g}' for f in check.intended_fractions)}"
    p_value = format_number(check.p_value, 2)
    test = f"sample ratio mismatch, {f'p = {p_value}' if check.p_value >= 1e-6 else 'p < 0.000001'}"
    if not check.is_doubtful:
        return f"The arms' sizes fit {allocation} (p = {p_value})."
    sizes = format_list([
        f"{size:,.0f} for {escape_text(label)}"
        for label, size in zip(check.labels, check.sizes, strict=True)
    ])  # fmt: skip
    if not check.is_mismatched:
        return (
            f"The split is doubtful: {allocation} would seldom give sizes as uneven as {sizes} "
            f"({test}). Check how visitors were assigned and counted."
        )
    return (
        f"The split looks broken: {allocation} would almost never give sizes as uneven as {sizes} "
        f"({test}). Find out why before trusting any verdict"
        f"{', or state the split you intended' * (check.weights is None)}."
    )
