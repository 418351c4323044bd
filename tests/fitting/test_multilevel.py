"""Sampled fits, against quadrature and published answers, and all that follows from a fit."""

from contextlib import nullcontext

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import pymc_models as pmm
from checks import PriorRejected
from tests import sample_tables

STUDIES = sample_tables.make_studies()
PRIOR = "pooled(centre=normal(0,10), spread=halfnormal(2), tails=light)"


@pytest.fixture(scope="module")
def fit():
    return pmm.fit(STUDIES, covariates="dose", prior=PRIOR, plausible=(-10, 10))


def solve_by_quadrature(dose):
    """Given its two spreads the model is normal. The means and sds of the slope and the studies."""
    x, y = (dose - dose.mean()) / dose.std(), STUDIES.estimate.to_numpy()
    grid, noise = (np.arange(80) + 0.5) / 12, np.diag(STUDIES.se**2)
    weights, moments = [], []
    for across, between in np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2):
        values = 100 + across**2 * np.outer(x, x) + between**2 * np.eye(len(x))
        linked = np.vstack([across**2 * x / dose.std(), values])
        gain = np.linalg.solve(values + noise, linked.T).T
        before = np.append(across**2 / dose.var(), values.diagonal())
        moments.append([gain @ y, before - (gain * linked).sum(axis=1) + (gain @ y) ** 2])
        misfit = y @ np.linalg.solve(values + noise, y) + np.linalg.slogdet(values + noise)[1]
        weights.append(np.exp(-0.5 * (misfit + (across**2 + between**2) / 2)))
    mean, square = np.average(moments, axis=0, weights=weights)
    return mean, np.sqrt(square - mean**2)


def test_posterior_matches_quadrature(fit):
    mean, sd = solve_by_quadrature(STUDIES.dose.to_numpy())
    actual = np.append(fit.effects["covariates"][0].mean, fit.posterior.mean)
    assert np.abs((actual - mean) / sd).max() < 0.08  # five standard errors of 4,000 draws
    np.testing.assert_allclose(fit.draws().std(axis=0), sd[1:], rtol=0.08)
    wrong = solve_by_quadrature(STUDIES.dose.to_numpy()[::-1])[0]
    assert np.abs((actual - wrong) / sd).max() > 1


def test_data_weight_falls_with_the_standard_error(fit):
    weights = fit.summary().data_weight.to_numpy()
    assert (np.diff(weights) < 0).all()  # the standard errors rise
    assert weights[0] > 0.5 > weights[-1] > 0


def test_text_and_json_report_the_slope(fit):
    assert fit.text.startswith("Of 12 studies")
    assert "association, not cause" in fit.text
    (slope,) = fit.to_dict()["covariates"]
    assert slope["name"] == "dose"
    assert slope["lower"] < 0.1 < slope["upper"]


def test_decision_uses_the_draws_and_the_model_of_the_fit(fit):
    decision = pmm.decide(fit, threshold=0.01)
    best = np.bincount(fit.draws().argmax(axis=1), minlength=12) / 4000
    np.testing.assert_allclose(decision.summary().p_best, best, atol=0.03)
    assert "covariate_effect" in decision.to_pymc().named_vars


def test_decide_command_matches_decide_on_the_fit(fit, cli):
    options = ["--arm", STUDIES.columns[0], "--covariates", "dose", "--prior", PRIOR, "--json"]
    run = cli("decide", "-", *options, stdin=STUDIES.to_csv(index=False))
    actual = [arm["p_best"] for arm in run.json["arms"]]
    np.testing.assert_allclose(actual, pmm.decide(fit).summary().p_best, atol=0.05)
    assert "'dose' as covariates" in run.json["text"]


def test_queries_report_and_datatree_include_the_structure(fit, tmp_path):
    full = fit.including(fit.against(3), fit.ranks(), fit.predict(), fit.new_group())
    pmm.save(full, tmp_path / "report.html")
    assert "What goes with each covariate" in (tmp_path / "report.html").read_text()
    tree = fit.to_datatree()
    assert tree.posterior["effect"].dims == ("chain", "draw", "group")
    draw = tree.posterior.isel(chain=0, draw=0).sel(covariate="dose")
    line = draw.mu.item() + draw.slope.item() * (STUDIES.dose - STUDIES.dose.mean())
    expected = stats.norm.logpdf(STUDIES.estimate, line, np.hypot(draw.spread.item(), STUDIES.se))
    np.testing.assert_allclose(tree.log_likelihood["estimate"][0, 0], expected)


def test_small_arm_with_a_small_sd_stays_uncertain(cli):
    rng = np.random.default_rng(0)
    rows = [f"A,{value}" for value in rng.normal(50, 10, 200)] + ["B,55.0", "B,55.1"]
    arguments = ["--measurement", "minutes", "--threshold", "0.01", "--json"]
    run = cli("decide", "-", *arguments, stdin="\n".join(["variant,minutes", *rows]))
    tiny = run.json["arms"][1]
    assert 0.5 < tiny["p_best"] < 0.9  # with its own sd taken as known, it would be certain
    assert run.json["action"] == "continue"


def test_bounds_follow_the_rule_of_three_with_no_events():
    table = sample_tables.make_pumps(4, 3).assign(events=0)
    fit = pmm.fit(table, period="month")
    assert 1 < fit.bounds[1].min() * table.exposure.sum() < 30  # the rule of three, roughly
    assert "for the latest period, 2024-03" in fit.text
    assert "for the latest period" in pmm.decide(fit, lower_is_better=True).text


def test_radon_matches_least_squares(cli, shared_data):
    import pandas as pd

    homes, names = pd.read_csv(shared_data("radon")), ["floor", "log_uranium"]
    run = cli(
        "fit", shared_data("radon"), "--measurement", "log_radon", "--covariates", *names, "--json"
    )
    slopes = np.linalg.lstsq(homes[names].assign(one=1), homes.log_radon)[0]
    for actual, slope in zip(run.json["covariates"], slopes, strict=False):
        assert actual["lower"] < slope < actual["upper"]
    assert len(run.json["groups"]) == 85


@pytest.mark.slow
def test_sbc_passes_the_model_and_fails_a_wrong_prior(cli):
    options = ["--design", "-", "--region", "area", "--sims", "60", "--workers", "1", "--json"]
    design = sample_tables.make_stores(12, 3).to_csv(index=False)
    assert cli("sbc", "pooled", *options, stdin=design).json["verdict"] == "pass"
    narrow = "pooled(spread=halfnormal(0.05))"
    assert cli("sbc", "pooled", "--truth", narrow, *options, stdin=design).status == 1


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (sample_tables.make_stores(trials=(1, 1e7)), {"region": "area", "covariates": "size"}),
        (sample_tables.make_parts(2, (2, 2000)), {"measurement": "weight"}),
    ],
    ids=["1 to 10,000,000 trials", "2 and 2,000 measurements"],
)
def test_small_and_large_groups_converge_together(table, options):
    fit = pmm.fit(table, **options)
    assert fit.posterior.mean[-1] == pytest.approx(fit.data.observed[-1], rel=1e-3)
    assert fit.engine == "laplace"


@pytest.mark.parametrize("kind", ["regions", "covariates"])
def test_effects_are_plotted_on_given_axes(kind):
    fit = pmm.fit(sample_tables.make_stores(), region="area", covariates="size")
    figure = Figure()
    unused, axes = figure.subplots(2)
    assert fit.plot_effects(kind, ax=axes) is figure
    assert list(axes.lines[0].get_xdata()) == sorted(
        (e.mean for e in fit.effects[kind]), reverse=True
    )
    assert axes.get_title()
    assert (list(unused.lines), figure.get_suptitle()) == ([], "")


@pytest.mark.parametrize(
    ("level_spreads", "is_accepted"),
    [
        ("region_spread=halfnormal(0.2)", True),
        ("group_spread=halfnormal(0.0001)", True),
        ("region_spread=halfnormal(50)", False),
        ("region_spread=halfnormal(0.0001), group_spread=halfnormal(0.0001)", False),
    ],
)
def test_gate_judges_the_total_of_the_levels_spreads(level_spreads, is_accepted):
    prior = f"pooled(centre=beta(12,88), spread=halfnormal(0.4), {level_spreads})"
    options = {"region": "area", "plausible": (0.03, 0.3)}
    with nullcontext() if is_accepted else pytest.raises(PriorRejected, match="region spread"):
        sample_tables.build_test_model(sample_tables.make_stores(), prior, **options)


def test_group_with_no_successes_does_not_dominate_the_spread_of_the_groups():
    table = sample_tables.make_stores(12, 3)
    table.loc[3, "successes"] = 0
    spread = pmm.fit(table, region="area").population.spread
    assert spread.lower < spread.mean < spread.upper
