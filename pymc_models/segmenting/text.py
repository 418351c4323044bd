"""Result text for effects by segment. Only an actionable claim gets a recommendation."""

import math
from collections.abc import Sequence

import numpy as np

from checks.display.formatting import (
    escape_text,
    format_count,
    format_estimate,
    format_list,
    format_number,
    format_percent,
)
from checks.display.result import Finding
from pymc_models.priors.types import Pooled, Prior
from pymc_models.segmenting.estimates import SegmentEffect, SegmentEstimates
from pymc_models.segmenting.visitors import VisitorTable

MIN_COUNT_FOR_ADVICE = 20
_OUTCOME_DESCRIPTIONS = {
    "binary": "yes or no",
    "continuous": "a number",
    "revenue": "an amount, often zero",
}
_NO_HETEROGENEITY = (
    "no evidence of heterogeneity: no segment's effect clearly differs from the rest, though "
    "smaller differences may exist."
)


def describe_segments(estimates: SegmentEstimates, notes: Sequence[str]) -> str:
    """Three paragraphs: the prior and overall effects, the segments, and the recommendation."""
    partition, treatments = estimates.partition, range(1, len(estimates.visitors.arms))
    imbalanced, discovery = partition.imbalanced_columns, partition.discovery
    claim = "honest estimates" if len(treatments) > 1 else "an honest estimate"
    overall = [estimates.get_effect(None, k) for k in treatments]
    segment_count = int((~np.isnan(estimates.observed.effect)).sum(axis=0).max())
    opening = [
        estimates.gate_result.disclosure,
        describe_outlier_prior(estimates.gate_result.prior, segment_count),
        estimates.conflict.sentence,
        describe_balance(imbalanced).detail if imbalanced else "",
        f"The data are {describe_visitors(estimates.visitors)}.",
        *notes,
        *partition.notes,
        _describe_utility(estimates),
        *(describe_effect(effect, "on everyone", estimates.prob) for effect in overall),
        f"The whole sample gives {claim}." if estimates.overall_claim.actionable else "",
    ]
    body = _describe_discovered(estimates) if discovery else _describe_named(estimates)
    if discovery and not discovery.convergence.is_mixed:
        body.append(discovery.convergence.text)
    paragraphs = [opening, body, _describe_recommendation(estimates)]
    return "\n\n".join(" ".join(filter(None, sentences)) for sentences in paragraphs if sentences)


def describe_visitors(visitors: VisitorTable) -> str:
    arm, outcome, *trials = map(escape_text, visitors.columns)
    kind = f"out of '{trials[0]}'" if trials else _OUTCOME_DESCRIPTIONS[visitors.outcome_kind]
    control, *treatments = map(escape_text, visitors.arms)
    return (
        f"{format_count(len(visitors), 'visitor')}, comparing {format_list(treatments)} with "
        f"{control} (column '{arm}') on '{outcome}' ({kind})"
    )


def describe_effect(effect: SegmentEffect, scope: str, prob: float) -> str:
    """The posterior mean with its interval. `scope` is a phrase such as 'on everyone'."""
    estimate = format_estimate(effect.effect, effect.lower, effect.upper, prob)
    return f"The best estimate of {escape_text(effect.arm)}'s effect {scope} is {estimate}."


def format_loss(expected_loss: float, effect_scale: float) -> str:
    """The expected loss, or an upper bound if it is negligible relative to `effect_scale`."""
    negligible = 10.0 ** (math.floor(math.log10(effect_scale)) - 5)
    if expected_loss >= negligible:
        return format_number(expected_loss, 2)
    return f"under {format_number(negligible, 1)}"


def describe_balance(imbalanced_columns: Sequence[str]) -> Finding:
    """The finding of the covariate balance test."""
    if not imbalanced_columns:
        return Finding("Balance", "pass", "The arms hold alike visitors, as far as chance allows.")
    return Finding(
        "Balance",
        "warn",
        f"The arms differ in {_format_labels(imbalanced_columns)} by more than chance: "
        "either arms were not assigned alike to everyone, or that was measured afterwards. "
        "The effects may then not be causal, and nothing here is advice to act.",
    )


def describe_outlier_prior(prior: Prior, segment_count: int) -> str:
    """The disclosure of the population's heavy tails, or nothing if it has none."""
    if not (isinstance(prior, Pooled) and prior.allows_outliers(segment_count)):
        return ""
    return "The prior learns whether a few segments are outliers, which shrink less."


def _describe_utility(estimates: SegmentEstimates) -> str:
    utility = estimates.utility
    cost = utility.sign * np.ravel(utility.cost)[-1]
    sentences = ["Lower is better."] if utility.lower_is_better else []
    if cost:
        sentences.append(f"An arm must earn back a cost of {cost:g} a visitor to beat the control.")
    return " ".join(sentences)


def _describe_named(estimates: SegmentEstimates) -> list[str]:
    partition, (control, *treatments) = estimates.partition, estimates.visitors.arms
    segment_count = format_count(len(partition.labels), "segment")
    sentences = [f"Splitting by {_format_labels(partition.columns)} makes {segment_count}."]
    if incomplete := int(np.isnan(estimates.observed.effect).any(axis=1).sum()):
        sentences.append(
            f"In {incomplete:,} of them an arm has no visitors, so an effect is blank."
        )
    if len(partition.labels) == 1:
        return sentences
    sentences.append(_describe_heterogeneity(estimates))
    if estimates.heterogeneous:
        arm_index = _find_most_heterogeneous_arm(estimates)
        means = estimates.effects.mean[:, arm_index - 1]
        for extreme, i in (("highest", np.nanargmax(means)), ("lowest", np.nanargmin(means))):
            scope = f"where it is {extreme}, for {_format_segment(estimates, int(i))},"
            effect = estimates.get_effect(int(i), arm_index)
            sentences.append(describe_effect(effect, scope, estimates.prob))
    probability = format_percent(estimates.min_probability)
    rate = format_percent(estimates.false_discovery_rate)
    for arm, is_winner in zip(map(escape_text, treatments), estimates.winners.T, strict=True):
        labels = [_format_segment(estimates, int(i)) for i in np.flatnonzero(is_winner)]
        scope = "every segment" if is_winner.all() else format_list(labels, "and", 4)
        sentences.append(
            f"In {scope}, {arm} beats {escape_text(control)}."
            if labels
            else f"No single segment shows that {arm} beats {escape_text(control)}."
        )
    sentences.append(
        f"A segment is named if that has a probability of at least {probability}, and the expected "
        f"share of flukes among those named is at most {rate}."
    )
    caveat = (
        "These effects are exploratory, since nothing shows that the segments were named before "
        "the data were seen. To act on one, name it in an experiment's plan and test it again."
    )
    return [*sentences, caveat]


def _find_most_heterogeneous_arm(estimates: SegmentEstimates) -> int:
    evidence = np.abs(estimates.effects.p_above_average - 0.5)
    return 1 + int(np.nanargmax(evidence)) % int(evidence.shape[1])


def _describe_heterogeneity(estimates: SegmentEstimates) -> str:
    if not estimates.heterogeneous:
        return f"They give {_NO_HETEROGENEITY}"
    arm = escape_text(estimates.visitors.arms[_find_most_heterogeneous_arm(estimates)])
    return f"The effect of {arm} clearly differs between them."


def _describe_discovered(estimates: SegmentEstimates) -> list[str]:
    partition = estimates.partition
    search = f"A causal forest searched {_format_labels(partition.columns)}"
    if len(partition.labels) == 1:
        return [f"{search}, and found {_NO_HETEROGENEITY}"]
    sentences = [f"{search}, and found {format_count(len(partition.labels), 'segment')}."]
    if partition.claim.actionable:
        count = int(partition.estimation_mask.sum())
        sentences.append(f"Their effects are honest estimates, from {count:,} rows it never saw.")
    elif not partition.imbalanced_columns:
        sentences.append("Their effects are exploratory: the same rows chose and estimate them.")
    sentences.append(_describe_heterogeneity(estimates))
    for i, share in enumerate(partition.shares):
        effect = estimates.get_effect(i, _find_most_heterogeneous_arm(estimates))
        if not np.isnan(effect.effect):
            scope = f"for {_format_segment(estimates, i)} ({format_percent(share)} of visitors)"
            sentences.append(describe_effect(effect, scope, estimates.prob))
    return [*sentences, _describe_policy(estimates)]


def _describe_policy(estimates: SegmentEstimates) -> str:
    if (policy := estimates.policy) is None:
        return ""
    single_arm = f"the best single arm, {escape_text(policy.best_single_arm)}"
    if policy.p_better is None:
        return f"The forest gives every segment {single_arm}, so targeting gains nothing."
    gain = format_estimate(policy.gain, policy.lower, policy.upper, estimates.prob)
    return (
        f"The forest would give them {_format_labels(policy.arms)}, in that order. "
        f"The best estimate of what that gains a visitor over {single_arm}, is {gain}."
    )


def _describe_recommendation(estimates: SegmentEstimates) -> list[str]:
    """Recommend per segment if the effects are actionable and heterogeneous, else overall."""
    partition, visitors = estimates.partition, estimates.visitors
    if partition.imbalanced_columns:
        return []
    if min(visitors.event_count, *visitors.arm_sizes) < MIN_COUNT_FOR_ADVICE:
        return [
            f"With under {MIN_COUNT_FOR_ADVICE} events in all, or visitors in an arm, these "
            "figures are rough, and too thin to advise on."
        ]
    if partition.claim.actionable and estimates.heterogeneous:
        labels = [_format_segment(estimates, i) for i in range(len(partition.labels))]
        pooled, choices = estimates.effects, estimates.choice
    else:
        labels, pooled = ["everyone"], estimates.overall
        choices = estimates.utility.compute_gains(pooled.mean).argmax(axis=1)
    arms, outcome = [escape_text(arm) for arm in visitors.arms], escape_text(visitors.columns[1])
    sentences, error_rate = [], 1 - estimates.min_probability
    rows = zip(labels, choices, pooled.p_better, pooled.expected_loss, strict=True)
    for label, choice, p_better, loss in rows:
        if np.isnan(p_better).any():
            continue
        treatment = choice or 1 + int(p_better.argmax())
        if choice and p_better[choice - 1] >= estimates.min_probability:
            action = f"ship {arms[choice]}"
        elif not choice and p_better.max() <= error_rate:
            action = f"stop {format_list(arms[1:])} and keep {arms[0]}"
        else:
            action = "the data do not settle it"
        sentences.append(
            f"For {label}, {action}: the probability that {arms[treatment]} beats {arms[0]} is "
            f"{format_percent(p_better[treatment - 1])}, and the expected loss of choosing "
            f"{arms[choice]} is {format_loss(loss[choice], visitors.effect_scale)} in "
            f"'{outcome}' a visitor."
        )
    if len(labels) < len(partition.labels) and estimates.heterogeneous:
        sentences.insert(0, "If one arm must serve all, the whole sample decides.")
    false_positive_rate = (
        "At one planned look, an arm that is no better clears this bar about "
        f"once in {1 / error_rate:,.0f}; more arms and more looks add to that."
    )
    return [*sentences, false_positive_rate]


def _format_segment(estimates: SegmentEstimates, segment_index: int) -> str:
    partition = estimates.partition
    needs_column = len(partition.columns) == 1 and not partition.discovery
    prefix = f"{partition.columns[0]} = " if needs_column else ""
    return escape_text(f"'{prefix}{partition.labels[segment_index]}'")


def _format_labels(labels: Sequence[str]) -> str:
    return format_list([escape_text(label) for label in labels])
