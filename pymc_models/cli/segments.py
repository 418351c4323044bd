"""`pymc-models segments`."""

from typing import Annotated

from cyclopts import Parameter

from checks.display.result import Result
from pymc_models.cli.options import (
    ColumnName,
    ColumnNames,
    File,
    History,
    Override,
    Plausible,
    Prob,
    Progress,
    Seed,
    Sheet,
)


def segments(
    file: File,
    /,
    *,
    arm: ColumnName = None,
    control: Annotated[str | None, Parameter(metavar="NAME")] = None,
    outcome: ColumnName = None,
    successes: ColumnName = None,
    trials: ColumnName = None,
    percent: ColumnName = None,
    proportion: ColumnName = None,
    by: ColumnNames = None,
    covariates: ColumnNames = None,
    holdout: Annotated[float, Parameter(metavar="SHARE")] = 0.5,
    depth: int = 2,
    cost: float = 0.0,
    lower_is_better: bool = False,
    prior: str = "pooled",
    plausible: Plausible = None,
    history: History = None,
    override: Override = None,
    prob: Prob = 0.89,
    seed: Seed = 0,
    sheet: Sheet = None,
    progress: Progress = False,
) -> Result:
    """Estimate treatment effects by segment, from one row per visitor or from counts.

    ```
    pymc-models segments test.csv --control A --outcome bought --by device
    pymc-models segments test.csv --control A --outcome bought --covariates age os
    ```

    Args:
        arm: The column of arms.
        control: The reference arm. By default, the one named "control", else the first.
        outcome: The column of outcomes: binary, a measurement, or revenue.
        successes: In a table of counts, the column of visitors who converted.
        trials: In a table of counts, the column of visitors.
        percent: In place of successes, the column of percentages of the trials.
        proportion: The same as a column of values from 0 to 1.
        by: Columns whose values define the segments.
        covariates: Columns in which a causal forest searches for segments.
        holdout: The share of rows withheld from the forest to estimate the segments it finds.
        depth: The maximum number of conditions that define a discovered segment.
        cost: The cost per visitor of any arm but the control, in the outcome's unit.
        lower_is_better: A lower outcome is preferred.
        prior: The prior on the segments' effects.
    """
    from pymc_models.segmenting import analysis

    return analysis.segments(
        file,
        arm=arm,
        control=control,
        outcome=outcome,
        successes=successes,
        trials=trials,
        percent=percent,
        proportion=proportion,
        by=by,
        covariates=covariates,
        holdout=holdout,
        depth=depth,
        cost=cost,
        lower_is_better=lower_is_better,
        prior=prior,
        plausible=plausible,
        history=history,
        override=override,
        prob=prob,
        seed=seed,
        sheet=sheet,
        progress=progress,
    )
