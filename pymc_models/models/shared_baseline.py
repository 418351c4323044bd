"""The prior of arms that share a baseline: as weak as the flat prior, but on their own scale.

The flat prior adds one event to every arm, which raises a small arm's rate more than a large arm's.
This prior also adds one event, and as much data as makes its mean the arms' typical rate. That
amount, its worth `w`, maximises the marginal likelihood times `w ** -0.4`, which keeps it finite
when there are no events: it solves `sum((1 + events) * w / (size + w)) = arm_count - 0.4`.
"""

import numpy as np

from checks.arrays import Floats
from pymc_models.distributions import Beta, Conjugate, Gamma
from pymc_models.families.base import Family

_PSEUDO_COUNT = 0.4
# As fractions of the total size. Rounding to so few values lets a plan enumerate every outcome.
_WORTHS = 2 ** (np.arange(-110, 5) / 2)
_CUTOFFS = _WORTHS[:-1] * 2**0.25


def compute_shared_prior(data: Family) -> Conjugate:
    """The conjugate prior of each test. `data` holds counts, with the arms on the first axis."""
    counts, sizes = data.outcome, data.size
    if data.conjugate is Gamma:
        return Gamma(1.0, np.maximum(_solve_worth(counts, sizes), data.defaults(None).flat.worth))
    is_rare = ((counts + 1) / (sizes + 2)).sum(axis=0) <= len(counts) / 2
    worth = _solve_worth(np.where(is_rare, counts, sizes - counts), sizes)
    shape = np.maximum(np.rint(worth) - 1, 1)
    return Beta(np.where(is_rare, 1.0, shape)[()], np.where(is_rare, shape, 1.0)[()])


def _solve_worth(counts: Floats, sizes: Floats) -> Floats:
    total = sizes.sum(axis=0)
    weights, fractions = counts + 1.0, sizes / np.maximum(total, 1e-300)
    target = len(counts) - _PSEUDO_COUNT

    def count_cutoffs_below(weights: Floats, fractions: Floats) -> int:
        return int(np.searchsorted(weights @ (_CUTOFFS / (_CUTOFFS + fractions[:, None])), target))

    if counts.ndim == 1:
        return np.asarray(total * _WORTHS[count_cutoffs_below(weights, fractions)])
    # The sum rises with each count and falls with each fraction, so the extremes bracket all tests.
    tests = tuple(range(1, counts.ndim))
    first = count_cutoffs_below(weights.max(axis=tests), fractions.min(axis=tests))
    last = count_cutoffs_below(weights.min(axis=tests), fractions.max(axis=tests))
    index = np.full(counts.shape[1:], first)
    for cutoff in _CUTOFFS[first:last]:
        index += (weights * (cutoff / (cutoff + fractions))).sum(axis=0) < target
    return np.asarray(total * _WORTHS[index])
