"""The expected value of sample information: what one more round adds to the best choice."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.decisions import outcomes
from pymc_models.decisions.arm_posterior import (
    ArmData,
    ArmPosterior,
    ConjugateArmPosterior,
    SampledArmPosterior,
)
from pymc_models.decisions.quadrature import AffineArms, compute_p_best_and_loss
from pymc_models.families.base import Family

_MAX_OUTCOME_COUNT = 2_000_000


class SampleSizes(NamedTuple):
    """A round's size per arm, where the sampling variance must be inferred from the data so far."""

    size: Floats


class AdditionalRound(NamedTuple):
    """A further round of data whose value is requested."""

    requested: Family
    """In the user's unit of size."""
    design: Family | SampleSizes
    cost: float | None = None


def compute_value_of_information(posterior: ArmPosterior, design: Family | SampleSizes) -> float:
    """The expected gain in utility per trial from choosing after a further round, not now.

    `design` gives the round's sizes, as `outcomes.build_design(Rates, [50, 50])` does. The result
    is exact for conjugate posteriors, unless the round has millions of outcomes. Otherwise each
    posterior mean is taken to move by the fraction of its variance that the round resolves.
    """
    if isinstance(posterior, ConjugateArmPosterior):
        if isinstance(design, Family) and (exact := _sum_outcomes(posterior, design)) is not None:
            return exact
        arms, sign = posterior.payoffs, posterior.utility.sign
        # A point mass has no mesh, so the preposterior keeps a minimum width.
        min_ratio = np.clip(1e-12 * np.abs(arms.mean) / arms.sd, 1e-9, 1)
        ratio = np.maximum(_compute_sd_ratio(design.size, posterior.distribution.worth), min_ratio)
        shift = arms.mean + ratio * (arms.shift - arms.mean)
        preposterior = AffineArms.broadcast(arms.x, sign * ratio * arms.scale, sign * shift)
        return float(compute_p_best_and_loss(preposterior)[1].min())
    if isinstance(posterior, SampledArmPosterior) and posterior.data is not None:
        updates = _sample_mean_updates(posterior.draws[:, 0], posterior.data, design)
        means = (posterior.parameter_mean + updates)[:, None]
        return float(replace(posterior, draws=means).expected_loss.min())
    raise InputError("The option more needs the arms' data, which draws lack. Give the counts.")


def _sample_mean_updates(draws: Floats, data: ArmData, design: Family | SampleSizes) -> Floats:
    """Draws of the change in each arm's posterior mean, under a linear Gaussian update.

    Arms that the prior correlates move together, which changes their order very little.
    """
    residuals = draws - draws.mean(axis=1, keepdims=True)
    covariance = residuals @ residuals.T / residuals.shape[1]
    if not isinstance(design, Family):  # infer the variance per trial from the data so far
        unit_variance = covariance.diagonal() * data.size.ravel()
    elif outcomes.is_counted(design):
        unit_variance = (draws * (1 - draws / design.conjugate.support[1])).mean(axis=1)
    else:  # an estimate's size is its precision
        unit_variance = np.ones(len(draws))
    root_precision = np.sqrt(design.size.ravel() / np.maximum(unit_variance, 1e-100))
    eigenvalues, axes = np.linalg.eigh(root_precision[:, None] * covariance * root_precision)
    eigenvalues = np.maximum(eigenvalues, 1e-12)
    axes *= root_precision[:, None]
    scaled_axes = axes / np.sqrt(eigenvalues * (1 + eigenvalues))
    return np.asarray(covariance @ scaled_axes @ axes.T @ residuals)


def _compute_sd_ratio(added_size: Floats, current_size: Floats) -> Floats:
    """The sd of an arm's mean after the round, as a fraction of its current posterior sd."""
    added_size, current_size = added_size.reshape(-1, 1), np.reshape(current_size, (-1, 1))
    return np.asarray(np.sqrt(added_size / np.maximum(added_size + current_size, 1e-300)))


def _sum_outcomes(posterior: ConjugateArmPosterior, design: Family) -> float | None:
    """The exact value, summed over every outcome of the round; None if there are too many."""
    if not outcomes.is_counted(design):
        return None
    family = type(design)
    arms = [(size, posterior.payoffs[index, 0]) for index, size in enumerate(design.size)]
    ranges = [outcomes.compute_count_range(family, size, arm.x) for size, arm in arms]
    if sum(map(len, ranges)) * len(ranges) > _MAX_OUTCOME_COUNT:
        return None
    utilities, cdfs = [], []
    for size, arm in arms:
        counts, log_pmf = outcomes.enumerate_counts(family, size, arm.x)
        updated = outcomes.build_design(family, size, counts).update(arm.x)
        utility = posterior.utility.sign * (arm.scale * updated.mean + arm.shift)
        order = np.argsort(utility)
        cumulative = np.append(0, np.exp(log_pmf[order]).cumsum())
        utilities.append(utility[order])
        cdfs.append(cumulative / cumulative[-1])
    levels = np.unique(np.concatenate(utilities))
    p_below = [
        cdf[np.searchsorted(utility, levels[:-1], "right")]
        for utility, cdf in zip(utilities, cdfs, strict=True)
    ]
    leader = p_below.pop(int(posterior.expected_utility.argmax()))
    # The gain is the measure of the levels above the leader's new mean and below another arm's.
    return float(np.diff(levels) @ (leader * (1 - np.prod(p_below, axis=0))))
