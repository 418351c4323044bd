"""`PlanResult`: the operating characteristics of a planned test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import escape_text, format_number, format_percent
from checks.display.result import Chart, Column, Finding, Result
from pymc_models.decisions import text, verdict_text
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.plan_solver import PlanSolution
from pymc_models.decisions.result import describe_inputs
from pymc_models.decisions.sampling_models import SamplingModel
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics
from pymc_models.decisions.sequential.design import SequentialDesign
from pymc_models.decisions.sequential.text import (
    MIN_REPORTED_INFLATION,
    describe_looks,
    format_replays,
    get_replay_count,
)
from pymc_models.fitting.result import Fit
from pymc_models.gate.results import GateResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PlanResult(Result):
    """A rule's probabilities of stopping, correctly and wrongly, with a row for each look."""

    title: ClassVar[str] = "Plan"
    rows_key: ClassVar[str] = "looks"

    labels: Sequence[str]
    design: SequentialDesign
    options: DecisionOptions
    characteristics: OperatingCharacteristics
    gate_result: GateResult
    truth_description: str
    sampling_model: SamplingModel
    solution: PlanSolution | None = None
    pilot: Fit | None = None
    """The fit of the table given as `design`."""

    @property
    def p_stop(self) -> float:
        """The probability of stopping at any look."""
        return self.characteristics.p_stop

    @property
    def p_wrong(self) -> float:
        """The probability of stopping on an arm that is truly worse."""
        return self.characteristics.p_wrong

    @property
    def expected_trials(self) -> float:
        """The expected number of trials per arm."""
        return self.characteristics.expected_trials

    @property
    def reported_lift(self) -> float:
        """The mean lift that a stop on the best arm reports."""
        return self.characteristics.reported_lift

    @property
    def threshold(self) -> float | None:
        return self.options.rule.threshold

    @property
    def looks(self) -> Floats:
        return self.characteristics.looks

    def plot(self) -> "Figure":
        """The stops at each look."""
        from pymc_models.decisions.plots import plot_stops

        return plot_stops(self.characteristics)

    @cached_property
    def text(self) -> str:
        result = self.characteristics
        unit = text.describe_quantity(self.sampling_model.data.quantity, self.design.utility)
        main = [
            self.gate_result.disclosure,
            *(check.detail for check in self._checks if check.outcome == "warn"),
            verdict_text.describe_departures(self.options.departures),
            _describe_solution(self.solution) if self.solution else "",
            f"The rule stops when {verdict_text.describe_rule(self.options.rule, unit)}.",
            f"With {describe_looks(self.design)} and {self.truth_description}, its chance of "
            f"stopping is {format_percent(result.p_stop)}: of {get_replay_count(result):,} "
            f"replays, {format_replays(result, result.p_stop)} stop, "
            f"{format_replays(result, result.p_wrong)} of them on the wrong arm.",
            self._describe_rope_stops(),
            f"A test takes {format_number(result.expected_trials)} an arm on average.",
        ]
        if result.p_stop > 0 and result.is_tied:
            main.append("No arm is better, so no stop is wrong, but none is evidence of a lift.")
        elif np.isfinite(loss := result.realised_loss):
            main.append(f"A stop gives up {format_number(loss)} in {unit} on average.")
        main.append(self._describe_inflation())
        method = [_describe_method(result), self.sampling_model.caveat]
        if self.pilot:
            method.append(self.pilot.dataset.describe_source())
        return text.join_paragraphs(main, method)

    @property
    def _checks(self) -> Sequence[Finding]:
        return () if self.pilot is None else self.pilot.checks

    def _describe_rope_stops(self) -> str:
        """A ROPE alone also stops to keep the control, which claims no lead."""
        if self.threshold is not None:
            return ""
        result, control = self.characteristics, self.design.control_index
        p_choose = result.totals.p_stop.sum(axis=0)
        return (
            f"Of the stops, {format_replays(result, p_choose[control])} keep the control, "
            f"{escape_text(self.labels[control])}, and "
            f"{format_replays(result, np.delete(p_choose, control).sum())} leave it."
        )

    def _describe_inflation(self) -> str:
        result, best = self.characteristics, self.characteristics.best_arm
        if not np.isfinite(result.reported_lift) or (self.threshold is None and best is None):
            return ""
        subject = "A stop" if best is None else f"A stop on {escape_text(self.labels[best])}"
        ratio = result.reported_lift / result.true_lift if result.true_lift > 0 else 0
        is_inflated = ratio >= MIN_REPORTED_INFLATION
        return (
            f"{subject} reports a lead of {format_number(result.reported_lift)} on average, "
            f"against a true {format_number(result.true_lift)}"
            f"{f': {format_number(ratio, 2)} times the truth' * is_inflated}."
        )

    def columns(self) -> Mapping[str, Column]:
        totals, is_integer = self.characteristics.totals, self.sampling_model.has_integer_sizes
        return {
            "look": np.rint(self.looks).astype(np.int64) if is_integer else self.looks,
            "p_stop": totals.p_stop.sum(axis=1),
            "p_wrong": totals.p_wrong.sum(axis=1),
            **{f"p_choose_{arm}": p for arm, p in zip(self.labels, totals.p_stop.T, strict=True)},
            "p_stopped_by_now": totals.p_stop.sum(axis=1).cumsum(),
        }

    def details(self) -> Mapping[str, object]:
        p_choose = self.characteristics.totals.p_stop.sum(axis=0).tolist()
        return {
            **self.characteristics.to_dict(),
            "p_choose": dict(zip(self.labels, p_choose, strict=True)),
            "rule": self.options.rule,
            **self.gate_result.details(),
        }

    def findings(self) -> Sequence[Finding]:
        return [*self.gate_result.findings(), *self._checks]

    def charts(self) -> Sequence[Chart]:
        alt = "The share of replays that stop at each look, rightly and wrongly."
        return [Chart("How the rule behaves", alt, self.plot)]

    def provenance(self) -> Mapping[str, str]:
        return {
            **describe_inputs(None if self.pilot is None else self.pilot.dataset, self.gate_result),
            "rates": self.truth_description,
            "seed": str(self.options.seed),
        }


def _describe_solution(solution: PlanSolution) -> str:
    targets, conditions = solution.targets, []
    if targets.min_stop is not None:
        conditions.append(f"stops {format_percent(targets.min_stop)} of the time")
    if targets.max_wrong is not None:
        conditions.append(f"holds wrong stops to {format_percent(targets.max_wrong)} or less")
    condition = " and ".join(conditions)
    if solution.unknown == "threshold":
        return f"A threshold of {solution.value:g} is about the largest that {condition}."
    return f"A last look at {solution.value:,.15g} an arm is about the smallest that {condition}."


def _describe_method(result: OperatingCharacteristics) -> str:
    if result.simulation_count is None:
        return "Every outcome was enumerated, so these figures have no simulation error."
    stop_error, wrong_error = (
        format_number(result.compute_standard_error(p), 2) for p in (result.p_stop, result.p_wrong)
    )
    return (
        f"The replays were simulated. The standard error is {stop_error} on the chance of stopping "
        f"and {wrong_error} on the chance of a wrong stop."
    )
