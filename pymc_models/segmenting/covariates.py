"""Encode covariates as small integer codes that trees can split on, and format sets of codes."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import escape_text, format_list
from checks.errors import InputError
from pymc_models.tables.cells import Factor
from pymc_models.tables.number_parsing import BOOLEAN_WORDS
from pymc_models.tables.table import Table

MAX_BIN_COUNT = 100
MAX_LABEL_COUNT = 50
MAX_COVARIATE_COUNT = 100
MIN_ROWS_PER_LABEL = 5
MISSING_LABEL = "missing"
IMBALANCE_P_VALUE = 0.001
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")


@dataclass(frozen=True, eq=False)
class CovariateEncoder(ABC):
    """The encoding of one column, fitted to that column alone and never to the outcome."""

    name: str

    @property
    @abstractmethod
    def code_count(self) -> int: ...

    @abstractmethod
    def encode(self, table: Table) -> Ints:
        """Each row's code."""

    @abstractmethod
    def build_features(self, codes: Ints) -> Floats:
        """The matrix that the forest splits on, shape (row_count, feature_count)."""

    @abstractmethod
    def format_condition(self, allowed: Bools) -> str:
        """The condition that a mask over codes stands for, such as 'age >= 30'."""


@dataclass(frozen=True, eq=False)
class NumericEncoder(CovariateEncoder):
    """Bins numbers at round values near their percentiles. Code 0 is a missing value."""

    edges: Floats
    """Inclusive lower bound of each bin."""
    has_missing: bool
    is_discrete: bool
    """Whether each bin holds one distinct value."""

    @property
    def code_count(self) -> int:
        return len(self.edges) + 1

    def encode(self, table: Table) -> Ints:
        values = self._read_values(table)
        codes = np.searchsorted(self.edges, values, side="right").clip(1)
        return np.where(np.isnan(values), 0, codes)

    def build_features(self, codes: Ints) -> Floats:
        return np.column_stack([codes, codes == 0] if self.has_missing else [codes]).astype(float)

    def format_condition(self, allowed: Bools) -> str:
        bins = np.flatnonzero(allowed[1:])
        if not bins.size:
            return f"{self.name} is {MISSING_LABEL}"
        start, stop = bins[0], bins[-1] + 1
        edges = [self._format_edge(edge) for edge in self.edges]
        if stop - start == len(edges):
            return f"{self.name} is not {MISSING_LABEL}"
        if self.is_discrete and stop - start == 1:
            condition = f"{self.name} = {edges[start]}"
        elif stop == len(edges):
            condition = f"{self.name} >= {edges[start]}"
        else:
            condition = f"{edges[start]} <= " * bool(start) + f"{self.name} < {edges[stop]}"
        return f"({condition} or {MISSING_LABEL})" if self.has_missing and allowed[0] else condition

    def _read_values(self, table: Table) -> Floats:
        return table.read_numbers(self.name, missing_ok=True)

    def _format_edge(self, edge: float) -> str:
        return np.format_float_positional(edge, trim="-")


class DateEncoder(NumericEncoder):
    """Bins ISO dates as days since 1970-01-01."""

    def _read_values(self, table: Table) -> Floats:
        return _read_epoch_days(table, self.name)

    def _format_edge(self, edge: float) -> str:
        return str(np.datetime64(math.ceil(edge), "D"))


@dataclass(frozen=True, eq=False)
class CategoricalEncoder(CovariateEncoder):
    """One code per label, with "" for a missing one. The last code is for rare or new labels."""

    labels: list[str]

    @property
    def code_count(self) -> int:
        return len(self.labels) + 1

    def encode(self, table: Table) -> Ints:
        labels, index = table.read_labels(self.name)
        exact = {label: code for code, label in enumerate(self.labels)}
        normalized = {_normalize_label(label): code for label, code in exact.items()}
        codes = [
            exact.get(label, normalized.get(_normalize_label(label), len(exact)))
            for label in labels
        ]
        return np.array(codes)[index]

    def build_features(self, codes: Ints) -> Floats:
        return np.eye(self.code_count)[codes, :-1]

    def format_condition(self, allowed: Bools) -> str:
        is_negated = bool(allowed[-1])  # negation avoids listing the rare labels
        codes = np.flatnonzero(allowed[:-1] != is_negated)
        labels = [self.labels[code] or MISSING_LABEL for code in codes]
        if is_negated and len(labels) > 1:
            return f"{self.name} is neither {format_list(labels, 'nor', MAX_LABEL_COUNT)}"
        return f"{self.name} is {'not ' * is_negated}{format_list(labels, 'or', MAX_LABEL_COUNT)}"


def fit_encoders(table: Table, names: Sequence[str]) -> tuple[list[CovariateEncoder], list[str]]:
    """An encoder for each non-constant column, and notes on dropped or truncated columns."""
    if len(names) > MAX_COVARIATE_COUNT:
        raise InputError(f"Give at most {MAX_COVARIATE_COUNT} covariates, not {len(names):,}.")
    encoders = [_fit_encoder(table, name) for name in names]
    usable = [encoder for encoder in encoders if np.ptp(encoder.encode(table))]
    dropped = format_list([repr(encoder.name) for encoder in encoders if encoder not in usable])
    reason = f"one value throughout, or no label shared by {MIN_ROWS_PER_LABEL} rows"
    if not usable:
        raise InputError(f"No covariate varies usably: {dropped} ({reason}). Name other columns.")
    notes = [f"Left out, with {reason}: {dropped}."] if dropped else []
    for name in [encoder.name for encoder in usable if isinstance(encoder, CategoricalEncoder)]:
        if len(labels := table.read_labels(name).labels) > MAX_LABEL_COUNT:
            example = max(labels, key=lambda label: sum(not c.isdigit() for c in label))
            notes.append(
                f"Column '{escape_text(name)}' holds text such as '{escape_text(example[:30])}', "
                f"so it has no order, and at most {MAX_LABEL_COUNT} of its {len(labels):,} labels "
                "are told apart."
            )
    return usable, notes


def encode_covariates(encoders: Sequence[CovariateEncoder], table: Table) -> Ints:
    """The codes, shape (covariate_count, row_count)."""
    return np.array([encoder.encode(table) for encoder in encoders])


def detect_imbalance(codes: Ints, arm_index: Ints, weights: Ints | None = None) -> Bools:
    """Which covariates depend on the arm, by Bonferroni-corrected chi-squared tests."""
    p_values, arm_sizes = [], np.bincount(arm_index, weights)
    arm_count, bin_count = len(arm_sizes), np.clip(arm_sizes.min() // 50, 2, 40)
    for row in codes:
        cells = np.bincount(row * arm_count + arm_index, weights, (row.max() + 1) * arm_count)
        counts = cells.reshape(-1, arm_count)
        counts = counts[counts.sum(axis=1) > 0]
        # Adjacent codes are merged so that expected counts suit the chi-squared approximation.
        midranks = (counts.sum(axis=1).cumsum() - counts.sum(axis=1) / 2) / arm_sizes.sum()
        counts = np.add.reduceat(counts, np.unique(midranks * bin_count // 1, return_index=True)[1])
        expected = np.outer(counts.sum(axis=1), arm_sizes) / arm_sizes.sum()
        dof = max(len(counts) - 1, 1) * (arm_count - 1)
        p_values.append(special.chdtrc(dof, ((counts - expected) ** 2 / expected).sum()))
    return np.array(p_values) < IMBALANCE_P_VALUE / len(codes)


def _fit_encoder(table: Table, name: str) -> CovariateEncoder:
    column = table.read_covariate(name)
    if not isinstance(column, Factor):
        return _fit_bins(NumericEncoder, name, column)
    if all(map(_ISO_DATE.fullmatch, filter(None, column.labels))):
        return _fit_bins(DateEncoder, name, _read_epoch_days(table, name))
    sizes = np.bincount(column.index)
    frequent = [i for i in np.argsort(-sizes)[:MAX_LABEL_COUNT] if sizes[i] >= MIN_ROWS_PER_LABEL]
    return CategoricalEncoder(name, sorted(column.labels[i] for i in frequent))


def _fit_bins(encoder_type: type[NumericEncoder], name: str, column: Floats) -> NumericEncoder:
    values = np.sort(column[~np.isnan(column)])
    has_missing, distinct = len(values) < len(column), np.unique(values)
    if len(distinct) <= MAX_BIN_COUNT:
        return encoder_type(name, distinct, has_missing, is_discrete=True)
    # Each edge is the shortest decimal within one percentile, so a condition reads 30, not 29.73.
    percentiles = values[np.linspace(0, len(values) - 1, MAX_BIN_COUNT).astype(int)]
    edges = [values[0], *map(_find_shortest_decimal, percentiles[:-1], percentiles[1:])]
    return encoder_type(name, np.unique(edges), has_missing, is_discrete=False)


def _read_epoch_days(table: Table, name: str) -> Floats:
    labels, index = table.read_labels(name)
    days = np.full(len(labels), np.nan)
    for i, label in enumerate(labels):
        try:
            days[i] = (date.fromisoformat(label[:10]) - date(1970, 1, 1)).days if label else np.nan
        except ValueError:
            table.reject_rows(index == i, name, "give a date as year-month-day, like 2026-03-31")
    return days[index]


def _normalize_label(label: str) -> object:
    """A key that is equal for 'Phone' and 'phone', and for 'yes', 'TRUE' and '1'."""
    return {"0": 0.0, "1": 1.0, **BOOLEAN_WORDS}.get(label.casefold(), label.casefold())


def _find_shortest_decimal(low: float, high: float) -> float:
    """The number in (low, high] with the fewest significant digits."""
    if low < 0 <= high:
        return 0.0
    candidates = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 16))
    return next((value for value in candidates if low < value <= high), high)
