"""Fast paths for the commonest test: two arms with Beta posteriors of integer shapes.

Such a Beta is an order statistic of uniform draws, so the probability that one arm exceeds the
other is the tail of a hypergeometric distribution.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from checks.arrays import Floats
from pymc_models.distributions import Beta, Conjugate
from pymc_models.distributions.special import log_beta

_MAX_TERM_COUNT = 5_000  # quadrature is faster beyond it


def compare_two_betas(arms: Conjugate, sign: float) -> tuple[Floats, Floats] | None:
    """As `compute_p_best_and_loss` of `sign * arms`, shape (2, 1); None where this cannot apply."""
    if not isinstance(arms, Beta) or np.shape(arms.a) != (2, 1) or np.shape(arms.b) != (2, 1):
        return None
    shapes = arms.a.ravel().tolist(), arms.b.ravel().tolist()
    (a, c), (b, d) = shapes if sign > 0 else shapes[::-1]
    if a % 1 or b % 1 or c % 1 or d % 1:
        return None
    gap = a / (a + b) - c / (c + d)
    if second_leads := gap < 0:
        a, b, c, d, gap = c, d, a, b, -gap

    # The leader is lower if K >= a, where K counts its draws among the lowest a + c - 1 of all.
    own_count, lowest_count, total = a + b - 1, a + c - 1, a + b + c + d - 2
    mean = lowest_count * own_count / total
    margin = 9 * math.sqrt(min(mean, lowest_count - mean, b, d)) + 30
    first = max(math.floor(min(mean, a) - margin), a - d, 0)
    last = min(math.ceil(max(mean, a) + margin), own_count, lowest_count)
    if last - first > _MAX_TERM_COUNT:
        return None
    k = np.arange(first, last, dtype=float)
    log_pmf = np.zeros(len(k) + 1)
    ratios = (own_count - k) * (lowest_count - k) / ((k + 1) * (k + (d - a + 1)))
    np.log(ratios).cumsum(out=log_pmf[1:])
    pmf = np.exp(log_pmf - log_pmf.max())
    tail, normalizer = pmf[int(a - first) :], float(pmf.sum())
    p_worse = float(tail.sum()) / normalizer
    overlap = float(tail[0]) / normalizer * a * d / (total + 1) * (1 / (a + b) + 1 / (c + d))
    loss = max(overlap - gap * p_worse, 0.0)
    result = np.array([[[1 - p_worse], [p_worse]], [[loss], [loss + gap]]])
    p_best, losses = result[:, ::-1] if second_leads else result
    return p_best, losses


def compare_beta_grid(first: Conjugate, second: Conjugate) -> tuple[Floats, Floats] | None:
    """P(Y > X) and E[max(Y - X, 0)], with a row for each X in `first` and a column for each Y.

    Both hold the posteriors after consecutive counts of a fixed number of trials. Each further
    success of Y adds one hypergeometric term to the probability. None where this cannot apply.
    """
    if not isinstance(first, Beta) or not isinstance(second, Beta) or second.a[0] % 1:
        return None
    first_worth, second_worth = first.worth[0], second.worth[0]
    # The sum starts at a count that no X falls below.
    lowest = Beta(first.a[0], first.b[0]).ppf(1e-15) * second_worth
    start = max(min(math.floor(lowest - 9 * math.sqrt(lowest) - 9), second.a[0]), 0)
    skipped = int(second.a[0] - start)
    if skipped > _MAX_TERM_COUNT or first.b[-1] + second.b[-1] <= 1:
        return None
    c = np.arange(start, second.a[-1] + 1)
    sums = np.arange(first.a[0] + start, first.a[-1] + second.a[-1] + 0.5)
    total = first_worth + second_worth
    # E[X^c (1 - X)^(d - 1)] / (c B(c, d)), whose joint factor depends on a + c alone.
    shapes = np.concatenate(
        [[sums, total - sums - 1], [c + 1, second_worth - c], [first.a, first.b]], axis=1
    )
    joint, of_second, of_first = np.split(log_beta(*shapes), [len(sums), len(sums) + len(c)])
    terms = sliding_window_view(joint, len(c)) - (of_second + math.log(second_worth))
    terms -= of_first[:, None]
    np.exp(np.maximum(terms, -300, out=terms), out=terms)
    p_higher = (terms.cumsum(axis=1) - terms)[:, skipped:]
    overlap = terms[:, skipped:] * (second.a * (1 / first_worth + 1 / second_worth) / (total - 1))
    overlap *= first.b[:, None] + (second.b - 1)
    return p_higher, overlap + (second.mean - first.mean[:, None]) * p_higher
