"""The comparison of one test's arms: the figures behind its text, table and plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from checks.arrays import Floats
from pymc_models.decisions.arm_posterior import ReportableArmPosterior
from pymc_models.decisions.stopping_rules import RuleEvaluation, StoppingRule, Streak


class Lift(NamedTuple):
    """An arm's payoff less the control's. The mean of a relative lift can be infinite."""

    arm: str
    control: str
    p_beats_control: float
    mean: float
    lower: float
    upper: float
    relative_median: float | None = None
    relative_lower: float | None = None
    relative_upper: float | None = None


@dataclass(frozen=True, eq=False)
class ArmComparison:
    """The posterior of a single test's arms, and the stopping rule that applies to it."""

    labels: Sequence[str]
    posterior: ReportableArmPosterior
    rule: StoppingRule
    control_index: int | None = None
    previous_streak: Streak | None = None
    quantity: str = "rate"

    @cached_property
    def evaluation(self) -> RuleEvaluation:
        return self.rule.evaluate(self.posterior, self.control_index or 0, self.previous_streak)

    @property
    def action(self) -> Literal["stop", "continue"] | None:
        if not self.rule:
            return None
        return "stop" if self.evaluation.stop[0] else "continue"

    @property
    def choice(self) -> str | None:
        return self.labels[self.evaluation.choice[0]] if self.action == "stop" else None

    @cached_property
    def ranking(self) -> list[int]:
        """The arms' indices, by decreasing expected utility."""
        order = np.argsort(-self.posterior.expected_utility[:, 0], kind="stable")
        return [int(index) for index in order]

    @property
    def reference(self) -> int:
        """The arm that lifts are measured from: the control, the first of two, or the runner-up."""
        if self.control_index is not None or len(self.labels) == 2 or self.rule.rope:
            return self.control_index or 0
        return self.ranking[1]

    @property
    def challenger(self) -> int:
        """The best arm other than the reference."""
        return next(index for index in self.ranking if index != self.reference)

    @property
    def challenger_row(self) -> int:
        """The challenger's index in `lifts`."""
        return self.challenger - (self.challenger > self.reference)

    @cached_property
    def bounds(self) -> Floats:
        """Each arm's equal-tailed credible interval, shape (2, arm_count)."""
        return self.posterior.compute_quantiles(self.rule.tail_probabilities)[..., 0]

    @cached_property
    def lifts(self) -> list[Lift]:
        """The lift of every other arm over the reference."""
        posterior, reference, tails = self.posterior, self.reference, self.rule.tail_probabilities
        treatments = posterior.get_treatment_indices(reference)
        columns = [
            posterior.compute_p_beats_control(reference),
            posterior.expected_payoff[treatments] - posterior.expected_payoff[reference],
            *posterior.compute_lift_quantiles(reference, tails),
        ]
        if posterior.has_positive_payoffs:
            columns.extend(posterior.compute_lift_quantiles(reference, np.append(0.5, tails), True))
        return [
            Lift(self.labels[index], self.labels[reference], *row)
            for index, row in zip(treatments, np.hstack(columns).tolist(), strict=True)
        ]
