"""One simulation, composed of a simulator, an engine and the quantities to rank."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import NamedArrays
from checks.display.formatting import format_count, format_list
from checks.errors import InputError
from checks.sbc.engines import EngineOutput
from checks.sbc.ranks import MIN_ESS, compute_fractional_rank, thin_chains
from checks.sbc.study import (
    LOG_LIKELIHOOD,
    ParameterEstimate,
    SimulationAborted,
    SimulationResult,
    record_failure,
)

type NamedValues = Mapping[str, ArrayLike]
type SimulatorFunction = Callable[[np.random.Generator], tuple[NamedValues, NamedValues]]
type EngineFunction = Callable[[NamedArrays, np.random.Generator], Any]
type QuantityFunction = Callable[[NamedArrays], ArrayLike]

MAX_REDRAW_COUNT = 1000


@dataclass(frozen=True)
class SimulationPipeline:
    """Simulate, fit, derive and rank.

    Inconsistent names or shapes raise `InputError`. Other errors count as a failed simulation.
    """

    simulate: SimulatorFunction
    fit: EngineFunction
    derive: Callable[[NamedArrays, NamedArrays], NamedArrays]
    """Maps parameter values, shape (draw, ...), and data to every quantity that they determine."""
    data_template: NamedArrays
    """Data with the shapes and dtypes that the model expects. Empty if there is no model."""
    quantities: Mapping[str, QuantityFunction]
    var_names: Sequence[str] | None
    find_rounded_variables: Callable[[NamedArrays, NamedArrays], list[str]] | None = None
    """Maps the truth and the data to the variables rounded to the edge of their support."""

    def __call__(self, rng: np.random.Generator) -> SimulationResult:
        truth, data, rounded_variables = self._simulate_representable_data(rng)
        with record_failure("failed"):
            output = self.fit({name: values.copy() for name, values in data.items()}, rng)
        draws, failure = _parse_engine_output(output, truth)
        with record_failure("failed"):
            _require_finite(draws)

        true_values, draws = self._compute_ranked_pairs(truth, draws, data)
        if not draws:
            raise InputError(
                f"There is nothing to rank: none of the true values ({format_list(list(truth))}) "
                "is both fitted and in var_names. True values are matched to draws by name."
            )
        ranks = {
            name: compute_fractional_rank(true_values[name], draws[name], rng) for name in draws
        }
        estimates = {
            name: ParameterEstimate(true_values[name].copy(), draws[name].mean(axis=0))
            for name in draws
            if name != LOG_LIKELIHOOD and name not in self.quantities
        }
        return SimulationResult(ranks, {}, failure, "", estimates, rounded_variables)

    def _simulate_representable_data(
        self, rng: np.random.Generator
    ) -> tuple[NamedArrays, NamedArrays, tuple[str, ...]]:
        """Simulate until no value is rounded. Also returns the variables that caused a redraw.

        Rejecting simulations by their data leaves the ranks uniform, since a posterior is
        conditional on the data.
        """
        all_rounded: set[str] = set()
        for _ in range(MAX_REDRAW_COUNT):
            with record_failure("unsimulable"):
                simulated = self.simulate(rng)
            truth, data = _parse_simulator_output(simulated)
            with record_failure("unsimulable"):
                _require_finite(truth | {name: data.get(name, 0) for name in self.data_template})
            data = self._cast_data(data)
            rounded = self.find_rounded_variables and self.find_rounded_variables(truth, data)
            if not rounded:
                return truth, data, tuple(sorted(all_rounded))
            all_rounded.update(rounded)
        error = (
            f"{format_list(sorted(all_rounded))} had values rounded to exactly 0 or 1 in "
            f"{MAX_REDRAW_COUNT} data sets in a row"
        )
        raise SimulationAborted(SimulationResult({}, {}, "unsimulable", error))

    def _cast_data(self, data: NamedArrays) -> NamedArrays:
        """Validate `data` and cast it to the model's dtypes, which nutpie does without checks."""
        if not self.data_template:
            return data
        for name, expected in self.data_template.items():
            if name not in data or data[name].shape != expected.shape:
                raise InputError(
                    f"The model observes {name!r} with the shape {expected.shape}, but the "
                    f"simulator returned {_format_shapes(data)}."
                )
            is_discrete = expected.dtype.kind != "f"
            if is_discrete and (data[name].astype(expected.dtype) != data[name]).any():
                raise InputError(
                    f"{name!r} is discrete in the model, but the simulator returned non-integers."
                )
        for name in data.keys() - self.data_template.keys():
            raise InputError(
                f"The simulator returned data for {name!r}, which the model does not observe and "
                "would ignore. Keep predictors fixed, or make them observed variables."
            )
        return {name: data[name].astype(array.dtype) for name, array in self.data_template.items()}

    def _compute_ranked_pairs(
        self, truth: NamedArrays, draws: NamedArrays, data: NamedArrays
    ) -> tuple[NamedArrays, NamedArrays]:
        """The true value and the draws of each non-empty quantity that has both."""
        truth = {name: value[None] for name, value in truth.items()}
        _require_same_shapes(truth, draws)
        if truth.keys() == draws.keys():  # one graph evaluation serves both
            joined = {name: np.concatenate([truth[name], draws[name]]) for name in draws}
            joined = self._compute_quantities(joined, data)
            truth, draws = ({n: v[rows] for n, v in joined.items()} for rows in np.s_[:1, 1:])
        else:
            truth, draws = (self._compute_quantities(values, data) for values in (truth, draws))
            _require_same_shapes(truth, draws)
        names = [name for name in draws if name in truth and truth[name].size]
        return {name: truth[name][0] for name in names}, {name: draws[name] for name in names}

    def _compute_quantities(self, values: NamedArrays, data: NamedArrays) -> NamedArrays:
        derived = self.derive(values, data)
        if not self.data_template:  # without a model, the names are first known here
            for name in set(self.var_names or ()) - derived.keys():
                raise InputError.unknown("variable", name, derived)
        names = derived if self.var_names is None else [*self.var_names, LOG_LIKELIHOOD]
        selected = {name: derived[name] for name in names if name in derived}
        if self.quantities:
            rows = zip(*derived.values(), strict=True)
            points = [dict(zip(derived, row, strict=True)) | data for row in rows]
            for name, quantity in self.quantities.items():
                try:
                    selected[name] = np.array([quantity(point) for point in points], dtype=float)
                except KeyError as error:
                    kind = f"input to the quantity {name!r} named"
                    raise InputError.unknown(kind, error.args[0], points[0]) from error
        return selected


def _parse_simulator_output(output: object) -> tuple[NamedArrays, NamedArrays]:
    match output:
        case (Mapping() as truth, Mapping() as data):
            return (
                {name: np.asarray(value, dtype=float) for name, value in truth.items()},
                {name: np.asarray(value) for name, value in data.items()},
            )
    raise InputError(
        f"The simulator returned a {type(output).__name__}. It must return (truth, data), "
        "each a dict of arrays by name."
    )


def _parse_engine_output(output: Any, truth: NamedArrays) -> EngineOutput:
    """Thin an engine's draws. The shapes in `truth` determine whether they have a chain axis."""
    if isinstance(output, EngineOutput):
        return output
    stats = getattr(output, "sample_stats", {})
    posterior = getattr(output, "posterior", getattr(output, "draws", output))
    if not isinstance(posterior, Mapping):
        raise InputError(
            f"The engine returned a {type(output).__name__}. It must return a DataTree, or a dict "
            "of draws by name."
        )
    chains = {name: np.asarray(posterior[name], dtype=float) for name in posterior}
    sample_ndims = {chains[name].ndim - truth[name].ndim for name in chains if name in truth}
    if sample_ndims == {1}:
        chains = {name: draws[None] for name, draws in chains.items()}
    sample_shapes = {draws.shape[:2] for draws in chains.values()}
    if sample_ndims not in ({1}, {2}) or len(sample_shapes) > 1 or 0 in min(sample_shapes):
        raise InputError(
            f"The truth is {_format_shapes(truth)}, but the engine returned "
            f"{_format_shapes(posterior)}. It must return draws by the same names, all with shape "
            "(draw, ...) or all with shape (chain, draw, ...)."
        )
    if (draw_count := math.prod(sample_shapes.pop())) < MIN_ESS:
        raise InputError(
            f"The engine returned {format_count(draw_count, 'draw')}, too few to test the width of "
            f"its posterior. Return at least {MIN_ESS}, and preferably several hundred."
        )
    draws, converged = thin_chains(chains)
    diverged = "diverging" in stats and np.any(stats["diverging"])
    return EngineOutput(draws, "divergent" if diverged else None if converged else "unconverged")


def _require_finite(arrays: NamedValues) -> None:
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise ValueError(f"{name!r} overflowed or is not a number")


def _require_same_shapes(truth: NamedArrays, draws: NamedArrays) -> None:
    for name in truth.keys() & draws.keys():
        if truth[name].shape[1:] != draws[name].shape[1:]:
            raise InputError(
                f"{name!r} has the shape {truth[name].shape[1:]} in the truth, but "
                f"{draws[name].shape[1:]} in each draw."
            )


def _format_shapes(arrays: NamedValues) -> str:
    return format_list([f"{name!r} {np.shape(arrays[name])}" for name in arrays]) or "nothing"
