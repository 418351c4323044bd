"""Conversion of a table of past tests to lifts, on the link scale of a sceptical prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import escape_text, format_count
from checks.errors import InputError
from pymc_models.data.columns import SYNONYMS, ColumnSpec, find_control, validate_distinct_columns
from pymc_models.data.dataset import Aggregation, Dataset
from pymc_models.data.reading import read_dataset
from pymc_models.families.base import Family
from pymc_models.families.normal import Estimates
from pymc_models.families.registry import get_family
from pymc_models.tables.table import Table

MAX_PAIR_COUNT = 10_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Lifts:
    """Measured lifts, and the test that each came from."""

    measured: Estimates
    test_index: Ints
    weight: Floats
    """Pairs that share an arm are dependent, so the weights of k arms sum to at most k - 1."""
    family: type[Family]
    """The family of the arms' outcomes, which determines the link scale."""
    has_control: bool
    """Whether each lift is measured from a control, so that its sign is meaningful."""
    counts: tuple[Family, Family] | None = None
    """The two arms of each lift, if their outcomes are counts."""
    table: Table
    columns: Mapping[str, str]
    """The column for each role."""
    notes: tuple[str, ...]

    @property
    def test_count(self) -> int:
        return len(np.unique(self.test_index))


def read_lifts(
    table: Table, spec: ColumnSpec, *, control: str | None, lift: str | None, family: str | None
) -> Lifts:
    """Read one row per arm or, if the table has a `lift` column, one row per lift."""
    names_arm_columns = bool(spec.family_columns.keys() - {"se"})
    if lift is None and not names_arm_columns and table.find_optional_column("lift"):
        se = spec.family_columns.get("se")
        if table.find_optional_column("se", se, Estimates.synonyms["se"]):
            lift = table.find_column("lift")
    if lift:
        if spec.label or control or names_arm_columns:
            raise InputError("With lift, give only se and test: omit arm, control and the counts.")
        return _read_lift_rows(table, spec, lift, get_family(family or "estimates"))
    if family is not None:
        raise InputError(f"family={family!r} applies only to a column of lifts. Omit it for arms.")
    return _read_arm_rows(table, spec, control)


def estimate_lifts(first: Family, second: Family) -> Estimates:
    """The lift of each arm of `second` over that of `first`, or NaN for an uninformative pair."""
    link, arms = first.conjugate.link, (first, second)
    with np.errstate(all="ignore"):
        pooled = sum(arm.size * arm.observed for arm in arms) / (first.size + second.size)
        # For a canonical link, the inverse link's derivative is the variance of one observation.
        variance = np.exp(link.compute_log_jacobian(link.apply_link(pooled)))
        null_se = np.sqrt((1 / first.size + 1 / second.size) / variance)
        z_score = (second.observed - first.observed) / (variance * null_se)
        # Shrinking both arms slightly towards `pooled` keeps the lift finite for a zero count.
        data_weight = 1 / (1 + null_se**2 / 4 * first.is_additive)
        start, end = (link.apply_link(pooled + data_weight * (a.observed - pooled)) for a in arms)
        lift = (end - start) / data_weight
        # This standard error reproduces the score test's z, which is finite for a zero count.
        return Estimates(lift, np.where(np.abs(z_score) > 1e-3, lift / z_score, null_se))


def _read_lift_rows(table: Table, spec: ColumnSpec, lift: str, family: type[Family]) -> Lifts:
    columns = {
        "lift": table.find_column("lift", lift),
        "se": table.find_column("se", spec.family_columns.get("se"), Estimates.synonyms["se"]),
    }
    validate_distinct_columns(list(columns.items()))
    measured = Estimates.read(table, *columns.values())
    test_index = np.arange(len(measured))
    if column := table.find_optional_column("test", spec.test, SYNONYMS["test"]):
        test_index, columns = table.read_factor(column).index, {"test": column} | columns
    return Lifts(
        measured=measured,
        test_index=test_index,
        weight=2 / (np.bincount(test_index)[test_index] + 1),
        family=family,
        has_control=True,
        table=table,
        columns=columns,
        notes=table.notes,
    )


def _read_arm_rows(table: Table, spec: ColumnSpec, control: str | None) -> Lifts:
    test_column = table.find_column("test", spec.test, SYNONYMS["test"])
    dataset = read_dataset(table, replace(spec, test=test_column))
    dataset.require_exact_counts("learning a prior from past tests")
    return compute_pairwise_lifts(dataset, dataset.aggregate_by("test", "group"), control)


def compute_pairwise_lifts(dataset: Dataset, cells: Aggregation, control: str | None) -> Lifts:
    """The lifts over `control` in each test, or else between all pairs of its arms.

    `cells` are the totals of `dataset` by test and arm.
    """
    (arms, indices), table = cells, dataset.table
    assert table is not None
    first, second = _list_pairs(indices["test"])
    if control is not None:
        is_control = indices["group"] == find_control(dataset.labels, control)
        first, second = np.where(is_control[second], [second, first], [first, second])
        first, second = first[is_control[first]], second[is_control[first]]
    measured = estimate_lifts(arms.take(first), arms.take(second))
    is_informative = np.isfinite(measured.estimate) & np.isfinite(measured.se)
    first, second = first[is_informative], second[is_informative]
    test_index = indices["test"][first]

    notes = dataset.notes
    if dropped_count := len(dataset.factors["test"].labels) - len(np.unique(test_index)):
        required = "two arms" if control is None else f"'{escape_text(control)}' and another arm"
        dropped = format_count(dropped_count, "test")
        notes += (f"Left out for want of {required} with outcomes to compare: {dropped}.",)
    return Lifts(
        measured=measured.take(is_informative),
        test_index=test_index,
        weight=2 / np.bincount(indices["test"])[test_index],
        family=type(arms.imputed),
        has_control=control is not None,
        counts=(arms.take(first), arms.take(second)) if arms.is_additive else None,
        table=table,
        columns={"test": dataset.columns["test"], **dataset.columns},
        notes=notes,
    )


def _list_pairs(test_index: Ints) -> tuple[Ints, Ints]:
    """The indices of every pair of arms in one test. `test_index` must be sorted."""
    arm_index = np.arange(len(test_index))
    partner_counts = np.searchsorted(test_index, test_index, side="right") - arm_index - 1
    if partner_counts.sum() > MAX_PAIR_COUNT:
        raise InputError(
            f"{partner_counts.sum():,} pairs of arms is past the limit of {MAX_PAIR_COUNT:,}. "
            "Check the test and arm columns."
        )
    first = np.repeat(arm_index, partner_counts)
    block_starts = np.repeat(partner_counts.cumsum() - partner_counts, partner_counts)
    return first, first + 1 + np.arange(len(first)) - block_starts
