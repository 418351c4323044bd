"""`Experiment`: the public interface to an experiment file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy.typing import ArrayLike

from checks.errors import InputError
from checks.storage import PathLike
from pymc_models.decisions.validators import validate_integer
from pymc_models.experiments.amendments import (
    VettingOptions,
    amend_plan,
    build_initial_plan,
)
from pymc_models.experiments.metrics import MetricName
from pymc_models.experiments.reading import read_round_input
from pymc_models.experiments.record import (
    ExperimentRecord,
    PlanVersion,
    get_timestamp,
    lock_file,
    read_record,
    write_record,
)
from pymc_models.experiments.rounds import append_round, retract_last_round
from pymc_models.experiments.state import ExperimentState
from pymc_models.experiments.status import Status
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.history import HistoryLike
from pymc_models.tables.reading import TableLike

if TYPE_CHECKING:
    from pymc_models.experiments.archiving import ArchivedExperiment
    from pymc_models.experiments.scenarios import SimulatedRound, TrueRates
    from pymc_models.experiments.simulator import ExperimentSimulation


@dataclass(frozen=True)
class Experiment:
    """A sequential experiment stored in a file. Create it with `new`, or open it by its path."""

    path: PathLike

    @classmethod
    def new(
        cls,
        path: PathLike,
        *,
        arms: Sequence[object],
        control: object = None,
        looks: ArrayLike | None = None,
        threshold: float | None = None,
        rope: tuple[float, float] | None = None,
        relative_rope: bool | None = None,
        sustained_rounds: int | None = None,
        metric: MetricName = "conversion",
        outcome: str | None = None,
        lower_is_better: bool | None = None,
        value: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        volume: float | None = None,
        round_cost: float | None = None,
        by: str | Sequence[str] | None = None,
        allocation: Literal["even", "thompson"] = "even",
        by_segment: bool = False,
        control_share: float | None = None,
        prior: PriorSource = "shared",
        plausible: tuple[float, float] | None = None,
        history: HistoryLike | None = None,
        override: str | None = None,
        prob: float = 0.89,
    ) -> Self:
        """Fix a plan in a new file, before there are any data.

        Args:
            path: The .json file to create. An existing file is never replaced.
            arms: The arms' labels, as they appear in the data.
            control: The reference arm. By default, the one named "control", else the first.
            looks: The cumulative number of visitors per arm after each planned round.
            threshold: Stop when the leading arm's expected loss is under this.
            rope: The lifts over the control that are too small to matter.
            relative_rope: Read the ROPE as shares of the control, so that 0.05 is 5 percent.
            sustained_rounds: Consecutive looks that one arm must meet the threshold: 2 if unset.
            metric: A binary outcome, events per exposure, revenue per visitor, or a mean.
            outcome: The column that every round must take its outcome from.
            lower_is_better: A lower outcome is preferred, as for failures or churn.
            value: What a success earns, for each arm or for all. Losses are then in money.
            cost: What a trial costs, for each arm or for all.
            volume: The number of trials that the choice will apply to.
            round_cost: The total cost of one more round.
            by: The columns whose values define the segments.
            allocation: Even, or Thompson sampling, which favours the arms likeliest to be best.
            by_segment: Give each segment its own Thompson allocation.
            control_share: The control's minimum share: 0.2, or an even share if that is less.
            prior: A prior, its text or its file. It is copied into the plan. For revenue it is
                on conversion.
            plausible: The range to vet the prior against; for a sceptical prior, that of the lift.
            history: Past data to vet the prior against.
            override: The reason for using a prior that the gate rejects.
            prob: The probability of each credible interval.
        """
        if Path(path).suffix.lower() != ".json":
            raise InputError(f"An experiment's path must end in .json, unlike {path}.")
        plan = build_initial_plan(
            prior,
            VettingOptions(plausible, history, override),
            arms=arms,
            control=control,
            looks=looks,
            threshold=threshold,
            rope=rope,
            relative_rope=relative_rope,
            sustained_rounds=sustained_rounds,
            metric=metric,
            outcome=outcome,
            lower_is_better=lower_is_better,
            value=value,
            cost=cost,
            volume=volume,
            round_cost=round_cost,
            by=by,
            allocation=allocation,
            by_segment=by_segment,
            control_share=control_share,
            prob=prob,
        )
        with lock_file(path):
            if os.path.lexists(Path(path).expanduser()):
                raise InputError(f"{path} exists already. Amend its plan, or use a new path.")
            write_record(ExperimentRecord(plans=[PlanVersion(get_timestamp(), 0, "", plan)]), path)
        return cls(path)

    def add(
        self,
        data: TableLike,
        *,
        split: ArrayLike | None = None,
        coincidence: bool = False,
        replace: str | None = None,
        sheet: str | None = None,
        seed: int = 0,
        **columns: str | None,
    ) -> Status:
        """Append one round's new data atomically, and apply the stopping rule.

        Args:
            data: A table with one row per visitor or with counts by arm and segment; or counts by
                arm, as in `{"A": (10, 100), "B": (20, 100)}`.
            split: The allocation that was used, the control first, if not the one requested.
            coincidence: This is a new round, although it looks like a repeat or running totals.
            replace: The reason for replacing the last round. Every status reports it.
            sheet: The sheet to read, in a workbook with several.
            seed: The seed of the rule's simulation and of the segments' draws.
            **columns: The table's columns by role, if not found by name: `arm`, with
                `outcome`; `successes`, `percent` or `proportion`, and `trials`; or `events` and
                `exposure`.
        """
        plan = self._read_state(seed).plan  # first, so that an invalid path gets no lock file
        source = read_round_input(data, plan, sheet)
        named = {role: name for role, name in columns.items() if name is not None}
        with lock_file(self.path):
            record = read_record(self.path)
            if replace is not None:
                record = retract_last_round(record, replace)
            record = append_round(record, source, named, split, coincidence)
            return Status(ExperimentState(write_record(record, self.path), seed))

    def status(self, *, seed: int = 0) -> Status:
        """Analyse the rounds so far, without modifying the file."""
        return Status(self._read_state(seed))

    def amend(self, reason: str, **changes: Any) -> Status:
        """Change the plan. The change and its reason are recorded, and disclosed from then on.

        Args:
            reason: The reason for the change.
            **changes: Any settings of `new` but the metric and the control. None unsets one.
        """
        self._read_state()
        with lock_file(self.path):
            record = amend_plan(read_record(self.path), reason, changes)
            return Status(ExperimentState(write_record(record, self.path)))

    def simulate(
        self,
        rates: "TrueRates",
        *,
        drift: float = 0.0,
        sd: ArrayLike | None = None,
        order: ArrayLike | None = None,
        sims: int = 1000,
        seed: int = 0,
        progress: bool = False,
    ) -> "ExperimentSimulation":
        """Estimate the plan's operating characteristics at known rates. Nothing is written.

        Args:
            rates: Each arm's true rate or mean, the control first; or a dict of them by segment.
            drift: The change in every arm's rate from the first planned round to the last.
            sd: For a mean, the sd of one measurement, for each arm or for all.
            order: For revenue, the mean value of an order, for each arm or for all.
            sims: The number of simulated experiments.
        """
        from pymc_models.experiments.scenarios import ExperimentScenario
        from pymc_models.experiments.simulator import simulate_experiments

        plan = self._read_state(seed).plan
        scenario = ExperimentScenario.from_options(plan, rates, drift, sd, order)
        return simulate_experiments(scenario, sims, seed, progress)

    def draw(
        self,
        rates: "TrueRates",
        *,
        drift: float = 0.0,
        sd: ArrayLike | None = None,
        order: ArrayLike | None = None,
        seed: int = 0,
    ) -> "SimulatedRound":
        """Simulate the next round, with the arguments of `simulate`. Pass its `.table` to `add`."""
        from pymc_models.experiments.scenarios import ExperimentScenario, simulate_next_round

        state = self._read_state(seed)
        scenario = ExperimentScenario.from_options(state.plan, rates, drift, sd, order)
        return simulate_next_round(state, scenario, seed)

    def archive(self, path: PathLike, *, name: str | None = None) -> "ArchivedExperiment":
        """Add this finished experiment to a CSV file of past tests, for `prior_from_archive`."""
        from pymc_models.experiments.archiving import archive_experiment

        name = Path(self.path).stem if name is None else name
        return archive_experiment(self._read_state(), path, name)

    def _read_state(self, seed: int = 0) -> ExperimentState:
        return ExperimentState(read_record(self.path), validate_integer("seed", seed))
