"""The interfaces of a distribution and of a conjugate distribution."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from checks.errors import InputError
from pymc_models.distributions.links import Link, Values

type Size = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Distribution(ABC):
    """One distribution, or an array of them when the parameters are arrays."""

    pymc_arguments: ClassVar[tuple[str, ...]]
    """The parameters' names in the PyMC distribution of the same name."""
    signed: ClassVar[tuple[str, ...]] = ()
    """The parameters that need not be positive."""
    folded: ClassVar[bool] = False
    """Whether this is the right half of a smooth distribution that is symmetric about zero."""
    link: ClassVar[Link]
    """The bijection from the support to the real line."""

    @property
    @abstractmethod
    def mean(self) -> Values: ...

    @property
    @abstractmethod
    def sd(self) -> Values: ...

    @abstractmethod
    def cdf(self, value: Values) -> Values: ...

    @abstractmethod
    def ppf(self, probability: Values) -> Values: ...

    @abstractmethod
    def logpdf(self, value: Values) -> Values:
        """The log density at a `value` in the support."""

    def sf(self, value: Values) -> Values:
        """The probability of exceeding `value`."""
        return 1 - self.cdf(value)

    def draw(self, rng: np.random.Generator, size: Size = None) -> Values:
        return self.ppf(rng.random(self.dimensions if size is None else size))

    @property
    def parameters(self) -> dict[str, Values]:
        return vars(self)

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The shape of the array of distributions; () for a single one."""
        return np.broadcast(*self.parameters.values()).shape

    def take(self, index: Any) -> Self:
        """Index an array of distributions as NumPy would."""
        arrays = np.broadcast_arrays(*self.parameters.values())
        return replace(self, **{k: v[index] for k, v in zip(self.parameters, arrays, strict=True)})

    def checked(self) -> Self:
        """Return this distribution; raise `InputError` unless every parameter is a valid scalar."""
        for name, value in self.parameters.items():
            expected = "a finite number" if name in self.signed else "a positive, finite number"
            minimum = -math.inf if name in self.signed else 0
            if not isinstance(value, int | float | np.number) or not minimum < value < math.inf:
                raise InputError(f"{type(self).__name__}'s {name} must be {expected}, not {value}.")
        return self

    def to_pymc(self, name: str | None = None, **options: Any) -> Any:
        """Add this distribution to the PyMC model in context; unregistered if `name` is None."""
        import pymc as pm

        arguments = dict(zip(self.pymc_arguments, self.parameters.values(), strict=True))
        pymc_class = getattr(pm, type(self).__name__)
        return (
            pymc_class(name, **arguments, **options)
            if name
            else pymc_class.dist(**arguments, **options)
        )

    def __str__(self) -> str:
        if self.dimensions:
            return repr(self)
        formatted = (
            f"{v:.0f}" if 1e4 <= abs(v) < 1e12 else f"{v:.4g}" for v in vars(self).values()
        )
        return f"{type(self).__name__}({', '.join(formatted)})"


@dataclass(frozen=True)
class Conjugate(Distribution):
    """A distribution that some family's data updates in closed form."""

    support: ClassVar[tuple[float, float]]

    @property
    @abstractmethod
    def worth(self) -> Values:
        """The effective sample size: trials, exposure or precision."""

    @classmethod
    @abstractmethod
    def match_moments(cls, mean: Values, variance: Values) -> Self:
        """The distribution with this `mean` and `variance`."""

    def approximate_cdf(self, value: Values) -> Values:
        """`cdf` to within 1e-6, at a cost that does not grow with `worth`."""
        return self.cdf(value)

    @abstractmethod
    def compute_log_kernel(self, value: Values) -> Values:
        """The log density at `value` minus that at the mean, accurate for any `worth`."""

    @abstractmethod
    def compute_link_cumulants(self) -> tuple[Values, Values, Values]:
        """The approximate mean, variance and third cumulant on the link scale."""

    @abstractmethod
    def compute_link_density(self, point: Values) -> tuple[Values, Values]:
        """The link-scale log density at `point`, and its derivative."""
