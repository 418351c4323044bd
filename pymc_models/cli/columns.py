"""The options that assign columns to roles. Their names are the keywords of the Python API."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from pymc_models.cli.options import ColumnName, ColumnNames, NestedColumns, Sheet


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FamilyColumns:
    """The columns of each family, in a table with a row a group or an arm.

    Args:
        successes: The column of successes, out of trials.
        trials: The column of trials.
        percent: The column of percentages of the trials, in place of successes.
        proportion: The same as a column of values from 0 to 1.
        events: The column of events, over exposure.
        exposure: The column of hours, person-years or the like.
        estimate: The column of estimates, with standard errors.
        se: The column of standard errors.
        observed: The column of observed counts, for standardised ratios.
        expected: The column of the counts that were expected.
    """

    successes: ColumnName = None
    trials: ColumnName = None
    percent: ColumnName = None
    proportion: ColumnName = None
    events: ColumnName = None
    exposure: ColumnName = None
    estimate: ColumnName = None
    se: ColumnName = None
    observed: ColumnName = None
    expected: ColumnName = None
    sheet: Sheet = None


@dataclass(frozen=True, kw_only=True)
class ModelColumns(FamilyColumns):
    """The columns of any model, but for the labels.

    Args:
        outcome: The column of 0 or 1, true or false, when a row is one trial.
        revenue: The column of what each visitor spent, when a row is one visitor.
        measurement: The column of values, when a row is one measurement.
        region: The column that partitions the groups into regions. OUTER/INNER nests them.
        covariates: Columns that describe each group or each row. "log(COL)" takes the log.
        period: The column of months or other periods, to pool over with drift.
    """

    outcome: ColumnName = None
    revenue: ColumnName = None
    measurement: ColumnName = None
    region: NestedColumns = None
    covariates: ColumnNames = None
    period: ColumnName = None


@dataclass(frozen=True, kw_only=True)
class GroupColumns(ModelColumns):
    """The columns of any model of groups.

    Args:
        group: The column of labels.
        arm: The column of the two arms of each study, for a meta-analysis. Give --control too.
        effect: Its scale: log-odds-ratio (the default), log-risk-ratio or difference.
    """

    group: ColumnName = None
    arm: ColumnName = None
    effect: Annotated[ColumnName, Parameter(metavar="SCALE")] = None


@dataclass(frozen=True, kw_only=True)
class ArmColumns(ModelColumns):
    """The columns of any model of a test's arms.

    Args:
        arm: The column of arms.
    """

    arm: ColumnName = None
