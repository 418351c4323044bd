"""The one reader. Columns are found by name, never by value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import escape_text, format_count, format_list
from checks.errors import InputError
from pymc_models.data.censored_cells import read_counts
from pymc_models.data.columns import (
    PREFERRED_ARM_SYNONYMS,
    RATE_SCALES,
    SYNONYMS,
    ColumnSpec,
    validate_distinct_columns,
)
from pymc_models.data.covariates import find_covariate_column, read_covariates
from pymc_models.data.dataset import REGION_ROLES, Dataset
from pymc_models.data.periods import read_periods
from pymc_models.data.published_rates import read_published_rates
from pymc_models.data.regions import qualify_labels, read_regions, validate_nesting
from pymc_models.data.two_arm_studies import pair_arms
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.measurements import Measurements
from pymc_models.families.registry import find_family, list_families
from pymc_models.tables.reading import TableLike, read_table
from pymc_models.tables.table import Table

type DataLike = TableLike | Family
type DesignLike = DataLike | Sequence[int]
type _SizeOnly = tuple[type[Family], str | None]
"""For a design without outcomes: its family, and its size column unless a row is one unit."""

MAX_GROUP_COUNT = 5_000_000
_MIN_ORDER_VALUE, _MAX_ORDER_VALUE = 1e-30, 1e30


def read_dataset(source: DataLike, spec: ColumnSpec) -> Dataset:
    """Read a table in which a row is a total, a trial, a visitor or a measurement."""
    if not isinstance(source, Family):
        return _read_table_rows(read_table(source, sheet=spec.sheet), spec)
    if spec.requires_table:
        raise InputError("Group totals have no further columns. Give a table to name columns in.")
    if source.is_censored.any():  # only a reader builds such totals, and it validates them
        return Dataset.from_totals(source)
    return Dataset.from_totals(source.read(read_table(source.arrays), *source.arrays))


def read_design(source: DesignLike, spec: ColumnSpec) -> Dataset:
    """As `read_dataset`, but the outcomes may be absent, and a list gives each group's trials."""
    if isinstance(source, Family):
        return read_dataset(source, spec)
    if isinstance(source, list | tuple | range | np.ndarray):
        labels = [str(index + 1) for index in range(len(source))]
        source = {spec.label_role: labels, "trials": list(source)}
    table = read_table(source, sheet=spec.sheet)
    return _read_table_rows(table, spec, None if spec.value_columns else _find_size(table, spec))


def read_design_only(source: DesignLike, spec: ColumnSpec) -> Dataset:
    """As `read_design`, but no outcome is read: its column may be absent, blank or filled."""
    if isinstance(source, Family):
        data = read_dataset(source, spec)
        rows = source.from_arrays(np.zeros(len(source)), data.rows.design)
        return replace(data, rows=rows, has_outcomes=False)
    if isinstance(source, list | tuple | range | np.ndarray):
        return read_design(source, spec)
    table = read_table(source, sheet=spec.sheet)
    if spec.value_columns:
        data = _read_table_rows(table, spec, (_get_unit_family(spec), None))
        if len(data.labels) == len(data.rows) > 1 and spec.outcome is None:
            raise InputError(
                f"Every row of {table.source} has its own label. For revenue or measurements, "
                "give a row for each visitor or measurement."
            )
        return data
    size_only: _SizeOnly | None
    if spec.family_columns.keys() & RATE_SCALES:
        trials = spec.family_columns.get("trials")
        size_only = Rates, table.find_column("trials", trials, Rates.synonyms["trials"])
    elif (size_only := _find_size(table, spec, ignore_outcomes=True)) is None:
        family, columns = _find_value_columns(table, spec, None)
        size_only = family, list(columns.values())[-1]
    return _read_table_rows(table, spec, size_only)


def _read_table_rows(table: Table, spec: ColumnSpec, size_only: _SizeOnly | None = None) -> Dataset:
    role, spec = spec.label_role, spec.split_regions(table.names)
    label = _find_label_column(table, spec)
    family, values = _find_value_columns(table, spec, size_only)
    factor_columns = {r: table.find_column(r, name) for r, name in spec.factor_columns.items()}
    size_column = values.get(list(family.synonyms)[-1]) if family.is_additive else None
    covariate_columns = [find_covariate_column(table, name) for name in spec.covariates]
    validate_distinct_columns([
        (role, label), *values.items(), *factor_columns.items(),
        *(("covariate", column) for column in covariate_columns if column != size_column),
        *(("segment column or covariate", column) for column in spec.attributes),
    ])  # fmt: skip

    if spec.value_columns:
        is_additive = family.is_additive and "outcome" not in values
        table = table.drop_totals(label, list(values.values()) if is_additive else [])
    else:
        within = [factor_columns["test"]] if "test" in factor_columns else []
        table = _drop_total_rows(table, label, family, values, within)
        names = list(values.values())
        keep_labels = role == "arm" and not within  # losing an arm could change the control
        table = table.drop_suppressed(label, names[0], names[-1], keep_labels=keep_labels)
    published: Family | None = None
    if values.keys() == family.synonyms.keys():
        table, published = read_counts(table, family, *values.values())
    for rate_role in values.keys() & RATE_SCALES:
        table, published = read_published_rates(
            table, rate_role, values[rate_role], label, values["trials"]
        )
    factors, notes = {"group": table.read_factor(label)}, table.notes
    region_columns = {r: name for r, name in factor_columns.items() if r in REGION_ROLES}
    regions = read_regions(table, region_columns)
    if regions and role == "group":  # arms that recur in every region are crossed, not nested
        labels = factors["group"].labels
        factors["group"] = qualify_labels(factors["group"], [*regions.values()][-1])
        if factors["group"].labels is not labels:
            notes += (
                f"A label in '{escape_text(label)}' that recurs in another region is another "
                f"group: the {len(labels):,} labels make {len(factors['group'].labels):,} groups.",
            )
    if (group_count := len(factors["group"].labels)) > MAX_GROUP_COUNT:
        raise InputError(
            f"{group_count:,} groups is past the limit of {MAX_GROUP_COUNT:,}. Split the table."
        )
    unit_index = factors["group"].index  # an arm of one test is not the same arm of another
    if "test" in factor_columns:
        factors["test"] = table.read_factor(factor_columns["test"])
        keys = factors["test"].index.astype(np.int64) * group_count + unit_index
        unit_index = np.unique(keys, return_inverse=True)[1]

    spend = _read_spend(table, label, values["revenue"], role) if "revenue" in values else None
    rows = published or _read_rows(table, family, values, unit_index, spend)
    if size_only and spec.revenue is not None:
        spend = np.zeros(len(table))
    period_times: dict[str, float] = {}
    for region_role in list(regions)[-1:]:
        column = region_columns[region_role]
        validate_nesting(table, column, regions[region_role], factors["group"], unit_index)
    factors |= regions
    if "period" in factor_columns:
        factors["period"], period_times = read_periods(table, factor_columns["period"])
    covariates, columns = (), {role: label, **values, **factor_columns}
    dataset = Dataset(
        rows, factors, covariates, period_times, spend, size_only is None, columns, table=table
    )
    if spec.covariates:
        dataset = replace(
            dataset,
            covariates=read_covariates(table, spec.covariates, unit_index, size_column, rows.size),
            columns=columns | {"covariates": ", ".join(spec.covariates)},
        )
    if "arm" in factor_columns:
        factors["arm"] = table.read_factor(factor_columns["arm"])
        return pair_arms(replace(dataset, notes=notes), spec)
    notes += () if spec.value_columns else _describe_aggregation(dataset, unit_index)
    return replace(dataset, notes=notes)


def _drop_total_rows(
    table: Table, label: str, family: type[Family], values: Mapping[str, str], within: Sequence[str]
) -> Table:
    """From a table of aggregated rows, drop the totals and the subtotals."""
    summands = [
        name for role, name in values.items() if family.is_additive and role not in RATE_SCALES
    ]
    rate_column = next((values[role] for role in values.keys() & RATE_SCALES), None)
    if len(summands) < 2:  # with two, `drop_totals` does this
        table = table.drop_subtotals(label, summands, within, rate_column)
    return table.drop_totals(label, summands, within, rate_column)


def _find_label_column(table: Table, spec: ColumnSpec) -> str:
    named = (*spec.factor_columns.values(), *spec.value_columns.values(), *spec.covariates)
    taken = {str(name).lower() for name in (*named, *spec.attributes)}
    synonyms = [name for name in SYNONYMS[spec.label_role] if name not in taken]
    preferred = [name for name in synonyms if name in PREFERRED_ARM_SYNONYMS]
    if spec.label_role == "arm" and table.find_optional_column("arm", spec.label, preferred):
        synonyms = preferred
    return table.find_column(spec.label_role, spec.label, synonyms)


def _find_value_columns(
    table: Table, spec: ColumnSpec, size_only: _SizeOnly | None
) -> tuple[type[Family], dict[str, str]]:
    """The family of the rows, and the columns that hold them, by role."""
    if size_only:
        family, column = size_only
        return family, {} if column is None else {list(family.synonyms)[-1]: column}
    if not spec.value_columns and (rate_roles := sorted(spec.family_columns.keys() & RATE_SCALES)):
        role, trials = rate_roles[0], spec.family_columns.get("trials")
        if conflicts := sorted(spec.family_columns.keys() - {role, "trials"}):
            raise InputError(f"Give {role} with trials only, not with {format_list(conflicts)}.")
        return Rates, {
            role: table.find_column(role, spec.family_columns[role]),
            "trials": table.find_column("trials", trials, Rates.synonyms["trials"]),
        }
    if not spec.value_columns:
        family = find_family(table, spec.family_columns)
        return family, {
            role: table.find_column(role, spec.family_columns.get(role), synonyms)
            for role, synonyms in family.synonyms.items()
        }
    family, (role, name) = _get_unit_family(spec), next(iter(spec.value_columns.items()))
    return family, {role: table.find_column(role, name)}


def _get_unit_family(spec: ColumnSpec) -> type[Family]:
    """The family of a table in which a row is one trial, visitor or measurement."""
    (role, _), *others = (spec.value_columns | dict(spec.family_columns)).items()
    if others:
        raise InputError(
            f"Give {role} (a row each) or {format_list([other for other, _ in others])}, not both."
        )
    return Measurements if role in ("measurement", "amount") else Rates


def _find_size(table: Table, spec: ColumnSpec, ignore_outcomes: bool = False) -> _SizeOnly | None:
    """The one family whose size column is in the table, if its outcome is absent or ignored."""

    def find_column(family: type[Family], role: str) -> str | None:
        given = spec.family_columns.get(role)
        return table.find_optional_column(role, given, family.synonyms[role])

    matches = []
    for family in list_families():
        outcome_role, size_role = family.synonyms
        if spec.family_columns.keys() <= family.synonyms.keys() and (
            size := find_column(family, size_role)
        ):
            has_outcome = not ignore_outcomes and find_column(family, outcome_role)
            matches.append(None if has_outcome else (family, size))
    return matches[0] if len(matches) == 1 else None


def _read_rows(
    table: Table,
    family: type[Family],
    columns: Mapping[str, str],
    unit_index: Ints,
    spend: Floats | None,
) -> Family:
    if not columns:  # a design of single units
        return family.from_arrays(np.zeros(len(table)), np.ones(len(table)))
    if "measurement" in columns:
        return Measurements.read_values(table, columns["measurement"], unit_index)
    if "amount" in columns:
        values = table.read_numbers(columns["amount"], missing_ok=True)
        reason = "every row needs a number. Write 0 for one who spent nothing, and keep the row"
        table.reject_rows(np.isnan(values), columns["amount"], reason)
        return Measurements(values, np.broadcast_to(1.0, len(table)))
    if spend is not None or "outcome" in columns:
        successes = table.read_booleans(columns["outcome"]) if spend is None else spend > 0
        return Rates.from_trials(successes)
    # Zeros stand in for the outcomes, so that the sizes are validated as they are in a fit.
    padded = table.add_column("no outcome", np.zeros(len(table)))
    return family.read(padded, "no outcome", *columns.values())


def _read_spend(table: Table, label: str, column: str, role: str) -> Floats:
    if len(table.read_factor(label).labels) == len(table) > 1:
        raise InputError(
            f"Every row of {table.source} has its own label in {label!r}. Revenue needs a row a "
            f"visitor, those who bought nothing included, and the column of their {role}s."
        )
    spend = table.read_numbers(column, missing_ok=True)
    table.reject_rows(np.isnan(spend), column, "give what the visitor spent, with 0 for nothing")
    reason = "revenue cannot be negative. Take a refund off that visitor's order, down to 0"
    table.reject_rows(spend < 0, column, reason)
    is_extreme = (spend > 0) & ((spend < _MIN_ORDER_VALUE) | (spend > _MAX_ORDER_VALUE))
    reason = f"an order must lie between {_MIN_ORDER_VALUE:g} and {_MAX_ORDER_VALUE:g}"
    table.reject_rows(is_extreme, column, reason)
    return spend


def _describe_aggregation(dataset: Dataset, unit_index: Ints) -> tuple[str, ...]:
    """A note on totals that repeat a label, unless a period or a covariate tells them apart."""
    repeated = np.flatnonzero(np.bincount(unit_index) > 1)
    if not repeated.size or "period" in dataset.factors:
        return ()
    if any(covariate.varies_within(unit_index) for covariate in dataset.covariates):
        return ()
    if "test" in dataset.factors:
        return ("Rows that repeat an arm within a test were combined.",)
    labels = [f"'{escape_text(dataset.labels[index])}'" for index in repeated.tolist()]
    method = "summed" if dataset.rows.is_additive else "combined, each weighted by its precision,"
    return (
        f"Rows were {method} for {format_count(len(labels), 'repeated label')}: "
        f"{format_list(labels, 'and', 3)}.",
    )
