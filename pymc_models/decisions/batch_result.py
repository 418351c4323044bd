"""`Decisions`: the decisions of many tests, as one table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from checks.arrays import Ints
from checks.calibration.remap import warn_uncalibrated
from checks.display.formatting import escape_text, format_count, format_list, format_number
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from pymc_models.data.dataset import Dataset
from pymc_models.decisions import text
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.result import Decision, check_saved_rule, describe_inputs
from pymc_models.families.base import Family
from pymc_models.gate.conflict import check_prior_data_conflict
from pymc_models.gate.results import GateResult
from pymc_models.priors.types import Empirical, Fixed, SharedBaseline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SEPARATE_PRIORS = "That is for the first test: each test has its defaults scaled to its own data."


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Decisions(Result):
    """A row for every arm of every test. Index it by a test's label for that test's `Decision`."""

    title: ClassVar[str] = "Decisions"
    rows_key: ClassVar[str] = "arms"

    dataset: Dataset
    starts: Ints
    """The index of each test's first row, followed by the number of rows."""
    arm_labels: Sequence[str]
    totals: Family | None
    """Each row's data, if all the tests share one resolved prior."""
    gate_result: GateResult
    options: DecisionOptions
    strata: Sequence[str]
    table: Mapping[str, Any]
    quantity: str
    warned_tests: Mapping[str, Sequence[int]]
    """By the name of each check that was run test by test, the tests in which it warned."""
    confounded_tests: Sequence[int]
    decide_test: Callable[[int], Decision]

    @property
    def tests(self) -> Sequence[str]:
        return self.dataset.factors["test"].labels

    def __len__(self) -> int:
        return len(self.tests)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tests)

    def __getitem__(self, test: str) -> Decision:
        if str(test) not in self._test_indices:
            raise InputError.unknown("test", test, self.tests)
        return self.decide_test(self._test_indices[str(test)])

    def plot(self) -> "Figure":
        """The expected loss of choosing each test's leading arm, against the threshold."""
        from pymc_models.decisions.plots import plot_leader_losses

        losses = np.minimum.reduceat(self.table["expected_loss"], self.starts[:-1])
        return plot_leader_losses(self.tests, losses, self.options.rule.threshold, self._unit)

    # Rendering

    @cached_property
    def text(self) -> str:
        main = [
            self._describe_verdicts(),
            *(check.detail for check in self._checks if check.outcome == "warn"),
            self.gate_result.disclosure,
            _SEPARATE_PRIORS * (self.totals is None),
            f"There are {format_count(len(self.arm_labels), 'arm')} in "
            f"{format_count(len(self), 'test')}. Each arm has its best estimate, its "
            f"{100 * self.options.prob:g} percent interval (equal-tailed), its probability of "
            f"being the best in its test, and the expected loss of choosing it, in {self._unit}.",
        ]
        return text.join_paragraphs(
            main, [self.dataset.describe_source(), *self._describe_options()]
        )

    @property
    def label_columns(self) -> Sequence[str]:
        return ["test", "arm"]

    def columns(self) -> Mapping[str, Column]:
        tests = np.repeat(np.array(self.tests, object), np.diff(self.starts))
        return {"test": tests, "arm": self.arm_labels, **self.table}

    def details(self) -> Mapping[str, object]:
        return {
            "unit": self._unit,
            "rule": self.options.rule or None,
            "interval": {"prob": self.options.prob, "kind": "eti"},
            **self.gate_result.details(),
            "checks": [finding._asdict() for finding in self.findings()],
            "columns": self.dataset.columns,
        }

    def findings(self) -> Sequence[Finding]:
        return [*self.gate_result.findings(), *self._checks]

    def charts(self) -> Sequence[Chart]:
        alt = "The expected loss of choosing the leading arm of each test, the largest first."
        return [Chart("The cost of choosing now", alt, self.plot)]

    def provenance(self) -> Mapping[str, str]:
        return describe_inputs(self.dataset, self.gate_result)

    @property
    def _unit(self) -> str:
        return self.quantity if self.options.value is None else text.PROFIT_UNIT

    @cached_property
    def _test_indices(self) -> Mapping[str, int]:
        return {test: index for index, test in enumerate(self.tests)}

    def _describe_verdicts(self) -> str:
        if (chosen := self.table.get("chosen")) is None:
            return "No rule was given, so there are no verdicts: give a threshold or a ROPE."
        wrong_count = float((1 - self.table["p_best"][chosen]).sum())
        return (
            f"The rule chooses an arm in {chosen.sum():,} of the {len(self):,} tests. If the prior "
            "is right, the expected number of chosen arms that are not their test's best is "
            f"{format_number(wrong_count, 2)}. A chosen arm is safe to choose, not proven better."
        )

    def _describe_options(self) -> Iterator[str]:
        """Sentences on the strata and the guardrails, which apply to every test."""
        if self.strata:
            yield f"Arms are compared within the strata of {_format_columns(self.strata)}."
        if columns := [guardrail.column for guardrail in self.options.guardrails]:
            yield f"A chosen arm must keep the guardrail on {_format_columns(columns)}."

    def _list_tests(self, indices: Sequence[int]) -> str:
        labels = format_list([escape_text(self.tests[index]) for index in indices], max_items=3)
        return f"{format_count(len(indices), 'test')} ({labels})"

    @cached_property
    def _checks(self) -> Sequence[Finding]:
        findings = [*self._check_models(), *check_saved_rule(self.options.departures)]
        if self.confounded_tests and (table := self.dataset.table):
            detail = (
                f"An unused column confounds the arms in {self._list_tests(self.confounded_tests)}"
                ", so there is no verdict there. Each test's decision names the column. Name it, "
                f'or "none", with {table.format_option("strata")}.'
            )
            findings.insert(0, Finding("Confounding", "warn", detail))
        if "broken_split" in self.table:
            finding = Finding("Split", "pass", "Every test's sizes fit the intended allocation.")
            if broken := np.flatnonzero(self.table["broken_split"][self.starts[:-1]]).tolist():
                detail = (
                    f"The split looks broken in {self._list_tests(broken)}: the intended "
                    "allocation would almost never give such sizes. Find out why before trusting "
                    "them."
                )
                finding = Finding("Split", "warn", detail)
            findings.append(finding)
        return findings

    def _check_models(self) -> list[Finding]:
        prior = self.gate_result.prior
        if self.warned_tests or self.totals is None:
            return [
                Finding(name, "warn", f'The check "{name}" warns in {self._list_tests(tests)}.')
                if tests
                else Finding(name, "pass", "No test's decision has this warning.")
                for name, tests in self.warned_tests.items()
            ]
        if isinstance(prior, Fixed) and not isinstance(prior, SharedBaseline):
            rows = zip(self.columns()["test"], self.arm_labels, strict=True)
            labels = [f"{arm} of {test}" for test, arm in rows]
            return [check_prior_data_conflict(prior, self.totals, labels).finding]
        # Any other prior relates the arms within one test.
        findings = [Finding("Prior against data", "not run", "See each test's decision.")]
        if isinstance(prior, Empirical):
            findings.append(warn_uncalibrated("empirical Bayes", "Use the pooled prior."))
        return findings


def _format_columns(columns: Sequence[str]) -> str:
    return format_list([f"'{escape_text(column)}'" for column in columns])
