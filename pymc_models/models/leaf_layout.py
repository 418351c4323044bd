"""A multilevel design as the plain arrays of `pymc_models.latent`, and draws in both forms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.latent.structure import Nesting, Paths
from pymc_models.models.base import Draws
from pymc_models.models.design import MultilevelDesign, VarianceComponent
from pymc_models.models.trends import Trends


@dataclass(frozen=True, eq=False)
class LeafLayout:
    design: MultilevelDesign

    @property
    def group_count(self) -> int:
        return self.design.get_level("group").size

    @cached_property
    def last_level_leaves(self) -> Ints:
        """The leaf of each cell or, without cells, of each group."""
        if cells := self.design.cells:
            return cells.positions * self.group_count + cells.groups
        return np.arange(self.group_count)

    @cached_property
    def leaf_count(self) -> int:
        return (int(self.last_level_leaves.max()) // self.group_count + 1) * self.group_count

    @cached_property
    def row_order(self) -> Ints | slice:
        """The rows in the order of their leaves."""
        if self.design.cells is None:
            return slice(None)
        return np.argsort(self.last_level_leaves[self.design.levels[-1].rows], kind="stable")

    @cached_property
    def rows(self) -> Nesting:
        """The leaf of each row, in `row_order`."""
        last_level_rows = self.design.levels[-1].rows[self.row_order]
        return Nesting(self.last_level_leaves[last_level_rows], self.leaf_count)

    @property
    def dense_levels(self) -> list[VarianceComponent]:
        return [level for level in self.design.levels if not level.is_nested]

    @cached_property
    def row_terms(self) -> Ints:
        """The covariate terms that vary within groups. They come first among the dense terms."""
        scaling = self.design.scaling
        return np.flatnonzero(scaling.varies_by_row if scaling else [])

    @cached_property
    def row_covariates(self) -> Floats:
        """The row terms in `row_order`, shape (row_term_count, row_count)."""
        if not len(self.row_terms):
            return np.empty((0, len(self.rows.parents)))
        loadings = self.design.get_level("covariate").rows
        return np.array([loadings[self.row_order, term] for term in self.row_terms])

    @cached_property
    def matrix(self) -> Floats:
        """The dense terms at each leaf, without the row terms."""
        leaves = self.rows.parents
        first = np.flatnonzero(np.diff(leaves, prepend=-1))
        rows = np.arange(len(leaves))[self.row_order][first]
        matrix = np.zeros((sum(level.size for level in self.dense_levels), self.leaf_count))
        for level, block in zip(self.dense_levels, self._split_terms(matrix.T), strict=True):
            loadings = level.rows[rows]
            block[leaves[first]] = loadings if level.basis is None else level.basis[loadings]
        matrix[self.row_terms] = 0
        return matrix

    @cached_property
    def nestings(self) -> list[Nesting]:
        """The parents of each level of regions, then of the groups."""
        nestings, parents, parent_count = [], np.zeros(self.group_count, np.int64), 1
        for level in [*self.design.region_levels, self.design.get_level("group")]:
            own_parents = np.zeros(level.size, np.int64)
            own_parents[level.groups] = parents
            nestings.append(Nesting(own_parents, parent_count))
            parents, parent_count = level.groups, level.size
        return nestings

    def build_paths(self, trends: Trends) -> Paths:
        variances = np.zeros(self.leaf_count)
        variances[self.last_level_leaves[trends.step_cells]] = trends.durations
        variances = variances.reshape(-1, self.group_count)[1:]
        prior, is_step = trends.change_prior, variances > 0
        variances = np.where(is_step, variances, 1e-6)
        return Paths("trend_spread", variances, is_step, "change_size", (prior.a, prior.b))

    def name_effects(self, trace: Draws) -> Draws:
        """The effects in a sampler's `trace`, by their names in the model."""
        blocks = self._split_terms(trace["coefficients"][..., 1:])
        draws = {level.effect_name: b for level, b in zip(self.dense_levels, blocks, strict=True)}
        for index, level in enumerate(self.design.region_levels):
            draws[level.effect_name] = trace[f"region_{index}"]
        if "effect" in trace:
            draws["group_effect"] = trace["effect"]

        def select_cells(values: Floats) -> Floats:
            return values.reshape(*values.shape[:-2], -1).take(self.last_level_leaves, -1)

        if "path" in trace:
            draws["trend_effect"] = select_cells(trace["path"] - trace["effect"][..., None, :])
        if "cell_effect" in trace:
            draws["cell_effect"] = select_cells(trace["cell_effect"])
        return draws

    def stack_coefficients(self, centre: Floats, draws: Draws) -> Floats:
        """The `centre` on the link scale, then the effects of the dense terms."""
        return np.column_stack([centre, *(draws[level.effect_name] for level in self.dense_levels)])

    def sum_region_effects(self, draws: Draws) -> Floats:
        """The effects of each innermost region and its ancestors; without regions, one zero."""
        offsets = np.zeros((len(draws["mu"]), 1))
        for level, nesting in zip(self.design.region_levels, self.nestings, strict=False):
            offsets = nesting.expand_parents(offsets) + draws[level.effect_name]
        return offsets

    def compute_intercepts(self, coefficients: Floats, draws: Draws) -> Floats:
        """Each leaf's linear predictor without the row terms, shape (draw_count, leaf_count)."""
        intercepts = coefficients[:, :1] + coefficients[:, 1:] @ self.matrix
        by_group = self.nestings[-1].expand_parents(self.sum_region_effects(draws))
        by_group += draws.get("group_effect", 0.0)
        intercepts += np.tile(by_group, self.leaf_count // self.group_count)
        for name in "trend_effect", "cell_effect":
            if name in draws:
                intercepts[:, self.last_level_leaves] += draws[name]
        return np.asarray(intercepts)

    def _split_terms(self, values: Floats) -> list[Floats]:
        ends = np.cumsum([level.size for level in self.dense_levels], dtype=int)
        return np.split(values, ends, axis=-1)[:-1]
