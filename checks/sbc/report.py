"""The result of an SBC run: its verdict, findings, table and plots."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self, get_args

import numpy as np
from scipy import special

from checks.arrays import Floats, list_element_names
from checks.display.formatting import format_count, format_list, format_percent
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from checks.sampling.convergence import UNKNOWN_CONTEXT, DivergenceContext
from checks.sbc import text
from checks.sbc.recovery import ParameterRecovery, collect_recoveries
from checks.sbc.study import LOG_LIKELIHOOD, FailureKind, SimulationResult
from checks.sbc.text import DetectionLimits
from checks.sbc.uniformity_tests import (
    DEFAULT_LEVEL,
    NOMINAL_LEVELS,
    UniformityTest,
    run_uniformity_test,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ABORTED_FRACTION = 0.01  # of simulations, ending without a posterior
# Above either fraction of fits, a pass is a warning. A sound non-centred hierarchical model has a
# divergence in about a tenth of its fits at the default `target_accept`.
MAX_DIVERGENT_FRACTION = 0.2
MAX_UNCONVERGED_FRACTION = 0.1

_COLUMN_NAMES = ("quantity", "nominal", "actual", "error", "reading")


@dataclass(frozen=True, repr=False, eq=False)
class SBC(Result):
    """Whether a model's credible intervals have their nominal coverage on simulated data."""

    title: ClassVar[str] = "Simulation-based calibration"
    rows_key: ClassVar[str] = "coverage"

    subject: str
    outcomes: Sequence[SimulationResult]
    """Every attempted simulation, in index order."""
    labels: Mapping[str, Sequence[str]]
    seed: int
    false_alarm: float
    notes: str = ""
    """A closing paragraph on how the design was read."""
    divergence_context: DivergenceContext = UNKNOWN_CONTEXT
    introduction: str = ""
    """A paragraph before the verdict."""

    @cached_property
    def positions(self) -> dict[str, Floats]:
        """Fractional ranks, shape (simulation, ...). NaN for a simulation with no posterior."""
        rows = [outcome.positions for outcome in self.outcomes]
        layouts = {tuple((name, row[name].shape) for name in row) for row in rows if row}
        if len(layouts) > 1:
            raise InputError(
                "Every simulation must return the same variables with the same shapes, but two "
                f"returned {dict(layouts.pop())} and {dict(layouts.pop())}."
            )
        return {
            name: np.array([row[name] if row else np.full(shape, np.nan) for row in rows])
            for name, shape in next(iter(layouts), ())
        }

    @cached_property
    def tests(self) -> list[UniformityTest]:
        """The uniformity test of each variable."""
        simulation_count = len(self.outcomes)
        # A simulation with no posterior counts as a miss, alternately at rank 0 and rank 1.
        extreme_ranks = np.arange(simulation_count)[:, None] % 2
        tests = []
        for name, positions in self.positions.items():
            elements = list_element_names({name: positions.shape[1:]})
            if name in self.labels:
                elements = [f"{name}[{label}]" for label in self.labels[name]]
            ranks = positions.reshape(simulation_count, -1)
            ranks = np.where(np.isnan(ranks), extreme_ranks, ranks)
            false_alarm = self.false_alarm / len(self.positions)
            tests.append(run_uniformity_test(name, elements, ranks, false_alarm))
        return tests

    @cached_property
    def recoveries(self) -> list[ParameterRecovery]:
        """The true values and posterior means of each variable that has them."""
        return collect_recoveries(self.outcomes)

    @property
    def contraction(self) -> dict[str, float]:
        """Each variable's posterior contraction: 0 if the data say nothing, 1 if they fix it."""
        return {recovery.name: recovery.contraction for recovery in self.recoveries}

    @cached_property
    def rounding_counts(self) -> dict[str, int]:
        """For each variable, the number of simulations redrawn because it rounded to 0 or 1."""
        return dict(Counter(name for item in self.outcomes for name in item.rounded_variables))

    @cached_property
    def failure_counts(self) -> dict[FailureKind, int]:
        """The number of simulations with each kind of failure."""
        counts = Counter(outcome.failure for outcome in self.outcomes)
        return {kind: counts[kind] for kind in get_args(FailureKind.__value__)}

    @property
    def has_too_many_aborted(self) -> bool:
        """Whether more than `MAX_ABORTED_FRACTION` of the simulations have no posterior."""
        aborted_count = self.failure_counts["unsimulable"] + self.failure_counts["failed"]
        return aborted_count > MAX_ABORTED_FRACTION * len(self.outcomes)

    @property
    def passed(self) -> bool:
        return not self.has_too_many_aborted and all(test.passed for test in self.tests)

    @property
    def verdict(self) -> Literal["pass", "warn", "fail"]:
        """A pass becomes "warn" if too many fits diverged or did not converge."""
        if not self.passed:
            return "fail"
        limits = {"divergent": MAX_DIVERGENT_FRACTION, "unconverged": MAX_UNCONVERGED_FRACTION}
        for kind, count in self.failure_counts.items():
            if count > limits.get(kind, 1) * len(self.outcomes):
                return "warn"
        return "pass"

    def require(self, *, strict: bool = False) -> Self:
        """For a test suite: raise `AssertionError` on "fail", and on "warn" too if `strict`."""
        __tracebackhide__ = True
        if not self.passed or (strict and self.verdict == "warn"):
            raise AssertionError(self.text)
        return self

    @property
    def text(self) -> str:
        verb = {"pass": "passes", "warn": "warns", "fail": "fails"}[self.verdict]
        simulations = format_count(len(self.outcomes), "simulation")
        sentences = [f"SBC {verb} for {self.subject}, over {simulations}."]
        if self.verdict == "warn":
            count = self.failure_counts["divergent"] + self.failure_counts["unconverged"]
            sentences.append(
                f"The ranks pass, but {count:,} of the fits diverged or did not "
                "converge, so a single fit may be wrong."
            )
        if self.has_too_many_aborted:
            limit = format_percent(MAX_ABORTED_FRACTION)
            sentences.append(f"More than {limit} of them ended without a posterior.")
        else:
            quantity_count = sum(len(test.elements) for test in self.tests)
            sentences += [
                text.describe_power(quantity_count, self._compute_detection_limits())
                if self.passed
                else text.describe_rejections([test for test in self.tests if not test.passed]),
                f"A right model fails this check at most {format_percent(self.false_alarm)} of "
                "the time, over all its quantities together.",
            ]
        warnings = " ".join(finding.detail for finding in self._list_run_findings())
        contraction = text.describe_contraction(self.recoveries) if self.recoveries else ""
        paragraphs = [self.introduction, " ".join(sentences), warnings, contraction, self.notes]
        return "\n\n".join(filter(None, paragraphs))

    def findings(self) -> list[Finding]:
        return [
            Finding(
                f"SBC: {test.name}", "pass" if test.passed else "fail", text.describe_test(test)
            )
            for test in self.tests
        ] + self._list_run_findings()

    def columns(self) -> Mapping[str, Column]:
        rows = [row for test in self.tests for row in _list_coverage_rows(test)]
        return {name: [row[index] for row in rows] for index, name in enumerate(_COLUMN_NAMES)}

    @property
    def label_columns(self) -> Sequence[str]:
        return ("quantity", "nominal")

    def details(self) -> Mapping[str, object]:
        limits = self._compute_detection_limits() if self.passed else None
        return {
            "verdict": self.verdict,
            "sims": len(self.outcomes),
            "seed": self.seed,
            "false_alarm": self.false_alarm,
            "troubles": self.failure_counts,
            "rounded": self.rounding_counts,
            "contraction": self.contraction,
            "could_miss": limits and limits._asdict(),
            "elements": [
                dict(zip(_COLUMN_NAMES, row, strict=True))
                for test in self.tests
                if len(test.elements) > 1
                for element in range(len(test.elements))
                for row in _list_coverage_rows(test, element)
            ],
        }

    def provenance(self) -> Mapping[str, str]:
        return {"checked": self.subject, "sims": str(len(self.outcomes)), "seed": str(self.seed)}

    def plot(self) -> "Figure":
        """Each variable's rank ECDF minus the uniform CDF, with its simultaneous band."""
        from checks.sbc.plots import plot_ranks

        return plot_ranks(self.tests)

    def plot_coverage(self) -> "Figure":
        """Each variable's empirical against nominal coverage, with its simultaneous band."""
        from checks.sbc.plots import plot_coverage

        return plot_coverage(self.tests)

    def plot_recovery(self) -> "Figure":
        """Each variable's posterior mean against its true value."""
        from checks.sbc.plots import plot_recovery

        return plot_recovery(self.recoveries)

    def charts(self) -> Sequence[Chart]:
        if not self.tests:
            return []
        names = [test.name for test in self.tests if not test.passed]
        alt = f"A fault shows in {format_list(names)}." if names else "Every curve is in its band."
        charts = [
            Chart("Where the truth ranked", f"Rank ECDF less the uniform. {alt}", self.plot),
            Chart("Coverage", f"Actual against nominal coverage. {alt}", self.plot_coverage),
        ]
        if self.recoveries:
            alt = text.describe_contraction(self.recoveries)
            charts.append(Chart("Estimate against truth", alt, self.plot_recovery))
        return charts

    def _compute_detection_limits(self) -> DetectionLimits | None:
        if self.failure_counts["unconverged"] > MAX_UNCONVERGED_FRACTION * len(self.outcomes):
            return None  # a rank among a few draws is nearly uniform under any posterior
        bands = [test.band for test in self.tests]
        coverages = [band.compute_detection_limits(DEFAULT_LEVEL) for band in bands]
        bias = special.ndtri(max(band.compute_detection_limits(0.5)[1] for band in bands))
        return DetectionLimits(
            DEFAULT_LEVEL, float(np.min(coverages)), float(np.max(coverages)), float(bias)
        )

    def _list_run_findings(self) -> list[Finding]:
        """Findings on the run itself: failed simulations, rounding and a missing log-likelihood."""
        findings = []
        for kind in self.failure_counts:
            if failures := [outcome for outcome in self.outcomes if outcome.failure == kind]:
                is_fatal = self.has_too_many_aborted and not failures[0].positions
                detail = text.describe_failures(
                    kind, failures, len(self.outcomes), self.divergence_context
                )
                findings.append(Finding(f"SBC: {kind}", "fail" if is_fatal else "warn", detail))
        if names := list(self.rounding_counts):
            count = sum(bool(outcome.rounded_variables) for outcome in self.outcomes)
            detail = text.describe_rounding(names, count, len(self.outcomes))
            findings.append(Finding("SBC: rounding", "warn", detail))
        if self.positions and LOG_LIKELIHOOD not in self.positions:
            findings.append(
                Finding(f"SBC: {LOG_LIKELIHOOD}", "not run", text.MISSING_LOG_LIKELIHOOD)
            )
        return findings


def _list_coverage_rows(
    test: UniformityTest, element: int | None = None
) -> list[tuple[str, float, float, float, str]]:
    """One row of `_COLUMN_NAMES` per nominal level, for an element or the whole variable."""
    name = test.name if element is None else test.elements[element]
    reading = text.format_reading(test, element)
    return [
        (name, level, *test.compute_coverage(level, element), reading) for level in NOMINAL_LEVELS
    ]
