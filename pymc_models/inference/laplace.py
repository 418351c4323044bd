"""The `laplace` engine: a multilevel posterior from its corrected Gaussian approximation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from checks.arrays import Floats
from checks.display.result import Finding
from checks.sbc.ranks import MAX_DRAW_COUNT, MIN_ESS
from pymc_models.blas import limit_blas_threads
from pymc_models.distributions.links import Values
from pymc_models.inference.group_marginals import (
    DRAW_ERROR,
    GroupMarginals,
    compute_group_marginals,
    estimate_state_error,
)
from pymc_models.inference.posterior import DrawsPosterior, IndependentDraws, Posterior
from pymc_models.latent.sampler import (
    MIN_EFFECTIVE_COUNT,
    Accuracy,
    ApproximationError,
    Sample,
    Sampler,
)
from pymc_models.models.base import Draws, take_draws
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.multilevel_draws import (
    compute_data_weight,
    name_latent_draws,
    sample_group_values,
    sample_new_group,
)

MAX_BOUND_ERROR = 0.0075
"""The target for the standard error of a group's 89% bound, as a share of the interval's width."""

_MIN_JOINT_COUNT = 1400
_PARAMETER_DRAW_COUNT = 4096
_CHEAP_VALUE_COUNT = 150_000  # draws times leaves, which are not worth saving
_VALUE_BUDGET = 8_000_000  # draws times leaves, above which there are fewer draws


@dataclass(frozen=True, eq=False)
class LaplacePosterior(DrawsPosterior):
    model: MultilevelModel
    parameters: Draws
    """Draws of at least the model's `parameter_names`."""
    accuracy: Accuracy
    bound_error: float
    """The standard error that `MAX_BOUND_ERROR` is the target for."""
    seed: int
    """Of whatever is drawn on demand."""

    @property
    def quantity(self) -> str:  # type: ignore[override]
        return self.model.quantity

    @property
    def draws(self) -> Draws:
        return self.parameters

    @cached_property
    def data_weight(self) -> Floats:
        return compute_data_weight(self.model, self.draws)

    def new_group(self) -> Posterior:
        values = sample_new_group(self.model, self.parameters, np.random.default_rng(self.seed))
        return IndependentDraws({self.quantity: values}, self.quantity)

    def findings(self) -> Sequence[Finding]:
        method = "Metropolis steps" if self.accuracy.is_metropolis else "importance sampling"
        error = np.hypot(self.bound_error, self.accuracy.emulation_error / 3.2)
        detail = (
            f"The Laplace approximation was corrected by {method}, with an effective sample size "
            f"of at least {self.accuracy.effective_count:,.0f}. The standard error of a bound of a "
            f"group's interval is at most about {100 * error:.1f} percent of its width."
        )
        return [Finding("Approximation error", "pass", detail)]


@dataclass(frozen=True, eq=False)
class RaoBlackwellizedPosterior(LaplacePosterior):
    """With a conjugate last level, the summaries need no draws of the groups, and few others."""

    marginals: GroupMarginals

    @cached_property
    def draws(self) -> Draws:
        """A second, larger sample, which only functions of several groups need."""
        rng, parameters = np.random.default_rng(self.seed), self.parameters
        count = _choose_joint_count(self.model)
        if not self.accuracy.is_metropolis and self.accuracy.effective_count < count:
            with suppress(ApproximationError):  # the first sample met the same requirement
                sample = _require_accuracy(Sampler(self.model.latent, rng).sample(count))
                parameters = name_latent_draws(
                    self.model, sample.resample(len(sample.weights), rng)
                )
        return parameters | sample_group_values(self.model, parameters, rng)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        if count > len(self.parameters["mu"]) // 2:
            return super().draw(count, rng)
        index = rng.choice(len(self.parameters["mu"]), count, replace=False)
        parameters = take_draws(self.parameters, index)
        return parameters | sample_group_values(self.model, parameters, rng)

    @cached_property
    def mean(self) -> Floats:
        return self.marginals.mixture.mean

    @cached_property
    def data_weight(self) -> Floats:
        return self.marginals.data_weights

    def quantiles(self, levels: Values) -> Floats:
        return self.marginals.mixture.quantiles(np.reshape(levels, (-1, 1)))

    def cdf(self, value: Values) -> Floats:
        return self.marginals.mixture.cdf(value)

    def compute_hdi(self, prob: float) -> Floats:
        return self.marginals.mixture.compute_hdi(prob)


@limit_blas_threads()
def solve_by_laplace(model: MultilevelModel, rng: np.random.Generator) -> LaplacePosterior:
    """Raise `ApproximationError` if refinement does not reach the required accuracy."""
    sampler = Sampler(model.latent, rng)
    count = joint_count = _choose_joint_count(model)
    is_conjugate, state_error = model.latent.group_effect is None, DRAW_ERROR
    if is_conjugate and sampler.importance_sample:
        state_error = estimate_state_error(model, sampler.importance_sample)
        min_count = max(_CHEAP_VALUE_COUNT / model.layout.leaf_count, MIN_EFFECTIVE_COUNT)
        count = min(max((state_error / MAX_BOUND_ERROR) ** 2, min_count), joint_count)
    sample = _require_accuracy(sampler.sample(count, joint_count))
    accuracy, seed = sample.accuracy, int(rng.integers(1 << 32))
    error = state_error / accuracy.group_effective_count**0.5
    if not is_conjugate:
        draws = _complete_sample(model, sample, len(sample.weights), rng)
        return LaplacePosterior(model, draws, accuracy, error, seed)
    # Resampling to more draws than there are states adds little error.
    state_count = len(sample.weights)
    trace = sample.resample(max(state_count, min(4 * state_count, _PARAMETER_DRAW_COUNT)), rng)
    parameters, marginals = name_latent_draws(model, trace), compute_group_marginals(model, sample)
    return RaoBlackwellizedPosterior(model, parameters, accuracy, error, seed, marginals)


def solve_for_simulation(model: MultilevelModel, rng: np.random.Generator) -> IndependentDraws:
    """A small sample of the same sampler, reduced to nearly independent draws."""
    sample = Sampler(model.latent, rng).sample(1.5 * MAX_DRAW_COUNT)
    draws = _complete_sample(model, sample, MAX_DRAW_COUNT, rng)
    posterior = IndependentDraws(draws, model.quantity)
    if sample.accuracy.effective_count >= MIN_ESS:
        return posterior
    return replace(posterior, sampler_failure="unconverged")


def _require_accuracy(sample: Sample) -> Sample:
    if not (count := sample.accuracy.effective_count) >= MIN_EFFECTIVE_COUNT:
        raise ApproximationError(
            f"The laplace engine reached an effective sample size of {count:.0f}, and needs "
            f"{MIN_EFFECTIVE_COUNT}."
        )
    return sample


def _choose_joint_count(model: MultilevelModel) -> float:
    """The effective sample size at which plain draws meet `MAX_BOUND_ERROR`, if affordable."""
    required_count = (DRAW_ERROR / MAX_BOUND_ERROR) ** 2 / (2 if model.trends else 1)
    budget = _VALUE_BUDGET / (4 if model.latent.group_effect else 1)  # costlier, but stratified
    return float(np.clip(budget / model.layout.leaf_count, _MIN_JOINT_COUNT, required_count))


def _complete_sample(
    model: MultilevelModel, sample: Sample, count: int, rng: np.random.Generator
) -> Draws:
    """`count` draws by their names in the model, with each group's value."""
    draws = name_latent_draws(model, sample.resample(count, rng))
    return draws | sample_group_values(model, draws, rng, sample.likelihood)
