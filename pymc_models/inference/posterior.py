"""What every solver returns, and the posteriors that are represented by draws."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import INTERVAL_NAMES
from checks.display.result import Finding
from checks.errors import InputError
from pymc_models.distributions.links import Values
from pymc_models.models.base import Draws

if TYPE_CHECKING:
    from checks.sampling.nuts import Samples
    from checks.sbc.study import FailureKind

type IntervalKind = Literal["eti", "hdi"]


class Posterior(ABC):
    """The posterior of each group's quantity. Arrays have the groups on their last axis."""

    @property
    @abstractmethod
    def mean(self) -> Floats: ...

    @property
    @abstractmethod
    def data_weight(self) -> Floats:
        """The share of each estimate that comes from the group's own data."""

    @abstractmethod
    def quantiles(self, levels: Values) -> Floats:
        """Shape (level_count, group_count)."""

    @abstractmethod
    def cdf(self, value: Values) -> Floats:
        """The probability of being at most `value`, which is one number or one a group."""

    @abstractmethod
    def compute_hdi(self, prob: float) -> Floats:
        """The lower and upper bounds of the shortest interval that holds `prob`."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Joint draws, on the first axis."""

    def draw_groups(self, count: int, rng: np.random.Generator) -> Draws:
        """As `draw`, but perhaps only the groups' own values, which can be much quicker."""
        return self.draw(count, rng)

    @abstractmethod
    def take(self, groups: Ints) -> "Posterior":
        """The marginal posteriors of these groups."""

    @abstractmethod
    def new_group(self) -> "Posterior | None":
        """The posterior predictive of a group with no data, if the model has a population."""

    def findings(self) -> Sequence[Finding]:
        """The solver's checks on its own accuracy."""
        return ()

    @property
    def is_closed_form(self) -> bool:
        """Whether `cdf` is exact and cheaper than drawing."""
        return False

    @property
    def draw_limit(self) -> int | None:
        """How many distinct values `draw` can return; None if there is no limit."""
        return None

    @property
    def samples(self) -> "Samples | None":
        """The Markov chains behind the posterior, if there are any."""
        return None

    @property
    def failure(self) -> "FailureKind | None":
        """In a simulation, the sampler's fault. A reported fit raises instead."""
        return None

    def draw_distinct(self, count: int, rng: np.random.Generator) -> Draws:
        """Up to `count` draws, none repeated: repeats would overstate the precision."""
        return self.draw(min(count, self.draw_limit or count), rng)

    def interval(self, prob: float = 0.89, kind: IntervalKind = "eti") -> Floats:
        """The lower and upper bounds of each group's credible interval."""
        validate_interval(prob, kind)
        if kind == "hdi":
            return self.compute_hdi(prob)
        return self.quantiles([(1 - prob) / 2, (1 + prob) / 2])


def validate_interval(prob: float, kind: str = "eti") -> None:
    if not 0 < prob < 1:
        raise InputError(f"prob must lie between 0 and 1, such as 0.89, not {prob}.")
    if kind not in INTERVAL_NAMES:
        raise InputError.unknown("interval", kind, INTERVAL_NAMES)


class DrawsPosterior(Posterior):
    """A posterior whose summaries are those of stored draws."""

    quantity: str
    """The variable that has a column a group."""

    @property
    @abstractmethod
    def draws(self) -> Draws:
        """Every variable's draws, on the first axis."""

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.draws[self.quantity].mean(axis=0))

    @property
    def draw_limit(self) -> int | None:
        return len(self.draws[self.quantity])

    def quantiles(self, levels: Values) -> Floats:
        return np.asarray(np.quantile(self.draws[self.quantity], np.ravel(levels), axis=0))

    def cdf(self, value: Values) -> Floats:
        return np.asarray((self.draws[self.quantity] <= value).mean(axis=0))

    def compute_hdi(self, prob: float) -> Floats:
        ordered = np.sort(self.draws[self.quantity], axis=0)
        inside_count = max(int(prob * len(ordered)), 1)
        start = np.argmin(ordered[inside_count:] - ordered[:-inside_count], axis=0)
        return np.take_along_axis(ordered, np.array([start, start + inside_count]), axis=0)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        available = len(self.draws[self.quantity])
        index = rng.choice(available, count, replace=count > available)
        return {name: values[index] for name, values in self.draws.items()}

    def take(self, groups: Ints) -> Posterior:
        return IndependentDraws(
            {self.quantity: self.draws[self.quantity][:, groups]}, self.quantity
        )


@dataclass(frozen=True, eq=False)
class IndependentDraws(DrawsPosterior):
    """Draws that need no convergence diagnostics."""

    values: Draws
    quantity: str
    weights: Floats | None = None
    unseen_group: Posterior | None = None
    sampler_failure: "FailureKind | None" = None

    @property
    def draws(self) -> Draws:
        return self.values

    @property
    def data_weight(self) -> Floats:
        return np.full(len(self.mean), np.nan) if self.weights is None else self.weights

    @property
    def failure(self) -> "FailureKind | None":
        return self.sampler_failure

    def new_group(self) -> Posterior | None:
        return self.unseen_group


@dataclass(frozen=True, eq=False)
class NutsPosterior(DrawsPosterior):
    """Markov chains that passed their convergence checks."""

    chains: "Samples"
    quantity: str
    weights: Floats
    unseen_group: Posterior | None = None

    @cached_property
    def draws(self) -> Draws:
        return {name: d.reshape(-1, *d.shape[2:]) for name, d in self.chains.draws.items()}

    @property
    def samples(self) -> "Samples":
        return self.chains

    @property
    def data_weight(self) -> Floats:
        return self.weights

    def new_group(self) -> Posterior | None:
        return self.unseen_group

    def findings(self) -> Sequence[Finding]:
        return self.chains.convergence.findings()
