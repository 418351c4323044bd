"""The gate's results, their text, and `judge` for exact predictive distributions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from checks.arrays import Floats
from checks.display.formatting import (
    format_bounds,
    format_count,
    format_list,
    format_number,
    format_percent,
)
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import CheckFailed, InputError
from checks.gate.distributions import EmpiricalDistribution, PredictiveDistribution
from checks.gate.policy import POLICY, Policy
from checks.gate.rule import (
    GRADES,
    UNBOUNDED,
    Bounds,
    Fault,
    FaultKind,
    Grade,
    PredictiveSummary,
    find_faults,
    get_worst_grade,
    summarize_prediction,
    validate_bounds,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INITIAL_DRAW_COUNT = 2_000
_MAX_REASON_COUNT = 3
_OPENINGS = {"pass": "passes the gate", "warn": "passes with a warning", "reject": "is rejected"}
_FAULT_TEMPLATES: dict[FaultKind, str] = {
    "impossible": "{impossible} of what it predicts is impossible or overflows",
    "out of scale": "{far} of its mass is more than {fault.factor:g} times too large or too small",
    "wrong": "it favours other values, and leaves {inside} of its mass for the range",
    "explosive": "its tails run orders of magnitude beyond both the range and its own middle half",
    "too wide": "its 89 percent interval is over {fault.factor:,g} times as wide as the range",
    "outlying": "{outlying} of its mass is over {fault.factor:,g} range widths out of range",
    "off-centre": "it leans towards other values, with {inside} of its mass in range",
    "vague": "it allows the range but much else too, with {inside} of its mass in range",
    "too sure": "it rules out most of the range, so it would take a great deal of data to move it",
    "too little spread": "it holds the groups nearly equal, which the range does not",
    "borderline": "it lies on one of the gate's thresholds, as nearly as simulation can tell",
}
_HISTORY_FAULT_TEMPLATES: dict[FaultKind, str] = {
    "wrong level": "it is too {fault.direction}, and would seldom produce a history at this level",
    "off-centre": "it covers the history, but runs {fault.direction}",
    "vague": "it allows the history's level but much else too",
    "too little spread": "the history varies more than it allows, so it claims more than is known",
    "too much spread": "the history varies less than it expects, so it says less than is known",
}


class PriorRejected(CheckFailed):
    """The gate rejected a prior. `result` says why, and what would pass."""


@dataclass(frozen=True, eq=False)
class Judgement:
    """The comparison of one quantity with one reference."""

    quantity: str
    predicted: PredictiveDistribution
    plausible: Bounds
    summary: PredictiveSummary
    faults: tuple[Fault, ...]
    possible: Bounds = UNBOUNDED
    history: Floats | None = None
    """The past values, if they are the reference. `plausible` is then their 89% interval."""
    variable: str | None = None
    """The array variable of which `quantity` is an element, if any."""

    @property
    def grade(self) -> Grade:
        return get_worst_grade(fault.grade for fault in self.faults)

    @property
    def severity(self) -> tuple[int, float, float]:
        """A sort key: the grade, the mass out of range, then the median's distance from it."""
        (low, high), median = self.plausible, self.summary.median
        distance = low - median if median < low else median - high if median > high else 0.0
        return GRADES.index(self.grade), -self.summary.inside, distance

    @property
    def draws(self) -> int:
        """The number of simulations, or 0 for an exact distribution."""
        return len(self.predicted) if isinstance(self.predicted, EmpiricalDistribution) else 0

    @property
    def kinds(self) -> str:
        """The kinds of the faults for display, such as 'impossible, vague'."""
        return ", ".join(fault.kind for fault in self.faults)

    @property
    def prediction(self) -> str:
        """A clause that states the predictive median and interval."""
        quantiles = self.summary.median, self.summary.lower, self.summary.upper
        if math.isinf(quantiles[0]):
            return f"For {self.quantity} most draws overflow or have an invalid parameter"
        if math.isclose(*quantiles[1:], rel_tol=1e-12):
            return f"For {self.quantity} it predicts {format_number(quantiles[0])}, nearly always"
        overflows = {math.inf: "overflow", -math.inf: "-overflow"}
        median, low, high = map(overflows.get, quantiles, format_bounds(*quantiles))
        return (
            f"For {self.quantity} it predicts about {median} (89 percent between {low} and {high})"
        )

    @property
    def reason(self) -> str:
        """Sentences that state the prediction, the reference and each fault."""
        if self.history is None:
            ranges = [("{} was expected", self.plausible), ("only {} is possible", self.possible)]
            reference = ", and ".join(
                template.format(format_range(r)) for template, r in ranges if r != UNBOUNDED
            )
            agreement = f"That holds {format_percent(self.summary.inside)} of its mass."
        else:
            low, high = map(format_number, self.plausible)
            interval = low if low == high else f"mostly {low} to {high}"
            reference = f"the history, of {format_count(len(self.history), 'value')}, is {interval}"
            agreement = "Its level and spread fit the prior."
        faults = [f"{f.kind.capitalize()}: {self._describe_fault(f)}." for f in self.faults]
        return " ".join([f"{self.prediction}; {reference}.", *(faults or [agreement])])

    def _describe_fault(self, fault: Fault) -> str:
        templates = _FAULT_TEMPLATES | ({} if self.history is None else _HISTORY_FAULT_TEMPLATES)
        return templates[fault.kind].format(
            inside=format_percent(self.summary.inside),
            impossible=format_percent(self.summary.impossible),
            far=format_percent(self.summary.far_mass),
            outlying=format_percent(fault.mass or 0.0),
            fault=fault,
        )


@dataclass(frozen=True, repr=False, eq=False)
class Verdict(Result):
    """Whether a prior may be used: `verdict` is 'pass', 'warn' or 'reject'."""

    title: ClassVar[str] = "Prior check"
    rows_key: ClassVar[str] = "quantities"

    judgements: tuple[Judgement, ...]
    subject: str = "The prior"
    advice: tuple[str, ...] = ()
    """Paragraphs that name the prior to change, and a change that would pass."""
    policy: Policy = POLICY
    notes: tuple[str, ...] = ()
    """Paragraphs that disclose how the model was interpreted."""

    @property
    def verdict(self) -> Grade:
        return get_worst_grade(judgement.grade for judgement in self.judgements)

    @property
    def passed(self) -> bool:
        return self.verdict != "reject"

    @property
    def ranked(self) -> list[Judgement]:
        """The judgements in decreasing order of severity."""
        return sorted(self.judgements, key=lambda judgement: judgement.severity, reverse=True)

    @property
    def inside(self) -> float:
        """The prior's mass in the plausible range; the minimum if there are several quantities."""
        return self._min_inside_judgement.summary.inside

    @property
    def _min_inside_judgement(self) -> Judgement:
        by_range = [judgement for judgement in self.judgements if judgement.history is None]
        return min(by_range or self.judgements, key=lambda judgement: judgement.summary.inside)

    @property
    def draws(self) -> int:
        """The number of simulations, or 0 if the verdict is exact."""
        return max(judgement.draws for judgement in self.judgements)

    @property
    def reasons(self) -> list[str]:
        """A paragraph for each of the most severe quantities, and one for the remainder."""
        ranked = self.ranked
        faulty = [judgement for judgement in ranked if judgement.faults]
        distinct: dict[object, Judgement] = {}  # one element of a variable for each set of faults
        for j in faulty or ranked:
            kinds = tuple(fault.kind for fault in j.faults)
            distinct.setdefault((j.variable or j.quantity, j.plausible, kinds), j)
        explained = list(distinct.values())[:_MAX_REASON_COUNT]
        reasons = [judgement.reason for judgement in explained]
        if others := [judgement.quantity for judgement in faulty if judgement not in explained]:
            names = format_list(others, max_items=_MAX_REASON_COUNT)
            reasons.append(f"Of {len(ranked):,} quantities, these are at fault too: {names}.")
        elif len(ranked) > len(explained):
            remainder = format_count(len(ranked) - len(explained), "quantity", "quantities")
            reasons.append(f"The other {remainder} passed.")
        return reasons

    @property
    def text(self) -> str:
        first, *others = self.reasons
        opening = f"{self.subject} {_OPENINGS[self.verdict]}. {first}"
        return "\n\n".join([opening, *others, *self.notes, *self.advice])

    def columns(self) -> Mapping[str, Column]:
        ranked = self.ranked
        return {
            "quantity": [j.quantity for j in ranked],
            "verdict": [j.grade for j in ranked],
            "fault": [j.kinds for j in ranked],
            "p_inside": [j.summary.inside for j in ranked],
            "median": [j.summary.median for j in ranked],
            "lower": [j.summary.lower for j in ranked],
            "upper": [j.summary.upper for j in ranked],
        }

    def details(self) -> Mapping[str, object]:
        inside, draws = self.inside, self._min_inside_judgement.draws
        return {
            "verdict": self.verdict,
            "reasons": self.reasons,
            "inside": inside,
            "inside_error": math.sqrt(inside * (1 - inside) / draws) if draws else 0.0,
            "draws": self.draws,
            "advice": self.advice,
            "policy": self.policy,
        }

    def findings(self) -> Sequence[Finding]:
        grade = self.verdict
        outcome = "fail" if grade == "reject" else grade
        return [Finding("Prior gate", outcome, " ".join(self.reasons))]

    def charts(self) -> Sequence[Chart]:
        alt = f"What the prior predicts, against the expected range. Verdict: {self.verdict}."
        return [Chart("What the prior predicts", alt, self.plot)]

    def plot(self) -> "Figure":
        """Plot the prior predictive distributions against the plausible range."""
        from checks.gate.plots import plot_judgements

        return plot_judgements(self.ranked)

    def require(self, *, strict: bool = False) -> Self:
        """For a test suite: fail with the full reason on 'reject', and on 'warn' too if strict."""
        __tracebackhide__ = True
        if not self.passed or (strict and self.verdict == "warn"):
            raise AssertionError(self.text)
        return self


def judge(
    predicted: PredictiveDistribution,
    plausible: Sequence[float] | None = None,
    *,
    possible: Sequence[float] | None = None,
    quantity: str = "the quantity",
    policy: Policy = POLICY,
) -> Verdict:
    """Judge anything with a vectorised `cdf` and `ppf`, such as a frozen SciPy distribution."""
    ranges = validate_ranges(plausible, possible)
    return Verdict((assess_prediction(quantity, predicted, *ranges, policy),), policy=policy)


def validate_ranges(
    plausible: Sequence[float] | None, possible: Sequence[float] | None
) -> tuple[Bounds, Bounds]:
    """`plausible` and `possible` as bounds. An omitted range is unbounded."""
    limits = UNBOUNDED if possible is None else validate_bounds(possible, "possible")
    expected = UNBOUNDED if plausible is None else validate_bounds(plausible, "plausible")
    if expected == limits == UNBOUNDED:
        raise InputError("No finite bound was given. Give plausible, possible or both.")
    if plausible is not None and not limits[0] <= expected[0] < expected[1] <= limits[1]:
        raise InputError(
            f"The plausible range, {format_range(expected)}, exceeds the possible range, "
            f"{format_range(limits)}. Narrow plausible or widen possible."
        )
    return expected, limits


def assess_prediction(
    quantity: str,
    predicted: PredictiveDistribution,
    plausible: Bounds,
    possible: Bounds,
    policy: Policy,
    variable: str | None = None,
) -> Judgement:
    """Apply the rule to one quantity."""
    summary = summarize_prediction(predicted, plausible, possible, policy)
    faults = tuple(find_faults(summary, plausible, policy))
    return Judgement(quantity, predicted, plausible, summary, faults, possible, variable=variable)


def mark_borderline(judgement: Judgement) -> Judgement:
    """`judgement` as a warning, for a grade that Monte Carlo error leaves undetermined."""
    warnings = (fault._replace(grade="warn") for fault in judgement.faults)
    return replace(judgement, faults=(Fault("borderline", "warn"), *warnings))


def format_range(bounds: Bounds) -> str:
    """'140 to 200', '0 or more'."""
    lower, upper = (f"{bound:,.10g}" for bound in bounds)
    if math.isinf(bounds[1]):
        return f"{lower} or more"
    return f"{upper} or less" if math.isinf(bounds[0]) else f"{lower} to {upper}"
