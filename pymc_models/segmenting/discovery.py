"""Segment discovery: fit a policy tree to the forest's effects, and prune unsupported splits."""

from dataclasses import dataclass

import numpy as np

from checks.arrays import Bools, Floats, Ints
from pymc_models.decisions.utility import Utility
from pymc_models.segmenting import policy_tree
from pymc_models.segmenting.forest_fit import ForestFit
from pymc_models.segmenting.policy_tree import SegmentDefinition
from pymc_models.tables.table import Table

MAX_CANDIDATE_COUNT = 6  # only the most important covariates may define a segment
MAX_SAMPLE_SIZE = 10_000  # predicted effects are noise-free, so more rows would not change the tree
MIN_SPLIT_PROBABILITY = 0.95
MIN_SPLIT_Z_SCORE = 2.5


@dataclass(frozen=True, eq=False)
class DiscoveredSegments:
    """A partition of all visitors, with the forest's preferred arm for each segment."""

    definitions: list[SegmentDefinition]
    best_arm_index: Ints
    stability: Floats

    def assign_rows(self, table: Table) -> Ints:
        """Each row's segment index."""
        encoders = {encoder for definition in self.definitions for encoder in definition.allowed}
        codes = {encoder: encoder.encode(table) for encoder in encoders}
        segment_index = np.zeros(len(table), np.int64)
        for i, definition in enumerate(self.definitions):
            conditions = [mask[codes[encoder]] for encoder, mask in definition.allowed.items()]
            segment_index[np.all(conditions, axis=0)] = i
        return segment_index


def discover_segments(
    forest: ForestFit, utility: Utility, depth: int, rng: np.random.Generator
) -> DiscoveredSegments:
    """Find segments using only the forest's training rows."""
    visitors, arm_count = forest.visitors, len(forest.visitors.arms)
    sample = rng.permutation(len(visitors))[:MAX_SAMPLE_SIZE]
    gains = utility.compute_gains(forest.predict_draws(forest.codes[:, sample]))
    mean_gains = gains.mean(axis=2)

    candidates = np.sort(np.argsort(-forest.importance)[:MAX_CANDIDATE_COUNT])
    encoders, codes = [forest.encoders[i] for i in candidates], forest.codes[candidates]
    code_ranks = policy_tree.rank_codes(encoders, codes[:, sample], mean_gains)
    ranks = np.array([rank[row] for rank, row in zip(code_ranks, codes, strict=True)])

    def is_supported(left: Bools, right: Bools) -> bool:
        """Require both the posterior and the raw data, so that the prior alone makes no split."""
        rows = left | right
        cells = visitors.select_rows(rows).aggregate_cells(right[rows].astype(np.int64), 2)
        side_gains = np.array([gains[side[sample]].mean(axis=0) for side in (left, right)])
        predicted = side_gains[0] - side_gains[1]
        observed = np.subtract(*utility.compute_gains(cells.effect))
        best_arms = side_gains.mean(axis=2).argmax(axis=1).tolist()
        for a, b in [best_arms, *([k, 0] for k in range(1, arm_count))]:
            z = (observed[a] - observed[b]) / np.sqrt(cells.variance[:, [a, b]].sum())
            p_same_sign = np.mean((predicted[a] - predicted[b]) * z > 0)
            if abs(z) > MIN_SPLIT_Z_SCORE and p_same_sign >= MIN_SPLIT_PROBABILITY:
                return True
        return False

    tree = policy_tree.fit_tree(ranks[:, sample], mean_gains, depth)
    tree = policy_tree.prune_tree(tree, ranks, np.ones(len(visitors), bool), is_supported)
    masks, stability = policy_tree.compute_leaf_masks(tree, ranks[:, sample]), np.array([np.nan])
    if tree:
        subset = slice(MAX_SAMPLE_SIZE // 5)
        stability = policy_tree.compute_stability(
            [mask[subset] for mask in masks], ranks[:, sample[subset]], gains[subset], depth
        )
    return DiscoveredSegments(
        policy_tree.define_segments(tree, encoders, code_ranks, SegmentDefinition({})),
        np.array([mean_gains[mask].mean(axis=0).argmax() for mask in masks]),
        stability,
    )
