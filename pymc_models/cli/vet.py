"""`pymc-models vet`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

import checks
from checks.display.result import Result
from checks.errors import InputError
from checks.loading import is_model_reference, load_model
from pymc_models.cli.options import (
    MANY,
    ColumnName,
    ColumnNames,
    History,
    NestedColumns,
    Override,
    Plausible,
    Seed,
    Sheet,
)

_MODEL = Parameter(group=Group("For a PyMC model", sort_key=3))
_RECORD = Parameter(group=Group("On record", sort_key=2))
_PAIR = Parameter(metavar="LO HI", allow_leading_hyphen=True)
_SIZE = Parameter(metavar="N|COL")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DesignColumns:
    """The columns of a design, but for its sizes.

    Args:
        group: The design's column of labels.
        successes: The column of successes, which only a history needs to have.
        percent: The same, for percentages of the trials.
        proportion: The same, for values from 0 to 1.
        events: The same, for events over exposure.
        estimate: The same, for estimates with standard errors.
        observed: The same, for standardised ratios.
        expected: The column of the counts that were expected, for standardised ratios.
        outcome: The column of 0 or 1, when a row is one trial.
        revenue: The column of what each visitor spent, when a row is one visitor.
        measurement: The column of values, when a row is one measurement.
        region: The column that partitions the groups into regions. OUTER/INNER nests them.
        covariates: Columns that describe each group or each row. "log(COL)" takes the log.
        period: The column of months or other periods.
        arm: The column of the two arms of each study, for a meta-analysis. Give --control too.
        effect: Its scale: log-odds-ratio (the default), log-risk-ratio or difference.
    """

    group: ColumnName = None
    successes: ColumnName = None
    percent: ColumnName = None
    proportion: ColumnName = None
    events: ColumnName = None
    estimate: ColumnName = None
    observed: ColumnName = None
    expected: ColumnName = None
    outcome: ColumnName = None
    revenue: ColumnName = None
    measurement: ColumnName = None
    region: NestedColumns = None
    covariates: ColumnNames = None
    period: ColumnName = None
    arm: ColumnName = None
    effect: Annotated[ColumnName, Parameter(metavar="SCALE")] = None
    sheet: Sheet = None


_NO_COLUMNS = DesignColumns()


def vet(
    prior: str,
    /,
    *,
    plausible: Plausible = None,
    history: History = None,
    columns: Annotated[list[str] | None, MANY, Parameter(metavar="ROLE=COL...")] = None,
    trials: Annotated[float | str | None, _SIZE] = None,
    exposure: Annotated[float | str | None, _SIZE] = None,
    se: Annotated[float | str | None, _SIZE] = None,
    family: str | None = None,
    discount: float | None = None,
    seed: Seed = 0,
    design: Annotated[str | None, Parameter(metavar="FILE")] = None,
    design_columns: DesignColumns = _NO_COLUMNS,
    save: Annotated[str | None, _RECORD, Parameter(metavar="FILE")] = None,
    override: Annotated[Override, _RECORD] = None,
    threshold: Annotated[float | None, _RECORD] = None,
    looks: Annotated[list[int] | None, MANY, _RECORD] = None,
    rope: Annotated[tuple[float, float] | None, _PAIR, _RECORD] = None,
    relative_rope: Annotated[bool, _RECORD] = False,
    sustained_rounds: Annotated[int | None, _RECORD] = None,
    control: Annotated[str | None, _RECORD] = None,
    lower_is_better: Annotated[bool, _RECORD] = False,
    value: Annotated[list[float] | None, MANY, _RECORD] = None,
    cost: Annotated[list[float] | None, MANY, _RECORD] = None,
    var: Annotated[str | None, _MODEL] = None,
    stat: Annotated[str | None, _MODEL] = None,
    possible: Annotated[tuple[float, float] | None, _PAIR, _MODEL] = None,
    potentials: Annotated[list[str] | None, MANY, _MODEL, Parameter(metavar="NAME=ROLE...")] = None,
    repair: Annotated[bool, _MODEL] = False,
) -> Result:
    """Judge a prior against what you hold plausible, before there is any data.

    Example: `pymc-models vet "beta(12,88)" --plausible 0.03 0.23`

    Or: `pymc-models vet model.py:model --var height --plausible 140 200 --possible 0 inf`

    Args:
        prior: A prior such as pooled, flat, "beta(a,b)", "range(lo,hi)", "mean(m,worth)" or
            "quantiles(p10=x,p90=y)"; history, to build one from --history; a saved prior's file;
            or file.py:name for any PyMC model.
        columns: The history's columns, if their names are unusual: group=town successes=yes.
        trials: Also show what a group with this many trials would look like. With --design, the
            column of trials.
        exposure: The same, for events over exposure.
        se: The same, for estimates with standard errors.
        family: rates, events or estimates, if nothing else shows which is meant.
        discount: For the prior history: the share of its worth to give up for age.
        design: The table that fit will read, to vet its whole model. Its outcomes are never read,
            and their column may be blank or absent.
        save: Fix the prior in a new .json file, which fit and decide take as --prior.
        threshold: Save with it: the expected loss under which to stop.
        looks: Save with it: the trials an arm at which you will look.
        rope: Save with it: the differences too small to matter.
        relative_rope: Save with it: that the ROPE is a share of the control's rate.
        sustained_rounds: Save with it: at how many looks running the rule must hold.
        control: Save with it: the control arm.
        lower_is_better: Save with it: that the lowest rate wins.
        value: Save with it: what a success earns.
        cost: Save with it: what a trial costs.
        var: The variable to judge, or a formula such as "home - away". By default, the
            observed variable.
        stat: Judge this of each simulated data set: mean, median, min, max, sd, range or zeros.
        possible: The hard limits, such as 0 inf.
        potentials: The role, prior or likelihood, of a pm.Potential whose graph leaves it open.
        repair: Change as few priors as possible until the model passes, and print their lines.
    """
    settings: dict[str, object] = {
        "threshold": threshold,
        "looks": looks,
        "rope": rope,
        "control": None if design_columns.arm else control,
    }
    settings |= {"lower_is_better": lower_is_better or None, "value": value, "cost": cost}
    settings |= {"relative_rope": relative_rope or None, "sustained_rounds": sustained_rounds}
    rule = {name: setting for name, setting in settings.items() if setting is not None}
    if is_model_reference(prior):
        sizes = {"trials": trials, "exposure": exposure, "se": se, "family": family}
        others = {"history": history, "discount": discount, "save": save, "override": override}
        tables = {"columns": columns, "design": design} | asdict(design_columns)
        _reject_options(sizes | others | rule | tables, "a built-in prior")
        model = load_model(prior)
        pairs = (pair.rpartition("=") for pair in potentials or ())
        by_name: dict[str, Any] = {name or role: role for name, _, role in pairs}
        if not (plausible or possible or stat or repair):
            variables = [var] if var else []
            return checks.summarize_prior_predictive(
                model, *variables, potentials=by_name, seed=seed
            )
        return (checks.repair_priors if repair else checks.vet)(
            model,
            var=var,
            plausible=plausible,
            possible=possible,
            stat=stat,
            potentials=by_name,
            seed=seed,
        )

    from pymc_models.gate import api
    from pymc_models.gate.history import prior_from_history, read_history_columns

    model_options = {"var": var, "stat": stat, "possible": possible, "potentials": potentials}
    _reject_options(model_options | {"repair": repair or None}, "a model given as file.py:name")
    roles = {role: name for role, _, name in (pair.partition("=") for pair in columns or ())}
    if history is None:
        _reject_options({"columns": columns}, "a history")
    if design is None:
        _reject_options(asdict(design_columns), "a --design")
    history_prior, past = None, None
    if prior != "history":
        _reject_options({"discount": discount}, "the prior history")
    elif history is None:
        raise InputError("To build a prior from history, give the table with --history FILE.")
    else:
        past = read_history_columns(history, roles)  # once, since it may be standard input
        history_prior, roles = prior_from_history(past, discount=discount or 0.0), {}
    return api.vet(
        history_prior or prior,
        plausible=plausible,
        history=history if past is None else past,
        columns=roles,
        trials=trials,
        exposure=exposure,
        se=se,
        family=family,
        override=override,
        save=save,
        rule=rule,
        seed=seed,
        design=design,
        control=control,
        **asdict(design_columns),
    )


def _reject_options(options: Mapping[str, object], scope: str) -> None:
    for name, setting in options.items():
        if setting is not None:
            raise InputError(f"--{name.replace('_', '-')} applies only to {scope}.")
