"""A multilevel model on plain arrays: dense terms, nested levels and a likelihood at the leaves.

A leaf is a group or, with periods, a cell: a group's i-th period is leaf `i * group_count + group`,
and groups with fewer periods are padded with empty leaves. Arrays have a batch of states on the
first axis and nodes on the last.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special

from checks.arrays import Bools, Floats, Ints
from pymc_models.distributions import Distribution
from pymc_models.distributions.links import Linear, Link
from pymc_models.priors.population import LIGHT_TAILS, ScaleMixture

type HyperValues = Mapping[str, Floats]
"""Values by name, each of shape (state_count, 1)."""

TAIL_SCORE = "tail_score"
"""The standard normal hyperparameter whose value selects the level of a scale mixture."""

MIN_PRECISION = 1e-150
"""The precision of a leaf without data. It is positive so that weighted means are defined."""


@dataclass(frozen=True, eq=False)
class Nesting:
    """The parent of each node, among `parent_count` nodes of the level above."""

    parents: Ints
    parent_count: int

    def sum_children(self, values: Floats) -> Floats:
        """Sum the last axis of `values` by parent."""
        order, starts, occupied = self._segments
        sums = np.add.reduceat(values if order is None else values.take(order, -1), starts, -1)
        if len(occupied) == self.parent_count:
            return sums
        padded = np.zeros((*values.shape[:-1], self.parent_count))
        padded[..., occupied] = sums
        return padded

    def expand_parents[T: np.ndarray](self, values: T) -> T:
        """Repeat each parent's entry on the last axis of `values` for its children."""
        return values.take(self.parents, -1)  # type: ignore[return-value]

    def list_children(self) -> list[Ints]:
        """The indices of the children of each parent that has any."""
        order, starts, _ = self._segments
        return np.split(np.arange(len(self.parents)) if order is None else order, starts[1:])

    @cached_property
    def child_counts(self) -> Ints:
        return np.bincount(self.parents, minlength=self.parent_count)

    @cached_property
    def _segments(self) -> tuple[Ints | None, Ints, Ints]:
        counts = self.child_counts
        occupied = np.flatnonzero(counts)
        is_sorted = (self.parents[1:] >= self.parents[:-1]).all()
        order = None if is_sorted else np.argsort(self.parents, kind="stable")
        return order, (counts.cumsum() - counts)[occupied], occupied


class Hyperprior(NamedTuple):
    """The prior of a scalar that is `factor` times a draw from `distribution`."""

    distribution: Distribution
    factor: float = 1.0


@dataclass(frozen=True)
class RandomEffect:
    """Independent effects whose sd is the hyperparameter `spread`, or a scale mixture about it."""

    spread: str
    tails: ScaleMixture = LIGHT_TAILS
    link: Link = Linear()  # noqa: RUF009  # immutable

    @property
    def is_mixture(self) -> bool:
        return len(self.tails.scales) > 1

    @cached_property
    def level_thresholds(self) -> Floats:
        """The highest `TAIL_SCORE` of each level."""
        return np.append(special.ndtri(np.cumsum(self.tails.level_probabilities)[:-1]), np.inf)

    @cached_property
    def log_weights(self) -> Floats:
        """Of each component at each level, shape (component_count, level_count, 1)."""
        return np.log(self.tails.weights.T + 1e-300)[..., None]

    def find_levels(self, hyperparameters: HyperValues) -> Ints:
        if not self.is_mixture:
            return np.zeros(len(hyperparameters[self.spread]), np.int64)
        return self.level_thresholds.searchsorted(hyperparameters[TAIL_SCORE][:, 0])

    def compute_spreads(self, spread: Floats) -> Floats:
        """Each component's, shape (component_count, state_count, 1), from (state_count, 1)."""
        return np.asarray(self.tails.compute_spreads(spread[:, 0], self.link).T[..., None])

    def compute_components(self, hyperparameters: HyperValues) -> tuple[Floats, Floats]:
        """The log weight and the spread of each component, in each state."""
        log_weights = self.log_weights[:, self.find_levels(hyperparameters)]
        return log_weights, self.compute_spreads(hyperparameters[self.spread])


def choose_components(scores: Floats, uniforms: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Invert the distribution with log weights `scores` (first axis); and their `logsumexp`."""
    highest = scores.max(axis=0)
    cumulative = np.exp(np.maximum(scores - highest, -80))
    for component in range(1, len(scores)):  # several times as fast as `cumsum` on this axis
        cumulative[component] += cumulative[component - 1]
    components = (cumulative[:-1] < uniforms * cumulative[-1]).sum(axis=0, dtype=np.int8)
    return components, highest + np.log(cumulative[-1])


class Paths(NamedTuple):
    """A random walk for each group, from zero in the first period, with change points."""

    spread: str
    step_variances: Floats
    """The variance of each step in units of `spread` squared, (period_count - 1, group_count)."""
    is_step: Bools
    """False for the steps into padding."""
    change_size: str
    """The name of the sd that a change point adds to a step."""
    change_prior: tuple[float, float]
    """The Beta prior on the probability that a step is a change point."""


class LeafValues(NamedTuple):
    """The arguments of the likelihood, for a batch of states."""

    intercepts: Floats
    """Each leaf's linear predictor without the row terms, shape (state_count, leaf_count)."""
    slopes: Floats
    """The coefficients of the row terms, shape (state_count, row_term_count)."""
    hyperparameters: HyperValues

    def take(self, states: slice) -> "LeafValues":
        hyperparameters = {name: values[states] for name, values in self.hyperparameters.items()}
        return LeafValues(self.intercepts[states], self.slopes[states], hyperparameters)


class Linearization(NamedTuple):
    """A Gaussian approximation of the likelihood: one pseudo-observation a leaf."""

    response: Floats
    compute_precision: Callable[[HyperValues], Floats]
    """The precision of `response`, shape (state_count or 1, leaf_count)."""
    row_means: Floats
    """Each row term's weighted mean in each leaf, shape (row_term_count, leaf_count)."""
    row_scatter: Floats
    """Weighted cross products of the row terms and the response about their leaf means."""
    compute_shift: Callable[[HyperValues], Floats | float] = lambda _: 0.0
    """What the hyperparameters add to every `response`, shape (state_count, 1)."""
    compute_degrees: Callable[[HyperValues], Floats] | None = None
    """If each group's likelihood is Student's t, its degrees of freedom."""


type LogLikelihood = Callable[[LeafValues], Floats]
"""Terms of shape (state_count, a multiple of group_count), in the order of the leaves."""


type Standardizer = Callable[[HyperValues], tuple[Floats, Floats]]
"""The rough mean and sd of an unconstrained hyperparameter, given the others."""


class LeafDensity(Protocol):
    def compute_log_likelihood(self, values: LeafValues) -> Floats:
        """A `LogLikelihood`, up to a constant."""


class Likelihood(LeafDensity, Protocol):
    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names of the hyperparameters that it depends on."""

    def linearize(self, values: LeafValues | None, hyperparameters: HyperValues) -> Linearization:
        """The approximation over the states `values`; without them, one from the data alone."""

    @property
    def standardizers(self) -> Mapping[str, Standardizer]:
        """For each of those that forms a funnel with the others, the map that straightens it."""

    def emulate(self, values: LeafValues, linearization: Linearization) -> LeafDensity | None:
        """A cheaper density that interpolates it near the states `values`, if there is one."""


@dataclass(frozen=True, eq=False)
class LatentModel:
    likelihood: Likelihood
    hyperpriors: Mapping[str, Hyperprior]
    centre_prior: Distribution
    link: Link
    """The map from the centre, on which `centre_prior` is stated, to the linear predictor."""
    matrix: Floats
    """The dense terms at the leaves, shape (term_count, leaf_count). Row terms are zero."""
    term_spreads: tuple[str, ...]
    """The name of the prior sd of each dense term."""
    row_terms: Ints
    """The indices of the dense terms that vary within leaves."""
    regions: tuple[tuple[str, Nesting], ...]
    """The spread and nesting of each level above the groups, outermost first."""
    groups: Nesting
    """The innermost region of each group; without regions, the root."""
    group_effect: RandomEffect | None
    """None when the likelihood integrates the groups out."""
    paths: Paths | None = None
    cell_spread: str | None = None
    """The name of the sd of normal cell effects, unless the likelihood integrates them out."""

    @property
    def group_count(self) -> int:
        return len(self.groups.parents)

    @property
    def period_count(self) -> int:
        """The number of leaves in a group."""
        return int(self.matrix.shape[1] // self.group_count)

    @property
    def nestings(self) -> list[Nesting]:
        """The nesting of each level of regions, then of the groups."""
        return [*(nesting for _, nesting in self.regions), self.groups]

    def compute_centre_log_prior(self, point: Floats) -> Floats:
        """The log prior density of the centre on the link scale."""
        prior, value = self.centre_prior, self.link.apply_inverse_link(point)
        lowest, highest = self._centre_support
        with np.errstate(all="ignore"):
            density = prior.logpdf(value) + self.link.compute_log_jacobian(point)
        return np.where((lowest < value) & (value < highest), density, -np.inf)

    @cached_property
    def _centre_support(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.centre_prior.ppf(np.array([0.0, 1.0])))
