"""Observed rows with their labels and structure: the input of every model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, NamedTuple, Self

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import escape_text, format_list
from checks.errors import InputError
from pymc_models.data.covariates import Covariate
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.censored import CensoredCounts
from pymc_models.families.normal import Estimates
from pymc_models.tables.cells import Factor
from pymc_models.tables.table import Table

REGION_ROLES: Final = ("region", "subregion", "subsubregion")
"""The nested levels above the groups, outermost first."""


class Aggregation(NamedTuple):
    """Totals for each combination of labels that occurs, sorted by the roles in order."""

    totals: Family
    indices: Mapping[str, Ints]
    """For each role, the label index of each total."""


class Adjustment(NamedTuple):
    """The groups' estimates, adjusted for strata, covariates or overdispersion."""

    totals: Family
    """Independent data with the adjusted means and precisions. For revenue, the raw conversions."""
    means: Floats
    size_ratios: Floats
    """Each group's effective sample size, over its real one."""
    strata: tuple[str, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    design_effects: Floats | None = None
    """Each group's variance within blocks, over that of independent trials, if that is above 1."""


class WildValue(NamedTuple):
    group: str
    value: float
    row: str
    """Its position in the table, as text."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a table, unaggregated."""

    rows: Family
    factors: Mapping[str, Factor]
    """Each row's `group` and, where given, its `region`, `period` and `test`."""
    covariates: tuple[Covariate, ...] = ()
    period_times: Mapping[str, float] = field(default_factory=dict)
    """The time of each period label, in any one unit."""
    spend: Floats | None = None
    """For revenue, each row's amount. `rows` then says whether that amount is positive."""
    has_outcomes: bool = True
    """False for a design, whose outcomes are placeholders."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that played each role, the labels first."""
    notes: tuple[str, ...] = ()
    """Sentences for the output, on rows that were aggregated or dropped."""
    table: Table | None = None
    arm_counts: Rates | None = None
    """For a meta-analysis, shape (2, group_count). `rows` then holds each study's effect."""
    table_rows: Ints | None = None
    """Each row's index in `table`, if they are a selection of its rows."""
    adjustment: Adjustment | None = None
    wild_values: tuple[WildValue, ...] = ()
    """Measurements that are in `table`, but were left out of `rows`."""

    @classmethod
    def from_totals(cls, totals: Family, labels: Sequence[str] | None = None) -> Self:
        """A dataset with a row a group. The default labels count from 1."""
        if labels is None:
            labels = [str(index + 1) for index in range(len(totals))]
        return cls(totals, {"group": Factor(list(labels), np.arange(len(totals)))})

    @property
    def labels(self) -> Sequence[str]:
        """The groups' labels."""
        return self.factors["group"].labels

    @property
    def totals(self) -> Family:
        """Each group's data, as a model sees it."""
        return self.raw_totals if self.adjustment is None else self.adjustment.totals

    @cached_property
    def raw_totals(self) -> Family:
        """The rows aggregated by group."""
        index = self.factors["group"].index
        if len(index) == len(self.labels) and (index[1:] > index[:-1]).all():
            return self.rows
        return self.rows.aggregate(index)

    @property
    def structure(self) -> list[str]:
        """Those of the roles `region`, `covariates` and `period` that the rows have."""
        present = {*self.factors, *(["covariates"] if self.covariates else [])}
        return [role for role in ("region", "covariates", "period") if role in present]

    @property
    def has_censored_counts(self) -> bool:
        return isinstance(self.arm_counts or self.rows, CensoredCounts)

    @property
    def has_unit_rows(self) -> bool:
        """Whether a row is one trial, visitor or measurement."""
        return not self.columns.keys().isdisjoint(("outcome", "revenue", "measurement", "amount"))

    @property
    def unused_columns(self) -> list[str]:
        """The table's columns that play no role."""
        covariates = (*self.covariates, *(self.adjustment.covariates if self.adjustment else ()))
        names, used = self.table.names if self.table else (), set(self.columns.values())
        used |= {
            name for each in covariates for name in names if each.name in (name, f"log({name})")
        }
        return [name for name in names if name and name not in used and names.count(name) == 1]

    def read_labels(self, column: str) -> Factor:
        """Any column of the table, as the labels of these rows."""
        assert self.table is not None
        factor = self.table.read_labels(column)
        return factor if self.table_rows is None else _select_factor(factor, self.table_rows)

    def require_exact_counts(self, purpose: str) -> None:
        """Raise `InputError` at a censored count, which `purpose` cannot use."""
        if self.table is not None and self.has_censored_counts:
            reason = f"{purpose} needs exact counts. `fit` and `decide` accept censored ones"
            self.table.reject_rows(self.rows.is_censored, list(self.columns.values())[1], reason)

    def find_group(self, label: object) -> int:
        """The index of the group with this label."""
        if str(label) not in self.labels:
            raise InputError.unknown("group", label, self.labels)
        return self.labels.index(str(label))

    def aggregate_by(self, *roles: str) -> Aggregation:
        """Aggregate the rows within each combination of the roles' labels."""
        factors = [self.factors[role] for role in roles]
        shape = [len(factor.labels) for factor in factors]
        keys = np.ravel_multi_index([factor.index for factor in factors], shape)
        cells, cell_index = np.unique(keys, return_inverse=True)
        indices = dict(zip(roles, np.unravel_index(cells, shape), strict=True))
        return Aggregation(self.rows.aggregate(cell_index), indices)

    def split_by(self, role: str) -> Iterator[tuple[str, Self]]:
        """Yield each label of `role` with the dataset of its rows."""
        labels, index = self.factors[role]
        order = np.argsort(index, kind="stable")
        parts = np.split(order, np.bincount(index).cumsum()[:-1])
        remainder = self.drop_roles(role)
        return zip(labels, map(remainder.select_rows, parts), strict=True)

    def select_rows(self, index: Ints) -> Self:
        """The dataset of these rows. Labels that no longer occur are dropped."""
        return replace(
            self,
            rows=self.rows.take(index),
            factors={role: _select_factor(factor, index) for role, factor in self.factors.items()},
            covariates=tuple(each._replace(values=each.values[index]) for each in self.covariates),
            spend=None if self.spend is None else self.spend[index],
            table_rows=index if self.table_rows is None else self.table_rows[index],
            adjustment=None,
        )

    def drop_roles(self, *roles: str) -> Self:
        """The same rows without any of `region`, `covariates`, `period` and `test`."""
        roles += REGION_ROLES if "region" in roles else ()
        return replace(
            self,
            factors={role: factor for role, factor in self.factors.items() if role not in roles},
            covariates=() if "covariates" in roles else self.covariates,
            columns={role: name for role, name in self.columns.items() if role not in roles},
        )

    def drop_structure(self) -> Self:
        """The dataset of exchangeable groups. Measurements become estimates at their pooled sd."""
        data = self.drop_roles(*self.structure) if self.structure else self
        if data.rows.has_known_noise:
            return data
        return replace(data, rows=Estimates(data.rows.outcome, data.rows.design))

    def describe_source(self) -> str:
        """Say which columns were used and what was done to the rows."""
        return describe_columns(self.columns, self.notes)


def _select_factor(factor: Factor, rows: Ints) -> Factor:
    used, index = np.unique(factor.index[rows], return_inverse=True)
    return Factor([factor.labels[label] for label in used.tolist()], index)


def describe_columns(columns: Mapping[str, str], notes: Sequence[str]) -> str:
    """Say which column played each role, followed by `notes`."""
    roles = [f"'{escape_text(name)}' as {role}" for role, name in columns.items()]
    return " ".join([f"Columns used: {format_list(roles)}."] * bool(roles) + list(notes))
