"""From the rows of a test to the dataset that its model is built on, for each of its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from checks.errors import InputError
from pymc_models.data.adjustment import (
    adjust_for_overdispersion,
    can_regress_covariates,
    standardize_groups,
)
from pymc_models.data.columns import validate_distinct_columns
from pymc_models.data.confounding import Confounder, find_confounder, list_stratum_columns
from pymc_models.data.dataset import Dataset
from pymc_models.decisions.options import DecisionOptions
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.measurements import Measurements
from pymc_models.gate.evaluation import PriorSource, read_prior
from pymc_models.priors.types import Hierarchical

DECLINED_STRATA = "none"


@dataclass(frozen=True, eq=False)
class ArmPreparation:
    """The adjustments and the check that apply alike to every test of a table."""

    strata: Sequence[str] = ()
    regresses_covariates: bool = False
    """Whether covariates reduce the variance (CUPED). Otherwise they are in a multilevel model."""
    candidate_confounders: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def from_options(
        cls, data: Dataset, options: DecisionOptions, prior: PriorSource | None
    ) -> Self:
        if (table := data.table) is None:
            if options.strata or options.guardrails:
                raise InputError(
                    "The options strata and guardrail need a table with those columns."
                )
            return cls()
        strata = options.strata or ()
        if list(strata) == [DECLINED_STRATA] and DECLINED_STRATA not in table.names:
            strata = ()
        strata = [table.find_column("strata", name) for name in strata]
        guardrails = [table.find_column("guardrail", each.column) for each in options.guardrails]
        validate_distinct_columns([
            *data.columns.items(),
            *(("stratum", column) for column in strata),
            *(("guardrail", column) for column in guardrails),
        ])  # fmt: skip
        regresses = can_regress_covariates(data) and (
            prior is None or not isinstance(read_prior(prior)[0], Hierarchical)
        )
        if strata and data.structure and not regresses:
            raise InputError(
                "The option strata does not apply to a multilevel model, which has its own "
                "structure. Give the column as one of the covariates."
            )
        columns = []
        is_modelled = data.structure and not regresses
        if options.strata is None and not is_modelled and len(data.rows) > len(data.labels):
            columns = [column for column in data.unused_columns if column not in guardrails]
        return cls(strata, regresses, list_stratum_columns(table, columns))

    @property
    def standardizes(self) -> bool:
        return bool(self.strata or self.regresses_covariates)

    def adjust(self, data: Dataset) -> Dataset:
        """One test's dataset, with the totals that its model should see."""
        if self.standardizes:
            return standardize_groups(data, self.strata)
        return adjust_for_overdispersion(data)

    def find_confounder(self, data: Dataset) -> Confounder | None:
        return find_confounder(data, self.candidate_confounders)


def read_metric(data: Dataset, name: str) -> Dataset:
    """The column `name` as the outcome of the same rows, with the same adjustments."""
    assert data.table is not None
    table, rows = data.table, slice(None) if data.table_rows is None else data.table_rows
    column, adjustment = table.find_column("guardrail", name), data.adjustment
    values: Family
    if not data.has_unit_rows:
        if not data.rows.is_additive:
            raise InputError(
                f"The guardrail {name!r} needs counts or a row per unit, not estimates."
            )
        size_column = data.columns[list(data.rows.synonyms)[-1]]
        values = data.rows.read(table, column, size_column).take(rows)
    elif table.is_boolean(column):
        values = Rates.from_trials(table.read_booleans(column)[rows])
    else:
        numbers = table.read_numbers(column)[rows]
        values = Measurements.from_values(numbers, column, data.factors["group"].index)
    metric = replace(
        data.drop_roles(*data.structure),
        rows=values,
        spend=None,
        adjustment=None,
        covariates=adjustment.covariates if adjustment else (),
        columns={**data.columns, "guardrail": column},
    )
    strata = adjustment.strata if adjustment else ()
    if strata or metric.covariates or not values.has_known_noise:
        return standardize_groups(metric, strata)
    return adjust_for_overdispersion(metric)
