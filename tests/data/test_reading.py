"""Tables as users have them, and what is refused before any sampling."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_models as pmm
from checks import InputError, PriorRejected
from pymc_models.data.columns import ColumnSpec, find_control
from pymc_models.data.reading import read_dataset
from pymc_models.models import design
from pymc_models.models.design import build_random_walk
from tests.sample_tables import (
    build_test_model,
    make_parts,
    make_pumps,
    make_stores,
    make_studies,
)

STORES, PUMPS, PARTS = make_stores(8, 2), make_pumps(3, 3), make_parts(4)


def replace_cells(table, row, **cells):
    table = table.astype(object)
    table.loc[row, list(cells)] = list(cells.values())
    return table


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (replace_cells(STORES, 3, area=None), "--region area", ["5", "'area' is empty"]),
        (STORES.assign(area="all"), "--region area", ["2", "all groups are in this region"]),
        (STORES.assign(area=STORES.store), "--region area", ["2", "no two groups share one"]),
        (STORES.assign(size=0.1), "--covariates size", ["2", "the same in every row"]),
        (STORES.assign(size="big"), "--covariates size", ["2", "the same in every row"]),
        (replace_cells(STORES, 4, size=None), "--covariates size", ["6", "missing"]),
        (replace_cells(STORES, 4, area="NA"), "--covariates area", ["6", "missing"]),
        (replace_cells(STORES, 4, size="1.O"), "--covariates size", ["6", "give a number"]),
        (
            replace_cells(STORES.assign(size=2), 4, size=0),
            "--covariates log(size)",
            ["6", "above zero"],
        ),
        (replace_cells(PUMPS, 2, month="spring"), "--period month", ["4", "every period alike"]),
        (PUMPS.assign(month="2024-01"), "--period month", ["2", "nothing can drift"]),
        (replace_cells(PUMPS, 1, events=2, exposure=0), "--period month", ["3", "has events"]),
        (replace_cells(PUMPS, 1, exposure=-1), "--period month", ["3", "negative"]),
        (replace_cells(make_studies(), 5, se=0), "--covariates dose", ["7", "above zero"]),
        (replace_cells(PARTS, 5, weight="heavy"), "--measurement weight", ["7", "'heavy'"]),
    ],
)
def test_invalid_cell_is_refused_with_its_row(cli, table, options, expected):
    run = cli("fit", "-", *options.split(), stdin=table.to_csv(index=False))
    assert run.status == 2
    assert f" {expected[0]}, column" in run.stderr
    assert all(phrase in " ".join(run.stderr.split()) for phrase in expected[1:])


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (STORES, {"covariates": "height"}, "height"),
        (STORES, {"covariates": "successes"}, "both the successes and the covariate"),
        (STORES, {"region": "area", "covariates": "area"}, "both the region and the covariate"),
        (STORES, {"region": "area", "prior": "flat"}, "need a pooled prior"),
        (STORES, {"region": "area", "engine": "exact"}, "no closed form"),
        (STORES, {"region": "area", "focus": "s99"}, "s99"),
        (STORES, {"measurement": "size"}, "two different values"),
        (STORES, {"measurement": "size", "trials": "trials"}, "not both"),
        (PARTS.assign(weight=PARTS.index % 2), {"measurement": "weight"}, "as the outcome"),
        (PUMPS[PUMPS.pump == "p0"], {"period": "month"}, "two or more groups"),
    ],
)
def test_invalid_structure_is_refused(table, options, expected):
    with pytest.raises(InputError, match=expected):
        pmm.fit(table, **options)


def test_model_past_the_row_limit_is_refused(monkeypatch):
    monkeypatch.setattr(design, "MAX_ROW_COUNT", 8)
    with pytest.raises(InputError, match="9 different rows, past the limit of 8"):
        build_test_model(PUMPS, period="month")


def test_gate_rejects_a_multilevel_prior_before_sampling():
    wrong = "pooled(centre=beta(400,600), spread=halfnormal(0.05))"
    with pytest.raises(PriorRejected):
        pmm.fit(STORES, region="area", prior=wrong, plausible=(0.03, 0.23))
    wrong = "pooled(centre=normal(0,1), spread=halfnormal(1))"
    with pytest.raises(PriorRejected):
        pmm.fit(PARTS, measurement="weight", prior=wrong, history=make_parts(seed=1))


@pytest.mark.parametrize(
    "periods",
    [
        ["2023-12", "2024-01", "2024-02"],
        ["Dec 2023", "Jan 2024", "Feb 2024"],
        ["202312", "202401", "202402"],
        ["2023-12-25", "2024-01-01", "2024-01-08"],
        ["2023-Q4", "2024-Q1", "2024-Q2"],
        ["2023-W52", "2024-W01", "2024-W02"],
        ["week 9", "week 10", "week 11"],
        ["Jan", "Feb", "Mar"],
        ["9", "10", "11"],
    ],
)
def test_periods_are_sorted_by_time(periods):
    table = PUMPS.assign(month=periods * 3)
    for rows in (table, table[::-1]):
        model = build_test_model(rows, period="month")
        assert model.coords["period"] == periods
        np.testing.assert_allclose(model.design.period_weights, build_random_walk(np.arange(3.0)))


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=20, unique=True), st.floats(1e-3, 1e3))
def test_random_walk_variance_is_proportional_to_time_in_any_unit(times, unit):
    times = np.sort(times)
    path = build_random_walk(times * unit)
    steps = (np.diff(path, axis=0) ** 2).sum(axis=1) / np.diff(times)
    np.testing.assert_allclose(steps, steps[0])
    np.testing.assert_allclose(path, build_random_walk(times * 1.0), atol=1e-9)
    assert (path**2).sum(axis=1).mean() == pytest.approx(1)


def test_trial_rows_give_the_same_model_as_their_totals():
    rows = STORES.loc[STORES.index.repeat(STORES.trials)]
    rows = rows.assign(bought=rows.groupby("store").cumcount() < rows.successes)
    one, other = (
        build_test_model(STORES, region="area"),
        build_test_model(rows, outcome="bought", region="area"),
    )
    assert other.design.is_conjugate
    assert pd.DataFrame(one.rows.arrays).equals(pd.DataFrame(other.rows.arrays))


def test_size_column_enters_as_a_log_covariate():
    model = build_test_model(STORES, covariates="trials")
    assert model.coords["covariate"] == ["log(trials)"]
    column = model.design.get_level("covariate").rows[:, 0]
    assert np.corrcoef(column, np.log(STORES.trials))[0, 1] == pytest.approx(1)


def test_measurement_prior_is_scaled_to_a_reference_when_there_is_one():
    tables = PARTS, PARTS.assign(weight=PARTS.weight * 1.1)
    unreferenced = build_test_model(PARTS, measurement="weight")
    assert unreferenced.prior.provenance.scaled_to == "measurements"
    for reference in ({"plausible": (80, 120)}, {"history": make_parts(seed=1)}):
        first, second = (build_test_model(t, measurement="weight", **reference) for t in tables)
        assert first.prior == second.prior


@given(
    st.lists(
        st.tuples(st.sampled_from("xyz"), st.sampled_from("ABC"), st.integers(0, 9)), min_size=1
    )
)
def test_aggregate_by_and_split_by_match_pandas(rows):
    table = pd.DataFrame(rows, columns=["test", "arm", "successes"]).assign(trials=9)
    data = read_dataset(table, ColumnSpec.from_keywords("arm", by="test"))
    expected = table.groupby(["test", "arm"]).successes.sum().to_dict()

    totals, indices = data.aggregate_by("test", "group")
    keys = zip(*(np.take(data.factors[r].labels, i) for r, i in indices.items()), strict=True)
    assert dict(zip(keys, totals.successes, strict=True)) == expected
    assert expected == {
        (test, arm): successes
        for test, part in data.split_by("test")
        for arm, successes in zip(part.labels, part.totals.successes, strict=True)
    }


@pytest.mark.parametrize(
    ("labels", "name", "expected"),
    [
        (["A", "B"], None, 0),
        (["new", "Control"], None, 1),
        (["new", "Control"], "new", 0),
        (["0", "1"], 1, 1),
    ],
)
def test_find_control_prefers_the_name_then_the_label_then_the_first(labels, name, expected):
    assert find_control(labels, name) == expected
