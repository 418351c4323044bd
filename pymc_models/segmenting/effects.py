"""`fit_effects`: conditional average treatment effects from the causal forest, and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from checks.calibration.remap import Calibration, Setting, warn_uncalibrated
from checks.display.formatting import (
    escape_text,
    format_count,
    format_list,
    format_number,
    format_percent,
)
from checks.display.result import Chart, Column, Finding, Result
from pymc_models.claims import ClaimLevel
from pymc_models.inference.posterior import validate_interval
from pymc_models.segmenting.covariates import detect_imbalance, encode_covariates, fit_encoders
from pymc_models.segmenting.estimates import SegmentEffect
from pymc_models.segmenting.forest_fit import ForestFit, fit_forest
from pymc_models.segmenting.text import describe_balance, describe_effect, describe_visitors
from pymc_models.segmenting.visitors import (
    VisitorTable,
    expand_counts,
    find_attribute_columns,
    read_visitors,
)
from pymc_models.tables.reading import TableLike, read_table
from pymc_models.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MODEL_NAME = "the causal forest"
CALIBRATION = Path(__file__).with_name("calibration.json")


def fit_effects(
    table: TableLike,
    *,
    covariates: str | Sequence[str],
    arm: str | None = None,
    control: object = None,
    outcome: str | None = None,
    prob: float = 0.89,
    seed: int = 0,
    sheet: str | None = None,
    progress: bool = False,
) -> "VisitorEffects":
    """Estimate each arm's effect on each visitor of a randomised experiment.

    Needs the `forest` extra. Warns with `UncalibratedWarning` outside the range of the bundled
    calibration.

    Args:
        table: A file or a DataFrame with one row per visitor.
        covariates: Columns measured before assignment: numbers, dates or labels, which may have
            missing values.
        arm: The column of arms.
        control: The reference arm. By default, the one named "control", else the first.
        outcome: The column of outcomes: binary, a measurement, or revenue.
        prob: The probability of each credible interval.
    """
    validate_interval(prob)
    source = read_table(table, sheet=sheet)
    columns = find_attribute_columns(source, covariates, "covariate")
    rows, visitors = expand_counts(*read_visitors(source, columns, arm, control, outcome))
    effects = fit_uncalibrated_effects(rows, visitors, columns, prob, seed, progress)
    calibration = Calibration.load(CALIBRATION)
    if reason := calibration.mismatch(effects.setting):
        warning = warn_uncalibrated(MODEL_NAME, f"Its calibration does not apply: {reason}.")
        return replace(effects, calibration_warning=warning)
    return replace(effects, calibration=calibration)


def fit_uncalibrated_effects(
    table: Table,
    visitors: VisitorTable,
    columns: Sequence[str],
    prob: float = 0.89,
    seed: int = 0,
    progress: bool = False,
) -> "VisitorEffects":
    """The forest's posterior, without recalibration."""
    encoders, notes = fit_encoders(table, columns)
    codes = encode_covariates(encoders, table)
    forest = fit_forest(visitors, encoders, codes, np.random.default_rng(seed), progress)
    imbalanced = np.flatnonzero(detect_imbalance(codes, visitors.arm_index))
    return VisitorEffects(
        forest,
        *_summarize_draws(forest, codes),
        prob=prob,
        seed=seed,
        source={"input": table.source, "digest": table.digest},
        notes=[*table.notes, *notes],
        imbalanced_columns=[encoders[i].name for i in imbalanced],
        claim=ClaimLevel.EXPLORATORY if len(imbalanced) else ClaimLevel.HONEST_ESTIMATE,
    )


def _summarize_draws(forest: ForestFit, codes: Ints) -> tuple[Floats, Floats, Floats]:
    """Each effect's posterior mean and sd, and draws of the average effect over the rows."""
    batches = [
        (draws.mean(axis=2), draws.std(axis=2), draws.sum(axis=0)[None])
        for draws in forest.predict_batches(codes)
    ]
    mean, sd, totals = map(np.concatenate, zip(*batches, strict=True))
    return mean, sd, totals.sum(axis=0) / len(mean)


@dataclass(frozen=True, repr=False, eq=False)
class VisitorEffects(Result):
    """Each visitor's expected outcome under a treatment minus that under the control."""

    title: ClassVar[str] = "Effects by visitor"
    rows_key: ClassVar[str] = "visitors"

    forest: ForestFit
    mean: Floats
    """Posterior mean, shape (visitor_count, treatment_count)."""
    sd: Floats
    average_draws: Floats
    """Draws of the average effect over these visitors, shape (treatment_count, draw_count)."""
    prob: float
    seed: int
    source: Mapping[str, str]
    notes: Sequence[str]
    imbalanced_columns: Sequence[str]
    claim: ClaimLevel
    """The level of the average effect. A single visitor's effect is always exploratory."""
    calibration: Calibration | None = None
    calibration_warning: Finding | None = None

    def predict(self, table: TableLike, *, sheet: str | None = None) -> "VisitorEffects":
        """The effects on new visitors, from a table with the same covariates."""
        codes = encode_covariates(self.forest.encoders, read_table(table, sheet=sheet))
        mean, sd, draws = _summarize_draws(self.forest, codes)
        return replace(self, mean=mean, sd=sd, average_draws=draws, claim=ClaimLevel.EXPLORATORY)

    @property
    def setting(self) -> Setting:
        """The model and data sizes that a calibration must cover."""
        visitors = self.forest.visitors
        sizes = {
            "visitors": len(visitors),
            "events": visitors.event_count,
            "covariates": len(self.forest.encoders),
            "arms": len(visitors.arms),
        }
        return Setting(MODEL_NAME, sizes)

    def compute_cdf(self, values: Floats | float) -> Floats:
        """The probability that each effect is below `values`, recalibrated if possible."""
        nominal = special.ndtr((values - self.mean) / self.sd.clip(1e-300))
        return self.calibration.actual(nominal) if self.calibration else np.asarray(nominal)

    @property
    def bounds(self) -> Floats:
        """Lower and upper interval bounds, shape (2, visitor_count, treatment_count)."""
        tails = np.array([1 - self.prob, 1 + self.prob]) / 2
        scores = special.ndtri(self.calibration.stated(tails) if self.calibration else tails)
        max_effect = self.forest.visitors.max_effect
        return np.asarray(self.mean + scores[:, None, None] * self.sd).clip(-max_effect, max_effect)

    @property
    def treatments(self) -> list[str]:
        return self.forest.visitors.arms[1:]

    @property
    def label_columns(self) -> Sequence[str]:
        return ["visitor", "arm"] if len(self.treatments) > 1 else ["visitor"]

    def columns(self) -> Mapping[str, Column]:
        visitor_count, (lower, upper) = len(self.mean), self.bounds
        labels: dict[str, Column] = {
            "visitor": np.arange(visitor_count).repeat(len(self.treatments)),
            "arm": self.treatments * visitor_count,
        }
        return {name: labels[name] for name in self.label_columns} | {
            "mean": self.mean.ravel(),
            "lower": lower.ravel(),
            "upper": upper.ravel(),
            "p_positive": 1 - self.compute_cdf(0.0).ravel(),
            "claim": [ClaimLevel.EXPLORATORY] * self.mean.size,
        }

    @property
    def overall(self) -> list[SegmentEffect]:
        """Each treatment's average effect over these visitors."""
        tails = [(1 - self.prob) / 2, (1 + self.prob) / 2]
        bounds = np.quantile(self.average_draws, tails, axis=1)
        rows = zip(self.treatments, self.average_draws.mean(axis=1), *bounds, strict=True)
        return [SegmentEffect._make([*row, self.claim]) for row in rows]

    @property
    def text(self) -> str:
        covariates = format_list([escape_text(encoder.name) for encoder in self.forest.encoders])
        disclosure = (
            "Prior: the causal forest's default, which leans towards one effect for everyone and "
            "is scaled to the outcome; not vetted. It was fitted to "
            f"{describe_visitors(self.forest.visitors)}, using {covariates}."
        )
        warnings = [finding.detail for finding in self.findings() if finding.outcome == "warn"]
        scope = f"over these visitors ({self.claim.replace('_', ' ')})"
        averages = [describe_effect(effect, scope, self.prob) for effect in self.overall]
        caveat = (
            "Each visitor's effect is exploratory: pick the largest and you pick their noise too. "
            "For segments that can be acted on, use segments with the same covariates."
        )
        paragraphs = [
            [disclosure, *self.notes, *warnings],
            [*averages, self._describe_heterogeneity(), caveat],
            *([[self.calibration.disclosure]] if self.calibration else []),
        ]
        return "\n\n".join(" ".join(sentences) for sentences in paragraphs)

    def _describe_heterogeneity(self) -> str:
        (lower, upper), average = self.bounds, self.mean.mean(axis=0)
        excluding_share = ((lower > average) | (upper < average)).mean(axis=0)
        if excluding_share.max() < 1 - self.prob:
            return "There is no clear sign that the effect differs between visitors."
        k = int(excluding_share.argmax())
        low, high = map(format_number, np.quantile(self.mean[:, k], [0.1, 0.9]))
        covariate = self.forest.encoders[int(self.forest.importance.argmax())].name
        return (
            f"Of {format_count(len(self.mean), 'visitor')}, {format_percent(excluding_share[k])} "
            f"have an interval for {escape_text(self.treatments[k])} that leaves out its average: "
            f"the best estimates run from {low} to {high} (10th to 90th percentile), and depend "
            f"most on {escape_text(covariate)}."
        )

    def details(self) -> Mapping[str, object]:
        names = [encoder.name for encoder in self.forest.encoders]
        return {
            "overall": [effect._asdict() for effect in self.overall],
            "control": self.forest.visitors.arms[0],
            "interval": {"prob": self.prob, "kind": "eti"},
            "importance": dict(zip(names, self.forest.importance, strict=True)),
            "calibrated": self.calibration is not None,
            "diagnostics": self.forest.convergence.to_dict()["diagnostics"],
        }

    def findings(self) -> list[Finding]:
        return [
            describe_balance(self.imbalanced_columns),
            *self.forest.convergence.findings(),
            *(self.calibration.findings() if self.calibration else ()),
            *filter(None, [self.calibration_warning]),
        ]

    def provenance(self) -> Mapping[str, str]:
        return {**self.source, "seed": str(self.seed)}

    def plot(self) -> "Figure":
        """Plot the visitors' effects in ascending order, with their intervals."""
        from pymc_models.segmenting.plots import plot_visitor_effects

        return plot_visitor_effects(self.forest.visitors, self.mean, self.bounds, self.prob)

    def charts(self) -> Sequence[Chart]:
        return [Chart("Effects, from least to greatest", self._describe_heterogeneity(), self.plot)]
