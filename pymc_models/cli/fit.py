"""`pymc-models fit`."""

from dataclasses import asdict

from checks.display.result import Result
from pymc_models.cli import options as o
from pymc_models.cli.columns import GroupColumns


def fit(
    file: o.File,
    /,
    *,
    prior: str = "pooled",
    plausible: o.Plausible = None,
    history: o.History = None,
    override: o.Override = None,
    engine: o.Engine = "auto",
    prob: o.Prob = 0.89,
    interval: o.Interval = "eti",
    focus: str | None = None,
    control: o.Control = None,
    target: float | None = None,
    ranks: bool = False,
    top: int | None = None,
    bottom: int | None = None,
    lower_is_better: bool = False,
    title: str | None = None,
    outcome_name: str | None = None,
    group_name: str | None = None,
    predict: float | None = None,
    new_group: bool = False,
    calibration: str | None = None,
    seed: o.Seed = 0,
    columns: GroupColumns = GroupColumns(),
    progress: o.Progress = False,
) -> Result:
    """Estimate each group's rate, borrowing strength from the others.

    Example: `pymc-models fit outlets.csv --plausible 0.03 0.23 --out report.html`

    Args:
        prior: pooled, flat, complete, empirical, "beta(a,b)", "range(lo,hi)", "gamma(a,b)",
            "normal(m,s)", "pooled(centre=..., spread=...)", "sceptical(sd)", or a saved file.
        focus: Write the paragraph about this group.
        target: Add each group's probability of being above and below this value.
        ranks: Add each group's rank, with its uncertainty.
        top: Add a shortlist of this many best groups, and each group's probability of belonging.
        bottom: The same for the worst groups.
        lower_is_better: For deaths, failures and the like.
        title: The title of the report.
        outcome_name: What the outcome is called, such as deaths. By default, its column's name.
        group_name: What one group is called, such as hospital. By default, its column's name.
        predict: Add each group's predicted outcome over this many more trials, measurements or
            visitors, or this exposure.
        new_group: Add the estimate for a group with no data yet.
        calibration: A file from `calibrate`, to remap intervals and probabilities by.
    """
    from pymc_models.fitting import api

    result = api.fit(
        file,
        prior=prior,
        plausible=plausible,
        history=history,
        override=override,
        engine=engine,
        prob=prob,
        interval=interval,
        focus=focus,
        top=top,
        bottom=bottom,
        lower_is_better=lower_is_better,
        title=title,
        outcome_name=outcome_name,
        group_name=group_name,
        control=control,
        calibration=calibration,
        seed=seed,
        progress=progress,
        **asdict(columns),
    )
    if target is not None:
        result = result.including(result.against(target))
    if ranks:
        result = result.including(result.ranks())
    if predict is not None:
        result = result.including(result.predict(predict))
    return result.including(result.new_group()) if new_group else result
