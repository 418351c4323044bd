"""Sample a PyMC model, by nutpie if possible: always diagnosed, and retried if that fails."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from checks.arrays import Floats, NamedArrays, stack_elements
from checks.display.formatting import format_list
from checks.errors import InputError
from checks.sampling.chains import ChainSampler, SamplerSettings
from checks.sampling.convergence import Convergence, DivergenceContext, SamplerFailed, diagnose
from checks.sampling.mixing import MIN_CHAIN_LENGTH

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


SAMPLER_SETTINGS = (
    SamplerSettings(0.8, 400, 1),
    SamplerSettings(0.95, 1000, 2),
    SamplerSettings(0.995, 2000, 4),
)

# nutpie's name for each statistic, mapped to ArviZ's.
STATISTICS = {
    "diverging": "diverging",
    "maxdepth_reached": "reached_max_treedepth",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "energy": "energy",
    "logp": "lp",
}


@dataclass(frozen=True, repr=False, eq=False)
class Samples:
    """Posterior draws that passed the diagnostics. Every array has shape (chain, draw, ...)."""

    draws: Mapping[str, Floats]
    """The model's free variables and deterministics, by name."""
    stats: Mapping[str, NDArray[Any]]
    convergence: Convergence
    dims: Mapping[str, Sequence[str]]
    coords: Mapping[str, Sequence[Any]]

    def __repr__(self) -> str:
        return f"Draws of {format_list(list(self.draws))}. {self.convergence.text}"

    def to_datatree(self) -> "xr.DataTree":
        """The `posterior` and `sample_stats` groups, for ArviZ."""
        from arviz_base import from_dict

        groups = {"posterior": dict(self.draws), "sample_stats": dict(self.stats)}
        tree: xr.DataTree = from_dict(groups, dims=self.dims, coords=self.coords)
        return tree


def sample(
    model: "pm.Model",
    *,
    seed: int = 0,
    draws: int = 1000,
    chains: int = 4,
    progress: bool = False,
) -> Samples:
    """Sample a model's posterior, or raise `SamplerFailed`.

    A run that fails the diagnostics is retried at most twice, with a higher `target_accept`, a
    longer warm-up, and two then four times `draws`, all of which are returned. A model with
    discrete variables is sampled by NUTS within Gibbs, and one with no gradient by PyMC's step
    methods.
    """
    if chains < 2 or draws < MIN_CHAIN_LENGTH or seed < 0:
        raise InputError(
            f"Convergence diagnostics require chains >= 2, draws >= {MIN_CHAIN_LENGTH} and "
            f"seed >= 0, not chains={chains}, draws={draws}, seed={seed}."
        )
    from checks.sampling.model_structure import list_centred_variables

    run_attempt = _compile_sampler(model, progress)
    for attempt, settings in enumerate(SAMPLER_SETTINGS, start=1):
        try:
            values, stats = run_attempt(settings, seed=seed, draws=draws, chains=chains)
        except RuntimeError as error:
            raise InputError(
                f"The sampler could not run ({str(error).splitlines()[0]}). Check that the data "
                "have a finite log-likelihood: `model.debug()` shows where they do not."
            ) from error
        convergence = replace(_diagnose_model(model, values, stats), attempts=attempt)
        if convergence.passed:
            names = [variable.name for variable in model.free_RVs + model.deterministics]
            dims = model.named_vars_to_dims
            return Samples(
                draws={name: values[name] for name in names},
                stats=stats,
                convergence=convergence,
                dims={name: list(dims[name]) for name in names if name in dims},
                coords={dim: list(labels) for dim, labels in model.coords.items() if labels},
            )
    context = DivergenceContext(list_centred_variables(model))
    raise SamplerFailed(replace(convergence, context=context))


def _compile_sampler(
    model: "pm.Model", progress: bool
) -> Callable[..., tuple[NamedArrays, NamedArrays]]:
    """The sampler that suits `model`, called as `run_chains` without its first argument."""
    from checks.sampling.model_structure import select_sampler

    match select_sampler(model) if model.free_RVs else "nuts":
        case "nuts":
            return partial(run_chains, compile_model(model), progress=progress)
        case "gibbs":
            from checks.sampling.gibbs import GibbsSampler

            return partial(_run_serial_chains, model, GibbsSampler(model))
        case _:
            from checks.sampling.step_methods import compile_step_methods

            # A retry cannot raise their `target_accept`, so it starts high.
            sampler = compile_step_methods(model, SAMPLER_SETTINGS[1])
            return partial(_run_serial_chains, model, sampler)


def _run_serial_chains(
    model: "pm.Model",
    sampler: ChainSampler,
    settings: SamplerSettings,
    *,
    seed: int,
    draws: int,
    chains: int,
) -> tuple[NamedArrays, NamedArrays]:
    """The values of all the model's variables, and the statistics, shape (chain, draw, ...)."""
    import pymc as pm

    draws *= settings.draw_multiplier
    runs = [sampler({}, settings, draws, rng) for rng in np.random.default_rng(seed).spawn(chains)]
    outputs = model.unobserved_value_vars
    evaluate = pm.compile(model.value_vars, outputs, on_unused_input="ignore", random_seed=seed)
    rows = [
        evaluate(*point)
        for run in runs
        for point in zip(*(run.values[value.name] for value in model.value_vars), strict=True)
    ]
    return (
        {
            output.name: np.reshape(column, (chains, draws, *column[0].shape))
            for output, column in zip(outputs, zip(*rows, strict=True), strict=True)
        },
        {name: np.stack([run.stats[name] for run in runs]) for name in runs[0].stats},
    )


def _diagnose_model(model: "pm.Model", values: NamedArrays, stats: NamedArrays) -> Convergence:
    # Diagnose the unconstrained values: a constrained variable may have constant elements.
    draws = {rv.name: values[model.rvs_to_values[rv].name] for rv in model.free_RVs}
    result = diagnose(
        draws, diverging=stats.get("diverging"), at_max_depth=stats.get("reached_max_treedepth")
    )
    if not model.discrete_value_vars:
        return result
    # The data can determine a discrete element, which is then constant and has no diagnostics.
    is_determined = {
        name: (array == array[0, 0]).all(axis=(0, 1)) & (array.dtype.kind != "f")
        for name, array in draws.items()
    }
    keep = stack_elements(is_determined, ()) == 0
    if not keep.any():
        return result
    return replace(
        result,
        quantities=list(compress(result.quantities, keep)),
        r_hat=result.r_hat[keep],
        ess_bulk=result.ess_bulk[keep],
        ess_tail=result.ess_tail[keep],
    )


def require_continuous(model: "pm.Model") -> None:
    """Raise `InputError` unless the model has free variables and all are continuous."""
    if not model.free_RVs:
        raise InputError("The model has no free variable, so there is nothing to sample.")
    if discrete := [repr(variable.name) for variable in model.discrete_value_vars]:
        raise InputError(
            f"This engine cannot fit the discrete {format_list(discrete)}. Use engine='auto', "
            "or marginalise the discrete variables."
        )


def compile_model(model: "pm.Model", names: Sequence[str] | None = None) -> Any:
    """Compile the model for nutpie, recording the variables in `names` (by default, all)."""
    import nutpie
    import pytensor

    require_continuous(model)
    # nutpie compiles the log density with Numba. Its other functions run once per chain.
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Loop fusion failed")  # only a missed optimisation
        return nutpie.compile_pymc_model(model, var_names=names)


def run_chains(
    compiled: Any,
    settings: SamplerSettings,
    *,
    seed: int,
    draws: int,
    chains: int,
    progress: bool = False,
    statistics: Sequence[str] = tuple(STATISTICS),
) -> tuple[NamedArrays, NamedArrays]:
    """One run without diagnostics: values and statistics after warm-up, (chain, draw, ...)."""
    import nutpie
    import pyarrow as pa

    draws *= settings.draw_multiplier
    # In blocking mode, nutpie catches Ctrl-C and silently returns a truncated trace.
    sampler = nutpie.sample(
        compiled,
        draws=draws,
        tune=settings.tune,
        target_accept=settings.target_accept,
        maxdepth=settings.max_treedepth,
        chains=chains,
        seed=int(np.random.SeedSequence(seed).generate_state(1)[0]),
        progress_bar=progress,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    values, stats = (
        [pa.record_batch(chain).slice(settings.tune) for chain in batches]
        for batches in trace.get_arrow_trace()
    )

    def stack_chains(batches: list[Any], name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        columns = [batch[name].flatten() if shape else batch[name] for batch in batches]
        arrays = [column.to_numpy(zero_copy_only=False) for column in columns]
        return np.stack(arrays).reshape(chains, draws, *shape)

    return (
        {name: stack_chains(values, name, shape) for name, shape in compiled.shapes.items()},
        {STATISTICS[name]: stack_chains(stats, name, ()) for name in statistics},
    )
