"""Queries on a fit: a target, the ranking, the next outcomes, and a new group."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats, Ints
from checks.display.formatting import (
    escape_text,
    format_count,
    format_estimate,
    format_number,
    format_percent,
    format_probability,
)
from checks.display.result import Column, Result
from checks.errors import InputError
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.fitting.text import format_labels
from pymc_models.inference.posterior import Posterior

_DRAW_COUNT = 20_000
_SHORTLIST_VALUE_COUNT = 400_000  # draws times groups
_MAX_SHORTLIST_NAMES = 20


@dataclass(frozen=True, repr=False, eq=False)
class Answer(Result):
    """A sentence and a few columns about a fit's groups."""

    title: ClassVar[str] = "Groups"
    rows_key: ClassVar[str] = "groups"

    sentence: str
    table: Mapping[str, Column]
    json_fields: Mapping[str, object] = field(default_factory=dict)
    is_by_group: bool = True
    """Whether its rows are the fit's groups."""

    @property
    def text(self) -> str:
        return self.sentence

    def columns(self) -> Mapping[str, Column]:
        return self.table

    def details(self) -> Mapping[str, object]:
        return self.json_fields


def compare_with_target(estimates: GroupEstimates, target: float) -> Answer:
    lowest, highest = estimates.data.conjugate.support
    if not lowest <= target <= highest or not np.isfinite(target):
        raise InputError(f"A target must lie between {lowest:g} and {highest:g}, not {target:g}.")
    p_below, level = estimates.posterior.cdf(target), (1 + estimates.prob) / 2
    above = format_count(int((1 - p_below >= level).sum()), "group is", "groups are")
    sentence = (
        f"Against a target of {target:g}, with a probability of {format_percent(level)} or more "
        f"each, {above} above it and {(p_below >= level).sum():,} below."
    )
    table: dict[str, Column] = {
        "group": estimates.labels,
        "p_above": 1 - p_below,
        "p_below": p_below,
    }
    return Answer(sentence, table, {"target": target})


def rank_groups(estimates: GroupEstimates) -> Answer:
    rng, labels = np.random.default_rng(estimates.seed), estimates.labels
    draw_count = estimates.limit_draw_count(_DRAW_COUNT, len(labels))
    values = estimates.posterior.draw(draw_count, rng)[estimates.model.quantity]
    # Shuffling first breaks ties at random, as under complete pooling or at exactly 0.
    shuffle = rng.permuted(np.indices(values.shape, np.int32)[1], axis=1)
    order = np.argsort(-np.take_along_axis(values, shuffle, axis=1), axis=1)
    ranks, groups = np.empty_like(shuffle), np.take_along_axis(shuffle, order, axis=1)
    np.put_along_axis(ranks, groups, np.arange(1, len(labels) + 1), axis=1)
    lower, upper = _compute_bounds(ranks, estimates.prob)
    p_highest = (ranks == 1).mean(axis=0)
    top = int(p_highest.argmax())
    sentence = (
        f"There is {format_probability(p_highest[top])} that {escape_text(labels[top])} is truly "
        f"the highest, and {format_probability(estimates.prob)} that it ranks from {lower[top]:,} "
        f"to {upper[top]:,} (equal-tailed), by {draw_count:,} simulations."
    )
    table = {
        "group": labels,
        "rank": ranks.mean(axis=0),
        "rank_lower": lower,
        "rank_upper": upper,
        "p_highest": p_highest,
    }
    return Answer(sentence, table)


def select_shortlist(estimates: GroupEstimates, size: int, end: Literal["top", "bottom"]) -> Answer:
    """The `size` groups most likely to be truly the best or the worst, from those with data."""
    labels, nouns = estimates.labels, estimates.nouns
    if (
        isinstance(size, bool)
        or not isinstance(size, int | np.integer)
        or not 0 < size < len(labels)
    ):
        raise InputError(
            f"{end} must be a whole number from 1 to {len(labels) - 1:,}, one fewer than the "
            f"{nouns.groups}, not {size!r}."
        )
    is_highest = (end == "top") != estimates.report.lower_is_better
    requested_count = int(np.clip(_SHORTLIST_VALUE_COUNT // len(labels), 500, _DRAW_COUNT))
    draw_count = estimates.limit_draw_count(requested_count, len(labels))
    rng = np.random.default_rng(estimates.seed)
    values = estimates.posterior.draw(draw_count, rng)[estimates.model.quantity]
    values = -values if is_highest else values
    cutoff = np.partition(values, size - 1, axis=1)[:, [size - 1]]
    is_inside, is_tied = values < cutoff, values == cutoff
    tied_share = (size - is_inside.sum(axis=1)) / is_tied.sum(axis=1)
    probabilities = (is_inside.sum(axis=0) + tied_share @ is_tied) / draw_count

    shortlist = np.lexsort([values.mean(axis=0), -probabilities, estimates.data.size == 0])[:size]
    mistake_count = float((1 - probabilities[shortlist]).sum())
    rank = "highest" if is_highest else "lowest"
    errors = f"about {format_number(mistake_count, 2)}" if mistake_count >= 0.01 else "under 0.01"
    sentence = (
        f"The shortlist for the {end} {size:,} (the {rank} {nouns.quantity}) is "
        f"{format_labels(estimates, shortlist, _MAX_SHORTLIST_NAMES)}. Expect {errors} of them not "
        f"to belong there, by {draw_count:,} simulations."
    )
    if not np.ptp(estimates.posterior.mean):
        sentence = f"All {nouns.groups} have the same estimate, so there is no {end} {size:,}."
        shortlist = shortlist[:0]
    fields = {
        "size": size,
        "groups": [labels[g] for g in shortlist],
        "expected_mistakes": mistake_count,
    }
    return Answer(sentence, {"group": labels, f"p_{end}": probabilities}, {end: fields})


def predict_outcomes(estimates: GroupEstimates, size: ArrayLike | None, basis: str) -> Answer:
    model, rng = estimates.model, np.random.default_rng(estimates.seed)
    draw_count = estimates.limit_draw_count(_DRAW_COUNT, model.observation_count)
    draws = estimates.complete_draws(estimates.solved.draw(draw_count, rng), rng)
    quantity, mean = estimates.data.quantity, estimates.posterior.mean
    when, condition = "next time", f"if each group's {quantity} stays as it is. {basis}"
    if (forecast := model.forecast_values(draws, rng)) is not None:
        draws[model.quantity], mean = forecast, forecast.mean(axis=0)
        when = "in the next period"
        condition = f"and allows for a further change in the {quantity}."
    if (adjustment := model.data.adjustment) is None:
        predicted = model.predict_totals(draws, size, rng)
    else:  # overdispersed counts vary as a smaller sample does
        design = model.data.raw_totals if size is None else model.data.raw_totals.resize(size)
        sizes = np.maximum(design.size * adjustment.size_ratios, 1e-300)
        sample = model.predict_totals(
            draws, np.ceil(sizes) if design.design.dtype.kind == "i" else sizes, rng
        )
        predicted = design.from_arrays(np.rint(sample.observed * design.size), design.design)
    lower, upper = _compute_bounds(predicted.outcome, estimates.prob)
    outcome_name, size_name = model.total_names
    amount = f"the same {size_name}" if size is None else f"the {size_name} given"
    sentence = (
        f"The next_ columns predict each group's {outcome_name} {when}, with {amount}. Each "
        f"range has at least {format_probability(estimates.prob)} (equal-tailed), by "
        f"{draw_count:,} simulations, {condition}"
    )
    mean = predicted.compute_expected_outcome(mean)
    table = {"group": estimates.labels, "next_mean": mean, "next_lower": lower, "next_upper": upper}
    return Answer(sentence.rstrip(), table)


def predict_new_group(
    estimates: GroupEstimates, posterior: Posterior | None, description: str = ""
) -> Answer:
    prob, kind = estimates.prob, estimates.interval
    if posterior is None:
        raise InputError("This model has no single population for a new group to come from.")
    (mean,), ((lower,), (upper,)) = posterior.mean, posterior.interval(prob, kind)
    sentence = (
        f"For a new group{description} with no data yet, the best estimate of the "
        f"{estimates.data.quantity} is {format_estimate(mean, lower, upper, prob, kind)}."
    )
    row = {"mean": mean, "lower": lower, "upper": upper}
    table = {"group": ["new"]} | {name: [value] for name, value in row.items()}
    return Answer(sentence, table, {"new_group": row}, is_by_group=False)


def _compute_bounds(draws: Floats | Ints, prob: float) -> np.ndarray:
    return np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method="inverted_cdf")
