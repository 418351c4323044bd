"""Posterior predictive checks of summary statistics, such as the fraction of zeros."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from checks.gate.expectations import Statistic, compute_statistic, validate_statistic

type StatisticSelection = Statistic | Sequence[Statistic] | Mapping[str, Statistic]


@dataclass(frozen=True, eq=False)
class StatisticCheck:
    """A statistic of the observed data, and its value in each replicate."""

    label: str
    """Such as 'sd(y)'."""
    observed: float
    replicated: Floats

    @property
    def p_value(self) -> float:
        """The two-sided posterior predictive p-value. Ties count in both tails."""
        is_tied = np.isclose(self.replicated, self.observed, rtol=1e-12, atol=0)
        tails = (self.replicated < self.observed, self.replicated > self.observed)
        tail_count = min(np.count_nonzero(tail | is_tied) for tail in tails)
        return float(min(2 * (tail_count + 1) / (len(self.replicated) + 1), 1))


def resolve_statistics(selection: StatisticSelection) -> dict[str, Statistic]:
    """The validated statistics, by name."""
    if isinstance(selection, Mapping):
        for statistic in selection.values():
            validate_statistic(statistic)
        return dict(selection)
    statistics = [selection] if isinstance(selection, str) or callable(selection) else selection
    named = {validate_statistic(statistic): statistic for statistic in statistics}
    if len(named) < len(set(statistics)):
        raise InputError("Two statistics have the same name. Pass a dict from name to function.")
    return named


def check_statistics(
    observed: Floats, replicates: Floats, statistics: Mapping[str, Statistic], variable: str = ""
) -> tuple[StatisticCheck, ...]:
    """Compute each statistic of `observed` and of each of `replicates`, (replicate, ...)."""
    checks = []
    for name, statistic in statistics.items():
        (value,) = compute_statistic(statistic, observed[None])
        replicated = compute_statistic(statistic, replicates)
        replicated = replicated[np.isfinite(replicated)]
        if not np.isfinite(value) or 2 * len(replicated) < len(replicates):
            raise InputError(
                f"The statistic {name!r} is not finite for the observed data, or for most "
                "replicates. Choose one that is defined for such data."
            )
        label = f"{name}({variable})" if variable else name
        checks.append(StatisticCheck(label, float(value), replicated))
    return tuple(checks)
