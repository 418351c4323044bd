"""`prior_from_archive`: a sceptical prior estimated from past tests, and its result type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import special

from checks.arrays import Floats
from checks.display.formatting import (
    escape_text,
    format_count,
    format_number,
    format_percent,
    format_probability,
)
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from checks.storage import PathLike
from pymc_models.archive.deconvolution import estimate_lift_distribution
from pymc_models.archive.lifts import Lifts, read_lifts
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.dataset import describe_columns
from pymc_models.gate.api import vet
from pymc_models.gate.history import compute_totals, describe_totals
from pymc_models.gate.range_rule import describe_quantity
from pymc_models.gate.results import Vetting
from pymc_models.priors.provenance import Provenance
from pymc_models.priors.types import Sceptical
from pymc_models.tables.reading import TableLike, read_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_INFORMATIVE_TEST_COUNT = 10
_QUANTILE_LEVELS = np.array([0.5, 0.8, 0.89, 0.95, 0.99])


def prior_from_archive(
    archive: TableLike,
    *,
    control: str | None = None,
    plausible: tuple[float, float] | None = None,
    override: str | None = None,
    save: PathLike | None = None,
    test: str | None = None,
    arm: str | None = None,
    lift: str | None = None,
    family: str | None = None,
    sheet: str | None = None,
    **columns: str | None,
) -> "LearntPrior":
    """Learn how large true lifts tend to be, as a sceptical prior for the next test.

    Args:
        archive: A table of past tests, with a row an arm, or a row a lift with its standard error.
        control: The arm that lifts are measured from. By default, every pair of arms is compared.
        plausible: The range of lifts that you hold plausible, to vet the prior against.
        override: Why a rejected prior should be saved all the same.
        save: A new .json file in which to fix the prior, for `decide` to read.
        test: The column that names the tests.
        arm: The column that names the arms.
        lift: The column of lifts, if a row is one lift.
        family: What a column of lifts holds: differences of 'estimates' (the default), log odds
            ratios of 'rates', or log ratios of 'events'.
        sheet: The sheet to read, in a workbook with several.
        **columns: The columns for `successes` and `trials`, `events` and `exposure`, or
            `estimate` and `se`, where their names do not say.
    """
    table = read_table(archive, sheet=sheet)
    spec = ColumnSpec.from_keywords("arm", group=arm, by=test, **columns)
    lifts = read_lifts(table, spec, control=control, lift=lift, family=family)
    if not lifts.test_count:
        raise InputError(
            f"No test in {table.source} has two arms with outcomes to compare. Until one does, "
            'state your own prior, such as "sceptical(0.1)".'
        )
    distribution = estimate_lift_distribution(lifts)
    tests = format_count(lifts.test_count, "past test")
    source = f"learnt from {tests} in {PurePath(table.source).name}, {table.digest[:19]}"
    totals = None
    if "lift" in lifts.columns:  # lets the gate detect these lifts reused as history
        source += f" {describe_totals(lifts.measured)}"
        totals = compute_totals(lifts.measured)
    provenance = Provenance("archive", totals=totals)
    prior = Sceptical(distribution.predictive, source=source, provenance=provenance)
    family = lifts.family.__name__.lower()
    vetting = vet(prior, family=family, plausible=plausible, override=override, save=save)
    return LearntPrior(
        prior, lifts, distribution.exceeds_noise, vetting, save if vetting.record else None
    )


@dataclass(frozen=True, repr=False, eq=False)
class LearntPrior(Result):
    """A prior for the next test's lift, with the lifts that it was estimated from."""

    title: ClassVar[str] = "Prior from past tests"
    rows_key: ClassVar[str] = "lifts"

    prior: Sceptical
    """The `prior` argument for `decide` or `plan`."""
    lifts: Lifts
    exceeds_noise: bool
    """Whether the archive's lifts vary by more than their errors explain."""
    vetting: Vetting
    saved_to: PathLike | None = None

    @property
    def passed(self) -> bool:
        return self.vetting.passed

    @cached_property
    def text(self) -> str:
        true, measured = self.compute_quantiles(np.array([0.5, 0.89]))
        name = describe_quantity(self.prior, self.lifts.family)
        warnings = [check.detail for check in self._archive_findings if check.outcome == "warn"]
        summary = (
            f"In the next test there is {format_probability(0.89)} that {name} lies between "
            f"{format_number(-true[1])} and {format_number(true[1])} (equal-tailed). Half of "
            f"true lifts are within {format_number(true[0])} of none; half of the "
            f"{len(self.lifts.weight):,} measured were within {format_number(measured[0])}. That "
            "holds only if the next test is like these, and the archive kept its failures as well "
            "as its wins."
        )
        argument = f'"{self.prior.spec}"' if self.saved_to is None else escape_text(self.saved_to)
        usage = f"To use it, give decide the prior {argument}." * self.passed
        parts = [
            " ".join([self.vetting.disclosure, *warnings, summary]),
            "" if self.passed else " ".join(self.vetting.reasons),
            f"{usage} {describe_columns(self.lifts.columns, self.lifts.notes)}".strip(),
        ]
        return "\n\n".join(filter(None, parts))

    def compute_quantiles(self, levels: Floats) -> tuple[Floats, Floats]:
        """The quantiles of the absolute true lift and of the absolute measured lift."""
        magnitudes, weight = np.abs(self.lifts.measured.estimate), self.lifts.weight
        measured = np.quantile(magnitudes, levels, weights=weight, method="inverted_cdf")
        return self.prior.lift.ppf((1 + levels) / 2), measured

    def plot(self) -> "Figure":
        """Plot the survival functions of the absolute measured lift and the absolute true lift."""
        from checks.display.figures import BLUE, ORANGE, create_figure

        levels = np.linspace(0, 0.99, 100)
        true, measured = self.compute_quantiles(levels)
        figure, axes = create_figure()
        axes.plot(measured, 100 * (1 - levels), "--", color=ORANGE, label="as measured, with noise")
        axes.plot(true, 100 * (1 - levels), color=BLUE, label="true lifts (the prior)")
        name = describe_quantity(self.prior, self.lifts.family)
        axes.set(xlabel=f"size of {name}", ylabel="percent of lifts that are larger")
        axes.set(xlim=(0, None), ylim=(0, 100))
        axes.legend(frameon=False)
        figure.suptitle(f"Lifts in {format_count(self.lifts.test_count, 'past test')}")
        return figure

    def columns(self) -> Mapping[str, Column]:
        true, measured = self.compute_quantiles(_QUANTILE_LEVELS)
        labels = [format_percent(level) for level in _QUANTILE_LEVELS]
        return {"share": labels, "true_within": true, "measured_within": measured}

    def details(self) -> Mapping[str, object]:
        return {
            **self.vetting.details(),
            "tests": self.lifts.test_count,
            "family": self.lifts.family.__name__.lower(),
            "checks": [finding._asdict() for finding in self.findings()],
            "columns": self.lifts.columns,
        }

    def findings(self) -> Sequence[Finding]:
        return [*self.vetting.findings(), *self._archive_findings]

    def charts(self) -> Sequence[Chart]:
        alt = "The share of lifts above each size, as measured and with the noise taken out."
        return [Chart("How large lifts are", alt, self.plot)]

    def provenance(self) -> Mapping[str, str]:
        table = self.lifts.table
        return {"input": table.source, "digest": table.digest, **self.vetting.provenance()}

    @cached_property
    def _archive_findings(self) -> list[Finding]:
        spread = Finding("Spread", "pass", "The lifts vary by more than their errors explain.")
        if self.lifts.test_count < _MIN_INFORMATIVE_TEST_COUNT:
            detail = "So short an archive says little, and the prior has long tails to match."
            spread = Finding("Spread", "warn", detail)
        elif not self.exceeds_noise:
            detail = "These lifts vary no more than noise would, so they only cap the true ones."
            spread = Finding("Spread", "warn", detail)
        return [spread, self._test_direction()] if self.lifts.has_control else [spread]

    def _test_direction(self) -> Finding:
        """A two-sided sign test, with one sign per test."""
        sums = np.bincount(self.lifts.test_index, self.lifts.measured.estimate)
        positive_count, negative_count = int((sums > 0).sum()), int((sums < 0).sum())
        counts = (
            f"Lifts were upward in {format_count(positive_count, 'test')} "
            f"and downward in {negative_count:,}"
        )
        if (
            2
            * special.bdtr(
                min(positive_count, negative_count), positive_count + negative_count, 0.5
            )
            >= 0.01
        ):
            return Finding("Direction", "pass", f"{counts}, which fits a prior centred on none.")
        detail = (
            f"{counts}, but the prior stays centred on none: it gives neither side a head start."
        )
        return Finding("Direction", "warn", detail)
