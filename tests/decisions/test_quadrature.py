"""The probabilities and losses of independent arms, against closed forms and plain quadrature."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

from pymc_models.decisions.arm_posterior import ConjugateArmPosterior, SampledArmPosterior
from pymc_models.decisions.closed_form import compare_two_betas
from pymc_models.decisions.quadrature import (
    AffineArms,
    bound_expected_loss,
    compute_p_best_and_loss,
)
from pymc_models.decisions.utility import Utility
from pymc_models.distributions import Beta, Gamma, Normal


def update_flat_prior(*arms):
    successes, trials = np.array(arms, float).T[..., None]
    return Beta(successes + 1, trials - successes + 1)


def compute_p_second_higher(a, b, c, d):
    """P(Beta(c, d) > Beta(a, b)) as an exact fraction, by counting orders of uniform draws."""
    first, second = a + b - 1, c + d - 1
    ways = sum(comb(a - 1 + i, i) * comb(first - a + second - i, second - i) for i in range(c))
    return Fraction(ways, comb(first + second, second))


def compute_first_loss(a, b, c, d):
    gained = Fraction(c, c + d) * compute_p_second_higher(a, b, c + 1, d)
    return gained - Fraction(a, a + b) * compute_p_second_higher(a + 1, b, c, d)


def assert_exact(first, second):
    posterior = update_flat_prior(first, second)
    (a, c), (b, d) = (map(int, shapes[:, 0]) for shapes in (posterior.a, posterior.b))
    p_second = float(compute_p_second_higher(a, b, c, d))
    exact = [float(compute_first_loss(a, b, c, d)), float(compute_first_loss(c, d, a, b))]
    by_quadrature = compute_p_best_and_loss(AffineArms.broadcast(posterior))
    for p_best, loss in (by_quadrature, compare_two_betas(posterior, 1.0)):
        assert p_best[1, 0] == pytest.approx(p_second, abs=1e-8)
        assert loss[:, 0] == pytest.approx(exact, rel=1e-6, abs=1e-270)
        assert loss[:, 0] == pytest.approx(exact, abs=1e-8)


counts = st.integers(0, 400).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@given(counts, counts)
def test_two_arms_match_exact_fractions(first, second):
    assert_exact(first, second)


@pytest.mark.parametrize(
    "arms",
    [
        [(0, 10_000), (100, 1000)],  # a loss of 1e-110
        [(0, 300), (300, 300)],
        [(100, 10_000), (0, 5)],
        [(22_080, 22_082), (0, 0)],
        [(0, 10**6), (3, 10)],
        [(150, 1000), (20, 1000)],
    ],
)
def test_tiny_losses_keep_six_digits(arms):
    assert_exact(*arms)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_closed_form_matches_quadrature_at_all_sizes(sign):
    rng, compared_count = np.random.default_rng(0), 0
    for _ in range(200):
        trials = (10 ** rng.uniform(0, 9, 2)).astype(int)
        rates = special.expit(rng.uniform(-16, 8) + rng.normal(0, 10 ** rng.uniform(-3, 0), 2))
        x = update_flat_prior(*zip(rng.binomial(trials, rates), trials, strict=True))
        if actual := compare_two_betas(x, sign):
            p_best, loss = compute_p_best_and_loss(AffineArms.broadcast(x, sign))
            assert actual[0] == pytest.approx(p_best, abs=1e-8)
            assert actual[1] == pytest.approx(loss, rel=1e-5, abs=1e-250)
            compared_count += 1
    assert compared_count > 150


def integrate_p_best(x):
    """Each arm's probability of being largest, integrated over its own quantiles."""
    arms = range(x.dimensions[0])

    def win(arm):
        others = x.take([other for other in arms if other != arm])
        inside = lambda u: others.cdf(x.take(arm).ppf(u)).prod()  # noqa: E731
        points = np.clip(x.take(arm).cdf(others.mean), 1e-9, 1 - 1e-9)
        return integrate.quad(inside, 0, 1, points=points, epsabs=1e-11, limit=200)[0]

    return [win(arm) for arm in arms]


@pytest.mark.parametrize(
    "x",
    [
        Beta(np.array([0.5, 0.5, 2.5]), np.array([10.5, 40.5, 90.5])),
        Beta(np.array([30.5, 20.5]), np.array([0.5, 0.5])),
        Beta(np.array([0.05, 0.05, 1.05]), np.array([10.05, 20.05, 50.05])),
        Beta(np.array([0.5, 3.5]), np.array([0.5, 4.5])),
        Beta(np.array([0.1, 0.1]), np.array([343_748.1, 5.1])),
        Gamma(np.array([0.1, 1.1, 40.1]), np.array([2.0, 30.0, 900.0])),
        Normal(np.array([0.0, 0.1, -3.0]), np.array([1.0, 0.01, 10.0])),
    ],
    ids=str,
)
def test_singular_and_dissimilar_arms_match_adaptive_quadrature(x):
    assert compute_p_best_and_loss(AffineArms.broadcast(x))[0][:, 0] == pytest.approx(
        integrate_p_best(x), abs=1e-8
    )


def test_singular_arm_against_point_mass_matches_closed_form():
    a, b, other = 0.5, 8.5, 0.03  # the other is all but a point
    x = Beta(np.array([a, other * 1e12]), np.array([b, (1 - other) * 1e12]))
    shortfall = other * special.betainc(a, b, other) - a / (a + b) * special.betainc(
        a + 1, b, other
    )
    assert compute_p_best_and_loss(AffineArms.broadcast(x))[1][0, 0] == pytest.approx(
        shortfall, abs=1e-9
    )


@pytest.mark.parametrize("apart", [0, 0.3, 3, 12, 30])
def test_normal_arms_match_their_closed_form(apart):
    p_best, loss = compute_p_best_and_loss(
        AffineArms.broadcast(Normal(np.array([7, 7 + 5 * apart]), np.array([3.0, 4.0])))
    )
    tail = np.exp(-(apart**2) / 2) / np.sqrt(2 * np.pi) - apart * special.ndtr(-apart)
    assert p_best[1, 0] == pytest.approx(special.ndtr(apart), abs=1e-8)
    assert loss[1, 0] == pytest.approx(5 * tail, rel=1e-6, abs=0)


def test_billion_trials_match_normal_limit():
    x = update_flat_prior((5e8, 1e9), (5e8 + 20_000, 1e9))  # symmetric enough to be normal to 1e-10
    z = np.diff(x.mean[:, 0]) / np.hypot(*x.sd[:, 0])
    assert compute_p_best_and_loss(AffineArms.broadcast(x))[0][1] == pytest.approx(
        special.ndtr(z), abs=1e-8
    )


@pytest.mark.parametrize("arms", [3, 40, 1000])
def test_maximum_of_uniforms_matches_closed_form(arms):
    p_best, loss = compute_p_best_and_loss(AffineArms.broadcast(Beta(np.ones(arms), 1.0)))
    assert p_best == pytest.approx(1 / arms, abs=1e-8)
    assert loss == pytest.approx(arms / (arms + 1) - 0.5, abs=1e-8)


def test_batch_matches_individual_tests():
    rng = np.random.default_rng(0)
    trials = (10 ** rng.uniform(0, 5, (3, 60))).astype(int)
    successes = rng.binomial(trials, 10 ** rng.uniform(-3, 0, 60))
    x = Beta(successes + 0.5, trials - successes + 0.5)
    alone = [
        compute_p_best_and_loss(AffineArms.broadcast(x.take(np.s_[:, test]))) for test in range(60)
    ]
    p_best, loss = compute_p_best_and_loss(AffineArms.broadcast(x))
    assert p_best == pytest.approx(np.hstack([each[0] for each in alone]), abs=1e-8)
    assert loss == pytest.approx(np.hstack([each[1] for each in alone]), rel=1e-6, abs=0)


@given(st.lists(counts, min_size=2, max_size=5))
def test_lower_is_better_mirrors_the_failures(arms):
    lower = ConjugateArmPosterior(update_flat_prior(*arms), utility=Utility(sign=-1.0))
    mirrored = ConjugateArmPosterior(update_flat_prior(*[(n - s, n) for s, n in arms]))
    assert lower.p_best == pytest.approx(mirrored.p_best, abs=1e-8)
    assert lower.expected_loss == pytest.approx(mirrored.expected_loss, rel=2e-6, abs=1e-270)


@pytest.mark.parametrize("utility", [Utility(), Utility.from_options(3, [5, 4, 3])])
def test_exact_lifts_agree_with_draws(utility):
    x = update_flat_prior((5, 50), (12, 60), (300, 1000))
    draws = x.take(np.s_[..., None]).draw(np.random.default_rng(0), (3, 1, 200_000))
    exact, drawn = (
        ConjugateArmPosterior(x, utility=utility),
        SampledArmPosterior(draws, utility=utility),
    )
    levels = np.array([0.055, 0.5, 0.945])
    for relative in (False, True):
        lifts = exact.compute_lift_quantiles(1, levels, relative)
        assert (
            pytest.approx(np.tile(1 - levels, (2, 1)), abs=0.004)
            == drawn.compute_p_lift_above(1, lifts, relative)[..., 0].T
        )
    assert exact.expected_loss == pytest.approx(drawn.expected_loss, rel=0.03)
    assert exact.compute_relative_loss() == pytest.approx(drawn.compute_relative_loss(), rel=0.03)


@pytest.mark.parametrize("arm_count", [2, 4])
@pytest.mark.parametrize("prior_shape", [0.5, 1.0])
def test_loss_bounds_contain_exact_loss(arm_count, prior_shape):
    rng = np.random.default_rng(0)
    trials = (10 ** (rng.uniform(0, 5, 1500) + rng.uniform(0, 1.5, (arm_count, 1500)))).astype(int)
    rates = special.expit(rng.uniform(-7, 3, 1500) + rng.normal(0, 6, trials.shape) / trials**0.5)
    events = rng.binomial(trials, rates) + prior_shape
    for x in (Beta(events, trials - events + 2 * prior_shape), Gamma(events, trials + 1.0)):
        arms = AffineArms.broadcast(x, rng.choice([-1, 1], 1500))
        (lower, upper), loss = bound_expected_loss(arms), compute_p_best_and_loss(arms, False)[1]
        tolerance = 1e-7 * arms.sd.max(axis=0)
        assert ((lower - tolerance <= loss) & (loss <= upper + tolerance)).all()
