"""True parameter values, and rounds simulated from them. No analysis code imports this module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from checks.arrays import Floats, Ints
from checks.display.formatting import escape_text, format_list
from checks.display.result import Column, Result
from checks.errors import InputError
from pymc_models.decisions.validators import validate_numbers, validate_per_arm
from pymc_models.experiments.plan import ExperimentPlan
from pymc_models.experiments.plan_text import format_by_arm, format_size_with_unit
from pymc_models.experiments.reading import DEFAULT_SEGMENT, aggregate_amounts
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.state import ExperimentState
from pymc_models.experiments.strata import invert_positive
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.models.spend import Orders

type TrueRates = ArrayLike | Mapping[str, ArrayLike]
"""Each arm's true rate or mean, the control first; or a mapping of those by segment label."""

_ORDER_LOG_SD = 1.0
_ORDER_BIN_WIDTH = 0.3  # in sds of the log order, which hides under 1% of the variance
_MAX_ROW_COUNT = 5_000_000


@dataclass(frozen=True, eq=False)
class ExperimentScenario:
    """The true parameters of each arm, in segments of equal size."""

    plan: ExperimentPlan
    segments: Sequence[str]
    rates: Floats
    """In the first round, shape (segment_count, arm_count)."""
    drift: float
    """The change in every rate from the first to the last planned round."""
    scale: Floats
    """Each arm's measurement sd, or its mean order value."""

    @classmethod
    def from_options(
        cls,
        plan: ExperimentPlan,
        rates: TrueRates,
        drift: float,
        sd: ArrayLike | None,
        order: ArrayLike | None,
    ) -> Self:
        """Validate the arguments of `Experiment.simulate` and `Experiment.draw`."""
        if isinstance(rates, Mapping) and not (plan.by and rates):
            raise InputError("rates by segment need at least one segment, and a plan with 'by'.")
        by_segment = rates if isinstance(rates, Mapping) else {DEFAULT_SEGMENT: rates}
        rows = [validate_numbers("rates", row) for row in by_segment.values()]
        arm_count = len(plan.arms)
        if any(len(row) != arm_count for row in rows):
            arms = format_list([repr(arm) for arm in plan.arms], "and", arm_count)
            raise InputError(f"rates needs a value for each arm of each segment, in order: {arms}.")
        scale = np.ones(arm_count)
        for metric, name, value in (("mean", "sd", sd), ("revenue", "order", order)):
            if (value is None) == (plan.metric == metric):
                raise InputError(f"Give {name} when the metric is {metric}, and only then.")
            if value is not None and (scale := validate_per_arm(name, value, arm_count)).min() <= 0:
                raise InputError(f"{name} must be above zero, not {scale.min():g}.")
        drift = validate_numbers("drift", drift)[0]
        minimum = -1e30 if plan.metric == "mean" else 0
        maximum = {"conversion": 1, "events": 1e6}.get(plan.metric, 1e30)
        extremes = np.array([rows, np.add(rows, drift)])
        if extremes.min() < minimum or extremes.max() > maximum:
            raise InputError(f"rates, with drift, must stay between {minimum:g} and {maximum:g}.")
        if plan.metric == "revenue" and (extremes > scale).any():
            raise InputError("rates (revenue per visitor), with drift, cannot exceed order.")
        row_count = plan.increments.max() * arm_count
        if not plan.metric_model.accepts_counts and row_count > _MAX_ROW_COUNT:
            raise InputError(
                f"A simulated round has at most {_MAX_ROW_COUNT:,} rows, not {row_count:,.0f}."
            )
        return cls(plan, list(map(str, by_segment)), np.array(rows), drift, scale)

    def get_rates(self, round_index: int) -> Floats:
        return self.rates + self.drift * min(round_index / max(len(self.plan.looks) - 1, 1), 1)

    def sample_round(
        self, round_index: int, size: float, shares: Floats, rng: np.random.Generator
    ) -> ArmSample:
        """Rounds of mean `size` per arm, shape (segment_count, arm_count, experiment_count)."""
        sizes, rates = self.sample_sizes(size, shares, rng), self.get_rates(round_index)[..., None]
        if self.plan.metric == "conversion":
            total = rng.binomial(sizes.astype(np.int64), rates)
        elif self.plan.metric == "events":
            total = rng.poisson(sizes * rates)
        elif self.plan.metric == "revenue":
            buyers = rng.binomial(sizes.astype(np.int64), rates / self.scale[:, None])
            return self._sample_order_histograms(sizes, buyers, rng)
        else:
            rows = (self.sample_rows(round_index, n, rng) for n in np.moveaxis(sizes, -1, 0))
            shape = len(rates), len(self.plan.arms)
            experiments = [aggregate_amounts(self.plan, *columns, shape) for columns in rows]
            return ArmSample(SufficientStatistics(*np.stack(experiments, axis=-1)))
        return ArmSample(SufficientStatistics(sizes, total.astype(float), np.zeros(sizes.shape)))

    def sample_sizes(self, size: float, shares: Floats, rng: np.random.Generator) -> Floats:
        """The size of each cell, in the shape of `shares`."""
        total, probabilities = size * len(self.plan.arms), shares / len(shares)
        if self.plan.metric == "events":
            return total * probabilities
        cells = rng.multinomial(round(total), probabilities.reshape(-1, shares.shape[-1]).T)
        return cells.T.reshape(shares.shape).astype(float)

    def sample_rows(
        self, round_index: int, sizes: Floats, rng: np.random.Generator
    ) -> tuple[Ints, Ints, Floats]:
        """Each visitor's segment index, arm index and outcome."""
        cell = np.repeat(np.arange(sizes.size), sizes.ravel().astype(np.int64))
        segment_index, arm_index = np.divmod(cell, len(self.plan.arms))
        means, scale = self.get_rates(round_index)[segment_index, arm_index], self.scale[arm_index]
        if self.plan.metric == "mean":
            return segment_index, arm_index, rng.normal(means, scale)
        outcome, is_buyer = np.zeros(len(cell)), rng.random(len(cell)) * scale < means
        outcome[is_buyer] = self._sample_orders(arm_index[is_buyer], rng)
        return segment_index, arm_index, outcome

    def _sample_order_histograms(
        self, sizes: Floats, buyers: Ints, rng: np.random.Generator
    ) -> ArmSample:
        """The orders of `buyers` in narrow bins, so that their number does not affect the cost."""
        edges = np.r_[-np.inf, np.arange(-2, 4 + _ORDER_LOG_SD, _ORDER_BIN_WIDTH), np.inf]
        probabilities, partial_means = (
            -np.diff(special.ndtr(shift - edges)) for shift in (0, _ORDER_LOG_SD)
        )
        values = self.scale[:, None, None] * (partial_means / probabilities)
        counts = rng.multinomial(buyers, probabilities)
        total, squares = ((counts * values**power).sum(axis=-1) for power in (1, 2))
        squares -= total**2 * invert_positive(sizes)
        is_occupied = counts > 0
        orders = Orders(
            np.broadcast_to(values, counts.shape)[is_occupied],
            np.flatnonzero(is_occupied) // len(probabilities),
            counts[is_occupied].astype(float),
        )
        return ArmSample(SufficientStatistics(sizes, total, squares.clip(0)), orders)

    def _sample_orders(self, arm_index: Ints, rng: np.random.Generator) -> Floats:
        return rng.lognormal(np.log(self.scale)[arm_index] - _ORDER_LOG_SD**2 / 2, _ORDER_LOG_SD)

    def __str__(self) -> str:
        rows = [format_by_arm(self.plan, row) for row in self.rates]
        if len(rows) > 1:
            rows = [f"{r} in '{escape_text(s)}'" for r, s in zip(rows, self.segments, strict=True)]
        noun = "rates" if self.plan.metric_model.accepts_counts else "means"
        drift = f", all moving by {self.drift:g} over the planned rounds" * bool(self.drift)
        return f"true {noun} of {'; '.join(rows)}{drift}"


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedRound(Result):
    """A simulated round. `table` can be passed to `Experiment.add`, and holds no true values."""

    title: ClassVar[str] = "A simulated round"

    description: str
    table: Mapping[str, Column]

    @property
    def text(self) -> str:
        return self.description

    def columns(self) -> Mapping[str, Column]:
        return self.table


def simulate_next_round(
    state: ExperimentState, scenario: ExperimentScenario, seed: int
) -> SimulatedRound:
    """Simulate a round with the size and allocation that `state` requests."""
    plan, round_index, segments = state.plan, len(state.rounds), scenario.segments
    rng, labels = np.random.default_rng([seed, round_index]), segments
    if constants := [f"{name} = all" for name in plan.by[1:]]:
        labels = [" and ".join([f"{plan.by[0]} = {segment}", *constants]) for segment in segments]
    shares = state.get_shares(labels)[..., None]
    if plan.metric_model.accepts_counts:
        size, total, _ = scenario.sample_round(round_index, state.next_size, shares, rng).statistics
        segment_index, arm_index = np.indices(scenario.rates.shape).reshape(2, -1)
        outcomes = plan.metric_model.family.from_arrays(total.ravel(), size.ravel()).arrays
    else:
        sizes = scenario.sample_sizes(state.next_size, shares, rng)
        segment_index, arm_index, values = scenario.sample_rows(round_index, sizes, rng)
        outcomes = {"outcome": values}
    if plan.outcome:
        outcomes = dict(zip([plan.outcome, *list(outcomes)[1:]], outcomes.values(), strict=True))
    table: dict[str, Column] = {name: ["all"] * len(arm_index) for name in plan.by}
    table |= {name: np.array(segments)[segment_index].tolist() for name in plan.by[:1]}
    table |= {"arm": np.array(plan.arms)[arm_index].tolist(), **outcomes}
    total_size = format_size_with_unit(plan, state.next_size * len(plan.arms))
    description = f"These data are simulated: round {round_index + 1}, of {total_size}."
    return SimulatedRound(description, table)
