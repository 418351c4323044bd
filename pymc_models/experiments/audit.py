"""Findings on deviations from the plan: amendments, sample ratio mismatch, looks and data."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from checks.display.formatting import escape_text, format_count, format_list, format_percent
from checks.display.result import Finding
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.sample_ratio import DOUBTFUL_P_VALUE, MISMATCH_P_VALUE, SampleRatioCheck
from pymc_models.decisions.verdict_text import describe_departures, describe_sample_ratio
from pymc_models.experiments.plan_text import describe_changes, format_size
from pymc_models.experiments.state import OVERSIZED_RATIO, ExperimentState
from pymc_models.gate.conflict import check_prior_data_conflict


class RoundMismatch(NamedTuple):
    """The sample ratio check with the lowest p-value in a round that has a mismatch."""

    round_number: int
    segment: str | None
    """None for the round as a whole."""
    check: SampleRatioCheck


def audit_experiment(state: ExperimentState) -> list[Finding]:
    if not state.rounds:
        return [_audit_plan(state)]
    conflict = check_prior_data_conflict(state.gate_result.prior, state.data, state.plan.arms)
    checks = (_audit_sample_ratios, _audit_looks, _audit_data)
    return [_audit_plan(state), conflict.finding, *(check(state) for check in checks)]


def find_ratio_mismatches(
    state: ExperimentState, max_p_value: float = MISMATCH_P_VALUE
) -> list[RoundMismatch]:
    """Test each round overall and by segment, with a Bonferroni correction within the round."""
    mismatches = []
    for number, round_ in enumerate(state.rounds if state.plan.metric != "events" else (), 1):
        plan, segments = state.record.get_round_plan(round_), round_.segments
        arms = [escape_text(arm) for arm in plan.arms]
        cells = np.array([(cell.users or cell.size, cell.share) for cell in round_.cells])
        sizes, shares = cells.T.reshape(2, len(segments), len(arms))
        overall = SampleRatioCheck(arms, sizes.sum(axis=0), sizes.sum(axis=1) @ shares)
        candidates = [RoundMismatch(number, None, overall)] + [
            RoundMismatch(number, label, SampleRatioCheck(arms, size, share))
            for label, size, share in zip(segments if plan.by else (), sizes, shares, strict=False)
        ]
        worst = min(candidates, key=lambda candidate: candidate.check.p_value)
        if worst.check.p_value * len(candidates) < max_p_value:
            mismatches.append(worst)
    return mismatches


def _build_finding(check: str, warnings: list[str], pass_detail: str) -> Finding:
    return Finding(check, "warn" if warnings else "pass", " ".join(warnings) or pass_detail)


def _audit_plan(state: ExperimentState) -> Finding:
    versions, warnings = state.record.plans, []
    initial = versions[0].plan
    saved_rule = msgspec.to_builtins(initial.prior.rule)
    options = DecisionOptions(**{name: getattr(initial, name) for name in saved_rule})
    if departures := options.apply_saved_rule(saved_rule).departures:
        warnings.append(describe_departures(departures))
    for old, new in pairwise(versions):
        timing = f"after round {new.after_round}" if new.after_round else "before any round"
        warnings.append(
            f"The plan was changed {timing}, on {_format_date(new.fixed_at)}: "
            f'{"; ".join(describe_changes(old.plan, new.plan))} ("{escape_text(new.reason)}").'
        )
    if versions[-1].after_round:
        warnings.append("Error rates do not allow for changes made after seeing data.")
    date = _format_date(versions[0].fixed_at)
    return _build_finding("Plan", warnings, f"It was fixed on {date}, and stands.")


def _audit_sample_ratios(state: ExperimentState) -> Finding:
    if state.plan.metric == "events":
        return Finding("Split", "not run", "Exposure is not a count of visitors.")
    mismatches, warnings = find_ratio_mismatches(state), []
    doubtful = find_ratio_mismatches(state, DOUBTFUL_P_VALUE)
    latest = [each for each in doubtful if each.round_number == len(state.rounds)]
    for number, segment, check in mismatches[-1:] or latest:
        scope = "" if segment is None else f", segment {escape_text(segment)}"
        warnings.append(f"Round {number}{scope}: {describe_sample_ratio(check)}")
    if earlier := [str(mismatch.round_number) for mismatch in mismatches[:-1]]:
        noun = "rounds" if len(earlier) > 1 else "round"
        warnings.append(f"It also looks broken in {noun} {format_list(earlier)}.")
    return _build_finding("Split", warnings, "In every round the arms' sizes fit the allocation.")


def _audit_looks(state: ExperimentState) -> Finding:
    planned_count, warnings = len(state.plan.looks), []
    stops = [(number, look.choice) for number, look in state.looks if look.choice is not None]
    if stops and stops[0][0] < len(state.rounds):
        warnings.append(
            f"The rule stopped on {escape_text(stops[0][1])} after round {stops[0][0]}, "
            "but the experiment ran on."
        )
    if (extra_count := len(state.looks) - planned_count) > 0:
        extra = format_count(extra_count, "look")
        warnings.append(f"It has taken {extra} more than the {planned_count} planned.")
    for index, ((number, _), size) in enumerate(zip(state.looks, state.increments, strict=False)):
        planned = state.record.get_round_plan(state.rounds[number - 1]).get_increment(index)
        if number > 1 and size >= OVERSIZED_RATIO * planned:
            warnings.append(
                f"Round {number} brought {format_size(size)} an arm where the plan has "
                f"{format_size(planned)}. Check that it holds new data only: rows from earlier "
                "rounds would count twice."
            )
            break
    return _build_finding("Looks", warnings, "The looks have kept to the plan.")


def _audit_data(state: ExperimentState) -> Finding:
    names = dict.fromkeys(name for r in state.rounds for name in list(r.columns.values())[1:2])
    warnings = []
    if len(names) > 1:
        columns = format_list([f"'{escape_text(name)}'" for name in names])
        warnings.append(f"The outcome's column has varied: {columns}.")
    warnings += [
        f"Round {replaced.number} was replaced on {_format_date(replaced.replaced_at)}, after its "
        f'result was seen ("{escape_text(replaced.reason)}").'
        for replaced in state.record.replaced
    ]
    first_numbers: dict[object, int] = {}
    excluded_size = total_size = 0.0
    for number, round_ in enumerate(state.rounds, 1):
        if (first := first_numbers.setdefault(round_.content_key, number)) < number:
            warnings.append(
                f"Round {number} has the same data as round {first}, said to be a coincidence."
            )
        cells = [cell for cell in round_.cells if cell.arm in state.plan.arms]
        total_size += sum(cell.size for cell in cells)
        if state.record.get_round_plan(round_).by_segment:
            incomplete = {cell.segment for cell in cells if not cell.size}
            excluded_size += sum(cell.size for cell in cells if cell.segment in incomplete)
    if excluded_size:
        warnings.append(
            f"The estimates leave out {format_percent(excluded_size / total_size)} of the data, "
            "from segments that lacked an arm in their round."
        )
    return _build_finding("Data", warnings, "Each round is new, and all of it counts.")


def _format_date(timestamp: datetime) -> str:
    utc = timestamp.astimezone(UTC)
    return f"{utc.day} {utc:%B %Y}"
