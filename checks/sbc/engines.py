"""Inference engines that compile a model once and fit it to many data sets.

An engine takes values for the model's shared variables, by name, and returns independent draws.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from checks.arrays import NamedArrays
from checks.errors import InputError
from checks.sampling import nuts
from checks.sampling.chains import Chain, ChainSampler, SamplerSettings
from checks.sbc.ranks import MAX_DRAW_COUNT, thin_chains
from checks.sbc.study import FailureKind

if TYPE_CHECKING:
    import pymc as pm

DEFAULT_DRAW_COUNT = 300
DEFAULT_SETTINGS = SamplerSettings(target_accept=0.8, tune=200, draw_multiplier=1)
# Multipliers of the warm-up and the draws, tried in turn until a chain converges. `target_accept`
# is never raised, because SBC tests the sampler at the settings given.
_LENGTH_MULTIPLIERS = ((1, 1), (2, 4), (5, 16))
ADVI_STEP_COUNT = 10_000  # as in `pm.fit`


class EngineOutput(NamedTuple):
    draws: NamedArrays
    """Independent draws, shape (draw, ...)."""
    failure: FailureKind | None = None


type CompiledEngine = Callable[[NamedArrays, np.random.Generator], EngineOutput]


def compile_nuts(
    model: "pm.Model",
    draws: int = DEFAULT_DRAW_COUNT,
    settings: SamplerSettings = DEFAULT_SETTINGS,
    *,
    names: Sequence[str] = (),
) -> CompiledEngine:
    """NUTS through nutpie. It returns the variables in `names`, by default the free ones."""
    names = names or [rv.name for rv in model.free_RVs]
    compiled = nuts.compile_model(model, names)

    def sample_chain(
        data: NamedArrays, settings: SamplerSettings, draw_count: int, rng: np.random.Generator
    ) -> Chain:
        values, stats = nuts.run_chains(
            compiled.with_data(**data),
            settings,
            seed=int(rng.integers(2**63)),
            draws=draw_count,
            chains=1,
            statistics=["diverging"],
        )
        return Chain({name: values[name][0] for name in names}, stats)

    return partial(_sample_until_converged, sample_chain, lambda values: values, draws, settings)


def compile_gibbs(model: "pm.Model", draws: int, settings: SamplerSettings) -> CompiledEngine:
    """NUTS within Gibbs, for a model with discrete variables."""
    from checks.sampling.gibbs import GibbsSampler
    from checks.sampling.model_structure import select_sampler

    if (suitable := select_sampler(model)) != "gibbs":
        raise InputError(
            "engine='gibbs' requires univariate discrete variables, and a gradient for the "
            f"continuous ones. Use engine={suitable!r}."
        )
    constrain = _build_inverse_transform(model)
    return partial(_sample_until_converged, GibbsSampler(model), constrain, draws, settings)


def compile_steps(model: "pm.Model", draws: int, settings: SamplerSettings) -> CompiledEngine:
    """The step methods that `pm.sample` assigns, which need no gradient."""
    from checks.sampling.step_methods import compile_step_methods

    sampler, constrain = compile_step_methods(model, settings), _build_inverse_transform(model)
    return partial(_sample_until_converged, sampler, constrain, draws, settings)


def compile_advi(
    model: "pm.Model", draws: int, settings: SamplerSettings, *, full_rank: bool = False
) -> CompiledEngine:
    """PyMC's variational inference, as `pm.fit` runs it by default."""
    import pymc as pm

    from checks.sampling.step_methods import build_data_setter

    nuts.require_continuous(model)
    inference = (pm.FullRankADVI if full_rank else pm.ADVI)(model=model, random_seed=0)
    step = inference.objective.step_function(score=True)  # without score, the noise is constant
    group = inference.approx.groups[0]
    constrain, set_data = _build_inverse_transform(model), build_data_setter(model)
    initial = {shared: shared.get_value() for shared in step.get_shared()}
    moments = pm.compile([], [group.mean, group.L if full_rank else group.std], mode="FAST_COMPILE")

    def fit(data: NamedArrays, rng: np.random.Generator) -> EngineOutput:
        for shared, value in initial.items():
            shared.set_value(rng.spawn(1)[0] if isinstance(value, np.random.Generator) else value)
        set_data(data)
        for _ in range(ADVI_STEP_COUNT):
            step()
        mean, scale = moments()
        noise = rng.standard_normal((min(draws, MAX_DRAW_COUNT), len(mean)))
        flat = mean + (noise @ scale.T if full_rank else noise * scale)
        parts = {
            name: flat[:, columns].reshape(-1, *shape)
            for name, columns, shape, _ in group.ordering.values()
        }
        return EngineOutput(constrain(parts))

    return _serialize_calls(fit)


class EngineSpec(NamedTuple):
    label: str
    compile: Callable[["pm.Model", int, SamplerSettings], CompiledEngine]
    is_mcmc: bool = True


ENGINES = {
    "nuts": EngineSpec("NUTS", compile_nuts),
    "gibbs": EngineSpec("NUTS within Gibbs", compile_gibbs),
    "steps": EngineSpec("PyMC's step methods", compile_steps),
    "advi": EngineSpec("mean-field ADVI", compile_advi, is_mcmc=False),
    "fullrank_advi": EngineSpec(
        "full-rank ADVI", partial(compile_advi, full_rank=True), is_mcmc=False
    ),
}


def _sample_until_converged(
    sampler: ChainSampler,
    constrain: Callable[[NamedArrays], NamedArrays],
    draw_count: int,
    settings: SamplerSettings,
    data: NamedArrays,
    rng: np.random.Generator,
) -> EngineOutput:
    for tune_multiplier, draw_multiplier in _LENGTH_MULTIPLIERS:
        attempt = settings._replace(tune=settings.tune * tune_multiplier)
        chain = sampler(data, attempt, draw_count * draw_multiplier, rng)
        values = constrain(chain.values)
        draws, converged = thin_chains({name: values[name][None] for name in values})
        if converged:
            break
    diverged = np.any(chain.stats.get("diverging", False))
    return EngineOutput(draws, "divergent" if diverged else None if converged else "unconverged")


def _serialize_calls(engine: CompiledEngine) -> CompiledEngine:
    """A PyTensor function keeps its state between calls, so it is not thread-safe."""
    lock = threading.Lock()

    def run_with_lock(data: NamedArrays, rng: np.random.Generator) -> EngineOutput:
        with lock:
            return engine(data, rng)

    return run_with_lock


def _build_inverse_transform(model: "pm.Model") -> Callable[[NamedArrays], NamedArrays]:
    """A function from draws of the unconstrained value variables to the free variables."""
    from checks.gate.interpreter import BatchValue, Interpreter

    graph = Interpreter(model.replace_rvs_by_values(model.free_RVs), model.value_vars)

    def constrain(values: NamedArrays) -> NamedArrays:
        draw_count = len(next(iter(values.values())))
        inputs = [
            BatchValue(values[v.name], np.zeros(draw_count, dtype=bool)) for v in model.value_vars
        ]
        results = zip(model.free_RVs, graph.call(inputs, draw_count, None), strict=True)
        return {rv.name: value.array for rv, value in results}

    return constrain
