"""Conjugate priors and posteriors of a group's parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from pymc_models.distributions.base import Conjugate, Size
from pymc_models.distributions.links import Linear, Log, Logit, Values
from pymc_models.distributions.special import (
    LARGE_SHAPE,
    LOG_ROOT_2PI,
    large_beta_cdf,
    large_gamma_cdf,
    log_beta,
    log_gamma_cumulants,
    stirling_remainder,
)

type _Cdf = Callable[..., Values]

# Above this shape the approximation is more accurate than SciPy, whose tails are 70% off at 1e9.
_MIN_SHAPE_BEYOND_SCIPY = 3e5


@dataclass(frozen=True)
class Beta(Conjugate):
    """A rate between 0 and 1, as if `a` successes and `b` failures had been seen."""

    a: Values
    b: Values
    pymc_arguments = ("alpha", "beta")
    link = Logit()
    support = (0.0, 1.0)

    @classmethod
    def match_moments(cls, mean: Values, variance: Values) -> Self:
        mean = np.minimum(mean, np.nextafter(1, 0))
        worth = np.maximum(mean * (1 - mean) / variance - 1, 1e-12)
        return cls(mean * worth, (1 - mean) * worth)

    @property
    def worth(self) -> Values:
        return self.a + self.b

    @property
    def mean(self) -> Values:
        return self.a / self.worth

    @property
    def sd(self) -> Values:
        return np.sqrt(self.mean * self.b / self.worth / (self.worth + 1))

    def cdf(self, value: Values) -> Values:
        return special.betainc(self.a, self.b, np.clip(value, 0, 1))

    def approximate_cdf(self, value: Values) -> Values:
        is_large = np.minimum(self.a, self.b) >= LARGE_SHAPE
        return _select_cdf(
            is_large, large_beta_cdf, special.betainc, self.a, self.b, np.clip(value, 0, 1)
        )

    def sf(self, value: Values) -> Values:
        return special.betaincc(self.a, self.b, np.clip(value, 0, 1))

    def ppf(self, probability: Values) -> Values:
        return special.betaincinv(self.a, self.b, probability)

    def logpdf(self, value: Values) -> Values:
        kernel = special.xlogy(self.a - 1, value) + special.xlog1py(self.b - 1, -value)
        return kernel - log_beta(self.a, self.b)

    def compute_log_kernel(self, value: Values) -> Values:
        offset = value - self.mean
        success_term = (self.a - 1) * np.log1p(offset * (self.worth / self.a))
        return success_term + (self.b - 1) * np.log1p(offset * (-self.worth / self.b))

    def draw(self, rng: np.random.Generator, size: Size = None) -> Values:
        return rng.beta(self.a, self.b, size)

    def compute_link_cumulants(self) -> tuple[Values, Values, Values]:
        a, b = log_gamma_cumulants(self.a), log_gamma_cumulants(self.b)
        return a[0] - b[0], a[1] + b[1], a[2] - b[2]

    def compute_link_density(self, point: Values) -> tuple[Values, Values]:
        kernel = self.a * special.log_expit(point) + self.b * special.log_expit(-point)
        return kernel - log_beta(self.a, self.b), self.a - self.worth * special.expit(point)


@dataclass(frozen=True)
class Gamma(Conjugate):
    """A positive rate, as if `shape` events had been seen in an exposure of `rate`."""

    shape: Values
    rate: Values
    pymc_arguments = ("alpha", "beta")
    link = Log()
    support = (0.0, np.inf)

    @classmethod
    def match_moments(cls, mean: Values, variance: Values) -> Self:
        return cls(mean * mean / variance, mean / variance)

    @property
    def worth(self) -> Values:
        return self.rate

    @property
    def mean(self) -> Values:
        return self.shape / self.rate

    @property
    def sd(self) -> Values:
        return np.sqrt(self.shape) / self.rate

    def cdf(self, value: Values) -> Values:
        return self._compute_tail(value, _MIN_SHAPE_BEYOND_SCIPY, large_gamma_cdf, special.gammainc)

    def approximate_cdf(self, value: Values) -> Values:
        return self._compute_tail(value, LARGE_SHAPE, large_gamma_cdf, special.gammainc)

    def sf(self, value: Values) -> Values:
        return self._compute_tail(
            value, _MIN_SHAPE_BEYOND_SCIPY, partial(large_gamma_cdf, side=-1), special.gammaincc
        )

    def ppf(self, probability: Values) -> Values:
        return special.gammaincinv(self.shape, probability) / self.rate

    def logpdf(self, value: Values) -> Values:
        ratio = value / self.mean
        kernel = special.xlogy(self.shape - 1, ratio) - self.shape * (ratio - 1)
        return kernel + self._compute_log_normalizer() - np.log(self.mean)

    def compute_log_kernel(self, value: Values) -> Values:
        offset = value / self.mean - 1
        return (self.shape - 1) * np.log1p(offset) - self.shape * offset

    def draw(self, rng: np.random.Generator, size: Size = None) -> Values:
        return rng.gamma(self.shape, 1 / self.rate, size)

    def compute_link_cumulants(self) -> tuple[Values, Values, Values]:
        mean, variance, third_cumulant = log_gamma_cumulants(self.shape)
        return mean - np.log(self.rate), variance, third_cumulant

    def compute_link_density(self, point: Values) -> tuple[Values, Values]:
        offset = point - np.log(self.mean)
        excess = np.expm1(offset)
        return self.shape * (offset - excess) + self._compute_log_normalizer(), -self.shape * excess

    def _compute_tail(
        self, value: Values, min_shape: float, approximate: _Cdf, exact: _Cdf
    ) -> Values:
        scaled = np.clip(self.rate * value, 0, 1e300)
        return _select_cdf(self.shape >= min_shape, approximate, exact, self.shape, scaled)

    def _compute_log_normalizer(self) -> Values:
        return 0.5 * np.log(self.shape) - LOG_ROOT_2PI - stirling_remainder(self.shape)


@dataclass(frozen=True)
class Normal(Conjugate):
    """Any real quantity."""

    mu: Values
    sigma: Values
    pymc_arguments = ("mu", "sigma")
    signed = ("mu",)
    link = Linear()
    support = (-np.inf, np.inf)

    @classmethod
    def match_moments(cls, mean: Values, variance: Values) -> Self:
        return cls(mean, np.sqrt(variance))

    @property
    def worth(self) -> Values:
        return 1 / self.sigma**2

    @property
    def mean(self) -> Values:
        return self.mu

    @property
    def sd(self) -> Values:
        return self.sigma

    def cdf(self, value: Values) -> Values:
        return special.ndtr((value - self.mu) / self.sigma)

    def sf(self, value: Values) -> Values:
        return special.ndtr((self.mu - value) / self.sigma)

    def ppf(self, probability: Values) -> Values:
        return self.mu + self.sigma * special.ndtri(probability)

    def logpdf(self, value: Values) -> Values:
        return -0.5 * ((value - self.mu) / self.sigma) ** 2 - np.log(self.sigma) - LOG_ROOT_2PI

    def compute_log_kernel(self, value: Values) -> Values:
        return -0.5 * ((value - self.mu) / self.sigma) ** 2

    def draw(self, rng: np.random.Generator, size: Size = None) -> Values:
        return rng.normal(self.mu, self.sigma, size)

    def compute_link_cumulants(self) -> tuple[Values, Values, Values]:
        return self.mu, self.sigma**2, 0.0

    def compute_link_density(self, point: Values) -> tuple[Values, Values]:
        return self.logpdf(point), (self.mu - point) * self.worth


def _select_cdf(is_large: Values, approximate: _Cdf, exact: _Cdf, *args: Values) -> Values:
    """`approximate(*args)` where the shapes satisfy `is_large`, else `exact(*args)`."""
    if not np.any(is_large):
        return exact(*args)
    is_large, *arrays = np.broadcast_arrays(is_large, *args)
    result = np.empty(is_large.shape)
    for function, selected in (approximate, is_large), (exact, ~is_large):
        result[selected] = function(*(array[selected] for array in arrays))
    return result[()]
