"""Simulated tables for each kind of structure, with the options that fit them."""

import numpy as np
import pandas as pd
from scipy import special

from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_dataset
from pymc_models.gate.models import PriorOptions, build_gated_model


def make_stores(group_count=24, region_count=4, trials=(5, 400), seed=0):
    """Rates by store, in regions, with a covariate whose slope is 0.5 on the log odds."""
    rng = np.random.default_rng(seed)
    region, size = np.arange(group_count) % region_count, rng.normal(size=group_count).round(2)
    point = (
        -2 + rng.normal(0, 0.5, region_count)[region] + 0.5 * size + rng.normal(0, 0.2, group_count)
    )
    count = np.geomspace(*trials, group_count).astype(int)
    successes = rng.binomial(count, special.expit(point))
    names = {"store": [f"s{i}" for i in range(group_count)], "area": [f"r{i}" for i in region]}
    return pd.DataFrame(names | {"size": size, "successes": successes, "trials": count})


def make_pumps(group_count=8, month_count=6, hours=(2, 200), seed=0, own_drift=0.0):
    """Failures by pump and month, rising by a tenth a month. `true` is not for fitting."""
    rng = np.random.default_rng(seed)
    pump, month = np.indices((group_count, month_count)).reshape(2, -1)
    walks = rng.normal(0, own_drift, (group_count, month_count)).cumsum(axis=1).ravel()
    true = 0.1 * np.exp(rng.normal(0, 0.4, group_count)[pump] + 0.1 * month + walks)
    exposure = np.geomspace(*hours, group_count).round(1)[pump]
    labels = [f"{2024 + m // 12}-{m % 12 + 1:02}" for m in month]
    counts = {"events": rng.poisson(true * exposure), "exposure": exposure, "true": true}
    return pd.DataFrame({"pump": [f"p{i}" for i in pump], "month": labels} | counts)


def make_parts(group_count=10, counts=(1, 30), seed=0):
    """Weights by machine, a row a part. A night shift adds 2, and machines differ in their sd."""
    rng = np.random.default_rng(seed)
    machine = np.repeat(
        np.arange(group_count), np.geomspace(*counts, group_count).round().astype(int)
    )
    night = rng.random(len(machine)) < 0.4
    means, sds = rng.normal(100, 2, group_count), 3 * rng.lognormal(0, 0.3, group_count)
    weight = rng.normal(means[machine] + 2 * night, sds[machine])
    shift = np.where(night, "night", "day")
    return pd.DataFrame({"machine": [f"m{i}" for i in machine], "shift": shift, "weight": weight})


def make_studies(group_count=12, seed=0):
    """Estimates with standard errors, which rise with the dose."""
    rng = np.random.default_rng(seed)
    dose, se = rng.uniform(10, 50, group_count).round(), np.geomspace(0.2, 3, group_count)
    estimate = rng.normal(0.1 * dose + rng.normal(0, 0.5, group_count), se)
    return pd.DataFrame({"study": range(group_count), "dose": dose, "estimate": estimate, "se": se})


def make_visits(group_count=8, row_count=400, seed=0):
    """A row a visit, with a covariate of the visit."""
    rng = np.random.default_rng(seed)
    store, device = rng.integers(group_count, size=row_count), rng.integers(3, size=row_count)
    point = -1 + rng.normal(0, 0.5, group_count)[store] + np.array([0, 0.5, -0.5])[device]
    bought = rng.random(row_count) < special.expit(point)
    names = np.array(["desk", "phone", "tablet"])[device]
    return pd.DataFrame({"store": [f"s{i}" for i in store], "device": names, "bought": bought})


def make_panel(group_count=12, month_count=12, trials=1000, walk=0.0, drop=0.0, seed=0):
    """Rates near 10% by store and month. Store s0 falls `drop` log odds for the last 3 months."""
    rng = np.random.default_rng(seed)
    store, month = np.indices((group_count, month_count)).reshape(2, -1)
    walks = rng.normal(0, walk, (group_count, month_count)).cumsum(axis=1).ravel()
    point = special.logit(0.1) + rng.normal(0, 0.2, group_count)[store] + walks
    true = special.expit(point - drop * ((store == 0) & (month >= month_count - 3)))
    counts = {"successes": rng.binomial(trials, true), "trials": trials, "true": true}
    return pd.DataFrame({"store": [f"s{i}" for i in store], "month": month + 1} | counts)


def make_patients(group_count=30, row_count=6000, seed=0):
    """A row a patient, with three strong covariates. Sicker patients go to the later hospitals."""
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, 0.7, group_count)
    hospital = rng.choice(group_count, row_count, p=sizes / sizes.sum())
    age, severity, pressure = rng.normal(size=(3, row_count))
    severity += hospital / group_count - 0.5
    risk, effects = 0.9 * age + 0.6 * severity - 0.4 * pressure, rng.normal(0, 0.3, group_count)
    died = rng.random(row_count) < special.expit(-2.7 + effects[hospital] + risk)
    columns = {"died": died, "age": age, "severity": severity, "pressure": pressure}
    return pd.DataFrame({"hospital": [f"h{i}" for i in hospital], **columns})


PATIENT_OPTIONS = {"outcome": "died", "covariates": ["age", "severity", "pressure"]}


def make_shop(group_count=4, visitor_count=300, seed=0):
    """A row a visitor, in arms and regions, with 0 for those who bought nothing."""
    rng = np.random.default_rng(seed)
    arm = np.repeat(np.arange(group_count), visitor_count)
    bought = rng.random(len(arm)) < 0.1 + 0.02 * arm
    spend = (bought * rng.gamma(2, 20, len(arm))).round(2)
    labels = {"arm": [f"a{i}" for i in arm], "area": [f"r{i % 2}" for i in arm]}
    return pd.DataFrame(labels | {"spend": spend})


STRUCTURES = {
    "rates in regions, with a covariate": (make_stores, {"region": "area", "covariates": ["size"]}),
    "events by month": (make_pumps, {"period": "month"}),
    "measurements, with a covariate of rows": (
        make_parts,
        {"measurement": "weight", "covariates": ["shift"]},
    ),
    "estimates, with a covariate": (make_studies, {"covariates": ["dose"]}),
    "trials, with a covariate of rows": (
        make_visits,
        {"outcome": "bought", "covariates": ["device"]},
    ),
}


def build_test_model(table, prior="pooled", plausible=None, history=None, **columns):
    """The model that `fit` would solve."""
    data = read_dataset(table, ColumnSpec.from_keywords(**columns))
    return build_gated_model(data, PriorOptions(prior, plausible, history)).model


def format_options(options):
    """The same options, for the command line."""
    return [
        token
        for name, value in options.items()
        for token in (f"--{name.replace('_', '-')}", *np.ravel(value))
    ]
