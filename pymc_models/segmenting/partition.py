"""Assign visitors to segments, either by the values of named columns or by discovery."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import format_count, format_list
from checks.errors import InputError
from pymc_models.claims import ClaimLevel
from pymc_models.decisions.utility import Utility
from pymc_models.segmenting.covariates import (
    MISSING_LABEL,
    detect_imbalance,
    encode_covariates,
    fit_encoders,
)
from pymc_models.segmenting.discovery import DiscoveredSegments, discover_segments
from pymc_models.segmenting.forest_fit import ForestConvergence, fit_forest
from pymc_models.segmenting.visitors import VisitorTable
from pymc_models.tables.cells import Factor
from pymc_models.tables.table import Table

MAX_SEGMENT_COUNT = 1000
MAX_DEPTH = 3


@dataclass(frozen=True)
class DiscoveryOptions:
    """The `holdout` and `depth` arguments of `segments`."""

    holdout: float
    depth: int

    def __post_init__(self) -> None:
        if not (self.holdout == 0 or 0.1 <= self.holdout <= 0.9):
            raise InputError(f"holdout must be 0 or a share from 0.1 to 0.9, not {self.holdout}.")
        if self.depth not in range(1, MAX_DEPTH + 1):
            raise InputError(f"depth must be an integer from 1 to {MAX_DEPTH}, not {self.depth}.")


class DiscoveryRun(NamedTuple):
    """The options and outputs of one search for segments."""

    options: DiscoveryOptions
    segments: DiscoveredSegments
    convergence: ForestConvergence


@dataclass(frozen=True, eq=False)
class Partition:
    """Each visitor's segment, and how the segments were selected."""

    columns: Sequence[str]
    labels: list[str]
    index: Ints
    shares: Floats
    """Each segment's share of all visitors."""
    estimation_mask: Bools
    """The rows from which the segments' effects are estimated."""
    claim: ClaimLevel
    imbalanced_columns: Sequence[str]
    """The columns whose distribution depends on the arm."""
    notes: Sequence[str] = ()
    discovery: DiscoveryRun | None = None


def partition_by_columns(table: Table, visitors: VisitorTable, columns: list[str]) -> Partition:
    labels, index = read_named_segments(table, columns)
    is_imbalanced = detect_imbalance(index[None], visitors.arm_index, visitors.weights).any()
    return Partition(
        columns,
        labels,
        index,
        np.bincount(index, visitors.weights) / len(visitors),
        estimation_mask=np.ones(len(index), bool),
        claim=ClaimLevel.EXPLORATORY,  # only a saved plan shows that columns were prespecified
        imbalanced_columns=columns if is_imbalanced else [],
    )


def partition_by_forest(
    table: Table,
    visitors: VisitorTable,
    columns: list[str],
    utility: Utility,
    options: DiscoveryOptions,
    seed: int,
    progress: bool,
) -> Partition:
    """Discover segments on the training rows, reserving the held-out rows for estimation."""
    rng = np.random.default_rng(seed)
    encoders, notes = fit_encoders(table, columns)
    codes = encode_covariates(encoders, table)
    held_out = _sample_holdout(visitors, options.holdout, rng)
    training = visitors.select_rows(~held_out)
    forest = fit_forest(training, encoders, codes[:, ~held_out], rng, progress)
    segments = discover_segments(forest, utility, options.depth, rng)
    is_split, names = len(segments.definitions) > 1, [encoder.name for encoder in encoders]
    index = segments.assign_rows(table)
    imbalanced = np.flatnonzero(detect_imbalance(codes, visitors.arm_index))
    claim = ClaimLevel.earned(chosen_blind=bool(options.holdout) or not is_split)
    return Partition(
        names,
        [str(definition) for definition in segments.definitions],
        index,
        np.bincount(index) / len(index),
        estimation_mask=held_out if options.holdout and is_split else np.ones_like(held_out),
        claim=ClaimLevel.EXPLORATORY if len(imbalanced) else claim,
        imbalanced_columns=[names[i] for i in imbalanced],
        notes=notes,
        discovery=DiscoveryRun(options, segments, forest.convergence),
    )


def read_named_segments(table: Table, columns: Sequence[str]) -> Factor:
    """Cross `columns`. One column keeps its labels; several give labels like 'a = 1 and b = 2'."""
    conditions: list[list[str]] = [[]]
    index = np.zeros(len(table), np.int64)
    for column in columns:
        values, value_index = _read_sorted_labels(table, column)
        pairs, index = np.unique(index * len(values) + value_index, return_inverse=True)
        if len(pairs) > MAX_SEGMENT_COUNT:
            raise InputError(
                f"Splitting by {format_list([repr(name) for name in columns])} makes at least "
                f"{format_count(len(pairs), 'segment')}, and the limit is {MAX_SEGMENT_COUNT:,}. "
                "Bin the values, or give the columns as covariates."
            )
        prefix = f"{column} = " if len(columns) > 1 else ""
        conditions = [
            [*conditions[i], prefix + (values[j] or f"({MISSING_LABEL})")]
            for i, j in zip(*np.divmod(pairs, len(values)), strict=True)
        ]
    return Factor([" and ".join(parts) for parts in conditions], index)


def _read_sorted_labels(table: Table, column: str) -> Factor:
    labels, index = table.read_labels(column)
    order = sorted(range(len(labels)), key=lambda i: _get_natural_sort_key(labels[i]))
    return Factor([labels[i] for i in order], np.argsort(order)[index])


def _get_natural_sort_key(label: str) -> tuple[float, str, str]:
    """Numbers by value; then text, with 'week 9' before 'week 10'; then the missing label."""
    if re.fullmatch(r"-?\d*\.?\d+", label):
        return float(label), "", label
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold())
    return sys.float_info.max if label else math.inf, padded, label


def _sample_holdout(visitors: VisitorTable, share: float, rng: np.random.Generator) -> Bools:
    """A random mask of `share` of the rows, stratified by arm."""
    held_out = np.zeros(len(visitors), bool)
    for arm_index in range(len(visitors.arms)):
        rows = rng.permutation(np.flatnonzero(visitors.arm_index == arm_index))
        held_out[rows[: int(share * len(rows))]] = True
    return held_out
