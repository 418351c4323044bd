"""Named segments: estimates, claim levels and input validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from checks.errors import InputError
from checks.gate.verdict import PriorRejected
from pymc_models.claims import ClaimLevel
from pymc_models.decisions.utility import Utility
from pymc_models.distributions import Normal
from pymc_models.priors.types import Fixed, Pooled
from pymc_models.segmenting.analysis import segments
from pymc_models.segmenting.contrasts import (
    CellMeans,
    compute_homogeneity_p_values,
    pool_effects,
    select_discoveries,
)
from tests.benchmarks.segments import analyze_table, simulate_table


def build_visitors(**cells):
    """One row per visitor, from segment=[(successes, trials) for arm A, B, ...]."""
    rows = [
        (segment, arm, int(i < successes))
        for segment, arms in cells.items()
        for arm, (successes, trials) in zip("ABC", arms, strict=False)
        for i in range(trials)
    ]
    return pd.DataFrame(rows, columns=["place", "arm", "outcome"])


TWO_SEGMENTS = build_visitors(town=[(100, 1000), (220, 1000)], country=[(200, 2000), (190, 2000)])


def build_cells(effect, se):
    mean, variance = np.column_stack([0 * effect, effect]), np.column_stack([se, se]) ** 2 / 2
    return CellMeans(np.full(mean.shape, 100), mean, variance)


def analyze_by_place(table, **options):
    return segments(table, **{"control": "A", "by": "place", **options})


@pytest.mark.parametrize("far", [8, 100])
def test_outlier_is_not_shrunk_and_does_not_inflate_spread(far):
    observed = np.append(special.ndtri(np.arange(0.5, 19) / 19), far)  # the best fluke is at 1.94
    pooled = pool_effects(build_cells(observed, np.ones(20)), Pooled(), Utility(), 0.89)
    assert pooled.mean[-1, 0] == pytest.approx(far, abs=0.5)
    assert pooled.p_better[:-1].max() < 0.8


def test_outlier_beyond_widest_component_is_the_only_discovery():
    cells = build_cells(np.append(special.ndtri(np.arange(0.5, 19) / 19), 1e5), np.ones(20))
    assert pool_effects(cells, Pooled(), Utility(), 0.89).mean[-1, 0] == pytest.approx(1e5, abs=0.5)
    assert np.flatnonzero(select_discoveries(cells, Utility(), 0.08)).tolist() == [19]


@settings(max_examples=20)
@given(st.lists(st.tuples(st.floats(-1e3, 1e3), st.floats(0.01, 10)), min_size=5, max_size=60))
def test_pooled_means_stay_within_observed_range(pairs):
    observed, se = np.transpose(pairs)
    pooled = pool_effects(build_cells(observed, se), Pooled(), Utility(), 0.89)
    assert (pooled.lower < pooled.upper).all()
    assert (
        min(observed.min(), 0) - 0.1
        < pooled.mean.min()
        <= pooled.mean.max()
        < max(observed.max(), 0) + 0.1
    )


def test_large_cells_have_wald_standard_error():
    result = analyze_by_place(TWO_SEGMENTS)
    assert result.observed.effect[:, 0] == pytest.approx([-0.005, 0.12])
    textbook = np.sqrt([(0.09 + 0.095 * 0.905) / 2000, (0.09 + 0.22 * 0.78) / 1000])
    assert result.observed.se[:, 0] == pytest.approx(textbook, rel=0.02)


def test_expected_loss_cancels_shared_control_noise():
    cells = CellMeans(
        np.full((1, 3), 9), np.array([[0.0, 50.0, 50.5]]), np.array([[25.0, 1.0, 1.0]])
    )
    loss = pool_effects(cells, Fixed(Normal(0, 1e4)), Utility(), 0.89).expected_loss[0]
    gap = stats.norm(0.5, np.sqrt(2))
    assert loss[1] == pytest.approx(gap.expect(lambda x: x, lb=0), abs=0.05)  # 3.1 if independent


def test_expected_loss_resolves_far_tail():
    cells = CellMeans(np.full((1, 2), 9), np.array([[0.0, 5.0]]), np.full((1, 2), 0.5))
    loss = pool_effects(cells, Fixed(Normal(0, 1e4)), Utility(), 0.89).expected_loss[0]
    assert np.log10(loss[1]) == pytest.approx(np.log10(5.346e-8), abs=0.5)
    assert loss[0] == pytest.approx(5, abs=0.05)


@pytest.mark.slow
def test_pooling_limits_false_winners_under_null():
    results = [analyze_table(simulate_table(seed, 3000, 0.1)) for seed in range(60)]
    unpooled = [(r.observed.effect / r.observed.se > 1.598).any() for r in results]
    assert np.mean([r.winners.any() for r in results]) < 0.15 < 0.5 < np.mean(unpooled)
    assert np.mean([r.heterogeneous for r in results]) < 0.05


def test_shrinkage_depends_on_segment_size():
    table = pd.concat([TWO_SEGMENTS, build_visitors(hamlet=[(0, 4), (3, 4)])])
    effects = analyze_by_place(table).summary()
    assert effects.loc["town", "effect"] > 0.1
    assert effects.loc["hamlet", "observed"] == 0.75
    assert effects.loc["hamlet", "effect"] < 0.75 / 2
    assert effects["share"].sum() == pytest.approx(1)


def build_counts(successes, trials):
    """A table of counts from arrays that broadcast to (segment_count, arm_count)."""
    successes, trials = np.broadcast_arrays(successes, trials)
    place, arm = np.indices(trials.shape).reshape(2, -1)
    columns = {"successes": successes.ravel(), "trials": trials.ravel()}
    return {"place": place, "arm": np.array([*"ABC"])[arm], **columns}


@pytest.mark.parametrize("arm_count", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_expected_loss_is_bounded_by_the_probability_of_loss(seed, arm_count):
    rng = np.random.default_rng(seed)
    trials = np.repeat([[3], [30], [3000]], 3, axis=0) * np.ones(arm_count, int)
    successes = rng.binomial(trials, [0.4, 0.6, 0.05][:arm_count])
    effects = analyze_by_place(build_counts(successes, trials)).effects
    # Against the control B can lose at most 1, and against C only where C may be better.
    p_loss = 1 - effects.p_better[:, 0] + effects.p_better[:, 1:].sum(axis=1)
    assert (effects.expected_loss[:, 1] <= 2 * p_loss + 1e-12).all()
    assert (effects.expected_loss[:, 0] >= effects.mean[:, 0] - 1e-3).all()


def test_discoveries_match_scipy():
    effect = np.append(np.random.default_rng(0).normal([0] * 14 + [2.5] * 6), np.nan)
    selected = select_discoveries(build_cells(effect, np.ones(21)), Utility(), 0.08)[:, 0]
    expected = stats.false_discovery_control(stats.norm.sf(effect[:-1])) <= 0.08
    assert expected.any()
    assert selected.tolist() == [*expected, False]


@pytest.mark.slow
def test_few_winners_are_flukes_and_most_true_ones_are_found():
    rng, is_real = np.random.default_rng(0), np.arange(20) < 6
    samples = rng.binomial(500, 0.1 + np.outer(is_real, [0, 0.05]), (150, 20, 2))
    winners = np.array([analyze_by_place(build_counts(x, 500)).winners[:, 0] for x in samples])
    assert np.mean(winners[:, ~is_real].sum(axis=1) / winners.sum(axis=1).clip(1)) < 0.08
    assert winners[:, is_real].mean() > 0.55


def test_tiny_cells_rarely_reject_homogeneity_under_null():
    trials = np.array([[1000.0] * 2] * 2 + [[3.0] * 2] * 8)
    samples = np.random.default_rng(0).binomial(trials.astype(int), 0.5, (1000, 10, 2))
    p_values = [compute_homogeneity_p_values(CellMeans.from_counts(x, trials)) for x in samples]
    assert np.mean(np.less(p_values, 0.04)) < 0.05
    assert not analyze_by_place(build_counts([[500, 500], [0, 3]], trials[1:3])).heterogeneous


def test_overall_effect_far_beyond_the_segments_standard_errors():
    result = analyze_by_place(build_counts([[2, 0], [0, 2], [0, 1_314_669]], 6_573_343))
    assert result.overall.mean[0, 0] == pytest.approx(0.2 / 3, abs=1e-5)


def test_counts_are_not_expanded_to_visitors():
    result = analyze_by_place(build_counts([[10**8, 2 * 10**8], [10**8] * 2], 10**9))
    assert result.effects.mean[:, 0] == pytest.approx([0.1, 0], abs=1e-5)
    assert result.to_dict()["estimated_on"] == 4 * 10**9
    assert len(result.visitors.outcome) == 8


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.integers(0, 6)] * 4), min_size=1, max_size=5))
def test_small_counts_give_ordered_interval_or_nan(counts):
    cells = {f"s{i}": [(a, a + b), (c, c + d)] for i, (a, b, c, d) in enumerate(counts)}
    result = analyze_by_place(build_visitors(first=[(1, 2), (0, 1)], **cells))
    rows = result.summary()
    known = rows.dropna()
    assert list(known.index) == list(rows.index[rows["observed"].notna()])
    assert ((known["lower"] < known["effect"]) & (known["effect"] < known["upper"])).all()
    assert "nan" not in result.text


def test_named_segments_are_exploratory():
    result = analyze_by_place(TWO_SEGMENTS)
    assert set(result.summary()["claim"]) == {ClaimLevel.EXPLORATORY}
    assert result.to_dict()["overall"][0]["claim"] == "honest_estimate"
    assert result.heterogeneous
    assert result.text.count("ship") == result.text.count("For everyone, ship B") == 1


def test_tiny_sample_gets_no_recommendation_and_bounded_interval():
    result = analyze_by_place(build_visitors(town=[(0, 3), (3, 3)]))
    assert result.effects.upper.max() < 1
    assert "ship" not in result.text


def test_claim_level_follows_selection_and_replication():
    assert not ClaimLevel.earned(chosen_blind=False, held_again=True).actionable
    assert ClaimLevel.earned(chosen_blind=True) == "honest_estimate"
    assert ClaimLevel.earned(chosen_blind=True, held_again=True) == "confirmed"


def test_cost_and_direction_change_choice():
    assert analyze_by_place(TWO_SEGMENTS).summary().loc["town", "choice"] == "B"
    assert analyze_by_place(TWO_SEGMENTS, cost=0.2).summary().loc["town", "choice"] == "A"
    reversed_goal = analyze_by_place(TWO_SEGMENTS, lower_is_better=True)
    assert reversed_goal.summary().loc["town", "p_better"] < 0.001
    assert "stop B and keep A" in reversed_goal.text


def test_imbalanced_allocation_is_post_stratified():
    table = build_visitors(keen=[(50, 100), (450, 900)], cool=[(90, 900), (10, 100)])
    result = analyze_by_place(table)
    assert result.overall.mean[0, 0] == pytest.approx(0, abs=1e-3)  # the raw difference is 0.32
    assert "by more than chance" in result.text
    assert result.to_dict()["overall"][0]["claim"] == "exploratory"
    assert "honest" not in result.text


def test_segment_without_treated_visitors_has_no_expected_loss():
    table = pd.concat([TWO_SEGMENTS, build_visitors(hamlet=[(1, 4)])])
    losses = analyze_by_place(table).summary()["expected_loss"]
    assert losses.index[losses.isna()].tolist() == ["hamlet"]


def test_columns_are_crossed_and_missing_values_form_segment():
    table = TWO_SEGMENTS.assign(age=np.resize([30, 4, np.nan], len(TWO_SEGMENTS)))
    assert analyze_by_place(table, by="age").summary().index.tolist() == ["4", "30", "(missing)"]
    crossed = analyze_by_place(table, by=["place", "age"]).summary()
    means = table[(table["place"] == "town") & (table["age"] == 4)].groupby("arm")["outcome"].mean()
    assert crossed.loc["place = town and age = 4", "observed"] == pytest.approx(means.B - means.A)


def test_segments_are_sorted_naturally():
    table = TWO_SEGMENTS.assign(
        week=np.resize(["week 10", "", "Week 9", "-2", "1.5"], len(TWO_SEGMENTS))
    )
    result = analyze_by_place(table, by="week")
    assert result.summary().index.tolist() == ["-2", "1.5", "Week 9", "week 10", "(missing)"]
    assert "whether a few segments are outliers" in result.text


def test_counts_match_visitor_rows():
    counts = TWO_SEGMENTS.groupby(["place", "arm"], as_index=False)["outcome"].agg(
        conversions="sum", visitors="size"
    )
    counts.loc[4] = ["Total", "", *counts[["conversions", "visitors"]].sum()]
    result = analyze_by_place(counts)
    pd.testing.assert_frame_equal(result.summary(), analyze_by_place(TWO_SEGMENTS).summary())
    assert "on 'conversions' (out of 'visitors'). Left out as a total" in result.text


@pytest.mark.parametrize(("role", "scale"), [("percent", 100), ("proportion", 1)])
def test_published_rates_match_counts(cli, tmp_path, role, scale):
    counts = pd.DataFrame(build_counts([[10, 22], [0, 19]], [[100], [200]]))
    rates = counts.assign(rate=scale * counts["successes"] / counts["trials"]).drop(
        columns="successes"
    )
    rates.to_csv(file := tmp_path / "rates.csv", index=False)
    expected = analyze_by_place(build_counts([[10, 22], [0, 19]], [[100], [200]]))
    run = cli("segments", file, "--by", "place", f"--{role}", "rate", "--json")
    assert run.json["segments"] == expected.to_dict()["segments"]
    with pytest.raises(InputError, match="with trials only"):
        analyze_by_place(rates, successes="trials", **{role: "rate"})


def test_missing_revenue_is_rejected():
    with pytest.raises(InputError, match="Write 0 for one who spent nothing"):
        analyze_by_place(TWO_SEGMENTS.assign(outcome=TWO_SEGMENTS["outcome"].map({1: 19.5})))


def test_total_row_is_dropped():
    table = pd.concat(
        [TWO_SEGMENTS, pd.DataFrame({"arm": ["Total"], "outcome": TWO_SEGMENTS["outcome"].sum()})]
    )
    pd.testing.assert_frame_equal(
        analyze_by_place(table).summary(), analyze_by_place(TWO_SEGMENTS).summary()
    )


def test_rejected_prior_requires_override():
    with pytest.raises(PriorRejected):
        analyze_by_place(TWO_SEGMENTS, prior="normal(5,0.1)", plausible=(-0.1, 0.1))
    forced = analyze_by_place(
        TWO_SEGMENTS, prior="normal(5,0.1)", plausible=(-0.1, 0.1), override="a drill"
    )
    assert "a drill" in forced.text
    assert forced.provenance()["override"] == "a drill"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "Z"}, "no arm 'Z'"),
        ({"by": "outcome"}, "both the outcome and"),
        ({"by": None, "covariates": ["place", "Outcome"]}, "both the outcome and"),
        ({"by": "arm"}, "both the arm and"),
        ({"by": "nowhere"}, "no column 'nowhere'"),
        ({"by": []}, "at least one"),
        ({"by": None}, "Give either"),
        ({"covariates": "place"}, "not both"),
        ({"by": "id"}, "the limit is 1,000"),
        ({"by": "copy"}, "No segment has visitors in every arm"),
        ({"arm": "same"}, "holds 1 arm"),
        ({"outcome": "same"}, "for every visitor"),
        ({"outcome": "copy"}, "row 0"),
        ({"by": None, "covariates": "same"}, "No covariate varies"),
        ({"outcome": "arm"}, "two roles"),
        ({"outcome": "outcome", "trials": "id"}, "not both"),
        ({"successes": "id", "trials": "outcome"}, "more than the trials"),
        (
            {"successes": "outcome", "trials": "id", "by": None, "covariates": "place"},
            "sums to 18,003,000",
        ),
        ({"holdout": 1}, "holdout"),
        ({"depth": 9}, "depth"),
        ({"prob": 89}, "between 0 and 1"),
        ({"prior": "empirical"}, "overstates"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        analyze_by_place(
            TWO_SEGMENTS.assign(
                id=range(1, len(TWO_SEGMENTS) + 1), copy=TWO_SEGMENTS["arm"], same=0
            ),
            **options,
        )


def test_named_segments_pickle(tmp_path):
    TWO_SEGMENTS.to_csv(path := tmp_path / "test.csv", index=False)
    result = analyze_by_place(path)
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.to_json(), restored.provenance()) == (result.to_json(), result.provenance())


def test_command_outputs_json_and_exit_status(cli, tmp_path):
    TWO_SEGMENTS.to_csv(file := tmp_path / "test.csv", index=False)
    run = cli("segments", file, "--control", "A", "--by", "place", "--json")
    assert {"segment", "share", "effect", "lower", "upper", "claim"} <= {*run.json["segments"][0]}
    assert cli("segments", file, "--control", "Z", "--by", "place").status == 2
    assert cli("segments", file, "--control", "A", "--covariates", "outcome").status == 2
