import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

from checks.errors import InputError
from checks.gate.prior_predictive import PriorSampler

ORDERED = pm.distributions.transforms.ordered


def draw_variable(model, name, draw_count=4000):
    return PriorSampler(model, [name]).draw(draw_count, np.random.default_rng(0))[name]


@pytest.fixture(scope="module")
def mixed_model():
    with pm.Model() as model:
        a, precision = pm.Normal("a", 1, 2), pm.Gamma("precision", 3, 4)
        group = pm.Normal("group", a, 1, shape=3)
        pm.Normal("indexed", group[[2, 0, 0]], 2)
        pm.Normal("product", pm.Data("x", np.array([[1.0, 1, 0], [1, -1, 0]])) @ group, 1)
        pm.Normal("student", 0, tau=precision)
        pm.Truncated("cut", pm.Exponential.dist(2), upper=1)
        pm.NormalMixture("mix", [0.3, 0.7], [-2, 3], 1, shape=2)
        pm.GaussianRandomWalk("walk", sigma=2, init_dist=pm.Normal.dist(), steps=6)
        pm.MvNormal("pair", [0, 1], [[1, 0.5], [0.5, 4]])
        pm.Deterministic("picked", group[pm.Categorical("pick", [0.2, 0.3, 0.5])])
        pm.Normal("sorted", 0, 1, shape=2, transform=ORDERED, initval=[-1, 1])
        pm.Weibull("life", 2, 5)
    return model


@pytest.mark.parametrize(
    ("name", "cdf"),
    [
        ("precision", stats.gamma(3, scale=1 / 4).cdf),
        ("indexed", stats.norm(1, 3).cdf),
        ("product", stats.norm(0, 3**0.5).cdf),
        ("student", stats.t(6, scale=(4 / 3) ** 0.5).cdf),
        ("cut", stats.truncexpon(2, scale=0.5).cdf),
        ("mix", lambda x: 0.3 * stats.norm.cdf(x, -2) + 0.7 * stats.norm.cdf(x, 3)),
        ("walk", stats.norm(0, 5).cdf),
        ("pair", stats.norm(1, 2).cdf),
        ("picked", stats.norm(1, 5**0.5).cdf),
        ("sorted", lambda x: stats.norm.cdf(x) ** 2),
        ("life", stats.weibull_min(2, scale=5).cdf),
    ],
)
def test_last_element_matches_closed_form(mixed_model, name, cdf):
    assert (
        stats.kstest(draw_variable(mixed_model, name).reshape(4000, -1)[:, -1], cdf).pvalue > 0.001
    )


def test_elements_share_parents_but_not_noise(mixed_model):
    expected = [[9, 4, 4], [4, 9, 5], [4, 5, 9]]
    assert np.cov(draw_variable(mixed_model, "indexed", 40_000).T) == pytest.approx(
        np.array(expected), abs=0.25
    )


def test_only_overflowing_draws_are_nan():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("log_rate", 0, 50)), shape=2)
    largest = np.log(np.iinfo(np.int64).max)
    assert np.isnan(draw_variable(model, "y")).mean() == pytest.approx(
        stats.norm.sf(largest / 50), abs=0.02
    )


def test_sampler_supports_named_dimensions():
    import pymc.dims as pmd

    with pm.Model(coords={"site": ["a", "b"]}) as model:
        pmd.Normal("y", pmd.Normal("mu", 0, 3), 4, dims="site")
    assert stats.kstest(draw_variable(model, "y")[:, 1], stats.norm(0, 5).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Flat("b"), "'b' has an improper prior"),
        (lambda: pm.HalfFlat("b"), "'b' has an improper prior"),
        (lambda: pm.Potential("tilt", -(pm.Normal("b") ** 2)), "Potential 'tilt'"),
        (lambda: pm.Normal("b", [9, 0], 1, transform=ORDERED), "of forward draws satisfy"),
        (lambda: pm.Normal("b", shape=(pm.Poisson("n", 50),)), "shape of y is random"),
        (lambda: pm.CustomDist("b", random=lambda rng, size: {}["oops"]), "simulate y: 'oops'"),
        (lambda: pm.CustomDist("b", logp=lambda value: -(value**2)), "CustomDist_b"),
    ],
)
def test_unsupported_model_is_refused_by_variable_name(build, message):
    with pm.Model() as model:
        build()
        pm.Normal("y", model["b"])
    with pytest.raises(InputError, match=message):
        draw_variable(model, "y")


def test_unrelated_improper_prior_is_ignored():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("b"), pm.Exponential("noise", 1))
    assert draw_variable(model, "noise").mean() == pytest.approx(1, abs=0.06)


def test_truncated_count_matches_closed_form_without_compilation(monkeypatch):
    with pm.Model() as model:
        pm.Truncated("y", pm.Poisson.dist([0.5, 4, 1e-9]), lower=1)
    monkeypatch.setattr(pytensor, "function", pytest.fail)
    values, rates = draw_variable(model, "y"), np.array([0.5, 4, 1e-9])
    assert values.min() == 1
    assert values.mean(axis=0) == pytest.approx(rates / -np.expm1(-rates), rel=0.03)


def test_ordered_elements_with_distinct_priors_match_closed_form():
    with pm.Model() as model:
        pm.Normal("cuts", [1, 0], 1, transform=ORDERED, initval=[-1, 1])
    gap = stats.truncnorm(2**-0.5, np.inf, -1, 2**0.5)  # sorting would give a folded normal
    assert stats.kstest(np.diff(draw_variable(model, "cuts"))[:, 0], gap.cdf).pvalue > 0.001


def test_custom_random_function_receives_one_draw_per_call():
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 3)
        pm.CustomDist("y", mean, random=lambda mean, rng, size: mean + rng.normal(0, 4))
    assert stats.kstest(draw_variable(model, "y", 2000), stats.norm(0, 5).cdf).pvalue > 0.001
