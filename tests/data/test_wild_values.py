"""Measurements: wild values are set aside, and clean, skewed or constant data are not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_models as pmm
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_dataset
from pymc_models.data.wild_values import set_aside_wild_values
from tests.sample_tables import make_parts

PARTS = make_parts(6, (20, 20))


def find_wild_values(table, **columns):
    data = read_dataset(table, ColumnSpec.from_keywords(measurement="weight", **columns))
    return [wild.value for wild in set_aside_wild_values(data).wild_values]


def replace_weights(table, weights):
    return table.assign(weight=pd.Series(weights).combine_first(table.weight))


@pytest.mark.parametrize("columns", [{}, {"covariates": "shift"}])
@pytest.mark.parametrize(
    "wild", [{3: 1000.0}, {3: 10.0}, {3: 1e9, 4: -999.0}, {3: 999.0, 50: 999.0}]
)
def test_wild_values_are_found(wild, columns):
    assert find_wild_values(replace_weights(PARTS, wild), **columns) == list(wild.values())


@given(st.integers(0, 10**6))
def test_normal_data_have_none(seed):
    assert not find_wild_values(make_parts(seed=seed), covariates="shift")


def test_skewed_and_mostly_zero_data_keep_their_tails():
    rng = np.random.default_rng(0)
    skewed = [PARTS.assign(weight=rng.lognormal(0, 1, 120)) for _ in range(50)]
    assert np.mean([len(find_wild_values(table)) for table in skewed]) < 0.2  # of 120
    assert not find_wild_values(replace_weights(PARTS.assign(weight=0.0), {3: 50.0, 70: 80.0}))


def test_value_that_a_covariate_or_a_period_explains_is_kept():
    table = replace_weights(PARTS, {3: 1000.0}).assign(kind=lambda t: 1 + (t.index == 3))
    assert not find_wild_values(table, covariates="kind")
    assert not find_wild_values(table, period="kind")


def test_fit_with_a_wild_value_is_the_fit_without_it_and_says_so():
    table = replace_weights(PARTS, {3: 1000.0})
    fit, clean = (pmm.fit(each, measurement="weight") for each in (table, PARTS.drop(3)))
    np.testing.assert_allclose(fit.bounds, clean.bounds, atol=0.2)
    assert "1,000 for m0" in fit.text.partition("\n")[0]
    assert (
        pmm.fit(table, measurement="weight", prior="pooled(tails=light)").columns()["count"][0]
        == 20
    )


def test_saved_fit_still_names_its_wild_value(tmp_path):
    table = replace_weights(make_parts(3, (8, 8)), {3: 1000.0})
    fit = pmm.fit(table, measurement="weight", covariates="shift")
    pmm.save(fit, tmp_path / "fit.nc")
    assert pmm.load_fit(tmp_path / "fit.nc").text == fit.text


def test_constant_group_leaves_the_others_near_their_t_intervals():
    ratings = np.vstack([np.full(12, 5), np.random.default_rng(0).integers(1, 6, (3, 12))])
    table = pd.DataFrame({"shop": np.repeat(list("abcd"), 12), "rating": ratings.ravel()})
    fit = pmm.fit(table, measurement="rating")
    expected = stats.t.interval(0.89, 11, ratings[1:].mean(axis=1), stats.sem(ratings[1:], axis=1))
    shrinkage = 1 - fit.posterior.data_weight[1:]  # which is all that should separate them
    assert (
        np.abs(fit.bounds[:, 1:] - expected) < 1.5 * shrinkage * np.diff(expected, axis=0)
    ).all()
    assert shrinkage.max() < 0.2
    assert 4.5 < fit.bounds[0, 0] < 4.95


@pytest.mark.slow
def test_many_groups_with_one_sd_converge():
    rng, machine = np.random.default_rng(0), np.repeat(np.arange(300), 20)
    means = rng.normal(100, 2, 300)
    fit = pmm.fit(
        {"machine": machine, "weight": rng.normal(means[machine], 4)}, measurement="weight"
    )
    assert fit.engine == "laplace"
    assert np.mean((fit.bounds[0] < means) & (means < fit.bounds[1])) == pytest.approx(
        0.89, abs=0.06
    )
