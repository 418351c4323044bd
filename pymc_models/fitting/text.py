"""A fit's paragraphs, in the user's nouns: the answer first, then how much the groups differ."""

import numpy as np

from checks.arrays import Ints
from checks.display.formatting import (
    INTERVAL_NAMES,
    format_bounds,
    format_list,
    format_number,
    format_percent,
    format_probability,
)
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.fitting.summary import ModelSummary
from pymc_models.priors.types import Complete, Empirical, Fixed, Hierarchical, Sceptical

MAX_OPENING_WORD_COUNT = 120
_MAX_NAMED_GROUPS = 5
_MAX_SYMMETRIC_SPREAD = 0.7  # beyond it, the mean is far from the middle of a log or log-odds scale
_ORIGINS = {
    "default": "the default",
    "default_centre": "partly the default",
    "default_spread": "partly the default",
    "user": "as given",
    "history": "built from past data",
    "archive": "learnt from past tests",
}
_VERDICTS = {
    "pass": "passed the prior check",
    "warn": "passed the prior check with a warning",
    "reject": "was rejected by the prior check, and overridden",
    "not vetted": "was not vetted",
}


def write_opening(summary: ModelSummary) -> str:
    """The answer and the prior, with as many names as the word limit allows."""
    prior = _describe_prior(summary)
    if answer := summary.describe_answer():
        return f"{answer} {prior}"
    if len(summary.estimates.labels) == 1:
        return write_group_paragraph(summary, 0)
    overall, furthest = _describe_centre(summary), _describe_furthest(summary)
    for detail in (furthest, ""):
        for name_count in range(_MAX_NAMED_GROUPS, 1 if detail else -1, -1):
            parts = [_describe_flags(summary, name_count), detail, overall, prior]
            if len((text := " ".join(filter(None, parts))).split()) <= MAX_OPENING_WORD_COUNT:
                return text
    return text


def write_group_paragraph(summary: ModelSummary, group: int) -> str:
    """One group's result, which stands alone."""
    parts = _describe_estimate, _describe_position, _describe_data_weight
    return " ".join(
        filter(None, [*(each(summary, group) for each in parts), _describe_prior(summary)])
    )


def describe_variation(summary: ModelSummary) -> str:
    """How much the groups' true values differ."""
    estimates = summary.estimates
    nouns, link = estimates.nouns, estimates.data.conjugate.link
    if summary.describe_answer() or np.count_nonzero(estimates.data.size) < 2:
        return ""
    centre, spread = summary.population
    if not spread.upper:
        return ""
    sd = _format_interval(estimates, format_bounds(*spread))
    scale = f" in {link.name}" if link.name else ""
    text = f"The standard deviation{scale} between {nouns.groups} is {sd}."
    if link.name and spread.mean > _MAX_SYMMETRIC_SPREAD:
        return text
    ends = link.apply_inverse_link(link.apply_link(centre.mean) + spread.mean * np.array([-1, 1]))
    _, lower, upper = nouns.format_bounds(centre.mean, *ends)
    return f"{text} One standard deviation either side of the centre runs from {lower} to {upper}."


def format_label(estimates: GroupEstimates, group: int) -> str:
    return estimates.nouns.format_label(estimates.labels[group])


def format_labels(estimates: GroupEstimates, groups: Ints, name_count: int) -> str:
    """The first `name_count` labels, and how many more there are."""
    names = [format_label(estimates, group) for group in groups[:name_count].tolist()]
    return format_list(
        names + [f"{len(groups) - len(names):,} more"] * (len(groups) > len(names)), "and", 100
    )


def _list_signs(estimates: GroupEstimates) -> tuple[int, int]:
    """The side that needs attention, then the other."""
    return (1, -1) if estimates.report.lower_is_better else (-1, 1)


def _name_side(estimates: GroupEstimates, sign: int) -> str:
    side = "higher" if sign > 0 else "lower"
    return (
        f"{side} ({'worse' if sign > 0 else 'better'})"
        if estimates.report.lower_is_better
        else side
    )


def _name_reference(estimates: GroupEstimates) -> str:
    reference = estimates.data.reference_value
    return {None: "typical", 1.0: "expected"}.get(reference, "zero")


def _describe_flags(summary: ModelSummary, name_count: int) -> str:
    estimates, flags = summary.estimates, summary.flags
    nouns, reference = estimates.nouns, _name_reference(estimates)
    opening = f"Of {nouns.count_groups(len(flags.signs))},"
    if not (flagged_count := int(np.count_nonzero(flags.signs))):
        if isinstance(estimates.prior, Complete) and estimates.dataset.spend is None:
            return f"{opening} all are assumed to share one {nouns.quantity}."
        if flags.is_tied:
            return f"{opening} no two differ in what was observed, so the data cannot rank them."
        claim = f"none has a {nouns.quantity} credibly higher or lower than {reference}"
        return f"{opening} under this prior {claim}."
    clauses: list[str] = []
    for sign in _list_signs(estimates):
        if (groups := flags.list_groups(sign)).size:
            verb = "has" if len(groups) == 1 else "have"
            side = _name_side(estimates, sign)
            claim = f"a {side} one" if clauses else f"a {side} {nouns.quantity} than {reference}"
            names = f": {format_labels(estimates, groups, name_count)}" if name_count else ""
            clauses.append(f"{len(groups):,} {verb} {claim}{names}")
    unclear_count = len(flags.signs) - flagged_count
    rest = f"The other {unclear_count:,} {'is' if unclear_count == 1 else 'are'} unclear."
    errors = _describe_false_flags(flags.expected_false_count, flagged_count)
    return " ".join([f"{opening} {'; '.join(clauses)}.", *[rest] * bool(unclear_count), errors])


def _describe_false_flags(false_count: float, flagged_count: int) -> str:
    if flagged_count == 1:
        return f"There is {format_probability(false_count)} that this flag is wrong."
    errors = f"about {format_number(false_count, 1)}" if false_count >= 0.01 else "under 0.01"
    return f"Expect {errors} of these {flagged_count:,} flags to be wrong."


def _describe_furthest(summary: ModelSummary) -> str:
    estimates = summary.estimates
    for sign in _list_signs(estimates):
        if (groups := summary.flags.list_groups(sign)).size:
            label = format_label(estimates, groups[0])
            return f"The best estimate for {label} is {_format_group(estimates, groups[0])}."
    return ""


def _describe_centre(summary: ModelSummary) -> str:
    estimates = summary.estimates
    bounds = estimates.nouns.format_bounds(*summary.population.centre)
    average = _format_interval(estimates, bounds)
    return f"The population of {estimates.nouns.groups} averages {average}."


def _describe_prior(summary: ModelSummary) -> str:
    """The prior, its origin, its effective sample size and the verdict, with no formula."""
    estimates = summary.estimates
    prior, gate, groups = estimates.prior, estimates.gate_result, estimates.nouns.groups
    match prior:
        case Hierarchical() | Empirical():
            action = f"lets {groups} inform one another"
        case Complete():
            action = f"treats all {groups} as one"
        case Sceptical():
            action = "expects differences from the control to be small"
        case _:
            action = f"judges each {estimates.nouns.group} alone"
    origin = _ORIGINS[prior.provenance.origin]
    if isinstance(prior, Empirical):
        origin = "fitted to these data"
    elif isinstance(prior, Fixed | Complete) and prior.provenance.origin == "default":
        origin = "a flat one"
    worth = summary.pooling.worth if gate.worth is None else gate.worth
    size = "" if worth is None else f", is worth {gate.data.describe_worth(worth)},"
    subject = f"The prior on {gate.subject}" if gate.subject else "The prior"
    return f"{subject} ({origin}) {action}{size} and {_VERDICTS[gate.verdict]}."


def _format_interval(estimates: GroupEstimates, bounds: tuple[str, str, str] | list[str]) -> str:
    mean, lower, upper = bounds
    level, kind = format_probability(estimates.prob), INTERVAL_NAMES[estimates.interval]
    return f"{mean}, with {level} between {lower} and {upper} ({kind})"


def _format_group(estimates: GroupEstimates, group: int) -> str:
    bounds = estimates.nouns.format_bounds(
        estimates.posterior.mean[group], *estimates.bounds[:, group]
    )
    return _format_interval(estimates, bounds)


def _describe_estimate(summary: ModelSummary, group: int) -> str:
    estimates = summary.estimates
    observed = summary.describe_group(group) if estimates.data.size[group] else "no data"
    return (
        f"For {format_label(estimates, group)} ({observed}), the best estimate of the "
        f"{estimates.nouns.quantity} is {_format_group(estimates, group)}."
    )


def _describe_position(summary: ModelSummary, group: int) -> str:
    estimates, flags = summary.estimates, summary.flags
    has_reference = estimates.data.reference_value is not None
    if flags.is_tied or (not has_reference and summary.pooling.kind == "complete"):
        return ""
    (p_below,) = flags.compute_p_below(np.array([group])).tolist()
    probability = format_probability(max(p_below, 1 - p_below))
    side = _name_side(estimates, -1 if p_below > 0.5 else 1)
    caveat = "" if flags.signs[group] else ", which is not enough to flag it"
    if caveat and _differs_unpooled(estimates, group, flags.reference):
        caveat += ". Its own data would set it apart"
    reference = _name_reference(estimates)
    return f"Under this prior there is {probability} that it is {side} than {reference}{caveat}."


def _differs_unpooled(estimates: GroupEstimates, group: int, value: float) -> bool:
    """Whether the interval from the group's own data alone excludes `value`."""
    totals = estimates.data.take([group])
    if not totals.size[0] or totals.is_censored[0]:
        return False
    p_below = totals.update(totals.defaults(None).flat).cdf(value)[0]
    # The flat prior alone can exclude a value, so the observed value must lie on the same side.
    return bool((p_below if totals.observed[0] < value else 1 - p_below) > (1 + estimates.prob) / 2)


def _describe_data_weight(summary: ModelSummary, group: int) -> str:
    estimates = summary.estimates
    is_pooled = summary.pooling.kind != "none" and len(estimates.data) > 1
    remainder = f"the other {estimates.nouns.groups}" if is_pooled else "the prior"
    if not estimates.data.size[group]:
        return f"That rests on {remainder} alone."
    if estimates.data.is_censored[group]:
        return f"That rests on the range of its censored count, and on {remainder}."
    weight = format_percent(estimates.posterior.data_weight[group])
    return f"Its own data supply {weight} of the estimate, and {remainder} the remainder."
