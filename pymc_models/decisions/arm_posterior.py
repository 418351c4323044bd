"""The posterior of the arms' payoffs, as stopping rules and reports query it.

Arrays have the shape (arm_count, test_count), even for a single test.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats, Ints
from pymc_models.decisions.closed_form import compare_two_betas
from pymc_models.decisions.quadrature import (
    AffineArms,
    bound_expected_loss,
    compute_p_best_and_loss,
)
from pymc_models.decisions.utility import Utility
from pymc_models.distributions import Conjugate

_MAX_RATIO = 1e12  # a larger relative lift is reported as infinite
_SCREENED_ARM_COUNT = 8


class ArmData(Protocol):
    """The data behind a posterior, such as a `Family`: each arm's raw value and sample size."""

    @property
    def observed(self) -> Floats: ...

    @property
    def size(self) -> Floats: ...


class ArmSummary(NamedTuple):
    observed: Floats
    size: Floats


@dataclass(frozen=True, eq=False)
class ArmPosterior(ABC):
    """A posterior over arms. A lift is a payoff less the control's, whichever is better."""

    utility: Utility = field(default=Utility(), kw_only=True)
    data: ArmData | None = field(default=None, kw_only=True)

    is_joint: ClassVar[bool] = False
    """Whether one arm's data can move another arm's posterior."""

    @property
    @abstractmethod
    def parameter_mean(self) -> Floats:
        """The posterior mean of each arm's parameter."""

    @property
    @abstractmethod
    def p_best(self) -> Floats: ...

    @property
    @abstractmethod
    def expected_loss(self) -> Floats:
        """The expected shortfall of each arm's utility from that of the best arm."""

    @abstractmethod
    def compute_p_lift_above(
        self, control_index: int, margin: Any = 0.0, relative: bool = False
    ) -> Floats:
        """For each arm but the control, the probability that its lift exceeds `margin`."""

    @cached_property
    def expected_payoff(self) -> Floats:
        return self.utility.compute_payoff(self.parameter_mean)

    @cached_property
    def expected_utility(self) -> Floats:
        """The expected payoff, signed so that larger is better."""
        return self.utility.sign * self.expected_payoff

    def is_loss_below(self, threshold: float) -> Bools:
        return self.expected_loss < threshold

    def get_treatment_indices(self, control_index: int) -> Ints:
        """The indices of all arms but the control."""
        indices = np.arange(len(self.parameter_mean) - 1)
        return indices + (indices >= control_index)

    def compute_p_beats_control(self, control_index: int) -> Floats:
        """For each arm but the control, the probability that it is better than the control."""
        p_above = self.compute_p_lift_above(control_index)
        return p_above if self.utility.sign > 0 else 1 - p_above


@dataclass(frozen=True, eq=False)
class IntervalArmPosterior(ArmPosterior):
    """A posterior that also gives each arm's credible interval, as a table of tests needs."""

    @property
    @abstractmethod
    def has_positive_payoffs(self) -> bool:
        """Whether no payoff can be negative, so that a relative lift is defined."""

    @abstractmethod
    def compute_quantiles(self, probabilities: Floats) -> Floats:
        """Quantiles of each arm's parameter, on a new first axis."""


@dataclass(frozen=True, eq=False)
class ReportableArmPosterior(IntervalArmPosterior):
    """A posterior that gives everything in the report of one test."""

    @property
    def draw_count(self) -> int | None:
        """The number of draws that the figures are estimated from; None if they are exact."""
        return None

    def select_arms(self, indices: Ints) -> "ReportableArmPosterior":
        """The posterior of these arms alone."""
        data = self.data and ArmSummary(self.data.observed[indices], self.data.size[indices])
        selected = self._select_parameters(indices)
        return replace(selected, utility=self.utility.select_arms(indices), data=data)

    @abstractmethod
    def _select_parameters(self, indices: Ints) -> "ReportableArmPosterior": ...

    @abstractmethod
    def compute_histogram(self, arm_index: int, edges: Floats) -> Floats:
        """The probability of an arm's parameter between consecutive `edges`, for one test."""

    @abstractmethod
    def compute_p_profit(self) -> Floats:
        """The probability that each arm's payoff is above zero."""

    @abstractmethod
    def compute_lift_quantiles(
        self, control_index: int, probabilities: Floats, relative: bool = False
    ) -> Floats:
        """Quantiles of the lift of each arm but the control, on a new first axis."""

    @abstractmethod
    def compute_relative_loss(self) -> Floats:
        """Each arm's expected shortfall as a fraction of its payoff, for one test with no costs."""

    @abstractmethod
    def sample_parameters(self, rng: np.random.Generator, count: int) -> Floats:
        """Joint draws of the arms' parameters in one test, shape (arm_count, count)."""


@dataclass(frozen=True, eq=False)
class ConjugateArmPosterior(ReportableArmPosterior):
    """Independent arms with conjugate posteriors. All figures are exact and need no seed."""

    distribution: Conjugate
    resolve_tails: bool = True
    """Whether a tiny expected loss must keep its relative precision. Simulations need not."""

    @cached_property
    def parameter_mean(self) -> Floats:
        return np.asarray(self.distribution.mean)

    @cached_property
    def payoffs(self) -> AffineArms:
        return AffineArms.broadcast(self.distribution, self.utility.value, -self.utility.cost)

    @cached_property
    def _utilities(self) -> AffineArms:
        if self.utility.sign > 0:
            return self.payoffs
        return AffineArms(self.payoffs.x, -self.payoffs.scale, -self.payoffs.shift)

    @cached_property
    def _p_best_and_loss(self) -> tuple[Floats, Floats]:
        utility = self.utility
        if utility.is_identity and (result := compare_two_betas(self.distribution, utility.sign)):
            return result
        return compute_p_best_and_loss(self._utilities, self.resolve_tails)

    @property
    def p_best(self) -> Floats:
        return self._p_best_and_loss[0]

    @property
    def expected_loss(self) -> Floats:
        return self._p_best_and_loss[1]

    def is_loss_below(self, threshold: float) -> Bools:
        if self.resolve_tails:
            return super().is_loss_below(threshold)
        # A simulation integrates only the tests whose bounds leave the answer open.
        lower, upper = bound_expected_loss(self._utilities)
        is_below = upper < threshold
        tests = np.flatnonzero(((lower < threshold) & ~is_below).any(axis=0))
        if len(tests) and len(lower) > 2 * _SCREENED_ARM_COUNT:
            # Further arms only increase a loss, so the leading arms alone rule out most tests.
            leading = np.argsort(-self.expected_utility[:, tests], axis=0)[:_SCREENED_ARM_COUNT]
            loss = compute_p_best_and_loss(self._utilities[leading, tests], False)[1]
            tests = tests[loss.min(axis=0) < threshold]
        if len(tests):
            loss = compute_p_best_and_loss(self._utilities[:, tests], False)[1]
            is_below[:, tests] = loss < threshold
        return is_below

    @property
    def has_positive_payoffs(self) -> bool:
        return bool((self.payoffs.support[0] >= 0).all())

    def compute_p_lift_above(
        self, control_index: int, margin: Any = 0.0, relative: bool = False
    ) -> Floats:
        treatments = self.get_treatment_indices(control_index)
        shape = np.broadcast_shapes(np.shape(margin), self.parameter_mean[treatments].shape)
        index = np.stack([np.full_like(treatments, control_index), treatments])
        pairs = self.payoffs[index.reshape(2, *[1] * (len(shape) - 2), -1)]
        offset = np.zeros((2, *shape))
        offset[0] = margin
        if relative:
            scale, shift = pairs.scale * (1 + offset), pairs.shift * (1 + offset)
        else:
            scale, shift = pairs.scale, pairs.shift + offset
        arms = AffineArms.broadcast(pairs.x, scale, shift)
        return np.reshape(compute_p_best_and_loss(arms, resolve_tails=False)[0][1], shape)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.asarray(self.distribution.ppf(probabilities[:, None, None]))

    def compute_histogram(self, arm_index: int, edges: Floats) -> Floats:
        return np.asarray(np.diff(self.distribution.take((arm_index, 0)).cdf(edges)))

    def compute_p_profit(self) -> Floats:
        break_even = self.utility.cost / self.utility.value
        above, below = self.distribution.sf(break_even), self.distribution.cdf(break_even)
        return np.asarray(np.where(self.utility.value > 0, above, below))

    def compute_lift_quantiles(
        self, control_index: int, probabilities: Floats, relative: bool = False
    ) -> Floats:
        # The two arms' own tail quantiles bracket the quantile of their difference.
        tail = np.minimum(probabilities, 1 - probabilities).min() / 4
        quantiles = self.compute_quantiles(np.array([tail, 1 - tail]))
        bounds = np.array([self.utility.compute_payoff(quantile) for quantile in quantiles])
        if relative:
            bounds = np.log(np.maximum(bounds, bounds.max() / _MAX_RATIO))
        low, high = np.sort(bounds, axis=0)
        treatments = self.get_treatment_indices(control_index)
        target = special.ndtri(probabilities)[:, None, None]

        def compute_residual(lift: Floats) -> Floats:
            margin = np.expm1(lift) if relative else lift
            p_above = self.compute_p_lift_above(control_index, margin, relative)
            return np.asarray(-special.ndtri(np.clip(p_above, 1e-9, 1 - 1e-9)) - target)

        lift = _find_root(
            compute_residual,
            low[treatments] - high[control_index],
            high[treatments] - low[control_index],
        )
        if not relative:
            return lift
        return np.where(lift < np.log(_MAX_RATIO / 2), np.expm1(lift), np.inf)

    def compute_relative_loss(self) -> Floats:
        # Dividing a Beta or Gamma density by its variable subtracts one from its first parameter.
        name, first = next(iter(self.distribution.parameters.items()))
        is_finite = first > 1
        shifted = first - np.eye(len(first)) * is_finite
        tilted = replace(self, distribution=replace(self.distribution, **{name: shifted}))
        ratio = (tilted.expected_loss / tilted.expected_payoff).diagonal()[:, None]
        return np.where(is_finite, ratio, np.inf)

    def sample_parameters(self, rng: np.random.Generator, count: int) -> Floats:
        arms = self.distribution.take(np.s_[:, 0])
        return np.asarray(arms.draw(rng, (count, *arms.dimensions)).T)

    def _select_parameters(self, indices: Ints) -> "ConjugateArmPosterior":
        return replace(self, distribution=self.distribution.take(indices))


@dataclass(frozen=True, eq=False)
class SampledArmPosterior(ReportableArmPosterior):
    """Arms given by joint draws, shape (arm_count, test_count, draw_count)."""

    draws: Floats
    is_joint = True

    @cached_property
    def parameter_mean(self) -> Floats:
        return np.asarray(self.draws.mean(axis=-1))

    @property
    def draw_count(self) -> int:
        return int(self.draws.shape[-1])

    @cached_property
    def payoffs(self) -> Floats:
        return self.utility.compute_payoff(self.draws)

    @cached_property
    def _best_payoff(self) -> Floats:
        return np.asarray((np.max if self.utility.sign > 0 else np.min)(self.payoffs, axis=0))

    @cached_property
    def p_best(self) -> Floats:
        is_best = self.payoffs == self._best_payoff
        if np.count_nonzero(is_best) > self._best_payoff.size:  # ties are split evenly
            return np.asarray((is_best / is_best.sum(axis=0)).mean(axis=-1))
        return np.asarray(is_best.mean(axis=-1))

    @cached_property
    def expected_loss(self) -> Floats:
        return np.abs([np.mean(self._best_payoff - arm, axis=-1) for arm in self.payoffs])

    @property
    def has_positive_payoffs(self) -> bool:
        return bool((self.payoffs > 0).all())

    def compute_lifts(self, control_index: int, relative: bool = False) -> Floats:
        """Draws of the lift of each arm but the control."""
        control = self.payoffs[control_index]
        lifts = self.payoffs[self.get_treatment_indices(control_index)] - control
        return np.asarray(lifts / control if relative else lifts)

    def compute_p_lift_above(
        self, control_index: int, margin: Any = 0.0, relative: bool = False
    ) -> Floats:
        lifts = self.compute_lifts(control_index, relative)
        return np.asarray((lifts > np.asarray(margin)[..., None]).mean(axis=-1))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return _compute_quantiles(self.draws, probabilities)

    def compute_histogram(self, arm_index: int, edges: Floats) -> Floats:
        return np.asarray(np.histogram(self.draws[arm_index, 0], edges)[0] / self.draw_count)

    def compute_p_profit(self) -> Floats:
        return np.asarray((self.payoffs > 0).mean(axis=-1))

    def compute_lift_quantiles(
        self, control_index: int, probabilities: Floats, relative: bool = False
    ) -> Floats:
        return _compute_quantiles(self.compute_lifts(control_index, relative), probabilities)

    def compute_relative_loss(self) -> Floats:
        return np.asarray((np.abs(self._best_payoff - self.payoffs) / self.payoffs).mean(axis=-1))

    def sample_parameters(self, rng: np.random.Generator, count: int) -> Floats:
        return rng.choice(self.draws[:, 0], count, axis=1)

    def _select_parameters(self, indices: Ints) -> "SampledArmPosterior":
        return replace(self, draws=self.draws[indices])


def _compute_quantiles(draws: Floats, probabilities: Floats) -> Floats:
    """As `np.quantile` on the last axis, whose partition is several times slower than a sort."""
    ordered, position = np.sort(draws), probabilities * (draws.shape[-1] - 1)
    low, high = (ordered[..., bound(position).astype(int)] for bound in (np.floor, np.ceil))
    return np.asarray(np.moveaxis(low + (high - low) * (position % 1), -1, 0))


def _find_root(function: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """The root of an increasing, nearly linear function in [low, high], by the Illinois method."""
    old, new, at_old, at_new = low, high, function(low), function(high)
    for _ in range(60):
        done = (np.abs(at_new) < 1e-8) | (at_old * at_new > 0)
        if done.all():
            break
        guess = new - np.where(done, 0, at_new * (new - old) / np.where(done, 1, at_new - at_old))
        at_guess = function(guess)
        crossed = at_guess * at_new < 0
        old, at_old = np.where(crossed, new, old), np.where(crossed, at_new, at_old / 2)
        new, at_new = guess, at_guess
    return np.where(np.abs(at_new) < 1e-4, new, np.where(at_new > 0, low, high))
