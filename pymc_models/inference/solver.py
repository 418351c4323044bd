"""Select the method that computes a model's posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from checks.errors import InputError
from pymc_models.inference import laplace
from pymc_models.inference.exact import solve_exactly
from pymc_models.inference.hurdle import HurdlePosterior
from pymc_models.inference.lift import solve_lift
from pymc_models.inference.meta_analysis import solve_meta_analysis
from pymc_models.inference.posterior import Posterior
from pymc_models.latent.sampler import ApproximationError
from pymc_models.models.base import Model
from pymc_models.models.exchangeable import ExchangeableModel
from pymc_models.models.hurdle import HurdleModel
from pymc_models.models.lift import LiftModel
from pymc_models.models.meta_analysis import MetaAnalysisModel
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.support import require_defined

if TYPE_CHECKING:
    from checks.sampling.nuts import Samples

type EngineName = Literal["auto", "exact", "laplace", "nuts"]
type Solver = Callable[[Model, np.random.Generator], Posterior]
"""Solves any model that has the prior and the design of the one it was compiled for."""

_ENGINE_NAMES = get_args(EngineName.__value__)
_SIMULATION_POINT_COUNT = 4096
_SIMULATION_DRAW_COUNT = 200


@dataclass(frozen=True)
class SolverOptions:
    engine: EngineName = "auto"
    seed: int = 0
    """Of the Markov chains of a reported fit, and of any draws that its summaries rest on."""
    progress: bool = False
    for_simulation: bool = False
    """Compile once for many data sets, keep few draws, and report a sampler's fault as
    `Posterior.failure`."""
    chains: "Samples | None" = None
    """The chains of an earlier fit of the same model, to use in place of sampling."""

    def __post_init__(self) -> None:
        if self.engine not in _ENGINE_NAMES:
            raise InputError.unknown("engine", self.engine, _ENGINE_NAMES)


def resolve_engine(model: Model, engine: EngineName) -> EngineName:
    """The engine that will solve `model`, which is never 'auto'."""
    if isinstance(model, HurdleModel):
        return resolve_engine(model.conversion, engine)
    require_defined(model.name, f"engine={engine}")
    default: EngineName = "laplace" if isinstance(model, MultilevelModel) else "exact"
    # A model without latent Gaussian effects leaves `laplace` nothing to approximate.
    return default if engine in ("auto", "laplace") else engine


def validate_solver(model: Model, options: SolverOptions) -> None:
    """Raise `InputError` if `compile_solver` would, without compiling anything."""
    engine = resolve_engine(model, options.engine)
    if options.for_simulation:
        sampled = model.conversion if isinstance(model, HurdleModel) else model
        require_defined(sampled.name, f"simulation with engine={engine}")


def compile_solver(model: Model, options: SolverOptions) -> Solver:
    """A fit calls the result once, and SBC a thousand times."""
    validate_solver(model, options)
    if isinstance(model, HurdleModel):
        solve_conversion = compile_solver(model.conversion, options)

        def solve_hurdle(model: Model, rng: np.random.Generator) -> Posterior:
            assert isinstance(model, HurdleModel)
            conversion = solve_conversion(model.conversion, rng)
            return HurdlePosterior(conversion, model.spend, options.seed)

        return solve_hurdle

    def solve_without_mcmc(model: Model, rng: np.random.Generator) -> Posterior:
        if isinstance(model, MetaAnalysisModel):
            return solve_meta_analysis(
                model, rng, _SIMULATION_DRAW_COUNT if options.for_simulation else None
            )
        if isinstance(model, LiftModel):
            return solve_lift(model, _SIMULATION_POINT_COUNT if options.for_simulation else None)
        assert isinstance(model, ExchangeableModel)
        return solve_exactly(model.prior, model.totals, model.shape)

    def solve_by_nuts(model: Model, rng: np.random.Generator) -> Posterior:
        from pymc_models.inference import nuts  # imports PyMC

        return nuts.sample_posterior(
            model, rng, solve_without_mcmc, options.seed, options.progress, options.chains
        )

    def solve_by_laplace(model: Model, rng: np.random.Generator) -> Posterior:
        assert isinstance(model, MultilevelModel)
        if options.for_simulation:
            return laplace.solve_for_simulation(model, rng)
        try:
            return laplace.solve_by_laplace(model, rng)
        except ApproximationError as error:
            try:
                return solve_by_nuts(model, rng)
            except InputError as limit:
                raise InputError(f"{error} {limit}") from error

    engine = resolve_engine(model, options.engine)
    if engine == "nuts" and options.for_simulation:
        from pymc_models.inference import nuts

        return nuts.compile_for_simulation(model)
    return {"exact": solve_without_mcmc, "laplace": solve_by_laplace}.get(engine, solve_by_nuts)


def solve(model: Model, options: SolverOptions) -> Posterior:
    """Solve one model once."""
    return compile_solver(model, options)(model, np.random.default_rng(options.seed))
