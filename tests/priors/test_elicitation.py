import numpy as np
import pytest
from scipy import stats

from checks.errors import InputError
from pymc_models.distributions import Beta, Gamma, Normal
from pymc_models.families.binomial import Rates
from pymc_models.gate.api import vet
from pymc_models.gate.history import prior_from_history
from pymc_models.priors.elicitation import Quantiles
from pymc_models.priors.parsing import parse_prior


def get_parameters(prior):
    return list(prior.distribution.parameters.values())


@pytest.mark.parametrize(
    ("text", "family", "expected", "source"),
    [
        ("range(0.01,0.05)", "rates", [6.258926, 231.95307], "95 percent between 0.01 and 0.05"),
        ("mean(0.12,100)", "rates", [12, 88], "mean of 0.12"),
        ("mean(2.5, worth=4)", "events", [10, 4], "mean of 2.5"),
        ("mean(-1,4)", "estimates", [-1, 0.5], "mean of -1"),
        ("quantiles(p2_5=0.01,p97_5=0.05)", "rates", [6.258926, 231.95307], "2.5 percent below"),
    ],
)
def test_elicited_prior_has_expected_parameters_and_source(text, family, expected, source):
    result = vet(text, family=family)
    assert get_parameters(result.prior) == pytest.approx(expected, rel=1e-6)
    assert source in result.disclosure
    assert parse_prior(parse_prior(text).spec) == parse_prior(text)


@pytest.mark.parametrize(
    ("kind", "truth", "expected"),
    [
        (Beta, stats.beta(3, 2500), [3, 2500]),
        (Gamma, stats.gamma(2, scale=1 / 7), [2, 7]),
        (Normal, stats.norm(-4, 30), [-4, 30]),
    ],
)
def test_quantiles_recover_their_distribution(kind, truth, expected):
    stated = Quantiles({level: truth.ppf(level) for level in (0.9, 0.25, 0.5)})
    assert get_parameters(stated.to_fixed(kind)) == pytest.approx(expected, rel=1e-5)


def test_inconsistent_quantiles_report_fitted_levels():
    fitted = Quantiles({0.1: 0.0, 0.5: 0.2, 0.9: 2.0}).to_fixed(Normal)
    fitted_level = stats.norm(*get_parameters(fitted)).cdf(0.2)
    assert f"{100 * fitted_level:.3g} percent below 0.2" in fitted.source
    assert 0.15 < fitted_level < 0.49  # better than going through the outer two alone


def test_prior_from_history_recovers_population_and_applies_discount():
    rng = np.random.default_rng(0)
    history = Rates(rng.binomial(400, rng.beta(12, 88, 3000)), np.full(3000, 400))
    long, short = prior_from_history(history), prior_from_history(history.take(np.s_[:3]))
    assert get_parameters(long) == pytest.approx([12, 88], rel=0.1)
    assert short.distribution.worth < long.distribution.worth / 2
    discounted = prior_from_history(history, discount=0.75)
    assert get_parameters(discounted) == pytest.approx(np.array(get_parameters(long)) / 4)
    assert "3,000 groups" in discounted.source
    assert "discounted by 75 percent" in discounted.source


def test_prior_from_all_zero_history_has_small_mean():
    assert prior_from_history(Rates([0] * 10, [57] * 10)).distribution.mean < 0.005


@pytest.mark.parametrize(
    "text", ["mean(12,100)", "mean(.1,0)", "quantiles(p10=.3,p90=.1)", "quantiles(p50=.1)"]
)
def test_invalid_elicitation_raises_input_error(text):
    with pytest.raises(InputError):
        vet(text)
