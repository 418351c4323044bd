"""The arms of many tests under a prior on the lift, computed on a grid with no sampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from checks.arrays import Floats
from pymc_models.decisions.arm_posterior import IntervalArmPosterior
from pymc_models.inference.lift_grid import LiftGrid

_MAX_ITERATION_COUNT = 12


@dataclass(frozen=True, eq=False)
class GridArmPosterior(IntervalArmPosterior):
    """All arms must have the same value and cost, so that the best one has the best lift."""

    grid: LiftGrid
    control_index: int
    is_joint = True

    @cached_property
    def parameter_mean(self) -> Floats:
        grid = self.grid
        conditional = np.einsum("ktij,tij->kti", grid.mass, grid.values)
        return self._insert_control(self._average(conditional), self._average(grid.control_values))

    @property
    def p_best(self) -> Floats:
        return self._p_best_and_loss[0]

    @property
    def expected_loss(self) -> Floats:
        return self._p_best_and_loss[1]

    @cached_property
    def _p_best_and_loss(self) -> tuple[Floats, Floats]:
        grid, direction = self.grid, -1.0 if self.utility.lower_is_better else 1.0
        winning = grid.mass
        if len(winning) > 1:
            p_worse = np.maximum(grid.cdf if direction > 0 else 1 - grid.cdf, 1e-12)
            winning = winning / p_worse
            winning *= p_worse.prod(axis=0)
        weights = grid.baseline_mass[..., None] * (direction * grid.lifts[:, None] > 0)
        p_best = np.einsum("ktij,tij->kt", winning, weights)
        p_best /= np.maximum(p_best.sum(axis=0), 1)
        gain = np.einsum(
            "ktij,tij->t", winning, weights * (grid.values - grid.control_values[..., None])
        )
        best = self.parameter_mean[self.control_index] + gain
        loss = np.abs(self.utility.value) * direction * (best - self.parameter_mean)
        # Quadrature error must not make the leader's loss negative.
        loss -= np.minimum(loss.min(axis=0), 0)
        return self._insert_control(p_best, np.maximum(1 - p_best.sum(axis=0), 0)), loss

    @property
    def has_positive_payoffs(self) -> bool:
        bounds = self.grid.link.apply_inverse_link(np.array([-np.inf, np.inf]))
        return bool((np.max(self.utility.value) * bounds - np.max(self.utility.cost) >= 0).all())

    def compute_p_lift_above(
        self, control_index: int, margin: Any = 0.0, relative: bool = False
    ) -> Floats:
        assert control_index == self.control_index
        grid, value, cost = self.grid, np.max(self.utility.value), np.max(self.utility.cost)
        margin = np.asarray(margin)[..., None]
        shift = margin * (grid.control_values - cost / value) if relative else margin / value
        lower, upper = (grid.link.apply_inverse_link(end) for end in (-np.inf, np.inf))
        with np.errstate(divide="ignore"):
            cutoff = grid.link.apply_link(np.clip(grid.control_values + shift, lower, upper))
        p_below = self._average(grid.compute_conditional_cdf(cutoff - grid.baselines))
        return 1 - p_below if value > 0 else p_below

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        grid, target = self.grid, special.ndtri(probabilities)[:, None, None]
        powers = np.stack([grid.lifts, grid.lifts**2], axis=-1)
        first, second = np.moveaxis(np.insert(grid.mass @ powers, 0, 0.0, axis=0), -1, 0)
        conditional_means = grid.baselines + first
        mean = self._average(conditional_means)
        sd = np.sqrt(self._average((conditional_means - mean[..., None]) ** 2 + second - first**2))

        # On the link and probit scales the cdf is nearly a line, so the secant method suits it.
        points, step, residual = mean + sd * target, sd, np.array(0.0)
        for iteration in range(_MAX_ITERATION_COUNT):
            cdf = grid.compute_marginal_cdf(points).clip(1e-6, 1 - 1e-6)
            previous, residual = residual, special.ndtri(cdf) - target
            slope = np.abs(step / (residual - previous + 1e-300)) if iteration else sd
            step = -residual * np.clip(slope, sd / 20, 3 * sd)
            points = points + step
            if np.abs(residual).max() < 0.03:
                break
        order = np.insert(np.arange(1, len(mean)), self.control_index, 0)
        return np.asarray(grid.link.apply_inverse_link(points[:, order]))

    def _average(self, values: Floats) -> Floats:
        return np.asarray((values * self.grid.baseline_mass).sum(axis=-1))

    def _insert_control(self, treatments: Floats, control: Floats) -> Floats:
        return np.insert(treatments, self.control_index, control, axis=0)
