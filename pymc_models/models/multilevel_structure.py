"""Groups that shrink towards groups like them: regions, covariates and periods.

On the family's link scale, a row's value is the centre plus one effect from each level. The prior's
`spread` is shared equally among the levels, so that a group is as far from the centre as it is
under plain pooling, which is what the gate judged. Unless the prior's tails are light, the groups'
effects are a scale mixture, and with periods each group has its own path (see `trends`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate
from pymc_models.distributions.links import NUMPY, Linear, Link, MathBackend, Values
from pymc_models.families.base import Family
from pymc_models.families.measurements import (
    NOISE_SPREAD_PRIOR,
    build_noise_prior,
    compute_rounding_squares,
)
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.latent.structure import (
    TAIL_SCORE,
    Hyperprior,
    HyperValues,
    Nesting,
    RandomEffect,
)
from pymc_models.models.base import Draws, Model
from pymc_models.models.case_mix import CaseMix
from pymc_models.models.design import MultilevelDesign, Target
from pymc_models.models.leaf_layout import LeafLayout
from pymc_models.models.trends import Trends, build_change_size_prior
from pymc_models.priors.population import ScaleMixture
from pymc_models.priors.types import Pooled


class RawMeasurements(NamedTuple):
    values: Floats
    row_index: Ints
    """The design row of each value. No row is empty."""


@dataclass(frozen=True, eq=False)
class MultilevelStructure(Model):
    """The levels, their priors and the values that they predict."""

    prior: Pooled
    layout: LeafLayout
    rows: Family
    """An entry for each row of the design. For measurements, their means at an sd of 1."""
    measurements: RawMeasurements | None = None

    # Description

    @property
    def name(self) -> str:
        return "multilevel"

    @property
    def link(self) -> Link:
        return self.rows.conjugate.link

    @property
    def design(self) -> MultilevelDesign:
        return self.layout.design

    @cached_property
    def tails(self) -> ScaleMixture:
        """The scale mixture of the groups' effects."""
        tails = self.prior.select_tails(int(np.count_nonzero(self.data.totals.size)))
        is_normal = self.design.cells is not None or not self.design.is_conjugate
        if is_normal and tails.outlier_weights and not isinstance(self.link, Linear):
            return tails.merge_widest()
        return tails

    @property
    def has_outliers(self) -> bool:
        return len(self.tails.scales) > 1

    @cached_property
    def trends(self) -> Trends | None:
        cells = self.design.cells
        return Trends(cells) if cells and self.prior.tails != "light" else None

    @cached_property
    def spread_priors(self) -> Mapping[str, Hyperprior]:
        """By each spread's name: the level's own prior, or else its share of the common one."""
        names = {level.name: level.spread_name for level in self.design.levels}
        levels = [*names, *(["trend"] if self.trends else [])]
        shared = Hyperprior(self.prior.outline[1], len(levels) ** -0.5)
        own = {level: Hyperprior(prior) for level, prior in self.prior.level_spreads.items()}
        return {names.get(level, "trend_spread"): own.get(level, shared) for level in levels}  # type: ignore[call-overload]

    @cached_property
    def hyperpriors(self) -> Mapping[str, Hyperprior]:
        """Those of the spreads, and of every other scalar whose prior is independent."""
        spread_prior, priors = self.prior.outline[1], dict(self.spread_priors)
        if self.trends:
            priors["change_size"] = Hyperprior(build_change_size_prior(spread_prior))
        if self.measurements:
            priors["noise"] = Hyperprior(build_noise_prior(spread_prior))
            priors["noise_spread"] = Hyperprior(NOISE_SPREAD_PRIOR)
        return priors

    @property
    def parameter_names(self) -> list[str]:
        """The continuous parameters, with conjugate values and sds integrated out."""
        effects = [level.effect_name for level in self.design.explicit_levels]
        trends = ["change_probability", "trend_effect"] if self.trends else []
        others = [name for name in self.hyperpriors if name not in self.spread_priors]
        return ["mu", *self.spread_priors, *effects, *trends, *others]

    @property
    def ranked_variables(self) -> Mapping[str, str]:
        names = [*self.parameter_names, self.quantity, *(["sd"] if self.measurements else [])]
        names += ["tail_level"] * self.has_outliers
        return dict(zip(names, names, strict=True))

    @cached_property
    def group_squares(self) -> Floats:
        """Each group's sum of squared deviations of its measurements from their rows' means."""
        assert self.measurements
        squares = self.row_groups.sum_children(self.row_statistics.squares)
        values, group_count = self.measurements.values, len(self.totals)
        return squares + compute_rounding_squares(values, self.observation_groups, group_count)

    @cached_property
    def case_mix(self) -> CaseMix | None:
        """The rows' covariates, if they vary within groups and the link is not linear."""
        scaling, size = self.design.scaling, self.rows.size
        if not (scaling and scaling.varies_by_row.any() and self.rows.is_additive):
            return None
        columns = self.design.get_level("covariate").rows
        return CaseMix(columns, size / size.sum(), scaling.varies_by_row.astype(float))

    @cached_property
    def row_statistics(self) -> SufficientStatistics:
        """Those of the measurements in each row."""
        assert self.measurements
        values, row_index = self.measurements
        return SufficientStatistics.from_values(row_index, values, len(self.rows))

    @cached_property
    def group_sizes(self) -> NDArray[Any]:
        if self.measurements is None:
            return self.totals.design
        return np.bincount(self.observation_groups, minlength=len(self.totals))

    @property
    def total_names(self) -> tuple[str, str]:
        return ("average", "count") if self.measurements else super().total_names

    @cached_property
    def coords(self) -> Mapping[str, Sequence[Any]]:
        coords: dict[str, Sequence[Any]] = {
            role: factor.labels for role, factor in self.data.factors.items()
        }
        if self.data.covariates:
            coords["covariate"] = [term for each in self.data.covariates for term in each.terms]
        if "period" in coords:
            coords["period_step"] = coords["period"][1:]
        if self.design.levels[-1].name == "cell":
            coords["cell"] = range(self.design.levels[-1].size)
        if self.trends:
            coords["trend_step_index"] = range(len(self.trends.step_cells))
        if self.observation_dim == "row":
            coords["row"] = range(len(self.observation_groups))
        return coords

    @cached_property
    def dims(self) -> Mapping[str, Sequence[str]]:
        dims = dict.fromkeys([self.quantity, "sd", "precision", "component"], "group")
        dims |= {"trend_effect": "cell", "trend_step": "trend_step_index"}
        dims |= dict.fromkeys([*self.observations, *self.constants], self.observation_dim)
        dims |= {"cell_value": self.design.levels[-1].dim}
        dims |= {self._get_contrast_name(name): name for name in self._contrast_names}
        for level in self.design.explicit_levels:
            dims |= dict.fromkeys([level.effect_name, f"{level.name}_z"], level.dim)
        return {name: [dim] for name, dim in dims.items()}

    @property
    def observations(self) -> Draws:
        if self.measurements:
            return {"measurement": self.measurements.values}
        return {self.total_names[0]: self.rows.outcome}

    @property
    def observation_groups(self) -> Ints:
        return self.design.row_groups[self.measurements.row_index if self.measurements else ...]

    @property
    def constants(self) -> Draws:
        sizes = {} if self.measurements else {self.total_names[1]: self.rows.design}
        return sizes | {"group_of_row": np.array(self.data.labels)[self.observation_groups]}

    @property
    def observation_dim(self) -> str:
        is_by_group = np.array_equal(self.observation_groups, np.arange(len(self.totals)))
        return "group" if is_by_group and not self.measurements else "row"

    @cached_property
    def row_groups(self) -> Nesting:
        return Nesting(self.design.row_groups, len(self.totals))

    # Functions of the parameters

    def compute_typical(self, draws: Draws) -> Floats:
        """The centre on the link scale, in the latest period."""
        point, weights = self.link.apply_link(draws["mu"]), self.design.period_weights
        return np.asarray(
            point if weights is None else point + draws["period_effect"] @ weights[-1]
        )

    def compute_predictor(self, draws: Draws, target: Target, xp: MathBackend = NUMPY) -> Values:
        """The sum of the centre and the explicit effects, for the rows or the groups."""
        point = self.link.apply_link(draws["mu"], xp)[..., None]
        for level in self.design.explicit_levels:
            point = point + level.apply(target, draws[level.effect_name])
        if "trend_effect" in draws:
            point = point + self.design.levels[-1].apply(target, draws["trend_effect"])
        return point

    def compute_expected(self, draws: Draws, target: Target, xp: MathBackend = NUMPY) -> Values:
        """The values at that predictor. Those of the groups are risk-adjusted."""
        point = self.compute_predictor(draws, target, xp)
        if target == "rows":
            return self.link.apply_inverse_link(point, xp)
        return self.standardize(point, draws, xp)

    def standardize(self, points: Values, draws: Draws, xp: MathBackend = NUMPY) -> Values:
        """The values at `points` (..., point) on the link scale, averaged over the case mix."""
        if self.case_mix is None:
            return self.link.apply_inverse_link(points, xp)
        return self.case_mix.standardize(points, draws["covariate_effect"], self.link, xp)

    def compute_contrasts(self, draws: Draws) -> dict[str, Floats]:
        """A typical group's value in each region and period, and each slope on the link scale."""
        design, contrasts = self.design, {}
        point = self.compute_typical(draws)[..., None]
        for level, nesting in zip(design.region_levels, self.layout.nestings, strict=False):
            point = nesting.expand_parents(point) + draws[level.effect_name]
            contrasts[str(level.name)] = self.standardize(point, draws)
        if design.period_weights is not None:
            drift = draws["period_effect"] @ design.period_weights.T
            point = self.link.apply_link(draws["mu"])[..., None] + drift
            contrasts["period"] = self.standardize(point, draws)
        if design.scaling:
            contrasts["covariate"] = draws["covariate_effect"] @ design.scaling.slope_weights.T
        return contrasts

    def compute_lasting_predictor(self, draws: Draws) -> Floats:
        """Each group's predictor in the latest period, without the noise of that cell."""
        point = self.compute_predictor(draws, "groups")
        if "cell_effect" in draws:
            point -= self.design.levels[-1].apply("groups", draws["cell_effect"])
        return np.asarray(point)

    @property
    def _contrast_names(self) -> list[str]:
        return [level.name for level in self.design.levels if not level.is_group_specific]

    def _get_contrast_name(self, level_name: str) -> str:
        return "slope" if level_name == "covariate" else f"{level_name}_{self.quantity}"

    def compute_sds(self, draws: Draws, spread_name: str) -> Values:
        """The prior sd of a level's effects, on a new last axis: a group's is its component's."""
        if spread_name != "spread" or "component" not in draws:
            return draws[spread_name][..., None]
        spreads, components = (
            self.tails.compute_spreads(draws["spread"], self.link),
            draws["component"],
        )
        if isinstance(spreads, np.ndarray):
            return np.take_along_axis(spreads, components, -1)
        return spreads[components]

    def build_population(self, draws: Draws, target: Target) -> Conjugate:
        """The prior of the values of a conjugate last level."""
        last = self.design.levels[-1]
        sds = self.compute_sds(draws, last.spread_name)
        sds = last.apply(target, sds) if sds.shape[-1] > 1 and target == "rows" else sds
        return self.rows.population(self.compute_expected(draws, target), sds)

    @cached_property
    def group_effect(self) -> RandomEffect:
        return RandomEffect("spread", self.tails, self.link)

    def get_hyperparameters(self, draws: Draws) -> HyperValues:
        """Those of `latent`, from draws on one axis."""
        hyperparameters = {name: draws[name][:, None] for name in self.hyperpriors}
        if self.has_outliers:
            scores = self.group_effect.level_thresholds
            hyperparameters[TAIL_SCORE] = scores[draws["tail_level"]][:, None]
        return hyperparameters
