"""Experiments over rounds.

The plan has five looks of 1,000 visitors an arm, with Thompson allocation. The PyMC peer is a
logistic regression on arm and round, sampled by nutpie. The simulator's peer sums the rounds.

Accuracy
--------
The plan has five looks of 1,000 visitors an arm, with Thompson allocation.
"""

import itertools
import logging
import shutil
from unittest import mock

import numpy as np
import pandas as pd

from pymc_models.experiments import scenarios
from pymc_models.experiments.effects import compute_claim_levels, pool_planned_effects
from pymc_models.experiments.experiment import Experiment
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.scenarios import ExperimentScenario
from pymc_models.experiments.strata import stack_rounds
from tests.benchmarks.harness import Figures, Row, time_call, time_command
from tests.benchmarks.release import RELEASE, time_both_versions

SIMS, SEGMENT_SIMS, THRESHOLD = 4000, 500, 0.0001
_names = itertools.count()


def create_experiment(rounds=5, **settings):
    defaults = {
        "arms": ["A", "B"],
        "control": "A",
        "allocation": "thompson",
        "threshold": THRESHOLD,
    }
    looks = 1000 * np.arange(1, rounds + 1)
    return Experiment.new(f"{next(_names)}.json", looks=looks, **defaults | settings)


def run_rounds(rounds, planned=5):
    experiment = create_experiment(planned)
    for _ in range(rounds):
        experiment.add(experiment.draw([0.1, 0.102], drift=0.05).table, coincidence=True)
    return experiment


def add_to_copy(experiment, table, **options):
    return Experiment(shutil.copy(experiment.path, "copy.json")).add(table, **options)


def sample_with_pymc(status):
    import pymc as pm

    rounds = [sample.statistics for sample in status.state.round_samples]
    size, total, _ = np.array(rounds)[..., 0].astype(int).swapaxes(0, 1)
    with pm.Model():
        logit = pm.Normal("round", 0, 5, shape=(len(size), 1)) + pm.Normal("lift") * np.arange(2)
        pm.Binomial("successes", size, logit_p=logit, observed=total)
        return pm.sample(progressbar=False, random_seed=0, quiet=True)


def simulate_with_peer(sims):
    from bayesian_testing.experiments import BinaryDataTest

    logging.getLogger("bayesian_testing").setLevel(logging.WARNING)
    rng = np.random.default_rng(0)
    for _ in range(sims):
        test, shares, streak = BinaryDataTest(), np.full(2, 0.5), 0
        for _ in range(5):
            for arm, size in zip("AB", rng.multinomial(2000, shares).tolist(), strict=True):
                test.add_variant_data_agg(arm, size, int(rng.binomial(size, 0.1)), replace=False)
            arms = test.evaluate()
            p_best = np.array([arm["prob_being_best"] for arm in arms])
            shares = 0.2 + 0.6 * p_best / p_best.sum()
            streak = (streak + 1) * (min(arm["expected_loss"] for arm in arms) < THRESHOLD)
            if streak == 2:
                break


def sum_rounds(rounds):
    """The unstratified alternative to `ArmSample.combine_rounds`, for counts."""
    return ArmSample(stack_rounds([each.statistics for each in rounds]).aggregate_first_axis())


def measure_plan(name, rates, drift=0.0, **settings):
    results = create_experiment(**settings).simulate(rates, drift=drift, sims=SIMS, seed=7)
    shares = [results.stops.p_stop, results.p_wrong_ship, results.coverage]
    return [name, *(f"{share:.1%}" for share in shares), f"{results.regret:,.0f}"]


def measure_revenue(name, mean, order, spread=1):
    if order is None:
        metric, sd, truth = "mean", 1, {"sd": 1, "sims": SIMS // 4}
    else:
        sd = np.sqrt(mean * np.mean(order) * np.exp(spread**2) - mean**2)
        metric, truth = "revenue", {"order": order, "sims": SIMS}
    with mock.patch.object(scenarios, "_ORDER_LOG_SD", spread):
        with_rule, without_rule = (
            create_experiment(metric=metric, threshold=threshold).simulate(
                [mean, mean], seed=7, **truth
            )
            for threshold in (sd / np.sqrt(1000) / 100, 1e-300)
        )
    return [
        name,
        *(f"{x:.1%}" for x in (with_rule.p_wrong_ship, with_rule.coverage, without_rule.coverage)),
    ]


def measure_unstratified(name, *scenario, **settings):
    with mock.patch.object(ArmSample, "combine_rounds", sum_rounds):
        return measure_plan(name, *scenario, **settings)


def measure_confirmations(name, lift):
    plan, rng = (
        create_experiment(by="segment", allocation="even").status().state.plan,
        np.random.default_rng(7),
    )
    rates = {str(segment): [0.1, 0.1 + lift * (segment == 0)] for segment in range(10)}
    scenario, results = ExperimentScenario.from_options(plan, rates, 0.05, None, None), []
    for _ in range(SEGMENT_SIMS):
        rounds = [
            scenario.sample_round(k, 10_000, np.full((10, 2, 1), 0.5), rng).statistics
            for k in range(5)
        ]
        effects = pool_planned_effects(plan, rounds)
        clear = (effects.lower * effects.upper > 0).ravel()
        claims = compute_claim_levels(plan, rounds, effects.lower, effects.upper)
        confirmed = np.array(claims) == "confirmed"
        false = slice(1 if lift else 0, None)
        results.append([clear[false].any(), confirmed[false].any(), clear[0], confirmed[0]])
    shares = [f"{share:.1%}" for share in np.mean(results, axis=0)]
    return [name, *(shares if lift else [*shares[:2], "", ""])]


def run():
    four = run_rounds(4)
    fifth = four.draw([0.1, 0.102], drift=0.05).table
    ours = time_call(lambda: add_to_copy(four, fifth))
    peer = time_call(lambda: sample_with_pymc(ours.value), repeats=1)
    yield Row("add a fifth round and apply the rule", ours, "PyMC by hand", peer)
    whole = time_call(lambda: add_to_copy(four, fifth).text)
    yield Row("the same, with the replays and the paragraph", whole, "PyMC by hand", peer)
    yield Row("status, command line", time_command("experiment", "status", "copy.json"))
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": rng.choice(["A", "B"], 10**6), "outcome": rng.random(10**6) < 0.1})
    large = time_call(lambda: add_to_copy(four, rows, coincidence=True))
    yield Row("add a round of 1,000,000 visitors", large)
    long = run_rounds(100, planned=100)
    yield Row("status after 100 rounds", time_call(lambda: long.status().text, repeats=3))
    yield Row(
        "simulate 1,000 experiments",
        time_call(lambda: four.simulate([0.1, 0.1])),
        "bayesian-testing",
        time_call(lambda: simulate_with_peer(50), repeats=1).scaled(20),
        note="peer timed on 50",
    )
    looks = list(range(1000, 5001, 1000))
    ours, release = time_both_versions(
        "revenue.simulate([5, 5], order=50).text",
        setup=(
            "revenue = pmm.Experiment.new('revenue.json', arms=['A', 'B'], control='A', "
            f"looks={looks}, metric='revenue', allocation='thompson', threshold=0.005)"
        ),
        repeats=5,
    )
    yield Row("the same, for revenue", ours, RELEASE, release, 1)


def run_accuracy():
    equal, unequal = [0.1, 0.1], [0.1, 0.12]
    split = {"phone": [0.1, 0.14], "laptop": [0.1, 0.08]}
    yield Figures(
        "How plans fare",
        ["World and plan", "Stopped", "Wrong ships", "Coverage", "Regret"],
        [
            measure_plan("identical arms, even", equal, allocation="even"),
            measure_plan("identical arms", equal),
            measure_plan("identical arms, drift, no stopping", equal, 0.1, threshold=1e-300),
            measure_plan("identical arms, drift", equal, 0.1),
            measure_unstratified("identical arms, drift, rounds added up", equal, 0.1),
            measure_plan(
                "identical arms, drift, a stop not sustained", equal, 0.1, sustained_rounds=1
            ),
            measure_plan("0.10 against 0.12, drift, even", unequal, 0.1, allocation="even"),
            measure_plan("0.10 against 0.12, drift", unequal, 0.1),
            measure_plan("B helps one segment and harms another", split, by="s"),
            measure_plan("the same, allocated by segment", split, by="s", by_segment=True),
        ],
        f"{SIMS:,} experiments a row. The rate starts at 0.1, and drift doubles it. The threshold "
        f"is {THRESHOLD:g}. A wrong ship is a stop on an arm no better than the control. Coverage "
        "is that of the lift's 89% interval when the experiment ends. Regret is in conversions.",
    )
    yield Figures(
        "Revenue on arms that earn the same",
        ["Buyers an arm a round", "Wrong ships", "Coverage", "Coverage with no stopping"],
        [
            measure_revenue("normal outcomes, for comparison", 5, None),
            measure_revenue("100", 5, 50),
            measure_revenue("10", 0.5, 50),
            measure_revenue("2", 0.1, 50),
            measure_revenue("100, heavy tail", 5, 50, spread=2),
            measure_revenue("10, heavy tail", 0.5, 50, spread=2),
            measure_revenue("10 large orders in the control, 40 small in B", 1, [100, 25]),
            measure_revenue("40 small orders in the control, 10 large in B", 1, [25, 100]),
        ],
        f"{SIMS:,} experiments a row, and a quarter of that for normal outcomes. Orders are "
        "lognormal, with an sd of the log of 1, or 2 for a heavy tail. The threshold "
        "is a hundredth of the standard error of one arm in one round.",
    )
    yield Figures(
        "How often a segment is confirmed",
        [
            "Ten planned segments",
            "Any fluke clear",
            "Any fluke confirmed",
            "Real clear",
            "Real confirmed",
        ],
        [measure_confirmations("no effect", 0), measure_confirmations("one gains 3 points", 0.03)],
        f"{SEGMENT_SIMS} experiments a row, of five even rounds with 1,000 visitors an arm in each "
        "segment, at a rate that drifts from 0.1 to 0.15. Clear means that the 89% interval "
        "excludes zero at the end.",
    )
