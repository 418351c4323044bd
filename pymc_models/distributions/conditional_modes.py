"""Vectorised mode search over many one-dimensional log densities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats

_MAX_ITERATIONS = 60
_NEGLIGIBLE_LOG_RATIO = 200.0  # a density this far below the largest one need not converge


class ConditionalModes(NamedTuple):
    """The Laplace approximation of each log density; every field has shape (density_count,)."""

    mode: Floats
    sd: Floats
    log_density: Floats
    """The log density at `mode`."""

    @property
    def log_integral(self) -> Floats:
        """The log of each density's integral, up to a shared constant."""
        return self.log_density + np.log(self.sd)


def find_conditional_modes(
    log_density: Callable[[Floats], Floats], mode: Floats, sd: Floats, spacing: float = 1.0
) -> ConditionalModes:
    """Maximise each log density by successive parabolic interpolation.

    `mode` and `sd` are initial values. The three interpolation points are `spacing * sd` apart.
    """
    damping, previous_step = np.ones_like(mode), np.zeros_like(mode)
    for _ in range(_MAX_ITERATIONS):
        offset = spacing * sd
        left, middle, right = log_density(mode + np.array([[-1.0], [0.0], [1.0]]) * offset)
        slope, curvature = (right - left) / 2, 2 * middle - left - right
        at_boundary = ~np.isfinite(curvature)
        concave = (curvature > 0) & ~at_boundary
        direction = (right > left) - 1.0 * (left > right)
        fallback_step = np.where(at_boundary, 0.5, 2 / spacing) * direction
        step = np.where(concave, slope / curvature, fallback_step)
        sd_ratio = np.where(concave, spacing / np.sqrt(curvature), np.where(at_boundary, 0.5, 2.0))
        maximum = np.where(concave, middle + slope * step / 2, middle)

        converged = concave & (np.abs(step) < 0.5) & (np.abs(np.log(sd_ratio)) < 0.5)
        # Rounding error can prevent convergence of a density far below the others.
        negligible = maximum + 10 * (maximum - middle) < middle.max() - _NEGLIGIBLE_LOG_RATIO
        max_step = np.maximum(3 * sd, 1.0)
        # A skewed density can make the search oscillate, so each reversal halves the step.
        damping = np.where((step * previous_step < 0) & ~converged, damping / 2, damping)
        previous_step = step
        mode = mode + damping * np.clip(step * offset, -max_step, max_step)
        sd = sd * np.clip(sd_ratio, 0.2, 4) ** damping
        if (converged | (negligible & concave) | (damping < 0.1) | (middle == -np.inf)).all():
            break
    return ConditionalModes(mode, sd, np.where(converged, maximum, middle))
