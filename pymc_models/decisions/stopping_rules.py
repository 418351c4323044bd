"""Stopping rules, and their evaluation on a posterior. There is no default rule."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats, Ints
from checks.errors import InputError
from pymc_models.decisions.arm_posterior import ArmPosterior
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.validators import (
    validate_integer,
    validate_numbers,
    validate_positive,
    validate_probability,
)


class RopeReading(IntEnum):
    """Where the credible interval of an arm's lift lies relative to the ROPE."""

    NOT_ENOUGH_DATA = 0
    SHIP = 1
    FLAT = 2
    WORSE = 3

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Streak(NamedTuple):
    """The number of consecutive looks at which `arm` has led with a loss under the threshold."""

    arm: Ints
    rounds: Ints

    def select(self, tests: Bools) -> "Streak":
        return Streak(self.arm[tests], self.rounds[tests])


class RopeEvaluation(NamedTuple):
    """The ROPE's result. `readings` and `p_inside` have a row for each arm but the control."""

    readings: Ints
    p_inside: Floats
    is_conclusive: Bools
    choice: Ints


@dataclass(frozen=True, eq=False)
class RuleEvaluation:
    """A rule's result at one look. Each array has the shape (test_count,)."""

    leader: Ints
    """The arm with the largest expected utility, and so the smallest expected loss."""
    choice: Ints
    """The arm to choose on stopping."""
    meets_threshold: Bools
    """Whether the leader's loss is under the threshold, and the data support its lead."""
    is_prior_driven: Bools
    """Whether a criterion is met only because of the prior."""
    rope: RopeEvaluation | None
    meets_criteria: Bools
    """Whether every criterion is met at this look, whatever the streak."""
    streak: Streak
    stop: Bools


@dataclass(frozen=True)
class StoppingRule:
    """Stop when the expected loss is under `threshold`, when the ROPE is conclusive, or on both."""

    threshold: float | None = None
    rope: tuple[float, float] | None = None
    """The region of practical equivalence: the lifts that are too small to matter."""
    relative_rope: bool = False
    prob: float = 0.89
    """The level of the credible interval that must lie wholly inside or outside the ROPE."""
    sustained_rounds: int = 1
    """The number of consecutive looks at which one arm's loss must be under the threshold."""

    def __post_init__(self) -> None:
        if self.threshold is not None:
            object.__setattr__(self, "threshold", validate_positive("threshold", self.threshold))
        if self.rope is not None:
            object.__setattr__(self, "rope", _validate_rope(self.rope, self.relative_rope))
        elif self.relative_rope:
            raise InputError("relative_rope needs a ROPE with two ends, such as -0.05 0.05.")
        validate_probability("prob", self.prob)
        round_count = validate_integer("sustained rounds", self.sustained_rounds, 1)
        object.__setattr__(self, "sustained_rounds", round_count)
        if round_count > 1 and self.threshold is None:
            raise InputError(
                f"sustained_rounds={round_count} applies to the expected loss: give a threshold."
            )

    def __bool__(self) -> bool:
        return self.threshold is not None or self.rope is not None

    @property
    def tail_probabilities(self) -> Floats:
        """The two cumulative probabilities that bound an equal-tailed interval."""
        return np.array([(1 - self.prob) / 2, (1 + self.prob) / 2])

    def compute_p_outside_rope(
        self, posterior: ArmPosterior, control_index: int
    ) -> tuple[Floats, Floats]:
        """The probabilities that each other arm is better, and worse, by more than the ROPE.

        In a non-inferiority test, an arm counts as better if it is inside the ROPE.
        """
        low, high = self.rope or (0.0, 0.0)
        p_above_low, p_above_high = (
            posterior.compute_p_lift_above(control_index, end, self.relative_rope)
            if math.isfinite(end)
            else np.full(posterior.parameter_mean[1:].shape, float(end < 0))
            for end in (low, high)
        )
        above, below = p_above_high, 1 - p_above_low
        p_better, p_worse = (above, below) if posterior.utility.sign > 0 else (below, above)
        return 1 - p_worse if self.tests_non_inferiority(posterior.utility) else p_better, p_worse

    def tests_non_inferiority(self, utility: Utility) -> bool:
        """Whether the ROPE has no end on the better side, so that it only limits harm."""
        return self.rope is not None and math.isinf(self.rope[utility.sign > 0])

    def evaluate(
        self, posterior: ArmPosterior, control_index: int = 0, previous_streak: Streak | None = None
    ) -> RuleEvaluation:
        """Apply the rule at one look. `previous_streak` is the previous evaluation's `streak`."""
        leader = choice = find_best_arm(posterior.expected_utility)
        meets_threshold = is_prior_driven = np.zeros(leader.shape, bool)
        meets_criteria, rope = np.full(leader.shape, bool(self)), None
        if self.rope is not None:
            rope, is_prior_driven = self._evaluate_rope(posterior, control_index)
            meets_criteria, choice = rope.is_conclusive, rope.choice
        if self.threshold is not None:
            is_below = posterior.is_loss_below(self.threshold)
            unsupported = _find_reversals(posterior, leader, is_below) | _find_empty_arms(posterior)
            any_below = is_below.any(axis=0)
            meets_threshold = any_below & ~unsupported.any(axis=0)
            meets_criteria, choice = meets_criteria & meets_threshold, leader
            is_prior_driven = is_prior_driven | (any_below & ~meets_threshold)
        earlier_rounds: Ints | int = 0
        if previous_streak is not None:
            earlier_rounds = previous_streak.rounds * (previous_streak.arm == leader)
        streak = Streak(leader, meets_threshold * (earlier_rounds + np.int64(1)))
        stop = meets_criteria & (earlier_rounds + 1 >= self.sustained_rounds)
        return RuleEvaluation(
            leader, choice, meets_threshold, is_prior_driven, rope, meets_criteria, streak, stop
        )

    def _evaluate_rope(
        self, posterior: ArmPosterior, control_index: int
    ) -> tuple[RopeEvaluation, Bools]:
        """The ROPE's result, and whether it is inconclusive because a reading was prior-driven."""
        treatments, tail = posterior.get_treatment_indices(control_index), (1 - self.prob) / 2
        p_better, p_worse = self.compute_p_outside_rope(posterior, control_index)
        readings = np.select(
            [p_better >= 1 - tail, p_worse >= 1 - tail, (p_better <= tail) & (p_worse <= tail)],
            [RopeReading.SHIP, RopeReading.WORSE, RopeReading.FLAT],
        )
        is_empty, control = _find_empty_arms(posterior), np.full(readings.shape[1], control_index)
        unsupported = is_empty[treatments] | is_empty[control_index]
        is_one_sided = self.tests_non_inferiority(posterior.utility)
        unsupported |= (readings == RopeReading.WORSE) & _find_reversals(posterior, control)[
            treatments
        ]
        if not is_one_sided:  # a non-inferior arm need not lead
            reversals = _find_reversals(posterior, control, is_behind=True)
            unsupported |= (readings == RopeReading.SHIP) & reversals[treatments]
        is_prior_driven = (unsupported & (readings != RopeReading.NOT_ENOUGH_DATA)).any(axis=0)
        readings[unsupported] = RopeReading.NOT_ENOUGH_DATA

        ships, utility = readings == RopeReading.SHIP, posterior.expected_utility
        best = treatments[find_best_arm(np.where(ships, utility[treatments], -np.inf))]
        choice = np.where(ships.any(axis=0), best, control_index)
        leader_ships = ships.any(axis=0) & (choice == find_best_arm(utility))
        is_conclusive = leader_ships | (readings != RopeReading.NOT_ENOUGH_DATA).all(axis=0)
        p_inside = p_better if is_one_sided else np.maximum(1 - p_better - p_worse, 0)
        evaluation = RopeEvaluation(readings, p_inside, is_conclusive, choice)
        return evaluation, is_prior_driven & ~is_conclusive


def find_best_arm(utility: Floats) -> Ints:
    """The index of the first arm with the largest `utility`, in each test."""
    # argmax is ten times slower along a short first axis, and enumeration has millions of tests.
    if len(utility) == 2:
        return np.asarray(utility[1] > utility[0], np.int64)
    return np.asarray(utility.argmax(axis=0))


def select_arm(values: Floats, arm_index: Ints) -> Floats:
    """`values[arm_index[test], test]` for each test."""
    if len(values) == 2:
        return np.asarray(np.where(arm_index, values[1], values[0]))
    return np.asarray(np.take_along_axis(values, arm_index[None], axis=0)[0])


def _validate_rope(rope: tuple[float, float], is_relative: bool) -> tuple[float, float]:
    ends = validate_numbers("ROPE", rope, allow_infinite=True).tolist()
    if len(ends) != 2 or not ends[0] <= 0 <= ends[1] or ends[0] == ends[1] or np.isinf(ends).all():
        raise InputError(
            f"The ROPE {rope} must be two lifts either side of zero, the lower first, "
            "such as -0.01 0.01. One of them may be infinite."
        )
    if is_relative and -math.inf < ends[0] <= -1:
        raise InputError(
            f"The ends of a relative ROPE are fractions above -1, not {ends[0]:g}. "
            "For 5 percent give 0.05."
        )
    return ends[0], ends[1]


def _find_empty_arms(posterior: ArmPosterior) -> Bools:
    if posterior.data is None:
        return np.zeros(posterior.expected_utility.shape, bool)
    return np.reshape(posterior.data.size == 0, posterior.expected_utility.shape)


def _find_reversals(
    posterior: ArmPosterior, arm_index: Ints, exempt: Bools | None = None, is_behind: bool = False
) -> Bools:
    """The arms that `arm_index` leads in the posterior, but not in the raw data.

    With `is_behind`, those that it trails instead. An `exempt` arm counts only if it has both more
    data and better raw results.
    """
    if posterior.data is None:
        return np.zeros(posterior.expected_utility.shape, bool)
    expected, utility = posterior.expected_utility, posterior.utility
    raw = utility.sign * utility.compute_payoff(posterior.data.observed.reshape(expected.shape))
    size = posterior.data.size.reshape(expected.shape)
    greater, less = (np.less, np.greater) if is_behind else (np.greater, np.less)
    own_raw, has_less_data = select_arm(raw, arm_index), less(select_arm(size, arm_index), size)
    is_reversed = greater(select_arm(expected, arm_index), expected) & ~greater(own_raw, raw)
    if posterior.is_joint:  # shrinking a smaller arm's raw lead is the purpose of pooling
        is_reversed &= has_less_data
    if exempt is not None:
        is_reversed &= ~exempt | (has_less_data & less(own_raw, raw))
    return np.asarray(is_reversed)
