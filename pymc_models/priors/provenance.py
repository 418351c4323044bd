"""The origin of a prior as typed data. The gate reads this; `Prior.source` is only displayed."""

from typing import Literal, Self

import msgspec

type Origin = Literal["user", "default", "default_centre", "default_spread", "history", "archive"]
"""'default_centre' and 'default_spread' are pooled priors of which the user gave the other part."""
type ScaleSource = Literal["range", "history", "exposures", "standard_errors", "measurements"]

_SCALE_DESCRIPTIONS: dict[ScaleSource, str] = {
    "range": "the plausible range",
    "history": "the history",
    "exposures": "the exposures",
    "standard_errors": "the standard errors",
    "measurements": "these same measurements",
}


class DataTotals(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A data set aggregated to one group, which identifies it under any row order or grouping."""

    outcome: float
    design: float

    @classmethod
    def from_aggregate(cls, outcome: float, design: float, *, is_additive: bool) -> Self:
        """Round the totals, so that equality does not depend on the order of summation.

        A weighted mean and its standard error keep only the digits that format version 1 stored.
        """
        outcome_digits, design_digits = (10, 10) if is_additive else (6, 3)
        return cls(float(f"{outcome:.{outcome_digits}g}"), float(f"{design:.{design_digits}g}"))


class Provenance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Who chose a prior, and which data it has already used."""

    origin: Origin = "user"
    scaled_to: ScaleSource | None = None
    """What set the scale of the parts that were left to their defaults."""
    totals: DataTotals | None = None
    """The history, or the archive of lifts, that the prior was estimated from."""

    @property
    def has_default_centre(self) -> bool:
        """Whether nobody stated a belief about the groups' overall level."""
        return self.origin in ("default", "default_centre")


USER_GIVEN = Provenance()


def describe_default(scaled_to: ScaleSource | None) -> str:
    """The `source` text of a default prior."""
    return "the default" + (f", scaled to {_SCALE_DESCRIPTIONS[scaled_to]}" if scaled_to else "")
