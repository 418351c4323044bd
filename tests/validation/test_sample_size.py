"""Sample sizes against closed forms, and against fits of data at the planned size."""

import numpy as np
import pytest
from scipy import stats

import pymc_models as pmm
from checks import InputError

STUDIES = {"group": list("abcdef"), "se": [2.0] * 6}
TRUTH = "beta(12,88)"


def test_precision_matches_the_normal_closed_form():
    plan = pmm.plan_sample_size(STUDIES, prior="normal(0,1)", precision=0.2)
    posterior_precision = (stats.norm.ppf(0.945) / 0.2) ** 2
    assert plan.size == pytest.approx(4 * (posterior_precision - 1), rel=0.015)


def test_planned_size_gives_the_precision():
    size = pmm.plan_sample_size([10] * 12, truth=TRUTH, precision=0.02).size
    rng, half_widths = np.random.default_rng(1), []
    for _ in range(40):
        successes = rng.binomial(size, rng.beta(12, 88, 12))
        fit = pmm.fit({"group": range(12), "successes": successes, "trials": [size] * 12})
        half_widths.append(np.ptp(fit.bounds, axis=0).mean() / 2)
    assert np.mean(half_widths) == pytest.approx(0.02, rel=0.04)


def test_detection_matches_the_binomial_power():
    design = {"group": list("abc"), "expected": [1.0] * 3}
    plan = pmm.plan_sample_size(design, prior="gamma(2,2)", detect=1.25, sims=1500)
    counts = np.arange(1000)
    is_flagged = stats.gamma.sf(1, 2 + counts, scale=1 / (2 + plan.size)) > 0.945
    assert stats.poisson.pmf(counts, 1.25 * plan.size) @ is_flagged == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": TRUTH}, "Give one target"),
        ({"truth": TRUTH, "precision": 0.1, "detect": 0.3}, "Give one target"),
        ({"truth": TRUTH, "precision": -1}, "positive half-width"),
        ({"truth": TRUTH, "detect": 30}, "between 0 and 1"),
        ({"truth": TRUTH, "detect": 0.3, "power": 80}, "power must be"),
        ({"precision": 0.1}, "depends on the groups' true values"),
        ({"prior": TRUTH, "precision": 1e-7, "sims": 20}, "No size up to"),
    ],
)
def test_bad_target_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        pmm.plan_sample_size([10] * 4, **options)
