"""`pymc-models calibrate`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from checks.display.result import Result
from checks.errors import InputError
from pymc_models.cli.columns import GroupColumns
from pymc_models.cli.options import (
    MANY,
    Control,
    Plausible,
    Progress,
    Seed,
    Sims,
    Store,
    Workers,
)


def calibrate(
    prior: str,
    /,
    *,
    design: Annotated[list[str], MANY, Parameter(metavar="FILE...")],
    truth: Annotated[list[str], MANY, Parameter(metavar="P...")],
    save: Annotated[str | None, Parameter(metavar="FILE")] = None,
    sims: Sims = 4000,
    seed: Seed = 0,
    workers: Workers = None,
    store: Store = None,
    plausible: Plausible = None,
    control: Control = None,
    columns: GroupColumns = GroupColumns(),
    progress: Progress = False,
) -> Result:
    """Learn a remap that makes a model's intervals hold as often as they claim.

    Example: `pymc-models calibrate empirical --design outlets.csv --truth "beta(12,88)"
    --save outlets.calibration.json`

    Args:
        prior: The prior to fit with, as in fit.
        design: Tables of groups and their sizes. The remap holds for designs within their range.
        truth: The priors that truths are drawn from.
        save: Write the calibration here, for fit --calibration.
    """
    from checks.calibration.remap import require_replaceable
    from pymc_models.reports.saving import check_destination
    from pymc_models.validation.calibration import calibrate as learn_calibration

    if save is not None:  # refuse now, and not after the sweep
        if not save.lower().endswith(".json"):
            raise InputError(f"A calibration is saved as JSON: end {save} with .json.")
        check_destination(save)
        require_replaceable(save)
    calibration = learn_calibration(
        prior,
        *design,
        truth=truth,
        plausible=plausible,
        sims=sims,
        seed=seed,
        workers=workers,
        store=store,
        progress=progress,
        control=control,
        **asdict(columns),
    )
    if save is not None:
        calibration.save(save)
    return calibration
