"""A transform for scale parameters under which their posteriors are close to normal.

NUTS diverges where the log density falls steeply. On the log scale a spread can have two such
regions: above, where its prior or its many effects exclude it, and below, where effects that are
clearly not zero do. So the transform is linear in the spread above a threshold, and linear in its
reciprocal below, as far as the data require.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_models.distributions import Distribution
from pymc_models.distributions.links import Log

_MAX_LOG_LIKELIHOOD_RATIO = 40.0  # the density is negligible beyond it


class ScaleTransform(NamedTuple):
    estimate: Any
    """The value that maps to zero."""
    linear_threshold: Any
    """The log of the multiple of `estimate` above which the transform is linear."""
    reciprocal_weight: Any
    """From nearly 0, for a log scale below `estimate`, to 1, for a reciprocal one."""

    @classmethod
    def from_estimate(
        cls, prior: Distribution, estimate: float, effect_count: float, log_likelihood_ratio: float
    ) -> "ScaleTransform":
        """`log_likelihood_ratio` is that of `estimate` against a scale of zero."""
        threshold = 12 / max(effect_count, 1)  # few effects leave a long tail, which needs logs
        if prior.sd < 3 * prior.ppf(0.5):  # unless the prior truncates it
            threshold = min(threshold, max(np.log(prior.ppf(0.7) / estimate), 0.0))
        weight = np.clip(log_likelihood_ratio / _MAX_LOG_LIKELIHOOD_RATIO, 1e-3, 1)
        return cls(estimate, threshold, weight)

    def add_variable(self, name: str, prior: Distribution, unit: Any = 1.0) -> Any:
        """Add a scale with this prior to the model in context, sampled in steps of `unit`."""
        point, weight = unit * pm.Flat(f"{name}_point"), self.reciprocal_weight
        if isinstance(prior.link, Log):
            below = weight * pt.where(point < 0, point, 0)
            warped = pt.where(point < 0, pt.arcsinh(below) / weight, point) - self.linear_threshold
            value = self.estimate / pt.softplus(-self.linear_threshold) * pt.softplus(warped)
            log_jacobian = -pt.softplus(-warped) - 0.5 * pt.log1p(below**2)
        else:
            value = prior.link.apply_inverse_link(point, pt)
            log_jacobian = prior.link.compute_log_jacobian(point, pt)
        pm.Potential(f"{name}_prior", pm.logp(prior.to_pymc(), value) + log_jacobian + pt.log(unit))
        return value
