"""`plan`: enumeration against published figures, brute force and simulation."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy import stats

from checks.errors import InputError
from pymc_models.decisions.deciding import decide
from pymc_models.decisions.planning import plan
from pymc_models.decisions.sequential.scenarios import compute_operating_characteristics
from pymc_models.distributions import Beta

plan_flat = partial(plan, prior="flat")
FIVE_LOOKS = [50, 100, 200, 400, 900]


@pytest.mark.parametrize(
    ("rates", "looks", "threshold", "on_b", "on_a", "trials"),
    [
        ([0.15, 0.175], [100], 0.001, 0.114473, 0.015607, 100),
        ([0.15, 0.175], [50, 100], 0.001, 0.140534, 0.025405, 96.151),
        ([0.15, 0.175], FIVE_LOOKS, 0.001, 0.661564, 0.042161, 595.625),
        ([0.15, 0.15], FIVE_LOOKS, 0.001, 0.213656, 0.213656, 690.644),
        ([0.4, 0.4], [100], 0.002, 0.065262, 0.065262, 100),
    ],
)
def test_plan_matches_reference_values(rates, looks, threshold, on_b, on_a, trials):
    actual = plan_flat(rates, looks=looks, threshold=threshold).to_dict()
    assert actual["p_choose"] == pytest.approx({"A": on_a, "B": on_b}, abs=1e-6)
    assert actual["p_wrong"] == pytest.approx(on_a * (rates[0] < rates[1]), abs=1e-6)
    assert actual["expected_trials"] == pytest.approx(trials, abs=1e-3)
    assert actual["method"] == "exact"


def test_reported_lift_exceeds_true_lift():
    actual = plan_flat([0.15, 0.175], looks=FIVE_LOOKS, threshold=0.001)
    assert actual.reported_lift == pytest.approx(0.06332, abs=1e-5)
    assert actual.characteristics.true_lift == pytest.approx(0.025)
    assert actual.characteristics.realised_loss == pytest.approx(
        0.025 * 0.042161 / 0.703725, rel=1e-4
    )


@pytest.mark.parametrize(
    "rule",
    [
        {"threshold": 0.05},
        {"threshold": 0.05, "prior": "flat"},
        {"threshold": 0.08, "sustained_rounds": 2},
        {"threshold": 0.2, "sustained_rounds": 3, "lower_is_better": True},
        {"threshold": 0.1, "value": [2, 3], "cost": [0, 0.4], "prior": "beta(0.5,0.5)"},
        {"rope": (-0.05, 0.05), "prob": 0.5},
    ],
)
def test_enumeration_matches_decide_on_every_path(rule):
    """Every path of a tiny, uneven test is put to `decide`, look by look."""
    rates, sizes, looks = np.array([0.3, 0.6]), np.array([1, 3]), [2, 4, 6]
    chosen, running = {"A": 0.0, "B": 0.0}, {(0, 0, None, 0): 1.0}
    for look in (1, 2, 3):
        before, running = running, {}
        for ((a, b, streak_arm, held), probability), *new in product(
            before.items(), range(2), range(4)
        ):
            a, b, probability = (
                a + new[0],
                b + new[1],
                probability * stats.binom.pmf(new, sizes, rates).prod(),
            )
            counts = {"A": (a, look), "B": (b, 3 * look)}
            held *= decide(counts, looks=looks, **rule).leader == streak_arm
            decision = decide(counts, looks=looks, held=held, **rule)
            if decision.choice:
                chosen[decision.choice] += probability
            else:
                state = (
                    a,
                    b,
                    decision.leader,
                    int(decision.comparison.evaluation.streak.rounds[0]),
                )
                running[state] = running.get(state, 0) + probability
    actual = plan(rates, looks=looks, split=sizes, **rule).to_dict()
    assert actual["p_choose"] == pytest.approx(chosen, abs=1e-9)
    assert 0.05 < actual["p_stop"] < 0.999


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"threshold": 0.002, "sustained_rounds": 2}, np.array([0.15, 0.175])),
        ({"threshold": 0.002, "family": "events"}, np.array([0.15, 0.175])),
        ({"threshold": 0.002}, Beta(np.array([12.0, 3.0]), np.array([88.0, 20.0]))),
        ({"rope": (-0.3, 0.3), "relative_rope": True}, Beta(np.full(2, 12.0), 40.0)),
    ],
)
def test_simulation_matches_enumeration(options, truth):
    planned = plan(0.1, looks=[50, 100, 300], **options)
    enumerated, simulated = (
        compute_operating_characteristics(
            planned.design, truth, planned.options.rule, simulation_count=4000, max_pair_count=limit
        )
        for limit in (np.inf, 0)
    )
    assert (enumerated.simulation_count, simulated.simulation_count) == (None, 4000)
    for name in ("p_stop", "p_wrong"):
        exact = getattr(enumerated, name)
        assert getattr(simulated, name) == pytest.approx(
            exact, abs=4 * simulated.compute_standard_error(exact)
        )
    assert simulated.expected_trials == pytest.approx(enumerated.expected_trials, rel=0.02)
    assert simulated.reported_lift == pytest.approx(enumerated.reported_lift, rel=0.08)


def test_correct_prior_bounds_loss_and_gives_unbiased_lift():
    """If the rates come from the prior in use, stops keep to the bound and lifts are fair."""
    right, flat = (
        plan(
            truth="beta(12,88)", prior=prior, looks=[50, 100, 200], threshold=0.002
        ).characteristics
        for prior in ("beta(12,88)", "flat")
    )
    assert right.reported_lift == pytest.approx(right.true_lift, rel=1e-8)
    assert right.realised_loss < 0.002
    assert flat.reported_lift > 1.5 * flat.true_lift


def test_keeping_the_control_inside_the_rope_is_not_wrong():
    rule = {"looks": [3000], "rope": (-0.02, 0.02)}
    inside, outside = plan([0.1, 0.101], **rule), plan([0.1, 0.121], **rule)
    assert inside.p_stop > 0.5
    assert inside.p_wrong == 0
    assert outside.p_wrong == pytest.approx(outside.to_dict()["p_choose"]["A"])


@pytest.mark.parametrize(
    "options",
    [
        {"rates": [0.1, 0.1, 0.2]},
        {"truth": "pooled", "arms": 3},
        {"rates": 0.1, "truth": "sceptical(0.5)", "prior": "sceptical(0.5)"},
        {"rates": [0.1, 0.2], "prior": "pooled"},
    ],
)
def test_simulated_plan_reports_standard_error(options):
    actual = plan(looks=[200], threshold=0.002, sims=100, **options)
    assert 0.1 < actual.p_stop < 1
    assert actual.p_wrong < actual.p_stop / 4
    assert actual.to_dict()["error"]["p_stop"] > 0
    assert "standard error" in actual.text


def test_solved_threshold_is_largest_that_meets_max_wrong():
    options = {"rates": [0.15, 0.175], "looks": [50, 100, 200]}
    solved = plan(**options, max_wrong=0.01)
    assert solved.p_wrong <= 0.01 < plan(**options, threshold=1.02 * solved.threshold).p_wrong


def test_solved_sample_size_is_smallest_that_meets_targets():
    options = {"rates": [0.15, 0.2], "threshold": 0.001}
    solved = plan(**options, looks=[1, 2], max_wrong=0.001)
    assert solved.looks[0] == pytest.approx(solved.looks[1] / 2, abs=1)
    assert solved.p_wrong <= 0.001
    assert solved.p_stop >= 0.8
    smaller = plan(**options, looks=np.rint(0.9 * solved.looks))
    assert smaller.p_wrong > 0.001 or smaller.p_stop < 0.8


@pytest.mark.parametrize("truth", [np.array([0.3, 0.32]), Beta(np.full(2, 900.0), 2100.0)])
def test_strided_transitions_match_convolution(truth):
    """With the loss always tolerable, a rule sustained twice stops if B leads at both looks."""
    planned = plan(0.3, looks=[1000, 2000], threshold=1, sustained_rounds=2)
    result = compute_operating_characteristics(planned.design, truth, planned.options.rule)
    enumerated = result.totals.p_stop[1, 1]

    def compute_p_leads_twice(a, b):
        first, second = (stats.binom.pmf(np.arange(1001), 1000, rate) for rate in (a, b))
        lead = np.convolve(second, first[::-1])  # of B in one round, from -1000 up
        return lead[1001:] @ np.cumsum(lead[::-1])[1000:-1]

    if isinstance(truth, Beta):
        nodes = np.linspace(0.245, 0.355, 24)
        weights = stats.beta.pdf(nodes, 900, 2100)
        weights = weights / weights.sum()
        pairs = product(zip(nodes, weights, strict=True), repeat=2)
        expected = sum(u * v * compute_p_leads_twice(a, b) for (a, u), (b, v) in pairs)
    else:
        expected = compute_p_leads_twice(*truth)
    assert enumerated == pytest.approx(expected, abs=1e-8)


def test_solved_exposure_is_unit_invariant():
    hours, weeks = (
        plan([2 * unit, 3 * unit], family="events", threshold=0.01 * unit, max_wrong=0.01).looks[0]
        for unit in (0.1, 100)
    )
    assert 1000 * weeks == pytest.approx(hours, rel=0.1)


def test_minimal_solved_size_keeps_required_looks():
    assert plan_flat([0.01, 0.99], threshold=0.1, max_wrong=0.01).looks.tolist() == [1]
    sustained = plan_flat([0.01, 0.99], threshold=0.1, max_wrong=0.01, sustained_rounds=3)
    assert sustained.looks.tolist() == [1, 2, 3]


def test_tie_is_reported_only_for_identical_arms():
    rule = {"looks": [20_000], "threshold": 0.001, "sims": 200}
    assert "No arm is better" not in plan([0.1, 0.12, 0.12], **rule).text
    assert "No arm is better" in plan([0.12, 0.12, 0.12], **rule).text


def test_rope_plan_counts_stops_that_keep_control():
    actual = plan([0.15, 0.15], looks=[20_000], rope=(-0.01, 0.01))
    kept = round(1000 * actual.to_dict()["p_choose"]["A"])
    assert f"{kept} keep the control, A, and fewer than 1 leave it" in actual.text
    assert "reports a lead" not in actual.text


@pytest.mark.parametrize("name", ["arms", "sims", "seed", "prob", "max_wrong", "min_stop"])
@pytest.mark.parametrize("value", ["a", 2.5, [1, 2]])
def test_option_of_wrong_type_raises_input_error(name, value):
    with pytest.raises(InputError):
        plan(0.1, looks=[10], threshold=0.001, **{name: value})


@pytest.mark.parametrize("sustained_rounds", [None, 2])
def test_threshold_solved_on_recording_matches_fresh_simulation(sustained_rounds):
    options = {"looks": [100, 200, 400], "prior": "sceptical(0.3)", "sims": 1000}
    options |= {"rates": [0.15, 0.175], "sustained_rounds": sustained_rounds}
    solved = plan(**options, max_wrong=0.04)
    fresh = plan(**options, threshold=solved.threshold, seed=1)
    assert 0.02 < solved.p_wrong <= 0.04
    assert fresh.p_wrong == pytest.approx(solved.p_wrong, abs=4 * np.sqrt(2 * 0.03 / 1000))
    assert fresh.p_stop == pytest.approx(solved.p_stop, abs=4 * np.sqrt(2 * 0.25 / 1000))
