"""The meta-analysis of 2 by 2 counts, against a published analysis, quadrature, NUTS and SBC."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_models as pmm
from checks import InputError
from pymc_models.families.contrasts import EFFECT_SCALES
from pymc_models.models.study_likelihood import BASELINE_PRIOR

BCG = pd.read_csv(Path(__file__).parents[2] / "docs" / "data" / "bcg.csv")
BCG_OPTIONS = {"arm": "arm", "control": "unvaccinated", "successes": "cases", "trials": "n"}
SPARSE = pd.DataFrame({
    "study": np.repeat(list("abcd"), 2), "arm": ["control", "drug"] * 4,
    "successes": [3, 0, 0, 0, 9, 2, 12, 12], "trials": [20, 22, 15, 15, 40, 38, 12, 14],
})  # fmt: skip


@pytest.mark.parametrize(
    ("effect", "centre", "se", "variance"),
    [("log-risk-ratio", -0.7145, 0.1798, 0.3132), ("log-odds-ratio", -0.7452, 0.1860, 0.3378)],
)
def test_bcg_trials_agree_with_published_reml(effect, centre, se, variance):
    """The figures are those of metafor (Viechtbauer, 2010), which takes the variance as known."""
    population = pmm.fit(BCG, effect=effect, **BCG_OPTIONS).population
    assert population.centre.mean == pytest.approx(centre, abs=se / 5)
    assert 1 < (population.centre.upper - population.centre.lower) / (2 * 1.598 * se) < 1.2
    assert population.spread.lower < np.sqrt(variance) < population.spread.mean


@pytest.mark.parametrize("effect", EFFECT_SCALES)
def test_risks_have_the_stated_effect_and_baseline(effect):
    family, rng = EFFECT_SCALES[effect], np.random.default_rng(0)
    effects, baselines = rng.uniform(-0.9, 0.9, 200), rng.normal(0, 3, 200)
    control, treated = family.compute_risks(effects, baselines)
    link = family.risk_link.apply_link
    np.testing.assert_allclose(link(treated) - link(control), effects, atol=1e-6)
    np.testing.assert_allclose(special.logit([control, treated]).mean(axis=0), baselines, atol=1e-5)


@pytest.mark.parametrize("effect", EFFECT_SCALES)
def test_studies_with_zero_cells_match_plain_quadrature(effect):
    sd = 0.2 if effect == "difference" else 1.0
    fit = pmm.fit(SPARSE, arm="arm", effect=effect, prior=f"normal(0,{sd})")
    effects, baselines = np.meshgrid(
        np.linspace(-4.9 * sd, 4.9 * sd, 300), np.linspace(-20, 20, 600)
    )
    risks = EFFECT_SCALES[effect].compute_risks(effects, baselines)
    prior = stats.norm.pdf(effects, 0, sd) * np.exp(BASELINE_PRIOR.logpdf(baselines))
    for index, (_, arms) in enumerate(SPARSE.groupby("study")):
        weights = prior * np.prod(
            [stats.binom.pmf(*arm) for arm in zip(arms.successes, arms.trials, risks, strict=True)],
            axis=0,
        )
        mean = np.average(effects, weights=weights)
        posterior_sd = np.sqrt(np.average((effects - mean) ** 2, weights=weights))
        assert fit.posterior.mean[index] == pytest.approx(mean, abs=0.04 * posterior_sd)
        assert fit.draws()[:, index].std() == pytest.approx(posterior_sd, rel=0.05)


def test_result_does_not_depend_on_row_order_and_flips_with_the_control():
    expected = pmm.fit(BCG, **BCG_OPTIONS).population.centre.mean
    assert pmm.fit(BCG[::-1], **BCG_OPTIONS).population.centre.mean == pytest.approx(
        expected, abs=0.01
    )
    flipped = pmm.fit(BCG, **BCG_OPTIONS | {"control": "BCG"})
    assert flipped.population.centre.mean == pytest.approx(-expected, abs=0.01)
    assert "unvaccinated raises" in flipped.text


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (BCG, {"control": None}, "Say which arm is the control"),
        (BCG[1:], {}, "'Aronson 1948' lacks"),
        (BCG.assign(arm=np.resize(["a", "b", "c"], 26)), {}, "names 3"),
        (BCG, {"effect": "odds"}, "log-odds-ratio"),
        (BCG, {"prior": "sceptical(0.2)"}, "doubt that there is one"),
    ],
)
def test_bad_input_is_rejected(table, options, message):
    with pytest.raises(InputError, match=message):
        pmm.fit(table, **BCG_OPTIONS | options)


@pytest.mark.slow
def test_exact_engine_matches_nuts():
    exact, sampled = (pmm.fit(SPARSE, arm="arm", engine=e) for e in ("exact", "nuts"))
    for expected, actual in zip(sampled.population, exact.population, strict=True):
        assert actual == pytest.approx(expected, abs=0.06 * (expected.upper - expected.lower))


@pytest.mark.slow
def test_sbc_passes():
    prior = "pooled(centre=normal(0,0.7), spread=halfnormal(0.5))"
    assert pmm.sbc(prior, SPARSE, arm="arm", sims=200, workers=1).passed


def test_text_says_when_no_study_had_an_event():
    assert "No study had any event" in pmm.fit(SPARSE.assign(successes=0), arm="arm").text
