"""The sceptical prior, against a plain grid, a closed form and its own PyMC model."""

import numpy as np
import pytest
from scipy import special, stats

from checks.errors import CheckFailed
from pymc_models.decisions.deciding import decide
from pymc_models.distributions import Cauchy, Normal, StudentT
from pymc_models.priors.types import Sceptical

FORTY_PERCENT = {"A": (15, 150), "B": (21, 150)}


def integrate_on_grid(counts, lift):
    """The two means, P(B is better) and B's loss, summed over the baseline and the lift."""
    (s, n), (t, m) = counts.values()
    baseline = np.linspace(-9, 3, 900)[:, None]
    steps = 0.02 * np.sinh(np.linspace(-6.5, 6.5, 900))
    a, b = special.expit(baseline), special.expit(baseline + steps)
    logs = special.xlogy(s + 1, a) + special.xlog1py(n - s + 1, -a) + lift.logpdf(steps)
    logs = logs + special.xlogy(t, b) + special.xlog1py(m - t, -b)
    weights = np.exp(logs - logs.max()) * np.gradient(steps)
    return [(weights * v).sum() / weights.sum() for v in (a, b, b > a, np.maximum(a - b, 0))]


@pytest.mark.parametrize("lift", [Normal(0, 0.1), StudentT(3, 0, 0.05), Cauchy(0, 0.3)], ids=str)
@pytest.mark.parametrize(
    "counts",
    [FORTY_PERCENT, {"A": (0, 10), "B": (3, 40)}, {"A": (20, 2000), "B": (300, 2000)}],
    ids=["typical", "thin", "in conflict"],
)
def test_posterior_matches_grid_integration(counts, lift):
    table = decide(counts, prior=Sceptical(lift)).columns()
    a, b, p_better, loss = integrate_on_grid(counts, lift)
    assert table["mean"] == pytest.approx([a, b], rel=2e-3)
    assert table["p_best"][1] == pytest.approx(p_better, abs=1e-3)
    assert table["expected_loss"][1] == pytest.approx(loss, rel=0.01, abs=1e-7)


def test_estimates_match_their_closed_form():
    estimate, se = np.array([3.0, 1.0, 2.5]), np.array([0.5, 1.0, 0.2])
    typed = dict(zip("ABC", zip(estimate, se, strict=True), strict=True))
    table = decide(typed, family="estimates", prior="sceptical(0.4)", control="B").columns()
    differences = np.array([[1, -1, 0], [0, -1, 1]])
    precision = np.diag(se**-2) + differences.T @ differences / 0.4**2
    mean, sd = (
        np.linalg.solve(precision, estimate / se**2),
        np.linalg.inv(precision).diagonal() ** 0.5,
    )
    assert table["mean"] == pytest.approx(mean, abs=2e-3)
    assert table["upper"] == pytest.approx(mean + sd * special.ndtri(0.945), abs=4e-3)


def test_small_sample_lift_is_shrunk_independently_of_seed():
    first, second = (decide(FORTY_PERCENT, prior="sceptical(0.1)", seed=seed) for seed in (0, 1))
    assert 0 < first.lifts[0].relative_median < 0.05
    assert first.lifts == second.lifts


def test_sceptical_prior_is_vetted_by_gate():
    assert (
        decide(FORTY_PERCENT, prior="sceptical(0.1)", plausible=(-0.3, 0.3)).gate_result.verdict
        == "pass"
    )
    with pytest.raises(CheckFailed):
        decide(FORTY_PERCENT, prior="sceptical(0.1)", plausible=(1, 2))


@pytest.mark.slow
def test_pymc_model_matches_reference_log_density():
    decision = decide(FORTY_PERCENT, prior="sceptical(0.1)", control="B")
    logp = decision.to_pymc().compile_logp(jacobian=False, mode="FAST_COMPILE")
    rates = special.expit(np.array([-2 + 0.15, -2]))
    expected = stats.binom.logpmf([15, 21], 150, rates).sum() + stats.norm.logpdf(0.15, 0, 0.1)
    assert logp({"baseline_logodds__": -2.0, "lift": [0.15]}) == pytest.approx(expected)
