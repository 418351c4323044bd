"""The rule that compares a predictive distribution with a plausible and a possible range."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from checks.gate.distributions import (
    EmpiricalDistribution,
    PredictiveDistribution,
    compute_mass,
    compute_wilson_bound,
)
from checks.gate.policy import Policy

type Grade = Literal["pass", "warn", "reject"]
type Bounds = tuple[float, float]
type FaultKind = Literal[
    "impossible",
    "out of scale",
    "wrong",
    "explosive",
    "too wide",
    "outlying",
    "off-centre",
    "vague",
    "too sure",
    "borderline",
    "wrong level",
    "too little spread",
    "too much spread",
]

GRADES: tuple[Grade, ...] = ("pass", "warn", "reject")
UNBOUNDED: Bounds = (-math.inf, math.inf)
TAIL = 0.055
"""The probability of each tail outside the 89% interval."""

_QUANTILE_LEVELS = (TAIL, 0.25, 0.5, 0.75, 1 - TAIL)
_INTERPOLATION_STEPS = np.linspace(0, 1, 8, endpoint=False)


class Fault(NamedTuple):
    """One criterion that a prior fails."""

    kind: FaultKind
    grade: Grade
    factor: float | None = None
    """The policy's multiple of the range that was exceeded, for faults of scale."""
    direction: Literal["high", "low"] | None = None
    """The side of the history on which the prior lies, for faults of level."""
    mass: float | None = None
    """The mass beyond `factor`, for outlying mass."""


class PredictiveSummary(NamedTuple):
    """The statistics that the rule reads. Those that cannot affect the grade keep their default."""

    lower: float
    median: float
    upper: float
    inside: float
    """The mass in the plausible range."""
    impossible: float
    """The mass outside the possible range, including NaN and overflow."""
    outlying_masses: tuple[float, float] = (0.0, 0.0)
    """The finite mass over `Policy.far`, and over its square, widths outside the range."""
    is_proportion: bool = False
    """Whether the quantity is known to be bounded, so that its width cannot be a fault."""
    widened_mass: float = 1.0
    """The mass in the plausible range after it is widened to `Policy.window`."""
    max_window_mass: float = 1.0
    """The largest mass in any window of that width."""
    far_mass: float = 0.0
    """The mass more than `Policy.far` times above or below the range."""
    iqr: float = math.inf

    def shift_by_error(
        self, draws: EmpiricalDistribution, z: float, plausible: Bounds
    ) -> "PredictiveSummary":
        """This summary of `draws`, shifted by `z` standard errors in the prior's favour."""
        up = partial(compute_wilson_bound, len(draws), z)
        down = partial(compute_wilson_bound, len(draws), -z)
        # An interval wider than the range can fail only for its tails, a narrower one as too sure.
        is_wide = self.upper - self.lower > plausible[1] - plausible[0]
        shift_lower, shift_upper = (up, down) if is_wide else (down, up)
        levels = [shift_lower(TAIL), down(0.25), up(0.75), shift_upper(1 - TAIL)]
        lower, first, third, upper = draws.list_quantiles(levels)
        return PredictiveSummary(
            lower,
            self.median,
            upper,
            inside=up(self.inside),
            impossible=down(self.impossible),
            outlying_masses=(down(self.outlying_masses[0]), down(self.outlying_masses[1])),
            is_proportion=self.is_proportion,
            widened_mass=up(self.widened_mass),
            max_window_mass=down(self.max_window_mass),
            far_mass=down(self.far_mass),
            iqr=third - first,
        )


def validate_bounds(bounds: Sequence[float], name: str) -> Bounds:
    """`bounds` as an increasing pair of floats. `name` identifies the range in errors."""
    try:
        lower, upper = (float(bound) for bound in np.asarray(bounds, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"The {name} range is {bounds!r}. Give two numbers: low, high.") from None
    if not lower < upper:
        raise InputError(
            f"The {name} range runs from {lower:g} to {upper:g}. "
            "Give two different numbers, the lower first."
        )
    return lower, upper


def get_worst_grade(grades: Iterable[Grade]) -> Grade:
    """The most severe of `grades`, or 'pass' if there are none."""
    return max(grades, key=GRADES.index, default="pass")


def summarize_prediction(
    predicted: PredictiveDistribution, plausible: Bounds, possible: Bounds, policy: Policy
) -> PredictiveSummary:
    """Quantiles of `predicted`, and its mass relative to the two ranges."""
    if isinstance(predicted, EmpiricalDistribution):
        quantiles = predicted.list_quantiles(_QUANTILE_LEVELS)
    else:
        quantiles = np.asarray(predicted.ppf(np.array(_QUANTILE_LEVELS)), dtype=float).tolist()
    lower, first, median, third, upper = quantiles
    low, high = plausible
    cdf = np.asarray(predicted.cdf(_build_cdf_points(plausible, possible, policy.far))).tolist()
    inside, allowed, finite, within_near, within_far = (
        max(end - start, 0.0) for start, end in zip(cdf[::2], cdf[1::2], strict=True)
    )
    inside = min(inside, allowed)  # `plausible` is unbounded if only `possible` was given
    outlying = (finite - within_near, finite - within_far) if low < high else (0.0, 0.0)
    is_proportion = outlying[0] > 0 and _is_proportion(predicted)
    summary = PredictiveSummary(
        lower,
        median,
        upper,
        inside,
        1 - allowed,
        outlying,
        is_proportion,
        inside,
        iqr=third - first,
    )
    if inside >= max(policy.inside, 1 - policy.far_mass) or not math.isfinite(high - low):
        return summary

    # A vague prior has little mass in any window, so the range is compared with the best window.
    summary = summary._replace(far_mass=_compute_far_mass(predicted, plausible, policy))
    if not np.isfinite(quantiles).all():
        return summary
    width = max(high - low, policy.window * (third - first))
    centres = np.append((low + high) / 2, quantiles)
    widened, *windows = compute_mass(predicted, centres - width / 2, centres + width / 2).tolist()
    widened = max(widened, inside)
    if widened < 4 * policy.wrong * max(windows):  # near rejection, so refine the search
        starts = _interpolate_quantiles(np.append(predicted.ppf(np.array([0.001])), quantiles))
        windows += compute_mass(predicted, starts, starts + width).tolist()
    return summary._replace(widened_mass=widened, max_window_mass=max(widened, *windows))


def find_faults(summary: PredictiveSummary, plausible: Bounds, policy: Policy) -> list[Fault]:
    """The criteria that `summary` fails, rejections first."""
    faults = []
    if summary.impossible > policy.impossible_warn:
        grade: Grade = "reject" if summary.impossible > policy.impossible else "warn"
        faults.append(Fault("impossible", grade))
    if plausible == UNBOUNDED:
        return faults

    width, interval_width = plausible[1] - plausible[0], summary.upper - summary.lower
    tail_ratio = interval_width / (max(width, summary.iqr) or math.inf)
    # Mass concentrated on both sides of the range, as from a saturated link, halves any window.
    surrounds_range = summary.lower < plausible[0] and plausible[1] < summary.upper
    avoids_range = surrounds_range and summary.max_window_mass > policy.off_centre
    if summary.far_mass > policy.far_mass:
        faults.append(Fault("out of scale", "reject", factor=policy.far))
    elif summary.widened_mass < policy.wrong * (1 if avoids_range else summary.max_window_mass):
        faults.append(Fault("wrong", "reject"))
    elif policy.far**2 < tail_ratio < math.inf:
        faults.append(Fault("explosive", "reject"))
    elif 0 < policy.far**2 * width < interval_width < math.inf and not summary.is_proportion:
        faults.append(Fault("too wide", "reject", factor=policy.far**2))
    elif policy.far < tail_ratio < math.inf:
        faults.append(Fault("explosive", "warn"))
    elif summary.inside >= policy.inside and (outlying := _find_outlying_mass(summary, policy)):
        faults.append(outlying)
    elif summary.inside < policy.inside:
        is_off_centre = summary.widened_mass < policy.off_centre * summary.max_window_mass
        faults.append(Fault("off-centre" if is_off_centre else "vague", "warn"))
    elif interval_width < policy.too_sure * width < math.inf:
        faults.append(Fault("too sure", "warn"))
    return sorted(faults, key=lambda fault: fault.grade != "reject")


@lru_cache(maxsize=64)  # every element of a vector has the same ranges
def _build_cdf_points(plausible: Bounds, possible: Bounds, far: float) -> Floats:
    """The ends of the two ranges, of all finite values, and of `plausible` widened twice."""
    low, high = plausible
    widened = [(low - k * (high - low), high + k * (high - low)) for k in (far, far * far)]
    points = np.array([plausible, possible, UNBOUNDED, *widened], dtype=float)
    points[:, 0] = np.nextafter(points[:, 0], -np.inf)
    return points.ravel()


def _find_outlying_mass(summary: PredictiveSummary, policy: Policy) -> Fault | None:
    """The fault of a minority of mass far outside the range, which no central interval shows."""
    near, far = summary.outlying_masses
    if summary.is_proportion or (near <= policy.impossible and far <= policy.impossible_warn):
        return None
    factor, mass = (policy.far**2, far) if far > policy.impossible_warn else (policy.far, near)
    return Fault("outlying", "warn", factor=factor, mass=mass)


def _is_proportion(predicted: PredictiveDistribution) -> bool:
    """Whether the support is within [0, 1], or the quantity counts successes in fixed trials."""
    if isinstance(predicted, EmpiricalDistribution) and predicted.is_success_count:
        return True
    minimum, maximum = predicted.ppf(np.array([0.0, 1.0]))
    return bool(minimum >= 0 and maximum <= 1)


def _interpolate_quantiles(quantiles: Floats) -> Floats:
    """Evenly spaced points between consecutive `quantiles`, without further `ppf` calls."""
    points = quantiles[:-1, None] + np.diff(quantiles)[:, None] * _INTERPOLATION_STEPS
    return np.append(points, quantiles[-1])


def _compute_far_mass(
    predicted: PredictiveDistribution, plausible: Bounds, policy: Policy
) -> float:
    """Mass more than `policy.far` times from the range, for a positive non-proportion; else 0.

    Windows cannot detect this: under LogNormal(20, 10) the widened range is the best window.
    """
    low, high = plausible
    if isinstance(predicted, EmpiricalDistribution) and predicted.is_success_count:
        return 0.0
    # A count of 0 is adjacent to 1, not orders of magnitude below it.
    is_count = isinstance(predicted, EmpiricalDistribution) and predicted.is_integer
    floor = 0 if is_count and low <= policy.far else low / policy.far
    finite, near = compute_mass(predicted, [-math.inf, floor], [math.inf, high * policy.far])
    far_mass = float(finite - near)
    if far_mass < policy.far_mass / 2 or high <= 0:
        return 0.0
    minimum, maximum = predicted.ppf(np.array([0.0, 1.0]))
    return far_mass if minimum >= 0 and maximum > 1 else 0.0
