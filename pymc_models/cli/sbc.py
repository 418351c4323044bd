"""`pymc-models sbc`."""

from dataclasses import asdict, replace
from typing import Annotated, cast

from cyclopts import Parameter

from checks.display.result import Result
from checks.errors import InputError
from checks.loading import is_model_reference, load_model
from pymc_models.cli import options as o
from pymc_models.cli.columns import GroupColumns

_DEMO_NOTE = "The design is the demo's twelve outlets. Give yours with --design."


def sbc(
    model: str,
    /,
    *,
    design: Annotated[str | None, Parameter(metavar="FILE")] = None,
    truth: Annotated[str | None, Parameter(metavar="P")] = None,
    engine: str = "auto",
    posterior: bool = False,
    calibration: Annotated[str | None, Parameter(metavar="FILE")] = None,
    tune: int | None = None,
    target_accept: float | None = None,
    max_treedepth: int | None = None,
    sims: o.Sims = 1000,
    seed: o.Seed = 0,
    false_alarm: float = 0.01,
    workers: o.Workers = None,
    store: o.Store = None,
    plausible: o.Plausible = None,
    control: o.Control = None,
    columns: GroupColumns = GroupColumns(),
    progress: o.Progress = False,
) -> Result:
    """Check that a model's intervals mean what they say. The status is 1 if they do not.

    Example: `pymc-models sbc empirical --design outlets.csv --truth "beta(12,88)"`

    Args:
        model: A prior such as pooled or "beta(2,14)", or a PyMC model as file.py:name.
        design: A table of groups and their sizes. By default, the twelve outlets of the demo.
        truth: The prior, or the PyMC model, that truths come from. By default, MODEL itself.
            For a prior, also outliers, heavy-tails, clusters or size-trend.
        engine: exact, laplace or nuts for a prior; nuts, gibbs, steps, advi or fullrank_advi for a
            PyMC model.
        posterior: Check the region that the observed data point to, not the whole prior.
        calibration: Judge the intervals as this calibration remaps them.
        tune: The number of warm-up iterations, for a PyMC model. By default, 200.
        target_accept: The target acceptance rate of NUTS, for a PyMC model. By default, 0.8.
        max_treedepth: The maximum tree depth of NUTS, for a PyMC model. By default, 10.
        false_alarm: The greatest probability that a correct model fails.
    """
    if is_model_reference(model):
        from checks.sbc.engines import DEFAULT_SETTINGS as DEFAULTS
        from checks.sbc.models import run_sbc

        built_in = {"design": design, "calibration": calibration, "plausible": plausible}
        for name, value in (built_in | {"control": control} | asdict(columns)).items():
            if value is not None:
                raise InputError(
                    f"--{name} is for a built-in model: a PyMC model has its own data."
                )
        return run_sbc(
            load_model(model), simulator=load_model(truth) if truth else None, engine=engine,
            posterior=posterior, sims=sims, seed=seed, false_alarm=false_alarm, workers=workers,
            store=store, progress=progress, tune=DEFAULTS.tune if tune is None else tune,
            target_accept=DEFAULTS.target_accept if target_accept is None else target_accept,
            max_treedepth=DEFAULTS.max_treedepth if max_treedepth is None else max_treedepth,
        )  # fmt: skip

    if (tune, target_accept, max_treedepth) != (None, None, None):
        raise InputError(
            "--tune, --target-accept and --max-treedepth are for a PyMC model: a built-in model "
            "is checked with its own settings."
        )

    from pymc_models.examples import halloway
    from pymc_models.inference.solver import EngineName
    from pymc_models.validation import api

    result = api.sbc(
        model, halloway.table() if design is None else design, truth=truth,
        engine=cast(EngineName, engine), posterior=posterior, calibration=calibration,
        plausible=plausible, control=control, sims=sims, seed=seed, false_alarm=false_alarm,
        workers=workers, store=store, progress=progress, **asdict(columns),
    )  # fmt: skip
    return replace(result, notes=_DEMO_NOTE) if design is None else result
