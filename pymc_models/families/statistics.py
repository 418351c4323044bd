"""The sufficient statistics of a normal sample, by cell."""

from typing import Any, NamedTuple

import numpy as np

from checks.arrays import Floats, Ints


class SufficientStatistics(NamedTuple):
    """The count, sum and sum of squared deviations of the values in each cell."""

    size: Floats
    total: Floats
    squares: Floats
    """About the cell's own mean."""

    @classmethod
    def from_values(
        cls, cell_index: Ints, values: Floats, shape: int | tuple[int, ...]
    ) -> "SufficientStatistics":
        """`cell_index` is each value's index into the flattened `shape`."""
        cell_count = int(np.prod(shape))
        size = np.bincount(cell_index, minlength=cell_count).astype(float)
        total = np.bincount(cell_index, values, cell_count)
        deviations = values - (total / size.clip(1))[cell_index]
        squares = np.bincount(cell_index, deviations**2, cell_count)
        return cls(*(np.reshape(part, shape).astype(float) for part in (size, total, squares)))

    @property
    def mean(self) -> Floats:
        """Zero in an empty cell."""
        return np.asarray(self.total / np.where(self.size > 0, self.size, np.inf))

    @property
    def pooled_sd(self) -> float:
        """The sd within cells."""
        return float(np.sqrt(self.squares.sum() / (self.size - 1).clip(0).sum()))

    def take(self, index: Any) -> "SufficientStatistics":
        return SufficientStatistics(*(part[index] for part in self))

    def aggregate_first_axis(self) -> "SufficientStatistics":
        """The statistics of the union of the cells along the first axis."""
        union = SufficientStatistics(*(part.sum(axis=0) for part in self))
        between = (self.size * (self.mean - union.mean) ** 2).sum(axis=0)
        return union._replace(squares=union.squares + between)
