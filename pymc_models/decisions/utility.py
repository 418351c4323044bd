"""The utility function: what an arm's parameter is worth, and which direction is better."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats, Ints
from checks.errors import InputError
from pymc_models.decisions.validators import validate_per_arm, validate_positive


@dataclass(frozen=True, eq=False)
class Utility:
    """An arm's payoff is `value * rate - cost`, and its utility is `sign * payoff`.

    `value` and `cost` are each a scalar, or a column of shape (arm_count, 1).
    """

    value: Any = 1.0
    cost: Any = 0.0
    sign: float = 1.0
    """-1 when a lower payoff is better."""
    is_monetary: bool = False
    volume: float | None = None
    """The number of trials that the choice will apply to."""

    @classmethod
    def from_options(
        cls,
        arm_count: int,
        value: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        volume: float | None = None,
        lower_is_better: bool = False,
    ) -> Self:
        """Validate the options of `decide`. With `lower_is_better`, `value` is an event's cost."""
        sign = -1.0 if lower_is_better else 1.0
        if volume is not None:
            volume = validate_positive("volume", volume)
        if value is None:
            if cost is not None:
                raise InputError(f"cost={cost} needs a value: give what one success earns.")
            return cls(sign=sign, volume=volume)
        values = validate_per_arm("value", value, arm_count)
        if (values <= 0).any():
            raise InputError(
                f"Every value must be above zero, not {values.min():g}. "
                "If a success loses money, give its size and set lower_is_better."
            )
        costs = validate_per_arm("cost", 0.0 if cost is None else cost, arm_count)
        return cls(sign * values[:, None], costs[:, None], is_monetary=True, volume=volume)

    @classmethod
    def from_treatment_cost(
        cls, arm_count: int, cost: float = 0.0, lower_is_better: bool = False
    ) -> Self:
        """Charge `cost`, in the outcome's unit, to every arm but the first, the control."""
        sign = -1.0 if lower_is_better else 1.0
        return cls(cost=sign * cost * (np.arange(arm_count) > 0)[:, None], sign=sign)

    @property
    def lower_is_better(self) -> bool:
        """Whether utility falls as an arm's parameter rises."""
        return bool(np.all(self.sign * self.value < 0))

    @property
    def is_identity(self) -> bool:
        """Whether every payoff equals its rate."""
        return not self.is_monetary and isinstance(self.cost, float) and not self.cost

    @property
    def is_uniform(self) -> bool:
        """Whether every arm has the same value and cost."""
        return not np.ptp(self.value) and not np.ptp(self.cost)

    def select_arms(self, indices: Ints) -> Self:
        value, cost = (each[indices] if np.ndim(each) else each for each in (self.value, self.cost))
        return replace(self, value=value, cost=cost)

    def compute_payoff(self, rate: Floats) -> Floats:
        """The payoff of each rate. The arms are on the first axis."""
        if self.is_identity:
            return rate
        return np.reshape(self.value * rate.reshape(len(rate), -1) - self.cost, rate.shape)

    def compute_gains(self, effects: Floats) -> Floats:
        """Each arm's utility less the control's, if all arms have the same `value`.

        `effects` are differences from the control, shape (segment_count, arm_count - 1, ...).
        The result has the control inserted at index 0 of axis 1, with a gain of zero.
        """
        payoff = self.compute_payoff(np.insert(effects, 0, 0.0, axis=1).swapaxes(0, 1))
        return np.asarray(self.sign * (payoff - payoff[0])).swapaxes(0, 1)
