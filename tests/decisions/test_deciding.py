"""`decide`: its figures, its rules, its sources and its paragraph."""

import re
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

from checks.errors import InputError
from pymc_models.decisions.arm_posterior import ConjugateArmPosterior, SampledArmPosterior
from pymc_models.decisions.deciding import decide
from pymc_models.decisions.planning import plan
from pymc_models.decisions.sample_ratio import MISMATCH_P_VALUE, compute_mismatch_p_value
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.value_of_information import compute_value_of_information
from pymc_models.distributions import Beta
from pymc_models.examples import halloway, salmon


def label_arms(*counts):
    return dict(zip("ABCDEFG", counts, strict=False))


decide_flat = partial(decide, prior="flat")
WESTFIELD = label_arms((10, 100), (20, 100))


@pytest.mark.parametrize(
    ("counts", "p_last", "first_loss", "last_loss"),
    [
        ([(5, 50), (10, 50)], 0.91391214, 0.09902101, 0.00286717),
        ([(10, 100), (20, 100)], 0.97517303, 0.09851857, 0.00047936),
        ([(6, 16), (10, 16)], 0.91532320, 0.22861719, 0.00639497),
        ([(50, 100), (60, 100)], 0.92142625, 0.10050766, 0.00246845),
        ([(100, 50000), (100, 50000)], 0.5, 1.1314147e-4, 1.1314147e-4),
        ([(150, 1000), (100, 1000)], 0.00035764, 1.3715423e-6, 0.04990157),
        ([(0, 6), (0, 2)], 0.7, 0.15909091, 0.03409091),
        ([(0, 100), (5, 100)], 0.98552350, 0.04915734, 0.00013773),
        ([(461, 1172), (27, 222), (63, 1363), (0, 1052), (0, 1)],
         0.36801334, 0.07447889, 0.13467196),
    ],
)  # fmt: skip
def test_decide_matches_reference_values(counts, p_last, first_loss, last_loss):
    table = decide_flat(label_arms(*counts)).columns()
    actual = [table["p_best"][-1], table["expected_loss"][0], table["expected_loss"][-1]]
    assert actual == pytest.approx([p_last, first_loss, last_loss], abs=1e-8)


def test_decide_matches_reference_values_for_five_arms():
    table = decide_flat(label_arms(*[(s, 1000) for s in range(100, 121, 5)])).columns()
    expected = [0.0220257, 0.0589489, 0.1360039, 0.2766369, 0.5063846]
    assert table["p_best"] == pytest.approx(expected, abs=1e-7)
    assert table["expected_loss"][-1] == pytest.approx(0.00508514, abs=1e-8)


def test_expected_loss_reports_unit_and_relative_loss():
    decision = decide(label_arms((48, 100), (60, 100))).to_dict()
    assert decision["arms"][0]["expected_loss"] == pytest.approx(0.118936, abs=1e-6)
    assert decision["relative_loss"]["A"] == pytest.approx(0.2607, abs=1e-4)
    assert decision["unit"] == "rate"


def test_relative_lift_quantiles_match_sampling_when_mean_is_infinite():
    (lift,) = decide(label_arms((0, 100), (5, 100))).lifts
    rng = np.random.default_rng(0)
    ratio = rng.beta(6, 96, 400_000) / rng.beta(1, 101, 400_000)
    actual = [lift.relative_lower, lift.relative_median, lift.relative_upper]
    assert [(ratio - 1 < q).mean() for q in actual] == pytest.approx([0.055, 0.5, 0.945], abs=0.003)


class TestMonetaryUtility:
    def test_costs_reverse_the_ranking_in_the_salmon_example(self):
        by_rate = decide(salmon.ARMS, prior=salmon.INFORMED).columns()
        assert by_rate["p_best"][1] == pytest.approx(0.84226397, abs=1e-8)
        assert by_rate["expected_loss"] == pytest.approx([0.09849963, 0.00759053], abs=1e-8)
        decision = salmon.decision(threshold=1)
        assert decision.columns()["profit"] == pytest.approx([174.545, -4.545], abs=1e-3)
        assert decision.columns()["p_best"][0] == pytest.approx(0.975932, abs=1e-6)
        assert decision.choice == "A"
        assert "B has the better rate but loses money" in decision.text
        assert decision.text.index("conflict") < decision.text.index("best estimate")

    def test_volume_scales_profit_and_loss(self):
        table = decide(salmon.ARMS, value=1000, cost=[30, 300], volume=100).columns()
        assert table["total_profit"] == pytest.approx([35888.9, 31111.1], abs=0.1)
        assert table["total_loss"] == pytest.approx(100 * table["expected_loss"])

    def test_per_arm_values_match_reference_probability(self):
        table = decide_flat(label_arms((31, 112), (24, 102)), value=[4.95, 5.95]).columns()
        assert table["p_best"][1] == pytest.approx(0.546366, abs=1e-6)

    def test_value_is_a_cost_when_lower_is_better(self):
        plain = decide_flat(WESTFIELD, lower_is_better=True).columns()
        priced = decide_flat(WESTFIELD, lower_is_better=True, value=50).columns()
        assert priced["expected_loss"] == pytest.approx(50 * plain["expected_loss"])
        assert priced["p_best"][0] == pytest.approx(0.97517303)


class TestRules:
    def test_action_is_none_without_rule(self):
        decision = decide(label_arms((100, 1000), (300, 1000)))
        assert (decision.action, decision.choice) == (None, None)
        assert "Choose a threshold" in decision.text

    def test_threshold_determines_action(self):
        assert decide(label_arms((5, 50), (10, 50)), threshold=0.001).action == "continue"
        assert decide(WESTFIELD, threshold=0.001).choice == "B"
        assert decide(WESTFIELD, threshold=0.001, lower_is_better=True).choice == "A"

    @pytest.mark.parametrize(
        ("counts", "options"),
        [
            ([(100, 10000), (0, 5)], {"threshold": 0.001}),
            ([(20, 10000), (0, 100)], {"threshold": 0.001}),
            ([(20, 10000), (0, 100)], {"threshold": 0.01}),
            ([(0, 10000), (0, 5)], {"threshold": 0.001}),
            ([(100, 10000), (0, 0)], {"threshold": 0.001}),
            ([(9900, 10000), (5, 5)], {"threshold": 0.001}),
            ([(100, 10000), (0, 5)], {"threshold": 0.001, "lower_is_better": True}),
            ([(10, 10000), (0, 5)], {"rope": (-0.001, 0.001)}),
            ([(9990, 10000), (5, 5)], {"rope": (-0.001, 0.001)}),
        ],
    )
    def test_prior_driven_result_does_not_stop(self, counts, options):
        decision = decide_flat(label_arms(*counts), **options)
        assert decision.action == "continue"
        assert "Keep testing: a choice must come from the data" in decision.text

    @pytest.mark.parametrize(
        "counts", [[(100, 10000), (3, 5)], [(10_000, 100_000), (20_000, 200_000)], [(0, 9000)] * 2]
    )
    def test_unequal_or_zero_count_arms_can_stop(self, counts):
        assert decide(label_arms(*counts), threshold=0.001).action == "stop"

    @pytest.mark.parametrize(
        ("second", "options", "reading", "choice"),
        [
            ((1300, 10000), {}, "ship", "B"),
            ((1010, 10000), {}, "flat", "A"),
            ((700, 10000), {}, "worse", "A"),
            ((700, 10000), {"lower_is_better": True}, "ship", "B"),
            ((1100, 10000), {}, "not enough data", None),
            ((1300, 10000), {"rope": (-0.1, 0.1), "relative_rope": True}, "ship", "B"),
            ((1300, 10000), {"rope": (-0.1, 0.1)}, "flat", "A"),
        ],
    )
    def test_rope_reading_determines_choice(self, second, options, reading, choice):
        decision = decide(label_arms((1000, 10000), second), **{"rope": (-0.01, 0.01), **options})
        assert (decision.columns()["reading"][1], decision.choice) == (reading, choice)

    def test_p_in_rope_matches_normal_closed_form(self):
        effects = label_arms((0, 1e-6), (-0.413, 0.139))
        inside = decide(effects, family="estimates", rope=(-0.1, 0.1)).columns()["p_in_rope"][1]
        assert inside == pytest.approx(np.ptp(special.ndtr(np.array([0.513, 0.313]) / 0.139)))

    def test_text_flags_probable_but_trivial_effect(self):
        huge = label_arms((1_000_000, 10**7), (1_005_000, 10**7))
        for rule in ({"rope": (-0.01, 0.01)}, {"threshold": 0.001}):
            assert "high probability of a trivial effect" in decide(huge, **rule).text
        assert "trivial" not in decide(WESTFIELD, threshold=0.001).text

    def test_conflicting_criteria_continue(self):
        decision = decide(WESTFIELD, threshold=0.001, rope=(-0.05, 0.05))
        assert decision.action == "continue"
        assert "Keep testing: the rules disagree" in decision.text

    def test_sustained_rule_requires_streak(self):
        rule = {"threshold": 0.001, "sustained_rounds": 2, "looks": [50, 100]}
        assert [decide(WESTFIELD, held=n, **rule).action for n in (0, 1)] == ["continue", "stop"]


class TestOneSidedRope:
    @pytest.mark.parametrize(
        ("second", "options", "reading", "choice"),
        [
            (990, {"rope": (-0.01, np.inf)}, "ship", "B"),
            (900, {"rope": (-0.01, np.inf)}, "not enough data", None),
            (700, {"rope": (-0.01, np.inf)}, "worse", "A"),
            (1010, {"rope": (-np.inf, 0.01), "lower_is_better": True}, "ship", "B"),
            (700, {"rope": (-np.inf, 0.01)}, "flat", "A"),
            (1300, {"rope": (-np.inf, 0.1), "relative_rope": True}, "ship", "B"),
        ],
    )
    def test_reading_determines_choice(self, second, options, reading, choice):
        decision = decide(label_arms((1000, 10000), (second, 10000)), **options)
        assert (decision.columns()["reading"][1], decision.choice) == (reading, choice)
        assert np.isfinite(decision.plot_lift().axes[0].get_xlim()).all()

    def test_non_inferiority_at_margin_ships_at_nominal_rate(self):
        result = plan([0.3, 0.2799], looks=[3000], rope=(-0.02, np.inf))
        assert result.p_wrong == pytest.approx(0.055, abs=0.003)


class TestText:
    def test_every_arm_is_named(self):
        text = decide(label_arms(*[(100 + arm, 1000) for arm in range(7)])).text
        assert all(re.search(rf"\d for {label}\b", text) for label in "ABCDEFG")

    def test_paragraph_states_probability_loss_and_wrong_stops(self):
        text = decide_flat(
            WESTFIELD, threshold=0.001, looks=[100], rates=[0.15, 0.175]
        ).paragraphs()[0]
        assert text.startswith("Choose B: that is safe now")
        assert re.search(
            r"There is a 97.5 percent probability B is better;[^.]* 0.0005 in rate", text
        )
        assert "look at 100 an arm; true rates of 0.15 and 0.175), 130 stopped, 16 of them" in text
        assert re.search(r"with identical arms, \d+ would stop", text)
        assert "inflate a lift" in text
        assert "The prior is Beta(1, 1)" in text
        assert len(text.split()) < 150
        assert "significant" not in text

    def test_posterior_scenario_is_reported_with_identical_arms_scenario(self):
        text = decide(WESTFIELD, threshold=0.001).text
        assert re.search("drawn from the posterior, which flatter the rule.* identical arms", text)

    def test_exact_results_do_not_depend_on_seed(self):
        first, second = (decide(WESTFIELD, threshold=0.001, seed=seed) for seed in (0, 1))
        assert first.to_json() == second.to_json()

    def test_large_sizes_fall_back_to_simulation(self):
        replays = decide(
            label_arms((10**8, 10**9), (10**8 + 10**4, 10**9)), threshold=1e-6
        ).to_dict()["replays"]
        assert replays["method"] == "simulated"
        assert 0 < replays["p_wrong"] < replays["p_stop"] < 1

    def test_simulation_of_empty_arms_never_stops(self):
        assert decide(label_arms((0, 0), (0, 0)), threshold=0.5).to_dict()["replays"]["p_stop"] == 0

    def test_inflation_is_omitted_when_rope_keeps_control(self):
        decision = decide(WESTFIELD, rope=(-0.5, 0.5))
        assert decision.choice == "A"
        assert "inflate" not in decision.text

    def test_loss_of_control_is_stated_when_it_is_kept_but_not_leading(self):
        text = decide_flat(WESTFIELD, rope=(-0.5, 0.5)).text
        assert "The expected cost of that choice is 0.099 in rate." in text

    def test_identical_arms_scenario_counts_stops_that_leave_control(self):
        text = decide(WESTFIELD, rope=(-0.5, 0.5)).text
        assert re.search(r"would stop, (0|fewer than 1) of them leaving the control", text)

    def test_inflation_sentence_follows_simulated_lifts(self):
        clear = decide(label_arms((1000, 10_000), (1400, 10_000)), rope=(-0.01, 0.01))
        assert "inflate" not in clear.text
        assert "Those stops showed a lead" in clear.text
        tied = decide(WESTFIELD, threshold=0.001, rates=[0.1, 0.1]).text
        assert "where there was none" in tied
        assert "for a true 0" not in tied

    @pytest.mark.parametrize("control", ["A", "B"])
    def test_prior_driven_rope_reading_does_not_stop(self, control):
        decision = decide_flat(
            label_arms((10, 10_000), (0, 5)), rope=(-0.001, 0.001), control=control
        )
        assert decision.action == "continue"
        assert "must come from the data" in decision.text

    def test_shipping_arm_is_named_before_list_is_truncated(self):
        decision = decide(label_arms(*[(100, 1000)] * 6, (200, 1000)), rope=(-0.01, 0.01))
        assert 'reads "ship" for G, and "not enough data" for B, C, D and 2 more' in decision.text

    def test_sustained_rounds_above_look_count_is_rejected(self):
        with pytest.raises(InputError, match="could never stop"):
            decide(WESTFIELD, threshold=0.001, looks=[100], sustained_rounds=2, held=1)
        table = {"test": ["x", "x"], "arm": ["A", "B"], "successes": [1, 90], "trials": [99, 99]}
        with pytest.raises(InputError, match="could never stop"):
            decide(table, by="test", threshold=0.001, sustained_rounds=2)

    @pytest.mark.parametrize("name", ["prob", "seed", "held", "sustained_rounds", "family", "more"])
    @pytest.mark.parametrize("value", ["a", 2.5, [1, 2, 3], 1e30])
    def test_option_of_wrong_type_raises_input_error(self, name, value):
        with pytest.raises(InputError):
            decide(WESTFIELD, threshold=0.001, **{name: value})

    @pytest.mark.parametrize("lower_is_better", [False, True])
    def test_loss_screening_matches_full_quadrature(self, lower_is_better):
        wins = np.random.default_rng(0).binomial(200, np.linspace(0.1, 0.3, 30)[:, None], (30, 200))
        utility = Utility.from_options(30, lower_is_better=lower_is_better)
        posterior = ConjugateArmPosterior(
            Beta(1.0 + wins, 201.0 - wins), resolve_tails=False, utility=utility
        )
        threshold = np.median(posterior.expected_loss.min(axis=0))
        np.testing.assert_array_equal(
            posterior.is_loss_below(threshold), posterior.expected_loss < threshold
        )

    def test_plot_has_distinct_labels_and_no_axis_offset(self):
        counts = {f"A long headline, number {n}": (10**8 + 50_000 * n, 10**9) for n in (1, 2)}
        figure = decide(counts).plot()
        figure.draw_without_rendering()
        assert len({text.get_text() for text in figure.legends[0].get_texts()}) == 2
        assert not figure.axes[0].xaxis.get_offset_text().get_text()

    def test_loss_is_not_rounded_to_threshold(self):
        assert "is 0.00048 in rate" in decide_flat(WESTFIELD, threshold=0.0005).text

    def test_probability_is_capped_by_draw_count(self):
        draws = np.random.default_rng(0).normal([0, 10], 1, (200, 2))
        assert "an over 99.5 percent probability" in decide(draws).text


class TestValueOfInformation:
    def test_value_matches_reference(self):
        decision = decide_flat(label_arms((5, 50), (10, 50)), more=50)
        assert decision.value_of_round == pytest.approx(0.00051372, abs=1e-8)

    @pytest.mark.parametrize(("cost", "words"), [(40, ": more than"), (60, "no more than")])
    def test_value_is_compared_with_round_cost(self, cost, words):
        decision = decide(
            label_arms((5, 50), (10, 50)), more=50, value=10, volume=10_000, round_cost=cost
        )
        assert words in decision.text

    @pytest.mark.parametrize("family", ["rates", "events"])
    def test_value_converges_to_value_of_perfect_information(self, family):
        options = {"family": family, "lower_is_better": True}
        decisions = [decide(WESTFIELD, more=n, **options) for n in (100, 10**4, 10**9)]
        values = [decision.value_of_round for decision in decisions]
        assert values == sorted(values)
        assert values[-1] == pytest.approx(decisions[0].columns()["expected_loss"][0], rel=1e-4)

    @pytest.mark.parametrize("more", [0.3, 3])
    def test_value_under_sceptical_prior_matches_closed_form(self, more):
        effects = label_arms((0, 1), (0, 1))
        decision = decide(effects, family="estimates", prior="sceptical(0.2)", more=more)
        variance = 1 / (1 / 0.2**2 + 1 / 2)
        move = variance / np.sqrt(variance + 2 * more**2)
        assert decision.value_of_round == pytest.approx(move / np.sqrt(2 * np.pi), rel=0.02)

    def test_value_from_draws_matches_enumeration(self):
        exact = decide(label_arms((100, 1000), (110, 1000)), more=1000)
        posterior = exact.comparison.posterior
        draws = posterior.distribution.draw(np.random.default_rng(0), (2, 400_000))[:, None]
        actual = compute_value_of_information(
            SampledArmPosterior(draws, data=posterior.data), exact.additional_round.design
        )
        assert actual == pytest.approx(exact.value_of_round, rel=0.03)

    def test_value_for_estimates_matches_closed_form(self):
        decision = decide(label_arms((0, 1), (0, 1)), family="estimates", more=1)
        assert decision.value_of_round == pytest.approx(1 / np.sqrt(2 * np.pi))


class TestSampleRatio:
    def test_doubtful_split_is_shown_with_p_value(self):
        decision = decide(label_arms((8502, 44_700), (8279, 45_489)))
        expected = stats.binomtest(44_700, 44_700 + 45_489).pvalue
        assert f"sample ratio mismatch, p = {expected:.2g}" in decision.text
        assert not decision.to_dict()["split"]["broken"]

    def test_mismatch_warning_directly_follows_verdict(self):
        uneven = label_arms((100, 1000), (260, 1300))
        text = decide(uneven, threshold=0.001).text
        assert text.split(". ")[1].startswith("The split looks broken")
        assert "broken" not in decide(uneven, threshold=0.001, split=[10, 13]).text

    @pytest.mark.parametrize("total", [6, 40, 5000])
    def test_false_positive_rate_is_near_nominal(self, total):
        intended = np.array([0.5, 0.3, 0.2])
        sizes = np.random.default_rng(0).multinomial(total, intended, 100_000).T
        assert (
            compute_mismatch_p_value(sizes, intended) < MISMATCH_P_VALUE
        ).mean() < 1.3 * MISMATCH_P_VALUE

    def test_mismatch_flags_faulty_period_of_upworthy(self, shared_data):
        import pandas as pd

        path = shared_data("upworthy")
        broken = decide(path, by="test").summary()["broken_split"].groupby("test").first()
        created = pd.read_csv(path).groupby("test")["created_at"].first()
        flagged = created.between("2013-06-25", "2014-01-11")
        assert broken[flagged].mean() > 0.6
        assert broken[~flagged].mean() < 0.02


class TestSources:
    def test_cookie_cats_matches_reference_values(self, shared_data):
        week, day = (
            decide_flat(
                shared_data("cookie_cats"), arm="version", outcome=f"retention_{n}"
            ).columns()
            for n in (7, 1)
        )
        assert week["p_best"][1] == pytest.approx(0.000777, abs=5e-7)
        assert week["expected_loss"] == pytest.approx([5.48e-7, 0.008202], rel=1e-3)
        assert day["p_best"][1] == pytest.approx(0.03721, abs=5e-6)

    def test_hillstrom_matches_reference_values(self, shared_data):
        path, women = shared_data("hillstrom"), "Womens E-Mail"
        table = decide_flat(path, arm="segment", outcome="conversion", control=women).summary()
        assert table.loc["Mens E-Mail", "p_beats_control"] == pytest.approx(0.99990, abs=5e-6)
        assert table.loc["No E-Mail", "mean"] == pytest.approx(123 / 21308)

    @pytest.mark.parametrize("names", [["A", "B"], [1, 2]])
    def test_dict_of_columns_is_read_as_table(self, names):
        table = {"variant": names, "conversions": [10, 20], "visitors": [100, 100]}
        assert decide_flat(table).columns()["p_best"][1] == pytest.approx(0.97517303)

    def test_events_match_their_closed_form(self):
        table = {"arm": ["A", "B"], "events": [3, 9], "exposure": [10.5, 20.0]}
        for data in (table, label_arms((3, 10.5), (9, 20))):
            actual = decide(data, family="events", prior="gamma(2,1)").columns()["p_best"][0]
            assert actual == pytest.approx(special.betaincc(5, 11, 11.5 / 32.5), abs=1e-8)

    def test_draws_keep_their_correlation(self):
        import xarray as xr

        rng = np.random.default_rng(0)
        draws = rng.normal(0, 10, (4, 5000, 1)) + rng.normal([0, 1], 1, (4, 5000, 2))
        array = xr.DataArray(draws, dims=["chain", "draw", "arm"], coords={"arm": ["A", "B"]})
        tree = xr.DataTree.from_dict({"posterior": array.to_dataset(name="theta")})
        named = {"A": draws[..., 0], "B": draws[..., 1]}
        for decision in (decide(tree), decide(named), decide(draws, labels=["A", "B"])):
            assert decision.leader == "B"
            assert decision.columns()["p_best"][1] == pytest.approx(
                special.ndtr(0.5**0.5), abs=0.01
            )

    def test_convergence_warning_precedes_estimates(self):
        draws = np.random.default_rng(0).normal(np.arange(4)[:, None, None], 1, (4, 500, 2))
        decision = decide(draws, threshold=0.1)
        (warning,) = [f.detail for f in decision.findings() if "R-hat" in f.detail]
        assert decision.text.index(warning) < decision.text.index("best estimate")

    def test_pooled_fit_uses_joint_draws(self):
        from pymc_models import fit

        fitted = fit(halloway.table())
        decision = decide(fitted)
        draws = fitted.draws(40_000, seed=1)
        wins = np.bincount(draws.argmax(axis=1), minlength=12) / len(draws)
        assert decision.columns()["p_best"] == pytest.approx(wins, abs=0.01)
        assert "broken" not in decision.text

    def test_saved_rule_fills_unset_options(self, tmp_path):
        from pymc_models.gate.api import vet

        path = tmp_path / "prior.json"
        vet("flat", save=path, rule={"threshold": 0.001})
        assert decide(WESTFIELD, prior=path).choice == "B"
        overridden = decide(WESTFIELD, prior=path, threshold=0.0001)
        assert overridden.action == "continue"
        assert (
            "departs from the rule saved with the prior, in its threshold (0.001)"
            in overridden.text
        )

    def test_explicit_default_value_overrides_saved_rule(self, tmp_path):
        from pymc_models.gate.api import vet

        path = tmp_path / "prior.json"
        rule = {"threshold": 0.001, "lower_is_better": True, "sustained_rounds": 2}
        vet("flat", save=path, rule=rule)
        assert decide(WESTFIELD, prior=path, sustained_rounds=1).choice == "A"
        overridden = decide(WESTFIELD, prior=path, sustained_rounds=1, lower_is_better=False)
        assert overridden.choice == "B"
        assert "departs from the rule" in overridden.text

    # A table under a sceptical prior takes the product grid, and a single test the lattice.
    @pytest.mark.parametrize(("prior", "tolerance"), [(None, 1e-8), ("sceptical(0.5)", 0.005)])
    def test_batch_matches_individual_decisions(self, prior, tolerance):
        rows = [
            ("x", "B", 20, 100), ("y", "C", 9, 40), ("x", "A", 10, 100), ("y", "A", 3, 50),
            ("y", "B", 4, 45), ("z", "A", 80, 400), ("z", "C", 30, 400), ("x", "B", 0, 0),
        ]  # fmt: skip
        columns = dict(
            zip(["test", "arm", "successes", "trials"], zip(*rows, strict=True), strict=True)
        )
        options = {"control": "A", "threshold": 0.001, "prior": prior}
        many = decide(columns, by="test", **options)
        table = many.summary()
        alone = decide(label_arms((80, 400), (30, 400)), **options).columns()
        assert table.loc[("z", "A"), "expected_loss"] == pytest.approx(
            alone["expected_loss"][0], abs=1e-6
        )
        for test in many:
            rows = table.xs(test)
            assert rows["p_best"].to_numpy() == pytest.approx(
                many[test].columns()["p_best"], abs=tolerance
            )
            assert list(rows.index[rows["chosen"]]) == [many[test].choice] * (
                many[test].action == "stop"
            )


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (WESTFIELD, {"treshold": 0.1}, "no option 'treshold'"),
        (WESTFIELD, {"threshold": float("nan")}, "finite"),
        (WESTFIELD, {"prior": "complete"}, "arms are the same"),
        (WESTFIELD, {"by": "test"}, "named 'arm'"),
        (WESTFIELD, {"labels": ["x", "y"]}, "does not apply"),
        ({"conversions": [10, 20], "visitors": [100, 100]}, {}, "named 'arm'"),
        (label_arms((1, 2, 3), (1, 2)), {}, "two numbers"),
        (label_arms(np.zeros(50), np.ones(50)), {}, "too few"),
        (label_arms(np.zeros(500), np.ones(400)), {}, "as many"),
        (np.full((500, 2), np.nan), {}, "missing"),
        (np.ones((500, 2)), {"prior": "beta(1,2)"}, "does not apply"),
        ({"t": ["x", "x", "y"], "arm": list("ABA"), "successes": [1] * 3, "trials": [5] * 3},
         {"by": "t"}, "test 'y'"),
    ],
)  # fmt: skip
def test_invalid_input_error_names_cause(data, options, cause):
    with pytest.raises(InputError, match=cause):
        decide(data, **options)


def test_batch_plot_orders_tests_by_leader_loss():
    names = ["Spring homepage banner test A"] * 2 + ["Spring homepage banner test B"] * 2
    table = {"test": names, "arm": list("xyxy"), "successes": [10, 20, 10, 11], "trials": [100] * 4}
    many = decide(table, by="test", threshold=0.001)
    (axes,) = many.charts()[0].draw().axes
    least = many.summary()["expected_loss"].groupby("test").min()
    assert [label.get_text()[-6:] for label in axes.get_yticklabels()] == ["test B", "test A"]
    assert axes.collections[0].get_offsets()[:, 0].tolist() == least.tolist()[::-1]


def test_negligible_loss_is_printed_as_upper_bound():
    text = decide({"A": (300, 3000), "B": (460, 3000)}, threshold=0.001).text
    assert "choosing it is under 0.00000001 in rate" in text


def test_thousands_separators_are_parsed_or_rejected():
    written = decide({"A": "1,000/1,000,000", "B": "0/2,000"})
    assert written.text == decide({"A": (1000, 10**6), "B": (0, 2000)}).text
    with pytest.raises(InputError, match="no point"):
        decide({"A": "1/1.000", "B": "0/2.000"})
    hours = decide({"A": "1/1.500", "B": "0/2"}, family="events")
    assert hours.text == decide({"A": (1, 1.5), "B": (0, 2)}, family="events").text
    with pytest.raises(InputError, match="two numbers"):
        decide({"A": "1/1,500", "B": "0/2"}, family="events")


def test_stop_after_a_broken_split_is_not_called_safe():
    arms = {"A": (100, 1000), "B": (190, 1300)}
    broken, intended = (decide(arms, threshold=0.001, split=s) for s in (None, [10, 13]))
    assert broken.text.startswith("Check the split before choosing B: the rule is met")
    assert intended.text.startswith("Choose B: that is safe now")
