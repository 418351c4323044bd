"""Visitor-level data of a randomised experiment: each row's arm and outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import format_count, format_list
from checks.errors import InputError
from pymc_models.data.columns import RATE_SCALES, SYNONYMS, ColumnSpec, find_control
from pymc_models.data.reading import read_dataset
from pymc_models.families.binomial import Rates
from pymc_models.segmenting.contrasts import CellMeans
from pymc_models.tables.table import MAX_COUNT, Table

type OutcomeKind = Literal["binary", "continuous", "revenue"]

MAX_ARM_COUNT = 20
MAX_EXPANDED_ROW_COUNT = 10_000_000


@dataclass(frozen=True, eq=False)
class VisitorTable:
    """Each row's arm index and outcome."""

    arms: list[str]
    """Arm labels, the control first."""
    arm_index: Ints
    outcome: Floats
    outcome_kind: OutcomeKind
    columns: tuple[str, ...] = ("arm", "outcome")
    """Names of the arm column, the outcome column and, in a table of counts, the trials column."""
    weights: Ints | None = None
    """For a table of counts, the number of visitors that each row stands for."""

    def __len__(self) -> int:
        """The number of visitors."""
        return self.count_visitors(slice(None))

    def count_visitors(self, mask: Bools | slice) -> int:
        return len(self.outcome[mask]) if self.weights is None else int(self.weights[mask].sum())

    def select_rows(self, index: Bools | Ints) -> Self:
        weights = None if self.weights is None else self.weights[index]
        return replace(
            self, arm_index=self.arm_index[index], outcome=self.outcome[index], weights=weights
        )

    def aggregate_cells(self, segment_index: Ints, segment_count: int) -> CellMeans:
        shape = segment_count, len(self.arms)
        if self.outcome_kind != "binary":
            return CellMeans.from_rows(segment_index, self.arm_index, self.outcome, shape)
        cell = segment_index * shape[1] + self.arm_index
        outcome = self.outcome if self.weights is None else self.outcome * self.weights
        successes, trials = (
            np.bincount(cell, values, np.prod(shape)).astype(float).reshape(shape)
            for values in (outcome, self.weights)
        )
        return CellMeans.from_counts(successes, trials)

    @property
    def arm_sizes(self) -> Ints:
        return np.bincount(self.arm_index, self.weights, len(self.arms)).astype(np.int64)

    @property
    def event_count(self) -> int:
        """The number of non-zero outcomes or, if they are binary, of the rarer value."""
        nonzero_count = self.count_visitors(self.outcome != 0)
        if self.outcome_kind == "binary":
            return min(nonzero_count, len(self) - nonzero_count)
        return nonzero_count

    @property
    def effect_scale(self) -> float:
        """The size of a very large effect, which scales the priors. It ignores the assignment."""
        if self.weights is not None:
            rate = self.event_count / len(self)
            return 2 * rate * (1 - rate)
        sd = float(self.outcome.std())
        if self.outcome_kind == "revenue":
            return min(sd, 2 * float(self.outcome.mean()))
        return 2 * sd**2 if self.outcome_kind == "binary" else sd

    @property
    def max_effect(self) -> float:
        """The upper bound on an effect's absolute value."""
        return 1.0 if self.outcome_kind == "binary" else np.inf


def find_attribute_columns(table: Table, names: str | Sequence[str], role: str) -> list[str]:
    """Resolve the `names` of segment columns or covariates, dropping duplicates."""
    requested = [names] if isinstance(names, str) else names
    if not (columns := list(dict.fromkeys(table.find_column(role, name) for name in requested))):
        raise InputError(f"Name at least one {role}.")
    return columns


def read_visitors(
    table: Table,
    attributes: Sequence[str],
    arm: str | None,
    control: object,
    outcome: str | None,
    count_columns: Mapping[str, str] | None = None,
) -> tuple[Table, VisitorTable]:
    """Read the arms and outcomes. The returned table has the same rows as the `VisitorTable`.

    `count_columns` holds the named columns of a table of counts, by role.
    """
    spec = _select_outcome_columns(table, outcome, count_columns or {})
    dataset = read_dataset(
        table, replace(spec, label_role="arm", label=arm, attributes=tuple(attributes))
    )
    dataset.require_exact_counts("an analysis by visitor")
    assert dataset.table is not None
    table, values, (labels, index) = dataset.table, dataset.rows.outcome, dataset.factors["group"]
    columns = tuple(dataset.columns.values())
    weights = None
    if spec.family_columns:  # one row for the successes and one for the failures
        counts = np.column_stack([values, dataset.rows.design - values]).ravel()
        if not 0 < (trial_count := counts.sum(dtype=float)) <= MAX_COUNT:
            raise InputError(
                f"Column {columns[-1]!r} sums to {trial_count:,.0f}; it must be 1 to {MAX_COUNT:,}."
            )
        rows, is_failure = np.divmod(np.flatnonzero(counts), 2)
        table, index = _repeat_rows(table, rows), index[rows]
        values, weights = 1 - is_failure, counts[counts > 0]
    if not 2 <= len(labels) <= MAX_ARM_COUNT:
        raise InputError(
            f"Column {columns[0]!r} holds {format_count(len(labels), 'arm')}. "
            f"Give a column with a control and 1 to {MAX_ARM_COUNT - 1} other arms."
        )
    control_index, values = find_control(labels, control), np.asarray(values, float)
    if not np.ptp(values):
        raise InputError(
            f"The outcome {columns[1]!r} is {values[0]:g} for every visitor, so no arm "
            "can differ from another. Check the column, or collect more data."
        )
    order = sorted(range(len(labels)), key=lambda i: (i != control_index, labels[i]))
    arms, arm_index = [labels[i] for i in order], np.argsort(order)[index]
    return table, VisitorTable(arms, arm_index, values, _classify_outcome(values), columns, weights)


def _select_outcome_columns(
    table: Table, outcome: str | None, named: Mapping[str, str]
) -> ColumnSpec:
    """The outcome column if there is one, and otherwise the columns of a table of counts."""
    if outcome and named:
        raise InputError(
            f"Give outcome (one row per visitor) or {format_list(list(named))}, not both."
        )
    if named.keys() & RATE_SCALES:
        return ColumnSpec(family_columns=named)
    roles = Rates.synonyms.items()
    if named or (
        not table.find_optional_column("outcome", outcome, SYNONYMS["outcome"])
        and all(table.find_optional_column(role, None, synonyms) for role, synonyms in roles)
    ):
        columns = {role: table.find_column(role, named.get(role), names) for role, names in roles}
        return ColumnSpec(family_columns=columns)
    column = table.find_column("outcome", outcome, SYNONYMS["outcome"])
    return ColumnSpec(outcome=column) if table.is_boolean(column) else ColumnSpec(amount=column)


def expand_counts(table: Table, visitors: VisitorTable) -> tuple[Table, VisitorTable]:
    """The same data with one row per visitor, which the forest requires."""
    if visitors.weights is None:
        return table, visitors
    if len(visitors) > MAX_EXPANDED_ROW_COUNT:
        raise InputError(
            f"Column {visitors.columns[-1]!r} sums to {len(visitors):,}, and the forest accepts up "
            f"to {MAX_EXPANDED_ROW_COUNT:,} visitors. Name the segments with 'by', or use a sample."
        )
    rows = np.arange(len(table)).repeat(visitors.weights)
    return _repeat_rows(table, rows), replace(visitors, weights=None).select_rows(rows)


def _repeat_rows(table: Table, rows: Ints) -> Table:
    kept = rows if table.kept_indices is None else table.kept_indices[rows]
    return replace(table, kept_indices=kept)


def _classify_outcome(values: Floats) -> OutcomeKind:
    is_zero = values == 0
    if (is_zero | (values == 1)).all():
        return "binary"
    is_mostly_positive = values.mean() > np.abs(values).mean() / 2  # tolerates refunds
    return "revenue" if is_zero.mean() > 0.25 and is_mostly_positive else "continuous"
