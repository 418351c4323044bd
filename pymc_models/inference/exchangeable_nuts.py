"""Partial pooling for NUTS, with the groups integrated out.

The generative form diverges when groups are alike. This one has two parameters at any size.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from checks.arrays import Floats
from checks.sbc.graphs import share_observations
from pymc_models.distributions import Conjugate
from pymc_models.inference.hyperposterior import HyperposteriorProfile
from pymc_models.inference.parameterization import Parameterization
from pymc_models.models.base import Draws
from pymc_models.priors.types import Hierarchical, Pooled


@dataclass(frozen=True, eq=False)
class CollapsedParameterization(Parameterization):
    prior: Hierarchical

    @cached_property
    def variable_names(self) -> list[str]:
        return ["mu", "spread"]

    def build(self) -> pm.Model:
        totals, profile = self.model.totals, self._profile
        start = profile.spread_link.apply_inverse_link(
            profile.spread_grid[profile.log_mass.argmax()]
        )
        with pm.Model() as model:
            hyperparameters = self._add_hyperparameters(self._tabulate_modes(), start)
            pm.Potential("evidence", totals.log_evidence(totals.population(*hyperparameters), pt))
        return model

    def build_with_shared_inputs(self) -> tuple[pm.Model, Collection[str]]:
        totals = self.model.totals

        def compute_logp(outcome: Any, mu: Any, spread: Any) -> Any:
            data = totals.from_arrays(outcome, totals.design)
            return data.compute_log_marginal(totals.population(mu, spread), pt)

        with pm.Model() as model:
            pm.CustomDist(
                self.model.total_names[0],
                *self._add_hyperparameters(pytensor.shared(self._tabulate_modes(), "modes")),
                logp=compute_logp,
                dtype=totals.outcome.dtype.name,
                observed=totals.outcome.astype(float),
            )
        return share_observations(model), self.compute_inputs().keys()

    def compute_inputs(self) -> Draws:
        modes = {"modes": self._tabulate_modes()} if isinstance(self.prior, Pooled) else {}
        return super().compute_inputs() | modes

    def sample_group_values(self, draws: Draws, rng: np.random.Generator) -> Draws:
        posterior = self.model.totals.update(self._build_population(draws))
        return {self.model.quantity: posterior.draw(rng)}

    def summarize_pooling(self, draws: Draws, rng: np.random.Generator) -> tuple[Floats, Floats]:
        totals, population = self.model.totals, self._build_population(draws)
        data_weight = totals.size * (1 / totals.update(population).worth).mean(axis=(0, 1))
        return data_weight, population.draw(rng)

    def _build_population(self, draws: Draws) -> Conjugate:
        return self.model.totals.population(draws["mu"][..., None], draws["spread"][..., None])

    @cached_property
    def _profile(self) -> HyperposteriorProfile:
        return HyperposteriorProfile.find(self.prior, self.model.totals)

    def _tabulate_modes(self) -> Floats:
        """Three rows: log `spread`, and the conditional mode and log sd of the centre there."""
        profile = self._profile
        spreads = profile.spread_link.apply_inverse_link(profile.spread_grid)
        return np.array([np.log(spreads), profile.modes.mode, np.log(profile.modes.sd)])

    def _add_hyperparameters(
        self, modes: Any, initial_spread: float | None = None
    ) -> tuple[Any, Any]:
        """Add `mu` and `spread`. Standardising the centre about its mode removes any funnel.

        This is only a change of variables: wrong `modes` would slow the sampler, not bias it.
        """
        if not isinstance(self.prior, Pooled):
            return self.prior.to_pymc()
        centre_prior, spread_prior = self.prior.outline
        spread = spread_prior.to_pymc("spread", initval=initial_spread)
        mode, log_sd = (pt.interp(pt.log(spread), modes[0], modes[row]) for row in (1, 2))
        point = mode + pt.exp(log_sd) * pm.Flat("standardized_centre")
        mu = pm.Deterministic("mu", centre_prior.link.apply_inverse_link(point, pt))
        log_jacobian = log_sd + centre_prior.link.compute_log_jacobian(point, pt)
        pm.Potential("centre", pm.logp(centre_prior.to_pymc(), mu) + log_jacobian)
        return mu, spread
