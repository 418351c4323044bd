"""The result of `Experiment.status`, `add` and `amend`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from pymc_models.claims import ClaimLevel
from pymc_models.decisions.result import Decision
from pymc_models.experiments.audit import audit_experiment, find_ratio_mismatches
from pymc_models.experiments.effects import PlannedSegments, assign_claim_levels
from pymc_models.experiments.plan_text import describe_changes
from pymc_models.experiments.reading import DEFAULT_SEGMENT
from pymc_models.experiments.state import ExperimentState
from pymc_models.experiments.text import describe_status

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Status(Result):
    """The arms' estimates, the rule's verdict, and the next round's value and allocation."""

    title: ClassVar[str] = "Experiment"
    rows_key: ClassVar[str] = "arms"

    state: ExperimentState

    @property
    def action(self) -> Literal["stop", "continue"]:
        """The rule's verdict at the last look."""
        return "continue" if self.choice is None else "stop"

    @property
    def choice(self) -> str | None:
        """The chosen arm, if the rule stopped."""
        return self.state.choice

    @property
    def finished(self) -> bool:
        """Whether the rule has stopped, or the last planned look has been taken."""
        return self.state.is_finished

    @property
    def value_of_round(self) -> float | None:
        """The expected value of the next round's information, per visitor."""
        return self.state.value_of_round if self.state.rounds else None

    @property
    def allocation(self) -> dict[str, dict[str, float]]:
        """Each arm's share of the next round, by segment. 'everyone' is the default entry."""
        by_segment = {DEFAULT_SEGMENT: self.state.shares, **self.state.segment_shares}
        return {
            segment: dict(zip(self.state.plan.arms, shares.tolist(), strict=True))
            for segment, shares in by_segment.items()
        }

    @cached_property
    def segments(self) -> PlannedSegments:
        """The effects in the segments that the plan names."""
        if not self.state.segments:
            reason = "no round has been added since" if self.state.plan.by else "'by' is not set"
            raise InputError(f"There are no effects in the plan's segments: {reason}.")
        return PlannedSegments(self.state)

    @cached_property
    def claims(self) -> list[ClaimLevel]:
        """The claim level of each treatment's lift."""
        if not self.state.rounds:
            return []
        bounds = np.array([[[lift.lower, lift.upper] for lift in self.state.comparison.lifts]])
        rounds = [sample.statistics.take(None) for sample in self.state.round_samples]
        return assign_claim_levels(self.state, rounds, bounds[..., 0], bounds[..., 1])

    @cached_property
    def audit(self) -> list[Finding]:
        """The checks for deviations from the plan."""
        return audit_experiment(self.state)

    def plot(self) -> "Figure":
        """Plot the lifts, the leader's expected loss and the allocation by round."""
        from pymc_models.experiments.plots import plot_rounds

        if not self.state.rounds:
            raise InputError("There is nothing to plot until a round has been added.")
        return plot_rounds(self.state)

    @cached_property
    def text(self) -> str:
        segment_paragraph = self.segments.describe_effects() if self.state.segments else ""
        return describe_status(self.state, self.audit, self.claims, segment_paragraph)

    def columns(self) -> Mapping[str, Column]:
        state = self.state
        columns: dict[str, Column] = {"arm": state.plan.arms}
        if state.rounds:
            columns |= self._decision.columns()
            columns["claim"] = [None, *self.claims]
        return columns if state.segment_shares else columns | {"next_share": state.shares}

    def details(self) -> Mapping[str, object]:
        state, plan = self.state, self.state.plan
        return {
            **(self._decision.details() if state.rounds else state.gate_result.details()),
            "action": self.action,
            "choice": self.choice,
            "finished": self.finished,
            "next_round": {
                "size": state.next_size * len(plan.arms),
                "value": self.value_of_round,
                "cost": plan.round_cost,
                "allocation": self.allocation,
            },
            "segments": self.segments.to_dict()["segments"] if state.segments else [],
            "rounds": [
                {"round": number, "source": r.source, "size": r.size_per_arm, "look": r.look}
                for number, r in enumerate(state.rounds, 1)
            ],
            "plan": plan.settings | {"prior": plan.prior.prior},
            "rule": plan.rule,
            "amendments": [
                {
                    "after_round": new.after_round,
                    "fixed_at": new.fixed_at,
                    "reason": new.reason,
                    "changes": describe_changes(old.plan, new.plan),
                }
                for old, new in pairwise(state.record.plans)
            ],
            "split": {"broken": bool(find_ratio_mismatches(state))},
            "checks": [finding._asdict() for finding in self.findings()],
            "columns": state.rounds[-1].columns if state.rounds else {},
        }

    def findings(self) -> Sequence[Finding]:
        return [*self.state.gate_result.findings(), *self.audit]

    def charts(self) -> Sequence[Chart]:
        if not self.state.rounds:
            return self.state.gate_result.charts()
        alt = "By round: each lift with its interval, the leader's expected loss, and the split."
        segments = self.segments.charts() if self.state.segments else ()
        return [Chart("Round by round", alt, self.plot), *segments, *self._decision.charts()]

    def provenance(self) -> Mapping[str, str]:
        return self.state.build_provenance()

    @cached_property
    def _decision(self) -> Decision:
        state = self.state
        return Decision(
            comparison=state.comparison, gate_result=state.gate_result, simulation=state.simulation
        )
