"""The likelihood at the leaves: a conjugate marginal, rows with covariates, or measurements."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.distributions import Gamma
from pymc_models.families.base import Family
from pymc_models.families.measurements import (
    build_precision_population,
    compute_student_log_likelihood,
)
from pymc_models.latent.interpolation import (
    Interval,
    MarginalInterpolant,
    RowEmulator,
    compute_marginals,
    mix_components,
)
from pymc_models.latent.structure import (
    MIN_PRECISION,
    HyperValues,
    LeafValues,
    Linearization,
    Nesting,
    RandomEffect,
    Standardizer,
)

_MAX_BLOCK_SIZE = 100_000  # states times rows
_MAX_FUNNEL_GROUP_COUNT = 30
_MIN_ROWS_TO_INTERPOLATE = 4  # a leaf, on average


@dataclass(frozen=True, eq=False)
class ConjugateLikelihood:
    """One observation a leaf, whose own value is integrated out over the family's population."""

    data: Family
    leaves: Ints
    """The leaf of each entry of `data`, in increasing order."""
    leaf_count: int
    population: RandomEffect
    components: MarginalInterpolant | None = None
    """In an emulator, the interpolant of each component."""
    mixtures: MarginalInterpolant | None = None
    """In an emulator, that of their mixture, if it is accurate."""

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return (self.population.spread,)

    @property
    def standardizers(self) -> Mapping[str, Standardizer]:
        return {}

    def compute_log_likelihood(self, values: LeafValues) -> Floats:
        if self.mixtures:
            terms = self.mixtures.evaluate(values.hyperparameters, self._select(values.intercepts))
            return self._pad(terms[0], 0.0)
        return mix_components(self.compute_component_scores(values))

    def compute_component_scores(self, values: LeafValues) -> Floats:
        """The log joint density of each component and the data, (component, state, leaf)."""
        log_weights, spreads = self.population.compute_components(values.hyperparameters)
        if self.components:
            terms = self.components.evaluate(
                values.hyperparameters, self._select(values.intercepts)
            )
        else:
            terms = compute_marginals(self.data, self._select(values.intercepts), spreads)
        return self._pad(terms, 0.0) + log_weights.astype(terms.dtype)

    def compute_responsibilities(self, values: LeafValues) -> Floats:
        """The posterior probability of each component, (component, state, leaf)."""
        weights = self.population.tails.weights[self.population.find_levels(values.hyperparameters)]
        if not weights[:, 1:].any():
            return np.broadcast_to(
                weights.T[..., None], (weights.shape[1], *values.intercepts.shape)
            )
        scores = self.compute_component_scores(values)
        ratios = np.exp(np.maximum(scores - scores.max(axis=0), -60))
        return np.asarray(ratios / ratios.sum(axis=0))

    def linearize(self, values: LeafValues | None, hyperparameters: HyperValues) -> Linearization:
        name = self.population.spread
        (observed, variance), spread = self._link_moments, hyperparameters[name][0]
        total_variance = variance + spread**2
        response, precision, shift_rate = observed, 1 / total_variance, 0.0
        if values is not None:  # three-point Gauss-Hermite averages of the first two derivatives
            mean, step = Interval.cover_samples(self._select(values.intercepts), 3**0.5)
            step = np.clip(step, 0.01 * total_variance**0.5, 1.5 * total_variance**0.5)
            points = self._pad(mean + step * np.array([[-1.0], [0], [1], [-1], [1]]), 0.0)
            spreads = {name: spread * np.array([[1], [1], [1], [0.5], [0.5]])}
            terms = self.compute_log_likelihood(
                LeafValues(points, values.slopes, {**hyperparameters, **spreads})
            )
            below, centre, above, *narrower = self._select(terms)
            score = (above - below) / (2 * step)
            # In a heavy tail the curvature vanishes: keep the response near the observation.
            floor = np.abs(score) / (np.abs(observed - mean) + 2 * total_variance**0.5)
            precision = np.fmax(
                np.fmax((2 * centre - above - below) / step**2, floor), 1e-6 / total_variance
            )
            response = mean + np.nan_to_num(score) / precision
            variance = np.maximum(1 / precision - spread**2, variance / 2)
            # A population's mean on the link scale falls behind its centre as it widens.
            weights = precision * (variance + spread**2) / (variance + spread**2 / 4)
            excess = (narrower[1] - narrower[0]) / (2 * step) - weights * (response - mean)
            shift_rate = np.nan_to_num(excess.sum() / weights.sum() / (-0.75 * spread**2)).clip(
                -0.5, 0.5
            )
        scale = self._pad(precision * (variance + spread**2), MIN_PRECISION)
        variance = self._pad(variance, np.median(variance))
        return Linearization(
            self._pad(response, np.median(response)),
            lambda point: scale / (variance + point[name] ** 2),
            np.zeros((0, self.leaf_count)),
            np.zeros((1, 1)),
            lambda point: shift_rate * (np.minimum(point[name], 2 * spread) ** 2 - spread**2),
        )

    def emulate(
        self, values: LeafValues, linearization: Linearization | None = None
    ) -> "ConjugateLikelihood | None":
        components = MarginalInterpolant.from_samples(
            self.data,
            self.population,
            self._select(values.intercepts),
            values.hyperparameters[self.population.spread][:, 0],
            float(self._link_moments[1].min()),
        )
        if components is None:
            return None
        return replace(self, components=components, mixtures=components.mix_levels())

    @cached_property
    def _link_moments(self) -> tuple[Floats, Floats]:
        return _estimate_link_moments(self.data)

    def _select(self, values: Floats) -> Floats:
        return values if len(self.leaves) == self.leaf_count else values.take(self.leaves, -1)

    def _pad(self, values: Floats, fill: float) -> Floats:
        if len(self.leaves) == self.leaf_count:
            return values
        padded = np.full((*values.shape[:-1], self.leaf_count), fill, values.dtype)
        padded[..., self.leaves] = values
        return padded


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """Any number of rows a leaf, each with the family's own likelihood."""

    data: Family
    leaves: Nesting
    """The leaf of each row, in increasing order."""
    covariates: Floats
    """The row terms, shape (row_term_count, row_count)."""

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return ()

    @property
    def standardizers(self) -> Mapping[str, Standardizer]:
        return {}

    def compute_log_likelihood(self, values: LeafValues) -> Floats:
        step, terms = max(_MAX_BLOCK_SIZE // len(self.data), 1), []
        for start in range(0, len(values.slopes), step):
            point = values.slopes[start : start + step] @ self.covariates
            point += self.leaves.expand_parents(values.intercepts[start : start + step])
            terms.append(self.leaves.sum_children(self.data.compute_link_log_likelihood(point)))
        return np.concatenate(terms)

    def linearize(self, values: LeafValues | None, hyperparameters: HyperValues) -> Linearization:
        if values is None:
            total = self.data.aggregate_all()
            point = np.full(len(self.data), _estimate_link_moments(total)[0][0])
            step: Floats | float = 0.0
        else:
            slopes = values.slopes.mean(axis=0)
            predictor = values.intercepts + values.slopes @ self._plain_means
            point = (
                self.leaves.expand_parents(values.intercepts.mean(axis=0))
                + slopes @ self.covariates
            )
            step = self.leaves.expand_parents(np.minimum(predictor.std(axis=0), 1.5))
        below, above = (self.data.compute_link_derivatives(point + s) for s in (-step, step))
        score, weights = (below[0] + above[0]) / 2, (below[1] + above[1]) / 2
        leaf_score, leaf_weight = self.leaves.sum_children(np.array([score, weights]))
        if self.data.is_additive:  # a Newton step beyond about 1.5 on the link scale overshoots
            damping = np.abs(leaf_score) / (1.5 * leaf_weight + 3 * leaf_weight**0.5 + 1e-300)
            weights = weights * self.leaves.expand_parents(np.maximum(damping, 1.0))
        weights = weights + MIN_PRECISION
        precision, means, deviations = _centre_rows(
            self.leaves, weights, np.vstack([self.covariates, point + score / weights])
        )
        scatter = (deviations * weights) @ deviations.T
        return Linearization(means[-1], lambda _: precision[None], means[:-1], scatter)

    def emulate(self, values: LeafValues, linearization: Linearization) -> RowEmulator | None:
        if len(self.data) < _MIN_ROWS_TO_INTERPOLATE * self.leaves.parent_count + 300:
            return None
        return RowEmulator.from_samples(
            self.data, self.leaves, self.covariates, values, linearization
        )

    @cached_property
    def _plain_means(self) -> Floats:
        return _centre_rows(self.leaves, self.data.size, self.covariates)[1]


@dataclass(frozen=True, eq=False)
class MeasurementLikelihood:
    """Normal measurements, with each group's variance integrated out."""

    counts: Floats
    """The number of measurements in each leaf."""
    means: Floats
    """Each leaf's mean of the row terms and of the measurements."""
    scatter: Floats
    """Each group's cross products of the same columns, about their leaf means."""

    @classmethod
    def from_rows(
        cls, data: Family, squares: Floats, leaves: Nesting, covariates: Floats
    ) -> "MeasurementLikelihood":
        """`data` has each row's mean at an sd of 1; `squares` each group's sum within rows."""
        counts, means, deviations = _centre_rows(
            leaves, data.size, np.vstack([covariates, data.outcome])
        )
        groups = Nesting(leaves.parents % len(squares), len(squares))
        scatter = np.array(
            [groups.sum_children(deviations * (data.size * row)) for row in deviations]
        )
        scatter[-1, -1] += squares
        return cls(counts, means, scatter)

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return "noise", "noise_spread"

    @cached_property
    def standardizers(self) -> Mapping[str, Standardizer]:
        """With few groups, `noise` is as uncertain as their sds are unlike."""
        pooled, group_count = self.scatter.sum(axis=-1), self.scatter.shape[-1]
        weights = np.append(-np.linalg.lstsq(pooled[:-1, :-1], pooled[:-1, -1])[0], 1.0)
        squares = np.einsum("i,ijg,j->g", weights, self.scatter, weights)
        leaf_counts = (self.counts > 0.5).reshape(-1, group_count).sum(axis=0)
        degrees = self._group_counts - leaf_counts
        is_informative = (degrees > 0) & (squares > 1e-12 * self.scatter[-1, -1])
        if group_count > _MAX_FUNNEL_GROUP_COUNT or degrees[is_informative].sum() < 3 * len(
            weights
        ):
            return {}
        degrees = degrees[is_informative]
        log_sds = 0.5 * np.log(squares[is_informative] / degrees)
        return {"noise": partial(_standardize_noise, log_sds, degrees)}

    def compute_log_likelihood(self, values: LeafValues) -> Floats:
        precisions, squares = _build_precisions(values.hyperparameters), self._sum_squares(values)
        return np.asarray(compute_student_log_likelihood(squares, self._group_counts, precisions))

    def sample_sds(self, values: LeafValues, rng: np.random.Generator) -> Floats:
        """Draw the sd of each group's measurements from its posterior, in each state."""
        prior, squares = _build_precisions(values.hyperparameters), self._sum_squares(values)
        posterior = Gamma(prior.shape + self._group_counts / 2, prior.rate + squares / 2)
        return np.asarray(posterior.draw(rng) ** -0.5)

    def linearize(self, values: LeafValues | None, hyperparameters: HyperValues) -> Linearization:
        counts, period_count = self._group_counts, len(self.counts) // len(self._group_counts)
        if values is None:
            squares = self.scatter[-1, -1] + self.scatter[-1, -1].sum() / counts.sum()
        else:
            squares = np.exp(np.log(self._sum_squares(values) + 1e-300).mean(axis=0))

        def compute_group_precisions(hyperparameters: HyperValues) -> Floats:
            prior = _build_precisions(hyperparameters)
            return np.asarray((prior.shape + counts / 2 - 0.5) / (prior.rate + squares / 2))

        return Linearization(
            self.means[-1],
            lambda point: self.counts * np.tile(compute_group_precisions(point), period_count),
            self.means[:-1],
            self.scatter @ compute_group_precisions(hyperparameters)[0],
            compute_degrees=lambda point: 2 * _build_precisions(point).shape + counts - 1,
        )

    def emulate(self, values: LeafValues, linearization: Linearization) -> None:
        """The sufficient statistics already make the exact likelihood cheap."""

    @cached_property
    def _group_counts(self) -> Floats:
        return np.asarray(self.counts.reshape(-1, self.scatter.shape[-1]).sum(axis=0).round())

    def _sum_squares(self, values: LeafValues) -> Floats:
        """Each group's sum of squared residuals."""
        state_count, group_count = len(values.slopes), self.scatter.shape[-1]
        weights = np.hstack([-values.slopes, np.ones((state_count, 1))])
        between = self.counts * (weights @ self.means - values.intercepts) ** 2
        products = (weights[:, :, None] * weights[:, None, :]).reshape(state_count, -1)
        within = np.maximum(products @ self.scatter.reshape(-1, group_count), 0)
        return np.asarray(between.reshape(state_count, -1, group_count).sum(axis=1) + within)


def _build_precisions(hyperparameters: HyperValues) -> Gamma:
    return build_precision_population(hyperparameters["noise"], hyperparameters["noise_spread"])


def _estimate_link_moments(data: Family) -> tuple[Floats, Floats]:
    """Each entry's own value on the link scale and its variance, shrunk enough to be finite."""
    if not data.is_additive:
        return data.observed, 1 / data.size
    overall = data.aggregate_all().update(data.defaults(None).flat).mean
    point = data.conjugate.link.apply_link(data.update(data.population(overall, 1.5)).mean)
    return point, 1 / data.compute_link_derivatives(point)[1]


def _centre_rows(
    leaves: Nesting, weights: Floats, columns: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each leaf's total weight and weighted means of `columns`, and each row's deviations."""
    totals = leaves.sum_children(weights) + MIN_PRECISION
    means = leaves.sum_children(columns * weights) / totals
    return totals, means, columns - leaves.expand_parents(means)


def _standardize_noise(
    log_sds: Floats, degrees: Floats, hyperparameters: HyperValues
) -> tuple[Floats, Floats]:
    """The approximate mean and sd of the log of `noise`, given the groups' observed `log_sds`."""
    shape = build_precision_population(1.0, hyperparameters["noise_spread"]).shape
    precisions = 1 / (0.25 / shape + 0.5 / degrees)
    return precisions @ log_sds / precisions.sum(axis=1), precisions.sum(axis=1) ** -0.5
