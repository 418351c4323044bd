"""The policy tree and the covariate encoders, without the forest."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checks.errors import InputError
from pymc_models.segmenting import policy_tree
from pymc_models.segmenting.covariates import detect_imbalance, encode_covariates, fit_encoders
from pymc_models.tables.reading import read_table


def build_gains(effect):
    return np.stack([0 * effect, effect], axis=1)


def compute_value(leaves, gains):
    return sum(gains[rows].sum(axis=0).max() for rows in leaves)


@pytest.mark.parametrize("seed", range(5))
def test_fit_tree_matches_exhaustive_search(seed, monkeypatch):
    for setting in ("VARIANCE_REWARD", "LEAF_PENALTY", "MIN_LEAF_SHARE"):
        monkeypatch.setattr(policy_tree, setting, 0)
    rng = np.random.default_rng(seed)
    ranks, gains = rng.integers(4, size=(3, 60)), rng.normal(size=(60, 3))
    cuts = [row <= cut for row in ranks for cut in range(4)]
    best = max(
        compute_value([root & left, root & ~left, ~root & right, ~root & ~right], gains)
        for root, left, right in product(cuts, repeat=3)
    )
    assert compute_value(
        policy_tree.compute_leaf_masks(policy_tree.fit_tree(ranks, gains, 2), ranks), gains
    ) == pytest.approx(best)


def test_fit_tree_finds_pure_interaction():
    ranks = np.array(list(product(range(6), repeat=3))).T
    gains = build_gains(np.where((ranks[0] < 3) == (ranks[2] < 3), 1.0, -1.0))
    assert policy_tree.fit_tree(ranks, gains, 1) is None
    assert (
        compute_value(
            policy_tree.compute_leaf_masks(policy_tree.fit_tree(ranks, gains, 2), ranks), gains
        )
        == 108
    )


def test_fit_tree_splits_unequal_gains_with_same_best_arm():
    ranks = np.array(list(product(range(10), repeat=2))).T
    assert policy_tree.fit_tree(ranks, build_gains(1.0 + (ranks[1] > 6)), 2) == (1, 6, None, None)
    assert policy_tree.fit_tree(ranks, build_gains(np.ones(100)), 2) is None


def test_stability_separates_signal_from_noise():
    rng = np.random.default_rng(0)
    ranks = rng.integers(10, size=(4, 400))
    noise = np.stack([ranks[i] > cut for i, cut in rng.integers((4, 9), size=(50, 2))], axis=1)
    halves, real = [ranks[0] <= 4, ranks[0] > 4], (ranks[0] > 4)[:, None]
    assert (
        policy_tree.compute_stability(halves, ranks, build_gains(real + 0.1 * noise), 2).min()
        > 0.95
    )
    assert (
        policy_tree.compute_stability(halves, ranks, build_gains(0.1 * real + noise), 1).max() < 0.3
    )


@given(st.integers(0, 1000), st.floats(1e-3, 1e6), st.data())
def test_numeric_condition_matches_encoded_rows(seed, scale, data):
    x = np.random.default_rng(seed).normal(size=300) * scale
    table = read_table({"x": x})
    (covariate,), _ = fit_encoders(table, ["x"])
    cut = data.draw(st.integers(1, covariate.code_count - 2))
    name, sign, edge = covariate.format_condition(np.arange(covariate.code_count) > cut).split()
    assert (name, sign) == ("x", ">=")
    assert ((covariate.encode(table) > cut) == (x >= float(edge))).all()


def test_definitions_format_labels_and_missing_values():
    n = np.arange(120)
    place = np.array(["north", "south", "", "east"])[n % 4]
    table = read_table(
        {"place": place, "age": np.where(n % 5, n % 5, np.nan), "id": n.astype("U3")}
    )
    covariates, _ = fit_encoders(table, ["place", "age"])
    codes = encode_covariates(covariates, table)
    gains = build_gains(np.where(np.isin(place, ["north", ""]) & (n % 5 >= 3), 1.0, -1.0))
    code_ranks = policy_tree.rank_codes(covariates, codes, gains)
    ranks = np.array([rank[row] for rank, row in zip(code_ranks, codes, strict=True)])
    definitions = policy_tree.define_segments(
        policy_tree.fit_tree(ranks, gains, 2),
        covariates,
        code_ranks,
        policy_tree.SegmentDefinition({}),
    )
    labels = " | ".join(map(str, definitions))
    assert "age >= 3" in labels
    assert "(age < 3 or missing)" in labels
    assert "is neither missing nor north" in labels or "is neither east nor south" in labels
    assert covariates[0].encode(read_table({"place": ["unseen"]})) == covariates[0].code_count - 1


def test_date_encoder_preserves_order_and_formats_dates():
    days = np.datetime64("2025-11-01") + np.arange(400) % 250
    table = read_table({"joined": [*(f"{day} 09:30" for day in days), ""]})
    (covariate,), _ = fit_encoders(table, ["joined"])
    name, sign, edge = covariate.format_condition(np.arange(covariate.code_count) > 40).split()
    assert (name, sign) == ("joined", ">=")
    assert (covariate.encode(table) > 40).tolist() == [*(days >= np.datetime64(edge)), False]
    with pytest.raises(InputError, match="year-month-day"):
        covariate.encode(read_table({"joined": ["03/04/2026"]}))


def test_categorical_encoder_normalizes_boolean_labels():
    (member,), _ = fit_encoders(read_table({"member": ["True", "False"] * 5}), ["member"])
    codes = member.encode(read_table({"member": ["True", "TRUE", "yes", "1", "0", "maybe"]}))
    assert codes.tolist() == [1, 1, 1, 1, 0, 2]


def test_fit_encoders_notes_text_among_numbers():
    table = read_table({"age": [*map(str, range(18, 90)), "unknown"] * 5})
    assert "text such as 'unknown', so it has no order" in fit_encoders(table, ["age"])[1][0]


def test_detect_imbalance_flags_only_dependent_covariate():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=(3, 2000))
    assert not any(detect_imbalance(codes, rng.integers(3, size=2000)).any() for _ in range(100))
    confounded_arm = (rng.random(2000) < 0.3 + codes[1] / 250) * 1
    assert detect_imbalance(codes, confounded_arm).tolist() == [False, True, False]
