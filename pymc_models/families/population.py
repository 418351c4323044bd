"""A family's population with heavy tails and a size trend, as `priors.population` defines it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate
from pymc_models.distributions.links import FAST_NUMPY, NUMPY, MathBackend, Values
from pymc_models.families.base import Family
from pymc_models.priors.population import (
    LIGHT_TAILS,
    MIN_GROUP_COUNT,
    SLOPE_PRIOR,
    TREND_PROBABILITY,
    ScaleMixture,
    select_components,
)
from pymc_models.priors.types import Hierarchical, Pooled, Prior

_BLOCK_SIZE = 100_000  # draws times groups


class Hyperparameters(NamedTuple):
    """Arrays of one shape."""

    centre: Floats
    spread: Floats
    slope: Floats
    level: Ints

    @classmethod
    def from_draws(cls, draws: Mapping[str, Values]) -> Self:
        """The inverse of `PopulationShape.name_hyperparameters`."""
        centre, spread = np.asarray(draws["mu"]), np.asarray(draws["spread"])
        zeros = np.zeros(centre.shape)
        level = np.asarray(draws.get("tail_level", zeros), np.int64)
        return cls(centre, spread, np.asarray(draws.get("size_slope", zeros)), level)


@dataclass(frozen=True)
class PopulationShape:
    """Hyperparameters may have any leading axes; results add those of components and groups."""

    tails: ScaleMixture = LIGHT_TAILS
    trend_probability: float = 0.0
    reference_size: float = 1.0
    """The size at which a group's own centre is the population's."""

    @classmethod
    def from_design(cls, prior: Prior, design: Family) -> Self:
        """The shape that `prior`, with its defaults resolved, has for these sizes of groups."""
        sizes = design.size[design.size > 0]
        if not isinstance(prior, Pooled) or len(sizes) < MIN_GROUP_COUNT:
            return cls()
        tails = prior.select_tails(len(sizes))
        if not (prior.size_trend and design.is_additive and np.ptp(sizes)):
            return cls(tails)
        return cls(tails, TREND_PROBABILITY, float(np.exp(np.log(sizes).mean())))

    @property
    def has_tails(self) -> bool:
        return len(self.tails.scales) > 1

    @property
    def is_simple(self) -> bool:
        """Whether all groups come from one conjugate distribution."""
        return not (self.has_tails or self.trend_probability)

    def compute_log_sizes(self, groups: Family) -> Floats:
        """The trend's covariate. A group with no data is taken to have `reference_size`."""
        if not self.trend_probability:
            return np.zeros(len(groups))
        return np.log(np.where(groups.size > 0, groups.size / self.reference_size, 1.0))

    def compute_centres(
        self, groups: Family, centre: Values, slope: Values, xp: MathBackend = NUMPY
    ) -> Values:
        """Each group's own centre; `centre` and `slope` broadcast against the groups' axis."""
        if not self.trend_probability or (xp is NUMPY and not np.any(slope)):
            return centre
        link = groups.conjugate.link
        shift = slope * self.compute_log_sizes(groups)
        return link.apply_inverse_link(link.apply_link(centre, xp) + shift, xp)

    def build_components(
        self, groups: Family, centre: Values, spread: Values, slope: Values, xp: MathBackend = NUMPY
    ) -> Conjugate:
        """Populations that broadcast to shape (..., component_count, group_count)."""
        centres = self.compute_centres(groups, centre[..., None, None], slope[..., None, None], xp)
        spreads = self.tails.compute_spreads(spread, groups.conjugate.link)
        return groups.population(centres, spreads[..., None])

    def compute_log_likelihoods(self, groups: Family, components: Conjugate) -> Floats:
        """Each group's log marginal under each of `components`; zero if it has no data."""
        with np.errstate(all="ignore"):
            return np.where(groups.size > 0, groups.compute_log_marginal(components, FAST_NUMPY), 0)

    def compute_responsibilities(
        self, groups: Family, components: Conjugate, level_weights: Floats
    ) -> Floats:
        """The posterior probability that each group comes from each of `components`."""
        log_likelihoods = self.compute_log_likelihoods(groups, components)
        return self.tails.compute_responsibilities(log_likelihoods, level_weights)

    def draw_hyperparameters(
        self, prior: Hierarchical, count: int, rng: np.random.Generator
    ) -> Hyperparameters:
        centre, spread = prior.draw(rng, count)
        has_trend = rng.random(count) < self.trend_probability
        slope = np.where(has_trend, SLOPE_PRIOR.draw(rng, count), 0.0)
        return Hyperparameters(centre, spread, slope, self.tails.draw_levels(rng, count))

    def name_hyperparameters(self, values: Hyperparameters) -> dict[str, Values]:
        """The hyperparameters that this shape has, by their names in the PyMC model."""
        trend = {"size_slope": values.slope} if self.trend_probability else {}
        tails = {"tail_level": values.level} if self.has_tails else {}
        return {"mu": values.centre, "spread": values.spread, **trend, **tails}

    def draw_prior_values(
        self, groups: Family, values: Hyperparameters, rng: np.random.Generator
    ) -> Floats:
        """Each group's parameter given the hyperparameters, and not its data."""
        uniforms = rng.random((*values.level.shape, len(groups)))
        components = select_components(self.tails.weights[values.level][..., None], uniforms)
        return np.asarray(self._select_populations(groups, values, components).draw(rng))

    def draw_posterior_values(
        self,
        groups: Family,
        values: Hyperparameters,
        rng: np.random.Generator,
        labels: Ints | None = None,
    ) -> Floats:
        """Each group's parameter given its data and `values`, shape (draw_count, group_count).

        Draws with equal `labels` share one evaluation of the components' likelihoods.
        """
        draw_count = len(values.level)
        keys = np.arange(draw_count) if labels is None else labels
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        shared = [array[first] for array in values[:3]]
        draws = np.empty((draw_count, len(groups)))
        for block in _split_groups(len(groups), draw_count):
            part = groups.take(block)
            likelihoods = self.compute_log_likelihoods(part, self.build_components(part, *shared))
            components = self.tails.draw_components(likelihoods, index, values.level, rng)
            populations = self._select_populations(part, values, components)
            draws[:, block] = part.update(populations).draw(rng)
        return draws

    def average_over_draws(self, groups: Family, values: Hyperparameters) -> tuple[Floats, Floats]:
        """Each group's data weight and probability of being an outlier, from posterior draws."""
        results = np.empty((2, len(groups)))
        level_weights = np.eye(len(self.tails.weights))[values.level]
        for block in _split_groups(len(groups), len(values.level)):
            components = self.build_components(part := groups.take(block), *values[:3])
            weights = self.compute_responsibilities(part, components, level_weights)
            data_weights = part.size * (weights / part.update(components).worth).sum(axis=1)
            results[:, block] = np.mean([data_weights, weights[:, 1:].sum(axis=1)], axis=1)
        return results[0], results[1]

    def compute_log_marginals(self, groups: Family, values: Hyperparameters) -> Floats:
        """Each group's log likelihood, with its parameter and its component integrated out."""
        components = self.build_components(groups, *values[:3])
        weights = self.tails.weights[values.level][..., None]
        log_likelihoods = self.compute_log_likelihoods(groups, components)
        with np.errstate(divide="ignore"):
            return np.asarray(np.logaddexp.reduce(log_likelihoods + np.log(weights), axis=-2))

    def _select_populations(
        self, groups: Family, values: Hyperparameters, components: Ints
    ) -> Conjugate:
        spreads = self.tails.compute_spreads(values.spread, groups.conjugate.link)
        centres = self.compute_centres(groups, values.centre[..., None], values.slope[..., None])
        return groups.population(centres, np.take_along_axis(spreads, components, axis=-1))


def _split_groups(group_count: int, draw_count: int) -> list[slice]:
    size = _BLOCK_SIZE // draw_count + 1
    return [np.s_[start : start + size] for start in range(0, group_count, size)]
