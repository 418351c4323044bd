"""The tests of the data against the prior, and against the plausible range.

A group conflicts with the prior when no parameter value is probable under the prior and also fits
the group's data. The statistic is the minimum over that value of the sum of the two deviances.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats
from checks.display.formatting import escape_text
from checks.gate.policy import POLICY
from checks.gate.rule import TAIL, Bounds
from checks.gate.verdict import format_range
from pymc_models.distributions import Conjugate, Distribution, LogNormal
from pymc_models.distributions.links import Values
from pymc_models.families.base import Family
from pymc_models.families.normal import Estimates
from pymc_models.gate.assumptions import AssumptionTest
from pymc_models.priors.types import Complete, Fixed, Hierarchical, Pooled, Prior, Sceptical

_CHECK_NAME = "Prior against data"
_GRID_LEVELS = special.ndtr(np.linspace(-6, 6, 49))
_MAX_CANDIDATE_COUNT = 50
_RANGE_CHECK_NAME = "Data against range"
_RANGE_SIGNIFICANCE_LEVEL = 0.01


class PriorLocation(NamedTuple):
    """The prior on the groups' centre and, if they are pooled, an upper quantile of the spread."""

    centre: Distribution
    spread: float = 0.0


def check_prior_data_conflict(
    prior: Prior, data: Family, labels: Sequence[str] | None = None, control: int = 0
) -> AssumptionTest:
    """Test each group, and all of them together, against the prior."""
    prior = data.resolve_prior_defaults(prior)
    groups = np.flatnonzero(data.size > 0)
    if isinstance(prior, Sceptical):
        groups = groups[(groups != control) & (data.size[control] > 0)]
    location = _locate_prior(prior)
    if location is None or not len(groups):
        reason = "The prior was fitted to these data." if len(groups) else "There are no data."
        return AssumptionTest(_CHECK_NAME, False, None, reason)

    tested = data if len(groups) == len(data) else data.take(groups)
    # A default's scale is a unit and not a belief. The range that set it has its own test.
    is_scaled_to_history = prior.provenance.scaled_to == "history"
    tests_level = is_scaled_to_history or not prior.provenance.has_default_centre
    group_location = location
    if isinstance(prior, Sceptical):
        tested = _estimate_lifts(data, control).take(groups)
    elif isinstance(prior, Complete):  # also test each group against the shared value
        group_location = PriorLocation(tested.aggregate_all().update(location.centre).take(0))
    has_total = len(groups) > 1 and not isinstance(prior, Sceptical)
    worst_index, p_group, p_total = 0, 1.0, 1.0
    if tests_level or isinstance(prior, Complete):
        worst_index, p_group = _find_largest_conflict(group_location, tested)
    if tests_level and has_total:
        p_total = _find_largest_conflict(location, tested.aggregate_all())[1]
    p_value = min(1.0, (1 + has_total) * min(len(groups) * p_group, p_total))
    if p_value >= POLICY.false_alarms:
        detail = "The data do not conflict with the prior."
        return AssumptionTest(_CHECK_NAME, False, p_value, detail)

    group = int(groups[worst_index])
    name = f"group {group + 1}" if labels is None else escape_text(labels[group])
    if 2 * p_total < POLICY.false_alarms:
        observation = f"all groups together show {_describe_group(tested.aggregate_all(), 0)}"
        group_location = location
    elif isinstance(prior, Sceptical):
        observation = f"{name} shows a lift of {tested.describe(worst_index)}"
    else:
        observation = f"{name} shows {_describe_group(tested, worst_index)}"
    _, low, high = tested.format_values(*group_location.centre.ppf(np.array([0.5, TAIL, 1 - TAIL])))
    is_shared = group_location is not location
    expected = "a centre" if location.spread else "a shared value" if is_shared else "a value"
    contrast = f"it expects {expected} of {low} to {high}, but {observation}"
    if is_scaled_to_history and prior.provenance.has_default_centre and not is_shared:
        detail = (
            f"The data lie far from the history that scaled the default prior: {contrast}. "
            "Check that the two are in the same units."
        )
    else:
        detail = (
            f"The prior and the data conflict: {contrast}. The estimates are a compromise that "
            "neither supports, so check both before using them."
        )
    return AssumptionTest(_CHECK_NAME, True, p_value, detail)


def check_range_conflict(
    bounds: Bounds, data: Family, control: int | None = None
) -> AssumptionTest:
    """Test whether the groups' total, or most of the groups, lie outside the plausible range.

    With a `control`, `bounds` are those of the other arms' lifts, which have no total.
    """
    is_tested = data.size > 0
    if control is not None:
        is_tested &= (np.arange(len(data)) != control) & is_tested[control]
        data = _estimate_lifts(data, control)
    if not is_tested.any():
        return AssumptionTest(_RANGE_CHECK_NAME, False, None, "There are no data.")
    data = data.take(is_tested)
    total, p_values = data.aggregate_all(), _compute_outside_p_values(bounds, data)
    p_total = float(_compute_outside_p_values(bounds, total)[0]) if control is None else 1.0
    p_majority = float(np.partition(p_values, len(data) // 2)[len(data) // 2])
    p_value = min(p_total, p_majority)
    if p_value >= _RANGE_SIGNIFICANCE_LEVEL:
        detail = "The data agree with the plausible range."
        return AssumptionTest(_RANGE_CHECK_NAME, False, p_value, detail)

    if p_total < _RANGE_SIGNIFICANCE_LEVEL:
        observation = f"in all they show {_describe_group(total, 0)}"
    elif len(data) == 1:
        observation = f"the lift is {data.describe(0)}"
    else:
        count = np.count_nonzero(p_values < _RANGE_SIGNIFICANCE_LEVEL)
        noun = "groups" if control is None else "lifts"
        observation = f"{count:,} of {len(data):,} {noun} are beyond it by more than chance"
    is_percent = data.conjugate.support == (0, 1)
    limits = " to ".join(f"{100 * x:g}%" for x in bounds) if is_percent else format_range(bounds)
    detail = (
        f"The data lie outside the plausible range {limits}: {observation}. "
        "Check the range, the columns and their units."
    )
    return AssumptionTest(_RANGE_CHECK_NAME, True, p_value, detail)


def _compute_outside_p_values(bounds: Bounds, data: Family) -> Floats:
    """Each group's likelihood-ratio p-value against the nearest value within `bounds`."""
    observed, p_values = data.observed, np.ones(len(data))
    nearest = np.clip(observed, *bounds)
    if (is_outside := nearest != observed).any():
        deviance = _compute_data_deviance(
            data.take(is_outside), observed[is_outside], nearest[is_outside]
        )
        p_values[is_outside] = special.erfc(np.sqrt(deviance / 2))
    return p_values


def _describe_group(data: Family, group: int) -> str:
    has_rate = data.is_additive and not data.is_censored[group]
    rate = f" ({data.format_values(data.observed[group])[0]})" if has_rate else ""
    return data.describe(group) + rate


def _locate_prior(prior: Prior) -> PriorLocation | None:
    match prior:
        case Fixed(Conjugate() as distribution) | Complete(Conjugate() as distribution):
            return PriorLocation(distribution)
        case Sceptical():
            return PriorLocation(prior.lift)
        case Pooled():
            return PriorLocation(prior.outline[0], float(prior.outline[1].ppf(1 - TAIL)))
        case Hierarchical():  # the centre's marginal has no closed form, so match it to draws
            centres, spreads = prior.draw(np.random.default_rng(0), 2000)
            low, high = np.log(np.quantile(centres, [TAIL, 1 - TAIL]))
            centre = LogNormal((low + high) / 2, (high - low) / (2 * special.ndtri(1 - TAIL)))
            return PriorLocation(centre, float(np.quantile(spreads, 1 - TAIL)))
    return None


def _estimate_lifts(data: Family, control: int) -> Estimates:
    """Each arm's estimated difference from the control, on the link scale."""
    mean, variance = data.approximate_link_moments()
    return Estimates(mean - mean[control], np.sqrt(variance + variance[control]))


def _find_largest_conflict(location: PriorLocation, data: Family) -> tuple[int, float]:
    """The index of the group with the largest statistic, and its unadjusted p-value."""
    estimates = data.update(data.defaults(None).flat).mean
    median = location.centre.ppf(0.5)
    # The statistic at the group's estimate or at the prior median is a cheap upper bound.
    bound = _compute_prior_deviance(location.centre, median, estimates)
    if bound.max() > 1:
        bound = np.minimum(bound, _compute_data_deviance(data, estimates, median, location.spread))
    if bound.max() > 3:  # a smaller statistic is never significant
        candidates = np.argpartition(-bound, min(_MAX_CANDIDATE_COUNT, len(bound) - 1))[
            :_MAX_CANDIDATE_COUNT
        ]
        values = location.centre.ppf(_GRID_LEVELS)[:, None]
        statistic = _compute_prior_deviance(
            location.centre, median, values
        ) + _compute_data_deviance(
            data.take(candidates), estimates[candidates], values, location.spread
        )
        minimum = np.fmin(bound[candidates], np.fmin.reduce(statistic, axis=0))
        bound = np.zeros(len(data))
        bound[candidates] = minimum
    worst_index = int(bound.argmax())
    return worst_index, math.erfc(math.sqrt(bound[worst_index] / 2))


def _compute_prior_deviance(prior: Distribution, median: float, values: Values) -> Floats:
    """Minimum of the density deviance and the squared normal score; zero for a flat prior."""
    with np.errstate(all="ignore"):
        density_deviance = 2 * (prior.logpdf(median) - prior.logpdf(values))
        minimum, maximum = prior.ppf(np.array([0.0, 1.0]))
        deviance: Floats = np.where(
            (values < minimum) | (values > maximum), np.inf, density_deviance
        ).clip(0)
        is_positive = deviance > 0
        normal_scores = special.ndtri(prior.cdf(values[is_positive]))
        deviance[is_positive] = np.minimum(deviance[is_positive], normal_scores**2)
    return deviance


def _compute_data_deviance(
    data: Family, estimates: Floats, values: Values, spread: float = 0.0
) -> Floats:
    """Each group's deviance at `values`, relative to its own `estimates`."""

    def compute_log_likelihood(value: Values) -> Values:
        if spread:
            return data.compute_log_marginal(data.population(value, spread))
        return data.log_likelihood(value)

    with np.errstate(all="ignore"):
        deviance: Floats = np.nan_to_num(
            2 * (compute_log_likelihood(estimates) - compute_log_likelihood(values)), nan=np.inf
        ).clip(0)
    return deviance
