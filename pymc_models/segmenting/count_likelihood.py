"""The binomial likelihood of a difference in rates, with the baseline rate integrated out.

The baseline is the segment's rate over both arms, which is orthogonal to the difference. Under a
uniform prior on it, many small segments would together bias their effects towards zero (the
incidental parameter problem), so a pooled model estimates that prior from the segments.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats
from pymc_models.distributions import Beta
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.priors.population import MIN_GROUP_COUNT

KNOT_SCORES = 1.2 * np.sinh(np.linspace(-2.2, 2.2, 19))
"""The signed roots of the deviance at which a log likelihood is tabulated."""
UNIFORM_WEIGHT = 0.01  # admits a segment whose baseline is unlike all the others
MIN_TRUNCATED_MASS = 0.1  # beyond it the estimated prior fades, and leaves the uniform one
_PRIOR_EVENT_COUNTS = np.geomspace(1, 16, 9)[:, None]
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_BASELINE_TAIL = 1e-8
_SEARCH_OFFSETS = np.linspace(-1, 1, 91)
_RATE_BOUNDS = 1e-300, 1 - 1e-16


class CountLikelihood(NamedTuple):
    """Counts have shape (segment_count, 2), with the control first."""

    successes: Floats
    trials: Floats
    baseline_prior: Beta | None
    """None for a uniform prior."""

    @classmethod
    def from_counts(cls, counts: SufficientStatistics, is_pooled: bool) -> Self:
        size, total, _ = counts
        if not is_pooled or len(size) < MIN_GROUP_COUNT:
            return cls(total, size, None)
        return cls(total, size, _estimate_baseline_prior(total.sum(axis=1), size.sum(axis=1)))

    @property
    def min_counts(self) -> Floats:
        """For each segment, the minimum over its arms of the successes and the failures."""
        return np.asarray(np.minimum(self.successes, self.trials - self.successes).min(axis=1))

    def take(self, rows: Bools) -> Self:
        return self._replace(successes=self.successes[rows], trials=self.trials[rows])

    def evaluate(self, differences: Floats) -> Floats:
        """The log likelihood, up to a constant, at `differences` (segment_count, point_count)."""
        shares = (self.trials / self.trials.sum(axis=1, keepdims=True)).T[..., None]
        shifts = np.stack([-shares[1], shares[0]]) * differences
        uniform = self._integrate_baseline(shifts, Beta(1.0, 1.0))
        if (prior := self.baseline_prior) is None:
            return uniform
        # Given a difference, the prior is truncated to the baselines that keep both rates valid.
        low, high = -shifts.min(axis=0), 1 - shifts.max(axis=0)
        mass = np.maximum(prior.cdf(high.clip(0)) - prior.cdf(low.clip(max=1)), MIN_TRUNCATED_MASS)
        learnt = self._integrate_baseline(shifts, prior) + np.log((1 - UNIFORM_WEIGHT) / mass)
        return np.asarray(np.logaddexp(learnt, uniform + np.log(UNIFORM_WEIGHT)))

    def _integrate_baseline(self, shifts: Floats, prior: Beta) -> Floats:
        """Gauss-Legendre quadrature over the baseline's bulk; each arm's rate adds `shifts`."""
        successes = self.successes.T[..., None]
        failures = self.trials.T[..., None] - successes
        bulk = Beta(prior.a + successes.sum(axis=0), prior.b + failures.sum(axis=0))
        low = np.maximum(bulk.ppf(_BASELINE_TAIL), -shifts.min(axis=0))
        high = np.minimum(bulk.ppf(1 - _BASELINE_TAIL), 1 - shifts.max(axis=0))
        # Given the difference, the narrower arm may confine the baseline far more tightly.
        arms = Beta(successes + 1, failures + 1)
        narrow = arms.sd.argmin(axis=0)[:, 0], np.arange(len(self.trials))
        low = np.maximum(low, arms.take(narrow).ppf(_BASELINE_TAIL) - shifts[narrow])
        high = np.minimum(high, arms.take(narrow).ppf(1 - _BASELINE_TAIL) - shifts[narrow])
        width, terms = (high - low).clip(0), []
        observed = (successes / (successes + failures)).clip(*_RATE_BOUNDS)
        log_observed, log_complement = np.log(observed), np.log1p(-observed)
        for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
            baseline = (low + node * width).clip(*_RATE_BOUNDS)
            rates = (baseline + shifts).clip(*_RATE_BOUNDS)
            # Relative to the maximum, so that huge counts keep their precision.
            kernels = successes * (np.log(rates) - log_observed)
            kernels += failures * (np.log1p(-rates) - log_complement)
            terms.append(np.log(weight) + kernels.sum(axis=0) + prior.logpdf(baseline))
        maximum = np.max(terms, axis=0)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(width * np.exp(terms - maximum).sum(axis=0)) + maximum)

    def tabulate(self) -> tuple[Floats, Floats]:
        """Knots at `KNOT_SCORES` and at ±1, and the log likelihood at each, less its maximum."""
        # The mode lies near the observed difference or, if the baseline must be extreme, near zero.
        worth = self.baseline_prior.worth if self.baseline_prior else 2
        scale = 0.2 / (self.trials.sum(axis=1, keepdims=True) + worth)
        offsets = scale * np.sinh(_SEARCH_OFFSETS * np.arcsinh(2 / scale))
        grid = np.hstack([offsets[:, 1::2], np.diff(self.successes / self.trials) + offsets])
        margin = 1e-3 * scale + 1e-14
        grid = np.sort(grid.clip(margin - 1, 1 - margin))
        rows = map(_fit_linear_pieces, grid, self.evaluate(grid), scale[:, 0])
        knots, log_likelihoods = np.stack(list(rows), axis=1)
        return knots, log_likelihoods


def _fit_linear_pieces(points: Floats, values: Floats, scale: float) -> Floats:
    """The knots and values, shape (2, knot_count), for a unimodal log likelihood at `points`."""
    points, values = points[np.isfinite(values)], values[np.isfinite(values)] - values.max()
    roots = np.sqrt(-2 * values) * np.sign(points - points[values.argmax()])
    knots = np.interp(KNOT_SCORES, np.maximum.accumulate(roots), points)
    # Separate the knots that coincide at a bound of the support.
    knots += (1e-6 * scale + 4e-16 * np.abs(knots).max()) * np.arange(-len(knots), 0)
    heights, widths = np.interp(knots, points, values), np.diff(knots)
    drops = np.abs((np.diff(heights) / widths)[[0, -1]] * ([-1, 1] - knots[[0, -1]]))
    # A chord of a parabola lies below it by, on average, 2/3 of the gap at its midpoint.
    gaps = np.interp(knots[:-1] + widths / 2, points, values) - (heights[1:] + heights[:-1]) / 2
    heights += 2 / 3 * np.convolve(gaps * widths, [1, 1]) / np.convolve(widths, [1, 1])
    return np.array([[-1, *knots, 1], [heights[0] - drops[0], *heights, heights[-1] - drops[1]]])


def _estimate_baseline_prior(successes: Floats, trials: Floats) -> Beta:
    """The Beta that is worth one of `_PRIOR_EVENT_COUNTS` and fits the segments' rates best."""
    rate = (successes.sum() + 0.5) / (trials.sum() + 1)
    weights = 1 / (trials + _PRIOR_EVENT_COUNTS / min(rate, 1 - rate))
    totals = (
        weights @ np.column_stack([successes, trials - successes]) + weights.min(1)[:, None] / 2
    )
    alpha, beta = (_PRIOR_EVENT_COUNTS * totals / totals.min(axis=1, keepdims=True)).T[..., None]
    evidence = special.betaln(alpha + successes, beta + trials - successes)
    best = (evidence - special.betaln(alpha, beta)).sum(axis=1).argmax()
    return Beta(float(alpha[best, 0]), float(beta[best, 0]))
