import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor import wrap_py
from scipy import stats

import checks
from checks.errors import InputError
from checks.predictive.models import check_predictions, power_scale


def fit_normal_mean(values, prior_mean, prior_sd):
    """A normal mean, with draws from its closed-form posterior."""
    with pm.Model(coords={"day": [f"d{day}" for day in range(len(values))]}) as model:
        pm.Normal("y", pm.Normal("mu", prior_mean, prior_sd), 1, observed=values, dims="day")
    precision = prior_sd**-2 + len(values)
    mean = (prior_mean * prior_sd**-2 + values.sum()) / precision
    draws = np.random.default_rng(0).normal(mean, precision**-0.5, (2, 1000))
    posterior = xr.Dataset(
        {"mu": (("chain", "draw"), draws)}, {"chain": [0, 1], "draw": range(1000)}
    )
    return model, xr.DataTree.from_dict({"posterior": posterior})


VALUES = stats.norm.ppf((np.arange(20) + 0.5) / 20)


@pytest.mark.slow
def test_outlier_is_named_and_trace_is_not_mutated():
    model, trace = fit_normal_mean(np.append(VALUES, 8), 0, 10)
    assert check_predictions(model, trace).failures == ["y[d20]"]
    assert list(trace.children) == ["posterior"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "diagnosis"), [((0, 100), ""), ((3, 0.25), "conflict"), ((0, 0.02), "prior decides")]
)
def test_power_scaling_diagnosis(prior, diagnosis):
    assert power_scale(*fit_normal_mean(VALUES, *prior)).diagnoses == [diagnosis]


def test_power_scaling_rejects_potential():
    model, trace = fit_normal_mean(VALUES, 0, 10)
    with model:
        pm.Potential("tilt", -(model.free_RVs[0] ** 2))
    with pytest.raises(InputError, match="Potential 'tilt'"):
        power_scale(model, trace)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_label_index_counts_missing_values():
    with pm.Model(coords={"day": ["Mon", "Tue", "Wed"]}) as model:
        pm.Normal("y", observed=np.array([np.nan, 9, 0]), dims="day")
    draws = {"y_unobserved": (("chain", "draw", "gap"), np.zeros((1, 500, 1)))}
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})
    assert check_predictions(model, trace, var="y").failures == ["y[Tue]"]


@pytest.mark.slow
def test_power_scaling_excludes_offsets_and_includes_coefficients():
    with pm.Model() as model:
        slopes, offsets = pm.Normal("slopes", shape=2), pm.Normal("offsets", shape=2)
        pm.Normal("y", slopes * [2, 3] + pm.HalfNormal("sd") * offsets, observed=[0, 1])
    draws = np.random.default_rng(0).normal(size=(2, 500, 5))
    scalar, vector = ("chain", "draw"), ("chain", "draw", "group")
    posterior = xr.Dataset(
        {
            "slopes": (vector, draws[..., :2]),
            "offsets": (vector, draws[..., 2:4]),
            "sd": (scalar, abs(draws[..., 4])),
        },
        {"chain": [0, 1], "draw": range(500)},
    )
    trace = xr.DataTree.from_dict({"posterior": posterior})
    assert power_scale(model, trace).scaled == ["slopes", "sd"]


@pytest.mark.slow
def test_power_scaling_shift_and_precision_share_match_closed_form():
    prior_precision, row_count = 16, len(VALUES)
    result = power_scale(*fit_normal_mean(VALUES, 3, prior_precision**-0.5))
    share = prior_precision / (prior_precision + row_count)
    (row,) = result.to_dict()["parameters"]
    assert row["mean"] == pytest.approx(3 * share, abs=0.02)
    assert row["shift"] == pytest.approx(np.log(2) * 3 * share * (1 - share), rel=0.1)
    assert f"moves its mean from {row['mean']:.2f} to about" in result.text


@pytest.mark.slow
def test_prior_is_not_said_to_decide_a_spread_that_the_data_determine():
    observed = 0.8 * stats.norm.ppf((np.arange(12) + 0.5) / 12)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("spread", 0.6), shape=12)
        pm.Normal("y", effects, 0.1, observed=observed)
    result = power_scale(model)
    assert result.diagnoses[0] == "sensitive"
    assert "more than the data" not in result.text


@pytest.mark.slow
def test_statistics_are_checked_for_each_observed_variable():
    model, trace = fit_normal_mean(0.3 * VALUES, 0, 10)
    result = check_predictions(model, trace, statistics=["mean", "sd"])
    assert (result.failures, result.failed_statistics) == ([], ["sd(y)"])


def define_discrete_prior():
    return pm.Normal("mu", initval=0.3) + pm.Bernoulli("shift", 0.5, initval=0)


def define_prior_without_gradient():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def compute_mean(mu):
        return np.asarray(2 * mu)

    return compute_mean(pm.Normal("mu", initval=0.3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "define_mean",
    [define_discrete_prior, define_prior_without_gradient, lambda: pm.Normal("mu", initval=0.3)],
    ids=["discrete", "no-gradient", "initval"],
)
def test_both_checks_sample_any_model(define_mean):
    with pm.Model() as model:
        pm.Normal("y", define_mean(), 1, observed=[0.0, 1, -1, 0, 9])
    samples = checks.sample(model)
    assert check_predictions(model, samples).failures[0] == "y[4]"
    result = power_scale(model, samples)
    assert result.influence.mean[0] == pytest.approx(samples.draws["mu"].mean())
    assert result.influence.shift[0] < 0  # towards the prior mean


@pytest.mark.slow
def test_check_command_takes_statistics(cli, tmp_path):
    (path := tmp_path / "counts.py").write_text(
        "import pymc as pm\n"
        "with pm.Model() as model:\n"
        "    pm.Poisson('y', pm.Gamma('rate', 2, 1), observed=[0, 0, 3, 3, 4] * 12)\n"
    )
    rows = cli("check", f"{path}:model", "--statistics", "zeros", "mean", "--json").json[
        "statistics"
    ]
    assert {row["statistic"]: row["failed"] for row in rows} == {"zeros(y)": True, "mean(y)": False}
    assert cli("check", "outlets.csv", "--statistics", "zeros").status == 2
