"""NUTS within Gibbs for models with discrete variables, with the whole chain run in Numba."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, clone_replace, rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random import basic as random_ops

from checks.arrays import Floats, NamedArrays
from checks.sampling.chains import Chain, SamplerSettings
from checks.sampling.gibbs_kernels import DiscreteBlocks, LogDensity, TuningState, run_iterations
from checks.sampling.model_structure import unwrap_op

# The ends of the warm-up windows, as fractions. Each window but the last sets the mass matrix.
_WINDOW_ENDS = (0.1, 0.25, 0.45, 0.75, 1.0)
_MAX_CHUNK_LENGTH = 500  # iterations between chances to handle Ctrl-C
_MAX_START_ATTEMPTS = 500


class GibbsSampler:
    """A `ChainSampler` that alternates Gibbs or Metropolis updates with NUTS. It is thread-safe."""

    def __init__(self, model: pm.Model) -> None:
        continuous, discrete = model.continuous_value_vars, model.discrete_value_vars
        initial_point = model.initial_point(0)
        self._initial = {value: initial_point[value.name] for value in continuous + discrete}
        offsets = np.cumsum([0, *(array.size for array in self._initial.values())])
        self._continuous_size = offsets[len(continuous)]
        bounds = np.array([_get_support(model, model.values_to_rvs[v]) for v in discrete], float)
        starts = offsets[len(continuous) :]
        self._blocks = DiscreteBlocks(starts[:-1], starts[1:], *bounds.T.copy())

        factors = [_as_tensor(factor) for factor in model.logp(sum=False)]
        self._data = {
            root: root.get_value()
            for root in graph_inputs(factors)
            if isinstance(root, SharedVariable)
        }
        logp = rewrite_graph(_sum_factors(factors), include=("canonicalize", "stabilize"))
        gradients = pt.grad(logp, continuous, disconnected_inputs="ignore")
        self._joint_density = self._compile(model, logp, gradients)
        factors = [factor for factor in factors if set(discrete) & set(ancestors([factor]))]
        shares = [np.zeros(self._continuous_size), *self._build_shares(factors, discrete)]
        self._discrete_density = self._compile(model, _sum_factors(factors), shares)

    def __call__(
        self,
        data: NamedArrays,
        settings: SamplerSettings,
        draw_count: int,
        rng: np.random.Generator,
    ) -> Chain:
        packed_data = _pack([data.get(root.name, value) for root, value in self._data.items()])
        point = self._find_start(packed_data, rng)
        tuning = TuningState(
            step_size=np.array([0.1]),
            inverse_mass=np.ones(self._continuous_size),
            walk_scale=np.ones(len(point)),
            is_factorized=np.ones(len(self._blocks.start), dtype=bool),
        )

        def advance(iteration_count: int, is_warmup: bool) -> tuple[Any, ...]:
            return run_iterations(
                self._joint_density,
                self._discrete_density,
                point,
                packed_data,
                self._blocks,
                tuning,
                iteration_count,
                is_warmup,
                settings.target_accept,
                settings.max_treedepth,
                rng,
            )

        *lengths, last_length = np.diff([0, *(int(end * settings.tune) for end in _WINDOW_ENDS)])
        for length in lengths:
            points, gradients, _, _ = advance(length, True)
            if length >= 10:  # the estimator of nutpie, which is exact for a normal posterior
                positions = points[length // 3 :, : self._continuous_size]
                with np.errstate(all="ignore"):
                    variance = positions.std(axis=0) / gradients[length // 3 :].std(axis=0)
                np.copyto(
                    tuning.inverse_mass, variance, where=(variance > 1e-20) & (variance < 1e20)
                )
        advance(last_length, True)
        chunks = [
            advance(min(_MAX_CHUNK_LENGTH, draw_count - start), False)
            for start in range(0, draw_count, _MAX_CHUNK_LENGTH)
        ]
        points, _, diverging, depths = map(np.concatenate, zip(*chunks, strict=True))
        values = _unpack(points, self._initial, (draw_count,))
        return Chain(
            {variable.name: array for variable, array in values.items()},
            {"diverging": diverging, "reached_max_treedepth": depths == settings.max_treedepth},
        )

    def _find_start(self, data: Floats, rng: np.random.Generator) -> Floats:
        """A jittered initial point with a finite density, searching ever wider discrete values."""
        initial = _pack(list(self._initial.values()))
        point, shares, size = initial.copy(), np.empty(len(initial)), self._continuous_size
        block_sizes = self._blocks.stop - self._blocks.start
        lower, upper = (np.repeat(b, block_sizes) for b in (self._blocks.lower, self._blocks.upper))
        for attempt in range(_MAX_START_ATTEMPTS):
            point[:size] = initial[:size] + rng.uniform(-1, 1, size)
            gradient = np.empty(size)
            if np.isfinite([self._joint_density(point, data, gradient), *gradient]).all():
                return point
            self._discrete_density(point, data, shares)
            is_invalid = ~np.isfinite(shares[size:])
            candidates = np.round(rng.normal(initial[size:], 1.03**attempt)).clip(lower, upper)
            np.copyto(point[size:], candidates, where=is_invalid | ~is_invalid.any())
        raise RuntimeError("no initial point has a finite log density")

    def _build_shares(self, factors: list[Variable], discrete: list[Variable]) -> list[Variable]:
        """For each discrete variable, the sum of its factors that have one entry per element."""
        shapes = pm.compile(
            list(self._initial),
            [factor.shape for factor in factors],
            mode="FAST_COMPILE",
            on_unused_input="ignore",
        )(*self._initial.values())
        shares = []
        for value in discrete:
            share = pt.zeros(self._initial[value].shape)
            for factor, shape in zip(factors, shapes, strict=True):
                is_aligned = tuple(shape[: value.ndim]) == self._initial[value].shape
                if is_aligned and value in set(ancestors([factor])):
                    share += factor.sum(axis=tuple(range(value.ndim, factor.ndim)))
            shares.append(share)
        return shares

    def _compile(self, model: pm.Model, logp: Variable, outputs: Sequence[Any]) -> LogDensity:
        point, data = pt.dvector("point"), pt.dvector("data")
        output = pt.concatenate([pt.zeros(0), *(_as_tensor(part).ravel() for part in outputs)])
        replacements = {
            variable: variable.type.filter_variable(part)
            for variable, part in (
                _unpack(point, self._initial) | _unpack(data, self._data)
            ).items()
        }
        with model:  # for its `check_bounds`
            function = pm.compile(
                [point, data],
                clone_replace([logp, pt.as_tensor(output)], replacements),
                mode="NUMBA",
                on_unused_input="ignore",
            )
        return _wrap_log_density(function.vm.jit_fn)


def _wrap_log_density(function: Any) -> LogDensity:
    """Give every model the same Numba type, so that the kernels are compiled only once."""
    vector = numba.float64[::1]

    @numba.cfunc(numba.float64(vector, vector, vector))  # type: ignore[untyped-decorator]
    def compute_log_density(point: Floats, data: Floats, output: Floats) -> float:
        try:
            logp, values = function(point, data)
        except Exception:  # such as an index out of bounds, at a value outside the support
            output[:] = np.nan
            return -np.inf
        for index in range(len(output)):
            output[index] = values[index]
        total: float = logp.item()
        return total if total < np.inf else -np.inf

    return compute_log_density


def _get_support(model: pm.Model, rv: Variable) -> tuple[float, float]:
    """Bounds on a discrete variable that hold for all values of the other variables."""

    def evaluate(parameter: Variable, default: float) -> Any:
        is_random = not set(model.basic_RVs).isdisjoint(ancestors([parameter]))
        return default if is_random else _as_tensor(parameter).eval(mode="FAST_COMPILE")

    op, parameters = unwrap_op(rv.owner.op), rv.owner.inputs
    if isinstance(op, random_ops.BernoulliRV):
        return 0, 1
    if isinstance(op, random_ops.CategoricalRV):
        (category_count,) = model.replace_rvs_by_values([_as_tensor(parameters[-1]).shape[-1]])
        point = model.initial_point(0)
        return 0, category_count.eval(point, mode="FAST_COMPILE", on_unused_input="ignore") - 1
    if isinstance(op, random_ops.BinomialRV):
        return 0, np.max(evaluate(parameters[-2], math.inf))
    if isinstance(op, pm.DiscreteUniform.rv_type):
        lower, upper = evaluate(parameters[-2], -math.inf), evaluate(parameters[-1], math.inf)
        return np.min(lower), np.max(upper)
    return -math.inf, math.inf


def _sum_factors(factors: Sequence[Variable]) -> Variable:
    return pt.add(*(factor.sum() for factor in factors))


def _as_tensor(variable: Any) -> Any:
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def _pack(arrays: Sequence[Any]) -> Floats:
    return np.concatenate([np.zeros(0), *arrays], axis=None, dtype=np.float64)


def _unpack(
    vector: Any, templates: dict[Variable, Any], batch_shape: tuple[int, ...] = ()
) -> dict[Variable, Any]:
    """Split the last axis of an array or tensor into parts shaped and typed as `templates`."""
    parts, start = {}, 0
    for variable, template in templates.items():
        part = vector[..., start : start + template.size]
        parts[variable] = part.reshape((*batch_shape, *template.shape)).astype(variable.dtype)
        start += template.size
    return parts
