"""Distributions for a population's centre and spread, and for the size of an effect."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from checks.errors import InputError
from pymc_models.distributions.base import Distribution
from pymc_models.distributions.conjugate import Normal
from pymc_models.distributions.links import Linear, Link, Log, Logit, Values
from pymc_models.distributions.special import log_beta


@dataclass(frozen=True)
class Uniform(Distribution):
    lower: Values
    upper: Values
    pymc_arguments = signed = ("lower", "upper")

    @property
    def link(self) -> Link:  # type: ignore[override]  # depends on the parameters
        return Logit(self.lower, self.upper)

    @property
    def mean(self) -> Values:
        return (self.lower + self.upper) / 2

    @property
    def sd(self) -> Values:
        return (self.upper - self.lower) / math.sqrt(12)

    def cdf(self, value: Values) -> Values:
        return np.clip((value - self.lower) / (self.upper - self.lower), 0, 1)

    def ppf(self, probability: Values) -> Values:
        return self.lower + (self.upper - self.lower) * probability

    def logpdf(self, value: Values) -> Values:
        return np.zeros_like(value) - np.log(self.upper - self.lower)

    def checked(self) -> Self:
        super().checked()
        if self.lower >= self.upper:
            raise InputError(f"{self} is empty or reversed. Give the lower bound first.")
        return self


@dataclass(frozen=True)
class StudentT(Distribution):
    """Student's t with `nu` degrees of freedom, location `mu` and scale `sigma`."""

    nu: Values
    mu: Values
    sigma: Values
    pymc_arguments = ("nu", "mu", "sigma")
    signed = ("mu",)
    link = Linear()

    @property
    def mean(self) -> Values:
        return self.mu if self.nu > 1 else math.nan

    @property
    def sd(self) -> Values:
        return self.sigma * math.sqrt(self.nu / (self.nu - 2)) if self.nu > 2 else math.inf

    def cdf(self, value: Values) -> Values:
        return special.stdtr(self.nu, (value - self.mu) / self.sigma)

    def ppf(self, probability: Values) -> Values:
        return self.mu + self.sigma * special.stdtrit(self.nu, probability)

    def logpdf(self, value: Values) -> Values:
        kernel = -(self.nu + 1) / 2 * np.log1p(((value - self.mu) / self.sigma) ** 2 / self.nu)
        return kernel - np.log(self.sigma * np.sqrt(self.nu)) - log_beta(self.nu / 2, 0.5)


@dataclass(frozen=True)
class Cauchy(Distribution):
    """A heavy-tailed prior, which the likelihood overrides under prior-data conflict."""

    location: Values
    scale: Values
    pymc_arguments = ("alpha", "beta")
    signed = ("location",)
    link = Linear()
    mean = math.nan
    sd = math.inf

    def cdf(self, value: Values) -> Values:
        return np.arctan2(self.scale, self.location - value) / np.pi

    def ppf(self, probability: Values) -> Values:
        return self.location + self.scale * np.tan(np.pi * (probability - 0.5))

    def logpdf(self, value: Values) -> Values:
        return -np.log(np.pi * self.scale) - np.log1p(((value - self.location) / self.scale) ** 2)


@dataclass(frozen=True)
class HalfCauchy(Distribution):
    scale: Values
    pymc_arguments = ("beta",)
    folded = True
    link = Log()
    mean = sd = math.inf

    def cdf(self, value: Values) -> Values:
        return 2 / np.pi * np.arctan(np.maximum(value, 0) / self.scale)

    def ppf(self, probability: Values) -> Values:
        return self.scale * np.tan(np.pi / 2 * probability)

    def logpdf(self, value: Values) -> Values:
        return math.log(2) + Cauchy(0, self.scale).logpdf(value)


@dataclass(frozen=True)
class HalfNormal(Distribution):
    sigma: Values
    pymc_arguments = ("sigma",)
    folded = True
    link = Log()

    @property
    def mean(self) -> Values:
        return self.sigma * math.sqrt(2 / math.pi)

    @property
    def sd(self) -> Values:
        return self.sigma * math.sqrt(1 - 2 / math.pi)

    def cdf(self, value: Values) -> Values:
        return special.erf(np.maximum(value, 0) / (self.sigma * math.sqrt(2)))

    def ppf(self, probability: Values) -> Values:
        return self.sigma * math.sqrt(2) * special.erfinv(probability)

    def logpdf(self, value: Values) -> Values:
        return math.log(2) + Normal(0, self.sigma).logpdf(value)


@dataclass(frozen=True)
class Exponential(Distribution):
    rate: Values
    pymc_arguments = ("lam",)
    link = Log()

    @property
    def mean(self) -> Values:
        return 1 / self.rate

    @property
    def sd(self) -> Values:
        return 1 / self.rate

    def cdf(self, value: Values) -> Values:
        return -np.expm1(-self.rate * np.maximum(value, 0))

    def ppf(self, probability: Values) -> Values:
        return -special.log1p(-probability) / self.rate

    def logpdf(self, value: Values) -> Values:
        return np.log(self.rate) - self.rate * value


@dataclass(frozen=True)
class LogNormal(Distribution):
    """A positive quantity whose logarithm is Normal(mu, sigma)."""

    mu: Values
    sigma: Values
    pymc_arguments = ("mu", "sigma")
    signed = ("mu",)
    link = Log()

    @property
    def mean(self) -> Values:
        return np.exp(self.mu + self.sigma**2 / 2)

    @property
    def sd(self) -> Values:
        return self.mean * np.sqrt(np.expm1(self.sigma**2))

    def cdf(self, value: Values) -> Values:
        return Normal(self.mu, self.sigma).cdf(special.xlogy(1, np.maximum(value, 0)))

    def ppf(self, probability: Values) -> Values:
        return np.exp(Normal(self.mu, self.sigma).ppf(probability))

    def logpdf(self, value: Values) -> Values:
        return Normal(self.mu, self.sigma).logpdf(np.log(value)) - np.log(value)
