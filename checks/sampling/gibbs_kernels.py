"""Numba kernels of NUTS within Gibbs. They are independent of the model, and cached on disk.

A point is one float vector: the continuous values, then the discrete ones. A log density is a
compiled function `(point, data, output) -> logp`, which also fills the vector `output`.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from checks.arrays import Bools, Floats, Ints

type LogDensity = Any

MAX_ENERGY_ERROR = 1000.0  # a larger error is a divergence, as in PyMC and Stan
MAX_ENUMERATED_COUNT = 128  # support size, above which a variable takes random-walk steps
_RANDOM_WALK_ACCEPTANCE = 0.44  # optimal in one dimension


def _jit[F](function: F) -> F:
    compiled: F = numba.njit(function, cache=True, nogil=True, error_model="numpy")
    return compiled


class DiscreteBlocks(NamedTuple):
    """The discrete variables, one entry each."""

    start: Ints
    stop: Ints
    """`start` and `stop` delimit the variable's elements in a point."""
    lower: Floats
    upper: Floats
    """Inclusive bounds on the support. Infinite where unknown."""


class TuningState(NamedTuple):
    """Arrays that warm-up updates in place."""

    step_size: Floats
    """Shape (1,)."""
    inverse_mass: Floats
    walk_scale: Floats
    """The standard deviation of the random-walk proposal, for each element of a point."""
    is_factorized: Bools
    """Whether each discrete variable's elements have so far been conditionally independent."""


@_jit
def run_iterations(
    joint_density: LogDensity,
    discrete_density: LogDensity,
    point: Floats,
    data: Floats,
    blocks: DiscreteBlocks,
    tuning: TuningState,
    iteration_count: int,
    is_warmup: bool,
    target_accept: float,
    max_treedepth: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Bools, Ints]:
    """Advance `point` in place. Returns each iteration's point, gradient, divergence and depth.

    `joint_density` outputs its gradient in the continuous values. `discrete_density` sums the
    factors that depend on discrete values, and outputs each element's own share of that sum.
    """
    points = np.empty((iteration_count, len(point)))
    gradients = np.zeros((iteration_count, len(tuning.inverse_mass)))
    diverging = np.zeros(iteration_count, dtype=np.bool_)
    depths = np.zeros(iteration_count, dtype=np.int64)
    log_step_size = mean_log_step_size = math.log(tuning.step_size[0])
    shrinkage_target, error_sum = log_step_size + math.log(2), 0.0
    for index in range(iteration_count):
        learning_rate = (index + 1) ** -0.5 if is_warmup else 0.0
        for block in range(len(blocks.start)):
            _update_discrete(
                discrete_density, point, data, blocks, block, tuning, learning_rate, rng
            )
        if len(tuning.inverse_mass):
            step_size = math.exp(log_step_size) * (0.9 + 0.2 * rng.random())
            acceptance, diverging[index], depths[index] = _update_continuous(
                joint_density,
                point,
                data,
                gradients[index],
                tuning.inverse_mass,
                step_size,
                max_treedepth,
                rng,
            )
            if is_warmup:  # dual averaging, with the constants of Hoffman and Gelman (2014)
                error_sum += target_accept - acceptance
                gain = math.sqrt(index + 1) / (0.05 * (index + 11))
                log_step_size = shrinkage_target - gain * error_sum
                mean_log_step_size += (index + 1) ** -0.75 * (log_step_size - mean_log_step_size)
        _copy(point, points[index])
    tuning.step_size[0] = math.exp(mean_log_step_size)
    return points, gradients, diverging, depths


@_jit
def _update_discrete(
    density: LogDensity,
    point: Floats,
    data: Floats,
    blocks: DiscreteBlocks,
    block: int,
    tuning: TuningState,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Update one variable: jointly if it factorises, and otherwise an element at a time."""
    start, stop = blocks.start[block], blocks.stop[block]
    lower, upper = blocks.lower[block], blocks.upper[block]
    if upper - lower < MAX_ENUMERATED_COUNT:
        value_count = int(upper - lower) + 1
        # Sweeps that start each warm-up window leave states where dependence would go unnoticed.
        if not tuning.is_factorized[block] or learning_rate > 0.4 or stop - start == 1:
            first, last = start, stop
        else:  # one element, which keeps the chain irreducible whatever the joint proposal
            first = start + int(rng.random() * (stop - start))
            last = first + 1
        for index in range(first, last):
            _sample_enumerated(density, point, data, index, index + 1, lower, value_count, rng)
        if tuning.is_factorized[block] and stop - start > 1:
            is_exact = _sample_enumerated(
                density, point, data, start, stop, lower, value_count, rng
            )
            if learning_rate and not is_exact:
                tuning.is_factorized[block] = False
        return
    shares = np.empty(len(point))
    logp = density(point, data, shares)
    for index in range(start, stop):
        previous = point[index]
        step = tuning.walk_scale[index] * rng.standard_normal()
        point[index] += math.copysign(math.floor(abs(step)) + 1, step)
        proposed = density(point, data, shares) if lower <= point[index] <= upper else -np.inf
        is_accepted = math.log(rng.random()) < proposed - logp
        if is_accepted:
            logp = proposed
        else:
            point[index] = previous
        factor = math.exp(learning_rate * (is_accepted - _RANDOM_WALK_ACCEPTANCE))
        tuning.walk_scale[index] = max(tuning.walk_scale[index] * factor, 1.0)


@_jit
def _sample_enumerated(
    density: LogDensity,
    point: Floats,
    data: Floats,
    start: int,
    stop: int,
    lower: float,
    value_count: int,
    rng: np.random.Generator,
) -> bool:
    """Resample `point[start:stop]`, and return whether that was an exact Gibbs step.

    Each element is proposed in proportion to its share of the density at each value. A
    Metropolis-Hastings test keeps the update valid if the elements are not independent.
    """
    size, previous, shares = stop - start, point.copy(), np.empty(len(point))
    previous_logp = density(point, data, shares) if size > 1 else 0.0
    log_weights = np.empty((size, value_count))
    for value in range(value_count):
        point[start:stop] = lower + value
        logp = density(point, data, shares)
        for element in range(size):
            share = logp if size == 1 else shares[start + element]
            log_weights[element, value] = share if share < np.inf else -np.inf
    log_ratio = 0.0
    for element in range(size):
        previous_value = int(previous[start + element] - lower)
        value = _sample_index(log_weights[element], previous_value, rng)
        point[start + element] = lower + value
        log_ratio += log_weights[element, previous_value] - log_weights[element, value]
    if size == 1:
        return True
    log_ratio += density(point, data, shares) - previous_logp
    if not math.log(rng.random()) < log_ratio:
        _copy(previous, point)
    return bool(abs(log_ratio) < 1e-6)


@_jit
def _sample_index(log_weights: Floats, default: int, rng: np.random.Generator) -> int:
    """An index in proportion to its weight, or `default` if every weight is zero."""
    maximum = -np.inf
    for log_weight in log_weights:
        maximum = max(maximum, log_weight)
    selected, total = default, 0.0
    for index in range(len(log_weights)):
        weight = math.exp(log_weights[index] - maximum)
        total += weight
        if rng.random() * total < weight:
            selected = index
    return selected


@_jit
def _update_continuous(
    density: LogDensity,
    point: Floats,
    data: Floats,
    gradient: Floats,
    inverse_mass: Floats,
    step_size: float,
    max_treedepth: int,
    rng: np.random.Generator,
) -> tuple[float, bool, int]:
    """One multinomial NUTS transition (Betancourt, 2017). Fills `gradient` at the initial point.

    Returns the mean acceptance probability, whether it diverged, and the tree depth.
    """
    size = len(inverse_mass)
    # The backward and the forward end of the trajectory.
    positions, momenta, gradients = (
        np.empty((2, len(point))),
        np.empty((2, size)),
        np.empty((2, size)),
    )
    # For each open subtree: its first momentum, and the sum of the momenta before it.
    first_momenta, earlier_sums = np.empty((max_treedepth, size)), np.empty((max_treedepth, size))
    momentum_sum, zeros, proposal = np.empty(size), np.zeros(size), point.copy()

    initial_energy = -density(point, data, gradient)
    for index in range(size):
        noise = rng.standard_normal()
        momentum_sum[index] = noise / math.sqrt(inverse_mass[index])
        initial_energy += noise**2 / 2
    for end in range(2):
        _copy(point, positions[end])
        _copy(momentum_sum, momenta[end])
        _copy(gradient, gradients[end])

    log_weight, acceptance_sum, step_count = 0.0, 0.0, 0
    for depth in range(max_treedepth):
        end = int(rng.random() < 0.5)
        position, momentum, step = positions[end], momenta[end], (2 * end - 1) * step_size
        subtree_log_weight = -np.inf
        for leaf in range(1 << depth):
            energy = _leapfrog(
                density, position, data, momentum, gradients[end], inverse_mass, step
            )
            log_leaf_weight = initial_energy - energy
            step_count += 1
            if not -MAX_ENERGY_ERROR < log_leaf_weight < np.inf:
                return acceptance_sum / step_count, True, depth
            acceptance_sum += math.exp(min(log_leaf_weight, 0.0))
            subtree_log_weight = np.logaddexp(subtree_log_weight, log_leaf_weight)
            if rng.random() < math.exp(log_leaf_weight - subtree_log_weight):
                _copy(position, proposal)
            for level in range(depth):
                if leaf % (2 << level) == 0:
                    _copy(momentum, first_momenta[level])
                    _copy(momentum_sum, earlier_sums[level])
            for index in range(size):
                momentum_sum[index] += momentum[index]
            for level in range(depth):
                if (leaf + 1) % (2 << level) == 0 and _is_turning(
                    first_momenta[level], momentum, momentum_sum, earlier_sums[level], inverse_mass
                ):
                    return acceptance_sum / step_count, False, depth
        if math.log(rng.random()) < subtree_log_weight - log_weight:
            _copy(proposal, point)
        log_weight = np.logaddexp(log_weight, subtree_log_weight)
        if _is_turning(momenta[0], momenta[1], momentum_sum, zeros, inverse_mass):
            return acceptance_sum / step_count, False, depth + 1
    return acceptance_sum / step_count, False, max_treedepth


@_jit
def _leapfrog(
    density: LogDensity,
    position: Floats,
    data: Floats,
    momentum: Floats,
    gradient: Floats,
    inverse_mass: Floats,
    step: float,
) -> float:
    """Take one step in place, and return the new energy."""
    for index in range(len(momentum)):
        momentum[index] += step / 2 * gradient[index]
        position[index] += step * inverse_mass[index] * momentum[index]
    energy: float = -density(position, data, gradient)
    for index in range(len(momentum)):
        momentum[index] += step / 2 * gradient[index]
        energy += inverse_mass[index] * momentum[index] ** 2 / 2
    return energy


@_jit
def _is_turning(
    first: Floats, last: Floats, total: Floats, excluded: Floats, inverse_mass: Floats
) -> bool:
    """The U-turn criterion of a trajectory whose momenta sum to `total - excluded`."""
    first_product = last_product = 0.0
    for index in range(len(first)):
        displacement = inverse_mass[index] * (total[index] - excluded[index])
        first_product += displacement * first[index]
        last_product += displacement * last[index]
    return first_product <= 0 or last_product <= 0


@_jit
def _copy(source: Floats, target: Floats) -> None:
    """`target[:] = source`, which takes Numba several seconds longer to compile."""
    for index in range(len(source)):
        target[index] = source[index]
