"""The default prior of arms, against numerical optimisation and the faults of the flat prior."""

import numpy as np
import pytest
from scipy import optimize, stats

import pymc_models as pmm
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events
from pymc_models.models.shared_baseline import compute_shared_prior


@pytest.mark.parametrize(
    ("events", "exposure"),
    [([0, 0], [1000, 100]), ([10, 20], [1e5, 1e3]), ([3, 0, 70], [0.5, 0.01, 9])],
)
def test_worth_is_within_rounding_of_penalised_maximum_likelihood(events, exposure):
    def compute_loss(log_worth):
        success = 1 / (1 + np.divide(exposure, np.exp(log_worth)))
        return 0.4 * log_worth - stats.nbinom.logpmf(events, 1, success).sum()

    expected = optimize.minimize_scalar(compute_loss, bounds=(-9, 15)).x
    actual = compute_shared_prior(Events(events, exposure)).worth
    assert np.log(actual) == pytest.approx(expected, abs=np.log(2) / 4)


def test_batch_matches_individual_tests_and_mirrors_failures():
    rng = np.random.default_rng(0)
    trials = (10 ** rng.uniform(-0.5, 6, (3, 200))).astype(int)
    data = Rates(rng.binomial(trials, rng.beta(0.2, 0.2, 200)), trials)
    batch = compute_shared_prior(data)
    singles = [compute_shared_prior(data.take(np.s_[:, test])) for test in range(200)]
    assert batch.mean.tolist() == [single.mean for single in singles]
    assert compute_shared_prior(Rates(data.failures, trials)).a.tolist() == batch.b.tolist()


@pytest.mark.parametrize("family", ["rates", "events"])
@pytest.mark.parametrize("sizes", [(1000, 100), (100, 1000), (10**6, 3), (50, 20), (7000, 300)])
def test_smaller_arm_is_not_favoured_without_events(sizes, family):
    decision = pmm.decide({"A": (0, sizes[0]), "B": (0, sizes[1])}, family=family)
    assert 0.35 < decision.columns()["p_best"][1] < 0.65


@pytest.mark.parametrize(("prior", "is_balanced"), [(None, True), ("flat", False)])
def test_wrong_stops_are_balanced_under_uneven_split(prior, is_balanced):
    options = {"looks": [250, 500, 1000, 2000], "split": [9, 1], "threshold": 0.001, "prior": prior}
    worse, better = (pmm.plan([0.01, rate], **options).p_wrong for rate in (0.005, 0.02))
    assert (abs(worse - better) < 0.08 and max(worse, better) < 0.18) == is_balanced


def test_large_arm_does_not_overrule_very_different_small_arm():
    arms = pmm.decide({"A": (10, 100_000), "B": (20, 1000)}).summary()
    assert arms.loc["B", "mean"] == pytest.approx(0.02, rel=0.05)


def test_worked_example_still_stops():
    assert pmm.decide({"A": (10, 100), "B": (20, 100)}, threshold=0.001).choice == "B"


def test_gate_judges_flat_prior_and_disclosure_gives_centred_one():
    counts, plausible = {"A": (1, 2000), "B": (3, 2000)}, (0.05, 0.15)
    shared, flat = (pmm.decide(counts, plausible=plausible, prior=p) for p in (None, "flat"))
    assert shared.to_dict()["gate"] == flat.to_dict()["gate"]
    assert shared.to_dict()["prior"]["worth"] == shared.fit.prior.distribution.worth > 300


def test_new_experiment_stores_and_uses_it(tmp_path):
    experiment = pmm.Experiment.new(
        tmp_path / "test.json", arms=["A", "B"], looks=[500], threshold=1e-9
    )
    counts = {"A": (2, 500), "B": (5, 500)}
    status = experiment.add(counts)
    assert status.to_dict()["plan"]["prior"] == "shared"
    assert status.summary()["mean"].tolist() == pmm.decide(counts).summary()["mean"].tolist()
