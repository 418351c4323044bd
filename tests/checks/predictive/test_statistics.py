import pickle

import numpy as np
import pytest
from scipy import stats

from checks.errors import InputError
from checks.predictive.posterior_predictive import check_replicates

REPLICATES = np.random.default_rng(0).poisson(2.0, (4000, 60))


def test_p_value_of_zeros_matches_binomial_tail():
    observed = np.repeat([0, 2], [12, 48])
    (row,) = check_replicates(observed, REPLICATES, statistics="zeros").to_dict()["statistics"]
    assert row["observed"] == 0.2
    assert row["p_value"] == pytest.approx(2 * stats.binom.sf(11, 60, np.exp(-2)), abs=0.03)


def test_excess_zeros_are_found_when_no_observation_is_an_outlier():
    observed = np.repeat([0, 3, 4], [24, 24, 12])
    result = check_replicates(observed, REPLICATES, statistics=["zeros", "mean", np.max])
    assert (result.failures, result.failed_statistics) == ([], ["zeros"])
    assert [finding.outcome for finding in result.findings()] == ["pass", "warn"]
    assert "does not reproduce zeros (0.400 against" in result.text
    assert [axes.lines[0].get_xdata()[0] for axes in result.plot_statistics().axes] == [0.4, 2, 4]


def test_false_alarm_rate_holds_over_all_statistics():
    results = [
        check_replicates(observed, REPLICATES[:400], statistics=["zeros", "sd", "max", "mean"])
        for observed in REPLICATES[400:700]
    ]
    assert np.mean([bool(result.failed_statistics) for result in results]) < 0.05 + 2 * 0.013


def test_custom_statistic_receives_the_observed_shape_and_the_result_pickles():
    replicates = REPLICATES.reshape(-1, 6, 10)
    statistics = {"first row": lambda values: values[0].sum()}
    result = check_replicates(np.full((6, 10), 2), replicates, statistics=statistics)
    assert pickle.loads(pickle.dumps(result)).statistics[0].observed == 20


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        (["skew"], "no statistic 'skew'"),
        ([lambda values: 0, lambda values: 1], "same name"),
        ({"all": lambda values: values}, "to a scalar"),
        ({"undefined": lambda values: np.nan}, "not finite"),
    ],
)
def test_invalid_statistic_raises_input_error(statistics, message):
    with pytest.raises(InputError, match=message):
        check_replicates(REPLICATES[0], REPLICATES[:100], statistics=statistics)
