"""Text for an experiment's plan and for the differences between two plans."""

from collections.abc import Iterable, Sequence

import numpy as np

from checks.display.formatting import escape_text, format_count, format_list
from pymc_models.decisions.text import PROFIT_UNIT
from pymc_models.decisions.verdict_text import describe_rule
from pymc_models.experiments.allocation import get_min_control_share
from pymc_models.experiments.plan import ExperimentPlan
from pymc_models.gate.saved import SavedPrior
from pymc_models.priors.parsing import parse_prior


def describe_plan(plan: ExperimentPlan) -> str:
    control, *treatments = map(escape_text, plan.arms)
    sizes = [format_size(look) for look in plan.looks]
    looks = format_list(sizes)
    if len(sizes) > 8:
        looks = f"{len(sizes)} sizes from {sizes[0]} to {sizes[-1]}"
    metric = plan.metric + (f" ('{escape_text(plan.outcome)}')" if plan.outcome else "")
    unit = PROFIT_UNIT if plan.utility.is_monetary else plan.metric_model.quantity
    direction = ", where lower is better" if plan.lower_is_better else ""
    sentences = [
        f"The plan compares {format_list(treatments)} with the control, {control}, on {metric}"
        f"{direction}. It looks at {looks} {plan.metric_model.size_nouns[1]} an arm, and stops "
        f"when {describe_rule(plan.rule, unit)}."
    ]
    if plan.rule.sustained_rounds > len(plan.looks):
        sentences.append("That is more looks than are planned, so the rule cannot stop.")
    if plan.by:
        sentences.append(f"It names segments by {format_list([*map(escape_text, plan.by)])}.")
    if plan.allocation == "thompson":
        sentences.append(
            f"Allocation is Thompson{', by segment' * plan.by_segment}, and the control never gets "
            f"under {100 * get_min_control_share(plan):.3g} percent."
        )
    return " ".join(sentences)


def describe_changes(old: ExperimentPlan, new: ExperimentPlan) -> list[str]:
    """One phrase for each setting that differs."""
    return [
        f"{name.replace('_', ' ')} from {_format_field(old, name)} to {_format_field(new, name)}"
        for name in new.__struct_fields__
        if getattr(old, name) != getattr(new, name)
    ]


def format_by_arm(plan: ExperimentPlan, values: Iterable[float]) -> str:
    """'0.1 for A and 0.2 for B'. The labels reveal a list that did not put the control first."""
    parts = [f"{v:.10g} for {escape_text(arm)}" for v, arm in zip(values, plan.arms, strict=True)]
    return format_list(parts, "and", len(parts))


def format_size(size: float) -> str:
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


def format_size_with_unit(plan: ExperimentPlan, size: float) -> str:
    """'2,000 visitors'."""
    return format_count(size, *plan.metric_model.size_nouns)


def _format_field(plan: ExperimentPlan, name: str) -> str:
    value = getattr(plan, name)
    if name in ("value", "cost") and np.size(value) > 1:
        return f"({format_by_arm(plan, value)})"
    return _format_value(value)


def _format_value(value: object) -> str:
    if isinstance(value, SavedPrior):
        return f"{parse_prior(value.prior)} (gate: {value.verdict})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"({format_list([_format_value(item) for item in value])})" if value else "none"
    return "unset" if value is None else escape_text(value)
