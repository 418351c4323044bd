"""Distributions on (0, 1) for the centre of a population of rates."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from pymc_models.distributions.base import Distribution
from pymc_models.distributions.conjugate import Normal
from pymc_models.distributions.hyperpriors import Cauchy
from pymc_models.distributions.links import Logit, Values


@dataclass(frozen=True)
class LogitNormal(Distribution):
    """A rate whose log odds are Normal(mu, sigma)."""

    mu: Values
    sigma: Values
    pymc_arguments = ("mu", "sigma")
    signed = ("mu",)
    link = Logit()

    @property
    def mean(self) -> Values:
        return self._compute_moment(1)

    @property
    def sd(self) -> Values:
        return math.sqrt(self._compute_moment(2, about=self.mean))

    def cdf(self, value: Values) -> Values:
        return Normal(self.mu, self.sigma).cdf(special.logit(np.clip(value, 0, 1)))

    def ppf(self, probability: Values) -> Values:
        return special.expit(Normal(self.mu, self.sigma).ppf(probability))

    def logpdf(self, value: Values) -> Values:
        value = np.clip(value, np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
        log_odds = special.logit(value)
        return Normal(self.mu, self.sigma).logpdf(log_odds) - np.log(value) - np.log1p(-value)

    def _compute_moment(self, order: int, about: float = 0.0) -> float:
        """By the trapezoid rule, since there is no closed form."""
        scores = np.linspace(-9, 9, 2001)
        deviations = special.expit(self.mu + self.sigma * scores) - about
        return float(np.average(deviations**order, weights=np.exp(-(scores**2) / 2)))


@dataclass(frozen=True)
class TruncatedCauchy(Distribution):
    """Cauchy(location, scale) restricted to (0, 1).

    Its density stays positive and finite at both ends, so data far from `location` override it.
    """

    location: Values
    scale: Values
    pymc_arguments = Cauchy.pymc_arguments
    link = Logit()

    @property
    def mean(self) -> Values:
        return self.location + self._mean_offset

    @property
    def sd(self) -> Values:
        return np.sqrt(self.scale / self._angle - self.scale**2 - self._mean_offset**2)

    def cdf(self, value: Values) -> Values:
        return self._compute_angle(np.clip(value, 0, 1)) / self._angle

    def ppf(self, probability: Values) -> Values:
        tangent = np.tan(self._angle * probability)
        value = tangent * self._squared_radius / (self.scale + tangent * self.location)
        return np.where(probability >= 1, 1.0, np.clip(value, 0, 1))[()]

    def logpdf(self, value: Values) -> Values:
        return Cauchy(self.location, self.scale).logpdf(value) + np.log(np.pi / self._angle)

    def to_pymc(self, name: str | None = None, **options: Any) -> Any:
        import pymc as pm

        cauchy = Cauchy(self.location, self.scale).to_pymc()
        if name is None:
            return pm.Truncated.dist(cauchy, lower=0, upper=1, **options)
        return pm.Truncated(name, cauchy, lower=0, upper=1, **options)

    def _compute_angle(self, value: Values) -> Values:
        """Pi times the untruncated mass in (0, `value`), without cancellation near zero."""
        return np.arctan2(self.scale * value, self._squared_radius - self.location * value)

    @property
    def _angle(self) -> Values:
        return self._compute_angle(1.0)

    @property
    def _squared_radius(self) -> Values:
        return self.location**2 + self.scale**2

    @property
    def _mean_offset(self) -> Values:
        ratio = ((1 - self.location) ** 2 + self.scale**2) / self._squared_radius
        return self.scale * np.log(ratio) / (2 * self._angle)
