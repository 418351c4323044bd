"""Exact operating characteristics of a two-arm test of counts, by enumerating every path.

The probability of each pair of counts is a matrix. A round multiplies it by each arm's transition
matrix, and a look removes the pairs that stop.
"""

from collections import defaultdict
from functools import reduce
from itertools import zip_longest

import numpy as np

from checks.arrays import Floats
from pymc_models.blas import limit_blas_threads
from pymc_models.decisions import outcomes
from pymc_models.decisions.outcomes import MIN_PROBABILITY, TrueRate
from pymc_models.decisions.sequential.characteristics import (
    OperatingCharacteristics,
    StopTotals,
    TrueArmValues,
    summarize_stops,
)
from pymc_models.decisions.sequential.design import SequentialDesign, TrueValueSource
from pymc_models.decisions.sequential.pair_posterior import (
    OutcomePairs,
    OutcomePosteriors,
    PairPosterior,
    PriorRegion,
    find_shared_prior_regions,
)
from pymc_models.decisions.stopping_rules import StoppingRule
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.priors.types import SharedBaseline

_MAX_COUNTS_PER_ARM = 3_000
_BLOCK_SIZE = 128
_BATCH_PAIR_COUNT = 60_000  # keeps the working arrays in cache

type RunningTests = dict[tuple[int, int], Floats]
"""The probability of each pair of counts in running tests, by the arm and length of a streak."""


def estimate_pair_count(
    design: SequentialDesign, truth: TrueValueSource, rule: StoppingRule
) -> float:
    """Roughly how many pairs of counts `enumerate_stops` would visit; infinite if it cannot run."""
    if not design.is_enumerable or callable(truth):
        return np.inf
    lengths = np.array([
        [len(outcomes.compute_count_range(design.family, n, _get_rate(truth, arm))) for n in sizes]
        for arm, sizes in enumerate(design.sizes.T)
    ], float)  # fmt: skip
    if lengths.max() > _MAX_COUNTS_PER_ARM:
        return np.inf
    return float((2 * rule.sustained_rounds - 1) * lengths[0] @ lengths[1])


def enumerate_stops(
    design: SequentialDesign, truth: Floats | Conjugate, rule: StoppingRule
) -> OperatingCharacteristics:
    """The exact operating characteristics, where `estimate_pair_count` is finite."""
    arms = [_CountProcess(design.family, _get_rate(truth, arm)) for arm in (0, 1)]
    running: RunningTests = {(0, 0): np.ones((1, 1))}
    totals = np.zeros((len(StopTotals._fields), *design.sizes.shape))
    with limit_blas_threads():
        for look, sizes in enumerate(design.sizes):
            transitions = (arm.advance(size) for arm, size in zip(arms, sizes, strict=True))
            for first, second in zip_longest(*transitions):
                running = {
                    streak: _multiply_banded(first, _multiply_banded(second, matrix.T).T)
                    for streak, matrix in running.items()
                }
            data = [outcomes.build_design(design.family, arm.size, arm.counts) for arm in arms]
            totals[:, look], running = _evaluate_look(design, truth, rule, data, running)
            if not running:
                break
    return OperatingCharacteristics(StopTotals(*totals), design.sizes.mean(axis=1))


def _evaluate_look(
    design: SequentialDesign,
    truth: Floats | Conjugate,
    rule: StoppingRule,
    data: list[Family],
    running: RunningTests,
) -> tuple[Floats, RunningTests]:
    """Apply `rule` to every probable pair of outcomes. Returns its stops, and what continues."""
    (first, second), utility, control_index = data, design.utility, design.control_index
    is_probable = reduce(np.add, running.values()) > MIN_PROBABILITY / 100
    if isinstance(design.prior, SharedBaseline):
        regions = find_shared_prior_regions(first, second, utility, is_probable)
    else:
        arms = first.update(design.prior), second.update(design.prior)
        regions = [PriorRegion(OutcomePosteriors(*arms, utility))]
    if isinstance(truth, Conjugate):  # given the counts, drawn rates follow their own posterior
        arms = first.update(truth.take(0)), second.update(truth.take(1))
        true_regions = [PriorRegion(OutcomePosteriors(*arms, utility))]
    else:
        true_values = TrueArmValues.from_rates(truth[:, None], utility, rule, control_index)
    # The prior cannot reverse the order of arms that have the same size and value.
    is_symmetric = 0 < first.size[0] == second.size[0] and utility.is_identity
    max_streak, totals = rule.sustained_rounds - 1, np.zeros((len(StopTotals._fields), 2))
    continuing: RunningTests = defaultdict(lambda: np.zeros((len(first), len(second))))

    row_count = _BATCH_PAIR_COUNT // len(second)
    for start in range(0, len(first), row_count):
        rows = np.s_[start : start + row_count]
        if not (mask := is_probable[rows]).any():
            continue
        pairs = OutcomePairs(first, second, rows, mask)
        posterior = PairPosterior(
            regions, pairs, utility=utility, data=None if is_symmetric else pairs
        )
        evaluation, p_stop = rule.evaluate(posterior, control_index), np.zeros(mask.sum())
        for (streak_arm, rounds), matrix in running.items():
            probability = matrix[rows][mask]
            earlier = rounds and rounds * (evaluation.leader == streak_arm)
            stopped = probability * (evaluation.meets_criteria & (earlier >= max_streak))
            p_stop, p_continue = p_stop + stopped, probability - stopped
            streak = max_streak and np.minimum(
                evaluation.meets_threshold * (earlier + 1), max_streak
            )
            for length in {0, min(1, max_streak), min(rounds + 1, max_streak)}:
                for arm in (0, 1) if length else (0,):
                    matches = (streak == length) & (not length or evaluation.leader == arm)
                    if (kept := p_continue * matches).any():
                        continuing[arm, length][rows][mask] += kept
        if isinstance(truth, Conjugate):
            true_posterior = PairPosterior(true_regions, pairs, utility=utility)
            true_values = TrueArmValues.from_posterior(true_posterior, rule, control_index)
        totals += summarize_stops(p_stop, evaluation.choice, posterior, true_values)
    return totals, continuing


def _get_rate(truth: Floats | Conjugate, arm_index: int) -> TrueRate:
    return truth.take(arm_index) if isinstance(truth, Conjugate) else float(truth[arm_index])


def _multiply_banded(transitions: Floats | None, probabilities: Floats) -> Floats:
    """`transitions @ probabilities`, skipping the zeros on either side of the band."""
    if transitions is None:
        return probabilities
    product = np.zeros((len(transitions), probabilities.shape[1]))
    for start in range(0, len(product), _BLOCK_SIZE):
        block = transitions[start : start + _BLOCK_SIZE]
        if (nonzero := np.flatnonzero(block.any(axis=0))).size:
            band = np.s_[nonzero[0] : nonzero[-1] + 1]
            product[start : start + _BLOCK_SIZE] = block[:, band] @ probabilities[band]
    return product


class _CountProcess:
    """The Markov chain of one arm's cumulative count from look to look."""

    def __init__(self, family: type[Family], rate: TrueRate) -> None:
        self.family, self.rate = family, rate
        self.size, self.counts, self.log_tilt = 0.0, np.zeros(1, np.int64), np.zeros(1)

    def advance(self, size: float) -> list[Floats]:
        """Grow the arm to `size`. The matrices, applied in order, map old counts to new ones."""
        added = size - self.size
        # A long round takes two steps. The intermediate count's distribution is so smooth that a
        # strided sum over it is accurate to 1e-12, which makes both matrices narrow.
        variance = outcomes.compute_count_variances(self.family, added, self.rate).min()
        if (stride := int(np.sqrt(variance) / 2.5)) < 3:
            return [self._step(size)]
        midpoint = self.size + (added // 2 if added > 100 else added / 2)
        return [stride * self._step(midpoint, stride), self._step(size)]

    def _step(self, size: float, stride: int = 1) -> Floats:
        counts, log_pmf = outcomes.enumerate_counts(self.family, size, self.rate)
        counts, log_pmf = counts[::stride], log_pmf[::stride]
        # Given the total, its split between rounds does not depend on the rate. So a drawn rate's
        # transitions are any fixed rate's, tilted by the ratio of the two pmfs of the total.
        rate = self.rate.mean if isinstance(self.rate, Conjugate) else self.rate
        log_tilt = log_pmf - outcomes.compute_log_pmf(self.family, size, rate, counts)
        added = size - self.size
        max_step = added * self.family.conjugate.support[1] if added else 0
        steps = np.arange(counts[0] - self.counts[-1], counts[-1] - self.counts[0] + 1)
        possible = (steps >= 0) & (steps <= max_step)
        step_log_pmf = np.full(len(steps), -np.inf)
        step_log_pmf[possible] = outcomes.compute_log_pmf(self.family, added, rate, steps[possible])
        step_index = (counts - steps[0])[:, None] - self.counts
        log_transitions = step_log_pmf[step_index] + log_tilt[:, None] - self.log_tilt
        self.size, self.counts, self.log_tilt = size, counts, log_tilt
        transitions = np.zeros(log_transitions.shape)
        np.exp(log_transitions, out=transitions, where=log_transitions > -31)
        return transitions
