"""Revenue a visitor: any model of conversion, times the mean spend of a buyer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from checks.arrays import Bools, Floats, Ints
from checks.errors import InputError
from pymc_models.families.base import Family
from pymc_models.families.revenue import RevenueTotals
from pymc_models.models.base import Draws, Model
from pymc_models.models.spend import Orders, OrderSummary, Spend

if TYPE_CHECKING:
    import pymc as pm

MAX_GROUP_COUNT = 2_000


@dataclass(frozen=True, eq=False)
class HurdleModel(Model):
    """Its `prior` is that of `conversion`. The prior on spend is scaled to the orders."""

    conversion: Model
    spend: Spend
    orders: OrderSummary

    @classmethod
    def from_conversion(cls, conversion: Model, past_orders: Floats) -> Self:
        """Add spend to a model of conversion. A buyer is a visitor with a positive amount."""
        data, visitor_counts = conversion.data, conversion.totals.design
        assert data.spend is not None
        if (group_count := len(visitor_counts)) > MAX_GROUP_COUNT:
            raise InputError(
                f"Revenue takes up to {MAX_GROUP_COUNT:,} groups, not {group_count:,}. Check the "
                "column of labels, or merge some groups."
            )
        orders = Orders.from_visitors(data.spend, data.factors["group"].index)
        amounts = orders.amounts
        if np.array_equal(np.sort(past_orders), np.sort(amounts[: past_orders.size + 1])):
            past_orders = past_orders[:0]  # the history is the data
        spend = Spend.from_orders(orders, visitor_counts, past_orders)
        summary = spend.summarize_orders(orders, past_orders.size)
        revenue = np.bincount(orders.cell_index, amounts, group_count)
        totals = RevenueTotals.from_arrays(revenue, visitor_counts)
        return cls(conversion.prior, data, totals, conversion, spend, summary)

    def to_pymc(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        spend, cells = self.spend, ("group", "band")
        with self.conversion.to_pymc() as model:
            model.add_coord("band", self.coords["band"])
            buyers = pt.zeros(len(self.totals), "int64")[self.observation_groups]
            buyers = buyers.inc(model["successes"])
            amounts = pm.Data("amounts", spend.amounts, dims=cells)
            shares = pm.Dirichlet("shares", a=spend.prior, dims=cells)
            pm.Multinomial("orders", n=buyers, p=shares, observed=spend.counts, dims=cells)
            mean_order = pm.Deterministic("spend", (shares * amounts).sum(axis=-1), dims="group")
            pm.Deterministic("revenue", model["rate"] * mean_order, dims="group")
        return model

    @property
    def name(self) -> str:
        return "hurdle"

    @property
    def quantity(self) -> str:
        return "revenue"

    @property
    def control_index(self) -> int:
        return self.conversion.control_index

    @property
    def ranked_variables(self) -> Mapping[str, str]:
        return {"conversion": "rate", "spend": "spend", "revenue": "revenue"}

    @property
    def coords(self) -> Mapping[str, Sequence[Any]]:
        return {**self.conversion.coords, "band": range(self.spend.counts.shape[1])}

    @property
    def dims(self) -> Mapping[str, Sequence[str]]:
        by_band = {name: ["group", "band"] for name in ("shares", "orders", "amounts")}
        return {**self.conversion.dims, **by_band, "spend": ["group"], "revenue": ["group"]}

    @property
    def observations(self) -> Draws:
        return self.conversion.observations | {"orders": self.spend.counts}

    @property
    def observation_groups(self) -> Ints:
        return self.conversion.observation_groups

    @property
    def constants(self) -> Draws:
        return self.conversion.constants | {"amounts": self.spend.amounts}

    def sample_prior(self, rng: np.random.Generator) -> Draws:
        return self._add_spend(self.conversion.sample_prior(rng), self._prior_spend, rng)

    def complete_draws(self, draws: Draws, rng: np.random.Generator) -> Draws:
        return self._add_spend(self.conversion.complete_draws(draws, rng), self.spend, rng)

    def resample_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        return self._add_spend(self.conversion.resample_groups(draws, rng), self._prior_spend, rng)

    @property
    def _prior_spend(self) -> Spend:
        return replace(self.spend, counts=0 * self.spend.counts)

    @staticmethod
    def _add_spend(draws: Draws, spend: Spend, rng: np.random.Generator) -> Draws:
        shares = spend.draw_shares(draws["rate"].shape[:-1], rng)
        mean_order = (shares * spend.amounts).sum(axis=-1)
        return draws | {
            "shares": shares,
            "spend": mean_order,
            "revenue": draws["rate"] * mean_order,
        }

    def sample_observations(self, draws: Draws, rng: np.random.Generator) -> Draws:
        observations = self.conversion.sample_observations(draws, rng)
        buyers = self.conversion.aggregate_observations(observations).outcome
        return observations | {"orders": rng.multinomial(buyers, draws["shares"])}

    def simulate_groups(self, values: Floats, rng: np.random.Generator) -> tuple[Self, Floats]:
        conversion, rates = self.conversion.simulate_groups(values, rng)
        draws = self._add_spend({"rate": rates}, self._prior_spend, rng)
        orders = rng.multinomial(conversion.totals.outcome, draws["shares"])
        return self.with_observations(conversion.observations | {"orders": orders}), draws[
            "revenue"
        ]

    def aggregate_observations(self, observations: Draws) -> Family:
        revenue = (observations["orders"] * self.spend.amounts).sum(axis=-1)
        return self.totals.from_arrays(revenue, self.totals.design)

    def with_observations(self, observations: Draws) -> Self:
        return replace(
            super().with_observations(observations),
            conversion=self.conversion.with_observations({"successes": observations["successes"]}),
            spend=replace(self.spend, counts=observations["orders"]),
        )

    def predict_totals(
        self, draws: Draws, size: ArrayLike | None, rng: np.random.Generator
    ) -> Family:
        buyers = self.conversion.predict_totals(draws, size, rng)
        revenue = (rng.multinomial(buyers.outcome, draws["shares"]) * self.spend.amounts).sum(-1)
        # A calibration remaps `revenue`, and leaves its two factors as they are.
        ratio = draws["revenue"] / np.maximum(draws["rate"] * draws["spend"], 1e-300)
        return self.totals.from_arrays(revenue * ratio, buyers.design)

    def compute_log_likelihood(self, draws: Draws) -> Floats:
        of_orders = special.xlogy(self.spend.counts, draws["shares"]).sum(axis=(-2, -1))
        return np.asarray(self.conversion.compute_log_likelihood(draws) + of_orders)

    def compute_group_log_likelihood(self, draws: Draws, rng: np.random.Generator) -> Floats:
        of_buyers = self.conversion.compute_group_log_likelihood(draws, rng)
        return of_buyers + self.spend.compute_log_marginal()

    def combine(self, other: Self) -> Self:
        return replace(
            super().combine(other),
            conversion=self.conversion.combine(other.conversion),
            spend=replace(self.spend, counts=self.spend.counts + other.spend.counts),
        )

    def select_groups(self, keep: Bools) -> Self:
        return replace(
            super().select_groups(keep),
            conversion=self.conversion.select_groups(keep),
            spend=replace(self.spend, counts=self.spend.counts * keep[:, None]),
        )
