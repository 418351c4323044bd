"""Historical data, as a source of priors and as a reference to test priors against."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import format_count, format_list, format_percent
from checks.errors import InputError
from checks.gate.history import judge_against_history
from checks.gate.policy import Policy
from checks.gate.rule import TAIL
from checks.gate.verdict import Judgement
from pymc_models.data.columns import ColumnSpec, list_family_roles
from pymc_models.data.dataset import REGION_ROLES, Dataset
from pymc_models.data.reading import read_dataset
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.families.normal import Estimates
from pymc_models.inference.exact import solve_exactly
from pymc_models.priors.elicitation import build_from_mean, fit_quantiles
from pymc_models.priors.provenance import DataTotals, Provenance
from pymc_models.priors.types import Complete, Fixed, Hierarchical, Pooled, Prior, Sceptical
from pymc_models.tables.reading import TableLike, read_table
from pymc_models.tables.table import ColumnSelectionError

type HistoryLike = TableLike | Family

MAX_HISTORY_GROUP_COUNT = 1_000


def read_history(history: HistoryLike, columns: Mapping[str, str] | None = None) -> Family:
    """The past groups that have data. `columns` are tried first, by role, then the usual names."""
    return select_past_groups(read_past_dataset(history, columns or {}))


def read_past_dataset(history: HistoryLike, columns: Mapping[str, str], **options: str) -> Dataset:
    """Read a history by those of the data's `columns` that it has, without any structure.

    `options` are the `control` and `effect` of a meta-analysis.
    """
    if isinstance(history, Family):
        return Dataset.from_totals(history)
    table = read_table(history)
    roles = dict(columns)
    if "group" not in roles and "arm" in roles:  # the arms of a test are its groups
        roles["group"] = roles.pop("arm")
    ignored = (*REGION_ROLES, "covariates", "period", "test")
    named = {
        role: name for role, name in roles.items() if name in table.names and role not in ignored
    }
    return read_dataset(
        table, ColumnSpec.from_keywords(**named, **(options if "arm" in named else {}))
    )


def get_gate_totals(data: Dataset) -> Family:
    """Each group's total. The gate and saved priors treat means of measurements as estimates."""
    totals = data.raw_totals  # so that the same data are recognised in a history
    return totals if totals.has_known_noise else Estimates(totals.outcome, totals.design)


def select_past_groups(history: Dataset) -> Family:
    """The totals of the groups that have data, of which there must be one."""
    totals = get_gate_totals(history)
    if not totals.size.any():
        raise InputError("The history holds no data. Give a table with at least one trial.")
    return totals.take(totals.size > 0)


def read_history_columns(history: HistoryLike, columns: Mapping[str, Any] | None) -> Family:
    """The past groups, from exactly these columns, when there is no data to take the names from."""
    family_roles = list_family_roles()
    roles = ["group", "outcome", "revenue", "measurement", "sheet", *family_roles]
    for role in (columns or {}).keys() - roles:
        raise InputError.unknown("role", role, dict.fromkeys(roles))
    spec = ColumnSpec.from_keywords(**(columns or {}))
    try:
        return select_past_groups(read_dataset(history, spec))
    except ColumnSelectionError as error:
        raise InputError(
            f"{error} For a history to vet with, give them together: --columns group=town "
            "successes=yes trials=asked, or in Python the same as a dict."
        ) from None


def prior_from_history(history: HistoryLike, *, discount: float = 0.0, **columns: Any) -> Fixed:
    """The prior for a new group that past groups imply.

    It includes the uncertainty in their centre and spread, so a short history gives a wide prior.

    Args:
        history: A table of past groups, as `fit` reads.
        discount: The share of the prior's worth to give up because the history is old.
        columns: Which columns to read, as in `fit`: `successes="hits"`.
    """
    if not 0 <= discount < 1:
        raise InputError(f"discount={discount:g} is out of range. Give 0 <= discount < 1.")
    groups = read_history_columns(history, columns)
    lower, upper = (
        solve_exactly(Pooled().simplify(), groups)
        .new_group()
        .quantiles([TAIL, 1 - TAIL])[:, 0]
        .tolist()
    )
    fitted = fit_quantiles(groups.conjugate, (lower, upper), (TAIL, 1 - TAIL))
    discount_text = f", discounted by {format_percent(discount)}" if discount else ""
    group_count = format_count(len(groups), "group")
    return Fixed(
        build_from_mean(groups.conjugate, fitted.mean, fitted.worth * (1 - discount)),
        source=f"from a history of {group_count} {describe_totals(groups)}{discount_text}",
        provenance=Provenance("history", totals=compute_totals(groups)),
    )


def compute_totals(data: Family) -> DataTotals:
    """The totals that identify `data`, however its rows are ordered or grouped."""
    total = data.aggregate_all()
    return DataTotals.from_aggregate(
        total.outcome[0], total.design[0], is_additive=data.is_additive
    )


def describe_totals(data: Family) -> str:
    """The totals as display text, for the `source` of a prior estimated from `data`."""
    return f"with {data.aggregate_all().describe(0)} in all"


def is_same_data(history: Family, data: Family) -> bool:
    """Whether the totals are equal, or one data set is a subset with half the other's size."""
    if type(history.imputed) is not type(data.imputed) or not data.size.any():
        return False
    if compute_totals(history) == compute_totals(data):
        return True
    subset, superset = sorted([history, data], key=len)
    if subset.size.sum() < superset.size.sum() / 2:
        return False
    rows, superset_rows = (
        np.unique(d.outcome + 1j * d.design, return_counts=True) for d in (subset, superset)
    )
    index = np.searchsorted(superset_rows[0], rows[0]).clip(max=len(superset_rows[0]) - 1)
    # Small counts coincide by chance, so a subset counts only if most of its rows are distinct.
    is_distinct = len(rows[0]) > max(2, len(subset) / 2)
    return is_distinct and bool(
        np.all((superset_rows[0][index] == rows[0]) & (superset_rows[1][index] >= rows[1]))
    )


def subsample_history(history: Family) -> Family:
    """At most `MAX_HISTORY_GROUP_COUNT` groups, stratified by size, independent of outcomes."""
    if len(history) <= MAX_HISTORY_GROUP_COUNT:
        return history
    shuffled = np.random.default_rng(0).permutation(len(history))
    by_size = shuffled[np.argsort(history.size[shuffled], kind="stable")]
    return history.take(
        by_size[np.linspace(0, len(history) - 1, MAX_HISTORY_GROUP_COUNT).astype(int)]
    )


def judge_history(prior: Prior, history: Family, policy: Policy, seed: int) -> Judgement:
    """Test the level and spread of `history` against a prior with resolved defaults."""
    groups, rng = subsample_history(history), np.random.default_rng(seed)
    quantity = f"a past group's own {history.quantity}"
    sample_observed, sample_parameters = (
        partial(sample, prior, groups, rng=rng)
        for sample in (sample_prior_predictive, sample_group_parameters)
    )
    observed = groups.censor_values(groups.observed)
    return judge_against_history(
        quantity, observed, groups.size, sample_observed, sample_parameters, policy, rng
    )


def judge_spread_at_level(
    prior: Prior, history: Family, policy: Policy, seed: int
) -> list[Judgement]:
    """A rejection if a pooled prior has too little spread with its centre at the history's level.

    The noise of counts depends on their level, so an uncertain centre can mask this fault.
    """
    if not (isinstance(prior, Pooled) and history.is_additive and len(history) > 1):
        return []
    level = history.aggregate_all().update(history.defaults(None).flat).take(0)
    # It overlaps the unconditional test, so a fifth of the false-alarm rate adds little to that.
    strict = replace(policy, false_alarms=policy.false_alarms / 5)
    judgement = judge_history(replace(prior, centre=level), history, strict, seed)
    faults = tuple(
        fault
        for fault in judgement.faults
        if (fault.kind, fault.grade) == ("too little spread", "reject")
    )
    quantity = f"{judgement.quantity}, with the centre at the history's level,"
    return [replace(judgement, quantity=quantity, faults=faults)] if faults else []


def sample_prior_predictive(
    prior: Prior, design: Family, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Prior predictive observed values, shape (draw_count, group_count)."""
    return simulate_observed(design, sample_group_parameters(prior, design, draw_count, rng), rng)


def sample_group_parameters(
    prior: Prior, design: Family, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Prior draws of each group's parameter, shape (draw_count, group_count)."""
    shape = (draw_count, len(design))
    with np.errstate(all="ignore"):
        match prior:
            case Fixed(Conjugate() as population):
                values = population.draw(rng, shape)
            case Complete(Conjugate() as shared):
                values = np.broadcast_to(shared.draw(rng, (draw_count, 1)), shape)
            case Sceptical():
                values = prior.lift.draw(rng, shape)
            case Hierarchical():
                centre, spread = prior.draw(rng, draw_count)
                values = design.population(centre[:, None], spread[:, None]).draw(rng, shape)
            case _:
                raise InputError(f"The prior {prior} has no prior predictive distribution.")
    return np.asarray(values)


def simulate_observed(design: Family, values: Floats, rng: np.random.Generator) -> Floats:
    """Simulate each group's unpooled estimate, given its true parameter in `values`."""
    is_overflow = ~(np.abs(values) < 1e15 / design.size)  # overflows a count; noise is negligible
    observed = design.simulate(np.where(is_overflow, 0, values), rng).observed
    return design.censor_values(np.where(is_overflow, values, observed))


def require_same_family(history: Family, family: type[Family]) -> None:
    """Raise `InputError` unless `history` belongs to `family`."""
    if history.synonyms != family.synonyms:
        raise InputError(
            f"The history holds {format_list(list(history.arrays))}, but the prior is for "
            f"{format_list(list(family.synonyms))}. Give a history with those columns."
        )
