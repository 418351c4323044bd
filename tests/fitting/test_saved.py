"""A saved fit reopens whole, and stays small."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
import xarray as xr

import pymc_models as pmm
from checks import InputError
from pymc_models.fitting.saved import RECORD_GROUP
from tests.sample_tables import make_parts, make_pumps, make_shop, make_stores, make_visits

DATA = Path(__file__).parents[2] / "docs" / "data"
STORES = make_stores(8, 2)
BCG = {"arm": "arm", "control": "unvaccinated", "successes": "cases", "trials": "n"}
CASES = {
    "pooled": (DATA / "halloway.csv", {"plausible": (0.03, 0.23), "top": 3, "title": "Outlets"}),
    "history": (STORES, {"history": make_stores(seed=1), "interval": "hdi", "prob": 0.5}),
    "overridden": (STORES, {"prior": "beta(90,10)", "plausible": (0.03, 0.3), "override": "why"}),
    "lift": (STORES, {"prior": "sceptical(0.3)", "control": STORES.store[2]}),
    "overdispersed": (
        {"store": ["a", "b"] * 6, "successes": [5, 9, 40, 7, 22, 51] * 2, "trials": [100] * 12},
        {"prior": "flat"},
    ),
    "hurdle": (make_shop(), {"revenue": "spend", "lower_is_better": True}),
    "meta-analysis": (DATA / "bcg.csv", {**BCG, "effect": "log-risk-ratio"}),
}
SLOW_CASES = {
    "nuts": (STORES, {"engine": "nuts"}),
    "periods": (make_pumps().drop(columns="true"), {"period": "month"}),
    "measurements": (make_parts(), {"measurement": "weight"}),
}


@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)]
)
def test_saved_fit_reopens_whole(name, tmp_path):
    table, options = (CASES | SLOW_CASES)[name]
    fit = pmm.fit(table, **options)
    fit = fit.including(fit.ranks())
    pmm.save(fit, tmp_path / "fit.nc")
    loaded = pmm.load_fit(tmp_path / "fit.nc")
    assert loaded.to_dict() == fit.to_dict()
    assert (loaded.title, loaded.provenance()) == (fit.title, fit.provenance())
    assert pmm.decide(loaded).text == pmm.decide(fit).text
    assert loaded.plot_caterpillar().axes


def test_saved_prior_is_not_needed_to_reopen(tmp_path):
    pmm.vet("beta(2,14)", plausible=(0.02, 0.3), save=tmp_path / "prior.json")
    fit = pmm.fit(STORES, prior=tmp_path / "prior.json")
    pmm.save(fit, tmp_path / "fit.nc")
    (tmp_path / "prior.json").unlink()
    assert pmm.load_fit(tmp_path / "fit.nc").text == fit.text
    assert "It was fixed on" in fit.text


@pytest.mark.slow
def test_file_size_does_not_grow_with_draws_times_rows(tmp_path):
    visits = make_visits(20, 7_000).assign(age=np.arange(7_000) % 997)
    pmm.save(pmm.fit(visits, outcome="bought", covariates="age"), tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 10e6


def test_other_files_are_rejected_with_the_cause(tmp_path):
    fit, path = pmm.fit(STORES), tmp_path / "fit.nc"
    with pytest.raises(InputError, match="no such file"):
        pmm.load_fit(path)
    fit.to_datatree(50).to_netcdf(path, engine="h5netcdf")  # as release 0.1.0 wrote it
    with pytest.raises(InputError, match="draws only"):
        pmm.load_fit(path)
    assert pmm.decide(path, var="rate").summary().p_best.sum() == pytest.approx(1)

    tree = fit.to_saved_datatree()
    record = msgspec.msgpack.decode(tree[RECORD_GROUP]["record"].to_numpy().tobytes())
    content = np.frombuffer(msgspec.msgpack.encode(record | {"version": 99}), np.uint8)
    tree[RECORD_GROUP] = xr.Dataset({"record": ("byte", content)})
    tree.to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="later release"):
        pmm.load_fit(tmp_path / "later.nc")


def test_version_1_file_opens():
    """The fixture is never regenerated. Its draws were removed, since `load_fit` reads none."""
    fit = pmm.load_fit(Path(__file__).parent / "files" / "fit-v1.nc")
    assert fit.summary().loc["Northgate", "mean"] == pytest.approx(0.119, abs=0.001)
    assert fit.gate_result.verdict == "pass"
    assert "1 has a higher (worse) rate than typical: Kingsway" in fit.text
    assert "The shortlist for the top 2" in fit.text
