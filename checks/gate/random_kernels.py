"""Draws of one random variable for a whole batch, with the draws on the leading axis."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.distributions.simulator import SimulatorRV
from pytensor.graph import Apply
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from scipy.sparse import csgraph

from checks.arrays import Bools, Floats

type LogTail = Callable[..., Floats]
"""A log CDF or log survival function of a vector of values and vectors of parameters."""

_MAX_COUNT = 9e18  # NumPy's limit on a Poisson rate
_MIN_ACCEPTANCE_RATE = 0.1
_MAX_BISECTION_STEPS = 80


def is_vectorized_rv(node: Apply) -> bool:
    """Whether `node` is a library random variable, whose `rng_fn` broadcasts its parameters."""
    return (
        isinstance(node.op, RandomVariable)
        and not isinstance(node.op, CustomDistRV | SimulatorRV)
        and type(node.op).__module__.partition(".")[0] in ("pymc", "pytensor")
    )


def draw_batch(node: Apply, arrays: list[Any], draw_count: int, rng: np.random.Generator) -> Any:
    """`draw_count` draws of `node`, whose inputs `arrays` may have a leading axis of draws."""
    parameters = [
        array if np.ndim(array) > variable.ndim else np.expand_dims(array, 0)
        for array, variable in zip(arrays[2:], node.inputs[2:], strict=True)
    ]
    draw = _SAMPLERS.get(type(node.op), node.op.rng_fn)
    values = draw(rng, *parameters, (draw_count, *get_batch_shape(node, arrays)))
    return np.asarray(values, dtype=node.outputs[1].dtype)


def get_batch_shape(node: Apply, arrays: list[Any]) -> tuple[int, ...]:
    """The shape of one draw of a random variable, without its core dimensions."""
    if arrays[1] is not None:
        return tuple(arrays[1])
    parameters = zip(arrays[2:], node.inputs[2:], node.op.ndims_params, strict=True)
    return np.broadcast_shapes(
        *(np.shape(a)[np.ndim(a) - v.ndim : np.ndim(a) - core] for a, v, core in parameters)
    )


def get_core_shape(node: Apply, arrays: list[Any]) -> tuple[int, ...] | None:
    """The core dimensions of a draw, or None if the shapes of the parameters do not give them."""
    lengths = {
        name: length
        for array, names in zip(arrays[2:], node.op.inputs_sig, strict=True)
        for name, length in zip(reversed(names), reversed(np.shape(array)), strict=False)
    }
    names = node.op.output_sig
    return tuple(lengths[name] for name in names) if lengths.keys() >= set(names) else None


def find_overflows(node: Apply, arrays: list[Any]) -> Any:
    """Mask of the valid parameters for which a count would exceed int64. It may be a scalar."""
    if isinstance(node.op, basic.PoissonRV):
        return arrays[2] > _MAX_COUNT
    if isinstance(node.op, basic.NegBinomialRV):
        n, p = arrays[2:]
        return (1 - p) / p * (n + 10 * np.sqrt(n)) > _MAX_COUNT
    return False


def resample_truncated(
    values: Any,
    is_outside: Bools,
    arrays: Sequence[Any],
    base_op: RandomVariable,
    get_log_tails: Callable[[], tuple[LogTail, LogTail]],
    rng: np.random.Generator,
) -> Bools:
    """Redraw `values[is_outside]` in place, and return the mask of those that cannot be drawn.

    `arrays` holds the parameters and the lower and upper bound, each with the shape of `values`.
    Rejection sampling is used while it is efficient, and inversion of the CDF after that.
    """
    pending, acceptance_rate = np.nonzero(is_outside), 1.0
    while len(pending[0]) and acceptance_rate >= _MIN_ACCEPTANCE_RATE:
        *parameters, lower, upper = (array[pending] for array in arrays)
        values[pending] = proposals = base_op.rng_fn(rng, *parameters, len(lower))
        is_rejected = (proposals < lower) | (proposals > upper)
        pending, acceptance_rate = tuple(i[is_rejected] for i in pending), 1 - is_rejected.mean()
    has_failed = np.zeros(values.shape, dtype=bool)
    if len(pending[0]):
        *parameters, lower, upper = (array[pending] for array in arrays)
        is_integer = values.dtype.kind == "i"
        draws = _invert_cdf(*get_log_tails(), parameters, lower, upper, is_integer, rng)
        values[pending], has_failed[pending] = np.nan_to_num(draws), np.isnan(draws)
    return has_failed


def _invert_cdf(
    log_cdf: LogTail,
    log_sf: LogTail,
    parameters: Sequence[Any],
    lower: Floats,
    upper: Floats,
    is_integer: bool,
    rng: np.random.Generator,
) -> Floats:
    """Draws in [`lower`, `upper`] by bisection. NaN where the mass of the interval underflows."""
    low, high = np.clip(np.array([lower, upper], dtype=float), -1e15, 1e15)
    if is_integer:
        low, high = np.ceil(low) - 1, np.floor(high)
    is_upper_tail = log_cdf(low, *parameters) > np.log(0.5)

    def compute_log_tail(x: Floats) -> Floats:
        """The smaller tail, which keeps its precision far from the mode."""
        result = np.empty(len(x))
        for function, mask in (log_sf, is_upper_tail), (log_cdf, ~is_upper_tail):
            if mask.any():
                result[mask] = function(x[mask], *(parameter[mask] for parameter in parameters))
        return result

    uniform = rng.random(len(low))
    target = np.logaddexp(
        np.log(uniform) + compute_log_tail(high), np.log1p(-uniform) + compute_log_tail(low)
    )
    for _ in range(_MAX_BISECTION_STEPS):
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
        if is_integer:
            if (high - low <= 1).all():
                break
            middle = np.minimum(
                np.maximum(np.round(middle), low + 1), np.maximum(high - 1, low + 1)
            )
        log_tail = compute_log_tail(middle)
        is_below = np.where(is_upper_tail, log_tail > target, log_tail < target)
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.where(np.isfinite(target), high, np.nan)


def _draw_normal(rng: np.random.Generator, mu: Any, sigma: Any, size: tuple[int, ...]) -> Floats:
    values = rng.standard_normal(size)  # faster than `rng.normal` with broadcast parameters
    values *= sigma
    values += mu
    return values


def _draw_categorical(rng: np.random.Generator, p: Floats, size: tuple[int, ...]) -> Any:
    """PyTensor's implementation loops in Python."""
    return (rng.random((*size, 1)) > p.cumsum(axis=-1)[..., :-1]).sum(axis=-1)


def _draw_car(
    rng: np.random.Generator, mu: Any, w: Any, alpha: Any, tau: Any, _: Any, size: tuple[int, ...]
) -> Any:
    """Draws with precision tau (D - alpha W), as in the log density.

    PyMC's own draws have the square of that precision.
    """
    adjacency = _get_adjacency_matrix(w)
    scale = adjacency.sum(axis=0) ** -0.5
    eigenvalues, eigenvectors = _decompose((scale[:, None] * adjacency * scale).tobytes())
    precision = tau[..., None] * (1 - alpha[..., None] * eigenvalues)
    noise = rng.standard_normal((*size, len(scale))) / np.sqrt(precision)
    return mu + noise @ eigenvectors.T * scale


def _draw_icar(
    rng: np.random.Generator, w: Any, sigma: Any, zero_sum_sd: Any, size: tuple[int, ...]
) -> Any:
    """Draws from the Gaussian that the log density of `pm.ICAR` defines for a fixed `sigma`."""
    adjacency = _get_adjacency_matrix(w)
    if csgraph.connected_components(adjacency)[0] > 1:
        raise NotImplementedError("an ICAR prior on a disconnected graph W is improper.")
    eigenvalues, eigenvectors = _decompose(csgraph.laplacian(adjacency).tobytes())
    noise = rng.standard_normal((*size, len(adjacency)))
    contrasts = (noise[..., 1:] / np.sqrt(eigenvalues[1:])) @ eigenvectors[:, 1:].T
    return sigma[..., None] * contrasts + zero_sum_sd[..., None] * noise[..., :1]


@lru_cache(maxsize=2)  # every batch has the same graph
def _decompose(matrix: bytes) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of a symmetric float64 matrix."""
    elements = np.frombuffer(matrix)
    return np.linalg.eigh(elements.reshape(math.isqrt(len(elements)), -1))


def _get_adjacency_matrix(w: Any) -> Floats:
    if w.size != w.shape[-1] ** 2:
        raise NotImplementedError("the adjacency matrix W is random. Give a constant one.")
    return np.asarray(w, dtype=float).reshape(w.shape[-2:])


_SAMPLERS: dict[type, Callable[..., Any]] = {
    basic.NormalRV: _draw_normal,
    basic.CategoricalRV: _draw_categorical,
    CARRV: _draw_car,
    ICARRV: _draw_icar,
}
