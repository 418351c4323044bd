from dataclasses import dataclass

import mpmath
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import pymc_models as pmm
from checks.arrays import Floats
from pymc_models.distributions import Beta, Gamma, HalfCauchy, HalfNormal, Normal
from pymc_models.distributions.special import log_multiset
from pymc_models.families.base import Defaults, Family
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.families.registry import list_families
from pymc_models.families.terms import Term


def test_marginals_and_likelihoods_match_scipy():
    y, n, x = np.array([0, 3, 40]), np.array([5, 20, 40]), np.array([0.5, 2.0, 30.0])
    assert_allclose(
        Rates(y, n).compute_log_marginal(Beta(2.5, 7)), stats.betabinom.logpmf(y, n, 2.5, 7)
    )
    assert_allclose(Rates(y, n).log_likelihood(0.3), stats.binom.logpmf(y, n, 0.3))
    assert_allclose(
        Events(y, x).compute_log_marginal(Gamma(2.5, 7)), stats.nbinom.logpmf(y, 2.5, 7 / (7 + x))
    )
    assert_allclose(Events(y, x).log_likelihood(0.3), stats.poisson.logpmf(y, 0.3 * x))
    assert_allclose(
        Estimates(y, x).compute_log_marginal(Normal(2.5, 7)),
        stats.norm.logpdf(y, 2.5, np.hypot(7, x)),
    )
    assert_allclose(Estimates(y, x).log_likelihood(0.3), stats.norm.logpdf(y, 0.3, x))


@pytest.mark.parametrize("kappa", [1e13, 1e16, 1e30])
def test_log_marginal_converges_where_betaln_loses_precision(kappa):
    half = kappa / 2
    assert Rates([500], [1000]).compute_log_marginal(Beta(half, half)) == pytest.approx(
        -3.679918992, abs=1e-9
    )
    assert abs(stats.betabinom.logpmf(500, 1000, half, half) + 3.679918992) > 1e-3


@given(st.floats(-10, 18), st.integers(0, 30) | st.integers(0, 10**12))
def test_log_multiset_matches_exact_arithmetic(power, count):
    shape = 10.0**power
    with mpmath.workdps(60):
        a = mpmath.mpf(shape)
        exact = float(mpmath.loggamma(a + count) - mpmath.loggamma(a) - mpmath.loggamma(count + 1))
    assert log_multiset(shape, float(count)) == pytest.approx(exact, rel=1e-12, abs=1e-11)


@pytest.mark.parametrize("spread", [1e-3, 0.3, 5])
def test_compressed_evidence_matches_the_plain_sum(spread):
    rng = np.random.default_rng(0)
    size = np.round(10 ** rng.uniform(0, 5, 3000))
    counts = rng.binomial(size.astype(int), 0.1)
    for data in Rates(counts, size), Events(counts, size), Estimates(counts / size, size**-0.5):
        population = data.population(0.11, spread)
        assert max(len(term.compress().values) for term in data.terms()) < 200
        assert data.log_evidence(population) == pytest.approx(
            data.compute_log_marginal(population).sum(), rel=1e-9
        )


def test_estimates_with_one_label_combine_by_precision():
    merged = Estimates([1.0, 4.0], [1.0, 2.0]).aggregate_all()
    assert_allclose([merged.estimate[0], merged.se[0]], [1.6, 1.25**-0.5])


@pytest.fixture
def waits():
    """A new family, whole: the total time that each group waited for a fixed number of arrivals."""
    list_families()

    @dataclass(frozen=True, eq=False)
    class Waits(Family):
        time: Floats
        arrivals: Floats

        conjugate, quantity, synonyms = Gamma, "rate", {"time": (), "arrivals": ()}
        population = staticmethod(Events.population)
        describe_worth = staticmethod(Events.describe_worth)
        size = property(lambda self: self.time)
        observed = property(lambda self: self.arrivals / self.time)

        @classmethod
        def read(cls, table, time, arrivals):
            return cls(table.read_numbers(time), table.read_counts(arrivals))

        def describe(self, group):
            return f"{self.arrivals[group]:g} arrivals in {self.time[group]:g}"

        def update(self, prior):
            return Gamma(prior.shape + self.arrivals, prior.rate + self.time)

        def terms(self):
            ones = np.ones(len(self))
            jacobian = Term(lambda t, _, xp: 1 + 0 * t, ones, np.log(self.arrivals / self.time))
            return [*Events(self.arrivals, self.time).terms(), jacobian]

        def log_likelihood(self, value):
            return Gamma(self.arrivals, value).logpdf(self.time)

        def simulate(self, value, rng):
            return Waits(rng.gamma(self.arrivals, 1 / value), self.arrivals)

        def observe(self, value, **options):
            Gamma(self.arrivals, value).to_pymc("time", **options)

        def defaults(self, plausible):
            return Defaults(Gamma(1.0, 1e-9), HalfCauchy(1.0), HalfNormal(1.0))

    list_families().append(Waits)  # as its file would have it found
    yield Waits
    list_families().remove(Waits)


def test_new_family_needs_only_its_own_class(waits):
    time, arrivals = [9.0, 2.5, 30.0], [4, 3, 12]
    table = {"group": ["a", "b", "c"], "time": time, "arrivals": arrivals}
    fit = pmm.fit(table, plausible=(0.1, 3))
    # The likelihood of a rate is the same whether the time or the count was fixed in advance.
    counted = pmm.fit(Events(arrivals, time), prior="pooled(centre=halfcauchy(1))")
    assert_allclose(fit.bounds, counted.bounds, rtol=1e-5)
    assert "3 arrivals in 2.5" in fit.paragraph("b")
    assert fit.draws(10).shape == (10, 3)
    assert [rv.name for rv in fit.to_pymc().observed_RVs] == ["time"]
    assert pmm.decide(table, threshold=0.05).choice == "b"
    assert pmm.sbc("gamma(2,2)", table, workers=1).verdict == "pass"


@pytest.mark.parametrize(
    "data", [Rates([0, 3], [5, 20]), Events([0, 3], [0.5, 2]), Estimates([1, 3], [0.5, 2]), "waits"]
)
def test_pytensor_likelihoods_match_the_numpy_ones_up_to_a_constant(data, waits):
    data = waits([9.0, 2.5], [4, 3]) if data == "waits" else data
    point, link = pt.dvector(), data.conjugate.link
    population = data.population(
        link.apply_inverse_link(point, pt), pt.constant(0.4, dtype="float64")
    )
    graphs = [
        data.compute_link_log_likelihood(point, pt),
        data.compute_marginal_kernel(population, pt),
    ]
    evaluate = pytensor.function([point], graphs, mode=pytensor.compile.Mode("py", None))

    differences = []
    for points in np.random.default_rng(0).normal(size=(3, 2)):
        values = link.apply_inverse_link(points)
        marginal = data.compute_log_marginal(data.population(values, 0.4))
        kernels = [
            data.compute_link_log_likelihood(points),
            data.compute_marginal_kernel(data.population(values, 0.4)),
        ]
        expected = [data.log_likelihood(values), marginal] * 2
        differences.append(np.subtract([*evaluate(points), *kernels], expected))
        above, below = (data.compute_link_log_likelihood(points + h) for h in (1e-4, -1e-4))
        score, information = data.compute_link_derivatives(points)
        assert_allclose(score, (above - below) / 2e-4, rtol=1e-5)
        assert_allclose(information, (2 * kernels[0] - above - below) / 1e-8, rtol=1e-3)
    assert np.ptp(differences, axis=0).max() < 1e-6


@pytest.mark.parametrize("structure", [{"region": "area"}, {"covariates": "night"}])
def test_new_family_recovers_its_rate_in_a_multilevel_model(waits, structure):
    rng, group = np.random.default_rng(0), np.arange(16) // 2
    table = {"group": group, "area": group % 2, "night": np.arange(16) % 2, "arrivals": [50] * 16}
    table["time"] = rng.gamma(50, 1 / 5, 16)
    fit = pmm.fit(table, **structure)
    options = {"events": "arrivals", "exposure": "time", "prior": "pooled(centre=halfcauchy(1))"}
    counted = pmm.fit(table, **structure, **options)
    assert_allclose(fit.bounds, counted.bounds, rtol=0.02)
    assert fit.posterior.mean.mean() == pytest.approx(5, rel=0.1)
