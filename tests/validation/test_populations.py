"""True populations that no model assumes, as the truth of SBC."""

import numpy as np
import pytest
from scipy import special, stats

import pymc_models as pmm
from checks import InputError
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.validation.populations import POPULATIONS, Outliers, parse_population

TRIALS = np.geomspace(50, 500, 40).astype(int)
RATES = Rates(TRIALS // 20, TRIALS)


def draw_effects(text, groups=RATES, count=300):
    """Link-scale departures from the centre, and the unusual groups' departures."""
    population = parse_population(text).resolve_centre(groups, True, None)
    rng, link = np.random.default_rng(0), groups.conjugate.link
    values, unusual = zip(*(population.draw_values(groups, rng) for _ in range(count)), strict=True)
    effects = link.apply_link(np.array(values)) - link.apply_link(population.centre)
    return effects, np.take_along_axis(effects, np.array(unusual), axis=1)


@pytest.mark.parametrize(
    ("text", "count", "shift"),
    [("outliers", 1, 1.2), ("clusters", 12, 0.7), ("outliers(share=0.1, shift=-2)", 4, -2)],
)
def test_unusual_groups_are_the_shifted_ones(text, count, shift):
    effects, unusual = draw_effects(text)
    assert unusual.shape[1] == count
    assert stats.kstest(unusual.ravel(), stats.norm(shift, 0.1).cdf).pvalue > 0.001
    assert effects.mean() == pytest.approx(shift * count / 40, abs=0.005)


def test_heavy_tails_are_student_t():
    effects, _ = draw_effects("heavy-tails")
    assert stats.kstest(effects.ravel(), stats.t(3, 0, 0.15).cdf).pvalue > 0.001
    totals = Rates([1, 50, 90, 0, 48], [4, 1000, 1000, 0, 1000])
    assert parse_population("heavy-tails").select_unusual_groups([], totals).tolist() == [2]


def test_size_trend_has_its_slope():
    effects, unusual = draw_effects("size-trend")
    assert np.polyfit(np.log(TRIALS), effects.mean(axis=0), 1)[0] == pytest.approx(-0.35, abs=0.01)
    assert (unusual == effects[:, :10]).all()


def test_estimates_are_shifted_in_standard_errors():
    _, unusual = draw_effects("outliers", Estimates(np.zeros(9), np.full(9, 1000.0)))
    assert unusual.mean() == pytest.approx(6000, rel=0.02)


@pytest.mark.parametrize(
    ("has_outcomes", "plausible", "expected"),
    [(True, (0.1, 0.3), 0.048), (False, (0.1, 0.3), 0.2), (False, None, 0.5)],
)
def test_centre_defaults_to_the_outcomes_then_the_range(has_outcomes, plausible, expected):
    centre = Outliers().resolve_centre(RATES, has_outcomes, plausible).centre
    assert centre == pytest.approx(expected, abs=1e-3)


def test_coverage_matches_the_closed_form():
    """With estimates, a known Normal prior covers a value with a probability in closed form."""
    design = Estimates(np.zeros(10), np.ones(10))
    truth = "outliers(centre=0, spread=0, shift=0.4)"  # two standard errors
    result = pmm.sbc("normal(0,1)", design, truth=truth, sims=1000, workers=1)
    half_width = special.ndtri(0.945) * 0.5**0.5
    ordinary, outlier = np.diff(special.ndtr([[0], [2]] + 2 * half_width * np.array([-1, 1])))[:, 0]
    for test, expected in zip(result.tests, [0.9 * ordinary + 0.1 * outlier, outlier], strict=True):
        coverage, error = test.compute_coverage(0.89)
        assert abs(coverage - expected) < 4 * error < 0.07
    assert result.text.startswith("Under the truth outliers, the 89 percent intervals cover")
    assert set(result.summary().index.get_level_values(0)) == {"effect", "unusual_groups"}


@pytest.mark.slow
def test_default_covers_an_outlier_that_the_light_model_misses():
    light, default = (
        pmm.sbc(prior, RATES, truth="outliers", sims=30, workers=1).tests[1].compute_coverage(0.89)
        for prior in ("pooled(tails=light, size_trend=false)", "pooled")
    )
    assert light[0] + 2 * light[1] < default[0]


def test_store_resumes_only_for_the_same_population(tmp_path):
    options = {"design": RATES, "workers": 1, "store": tmp_path / "store"}
    pmm.sbc("flat", truth="clusters", sims=20, **options)
    resumed = pmm.sbc("flat", truth="clusters", sims=40, **options)
    assert resumed.to_dict() == pmm.sbc("flat", RATES, truth="clusters", sims=40).to_dict()
    with pytest.raises(InputError, match="another model"):
        pmm.sbc("flat", truth="outliers(share=0.3, shift=0.7)", sims=40, **options)


def test_calibration_takes_a_population():
    calibration = pmm.calibrate("flat", RATES, truth=list(POPULATIONS), sims=40, workers=1)
    assert "heavy-tails(" in calibration.text


@pytest.mark.parametrize("text", ["heavy-tails", "Heavy Tails", "heavy_tails()", " heavy-tails "])
def test_spellings_name_one_population(text):
    assert parse_population(text) == POPULATIONS["heavy-tails"]()


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("outlier", "may also be outliers, heavy-tails"),
        ("outliers(slope=1)", "takes centre, spread, shift and share"),
        ("outliers(0.05)", "name=number"),
        ("outliers(centre=5)", "between 0 and 1"),
        ("clusters(share=30)", "share must be from 0 to 1"),
        ("size-trend(spread=-1)", "spread must be from 0"),
    ],
)
def test_invalid_truth_names_the_fix(truth, message):
    with pytest.raises(InputError, match=message):
        pmm.sbc("pooled", RATES, truth=truth)
