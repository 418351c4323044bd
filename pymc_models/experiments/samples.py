"""The data of a round or of several: sufficient statistics and, for revenue, the orders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from checks.arrays import Floats
from pymc_models.experiments import strata
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.models.spend import Orders

NO_ORDERS = Orders(np.empty(0), np.empty(0, np.int64), np.empty(0))
_BIN_WIDTH = 0.02  # in log order value, far below the width of the model's bands


@dataclass(frozen=True, eq=False)
class ArmSample:
    """Cells whose last two axes are (arm_count, experiment_count)."""

    statistics: SufficientStatistics
    orders: Orders = NO_ORDERS
    """Indexed by the flattened cells."""

    @classmethod
    def combine_rounds(cls, rounds: Sequence[Self]) -> Self:
        """The stratified average of `rounds`, with each order weighted like its visitor."""
        stacked = strata.stack_rounds([each.statistics for each in rounds])
        cell_count = stacked.size[0].size
        parts = [
            each.orders._replace(cell_index=each.orders.cell_index + index * cell_count)
            for index, each in enumerate(rounds)
        ]
        orders = Orders(*map(np.concatenate, zip(*parts, strict=True)))
        return cls(stacked, orders)._average(strata.compute_round_weights(stacked.size))

    def combine_segments(self, by_segment: bool) -> Self:
        """Sum the segments on axis 0 or, if they were allocated `by_segment`, post-stratify."""
        size = self.statistics.size
        if by_segment:
            return self._average(size.sum(axis=-2, keepdims=True))
        orders = self.orders._replace(cell_index=self.orders.cell_index % size[0].size)
        return type(self)(self.statistics.aggregate_first_axis(), orders)

    def rearrange(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        """Apply a `function` that selects or permutes cells."""
        statistics, size = (
            SufficientStatistics(*map(function, self.statistics)),
            self.statistics.size,
        )
        if not len(self.orders.amounts):
            return type(self)(statistics)
        new_index = np.full(size.size, -1)
        kept_cells = function(np.arange(size.size).reshape(size.shape)).ravel()
        new_index[kept_cells] = np.arange(len(kept_cells))
        amounts, cell_index, counts = self.orders
        kept = new_index[cell_index] >= 0
        return type(self)(
            statistics, Orders(amounts[kept], new_index[cell_index[kept]], counts[kept])
        )

    def _average(self, weights: Floats) -> Self:
        statistics = strata.average_strata(self.statistics, weights)
        if not len(self.orders.amounts):
            return type(self)(statistics)
        amounts, cell_index, counts = self.orders
        row_weights = strata.compute_row_weights(self.statistics.size, weights)[1]
        counts = counts * (statistics.size * row_weights).ravel()[cell_index]
        kept = counts > 0
        orders = Orders(amounts[kept], cell_index[kept] % statistics.size.size, counts[kept])
        return type(self)(statistics, orders)


def bin_orders(orders: Orders) -> Orders:
    """A histogram of each cell's orders, sorted by cell, that preserves their count and total."""
    bins = np.floor(np.log(orders.amounts) / _BIN_WIDTH).astype(np.int64)
    bins -= bins.min(initial=0)
    keys = orders.cell_index * (bins.max(initial=0) + 1) + bins
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.bincount(index, orders.counts)
    totals = np.bincount(index, orders.counts * orders.amounts)
    return Orders(totals / counts, orders.cell_index[first], counts.astype(np.int64))
