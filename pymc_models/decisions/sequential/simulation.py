"""The one loop that simulates a sequential test under a stopping rule."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from checks.arrays import Bools, Floats
from pymc_models.decisions.arm_posterior import ArmPosterior
from pymc_models.decisions.sequential.characteristics import (
    OperatingCharacteristics,
    StopTotals,
    TrueArmValues,
    summarize_stops,
)
from pymc_models.decisions.stopping_rules import RuleEvaluation, StoppingRule


class SimulationState(Protocol):
    """A batch of simulated tests that are still running."""

    @property
    def true_rates(self) -> Floats:
        """Shape (arm_count, test_count), or (arm_count, 1) if all the tests share them."""

    @property
    def posterior(self) -> ArmPosterior:
        """The analysis of the data so far."""

    def advance(self, look: int, rng: np.random.Generator) -> Self:
        """The tests with the data of the round that ends at `look` added."""

    def select(self, tests: Bools) -> Self: ...


class SequentialProcess[State: SimulationState](Protocol):
    """How a test's data arise and are analysed, look by look."""

    @property
    def sizes(self) -> Floats:
        """The planned cumulative size of each arm, shape (look_count, arm_count)."""

    @property
    def control_index(self) -> int: ...

    @property
    def batch_size(self) -> int:
        """The number of tests to simulate in one array operation."""

    def start(self, test_count: int, rng: np.random.Generator) -> State:
        """Tests that have no data yet."""


def simulate_stopping_rule[State: SimulationState](
    process: SequentialProcess[State],
    rule: StoppingRule,
    *,
    simulation_count: int,
    rng: np.random.Generator,
    on_look: Callable[[int, State, RuleEvaluation], None] | None = None,
) -> OperatingCharacteristics:
    """Run `process` `simulation_count` times, each until `rule` stops or the looks run out.

    `on_look` receives the look's index, the running tests and the rule's evaluation of them.
    """
    totals = np.zeros((len(StopTotals._fields), *process.sizes.shape))
    for start in range(0, simulation_count, process.batch_size):
        state = process.start(min(process.batch_size, simulation_count - start), rng)
        streak = None
        for look in range(len(process.sizes)):
            state = state.advance(look, rng)
            posterior = state.posterior
            evaluation = rule.evaluate(posterior, process.control_index, streak)
            truth = TrueArmValues.from_rates(
                state.true_rates, posterior.utility, rule, process.control_index
            )
            stop, choice = evaluation.stop, evaluation.choice
            totals[:, look] += summarize_stops(stop.astype(float), choice, posterior, truth)
            if on_look:
                on_look(look, state, evaluation)
            if stop.all():
                break
            state, streak = state.select(~stop), evaluation.streak.select(~stop)
    return OperatingCharacteristics(
        StopTotals(*totals / simulation_count), process.sizes.mean(axis=1), simulation_count
    )
