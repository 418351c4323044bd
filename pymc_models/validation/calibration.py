"""`calibrate`: a remap of a built-in model's probabilities, learnt from simulations."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from checks.calibration import sweep
from checks.calibration.remap import Calibration
from checks.display.formatting import format_list
from checks.errors import CheckFailed, InputError
from checks.sbc.ranks import compute_fractional_rank
from checks.sbc.runner import run_study
from checks.sbc.store import is_store_of
from checks.sbc.study import SimulationFunction, SimulationResult, Study, record_failure
from checks.storage import PathLike
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import DesignLike, read_design
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.models import PriorOptions
from pymc_models.inference.calibrated import describe_setting
from pymc_models.inference.posterior import DrawsPosterior
from pymc_models.inference.solver import SolverOptions, compile_solver
from pymc_models.models.base import Model
from pymc_models.validation.identity import describe_sweep
from pymc_models.validation.migration import restore_defaults, restore_source
from pymc_models.validation.study import build_model_pair
from pymc_models.validation.truth import Truth, TruthSource, get_true_prior, simulate_from_source

_DRAW_COUNT = 500


def calibrate(
    prior: PriorSource,
    *designs: DesignLike,
    truth: PriorSource | Sequence[PriorSource],
    plausible: tuple[float, float] | None = None,
    control: str | None = None,
    sims: int = 4000,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    progress: bool = False,
    covariates: Sequence[str] | str | None = None,
    sheet: str | None = None,
    **columns: str | None,
) -> Calibration:
    """Learn how to remap a model's intervals so that they hold as often as they claim.

    Args:
        prior: The prior to fit with, as in `fit`.
        *designs: Tables as in `sbc`. The calibration holds for designs within their range.
        truth: The prior that true values are drawn from, or several. Each simulation picks a
            design and a truth at random.
        plausible: As in `fit`, where it scales the default priors.
        control: The group that a sceptical prior's lifts are measured from.
        sims: How many data sets to simulate.
        seed: The seed of everything random.
        workers: How many processes to use. By default, one for each core.
        executor: Run on this instead, such as `client.get_executor()` for a Dask cluster.
        store: A directory that keeps finished simulations, to resume or extend the sweep from.
        progress: Show a progress bar on standard error.
        covariates: The columns of covariates, as in `fit`.
        sheet: The sheet to read, in a workbook with several.
        **columns: The designs' other columns by their roles, as in `fit`.
    """
    truths = truth if isinstance(truth, Sequence) and not isinstance(truth, str) else [truth]
    if not (designs and truths):
        raise InputError("A calibration needs a design and a truth to simulate from.")
    spec = ColumnSpec.from_keywords(
        covariates=covariates, by=None, control=control, sheet=sheet, **columns
    )
    options = PriorOptions(prior, plausible, control=control)
    datasets = [read_design(design, spec) for design in designs]
    pairs = [build_model_pair(data, options, each) for data in datasets for each in truths]
    if store is not None:  # a store of release 0.1.0 is extended with the models it was made with
        earlier = [(restore_defaults(model), restore_source(source)) for model, source in pairs]
        if is_store_of(store, _CalibrationSweep(earlier, describe_setting(earlier[0][0]).model)):
            pairs = earlier
    settings = [describe_setting(model) for model, _ in pairs]
    if len(names := list(dict.fromkeys(setting.model for setting in settings))) > 1:
        raise InputError(f"A calibration is for one model, but these are {format_list(names)}.")

    run = run_study(
        _CalibrationSweep(pairs, names[0]), sims=sims, seed=seed, workers=workers,
        executor=executor, store=store, progress=progress,
    )  # fmt: skip
    if run.has_too_many_aborted:
        raise CheckFailed(run)
    worlds = []
    for result in run.outcomes:
        for pits in result.positions.values():  # none, for a simulation that was not fitted
            case = int(result.metadata["case"])
            sizes, spread = pairs[case][0].group_sizes, result.metadata["spread"]
            worlds.append(sweep.World(pits[: len(sizes)], settings[case].design, spread, sizes))
    sources = format_list(
        list(dict.fromkeys(str(get_true_prior(source)) for _, source in pairs)), "or", 30
    )
    population = f"with true {datasets[0].totals.quantity}s from {sources}"
    if lost_count := sims - len(worlds):
        population += f", besides {lost_count:,} that could not be fitted"
    return sweep.calibrate(worlds, model=names[0], population=population)


@dataclass(frozen=True, eq=False)
class _CalibrationSweep(Study):
    """Each group's probability integral transform, over a mixture of designs and truths."""

    pairs: Sequence[tuple[Model, TruthSource]]
    """Each the model to fit, and what to simulate from."""
    model_name: str

    @property
    def subject(self) -> str:
        return f"the calibration of {self.model_name}"

    def get_identity(self) -> object:
        return describe_sweep(self.pairs, self.model_name)

    def prepare(self) -> SimulationFunction:
        max_group_count = max(len(model.totals) for model, _ in self.pairs)
        by_design = {model.data: model for model, _ in self.pairs}
        options = SolverOptions(for_simulation=True)
        solvers = {data: compile_solver(model, options) for data, model in by_design.items()}

        def simulate(rng: np.random.Generator) -> SimulationResult:
            rng = rng.spawn(1)[0]  # so that SBC at the same seed judges it on new data sets
            case = int(rng.integers(len(self.pairs)))
            model, source = self.pairs[case]
            with record_failure("unsimulable"):
                simulated, parameters = simulate_from_source(model, source, rng)
            truth = Truth(parameters[model.quantity])
            with record_failure("failed"):
                posterior = solvers[model.data](simulated, rng)
                if isinstance(posterior, DrawsPosterior):  # whose cdf is a step function
                    draws = posterior.draw_distinct(_DRAW_COUNT, rng)[model.quantity]
                    pits = compute_fractional_rank(truth.values, draws, rng)
                else:
                    pits = truth.compute_pit(posterior, rng)
            metadata = {"case": case, "spread": truth.compute_spread(model.totals.conjugate.link)}
            # The harness needs one shape throughout, so a smaller design is padded.
            padded = {model.quantity: np.resize(pits, max_group_count)}
            return SimulationResult(padded, metadata, posterior.failure)

        return simulate
