"""Vet a built-in prior before there is any data, and save it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from checks import storage
from checks.errors import InputError
from checks.gate.policy import POLICY, Policy
from pymc_models.data.columns import ColumnSpec, list_family_roles
from pymc_models.data.dataset import Dataset
from pymc_models.data.reading import DesignLike, read_design_only
from pymc_models.distributions import Gamma
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.registry import get_family, list_families
from pymc_models.gate.evaluation import PriorSource, evaluate_prior, read_prior
from pymc_models.gate.history import (
    HistoryLike,
    compute_totals,
    read_history,
    read_history_columns,
    subsample_history,
)
from pymc_models.gate.models import PriorOptions, evaluate_model
from pymc_models.gate.results import Vetting
from pymc_models.gate.saved import SavedHistory, SavedPrior, parse_rule, write_prior
from pymc_models.priors.types import Complete, Fixed, Pooled, PooledGamma, Prior, Sceptical
from pymc_models.tables.cells import format_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_COLUMNS = ColumnSpec()


def vet(
    prior: PriorSource,
    *,
    plausible: Sequence[float] | None = None,
    history: HistoryLike | None = None,
    columns: Mapping[str, str] | None = None,
    trials: float | str | None = None,
    exposure: float | str | None = None,
    se: float | str | None = None,
    family: str | None = None,
    override: str | None = None,
    save: storage.PathLike | None = None,
    rule: Mapping[str, Any] | None = None,
    policy: Policy = POLICY,
    seed: int = 0,
    design: DesignLike | None = None,
    group: str | None = None,
    outcome: str | None = None,
    revenue: str | None = None,
    measurement: str | None = None,
    region: Sequence[str] | str | None = None,
    covariates: Sequence[str] | str | None = None,
    period: str | None = None,
    arm: str | None = None,
    control: str | None = None,
    effect: str | None = None,
    sheet: str | None = None,
    **outcome_columns: str | None,
) -> Vetting:
    """Judge a prior against what you held before the data. A rejection is returned, not raised.

    Args:
        prior: A prior, text such as `"beta(12,88)"`, or a saved prior's file.
        plausible: The range in which a group's long-run rate would not surprise you.
        history: A table of past groups, as `fit` reads.
        columns: Its columns by role, if their names are unusual: `{"successes": "yes"}`.
        trials: Also show what a group with this many trials would look like. With `design`, the
            column of trials.
        exposure: The same, for events over exposure.
        se: The same, for estimates with standard errors.
        family: 'rates', 'events' or 'estimates', if nothing else shows which is meant.
        override: Why a rejected prior should be saved and used all the same.
        save: A new .json file in which to fix the prior, for `fit` and `decide` to read.
        rule: Settings of `decide` to fix with it, such as `{"threshold": 0.001}`.
        policy: The gate's thresholds.
        seed: For the test against history, and for the table of predictions.
        design: The table that `fit` will read, to vet its whole model. Its outcomes are never
            read, and their column may be blank or absent.
        group: The design's column of labels.
        outcome: Its column of 0 or 1, when a row is one trial.
        revenue: Its column of what each visitor spent, when a row is one visitor.
        measurement: Its column of values, when a row is one measurement.
        region: Its column that partitions the groups into regions.
        covariates: Its columns that describe each group or each row.
        period: Its column of months or other periods.
        arm: Its column of the two arms of each study, for a meta-analysis.
        control: The label of that analysis's control arm.
        effect: The scale of its effects, as in `fit`.
        sheet: The sheet to read, in a workbook with several.
        **outcome_columns: Its column for `successes`, `percent`, `proportion`, `events`,
            `estimate`, or `observed` and `expected`, which the history is also read by.
    """
    if rule and save is None:
        raise InputError("A decision rule is stored with the prior: give a file to save it to.")
    if save is not None and policy != POLICY:
        raise InputError("A saved prior is always judged by the default policy. Leave policy out.")
    for role in outcome_columns:
        if role not in list_family_roles():
            raise TypeError(f"vet() got an unexpected keyword argument {role!r}")
    sizes = {"trials": trials, "exposure": exposure, "se": se}
    given_sizes = {role: size for role, size in sizes.items() if size is not None}
    size_columns = {
        role: format_cell(size) for role, size in given_sizes.items() if design is not None
    }
    spec = ColumnSpec.from_keywords(
        group=group, outcome=outcome, revenue=revenue, measurement=measurement, region=region,
        covariates=covariates, period=period, by=None, arm=arm, control=control, effect=effect,
        sheet=sheet, **outcome_columns, **size_columns,
    )  # fmt: skip
    if history is not None and (columns or design is None):
        history = read_history_columns(history, columns)
    control = (rule or {}).get("control", control)
    options = PriorOptions(prior, plausible, history, override, control, seed, policy)
    if design is not None:
        vetting = _vet_design(read_design_only(design, spec), spec, family, options)
    elif spec != _NO_COLUMNS:
        raise InputError("Columns were named without a design. Give the table as design.")
    else:
        vetting = _vet_single_group(given_sizes, family, options)
    return vetting if save is None else _save_prior(vetting, options, rule or {}, save)


def plot_priors(
    priors: Sequence[PriorSource] | Mapping[str, PriorSource],
    *,
    plausible: Sequence[float] | None = None,
    history: HistoryLike | None = None,
    family: str | None = None,
) -> "Figure":
    """What each of several priors predicts against the same reference, with its verdict."""
    from checks.gate.plots import plot_judgements

    if isinstance(priors, str) or not priors:
        raise InputError('Give a list of priors, such as ["flat", "beta(12,88)"].')
    judgements = []
    past_groups = None if history is None else read_history_columns(history, None)
    named = priors.items() if isinstance(priors, Mapping) else [("", prior) for prior in priors]
    for name, prior in named:
        vetting = vet(prior, plausible=plausible, history=past_groups, family=family)
        if vetting.gate is None:
            raise InputError(f"{vetting.prior} cannot be judged. {' '.join(vetting.reasons)}")
        judgements.append(replace(vetting.gate.ranked[0], quantity=name or str(vetting.prior)))
    return plot_judgements(judgements)


def _vet_design(
    data: Dataset, spec: ColumnSpec, family: str | None, options: PriorOptions
) -> Vetting:
    """Vet the model that `fit` would build on `data`."""
    if options.history is not None:
        # The design's own `columns` lack the outcome, which the history has.
        columns = {**data.columns, **spec.value_columns, **spec.family_columns}
        options = replace(options, history=read_history(options.history, columns))
    gated = evaluate_model(data, options)
    found = type(gated.gate_result.data.imputed)
    if family is not None and get_family(family) is not found:
        raise InputError(
            f"family={family!r}, but the design holds {found.__name__.lower()}. Leave family out."
        )
    return Vetting.from_gate_result(gated.gate_result, gated.model)


def _vet_single_group(
    sizes: Mapping[str, float | str], family: str | None, options: PriorOptions
) -> Vetting:
    """Vet a prior with no design but, at most, the size of one group."""
    stated, record = read_prior(options.prior)
    history = None if options.history is None else read_history(options.history)
    name = family or (record.family if record else None)
    family_type = _infer_family(name, stated, history, sizes)
    result = evaluate_prior(
        stated, record, family_type.create_empty(), options.plausible, history, options.override,
        options.policy, options.seed, has_outcomes=False,
    )  # fmt: skip
    vetting = Vetting.from_gate_result(result)
    if sizes:  # added afterwards, so that one group's size does not scale a default
        return replace(vetting, data=_build_design(family_type, sizes))
    if family_type is not Rates and name is None and history is None:
        return replace(vetting, is_family_assumed=True)
    return vetting


def _save_prior(
    vetting: Vetting, options: PriorOptions, rule: Mapping[str, Any], path: storage.PathLike
) -> Vetting:
    """Save a prior that may be used, and return `vetting` with its record."""
    if vetting.gate and not vetting.passed:
        advice = (*vetting.gate.advice, "Nothing was saved.")
        return replace(vetting, gate=replace(vetting.gate, advice=advice))
    prior, references = vetting.prior, vetting.references
    if len(references.ranges) > 1 or len(references.histories) > 1:
        raise InputError("A saved prior holds one range and one history. Vet the prior's own text.")
    if prior.provenance.scaled_to in ("exposures", "standard_errors") and not references:
        prior = read_prior(options.prior)[0]  # unresolved, to take its scale from the later data
    record = SavedPrior(
        fixed_at=datetime.now(UTC).replace(microsecond=0),
        family=type(vetting.data.imputed).__name__.lower(),
        prior=prior.spec,
        source=prior.source,
        provenance=prior.provenance,
        plausible=next(iter(references.ranges), None),
        verdict=vetting.verdict,
        reasons=vetting.reasons,
        override=vetting.override,
        rule=parse_rule({**vetting.rule, **rule}),
        history=next(map(_serialize_history, references.histories), None),
    )
    return replace(vetting, record=write_prior(record, path))


def _infer_family(
    name: str | None, prior: Prior, history: Family | None, sizes: Mapping[str, float | str]
) -> type[Family]:
    if name is not None:
        return get_family(name)
    if history is not None and not isinstance(prior, Sceptical):
        return type(history.imputed)
    given: object = prior.distribution if isinstance(prior, Fixed | Complete) else None
    if isinstance(prior, Pooled | PooledGamma):
        given = prior.centre if isinstance(prior, Pooled) else Gamma(1.0, 1.0)
    by_size = (family for family in list_families() if sizes.keys() & family.synonyms.keys())
    by_prior = (family for family in list_families() if isinstance(given, family.conjugate))
    return next(by_size, None) or next(by_prior, Rates)


def _build_design(family: type[Family], sizes: Mapping[str, float | str]) -> Family:
    """One group of the given size, with no outcome yet."""
    role = list(family.synonyms)[1]
    if extra := sizes.keys() - {role}:
        raise InputError(f"A group of {family.__name__.lower()} has {role}, not {extra.pop()}.")
    if isinstance(sizes.get(role), str):
        raise InputError(
            f"{role}={sizes[role]!r} is not a number. To name a column, give a design."
        )
    return family.create_empty().resize(sizes[role])


def _serialize_history(history: Family) -> SavedHistory:
    columns = {name: values.tolist() for name, values in subsample_history(history).arrays.items()}
    return SavedHistory(columns, compute_totals(history))
