"""Every operation on the interpreter's fast path is compared with PyMC here."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pymc.variational.minibatch_rv import create_minibatch_rv
from pytensor.conditional.op import ifelse
from pytensor.graph.traversal import toposort
from pytensor.scan import until
from pytensor.tensor.shape import SpecifyShape
from scipy import sparse, stats

from checks.gate.interpreter import BatchValue, Interpreter
from checks.gate.kernels import VECTORIZED_OPS
from tests.checks.corpus import RING

PYTHON_MODE = pytensor.compile.Mode("py", "minimum_compile")
MATRIX = np.arange(6.0).reshape(2, 3)


def scan_recurrence(v, m, i):
    def step(x, older, previous, total, weights):
        return x + 0.5 * previous - 0.2 * older, total + x * weights, x * previous

    starts = [{"initial": v[:2], "taps": [-2, -1]}, m[0], None]
    first, second, third = pytensor.scan(step, [v], starts, [m[1]], return_updates=False)
    return first + second.sum(axis=1) + third


def scan_until(v, m, i):
    def step(x):
        return x * 2, until(x > 3)

    return pytensor.scan(step, outputs_info=abs(v[0]), n_steps=20, return_updates=False)[-1]


EXPRESSIONS = {
    "arithmetic": lambda v, m, i: pt.add(v, m, 2) * pt.mul(v, i, 3) / 4 - v**2 + i / 4 + i // 2,
    "transcendental": lambda v, m, i: pt.exp(i.astype("int8")) + pt.sigmoid(v) * pt.erf(m),
    "special": lambda v, m, i: pt.softplus(300 * v) + pt.gammaln(abs(m)) + pt.log1mexp(-abs(v)),
    "comparison": lambda v, m, i: pt.switch((v > m) & ~pt.eq(i, 1), pt.clip(v, -0.5, m), i),
    "fill": lambda v, m, i: pt.ones_like(m) * pt.fill(MATRIX, v) + pt.round(m).astype(int),
    "dimshuffle": lambda v, m, i: m.dimshuffle(1, "x", 0).dimshuffle(2, 0) + v[None],
    "reductions": lambda v, m, i: m.sum(axis=0) + m.max() + v.prod() + m.mean(axis=1).min(),
    "cumulative": lambda v, m, i: m.cumsum(axis=1) + m.cumprod(axis=0) + pt.sort(v) + m.argmax(),
    "products": lambda v, m, i: MATRIX @ v + m @ v + pt.dot(m, m.T)[0] + pt.dot(v, MATRIX.T),
    "einsum": lambda v, m, i: pt.einsum("ij,j->i", m, v) + pt.outer(v, v).diagonal().sum(),
    "softmax": lambda v, m, i: pt.special.softmax(m, axis=-1) + pt.logsumexp(m, axis=0),
    "joins": lambda v, m, i: pt.concatenate([m, MATRIX], axis=1)[:, 2:5] + pt.stack([v[0], 1, i]),
    "alloc": lambda v, m, i: pt.broadcast_to(v, (2, 3)) + pt.alloc(v[0], 3) + pt.tile(v, (2, 1)),
    "reshape": lambda v, m, i: SpecifyShape()(m.reshape((3, 2)), 3, 2).ravel(),
    "indexing": lambda v, m, i: m[:, ::-1] + v[i] + v[[2, 0, 0]] + m[[1, 0, 1], [0, 2, 1]],
    "random_indices": lambda v, m, i: m[:, pt.stack([i, 0])] + pt.as_tensor(MATRIX)[1, i],
    "assignment": lambda v, m, i: pt.zeros((2, 3))[0].set(v) + m[:, i].inc(2) + v[[0, 0]].inc(1),
    "slices": lambda v, m, i: m[:, 1:].set(v[0]) * m[::-1].inc(v) + m[1, 2].inc(v[1]),
    "linear_algebra": lambda v, m, i: pt.linalg.solve(
        pt.linalg.cholesky(m.T @ m + pt.diag(v**2 + 1)), v
    ),
    "wrappers": lambda v, m, i: (
        pytensor.compile.ops.view_op(v)
        + pytensor.assumptions.assume(m @ m.T, symmetric=True)[0, 1]
        + create_minibatch_rv(v, 10)
        + pt.tensor_from_scalar(pt.scalar_from_tensor(i))
    ),
    "ifelse": lambda v, m, i: ifelse(i > 0, v, m[0]) + ifelse(pt.as_tensor(0), v, 2 * v),
    "scan": scan_recurrence,
    "sparse": lambda v, m, i: (
        pytensor.sparse.structured_dot(sparse.csr_matrix(MATRIX), v[:, None])
        + (pytensor.sparse.as_sparse(sparse.csr_matrix(MATRIX)) * v[0]).toarray()
    ),
    "random_shape": lambda v, m, i: pt.exp(m[m > v[0]]).sum() + pt.arange(i).sum(),
    "not_vectorized": lambda v, m, i: pt.repeat(v, 2)[pt.argsort(m.ravel())],
}


def build_expression(function):
    inputs = [pt.vector(shape=(3,)), pt.matrix(shape=(2, 3)), pt.lscalar()]
    return inputs, function(*inputs)


@pytest.mark.parametrize(
    "function",
    [
        *(pytest.param(function, id=name) for name, function in EXPRESSIONS.items()),
        pytest.param(scan_until, marks=pytest.mark.slow),
    ],
)
def test_batch_equals_pytensor_for_each_draw(function):
    inputs, output = build_expression(function)
    with pytensor.config.change_flags(cxx=""):
        reference = pytensor.function(inputs, output, mode=PYTHON_MODE, on_unused_input="ignore")
    rng, interpreter = np.random.default_rng(0), Interpreter([output], inputs)
    # Three draws, like the length of an axis, so that a misplaced axis still broadcasts.
    arrays = rng.normal(size=(3, 3)), rng.normal(size=(3, 2, 3)), np.array([2, 0, 1])
    for varying in (1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1):
        values = [
            BatchValue(array, np.zeros(3, bool)) if varies else BatchValue(array[0, ...])
            for array, varies in zip(arrays, varying, strict=True)
        ]
        array, failed = interpreter.call(values, 3, rng)[0]
        for draw in range(3):
            expected = reference(*(a[draw * v] for a, v in zip(arrays, varying, strict=True)))
            actual = array if failed is None else array[draw]
            np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


def test_every_vectorized_op_is_compared():
    nodes = [node for f in EXPRESSIONS.values() for node in toposort([build_expression(f)[1]])]
    assert [op for op in VECTORIZED_OPS if not any(isinstance(n.op, op) for n in nodes)] == []


def draw_batch(variable, draw_count=3000):
    with np.errstate(all="ignore"):
        interpreter = Interpreter([variable], stabilize=True)
        return interpreter.call([], draw_count, np.random.default_rng(0))[0]


COVARIANCE = np.array([[1, 0.5], [0.5, 2]])
START = {"init_dist": pm.Normal.dist(), "steps": 3}
DISTRIBUTIONS = {
    "Normal": lambda s: pm.Normal.dist(s, s),
    "HalfNormal": pm.HalfNormal.dist,
    "TruncatedNormal": lambda s: pm.TruncatedNormal.dist(s, s, lower=1, upper=4),
    "SkewNormal": lambda s: pm.SkewNormal.dist(alpha=s, sigma=s),
    "LogNormal": lambda s: pm.LogNormal.dist(s, s),
    "LogitNormal": lambda s: pm.LogitNormal.dist(s, s),
    "StudentT": lambda s: pm.StudentT.dist(s, sigma=s),
    "SkewStudentT": lambda s: pm.SkewStudentT.dist(s, 2),
    "HalfStudentT": lambda s: pm.HalfStudentT.dist(3, s),
    "Cauchy": lambda s: pm.Cauchy.dist(s, s),
    "HalfCauchy": pm.HalfCauchy.dist,
    "Uniform": lambda s: pm.Uniform.dist(0, s),
    "Triangular": lambda s: pm.Triangular.dist(0, 5, s),
    "Beta": lambda s: pm.Beta.dist(s, 2),
    "Kumaraswamy": lambda s: pm.Kumaraswamy.dist(s, 2),
    "Exponential": pm.Exponential.dist,
    "Gamma": lambda s: pm.Gamma.dist(2, s),
    "InverseGamma": lambda s: pm.InverseGamma.dist(2, s),
    "Weibull": lambda s: pm.Weibull.dist(s, 2),
    "Pareto": lambda s: pm.Pareto.dist(s, 2),
    "Wald": lambda s: pm.Wald.dist(s, 2),
    "Laplace": lambda s: pm.Laplace.dist(1, s),
    "AsymmetricLaplace": lambda s: pm.AsymmetricLaplace.dist(s, 0, 2),
    "Logistic": lambda s: pm.Logistic.dist(1, s),
    "Gumbel": lambda s: pm.Gumbel.dist(1, s),
    "Moyal": lambda s: pm.Moyal.dist(1, s),
    "Rice": lambda s: pm.Rice.dist(s, 2),
    "ExGaussian": lambda s: pm.ExGaussian.dist(0, 1, nu=s),
    "VonMises": lambda s: pm.VonMises.dist(1, s),
    "Interpolated": lambda s: s * pm.Interpolated.dist(np.arange(3.0), np.array([0.0, 1, 3])),
    "Bernoulli": lambda s: pm.Bernoulli.dist(s / 5),
    "Binomial": lambda s: pm.Binomial.dist(9, s / 5),
    "BetaBinomial": lambda s: pm.BetaBinomial.dist(n=9, alpha=s, beta=2),
    "Poisson": pm.Poisson.dist,
    "NegativeBinomial": lambda s: pm.NegativeBinomial.dist(mu=s, alpha=2),
    "Geometric": lambda s: pm.Geometric.dist(s / 5),
    "HyperGeometric": lambda s: pm.HyperGeometric.dist(20, (3 * s).astype(int), 8),
    "DiscreteUniform": lambda s: pm.DiscreteUniform.dist(0, (3 * s).astype(int)),
    "DiscreteWeibull": lambda s: pm.DiscreteWeibull.dist(0.8, s),
    "Categorical": lambda s: pm.Categorical.dist(logit_p=s[:, None] * [0, 0.5, -0.5]),
    "Dirichlet": pm.Dirichlet.dist,
    "Multinomial": lambda s: pm.Multinomial.dist(9, s / s.sum()),
    "DirichletMultinomial": lambda s: pm.DirichletMultinomial.dist(9, s),
    "StickBreakingWeights": lambda s: pm.StickBreakingWeights.dist(s[0], 3),
    "MvNormal": lambda s: pm.MvNormal.dist(s, s[0] * COVARIANCE),
    "MvStudentT": lambda s: pm.MvStudentT.dist(4, mu=s, scale=s[0] * COVARIANCE),
    "MatrixNormal": lambda s: pm.MatrixNormal.dist(s * pt.eye(2), COVARIANCE, None, COVARIANCE),
    "ZeroSumNormal": lambda s: pm.ZeroSumNormal.dist(s[0], shape=3),
    "LKJCorr": lambda s: pm.LKJCorr.dist(3, s[0])[2],
    "LKJCholeskyCov": lambda s: pm.LKJCholeskyCov.dist(2, 2, pm.HalfNormal.dist(s))[0],
    "NormalMixture": lambda s: pm.NormalMixture.dist(s / s.sum(), [-2, 2], s),
    "ZeroInflatedBinomial": lambda s: pm.ZeroInflatedBinomial.dist(s / 5, 9, 0.5),
    "HurdlePoisson": lambda s: pm.HurdlePoisson.dist(0.6, s[0]),
    "Censored": lambda s: pm.Censored.dist(pm.Normal.dist(s), lower=1, upper=3),
    "TruncatedByQuantile": lambda s: pm.Truncated.dist(pm.Exponential.dist(s), upper=1),
    "TruncatedByRejection": lambda s: pm.Truncated.dist(pm.Poisson.dist(s), lower=2),
    "GaussianRandomWalk": lambda s: pm.GaussianRandomWalk.dist(s[0], s[1], **START),
    "AR": lambda s: pm.AR.dist(s / 6, s[0], init_dist=pm.Normal.dist(shape=2), steps=3),
    "GARCH11": lambda s: pm.GARCH11.dist(s[0], 0.3, s[1] / 8, 1, steps=3),
    "EulerMaruyama": lambda s: pm.EulerMaruyama.dist(
        0.3, lambda x, a: (-a * x, a), [s[0]], **START
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_draws_with_random_parameters_match_pymc(name):
    variable = DISTRIBUTIONS[name](pm.Uniform.dist([0.5, 2], [1.5, 4]))
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"), np.errstate(all="ignore"):
        expected = pm.draw(variable, 500, random_seed=1, mode="FAST_COMPILE")
    actual, failed = draw_batch(variable)
    assert actual.shape[1:] == expected.shape[1:]
    assert not failed.any()
    for weights in *np.eye(actual[0].size)[[0, -1]], np.ones(actual[0].size):
        samples = [(x.reshape(len(x), -1) @ weights).round(8) for x in (actual, expected)]
        assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize(
    ("base", "lower", "upper", "reference"),
    [
        (pm.NegativeBinomial.dist(mu=400, alpha=8), 0, 60, stats.nbinom(8, 8 / 408)),
        (pm.Poisson.dist(3), 15, 200, stats.poisson(3)),
        (pm.Poisson.dist(0.01), 1, 200, stats.poisson(0.01)),
    ],
)
def test_remote_truncated_count_matches_its_pmf(base, lower, upper, reference):
    values, failed = draw_batch(pm.Truncated.dist(base, lower=lower, upper=upper), 20_000)
    pmf = reference.pmf(np.arange(lower, upper + 1))
    frequencies = np.bincount(values - lower, minlength=len(pmf)) / len(values)
    assert not failed.any()
    assert frequencies == pytest.approx(pmf / pmf.sum(), abs=0.012)


def test_remote_truncated_continuous_variable_matches_its_cdf():
    values, _ = draw_batch(pm.Truncated.dist(pm.Gamma.dist(30, 1), upper=8))
    reference = stats.gamma(30)
    assert stats.kstest(values, lambda x: reference.cdf(x) / reference.cdf(8)).pvalue > 0.001


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: pt.log(1 + pt.exp(x)), lambda x: x),
        (lambda x: pt.log(pt.sigmoid(-x)), lambda x: -x),
        (lambda x: pt.exp(x) / (1 + pt.exp(x)), np.ones_like),
    ],
)
def test_unstable_expression_does_not_overflow(function, expected):
    x = pm.Normal.dist(1000, 10)
    values, _ = draw_batch(pt.stack([x, function(x)]), 10)
    assert values[:, 1] == pytest.approx(expected(values[:, 0]))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_car_has_the_covariance_of_its_log_density(convert):
    adjacency = RING.astype(float)
    adjacency[0, 4] = adjacency[4, 0] = 1
    tau = pm.Uniform.dist(1, 4)
    field = pm.CAR.dist(np.zeros(8), convert(adjacency), 0.8, tau)
    expected = np.linalg.inv(np.diag(adjacency.sum(axis=0)) - 0.8 * adjacency)
    values, _ = draw_batch(field * pt.sqrt(tau), 40_000)
    assert np.cov(values.T) == pytest.approx(expected, abs=0.03)


def test_icar_has_the_covariance_of_its_log_density():
    precision = (2 * np.eye(8) - RING) / 1.5**2 + 1 / (0.3 * 8) ** 2
    values, _ = draw_batch(pm.ICAR.dist(RING, sigma=1.5, zero_sum_stdev=0.3), 40_000)
    assert np.cov(values.T) == pytest.approx(np.linalg.inv(precision), abs=0.05)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: pm.Weibull.dist(2, pm.Normal.dist(1, 1)), stats.norm.cdf(-1)),
        (lambda: pm.Normal.dist(0, pm.Normal.dist(1, 1)), stats.norm.cdf(-1)),
        (lambda: pm.OrderedLogistic.dist(0, pm.Normal.dist(shape=3)), 5 / 6),
        (lambda: pm.Categorical.dist(pm.Normal.dist(0.3, 0.1, shape=3)), 1),
        (lambda: pm.Multinomial.dist(5, pm.Normal.dist(2, 0.1, shape=3)), 1),
        (lambda: pm.NormalMixture.dist(pm.Uniform.dist(shape=2), [0, 1]), 1),
        (lambda: pm.Truncated.dist(pm.Poisson.dist(pm.Normal.dist()), lower=1), 0.5),
        (lambda: pt.math.exp(pytensor.raise_op.assert_op(1.0, pm.Normal.dist() > 0)), 0.5),
    ],
)
def test_draws_with_invalid_parameters_fail(build, expected):
    assert draw_batch(build()).failed.mean() == pytest.approx(expected, abs=0.03)


def test_failure_in_the_branch_not_taken_is_ignored():
    sigma = pm.Normal.dist()
    assert not draw_batch(ifelse(sigma > 0, pm.Normal.dist(0, sigma), sigma)).failed.any()
