"""Overdispersion: rows that are users or days vary more than independent trials would.

A row's variance is taken to be `1 + correlation * excess` times the binomial or Poisson one, where
`excess` is its trials less one, or its expected events. One correlation serves every group.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.data.dataset import Dataset
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events

_MIN_ROWS_PER_GROUP = 5  # fewer are strata, such as mobile and desktop, and not a sample of units
# Without this much evidence, trials count as independent. A week of rows has little power: at 0.1
# its 89 percent intervals miss up to 15 percent of the time, and at 0.3 as seldom as 8.
_MAX_P_VALUE = 0.2
_MAX_BLOCK_COUNT = 5_000
_MIN_USER_COUNT, _MAX_TRIALS_PER_USER = 30, 100


def has_clustered_rows(data: Dataset) -> bool:
    """Whether a typical group has several rows, each of which may hold several events."""
    rows = data.rows
    if not isinstance(rows, Rates | Events) or len(rows) < _MIN_ROWS_PER_GROUP * len(data.labels):
        return False
    if not data.has_outcomes or (isinstance(rows, Rates) and rows.trials.max() <= 1):
        return False
    return bool(np.median(np.bincount(data.factors["group"].index)) >= _MIN_ROWS_PER_GROUP)


def has_user_rows(data: Dataset) -> bool:
    """Whether a row, and not a trial, seems to be the unit that was assigned to an arm."""
    return (
        has_clustered_rows(data)
        and len(data.rows) >= _MIN_USER_COUNT * len(data.labels)
        and float(np.median(data.rows.size)) <= _MAX_TRIALS_PER_USER
        and find_blocks(data) is None
    )


def find_blocks(data: Dataset) -> Ints | None:
    """Each row's block, if unused columns such as a date match rows across the groups."""
    group_index, group_count = data.factors["group"].index, len(data.labels)
    if not has_clustered_rows(data) or len(group_index) > _MAX_BLOCK_COUNT * group_count:
        return None
    for keys in _iterate_candidate_keys(data):
        blocks = np.unique(keys, return_inverse=True)[1]
        is_unique = len(np.unique(blocks * group_count + group_index)) == len(blocks)
        if is_unique and blocks.max() < 0.6 * len(blocks):
            return blocks
    return None


def _iterate_candidate_keys(data: Dataset) -> Iterator[Ints]:
    """Each unused column, and then the combination of those that have few labels."""
    combined = np.zeros(len(data.rows), np.int64)
    for column in data.unused_columns:
        labels, index = data.read_labels(column)
        yield index
        if len(labels) <= 0.3 * len(index):
            combined = np.unique(combined * len(labels) + index, return_inverse=True)[1]
    yield combined


def estimate_design_effects(data: Dataset, blocks: Ints | None) -> Floats | None:
    """How many times the variance of each group's total exceeds that of independent trials.

    Variation between `blocks` cancels from a comparison of groups, and does not count.
    None if the rows show no overdispersion, or the blocks are a few unequal strata.
    """
    if not has_clustered_rows(data):
        return None
    rows, groups = data.rows, data.factors["group"].index
    if blocks is not None and _has_few_strata(data, blocks):
        return None
    factors = [groups] if blocks is None else [groups, blocks]
    degrees_of_freedom = int(np.count_nonzero(rows.size)) - 1 - sum(int(f.max()) for f in factors)
    if degrees_of_freedom < _MIN_ROWS_PER_GROUP - 1:
        return None

    means = _fit_additive_model(rows, factors)
    expected = rows.size * means
    variances = expected * (1 - means / rows.conjugate.support[1])
    excess = (rows.size - 1).clip(0) if isinstance(rows, Rates) else expected
    totals = [np.bincount(index, variances) + 1e-300 for index in factors]
    leverage = sum(variances / total[index] for total, index in zip(totals, factors, strict=True))
    leverage -= (len(factors) - 1) * variances / totals[0].sum()
    null_squares = variances * np.clip(1 - leverage, 0, 1)
    ratio = ((rows.outcome - expected) ** 2).sum() / (null_squares.sum() + 1e-300)

    # Tarone's score test, with a scaled chi-squared distribution of the same mean and variance.
    pair_fraction = excess / rows.size.clip(1) if isinstance(rows, Rates) else 1.0
    shape = null_squares.sum() ** 2 / ((null_squares * variances * pair_fraction).sum() + 1e-300)
    if ratio <= 1 or not special.chdtrc(shape, shape * ratio) < _MAX_P_VALUE:
        return None
    correlation = (ratio - 1) * null_squares.sum() / (null_squares * excess).sum()
    effects = 1 + correlation * np.bincount(groups, variances * excess) / totals[0]
    # The estimate's own error widens an interval as it does Student's.
    return np.asarray(effects * compute_student_inflation(degrees_of_freedom))


def _has_few_strata(data: Dataset, blocks: Ints) -> bool:
    """Whether a row is a group's total in a block, and Kish's effective block count is low."""
    sizes = np.bincount(blocks, data.rows.size)
    if len(blocks) > len(sizes) * len(data.labels):
        return False
    return bool(sizes.sum() ** 2 < (_MIN_ROWS_PER_GROUP - 0.5) * (sizes @ sizes))


def estimate_imbalance_effects(data: Dataset, blocks: Ints) -> Floats:
    """What unequal mixes of `blocks` add to each group's design effect, if totals ignore them."""
    rows, groups, totals = data.rows, data.factors["group"].index, data.raw_totals
    group_sizes, rates = totals.size + 1e-300, np.nan_to_num(totals.observed)
    deviations = _fit_additive_model(rows, [groups, blocks]) - rates[groups]
    overall_mix = np.bincount(blocks, rows.size) / group_sizes.sum()
    imbalances = rows.size / group_sizes[groups] - overall_mix[blocks]
    # The groups' errors are opposed, not independent, which a comparison of them doubles.
    variances = np.bincount(groups, (imbalances * deviations) ** 2) / max(1 - 1 / len(totals), 0.5)
    unit_variances = rates * (1 - rates / rows.conjugate.support[1])
    return np.asarray(variances * group_sizes / (unit_variances + 1e-300))


def compute_student_inflation(degrees_of_freedom: Floats | float) -> Floats:
    """The factor on a variance that widens a normal 89 percent interval to Student's."""
    return np.asarray((special.stdtrit(degrees_of_freedom, 0.945) / special.ndtri(0.945)) ** 2)


def _fit_additive_model(rows: Family, factors: list[Ints]) -> Floats:
    """Each row's rate, with an effect on the link scale for each level of each factor."""
    link, sizes, upper = rows.conjugate.link, rows.size, rows.conjugate.support[1]
    means = np.nan_to_num(rows.aggregate(factors[0]).observed)[factors[0]]
    if len(factors) == 1:
        return means
    with np.errstate(divide="ignore"):
        points = link.apply_link(means)
    for index in factors[::-1] * 12:
        means = link.apply_inverse_link(points)
        information = np.bincount(index, sizes * means * (1 - means / upper)) + 1e-300
        points += np.clip(np.bincount(index, rows.outcome - sizes * means) / information, -1, 1)[
            index
        ]
    return np.asarray(link.apply_inverse_link(points))
