"""`pymc-models decide`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from checks.display.result import Result
from checks.errors import InputError
from pymc_models.cli import options as o
from pymc_models.cli.columns import ArmColumns


def decide(
    *arms: str,
    threshold: float | None = None,
    rope: o.Rope = None,
    relative_rope: bool | None = None,
    sustained_rounds: int | None = None,
    held: int = 0,
    control: str | None = None,
    lower_is_better: bool | None = None,
    value: o.Numbers = None,
    cost: o.Numbers = None,
    volume: float | None = None,
    looks: o.Numbers = None,
    rates: o.Numbers = None,
    split: o.Numbers = None,
    more: o.Numbers = None,
    round_cost: float | None = None,
    prior: str | None = None,
    plausible: o.Plausible = None,
    history: o.History = None,
    override: o.Override = None,
    family: str = "rates",
    strata: o.ColumnNames = None,
    guardrail: Annotated[list[tuple[str, str]] | None, Parameter(metavar="COL MARGIN")] = None,
    by: o.ColumnName = None,
    var: str | None = None,
    prob: o.Prob = 0.89,
    seed: o.Seed = 0,
    columns: ArmColumns = ArmColumns(),
) -> Result:
    """Choose between the arms of a test, and price the choice.

    Example: `pymc-models decide A=10/100 B=20/100 --threshold 0.001`

    Args:
        arms: Arms as NAME=SUCCESSES/TRIALS; or one table, - for standard input, or draws in .nc.
        threshold: Stop when the leading arm's expected loss is under this. There is no default.
        rope: The lifts over the control that are too small to matter. One end may be infinite.
        relative_rope: Read the ROPE as shares of the control, so that 0.05 is 5 percent.
        sustained_rounds: At how many looks running one arm must meet the threshold: 1 if unset.
        held: At how many looks just before this one the leading arm already met it.
        control: The arm that lifts are measured from. By default, any that is labelled "control".
        lower_is_better: For failures, churn and the like.
        value: What a success earns, for each arm or for all. Losses are then in money a trial.
        cost: What a trial costs, for each arm or for all.
        volume: How many trials the choice will apply to.
        looks: The trials an arm at which you apply the rule, for the replays.
        rates: The true rates to assume in the replays.
        split: The intended allocation, as a weight for each arm. By default it is even.
        more: The size an arm of a further round, to see its value of information.
        round_cost: What that round would cost in all.
        prior: shared (the default), flat, "beta(a,b)", "range(lo,hi)", "sceptical(sd)", pooled, or
            a file. For a multilevel model it is pooled, and for 50 tests or more, learnt from them.
        family: What typed arms are: rates, events (EVENTS/EXPOSURE) or estimates (ESTIMATE/SE).
        strata: Columns to compare the arms within, or none to decline one that confounds them.
        guardrail: A further metric, and how far an arm may lower it. For one that must not rise,
            give rise=MARGIN. Repeat it for each metric.
        by: The column of tests, to decide many at once.
        var: The variable that holds the arms, in a file of draws.
    """
    from pymc_models.decisions import deciding

    # The overloads only narrow the return type, and checking them takes mypy too long.
    run: Callable[..., Result] = deciding.decide
    return run(
        _read_source(arms, family), threshold=threshold, rope=rope, relative_rope=relative_rope,
        sustained_rounds=sustained_rounds, held=held, control=control,
        lower_is_better=lower_is_better, value=value, cost=cost, volume=volume, looks=looks,
        rates=rates, split=split, more=more, round_cost=round_cost, prior=prior,
        plausible=plausible, history=history, override=override, by=by, var=var, prob=prob,
        seed=seed, strata=strata, guardrail=guardrail, **asdict(columns),
    )  # fmt: skip


def _read_source(arguments: tuple[str, ...], family: str) -> object:
    """The name of one file, or the dataset of arms that are given as NAME=COUNTS."""
    from pymc_models.decisions.sources import read_arm_counts
    from pymc_models.families.registry import get_family

    if not arguments:
        raise InputError("Give two arms or more, as in A=10/100 B=20/100, or one file.")
    if len(arguments) == 1 and ("=" not in arguments[0] or Path(arguments[0]).exists()):
        return arguments[0]
    arms = []
    for argument in arguments:
        label, _, counts = argument.rpartition("=")
        if not label:
            raise InputError(
                f"{argument!r} is not an arm such as A=10/100. Give arms, or one file."
            )
        arms.append((label, counts))
    return read_arm_counts(arms, get_family(family))
