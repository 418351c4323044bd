"""Expected ranges for a variable, or for a statistic of it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from checks.gate.rule import Bounds
from checks.gate.verdict import validate_ranges

type Statistic = str | Callable[[Floats], float]

STATISTICS: dict[str, Callable[..., Floats]] = {
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "sd": np.std,
    "range": np.ptp,
    "zeros": lambda values, axis: np.mean(values == 0, axis=axis),
}


@dataclass(frozen=True)
class Expect:
    """A plausible range for a variable, the limits of what is possible, or both.

    `var` is a variable's name, a formula of several such as 'home - away', or a PyTensor
    expression of the model's variables.

    With `stat` they apply to one number for each simulated data set: its 'mean', 'median', 'min',
    'max', 'sd', 'range' or share of 'zeros', or any function of it. Without, to every element.
    """

    var: Any
    plausible: Sequence[float] | None = None
    _: KW_ONLY
    possible: Sequence[float] | None = None
    stat: Statistic | None = None

    def __post_init__(self) -> None:
        validate_expression(self.var)
        validate_ranges(self.plausible, self.possible)
        if self.stat is not None:
            validate_statistic(self.stat)

    @cached_property
    def ranges(self) -> tuple[Bounds, Bounds]:
        """The plausible range and the possible one."""
        return validate_ranges(self.plausible, self.possible)

    def of(self, draws: Floats) -> Floats:
        """The judged quantities, shape (draw_count, quantity_count), from `draws` of `var`."""
        if self.stat is None:
            return draws.reshape(len(draws), -1)
        return compute_statistic(self.stat, draws)[:, None]


def validate_expression(var: Any) -> Any:
    """`var`, which must be a string or a PyTensor variable."""
    if not isinstance(var, str) and not hasattr(var, "owner"):
        raise InputError(
            f"var={var!r:.60} is not a string or a PyTensor expression. "
            "For several variables, give an Expect each."
        )
    return var


def validate_statistic(stat: Statistic) -> str:
    """The name of `stat`, which must be callable or a key of `STATISTICS`."""
    if callable(stat):
        return getattr(stat, "__name__", "statistic").replace("<lambda>", "statistic")
    if stat not in STATISTICS:
        raise InputError.unknown("statistic", stat, STATISTICS)
    return stat


def compute_statistic(stat: Statistic, draws: Floats) -> Floats:
    """`stat` of each draw, shape (draw_count,). NaN for a draw that holds NaN or infinity."""
    flat = draws.reshape(len(draws), -1)
    is_finite = np.isfinite(flat).all(axis=1)
    values = np.full(len(draws), np.nan)
    with np.errstate(all="ignore"):
        if not callable(stat):
            values[is_finite] = STATISTICS[stat](
                flat if is_finite.all() else flat[is_finite], axis=1
            )
        elif is_finite.any():
            results = np.array([stat(draw) for draw in draws[is_finite]], dtype=float)
            if results.ndim > 1:
                raise InputError(
                    f"stat returned shape {results.shape[1:]}. "
                    "It must reduce one simulated data set to a scalar."
                )
            values[is_finite] = results
    return values
