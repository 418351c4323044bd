"""Leave-one-group-out cross-validation: each group as the others would have predicted it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from checks.errors import InputError
from checks.predictive.posterior_predictive import (
    PredictiveCheck,
    check_replicates,
    check_simulator,
)
from pymc_models.families.base import Family
from pymc_models.fitting.result import Fit
from pymc_models.gate.history import simulate_observed
from pymc_models.inference.exact import ExactPosterior, RobustPosterior, solve_exactly
from pymc_models.inference.mixture import Mixture
from pymc_models.inference.posterior import Posterior
from pymc_models.inference.robust_quadrature import RobustRule
from pymc_models.inference.solver import SolverOptions, solve
from pymc_models.models.base import Draws, Model
from pymc_models.models.exchangeable import find_influential_groups
from pymc_models.priors.types import Prior

MAX_GROUP_COUNT = 100_000
_DRAW_COUNT = 4000
_MAX_VALUE_COUNT = 4_000_000  # draws times observations
_MIN_DRAW_COUNT = 500
_GROUP_BLOCK_SIZE = 200
_MAX_PARETO_SHAPE = 0.7  # above it, importance sampling is unreliable (Vehtari and others, 2024)


class LeaveOneOut(Protocol):
    """Predictions of the groups that have data, each from all the others."""

    def compute_log_scores(self) -> Floats:
        """Each group's log predictive probability."""

    def check_predictions(self, labels: list[str], seed: int) -> PredictiveCheck:
        """Each group's observed value against its predictive distribution."""


def find_groups_with_data(fit: Fit) -> Ints:
    groups = np.flatnonzero(fit.data.size > 0)
    if not 2 <= len(groups) <= MAX_GROUP_COUNT:
        raise InputError(
            f"Holding a group out needs from 2 to {MAX_GROUP_COUNT:,} groups with data, "
            f"and this fit has {len(groups):,}."
        )
    return groups


def cross_validate(fit: Fit) -> LeaveOneOut:
    """Exact where the posterior is a conjugate mixture, and otherwise by importance sampling."""
    groups = find_groups_with_data(fit)
    if isinstance(fit.solved, RobustPosterior):
        return RobustLeaveOneOut(fit.prior, fit.data.take(groups), fit.solved.quadrature.group_rule)
    if isinstance(fit.solved, ExactPosterior):
        return ExactLeaveOneOut(fit.prior, fit.data.take(groups))
    return ImportanceLeaveOneOut(fit.model, fit.solved, groups, fit.seed)


@dataclass(frozen=True, eq=False)
class ExactLeaveOneOut:
    """For each group, the population that it comes from, as estimated without it."""

    prior: Prior
    totals: Family

    @cached_property
    def _refits(self) -> dict[int, Mixture]:
        groups = np.arange(len(self.totals))
        return {
            int(group): self._fit_population(self.totals.take(groups != group))
            for group in find_influential_groups(self.totals)
        }

    @cached_property
    def _full_population(self) -> Mixture:
        return self._fit_population(self.totals)

    def compute_log_scores(self) -> Floats:
        scores = np.empty(len(self.totals))
        if len(self._refits) < len(self.totals):
            # Dividing the weights by a group's own likelihood leaves the posterior without it.
            mixture = self._full_population
            log_likelihood = self.totals.compute_log_marginal(mixture.components)
            scores[:] = -special.logsumexp(-log_likelihood, b=mixture.weights[:, None], axis=0)
        for group, mixture in self._refits.items():
            log_likelihood = self.totals.take([group]).compute_log_marginal(mixture.components)
            scores[group] = special.logsumexp(log_likelihood[:, 0], b=mixture.weights)
        return scores

    def check_predictions(self, labels: list[str], seed: int) -> PredictiveCheck:
        rng = np.random.default_rng(seed)

        def draw_values(mixture: Mixture, shape: tuple[int, int]) -> Floats:
            weights = mixture.weights / mixture.weights.sum()
            index = rng.choice(len(weights), shape[0], p=weights)
            return np.asarray(mixture.components.take(index).draw(rng, shape))

        def simulate(groups: Ints, count: int) -> Floats:
            values = np.empty((count, len(groups)))
            is_refitted = np.isin(groups, list(self._refits))
            if other_count := int((~is_refitted).sum()):
                values[:, ~is_refitted] = draw_values(self._full_population, (count, other_count))
            for column in np.flatnonzero(is_refitted):
                values[:, [column]] = draw_values(self._refits[groups[column]], (count, 1))
            return simulate_observed(self.totals.take(groups), values, rng)

        observed = self.totals.censor_values(self.totals.observed)
        return check_simulator(observed, simulate, labels, "group")

    def _fit_population(self, totals: Family) -> Mixture:
        return solve_exactly(self.prior, totals).build_mixture(totals.create_empty())


@dataclass(frozen=True, eq=False)
class RobustLeaveOneOut:
    """As `ExactLeaveOneOut`, where a group's population depends on its size and the tail level."""

    prior: Prior
    totals: Family
    rule: RobustRule
    """Given all the groups."""

    @cached_property
    def _refits(self) -> dict[int, RobustRule]:
        refits = {}
        for group in find_influential_groups(self.totals).tolist():
            others = self.totals.take(np.arange(len(self.totals)) != group)
            posterior = solve_exactly(self.prior, others, self.rule.shape)
            assert isinstance(posterior, RobustPosterior)
            refits[group] = posterior.quadrature.group_rule
        return refits

    def compute_log_scores(self) -> Floats:
        groups, index = self.totals.deduplicate()
        blocks = np.array_split(np.arange(len(groups)), len(groups) // _GROUP_BLOCK_SIZE + 1)
        # Dividing the weights by a group's own likelihood leaves the posterior without it.
        inverse = [self.rule.average_likelihoods(groups.take(block), -1) for block in blocks]
        scores: Floats = -np.concatenate(inverse)[index]
        for group, rule in self._refits.items():
            scores[group] = rule.average_likelihoods(self.totals.take([group]), 1)[0]
        return scores

    def check_predictions(self, labels: list[str], seed: int) -> PredictiveCheck:
        rng = np.random.default_rng(seed)

        def simulate(groups: Ints, count: int) -> Floats:
            design = self.totals.take(groups)
            values = self.rule.draw_prior_values(design, count, rng)
            for column in np.flatnonzero(np.isin(groups, list(self._refits))):
                rule = self._refits[groups[column]]
                values[:, [column]] = rule.draw_prior_values(design.take([column]), count, rng)
            return simulate_observed(design, values, rng)

        observed = self.totals.censor_values(self.totals.observed)
        return check_simulator(observed, simulate, labels, "group")


@dataclass(frozen=True, eq=False)
class ImportanceLeaveOneOut:
    """Pareto-smoothed importance sampling, with a refit for each group on which that fails."""

    model: Model
    posterior: Posterior
    groups: Ints
    seed: int

    def compute_log_scores(self) -> Floats:
        _, log_likelihood, log_weights, _ = self._importance_sample
        scores: Floats = special.logsumexp(log_likelihood + log_weights, axis=0)
        rng = np.random.default_rng(self.seed)
        for column, draws in self._refits.items():
            held_out = self.model.compute_group_log_likelihood(draws, rng)[:, self.groups[column]]
            scores[column] = special.logsumexp(held_out) - np.log(len(held_out))
        return scores

    def check_predictions(self, labels: list[str], seed: int) -> PredictiveCheck:
        draws, _, log_weights, _ = self._importance_sample
        rng, draw_count = np.random.default_rng(seed), len(log_weights)
        replicates = self._replicate(draws, rng)
        for column, weights in enumerate(np.exp(log_weights.T)):
            if column in self._refits:
                values = self._replicate(self._refits[column], rng)[:, column]
                replicates[:, column] = np.resize(values, draw_count)
            else:  # systematic resampling
                levels = (np.arange(draw_count) + 0.5) / draw_count
                replicates[:, column] = replicates[weights.cumsum().searchsorted(levels), column]
        totals = self.model.totals.take(self.groups)
        observed, replicates = map(totals.censor_values, (totals.observed, replicates))
        return replace(check_replicates(observed, replicates, labels), noun="group")

    @cached_property
    def _importance_sample(self) -> tuple[Draws, Floats, Floats, Floats]:
        """The draws; each group's log likelihood and log weight in them; its Pareto shape."""
        from arviz_stats.base import array_stats

        rng = np.random.default_rng(self.seed)
        draws = self._draw(self.posterior, rng)
        log_likelihood = self.model.compute_group_log_likelihood(draws, rng)[:, self.groups]
        log_weights, shapes = np.zeros(log_likelihood.shape), np.zeros(len(self.groups))
        if (varies := np.ptp(log_likelihood, axis=0) > 1e-9).any():
            smoothed, shapes[varies] = array_stats.psislw(log_likelihood[:, varies].T)
            log_weights[:, varies] = smoothed.T
        return draws, log_likelihood, special.log_softmax(log_weights, axis=0), shapes

    @cached_property
    def _refits(self) -> Mapping[int, Draws]:
        """Posterior draws without each group whose weights are unreliable, by its column."""
        refits, rng = {}, np.random.default_rng(self.seed)
        for column in np.flatnonzero(~(self._importance_sample[3] <= _MAX_PARETO_SHAPE)):
            others = self.model.select_groups(
                np.arange(len(self.model.totals)) != self.groups[column]
            )
            refits[int(column)] = self._draw(solve(others, SolverOptions(seed=self.seed)), rng)
        return refits

    def _draw(self, posterior: Posterior, rng: np.random.Generator) -> Draws:
        affordable_count = max(_MAX_VALUE_COUNT // self.model.observation_count, _MIN_DRAW_COUNT)
        return posterior.draw_distinct(min(_DRAW_COUNT, affordable_count), rng)

    def _replicate(self, draws: Draws, rng: np.random.Generator) -> Floats:
        """Each group's observed value in a data set for which its own parameters are new."""
        model = self.model
        observations = model.sample_observations(model.resample_groups(draws, rng), rng)
        return model.aggregate_observations(observations).observed[:, self.groups]
