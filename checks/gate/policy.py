"""The thresholds of the gate."""

from dataclasses import dataclass, field, fields
from typing import Any

from checks.errors import InputError


def _define_threshold(default: float, description: str, maximum: float = 1) -> Any:
    return field(default=default, metadata={"description": description, "maximum": maximum})


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The gate's thresholds. Print it to see what each means; pass `policy=` to change them."""

    inside: float = _define_threshold(0.5, "warn if less of the mass than this is in range")
    window: float = _define_threshold(
        0.1, "widen the range to this share of the interquartile range"
    )
    wrong: float = _define_threshold(
        0.05, "reject if it holds under this share of what the best window does"
    )
    off_centre: float = _define_threshold(
        0.4, "under this share, call the prior off-centre and not vague"
    )
    off_centre_mass: float = _define_threshold(
        0.1, "built-in priors: reject if off-centre with the range in a tail this small"
    )
    too_sure: float = _define_threshold(
        0.1, "warn if the 89% interval is under this share of the range"
    )
    far_too_sure: float = _define_threshold(
        0.025, "built-in priors: reject if the 89% interval is under this share of the range"
    )
    far: float = _define_threshold(
        100, "a value or a tail is far out at this many times the range", 1e300
    )
    far_mass: float = _define_threshold(0.5, "reject if more of the mass than this is far out")
    impossible_warn: float = _define_threshold(
        0.01, "warn if more than this is impossible or overflows"
    )
    impossible: float = _define_threshold(
        0.05, "reject if more than this is impossible or overflows"
    )
    false_alarms: float = _define_threshold(
        0.05, "how often a test against data may fail a true prior"
    )
    errors: float = _define_threshold(
        4, "simulate until this many standard errors from any threshold", 10
    )
    most_draws: int = _define_threshold(256_000, "past this many draws, warn 'borderline'", 1e8)

    def __post_init__(self) -> None:
        for threshold in fields(self):
            value, maximum = getattr(self, threshold.name), threshold.metadata["maximum"]
            if not 0 < value < maximum:
                raise InputError(
                    f"Policy has {threshold.name}={value}. Give a value between 0 and {maximum:g}."
                )

    def __str__(self) -> str:
        return "\n".join(
            f"{item.name:<16}{getattr(self, item.name):>8,g}  {item.metadata['description']}"
            for item in fields(self)
        )


POLICY = Policy()
