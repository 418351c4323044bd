"""`pymc-models experiment`."""

from dataclasses import asdict, dataclass
from itertools import batched
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from checks.display.result import Result
from checks.errors import InputError
from pymc_models.cli.options import (
    MANY,
    ColumnName,
    ColumnNames,
    History,
    Numbers,
    Override,
    Plausible,
    Progress,
    Rope,
    Seed,
    Sheet,
    Sims,
)

if TYPE_CHECKING:
    from pymc_models.experiments.experiment import Experiment

experiment = App(name="experiment", help="Run an experiment over many rounds, from one file.")

ExperimentPath = Annotated[str, Parameter(help="The experiment's .json file.")]
Labels = Annotated[list[str] | None, MANY, Parameter(metavar="NAME...")]


@Parameter(name="*")
@dataclass(kw_only=True)
class PlanOptions:
    """The parts of a plan that can be amended.

    Args:
        arms: The arms' labels, as they appear in the data.
        looks: The cumulative number of visitors per arm after each planned round.
        threshold: Stop when the leading arm's expected loss is under this.
        rope: The lifts over the control that are too small to matter.
        relative_rope: Read the ROPE as shares of the control, so that 0.05 is 5 percent.
        sustained_rounds: Consecutive looks at which one arm must meet the threshold: 2 if unset.
        outcome: The column that every round must take its outcome from.
        lower_is_better: A lower outcome is preferred, as for failures or churn.
        value: What a success earns, for each arm or for all. Losses are then in money a trial.
        cost: What a trial costs, for each arm or for all.
        volume: The number of trials that the choice will apply to.
        round_cost: The total cost of one more round.
        by: The columns whose values define the segments.
        allocation: Even (the default), or Thompson sampling.
        by_segment: Give each segment its own Thompson allocation.
        control_share: The control's minimum share: 0.2, or an even share if that is less.
        prior: shared (the default), flat, "beta(a,b)", "range(lo,hi)", "sceptical(sd)", or a file.
        prob: The probability of each credible interval: 0.89 if unset.
    """

    arms: Labels = None
    looks: Numbers = None
    threshold: float | None = None
    rope: Rope = None
    relative_rope: bool | None = None
    sustained_rounds: int | None = None
    outcome: ColumnName = None
    lower_is_better: bool | None = None
    value: Numbers = None
    cost: Numbers = None
    volume: float | None = None
    round_cost: float | None = None
    by: ColumnNames = None
    allocation: Literal["even", "thompson"] | None = None
    by_segment: bool | None = None
    control_share: float | None = None
    prior: str | None = None
    plausible: Plausible = None
    history: History = None
    override: Override = None
    prob: float | None = None


@Parameter(name="*")
@dataclass(kw_only=True)
class ScenarioOptions:
    """The true parameters to simulate from.

    Args:
        rates: Each arm's true rate or mean, the control first; then those of each further segment.
        segments: The labels of those segments, which are of equal size.
        drift: The change in every arm's rate from the first planned round to the last.
        sd: For a mean, the sd of one measurement, for each arm or for all.
        order: For revenue, the mean value of an order, for each arm or for all.
    """

    rates: Annotated[list[float], MANY, Parameter(metavar="N...")]
    segments: Labels = None
    drift: float = 0.0
    sd: Numbers = None
    order: Numbers = None


@experiment.command(sort_key=1)
def new(
    file: ExperimentPath,
    /,
    *,
    control: Annotated[str | None, Parameter(metavar="NAME")] = None,
    metric: Literal["conversion", "events", "revenue", "mean"] = "conversion",
    settings: PlanOptions | None = None,
) -> Result:
    """Fix a plan, before there are any data.

    Example: `pymc-models experiment new test.json --arms A B --control A --looks 1000 2000 3000
    --threshold 0.001`

    Args:
        control: The reference arm. By default, the one named "control", else the first.
        metric: A binary outcome, events per exposure, revenue per visitor, or a mean.
    """
    if "arms" not in (keywords := _get_specified(settings)):
        raise InputError("Name the arms, as in --arms A B --control A.")
    return _open_experiment(file).new(file, control=control, metric=metric, **keywords).status()


@experiment.command(sort_key=2)
def add(
    file: ExperimentPath,
    /,
    *data: str,
    arm: ColumnName = None,
    outcome: ColumnName = None,
    successes: ColumnName = None,
    trials: ColumnName = None,
    percent: ColumnName = None,
    proportion: ColumnName = None,
    events: ColumnName = None,
    exposure: ColumnName = None,
    split: Numbers = None,
    coincidence: bool = False,
    replace: Annotated[str | None, Parameter(metavar="REASON")] = None,
    sheet: Sheet = None,
    seed: Seed = 0,
) -> Result:
    """Add one round's new data, and apply the rule.

    Example: `pymc-models experiment add test.json week1.csv`

    Args:
        data: One table, - for standard input, or arms as NAME=SUCCESSES/TRIALS.
        arm: The column of arms.
        outcome: The column of outcomes, if a row is one visitor.
        successes: The column of successes.
        trials: The column of trials.
        percent: The column of percentages of the trials, in place of successes.
        proportion: The same as a column of values from 0 to 1.
        events: The column of events.
        exposure: The column of the exposure that they happened in.
        split: The allocation that was used, the control first, if not the one requested.
        coincidence: This is a new round, although it looks like a repeat or running totals.
        replace: The reason for replacing the last round. Every status reports it.
    """
    return _open_experiment(file).add(
        data[0] if len(data) == 1 else _parse_arm_counts(data),
        arm=arm,
        outcome=outcome,
        successes=successes,
        trials=trials,
        percent=percent,
        proportion=proportion,
        events=events,
        exposure=exposure,
        split=split,
        coincidence=coincidence,
        replace=replace,
        sheet=sheet,
        seed=seed,
    )


@experiment.command(sort_key=3)
def status(file: ExperimentPath, /, *, segments: bool = False, seed: Seed = 0) -> Result:
    """Report the experiment's status and the next round's allocation.

    Example: `pymc-models experiment status test.json --out report.html`

    Args:
        segments: Show the table of the plan's segments, in place of the arms'.
    """
    result = _open_experiment(file).status(seed=seed)
    return result.segments if segments else result


@experiment.command(sort_key=4)
def amend(
    file: ExperimentPath,
    /,
    *,
    reason: str,
    unset: Labels = None,
    settings: PlanOptions | None = None,
) -> Result:
    """Change the plan. The change is recorded, and disclosed from then on.

    Example: `pymc-models experiment amend test.json --threshold 0.002 --reason "Cheaper to undo"`

    Args:
        reason: The reason for the change.
        unset: Options to return to their defaults, such as rope or by-segment.
    """
    cleared = dict.fromkeys(name.replace("-", "_") for name in unset or ())
    return _open_experiment(file).amend(reason, **cleared | _get_specified(settings))


@experiment.command(sort_key=5)
def simulate(
    file: ExperimentPath,
    /,
    *,
    truth: ScenarioOptions,
    sims: Sims = 1000,
    seed: Seed = 0,
    progress: Progress = False,
) -> Result:
    """Simulate the plan at known rates, for its regret, error rates and coverage.

    Example: `pymc-models experiment simulate test.json --rates 0.10 0.12 --drift 0.05`
    """
    return _open_experiment(file).simulate(
        **_build_scenario_keywords(truth), sims=sims, seed=seed, progress=progress
    )


@experiment.command(sort_key=6)
def draw(file: ExperimentPath, /, *, truth: ScenarioOptions, seed: Seed = 0) -> Result:
    """Simulate the next round's data from known rates.

    Example: `pymc-models experiment draw test.json --rates 0.10 0.12 --out round.csv`
    """
    return _open_experiment(file).draw(**_build_scenario_keywords(truth), seed=seed)


@experiment.command(sort_key=7)
def archive(file: ExperimentPath, archive: str, /, *, name: str | None = None) -> Result:
    """Add a finished experiment to a table of past tests, which gives the next one its prior.

    Example: `pymc-models experiment archive test.json past_tests.csv`

    Args:
        archive: The .csv file to add to, or to make.
        name: What to call the test there. By default, its file's name.
    """
    return _open_experiment(file).archive(archive, name=name)


def _open_experiment(file: str) -> "Experiment":
    from pymc_models.experiments.experiment import Experiment

    return Experiment(file)


def _parse_arm_counts(tokens: tuple[str, ...]) -> dict[str, str]:
    arms = {label: counts for label, _, counts in (token.rpartition("=") for token in tokens)}
    if not tokens or "" in arms or len(arms) < len(tokens):
        raise InputError("Give one round: one table, or each arm once, as in A=10/100 B=20/100.")
    return arms


def _get_specified(settings: PlanOptions | None) -> dict[str, Any]:
    values = asdict(settings) if settings else {}
    return {name: value for name, value in values.items() if value is not None}


def _build_scenario_keywords(truth: ScenarioOptions) -> dict[str, Any]:
    options = asdict(truth)
    if labels := options.pop("segments"):
        arm_count, remainder = divmod(len(truth.rates), len(labels))
        if remainder or not arm_count or len(set(labels)) < len(labels):
            raise InputError("Name each segment once, and give each a true rate for every arm.")
        options["rates"] = dict(zip(labels, batched(truth.rates, arm_count), strict=True))
    return options
