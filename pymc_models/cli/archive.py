"""`pymc-models archive`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from checks.display.result import Result
from pymc_models.cli.columns import FamilyColumns
from pymc_models.cli.options import ColumnName, File, Override, Plausible


def archive(
    file: File,
    /,
    *,
    save: Annotated[str | None, Parameter(metavar="FILE")] = None,
    control: str | None = None,
    plausible: Plausible = None,
    override: Override = None,
    test: ColumnName = None,
    arm: ColumnName = None,
    lift: ColumnName = None,
    family: str | None = None,
    columns: FamilyColumns = FamilyColumns(),
) -> Result:
    """Learn the next test's sceptical prior from past tests.

    Example: `pymc-models archive past_tests.csv --save prior.json`

    Args:
        save: A new .json file in which to fix the prior, for decide --prior to read.
        control: The arm that lifts are measured from. By default, every pair of arms is compared.
        test: The column of tests.
        arm: The column of arms.
        lift: The column of lifts, if a row is one lift with its standard error.
        family: What the lifts are: differences of estimates (the default), log odds ratios of
            rates, or log ratios of events.
    """
    from pymc_models.archive.learning import prior_from_archive

    return prior_from_archive(
        file,
        control=control,
        plausible=plausible,
        override=override,
        save=save,
        test=test,
        arm=arm,
        lift=lift,
        family=family,
        **asdict(columns),
    )
