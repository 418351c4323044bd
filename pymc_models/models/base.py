"""The interface that every solver, diagnostic and study is written against."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Bools, Floats, Ints
from pymc_models.data.dataset import Dataset
from pymc_models.distributions.links import Values
from pymc_models.families.base import Family
from pymc_models.priors.types import Prior

if TYPE_CHECKING:
    import pymc as pm

type Draws = dict[str, Values]
"""Variables by their names in the PyMC model: one value each, or draws on the leading axes."""


def take_draws(draws: Draws, index: slice | Ints) -> Draws:
    """Index every variable's first axis."""
    return {name: values[index] for name, values in draws.items()}


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A prior and a likelihood, with observed or simulated outcomes.

    The default methods suit a model that observes one total a group.
    """

    prior: Prior
    """With its defaults resolved."""
    data: Dataset
    """The labels and structure. Its outcomes stay as read, even in a simulated model."""
    totals: Family
    """Each group's data in the unit of `quantity`."""

    # Description

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name in the manual and in `support.UNDEFINED_PAIRS`."""

    @property
    def quantity(self) -> str:
        """The variable that is reported for each group."""
        return self.totals.quantity

    @property
    def control_index(self) -> int:
        """The group that the prior measures the others from, if it does."""
        return 0

    @property
    def group_sizes(self) -> Floats:
        """Each group's amount of data, as it is known before the outcomes."""
        return self.totals.design

    @property
    def total_names(self) -> tuple[str, str]:
        """The names of a group's outcome and of its entry in `group_sizes`."""
        outcome_name, size_name = self.totals.arrays
        return outcome_name, size_name

    @property
    def ranked_variables(self) -> Mapping[str, str]:
        """The variables that SBC ranks, by their names in its report."""
        return {self.quantity: self.quantity}

    @property
    def coords(self) -> Mapping[str, Sequence[Any]]:
        """The labels of each dimension."""
        return {"group": self.data.labels}

    @property
    def dims(self) -> Mapping[str, Sequence[str]]:
        """The dimensions of each variable that is not a scalar."""
        return {name: ["group"] for name in (self.quantity, *self.totals.arrays)}

    @property
    def observations(self) -> Draws:
        """The values of the observed variables."""
        return {self.total_names[0]: self.totals.outcome}

    @property
    def observation_count(self) -> int:
        """The size of the largest observed variable, which bounds that of a complete draw."""
        return max(len(self.totals), *map(np.size, self.observations.values()))

    @property
    def observation_groups(self) -> Ints:
        """The group of each entry of the first observed variable."""
        return np.arange(len(self.totals))

    @property
    def constants(self) -> Draws:
        """The known arrays that accompany the observations."""
        return {self.total_names[1]: self.group_sizes}

    # The generative process

    @abstractmethod
    def to_pymc(self) -> "pm.Model":
        """The model in PyMC, with the data observed."""

    @abstractmethod
    def sample_prior(self, rng: np.random.Generator) -> Draws:
        """Draw one value of every parameter."""

    def complete_draws(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Add to a solver's draws the variables of `to_pymc` that solvers leave out."""
        return draws

    def sample_observations(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Draw the observed variables, given complete draws."""
        return {self.total_names[0]: self.totals.simulate(draws[self.quantity], rng).outcome}

    def aggregate_observations(self, observations: Draws) -> Family:
        """The `totals` that these observations, or draws of them, amount to."""
        return self.totals.from_arrays(observations[self.total_names[0]], self.totals.design)

    def with_observations(self, observations: Draws) -> Self:
        """The same model with other outcomes."""
        return replace(self, totals=self.aggregate_observations(observations))

    def simulate_data(self, parameters: Draws, rng: np.random.Generator) -> Self:
        """The same model with outcomes drawn given `parameters`."""
        return self.with_observations(self.sample_observations(parameters, rng))

    def simulate_groups(self, values: Floats, rng: np.random.Generator) -> tuple[Self, Floats]:
        """The model with outcomes that depend only on their group's value, and the true `quantity`.

        `values` are on the scale of `data.totals`, and need not come from the prior.
        """
        return self.simulate_data({self.quantity: values}, rng), values

    def forecast_values(self, draws: Draws, rng: np.random.Generator) -> Floats | None:
        """Draw each group's value in the next period; None if values do not change with time."""
        return None

    def predict_totals(
        self, draws: Draws, size: ArrayLike | None, rng: np.random.Generator
    ) -> Family:
        """Draw each group's next total over `size`, or over as much data as it has now."""
        design = self.totals if size is None else self.totals.resize(size)
        return design.simulate(draws[self.quantity], rng)

    def compute_log_likelihood(self, draws: Draws) -> Floats:
        """The log likelihood of all the data, for each complete draw."""
        return np.asarray(self.totals.log_likelihood(draws[self.quantity]).sum(axis=-1))

    def combine(self, other: Self) -> Self:
        """The model that has observed both its own data and `other`'s, on the same design."""
        return replace(self, totals=self.totals.combine(other.totals))

    # Leaving a group out

    def select_groups(self, keep: Bools) -> Self:
        """The model with the same parameters, and data only for the groups in `keep`."""
        return replace(self, totals=self.totals.mask(keep))

    @abstractmethod
    def resample_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Complete draws in which each group's own parameters come from their prior again."""

    @abstractmethod
    def compute_group_log_likelihood(self, draws: Draws, rng: np.random.Generator) -> Floats:
        """Each group's log likelihood with its own parameters integrated out.

        It is normalised as the likelihood of the group's total, so that models which aggregate the
        rows differently can be compared.
        """
