"""Priors from past tests, against known truths and plain quadrature."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_models as pmm
from checks.errors import InputError
from pymc_models.archive import deconvolution
from pymc_models.archive.lifts import estimate_lifts
from pymc_models.families.binomial import Rates
from tests.benchmarks.archive import evaluate_split_halves, simulate_archive


@pytest.fixture(scope="module")
def archive():
    rng = np.random.default_rng(0)
    return simulate_archive(rng, 0.2 * rng.standard_t(4, 60))


def compute_upper_bound(table, **options):
    """The upper bound of the learnt prior's 89 percent interval."""
    return pmm.prior_from_archive(table, **options).prior.lift.ppf(0.945)


def test_normal_mixture_matches_student_t_cdf():
    sds, points = np.exp(np.arange(-9, 9, deconvolution._LOG_SD_STEP)), np.array([0.1, 1, 5, 30])
    weights = deconvolution._compute_mixture_weights(sds, np.array([0.7]))[:, 0]
    expected = stats.t.cdf(points / 0.7, deconvolution._NU_GRID[:, None])
    assert weights @ stats.norm.cdf(points / sds[:, None]) == pytest.approx(expected, abs=1e-4)


def test_short_archive_matches_plain_quadrature():
    lift, se = np.array([0.3, -0.1, 0.05, 0.9, -0.4, 0.2]), np.array([1, 1, 2, 2, 3, 1]) / 10
    nu, scales = deconvolution._NU_GRID[:, None, None], np.geomspace(1e-3, 30, 80)[:, None]
    edges = np.linspace(-3, 3, 601)
    cells = np.diff(stats.t.cdf(edges / scales, nu))
    likelihood = cells @ stats.norm.pdf((edges[1:] + edges[:-1])[:, None] / 2, lift, se)
    mass = likelihood.prod(axis=-1) * (stats.halfcauchy.pdf(scales, scale=0.45) * scales)[:, 0]
    cdf = stats.t.cdf(compute_upper_bound({"lift": lift, "se": se}) / scales, nu)[..., 0]
    assert np.average(cdf, weights=mass) == pytest.approx(0.945, abs=0.002)


@pytest.mark.parametrize(("nu", "lowest", "highest"), [(2, 1.5, 2.8), (1000, 10, 64)])
def test_prior_recovers_true_scale_and_nu(nu, lowest, highest):
    rng = np.random.default_rng(1)
    lift = pmm.prior_from_archive(simulate_archive(rng, 0.15 * rng.standard_t(nu, 3000))).prior.lift
    assert lift.ppf(0.945) == pytest.approx(0.15 * stats.t.ppf(0.945, nu), rel=0.08)
    assert lowest <= lift.nu <= highest


def test_prior_recovers_scale_from_sparse_counts():
    rng = np.random.default_rng(2)
    assert compute_upper_bound(
        simulate_archive(rng, rng.normal(0, 0.5, 8000), trials=60)
    ) == pytest.approx(0.8, rel=0.1)


def test_noise_is_not_attributed_to_lifts():
    learnt = pmm.prior_from_archive(simulate_archive(np.random.default_rng(3), np.zeros(1000)))
    assert not learnt.exceeds_noise
    true, measured = learnt.compute_quantiles(np.array([0.89]))
    assert true < measured / 3


def test_estimate_lifts_matches_log_odds_ratio_and_score_test():
    lifts = estimate_lifts(Rates([100], [1000]), Rates([150], [1000]))
    chi_squared = stats.chi2_contingency([[100, 900], [150, 850]], correction=False).statistic
    assert lifts.estimate == pytest.approx(np.log(150 / 850 * 9), rel=1e-3)
    assert (lifts.estimate / lifts.se) ** 2 == pytest.approx(chi_squared)


@settings(max_examples=10)
@given(st.sampled_from([1e-6, 0.01, 100, 1e6]), st.integers(0, 100))
def test_prior_is_invariant_to_unit_and_row_order(unit, seed):
    rng = np.random.default_rng(seed)
    lift, se = rng.standard_t(3, 20), rng.uniform(0.3, 1, 20)
    other = compute_upper_bound({"lift": unit * lift[::-1], "se": unit * se[::-1]})
    assert other / unit == pytest.approx(compute_upper_bound({"lift": lift, "se": se}), rel=0.01)


def test_prior_is_invariant_to_exposure_unit(archive):
    events = archive.rename({"successes": "events", "trials": "hours"})
    assert compute_upper_bound(events.with_columns(pl.col("hours") / 1000)) == pytest.approx(
        compute_upper_bound(events)
    )


def test_saved_prior_shrinks_next_test_and_discloses_source(cli, archive, tmp_path):
    archive.write_csv(file := tmp_path / "past.csv")
    saved = tmp_path / "prior.json"
    assert cli("archive", file, "--save", saved, "--plausible", -1, 1).status == 0
    arms = "decide", "A=10/200", "B=20/200", "--json"
    shrunk, raw = cli(*arms, "--prior", saved).json, cli(*arms).json
    assert 0 < shrunk["lifts"][0]["mean"] < raw["lifts"][0]["mean"] / 2
    assert "learnt from 60 past tests in past.csv, sha256:" in shrunk["text"]
    assert cli("archive", file, "--save", saved).status == 2  # and never overwrites it


def test_rejected_prior_is_not_saved(cli, archive, tmp_path):
    archive.write_csv(file := tmp_path / "past.csv")
    assert cli("archive", file, "--save", tmp_path / "p.json", "--plausible", 20, 30).status == 1
    assert not (tmp_path / "p.json").exists()


def test_one_sided_archive_gives_direction_warning():
    rng = np.random.default_rng(4)
    wins = simulate_archive(rng, np.abs(rng.normal(0, 0.4, 40)))
    findings = pmm.prior_from_archive(wins, control="old").findings()
    assert ("Direction", "warn") in [finding[:2] for finding in findings]


def test_uninformative_tests_are_dropped_and_counted(archive):
    extra = {"test": [98, 99, 99], "arm": ["old", "old", "new"], "successes": [5, 0, 0]}
    more = pl.concat([archive, pl.DataFrame(extra | {"trials": 100})], how="vertical_relaxed")
    assert compute_upper_bound(more) == compute_upper_bound(archive)
    assert "outcomes to compare: 2 tests" in pmm.prior_from_archive(more).text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("lift,se\n0.1,0.1\n0.2,0\n", "row 3"),
        ("test,arm,successes,trials\n1,A,5,10\n1,B,11,10\n", "row 3"),
        ("test,arm,events,exposure\n1,A,5,10\n1,B,2,0\n", "row 3"),
        ("test,arm,successes,trials\n1,A,0,10\n1,B,0,10\n", "No test"),
        ("test,arm,successes,trials\n1,A,1,10\n2,A,3,10\n", "No test"),
        ("arm,successes,trials\nA,1,10\nB,3,10\n", "--test"),
    ],
)
def test_invalid_archive_is_rejected(cli, rows, message):
    run = cli("archive", "-", stdin=rows)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr


def test_unknown_control_error_lists_arms(archive):
    with pytest.raises(InputError, match="old"):
        pmm.prior_from_archive(archive, control="olde")


@pytest.mark.slow
def test_shrunk_lift_predicts_and_covers_on_upworthy(shared_data):
    raw, shrunk = evaluate_split_halves(shared_data("upworthy"))[2].values()
    gain = raw["squared_errors"] - shrunk["squared_errors"]
    assert gain.mean() > 3 * stats.sem(gain)
    assert shrunk["coverage"][1] == pytest.approx(0.89, abs=0.022)  # three standard errors
    assert raw["winner_coverage"] < 0.82 < shrunk["winner_coverage"]
