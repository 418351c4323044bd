"""Link functions: bijections from a variable's support to the real line."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from scipy import special

type Values = Any
"""A float, an array that broadcasts, or a PyTensor variable while a PyMC model is built."""

type MathBackend = Any
"""`NUMPY`, or `pytensor.tensor`: the same formula serves the exact engine and the sampler."""

NUMPY = SimpleNamespace(
    exp=np.exp,
    log=np.log,
    special=special,
    arcsinh=np.arcsinh,
    log1p=np.log1p,
    gammaln=special.gammaln,
    sigmoid=special.expit,
    softplus=special.softplus,
    where=np.where,
    minimum=np.minimum,
    maximum=np.maximum,
)
FAST_NUMPY = SimpleNamespace(**NUMPY.__dict__)
"""As `NUMPY`, but a log probability may have an absolute error of 1e-6 if that is faster."""


class Link(Protocol):
    @property
    def name(self) -> str | None:
        """The link scale's display name, or None if it has none."""

    def apply_link(self, value: Values, xp: MathBackend = NUMPY) -> Values: ...

    def apply_inverse_link(self, point: Values, xp: MathBackend = NUMPY) -> Values: ...

    def compute_log_jacobian(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        """The log derivative of `apply_inverse_link` at `point`."""


@dataclass(frozen=True)
class Linear:
    name = None

    def apply_link(self, value: Values, xp: MathBackend = NUMPY) -> Values:
        return value

    def apply_inverse_link(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return point

    def compute_log_jacobian(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return 0.0


@dataclass(frozen=True)
class Log:
    name = "log rate"

    def apply_link(self, value: Values, xp: MathBackend = NUMPY) -> Values:
        return xp.log(value)

    def apply_inverse_link(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return xp.exp(point)

    def compute_log_jacobian(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return point


@dataclass(frozen=True)
class Logit:
    lower: float = 0.0
    upper: float = 1.0
    name = "log odds"

    def apply_link(self, value: Values, xp: MathBackend = NUMPY) -> Values:
        return xp.special.logit((value - self.lower) / (self.upper - self.lower))

    def apply_inverse_link(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return self.lower + (self.upper - self.lower) * xp.sigmoid(point)

    def compute_log_jacobian(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return np.log(self.upper - self.lower) - xp.softplus(point) - xp.softplus(-point)


@dataclass(frozen=True)
class ArcSinh:
    """Linear within `scale` of zero and logarithmic beyond it."""

    scale: float
    name = None

    def apply_link(self, value: Values, xp: MathBackend = NUMPY) -> Values:
        return xp.arcsinh(value / self.scale)

    def apply_inverse_link(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return self.scale * np.sinh(point)

    def compute_log_jacobian(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        return np.log(self.scale * np.cosh(point))
