"""`pymc-models sensitivity`."""

from dataclasses import asdict

from checks.display.result import Result
from pymc_models.cli import options as o
from pymc_models.cli.columns import GroupColumns


def sensitivity(
    file: o.File,
    /,
    *,
    prior: str = "pooled",
    plausible: o.Plausible = None,
    history: o.History = None,
    override: o.Override = None,
    control: o.Control = None,
    against: o.Against = None,
    seed: o.Seed = 0,
    columns: GroupColumns = GroupColumns(),
) -> Result:
    """Show each group's estimate under several priors.

    Example: `pymc-models sensitivity outlets.csv --against flat "beta(12,88)" pooled`

    Args:
        prior: The prior of the fit.
    """
    import pymc_models as pmm

    result = pmm.fit(
        file, prior=prior, plausible=plausible, history=history, override=override,
        control=control, seed=seed, **asdict(columns),
    )  # fmt: skip
    return pmm.sensitivity(result, against)
