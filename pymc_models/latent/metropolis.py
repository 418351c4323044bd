"""Metropolis steps on many chains at once, for a posterior whose importance weights degenerate.

Every move is a preconditioned Crank-Nicolson step on the noise: at its full size, an independent
draw from the approximation. The nodes of a level are accepted one by one, so the acceptance rate
does not fall with their number, as the weight of a joint importance draw does.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from checks.arrays import Bools, Floats
from pymc_models.latent.approximation import get_parent, sample_blocks, sample_change_probability
from pymc_models.latent.states import (
    MAX_EMULATION_ERROR,
    Noise,
    NoiseMap,
    State,
    Trace,
    sample_stratified,
)
from pymc_models.latent.structure import TAIL_SCORE, LatentModel
from pymc_models.latent.transport import Block

_BATCH_COUNT = 64
_MAX_STORED_VALUES = 20_000_000
_MAX_MEAN_STEP = 16.0


class Chains:
    """The current state of every chain, and the moves that update it in place."""

    def __init__(self, noise_map: NoiseMap, start: Noise, rng: np.random.Generator) -> None:
        self.noise_map, self.model, self.rng = noise_map, noise_map.model, rng
        self.state, self.chain_count = noise_map.evaluate(start), len(start.root)
        self.change_probability = np.zeros(self.chain_count)
        self.step_sizes = np.full(len(start.levels) + 2, 3.0)
        """The mean step of each level, of the hyperparameters and of the coefficients."""
        self.target_rates = np.array([0.5] * len(start.levels) + [0.2, 0.5])

    def warm_up(self, sweep_count: int) -> None:
        """Run while tuning the step sizes, and then refit the hyperparameters' proposal."""
        points = []
        gain = min(self.chain_count**0.5 / 8, 1.0)
        for _ in range(sweep_count):
            excess = gain * (self._sweep() - self.target_rates)
            self.step_sizes = (self.step_sizes * np.exp(excess)).clip(0.02, _MAX_MEAN_STEP)
            points.append(self.state.points.copy())
        self.adapt_proposal(np.stack(points[sweep_count // 4 :], axis=1))
        for _ in range(2):
            self._sweep()

    def adapt_proposal(self, points: Floats) -> None:
        """Refit it to `points` (chain, draw, variable), and leave the chains where they are."""
        moves = np.count_nonzero(np.diff(points[..., 0], axis=1)) * min(self.step_sizes[-2], 1) ** 2
        noise_map = self.noise_map.refit_proposal(points.reshape(-1, points.shape[-1]), moves / 2)
        noise = noise_map.approximation.proposal.compute_noise(self.state.points)
        self.state.noise.root[:, : noise.shape[1]] = noise
        self._restart(noise_map)

    def adapt_transport(self) -> None:
        self._restart(self.noise_map.refit_transport(self.state.noise, self.rng))

    def verify_emulator(self) -> float:
        """Its error. If that is too large, interpolate afresh, and then stop interpolating."""
        for repair in self.adapt_transport, lambda: self._restart(self.noise_map.drop_emulator()):
            error = self.noise_map.measure_emulation_error(self.state.noise)
            if error <= MAX_EMULATION_ERROR:
                return error
            repair()
            self.warm_up(8)
        return 0.0

    def choose_stride(self, sweep_count: int) -> int:
        """The thinning that fits a trace in `_MAX_STORED_VALUES`, but keeps 1,000 draws."""
        size = sum(values.size for values in self._get_draws().values())
        stride = -(-size * sweep_count // _MAX_STORED_VALUES)
        return max(min(stride, sweep_count * self.chain_count // 1000), 1)

    def run(self, sweep_count: int, stride: int) -> Trace:
        """Arrays (chain, draw, ...) of one sweep in `stride`, with fixed settings."""
        length = sweep_count // stride
        trace = {
            name: np.empty((self.chain_count, length, *values.shape[1:]), values.dtype)
            for name, values in self._get_draws().items()
        }
        for index in range(length):
            for _ in range(stride):
                self._sweep()
            for name, values in self._get_draws().items():
                trace[name][:, index] = values
        return trace

    def _get_draws(self) -> Trace:
        changes = {"change_probability": self.change_probability} if self.model.paths else {}
        return self.state.get_draws() | changes

    def _restart(self, noise_map: NoiseMap) -> None:
        self.noise_map, self.state = noise_map, noise_map.evaluate(self.state.noise)

    def _sweep(self) -> Floats:
        """Update every variable once. Returns the acceptance rates, ordered as `step_sizes`."""
        rates = self.target_rates.copy()
        hyper_step, is_joint = self.step_sizes[-2], self.step_sizes[-2] >= 1
        names, size = list(self.model.hyperpriors), self.state.noise.root.shape[1]
        is_hyperparameter = np.arange(size) < len(names)
        steps = hyper_step * (is_hyperparameter | is_joint)
        if paths := self.model.paths:  # the change points tie down their size, so it moves less
            if self.rng.random() < 0.25:
                self._move_root(steps)
            steps[names.index(paths.change_size)] = 0
        rates[-2] = self._move_root(steps)
        if not is_joint:
            rates[-1] = self._move_root(self.step_sizes[-1] * ~is_hyperparameter)
        for level, noise in enumerate(self.state.noise.levels):
            if noise.size:
                rates[level] = self._move_level(level)
        return rates

    def _sample_steps(self, mean_step: Floats | float, shape: tuple[int, ...]) -> Floats:
        """A step of random size for each block of `shape`, so that none can stay stuck."""
        return np.asarray(np.minimum(mean_step * self.rng.standard_exponential(shape), 1.0))

    def _accept_proposals(self, proposed: Floats, current: Floats) -> Bools:
        threshold = current - self.rng.standard_exponential(current.shape)
        return np.asarray(np.isfinite(proposed) & ~(proposed <= threshold))

    def _move_root(self, mean_steps: Floats) -> float:
        """Move the hyperparameters and coefficients. The effects follow, with their noise fixed."""
        old, noise = self.state, self.state.noise.root
        steps = self._sample_steps(mean_steps, (self.chain_count, 1))
        noise = _mix_noise(noise, self.rng.standard_normal(noise.shape), steps)
        new = self.noise_map.evaluate(old.noise._replace(root=noise))
        accepted = self._accept_proposals(new.sum_log_weights(), old.sum_log_weights())
        for target, source in zip(_list_arrays(old), _list_arrays(new), strict=True):
            if len(target) == self.chain_count:  # otherwise it is the same in every state
                target[accepted] = source[accepted]
        return float(accepted.mean())

    def _move_level(self, level: int) -> float:
        """Move one level's noise, and accept or reject each node with its descendants."""
        state, nestings, noise = self.state, self.model.nestings, list(self.state.noise.levels)
        transport, is_group_level = self.noise_map.approximation.transport, level == len(noise) - 1
        shape = (self.chain_count, *[1] * is_group_level, noise[level].shape[-1])
        # Stratifying over the chains removes most of the Monte Carlo error of accepted effects.
        fresh = sample_stratified(self.rng, shape)
        if is_group_level:
            others = self.rng.standard_normal(noise[level][:, 1:].shape)
            fresh = np.concatenate([fresh, others], axis=1)
        steps = self._sample_steps(self.step_sizes[level], shape)
        noise[level] = _mix_noise(noise[level], fresh, steps)
        changes, log_factor = state.noise.changes, np.zeros(1)
        if is_group_level and changes is not None:
            self.change_probability = sample_change_probability(self.model, changes, self.rng)
            parent = get_parent(state.blocks[:-1])
            problem = transport.build_change_problem(state.root, parent, self.change_probability)
            changes, log_factor = problem.propose_changes(changes, self.rng)
        log_likelihood = self.noise_map.likelihood.compute_log_likelihood
        blocks = sample_blocks(
            transport, state.root, state.blocks[:level], noise, changes, log_likelihood
        )

        def sum_subtrees(blocks: list[Block]) -> Floats:
            total = blocks[-1].log_weight
            for inner in range(len(blocks) - 1, level, -1):
                total = blocks[inner - 1].log_weight + nestings[inner].sum_children(total)
            return total

        accepted = self._accept_proposals(
            sum_subtrees(blocks) - log_factor, sum_subtrees(state.blocks)
        )
        rate = float(accepted.mean())
        _copy_accepted(state.noise.levels[level], noise[level], accepted)
        for inner in range(level, len(blocks)):
            accepted = nestings[inner].expand_parents(accepted) if inner > level else accepted
            old, new = state.blocks[inner], blocks[inner]
            _copy_accepted(old.log_weight, new.log_weight, accepted)
            for name, values in old.values.items():  # `changes` is the array of `state.noise`
                _copy_accepted(values, new.values[name], accepted)
        return rate


def _mix_noise(noise: Floats, fresh: Floats, steps: Floats) -> Floats:
    return np.asarray(np.sqrt(1 - steps * steps) * noise + steps * fresh)


def _copy_accepted(target: NDArray[Any], source: NDArray[Any], accepted: Bools) -> None:
    np.copyto(target, source, where=accepted if target.ndim == 2 else accepted[:, None])


def _list_arrays(state: State) -> list[NDArray[Any]]:
    root = state.root
    arrays = [state.noise.root, state.points, *root.hyperparameters.values()]
    arrays += [root.coefficients, root.log_weight, root.leaf_precision, root.leaf_predictor]
    arrays += [array for message in root.messages for array in message]
    for block in state.blocks:
        arrays += [block.log_weight, *block.values.values()]
    return arrays


def estimate_effective_counts(trace: Trace, model: LatentModel) -> tuple[float, float]:
    """The least effective sample size of all that is reported, and that of what groups rest on.

    They come from batch means. A drift over the run counts as error.
    """
    unreported = TAIL_SCORE, model.paths and model.paths.change_size
    is_reported = [name not in unreported for name in model.hyperpriors]
    monitored = [trace["points"][..., is_reported], trace["coefficients"]]
    monitored += [trace[f"region_{level}"] for level in range(len(model.regions))]
    if model.group_effect:
        monitored.append(trace["path"][:, :, -1] if model.paths else trace["effect"])
    centred = [values - values[:, -1].mean(axis=0) for values in monitored]
    draws = np.concatenate(centred, axis=-1, dtype=np.float32)
    chain_count, length, _ = draws.shape
    for limit in 2.0, np.inf:  # values far beyond an interval's bounds do not move them
        draws -= draws.mean(axis=(0, 1))
        draws /= np.sqrt(np.einsum("cdq,cdq->q", draws, draws) / (chain_count * length))
        draws.clip(-limit, limit, out=draws)
    split_count = min(max(_BATCH_COUNT // chain_count, 1), length)
    kept = draws[:, : length - length % split_count]
    means = kept.reshape(chain_count * split_count, length // split_count, -1).mean(axis=1)
    variance = means.var(axis=0, ddof=1) / len(means)
    drift = draws[:, : length // 2].mean(axis=(0, 1))
    variance = variance + np.maximum(drift**2 - 16 * variance, 0)
    counts = np.nan_to_num(np.minimum(1 / variance, chain_count * length), nan=1.0)
    of_groups = counts[-model.group_count :] if model.group_effect else counts
    return float(counts.min()), float(of_groups.min())
