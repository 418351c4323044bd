"""`segments`: treatment effects by named or discovered segment, and its result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from pymc_models.data.columns import ColumnSpec
from pymc_models.decisions.utility import Utility
from pymc_models.gate.conflict import check_prior_data_conflict
from pymc_models.gate.evaluation import PriorSource, run_prior_gate
from pymc_models.inference.posterior import validate_interval
from pymc_models.priors.types import Empirical
from pymc_models.segmenting.contrasts import pool_effects
from pymc_models.segmenting.estimates import SegmentEstimates
from pymc_models.segmenting.partition import (
    DiscoveryOptions,
    partition_by_columns,
    partition_by_forest,
)
from pymc_models.segmenting.text import describe_balance, describe_segments
from pymc_models.segmenting.visitors import expand_counts, find_attribute_columns, read_visitors
from pymc_models.tables.reading import TableLike, read_table
from pymc_models.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def segments(
    table: TableLike,
    *,
    arm: str | None = None,
    control: object = None,
    outcome: str | None = None,
    successes: str | None = None,
    trials: str | None = None,
    percent: str | None = None,
    proportion: str | None = None,
    by: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    holdout: float = 0.5,
    depth: int = 2,
    cost: float = 0.0,
    lower_is_better: bool = False,
    prior: PriorSource = "pooled",
    plausible: tuple[float, float] | None = None,
    history: TableLike | None = None,
    override: str | None = None,
    prob: float = 0.89,
    seed: int = 0,
    sheet: str | None = None,
    progress: bool = False,
) -> "Segments":
    """Estimate each arm's effect in each segment (subgroup) of a randomised experiment.

    Give `by` or `covariates`. An effect is the difference in mean outcome from the control,
    partially pooled across segments.

    Args:
        table: A file or a DataFrame with one row per visitor, or with counts.
        arm: The column of arms.
        control: The reference arm. By default, the one named "control", else the first.
        outcome: The column of outcomes: binary, a measurement, or revenue.
        successes: In a table of counts, the column of visitors who converted.
        trials: In a table of counts, the column of visitors.
        percent: In place of `successes`, the column of percentages of the trials.
        proportion: The same as a column of values from 0 to 1.
        by: Columns whose values define the segments.
        covariates: Columns in which a causal forest searches for segments. Needs the `forest`
            extra.
        holdout: The share of rows withheld from the forest to estimate the segments it finds.
            With 0, all rows are used for both, and the effects are exploratory.
        depth: The maximum number of conditions that define a discovered segment.
        cost: The cost per visitor of any arm but the control, in the outcome's unit.
        lower_is_better: Whether a lower outcome is preferred.
        prior: The prior on the segments' effects.
        plausible: The plausible range of a segment's effect, fixed before seeing the data.
        history: Past effects, as columns `estimate` and `se`, to vet the prior against.
        override: The reason for using a prior that the gate rejects.
        prob: The probability of each credible interval.
    """
    validate_interval(prob)
    if (by is None) == (covariates is None):
        raise InputError(
            "Give either 'by', to name the segments, or 'covariates', to discover them"
            + ("." if by is None else ", not both.")
        )
    if not math.isfinite(cost):
        raise InputError(f"cost must be a finite number, not {cost}.")
    options = DiscoveryOptions(holdout, depth)
    source = read_table(table, sheet=sheet)
    role = "covariate" if by is None else "segment column"
    columns = find_attribute_columns(source, (covariates or ()) if by is None else by, role)
    spec = ColumnSpec.from_keywords(
        successes=successes, trials=trials, percent=percent, proportion=proportion
    )
    rows, visitors = read_visitors(source, columns, arm, control, outcome, spec.family_columns)
    utility = Utility.from_treatment_cost(len(visitors.arms), cost, lower_is_better)
    if by is not None:
        partition = partition_by_columns(rows, visitors, columns)
    else:
        rows, visitors = expand_counts(rows, visitors)
        partition = partition_by_forest(rows, visitors, columns, utility, options, seed, progress)

    mask, segment_count = partition.estimation_mask, len(partition.labels)
    cells = all_cells = visitors.aggregate_cells(partition.index, segment_count)
    if not mask.all():
        cells = visitors.select_rows(mask).aggregate_cells(partition.index[mask], segment_count)
    if not (cells.size > 0).all(axis=1).any():
        raise InputError(
            "No segment has visitors in every arm, so the arms cannot be compared. "
            "Use fewer segments, defined by columns measured before the arm was assigned."
        )
    if partition.imbalanced_columns:  # the unadjusted difference would be confounded
        overall = all_cells.average_segments(partition.shares)
    else:
        overall = visitors.aggregate_cells(np.zeros_like(partition.index), 1)

    estimates = cells.to_estimates()
    gate = run_prior_gate(prior, estimates, plausible=plausible, history=history, override=override)
    if isinstance(gate.prior, Empirical):
        raise InputError("prior='empirical' overstates the precision of segments. Use 'pooled'.")
    segment_effects, overall_effects = (
        pool_effects(means, gate.prior, utility, prob, seed).clip_intervals(visitors.max_effect)
        for means in (cells, overall)
    )
    labels = [partition.labels[i] for i in np.nonzero(~np.isnan(cells.effect))[0]]
    return Segments(
        visitors=visitors,
        partition=partition,
        observed=cells,
        effects=segment_effects,
        overall=overall_effects,
        utility=utility,
        gate_result=gate,
        conflict=check_prior_data_conflict(gate.prior, estimates, labels),
        prob=prob,
        seed=seed,
        table=rows,
    )


@dataclass(frozen=True, repr=False, eq=False)
class Segments(SegmentEstimates, Result):
    """The result of `segments`, with one row per segment and treatment."""

    title: ClassVar[str] = "Effects by segment"
    rows_key: ClassVar[str] = "segments"

    seed: int
    table: Table

    def assign(self, table: TableLike, *, sheet: str | None = None) -> "pd.DataFrame":
        """The discovered segment of each row of `table`, and the arm chosen for that segment."""
        import pandas as pd

        if not self.partition.discovery:
            raise InputError("assign needs segments discovered from 'covariates', not from 'by'.")
        index = self.partition.discovery.segments.assign_rows(read_table(table, sheet=sheet))
        segment = np.array(self.partition.labels)[index]
        arm = np.array(self.visitors.arms)[self.choice[index]]
        row_labels = table.index if isinstance(table, pd.DataFrame) else None
        return pd.DataFrame({"segment": segment, "choice": arm}, index=row_labels)

    @property
    def text(self) -> str:
        return describe_segments(self, self.table.notes)

    @property
    def label_columns(self) -> Sequence[str]:
        return ["segment", "arm"] if len(self.visitors.arms) > 2 else ["segment"]

    def columns(self) -> Mapping[str, Column]:
        partition, effects, arms = self.partition, self.effects, self.visitors.arms
        segment_index, treatment_index = np.indices(effects.mean.shape).reshape(2, -1)
        choice = self.choice[segment_index]
        is_compared = ~np.isnan(effects.mean).all(axis=1)[segment_index]
        labels = {
            "segment": [partition.labels[i] for i in segment_index],
            "arm": [arms[k + 1] for k in treatment_index],
        }
        columns: dict[str, Column] = {name: labels[name] for name in self.label_columns}
        columns["share"] = partition.shares[segment_index]
        if not partition.discovery:
            columns["observed"] = self.observed.effect.ravel()
        columns |= {
            "effect": effects.mean.ravel(),
            "lower": effects.lower.ravel(),
            "upper": effects.upper.ravel(),
            "p_better": effects.p_better.ravel(),
            "choice": [arms[k] for k in choice],
            "expected_loss": np.where(
                is_compared, effects.expected_loss[segment_index, choice], np.nan
            ),
        }
        if partition.discovery:
            columns["stability"] = partition.discovery.segments.stability[segment_index]
        else:
            columns["winner"] = self.winners.ravel()
        return columns | {"claim": [partition.claim] * len(segment_index)}

    def details(self) -> Mapping[str, object]:
        arms = self.visitors.arms
        return {
            "overall": [self.get_effect(None, k)._asdict() for k in range(1, len(arms))],
            "control": arms[0],
            "heterogeneous": self.heterogeneous,
            "policy": self.policy and self.policy._asdict(),
            "estimated_on": self.visitors.count_visitors(self.partition.estimation_mask),
            "interval": {"prob": self.prob, "kind": "eti"},
            **self.gate_result.details(),
        }

    def findings(self) -> list[Finding]:
        discovery = self.partition.discovery
        return [
            *self.gate_result.findings(),
            self.conflict.finding,
            describe_balance(self.partition.imbalanced_columns),
            *(discovery.convergence.findings() if discovery else ()),
        ]

    def provenance(self) -> Mapping[str, str]:
        entries = {"input": self.table.source, "digest": self.table.digest}
        entries |= {"prior": self.gate_result.prior.spec, "seed": str(self.seed)}
        if discovery := self.partition.discovery:
            entries["holdout"] = f"{discovery.options.holdout:g}"
            entries["depth"] = str(discovery.options.depth)
        override = self.gate_result.override
        return entries | ({"override": override} if override else {})

    def plot(self) -> "Figure":
        """Plot each segment's pooled effect and interval beside its observed effect."""
        from pymc_models.segmenting.plots import plot_segment_effects

        return plot_segment_effects(self)

    def charts(self) -> Sequence[Chart]:
        alt = "Each segment's pooled effect with its interval, beside the observed effect."
        return [Chart("Effects by segment", alt, self.plot), *self.gate_result.charts()]
