"""The correction of the approximation, with its error control.

Stratified importance sampling comes first. Where its weights degenerate, as with hundreds of thin
regions or group effects, Metropolis chains take over. Change points always need the chains.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.latent.approximation import MAX_BATCH_SIZE, fit_approximation
from pymc_models.latent.metropolis import Chains, estimate_effective_counts
from pymc_models.latent.states import MAX_EMULATION_ERROR, Noise, NoiseMap, Trace
from pymc_models.latent.structure import LatentModel, LeafDensity

MIN_EFFECTIVE_COUNT = 400
"""What a reported fit needs of every hyperparameter and effect."""

_MIN_CHAIN_DRAW_COUNT = 512
_PILOT_COUNT = 128
_MAX_WEIGHTED_GROUP_COUNT = 100  # with an explicit effect each; beyond it chains are cheaper
_MIN_EFFICIENCY = 0.15  # effective over actual sample size
_MAX_CHAIN_COUNT, _MIN_CHAIN_COUNT = 128, 4
_MAX_REFINEMENT_COUNT = 3
_MAX_NOISE_COUNT = 4_000_000  # states times leaves in one Latin hypercube


class ApproximationError(ArithmeticError):
    """The approximation could not be computed, or not corrected to the required accuracy."""


class Accuracy(NamedTuple):
    """The engine's measure of its own error."""

    effective_count: float
    """Of the importance weights or, for chains, the least of any hyperparameter or effect."""
    emulation_error: float
    """The sd of the interpolated log likelihood about the exact one; 0 without interpolation."""
    is_metropolis: bool
    group_effective_count: float
    """As `effective_count`, but for chains that of the groups' own effects, if they have any."""


@dataclass(frozen=True, eq=False)
class Sample:
    trace: Trace
    """The hyperparameters by name, `coefficients`, `region_0` and so on, and any `effect`, `path`,
    `change_probability` and `cell_effect` of the groups."""
    log_weights: Floats
    likelihood: LeafDensity
    """The likelihood or its emulator, which is accurate near these draws."""
    emulation_error: float
    chain_effective_counts: tuple[float, float] | None = None
    """For the equally weighted draws of Metropolis chains."""

    @cached_property
    def weights(self) -> Floats:
        """Normalized, and truncated so that no chance draw from a tail decides a bound."""
        count = len(self.log_weights)
        weights = np.minimum(special.softmax(self.log_weights), max(count**0.5 / 3, 10) / count)
        return np.asarray(weights / weights.sum())

    @cached_property
    def accuracy(self) -> Accuracy:
        if counts := self.chain_effective_counts:
            return Accuracy(counts[0], self.emulation_error, True, counts[1])
        count = float(1 / (special.softmax(self.log_weights) ** 2).sum())
        return Accuracy(count, self.emulation_error, False, count)

    @property
    def efficiency(self) -> float:
        return self.accuracy.effective_count / len(self.weights)

    def resample(self, count: int, rng: np.random.Generator) -> Trace:
        """Equally weighted draws."""
        if self.chain_effective_counts and count >= len(self.weights):
            return self.trace
        index = resample_indices(self.weights, count, rng)
        return {name: values[index] for name, values in self.trace.items()}


def resample_indices(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling."""
    cumulative = weights.cumsum()
    levels = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return np.asarray(cumulative.searchsorted(levels))


@contextmanager
def _handle_numerical_errors() -> Iterator[None]:
    """A state that overflows gets no weight, and a failed factorization is an error."""
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise ApproximationError(f"The Gaussian approximation failed: {error}.") from error


class Sampler:
    """An approximation that adapts to each batch of draws, and the importance sample so far."""

    @_handle_numerical_errors()
    def __init__(self, model: LatentModel, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        noise_map = NoiseMap(fit_approximation(model, rng), model.likelihood)
        self.noise_map = noise_map.emulate(rng).profile_proposal(rng)
        self.importance_sample: Sample | None = None
        """None once the weights have degenerated."""
        has_many_effects = model.group_effect and model.group_count > _MAX_WEIGHTED_GROUP_COUNT
        if not (model.paths or has_many_effects):
            self.importance_sample = self._sample_pilot()

    @_handle_numerical_errors()
    def sample(self, effective_count: float, chain_draw_count: float = 0) -> Sample:
        """An importance sample of at least this effective size, or else chains about as long.

        The effects of the chains then have about this size, or `chain_draw_count` if that is more,
        and their hyperparameters an eighth of it.
        """
        while sample := self.importance_sample:
            if (shortfall := effective_count - sample.accuracy.effective_count) <= 0:
                return sample
            self._refit_proposal(sample)
            count = min(
                int(shortfall / max(sample.efficiency, 0.75)) + 32,
                4 * len(sample.log_weights),
                max(_MAX_NOISE_COUNT // self.model.matrix.shape[1], _PILOT_COUNT),
            )
            sample = self._extend_sample(sample, self.noise_map.sample_noise(count, self.rng))
            self.importance_sample = sample if sample.efficiency >= _MIN_EFFICIENCY else None
        return self._sample_by_metropolis(max(effective_count, chain_draw_count))

    def _sample_pilot(self) -> Sample | None:
        """A first batch with usable weights and an accurate emulator, after adapting both."""
        for attempt in range(_MAX_REFINEMENT_COUNT):
            noise = self.noise_map.sample_noise(_PILOT_COUNT << bool(attempt), self.rng)
            sample = self._extend_sample(None, noise)
            if not sample.efficiency > 0:
                break
            noise = noise.take(resample_indices(sample.weights, 32, self.rng))
            error = self.noise_map.measure_emulation_error(noise)
            if error <= MAX_EMULATION_ERROR and sample.efficiency >= 2 * _MIN_EFFICIENCY:
                return replace(sample, emulation_error=error)
            self._refit_proposal(sample)
            if error > MAX_EMULATION_ERROR:
                noise_map = self.noise_map
                self.noise_map = (
                    noise_map.drop_emulator() if attempt else noise_map.emulate(self.rng)
                )
        return None

    def _refit_proposal(self, sample: Sample) -> None:
        points = sample.trace["points"][resample_indices(sample.weights, 1024, self.rng)]
        self.noise_map = self.noise_map.refit_proposal(points, sample.accuracy.effective_count)

    def _extend_sample(self, sample: Sample | None, noise: Noise) -> Sample:
        traces, log_weights = ([sample.trace], [sample.log_weights]) if sample else ([], [])
        size = max(MAX_BATCH_SIZE // self.model.matrix.shape[1], 1)
        for start in range(0, len(noise.root), size):
            state = self.noise_map.evaluate(noise.take(np.s_[start : start + size]))
            traces.append(state.get_draws())
            log_weight = state.sum_log_weights()
            log_weights.append(np.where(np.isfinite(log_weight), log_weight, -np.inf))
        trace = {name: np.concatenate([each[name] for each in traces]) for name in traces[0]}
        error = sample.emulation_error if sample else 0.0
        return Sample(trace, np.concatenate(log_weights), self.noise_map.likelihood, error)

    def _sample_by_metropolis(self, target_count: float) -> Sample:
        """Extend a run that falls a little short. After any other, refit and start a longer one."""
        draw_count = max(int(1.15 * target_count), _MIN_CHAIN_DRAW_COUNT)
        required_count = min(max(draw_count / 8, MIN_EFFECTIVE_COUNT), target_count / 1.5)
        chains = self._start_chains(draw_count)
        sweep_count = -(-draw_count // chains.chain_count)
        chains.warm_up(max(sweep_count // 12, 24 if self.model.paths else 8))
        if sweep_count >= 32:
            chains.warm_up(sweep_count // 12)
        emulation_error, stride = chains.verify_emulator(), chains.choose_stride(sweep_count)
        trace = chains.run(sweep_count, stride)
        for refinement_count in range(_MAX_REFINEMENT_COUNT + 1):
            effective_counts = estimate_effective_counts(trace, self.model)
            shortfall = required_count / effective_counts[0]
            if shortfall <= 1 or refinement_count == _MAX_REFINEMENT_COUNT:
                break
            chains.adapt_proposal(trace["points"])
            if shortfall <= 2.5:
                extra = chains.run(max(int(sweep_count * (1.25 * shortfall - 1)), stride), stride)
                trace = {name: np.concatenate([trace[name], extra[name]], axis=1) for name in trace}
                sweep_count = stride * trace["points"].shape[1]
            else:
                sweep_count = int(sweep_count * np.clip(shortfall / 2, 1, 3))
                chains.adapt_transport()
                chains.warm_up(max(sweep_count // 8, 8))
                emulation_error = chains.verify_emulator()
                stride = chains.choose_stride(sweep_count)
                trace = chains.run(sweep_count, stride)
        trace = {name: values.reshape(-1, *values.shape[2:]) for name, values in trace.items()}
        log_weights, likelihood = np.zeros(len(trace["points"])), chains.noise_map.likelihood
        return Sample(trace, log_weights, likelihood, emulation_error, effective_counts)

    def _start_chains(self, draw_count: int) -> Chains:
        state_size = 2 * self.model.matrix.shape[1]  # the current state and the proposed one
        count = min(MAX_BATCH_SIZE // state_size, draw_count // 8, _MAX_CHAIN_COUNT)
        count //= 4 if self.model.paths else 1  # change points need more sweeps to be found
        count = 1 << max(count, _MIN_CHAIN_COUNT).bit_length() - 1
        noise = self.noise_map.sample_noise(count, self.rng)
        return Chains(self.noise_map, noise._replace(root=0.8 * noise.root), self.rng)
