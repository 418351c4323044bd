"""Prior predictive tests of the level and the spread of past data."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from checks.arrays import Floats
from checks.gate.distributions import EmpiricalDistribution, compute_wilson_bound
from checks.gate.policy import Policy
from checks.gate.rule import (
    TAIL,
    UNBOUNDED,
    Bounds,
    Fault,
    PredictiveSummary,
    find_faults,
    get_worst_grade,
    summarize_prediction,
)
from checks.gate.verdict import INITIAL_DRAW_COUNT, Judgement, mark_borderline

_MAX_SIMULATED_VALUES = 16_000_000


class TailProbabilities(NamedTuple):
    """The proportion of simulated histories at least as extreme as the observed one."""

    low_level: float
    high_level: float
    low_spread: float
    high_spread: float


def judge_against_history(
    quantity: str,
    history: Floats,
    sizes: Floats,
    simulate: Callable[[int], Floats],
    long_run: Callable[[int], Floats],
    policy: Policy,
    rng: np.random.Generator,
) -> Judgement:
    """Compare `history` with prior predictive histories.

    `sizes` holds the sample size of each value. `simulate(n)` returns shape (n, len(history)),
    and `long_run(n)` returns the same without sampling noise.
    """
    order = np.argsort(history)
    cumulative_weights = np.cumsum(sizes[order]) / sizes.sum()
    low, high = history[order][np.searchsorted(cumulative_weights, [TAIL, 1 - TAIL])].tolist()
    interval: Bounds = (low, high)
    level = float(np.average(history, weights=sizes))
    max_draw_count = min(policy.most_draws, _MAX_SIMULATED_VALUES // len(history))

    simulated = simulate(INITIAL_DRAW_COUNT)
    while True:
        n = len(simulated)
        cells = np.arange(n), rng.choice(len(history), n, p=sizes / sizes.sum())
        predicted = EmpiricalDistribution(simulated[cells])
        summary = summarize_prediction(predicted, interval, UNBOUNDED, policy)
        tails = compute_tail_probabilities(history, simulated)
        # Any prior covers small groups, which are noisy, so the long-run values are tested too.
        is_suspect = min(tails.low_level, tails.high_level) < policy.false_alarms
        true_values = EmpiricalDistribution(long_run(n)[cells]) if is_suspect else None
        lenient, faults, strict = (
            _find_history_faults(
                TailProbabilities(*(compute_wilson_bound(n, z, tail) for tail in tails)),
                summary.shift_by_error(predicted, z, interval),
                true_values is not None and _excludes_level(true_values, level, z, policy),
                interval,
                policy,
            )
            for z in (policy.errors, 0, -policy.errors)
        )
        is_resolved = len({get_worst_grade(f.grade for f in fs) for fs in (lenient, strict)}) == 1
        if is_resolved or n >= max_draw_count:
            break
        simulated = np.concatenate([simulated, simulate(min(3 * n, max_draw_count - n))])

    judgement = Judgement(quantity, predicted, interval, summary, tuple(faults), history=history)
    return judgement if is_resolved else mark_borderline(judgement)


def compute_tail_probabilities(history: Floats, simulated: Floats) -> TailProbabilities:
    """Rank the level and the spread of `history` among the rows of `simulated`."""
    # The observed history is ranked as one more simulation, which makes the test exact.
    histories = np.vstack([history, np.clip(np.nan_to_num(simulated, nan=np.inf), -1e100, 1e100)])
    # One value has no spread, and the spread of binary values is a function of their level.
    has_spread = len(history) > 1 and not np.isin(histories[:100], (0, 1)).all()
    histories -= histories.mean(axis=0)
    level = _compute_levels(histories)[0]
    # The shared level is removed before the weights for the spread are estimated.
    shift, weights = _compute_levels(histories - level[:, None])
    histories -= (level + shift)[:, None]
    # Cochran's Q. Both statistics are rounded to preserve ties.
    spread = (histories**2 @ weights * has_spread).round(9)
    level = (level / (level.std() or 1)).round(9)
    extremes = level <= level[0], level >= level[0], spread <= spread[0], spread >= spread[0]
    return TailProbabilities(*(float(extreme.mean()) for extreme in extremes))


def _compute_levels(histories: Floats) -> tuple[Floats, Floats]:
    """The precision-weighted mean of each row of the centred `histories`, and the weights."""
    variance = np.einsum("ij,ij->j", histories, histories) / len(histories)
    weights = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0)
    return histories @ weights / (weights.sum() or 1), weights


def _excludes_level(
    true_values: EmpiricalDistribution, level: float, z: float, policy: Policy
) -> bool:
    """Whether the range rule finds `true_values` wrong for the single point `level`."""
    point = (level, level)
    summary = summarize_prediction(true_values, point, UNBOUNDED, policy)
    summary = summary.shift_by_error(true_values, z, point)
    return summary.widened_mass < policy.wrong * summary.max_window_mass


def _find_history_faults(
    tails: TailProbabilities,
    summary: PredictiveSummary,
    is_level_excluded: bool,
    interval: Bounds,
    policy: Policy,
) -> list[Fault]:
    alpha = policy.false_alarms / 2  # shared between the level and the spread
    range_faults = find_faults(summary, interval, policy)
    faults = [fault for fault in range_faults if fault.kind == "impossible"]
    is_too_wide, is_too_narrow = tails.low_spread < alpha, tails.high_spread < alpha
    # Too little spread inflates the level statistic, so a small offset is attributed to it.
    is_explained = is_too_narrow and summary.inside >= policy.inside
    if min(tails.low_level, tails.high_level) < alpha / 2 and not is_explained:
        # A vague prior is not wrong: a flat prior has mean one half, yet allows any level.
        is_vague = summary.max_window_mass < policy.inside
        covers = is_too_wide and summary.widened_mass >= policy.off_centre * summary.max_window_mass
        is_rejected = is_level_excluded or any(fault.grade == "reject" for fault in range_faults)
        direction: Literal["high", "low"] = "high" if tails.low_level < tails.high_level else "low"
        if is_rejected or not (is_vague or covers):
            faults.append(Fault("wrong level", "reject", direction=direction))
        elif not is_vague:
            faults.append(Fault("off-centre", "warn", direction=direction))
        elif not is_too_wide:
            faults.append(Fault("vague", "warn"))
    if is_too_narrow:
        faults.append(Fault("too little spread", "reject"))
    if is_too_wide:
        faults.append(Fault("too much spread", "warn"))
    return faults
