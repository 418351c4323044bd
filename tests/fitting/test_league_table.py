"""The opening paragraph, flags, shortlists, the population and the plots of a league table."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_models as pmm
from checks import InputError
from pymc_models.fitting.funnel import compute_funnel_limits
from pymc_models.fitting.text import MAX_OPENING_WORD_COUNT

COLUMNS = {"successes": "deaths", "trials": "operations"}


def make_hospitals(count, seed=0, label="Site"):
    rng = np.random.default_rng(seed)
    operations, rates = rng.integers(50, 1500, count), rng.beta(12, 188, count)
    labels = [f"{label} {index}" for index in range(count)]
    deaths = rng.binomial(operations, rates)
    return pd.DataFrame({"hospital": labels, "deaths": deaths, "operations": operations}), rates


@pytest.mark.parametrize("count", [2, 12, 200])
@pytest.mark.parametrize("label", ["Site", "The Royal Infirmary of the Isles and Highlands Trust"])
@pytest.mark.parametrize(
    "prior", ["pooled", "pooled(spread=halfnormal(2))", "flat", "complete", "beta(12,188)"]
)
def test_opening_is_short_and_in_the_users_nouns(count, label, prior):
    table, _ = make_hospitals(count, label=label)
    fit = pmm.fit(table, prior=prior, lower_is_better=True, **COLUMNS)
    opening = next(each for each in fit.answer_paragraphs() if each.startswith(f"Of {count} "))
    assert len(opening.split()) <= MAX_OPENING_WORD_COUNT == 120
    assert all(word in opening for word in ("hospitals", "deaths", "%", "prior", "not vetted"))
    assert not any(word in opening for word in ("success", "Uniform", "HalfNormal", "Beta("))
    assert fit.title == "Rate of deaths by hospital"


def test_direction_decides_which_groups_come_first():
    table = {
        "group": ["Low", "B1", "B2", "High"],
        "successes": [10, 50, 50, 90],
        "trials": [100] * 4,
    }
    assert "lower rate than typical: Low; 1 has a higher one: High" in pmm.fit(table).text
    reversed_fit = pmm.fit(table, lower_is_better=True, outcome_name="faults", group_name="line")
    assert (
        "Of 4 lines, 1 has a higher (worse) rate of faults than typical: High" in reversed_fit.text
    )
    assert reversed_fit.summary().flag.tolist() == ["below", "unclear", "unclear", "above"]
    assert reversed_fit.top(1).details()["top"]["groups"] == ["Low"]
    assert pmm.decide(reversed_fit).summary().p_best.idxmax() == "Low"


def test_stated_false_flags_and_shortlist_mistakes_match_simulated_truth():
    stated, actual = np.zeros(2), np.zeros(2)
    for seed in range(40):
        table, rates = make_hospitals(100, seed)
        fit = pmm.fit(table, prior="beta(12,188)", top=10, **COLUMNS)
        flags, shortlist = fit.model_summary.flags, fit.to_dict()["top"]
        chosen = table.hospital.isin(shortlist["groups"]).to_numpy()
        stated += flags.expected_false_count, shortlist["expected_mistakes"]
        wrong_flags = np.sum(flags.signs * (rates - flags.reference) < 0)
        actual += wrong_flags, np.sum(rates[chosen] < np.sort(rates)[-10])
        assert flags.expected_false_count <= 0.055 * np.count_nonzero(flags.signs)
    assert (np.abs(actual - stated) < 3 * np.sqrt(stated)).all()


def test_top_probability_matches_closed_form_and_shares_ties():
    table = {"group": ["a", "b"], "estimate": [0.0, 1.0], "se": [1.0, 1.0]}
    fit = pmm.fit(table, prior="normal(0,1000)", top=1, bottom=1)
    expected = special.ndtr(1 / np.sqrt(2))
    np.testing.assert_allclose(fit.summary().p_top, [1 - expected, expected], atol=0.01)
    np.testing.assert_allclose(fit.summary().p_bottom, [expected, 1 - expected], atol=0.01)
    np.testing.assert_allclose(pmm.fit(table, prior="complete", top=1).summary().p_top, 0.5)


@pytest.mark.parametrize("size", [0, 12, 1.5, True])
def test_impossible_shortlist_is_rejected(size):
    with pytest.raises(InputError, match="from 1 to 11"):
        pmm.fit(make_hospitals(12)[0], top=size, **COLUMNS)


def test_population_matches_quadrature():
    table, _ = make_hospitals(12)
    prior = "pooled(centre=uniform(0,1), spread=halfnormal(1), tails=light, size_trend=false)"
    population = pmm.fit(table, prior=prior, **COLUMNS).to_dict()["population"]
    mu, spread = np.meshgrid(np.linspace(0.03, 0.11, 300), np.linspace(0.002, 1.2, 300))
    worth = 1 / (spread**2 * mu * (1 - mu))
    log_density = stats.halfnorm.logpdf(spread) + sum(
        stats.betabinom.logpmf(row.deaths, row.operations, mu * worth, (1 - mu) * worth)
        for row in table.itertuples()
    )
    weights = special.softmax(log_density).ravel()
    for name, values in ("centre", mu.ravel()), ("spread", spread.ravel()):
        lower, upper = np.quantile(values, [0.055, 0.945], weights=weights, method="inverted_cdf")
        expected = {"mean": weights @ values, "lower": lower, "upper": upper}
        assert population[name] == pytest.approx(expected, abs=0.04 * (upper - lower))


def test_funnel_limits_are_the_beta_binomial_quantiles():
    fit = pmm.fit(make_hospitals(200)[0], prior="beta(12,188)", **COLUMNS)
    sizes, ((lower, upper),) = compute_funnel_limits(fit, [0.95])
    for limits, level in (lower, 0.025), (upper, 0.975):
        expected = stats.betabinom.ppf(level, sizes.astype(int), 12, 188)
        assert (np.abs(limits * sizes - expected) <= 0.6 + 0.015 * expected).all()


@pytest.mark.parametrize("name", ["plot", "plot_funnel", "plot_caterpillar", "plot_forest"])
def test_plot_draws_on_given_axes(name):
    table, _ = make_hospitals(12)
    table.loc[0, ["hospital", "deaths"]] = "$Outlier$", table.operations[0] // 2
    figure = matplotlib.figure.Figure()
    axes = figure.subplots()
    assert getattr(pmm.fit(table, prior="beta(12,188)", **COLUMNS), name)(ax=axes) is figure
    figure.canvas.draw()
    labels = [text.get_text() for text in (*axes.texts, *axes.get_yticklabels())]
    assert any(r"\$Outlier\$" in label for label in labels)


def test_standardised_ratios_match_the_conjugate_posterior():
    table = {"trust": ["x", "y"], "died": [30, 8], "predicted": [15.0, 10.0]}
    fit = pmm.fit(table, group="trust", observed="died", expected="predicted", prior="gamma(2,2)")
    np.testing.assert_allclose(fit.posterior.mean, [32 / 17, 10 / 12])
    assert fit.summary().flag.tolist() == ["above", "unclear"]
    assert "than expected: trust x" in fit.text


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"estimate": [100.12, 100.44], "se": [0.03, 0.03]}, ["100.12", "100.44"]),
        ({"successes": [99_990, 99_900], "trials": [100_000] * 2}, ["99.989", "99.899"]),
    ],
)
def test_table_has_the_digits_to_tell_rows_apart(table, expected):
    rows = str(pmm.fit({"group": ["a", "b"], **table}, prior="flat")).splitlines()[-2:]
    assert all(digits in row for digits, row in zip(expected, rows, strict=True))


def test_one_long_label_does_not_pad_other_rows():
    table, _ = make_hospitals(12)
    table.loc[3, "hospital"] = "x" * 90
    assert max(map(len, str(pmm.fit(table, **COLUMNS)).splitlines()[-14:])) <= 100


@pytest.mark.parametrize("count", [3, 40])
def test_flag_probability_allows_for_the_uncertain_average(count):
    estimates = np.append(0.8, np.linspace(-5, 5, count - 1))
    table = {"group": range(count), "estimate": estimates, "se": [0.01] + [4.0] * (count - 1)}
    fit = pmm.fit(table)
    draws = fit.draws(20_000, seed=1)
    expected = np.mean(draws[:, 0] < draws.mean(axis=1))
    actual = fit.model_summary.flags.compute_p_below(np.array([0]))[0]
    assert actual == pytest.approx(expected, abs=0.04)
    assert expected > 0.1 > fit.posterior.cdf(fit.model_summary.flags.reference)[0]
    assert fit.summary().flag.iloc[0] == "unclear"


def test_shortlist_names_no_tied_group_and_none_without_data():
    table = {"group": list("abcde"), "successes": [2, 30, 10, 0, 9], "trials": [200] * 3 + [0, 180]}
    assert pmm.fit(table, prior="flat", top=1).to_dict()["top"]["groups"] == ["b"]
    assert pmm.fit(table, prior="complete", top=2).to_dict()["top"]["groups"] == []


def test_negligible_lower_bound_is_shown_as_zero():
    fit = pmm.fit({"group": ["Leeds"], "events": [0], "exposure": [43]}, prior="gamma(0.01,1)")
    assert 0 < fit.bounds[0, 0] < 1e-100
    assert "between 0 and" in fit.paragraph("Leeds")
    assert "e-1" not in str(fit)


@pytest.mark.parametrize(("events", "has_range"), [([200, 20_000], False), ([200, 300], True)])
def test_range_of_one_sd_is_given_only_for_a_small_spread(events, has_range):
    fit = pmm.fit({"group": ["A", "B"], "events": events, "exposure": [100, 100]}, prior="flat")
    assert ("either side of the centre" in fit.text) == has_range
