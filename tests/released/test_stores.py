"""SBC stores written by the release are extended without rerunning their simulations."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import checks
import pymc_models as pmm

EXTENDED_COUNT = 6
EXTENDED_CALIBRATION_COUNT = 24

requires_release_bytecode = pytest.mark.skipif(
    sys.version_info[:2] != (3, 13),
    reason="the fingerprint hashes the bytecode of user functions, compiled by Python 3.13",
)


# The fingerprint hashes the bytecode of the next three functions: do not edit them.
def simulate_normal(rng):
    mu = rng.normal()
    return {"mu": mu}, {"y": rng.normal(mu, 1, 10)}


def sample_posterior(data, rng):
    return {"mu": rng.normal(data["y"].sum() / 11, 11**-0.5, 200)}


def compute_log_likelihood(values):
    return -((values["y"] - values["mu"]) ** 2).sum() / 2


def run_model_sbc(prior_sd=1.0, **options):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), 1, observed=np.zeros(5))
    return checks.run_sbc(model, **options)


run_function_sbc = partial(checks.run_sbc, simulator=simulate_normal, engine=sample_posterior)
run_calibration = partial(pmm.calibrate, "empirical", "rates.csv", truth="beta(12,88)")

EXACT_STUDIES = {
    "pooled": partial(pmm.sbc, "pooled", "rates.csv"),
    "fixed": partial(pmm.sbc, "beta(12,88)", "rates.csv"),
    "flat-with-seed": partial(pmm.sbc, "flat", [10, 20, 30], seed=7),
    "complete": partial(pmm.sbc, "complete", "rates.csv"),
    "empirical": partial(pmm.sbc, "empirical", "rates.csv", truth="beta(12,88)"),
    "posterior": partial(pmm.sbc, "pooled", "rates.csv", posterior=True),
    "saved-prior": partial(pmm.sbc, "priors/from-history.json", "rates.csv"),
    "calibrated": partial(
        pmm.sbc,
        "empirical",
        "rates.csv",
        truth="beta(12,88)",
        calibration="calibrations/empirical.json",
    ),
    "events": partial(pmm.sbc, "pooled", "events.csv"),
    "events-with-range": partial(pmm.sbc, "pooled", "events.csv", plausible=(0.05, 2)),
    "estimates": partial(pmm.sbc, "pooled", "estimates.csv"),
    "revenue": partial(pmm.sbc, "flat", "visitors.csv", revenue="spend"),
}
FUNCTION_STUDIES = {
    "functions": run_function_sbc,
    "functions-with-quantities": partial(
        run_function_sbc, quantities={"log_likelihood": compute_log_likelihood}
    ),
}
NUTS_STUDIES = {
    "nuts": partial(pmm.sbc, "pooled", "rates.csv", engine="nuts"),
    "multilevel": partial(
        pmm.sbc, "pooled", "panel.csv", region="area", covariates=["floor_space"], period="month"
    ),
    "measurements": partial(pmm.sbc, "pooled", "measurements.csv", measurement="weight"),
    "pymc-model": run_model_sbc,
}


def read_parts(store):
    return {path.name: path.read_bytes() for path in store.glob("part-*.json")}


def list_indices(parts):
    return sorted(outcome["index"] for part in parts for outcome in json.loads(part)["outcomes"])


def extend_store(name, run_study, simulation_count=EXTENDED_COUNT):
    """Run up to `simulation_count`, and assert that only the missing indices were simulated."""
    store = Path("stores", name)
    stored_parts = read_parts(store)
    stored_count = len(list_indices(stored_parts.values()))
    assert 0 < stored_count < simulation_count

    result = run_study(sims=simulation_count, workers=1, store=store)

    parts = read_parts(store)
    assert {file_name: parts.pop(file_name) for file_name in stored_parts} == stored_parts
    assert list_indices(parts.values()) == list(range(stored_count, simulation_count))
    return result


@pytest.mark.parametrize(
    "name",
    [
        *EXACT_STUDIES,
        *(pytest.param(name, marks=requires_release_bytecode) for name in FUNCTION_STUDIES),
    ],
)
def test_extended_store_matches_the_release(name, expected):
    positions = extend_store(name, (EXACT_STUDIES | FUNCTION_STUDIES)[name]).positions
    assert positions.keys() == expected[name].keys()
    for variable, values in expected[name].items():
        np.testing.assert_allclose(positions[variable], values, atol=1e-6, err_msg=variable)


@pytest.mark.slow
@pytest.mark.parametrize("name", NUTS_STUDIES)
def test_extended_nuts_store_keeps_its_simulations(name, expected):
    positions = extend_store(name, NUTS_STUDIES[name]).positions
    assert positions.keys() == expected[name].keys()
    # NUTS is not reproducible across platforms, so only the stored rows are compared.
    for variable, values in expected[name].items():
        np.testing.assert_array_equal(positions[variable][: len(values)], values, err_msg=variable)


@pytest.mark.parametrize(
    ("name", "prior"),
    [("pooled", "pooled"), ("spread-with-range", "pooled(spread=halfnormal(0.5))")],
)
def test_store_made_with_a_range_keeps_its_uniform_centre(name, prior):
    result = extend_store(name, partial(pmm.sbc, prior, "rates.csv", plausible=(0.03, 0.23)))
    assert "centre Uniform(0, 1)" in result.subject


def test_extended_calibration_store_matches_the_release(expected):
    calibration = extend_store("calibrate", run_calibration, EXTENDED_CALIBRATION_COUNT)
    np.testing.assert_allclose(calibration.knots, expected["calibrate"], atol=1e-6)


def test_command_line_extends_the_store(cli):
    def run_command(sims, workers, store):
        options = ["--sims", sims, "--workers", workers, "--store", store]
        return cli("sbc", "pooled", "--design", "rates.csv", *options)

    assert extend_store("pooled", run_command).status == 0


@pytest.mark.parametrize(
    ("name", "run_study"),
    [
        pytest.param("pooled", partial(pmm.sbc, "pooled", "rates-history.csv"), id="design"),
        pytest.param("fixed", partial(pmm.sbc, "beta(13,88)", "rates.csv"), id="prior"),
        pytest.param("pooled", partial(EXACT_STUDIES["pooled"], seed=1), id="seed"),
        pytest.param("pooled", EXACT_STUDIES["posterior"], id="posterior"),
        pytest.param("empirical", EXACT_STUDIES["calibrated"], id="calibration"),
        pytest.param(
            "empirical", partial(EXACT_STUDIES["empirical"], truth="beta(2,8)"), id="truth"
        ),
        pytest.param("functions", FUNCTION_STUDIES["functions-with-quantities"], id="quantities"),
        pytest.param("pooled", NUTS_STUDIES["nuts"], id="engine", marks=pytest.mark.slow),
        pytest.param(
            "pymc-model", partial(run_model_sbc, prior_sd=2.0), id="model", marks=pytest.mark.slow
        ),
    ],
)
def test_store_is_refused_for_another_study(name, run_study):
    store = Path("stores", name)
    stored_parts = read_parts(store)
    with pytest.raises(checks.InputError, match=name):
        run_study(sims=EXTENDED_COUNT, workers=1, store=store)
    assert read_parts(store) == stored_parts
