"""Distributions as immutable records. They import only NumPy and `scipy.special`, to load fast."""

from pymc_models.distributions.base import Conjugate, Distribution
from pymc_models.distributions.conjugate import Beta, Gamma, Normal
from pymc_models.distributions.hyperpriors import (
    Cauchy,
    Exponential,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    StudentT,
    Uniform,
)
from pymc_models.distributions.unit_interval import LogitNormal, TruncatedCauchy

__all__ = [
    "Beta",
    "Cauchy",
    "Conjugate",
    "Distribution",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "LogNormal",
    "LogitNormal",
    "Normal",
    "StudentT",
    "TruncatedCauchy",
    "Uniform",
]
