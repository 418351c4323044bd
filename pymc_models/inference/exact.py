"""Posteriors with no sampling: closed forms, and quadrature when the population is uncertain."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.result import Finding
from checks.errors import InputError
from pymc_models.distributions import Conjugate, Distribution
from pymc_models.distributions.links import Values
from pymc_models.families.base import Family
from pymc_models.families.censored import CensoredCounts
from pymc_models.families.population import PopulationShape
from pymc_models.inference.hyperposterior import HyperposteriorProfile
from pymc_models.inference.mixture import ColumnMixture, Mixture
from pymc_models.inference.posterior import Posterior
from pymc_models.inference.quadrature import QuadratureRule, build_rule
from pymc_models.inference.robust_grid import draw_nodes
from pymc_models.inference.robust_quadrature import (
    GroupPosteriors,
    RobustQuadrature,
    build_robust_quadrature,
)
from pymc_models.models.empirical import estimate_population
from pymc_models.priors.types import Complete, Empirical, Fixed, Hierarchical, Prior

_BLOCK_SIZE = 16_000  # nodes times groups, which keeps the arrays in the CPU cache
_MAX_CACHED_GROUP_COUNT = 100_000


def solve_exactly(
    prior: Prior, data: Family, shape: PopulationShape | None = None
) -> "ExactPosterior":
    """The posterior of exchangeable groups with these totals. `shape` defaults to the prior's."""
    match prior := data.resolve_prior_defaults(prior):
        case Fixed(Conjugate() as distribution):
            if isinstance(data, CensoredCounts):
                return CensoredUnpooledPosterior(data, distribution)
            return UnpooledPosterior(data, distribution)
        case Complete(Conjugate() as distribution):
            return CompletePoolingPosterior(data, data.update_jointly(distribution))
        case Empirical():
            return UnpooledPosterior(data, estimate_population(data))
        case Hierarchical():
            if (shape := shape or PopulationShape.from_design(prior, data)).is_simple:
                return PartialPoolingPosterior(data, HyperposteriorProfile.find(prior, data))
            return RobustPosterior.from_data(prior, shape, data)
    raise InputError(f"The prior {prior} is on the lift between arms, not on a group.")


def compute_prior_predictive(
    prior: Prior, family: Family | type[Family]
) -> "Distribution | PriorPredictiveMixture":
    """The long-run value that a prior predicts for one ordinary group, before any data."""
    design = family if isinstance(family, Family) else family.create_empty()
    match prior := design.resolve_prior_defaults(prior):
        case Fixed(Conjugate() as distribution) | Complete(Conjugate() as distribution):
            return distribution
        case Hierarchical():
            return _compute_pooled_predictive(prior, type(design.imputed))
    raise InputError(f"Before any data, {prior} predicts nothing for a single group.")


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """Each group's posterior is a mixture of conjugate distributions, perhaps of only one."""

    data: Family

    @abstractmethod
    def build_mixture(self, groups: Family) -> Mixture:
        """The posterior of groups with these totals, which do not update the population."""

    @property
    @abstractmethod
    def node_count(self) -> int:
        """The number of components in each mixture."""

    @property
    def is_closed_form(self) -> bool:
        return True

    @cached_property
    def mean(self) -> Floats:
        return self._map_groups(lambda mixture: mixture.mean)

    @cached_property
    def data_weight(self) -> Floats:
        return self.data.size * self._map_groups(lambda m: m.average(1 / m.components.worth))

    def quantiles(self, levels: Values) -> Floats:
        return self._map_groups(lambda mixture: mixture.quantiles(np.reshape(levels, (-1, 1))))

    def compute_hdi(self, prob: float) -> Floats:
        return self._map_groups(lambda mixture: mixture.compute_hdi(prob))

    def cdf(self, value: Values) -> Floats:
        if np.ndim(value) == 0:
            return self._map_groups(lambda mixture: mixture.cdf(value))
        return self._map_blocks(self.data, lambda mixture, block: mixture.cdf(value[block]))

    def findings(self) -> Sequence[Finding]:
        return ()

    def new_group(self) -> "ExactPosterior":
        return replace(self, data=self.data.create_empty())

    def take(self, groups: Ints) -> "ExactPosterior":
        return replace(self, data=self.data.take(groups))

    @cached_property
    def _distinct(self) -> tuple[Family, Ints]:
        return self.data.deduplicate()

    def _map_groups(self, statistic: Callable[[Mixture], Floats]) -> Floats:
        """`statistic` for every group, computed once for groups with the same data."""
        groups, index = self._distinct
        return self._map_blocks(groups, lambda mixture, _: statistic(mixture))[..., index]

    def _map_blocks(self, groups: Family, statistic: Callable[[Mixture, slice], Floats]) -> Floats:
        def compute_block(block: slice) -> Floats:
            return statistic(self.build_mixture(groups.take(block)), block)

        return np.concatenate(_map_in_threads(compute_block, self._split_blocks(groups)), axis=-1)

    def _split_blocks(self, groups: Family) -> list[slice]:
        size = max(_BLOCK_SIZE // self.node_count, 1)
        return [np.s_[start : start + size] for start in range(0, len(groups), size)]


def _map_in_threads[T, U](function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    if len(items) == 1:
        return [function(items[0])]
    with ThreadPoolExecutor(os.cpu_count()) as executor:  # SciPy's functions release the GIL
        return list(executor.map(function, items))


@dataclass(frozen=True, eq=False)
class UnpooledPosterior(ExactPosterior):
    """Every group updates the same known population."""

    population: Conjugate
    node_count = 1

    def build_mixture(self, groups: Family) -> Mixture:
        return Mixture(np.ones(1), groups.update(self.population).take(np.newaxis))

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        values = self.data.update(self.population).draw(rng, (count, len(self.data)))
        return {self.data.quantity: values}


@dataclass(frozen=True, eq=False)
class CensoredUnpooledPosterior(ExactPosterior):
    """As `UnpooledPosterior`, but a censored group has a component for each possible count."""

    population: Conjugate
    node_count = 10  # typical: it only sets the size of a block

    def build_mixture(self, groups: Family) -> Mixture:
        if isinstance(groups, CensoredCounts):
            return ColumnMixture(*groups.update_exactly(self.population))
        return UnpooledPosterior(groups, self.population).build_mixture(groups)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        mixture, columns = self.build_mixture(self.data), np.arange(len(self.data))
        uniforms = rng.random((count, len(columns)))
        index = np.zeros(uniforms.shape, np.int64)
        for threshold in mixture.weights.cumsum(axis=0)[:-1]:
            index += uniforms > threshold
        return {self.data.quantity: mixture.components.take((index, columns)).draw(rng)}


@dataclass(frozen=True, eq=False)
class CompletePoolingPosterior(ExactPosterior):
    """All groups have one value."""

    common: Conjugate
    node_count = 1

    @cached_property
    def _distinct(self) -> tuple[Family, Ints]:
        return self.data.create_empty(), np.zeros(len(self.data), np.int64)

    def build_mixture(self, groups: Family) -> Mixture:
        return Mixture(np.ones(1), self.common.take(np.zeros((1, len(groups)), np.int64)))

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        mu = self.common.draw(rng, count)
        return {"mu": mu, self.data.quantity: np.repeat(mu[:, None], len(self.data), axis=1)}


@dataclass(frozen=True, eq=False)
class PartialPoolingPosterior(ExactPosterior):
    """Every group updates a population that is itself uncertain."""

    profile: HyperposteriorProfile

    @cached_property
    def rule(self) -> QuadratureRule:
        return build_rule(self._distinct[0], self.profile)

    @property
    def node_count(self) -> int:
        return len(self.rule.weights)

    @property
    def is_closed_form(self) -> bool:
        return False

    def build_mixture(self, groups: Family) -> Mixture:
        return self.rule.build_mixture(groups)

    def findings(self) -> Sequence[Finding]:
        detail = f"A finer rule moves the hardest groups' probabilities by {self.rule.error:.0e}."
        return [Finding("Quadrature", "pass", detail)]

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        mu, spread = self.profile.draw(count, rng)
        values = self.data.update(self.data.population(mu[:, None], spread[:, None])).draw(rng)
        return {"mu": mu, "spread": spread, self.data.quantity: values}

    def draw_groups(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        nodes = rng.choice(self.node_count, count, p=self.rule.weights)
        return {self.data.quantity: self.build_mixture(self.data).components.take(nodes).draw(rng)}


@dataclass(frozen=True, eq=False)
class RobustPosterior(ExactPosterior):
    """Partial pooling with a population that may have heavy tails and a trend with size."""

    quadrature: RobustQuadrature

    @classmethod
    def from_data(cls, prior: Hierarchical, shape: PopulationShape, data: Family) -> Self:
        groups, index = distinct = data.deduplicate()
        posterior = cls(data, build_robust_quadrature(prior, shape, groups, np.bincount(index)))
        posterior.__dict__["_distinct"] = distinct  # seeds the cached property
        return posterior

    @property
    def node_count(self) -> int:
        return len(self.quadrature.group_rule.weights)

    @property
    def is_closed_form(self) -> bool:
        return False

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self._statistics[0])

    @cached_property
    def data_weight(self) -> Floats:
        return np.asarray(self._statistics[1])

    @property
    def outlier_probability(self) -> Floats:
        """The probability that each group comes from a wider population than ordinary groups."""
        return np.asarray(self._statistics[2])

    def build_mixture(self, groups: Family) -> Mixture:
        return self._update(groups).mixture

    def findings(self) -> Sequence[Finding]:
        error = self.quadrature.error
        detail = f"The error in the hardest groups' bounds is about {error:.0e} of their interval."
        return [Finding("Quadrature", "pass", detail)]

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        shape = self.quadrature.rule.shape
        nodes, labels = draw_nodes(self.quadrature.grids, count, rng)
        hyperparameters = nodes.draw_levels(rng)
        values = shape.draw_posterior_values(self.data, hyperparameters, rng, labels)
        return shape.name_hyperparameters(hyperparameters) | {self.data.quantity: values}

    def draw_groups(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        rule = self.quadrature.rule
        nodes = rng.choice(len(rule.weights), count, p=rule.weights)
        shared = rule.nodes.take(nodes).draw_levels(rng)
        return {self.data.quantity: rule.shape.draw_posterior_values(self.data, shared, rng, nodes)}

    def _update(self, groups: Family) -> GroupPosteriors:
        # The small rule was tested on groups like those in the data, and not on an empty one.
        is_tested = groups.size.any()
        return (self.quadrature.group_rule if is_tested else self.quadrature.rule).update(groups)

    @cached_property
    def _cached_blocks(self) -> list[GroupPosteriors]:
        groups = self._distinct[0]
        return _map_in_threads(self._update, list(map(groups.take, self._split_blocks(groups))))

    def _map_posteriors(self, statistic: Callable[[GroupPosteriors], Floats]) -> Floats:
        groups, index = self._distinct
        if len(groups) <= _MAX_CACHED_GROUP_COUNT:
            results = _map_in_threads(statistic, self._cached_blocks)
        else:
            blocks = self._split_blocks(groups)
            results = _map_in_threads(lambda b: statistic(self._update(groups.take(b))), blocks)
        return np.concatenate(results, axis=-1)[..., index]

    def _map_groups(self, statistic: Callable[[Mixture], Floats]) -> Floats:
        return self._map_posteriors(lambda posteriors: statistic(posteriors.mixture))

    @cached_property
    def _statistics(self) -> Floats:
        return self._map_posteriors(lambda each: np.array([each.mixture.mean, *each[1:]]))


@dataclass(frozen=True, eq=False)
class PriorPredictiveMixture:
    """A pooled prior's prediction for one group, accurate to about 1e-3."""

    mixture: Mixture

    def cdf(self, value: Values) -> Floats:
        return self.mixture.cdf(np.ravel(value)).reshape(np.shape(value))

    def ppf(self, probability: Values) -> Floats:
        levels = np.ravel(probability)
        values = np.where(levels <= 0, *self.mixture.components.support)
        inner = (levels > 0) & (levels < 1)
        values[inner] = _compute_cached_quantiles(self.mixture, tuple(levels[inner]))
        return values.reshape(np.shape(probability))


@lru_cache(maxsize=64)
def _compute_cached_quantiles(mixture: Mixture, levels: tuple[float, ...]) -> Floats:
    """Cached, since the gate asks for the same levels for every range."""
    return mixture.quantiles(np.reshape(levels, (-1, 1)))[:, 0]


@lru_cache(maxsize=64)
def _compute_pooled_predictive(prior: Hierarchical, family: type[Family]) -> PriorPredictiveMixture:
    empty = family.create_empty()
    rule = build_rule(
        empty, HyperposteriorProfile.find(prior, family.create_empty(0)), tolerance=1e-3
    )
    return PriorPredictiveMixture(rule.build_mixture(empty))
