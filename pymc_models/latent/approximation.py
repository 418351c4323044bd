"""Fitting the approximation: the linearized likelihood, and a proposal for the hyperparameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats
from pymc_models.distributions.links import Linear
from pymc_models.latent.proposals import CentreProposal, HyperProposal
from pymc_models.latent.structure import (
    MIN_PRECISION,
    TAIL_SCORE,
    HyperValues,
    LatentModel,
    LeafDensity,
    LeafValues,
    LogLikelihood,
)
from pymc_models.latent.transport import ArgumentRecorder, Block, Root, Transport

MAX_BATCH_SIZE = 72_000
"""States times leaves that are evaluated at once, which keeps the arrays in the CPU cache."""

_MAX_ITERATION_COUNT = 25
_PILOT_STATE_COUNT = 8
_LINE_SEARCH_STEPS = np.array([0.4, 1.0, 2.5])
_SCORE_GRID = np.array([-0.7, -0.25, 0.3, 1.2])


class Approximation(NamedTuple):
    transport: Transport
    proposal: HyperProposal
    changes: Bools | None
    """Change points to start from, shape (state_count, period_count - 1, group_count)."""


def constrain_points(model: LatentModel, points: Floats) -> tuple[HyperValues, Floats]:
    """The hyperparameters at unconstrained `points` (state, parameter), and their log prior."""
    hyperparameters, log_prior = dict[str, Floats](), np.zeros(len(points))
    columns = dict(zip(model.hyperpriors, points.T, strict=True))
    standardizers = model.likelihood.standardizers
    for name in sorted(columns, key=lambda name: name in standardizers):
        point, (prior, factor) = columns[name], model.hyperpriors[name]
        if name in standardizers:
            mean, sd = standardizers[name](hyperparameters)
            point, log_prior = mean + sd * point, log_prior + np.log(sd)
        value = prior.link.apply_inverse_link(point)
        log_prior += prior.logpdf(value) + prior.link.compute_log_jacobian(point)
        hyperparameters[name] = factor * value[:, None]
    return hyperparameters, log_prior


def sample_blocks(
    transport: Transport,
    root: Root,
    blocks: list[Block],
    noise: list[Floats],
    changes: Bools | None,
    log_likelihood: LogLikelihood,
) -> list[Block]:
    """`blocks`, the outermost levels, followed by every level below them."""
    blocks = list(blocks)
    for level in range(len(blocks), len(noise) - 1):
        blocks.append(transport.sample_region(root, level, get_parent(blocks), noise[level]))
    groups = transport.sample_groups(root, get_parent(blocks), noise[-1], changes, log_likelihood)
    return [*blocks, groups]


def get_parent(blocks: list[Block]) -> Block | None:
    return blocks[-1] if blocks else None


def build_transport(model: LatentModel, reference: HyperValues) -> Transport:
    """A first approximation, from the data alone."""
    linearization = model.likelihood.linearize(None, reference)
    origin = float(np.median(linearization.response))
    return Transport(
        model, linearization, reference, CentreProposal.from_model(model, origin), origin
    )


def refit_transport(
    transport: Transport, values: LeafValues, groups: Block, reference: HyperValues
) -> Transport:
    """The approximation about the states that have these leaf `values` and `groups`."""
    model = transport.model
    linearization = model.likelihood.linearize(values, reference)
    transport = replace(transport, linearization=linearization, reference=reference)
    if model.group_effect and model.group_effect.is_mixture:
        variance = reference[model.group_effect.spread][0] ** 2
        log_ratio = np.log1p(groups.values["excess_variance"] / variance).mean(axis=0)
        transport = replace(transport, excess_variances=variance * np.expm1(log_ratio))
    if model.paths:
        transport = replace(transport, change_weights=groups.values["changes"].mean(axis=0) ** 2)
    return transport


def fit_approximation(model: LatentModel, rng: np.random.Generator) -> Approximation:
    """Alternate between linearizing the likelihood and a Newton step on the hyperparameters.

    The likelihood is linearized over draws from the approximation and not at its mode, as in
    Gaussian variational inference, which removes most of Laplace's bias on small counts.
    """
    priors = [hyperprior.distribution for hyperprior in model.hyperpriors.values()]
    is_smooth = np.array([name != TAIL_SCORE for name in model.hyperpriors])
    point = np.where(is_smooth, [prior.link.apply_link(prior.ppf(0.4)) for prior in priors], 0.3)
    is_standardized = np.isin(list(model.hyperpriors), list(model.likelihood.standardizers))
    point[is_standardized], covariance = 0.0, np.eye(len(point)) / 4
    transport = build_transport(model, constrain_points(model, point[None])[0])
    if isinstance(model.link, Linear):  # on other links, the prior knows the scale
        point = _raise_initial_spreads(transport, point)

    def sample_antithetic(shape: tuple[int, ...]) -> Floats:
        signs = rng.integers(2, size=(_PILOT_STATE_COUNT // 2, *shape)) * 2.0 - 1
        return np.concatenate([signs, -signs])

    root_noise = sample_antithetic((len(model.matrix) + 1,))
    noise = [sample_antithetic(shape) for shape in transport.noise_shapes]
    shape = (_PILOT_STATE_COUNT, model.period_count - 1, model.group_count)
    changes = np.zeros(shape, bool) if model.paths else None
    recorder = ArgumentRecorder(model.group_count)
    for iteration in range(_MAX_ITERATION_COUNT):
        batch = constrain_points(model, np.tile(point, (_PILOT_STATE_COUNT, 1)))[0]
        reference: HyperValues = {name: values[:1] for name, values in batch.items()}
        previous = None
        for _ in range(20):
            root = transport.sample_root(batch, root_noise)
            blocks = sample_blocks(transport, root, [], noise, changes, recorder)
            values = recorder.values
            mean, sd = values.intercepts.mean(axis=0), values.intercepts.std(axis=0)
            if previous is not None and np.mean(np.abs(mean - previous) > 0.3 * sd) < 0.1:
                break
            transport, previous = refit_transport(transport, values, blocks[-1], reference), mean
        if model.paths and changes is not None:
            probability = sample_change_probability(model, changes, rng)
            problem = transport.build_change_problem(root, get_parent(blocks[:-1]), probability)
            for _ in range(3):
                changes = problem.propose_changes(changes, rng)[0]
        objective = build_objective(
            transport, [each[:1] for each in noise], changes, model.likelihood
        )
        point, covariance, gain = _take_newton_step(objective, point, covariance, is_smooth)
        if gain < 2 and iteration:
            break
    reference = constrain_points(model, point[None])[0]
    proposal = HyperProposal.from_moments(point, covariance)
    return Approximation(replace(transport, reference=reference), proposal, changes)


def _raise_initial_spreads(transport: Transport, point: Floats) -> Floats:
    """Start each spread at the scale of the data, if that is far above the prior's.

    From a small spread, the search ends in a poor local mode that explains the groups' differences
    by outliers or by noise.
    """
    model, linearization, point = transport.model, transport.linearization, point.copy()
    has_data = linearization.compute_precision(transport.reference)[0] > 2 * MIN_PRECISION
    deviation = np.median(np.abs(linearization.response[has_data] - transport.origin))
    names = {*model.term_spreads, *(name for name, _ in model.regions)}
    names |= (
        {model.group_effect.spread} if model.group_effect else {*model.likelihood.hyperparameters}
    )
    for index, (name, (prior, factor)) in enumerate(model.hyperpriors.items()):
        if name in names and deviation > 3 * transport.reference[name].item():
            point[index] = prior.link.apply_link(min(deviation / factor, prior.ppf(1 - 1e-6)))
    return point


def sample_change_probability(
    model: LatentModel, changes: Bools, rng: np.random.Generator
) -> Floats:
    """Each state's probability of a change at a step, from its conjugate posterior."""
    assert model.paths
    (a, b), count = model.paths.change_prior, changes.sum(axis=(1, 2))
    return rng.beta(a + count, b + np.count_nonzero(model.paths.is_step) - count)


def build_objective(
    transport: Transport, noise: list[Floats], changes: Bools | None, likelihood: LeafDensity
) -> Callable[[Floats], Floats]:
    """The approximate log marginal posterior of the hyperparameters, with the noise held fixed."""
    model, linearization = transport.model, transport.linearization
    log_likelihood: LogLikelihood = likelihood.compute_log_likelihood
    if not model.likelihood.hyperparameters:  # the linearization is then as good, and cheaper

        def log_likelihood(values: LeafValues) -> Floats:
            predictor = values.intercepts + values.slopes @ linearization.row_means
            precision = linearization.compute_precision(values.hyperparameters)
            squares = precision * (predictor - linearization.response) ** 2
            weights = np.hstack([-values.slopes, np.ones((len(squares), 1))])
            squares[:, 0] += ((weights @ linearization.row_scatter) * weights).sum(axis=1)
            return np.asarray(-0.5 * squares)

    def evaluate_batch(points: Floats) -> Floats:
        hyperparameters, log_prior = constrain_points(model, points)
        root = transport.sample_root(
            hyperparameters, np.zeros((len(points), len(model.matrix) + 1))
        )
        repeated = [np.broadcast_to(values, (len(points), *values.shape[1:])) for values in noise]
        first = None if changes is None else changes[:1]
        blocks = sample_blocks(transport, root, [], repeated, first, log_likelihood)
        total = log_prior + root.log_weight + sum(block.log_weight.sum(axis=1) for block in blocks)
        return np.where(np.isfinite(total), total, -np.inf)

    def evaluate(points: Floats) -> Floats:
        size = max(MAX_BATCH_SIZE // model.matrix.shape[1], 1)
        return np.hstack(
            [evaluate_batch(points[i : i + size]) for i in range(0, len(points), size)]
        )

    return evaluate


def _take_newton_step(
    objective: Callable[[Floats], Floats], point: Floats, covariance: Floats, is_smooth: Bools
) -> tuple[Floats, Floats, float]:
    """The next point, the inverse curvature and the gain, by differences of one sd.

    A coordinate that is not smooth is searched on a grid instead, and keeps a wide variance.
    """
    basis, size = np.eye(len(point))[is_smooth], np.count_nonzero(is_smooth)
    steps = np.minimum(np.diag(np.linalg.inv(covariance))[is_smooth] ** -0.5, 0.7)
    first, second = np.triu_indices(size, 1)
    axes = steps[:, None] * basis
    points = point + np.vstack([np.zeros(len(point)), axes, -axes, axes[first] + axes[second]])
    values = objective(points)
    if not np.isfinite(values).all():
        return point, covariance, 0.0
    above, below, pairs = np.split(values[1:] - values[0], [size, 2 * size])
    curvature = np.diag(-(above + below))
    curvature[first, second] = curvature[second, first] = above[first] + above[second] - pairs
    eigenvalues, vectors = np.linalg.eigh(curvature / np.outer(steps, steps))
    inverse = (vectors / np.maximum(np.abs(eigenvalues), 0.5)) @ vectors.T
    direction = inverse @ ((above - below) / (2 * steps)) @ basis
    direction /= max(np.abs(direction).max(), 1.0)
    candidates = [point + _LINE_SEARCH_STEPS[:, None] * direction]
    if not is_smooth.all():
        candidates.append(np.where(is_smooth, point + direction, _SCORE_GRID[:, None]))
    points = np.vstack([points, *candidates])
    values = np.append(values, objective(np.vstack(candidates)))
    covariance = basis.T @ inverse @ basis + np.diag(0.6 * ~is_smooth)
    return points[values.argmax()], covariance, float(values.max() - values[0])
