"""The steps of `pymc-models demo` on the Halloway data. Every figure is computed at run time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from checks.display.formatting import format_list, format_number, format_percent
from checks.display.result import Chart, Column, Finding, Result
from pymc_models.decisions.deciding import decide
from pymc_models.examples import halloway
from pymc_models.examples.halloway_truth import TRUTH
from pymc_models.fitting.api import fit
from pymc_models.fitting.result import Fit
from pymc_models.gate.api import plot_priors, vet
from pymc_models.validation.api import sbc

_MAX_NUTS_DIFFERENCE = 0.1  # of an interval's width: over four Monte Carlo standard errors


@dataclass(frozen=True, repr=False, eq=False)
class TourStep(Result):
    heading: str
    body: str
    table: Mapping[str, Column] = field(default_factory=dict)
    step_charts: Sequence[Chart] = ()
    checks: Sequence[Finding] = ()

    @property
    def title(self) -> str:  # type: ignore[override]  # a ClassVar in Result
        return self.heading

    @property
    def text(self) -> str:
        return self.body

    def columns(self) -> Mapping[str, Column]:
        return self.table


@dataclass(frozen=True, repr=False, eq=False)
class Tour(Result):
    """All the steps as one result, for a report."""

    title: ClassVar[str] = "Halloway: twelve outlets, one month of vouchers"
    rows_key: ClassVar[str] = "groups"

    pooled: Fit
    steps: Sequence[TourStep]

    @property
    def text(self) -> str:
        return "\n\n".join(f"{step.heading}. {step.body}" for step in self.steps)

    @property
    def passed(self) -> bool:
        return all(finding.outcome != "fail" for finding in self.findings())

    def columns(self) -> Mapping[str, Column]:
        return self.pooled.columns()

    def findings(self) -> Sequence[Finding]:
        return [finding for step in self.steps for finding in step.checks]

    def charts(self) -> Sequence[Chart]:
        return [chart for step in self.steps for chart in step.step_charts]

    def provenance(self) -> Mapping[str, str]:
        return {**self.pooled.provenance(), "input": "the Halloway example"}


def fit_pooled() -> Fit:
    return fit(halloway.table(), plausible=halloway.PLAUSIBLE)


def iterate_quick_steps(pooled: Fit) -> Iterator[TourStep]:
    yield _build_gate_step()
    yield TourStep(
        "2. The outlets are pooled",
        pooled.paragraph("Northgate"),
        pooled.columns(),
        pooled.charts()[:1],
        pooled.findings(),
    )
    yield _build_error_step(pooled)
    yield _build_decision_step()


def _build_gate_step() -> TourStep:
    low, high = plausible = halloway.PLAUSIBLE
    vetted = {name: vet(prior, plausible=plausible) for name, prior in halloway.PRIORS.items()}
    rejected = [str(result.prior) for result in vetted.values() if result.verdict == "reject"]
    body = (
        "Halloway is a fictional chain of twelve outlets, which has only ever seen voucher "
        f"redemption rates of {low} to {high}. Before this month's counts arrive, the gate holds "
        f"what each prior predicts against that range. It rejects {format_list(rejected)}, and "
        "warns of priors that are merely vague."
    )
    table: dict[str, Column] = {
        "name": list(vetted),
        "prior": [prior.spec for prior in halloway.PRIORS.values()],
        "p_in_range": [result.inside for result in vetted.values()],
        "verdict": [result.verdict for result in vetted.values()],
    }
    alt = "What each of five priors predicts, against the plausible range, with its verdict."
    draw = partial(plot_priors, halloway.PRIORS, plausible=plausible)
    return TourStep("1. Five priors meet the gate", body, table, [Chart("The gate", alt, draw)])


def _build_error_step(pooled: Fit) -> TourStep:
    estimates = {
        "none (observed rates)": pooled.data.observed,
        "complete": fit(halloway.table(), prior="complete").posterior.mean,
        "partial": pooled.posterior.mean,
    }
    no_pooling_error, complete_error, partial_error = errors = [
        TRUTH.error(values) for values in estimates.values()
    ]
    body = (
        "Since Halloway is made up, its true rates are known, though no fit sees them. Partial "
        f"pooling misses them by {format_number(partial_error)} (root mean square), against "
        f"{format_number(no_pooling_error)} with no pooling and {format_number(complete_error)} "
        "with one rate for all."
    )
    return TourStep("3. Against the truth", body, {"pooling": list(estimates), "error": errors})


def _build_decision_step() -> TourStep:
    early, late = (
        decide(arms, prior="flat", threshold=0.001, looks=[50, 100], rates=[0.15, 0.175])
        for arms in ({"A": (5, 50), "B": (10, 50)}, {"A": (10, 100), "B": (20, 100)})
    )
    body = (
        "Westfield tries a new voucher, B, and will stop once choosing has an expected loss under "
        f"0.001. At 50 customers an arm (5 against 10) the rule says {early.action}. At 100 (10 "
        f"against 20) it says {late.action}:\n\n{late.text}"
    )
    column_names = ("arm", "mean", "lower", "upper", "p_best", "expected_loss")
    table = {name: column for name, column in late.columns().items() if name in column_names}
    return TourStep("4. A test is decided", body, table, late.charts()[:3])


def build_sampler_step(pooled: Fit) -> TourStep:
    sampled = fit(halloway.table(), plausible=halloway.PLAUSIBLE, engine="nuts")
    exact, nuts = (np.vstack([f.posterior.mean, f.bounds]) for f in (pooled, sampled))
    differences = np.abs(exact - nuts)
    is_consistent = bool((differences < _MAX_NUTS_DIFFERENCE * (exact[2] - exact[1])).all())
    body = (
        "The figures so far were computed exactly, with no sampling. NUTS on the same PyMC model "
        f"{'agrees' if is_consistent else 'disagrees'}: no mean differs by more than "
        f"{format_number(differences[0].max(), 2)}, and no bound by more than "
        f"{format_number(differences[1:].max(), 2)}."
    )
    table: dict[str, Column] = {"group": pooled.labels, "exact": exact[0], "nuts": nuts[0]}
    finding = Finding("NUTS against exact", "pass" if is_consistent else "fail", body)
    return TourStep(
        "5. NUTS checks the sums", body, table, (), [finding, *sampled.solved.findings()]
    )


def build_calibration_step() -> TourStep:
    studies = {
        "pooled": sbc("pooled", halloway.table(), sims=200, workers=1),
        "empirical Bayes": sbc("empirical", halloway.table(), truth="beta(12,88)", workers=1),
    }
    coverage = [float(study.summary()["actual"].loc["rate", 0.89]) for study in studies.values()]
    verdicts = [study.verdict for study in studies.values()]
    body = (
        "Simulation-based calibration plants true rates, simulates Halloway's month, fits it, and "
        f"counts how often the 89 percent intervals hold the truth. The pooled model's do so "
        f"{format_percent(coverage[0])} of the time ({verdicts[0]}). On outlets as alike as "
        f"Halloway's, those of empirical Bayes manage {format_percent(coverage[1])} "
        f"({verdicts[1]}), which is why it is not the default."
    )
    table: dict[str, Column] = {"model": list(studies), "coverage": coverage, "verdict": verdicts}
    step_charts = [
        chart._replace(title=f"{chart.title}: {name}")
        for name, study in studies.items()
        for chart in study.charts()[:1]
    ]
    checks = studies["pooled"].findings()
    return TourStep("6. The intervals are put to the test", body, table, step_charts, checks)
