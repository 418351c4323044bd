"""Validate one round's table against the plan, and aggregate it by segment and arm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import format_list, format_number
from checks.errors import InputError
from pymc_models.data.adjustment import adjust_for_overdispersion
from pymc_models.data.columns import RATE_SCALES, SYNONYMS, ColumnSpec
from pymc_models.data.confounding import find_confounder, list_stratum_columns
from pymc_models.data.dataset import Dataset
from pymc_models.data.dispersion import has_clustered_rows, has_user_rows
from pymc_models.data.reading import read_dataset
from pymc_models.decisions.sources import is_arm_counts, read_arm_counts
from pymc_models.experiments.plan import ExperimentPlan
from pymc_models.experiments.samples import NO_ORDERS, bin_orders
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.models.spend import Orders
from pymc_models.segmenting.contrasts import CellMeans
from pymc_models.segmenting.partition import read_named_segments
from pymc_models.tables.cells import Factor
from pymc_models.tables.reading import read_table
from pymc_models.tables.table import Table

DEFAULT_SEGMENT = "everyone"
_NEEDS_VISITOR_ROWS = "Give one row per visitor: totals do not determine the variance."


class RoundInput(NamedTuple):
    """The `data` argument of `Experiment.add`, as a table."""

    table: Table
    is_inline: bool
    """Whether the table was built from counts by arm, so that its column names are synthetic."""


class RowClustering(NamedTuple):
    """What rows that are users or days say of each flattened cell."""

    design_effects: Floats
    user_counts: Ints
    """Zero unless a row is a user."""
    notes: Sequence[str] = ()


class RoundData(NamedTuple):
    """A validated round."""

    segments: list[str]
    statistics: SufficientStatistics
    """Shape (segment_count, arm_count, 1)."""
    orders: Orders
    """Binned, and indexed by the flattened cells of `statistics`."""
    clustering: RowClustering
    columns: dict[str, str]
    notes: tuple[str, ...]


def read_round_input(data: Any, plan: ExperimentPlan, sheet: str | None) -> RoundInput:
    """Read a table, or a mapping from each arm to its counts."""
    if not is_arm_counts(data):
        return RoundInput(read_table(data, sheet=sheet), is_inline=False)
    if plan.by or not plan.metric_model.accepts_counts:
        raise InputError("Counts by arm have neither segments nor amounts. Give a table.")
    counts = read_arm_counts(list(data.items()), plan.metric_model.family)
    (name, outcome), design = counts.totals.arrays.items()
    table = read_table(dict([("arm", counts.labels), (plan.outcome or name, outcome), design]))
    return RoundInput(replace(table, source="typed counts"), is_inline=True)


def read_round(
    source: RoundInput,
    plan: ExperimentPlan,
    named: Mapping[str, str],
    previous: Mapping[str, str],
    version: int,
) -> RoundData:
    """Read visitor-level rows or counts.

    Args:
        named: The columns that the user named, by role.
        previous: The previous round's columns, which are reused if `named` is empty.
        version: The file's format. Version 1 takes all trials to be independent and unconfounded.
    """
    table = source.table
    named = named or _select_reusable_columns(previous, table, plan)
    by = [table.find_column("segment column", name) for name in plan.by]
    outcome_columns = _find_outcome_columns(table, plan, named)
    spec = ColumnSpec(label_role="arm", label=named.get("arm"), attributes=tuple(by))
    if "outcome" not in outcome_columns:
        spec = replace(spec, family_columns=outcome_columns)
    elif plan.metric_model.accepts_counts:
        spec = replace(spec, outcome=outcome_columns["outcome"])
    else:
        spec = replace(spec, amount=outcome_columns["outcome"])
    dataset = read_dataset(table, spec)
    dataset.require_exact_counts("a stored round")
    assert dataset.table is not None
    table, rows = dataset.table, dataset.rows
    columns = {"arm": dataset.columns["arm"], **outcome_columns}

    arm_index = _read_arm_index(table, columns["arm"], plan.arms)
    segments, segment_index = [DEFAULT_SEGMENT], np.zeros_like(arm_index)
    if by:
        segments, segment_index = read_named_segments(table, by)
    shape = len(segments), len(plan.arms)
    cell, orders = segment_index * shape[1] + arm_index, NO_ORDERS
    if plan.metric_model.accepts_counts:
        total, size = (np.bincount(cell, v, np.prod(shape)) for v in rows.arrays.values())
        statistics = SufficientStatistics(*np.reshape([size, total, 0.0 * size], (3, *shape)))
    else:
        _validate_amounts(table, columns["outcome"], rows.outcome, plan, "outcome" in named)
        statistics = aggregate_amounts(plan, segment_index, arm_index, rows.outcome, shape)
    if plan.metric_model.uses_orders:
        orders = bin_orders(Orders.from_visitors(rows.outcome, cell))
    _validate_sizes(statistics.size, plan, table.source)
    if version > 1 and not plan.by_segment:  # its allocations differ by design, and are stratified
        _reject_confounder(dataset, table, by)
    columns = {} if source.is_inline else columns
    clustering = RowClustering(np.ones(statistics.size.size), np.zeros(statistics.size.size, int))
    if version > 1 and plan.metric_model.accepts_counts and has_clustered_rows(dataset):
        clustering = _estimate_clustering(dataset, cell, statistics.size.size)
    notes = (*table.notes, *clustering.notes)
    statistics = statistics.take(np.s_[..., None])
    return RoundData(list(segments), statistics, orders, clustering, columns, notes)


def _reject_confounder(dataset: Dataset, table: Table, segment_columns: Sequence[str]) -> None:
    """Only a round's sums are stored, so Simpson's paradox could not be corrected afterwards."""
    unused = [column for column in dataset.unused_columns if column not in segment_columns]
    if len(table) == len(dataset.labels) or not (candidates := list_stratum_columns(table, unused)):
        return
    if confounder := find_confounder(adjust_for_overdispersion(dataset), candidates):
        column, arm, reference, crude_lift, stratified_lift = confounder
        raise InputError(
            f"In {table.source} the arms have different mixes of {column!r}, and the outcome "
            f"varies with it (Simpson's paradox): {arm!r} differs from {reference!r} by "
            f"{format_number(crude_lift)} in all, but by {format_number(stratified_lift)} within "
            f"it. If {column!r} was fixed before the test, add each of its values as a round with "
            "its own --split, or use decide with --strata. If the arms can affect it, delete it."
        )


def _estimate_clustering(dataset: Dataset, cell_index: Ints, cell_count: int) -> RowClustering:
    """Estimate the overdispersion within cells, so that differences between segments are not."""
    occupied, index = np.unique(cell_index, return_inverse=True)
    cells = Factor([str(cell) for cell in occupied], index)
    adjusted = adjust_for_overdispersion(replace(dataset, factors={"group": cells}, notes=()))
    effects = np.ones(cell_count)
    if adjusted.adjustment:
        effects[occupied] = 1 / adjusted.adjustment.size_ratios
    user_counts = np.bincount(cell_index, minlength=cell_count) * has_user_rows(adjusted)
    return RowClustering(effects, user_counts, adjusted.notes)


def aggregate_amounts(
    plan: ExperimentPlan,
    segment_index: Ints,
    arm_index: Ints,
    amounts: Floats,
    shape: tuple[int, int],
) -> SufficientStatistics:
    """The statistics of visitor-level `amounts`, with `shape` (segment_count, arm_count)."""
    if plan.metric == "mean":  # variances are regularized now, since the kurtosis is not stored
        cells = CellMeans.from_rows(segment_index, arm_index, amounts, shape)
        size = cells.size.astype(float)
        total, squares = np.nan_to_num([cells.mean * size, cells.variance * size**2])
        return SufficientStatistics(size, total, squares)
    return SufficientStatistics.from_values(segment_index * shape[1] + arm_index, amounts, shape)


def _select_reusable_columns(
    previous: Mapping[str, str], table: Table, plan: ExperimentPlan
) -> Mapping[str, str]:
    names = previous.values()
    if not set(names) <= set(table.names) or plan.outcome not in (None, *names):
        return {}
    # Totals must not be read as visitor-level rows just because the previous round had those.
    if "outcome" in previous and _find_visitor_count_column(table):
        return {"arm": previous["arm"]}
    return previous


def _find_visitor_count_column(table: Table) -> str | None:
    return table.find_optional_column("visitors", None, SYNONYMS["visitors"])


def _validate_sizes(size: Floats, plan: ExperimentPlan, source: str) -> None:
    for index in np.flatnonzero(size.sum(axis=0) == 0):
        role, hint = ("arm", " To drop an arm, amend the plan.") if index else ("control", "")
        raise InputError(
            f"{source} has no data for the {role} {plan.arms[index]!r}. Arms are compared "
            f"within each round, so every round needs all of them.{hint}"
        )
    if not (size > 0).all(axis=1).any():
        raise InputError(
            f"No segment of {source} has every arm, so the arms cannot be compared. "
            "Segment by columns that were measured before the arm was assigned."
        )
    if not plan.metric_model.accepts_counts and size.sum(axis=0).max() == 1:
        raise InputError(f"{source} has one row per arm. {_NEEDS_VISITOR_ROWS}")


def _find_outcome_columns(
    table: Table, plan: ExperimentPlan, named: Mapping[str, str]
) -> dict[str, str]:
    """By role, the outcome column of visitor-level rows, or else the family's two columns."""
    roles = plan.metric_model.family.synonyms if plan.metric_model.accepts_counts else {}
    if plan.metric == "conversion" and (rate_roles := named.keys() & RATE_SCALES):
        roles = {min(rate_roles): (), "trials": roles["trials"]}
    allowed = ["arm", *roles, *["outcome"] * (plan.metric != "events")]
    for role in named.keys() - allowed:
        raise InputError(
            f"{role} does not apply to this round of {plan.metric}, which takes "
            f"{format_list(allowed)}."
        )
    names_counts = bool(named.keys() & roles.keys())
    if names_counts and "outcome" in named:
        raise InputError(
            f"Give outcome (one row per visitor) or {format_list(list(roles))}, not both."
        )
    has_size = any(table.find_optional_column(r, named.get(r), roles[r]) for r in list(roles)[1:])
    if "outcome" not in allowed or names_counts or (has_size and "outcome" not in named):
        names = {next(iter(roles)): plan.outcome, **named}
        columns = {role: table.find_column(role, names.get(role), roles[role]) for role in roles}
    else:
        synonyms = SYNONYMS.get("outcome" if plan.metric == "conversion" else plan.metric, ())
        name = named.get("outcome", plan.outcome)
        columns = {"outcome": table.find_column("outcome", name, synonyms)}
    outcome = next(iter(columns.values()))
    if len(columns) > 1 and "outcome" in allowed and not names_counts:
        _reject_ambiguous_layout(table, plan, *columns.values())
    if plan.outcome is not None and outcome != table.find_column("outcome", plan.outcome):
        raise InputError(
            f"The plan's outcome is {plan.outcome!r}, not {outcome!r}. To change it, use amend."
        )
    return columns


def _reject_ambiguous_layout(
    table: Table, plan: ExperimentPlan, successes: str, trials: str
) -> None:
    """Visitor-level rows may have a column such as 'total' that is not a number of trials."""
    if trials != "trials" and len(table) > len(plan.arms) and table.is_boolean(successes):
        raise InputError(
            f"In {table.source}, {successes!r} is binary, yet {trials!r} could count the "
            f"trials. If a row is one visitor, name {successes!r} as the outcome (--outcome); "
            f"if not, name {trials!r} as the trials (--trials)."
        )


def _read_arm_index(table: Table, column: str, arms: list[str]) -> Ints:
    labels, index = table.read_factor(column)
    arm_index = np.array([arms.index(label) if label in arms else -1 for label in labels])[index]
    planned = format_list([repr(arm) for arm in arms], "and", len(arms))
    table.reject_rows(arm_index < 0, column, f"the plan has no such arm. Its arms are {planned}")
    return np.asarray(arm_index)


def _validate_amounts(
    table: Table, column: str, values: Floats, plan: ExperimentPlan, is_named: bool
) -> None:
    if not is_named and (count_column := _find_visitor_count_column(table)):
        raise InputError(
            f"{table.source} has a column {count_column!r}, as totals would. {_NEEDS_VISITOR_ROWS} "
            f"If each row is a visitor already, name {column!r} as the outcome (--outcome)."
        )
    table.reject_rows(np.abs(values) > 1e30, column, "the absolute value must be at most 1e30")
    if plan.metric == "revenue":
        reason = "revenue cannot be negative. With refunds, use metric 'mean'"
        table.reject_rows(values < 0, column, reason)
    elif not np.ptp(values):
        raise InputError(
            f"Column {column!r} is {values[0]:g} in every row, so its variance is unknown. "
            "Check the column, or add these rows together with the next round's."
        )
