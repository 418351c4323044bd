"""Small PyMC models, each with a sensible and an absurd prior, and the ranges expected of them.

`CORPUS` maps a name to a `CorpusCase`. `case.build(case.sensible)` and `case.build(case.absurd)`
return models that differ only in the priors named in `case.faulty_priors`. Observed values are
placeholders inside the support: they fix the design, and no prior check may depend on them.
"""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from pymc.distributions.transforms import ordered
from pytensor.conditional.op import ifelse
from scipy import sparse

from checks.gate.expectations import Expect

ROW_COUNT = 24
X = np.linspace(-2, 2, ROW_COUNT)
GROUP_INDEX = np.arange(ROW_COUNT) % 4
DESIGN = np.random.default_rng(0).normal(size=(ROW_COUNT, 16))
RING = np.roll(np.eye(8, dtype=int), 1, axis=0) + np.roll(np.eye(8, dtype=int), -1, axis=0)
POSITIVE = (0, math.inf)


class CorpusCase(NamedTuple):
    build: Callable[[float], pm.Model]
    sensible: float
    absurd: float
    faulty_priors: tuple[str, ...]
    expectations: tuple[Expect, ...]
    needs_mcmc: bool
    """Whether `pm.sample_prior_predictive` fails on the prior or ignores a part of it."""


CORPUS: dict[str, CorpusCase] = {}


def register_case(
    sensible, absurd, faulty_priors, *expectations, needs_mcmc=False, needs_context=True
):
    """Add a function that defines variables in a model context, or else returns a model."""

    def register(define):
        def build(setting):
            if not needs_context:
                return define(setting)
            with pm.Model() as model:
                define(setting)
            return model

        name = define.__name__.removeprefix("define_")
        priors = tuple(faulty_priors.split())
        CORPUS[name] = CorpusCase(build, sensible, absurd, priors, expectations, needs_mcmc)
        return define

    return register


def repeat_values(*values, count=ROW_COUNT):
    return np.resize(values, count)


# Regression


@register_case(5, 1000, "slope", Expect("height", (140, 200), possible=POSITIVE))
def define_linear(slope_sd):
    mean = pm.Normal("intercept", 170, 10) + pm.Normal("slope", 0, slope_sd) * X
    pm.Normal("height", mean, pm.HalfNormal("noise", 8), observed=170 + 5 * X)


@register_case(1, 1e12, "mean", Expect("score", (-4, 4)))
def define_normal_mean(mean_sd):
    mean, noise = pm.Normal("mean", 0, mean_sd), pm.HalfNormal("noise", 1)
    pm.Normal("score", mean, noise, observed=X)


@register_case(20, 2000, "intercept", Expect("celsius", (5, 35)))
def define_robust_regression(intercept_mean):
    mean = pm.Normal("intercept", intercept_mean, 4) + pm.Normal("slope", 0, 1.5) * X
    nu, noise = pm.Gamma("nu", 8, 1), pm.HalfNormal("noise", 3)
    pm.StudentT("celsius", nu=nu, mu=mean, sigma=noise, observed=20 + X)


@register_case(0.2, 400, "b14", Expect("index", (90, 110), possible=POSITIVE))
def define_many_predictors(sd):
    slopes = [pm.Normal(f"b{i}", 0, sd if i == 14 else 0.8) for i in range(16)]
    mean = pm.Normal("intercept", 100, 3) + sum(b * DESIGN[:, i] for i, b in enumerate(slopes))
    pm.Normal("index", mean, pm.HalfNormal("noise", 2), observed=100 + X)


@register_case(0.1, 500, "global_scale", Expect("yield", (35, 65), possible=POSITIVE))
def define_horseshoe(global_scale):
    scale = pm.HalfNormal("global_scale", global_scale) * pm.HalfCauchy("local_scale", 1, shape=6)
    mean = pm.Normal("intercept", 50, 4) + DESIGN[:, :6] @ (pm.Normal("z", shape=6) * scale)
    pm.Normal("yield", mean, pm.HalfNormal("noise", 3), observed=50 + X)


@register_case(0.7, 100, "slope", Expect("p", (0.1, 0.9)))
def define_logistic(slope_sd):
    logit = pm.Normal("intercept", 0, 1) + pm.Normal("slope", 0, slope_sd) * X
    p = pm.Deterministic("p", pm.math.sigmoid(logit))
    pm.Bernoulli("renewed", p, observed=repeat_values(0, 1, 1))


@register_case(2.5, 15, "intercept", Expect("calls", (1, 50)))
def define_poisson(intercept_mean):
    log_rate = pm.Normal("intercept", intercept_mean, 0.5) + pm.Normal("slope", 0, 0.2) * X
    pm.Poisson("calls", pm.math.exp(log_rate), observed=repeat_values(9, 14, 11))


@register_case(0.3, 50, "slope", Expect("visits", (0, 40)))
def define_negative_binomial(slope_sd):
    mean = pm.math.exp(pm.Normal("intercept", 2, 0.5) + pm.Normal("slope", 0, slope_sd) * X)
    alpha = pm.Gamma("alpha", 6, 2)
    pm.NegativeBinomial("visits", mu=mean, alpha=alpha, observed=repeat_values(3, 14, 7))


@register_case(5.5, 20, "intercept", Expect("claim", (30, 1500)))
def define_gamma_regression(intercept_mean):
    mean = pm.math.exp(pm.Normal("intercept", intercept_mean, 0.5) + pm.Normal("slope", 0, 0.2) * X)
    shape = pm.Gamma("shape", 8, 2)
    pm.Gamma("claim", shape, shape / mean, observed=250 + 50 * X)


@register_case(0, -12, "intercept", Expect("cover", (0.1, 0.9)))
def define_beta_regression(intercept_mean):
    logit = pm.Normal("intercept", intercept_mean, 0.6) + pm.Normal("slope", 0, 0.3) * X
    precision = pm.Gamma("precision", 20, 1)
    pm.Beta("cover", mu=pm.math.sigmoid(logit), nu=precision, observed=0.5 + X / 10)


@register_case(10, 9000, "intercept", Expect("orders", (1, 30)))
def define_softplus_link(intercept_mean):
    linear = pm.Normal("intercept", intercept_mean, 3) + pm.Normal("slope", 0, 1) * X
    pm.Poisson("orders", pt.log(1 + pt.exp(linear)), observed=repeat_values(9, 14, 11))


@register_case(5.3, 14, "maximum", Expect("velocity", (20, 350)))
def define_saturation_curve(log_maximum):
    dose = np.linspace(0.5, 6, ROW_COUNT)
    maximum, half_dose = pm.LogNormal("maximum", log_maximum, 0.3), pm.Gamma("half_dose", 4, 4)
    mean = maximum * dose / (half_dose + dose)
    pm.Normal("velocity", mean, pm.HalfNormal("noise", 10), observed=200 * dose / (1 + dose))


@register_case(3, 3000, "slope", Expect("weight", (50, 100), possible=POSITIVE))
def define_measurement_error(slope_sd):
    latent = pm.Normal("latent", shape=12)
    pm.Normal("measured", latent, 0.3, observed=X[::2])
    mean = pm.Normal("intercept", 75, 6) + pm.Normal("slope", 0, slope_sd) * latent
    pm.Normal("weight", mean, pm.HalfNormal("noise", 5), observed=75 + X[::2])


# Multilevel


@register_case(5, 1e7, "tau", Expect("effect", (-40, 40)))
def define_eight_schools(tau_scale):
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", tau_scale) * pm.Normal("z", shape=8)
    pm.Normal("effect", theta, np.linspace(9, 18, 8), observed=np.linspace(-3, 28, 8))


@register_case(
    8,
    1000,
    "between",
    Expect("school_mean", (30, 80), possible=(0, 100)),
    Expect("mark", (5, 30), stat="sd"),
)
def define_varying_intercepts(between_sd):
    pm.modelcontext(None).add_coord("school", list("ABCD"))
    offset = pm.Normal("offset", dims="school") * pm.HalfNormal("between", between_sd)
    mean = pm.Deterministic("school_mean", pm.Normal("mean", 55, 8) + offset, dims="school")
    pm.Normal("mark", mean[GROUP_INDEX], pm.HalfNormal("within", 10), observed=55 + 5 * X)


@register_case(20, 20_000, "cholesky", Expect("reaction", (150, 450), possible=POSITIVE))
def define_lkj_varying_slopes(sd_scale):
    sd = pm.HalfNormal.dist(sd_scale, shape=2)
    cholesky, _, _ = pm.LKJCholeskyCov("cholesky", n=2, eta=2, sd_dist=sd)
    effects = (cholesky @ pm.Normal("z", shape=(2, 4)))[:, GROUP_INDEX]
    mean = pm.Normal("intercept", 300, 40) + effects[0] + effects[1] * X
    pm.Normal("reaction", mean, pm.HalfNormal("noise", 25), observed=300 + 10 * X)


@register_case(10, -500, "mean", Expect("length", (4, 16)))
def define_multivariate_normal(location):
    sd = pm.Gamma.dist(4, 3, shape=3)
    cholesky, _, _ = pm.LKJCholeskyCov("cholesky", n=3, eta=3, sd_dist=sd)
    mean = pm.Normal("mean", location, 2, shape=3)
    pm.MvNormal("length", mean, chol=cholesky, observed=10 + DESIGN[:10, :3])


@register_case(18, 0.02, "mean", Expect("rate", (0.02, 0.3)))
def define_beta_binomial(beta):
    mean, concentration = pm.Beta("mean", 3, beta), pm.Gamma("concentration", 8, 0.2)
    rate = pm.Beta("rate", mean * concentration, (1 - mean) * concentration, shape=8)
    pm.Binomial("tumours", 20, rate, observed=repeat_values(1, 4, 2, count=8))


@register_case(0.7, 100, "ability_sd", Expect("p", (0.05, 0.95)))
def define_item_response(ability_scale):
    ability = pm.Normal("z", shape=(6, 1)) * pm.Gamma("ability_sd", 6, 6 / ability_scale)
    p = pm.Deterministic("p", pm.math.sigmoid(ability - pm.Normal("difficulty", shape=4)))
    pm.Bernoulli("correct", p, observed=repeat_values(0, 1, 1).reshape(6, 4))


@register_case(0.2, 40, "strength_sd", Expect("home", (3, 60)), Expect("away", (3, 60)))
def define_paired_scores(strength_scale):
    strength = pm.ZeroSumNormal("strength", pm.HalfNormal("strength_sd", strength_scale), shape=4)
    gap = strength[GROUP_INDEX[:8]] - strength[GROUP_INDEX[1:9]]
    base, advantage = pm.Normal("base", 3, 0.3), pm.Normal("advantage", 0.1, 0.1)
    pm.Poisson("home", pt.exp(base + advantage + gap), observed=repeat_values(24, 19, count=8))
    pm.Poisson("away", pt.exp(base - gap), observed=repeat_values(17, 22, count=8))


# Mixtures and discrete latent variables


@register_case(70, 700, "means", Expect("wait", (40, 100)))
def define_normal_mixture(location):
    means = pm.Normal("means", location, 12, shape=2, transform=ordered, initval=[50, 80])
    weights, sd = pm.Dirichlet("weights", [3, 3]), pm.HalfNormal("sd", 6)
    pm.NormalMixture("wait", weights, means, sd, observed=repeat_values(54.0, 80, 77))


@register_case(0.5, 1e-6, "rates", Expect("defects", (0, 25)))
def define_poisson_mixture(rate):
    components = pm.Poisson.dist(pm.Gamma("rates", [2, 6], rate))
    weights = pm.Dirichlet("weights", [4, 4])
    pm.Mixture("defects", weights, components, observed=repeat_values(3, 12, 5))


@register_case(2, 1e8, "centres", Expect("value", (-8, 8)))
def define_latent_classes(centre_sd):
    label = pm.Categorical("label", pm.Dirichlet("weights", [4, 4]), shape=8)
    centres = pm.Normal("centres", [-2, 2], centre_sd)
    pm.Normal("value", centres[label], 1, observed=X[::3])


@register_case(0.5, 1e-5, "late", Expect("accidents", (0, 8)))
def define_change_point(late_rate):
    change = pm.DiscreteUniform("change", 0, ROW_COUNT - 1)
    early, late = pm.Exponential("early", 0.5), pm.Exponential("late", late_rate)
    rate = pt.switch(np.arange(ROW_COUNT) < change, early, late)
    pm.Poisson("accidents", rate, observed=repeat_values(3, 1, 2))


@register_case(20, 1e5, "abundance_mean", Expect("sightings", (1, 30)))
def define_n_mixture(abundance):
    count = pm.Poisson("abundance", pm.Gamma("abundance_mean", 8, 8 / abundance), initval=30)
    detection = pm.Beta("detection", 5, 5)
    pm.Binomial("sightings", count, detection, observed=repeat_values(9, 11, count=6))


@register_case(2, 5000, "shift", Expect("response", (0, 20), possible=(-50, 70)))
def define_model_switch(shift_sd):
    base, shift = pm.Normal("base", 10, 2), pm.Normal("shift", 0, shift_sd)
    mean = ifelse(pm.Bernoulli("has_shift", 0.5), base + shift, base)
    pm.Normal("response", mean, 2, observed=10 + X)


# Categorical and ordinal


@register_case(0, 30, "cutpoints", Expect("rating", (0.7, 2.3), stat="mean"))
def define_ordered_logistic(location):
    start = location + np.array([-1.0, 0, 1])
    cutpoints = pm.Normal("cutpoints", start, 0.7, transform=ordered, initval=start)
    eta, ratings = pm.Normal("slope", 0, 0.5) * X, repeat_values(0, 1, 2, 3)
    pm.OrderedLogistic("rating", eta, cutpoints, compute_p=False, observed=ratings)


@register_case(0, 25, "centre", Expect("rating", (0.7, 2.3), stat="mean"), needs_mcmc=True)
def define_hierarchical_cutpoints(location):
    means = pm.Normal("centre", location, 0.5) + np.array([-1, 0, 1])
    spread = pm.Gamma("spread", 6, 10)
    cutpoints = pm.Normal("cutpoints", means, spread, transform=ordered, initval=[-1, 0, 1])
    eta, ratings = pm.Normal("slope", 0, 0.5) * X, repeat_values(0, 1, 2, 3)
    pm.OrderedProbit("rating", eta, cutpoints, compute_p=False, observed=ratings)


@register_case(0.4, 200, "weights", Expect("p", (0.08, 0.75)))
def define_softmax_regression(weight_sd):
    logits = DESIGN[:12, :2] @ pm.Normal("weights", 0, weight_sd, shape=(2, 3))
    logits += pm.Normal("intercepts", 0, 0.4, shape=3)
    p = pm.Deterministic("p", pm.math.softmax(logits, axis=-1))
    pm.Categorical("choice", p, observed=repeat_values(0, 1, 2, count=12))


@register_case(4, 0.001, "shares", Expect("votes", (10, 60)))
def define_dirichlet_multinomial(concentration):
    shares = pm.Dirichlet("shares", np.full(3, concentration))
    pm.Multinomial("votes", 100, shares, observed=[[30, 30, 40], [25, 45, 30]])


# Censoring, truncation, survival and excess zeros


@register_case(50, -400, "intercept", Expect("spend", (20, 90)))
def define_censored_regression(intercept_mean):
    mean = pm.Normal("intercept", intercept_mean, 10) + pm.Normal("slope", 0, 4) * X
    latent = pm.Normal.dist(mean, pm.HalfNormal("noise", 10))
    pm.Censored("spend", latent, lower=0, upper=100, observed=50 + 5 * X)


@register_case(2.5, 9, "log_mean", Expect("stay", (2, 30)))
def define_truncated_counts(log_mean):
    mean = pt.exp(pm.Normal("log_mean", log_mean, 0.4))
    counts = pm.NegativeBinomial.dist(mu=mean, alpha=pm.Gamma("alpha", 40, 4))
    pm.Truncated("stay", counts, lower=1, upper=60, observed=repeat_values(8, 15, count=12))


@register_case(3, 15, "scale", Expect("months", (2, 60)))
def define_weibull_survival(log_scale):
    shape, scale = pm.Gamma("shape", 8, 4), pm.LogNormal("scale", log_scale, 0.5)
    pm.Weibull("months", shape, scale, observed=20 + 5 * X)


@register_case(-2.5, 6, "log_hazard", Expect("months", (1, 36)))
def define_censored_survival(log_hazard):
    hazard = pt.exp(pm.Normal("log_hazard", log_hazard, 0.5) + pm.Normal("effect", 0, 0.2) * X)
    times = repeat_values(4.0, 36, 11)
    pm.Censored("months", pm.Exponential.dist(hazard), lower=None, upper=36, observed=times)


@register_case(4, 600, "fishing", Expect("fish", (0.2, 0.7), stat="zeros"))
def define_zero_inflated(beta):
    psi, mean = pm.Beta("fishing", 6, beta), pm.Gamma("catch", 4, 1)
    pm.ZeroInflatedPoisson("fish", psi, mean, observed=repeat_values(0, 4, 0, 3, 5, count=60))


@register_case(3, 25, "log_spend", Expect("spend", (0, 100)))
def define_hurdle_lognormal(log_spend):
    mu, spend = pm.Normal("log_spend", log_spend, 1), repeat_values(0, 20.0, 0, 35, 0)
    pm.HurdleLogNormal("spend", psi=0.4, mu=mu, sigma=1, observed=spend)


# Time series


@register_case(0.5, 50, "step", Expect("celsius", (4, 22), possible=(-5, 100)))
def define_random_walk(step_sd):
    step, start = pm.HalfNormal("step", step_sd), pm.Normal.dist(12, 2)
    level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, steps=ROW_COUNT - 1)
    pm.Normal("celsius", level, pm.HalfNormal("noise", 0.5), observed=12 + X)


@register_case(0.4, 10, "rho", Expect("gap", (0.5, 8), stat="range"))
def define_autoregression(rho_sd):
    rho, shock = pm.Normal("rho", 0, rho_sd, shape=1), pm.HalfNormal("shock", 1)
    pm.AR("gap", rho=rho, sigma=shock, init_dist=pm.Normal.dist(), observed=np.sin(3 * X))


@register_case(0.1, 20, "step", Expect("returns", (-5, 5)))
def define_stochastic_volatility(step_sd):
    step, start = pm.HalfNormal("step", step_sd), pm.Normal.dist(0, 0.3)
    log_sd = pm.GaussianRandomWalk("log_sd", sigma=step, init_dist=start, steps=ROW_COUNT - 1)
    pm.Normal("returns", 0, pt.exp(log_sd), observed=np.sin(3 * X))


@register_case(0, 400, "drift", Expect("position", (-12, 12)))
def define_multivariate_random_walk(drift_mean):
    drift, start = pm.Normal("drift", drift_mean, 0.3, shape=2), pm.MvNormal.dist(0, np.eye(2))
    path = DESIGN[:10, :2].cumsum(axis=0)
    pm.MvGaussianRandomWalk("position", mu=drift, cov=np.eye(2), init_dist=start, observed=path)


@register_case(5, 5000, "seasonal", Expect("sales", (60, 140), possible=POSITIVE))
def define_seasonal_trend(seasonal_scale):
    harmonics = np.column_stack([f(k * np.pi * X) for f in (np.sin, np.cos) for k in (1, 2)])
    season = harmonics @ pm.Laplace("seasonal", 0, seasonal_scale, shape=4)
    mean = pm.Normal("level", 100, 10) + pm.Normal("trend", 0, 3) * X + season
    pm.Normal("sales", mean, pm.HalfNormal("noise", 5), observed=100 + 4 * X)


# Gaussian processes and spatial models


@register_case(0.7, 100, "amplitude", Expect("celsius", (35, 40), possible=(20, 46)))
def define_latent_gp(amplitude):
    kernel = pm.HalfNormal("amplitude", amplitude) ** 2 * pm.gp.cov.ExpQuad(1, ls=1.0)
    curve = pm.gp.Latent(cov_func=kernel).prior("curve", X[::3, None])
    pm.Normal("celsius", 37 + curve, pm.HalfNormal("noise", 0.2), observed=37 + X[::3] / 4)


@register_case(1, 1e7, "amplitude", Expect("anomaly", (-4, 4)))
def define_marginal_gp(amplitude):
    matern = pm.gp.cov.Matern52(1, ls=pm.InverseGamma("length_scale", 5, 5))
    process = pm.gp.Marginal(cov_func=pm.HalfNormal("amplitude", amplitude) ** 2 * matern)
    noise = pm.HalfNormal("noise", 0.5)
    process.marginal_likelihood("anomaly", X[::3, None], np.sin(X[::3]), sigma=noise)


@register_case(0.4, 60, "amplitude", Expect("births", (3, 60)))
def define_hilbert_space_gp(amplitude):
    kernel = pm.HalfNormal("amplitude", amplitude) ** 2 * pm.gp.cov.ExpQuad(1, ls=1.0)
    curve = pm.gp.HSGP(m=[8], c=1.5, cov_func=kernel).prior("curve", X[:, None])
    rate = pt.exp(pm.Normal("intercept", 2.8, 0.4) + curve)
    pm.Poisson("births", rate, observed=repeat_values(14, 19, 17))


@register_case(4, 0.0001, "precision", Expect("cases", (3, 60)))
def define_sparse_car(precision):
    adjacency = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(RING.astype(float)))
    tau = pm.Gamma("precision", 8, 8 / precision)
    field = pm.CAR("field", mu=np.zeros(8), W=adjacency, alpha=0.8, tau=tau)
    rate = pt.exp(pm.Normal("intercept", 2.8, 0.3) + field)
    pm.Poisson("cases", rate, observed=repeat_values(14, 19, 17, count=8))


@register_case(0.4, 80, "field_sd", Expect("cases", (3, 60)), needs_mcmc=True)
def define_icar(field_scale):
    field = pm.HalfNormal("field_sd", field_scale) * pm.ICAR("field", W=RING)
    rate = pt.exp(pm.Normal("intercept", 2.8, 0.3) + field)
    pm.Poisson("cases", rate, observed=repeat_values(14, 19, 17, count=8))


# Other model features


@register_case(4, 4000, "slope", Expect("pressure", (90, 160), possible=POSITIVE))
def define_missing_data(slope_sd):
    mean = pm.Normal("intercept", 125, 10) + pm.Normal("slope", 0, slope_sd) * X
    observed = np.where(np.arange(ROW_COUNT) % 8 == 3, np.nan, 125 + 4 * X)
    with warnings.catch_warnings(action="ignore", category=pm.exceptions.ImputationWarning):
        pm.Normal("pressure", mean, pm.HalfNormal("noise", 10), observed=observed)


@register_case(0.3, 300, "delay", Expect("seconds", (0.2, 2)))
def define_custom_dist_graph(delay):
    def build_shifted_lognormal(shift, mu, size):
        return shift + pm.LogNormal.dist(mu, 0.4, size=size)

    parameters = pm.Gamma("delay", 9, 9 / delay), pm.Normal("mu", -1, 0.3)
    pm.CustomDist("seconds", *parameters, dist=build_shifted_lognormal, observed=1.5 + X / 10)


@register_case(30, 3e4, "location", Expect("flow", (15, 60)))
def define_custom_dist_functions(location):
    def compute_logp(value, mu, scale):
        return -(value - mu) / scale - pt.exp(-(value - mu) / scale) - pt.log(scale)

    def draw_values(mu, scale, rng=None, size=None):
        return rng.gumbel(mu, scale, size)

    parameters = pm.Normal("location", location, 5), pm.Gamma("scale", 8, 2)
    pm.CustomDist("flow", *parameters, logp=compute_logp, random=draw_values, observed=32 + X)


@register_case(10, 900, "low", Expect("reading", (0, 25)), needs_mcmc=True)
def define_potential_constraint(location):
    low, gap = pm.Normal("low", location, 3), pm.Normal("gap", 0, 3)
    pm.Potential("mostly_positive_gap", -pt.softplus(-4 * gap))
    pm.Normal("reading", low + gap * (X > 0), 2, observed=11 + X)


@register_case(3, 3000, "slope", Expect("mean", (30, 70), possible=POSITIVE))
def define_potential_likelihood(slope_sd):
    mean = pm.Normal("intercept", 50, 6) + pm.Normal("slope", 0, slope_sd) * X
    likelihood = pm.Normal.dist(pm.Deterministic("mean", mean), pm.HalfNormal("noise", 4))
    pm.Potential("weighted_likelihood", repeat_values(1, 2) * pm.logp(likelihood, 50 + 2 * X))


@register_case(2, 2000, "slope", Expect("price", (20, 60), possible=POSITIVE))
def define_minibatch(slope_sd):
    x, price = pm.Minibatch(X, 40 + 2 * X, batch_size=8)
    mean = pm.Normal("intercept", 40, 4) + pm.Normal("slope", 0, slope_sd) * x
    pm.Normal("price", mean, pm.HalfNormal("noise", 3), observed=price, total_size=ROW_COUNT)


@register_case(2, 3000, "noise", Expect("depth", (0, 20), possible=(-30, 100)))
def define_named_dimensions(noise_scale):
    import pymc.dims as pmd

    pm.modelcontext(None).add_coord("site", list("ABCD"))
    mean, noise = pmd.Normal("mean", 10, 2, dims="site"), pmd.HalfNormal("noise", noise_scale)
    depth = pmd.as_xtensor(10 + X[:4], dims=("site",))
    pmd.Normal("depth", mean, noise, dims="site", observed=depth)


def build_bambi_model(formula, outcome, priors, **options):
    import bambi
    import pandas as pd

    def build_prior(name, parameters):
        return bambi.Prior(name, **{k: build_prior(*v) if isinstance(v, tuple) else v
                                    for k, v in parameters.items()})  # fmt: skip

    table = pd.DataFrame({"x": X, "group": GROUP_INDEX.astype(str), "y": outcome})
    priors = {term: build_prior(*prior) for term, prior in priors.items()}
    model = bambi.Model(formula, table, priors=priors, **options)
    model.build()
    return model.backend.model


@register_case(100, 0, "Intercept", Expect("y", (80, 120)), needs_context=False)
def define_bambi_linear(intercept_mean):
    priors = {
        "Intercept": ("Normal", {"mu": intercept_mean, "sigma": 6}),
        "x": ("Normal", {"mu": 0, "sigma": 3}),
        "sigma": ("HalfNormal", {"sigma": 5}),
    }
    return build_bambi_model("y ~ x", 100 + 3 * X, priors)


@register_case(0.3, 60, "1|group_sigma", Expect("y", (1, 40)), needs_context=False)
def define_bambi_multilevel_poisson(group_scale):
    priors = {
        "Intercept": ("Normal", {"mu": 2.2, "sigma": 0.4}),
        "x": ("Normal", {"mu": 0, "sigma": 0.2}),
        "1|group": ("Normal", {"mu": 0, "sigma": ("HalfNormal", {"sigma": group_scale})}),
    }
    return build_bambi_model("y ~ x + (1|group)", repeat_values(9, 14), priors, family="poisson")
