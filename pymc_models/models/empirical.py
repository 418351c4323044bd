"""Empirical Bayes: the population that maximises the marginal likelihood."""

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.distributions import Conjugate
from pymc_models.distributions.conditional_modes import find_conditional_modes
from pymc_models.families.base import Family

_GRID_SIZES = (48, 16, 16, 16, 16, 16, 16)


@np.errstate(all="ignore")
def estimate_population(data: Family) -> Conjugate:
    """The maximum-likelihood population, with its `worth` capped at the total size of `data`."""
    link, total = data.conjugate.link, data.aggregate_all()
    overall = link.apply_link(total.observed)
    if not np.isfinite(overall).all():
        raise InputError(
            f"Empirical Bayes has no population to estimate from {total.describe(0)} in all. "
            "Use the pooled prior."
        )

    def build_population(link_centre: Floats, log_worth: Floats) -> Conjugate:
        centre = link.apply_inverse_link(link_centre)
        return data.population(centre, data.compute_spread(centre, np.exp(log_worth)))

    # Each iteration refines the grid of log worths between the neighbours of its maximum.
    high = np.log(total.size[0])
    low, mode = high - np.log(1e12 * len(data)), overall[0]
    sd = np.sqrt(total.approximate_link_moments()[1][0])
    for size in _GRID_SIZES:
        grid = np.linspace(low, high, size)

        def compute_log_evidence(link_centres: Floats, grid: Floats = grid) -> Floats:
            evidence = data.log_evidence(build_population(link_centres[..., None], grid[:, None]))
            return np.where(np.isfinite(evidence), evidence, -np.inf)

        spacing = 1.0 if size == _GRID_SIZES[0] else 0.01
        modes = find_conditional_modes(
            compute_log_evidence, np.full(size, mode), np.full(size, sd), spacing
        )
        best = int(modes.log_density.argmax())
        mode, sd = modes.mode[best], modes.sd[best]
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, size - 1)]
    return build_population(mode, grid[best])
