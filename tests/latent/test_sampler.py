"""The sampler's error control: it interpolates accurately, and notices when it does not."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from pymc_models.latent import likelihoods
from pymc_models.latent.metropolis import estimate_effective_counts
from pymc_models.latent.sampler import Sampler
from pymc_models.latent.states import MAX_EMULATION_ERROR, sample_stratified
from tests import sample_tables

CASES = {
    "conjugate": (sample_tables.make_stores(30, 3), {"region": "area", "covariates": "size"}),
    "thin": (sample_tables.make_stores(60, 20, trials=(2, 5)), {"region": "area"}),
    "cells": (sample_tables.make_pumps(5, 4), {"period": "month"}),
    "rows": (sample_tables.make_patients(8, 12_000), sample_tables.PATIENT_OPTIONS),
}


def build_latent_model(case):
    table, options = CASES[case]
    return sample_tables.build_test_model(table, **options).latent


def compute_moments(sample, name):
    mean = sample.weights @ sample.trace[name]
    return mean, np.sqrt(sample.weights @ (sample.trace[name] - mean) ** 2)


@pytest.mark.parametrize("case", CASES)
def test_interpolated_likelihood_is_close_to_the_exact_one(case):
    sample = Sampler(build_latent_model(case), np.random.default_rng(0)).sample(100)
    assert 0 < sample.accuracy.emulation_error < MAX_EMULATION_ERROR


@pytest.mark.parametrize("is_metropolis", [False, True])
def test_wrong_interpolation_is_replaced_by_the_exact_likelihood(monkeypatch, is_metropolis):
    def emulate(self, values, linearization):
        return SimpleNamespace(compute_log_likelihood=lambda v: self.compute_log_likelihood(v) / 2)

    model = build_latent_model("conjugate")
    expected = Sampler(model, np.random.default_rng(0)).sample(1000)
    monkeypatch.setattr(likelihoods.ConjugateLikelihood, "emulate", emulate)
    if is_metropolis:
        monkeypatch.setattr(Sampler, "_sample_pilot", lambda _: None)
    actual = Sampler(model, np.random.default_rng(0)).sample(1000)
    assert actual.accuracy[1:3] == (0, is_metropolis)
    sds = [compute_moments(sample, "coefficients")[1][1] for sample in (actual, expected)]
    assert sds[0] == pytest.approx(sds[1], rel=0.15)  # halved, it is 1.3 times


@pytest.mark.parametrize("case", ["thin", "rows"])
def test_degenerate_weights_hand_over_to_chains_with_the_same_posterior(monkeypatch, case):
    sampler = Sampler(build_latent_model(case), np.random.default_rng(0))
    weighted = sampler.sample(3000)
    assert weighted.accuracy.effective_count >= 3000
    monkeypatch.setattr("pymc_models.latent.sampler._MIN_EFFICIENCY", 0.999)
    chained = sampler.sample(4000)
    assert (weighted.accuracy.is_metropolis, chained.accuracy.is_metropolis) == (False, True)
    for name in "points", "coefficients":
        (mean, sd), (expected_mean, expected_sd) = (
            compute_moments(s, name) for s in (chained, weighted)
        )
        assert np.abs((mean - expected_mean) / expected_sd).max() < 0.15
        np.testing.assert_allclose(sd, expected_sd, rtol=0.15)


def test_stratified_noise_has_one_normal_draw_in_each_stratum():
    levels = special.ndtr(sample_stratified(np.random.default_rng(0), (16, 2, 10_000)))
    assert (np.arange(16) == np.sort(np.floor(16 * levels), axis=0).T).all()
    assert stats.kstest(levels[3].ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize("fault", ["none", "stuck", "drifting"])
def test_effective_size_detects_stuck_and_drifting_chains(fault):
    model, rng = build_latent_model("thin"), np.random.default_rng(0)
    sizes = {"points": len(model.hyperpriors), "coefficients": 1, "region_0": 20}
    trace = {name: rng.normal(size=(64, 64, size)) for name, size in sizes.items()}
    faults = {"none": 0, "stuck": rng.normal(size=(64, 1)), "drifting": np.linspace(0, 1, 64)}
    trace["region_0"][..., 7] += faults[fault]
    effective_count = estimate_effective_counts(trace, model)[0]
    assert effective_count > 2000 if fault == "none" else effective_count < 400
