"""Each group's likelihood with its own effects integrated out, as cross-validation needs."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from checks.arrays import Bools, Floats
from pymc_models.latent.approximation import MAX_BATCH_SIZE, build_transport, refit_transport
from pymc_models.latent.structure import HyperValues, LatentModel, LogLikelihood
from pymc_models.latent.transport import ArgumentRecorder, Block

_NODES, _WEIGHTS = hermegauss(9)
_PILOT_STATE_COUNT = 32
_REFIT_COUNT = 6


@np.errstate(all="ignore")
def integrate_groups(
    model: LatentModel,
    hyperparameters: HyperValues,
    coefficients: Floats,
    region_offsets: Floats,
    change_probability: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Log marginal likelihoods (draw_count, group_count), up to the likelihood's own constants.

    The group effect takes Gauss-Hermite nodes about its conditional mode. At each node, the other
    effects of the group take one importance sample from the Gaussian approximation.
    `region_offsets` sums the effects of each innermost region and its ancestors.
    """
    draw_count, exact = len(coefficients), model.likelihood.compute_log_likelihood
    reference = {name: np.median(v, axis=0, keepdims=True) for name, v in hyperparameters.items()}
    transport = build_transport(model, reference)

    def sample_groups(
        draws: slice | np.ndarray, nodes: Floats, log_likelihood: LogLikelihood
    ) -> tuple[list[Block], Floats | float]:
        """A block for each node, and the log weight of the change points that they share."""
        selected = {name: values[draws] for name, values in hyperparameters.items()}
        root = transport.build_root(selected, coefficients[draws])
        parent = Block(np.empty(0), {"offset": region_offsets[draws]})
        changes: Bools | None = None
        log_weight: Floats | float = 0.0
        if model.paths:
            problem = transport.build_change_problem(root, parent, change_probability[draws])
            changes, log_weight = problem.sample_changes(rng)
        blocks = []
        for node in nodes:
            noise = rng.standard_normal((len(root.coefficients), *transport.noise_shapes[-1]))
            noise[:, :1] = noise[:, :1] if np.isnan(node) else node
            blocks.append(transport.sample_groups(root, parent, noise, changes, log_likelihood))
        return blocks, log_weight

    pilot = np.linspace(0, draw_count - 1, _PILOT_STATE_COUNT).astype(int)
    recorder = ArgumentRecorder(model.group_count)
    for _ in range(_REFIT_COUNT if model.group_effect else 1):
        (groups,), _ = sample_groups(pilot, np.array([np.nan]), recorder)
        transport = refit_transport(transport, values := recorder.values, groups, reference)

    log_likelihood: LogLikelihood = exact
    constants = np.zeros(model.group_count)
    is_costly = model.group_effect and draw_count > 4 * _PILOT_STATE_COUNT
    if is_costly and (emulator := model.likelihood.emulate(values, transport.linearization)):
        errors = exact(values) - emulator.compute_log_likelihood(values)
        errors = errors.reshape(len(pilot), -1, model.group_count).sum(axis=1)
        if np.median(errors.std(axis=0)) < 0.01:
            log_likelihood, constants = emulator.compute_log_likelihood, errors.mean(axis=0)

    nodes, weights = (_NODES, _WEIGHTS) if model.group_effect else (np.zeros(1), np.ones(1))
    step, parts = max(MAX_BATCH_SIZE // model.matrix.shape[1], 1), []
    for start in range(0, draw_count, step):
        blocks, log_weight = sample_groups(slice(start, start + step), nodes, log_likelihood)
        terms = [
            block.log_weight + w
            for block, w in zip(blocks, np.log(weights / weights.sum()), strict=True)
        ]
        parts.append(special.logsumexp(terms, axis=0) + log_weight)
    return np.asarray(np.concatenate(parts) + constants)
