"""True populations that no built-in model assumes, to show its coverage when it is wrong.

Spreads and shifts are in log odds for rates, on the log scale for events, and in units of five
median standard errors for estimates and measurements.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import format_list
from checks.errors import InputError
from pymc_models.distributions.links import Linear
from pymc_models.families.base import Family

_STANDARD_ERRORS_PER_UNIT = 5.0
_MAX_PARAMETER = 10.0
_SPEC = re.compile(r"\s*(?P<name>[a-z_ -]+?)\s*(?:\((?P<arguments>.*)\))?\s*")


@dataclass(frozen=True, kw_only=True)
class TruePopulation(ABC):
    """Normal effects of sd `spread` about `centre`, and a departure from them."""

    name: ClassVar[str]
    unusual_groups: ClassVar[str]
    """The groups that the departure affects most, as a noun phrase."""

    centre: float | None = None
    spread: float = 0.1

    @abstractmethod
    def draw_effects(self, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Each group's link-scale effect, and the indices of any that were made unusual."""

    def select_unusual_groups(self, shifted_indices: Ints, totals: Family) -> Ints:
        """The unusual groups, given those of `draw_effects` and the simulated `totals`."""
        return shifted_indices

    def resolve_centre(
        self, groups: Family, has_outcomes: bool, plausible: Sequence[float] | None
    ) -> Self:
        """With a centre: the given one, or that of the outcomes, the range or the default prior."""
        minimum, maximum = groups.conjugate.support
        if self.centre is not None:
            if not minimum < self.centre < maximum:
                raise InputError(
                    f"The truth's centre must lie between {minimum:g} and {maximum:g}, not "
                    f"{self.centre:g}."
                )
            return self
        if has_outcomes:
            centre = groups.aggregate_all().update(groups.defaults(None).flat).mean[0]
        else:
            centre = np.mean(plausible) if plausible else groups.defaults(None).centre.ppf(0.5)
        return replace(self, centre=float(centre))

    def draw_values(self, groups: Family, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Each group's true value, and the indices of any that were made unusual."""
        link, has_data = groups.conjugate.link, groups.size > 0
        sizes = np.where(has_data, groups.size, np.median(groups.size[has_data]))
        effects, unusual = self.draw_effects(sizes, rng)
        if isinstance(link, Linear):
            effects = effects * _STANDARD_ERRORS_PER_UNIT * np.median(sizes**-0.5)
        return link.apply_inverse_link(link.apply_link(self.centre) + effects), unusual

    def __str__(self) -> str:
        values = ", ".join(f"{key}={value:.4g}" for key, value in vars(self).items())
        return f"{self.name}({values})"


@dataclass(frozen=True, kw_only=True)
class Outliers(TruePopulation):
    """A `share` of the groups, and at least one, lie `shift` from the centre."""

    name = "outliers"
    unusual_groups = "the outliers"

    shift: float = 1.2
    share: float = 0.02

    def draw_effects(self, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        effects = rng.normal(0, self.spread, len(sizes))
        unusual = rng.permutation(len(sizes))[: max(round(self.share * len(sizes)), 1)]
        effects[unusual] += self.shift
        return effects, unusual


@dataclass(frozen=True, kw_only=True)
class Clusters(Outliers):
    name = "clusters"
    unusual_groups = "the shifted cluster"

    shift: float = 0.7
    share: float = 0.3


@dataclass(frozen=True, kw_only=True)
class HeavyTails(TruePopulation):
    """The effects are `spread` times a Student t with 3 degrees of freedom."""

    name = "heavy-tails"
    unusual_groups = "the group with the most extreme data"

    spread: float = 0.15

    def draw_effects(self, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        return self.spread * rng.standard_t(3, len(sizes)), np.empty(0, np.int64)

    def select_unusual_groups(self, shifted_indices: Ints, totals: Family) -> Ints:
        # Chosen by its true value, it would be covered half the time even under the true prior.
        observed = np.nan_to_num(totals.observed)
        deviations = observed - np.average(observed, weights=totals.size)
        return np.argmax(deviations**2 * totals.size, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class SizeTrend(TruePopulation):
    """The effects change by `slope` per unit of log size."""

    name = "size-trend"
    unusual_groups = "the smallest quarter"

    spread: float = 0.15
    slope: float = -0.35

    def draw_effects(self, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        log_sizes = np.log(sizes)
        effects = rng.normal(self.slope * (log_sizes - log_sizes.mean()), self.spread)
        return effects, np.argsort(sizes, kind="stable")[: max(len(sizes) // 4, 1)]


POPULATIONS = {kind.name: kind for kind in (Outliers, HeavyTails, Clusters, SizeTrend)}


def parse_population(text: object) -> TruePopulation | None:
    """The population that `text` names, as in `outliers(centre=0.05)`; None if it names none."""
    match = _SPEC.fullmatch(text.lower()) if isinstance(text, str) else None
    if not (match and (kind := POPULATIONS.get(re.sub("[_ ]", "-", match["name"])))):
        return None
    names, values = [field.name for field in fields(kind)], {}
    for argument in filter(str.strip, (match["arguments"] or "").split(",")):
        name, _, value = map(str.strip, argument.replace("center", "centre").partition("="))
        if name not in names or not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?", value):
            raise InputError(
                f"The truth {kind.name} takes {format_list(names)} as name=number, not "
                f"{argument.strip()[:80]!r}."
            )
        values[name] = _validate_parameter(name, float(value))
    return kind(**values)


def _validate_parameter(name: str, value: float) -> float:
    limits = {"centre": (-np.inf, np.inf), "spread": (0, _MAX_PARAMETER), "share": (0, 1)}
    minimum, maximum = limits.get(name, (-_MAX_PARAMETER, _MAX_PARAMETER))
    if not minimum <= value <= maximum:
        raise InputError(f"The truth's {name} must be from {minimum} to {maximum}, not {value:g}.")
    return value
