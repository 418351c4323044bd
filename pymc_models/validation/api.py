"""`sbc`: simulation-based calibration of a built-in model on the user's own design."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from checks.calibration.remap import Calibration
from checks.display.formatting import format_percent
from checks.errors import InputError
from checks.sbc.report import SBC
from checks.sbc.runner import run_study
from checks.sbc.uniformity_tests import DEFAULT_LEVEL
from checks.storage import PathLike
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import DesignLike, read_design
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.models import PriorOptions
from pymc_models.inference.calibrated import describe_setting
from pymc_models.inference.solver import EngineName, SolverOptions, resolve_engine, validate_solver
from pymc_models.validation.migration import (
    EARLIER_MODEL_NOTE,
    find_earlier_study,
    restore_pooling,
)
from pymc_models.validation.populations import TruePopulation
from pymc_models.validation.study import ModelStudy, build_model_pair


def sbc(
    prior: PriorSource,
    design: DesignLike,
    *,
    truth: PriorSource | None = None,
    engine: EngineName = "auto",
    posterior: bool = False,
    calibration: Calibration | PathLike | None = None,
    plausible: tuple[float, float] | None = None,
    control: str | None = None,
    sims: int = 1000,
    seed: int = 0,
    false_alarm: float = 0.01,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    progress: bool = False,
    revenue: str | None = None,
    measurement: str | None = None,
    region: Sequence[str] | str | None = None,
    covariates: Sequence[str] | str | None = None,
    period: str | None = None,
    sheet: str | None = None,
    **columns: str | None,
) -> SBC:
    """Check that a built-in model's intervals hold simulated true values as often as they claim.

    Args:
        prior: The prior to fit with, as in `fit`.
        design: A table as in `fit`, with or without its outcomes, or each group's trials.
        truth: The prior that true values are drawn from. By default it is `prior`; for empirical
            Bayes, which has none to draw from, it is the default pooled prior. `outliers`,
            `heavy-tails`, `clusters` and `size-trend` are populations that no model assumes.
        engine: As in `fit`.
        posterior: Draw the true values from the posterior of the design's own outcomes, and fit to
            those and the simulated together.
        calibration: Judge the intervals as this calibration, or its file, remaps them.
        plausible: As in `fit`, where it scales the default priors.
        control: The group that a sceptical prior's lifts are measured from.
        sims: How many data sets to simulate.
        seed: The seed of everything random.
        false_alarm: The greatest probability that a correct model fails, over all quantities.
        workers: How many processes to use. By default, one for each core.
        executor: Run on this instead, such as `client.get_executor()` for a Dask cluster.
        store: A directory that keeps finished simulations, to resume or extend the run from.
        progress: Show a progress bar on standard error.
        revenue: The column of what each visitor spent, to check the model of revenue.
        measurement: The column of values, to check the model of raw measurements.
        region: The column of regions, as in `fit`.
        covariates: The columns of covariates, as in `fit`.
        period: The column of periods, as in `fit`.
        sheet: The sheet to read, in a workbook with several.
        **columns: The design's columns by their roles, as in `fit`: `trials="sent"`.
    """
    solver_options = SolverOptions(engine, for_simulation=True)
    spec = ColumnSpec.from_keywords(
        revenue=revenue, measurement=measurement, region=region, covariates=covariates,
        period=period, by=None, control=control, sheet=sheet, **columns,
    )  # fmt: skip
    data = read_design(design, spec)
    model, source = build_model_pair(data, PriorOptions(prior, plausible, control=control), truth)
    validate_solver(model, solver_options)
    if posterior and (truth is not None or calibration is not None or not data.has_outcomes):
        raise InputError(
            "Posterior SBC takes its truths from the outcomes in the design: give a table that "
            "has them, and neither a truth nor a calibration."
        )
    if calibration is not None:
        calibration = Calibration.load(calibration)
        if describe_setting(simple := restore_pooling(model)).model == calibration.model:
            model, source = simple, simple if truth is None and source is model else source
        calibration.require(describe_setting(model))
    study = ModelStudy(
        model, None if posterior else source, resolve_engine(model, engine), calibration
    )
    earlier_study = find_earlier_study(study, store)
    result = run_study(
        earlier_study or study, sims=sims, seed=seed, false_alarm=false_alarm, workers=workers,
        executor=executor, store=store, progress=progress,
    )  # fmt: skip
    notes = [data.describe_source(), EARLIER_MODEL_NOTE if earlier_study else ""]
    result = replace(result, notes=" ".join(filter(None, notes)))
    if isinstance(source, TruePopulation) and not result.has_too_many_aborted:
        return replace(result, introduction=_describe_coverage(result, source))
    return result


def _describe_coverage(result: SBC, population: TruePopulation) -> str:
    overall, unusual = (
        f"{format_percent(round(coverage, 3))} (standard error {100 * error:.1f})"
        for coverage, error in (test.compute_coverage(DEFAULT_LEVEL) for test in result.tests)
    )
    return (
        f"Under the truth {population.name}, the {format_percent(DEFAULT_LEVEL)} intervals cover "
        f"{overall} of all groups, and {unusual} for {population.unusual_groups}. This population "
        "is not the model's prior, so a long run usually fails SBC; judge it by these figures."
    )
