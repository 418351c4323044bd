"""Guardrails: one-sided limits on further metrics, which an arm must keep to be chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from checks.errors import InputError
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.stopping_rules import RopeReading, StoppingRule

type GuardrailReading = Literal["holds", "breached", "not enough data"]

_RISE_PREFIX = "rise="
_READINGS: Mapping[int, GuardrailReading] = {
    RopeReading.SHIP: "holds",
    RopeReading.WORSE: "breached",
    RopeReading.NOT_ENOUGH_DATA: "not enough data",
}


class Guardrail(NamedTuple):
    column: str
    margin: float
    """How far the metric may move in the harmful direction, in its own unit."""
    lower_is_better: bool = False

    def build_rule(self, prob: float) -> StoppingRule:
        """The non-inferiority test of this limit."""
        rope = (-math.inf, self.margin) if self.lower_is_better else (-self.margin, math.inf)
        return StoppingRule(rope=rope, prob=prob)


def parse_guardrails(value: Any) -> tuple[Guardrail, ...]:
    """Read the option `guardrail`: a dict of margins by column, one such pair, or several."""
    pairs = value.items() if isinstance(value, Mapping) else value or ()
    try:
        if isinstance(pairs, Sequence) and pairs and isinstance(pairs[0], str):
            pairs = [pairs]
        guardrails = tuple(_parse_guardrail(column, margin) for column, margin in pairs)
    except (TypeError, ValueError):
        raise InputError(
            f"guardrail={value!r} must pair each column with a margin: 0.01 if it may fall by at "
            f'most that much, or "{_RISE_PREFIX}0.01" if it may rise by at most that much.'
        ) from None
    if len({guardrail.column for guardrail in guardrails}) < len(guardrails):
        raise InputError(f"guardrail={value!r} repeats a column. Give each column one limit.")
    return guardrails


def _parse_guardrail(column: str, margin: float | str) -> Guardrail:
    text = str(margin).strip()
    size = abs(float(text.removeprefix(_RISE_PREFIX)))
    # These signs would not say which direction is harmful.
    if not math.isfinite(size) or text.startswith(("+", f"{_RISE_PREFIX}-")):
        raise ValueError(text)
    return Guardrail(str(column), size, text.startswith(_RISE_PREFIX))


@dataclass(frozen=True, eq=False)
class GuardrailResult:
    """The arms compared on a guardrail's metric."""

    guardrail: Guardrail
    comparison: ArmComparison

    @cached_property
    def readings(self) -> Mapping[str, GuardrailReading]:
        """By the label of each arm but the control."""
        rope = self.comparison.evaluation.rope
        assert rope is not None
        pairs = zip(self.comparison.lifts, rope.readings[:, 0], strict=True)
        return {lift.arm: _READINGS[reading] for lift, reading in pairs}

    def to_dicts(self) -> list[dict[str, object]]:
        """A row of the scorecard for each arm but the control."""
        guardrail, rope = self.guardrail, self.comparison.evaluation.rope
        assert rope is not None
        return [
            {
                "metric": guardrail.column,
                "arm": lift.arm,
                "limit": guardrail.margin if guardrail.lower_is_better else -guardrail.margin,
                "lift": lift.mean,
                "lower": lift.lower,
                "upper": lift.upper,
                "p_holds": float(p_holds),
                "reading": self.readings[lift.arm],
            }
            for lift, p_holds in zip(self.comparison.lifts, rope.p_inside[:, 0], strict=True)
        ]


class GuardedVerdict(NamedTuple):
    """The primary rule and the guardrails together."""

    choice: str | None
    comparison: ArmComparison | None
    """Of the arms that breach no guardrail; None if only the control is left."""
    excluded_arms: Sequence[str] = ()
    undecided_metrics: Sequence[str] = ()
    """The guardrails that need more data, for the arm that the primary rule would choose."""


def apply_guardrails(
    comparison: ArmComparison, results: Sequence[GuardrailResult]
) -> GuardedVerdict:
    """Apply the primary rule to the arms with no breach. Its choice must keep every guardrail."""
    if not results:
        return GuardedVerdict(comparison.choice, comparison)
    labels, control = comparison.labels, comparison.labels[comparison.reference]
    excluded = [arm for arm in labels if any(r.readings.get(arm) == "breached" for r in results)]
    if len(excluded) == len(labels) - 1:
        return GuardedVerdict(control, None, excluded)
    if excluded:
        kept = [arm for arm in labels if arm not in excluded]
        posterior = comparison.posterior.select_arms(np.array([labels.index(arm) for arm in kept]))
        comparison = replace(
            comparison,
            labels=kept,
            posterior=posterior,
            control_index=kept.index(control),
            previous_streak=None,  # `held` counted looks of the rule on all the arms
        )
    if (choice := comparison.choice) is None or choice == control:
        return GuardedVerdict(choice, comparison, excluded)
    undecided = [r.guardrail.column for r in results if r.readings[choice] != "holds"]
    return GuardedVerdict(None if undecided else choice, comparison, excluded, undecided)
