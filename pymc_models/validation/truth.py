"""True values. They have a type of their own, so that no fit can be given them by mistake."""

from dataclasses import dataclass

import numpy as np

from checks.arrays import Floats
from pymc_models.distributions.links import Link
from pymc_models.inference.posterior import Posterior
from pymc_models.models.base import Draws, Model
from pymc_models.priors.types import Prior
from pymc_models.validation.populations import TruePopulation

type TruthSource = Model | TruePopulation

UNUSUAL_GROUPS = "unusual_groups"
"""The indices of a `TruePopulation`'s unusual groups, and in an SBC report their ranks."""


def get_true_prior(source: TruthSource) -> Prior | TruePopulation:
    return source.prior if isinstance(source, Model) else source


def simulate_from_source(
    model: Model, source: TruthSource, rng: np.random.Generator
) -> tuple[Model, Draws]:
    """`model` with simulated outcomes, and the true parameters, which come from `source`."""
    if isinstance(source, Model):
        parameters = source.sample_prior(rng)
        return model.simulate_data(parameters, rng), parameters
    values, shifted_indices = source.draw_values(model.data.totals, rng)
    simulated, quantities = model.simulate_groups(values, rng)
    unusual = source.select_unusual_groups(shifted_indices, simulated.totals)
    return simulated, {model.quantity: quantities, UNUSUAL_GROUPS: unusual}


@dataclass(frozen=True, eq=False)
class Truth:
    """Every group's true value in one simulation."""

    values: Floats

    def error(self, estimates: Floats) -> float:
        """The root mean squared error of `estimates`."""
        return float(np.sqrt(np.mean((estimates - self.values) ** 2)))

    def compute_spread(self, link: Link) -> float:
        """The sd of the values on the link scale, which is that of a pooled prior's spread."""
        points = link.apply_link(self.values)
        return float(np.std(np.nan_to_num(points, posinf=37, neginf=-745)))  # the range of doubles

    def compute_pit(self, posterior: Posterior, rng: np.random.Generator) -> Floats:
        """Each group's posterior probability below its true value.

        A rate that was rounded to 0 or 1 stands for all that round so, and takes a uniform
        position among them.
        """
        values = self.values
        if not ((np.abs(values) < 1e-300) | (np.abs(1 - values) < 1e-12)).any():
            return posterior.cdf(values)
        lower, upper = (posterior.cdf(np.nextafter(values, side)) for side in (-np.inf, np.inf))
        return lower + rng.random(len(values)) * (upper - lower)
