"""What a buyer spends, with no parametric form: the share of orders in each narrow band of value.

The shares are Dirichlet, so every order counts at its face value and no MCMC is needed. Groups
share only the shape of their orders: bands are multiples of each group's own partially pooled
scale. A sample usually lacks the largest orders, which makes a plain interval too low and too
narrow, so the prior has a band above every observed order. A band below them offsets its mean
exactly, so that it widens the interval and adds no bias.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from checks.arrays import Bools, Floats, Ints
from pymc_models.distributions.dirichlet import sample_weighted_means

PSEUDO_ORDER_COUNT = 2.0
"""The prior orders of each group, shaped like the orders of all groups."""
_UNSEEN_ORDER_WEIGHT = 0.2
"""The prior weight of the unseen order, which the groups share in proportion to their visitors."""
_MIN_GROUP_UNSEEN_WEIGHT = 0.04  # much less would not move the upper end of a group's interval
UNSEEN_ORDER_RATIOS = (2.0, 4.0)
"""The bounds on its value, as multiples of the largest order, before the two factors below."""
_UNSEEN_REVENUE_SHARE = 0.75  # its value within those bounds, relative to the sum of all orders
_TAIL_ORDER_COUNT, _MAX_SAMPLE_SIZE_FACTOR = 25, 2.5  # few orders cannot rule out a heavy tail
_SKEW_SLOPE, _MAX_SKEW_FACTOR = 0.4, 2.0  # right-skewed log orders indicate one
_SMALL_ORDER_RATIO = 0.25  # the band below every order, relative to the smallest order
_SCALE_ERROR_WEIGHT = 0.2  # of the pseudo-orders, two posterior sds below and above the scale
_FIXED_PRICE_DOF = 10  # the repeated orders that establish a fixed price
_BAND_WIDTH = 0.3  # as a share of the sd or of the amount, which hides under 1% of the variance
_MAX_BAND_COUNT = 64


class Orders(NamedTuple):
    """Order values, in any order."""

    amounts: Floats
    cell_index: Ints
    """Each order's group, as an index into a flattened array of shape (..., group_count)."""
    counts: NDArray[Any]
    """The number of orders that each entry stands for, which may be a fractional weight."""

    @classmethod
    def from_visitors(cls, spend: Floats, cell_index: Ints) -> Self:
        """The orders among visitor-level rows, in which zero means no order."""
        buyers = np.flatnonzero(spend > 0)
        return cls(spend[buyers], cell_index[buyers].astype(np.int64), np.ones(len(buyers), int))


class OrderSummary(NamedTuple):
    """The orders that set the scale of the prior on spend."""

    order_count: int
    past_order_count: int
    largest_order: float
    """In the data, not the history; 0 if there is none."""
    unseen_order: float
    """In the group with the largest scale."""
    unseen_weight: float


@dataclass(frozen=True, eq=False)
class Spend:
    """Arrays of shape (..., group_count, band_count). The last band is the unseen order."""

    amounts: Floats
    """The value of an order in the band."""
    counts: Ints
    prior: Floats
    """The Dirichlet prior's concentrations."""

    @classmethod
    def from_orders(
        cls, orders: Orders, visitor_counts: Ints | Floats, past_orders: Floats | None = None
    ) -> Self:
        """Bin `orders` and build the prior. With no order, amounts are multiples of one order.

        Args:
            orders: The orders of all groups.
            visitor_counts: Shape (..., group_count). Leading axes hold independent data sets.
            past_orders: For a single data set, orders that contribute to the prior's shape.
        """
        *batch_shape, group_count = visitor_counts.shape
        shape = int(np.prod(batch_shape)), group_count + 1  # the last group is the history
        past = np.empty(0) if past_orders is None else past_orders
        orders = Orders(
            np.append(orders.amounts, past),
            np.append(
                orders.cell_index + orders.cell_index // group_count,
                np.full(len(past), group_count),
            ),
            np.append(orders.counts, np.ones(len(past), int)),
        )
        scales = _estimate_scales(orders, shape)
        relative = orders._replace(amounts=orders.amounts / scales.value.ravel()[orders.cell_index])
        summary = _summarize_orders(relative, shape)
        counts, totals = _aggregate_bands(relative, summary.sd, shape)
        pooled_counts, pooled_totals = (a.sum(axis=1, keepdims=True) for a in (counts, totals))
        amounts = np.where(
            counts > 0, _divide(totals, counts), _divide(pooled_totals, pooled_counts)
        )
        shape_weight = PSEUDO_ORDER_COUNT - 2 * _SCALE_ERROR_WEIGHT
        prior = shape_weight * _divide(pooled_counts, summary.size[..., None])

        visitors = visitor_counts.reshape(-1, group_count)
        shares = _divide(visitors, visitors.sum(axis=1, keepdims=True))
        weight = max(_UNSEEN_ORDER_WEIGHT, _MIN_GROUP_UNSEEN_WEIGHT * group_count)
        smallest, unseen = _extrapolate_orders(summary, scales.dof, weight)
        offset = _divide(unseen - summary.mean + 1e-9, summary.mean - smallest + 1e-9)
        added_amounts = summary.mean * scales.lower, summary.mean * scales.upper, smallest, unseen
        added_weights = (
            _SCALE_ERROR_WEIGHT,
            _SCALE_ERROR_WEIGHT,
            weight * shares * offset,
            weight * shares,
        )

        def append_bands(bands: Floats, added: tuple[Floats | float, ...]) -> Floats:
            columns = [np.broadcast_to(column, visitors.shape) for column in added]
            joined = np.dstack([np.broadcast_to(bands, counts.shape)[:, :-1], *columns])
            return joined.reshape(*visitor_counts.shape, -1)

        return cls(
            append_bands(amounts, added_amounts)
            * scales.value[:, :-1].reshape(*batch_shape, -1, 1),
            append_bands(counts, (0, 0, 0, 0)).astype(orders.counts.dtype),
            append_bands(prior, added_weights),
        )

    def summarize_orders(self, orders: Orders, past_order_count: int = 0) -> OrderSummary:
        """What a report discloses of this prior, which was built from `orders`."""
        largest, unseen = orders.amounts.max(initial=0), self.amounts[..., -1].max()
        values = map(float, (largest, unseen, self.prior[..., -1].sum()))
        return OrderSummary(round(orders.counts.sum()), past_order_count, *values)

    @property
    def concentrations(self) -> Floats:
        """Those of the posterior Dirichlet."""
        return self.prior + self.counts

    @property
    def data_weight(self) -> Floats:
        return np.asarray(self.counts.sum(axis=-1) / self.concentrations.sum(axis=-1))

    @property
    def mean(self) -> Floats:
        return np.asarray(np.average(self.amounts, axis=-1, weights=self.concentrations))

    def compute_log_marginal(self) -> Floats:
        """Each group's Dirichlet-multinomial log likelihood, given its number of orders."""
        totals, prior_totals = self.counts.sum(axis=-1), self.prior.sum(axis=-1)
        gammaln = special.gammaln
        bands = gammaln(self.concentrations) - gammaln(self.prior) - gammaln(self.counts + 1)
        whole = gammaln(prior_totals + totals) - gammaln(prior_totals) - gammaln(totals + 1)
        return np.asarray(bands.sum(axis=-1) - whole)

    def draw_shares(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Draw every band's share, on leading axes of this `shape`."""
        weights = rng.standard_gamma(self.concentrations, (*shape, *self.counts.shape))
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws of each group's mean order, shape (count, group_count)."""

        def draw_gammas(shapes: Floats) -> Floats:
            return rng.standard_gamma(shapes[:, None], (len(shapes), count))

        return sample_weighted_means(self.amounts, self.concentrations, draw_gammas).T


class _Scales(NamedTuple):
    """Each group's typical order, with a row per data set."""

    value: Floats
    """The last column is the history's."""
    lower: Floats
    """Bounds two posterior sds away, as multiples of `value`, without the history."""
    upper: Floats
    dof: Floats
    """The degrees of freedom within groups."""


class _RelativeOrderSummary(NamedTuple):
    """Of all orders divided by their group's scale, shape (data_set_count, 1)."""

    size: Floats
    mean: Floats
    sd: Floats
    smallest: Floats
    largest: Floats
    log_skew: Floats


def _estimate_scales(orders: Orders, shape: tuple[int, int]) -> _Scales:
    """Partially pool the groups' mean log orders, in a one-way random effects model."""
    logs, sizes = np.log(orders.amounts), _sum_cells(orders, 1, shape)
    all_means = _divide(_sum_cells(orders, logs, shape), sizes)
    squares = _sum_cells(orders, (logs - all_means.ravel()[orders.cell_index]) ** 2, shape)
    dof = _sum_groups((sizes - 1).clip(0))
    within = _divide(_sum_groups(squares), dof)

    sizes, means, past_mean = sizes[:, :-1], all_means[:, :-1], all_means[:, -1:]
    size, between_dof = _sum_groups(sizes), (_sum_groups(sizes > 0) - 1).clip(0)
    centre = np.where(size > 0, _divide(_sum_groups(sizes * means), size), past_mean)
    # The moment estimate, less one standard error, so that equal groups usually pool completely.
    excess = _sum_groups(sizes * (means - centre) ** 2)
    excess -= within * (between_dof + np.sqrt(2 * between_dof))
    between = _divide(excess.clip(0), size - _divide(_sum_groups(sizes**2), size)) * (dof > 0)
    weights = _divide(sizes * between, sizes * between + within)
    centre += _divide(_sum_groups(weights * (means - centre)), _sum_groups(weights))
    pooled, margin = centre + weights * (means - centre), 2 * np.sqrt(between * (1 - weights))
    # A group with no order has a wide posterior, which must stay near the observed scales.
    lower = np.maximum(-margin, pooled.min(axis=1, keepdims=True) - np.log(2) - pooled)
    upper = np.minimum(margin, pooled.max(axis=1, keepdims=True) + np.log(2) - pooled)
    return _Scales(np.exp(np.hstack([pooled, past_mean])), np.exp(lower), np.exp(upper), dof)


def _summarize_orders(orders: Orders, shape: tuple[int, int]) -> _RelativeOrderSummary:
    values, data_set = orders.amounts, orders.cell_index // shape[1]
    count = _sum_groups(_sum_cells(orders, 1, shape))

    def compute_mean(terms: Floats) -> Floats:
        return _divide(_sum_groups(_sum_cells(orders, terms, shape)), count)

    mean, logs = np.where(count > 0, compute_mean(values), 1.0), np.log(values)
    sd = np.sqrt(compute_mean((values - mean.ravel()[data_set]) ** 2))
    logs -= compute_mean(logs).ravel()[data_set]
    log_skew = compute_mean(logs * logs * logs) / (compute_mean(logs * logs) + 1e-12) ** 1.5
    smallest, largest = mean.copy(), mean.copy()
    np.minimum.at(smallest.ravel(), data_set, values)
    np.maximum.at(largest.ravel(), data_set, values)
    return _RelativeOrderSummary(count, mean, sd, smallest, largest, log_skew)


def _extrapolate_orders(
    summary: _RelativeOrderSummary, dof: Floats, weight: float
) -> tuple[Floats, Floats]:
    """The values of the bands below and above all orders. At a fixed price both are that price."""
    min_ratio, max_ratio = UNSEEN_ORDER_RATIOS
    total = summary.size * summary.mean
    unseen = np.maximum(_UNSEEN_REVENUE_SHARE * total, min_ratio * summary.largest)
    # Many groups give the order more weight, which must not make it more of their revenue.
    unseen = np.maximum(unseen * _UNSEEN_ORDER_WEIGHT / weight, min_ratio * summary.mean)
    ratio = np.minimum(unseen / summary.largest, max_ratio)
    ratio *= np.minimum(1 + _TAIL_ORDER_COUNT / summary.size.clip(1), _MAX_SAMPLE_SIZE_FACTOR)
    ratio *= np.clip(1 + _SKEW_SLOPE * summary.log_skew, 1, _MAX_SKEW_FACTOR)
    variation = np.maximum(np.log2(summary.largest / summary.smallest), 1 - dof / _FIXED_PRICE_DOF)
    power = variation.clip(0, 1)
    return summary.smallest * _SMALL_ORDER_RATIO**power, summary.largest * ratio**power


def _aggregate_bands(orders: Orders, sd: Floats, shape: tuple[int, int]) -> tuple[Floats, Floats]:
    """Counts and totals in the occupied bands, which are equally wide near 1 and grow beyond."""
    unit = np.minimum(sd.ravel() + 1e-9, 1)[orders.cell_index // shape[1]]
    distance = np.arcsinh((orders.amounts - 1) / unit)
    lowest, highest = distance.min(initial=0), distance.max(initial=0)
    band = np.rint(distance / max(_BAND_WIDTH, (highest - lowest) / _MAX_BAND_COUNT)).astype(int)
    band -= band.min(initial=0)
    band = (np.bincount(band) > 0).cumsum()[band] - 1
    band_shape = *shape, int(band.max(initial=-1)) + 1
    banded = orders._replace(cell_index=orders.cell_index * band_shape[-1] + band)
    return _sum_cells(banded, 1, band_shape), _sum_cells(banded, orders.amounts, band_shape)


def _sum_cells(orders: Orders, values: Floats | float, shape: tuple[int, ...]) -> Floats:
    sums = np.bincount(orders.cell_index, orders.counts * values, np.prod(shape))
    return sums.astype(float).reshape(shape)


def _sum_groups(values: Floats | Bools) -> Floats:
    return np.asarray(values.sum(axis=1, keepdims=True))


def _divide(numerator: Floats | Ints, denominator: Floats | Ints) -> Floats:
    """The ratio, or zero where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
