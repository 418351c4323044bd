"""Partial pooling with heavy tails or a size trend for NUTS, with all discrete variables summed.

The groups and the tail level are integrated out. Each branch, with and without a trend, maps the
same standardised variables to its own centre and slope. Without a trend the standardised slope has
a Normal pseudo-prior (Carlin and Chib, 1995), so the sum of the branches is close to one Normal.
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
from pymc_models.distributions import Normal
from pymc_models.families.base import Family
from pymc_models.families.population import Hyperparameters, PopulationShape
from pymc_models.inference.parameterization import Parameterization
from pymc_models.inference.robust_hyperposterior import (
    BranchProfile,
    RobustHyperposterior,
    find_profiles,
)
from pymc_models.inference.robust_quadrature import build_hyperposterior
from pymc_models.models.base import Draws
from pymc_models.priors.population import SLOPE_PRIOR
from pymc_models.priors.types import Hierarchical

_TABLE_SIZE = 64


@dataclass(frozen=True, eq=False)
class RobustParameterization(Parameterization):
    prior: Hierarchical
    shape: PopulationShape

    @cached_property
    def variable_names(self) -> list[str]:
        trend = ["size_slope"] * bool(self.shape.trend_probability)
        return ["mu", "spread", *trend, *["tail_level"] * self.shape.has_tails]

    def build(self) -> pm.Model:
        best = max(self._profiles, key=lambda profile: profile.log_integral)
        start = best.spread_link.apply_inverse_link(best.spread_grid[best.log_mass.argmax()])
        groups, counts = self._hyperposterior.groups, self._hyperposterior.counts
        return self._build_model(groups.outcome, groups, counts, self._tabulate_modes(), start)

    def build_with_shared_inputs(self) -> tuple[pm.Model, Collection[str]]:
        inputs = {name: pytensor.shared(v, name) for name, v in self.compute_inputs().items()}
        design = self.model.totals.take(self.model.totals.size > 0)
        model = self._build_model(inputs["outcome"], design, np.ones(len(design)), inputs["modes"])
        return model, inputs.keys()

    def compute_inputs(self) -> Draws:
        totals = self.model.totals
        outcome = totals.outcome[totals.size > 0].astype(float)
        return {"outcome": outcome, "modes": self._tabulate_modes()}

    def sample_group_values(self, draws: Draws, rng: np.random.Generator) -> Draws:
        values = self.shape.draw_posterior_values(self.model.totals, _flatten(draws), rng)
        return {self.model.quantity: values.reshape(*draws["mu"].shape, -1)}

    def summarize_pooling(self, draws: Draws, rng: np.random.Generator) -> tuple[Floats, Floats]:
        totals, values = self.model.totals, _flatten(draws)
        data_weight, _ = self.shape.average_over_draws(totals, values)
        return data_weight, self.shape.draw_prior_values(totals.create_empty(), values, rng)

    @cached_property
    def _hyperposterior(self) -> RobustHyperposterior:
        groups, index = self.model.totals.deduplicate()
        return build_hyperposterior(self.prior, self.shape, groups, np.bincount(index), level=1)

    @cached_property
    def _profiles(self) -> list[BranchProfile]:
        return find_profiles(self._hyperposterior)

    def _tabulate_modes(self) -> Floats:
        """Evenly spaced log spreads and `LaplaceApproximations`, shape (64, 6, branch_count)."""
        ends = [p.spread_link.apply_inverse_link(p.spread_grid[[0, -1]]) for p in self._profiles]
        spreads = np.geomspace(np.min(ends), np.max(ends), _TABLE_SIZE)
        tables = [
            [np.log(spreads), *profile.interpolate_modes(profile.spread_link.apply_link(spreads))]
            for profile in self._profiles
        ]
        return np.ascontiguousarray(np.transpose(tables))

    def _build_model(
        self,
        outcome: Any,
        design: Family,
        counts: Floats,
        modes: Any,
        initial_spread: float | None = None,
    ) -> pm.Model:
        """This is only a change of variables: wrong `modes` would slow the sampler, not bias it."""
        with pm.Model() as model:
            spread = self.prior.outline[1].to_pymc("spread", initval=initial_spread)
            centres, slopes, log_priors = self._add_branches(pt.as_tensor(modes), spread)
            log_joint = log_priors[:, None] + self._build_log_evidence(
                outcome, design, counts, centres, spread, slopes
            )
            log_density = pm.Potential("evidence", pt.logsumexp(log_joint))
            # A uniform variable draws the branch and the level from their conditional posterior.
            thresholds = pt.exp(log_joint - log_density).ravel().cumsum()[:-1]
            index = (pm.Uniform("selector") > thresholds).sum()
            level_count = len(self.shape.tails.weights)
            pm.Deterministic("mu", centres[index // level_count])
            pm.Deterministic("size_slope", slopes[index // level_count])
            pm.Deterministic("tail_level", index % level_count)
        return model

    def _add_branches(self, modes: Any, spread: Any) -> tuple[Any, Any, Any]:
        """Each branch's centre, slope and log prior, from shared standardised variables."""
        centre_prior, p_trend = self.prior.outline[0], self.shape.trend_probability
        position = (pt.log(spread) - modes[0, 0, 0]) / (modes[1, 0, 0] - modes[0, 0, 0])
        position = pt.clip(position, 0, _TABLE_SIZE - 1.001)
        index = pt.floor(position).astype("int64")
        row = modes[index] + (position - index) * (modes[index + 1] - modes[index])
        points, slopes, log_sds, slope_sds, regressions = (row[field] for field in range(1, 6))

        points += pt.exp(log_sds) * pm.Flat("standardized_centre")
        log_priors = log_sds
        if p_trend:
            z = pm.Flat("standardized_slope")
            points, slopes = points + regressions * slope_sds * z, slopes + slope_sds * z
            with_trend = pm.logp(SLOPE_PRIOR.to_pymc(), slopes[1]) + pt.log(p_trend * slope_sds[1])
            without_trend = pm.logp(Normal(0.0, 1.0).to_pymc(), z) + np.log1p(-p_trend)
            log_priors += pt.stack([without_trend, with_trend])
        centres = centre_prior.link.apply_inverse_link(points, pt)
        log_priors += centre_prior.link.compute_log_jacobian(points, pt)
        return centres, slopes, log_priors + pm.logp(centre_prior.to_pymc(), centres)

    def _build_log_evidence(
        self, outcome: Any, design: Family, counts: Floats, centres: Any, spread: Any, slopes: Any
    ) -> Any:
        """The log likelihood and the level's log prior, shape (branch_count, level_count)."""
        tails = self.shape.tails
        dimensions = 1 + bool(self.shape.trend_probability), len(tails.scales), len(design)
        # One flat vector of (branch, component, group) keeps the graph small and quick to compile.
        branch, component, group = np.indices(dimensions).reshape(3, -1)
        own_centres = self.shape.compute_centres(
            design.take(group), centres[branch], slopes[branch], pt
        )
        spreads = tails.compute_spreads(spread, design.conjugate.link)[component]
        groups = design.take(group)
        if not design.is_censored.any():  # a simulation may then replace the outcomes
            groups = design.from_arrays(pt.cast(outcome, "float64")[group], groups.design)
        populations = design.population(own_centres, spreads)
        log_likelihoods = groups.compute_marginal_kernel(populations, pt)
        log_weights = np.log(np.maximum(tails.weights, 1e-300))[..., None]
        log_joint = log_likelihoods.reshape(dimensions)[:, None] + log_weights
        log_evidence = (pt.logsumexp(log_joint, axis=2) * counts).sum(axis=-1)
        return log_evidence + np.log(tails.level_probabilities)


def _flatten(draws: Draws) -> Hyperparameters:
    return Hyperparameters._make(map(np.ravel, Hyperparameters.from_draws(draws)))
