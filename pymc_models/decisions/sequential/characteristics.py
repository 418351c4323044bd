"""Operating characteristics: how often a rule stops, how often wrongly, and at what cost."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.decisions.arm_posterior import ArmPosterior, SampledArmPosterior
from pymc_models.decisions.stopping_rules import StoppingRule, find_best_arm, select_arm
from pymc_models.decisions.utility import Utility


class TrueArmValues(NamedTuple):
    """True utility, error probability and regret of each arm, shape (arm_count, test_count)."""

    utility: Floats
    p_wrong: Floats
    """The probability that choosing the arm is an error: 0 or 1 if the true rates are known."""
    regret: Floats

    @classmethod
    def from_rates(
        cls, rates: Floats, utility: Utility, rule: StoppingRule, control_index: int = 0
    ) -> Self:
        """The values when the true `rates` are known."""
        truth = SampledArmPosterior(rates[..., None], utility=utility)
        rounding_error = 1e-12 * np.abs(truth.expected_utility).max(axis=0)
        is_best = truth.expected_loss <= rounding_error
        p_wrong = _allow_for_rope(1.0 - is_best, truth, rule, control_index)
        return cls(truth.expected_utility, p_wrong, truth.expected_loss * ~is_best)

    @classmethod
    def from_posterior(cls, truth: ArmPosterior, rule: StoppingRule, control_index: int) -> Self:
        """The expected values when the true rates have the distribution `truth`."""
        p_wrong = _allow_for_rope(1 - truth.p_best, truth, rule, control_index)
        return cls(truth.expected_utility, p_wrong, truth.expected_loss)


def _allow_for_rope(
    p_wrong: Floats, truth: ArmPosterior, rule: StoppingRule, control_index: int
) -> Floats:
    """Under a ROPE alone, a choice is an error only if the true lift is outside the ROPE."""
    if rule.threshold is None:
        p_better, p_worse = rule.compute_p_outside_rope(truth, control_index)
        p_wrong[control_index] = p_better.max(axis=0)
        if rule.tests_non_inferiority(truth.utility):
            p_wrong[truth.get_treatment_indices(control_index)] = p_worse
    return p_wrong


class StopTotals(NamedTuple):
    """Sums over stops, weighted by their probabilities, each of shape (look_count, arm_count).

    An entry covers the stops at that look that choose that arm.
    """

    p_stop: Floats
    p_wrong: Floats
    regret: Floats
    reported_lift: Floats
    """The chosen arm's estimated lead over the runner-up."""
    true_lift: Floats


def summarize_stops(
    p_stop: Floats, choice: Ints, posterior: ArmPosterior, truth: TrueArmValues
) -> Floats:
    """One look's row of each field of `StopTotals`, shape (field_count, arm_count)."""
    arm_count, stopped = len(posterior.expected_utility), np.flatnonzero(p_stop)
    p_stop, choice = p_stop[stopped], choice[stopped]
    estimated, true_utility, p_wrong, regret = (
        values.take(stopped, axis=1, mode="clip")  # one column may stand for every test
        for values in (posterior.expected_utility, *truth)
    )
    runner_up = find_best_arm(np.where(np.arange(arm_count)[:, None] == choice, -np.inf, estimated))
    fields = StopTotals(
        np.ones(len(p_stop)),
        select_arm(p_wrong, choice),
        select_arm(regret, choice),
        select_arm(estimated, choice) - select_arm(estimated, runner_up),
        select_arm(true_utility, choice) - select_arm(true_utility, runner_up),
    )
    return np.array([np.bincount(choice, p_stop * values, arm_count) for values in fields])


@dataclass(frozen=True, eq=False)
class OperatingCharacteristics:
    """The behaviour of a stopping rule over repetitions of a test."""

    totals: StopTotals
    looks: Floats
    """The mean size of an arm at each look."""
    simulation_count: int | None = None
    """None if every outcome was enumerated."""
    best_arm: int | None = None
    """The arm that is best in every repetition, if there is one."""
    is_tied: bool = False
    """Whether all the arms have the same true utility."""

    @property
    def p_stop(self) -> float:
        return min(float(self.totals.p_stop.sum()), 1.0)

    @property
    def p_wrong(self) -> float:
        """The probability of stopping on an arm that is truly worse than another."""
        return float(self.totals.p_wrong.sum())

    @property
    def expected_trials(self) -> float:
        """The expected size of an arm. A test that never stops runs to its last look."""
        stopped = self.totals.p_stop.sum(axis=1) @ self.looks
        return float(stopped + (1 - self.p_stop) * self.looks[-1])

    @property
    def realised_loss(self) -> float:
        """The mean true regret of a stop."""
        return self._average_over_stops(self.totals.regret, None)

    @property
    def reported_lift(self) -> float:
        """The chosen arm's mean estimated lead, over stops on `best_arm`, or else over all."""
        return self._average_over_stops(self.totals.reported_lift, self.best_arm)

    @property
    def true_lift(self) -> float:
        """The chosen arm's mean true lead, over the same stops as `reported_lift`."""
        return self._average_over_stops(self.totals.true_lift, self.best_arm)

    def compute_standard_error(self, probability: float) -> float:
        """The Monte Carlo error of a probability: zero if enumerated, positive if simulated."""
        if (count := self.simulation_count) is None:
            return 0.0
        shrunk = (probability * count + 0.5) / (count + 1)
        return float(np.sqrt(shrunk * (1 - shrunk) / count))

    def to_dict(self) -> dict[str, object]:
        return {
            "p_stop": self.p_stop,
            "p_wrong": self.p_wrong,
            "expected_trials": self.expected_trials,
            "realised_loss": self.realised_loss,
            "reported_lift": self.reported_lift,
            "true_lift": self.true_lift,
            "method": "simulated" if self.simulation_count else "exact",
            "sims": self.simulation_count,
            "error": {
                "p_stop": self.compute_standard_error(self.p_stop),
                "p_wrong": self.compute_standard_error(self.p_wrong),
            },
        }

    def _average_over_stops(self, totals: Floats, arm_index: int | None) -> float:
        index = np.s_[:] if arm_index is None else np.s_[:, arm_index]
        p_stop = self.totals.p_stop[index].sum()
        return float(totals[index].sum() / p_stop) if p_stop > 1e-9 else float("nan")
