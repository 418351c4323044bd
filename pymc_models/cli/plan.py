"""`pymc-models plan`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Group, Parameter

from checks.display.result import Result
from checks.errors import InputError
from pymc_models.cli import options as o
from pymc_models.cli.columns import ArmColumns

_SAMPLE_SIZE = Parameter(group=Group("The size of each group of a --design", sort_key=2))


def plan(
    *,
    rates: o.Numbers = None,
    looks: o.Numbers = None,
    threshold: float | None = None,
    rope: o.Rope = None,
    relative_rope: bool | None = None,
    sustained_rounds: int | None = None,
    truth: str | None = None,
    arms: int | None = None,
    max_wrong: float | None = None,
    min_stop: float | None = None,
    lower_is_better: bool | None = None,
    value: o.Numbers = None,
    cost: o.Numbers = None,
    split: o.Numbers = None,
    prior: str | None = None,
    plausible: o.Plausible = None,
    history: o.History = None,
    override: o.Override = None,
    family: str = "rates",
    prob: o.Prob = 0.89,
    sims: int | None = None,
    seed: o.Seed = 0,
    design: Annotated[str | None, Parameter(metavar="FILE")] = None,
    control: str | None = None,
    precision: Annotated[float | None, _SAMPLE_SIZE, Parameter(metavar="H")] = None,
    detect: Annotated[float | None, _SAMPLE_SIZE, Parameter(metavar="RATE")] = None,
    power: Annotated[float, _SAMPLE_SIZE] = 0.8,
    group: o.ColumnName = None,
    effect: Annotated[o.ColumnName, Parameter(metavar="SCALE")] = None,
    columns: ArmColumns = ArmColumns(),
) -> Result:
    """See how a stopping rule behaves, or how much data each group needs, before you start.

    Example: `pymc-models plan --rates 0.15 0.175 --looks 50 100 --threshold 0.001`

    Or: `pymc-models plan --design outlets.csv --precision 0.03`

    Args:
        rates: Each arm's true rate, the control's first. One rate makes the arms identical.
        looks: The trials an arm at which the rule is applied, as running totals.
        threshold: Stop when the leading arm's expected loss is under this.
        rope: The lifts over the control that are too small to matter. One end may be infinite.
        relative_rope: Read the ROPE as shares of the control, so that 0.05 is 5 percent.
        sustained_rounds: At how many looks running one arm must meet the threshold: 1 if unset.
        truth: A prior to draw the true rates from. A sceptical one draws lifts from one rate.
        arms: How many arms there are, if the rates do not say. By default, two.
        max_wrong: Solve for this chance of a wrong stop: for the threshold if no rule is given,
            and otherwise for the sample size.
        min_stop: The chance of stopping that a solved sample size must reach. By default, 0.8.
        lower_is_better: For failures, churn and the like.
        value: What a success earns, for each arm or for all.
        cost: What a trial costs, for each arm or for all.
        split: The allocation, as a weight for each arm.
        prior: The prior that the test will be analysed under. By default, that of decide.
        family: rates, or events, for which the looks are exposures.
        sims: How many replays to simulate, where not every outcome can be enumerated. By default
            20,000, or fewer if they would take more than a few seconds.
        design: A pilot table, as decide takes it, which gives the arms and their model. Without
            rates or a truth, the true rates are drawn from its posterior.
        control: The control arm. By default, any that is labelled "control", or else the first.
        precision: Find each group's size for intervals of plus or minus this, on average.
        detect: Find each group's size at which fit flags one whose true value is this.
        power: The probability of flagging that group.
        group: The column of the groups' labels, with --precision or --detect.
        effect: The scale of a meta-analysis, as in fit.
    """
    if precision is not None or detect is not None:
        from pymc_models.validation.sample_size import plan_sample_size

        rule = [rates, looks, threshold, rope, relative_rope, sustained_rounds, arms, max_wrong]
        rule_given = any(each is not None for each in [*rule, min_stop, value, cost, split])
        if design is None or rule_given:
            raise InputError(
                "--precision and --detect need --design FILE, and take no stopping rule or arms."
            )
        return plan_sample_size(
            design, precision=precision, detect=detect, power=power, truth=truth,
            prior=prior or "pooled", plausible=plausible, history=history, override=override,
            prob=prob, sims=sims, seed=seed, group=group, control=control, effect=effect,
            **asdict(columns),
        )  # fmt: skip
    if group is not None or effect is not None:
        raise InputError("--group and --effect apply only with --precision or --detect.")

    from pymc_models.decisions import planning

    return planning.plan(
        rates, looks=looks, threshold=threshold, rope=rope, relative_rope=relative_rope,
        sustained_rounds=sustained_rounds, truth=truth, arms=arms, max_wrong=max_wrong,
        min_stop=min_stop, lower_is_better=lower_is_better, value=value, cost=cost, split=split,
        prior=prior, plausible=plausible, history=history, override=override, family=family,
        prob=prob, sims=sims, seed=seed, design=design, control=control, **asdict(columns),
    )  # fmt: skip
