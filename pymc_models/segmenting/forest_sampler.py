"""Gibbs sampler of the Bayesian causal forest, on plain arrays. stochtree samples the trees.

    outcome = baseline(x) + sum over treatments of (assigned - propensity) * effect(x) + noise
    effect(x) = multiplier(x) * (intercept + scale * trees(x))

The noise is Normal with a per-visitor variance. The minimum leaf size keeps each leaf's mean
approximately Normal for any outcome, so one model serves rates, measurements and revenue.

Any change to the model invalidates calibration.json, which `sweep.py` regenerates.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.segmenting.visitors import OutcomeKind, VisitorTable

try:
    import stochtree
except ImportError as error:
    raise InputError(
        "The causal forest needs stochtree. Install it with: pip install 'pymc-models[forest]'"
    ) from error


class TreePrior(NamedTuple):
    """A node at depth d splits with probability alpha / (1 + d)^beta."""

    tree_count: int
    alpha: float
    beta: float
    max_depth: int


BASELINE_PRIOR = TreePrior(tree_count=25, alpha=0.95, beta=1.0, max_depth=8)
EFFECT_PRIOR = TreePrior(tree_count=7, alpha=0.95, beta=1.5, max_depth=4)
CAUCHY_SCALE = 0.3  # of the prior on `scale`, as a multiple of `VisitorTable.effect_scale`
CHAIN_COUNT, WARMUP_COUNT, DRAW_COUNT = 4, 20, 50
GROW_FROM_ROOT_COUNT = 3  # initial sweeps that regrow each tree, to start near the posterior
PILOT_DRAW_COUNT = 4
BASELINE_UPDATE_INTERVAL = 4  # randomisation makes baseline and effect nearly independent
MIN_EVENTS_PER_LEAF = 2.5  # expected, in the smallest arm
_MIN_NOISE_VARIANCE = 1e-4  # avoids division by zero for a noiseless outcome
_BATCH_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class ForestDraws:
    """Posterior draws of each treatment's effect as a function of the features."""

    multiplier: "_EffectMultiplier"
    serialized_trees: list[str]
    """Each treatment's trees as stochtree JSON, since stochtree's objects cannot be pickled."""
    coefficients: Floats
    """`intercept` and `scale` in the outcome's unit, shape (2, treatment_count, draw_count)."""

    def predict_batches(self, features: Floats) -> Iterator[Floats]:
        """Effects in batches of rows, each of shape (row_count, treatment_count, draw_count)."""
        forests = [_deserialize_trees(trees) for trees in self.serialized_trees]
        (intercept, scale), step = self.coefficients, _BATCH_SIZE // len(forests)
        for start in range(0, len(features), step):
            dataset = _build_dataset(features[start : start + step])
            sums = [forest.predict_raw(dataset).reshape(-1, scale.shape[1]) for forest in forests]
            effects = intercept + scale * np.stack(sums, axis=1)
            effects *= self.multiplier.predict(dataset)[:, None, None]
            yield effects.clip(-1, 1) if self.multiplier.outcome_kind == "binary" else effects


def sample_forest(
    features: Floats,
    split_probabilities: Floats,
    visitors: VisitorTable,
    rng: np.random.Generator,
    thinning: int = 1,
    progress: bool = False,
) -> ForestDraws:
    """Run all chains and concatenate their draws.

    Args:
        features: Non-negative, shape (visitor_count, feature_count).
        split_probabilities: Each feature's prior probability of being chosen for a split.
        thinning: Sweeps per retained draw.
    """
    propensities, sd = visitors.arm_sizes / len(visitors), visitors.outcome.std()
    mean, effect_scale = visitors.outcome.mean(), visitors.effect_scale / sd
    outcome = (visitors.outcome - mean) / sd
    leaf_size = MIN_EVENTS_PER_LEAF * len(visitors) / visitors.event_count / propensities.min()
    min_leaf_size = int(min(max(leaf_size, 10), len(visitors) // 4))
    context = _TreeContext(features, split_probabilities, min_leaf_size, rng)

    pilot, pilot_fit = _fit_pilot(context, outcome, effect_scale / 2)
    multiplier = _EffectMultiplier(visitors.outcome_kind, float(mean / sd), float(sd), pilot)
    multipliers, residual = multiplier.predict(_build_dataset(features)), outcome - pilot_fit
    variance = multipliers**2 * _estimate_noise_variance(context, visitors, residual / multipliers)
    bases = [
        ((visitors.arm_index == k) - propensities[k]) * multipliers
        for k in range(1, len(propensities))
    ]
    containers = [stochtree.ForestContainer(EFFECT_PRIOR.tree_count, 1, False) for _ in bases]

    def run_chains() -> Iterator[Floats]:
        for _ in range(CHAIN_COUNT):
            baseline = _TreeEnsemble(context, BASELINE_PRIOR, effect_scale / 2, variance)
            effects = [
                _TreeEnsemble(context, EFFECT_PRIOR, 1.0, variance, basis, container)
                for basis, container in zip(bases, containers, strict=True)
            ]
            yield from _run_chain(baseline, effects, outcome, residual, effect_scale, thinning)

    draws: Iterable[Floats] = run_chains()
    if progress:
        console, total = Console(stderr=True), CHAIN_COUNT * DRAW_COUNT
        draws = track(draws, "Sampling the forest", total, console=console, transient=True)
    coefficients = sd * np.stack(list(draws), axis=-1)
    return ForestDraws(multiplier, [trees.dump_json_string() for trees in containers], coefficients)


class _TreeContext(NamedTuple):
    """The inputs that all ensembles of one fit share."""

    features: Floats
    split_probabilities: Floats
    min_leaf_size: int
    rng: np.random.Generator


class _TreeEnsemble:
    """A sum of trees with prior sd `sd`, optionally multiplied by a `basis` vector."""

    def __init__(
        self,
        context: _TreeContext,
        prior: TreePrior,
        sd: float,
        variance: Floats,
        basis: Floats | None = None,
        container: Any = None,
    ) -> None:
        row_count, feature_count = context.features.shape
        is_constant = basis is None
        self.rng, self.variance, self.fitted = context.rng, variance, np.zeros(row_count)
        self.basis = np.ones(row_count) if basis is None else basis
        self.container = container or stochtree.ForestContainer(prior.tree_count, 1, is_constant)
        self._dataset = _build_dataset(context.features)
        self._dataset.add_variance_weights(variance)
        if not is_constant:
            self._dataset.add_basis(basis)
        self._config = stochtree.ForestModelConfig(
            num_trees=prior.tree_count,
            num_observations=row_count,
            feature_types=np.zeros(feature_count, int),
            variable_weights=context.split_probabilities,
            alpha=prior.alpha,
            beta=prior.beta,
            max_depth=prior.max_depth,
            min_samples_leaf=context.min_leaf_size,
            leaf_model_type=int(not is_constant),
            leaf_model_scale=float(sd**2 / prior.tree_count),
            num_features_subsample=min(feature_count, 16) if is_constant else None,
            cutpoint_grid_size=row_count,  # with fewer, grow-from-root never splits on tied values
        )
        self._global_config = stochtree.GlobalModelConfig()
        self._residual = stochtree.Residual(np.zeros(row_count))
        self._forest = stochtree.Forest(prior.tree_count, 1, is_constant)
        self._tree_rng = stochtree.RNG(int(self.rng.integers(2**31 - 1)))
        self._sampler = stochtree.ForestSampler(self._dataset, self._global_config, self._config)
        self._sampler.prepare_for_sampler(
            self._dataset, self._residual, self._forest, int(not is_constant), np.zeros(1)
        )

    def update_trees(self, target: Floats, noise: float, regrow: bool, keep: bool = False) -> None:
        """Run one sweep against `target`, with error variance `noise * self.variance`."""
        self._residual.update_data(target - self.fitted)
        self._global_config.update_global_error_variance(float(noise))
        state = (self.container, self._forest, self._dataset, self._residual, self._tree_rng)
        self._sampler.sample_one_iteration(*state, self._global_config, self._config, keep, regrow)
        self.fitted = target - self._residual.get_residual().ravel()


def _run_chain(
    baseline: _TreeEnsemble,
    effects: list[_TreeEnsemble],
    outcome: Floats,
    initial_residual: Floats,
    effect_scale: float,
    thinning: int,
) -> Iterator[Floats]:
    """Yield each retained draw of `intercept` and `scale`, shape (2, treatment_count)."""
    rng, precision, noise = baseline.rng, 1 / baseline.variance, 1.0
    scales = np.full(len(effects), 2 * CAUCHY_SCALE * effect_scale)
    residual, effect = initial_residual.copy(), np.zeros(len(outcome))
    for sweep in range((WARMUP_COUNT + DRAW_COUNT) * thinning):
        keep = sweep >= WARMUP_COUNT * thinning and sweep % thinning == 0
        if sweep and sweep % BASELINE_UPDATE_INTERVAL == 0:
            regrow = sweep <= 2 * BASELINE_UPDATE_INTERVAL
            baseline.update_trees(outcome - effect, noise, regrow)
            residual = outcome - effect - baseline.fitted
        target, regrow = residual + effect, sweep < GROW_FROM_ROOT_COUNT
        for ensemble, scale in zip(effects, scales, strict=True):
            residual += scale * ensemble.fitted
            ensemble.update_trees(residual / scale, noise / scale**2, regrow, keep)
            residual -= scale * ensemble.fitted

        # Given the trees, intercepts and scales are regression coefficients. The Cauchy prior on
        # a scale is sampled as a Normal with an Exponential full conditional for its precision.
        scale_precision = rng.exponential(2 / ((CAUCHY_SCALE * effect_scale) ** 2 + scales**2))
        prior = np.diag([*np.full(len(effects), (2 * effect_scale) ** -2), *scale_precision])
        design = np.stack([e.basis for e in effects] + [e.fitted for e in effects])
        weighted = design * (precision / noise)
        information = weighted @ design.T + prior
        perturbation = np.linalg.cholesky(information) @ rng.standard_normal(len(prior))
        coefficients = np.linalg.solve(information, weighted @ target + perturbation)
        effect = coefficients @ design
        scales, residual = coefficients[len(effects) :], target - effect
        # A ratio of sums: a mean of ratios would be dominated by the low-variance visitors.
        squares = float(residual @ residual / baseline.variance.mean())
        noise = max(squares / rng.chisquare(len(residual)), _MIN_NOISE_VARIANCE)
        if keep:
            yield coefficients.reshape(2, -1)


@dataclass(frozen=True, eq=False)
class _EffectMultiplier:
    """The square root of a visitor's relative baseline, as estimated by the pilot forest.

    The root is a compromise between additive and multiplicative effects on a rate.
    """

    outcome_kind: OutcomeKind
    standardized_mean: float
    """The mean outcome divided by `sd`."""
    sd: float
    serialized_pilot: str

    def predict(self, dataset: Any) -> Floats:
        if self.outcome_kind == "continuous":
            return np.ones(dataset.num_observations())
        draws = _deserialize_trees(self.serialized_pilot).predict(dataset)
        fitted = draws.reshape(-1, PILOT_DRAW_COUNT).mean(axis=1)
        ratio = 1 + fitted / self.standardized_mean
        if self.outcome_kind == "binary":
            ratio *= 1 - fitted / (1 / self.sd - self.standardized_mean)
        return np.asarray(np.sqrt(ratio.clip(0.25)))


def _fit_pilot(context: _TreeContext, values: Floats, sd: float) -> tuple[str, Floats]:
    """Serialized trees and fitted values of a short run on standardized `values`, without arms."""
    ensemble = _TreeEnsemble(context, BASELINE_PRIOR, sd, np.ones(len(values)))
    fitted = np.zeros(len(values))
    for sweep in range(-1, PILOT_DRAW_COUNT):
        noise = max(float(np.var(values - ensemble.fitted)), _MIN_NOISE_VARIANCE)
        ensemble.update_trees(values, noise, regrow=True, keep=sweep >= 0)
        fitted += (sweep >= 0) * ensemble.fitted / PILOT_DRAW_COUNT
    return ensemble.container.dump_json_string(), fitted


def _estimate_noise_variance(
    context: _TreeContext, visitors: VisitorTable, residual: Floats
) -> Floats:
    """Per-visitor variance. Assuming a constant would make high-variance regions into segments."""
    squares, relative_variance = residual**2, np.ones(len(residual))
    # Winsorize, so that one very large order does not downweight all similar visitors.
    capped = squares.clip(max=np.quantile(squares, 1 - 0.02 * visitors.event_count / len(squares)))
    if visitors.outcome_kind != "binary" and np.ptp(capped):
        prior_sd = visitors.effect_scale / visitors.outcome.std() / 4
        _, fitted = _fit_pilot(context, (capped - capped.mean()) / capped.std(), prior_sd)
        relative_variance = (1 + fitted * capped.std() / capped.mean()).clip(0.25)
    squares /= relative_variance
    prior_size = 10 * len(visitors) / visitors.event_count  # shrinks arms to the pooled variance
    totals = np.bincount(visitors.arm_index, squares) + prior_size * squares.mean()
    arm_variance = totals / (visitors.arm_sizes + prior_size)
    return np.asarray(relative_variance * arm_variance[visitors.arm_index])


def _build_dataset(features: Floats) -> Any:
    dataset = stochtree.Dataset()
    dataset.add_covariates(features)
    return dataset


def _deserialize_trees(serialized: str) -> Any:
    container = stochtree.ForestContainer(1)
    container.load_from_json_string(serialized)
    return container
