"""The text of a status: the verdict, deviations from the plan, estimates and the next round."""

from collections.abc import Sequence

from checks.arrays import Floats
from checks.display.formatting import escape_text, format_count, format_list
from checks.display.result import Finding
from pymc_models.claims import ClaimLevel
from pymc_models.data.dataset import describe_columns
from pymc_models.decisions import text, verdict_text
from pymc_models.decisions.sequential import text as replay_text
from pymc_models.experiments.audit import find_ratio_mismatches
from pymc_models.experiments.plan import ExperimentPlan
from pymc_models.experiments.plan_text import describe_plan, format_size, format_size_with_unit
from pymc_models.experiments.state import ExperimentState

_MAX_DESCRIBED_SEGMENTS = 6
_NEGLIGIBLE_VALUE_RATIO = 1e-6  # relative to the largest expected loss
_CLAIMS = {
    ClaimLevel.EXPLORATORY: "exploratory: after a broken split it may not be causal",
    ClaimLevel.HONEST_ESTIMATE: "an honest estimate",
    ClaimLevel.CONFIRMED: "confirmed: it held again in later rounds",
}


def describe_status(
    state: ExperimentState,
    audit: Sequence[Finding],
    claims: Sequence[ClaimLevel],
    segment_paragraph: str,
) -> str:
    """`claims` holds the level of each treatment's lift."""
    warnings = [finding.detail for finding in audit if finding.outcome == "warn"]
    opening = [*warnings, state.gate_result.disclosure]
    if not state.rounds:
        opening += [describe_plan(state.plan), "No round has been added."]
        paragraphs = [opening, _describe_next_round(state)]
    else:
        is_split_broken = bool(find_ratio_mismatches(state))
        paragraphs = [
            [_describe_progress(state, is_split_broken), *opening],
            _describe_decision(state, claims, is_split_broken),
            [segment_paragraph],
            _describe_next_round(state),
            _describe_method(state),
        ]
    return text.join_paragraphs(*paragraphs)


def _describe_progress(state: ExperimentState, is_split_broken: bool) -> str:
    plan, size = state.plan, sum(cell.size for round_ in state.rounds for cell in round_.cells)
    heading, outcome = "Keep testing", "it is too early to choose"
    if state.choice is not None:
        heading = verdict_text.describe_choice(escape_text(state.choice), is_split_broken)
        outcome = "the rule is met" + ", if one arm must serve every segment" * (
            len(state.segments) > 1
        )
    elif state.is_finished:
        heading, outcome = "No choice", "the experiment is inconclusive"
    return (
        f"{heading}: after {format_count(len(state.rounds), 'round')} and "
        f"{format_size_with_unit(plan, size)}, with {len(state.looks)} of "
        f"{format_count(len(plan.looks), 'planned look')} taken, {outcome}."
    )


def _describe_method(state: ExperimentState) -> list[str]:
    plan, last = state.plan, state.rounds[-1]
    sentences = [describe_plan(plan), "Arms are compared within rounds." * (len(state.rounds) > 1)]
    if plan.metric_model.uses_orders:
        sentences.append("Revenue a visitor is conversion times mean spend.")
    elif plan.metric == "revenue":
        pairs = zip(plan.arms, state.data.outcome, strict=True)
        counts = format_list([f"{count:,} for {escape_text(arm)}" for arm, count in pairs])
        sentences.append(
            "Orders vary in size, so each arm's revenue counts as the number of equal orders, or "
            f"events, that would be as precise: {counts}."
        )
    columns = describe_columns(last.columns, last.notes)
    return [*sentences, f"The last round came from {escape_text(last.source)}.", columns]


def _describe_decision(
    state: ExperimentState, claims: Sequence[ClaimLevel], is_split_broken: bool
) -> list[str]:
    comparison, simulation = state.comparison, state.simulation
    chose_leader = state.choice == comparison.labels[comparison.ranking[0]]
    if state.is_look_current:
        verdict = verdict_text.describe_verdict(
            comparison, is_split_broken, "No choice" if state.is_finished else "Keep testing"
        )
    else:
        verdict = _describe_pending_look(state)
    return [
        text.describe_estimates(comparison),
        f"That lift is {_CLAIMS[claims[comparison.challenger_row]]}.",
        text.describe_other_arms(comparison),
        text.describe_relative_lift(comparison),
        text.describe_profits(comparison),
        text.describe_expected_loss(comparison),
        text.describe_trivial_effect(comparison),
        verdict,
        replay_text.describe_simulation(simulation),
        replay_text.describe_inflation(simulation) if chose_leader else "",
    ]


def _describe_pending_look(state: ExperimentState) -> str:
    """Why the current rule was not applied after the last round, and which verdict holds."""
    reason, last_look = "The changed rule first applies at the next look", state.rounds[-1].look
    if not last_look:
        reason = (
            f"With {format_size(state.increments[-1])} an arm of the "
            f"{format_size(state.planned_increment)} that the next look needs, "
            "the rule was not applied"
        )
    elif last_look.choice is not None:
        reason = f"The old rule stopped on {escape_text(last_look.choice)}. {reason}"
    if state.choice is None:
        return f"{reason}."
    choice = escape_text(state.choice)
    return f"{reason}: its verdict after round {state.looks[-1][0]}, for {choice}, stands."


def _describe_next_round(state: ExperimentState) -> list[str]:
    plan, sentences = state.plan, []
    size = format_size_with_unit(plan, state.next_size * len(plan.arms))
    if state.choice is not None:
        archive = "" if find_ratio_mismatches(state) else ", and may join an archive"
        sentences.append(f"The experiment is finished{archive}.")
    elif state.is_finished:
        sentences.append(
            "No planned look is left: archive the experiment, or amend the plan to go on."
        )
    if state.rounds:
        comparison, value = state.comparison, state.value_of_round
        sentences.append(
            f"One more round ({size}) is worth next to nothing: the choice would stand."
            if value < _NEGLIGIBLE_VALUE_RATIO * comparison.posterior.expected_loss.max()
            else text.describe_round_value(comparison, size, value, plan.round_cost)
        )
    instruction = "If you go on, split" if state.is_finished else "Split"
    instruction += " it" if state.rounds else f" the first round of {size}"
    default = _format_shares(plan, state.shares)
    if not state.segment_shares:
        return [*sentences, f"{instruction}: {default}."]
    by_segment = "; ".join(
        f"in '{escape_text(segment)}', {_format_shares(plan, shares)}"
        for segment, shares in state.segment_shares.items()
    )
    if len(state.segment_shares) > _MAX_DESCRIBED_SEGMENTS:
        by_segment = "as the table of segments (status --segments) shows"
    return [*sentences, f"{instruction} by segment: {by_segment}; and in any new one, {default}."]


def _format_shares(plan: ExperimentPlan, shares: Floats) -> str:
    pairs = zip(plan.arms, shares, strict=True)
    parts = [f"{100 * share:.4g} percent to {escape_text(arm)}" for arm, share in pairs]
    return format_list(parts, "and", len(parts))
