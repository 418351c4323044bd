"""`fit`: read the table, vet the prior, build the model and solve it."""

from collections.abc import Sequence
from dataclasses import replace

from checks.calibration.remap import Calibration
from checks.storage import PathLike
from pymc_models.data.adjustment import adjust_for_overdispersion
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import DataLike, read_dataset
from pymc_models.families.contrasts import EffectScale
from pymc_models.fitting.nouns import ReportOptions
from pymc_models.fitting.result import Fit
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.history import HistoryLike
from pymc_models.gate.models import GatedModel, PriorOptions, build_gated_model
from pymc_models.inference.calibrated import describe_setting
from pymc_models.inference.posterior import IntervalKind, validate_interval
from pymc_models.inference.solver import EngineName, SolverOptions, resolve_engine, solve
from pymc_models.priors.types import Pooled


def fit(
    table: DataLike,
    *,
    prior: PriorSource = "pooled",
    plausible: tuple[float, float] | None = None,
    history: HistoryLike | None = None,
    override: str | None = None,
    engine: EngineName = "auto",
    prob: float = 0.89,
    interval: IntervalKind = "eti",
    focus: str | None = None,
    top: int | None = None,
    bottom: int | None = None,
    lower_is_better: bool = False,
    title: str | None = None,
    outcome_name: str | None = None,
    group_name: str | None = None,
    control: str | None = None,
    calibration: Calibration | PathLike | None = None,
    seed: int = 0,
    progress: bool = False,
    group: str | None = None,
    outcome: str | None = None,
    revenue: str | None = None,
    measurement: str | None = None,
    region: Sequence[str] | str | None = None,
    covariates: Sequence[str] | str | None = None,
    period: str | None = None,
    arm: str | None = None,
    effect: EffectScale | None = None,
    sheet: str | None = None,
    **columns: str | None,
) -> Fit:
    """Estimate every group, by default with partial pooling.

    Args:
        table: A path or any DataFrame, with a row a group or, given `outcome`, a row a trial.
        prior: 'pooled', 'flat', 'complete', 'empirical', text such as 'beta(12,88)' or
            'sceptical(0.2)', a prior object, or a saved prior's file.
        plausible: The range you held plausible before seeing these data.
        history: A table of past data to vet the prior against.
        override: Why to use a rejected prior. Every output carries it.
        engine: 'exact', 'laplace' or 'nuts'. 'auto' is exact wherever that applies, and
            otherwise laplace, which falls back to NUTS if its measured error is too large.
        prob: The probability that each credible interval holds.
        interval: 'eti' for equal-tailed or 'hdi' for highest-density.
        focus: The group that the text is about; by default, all of them.
        top: Add a shortlist of this many best groups, and each group's `p_top`.
        bottom: The same for the worst groups, with `p_bottom`.
        lower_is_better: For deaths, failures and the like.
        title: The title of the report.
        outcome_name: What the outcome is called, such as "deaths". By default, its column's name.
        group_name: What one group is called, such as "hospital". By default, its column's name.
        control: The control of a meta-analysis, or the group that a sceptical prior's lifts are
            measured from.
        calibration: A calibration, or its file, to remap intervals and probabilities by.
        seed: The seed of everything random.
        progress: Whether to show the sampler's progress.
        group: The column of labels.
        outcome: The column of 0 or 1, true or false, when a row is one trial.
        revenue: The column of what each visitor spent, when a row is one visitor.
        measurement: The column of values, when a row is one measurement.
        region: The column that partitions the groups into regions, to pool within and across.
            Several columns, or 'outer/inner', are nested levels.
        covariates: Columns that describe each group or each row. 'log(column)' takes the log.
        period: The column of months or other periods, to pool over with drift.
        arm: The column of the two arms of each study, for a meta-analysis of their counts.
        effect: Its scale: 'log-odds-ratio' (the default), 'log-risk-ratio' or 'difference'.
        sheet: The sheet to read, in a workbook with several.
        **columns: The columns for `successes` and `trials`, `events` and `exposure`, `observed`
            and `expected`, or `estimate` and `se`, where their names do not say.

    Raises:
        InputError: The table or an argument is wrong.
        PriorRejected: The gate rejected the prior, and there is no override.
        SamplerFailed: NUTS did not converge, even with safer settings.
    """
    validate_interval(prob, interval)
    solver_options = SolverOptions(engine, seed, progress)
    spec = ColumnSpec.from_keywords(
        group=group, outcome=outcome, revenue=revenue, measurement=measurement, region=region,
        covariates=covariates, period=period, by=None, arm=arm, effect=effect, control=control,
        sheet=sheet, **columns,
    )  # fmt: skip
    data = adjust_for_overdispersion(read_dataset(table, spec))
    if focus is not None:
        data.find_group(focus)
    gated = build_gated_model(
        data, PriorOptions(prior, plausible, history, override, control, seed)
    )
    if calibration is not None:
        calibration = Calibration.load(calibration)
        gated = select_calibrated_model(gated, calibration)
    report = ReportOptions(title, outcome_name, group_name, lower_is_better)
    result = fit_model(gated, solver_options, prob, interval, focus, calibration, report)
    if top is not None:
        result = result.including(result.top(top))
    if bottom is not None:
        result = result.including(result.bottom(bottom))
    result.checks  # noqa: B018  # evaluated now, so that any warning comes with the call
    return result


def select_calibrated_model(gated: GatedModel, calibration: Calibration) -> GatedModel:
    """`gated`, once `calibration` is known to hold for it.

    A calibration of the pooled prior of release 0.1.0 selects that model.
    """
    prior = gated.model.prior
    if isinstance(prior, Pooled):
        result = replace(gated.gate_result, prior=prior.restore_released_defaults())
        simple = replace(gated, gate_result=result).with_data(gated.model.data)
        gated = simple if describe_setting(simple.model).model == calibration.model else gated
    calibration.require(describe_setting(gated.model))
    return gated


def fit_model(
    gated: GatedModel,
    options: SolverOptions,
    prob: float = 0.89,
    interval: IntervalKind = "eti",
    focus: str | None = None,
    calibration: Calibration | None = None,
    report: ReportOptions = ReportOptions(),  # noqa: B008  # it is frozen
) -> Fit:
    """Solve a model whose prior has been through the gate. Its summaries are computed on demand."""
    solved = solve(gated.model, options)
    return Fit(
        gated=gated,
        solved=solved,
        engine="nuts" if solved.samples else resolve_engine(gated.model, options.engine),
        calibration=calibration,
        prob=prob,
        interval=interval,
        seed=options.seed,
        focus=focus,
        report=report,
    )
