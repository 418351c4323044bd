"""The design of a sequential test: its looks, its analysis, and how its data are simulated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Bools, Floats
from checks.errors import InputError
from pymc_models.decisions import outcomes
from pymc_models.decisions.arm_posterior import ArmPosterior
from pymc_models.decisions.sequential.simulation import SimulationState
from pymc_models.decisions.stopping_rules import StoppingRule
from pymc_models.decisions.updating import AnalysisPrior, compute_simulated_posterior, is_conjugate
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.validators import validate_numbers
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.priors.types import Sceptical

type TrueValueSource = Floats | Conjugate | Callable[[np.random.Generator, int], Floats]
"""The arms' true rates, a distribution for each, or a sampler of shape (arm_count, count)."""

MAX_LOOK_COUNT = 1_000
MAX_LOOK_SIZE = 1e12
_BATCH_COST = 2e4


def build_schedule(family: type[Family], looks: ArrayLike, fractions: Floats) -> list[Family]:
    """The design of each round. `looks` are the cumulative trials or exposure of the mean arm."""
    totals, empty = validate_numbers("looks", looks), outcomes.build_design(family, fractions)
    if not outcomes.is_counted(empty):
        raise InputError("Looks count trials or exposure, which estimates lack. Leave them out.")
    is_integer = empty.design.dtype.kind == "i"
    if totals[0] <= 0 or (np.diff(totals) <= 0).any() or (is_integer and (totals % 1).any()):
        raise InputError(
            f"The looks {' '.join(f'{look:.15g}' for look in totals[:20])} must be running totals "
            f"for an arm: above zero, {'whole, ' * is_integer}and each larger than the last."
        )
    if len(totals) > MAX_LOOK_COUNT or totals[-1] > MAX_LOOK_SIZE:
        raise InputError(
            f"{len(totals):,} looks of up to {totals[-1]:,.0f} per arm exceed the limit of "
            f"{MAX_LOOK_COUNT:,} looks of up to {MAX_LOOK_SIZE:,.0f}."
        )
    sizes = totals[:, None] * (len(fractions) * fractions)
    increments = np.diff(np.rint(sizes) if is_integer else sizes, axis=0, prepend=0)
    return [outcomes.build_design(family, row) for row in increments]


@dataclass(frozen=True, eq=False)
class SequentialDesign:
    """Everything but the stopping rule that is fixed before a test has data."""

    rounds: Sequence[Family]
    """The design of the data that each look adds."""
    prior: AnalysisPrior
    utility: Utility = Utility()  # noqa: RUF009
    control_index: int = 0
    display_sizes: Floats | None = None
    """`sizes` in the user's unit, if those of `rounds` are precisions or effective sizes."""

    @property
    def family(self) -> type[Family]:
        return type(self.rounds[0])

    @cached_property
    def sizes(self) -> Floats:
        """The cumulative size of each arm, shape (look_count, arm_count)."""
        return np.cumsum([design.size for design in self.rounds], axis=0)

    @property
    def is_enumerable(self) -> bool:
        """Whether the test has two arms of counts under a conjugate prior."""
        has_two_arms = self.sizes.shape[1] == 2
        return has_two_arms and is_conjugate(self.prior) and outcomes.is_counted(self.rounds[0])

    def estimate_cost(self, rule: StoppingRule) -> float:
        """The rough cost of one simulated test, in evaluations of one conjugate arm."""
        if is_conjugate(self.prior):
            # A ROPE also compares each arm with the control, at both of its ends.
            return self.sizes.size + 4.0 * self.sizes[:, 2:].size * bool(rule.rope)
        return self.sizes.size * (40.0 if isinstance(self.prior, Sceptical) else 60.0)

    def choose_batch_size(self, rule: StoppingRule) -> int:
        return max(int(_BATCH_COST * len(self.rounds) / self.estimate_cost(rule)), 1)

    def start(self, true_rates: Floats) -> SimulationState:
        """Tests with no data yet, and `true_rates` of shape (arm_count, test_count)."""
        return _FamilyState(self, true_rates)


@dataclass(frozen=True, eq=False)
class _FamilyState:
    design: SequentialDesign
    true_rates: Floats
    data: Family | None = None

    @property
    def posterior(self) -> ArmPosterior:
        design = self.design
        assert self.data is not None
        return compute_simulated_posterior(
            self.data, design.prior, design.utility, design.control_index
        )

    def advance(self, look: int, rng: np.random.Generator) -> Self:
        rates = self.true_rates
        arm_index = np.broadcast_to(np.arange(len(rates))[:, None], rates.shape)
        rounds = [self.design.rounds[look].take(arm_index).simulate(rates, rng)]
        if self.data is not None:
            rounds.append(self.data)
        return replace(self, data=outcomes.combine_rounds(rounds))

    def select(self, tests: Bools) -> Self:
        data = self.data and self.data.take(np.s_[:, tests])
        return replace(self, true_rates=self.true_rates[:, tests], data=data)


@dataclass(frozen=True, eq=False)
class DesignProcess:
    """The `SequentialProcess` of a design whose true rates come from `truth`."""

    design: SequentialDesign
    truth: TrueValueSource
    batch_size: int

    @property
    def sizes(self) -> Floats:
        return self.design.sizes

    @property
    def control_index(self) -> int:
        return self.design.control_index

    def start(self, test_count: int, rng: np.random.Generator) -> SimulationState:
        if isinstance(self.truth, Conjugate):
            rates = self.truth.draw(rng, (test_count, *self.truth.dimensions)).T
        elif callable(self.truth):
            rates = self.truth(rng, test_count)
        else:
            rates = np.repeat(self.truth[:, None], test_count, axis=1)
        return self.design.start(rates)
