"""The likelihood of a two-arm study's effect, with its baseline integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from checks.arrays import Floats
from pymc_models.distributions import Normal
from pymc_models.families.binomial import Rates
from pymc_models.families.contrasts import Contrasts, compute_binomial_kernel

BASELINE_PRIOR = Normal(0.0, 10.0)
"""Wide, so that the prior on a baseline says next to nothing about the effect."""

# Nodes at sinh(u) sds resolve both a sharp peak and the one-sided tail of an arm with no events.
_STEPS = np.linspace(-4, 4, 33)
_TABLE_STEPS = np.linspace(-6, 6, 161)
_MAX_BASELINE = 17.0  # beyond it a risk rounds to 1
_BLOCK_SIZE = 20_000

type _LogDensity = Callable[[Floats], Floats]


def integrate_on_grid(compute_log_density: _LogDensity, centre: Floats, sd: Floats) -> Floats:
    """The log integral of densities that have about this `centre` and `sd`."""
    log_weights = _weigh_nodes(compute_log_density, centre, sd)
    peak = log_weights.max(axis=0)
    with np.errstate(invalid="ignore"):
        total = np.exp(log_weights - peak).sum(axis=0) * sd * (_STEPS[1] - _STEPS[0])
    return np.asarray(np.fmax(peak + np.log(total), -np.inf))


def sample_on_grid(
    compute_log_density: _LogDensity, centre: Floats, sd: Floats, rng: np.random.Generator
) -> Floats:
    """One draw from each of those densities."""
    cdf = special.softmax(_weigh_nodes(compute_log_density, centre, sd), axis=0).cumsum(axis=0)
    index = (cdf[:-1] < rng.random(cdf.shape[1:])).sum(axis=0)
    steps = _STEPS[index] + (_STEPS[1] - _STEPS[0]) * (rng.random(index.shape) - 0.5)
    return np.asarray(centre + sd * np.sinh(steps))


def _weigh_nodes(compute_log_density: _LogDensity, centre: Floats, sd: Floats) -> Floats:
    with np.errstate(all="ignore"):
        rows = [compute_log_density(centre + sd * np.sinh(u)) + np.log(np.cosh(u)) for u in _STEPS]
    return np.asarray(np.fmax(rows, -1e300))


@dataclass(frozen=True, eq=False)
class StudyLikelihoods:
    """Tabulated once for each study. Arrays have the studies on their last axis."""

    counts: Rates
    contrasts: Contrasts

    def compute_log_likelihood(self, effects: Floats) -> Floats:
        return self._interpolate(self._tables[0], effects)

    def compute_log_marginal(self, population: Normal) -> Floats:
        """With the effect integrated over `population` too."""
        mean, sd = np.broadcast_arrays(population.mu, population.sigma)
        shape = np.broadcast_shapes(mean.shape, (len(self.contrasts),))
        mean, sd = (
            np.reshape(each, (-1, each.shape[-1] if each.ndim else 1)) for each in (mean, sd)
        )
        step = max(_BLOCK_SIZE // shape[-1], 1)
        blocks = [
            integrate_on_grid(*self._locate_posterior(Normal(mean[i : i + step], sd[i : i + step])))
            for i in range(0, len(mean), step)
        ]
        return np.concatenate(blocks).reshape(shape)

    def sample_effects(self, population: Normal, rng: np.random.Generator) -> Floats:
        return sample_on_grid(*self._locate_posterior(population), rng)

    def sample_baselines(self, effects: Floats, rng: np.random.Generator) -> Floats:
        mode, log_sd = (self._interpolate(table, effects) for table in self._tables[1:])
        return sample_on_grid(self._build_log_joint(effects), mode, np.exp(log_sd), rng)

    def _locate_posterior(self, population: Normal) -> tuple[_LogDensity, Floats, Floats]:
        """Each effect's log posterior, with the mean and sd of its normal approximation."""
        approximation = self.contrasts.update(population)
        return (
            lambda effects: self.compute_log_likelihood(effects) + population.logpdf(effects),
            approximation.mean,
            approximation.sd,
        )

    def _build_log_joint(self, effects: Floats) -> _LogDensity:
        def compute_log_joint(baselines: Floats) -> Floats:
            risks = self.contrasts.compute_risks(effects, np.minimum(baselines, _MAX_BASELINE))
            log_likelihood = self._compute_kernel(risks)
            return np.asarray(log_likelihood + BASELINE_PRIOR.logpdf(baselines))

        return compute_log_joint

    def _compute_kernel(self, risks: tuple[Floats, Floats]) -> Floats:
        """The log likelihood, less the binomial coefficients of the (imputed) counts."""
        if not self.counts.is_censored.any():
            return np.asarray(compute_binomial_kernel(self.counts, risks))
        terms = (self.counts.take(arm).log_likelihood(risk) for arm, risk in enumerate(risks))
        return np.asarray(sum(terms) - self._log_coefficients)

    @cached_property
    def _log_coefficients(self) -> Floats:
        counts, gammaln = self.counts, special.gammaln
        coefficients = gammaln(counts.trials + 1) - gammaln(counts.successes + 1)
        return np.asarray((coefficients - gammaln(counts.failures + 1)).sum(axis=0))

    @cached_property
    def _scale(self) -> Floats:
        return np.where(self.contrasts.size > 0, self.contrasts.se, 1.0)

    @cached_property
    @np.errstate(all="ignore")
    def _tables(self) -> tuple[Floats, Floats, Floats]:
        """At each tabulated effect: the log likelihood, and the baseline's mode and log sd."""
        effects = self.contrasts.estimate + self._scale * np.sinh(_TABLE_STEPS)[:, None]
        compute_log_joint = self._build_log_joint(effects)
        mode, step = np.full(effects.shape, -15.0), 16.0
        while step > 1e-4:  # bisection on the sign of the slope
            is_rising = compute_log_joint(mode + step / 8) > compute_log_joint(mode - step / 8)
            mode, step = mode + np.where(is_rising, step, -step), step / 2
        below, peak, above = (compute_log_joint(mode + shift) for shift in (-0.01, 0, 0.01))
        sd = np.fmin(0.01 / np.sqrt(2 * peak - below - above), BASELINE_PRIOR.sigma)

        log_likelihood = integrate_on_grid(compute_log_joint, mode, sd) + self._log_coefficients
        return log_likelihood.clip(-1e12), mode, np.log(sd)

    def _interpolate(self, table: Floats, effects: Floats) -> Floats:
        """Quadratic interpolation, limited so that it does not overshoot beside a steep fall."""
        steps = np.arcsinh((effects - self.contrasts.estimate) / self._scale)
        position = (np.nan_to_num(steps) - _TABLE_STEPS[0]) / (_TABLE_STEPS[1] - _TABLE_STEPS[0])
        row = np.rint(position).clip(1, len(table) - 2)
        offset, width = (position - row).clip(-1, 1), table.shape[1]
        index = row.astype(np.int64) * width + np.arange(width)
        below, middle, above = (table.take(index + shift) for shift in (-width, 0, width))
        values = middle + offset * (above - below + offset * (above + below - 2 * middle)) / 2
        return np.asarray(np.minimum(values, np.maximum(middle, np.maximum(below, above)) + 0.01))
