"""A calibration: a remap of a method's probabilities, and the simulations behind it."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Bools, Floats
from checks.calibration.knots import Knots, interpolate_knots, is_increasing
from checks.display.formatting import format_count, format_list, format_number, format_percent
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from checks.sbc.uniformity_tests import DEFAULT_LEVEL
from checks.storage import PathLike, Record, load, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Setting(NamedTuple):
    """The method and design that produced a posterior."""

    model: str
    design: Mapping[str, float]
    """Measures of the data's size, such as {"groups": 12, "total trials": 2443}."""


# The class and field names of the next three types are hashed by SBC stores, and the field names
# are keys of the calibration file.
@dataclass(frozen=True)
class Coverage:
    """Cross-validated coverage over a subset of the worlds, before and after the remap."""

    spread: tuple[float, float] | None
    """The minimum and maximum true spread in the subset. None for all worlds."""
    worlds: int
    nominal: float
    before: float
    after: float
    error: float
    """The standard error of `after`."""


@dataclass(frozen=True)
class Stratum:
    """The remap for units larger than those of the previous stratum, up to `largest`."""

    largest: float
    knots: Knots


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    """A map from a method's nominal probabilities to their frequencies in simulated worlds."""

    title: ClassVar[str] = "Calibration"
    rows_key: ClassVar[str] = "coverage"

    model: str
    designs: dict[str, tuple[float, float]]
    """The minimum and maximum of each measure of the design."""
    population: str
    """How the worlds were drawn, as a phrase after 'worlds': 'with rates from Beta(12, 88)'."""
    worlds: int
    knots: Knots
    coverage: tuple[Coverage, ...]
    by_size: tuple[Stratum, ...] = ()
    """One remap per stratum of unit size, in increasing order. Empty if there are no sizes."""

    def __post_init__(self) -> None:
        if not all(map(is_increasing, [self.knots, *(stratum.knots for stratum in self.by_size)])):
            raise InputError("knots must be two or more increasing pairs between 0 and 1")
        if not any(row.spread is None and row.nominal == DEFAULT_LEVEL for row in self.coverage):
            raise InputError(f"coverage must have a row for all worlds at {DEFAULT_LEVEL}")

    @property
    def reach(self) -> float:
        """The highest interval level that lies within the knots."""
        maps = [stratum.knots for stratum in self.by_size] or [self.knots]
        return round(1 - 2 * max(max(knots[0][1], 1 - knots[-1][1]) for knots in maps), 6)

    def actual(self, stated: ArrayLike, sizes: Floats | None = None) -> Floats:
        """The calibrated P(value < x), given the nominal one, for units of the given `sizes`."""
        if sizes is None:
            return interpolate_knots(self.knots, stated)
        masks, parts = zip(*self.strata(sizes), strict=True)
        return np.asarray(np.select(masks, [part.actual(stated) for part in parts]))

    def stated(self, actual: ArrayLike) -> Floats:
        """The nominal quantile level that gives the calibrated quantile at `actual`."""
        return interpolate_knots([pair[::-1] for pair in self.knots], actual)

    def strata(self, sizes: Floats) -> list[tuple[Bools, Self]]:
        """A mask of the units in each stratum of `sizes`, with the calibration of that stratum."""
        if not self.by_size:
            return [(np.ones(len(sizes), dtype=bool), self)]
        indices = np.searchsorted([stratum.largest for stratum in self.by_size[:-1]], sizes)
        return [
            (indices == index, replace(self, knots=self.by_size[index].knots, by_size=()))
            for index in np.unique(indices)
        ]

    def mismatch(self, setting: Setting) -> str | None:
        """The reason that this calibration does not apply to `setting`, or None if it does."""
        if setting.model != self.model:
            return f"it was made for {self.model}, not {setting.model}"
        if setting.design.keys() != self.designs.keys():
            return f"it was made on designs measured by {format_list(list(self.designs))}"
        outside = [
            f"{name} {_format_range(low, high)} (here {_format_range(setting.design[name])})"
            for name, (low, high) in self.designs.items()
            if not low <= setting.design[name] <= high
        ]
        return f"it was made on designs with {format_list(outside)}" if outside else None

    def require(self, setting: Setting) -> Self:
        """Return this calibration, or raise `InputError` if it does not apply to `setting`."""
        if reason := self.mismatch(setting):
            raise InputError(
                f"The calibration does not apply: {reason}. Make one for this model and design."
            )
        return self

    def save(self, path: PathLike) -> None:
        """Write the calibration as versioned JSON. Only a calibration file is overwritten."""
        require_replaceable(path)
        save(_CalibrationRecord(1, self), path)

    @staticmethod
    def load(source: "Calibration | PathLike") -> "Calibration":
        """Read a calibration that `save` wrote. A `Calibration` is returned unchanged."""
        return (
            source
            if isinstance(source, Calibration)
            else load(_CalibrationRecord, source).calibration
        )

    @property
    def disclosure(self) -> str:
        """The sentence that a result using this calibration must include."""
        return f"Intervals and probabilities are calibrated on {self._describe_evidence()}"

    @property
    def text(self) -> str:
        return f"This calibration of {self.model} was made on {self._describe_evidence()}"

    def _describe_evidence(self) -> str:
        rows = [row for row in self.coverage if row.nominal == DEFAULT_LEVEL]
        overall = next(row for row in rows if row.spread is None)
        designs = ", ".join(f"{name} {_format_range(*span)}" for name, span in self.designs.items())
        text = (
            f"{format_count(self.worlds, 'simulated world')} {self.population} ({designs}). "
            f"There, it takes the coverage of {format_percent(DEFAULT_LEVEL)} intervals from "
            f"{100 * overall.before:.0f} to {100 * overall.after:.0f} percent"
        )
        if by_spread := [100 * row.after for row in rows if row.spread]:
            text += f" ({min(by_spread):.0f} to {max(by_spread):.0f}, depending on the true spread)"
        return (
            f"{text}; it promises nothing in worlds unlike those, nor for intervals above "
            f"{format_percent(self.reach)}."
        )

    def columns(self) -> Mapping[str, Column]:
        spreads = [_format_range(*row.spread) if row.spread else "any" for row in self.coverage]
        names = ("nominal", "worlds", "before", "after", "error")
        return {"true_spread": spreads} | {
            name: [getattr(row, name) for row in self.coverage] for name in names
        }

    @property
    def label_columns(self) -> Sequence[str]:
        return ("true_spread", "nominal")

    def details(self) -> Mapping[str, object]:
        names = ("model", "designs", "population", "worlds", "reach")
        return {name: getattr(self, name) for name in names}

    def findings(self) -> Sequence[Finding]:
        return [Finding("Calibration", "pass", self.disclosure)]

    def plot(self) -> "Figure":
        """Coverage before and after, by nominal level and by true spread."""
        from checks.calibration.plots import plot_calibration

        return plot_calibration(self.coverage, DEFAULT_LEVEL)

    def charts(self) -> Sequence[Chart]:
        return [Chart("Coverage before and after", self.text, self.plot)]


class _CalibrationRecord(Record, frozen=True, tag="calibration"):
    version: Literal[1]
    calibration: Calibration


def require_replaceable(path: PathLike) -> None:
    """Raise `InputError` if `path` is a file other than a calibration, such as a saved prior."""
    if Path(path).expanduser().is_file():
        try:
            load(_CalibrationRecord, path)
        except InputError as error:
            raise InputError(
                f"{path} holds something other than a calibration. Save to another path."
            ) from error


def _format_range(*bounds: float) -> str:
    texts = [
        f"{bound:,.0f}" if math.isclose(bound, round(bound)) else format_number(bound)
        for bound in bounds
    ]
    return " to ".join(dict.fromkeys(texts))


class Calibratable(Protocol):
    """A result whose intervals and probabilities can be remapped."""

    @property
    def setting(self) -> Setting: ...

    def remapped(self, calibration: Calibration) -> Self: ...


def apply_calibration[T: Calibratable](result: T, calibration: Calibration | PathLike) -> T:
    """The same result with calibrated intervals and probabilities, and a paragraph that says so.

    A calibration made for another model or design is refused.
    """
    return result.remapped(Calibration.load(calibration).require(result.setting))


class UncalibratedWarning(UserWarning):
    """Intervals come from an approximate method, and no calibration was applied."""


def warn_uncalibrated(method: str, remedy: str) -> Finding:
    """Warn that `method` has no calibration, and return the finding for its result.

    Each distinct warning is shown once, unless the user's filters override that.
    """
    message = (
        f"Uncalibrated: {method} is approximate, so its intervals may hold the truth less often "
        f"than they claim. {remedy}"
    )
    warnings.warn(message, UncalibratedWarning, stacklevel=2)
    # Python resets its record of shown warnings whenever the filters change, as pandas does.
    warnings.filterwarnings("ignore", re.escape(message), UncalibratedWarning, append=True)
    return Finding("Calibration", "warn", message)
