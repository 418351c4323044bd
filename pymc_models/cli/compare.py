"""`pymc-models compare`."""

from dataclasses import asdict
from typing import Annotated, Literal

from checks.display.result import Result
from checks.errors import InputError
from pymc_models.cli import options as o
from pymc_models.cli.columns import GroupColumns


def compare(
    file: o.File,
    /,
    *,
    prior: str = "pooled",
    plausible: o.Plausible = None,
    history: o.History = None,
    override: o.Override = None,
    control: o.Control = None,
    against: o.Against = None,
    without: Annotated[list[Literal["region", "covariates", "period"]] | None, o.MANY] = None,
    seed: o.Seed = 0,
    columns: GroupColumns = GroupColumns(),
) -> Result:
    """Rank priors, or models, by how well they predict each group from the others.

    Example: `pymc-models compare outlets.csv --against flat "beta(12,88)" pooled`

    Or: `pymc-models compare stores.csv --region area --covariates size --without covariates`

    Args:
        prior: The prior of the fit.
        without: Rank the model against itself with each of these parts left out.
    """
    from pymc_models.diagnostics import comparison
    from pymc_models.fitting.api import fit, fit_model
    from pymc_models.inference.solver import SolverOptions

    if without and (against or not all(getattr(columns, role) for role in without)):
        raise InputError("--without takes only parts that the model has, and excludes --against.")
    full = fit(
        file, prior=prior, plausible=plausible, history=history, override=override,
        control=control, seed=seed, **asdict(columns),
    )  # fmt: skip
    if not without:
        return comparison.compare(full, against)
    fits = {"the full model": full}
    for role in without:  # from the same dataset, whose groups may be named with their regions
        reduced = full.gated.with_data(full.dataset.drop_roles(role))
        fits[f"without {role}"] = fit_model(reduced, SolverOptions(seed=seed))
    return comparison.compare(fits)
