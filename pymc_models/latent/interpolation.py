"""Chebyshev interpolation of each leaf's log likelihood, which the sampler evaluates cheaply."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from checks.arrays import Bools, Floats, Ints
from pymc_models.families.base import Family
from pymc_models.latent.structure import (
    HyperValues,
    LeafValues,
    Linearization,
    Nesting,
    RandomEffect,
)

MAX_LEAF_ERROR = 0.03
"""A leaf whose last coefficients exceed this is evaluated exactly. Its error is far smaller."""

_MAX_BLOCK_ROW_COUNT = 200_000


class Interval(NamedTuple):
    centre: Floats
    half_width: Floats

    @classmethod
    def cover_samples(cls, samples: Floats, sd_count: float) -> Self:
        """The mean of `samples` (first axis), plus and minus `sd_count` sds."""
        return cls(samples.mean(axis=0), sd_count * samples.std(axis=0) + 1e-300)

    def compute_nodes(self, node_count: int) -> Floats:
        """The Chebyshev points, on a new first axis."""
        return np.asarray(
            self.centre + np.multiply.outer(chebyshev.chebpts1(node_count), self.half_width)
        )

    def standardize(self, values: Floats) -> Floats:
        return (values - self.centre) / self.half_width


def fit_chebyshev(values: Floats, axis: int) -> Floats:
    """The Chebyshev coefficients that interpolate `values` at the nodes on `axis`."""
    count = values.shape[axis]
    inverse = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(count), count - 1))
    return np.moveaxis(np.tensordot(inverse, values, (1, axis)), 0, axis)


@dataclass(frozen=True, eq=False)
class LeafPolynomials:
    """For each leaf, a polynomial in its predictor with coefficients linear in shared features."""

    domain: Interval
    coefficients: NDArray[np.float32]
    """Of the powers, shape (..., feature_count, power_count, leaf_count)."""

    @classmethod
    def from_chebyshev(cls, domain: Interval, coefficients: Floats) -> Self:
        count = coefficients.shape[-2]
        nodes = chebyshev.chebpts1(count)
        to_powers = np.linalg.solve(
            np.vander(nodes, increasing=True), chebyshev.chebvander(nodes, count - 1)
        )
        return cls(domain, (to_powers @ coefficients).astype(np.float32, order="C"))

    def evaluate(self, features: Floats, predictor: Floats) -> tuple[NDArray[np.float32], Bools]:
        """The values (..., state, leaf), and whether each predictor is outside the domain."""
        *leading, feature_count, power_count, leaf_count = self.coefficients.shape
        powers = features.astype(np.float32) @ self.coefficients.reshape(
            *leading, feature_count, -1
        )
        powers = powers.reshape(*leading, -1, power_count, leaf_count)
        position = self.domain.standardize(predictor).astype(np.float32)
        values = powers[..., -1, :] * position
        for power in range(power_count - 2, 0, -1):
            values += powers[..., power, :]
            values *= position
        values += powers[..., 0, :]
        return values, np.abs(position) > 1


@dataclass(frozen=True, eq=False)
class MarginalInterpolant:
    """Conjugate log marginals less `offsets`, in the predictor and in `log(shift + spread²)`.

    The shift makes them smooth down to a spread of zero. Outside the domain they are exact.
    """

    data: Family
    population: RandomEffect
    shift: float
    spread_domain: Interval
    domain: Interval
    table: Floats
    """The values at the nodes, shape (component or level, spread node, predictor node, entry)."""
    offsets: Floats
    is_mixed: bool = False
    """Whether the components have been summed, with the weights of each level of the tails."""

    @classmethod
    def from_samples(
        cls,
        data: Family,
        population: RandomEffect,
        predictors: Floats,
        spreads: Floats,
        min_variance: float,
    ) -> Self | None:
        """Interpolate each component over the range of these samples, unless that is inaccurate."""
        domain = Interval.cover_samples(predictors, 4.0)
        centre, half_width = Interval.cover_samples(np.log(spreads), 4.0)
        ends = np.exp([centre - 2 * half_width, np.log(spreads.max()) + min(half_width / 2, 0.7)])
        shift = min(min_variance / 2, population.tails.min_spread**2 or np.inf)
        lower, upper = np.log(shift + ends**2)
        spread_domain = Interval((lower + upper) / 2, (upper - lower) / 2 + 1e-9)
        variances = np.exp(spread_domain.compute_nodes(min(int(4 + upper - lower), 12))) - shift
        components = population.compute_spreads(np.sqrt(variances.clip(1e-12 * shift))[:, None])
        is_wide = data.is_additive and np.median(domain.half_width) > 1.5
        for node_count in (10,) if is_wide else (5, 9):
            nodes = domain.compute_nodes(node_count)
            table = np.array(
                [compute_marginals(data, nodes, each[..., None]) for each in components]
            )
            offsets = table.max(axis=(0, 1, 2))
            result = cls(data, population, shift, spread_domain, domain, table - offsets, offsets)
            if result._is_inexact.mean() < 0.05:
                break
        return result if result._is_inexact.mean() < 0.5 else None

    def mix_levels(self) -> Self | None:
        """The mixture itself, which is cheaper, unless it bends too sharply between components."""
        if not self.population.is_mixture:
            return None
        table = mix_components(self.table[:, None] + self.population.log_weights[..., None, None])
        mixed = replace(self, table=table, is_mixed=True)
        return mixed if (mixed._is_inexact & ~self._is_inexact).mean() < 0.04 else None

    def evaluate(self, hyperparameters: HyperValues, predictor: Floats) -> Floats:
        """Shape (component_count, state_count, entry_count). A mixture is a single component."""
        population, spread = self.population, hyperparameters[self.population.spread]
        position = self.spread_domain.standardize(np.log(self.shift + spread**2))
        features = np.cos(np.arccos(position.clip(-1, 1)) * np.arange(self.table.shape[1]))
        if self.is_mixed:
            is_level = population.find_levels(hyperparameters)[:, None] == np.arange(
                len(self.table)
            )
            features = (is_level[:, :, None] * features[:, None, :]).reshape(len(features), -1)
        terms, is_outside = self._polynomials.evaluate(features, predictor)
        is_outside |= self._is_inexact
        is_outside[np.abs(position[:, 0]) > 1.02] = True
        state, entry = np.divmod(np.flatnonzero(is_outside), len(self.data))
        if len(entry):
            log_weights, spreads = population.compute_components(hyperparameters)
            exact = compute_marginals(
                self.data.take(entry), predictor[state, entry], spreads[:, state, 0]
            )
            exact = mix_components(exact + log_weights[:, state, 0]) if self.is_mixed else exact
            terms[:, state, entry] = exact - self.offsets[entry]
        return terms  # type: ignore[return-value]  # single precision

    @cached_property
    def _coefficients(self) -> Floats:
        return fit_chebyshev(fit_chebyshev(self.table, 1), 2)

    @cached_property
    def _is_inexact(self) -> Bools:
        magnitudes = np.abs(self._coefficients)
        errors = magnitudes[:, -1].sum(axis=1) + magnitudes[:, :, -1].sum(axis=1)
        return np.asarray(~(errors < MAX_LEAF_ERROR).all(axis=0))

    @cached_property
    def _polynomials(self) -> LeafPolynomials:
        shape = self._coefficients.shape
        coefficients = self._coefficients.reshape(1 if self.is_mixed else shape[0], -1, *shape[2:])
        return LeafPolynomials.from_chebyshev(self.domain, coefficients)


@dataclass(frozen=True, eq=False)
class RowEmulator:
    """Each leaf's log likelihood, interpolated in its predictor and quadratic in the slopes."""

    data: Family
    leaves: Nesting
    covariates: Floats
    """The row terms about their leaf means, shape (row_term_count, row_count)."""
    linearization: Linearization
    slopes: Floats
    """The point of the expansion."""
    polynomials: LeafPolynomials
    offsets: Floats
    """What has been subtracted from each leaf's terms, to keep them precise."""
    is_inexact: Bools

    @classmethod
    def from_samples(
        cls,
        data: Family,
        leaves: Nesting,
        covariates: Floats,
        values: LeafValues,
        linearization: Linearization,
    ) -> Self:
        slopes, means = values.slopes.mean(axis=0), linearization.row_means
        centre, half_width = Interval.cover_samples(values.intercepts + values.slopes @ means, 4.5)
        # A large leaf is costly to evaluate outside its domain, and smooth far beyond its sd.
        domain = Interval(centre, np.maximum(half_width, 0.75 * data.is_additive))
        centred = covariates - leaves.expand_parents(means)
        row_offsets, table = slopes @ centred, []
        for node in domain.compute_nodes(9):
            point = leaves.expand_parents(node) + row_offsets
            gradients = leaves.sum_children(centred * data.compute_link_derivatives(point)[0])
            table.append([leaves.sum_children(data.compute_link_log_likelihood(point)), *gradients])
        tabulated = np.array(table)
        offsets = tabulated[4, 0].copy()
        tabulated[:, 0] -= offsets
        coefficients = fit_chebyshev(tabulated, 0).swapaxes(0, 1)
        is_inexact = ~(np.abs(coefficients[0, -2:]).sum(axis=0) < 3 * MAX_LEAF_ERROR)
        polynomials = LeafPolynomials.from_chebyshev(domain, coefficients)
        return cls(data, leaves, centred, linearization, slopes, polynomials, offsets, is_inexact)

    def compute_log_likelihood(self, values: LeafValues) -> Floats:
        change, counts = values.slopes - self.slopes, self.leaves.child_counts
        predictor = values.intercepts + values.slopes @ self.linearization.row_means
        terms, is_outside = self.polynomials.evaluate(np.insert(change, 0, 1.0, axis=1), predictor)
        states, leaves = np.nonzero((is_outside | self.is_inexact) & (counts > 0))
        splits = np.flatnonzero(np.diff(counts[leaves].cumsum() // _MAX_BLOCK_ROW_COUNT)) + 1
        for state, leaf in zip(np.split(states, splits), np.split(leaves, splits), strict=True):
            if len(leaf):
                terms[state, leaf] = self._sum_rows(leaf, predictor[state, leaf], change[state])
        squares = ((change @ self.linearization.row_scatter[:-1, :-1]) * change).sum(axis=1)
        terms -= np.outer(
            squares.astype(np.float32), (0.5 * counts / counts.sum()).astype(np.float32)
        )
        return terms  # type: ignore[return-value]  # single precision

    def _sum_rows(self, leaves: Ints, predictors: Floats, changes: Floats) -> Floats:
        """The same expansion in the slopes, at the exact predictor of each of these `leaves`."""
        counts = self.leaves.child_counts
        entry = np.repeat(np.arange(len(leaves)), counts[leaves])
        row = np.arange(len(entry)) + (counts.cumsum()[leaves] - counts[leaves].cumsum())[entry]
        covariates, rows = self.covariates[:, row], self.data.take(row)
        point = predictors[entry] + self.slopes @ covariates
        shift = np.einsum("qr,rq->r", covariates, changes[entry])
        terms = rows.compute_link_log_likelihood(point)
        terms += shift * rows.compute_link_derivatives(point)[0]
        return np.asarray(np.bincount(entry, terms) - self.offsets[leaves])


def compute_marginals(data: Family, predictor: Floats, spread: Floats) -> Floats:
    """The conjugate log marginal, up to a constant, about `predictor` on the link scale."""
    centre = data.conjugate.link.apply_inverse_link(predictor)
    return np.asarray(data.compute_marginal_kernel(data.population(centre, spread)))


def mix_components(terms: Floats) -> Floats:
    """`logsumexp` over the first axis, which overwrites `terms`."""
    if len(terms) == 1:
        return np.asarray(terms[0])
    highest = terms.max(axis=0)
    terms -= highest
    np.exp(np.maximum(terms, -80, out=terms), out=terms)
    return np.asarray(np.log(terms.sum(axis=0)) + highest)
