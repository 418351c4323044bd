"""What revenue adds to a fit's report: conversion and spend, and a check of the orders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import (
    INTERVAL_NAMES,
    escape_text,
    format_bounds,
    format_count,
    format_number,
    format_percent,
    format_probability,
)
from checks.display.result import Chart, Column, Finding
from pymc_models.fitting.effects import Effect
from pymc_models.fitting.pooling import Pooling
from pymc_models.fitting.population import Population, summarize_sample
from pymc_models.fitting.summary import ModelSummary
from pymc_models.inference.hurdle import HurdlePosterior
from pymc_models.inference.posterior import IndependentDraws
from pymc_models.models.spend import OrderSummary

_MAX_ORDER_SHARE = 0.1  # of all revenue, above which one order draws a warning
_MIN_ORDER_COUNT = 30
_PRICE_TOLERANCE = 1e-6  # relative; a bound this near the mean spend differs only by rounding error


@dataclass(frozen=True, eq=False)
class HurdleSummary(ModelSummary):
    conversion: ModelSummary
    posterior: HurdlePosterior
    orders: OrderSummary

    @cached_property
    def population(self) -> Population:
        return summarize_sample(self.estimates)

    @cached_property
    def pooling(self) -> Pooling:
        """How conversion was pooled, about the typical group's revenue."""
        estimates, pooling, means = self.estimates, self.conversion.pooling, self.posterior.mean
        groups = sorted({int(means.argmax()), int(means.argmin())})
        if estimates.focus is not None:
            groups = [estimates.dataset.find_group(estimates.focus)]
        text = f"{self.describe_components(groups)}\n\nConversion is a rate. {pooling.text}"
        centre = float(np.average(means, weights=estimates.data.size))
        return replace(pooling, text=text, centre=centre, average=None)

    @property
    def basis(self) -> str:
        if not (basis := self.conversion.basis):
            return ""
        return (
            f"{basis} That applies to conversion; spend is estimated from all of a group's orders."
        )

    @property
    def effects(self) -> Mapping[str, list[Effect]]:
        return self.conversion.effects

    @property
    def effect_charts(self) -> Mapping[str, Chart]:
        return self.conversion.effect_charts

    @property
    def findings(self) -> Sequence[Finding]:
        return [_check_orders(self.orders, self.estimates.data.outcome.sum())]

    @property
    def data_columns(self) -> Mapping[str, Column]:
        columns = dict(self.conversion.data_columns)
        counts = {"visitors": columns.pop("trials"), "buyers": columns.pop("successes")}
        return {**columns, **counts, **super().data_columns}

    @property
    def headings(self) -> Mapping[str, str]:
        """The total is otherwise headed by the user's column name, which may be `spend`."""
        return {"revenue": "total revenue"}

    @cached_property
    def component_columns(self) -> Mapping[str, Floats]:
        estimates, conversion = self.estimates, self.conversion.estimates
        spend_bounds = IndependentDraws(self.posterior.draws, "spend").interval(
            estimates.prob, estimates.interval
        )
        spend = self.posterior.spend.mean
        spend_bounds = np.where(
            np.isclose(spend_bounds, spend, rtol=_PRICE_TOLERANCE, atol=0), spend, spend_bounds
        )
        components = {
            "conversion": (conversion.posterior.mean, *conversion.bounds),
            "spend": (spend, *spend_bounds),
        }
        return {
            name + suffix: values
            for name, columns in components.items()
            for suffix, values in zip(("", "_lower", "_upper"), columns, strict=True)
        }

    def describe_group(self, group: int) -> str:
        buyers = format_count(self.conversion.estimates.data.outcome[group], "buyer")
        return f"{super().describe_group(group)}, with {buyers}"

    def describe_components(self, groups: Sequence[int]) -> str:
        estimates, sentences = self.estimates, ["Revenue a visitor is conversion times mean spend."]
        for group in groups:
            values = np.reshape(
                [column[group] for column in self.component_columns.values()], (2, 3)
            )
            rate, spend = (_format_with_range(*row) for row in values)
            label = escape_text(estimates.labels[group])
            sentences.append(f"For {label}, conversion is {rate} and a buyer spends {spend}.")
        level, kind = format_probability(estimates.prob), INTERVAL_NAMES[estimates.interval]
        return " ".join([*sentences, f"Each range has {level} ({kind})."])


def _check_orders(orders: OrderSummary, revenue: float) -> Finding:
    """Whether there are too few orders, or one is too large, for spend to be well estimated."""
    if not orders.order_count + orders.past_order_count:
        detail = "No visitor spent anything, so amounts here are multiples of one order, not money."
    elif orders.order_count < _MIN_ORDER_COUNT:
        count = format_count(orders.order_count, "order")
        detail = f"With {count} in all, spend rests largely on its prior."
    else:
        share = orders.largest_order / revenue
        detail = (
            f"The largest order, {format_number(orders.largest_order)}, is "
            f"{format_percent(share)} of all revenue"
        )
        if share < _MAX_ORDER_SHARE:
            return Finding("Orders", "pass", f"{detail}.")
        detail += ", which widens and raises every estimate: check that it is real."
    return Finding("Orders", "warn", detail)


def _format_with_range(mean: float, lower: float, upper: float) -> str:
    """At a single price the interval is nearly a point, and the unseen order raises the mean."""
    is_inside = lower <= mean <= upper
    values = (mean, lower, upper)
    return "{} ({} to {})".format(
        *(format_bounds(*values) if is_inside else map(format_number, values))
    )
