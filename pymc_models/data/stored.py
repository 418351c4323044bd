"""The stored form of a dataset, which does not change with the classes that hold one in memory."""

from typing import Self

import msgspec
import numpy as np

from pymc_models.data.covariates import Covariate
from pymc_models.data.dataset import Adjustment, Dataset, WildValue
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.censored import CensoredCounts, Censoring, attach_censoring
from pymc_models.families.contrasts import EFFECT_SCALES
from pymc_models.families.measurements import Means, Measurements
from pymc_models.families.registry import list_families
from pymc_models.tables.cells import Factor

type Array = np.ndarray


class StoredAdjustment(msgspec.Struct, frozen=True):
    """It cannot be computed again, since it may rest on columns that are not stored."""

    family: str
    totals: tuple[Array, Array]
    means: Array
    size_ratios: Array

    @classmethod
    def from_adjustment(cls, adjustment: Adjustment) -> Self:
        totals = adjustment.totals
        arrays = totals.outcome, totals.design
        return cls(_name_family(totals), arrays, adjustment.means, adjustment.size_ratios)

    def to_adjustment(self) -> Adjustment:
        totals = _map_families()[self.family].from_arrays(*self.totals)
        return Adjustment(totals, self.means, self.size_ratios)


class StoredDataset(msgspec.Struct, frozen=True):
    family: str
    rows: tuple[Array, Array]
    factors: dict[str, tuple[list[str], Array]]
    covariates: list[tuple[str, list[str], Array, list[str], bool]]
    period_times: dict[str, float]
    spend: Array | None
    arm_counts: tuple[Array, Array] | None
    columns: dict[str, str]
    notes: tuple[str, ...]
    wild_values: list[tuple[str, float, str]]
    adjustment: StoredAdjustment | None = None
    censoring: tuple[Array, Array, Array] | None = None
    """Of `arm_counts` if there are any, else of `rows`."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        counts = data.arm_counts
        observed = data.rows if counts is None else counts
        return cls(
            family=_name_family(data.rows),
            rows=(data.rows.outcome, data.rows.design),
            factors={role: (list(labels), index) for role, (labels, index) in data.factors.items()},
            covariates=[(*each[:3], list(each.labels), each.is_log) for each in data.covariates],
            period_times=dict(data.period_times),
            spend=data.spend,
            arm_counts=None if counts is None else (counts.successes, counts.trials),
            columns=dict(data.columns),
            notes=data.notes,
            adjustment=StoredAdjustment.from_adjustment(data.adjustment)
            if data.adjustment
            else None,
            wild_values=list(data.wild_values),
            censoring=observed.censoring if isinstance(observed, CensoredCounts) else None,
        )

    def to_dataset(self) -> Dataset:
        rows = _map_families()[self.family].from_arrays(*self.rows)
        counts = Rates(*self.arm_counts) if self.arm_counts else None
        if self.censoring and counts:
            counts = attach_censoring(counts, Censoring(*self.censoring))
        elif self.censoring:
            rows = attach_censoring(rows, Censoring(*self.censoring))
        return Dataset(
            rows=rows,
            factors={role: Factor(*factor) for role, factor in self.factors.items()},
            covariates=tuple(Covariate(*covariate) for covariate in self.covariates),
            period_times=self.period_times,
            spend=self.spend,
            arm_counts=counts,
            columns=self.columns,
            notes=self.notes,
            adjustment=self.adjustment.to_adjustment() if self.adjustment else None,
            wild_values=tuple(WildValue(*each) for each in self.wild_values),
        )


def _name_family(data: Family) -> str:
    return next(name for name, family in _map_families().items() if family is type(data.imputed))


def _map_families() -> dict[str, type[Family]]:
    families: list[type[Family]] = [*list_families(), Measurements, Means]
    return {family.__name__.lower(): family for family in families} | dict(EFFECT_SCALES)
