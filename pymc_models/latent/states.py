"""States of a model as functions of standard normal noise, each with its importance weight."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from checks.arrays import Bools, Floats
from pymc_models.latent.approximation import (
    Approximation,
    build_objective,
    constrain_points,
    refit_transport,
    sample_blocks,
)
from pymc_models.latent.structure import LatentModel, LeafDensity, LeafValues, LogLikelihood
from pymc_models.latent.transport import ArgumentRecorder, Block, Root

MAX_EMULATION_ERROR = 0.05
"""The largest sd of the error in the log likelihood. It bounds the bias of any mean, in sds."""

_EMULATOR_STATE_COUNT = 32
_VERIFIED_STATE_COUNT = 8
_UNRECORDED = ("excess_variance", "changes")

type Trace = dict[str, NDArray[Any]]
"""Arrays by name, with the draws on the first axis."""


class Noise(NamedTuple):
    root: Floats
    """Of the hyperparameters, the centre and the dense terms, in that order."""
    levels: list[Floats]
    """Of each level of regions, then of the groups."""
    changes: Bools | None
    """The change points, which are discrete and so stand for themselves."""

    def take(self, states: Any) -> "Noise":
        changes = None if self.changes is None else self.changes[states]
        return Noise(self.root[states], [noise[states] for noise in self.levels], changes)


class State(NamedTuple):
    """A batch of states."""

    noise: Noise
    points: Floats
    """The unconstrained hyperparameters."""
    root: Root
    blocks: list[Block]

    def sum_log_weights(self) -> Floats:
        nested = sum(block.log_weight.sum(axis=1) for block in self.blocks)
        return np.asarray(self.root.log_weight + nested)

    def get_draws(self) -> Trace:
        draws = {name: values[:, 0] for name, values in self.root.hyperparameters.items()}
        draws |= {"points": self.points, "coefficients": self.root.coefficients}
        draws |= {f"region_{i}": block.values["effect"] for i, block in enumerate(self.blocks[:-1])}
        return draws | {k: v for k, v in self.blocks[-1].values.items() if k not in _UNRECORDED}


def sample_stratified(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """A Latin hypercube of standard normals: each entry of the first axis is an exact draw."""
    strata = np.broadcast_to(np.arange(shape[0], dtype=float), shape[::-1])
    uniforms = (rng.permuted(strata, axis=-1).T + rng.random(shape)) / shape[0]
    return np.ascontiguousarray(special.ndtri(uniforms.clip(1e-16, 1 - 1e-16)))


@dataclass(frozen=True, eq=False)
class NoiseMap:
    """The map from noise to states: the approximation, and the likelihood that weights them."""

    approximation: Approximation
    likelihood: LeafDensity
    """The model's own, or an emulator of it."""

    @property
    def model(self) -> LatentModel:
        return self.approximation.transport.model

    @property
    def is_emulated(self) -> bool:
        return self.likelihood is not self.model.likelihood

    def sample_noise(self, count: int, rng: np.random.Generator) -> Noise:
        transport, proposal, changes = self.approximation
        root = sample_stratified(rng, (count, len(proposal.quantiles) + 1 + len(self.model.matrix)))
        levels = [sample_stratified(rng, (count, *shape)) for shape in transport.noise_shapes]
        return Noise(
            root, levels, None if changes is None else changes[np.arange(count) % len(changes)]
        )

    def evaluate(self, noise: Noise, log_likelihood: LogLikelihood | None = None) -> State:
        transport, proposal, _ = self.approximation
        size = len(proposal.quantiles)
        points, log_weight = proposal.transform_noise(noise.root[:, :size])
        hyperparameters, log_prior = constrain_points(self.model, points)
        root = transport.sample_root(hyperparameters, noise.root[:, size:])
        root = root._replace(log_weight=root.log_weight + log_weight + log_prior)
        log_likelihood = log_likelihood or self.likelihood.compute_log_likelihood
        blocks = sample_blocks(transport, root, [], noise.levels, noise.changes, log_likelihood)
        return State(noise, points, root, blocks)

    def profile_proposal(self, rng: np.random.Generator) -> "NoiseMap":
        transport, proposal, changes = self.approximation
        noise = [rng.standard_normal((1, *shape)) for shape in transport.noise_shapes]
        objective = build_objective(transport, noise, changes, self.likelihood)
        approximation = self.approximation._replace(proposal=proposal.profile(objective))
        return replace(self, approximation=approximation)

    def refit_proposal(self, points: Floats, effective_count: float) -> "NoiseMap":
        proposal = self.approximation.proposal.refit(points, effective_count)
        return replace(self, approximation=self.approximation._replace(proposal=proposal))

    def refit_transport(self, noise: Noise, rng: np.random.Generator) -> "NoiseMap":
        """Linearize the likelihood again, about the states of this posterior `noise`."""
        state, values = self._compute_leaf_values(noise)
        reference = constrain_points(self.model, np.median(state.points, axis=0)[None])[0]
        transport = refit_transport(
            self.approximation.transport, values, state.blocks[-1], reference
        )
        approximation = self.approximation._replace(transport=transport, changes=noise.changes)
        refitted = replace(self, approximation=approximation)
        return refitted.emulate(rng) if self.is_emulated else refitted

    def emulate(self, rng: np.random.Generator) -> "NoiseMap":
        """Interpolate the likelihood over the range of the approximation's own draws."""
        values = self._compute_leaf_values(self.sample_noise(_EMULATOR_STATE_COUNT, rng))[1]
        exact = self.model.likelihood
        emulator = exact.emulate(values, self.approximation.transport.linearization)
        return replace(self, likelihood=emulator or exact)

    def drop_emulator(self) -> "NoiseMap":
        return replace(self, likelihood=self.model.likelihood)

    def measure_emulation_error(self, noise: Noise) -> float:
        """The sd of the emulator's error in the log likelihood, over some of these states."""
        if not self.is_emulated:
            return 0.0
        stride = max(len(noise.root) // _VERIFIED_STATE_COUNT, 1)
        values = self._compute_leaf_values(noise.take(np.s_[::stride]))[1]
        errors = self.model.likelihood.compute_log_likelihood(values).sum(axis=1)
        errors -= self.likelihood.compute_log_likelihood(values).sum(axis=1, dtype=float)
        return float(np.nan_to_num(errors.std(ddof=1), nan=np.inf))

    def _compute_leaf_values(self, noise: Noise) -> tuple[State, LeafValues]:
        recorder = ArgumentRecorder(self.model.group_count)
        return self.evaluate(noise, recorder), recorder.values
