"""Treatment effects by segment on plain arrays: observed contrasts, and their partial pooling."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats, Ints
from pymc_models.decisions.utility import Utility
from pymc_models.families.normal import Estimates
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.priors.types import Complete, Fixed, Prior
from pymc_models.segmenting.count_likelihood import CountLikelihood
from pymc_models.segmenting.marginals import tabulate_effects
from pymc_models.segmenting.pooling import SegmentLikelihoods, solve_segments

DRAW_COUNT = 4000
MAX_FALSE_DISCOVERY_RATE = 0.08
_HOMOGENEITY_LEVEL = 0.04
_LEVELS = (np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT
_MIN_TAIL_DRAW_COUNT = 30
_PRIOR_EVENT_COUNT = 10


@dataclass(frozen=True, eq=False)
class CellMeans:
    """Mean outcome of each cell, shape (segment_count, arm_count), with the control first."""

    size: Ints
    mean: Floats
    """NaN in an empty cell."""
    variance: Floats
    """Sampling variance of `mean`."""
    counts: SufficientStatistics | None = None
    """Successes (`total`) and trials (`size`), if `mean` is their ratio."""

    @classmethod
    def from_counts(cls, successes: Floats, trials: Floats) -> Self:
        """Build from binomial counts, with the variance of the score test of no effect.

        A cell's own rate understates its variance just when it is extreme by chance. So the
        variance uses the segment's rate, and moves to the cell's own as events accumulate.
        """
        pooled = (successes.sum(axis=1) + 0.5)[:, None] / (trials.sum(axis=1) + 1)[:, None]
        prior_size = _PRIOR_EVENT_COUNT / (pooled * (1 - pooled))
        rate = (successes + prior_size * pooled) / (trials + prior_size)
        size = np.where(trials > 0, trials, np.nan)
        counts = SufficientStatistics(trials, successes, np.zeros(trials.shape))
        return cls(
            np.ceil(trials).astype(np.int64), successes / size, rate * (1 - rate) / size, counts
        )

    @classmethod
    def from_rows(
        cls, segment_index: Ints, arm_index: Ints, outcome: Floats, shape: tuple[int, int]
    ) -> Self:
        """Aggregate visitor-level rows."""
        cells = SufficientStatistics.from_values(
            segment_index * shape[1] + arm_index, outcome, shape
        )
        squared_deviations = (outcome - outcome.mean()) ** 2
        variance = float(squared_deviations.mean())
        # Not a dot product: starting BLAS threads costs more than the whole analysis.
        kurtosis = float((squared_deviations**2).mean()) / variance**2 if variance else 1.0
        return cls.from_statistics(cells, variance, kurtosis)

    @classmethod
    def from_statistics(
        cls, cells: SufficientStatistics, overall_variance: float, kurtosis: float
    ) -> Self:
        """Build from each cell's statistics and the moments of all outcomes.

        A cell without events has zero sample variance, so each variance is shrunk towards a pooled
        one. The shrinkage weight is given in events, each worth about `kurtosis` rows.
        """

        def shrink(total: Floats, dof: Ints, target: Floats | float, event_count: float) -> Floats:
            weight = event_count * kurtosis
            return np.asarray((total + weight * target) / (dof + weight))

        size, mean, squares = np.ceil(cells.size).astype(np.int64), cells.mean, cells.squares
        dof = (size - 1).clip(0)
        by_arm = shrink(squares.sum(axis=0), dof.sum(axis=0), overall_variance or 1.0, 2)
        by_segment = shrink((squares / by_arm).sum(axis=1), dof.sum(axis=1), 1.0, 2)
        variance = shrink(
            squares, dof, np.outer(by_segment, by_arm), _PRIOR_EVENT_COUNT
        ) / size.clip(1)
        return cls(size, np.where(size > 0, mean, np.nan), np.where(size > 0, variance, np.nan))

    @property
    def effect(self) -> Floats:
        """Each treatment's mean minus the control's, shape (segment_count, treatment_count)."""
        return self.mean[:, 1:] - self.mean[:, :1]

    @cached_property
    def se(self) -> Floats:
        """Standard error of `effect`. For counts, z is at most the root of the deviance."""
        se = np.sqrt(self.variance[:, 1:] + self.variance[:, :1])
        if self.counts is None:
            return se
        deviance = _compute_deviance(self.counts.total, self.counts.size)
        return np.maximum(se, np.abs(self.effect) / np.sqrt(deviance.clip(1)))

    def to_estimates(self) -> Estimates:
        """The effects of all non-empty cells, flattened."""
        is_observed = ~np.isnan(self.effect)
        return Estimates(self.effect[is_observed], self.se[is_observed])

    def average_segments(self, weights: Floats) -> Self:
        """Post-stratify into one segment. Segments with an empty cell get zero weight."""
        complete = (self.size > 0).all(axis=1)
        weights = weights[complete] / weights[complete].sum()
        mean, variance = weights @ self.mean[complete], weights**2 @ self.variance[complete]
        return type(self)(self.size.sum(axis=0)[None], mean[None], variance[None])


def _compute_deviance(successes: Floats, trials: Floats) -> Floats:
    """The likelihood ratio statistic of each treatment against the control."""
    pairs = [np.stack(np.broadcast_arrays(x[:, :1], x[:, 1:])) for x in (successes, trials)]
    counts = np.stack([pairs[0], pairs[1] - pairs[0]]).clip(0)
    shares = pairs[1] / pairs[1].sum(axis=0).clip(1e-300)
    expected = counts.sum(axis=1, keepdims=True) * shares
    return np.asarray(2 * special.kl_div(counts, expected).sum(axis=(0, 1)))


class PooledEffects(NamedTuple):
    """Posterior summaries, shape (segment_count, treatment_count), NaN where a cell is empty."""

    mean: Floats
    lower: Floats
    upper: Floats
    p_better: Floats
    """Probability that the treatment has a higher utility than the control."""
    p_above_average: Floats
    """Probability that the effect exceeds the size-weighted average over segments.

    It is 0.5 unless a test also rejects equal effects, to which the prior gives no mass.
    """
    expected_loss: Floats
    """Expected loss of each arm, the control included, shape (segment_count, arm_count)."""

    def clip_intervals(self, max_effect: float) -> Self:
        lower, upper = self.lower.clip(-max_effect), self.upper.clip(max=max_effect)
        return self._replace(lower=lower, upper=upper)


def pool_effects(
    cells: CellMeans, prior: Prior, utility: Utility, prob: float, seed: int = 0
) -> PooledEffects:
    """Partially pool each treatment's effects across segments."""
    rng, shape = np.random.default_rng(seed), cells.effect.shape
    summaries, grids = np.full((7, *shape), np.nan), []
    rejects_homogeneity = compute_homogeneity_p_values(cells) < min(_HOMOGENEITY_LEVEL, 1 - prob)
    for k, break_even in enumerate(_get_break_even_effects(cells, utility)):
        if not (rows := ~np.isnan(cells.effect[:, k])).any():
            continue
        observed = Estimates(cells.effect[rows, k], cells.se[rows, k])
        counts = cells.counts and CountLikelihood.from_counts(
            cells.counts.take(np.ix_(rows, [0, k + 1])), is_pooled=not isinstance(prior, Fixed)
        )
        data = SegmentLikelihoods.from_estimates(observed, counts)
        posterior, mixture = solve_segments(observed.resolve_prior_defaults(prior), data)
        grid, estimates = tabulate_effects(
            mixture, data, counts, prob, break_even, is_shared=isinstance(prior, Complete)
        )
        p_above = np.full(rows.sum(), 0.5)
        if rejects_homogeneity[k] and np.ptp(
            (joint := posterior.draw(DRAW_COUNT, rng)["effect"])[0]
        ):
            # The draws supply the dependence between segments, and the grid their distributions.
            np.put_along_axis(
                joint, joint.argsort(axis=0), grid.compute_quantiles(_LEVELS).T, axis=0
            )
            average = np.average(joint, axis=1, weights=cells.size[rows].sum(axis=1))
            p_above = (joint > average[:, None]).mean(axis=0)
        gains = utility.sign * (grid.values - break_even)
        p_better, upside, downside = map(
            grid.compute_expectation, (gains > 0, gains.clip(0), (-gains).clip(0))
        )
        summaries[:, rows, k] = *estimates, p_better.clip(max=1), p_above, upside, downside
        grids.append((rows, k, grid))
    *marginals, upside, downside = summaries
    if shape[1] == 1:
        return PooledEffects._make([*marginals, np.hstack([np.nan_to_num(upside), downside])])
    draws = np.full((*shape, DRAW_COUNT), np.nan)
    for rows, k, grid in grids:
        draws[rows, k] = grid.compute_quantiles(_LEVELS)
    gains = utility.compute_gains(_correlate_treatments(draws, cells, rng))
    return PooledEffects._make([*marginals, _compute_expected_loss(gains, upside, downside)])


def select_discoveries(cells: CellMeans, utility: Utility, false_discovery_rate: float) -> Bools:
    """The effects that beat the control by the Benjamini-Hochberg procedure.

    The pooled model has no mass on an effect of exactly zero, so its probabilities alone cannot
    bound the share of such effects among the reported ones.
    """
    z = utility.sign * (cells.effect - _get_break_even_effects(cells, utility)) / cells.se
    p_values = special.ndtr(-z)
    ordered = np.sort(p_values[~np.isnan(z)])
    limits = false_discovery_rate * np.arange(1, len(ordered) + 1) / len(ordered)
    return np.asarray(p_values <= limits[ordered <= limits].max(initial=-1.0))


def compute_homogeneity_p_values(cells: CellMeans) -> Floats:
    """For each treatment, the p-value of equal effects in all segments.

    It is the smaller of Cochran's Q, which detects many small differences, and the largest
    standardized residual with a Bonferroni correction, which detects a single large one.
    """
    is_observed = ~np.isnan(cells.effect)
    effect, precision = np.nan_to_num(cells.effect), np.nan_to_num(cells.se**-2)
    total, segment_count = precision.sum(axis=0).clip(1e-300), is_observed.sum(axis=0)
    squares = precision * (effect - (precision * effect).sum(axis=0) / total) ** 2
    p_cochran = special.chdtrc((segment_count - 1).clip(1), squares.sum(axis=0))
    largest = (squares / (1 - precision / total).clip(1e-12)).max(axis=0)
    return np.asarray(np.minimum(p_cochran, segment_count * special.chdtrc(1, largest)))


def _get_break_even_effects(cells: CellMeans, utility: Utility) -> Floats:
    return np.broadcast_to(np.ravel(utility.cost), cells.size.shape[1])[1:]


def _compute_expected_loss(gains: Floats, upside: Floats, downside: Floats) -> Floats:
    """Mean regret over the draws or, where too few have any, the sum of the pairwise losses.

    Args:
        gains: Draws of shape (segment_count, arm_count, draw_count).
        upside: The exact expected loss of the control against each treatment alone.
        downside: That of each treatment against the control alone.
    """
    regret = np.nanmax(gains, axis=1, keepdims=True) - gains
    means = gains.mean(axis=2)
    centred = gains - means[..., None]
    covariance = centred @ centred.transpose(0, 2, 1) / DRAW_COUNT
    variance = np.einsum("saa->sa", covariance)
    sd = np.sqrt((variance[:, None] + variance[..., None] - 2 * covariance).clip(1e-200))
    z = (means[:, None] - means[..., None]) / sd
    pairwise = sd * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) + z * special.ndtr(z)) * (z < 0)
    pairwise[:, 0, 1:], pairwise[:, 1:, 0] = upside, downside
    is_rare = (regret != 0).sum(axis=2) < _MIN_TAIL_DRAW_COUNT
    return np.where(is_rare, np.nansum(pairwise, axis=2), regret.mean(axis=2))


def _correlate_treatments(draws: Floats, cells: CellMeans, rng: np.random.Generator) -> Floats:
    """Reorder the sorted `draws` to have the rank correlation that a shared control induces."""
    sd = np.sqrt(cells.variance)[..., None]
    errors = rng.standard_normal((*cells.size.shape, DRAW_COUNT)) * sd
    order, correlated = (errors[:, 1:] - errors[:, :1]).argsort(), np.empty_like(draws)
    np.put_along_axis(correlated, order, draws, axis=2)
    return correlated
