"""The posterior of a population's centre and spread, and its profile over the spread.

The conditional sd of the centre usually shrinks with the spread, so the posterior is a funnel.
Standardising the centre by its conditional mode and sd lets few quadrature nodes cover it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.distributions import Conjugate
from pymc_models.distributions.conditional_modes import ConditionalModes, find_conditional_modes
from pymc_models.distributions.links import ArcSinh, Link, Values
from pymc_models.families.base import Family
from pymc_models.priors.types import Hierarchical

NEGLIGIBLE_LOG_MASS = 18.0
"""Regions whose log mass is this far below the maximum are truncated."""
SINH_SCALE = 3.0
"""Beyond this many conditional sds, node spacing grows exponentially to cover heavy tails."""
_MIN_GRID_SIZE = 16
_MAX_PROPOSAL_Z = 25.0


class QuadratureConvergenceError(InputError):
    """Quadrature did not reach its error tolerance."""

    def __str__(self) -> str:
        return (
            "The exact engine could not reach its accuracy with this prior and these data. "
            "Use the nuts engine, or a prior with lighter tails."
        )


@dataclass(frozen=True, eq=False)
class LogHyperposterior:
    """The unnormalised log posterior of the centre, on its link scale, and the spread."""

    prior: Hierarchical
    data: Family

    @property
    def link(self) -> Link:
        return self.prior.outline[0].link

    def build_population(self, link_centre: Floats, spread: Floats) -> Conjugate:
        """The population at each (`link_centre`, `spread`), with a last axis for the groups."""
        centre = self.link.apply_inverse_link(link_centre)
        return self.data.population(centre[..., None], spread[..., None])

    def compute_log_density(self, link_centre: Floats, spread: Floats) -> Floats:
        log_prior = self.prior.log_density(self.link.apply_inverse_link(link_centre), spread)
        log_evidence = self.data.log_evidence(self.build_population(link_centre, spread))
        log_density = log_evidence + log_prior + self.link.compute_log_jacobian(link_centre)
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def find_modes(self, spreads: Floats) -> ConditionalModes:
        """The conditional mode and Laplace sd of the link-scale centre at each of `spreads`."""
        centre_prior = self.prior.outline[0]
        prior_median, prior_upper = self.link.apply_link(centre_prior.ppf(np.array([0.5, 0.84])))
        prior_sd = prior_upper - prior_median
        estimate, se = self._estimate_centre(spreads)
        finite = np.isfinite(estimate) & np.isfinite(se)
        sd = np.where(finite, (se**-2 + prior_sd**-2) ** -0.5, prior_sd)
        start = prior_median + np.where(finite, (estimate - prior_median) * (sd / se) ** 2, 0)
        log_density = partial(self.compute_log_density, spread=spreads)
        modes = find_conditional_modes(log_density, start, sd)
        if not (conflict := finite & (np.abs(estimate - start) > 2 * se)).any():
            return modes
        # Under a heavy-tailed prior, prior-data conflict creates a second mode near the data.
        second = find_conditional_modes(
            log_density, np.where(conflict, estimate, start), np.where(conflict, se, sd)
        )
        return ConditionalModes(*np.where(second.log_integral > modes.log_integral, second, modes))

    def _estimate_centre(self, spreads: Floats) -> tuple[Floats, Floats]:
        """The precision-weighted estimate of the link-scale centre, and its standard error."""
        sample = self.data.take(np.s_[:: len(self.data) // 200 + 1])
        values, variances = sample.approximate_link_moments()
        weights = (sample.size > 0) / (variances + spreads[:, None] ** 2)
        total = weights.sum(axis=1)
        mean, se = weights @ values / total, (total * len(self.data) / len(sample)) ** -0.5
        estimate, upper = self.link.apply_link(
            sample.conjugate.link.apply_inverse_link(np.array([mean, mean + se]))
        )
        return estimate, upper - estimate


@dataclass(frozen=True, eq=False)
class HyperposteriorProfile:
    """The conditional mode and Laplace sd of the centre at each grid value of the spread."""

    hyperposterior: LogHyperposterior
    spread_link: Link
    spread_grid: Floats
    """Increasing spreads, on the scale of `spread_link`."""
    modes: ConditionalModes
    log_mass: Floats
    """The log marginal density at each of `spread_grid`, relative to its maximum."""
    spread_bounds: tuple[float, float]
    """The link-scale spreads outside which the posterior mass is negligible."""

    @classmethod
    @np.errstate(all="ignore")
    def find(cls, prior: Hierarchical, data: Family) -> "HyperposteriorProfile":
        """Extend or narrow a grid of spreads until it resolves their marginal posterior."""
        hyperposterior = LogHyperposterior(prior, data)
        spread_prior = prior.outline[1]
        link = spread_prior.link
        min_spread, max_spread = spread_prior.ppf(np.array([0.02, 1 - 1e-9]))
        pooled_se = np.sum(1 / data.approximate_link_moments()[1]) ** -0.5
        if spread_prior.folded:  # start at a spread that the likelihood cannot tell from zero
            min_spread = min(min_spread, 0.1 * pooled_se * (len(data) + 1) ** 0.25)
            max_spread = min(max_spread, 1e3 * spread_prior.ppf(0.5))
        low, high = link.apply_link(np.array([min_spread, max_spread]))

        for _ in range(60):
            grid = np.linspace(low, high, int(np.clip((high - low) / 0.6, _MIN_GRID_SIZE, 200)))
            spreads, last_index = link.apply_inverse_link(grid), len(grid) - 1
            modes = hyperposterior.find_modes(spreads)
            log_density = modes.log_integral
            log_mass = log_density + link.compute_log_jacobian(grid)
            first, last = np.flatnonzero(log_mass >= log_mass.max() - NEGLIGIBLE_LOG_MASS)[[0, -1]]
            if last == last_index:
                high += (high - low) / 2
            elif first == 0 and not spread_prior.folded:
                low -= (high - low) / 2
            elif last - first < 6:
                low, high = grid[max(first - 2, 0)], grid[min(last + 2, last_index)]
            else:
                break
        else:
            raise QuadratureConvergenceError

        if includes_zero := spread_prior.folded and first == 0:
            # The density is a smooth, even function of the spread, so the midpoint rule has no
            # boundary error at zero. Spacing turns logarithmic where the density starts to vary.
            varies = np.abs(log_density - log_density[0]) > 0.5
            link = ArcSinh(min(spreads[varies.argmax()], 2 * pooled_se))
            grid = link.apply_link(spreads)
            log_mass = log_density + link.compute_log_jacobian(grid)
        log_mass = np.maximum(log_mass - log_mass.max(), -1e4)
        lower = 0.0 if includes_zero else _interpolate_bound(grid, log_mass, first, first - 1)
        upper = _interpolate_bound(grid, log_mass, last, last + 1)
        return cls(hyperposterior, link, grid, modes, log_mass, (lower, upper))

    def interpolate_modes(self, link_spread: Floats) -> ConditionalModes:
        """The modes at any `link_spread`, with the interpolated `log_mass` as `log_density`."""
        # Interpolating log1p(-log_mass) overestimates the mass, which is conservative.
        mode, log_sd, log_deficit = (
            np.interp(link_spread, self.spread_grid, values)
            for values in (self.modes.mode, np.log(self.modes.sd), np.log1p(-self.log_mass))
        )
        return ConditionalModes(mode, np.exp(log_sd), -np.expm1(log_deficit))

    def evaluate_nodes(self, link_spread: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The link-scale centre, spread and log density at standardised centres `z`."""
        modes = self.interpolate_modes(link_spread)
        spread = self.spread_link.apply_inverse_link(link_spread)
        link_centre = modes.mode + modes.sd * SINH_SCALE * np.sinh(z / SINH_SCALE)
        log_jacobian = np.log(modes.sd * np.cosh(z / SINH_SCALE))
        log_jacobian += self.spread_link.compute_log_jacobian(link_spread)
        log_density = self.hyperposterior.compute_log_density(link_centre, spread)
        return link_centre, spread, log_density + log_jacobian

    @np.errstate(all="ignore")
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """`count` independent draws of the centre and spread, by rejection sampling."""
        edges = np.linspace(*self.spread_bounds, 129)
        cell_width = edges[1] - edges[0]
        # Tempering makes the proposal cover the interpolation error between grid values.
        cell_log_mass = self.interpolate_modes(edges[:-1] + cell_width / 2).log_density
        cell_probabilities = special.softmax(0.8 * cell_log_mass)
        proposals, log_ratios, accepted = np.empty((2, 0)), np.empty(0), np.empty(0, int)
        while len(accepted) < count:
            if len(log_ratios) > 100 * (count + 1000):  # a narrow second mode: resample instead
                accepted = rng.choice(len(log_ratios), count, p=special.softmax(log_ratios))
                break
            size = min(max(2 * (count - len(accepted)), len(log_ratios), 300), 5000)
            cells = rng.choice(len(cell_probabilities), size, p=cell_probabilities)
            # A uniform component covers densities with a narrow mode and wide tails.
            is_uniform = rng.random(size) < 0.1
            uniform_z = rng.uniform(-_MAX_PROPOSAL_Z, _MAX_PROPOSAL_Z, size)
            z = np.where(is_uniform, uniform_z, rng.standard_t(2, size))
            link_spread = edges[cells] + cell_width * rng.random(size)
            link_centre, spread, log_density = self.evaluate_nodes(link_spread, z)
            uniform_density = 0.05 / _MAX_PROPOSAL_Z * (np.abs(z) < _MAX_PROPOSAL_Z)
            z_density = 0.9 * (2 + z**2) ** -1.5 + uniform_density
            log_ratio = log_density - np.log(cell_probabilities[cells] * z_density)
            proposals = np.hstack([proposals, [link_centre, spread]])
            log_ratios = np.append(log_ratios, np.fmax(log_ratio, -np.inf))  # NaN on overflow
            # Empirical supremum rejection sampling (Caffo, Booth and Davison, 2002).
            thresholds = -rng.exponential(size=len(log_ratios))
            accepted = np.flatnonzero(log_ratios - log_ratios.max() > thresholds)
        link_centre, spread = proposals[:, accepted[:count]]
        return self.hyperposterior.link.apply_inverse_link(link_centre), spread


def _interpolate_bound(grid: Floats, log_mass: Floats, inside: int, outside: int) -> float:
    """A conservative estimate of where the mass turns negligible between two grid indices."""
    log_deficits: Values = np.log1p(-log_mass[[inside, outside]])
    return float(np.interp(np.log1p(NEGLIGIBLE_LOG_MASS), log_deficits, grid[[inside, outside]]))
