"""Each group's own path through its periods: a random walk with change points.

    change_probability ~ Beta, with a mean of `CHANGES_PER_GROUP` over a group's steps
    is_change[step]    ~ Bernoulli(change_probability)
    trend_step[step]   ~ Normal(0, sqrt(trend_spread² * duration[step] + change_size² * is_change))

A path is zero in the group's first period. Durations are scaled so that, without change points,
a path over all periods has a mean variance of `trend_spread` squared.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.distributions import Beta, Distribution, LogNormal
from pymc_models.distributions.links import NUMPY, MathBackend, Values
from pymc_models.models.base import Draws
from pymc_models.models.design import Cells

CHANGES_PER_GROUP = 0.1


def build_change_size_prior(spread_prior: Distribution) -> Distribution:
    """A change is about as large as the prior's typical difference between groups, never tiny."""
    return LogNormal(float(np.log(spread_prior.ppf(0.5))), 0.5)


@dataclass(frozen=True, eq=False)
class Trends:
    cells: Cells

    @cached_property
    def step_cells(self) -> Ints:
        """The cell that each step leads to: every cell but the first of its group."""
        return np.flatnonzero(self.cells.positions)

    @cached_property
    def durations(self) -> Floats:
        times = self.cells.times
        elapsed = np.diff(times[self.cells.periods])[self.step_cells - 1]
        return np.asarray(elapsed / (times - times[0]).mean())

    @property
    def full_durations(self) -> Floats:
        """Those of a group that has data in every period."""
        times = self.cells.times
        return np.asarray(np.diff(times) / (times - times[0]).mean())

    @property
    def next_duration(self) -> float:
        """That of the step from the latest period to the next, at the median spacing."""
        return float(np.median(self.full_durations))

    @property
    def change_prior(self) -> Beta:
        return Beta(1.0, (len(self.cells.times) - 1) / CHANGES_PER_GROUP - 1)

    def accumulate_steps(self, steps: Values, xp: MathBackend = NUMPY) -> Values:
        """Each cell's sum of its group's steps so far."""
        counts = (self.cells.positions > 0).cumsum()
        sums = (np if xp is NUMPY else xp).concatenate([0 * steps[..., :1], steps.cumsum(-1)], -1)
        return sums[..., counts] - sums[..., counts - self.cells.positions]

    def compute_steps(self, effects: Floats) -> Floats:
        """The inverse of `accumulate_steps`."""
        return effects[..., self.step_cells] - effects[..., self.step_cells - 1]

    def sample_steps(self, draws: Draws, durations: Floats, rng: np.random.Generator) -> Floats:
        """Steps of these `durations` from their prior, on a new last axis."""
        walk, change = compute_step_variances(draws, durations)
        is_change = rng.random(walk.shape) < draws["change_probability"][..., None]
        return np.asarray(rng.normal(0, np.sqrt(np.where(is_change, change, walk))))

    def compute_change_probabilities(self, draws: Draws, steps: Floats) -> Floats:
        """The probability that each of `steps` is a change point, in each draw."""
        walk, change = compute_step_variances(draws, self.durations)
        log_factors = 0.5 * (steps**2 * (1 / walk - 1 / change) + np.log(walk / change))
        log_odds = special.logit(draws["change_probability"][..., None])
        return np.asarray(special.expit(log_factors + log_odds))


def compute_step_variances(draws: Draws, durations: Floats) -> tuple[Values, Values]:
    """The variance of each step without and with a change point."""
    walk = draws["trend_spread"][..., None] ** 2 * durations
    return walk, walk + draws["change_size"][..., None] ** 2
