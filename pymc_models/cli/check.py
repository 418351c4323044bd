"""`pymc-models check`."""

from dataclasses import asdict
from typing import Annotated

from checks.display.result import Result
from checks.errors import InputError
from checks.loading import is_model_reference, load_model
from pymc_models.cli import options as o
from pymc_models.cli.columns import GroupColumns


def check(
    file: o.File,
    /,
    *,
    prior: str = "pooled",
    plausible: o.Plausible = None,
    history: o.History = None,
    override: o.Override = None,
    control: o.Control = None,
    against: o.Against = None,
    power_scale: bool = False,
    statistics: Annotated[list[str] | None, o.MANY] = None,
    seed: o.Seed = 0,
    columns: GroupColumns = GroupColumns(),
) -> Result:
    """Look for what is wrong with a fit: groups it fails, better priors, prior sensitivity.

    FILE and its columns are read as fit reads them. It may also be file.py:name, for any PyMC
    model with data.

    Example: `pymc-models check outlets.csv --against flat "beta(12,88)" pooled`

    Args:
        prior: The prior of the fit to check.
        power_scale: Report instead how sensitive each parameter is to the prior, by power scaling.
        statistics: For a PyMC model, also check these statistics of the data: zeros, sd, max, min,
            mean, median or range.
    """
    if statistics and (power_scale or not is_model_reference(file)):
        raise InputError(
            "--statistics requires a PyMC model as file.py:name, and no --power-scale."
        )
    if is_model_reference(file):
        has_options = any([against, plausible, history, override, control])
        if has_options or prior != "pooled" or columns != GroupColumns():
            raise InputError(
                "A PyMC model holds its own data and priors: give only --power-scale or "
                "--statistics."
            )
        model, trace = load_model(file), None
    else:
        from pymc_models.diagnostics import review
        from pymc_models.fitting.api import fit

        result = fit(
            file, prior=prior, plausible=plausible, history=history, override=override,
            control=control, seed=seed, **asdict(columns),
        )  # fmt: skip
        if not power_scale:
            return review.check(result, against, seed=seed)
        model, trace = result.to_pymc(), result.to_datatree()

    from checks.predictive import models

    if power_scale:
        return models.power_scale(model, trace, seed=seed)
    return models.check_predictions(model, trace, statistics=statistics or (), seed=seed)
