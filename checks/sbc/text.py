"""The sentences of an SBC report."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from checks.display.formatting import format_count, format_list, format_percent
from checks.sampling.convergence import DivergenceContext, describe_divergence_remedy
from checks.sbc.recovery import ParameterRecovery
from checks.sbc.study import LOG_LIKELIHOOD, FailureKind, SimulationResult
from checks.sbc.uniformity_tests import DEFAULT_LEVEL, UniformityTest

MAX_DESCRIBED_VARIABLES = 4
MIN_INFORMATIVE_CONTRACTION = 0.25

MISSING_LOG_LIKELIHOOD = (
    f"No {LOG_LIKELIHOOD} was ranked, so a posterior that ignores the data could "
    "pass. It is ranked when the truth and the draws hold all that it depends on."
)

_FAILURE_TEXT: dict[FailureKind, tuple[str, str]] = {
    "unsimulable": (
        "could not be simulated",
        "a prior that gives impossible data is too wide, so tighten it",
    ),
    "failed": ("could not be fitted", "check that the model can fit whatever the simulator makes"),
    "divergent": ("had divergences", ""),  # the remedy depends on the model
    "unconverged": (
        "did not converge",
        "take more draws, or look for parameters that the data cannot tell apart",
    ),
}


class DetectionLimits(NamedTuple):
    """The largest errors in one element that a run detects with less than 90% power."""

    nominal: float
    lowest: float
    highest: float
    """`lowest` and `highest` bound the true coverage of intervals at the `nominal` level."""
    bias: float
    """In posterior standard deviations."""


def format_reading(test: UniformityTest, element: int | None = None) -> str:
    """'calibrated', 'too wide', 'biased up and too narrow' and so on."""
    return " and ".join(test.classify(element)) or "calibrated"


def describe_test(test: UniformityTest) -> str:
    """One variable's classification and coverage, and its rejected elements."""
    coverage, error = test.compute_coverage(DEFAULT_LEVEL)
    sentence = (
        f"The posterior of {test.name} reads {format_reading(test)}: its "
        f"{format_percent(DEFAULT_LEVEL)} intervals held the truth {100 * coverage:.1f} percent "
        f"of the time (± {100 * error:.1f})"
    )
    rejected = list(compress(test.elements, test.element_rejected))
    if 0 < len(rejected) < len(test.elements):
        sentence += f", and the fault is clear in {format_list(rejected, max_items=4)}"
    return sentence + "."


def describe_rejections(tests: Sequence[UniformityTest]) -> str:
    """A sentence for each of the first failed `tests`, then the names of the rest."""
    sentences = [describe_test(test) for test in tests[:MAX_DESCRIBED_VARIABLES]]
    if names := [test.name for test in tests[MAX_DESCRIBED_VARIABLES:]]:
        sentences.append(f"The table shows faults in {format_list(names, max_items=4)} too.")
    return " ".join(sentences)


def describe_power(quantity_count: int, limits: DetectionLimits | None) -> str:
    """The errors that a passing run could have missed."""
    opening = f"No fault shows in {format_count(quantity_count, 'quantity', 'quantities')}"
    if limits is None:
        return (
            f"{opening}, but so many fits held few independent draws that a large one may have "
            "been missed."
        )
    bias = f"a bias of {limits.bias:.2f} posterior standard deviations"
    return (
        f"{opening}. A run of this length could miss {format_percent(limits.nominal)} intervals "
        f"that really cover from {np.floor(100 * limits.lowest):.0f} to "
        f"{np.ceil(100 * limits.highest):.0f} percent, "
        f"or {bias if np.isfinite(limits.bias) else 'any bias'}; "
        "it catches worse at least nine times in ten."
    )


def describe_failures(
    kind: FailureKind,
    failures: Sequence[SimulationResult],
    simulation_count: int,
    context: DivergenceContext,
) -> str:
    """The count of `failures` of one kind, their treatment in the ranks, and a remedy."""
    predicate, remedy = _FAILURE_TEXT[kind]
    remedy = remedy or describe_divergence_remedy(context)
    treatment = (
        "and went into the ranks even so"
        if failures[0].positions
        else f"({failures[0].error.rstrip('.')}), each counted as a miss"
    )
    return f"{len(failures):,} of {simulation_count:,} {predicate} {treatment}: {remedy}."


def describe_rounding(names: Sequence[str], redrawn_count: int, simulation_count: int) -> str:
    """Why data were redrawn, and what that implies for real data."""
    return (
        f"In {redrawn_count:,} of {simulation_count:,} simulations, values of {format_list(names)} "
        "rounded to exactly 0 or 1, where the density is not finite, so those data were redrawn. "
        "That is a limit of floating point, not a fault of the sampler, and the verdict covers "
        "only data without such values. If yours could have them, use a censored or hurdle "
        "likelihood; otherwise tighten the priors that allow them."
    )


def format_contraction(contraction: float) -> str:
    """'62 percent', and never '100 percent'."""
    return "over 99 percent" if contraction > 0.99 else f"{100 * contraction:.0f} percent"


def describe_contraction(recoveries: Sequence[ParameterRecovery]) -> str:
    """The posterior contraction of the variables, the lowest first."""
    ordered = sorted(recoveries, key=lambda recovery: recovery.contraction)
    values = [f"{format_contraction(item.contraction)} for {item.name}" for item in ordered]
    if len(values) > MAX_DESCRIBED_VARIABLES + 1:
        values[MAX_DESCRIBED_VARIABLES:] = ["at least as much for the rest"]
    sentence = (
        "Posterior contraction, the share of prior variance that data of this design remove, is "
        f"{format_list(values)}."
    )
    if names := [item.name for item in ordered if item.contraction < MIN_INFORMATIVE_CONTRACTION]:
        sentence += f" Such data say little about {format_list(names, max_items=4)}."
    return sentence
