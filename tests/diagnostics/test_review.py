from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from checks.errors import InputError
from pymc_models.diagnostics.comparison import compare
from pymc_models.diagnostics.cross_validation import cross_validate
from pymc_models.diagnostics.review import check
from pymc_models.diagnostics.sensitivity import sensitivity
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.fitting.api import fit

LIGHT = "pooled(tails=light, size_trend=false)"
OUTLETS = Path(__file__).parents[2] / "docs" / "data" / "halloway.csv"


@pytest.fixture(scope="module")
def halloway():
    return fit(OUTLETS, plausible=(0.032, 0.225))


def check_groups(result):
    return cross_validate(result).check_predictions(result.labels, seed=0)


def simulate_rates(groups, seed=0):
    rng = np.random.default_rng(seed)
    trials = rng.integers(50, 400, groups)
    return Rates(rng.binomial(trials, rng.beta(24, 176, groups)), trials)


def compute_grid_scores(data):
    """Each group's held-out log probability, by a plain grid over centre and spread."""
    mu, spread = np.meshgrid(np.linspace(0.002, 0.5, 160), np.linspace(0.005, 2.5, 160))
    kappa = (1 / (spread**2 * mu * (1 - mu))).reshape(-1, 1)
    mu = mu.reshape(-1, 1)
    each = stats.betabinom.logpmf(data.successes, data.trials, mu * kappa, (1 - mu) * kappa)
    joint = each.sum(axis=1, keepdims=True) - spread.reshape(-1, 1) ** 2 / 2
    return special.logsumexp(joint) - special.logsumexp(joint - each, axis=0)


def test_log_scores_match_closed_forms_and_a_plain_grid():
    halloway = fit(OUTLETS)  # with no range, the centre is uniform, as on the grid
    y, n = halloway.data.successes, halloway.data.trials
    result = compare(halloway, {"pooled": LIGHT, "complete": "complete", "flat": "flat"})
    complete = stats.betabinom.logpmf(y, n, 1 + y.sum() - y, 1 + (n - y).sum() - (n - y))
    assert result.summary().elpd["flat"] == pytest.approx(-np.log(n + 1).sum())
    assert result.scores["complete"] == pytest.approx(complete)
    assert result.scores["pooled"] == pytest.approx(compute_grid_scores(halloway.data), abs=0.02)
    assert list(result.scores) == ["pooled", "complete", "flat"]


def test_reweighting_matches_refitting_with_many_groups():
    data = simulate_rates(120)
    scores = cross_validate(fit(data, prior=LIGHT)).compute_log_scores()
    assert scores == pytest.approx(compute_grid_scores(data), abs=0.01)


@pytest.mark.parametrize("groups", [12, 2000])
def test_planted_outlier_is_the_only_failure(groups):
    data = simulate_rates(groups)
    assert check_groups(fit(data, prior=LIGHT)).failures == []
    data.successes[4] = 0.75 * data.trials[4]
    result = check_groups(fit(data, prior=LIGHT))
    assert result.failures == ["5"]
    assert len(result.plot().axes[0].get_yticks()) < 30


def test_p_values_match_the_beta_binomial_tails(halloway):
    y, n = halloway.data.successes, halloway.data.trials
    predicted = stats.betabinom(n, 12, 88)
    exact = np.minimum(2 * np.minimum(predicted.cdf(y), predicted.sf(y - 1)), 1)
    result = check_groups(fit(OUTLETS, prior="beta(12,88)"))
    assert result.p_values == pytest.approx(exact, abs=0.035)


def test_complete_pooling_fails_the_highest_outlet():
    assert "Kingsway" in check_groups(fit(OUTLETS, prior="complete")).failures


def test_sensitivity_matches_the_reference_values(halloway):
    priors = {
        "flat": "flat",
        "weak": "beta(2,14)",
        "informed": "beta(12,88)",
        "wrong": "beta(40,60)",
    }
    result = sensitivity(halloway, priors)
    northgate = [means[0] for means in result.means.values()]
    assert northgate == pytest.approx([0.100, 0.088, 0.110, 0.347], abs=5e-4)
    assert result.summary().loc["Westfield", "pull wrong"] == pytest.approx(0.026, abs=5e-4)
    assert "The gate rejects wrong" in result.text


@pytest.mark.filterwarnings("ignore:Uncalibrated")
@pytest.mark.parametrize(
    ("data", "prior"),
    [
        (Rates([0, 0, 0], [57, 0, 57]), "pooled"),
        (Rates([1, 9, 4], [20, 30, 40]), "empirical"),
        (Events([5, 1, 14], [94.3, 15.7, 126]), "gamma(1,10)"),
        (Estimates([28, 8, -3], [15, 10, 16]), "complete"),
    ],
)
def test_check_renders_for_every_family_and_prior(data, prior):
    review = check(fit(data, prior=prior))
    assert np.isfinite(review.comparison.summary().to_numpy()).all()
    assert "nan" not in review.text
    assert [len(chart.draw().axes) for chart in review.charts()] == [1, 1, 1]


def test_single_group_cannot_be_held_out():
    with pytest.raises(InputError, match="from 2 to"):
        check(fit(Rates(3, 10)))


def test_check_command_reports_failures_and_the_best_prior(cli):
    run = cli("check", OUTLETS, "--prior", "complete", "--against", "flat", "pooled", "--json")
    assert run.status == 0
    assert "Kingsway" in run.json["failures"]
    assert run.json["comparison"]["best"] == "pooled"
    assert cli("check", OUTLETS, "--prior", "beta(40,60)", "--plausible", 0.03, 0.2).status == 1


@pytest.mark.slow
def test_check_command_samples_a_pymc_model(cli, tmp_path):
    (tmp_path / "m.py").write_text(
        "import pymc as pm\n"
        "with pm.Model() as model:\n"
        "    pm.Normal('y', pm.Normal('mu', 0, 10), 1, observed=[0.0] * 19 + [9.0])\n"
    )
    assert cli("check", tmp_path / "m.py", "--json").json["failures"] == ["y[19]"]
    assert cli("check", tmp_path / "m.py", "--prior", "flat").status == 2


def test_single_alternative_is_compared_with_the_fitted_prior(halloway):
    assert list(compare(halloway, ["flat"]).scores) == [str(halloway.prior), "flat"]


def test_large_difference_from_one_group_is_not_called_chance():
    table = {"group": list("abc"), "successes": [300, 1, 10**8], "trials": [300, 10, 10**9]}
    text = compare(fit(table), ["flat", "complete"]).text
    assert text.endswith("a wide gap, owed to few groups.")


def test_check_discloses_the_same_prior_as_the_fit(halloway):
    assert (
        check(halloway).text.partition(";")[0] == halloway.method_paragraphs()[0].partition(";")[0]
    )
