"""Proposals for the variables that are far from Gaussian: the hyperparameters and the centre.

Each maps standard normal noise to points, and returns its negative log density there, without 2π.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from checks.arrays import Floats
from pymc_models.latent.structure import LatentModel

_SCORES = np.array([-4, -3, -2.4, -1.8, -1.2, -0.6, 0, 0.6, 1.2, 1.8, 2.4, 3, 4])
_MEDIAN = len(_SCORES) // 2
_PROFILE_STEPS = np.sinh(np.linspace(-3.3, 3.3, 15))  # in sds
_WIDENING = 1.08  # a proposal that is thinner than the posterior gives unbounded weights


@dataclass(frozen=True, eq=False)
class HyperProposal:
    """A Gaussian copula with piecewise linear marginals, for unconstrained hyperparameters."""

    quantiles: Floats
    """Each marginal's quantiles at the normal scores `_SCORES`."""
    correlation: Floats

    @classmethod
    def from_moments(cls, mean: Floats, covariance: Floats) -> Self:
        sd = np.sqrt(np.diag(covariance))
        return cls(mean[:, None] + sd[:, None] * _SCORES, covariance / np.outer(sd, sd))

    def profile(self, log_density: Callable[[Floats], Floats]) -> "HyperProposal":
        """Take each marginal from `log_density` along its axis, with the others regressed on it.

        This finds the long tails of a spread, and a second mode, which a small sample would miss.
        """
        mean, size = self.quantiles[:, _MEDIAN], len(self.quantiles)
        sd = (self.quantiles[:, _MEDIAN + 1] - mean) / _SCORES[_MEDIAN + 1]
        points = mean + _PROFILE_STEPS[:, None] * (self.correlation * sd)[:, None]
        profiles = log_density(points.reshape(-1, size)).reshape(size, -1)
        steps, quantiles = np.linspace(-1, 1, 400) * _PROFILE_STEPS[-1], self.quantiles.copy()
        for axis in np.flatnonzero(np.isfinite(profiles.max(axis=1))):
            # The signed root of the deviance is linear where the density is normal.
            profile = np.maximum(profiles[axis] - profiles[axis].max(), -200)
            roots = np.sqrt(-2 * profile) * np.sign(np.arange(len(profile)) - profile.argmax())
            masses = np.exp(-0.5 * (np.interp(steps, _PROFILE_STEPS, roots) / _WIDENING) ** 2)
            masses = masses / masses.sum() + 5e-6  # the floor covers what lies off the axis
            levels = (masses.cumsum() - masses / 2) / masses.sum()
            quantiles[axis] = mean[axis] + sd[axis] * np.interp(
                special.ndtr(_SCORES), levels, steps
            )
        return HyperProposal(quantiles + 1e-3 * np.outer(sd, _SCORES), self.correlation)

    def refit(self, points: Floats, effective_count: float) -> "HyperProposal":
        """This proposal moved towards `points` (draw, parameter), the further the more they are."""
        sampled = np.quantile(points, special.ndtr(_WIDENING * _SCORES), axis=0).T
        counts = effective_count * np.diff(special.ndtr(_WIDENING * _SCORES))
        weights, weight = counts / (counts + 40), effective_count / (effective_count + 40)
        gaps = weights * np.diff(sampled) + (1 - weights) * np.diff(self.quantiles)
        quantiles = np.pad(gaps.cumsum(axis=1), [(0, 0), (1, 0)])
        median = weight * sampled[:, _MEDIAN] + (1 - weight) * self.quantiles[:, _MEDIAN]
        quantiles += (median - quantiles[:, _MEDIAN])[:, None]
        scores = special.ndtri((points.argsort(axis=0).argsort(axis=0) + 0.5) / len(points))
        # Most sample correlations are noise. Shrinking them all alike keeps the matrix valid.
        excess = np.corrcoef(scores.T) - self.correlation
        noise_share = excess.size / (effective_count * (excess**2).sum() + 1e-300)
        return HyperProposal(
            quantiles, self.correlation + weight * max(1 - noise_share, 0) * excess
        )

    def transform_noise(self, noise: Floats) -> tuple[Floats, Floats]:
        scores = noise @ self._factor.T
        segment, parameter = _SCORES[1:-1].searchsorted(scores), np.arange(scores.shape[1])
        slopes = self._slopes[parameter, segment]
        points = self.quantiles[parameter, segment] + slopes * (scores - _SCORES[segment])
        return points, (np.log(slopes * self._factor.diagonal()) + 0.5 * noise**2).sum(axis=1)

    def compute_noise(self, points: Floats) -> Floats:
        """The inverse of `transform_noise`."""
        segment = (points[..., None] > self.quantiles[:, 1:-1]).sum(axis=-1)
        index = np.arange(points.shape[1]), segment
        scores = _SCORES[segment] + (points - self.quantiles[index]) / self._slopes[index]
        return np.linalg.solve(self._factor, scores.T).T

    @cached_property
    def _factor(self) -> Floats:
        return np.linalg.cholesky(self.correlation)

    @cached_property
    def _slopes(self) -> Floats:
        return np.diff(self.quantiles) / np.diff(_SCORES)


@dataclass(frozen=True, eq=False)
class CentreProposal:
    """A normal likelihood of the centre times its prior, which is made piecewise log-linear.

    The product is a mixture of truncated normals. So it follows a heavy-tailed or bounded prior
    however wide the likelihood is, and has both modes where the two conflict.
    """

    knots: Floats
    log_priors: Floats

    @classmethod
    @np.errstate(all="ignore")
    def from_model(cls, model: LatentModel, origin: float) -> Self:
        """The knots are quantiles of the prior, and points about the data's `origin`."""
        levels = special.ndtr(np.linspace(-6, 6, 19))
        quantiles = model.link.apply_link(model.centre_prior.ppf(levels))
        median, scale = quantiles[9], quantiles[10] - quantiles[9]
        distance = np.copysign(abs(origin - median) + scale, origin - median)
        knots = np.append(quantiles, median + distance * np.array([0.25, 0.5, 0.75, 1, 1.5, 3, 9]))
        knots = np.sort(knots[np.isfinite(model.compute_centre_log_prior(knots))])
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-7 * scale]
        return cls(knots, model.compute_centre_log_prior(knots))

    def transform_noise(self, noise: Floats, mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """A point for each state, whose likelihood has this `mean` and `sd`."""
        knots, slopes = self.knots, np.diff(self.log_priors) / np.diff(self.knots)
        sd = np.minimum(sd, 1e5 / (np.abs(slopes).max() + 1e-300))  # keeps the masses precise
        tilts = slopes * sd[:, None]
        scores = (knots - mean[:, None]) / sd[:, None]
        lower, upper = scores[:, :-1] - tilts, scores[:, 1:] - tilts
        is_mirrored = lower + upper > 0  # into the lower tail, where `log_ndtr` is precise
        log_lower = special.log_ndtr(np.where(is_mirrored, -upper, lower))
        log_upper = special.log_ndtr(np.where(is_mirrored, -lower, upper))
        shares = np.maximum(-np.expm1(log_lower - log_upper), 1e-300)
        log_heights = self.log_priors[:-1] + tilts * (tilts / 2 - scores[:, :-1])
        log_masses = log_heights + log_upper + np.log(shares)
        highest = log_masses.max(axis=1)
        masses = np.exp(log_masses - highest[:, None])
        cumulative = masses.cumsum(axis=1)

        level = special.ndtr(noise) * cumulative[:, -1]
        chosen = np.arange(len(level)), (cumulative[:, :-1] < level[:, None]).sum(axis=1)
        above = ((cumulative[chosen] - level) / masses[chosen]).clip(1e-15, 1 - 1e-15)
        fraction = np.where(is_mirrored[chosen], 1 - above, above)
        score = special.ndtri_exp(log_upper[chosen] + np.log1p(-fraction * shares[chosen]))
        points = mean + sd * (np.where(is_mirrored[chosen], -score, score) + tilts[chosen])
        log_total = highest + np.log(sd * cumulative[:, -1])
        return points, log_total - log_heights[chosen] + 0.5 * score**2
