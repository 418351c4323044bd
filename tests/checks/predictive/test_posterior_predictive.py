import pickle

import numpy as np
import pytest
from scipy import stats

from checks.errors import InputError
from checks.predictive.posterior_predictive import check_replicates


def test_false_alarm_rate_is_five_percent():
    rng = np.random.default_rng(0)
    replicates = rng.normal(size=(4000, 10))
    alarms = [check_replicates(rng.normal(size=10), replicates).failed.any() for _ in range(300)]
    assert stats.binomtest(sum(alarms), 300, 0.05).pvalue > 0.002


def test_replicates_of_wrong_shape_raise_input_error():
    replicates = np.random.default_rng(0).normal(size=(100, 50))
    with pytest.raises(InputError, match="of shape"):
        check_replicates([1, 2], replicates)


def test_single_outlier_is_detected_with_few_replicates():
    rng = np.random.default_rng(0)
    observed = np.append(12, rng.normal(size=999))
    assert check_replicates(observed, rng.normal(size=(500, 1000))).failures[0] == "0"


def test_false_alarm_rate_holds_with_heterogeneous_tails():
    rng, degrees_of_freedom = np.random.default_rng(0), np.geomspace(1, 100, 100)
    results = [
        check_replicates(
            rng.standard_t(degrees_of_freedom), rng.standard_t(degrees_of_freedom, (200, 100))
        )
        for _ in range(400)
    ]
    assert np.mean([check.failed.any() for check in results]) < 0.05 + 3 * 0.011
    assert np.mean([check.too_narrow for check in results]) < 0.02


def test_undercoverage_warns_without_outliers():
    rng = np.random.default_rng(0)
    check = check_replicates(rng.uniform(-2.3, 2.3, 200), rng.normal(size=(2000, 200)))
    assert (check.failures, check.findings()[0].outcome) == ([], "warn")
    assert "too few to be chance" in check.text


def test_predictive_check_is_picklable():
    check = check_replicates([0, 9], np.random.default_rng(0).normal(size=(200, 2)))
    assert pickle.loads(pickle.dumps(check)).to_json() == check.to_json()
