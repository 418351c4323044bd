import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from checks import InputError
from pymc_models import distributions as d
from pymc_models.priors.elicitation import Range
from pymc_models.priors.parsing import parse_prior
from pymc_models.priors.types import PooledGamma

PAIRS = [
    (d.Beta(2.5, 14), stats.beta(2.5, 14)),
    (d.Gamma(0.7, 3), stats.gamma(0.7, scale=1 / 3)),
    (d.Normal(-1, 2), stats.norm(-1, 2)),
    (d.Uniform(0.1, 0.4), stats.uniform(0.1, 0.3)),
    (d.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (d.Cauchy(1, 2), stats.cauchy(1, 2)),
    (d.HalfCauchy(2), stats.halfcauchy(scale=2)),
    (d.HalfNormal(2), stats.halfnorm(scale=2)),
    (d.Exponential(2), stats.expon(scale=0.5)),
    (d.LogNormal(-1, 0.5), stats.lognorm(0.5, scale=np.exp(-1))),
    (d.LogitNormal(-2, 0.5), stats.johnsonsb(2 / 0.5, 1 / 0.5)),
]


@pytest.mark.parametrize(("actual", "expected"), PAIRS, ids=lambda x: type(x).__name__)
def test_distributions_match_scipy_and_pymc(actual, expected):
    import pymc as pm

    levels = np.array([0.001, 0.3, 0.5, 0.99])
    values = expected.ppf(levels)
    assert_allclose(actual.ppf(levels), values, atol=1e-12)
    assert_allclose([actual.cdf(values), actual.sf(values)], [levels, 1 - levels])
    assert_allclose(actual.logpdf(values), expected.logpdf(values))
    assert_allclose(actual.mean, expected.mean())
    if np.isfinite(actual.sd):
        assert actual.sd == pytest.approx(expected.std())
    assert stats.kstest(actual.draw(np.random.default_rng(0), 2000), expected.cdf).pvalue > 1e-3
    in_pymc = pm.logp(actual.to_pymc(), values).eval(mode="FAST_COMPILE")
    assert_allclose(in_pymc, expected.logpdf(values), rtol=1e-6)


@pytest.mark.parametrize(("location", "scale"), [(0.13, 0.05), (0.995, 0.0025), (5e-6, 2e-6)])
def test_truncated_cauchy_matches_scipy_and_pymc(location, scale):
    import pymc as pm

    actual, cauchy = d.TruncatedCauchy(location, scale), stats.cauchy(location, scale)
    mass, levels = cauchy.cdf(1) - cauchy.cdf(0), np.array([0.001, 0.3, 0.5, 0.999])
    values = cauchy.ppf(cauchy.cdf(0) + mass * levels)
    assert_allclose([actual.ppf(levels), actual.cdf(values)], [values, levels], rtol=1e-8)
    assert actual.ppf(np.array([0.0, 1.0])).tolist() == [0, 1]
    assert_allclose(actual.logpdf(values), cauchy.logpdf(values) - np.log(mass))
    in_pymc = pm.logp(actual.to_pymc(), values).eval(mode="FAST_COMPILE")
    assert_allclose(in_pymc, actual.logpdf(values), rtol=1e-6)
    grid = special.expit(np.linspace(-30, 30, 60_001))
    weights = cauchy.pdf(grid) * grid * (1 - grid)
    mean, variance = np.average(grid, weights=weights), np.cov(grid, aweights=weights, ddof=0)
    assert (actual.mean, actual.sd) == pytest.approx((mean, variance**0.5), rel=1e-5)


def test_range_matches_published_beta():
    fitted = Range(0.01, 0.05).to_fixed(d.Beta).distribution
    assert (fitted.a, fitted.b) == pytest.approx((6.258926, 231.95307), rel=1e-7)


@given(st.floats(1e-6, 0.9), st.floats(0.001, 0.99), st.sampled_from([d.Beta, d.Gamma, d.Normal]))
def test_range_has_equal_tails(lower, share, kind):
    upper = lower + share * (1 - lower)
    fitted = Range(lower, upper, 0.9).to_fixed(kind).distribution
    assert_allclose(fitted.cdf(np.array([lower, upper])), [0.05, 0.95], atol=1e-6)


def test_pooled_gamma_density_integrates_to_one():
    prior = PooledGamma(d.Gamma(6, 2), d.Gamma(9, 3))
    centre, spread = np.meshgrid(np.arange(0.005, 15, 0.01), np.arange(0.005, 4, 0.01))
    assert np.exp(prior.log_density(centre, spread)).sum() * 1e-4 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "pooled",
        "flat",
        "complete",
        "empirical",
        " Beta( 12 , 88.5 )",
        "normal(-1e3,2)",
        "range(0.01,0.05)",
        "skeptical(0.1)",
        "pooled(centre=logitnormal(-2,0.5))",
        "pooled(centre=truncatedcauchy(0.13,0.05))",
        "pooled(center=beta(2,14), spread=halfnormal(0.5))",
        "pooled(shape=exponential(1), rate=gamma(0.1,1))",
    ],
)
def test_spec_round_trips_through_parser(text):
    prior = parse_prior(text)
    assert parse_prior(prior.spec) == prior


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("informative", "Choose from pooled, flat"),
        ("beta(1)", "Choose from"),
        ("beta(1,2", "Choose from"),
        ("beta(1+1,2)", "Choose from"),
        ("print('hello')", "Choose from"),
        ("pooled(centre=0.1)", "Choose from"),
        ("halfnormal(1)", "cannot be a group's prior"),
        ("beta(0,2)", "a must be a positive"),
        ("beta(1e999,2)", "finite"),
        ("range(0.3,0.1)", "reversed"),
    ],
)
def test_parse_prior_reports_cause_of_error(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_prior(text)
