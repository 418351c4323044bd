"""Covariate columns as numeric terms: numbers, logarithms and categories."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats, Ints
from checks.errors import InputError
from pymc_models.tables.cells import Factor, format_cell
from pymc_models.tables.number_parsing import MISSING
from pymc_models.tables.table import Table

MAX_TERM_COUNT = 100
_MISSING_MESSAGE = "a covariate is missing. Fill it in, or delete the row"


class Covariate(NamedTuple):
    name: str
    """As the user gave it, such as `log(floor_space)`."""
    terms: list[str]
    """One name for a number or a binary category, and one a label for any other category."""
    values: Floats
    """Shape (row_count, term_count), in the table's units."""
    labels: Sequence[str] = ()
    """Those of a category; none for a number."""
    is_log: bool = False

    def varies_within(self, group_index: Ints) -> bool:
        """Whether two rows of one group differ in this covariate."""
        first_values = self.values[find_first_rows(group_index)]
        return any(
            (self.values[rows] != first_values[group_index[rows]]).any()
            for rows in (np.s_[:1000], np.s_[1000:])  # the first rows usually settle it
        )

    def encode_value(self, value: object) -> Floats:
        """The terms of a row whose cell holds `value`."""
        if self.labels:
            if format_cell(value) not in self.labels:
                raise InputError.unknown(f"label of {self.name!r}", value, self.labels)
            indicators = np.eye(len(self.labels))[self.labels.index(format_cell(value))]
            return np.asarray(indicators[-len(self.terms) :])
        lowest = 0 if self.is_log else -np.inf
        if not isinstance(value, Real) or not lowest < float(value) < np.inf:
            kind = "a positive" if self.is_log else "a finite"
            raise InputError(f"The covariate {self.name!r} must be {kind} number, not {value!r}.")
        return np.array([np.log(float(value)) if self.is_log else float(value)])


def find_first_rows(index: Ints) -> Ints:
    """The first row with each value of `index`, in which every value up to the largest occurs."""
    first_rows = np.zeros(index.max() + 1, np.int64)
    first_rows[index[::-1]] = np.arange(len(index) - 1, -1, -1)
    return first_rows


def read_covariates(
    table: Table, names: Sequence[str], group_index: Ints, size_column: str | None, sizes: Floats
) -> tuple[Covariate, ...]:
    """Read each named column, or the logarithm of one that is written `log(column)`.

    `size_column` holds the rows' `sizes`. As a covariate it is the log of each group's total,
    since sizes span orders of magnitude and belong to the whole group.
    """
    covariates = []
    for name in names:
        column = find_covariate_column(table, name)
        if column == size_column:
            totals = np.bincount(group_index, sizes)
            values = np.log(totals.clip(totals[totals > 0].min()))[group_index, None]
            covariate = Covariate(name, [f"log({column})"], values, is_log=True)
        else:
            covariate = _read_covariate(table, name, column)
        if (np.ptp(covariate.values, axis=0) <= 1e-12 * np.abs(covariate.values[0])).all():
            reason = "the covariate is the same in every row, so it explains nothing. Leave it out"
            table.reject_rows(np.ones(len(table), bool), column, reason)
        covariates.append(covariate)
    if (term_count := sum(len(covariate.terms) for covariate in covariates)) > MAX_TERM_COUNT:
        raise InputError(
            f"The covariates make {term_count:,} terms, past the limit of {MAX_TERM_COUNT}."
        )
    return tuple(covariates)


def find_covariate_column(table: Table, name: str) -> str:
    """The column behind the covariate `name`."""
    match = name not in table.names and re.fullmatch(r"log\((.+)\)", name)
    return table.find_column("covariate", match[1] if match else name)


def _read_covariate(table: Table, name: str, column: str) -> Covariate:
    if name not in table.names and name.startswith("log("):
        numbers = table.read_numbers(column)
        table.reject_rows(numbers <= 0, column, "only a number above zero has a log")
        return Covariate(name, [f"log({column})"], np.log(numbers)[:, None], is_log=True)

    values = table.read_covariate(column)
    if not isinstance(values, Factor):
        table.reject_rows(np.isnan(values), column, _MISSING_MESSAGE)
        return Covariate(name, [column], values[:, None])

    labels, index = values
    is_missing = np.isin(np.char.lower(labels), list(MISSING))
    table.reject_rows(is_missing[index], column, _MISSING_MESSAGE)
    is_numeric = np.array([bool(re.fullmatch(r"[-+]?[\d.,]+", label)) for label in labels])
    if is_numeric.sum() > max(2, len(labels) / 2):
        reason = "the other rows hold numbers, so give a number"
        table.reject_rows(~is_numeric[index], column, reason)
    if len(labels) > MAX_TERM_COUNT:
        raise InputError(
            f"Column {column!r} has {len(labels):,} labels, and a covariate may have "
            f"{MAX_TERM_COUNT}. If it partitions the groups, give it as the region."
        )
    if len(labels) == 2:
        term = f"{column}: {labels[1]} against {labels[0]}"
        return Covariate(name, [term], index[:, None].astype(float), labels)
    terms = [f"{column}: {label} against the average" for label in labels]
    return Covariate(name, terms, np.eye(len(labels))[index], labels)
