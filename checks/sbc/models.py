"""SBC of any PyMC model, or of plain functions."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from checks.arrays import NamedArrays
from checks.errors import InputError
from checks.sampling.chains import SamplerSettings
from checks.sampling.convergence import UNKNOWN_CONTEXT, DivergenceContext
from checks.sampling.mixing import MIN_CHAIN_LENGTH
from checks.sbc.engines import DEFAULT_DRAW_COUNT, DEFAULT_SETTINGS, ENGINES, EngineOutput
from checks.sbc.fingerprint import ModelGraph, StoredObject
from checks.sbc.report import SBC
from checks.sbc.runner import reproduces_store, run_study
from checks.sbc.simulation import (
    EngineFunction,
    NamedValues,
    QuantityFunction,
    SimulationPipeline,
    SimulatorFunction,
)
from checks.sbc.store import is_store_of
from checks.sbc.study import LOG_LIKELIHOOD, SimulationFunction, Study
from checks.storage import PathLike

if TYPE_CHECKING:
    import pymc as pm

MIN_TUNE = 20
MAX_TREEDEPTH = 20


def run_sbc(
    model: "pm.Model | None" = None,
    *,
    simulator: "pm.Model | SimulatorFunction | None" = None,
    engine: str | EngineFunction = "auto",
    quantities: Mapping[str, QuantityFunction] | None = None,
    var_names: Sequence[str] | None = None,
    posterior: bool = False,
    draws: int = DEFAULT_DRAW_COUNT,
    tune: int = DEFAULT_SETTINGS.tune,
    target_accept: float = DEFAULT_SETTINGS.target_accept,
    max_treedepth: int = DEFAULT_SETTINGS.max_treedepth,
    sims: int = 1000,
    seed: int = 0,
    false_alarm: float = 0.01,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    progress: bool = False,
) -> SBC:
    """Test by simulation-based calibration that a model's intervals have their nominal coverage.

    Args:
        model: The model to fit, with its observed variables. Optional when `simulator` and
            `engine` are both functions.
        simulator: The source of true values and data, by default `model`: another model, or a
            function of a random generator that returns `(truth, data)`, each a dict by name.
        engine: "nuts", "gibbs" (NUTS within Gibbs), "steps" (PyMC's step methods), "advi" or
            "fullrank_advi". "auto" is "nuts", or "gibbs" with discrete variables, or "steps" with
            no gradient. Or a function of `(data, rng)` that returns a DataTree, or draws by name
            with shape (draw, ...) or (chain, draw, ...).
        quantities: Additional test quantities by name: functions of a dict that holds one draw
            and the data.
        var_names: The variables to rank. By default, all free variables and deterministics.
        posterior: Run posterior SBC: draw true values from the posterior of the observed data,
            and fit the observed and simulated data jointly.
        draws: The chain length before thinning. It grows if the effective sample size is low.
        tune: The number of warm-up iterations. It grows with the chain length.
        target_accept: The target acceptance rate of NUTS.
        max_treedepth: The maximum tree depth of NUTS.
        sims: The number of simulated data sets.
        seed: The random seed.
        false_alarm: The maximum probability that a correct model fails, over all quantities.
        workers: The number of processes. By default, one per core.
        executor: An executor to use instead, such as `client.get_executor()` for a Dask cluster.
        store: A directory that stores completed simulations, to resume or extend the run.
        progress: Show a progress bar on standard error.
    """
    settings = SamplerSettings(target_accept, tune, 1, max_treedepth)
    study = UserModelStudy(
        model, simulator, engine, quantities or {}, var_names, posterior, draws, settings
    )
    return run_study(
        _match_released_store(study, store, seed) if store else study,
        sims=sims,
        seed=seed,
        false_alarm=false_alarm,
        workers=workers,
        executor=executor,
        store=store,
        progress=progress,
    )


def _match_released_store(study: "UserModelStudy", store: PathLike, seed: int) -> "UserModelStudy":
    """`study` as release 0.1.0 defined it, if that release began `store` for the same model."""
    if study.is_portable and study.engine_name != "gibbs":
        return study
    earlier_study = replace(study, discrete_engine="steps", hashes_custom_ops=False)
    if not is_store_of(store, earlier_study):
        return study
    # That release did not hash custom operations, so only a rerun can show them to be unchanged.
    is_unchanged = study.is_portable or reproduces_store(earlier_study, store, seed)
    return earlier_study if is_unchanged else study


@dataclass(frozen=True, eq=False)
class UserModelStudy(Study):
    """The arguments of `run_sbc` that define the simulations."""

    model: "pm.Model | None"
    simulator: "pm.Model | SimulatorFunction | None"
    engine: str | EngineFunction
    quantities: Mapping[str, QuantityFunction]
    var_names: Sequence[str] | None
    posterior: bool
    draws: int
    settings: SamplerSettings = DEFAULT_SETTINGS
    discrete_engine: str = "gibbs"
    """The engine that "auto" selects for a model with discrete variables."""
    hashes_custom_ops: bool = True

    def __post_init__(self) -> None:
        if not callable(self.engine) and self.engine not in ("auto", *ENGINES):
            raise InputError.unknown("engine for a PyMC model", self.engine, ["auto", *ENGINES])
        if self.posterior and (self.simulator is not None or callable(self.engine)):
            raise InputError("posterior=True requires a model, a named engine and no simulator.")
        if self.draws < MIN_CHAIN_LENGTH:
            raise InputError(f"draws must be {MIN_CHAIN_LENGTH} or more, not {self.draws}.")
        self._validate_settings()
        if self.model is None:
            if self.simulator is None or not callable(self.engine):
                raise InputError(
                    "Without a model, simulator is required and engine must be a function."
                )
            return
        if not hasattr(self.model, "observed_RVs"):
            raise InputError(
                f"model must be a pm.Model, not a {type(self.model).__name__}. If a function "
                "builds it, call the function; from Bambi, pass `model.backend.model` after "
                "`model.build()`."
            )
        if not (self.model.observed_RVs and self.model.free_RVs):
            raise InputError(
                "model must have a free variable and an observed variable. Set `observed=` on the "
                "likelihood: only its shape is used, so placeholder values suffice."
            )
        for name in set(self.var_names or ()) - set(self._variable_names):
            raise InputError.unknown("variable", name, self._variable_names)
        for name in set(self.quantities) & set(self.model.named_vars):
            raise InputError(f"The model already has a variable {name!r}. Rename the quantity.")

    def _validate_settings(self) -> None:
        target_accept, tune, _, max_treedepth = self.settings
        if not 0 < target_accept < 1:
            raise InputError(f"target_accept must be between 0 and 1, not {target_accept}.")
        if not isinstance(tune, int) or tune < MIN_TUNE:
            raise InputError(f"tune must be an integer of {MIN_TUNE} or more, not {tune}.")
        if not isinstance(max_treedepth, int) or not 1 <= max_treedepth <= MAX_TREEDEPTH:
            raise InputError(
                f"max_treedepth must be an integer from 1 to {MAX_TREEDEPTH}, not {max_treedepth}."
            )
        if self.settings != DEFAULT_SETTINGS and not self._is_named_mcmc_engine:
            raise InputError(
                "tune, target_accept and max_treedepth apply only to the engines 'nuts', 'gibbs' "
                "and 'steps'. Omit them."
            )

    @property
    def subject(self) -> str:
        engine = ENGINES[self.engine_name].label if self.engine_name else "your function"
        source = "" if self.simulator is None else " to data from the simulator"
        return f"the model, fitted by {engine}{source}" + self.posterior * " near its own data"

    def get_identity(self) -> StoredObject:
        # These names and their order are part of the store format.
        fields: dict[str, object] = {
            "model": self.model,
            "simulator": self.simulator,
            "engine": self.engine,
            "quantities": self.quantities,
            "var_names": self.var_names,
            "posterior": self.posterior,
            "draws": self.draws,
        }
        if not self.hashes_custom_ops:
            fields |= {k: ModelGraph(v) for k, v in fields.items() if hasattr(v, "free_RVs")}
        # Later fields are added only when they apply, so that earlier stores stay valid.
        if self.settings != DEFAULT_SETTINGS:
            fields["settings"] = list(self.settings)
        if self.engine_name == "gibbs":
            fields["engine"] = "gibbs"
        return StoredObject("ModelStudy", fields)

    def get_labels(self) -> Mapping[str, Sequence[str]]:
        if self.model is None:
            return {}
        from checks.sbc.graphs import get_element_labels

        return get_element_labels(self.model)

    @property
    def _variable_names(self) -> list[str]:
        assert self.model is not None
        return [variable.name for variable in self.model.free_RVs + self.model.deterministics]

    @cached_property
    def engine_name(self) -> str | None:
        """The key of `ENGINES` that `engine` selects. None if it is a function."""
        if self.engine != "auto":
            return None if callable(self.engine) else self.engine
        from checks.sampling.model_structure import select_sampler

        name = select_sampler(self.model)
        return self.discrete_engine if name == "gibbs" else name

    @property
    def _is_named_mcmc_engine(self) -> bool:
        return not callable(self.engine) and (self.engine == "auto" or ENGINES[self.engine].is_mcmc)

    @property
    def runs_user_code(self) -> bool:
        has_functions = self.quantities or callable(self.engine) or callable(self.simulator)
        return bool(has_functions) or not self.is_portable

    @property
    def is_portable(self) -> bool:
        # PyMC registers a custom logp in the current process, and a pickle does not carry it.
        models = [item for item in (self.model, self.simulator) if hasattr(item, "free_RVs")]
        if not models:
            return True
        from checks.sbc.model_identity import has_custom_ops

        return not any(map(has_custom_ops, models))

    def count_quantities(self) -> int:
        # A simulator or an engine function may return only some of the variables.
        if self.model is None or self.simulator is not None or callable(self.engine):
            return 0
        from checks.sbc.graphs import count_elements

        names = self._variable_names if self.var_names is None else self.var_names
        return count_elements([self.model[name] for name in names])

    def get_divergence_context(self) -> DivergenceContext:
        if self.model is None:
            return UNKNOWN_CONTEXT
        from checks.sampling.model_structure import list_centred_variables

        target_accept = self.settings.target_accept if self._is_named_mcmc_engine else None
        return DivergenceContext(list_centred_variables(self.model), target_accept)

    def prepare(self) -> SimulationFunction:
        model, fit = self.model, self.engine
        if model is None:
            assert callable(fit)
            simulate = _build_simulator(self.simulator, ())
            return SimulationPipeline(
                simulate, fit, lambda values, _: values, {}, self.quantities, self.var_names
            )
        from checks.sbc import graphs

        data = graphs.get_observations(model)
        if not self.posterior:
            simulate = _build_simulator(self.simulator or model, list(data), not self.simulator)
        if not callable(fit):
            shared_model = graphs.share_observations(model, keep_first=self.posterior)
            engine = ENGINES[str(self.engine_name)].compile(shared_model, self.draws, self.settings)

            def fit_shared_model(
                data: NamedArrays, rng: np.random.Generator, weight: float = 1.0
            ) -> EngineOutput:
                first = {graphs.FIRST_DATA_WEIGHT: np.array(weight)} if self.posterior else {}
                return engine(
                    {graphs.get_shared_name(name): data[name] for name in data} | first, rng
                )

            fit = fit_shared_model
        if self.posterior:
            replicate = graphs.ConditionalSimulator(model)

            def simulate_from_posterior(
                rng: np.random.Generator,
            ) -> tuple[NamedValues, NamedValues]:
                # One fit per truth keeps the simulations independent, as the tests assume.
                truth = {
                    name: row[-1] for name, row in fit_shared_model(data, rng, 0.0).draws.items()
                }
                return truth, replicate(truth, rng)

            simulate = simulate_from_posterior
        derive = graphs.QuantityEvaluator(model, [*self._variable_names, LOG_LIKELIHOOD])
        return SimulationPipeline(
            simulate,
            fit,
            derive,
            data,
            self.quantities,
            self.var_names,
            graphs.RoundingDetector(model),
        )


def _build_simulator(
    source: Any, observed: Sequence[str], is_fitted_model: bool = False
) -> SimulatorFunction:
    """`source` as a function. A model's variables are data if either model observes them."""
    if not hasattr(source, "free_RVs"):
        if not callable(source):
            raise InputError(f"simulator must be a pm.Model or a function, not {source!r}.")
        function: SimulatorFunction = source
        return function
    from checks.gate.prior_predictive import PriorSampler

    observed = observed or [rv.name for rv in source.observed_RVs]
    parameters = [rv.name for rv in source.free_RVs if rv.name not in observed]
    if not is_fitted_model:  # whose deterministics are derived later, with the draws
        parameters += [variable.name for variable in source.deterministics]
    prior_sampler = PriorSampler(source, [*parameters, *observed])

    def simulate(rng: np.random.Generator) -> tuple[NamedValues, NamedValues]:
        values = {name: draws[0] for name, draws in prior_sampler.draw(1, rng).items()}
        return {name: values[name] for name in parameters}, {
            name: values[name] for name in observed
        }

    return simulate
