"""Solve a plan for the threshold or the sample size that meets targets on its error rates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics
from pymc_models.decisions.sequential.design import MAX_LOOK_SIZE
from pymc_models.decisions.validators import validate_numbers, validate_probability

type PlanEvaluator = Callable[[DecisionOptions], OperatingCharacteristics]

_DEFAULT_MIN_STOP = 0.8
_MIN_THRESHOLD, _MAX_THRESHOLD = 1e-9, 1e9


@dataclass(frozen=True)
class PlanTargets:
    """Limits on the probabilities of a wrong stop and of any stop. None is no limit."""

    max_wrong: float | None = None
    min_stop: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("max_wrong", self.max_wrong), ("min_stop", self.min_stop)):
            if value is not None:
                validate_probability(name, value)

    def __bool__(self) -> bool:
        return self.max_wrong is not None or self.min_stop is not None

    def are_met(self, result: OperatingCharacteristics) -> bool:
        """A simulated probability must clear its limit by two standard errors."""
        p_wrong = result.p_wrong + 2 * result.compute_standard_error(result.p_wrong)
        p_stop = result.p_stop - 2 * result.compute_standard_error(result.p_stop)
        return p_wrong <= (self.max_wrong or np.inf) and p_stop >= (self.min_stop or -np.inf)


class PlanSolution(NamedTuple):
    options: DecisionOptions
    targets: PlanTargets
    unknown: Literal["threshold", "sample size"]
    value: float


def solve_plan(
    options: DecisionOptions, evaluate: PlanEvaluator, targets: PlanTargets, integer_sizes: bool
) -> PlanSolution:
    """Solve for the threshold if `options` has no rule, and otherwise for the sample size."""
    if options.threshold is None and options.rope is None:
        if options.looks is None or targets.min_stop is not None:
            raise InputError(
                "Give a rule to solve for the sample size, or give looks and max_wrong without "
                "min_stop to solve for the threshold."
            )
        threshold = _find_max_threshold(
            lambda value: targets.are_met(evaluate(replace(options, threshold=value))), targets
        )
        return PlanSolution(replace(options, threshold=threshold), targets, "threshold", threshold)

    # A tiny test never stops and so is never wrong: a sample size must also reach a verdict.
    targets = replace(targets, min_stop=targets.min_stop or _DEFAULT_MIN_STOP)
    round_count = options.rule.sustained_rounds
    default_looks = np.arange(1, round_count + 1)
    looks = validate_numbers("looks", default_looks if options.looks is None else options.looks)
    evaluate(replace(options, looks=looks))  # invalid looks are reported as given, not as scaled

    def scale_looks(last: float) -> Floats:
        scaled = looks * last / looks[-1]
        return np.unique(np.ceil(scaled) if integer_sizes else scaled)

    def is_sufficient(last: float) -> bool:
        scaled = scale_looks(last)  # looks merge at very small sizes
        return len(scaled) >= round_count and targets.are_met(
            evaluate(replace(options, looks=scaled))
        )

    size = _find_min_size(is_sufficient, integer_sizes)
    return PlanSolution(replace(options, looks=scale_looks(size)), targets, "sample size", size)


def _find_max_threshold(passes: Callable[[float], bool], targets: PlanTargets) -> float:
    if passes(_MAX_THRESHOLD):
        raise InputError(
            f"Every threshold meets max_wrong={targets.max_wrong:g}, since even the arm that leads "
            "at the first look is rarely worse. Assume rates that are closer, but not equal."
        )
    if not passes(_MIN_THRESHOLD):
        raise InputError(
            "No threshold in [1e-9, 1e9] gives a wrong-stop probability of at most "
            f"max_wrong={targets.max_wrong:g}. Increase max_wrong."
        )
    return _bisect(passes, _MIN_THRESHOLD, _MAX_THRESHOLD, _round_significant)


def _find_min_size(passes: Callable[[float], bool], integer_sizes: bool) -> float:
    passes, size = cache(passes), 16.0
    while size > (1 if integer_sizes else 1e-9) and passes(size) and passes(size / 4):
        size /= 4
    while not passes(size):
        if (size := 4 * size) > MAX_LOOK_SIZE:
            raise InputError(
                f"No test of up to {MAX_LOOK_SIZE:,.0f} per arm meets max_wrong and min_stop. "
                "Assume a larger lift, or relax the rule or those targets."
            )
    if integer_sizes:
        return _bisect(passes, size, size / 4, lambda value: round(_round_significant(value)))
    return _bisect(passes, size, size / 4, _round_significant)


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")


def _bisect(
    passes: Callable[[float], bool],
    passing: float,
    failing: float,
    round_value: Callable[[float], float],
) -> float:
    """The rounded value nearest to `failing` that passes, by bisection on the log scale."""
    while True:
        middle = round_value((passing * failing) ** 0.5)
        if not min(passing, failing) < middle < max(passing, failing):
            return passing
        passing, failing = (middle, failing) if passes(middle) else (passing, middle)
