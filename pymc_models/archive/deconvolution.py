"""The distribution of true lifts behind measured ones: a Student t at zero, by quadrature.

A t is a scale mixture of Normals. So is a measured lift, with its sampling variance added to each
component.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from checks.arrays import Floats
from pymc_models.archive.lifts import Lifts
from pymc_models.distributions import HalfCauchy, StudentT
from pymc_models.families.base import Family

_NU_GRID = np.geomspace(1, 64, 31)  # degrees of freedom, with a uniform prior over the grid
_SCALE_COUNT = 40
_SCALE_PRIOR_WIDTH = 3  # in median standard errors; at 1, short archives undercover
_LOG_SD_STEP = 0.1  # between the mixture's components
_BIN_WIDTH = 0.03  # in log standard error and in z-score; lifts in one bin share a likelihood
_MAX_NORMAL_SE = 0.3  # above this standard error, counts use the exact conditional likelihood
_MAX_COUNT_SHIFT = 30  # the conditional likelihood of such counts is negligible beyond this
_MIN_DENSITY = 1e-100


class LiftDistribution(NamedTuple):
    predictive: StudentT
    """The next test's true lift, averaged over the posterior of the scale and of nu."""
    exceeds_noise: bool
    """Whether the measured lifts vary by more than their standard errors explain."""


def estimate_lift_distribution(lifts: Lifts) -> LiftDistribution:
    """Compute the posterior predictive distribution of one more true lift."""
    measured, median_se = lifts.measured, float(np.median(lifts.measured.se))
    min_sd = measured.se.min() / 1000
    max_sd = 100 * max(np.abs(measured.estimate).max(), median_se)
    sds = np.exp(np.arange(np.log(min_sd), np.log(max_sd), _LOG_SD_STEP))
    likelihood, bin_weights = _compute_binned_likelihood(lifts, sds)
    scale_prior = HalfCauchy(_SCALE_PRIOR_WIDTH * median_se)

    scales = np.geomspace(min_sd, max_sd, _SCALE_COUNT)
    for _ in range(3):  # each pass narrows the grid to the scales with posterior mass
        mixture_weights = _compute_mixture_weights(sds, scales)
        marginal = mixture_weights.reshape(-1, len(sds)) @ likelihood.T
        log_evidence = (np.log(marginal, out=marginal) @ bin_weights).reshape(-1, _SCALE_COUNT)
        log_mass = log_evidence + scale_prior.logpdf(scales) + np.log(scales)
        supported = np.flatnonzero(log_mass.max(axis=0) > log_mass.max() - 12)
        low, high = scales.take([supported[0] - 1, supported[-1] + 1], mode="clip")
        scales = np.geomspace(low, high, _SCALE_COUNT)

    predictive_weights = np.tensordot(special.softmax(log_mass), mixture_weights)
    null_log_evidence = np.log(likelihood[:, 0]) @ bin_weights
    exceeds_noise = bool(log_evidence.max() - null_log_evidence > 2)
    return LiftDistribution(_match_student_t(sds, predictive_weights), exceeds_noise)


def _compute_binned_likelihood(lifts: Lifts, sds: Floats) -> tuple[Floats, Floats]:
    """The likelihood of each bin of lifts, shape (bin_count, sd_count), and each bin's weight."""
    lift, se = lifts.measured.estimate, lifts.measured.se
    features = [np.log(se / se[0]), np.arcsinh(np.abs(lift) / se)]
    is_sparse = (se > _MAX_NORMAL_SE) & (lifts.counts is not None)
    if lifts.counts:  # the likelihood of sparse counts is skewed towards the larger arm
        imbalance = np.sign(lift) * np.log(lifts.counts[1].size / lifts.counts[0].size)
        features.append(is_sparse * imbalance / 10)
    coordinates = np.round(np.array(features) / _BIN_WIDTH).astype(np.int64)
    coordinates -= coordinates.min(axis=1, keepdims=True)
    keys = np.ravel_multi_index(tuple(coordinates), coordinates.max(axis=1) + 1)
    _, first_index, bin_index = np.unique(keys, return_index=True, return_inverse=True)

    weights = np.bincount(bin_index, lifts.weight)
    mean_square, noise_variance = (
        (np.bincount(bin_index, lifts.weight * values**2) / weights)[:, None]
        for values in (lift, se)
    )
    variance = noise_variance + sds**2
    likelihood = np.exp(-0.5 * mean_square / variance) * np.sqrt(noise_variance / variance)
    if lifts.counts and (is_exact := is_sparse[first_index]).any():
        first, second = (arm.take(first_index[is_exact, None]) for arm in lifts.counts)
        likelihood[is_exact] = _compute_conditional_likelihood(first, second, sds)
    return likelihood.clip(_MIN_DENSITY), weights


def _compute_conditional_likelihood(first: Family, second: Family, sds: Floats) -> Floats:
    """The probability of each pair's counts given their sum, which is free of the baseline."""
    shifts = np.arange(-_MAX_COUNT_SHIFT, _MAX_COUNT_SHIFT + 1)
    pooled_rate = (first.outcome + second.outcome) / (first.size + second.size)
    log_odds = np.zeros((len(first), len(shifts)))
    for arm, outcome in ((first, first.outcome - shifts), (second, second.outcome + shifts)):
        is_possible = (outcome >= 0) & (outcome <= arm.size * arm.conjugate.support[1])
        shifted = arm.from_arrays(np.where(is_possible, outcome, 0), arm.design)
        log_odds += np.where(is_possible, shifted.log_likelihood(pooled_rate), -np.inf)
    odds = np.exp(np.clip(log_odds - log_odds[:, _MAX_COUNT_SHIFT, None], -400, 300))

    lift_grid = np.concatenate([-sds[::-1], sds])
    probability = 1 / (odds @ np.exp(shifts[:, None] * lift_grid.clip(-10, 10)))
    cdf = special.ndtr((lift_grid[:-1] + lift_grid[1:])[:, None] / 2 / sds)
    mass = np.diff(cdf, axis=0, prepend=0.0, append=1.0).clip(_MIN_DENSITY)
    return np.asarray(probability @ mass)


def _compute_mixture_weights(sds: Floats, scales: Floats) -> Floats:
    """The weight of each Normal component in each t, shape (nu_count, scale_count, sd_count)."""
    shape = _NU_GRID[:, None, None] / 2
    precision = shape * (scales[:, None] / sds) ** 2  # distributed as Gamma(shape, 1)
    log_density = shape * np.log(precision) - precision - special.gammaln(shape)
    weights = 2 * _LOG_SD_STEP * np.exp(log_density.clip(np.log(_MIN_DENSITY)))
    # The first and last components absorb the mass beyond the grid.
    weights[..., :1] += special.gammaincc(shape, precision[..., :1] * np.exp(_LOG_SD_STEP))
    weights[..., -1:] += special.gammainc(shape, precision[..., -1:] * np.exp(-_LOG_SD_STEP))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _match_student_t(sds: Floats, weights: Floats) -> StudentT:
    """The t with the mixture's 89 percent interval and its ratio of the 0.99 to 0.75 quantiles."""
    cdf = special.ndtr(sds[:, None] / sds) @ weights
    q75, q945, q99 = np.exp(np.interp([0.75, 0.945, 0.99], cdf, np.log(sds)))
    ratios = special.stdtrit(_NU_GRID, 0.99) / special.stdtrit(_NU_GRID, 0.75)
    nu = float(f"{np.interp(-np.log(q99 / q75), -np.log(ratios), _NU_GRID):.2g}")
    return StudentT(nu, 0.0, float(f"{q945 / special.stdtrit(nu, 0.945):.3g}"))
