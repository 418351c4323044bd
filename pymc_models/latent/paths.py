"""Kalman recursions for each group's random walk, and Gibbs proposals for its change points.

Arrays are (state_count, period_count, group_count); those of steps have one period fewer.
"""

from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats

_MAX_SAMPLED_CHANGES = 4


class Message(NamedTuple):
    """A Gaussian pseudo-observation of each node."""

    precision: Floats
    mean: Floats

    def add_variance(self, variance: Floats) -> "Message":
        """The message about a node's parent, when the node differs from it by this variance."""
        return Message(self.precision / (1 + self.precision * variance), self.mean)


def filter_backward(cells: Message, step_variances: Floats) -> Message:
    """What each cell and all later ones say about the path in its period.

    `cells.mean` may have further leading axes, which are filtered alike.
    """
    shape = np.broadcast_shapes(cells.precision.shape, step_variances[:, :1].shape)
    precision = np.broadcast_to(cells.precision, shape).copy()
    for period in range(shape[1] - 2, -1, -1):
        later = precision[:, period + 1]
        precision[:, period] += later / (1 + later * step_variances[:, period])
    gain = cells.precision / precision
    mean, retention = cells.mean * gain, 1 - gain
    for period in range(shape[1] - 2, -1, -1):
        mean[..., period, :] += retention[:, period] * mean[..., period + 1, :]
    return Message(precision, mean)


def sample_steps(
    filtered: Message, step_variances: Floats, start: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """Each path from its `start`, given `filter_backward`'s messages; and each group's log weight.

    The weight is the prior density of the steps over the density that they were drawn from.
    """
    precision = filtered.precision[:, 1:]
    path, terms = np.empty(filtered.mean.shape), np.zeros(start.shape)
    path[:, 0] = start
    for step in range(precision.shape[1]):  # a period at a time stays in the CPU cache
        variance, scores = step_variances[:, step], noise[:, step]
        retention = 1 / (1 + precision[:, step] * variance)
        gap = filtered.mean[:, step + 1] - path[:, step]
        change = (1 - retention) * gap + np.sqrt(retention * variance) * scores
        path[:, step + 1] = path[:, step] + change
        terms += scores * scores - change * change / variance + np.log(retention)
    return path, 0.5 * terms


class ChangeProblem(NamedTuple):
    """Each group's change points under the Gaussian approximation, its path integrated out."""

    cells: Message
    start_variance: Floats
    walk_variances: Floats
    change_variance: Floats
    log_odds: Floats
    """The prior log odds of a change point at each step; minus infinity in the padding."""

    def propose_changes(self, changes: Bools, rng: np.random.Generator) -> tuple[Bools, Floats]:
        """A Gibbs update of `changes`, and its log Bayes factor.

        In a random window of steps that holds at most one change point, the update enumerates no
        change point and every position of one. So one update can add, move or remove one.
        """
        state_count, step_count, group_count = changes.shape
        ends = np.sort(rng.uniform(-0.6, 1.6, (2, state_count, 1, group_count)), axis=0)
        positions = (np.arange(step_count)[:, None] + 0.5) / step_count
        window = (ends[0] < positions) & (positions < ends[1])
        window &= (changes & window).sum(axis=1, keepdims=True) <= 1
        fixed = changes & ~window
        log_factors = self._compute_log_factors(fixed)
        proposed = (
            fixed | _choose_step(np.where(window, log_factors + self.log_odds, -np.inf), rng)[0]
        )
        return proposed, (log_factors * (proposed.view(np.int8) - changes.view(np.int8))).sum(
            axis=1
        )

    def sample_changes(self, rng: np.random.Generator) -> tuple[Bools, Floats]:
        """Change points drawn one by one, and the log of their prior over their proposal."""
        changes = np.zeros(self.cells.mean[:, 1:].shape, bool)
        log_weight = -np.log1p(np.exp(self.log_odds)).sum(axis=1)
        is_active = np.ones((len(changes), 1, changes.shape[-1]), bool)
        for count in range(1, _MAX_SAMPLED_CHANGES + 1):
            log_factors = self._compute_log_factors(changes)
            scores = log_factors + self.log_odds - np.log(count)  # a set has count! orders
            added, log_total = _choose_step(np.where(is_active & ~changes, scores, -np.inf), rng)
            log_weight = log_weight + log_total - (log_factors * added).sum(axis=1)
            changes, is_active = changes | added, added.any(axis=1, keepdims=True)
            if not is_active.any():
                break
        return changes, log_weight

    def _compute_log_factors(self, changes: Bools) -> Floats:
        """The log Bayes factor for one more change point, at each step without one."""
        cells, variances = self.cells, self.walk_variances + self.change_variance * changes
        later = filter_backward(cells, variances)
        precision = np.broadcast_to(cells.precision, cells.mean.shape)[:, ::-1].copy()
        mean = cells.mean[:, ::-1].copy()
        with_prior = precision[:, -1] + 1 / self.start_variance
        mean[:, -1] *= precision[:, -1] / with_prior
        precision[:, -1] = with_prior
        earlier = filter_backward(Message(precision, mean), variances[:, ::-1])

        gap = later.mean[:, 1:] - earlier.mean[:, :0:-1]
        variance = 1 / later.precision[:, 1:] + 1 / earlier.precision[:, :0:-1] + variances
        retention = variance / (variance + self.change_variance)
        return np.asarray(0.5 * (gap * gap / variance * (1 - retention) + np.log(retention)))


def _choose_step(scores: Floats, rng: np.random.Generator) -> tuple[Bools, Floats]:
    """One step with these log odds against none, or none; and the log of the odds' total."""
    highest = np.maximum(scores.max(axis=1, keepdims=True), 0)
    cumulative = np.exp(np.maximum(scores - highest, -200).astype(np.float32)).cumsum(axis=1)
    total = cumulative[:, -1:] + np.exp(-highest)
    chosen = (cumulative <= rng.random(total.shape) * total).sum(axis=1, keepdims=True)
    return np.arange(scores.shape[1])[:, None] == chosen, (highest + np.log(total))[:, 0]
