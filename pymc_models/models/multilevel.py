"""The multilevel `Model`: simulation from its structure, its observations and its likelihoods."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Bools, Floats, Ints
from checks.errors import InputError
from pymc_models.data.dataset import Dataset
from pymc_models.distributions import Gamma
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.measurements import (
    Measurements,
    build_precision_population,
)
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.latent.marginals import integrate_groups
from pymc_models.latent.structure import (
    LatentModel,
    Nesting,
)
from pymc_models.models.base import Draws
from pymc_models.models.design import build_multilevel_design
from pymc_models.models.leaf_layout import LeafLayout
from pymc_models.models.multilevel_latent import build_latent_model
from pymc_models.models.multilevel_pymc import build_pymc_model
from pymc_models.models.multilevel_structure import MultilevelStructure, RawMeasurements
from pymc_models.priors.population import select_components
from pymc_models.priors.types import Pooled

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class MultilevelModel(MultilevelStructure):
    @classmethod
    def from_dataset(cls, data: Dataset, prior: Pooled) -> Self:
        if np.count_nonzero(data.totals.size) < 2:
            raise InputError("Pooling needs data on two or more groups, which this table lacks.")
        design, used_rows, row_index = build_multilevel_design(data)
        layout = LeafLayout(design)
        if data.rows.has_known_noise:
            rows = data.rows.take(used_rows).aggregate(row_index)
            return cls(prior, data, data.totals, layout, rows)
        measurements = RawMeasurements(data.rows.outcome, row_index)
        return cls(prior, data, data.totals, layout, _average_rows(measurements), measurements)

    def to_pymc(self) -> "pm.Model":
        return build_pymc_model(self)

    @cached_property
    def latent(self) -> LatentModel:
        return build_latent_model(self)

    # Sampling

    def sample_prior(self, rng: np.random.Generator) -> Draws:
        draws = {"mu": np.asarray(self.prior.outline[0].draw(rng))}
        for name, (prior, share) in self.hyperpriors.items():
            draws[name] = np.asarray(share * prior.draw(rng))
        for level in self.design.explicit_levels:
            if not level.is_group_specific:
                draws[level.effect_name] = rng.normal(0, draws[level.spread_name], level.size)
        if self.has_outliers:
            draws["tail_level"] = np.asarray(self.tails.draw_levels(rng, 1)[0])
        if self.trends:
            draws["change_probability"] = np.asarray(self.trends.change_prior.draw(rng))
        return self.resample_groups(draws, rng)

    def resample_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        draws, shape = dict(draws), draws["mu"].shape
        if self.has_outliers:
            draws["component"] = self.sample_components(draws, len(self.totals), rng)
        for level in self.design.explicit_levels:
            if level.is_group_specific:
                sds = self.compute_sds(draws, level.spread_name)
                draws[level.effect_name] = rng.normal(0, sds, (*shape, level.size))
        if trends := self.trends:
            steps = trends.sample_steps(draws, trends.durations, rng)
            draws["trend_effect"] = trends.accumulate_steps(steps)
        if self.design.is_conjugate:
            row_values = self.build_population(draws, "rows").draw(rng)
            cells = self._fill_cells(self.build_population(draws, "groups").draw(rng), row_values)
            reported = cells[..., self.design.levels[-1].groups]
            return draws | {"cell_value": cells, self.quantity: reported}
        draws[self.quantity] = values = self.compute_expected(draws, "groups")
        if self.measurements:
            draws["sd"] = _build_precisions(draws).draw(rng, values.shape) ** -0.5
        return draws

    def sample_components(self, draws: Draws, count: int, rng: np.random.Generator) -> Ints:
        """The mixture components of `count` groups, from their prior."""
        weights = self.tails.weights[draws["tail_level"]][..., None]
        return select_components(weights, rng.random((*draws["mu"].shape, count)))

    def _fill_cells(self, group_values: Floats, row_values: Floats) -> Floats:
        last = self.design.levels[-1]
        cells = np.empty((*group_values.shape[:-1], last.size))
        cells[..., last.groups], cells[..., last.rows] = group_values, row_values
        return cells

    @cached_property
    def last_level_data(self) -> Family:
        """The rows aggregated by the last level, which may have effects without any."""
        last = self.design.levels[-1]
        observed, index = np.unique(last.rows, return_inverse=True)
        positions = np.full(last.size, len(observed))
        positions[observed] = np.arange(len(observed))
        return self.rows.aggregate(index).concatenate(self.rows.create_empty()).take(positions)

    def forecast_values(self, draws: Draws, rng: np.random.Generator) -> Floats | None:
        shared, shape = self.design.period_weights, draws[self.quantity].shape
        if shared is None:
            return None
        step_sd = np.median(np.linalg.norm(np.diff(shared, axis=0), axis=1))
        point = self.compute_lasting_predictor(draws)
        point += rng.normal(0, step_sd * draws["period_spread"])[..., None]
        if trends := self.trends:
            point += trends.sample_steps(draws, np.full(shape[-1], trends.next_duration), rng)
        if self.design.is_conjugate:
            centres = self.link.apply_inverse_link(point)
            return np.asarray(
                self.rows.population(centres, draws["cell_spread"][..., None]).draw(rng)
            )
        if self.design.cells:
            point = rng.normal(point, draws["cell_spread"][..., None])
        return np.asarray(self.standardize(point, draws))

    def complete_draws(self, draws: Draws, rng: np.random.Generator) -> Draws:
        design, added = self.design, {}
        for name, (_, share) in self.spread_priors.items():
            added[f"{name}_unshared"] = draws[name] / share
        for level in design.explicit_levels:
            sds = self.compute_sds(draws, level.spread_name)
            added[f"{level.name}_z"] = draws[level.effect_name] / sds
        if self.trends:
            added["trend_step"] = self.trends.compute_steps(draws["trend_effect"])
        for name, values in self.compute_contrasts(draws).items():
            added[self._get_contrast_name(name)] = values
        if self.measurements:
            added["precision"] = draws["sd"] ** -2
        if design.is_conjugate:
            row_values = self.rows.update(self.build_population(draws, "rows")).draw(rng)
            added["cell_value"] = cells = self._fill_cells(draws[self.quantity], row_values)
            cells[..., design.levels[-1].groups] = draws[self.quantity]  # already drawn
        return draws | added

    # Observations

    def _pair_observations(self, draws: Draws) -> tuple[Family, Floats]:
        """The observations, and the parameter of each in these complete draws."""
        if self.design.is_conjugate:
            return self.rows, draws["cell_value"][..., self.design.levels[-1].rows]
        values = self.compute_expected(draws, "rows")
        if self.measurements is None:
            return self.rows, values
        sds = draws["sd"][..., self.observation_groups]
        return Measurements(self.measurements.values, sds), values[..., self.measurements.row_index]

    def sample_observations(self, draws: Draws, rng: np.random.Generator) -> Draws:
        observations, values = self._pair_observations(draws)
        return dict.fromkeys(self.observations, observations.simulate(values, rng).outcome)

    def simulate_groups(self, values: Floats, rng: np.random.Generator) -> tuple[Self, Floats]:
        outcomes = self._unaggregated.simulate(values[self.observation_groups], rng).outcome
        return self.with_observations(dict.fromkeys(self.observations, outcomes)), values

    def aggregate_observations(self, observations: Draws) -> Family:
        (outcomes,), totals = observations.values(), self.totals
        if not totals.is_additive:  # a total is a weighted mean
            groups = self.observation_groups
            outcomes = outcomes * self._unaggregated.size / totals.size[groups]
        sums = Nesting(self.observation_groups, len(totals)).sum_children(outcomes)
        return totals.from_arrays(sums, totals.design)

    def with_observations(self, observations: Draws) -> Self:
        (outcomes,), model = observations.values(), super().with_observations(observations)
        if self.measurements is None:
            return replace(model, rows=self.rows.from_arrays(outcomes, self.rows.design))
        return model._with_measurements(outcomes, self.measurements.row_index)

    def combine(self, other: Self) -> Self:
        model = super().combine(other)
        if self.measurements is None or other.measurements is None:
            return replace(model, rows=self.rows.combine(other.rows))
        values = np.append(self.measurements.values, other.measurements.values)
        return model._with_measurements(values, np.tile(self.measurements.row_index, 2))

    def select_groups(self, keep: Bools) -> Self:
        kept_rows = keep[self.design.row_groups]
        layout = LeafLayout(self.design.select_rows(kept_rows))
        model = replace(super().select_groups(keep), layout=layout)
        if self.measurements is None:
            return replace(model, rows=self.rows.take(kept_rows))
        (values, row_index), kept = self.measurements, keep[self.observation_groups]
        return model._with_measurements(values[kept], kept_rows.cumsum()[row_index[kept]] - 1)

    def _with_measurements(self, values: Floats, row_index: Ints) -> Self:
        measurements = RawMeasurements(values, row_index)
        return replace(self, rows=_average_rows(measurements), measurements=measurements)

    @property
    def _unaggregated(self) -> Family:
        """The observations, in the family and with the precision that `totals` aggregates."""
        if self.measurements is None:
            return self.rows
        values = self.measurements.values
        return Measurements(values, np.full(len(values), self.data.rows.design[0]))

    def predict_totals(
        self, draws: Draws, size: ArrayLike | None, rng: np.random.Generator
    ) -> Family:
        design = self.totals
        if self.measurements:
            design = Rates.create_empty(len(design)).resize(np.maximum(self.group_sizes, 1))
        if self.design.cells:  # as much data as in the group's last period with any
            last_cells = np.array(self.design.levels[-1].groups)
            last_cells[self.design.row_groups] = self.design.levels[-1].rows
            latest = self.last_level_data.take(last_cells)
            design = design.resize(latest.size.round().clip(1)) if self.measurements else latest
        design = design if size is None else design.resize(size)
        values = draws[self.quantity]
        if self.measurements:
            design = Measurements(values, draws["sd"] / np.sqrt(design.design))
        return design.simulate(values, rng)

    # Likelihoods

    def compute_log_likelihood(self, draws: Draws) -> Floats:
        observations, values = self._pair_observations(draws)
        return np.asarray(observations.log_likelihood(values).sum(axis=-1))

    def compute_group_log_likelihood(self, draws: Draws, rng: np.random.Generator) -> Floats:
        shape, flat, totals, rows = draws["mu"].shape, flatten_draws(draws), self.totals, self.rows
        log_likelihood = integrate_groups(
            self.latent,
            self.get_hyperparameters(flat),
            self.layout.stack_coefficients(self.link.apply_link(flat["mu"]), flat),
            self.layout.sum_region_effects(flat),
            flat.get("change_probability", np.empty(0)),
            rng,
        )
        value = totals.aggregate_all().update(totals.defaults(None).flat).mean
        if self.design.is_conjugate:  # the constants that the kernels leave out
            population = rows.population(value, self.spread_priors["spread"].distribution.ppf(0.5))
            constants = rows.compute_log_marginal(population) - rows.compute_marginal_kernel(
                population
            )
            log_likelihood += self.row_groups.sum_children(constants)
        elif self.measurements is None:
            kernels = rows.compute_link_log_likelihood(self.link.apply_link(value))
            log_likelihood += self.row_groups.sum_children(rows.log_likelihood(value) - kernels)
        # Given a group's total, its split among rows does not depend on a value that they share.
        by_row = self._unaggregated.log_likelihood(value)
        log_split = np.bincount(self.observation_groups, by_row, len(totals))
        log_split -= np.where(totals.size > 0, totals.log_likelihood(value), 0)
        return log_likelihood.reshape(*shape, -1) - log_split


def flatten_draws(draws: Draws) -> Draws:
    """The same draws on one axis."""
    axis_count = np.ndim(draws["mu"])
    return {name: np.reshape(d, (-1, *np.shape(d)[axis_count:])) for name, d in draws.items()}


def _average_rows(measurements: RawMeasurements) -> Measurements:
    values, row_index = measurements
    statistics = SufficientStatistics.from_values(row_index, values, int(row_index.max()) + 1)
    return Measurements(statistics.mean, 1.0 / np.sqrt(statistics.size))


def _build_precisions(draws: Draws) -> Gamma:
    return build_precision_population(draws["noise"][..., None], draws["noise_spread"][..., None])
