import numpy as np
import pymc as pm
import pytest
from scipy import stats

from checks.errors import InputError
from checks.gate.summary import summarize_prior_predictive


def test_table_matches_closed_forms():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 10, 3), 4, observed=np.zeros(16))
        pm.Poisson("count", 1, observed=np.ones(100))
    summary = summarize_prior_predictive(model)
    table = summary.summary()
    for quantity, sd in ("y", 5), ("mean(y)", 10**0.5):
        expected = stats.norm(10, sd).ppf([0.5, 0.055, 0.945])
        assert list(table.loc[quantity])[:3] == pytest.approx(expected, abs=0.15 * sd)
    assert table.loc["zeros(count)", "median"] == pytest.approx(np.exp(-1), abs=0.01)
    assert "zeros(y)" not in table.index
    assert len(summary.plot().axes) == 2


def test_invalid_draws_are_reported():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sd", 1, 1))
    summary = summarize_prior_predictive(model, "y")
    assert summary.summary().p_invalid["y"] == pytest.approx(stats.norm.cdf(-1), abs=0.03)
    assert "invalid parameter" in summary.text


def test_empty_model_is_invalid():
    with pytest.raises(InputError, match="no random variable"):
        summarize_prior_predictive(pm.Model())
