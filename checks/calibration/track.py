"""The empirical coverage of past intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import format_count, format_percent
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARM = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class TrackRecord(Result):
    """Coverage of past intervals. Each array has one entry per nominal level."""

    title: ClassVar[str] = "Track record"
    rows_key: ClassVar[str] = "coverage"

    nominal: Floats
    intervals: Ints
    below: Ints
    """The number of values below their interval."""
    above: Ints
    pending: int
    """The number of intervals whose value is not yet known."""
    notes: Sequence[str] = ()

    @property
    def covered(self) -> Ints:
        """The number of values inside their interval."""
        return self.intervals - self.below - self.above

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Clopper-Pearson bounds on the coverage, simultaneous over the levels."""
        tail = FALSE_ALARM / (2 * len(self.nominal))
        covered, missed = self.covered, self.below + self.above
        lower = np.where(covered > 0, special.betaincinv(covered, missed + 1, tail), 0)
        upper = np.where(missed > 0, special.betaincinv(covered + 1, missed, 1 - tail), 1)
        return lower, upper

    @property
    def is_asymmetric(self) -> Bools:
        """Whether a sign test finds more misses on one side than on the other."""
        smaller_count = np.minimum(self.below, self.above)
        p_value = 2 * special.bdtr(smaller_count, self.below + self.above, 0.5)
        return np.asarray(p_value < FALSE_ALARM)

    @property
    def is_consistent(self) -> Bools:
        """Whether each nominal level is within `bounds`."""
        lower, upper = self.bounds
        return np.asarray((lower <= self.nominal) & (self.nominal <= upper))

    @property
    def readings(self) -> list[str]:
        """For each level: 'consistent', 'too narrow', 'too wide', 'biased up' or 'biased down'."""
        conditions = {
            "consistent": self.is_consistent,
            "too wide": self.nominal < self.bounds[0],
            "too narrow": ~self.is_asymmetric,
            "biased up": self.below > self.above,
        }
        readings = np.select(list(conditions.values()), list(conditions), "biased down")
        return list(map(str, readings))

    @property
    def passed(self) -> bool:
        return bool(self.is_consistent.all())

    def findings(self) -> list[Finding]:
        return [
            Finding(
                f"Track record at {format_percent(level)}",
                "pass" if self.is_consistent[index] else "fail",
                self._describe_level(index),
            )
            for index, level in enumerate(self.nominal)
        ]

    def _describe_level(self, index: int) -> str:
        lower, upper = (bound[index] for bound in self.bounds)
        text = (
            f"Of {format_count(self.intervals[index], 'interval')} at "
            f"{format_percent(self.nominal[index])}, {self.covered[index]:,} held the value later "
            f"seen; {self.below[index]:,} fell below and {self.above[index]:,} above. That puts "
            f"their long-run coverage from {np.floor(100 * lower):.0f} to "
            f"{np.ceil(100 * upper):.0f} percent, "
        )
        if not self.is_consistent[index]:
            return f"{text}so they are {self.readings[index]}."
        # Only equal-tailed intervals must miss symmetrically, so asymmetry alone is no failure.
        asymmetry = (
            " But the misses lean to one side: if the intervals are equal-tailed, they are biased."
        )
        return f"{text}which fits the claim.{asymmetry if self.is_asymmetric[index] else ''}"

    @property
    def text(self) -> str:
        sentences = [finding.detail for finding in self.findings()]
        sentences.append(
            f"This is with {format_percent(1 - FALSE_ALARM)} confidence, if the misses are "
            "independent."
        )
        if self.pending:
            sentences.append(
                f"Left out, with no value yet: {format_count(self.pending, 'interval')}."
            )
        return " ".join([*sentences, *self.notes])

    def columns(self) -> Mapping[str, Column]:
        lower, upper = self.bounds
        return {
            "nominal": self.nominal,
            "intervals": self.intervals,
            "actual": self.covered / self.intervals,
            "lower": lower,
            "upper": upper,
            "below": self.below,
            "above": self.above,
            "reading": self.readings,
        }

    def details(self) -> Mapping[str, object]:
        return {"verdict": "pass" if self.passed else "fail", "pending": self.pending}

    def plot(self) -> "Figure":
        """Empirical against nominal coverage."""
        from checks.calibration.plots import plot_track_record

        return plot_track_record(self.nominal, self.covered / self.intervals, *self.bounds)

    def charts(self) -> Sequence[Chart]:
        return [Chart("Coverage achieved", self.findings()[0].detail, self.plot)]


def track_record(
    lower: ArrayLike, upper: ArrayLike, actual: ArrayLike, *, prob: ArrayLike = 0.89
) -> TrackRecord:
    """Measure the coverage of past intervals from the values observed later.

    Args:
        lower: The lower bound of each interval. Bounds are inclusive.
        upper: The upper bound of each interval.
        actual: The value observed later, or NaN where it is not yet known.
        prob: The nominal probability of the intervals: one for all, or one for each.
    """
    try:
        lower, upper, actual, prob = (np.asarray(v, float) for v in (lower, upper, actual, prob))
    except (TypeError, ValueError) as error:
        raise InputError(f"lower, upper, actual and prob must be numbers: {error}.") from error
    if not (lower.shape == upper.shape == actual.shape and prob.shape in ((), lower.shape)):
        raise InputError(
            f"lower, upper and actual must have the same shape, not {lower.shape}, {upper.shape} "
            f"and {actual.shape}; prob must have that shape too, or be a scalar."
        )
    if (is_invalid := ~(lower <= upper)).any():
        raise InputError(
            f"The interval at index {is_invalid.argmax()} has lower > upper, or a missing bound."
        )
    if not ((prob > 0) & (prob < 1)).all():
        raise InputError("prob must be between 0 and 1: pass 89 percent as 0.89.")
    known = ~np.isnan(actual)
    if not known.any():
        raise InputError("Every value of actual is missing, so there is nothing to score.")
    nominal, level_index = np.unique(np.broadcast_to(prob, lower.shape)[known], return_inverse=True)
    intervals, below, above = (
        np.bincount(level_index[mask[known]], minlength=len(nominal))
        for mask in (known, actual < lower, actual > upper)
    )
    return TrackRecord(nominal, intervals, below, above, pending=int((~known).sum()))
