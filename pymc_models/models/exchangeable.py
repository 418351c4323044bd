"""Groups that differ only by their data: no, complete, empirical and partial pooling."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from checks.arrays import Bools, Floats, Ints
from checks.errors import InputError
from pymc_models.distributions import Conjugate
from pymc_models.distributions.links import Values
from pymc_models.families.base import Family
from pymc_models.families.population import Hyperparameters, PopulationShape
from pymc_models.models.base import Draws, Model
from pymc_models.models.empirical import estimate_population
from pymc_models.priors.population import SLOPE_PRIOR
from pymc_models.priors.types import Complete, Empirical, Fixed, Hierarchical

if TYPE_CHECKING:
    import pymc as pm

_MAX_FULL_REFIT_COUNT = 50
_INFLUENTIAL_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class ExchangeableModel(Model):
    """Every group's parameter comes from one conjugate population, which the prior sets."""

    fixed_shape: PopulationShape | None = None
    """Set when groups are left out, so that the hyperparameters keep their meaning."""

    @cached_property
    def shape(self) -> PopulationShape:
        """Whether a pooled population may have outliers and a trend with size."""
        return self.fixed_shape or PopulationShape.from_design(self.prior, self.totals)

    def to_pymc(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        totals, name = self.totals, self.quantity
        with pm.Model(coords=self.coords) as model:
            match self.prior:
                case Fixed(Conjugate() as distribution):  # flat or informed: no pooling
                    value = distribution.to_pymc(name, dims="group")
                case Complete(Conjugate() as distribution):
                    shared = pt.full(len(totals), distribution.to_pymc("mu"))
                    value = pm.Deterministic(name, shared, dims="group")
                case Hierarchical() as prior:  # partial pooling
                    value = self._add_population(*prior.to_pymc())
                case _:  # empirical Bayes
                    value = estimate_population(totals).to_pymc(name, dims="group")
            # PyMC downcasts observed integers to 32 bits, but casts floats to 64-bit counts.
            totals.observe(value, observed=totals.outcome.astype(float), dims="group")
        return model

    def _add_population(self, mu: Values, spread: Values) -> Values:
        """Add the groups' parameters, with the tails and the trend of `priors.population`."""
        import pymc as pm
        import pytensor.tensor as pt

        totals, shape, tails = self.totals, self.shape, self.shape.tails
        centres = pt.full(len(totals), mu)
        if shape.trend_probability:
            has_trend = pm.Bernoulli("has_trend", shape.trend_probability)
            slope = pm.Deterministic(
                "size_slope", has_trend * SLOPE_PRIOR.to_pymc("slope_if_trend")
            )
            centres = shape.compute_centres(totals, mu, slope, pt)
        if not shape.has_tails:
            centre = centres if shape.trend_probability else mu
            return totals.population(centre, spread).to_pymc(self.quantity, dims="group")
        level = pm.Categorical("tail_level", tails.level_probabilities)
        spreads = tails.compute_spreads(spread, totals.conjugate.link)
        components = totals.population(centres[:, None], spreads).to_pymc()
        return pm.Mixture(
            self.quantity, pt.constant(tails.weights)[level], components, dims="group"
        )

    @property
    def name(self) -> str:
        names = {Fixed: "unpooled", Complete: "complete", Empirical: "empirical"}
        return next(
            (name for kind, name in names.items() if isinstance(self.prior, kind)), "pooled"
        )

    @property
    def ranked_variables(self) -> Mapping[str, str]:
        shared = ["mu", "spread"] if isinstance(self.prior, Hierarchical) else []
        shared += ["size_slope"] * bool(self.shape.trend_probability)
        shared += ["tail_level"] * self.shape.has_tails
        return {name: name for name in (self.quantity, *shared)}

    def sample_prior(self, rng: np.random.Generator) -> Draws:
        group_count = len(self.totals)
        match self.prior:
            case Fixed(Conjugate() as distribution):
                return {self.quantity: distribution.draw(rng, group_count)}
            case Complete(Conjugate() as distribution):
                return {self.quantity: np.full(group_count, distribution.draw(rng))}
            case Hierarchical() as prior if not self.shape.is_simple:
                shared = self.shape.draw_hyperparameters(prior, 1, rng)
                draws = self.shape.name_hyperparameters(shared)
                draws[self.quantity] = self.shape.draw_prior_values(self.totals, shared, rng)
                return {name: values[0] for name, values in self.complete_draws(draws, rng).items()}
            case Hierarchical() as prior:
                mu, spread = prior.draw(rng)
                values = self.totals.population(mu, spread).draw(rng, group_count)
                return {"mu": mu, "spread": spread, self.quantity: values}
        raise InputError(
            f"No truth can be drawn from {self.prior}. Give a distribution such as beta(12,88), "
            "or pooled, flat or complete."
        )

    def complete_draws(self, draws: Draws, rng: np.random.Generator) -> Draws:
        if not isinstance(self.prior, Hierarchical):
            return draws
        if self.shape.trend_probability:
            slope = np.asarray(draws["size_slope"])
            slope_if_trend = np.where(slope, slope, SLOPE_PRIOR.draw(rng, slope.shape))
            draws = draws | {"has_trend": (slope != 0) * 1, "slope_if_trend": slope_if_trend}
        return draws | self.prior.compute_free_variables(draws["mu"], draws["spread"])

    def select_groups(self, keep: Bools) -> Self:
        return replace(super().select_groups(keep), fixed_shape=self.shape)

    def resample_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        if not self.shape.is_simple:
            shared = Hyperparameters.from_draws(draws)
            return draws | {self.quantity: self.shape.draw_prior_values(self.totals, shared, rng)}
        if (population := self._build_held_out_population(draws)) is None:
            return draws
        return draws | {self.quantity: population.draw(rng, draws[self.quantity].shape)}

    def compute_group_log_likelihood(self, draws: Draws, rng: np.random.Generator) -> Floats:
        if not self.shape.is_simple:
            return self.shape.compute_log_marginals(self.totals, Hyperparameters.from_draws(draws))
        values = draws[self.quantity]
        if (population := self._build_held_out_population(draws)) is None:
            return self.totals.log_likelihood(values)
        return np.broadcast_to(self.totals.compute_log_marginal(population), values.shape)

    def _build_held_out_population(self, draws: Draws) -> Conjugate | None:
        """The prior of each group's own parameter; None if all groups share one."""
        match self.prior:
            case Fixed(distribution):
                return distribution
            case Hierarchical():
                return self.totals.population(draws["mu"][..., None], draws["spread"][..., None])
            case Empirical():
                return self._leave_one_out_populations
        return None

    @cached_property
    def _leave_one_out_populations(self) -> Conjugate:
        """Empirical Bayes without each group, which must not help to estimate its own prior."""
        totals = self.totals
        overall = estimate_population(totals)
        parameters = np.tile([*overall.parameters.values()], (len(totals), 1))
        for group in find_influential_groups(totals):
            population = totals.defaults(None).flat
            with contextlib.suppress(InputError):  # the other groups have no events
                population = estimate_population(totals.take(np.arange(len(totals)) != group))
            parameters[group] = [*population.parameters.values()]
        return type(overall)(*parameters.T)


def find_influential_groups(totals: Family) -> Ints:
    """The groups whose removal changes the population enough to need a refit."""
    share = 0 if len(totals) <= _MAX_FULL_REFIT_COUNT else _INFLUENTIAL_SHARE
    return np.flatnonzero(totals.size > share * totals.size.sum())
