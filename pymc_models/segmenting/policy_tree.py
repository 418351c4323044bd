"""Policy trees: shallow partitions that maximize the value of giving each leaf its best arm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from checks.arrays import Bools, Floats, Ints
from pymc_models.segmenting.covariates import CategoricalEncoder, CovariateEncoder

MIN_LEAF_SHARE = 0.05
# Both are per visitor and in sds of the gains, so they trade away little policy value.
VARIANCE_REWARD = 0.1  # favours splits that explain the gains although the best arm is unchanged
LEAF_PENALTY = 0.005
STABILITY_DRAW_COUNT = 50
_STABILITY_BIN_COUNT = 20


class TreeNode(NamedTuple):
    """Rows with `ranks[covariate_index] <= threshold` go left. A child that is None is a leaf."""

    covariate_index: int
    threshold: int
    left: "TreeNode | None"
    right: "TreeNode | None"


@dataclass(frozen=True, eq=False)
class SegmentDefinition:
    """A conjunction of conditions: a mask of allowed codes for each covariate involved."""

    allowed: dict[CovariateEncoder, Bools]

    def __str__(self) -> str:
        conditions = [encoder.format_condition(mask) for encoder, mask in self.allowed.items()]
        return " and ".join(conditions) or "everyone"

    def add_condition(self, encoder: CovariateEncoder, mask: Bools) -> "SegmentDefinition":
        return SegmentDefinition({**self.allowed, encoder: mask & self.allowed.get(encoder, True)})


def rank_codes(encoders: Sequence[CovariateEncoder], codes: Ints, gains: Floats) -> list[Ints]:
    """The rank of each code. Labels are ordered by the first principal component of `gains`."""
    centred = gains - gains.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    scores = centred @ axis * np.sign(axis[np.abs(axis).argmax()])
    code_ranks = []
    for encoder, row in zip(encoders, codes, strict=True):
        rank = np.arange(encoder.code_count)
        if isinstance(encoder, CategoricalEncoder):
            sizes = np.bincount(row, minlength=len(rank))
            rank = (np.bincount(row, scores, len(rank)) / sizes.clip(1)).argsort().argsort()
            rank[sizes == 0] = np.sort(rank[row])[len(row) // 2]  # unseen labels get the median
        code_ranks.append(rank)
    return code_ranks


def fit_tree(ranks: Ints, gains: Floats, depth: int) -> TreeNode | None:
    """The tree of maximum value: exact up to depth 2, greedy with two-level lookahead beyond.

    Args:
        ranks: Shape (covariate_count, visitor_count).
        gains: Expected utility relative to the control, shape (visitor_count, arm_count).
    """
    gain_sd = float(np.sqrt(gains.var(axis=0).sum()))
    if not gain_sd:
        return None
    min_leaf_size, penalty = MIN_LEAF_SHARE * len(gains), LEAF_PENALTY * len(gains)

    def score_leaf(totals: Floats) -> Floats:
        size, sums = totals[0], totals[1:]
        value = sums.max(axis=0) + VARIANCE_REWARD * (sums**2).sum(axis=0) / size.clip(1) - penalty
        return np.where(size >= min_leaf_size, value, -np.inf)

    def fit_node(ranks: Ints, weights: Floats, depth: int) -> TreeNode | None:
        split = _find_best_split(ranks, weights, score_leaf, depth > 1) if depth else None
        if split is None:
            return None
        is_left = ranks[split[0]] <= split[1]
        children = (fit_node(ranks[:, s], weights[:, s], depth - 1) for s in (is_left, ~is_left))
        return TreeNode(*split, *children)

    return fit_node(ranks, np.vstack([np.ones(len(gains)), gains.T / gain_sd]), depth)


def _find_best_split(
    ranks: Ints, weights: Floats, score_leaf: Callable[[Floats], Floats], look_ahead: bool
) -> tuple[int, int] | None:
    """The best (covariate_index, threshold). With `look_ahead`, each side may split once more."""
    widths, totals = ranks.max(axis=1) + 1, weights.sum(axis=1)
    best_split, best_score = None, float(score_leaf(totals[:, None])[0])
    for i, (row, width) in enumerate(zip(ranks, widths, strict=True)):
        left = np.array([np.bincount(row, w, width) for w in weights]).cumsum(axis=1)
        side_scores = np.array([score_leaf(left), score_leaf(totals[:, None] - left)])
        single_split_scores = side_scores.sum(axis=0)
        for second_row, second_width in zip(ranks, widths, strict=True) if look_ahead else ():
            cell = row * second_width + second_row
            grid = np.array([np.bincount(cell, w, width * second_width) for w in weights])
            prefix = grid.reshape(-1, width, second_width).cumsum(axis=1).cumsum(axis=2)
            for side, sums in zip(side_scores, (prefix, prefix[:, -1:] - prefix), strict=True):
                second_scores = score_leaf(sums) + score_leaf(sums[..., -1:] - sums)
                np.maximum(side, second_scores.max(axis=1), out=side)
        # Two orders of the same splits tie. The stronger split goes first, to survive pruning.
        scores = side_scores.sum(axis=0) + 1e-6 * single_split_scores
        if scores.max() > best_score:
            best_split, best_score = (i, int(scores.argmax())), float(scores.max())
    return best_split


def prune_tree(
    node: TreeNode | None, ranks: Ints, rows: Bools, is_supported: Callable[[Bools, Bools], bool]
) -> TreeNode | None:
    """Remove, bottom-up, each terminal split for which `is_supported(left, right)` is false."""
    if node is None:
        return None
    is_left = ranks[node.covariate_index] <= node.threshold
    left_rows, right_rows = rows & is_left, rows & ~is_left
    left = prune_tree(node.left, ranks, left_rows, is_supported)
    right = prune_tree(node.right, ranks, right_rows, is_supported)
    if left or right or is_supported(left_rows, right_rows):
        return node._replace(left=left, right=right)
    return None


def compute_leaf_masks(node: TreeNode | None, ranks: Ints) -> list[Bools]:
    """The row mask of each leaf, from left to right."""
    if node is None:
        return [np.ones(ranks.shape[1], bool)]
    is_left = ranks[node.covariate_index] <= node.threshold
    children = ((node.left, is_left), (node.right, ~is_left))
    return [side & leaf for child, side in children for leaf in compute_leaf_masks(child, ranks)]


def define_segments(
    node: TreeNode | None,
    encoders: Sequence[CovariateEncoder],
    code_ranks: Sequence[Ints],
    parent: SegmentDefinition,
) -> list[SegmentDefinition]:
    """The definition of each leaf, from left to right."""
    if node is None:
        return [parent]
    encoder = encoders[node.covariate_index]
    is_left = code_ranks[node.covariate_index] <= node.threshold
    return [
        *define_segments(node.left, encoders, code_ranks, parent.add_condition(encoder, is_left)),
        *define_segments(node.right, encoders, code_ranks, parent.add_condition(encoder, ~is_left)),
    ]


def compute_stability(masks: Sequence[Bools], ranks: Ints, gains: Floats, depth: int) -> Floats:
    """The share of trees, each refitted to one posterior draw, that recover each segment.

    A segment is recovered if a union of the new leaves has a Jaccard index of 0.75 with it.
    """
    widths = ranks.max(axis=1, keepdims=True) + 1
    coarse = np.where(widths > _STABILITY_BIN_COUNT, ranks * _STABILITY_BIN_COUNT // widths, ranks)
    members, recovered = np.array(masks, float), []
    for draw in np.linspace(0, gains.shape[2] - 1, STABILITY_DRAW_COUNT).astype(int):
        tree = fit_tree(coarse, gains[..., draw], depth)
        leaves = np.array(compute_leaf_masks(tree, coarse), float)
        overlap, sizes = members @ leaves.T, leaves.sum(axis=1)
        is_matched = (overlap > sizes / 2) & (len(leaves) > 1)
        intersection = (overlap * is_matched).sum(axis=1)
        union = members.sum(axis=1) + is_matched @ sizes - intersection
        recovered.append(intersection >= 0.75 * union)
    return np.asarray(np.mean(recovered, axis=0))
