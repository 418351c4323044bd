"""The form of a model that NUTS samples. It has the posterior of `Model.to_pymc`."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pymc as pm

from checks.arrays import Floats
from checks.sbc.graphs import get_shared_name, share_observations
from pymc_models.models.base import Draws, Model


@dataclass(frozen=True, eq=False)
class Parameterization:
    """The generative model itself. Subclasses integrate variables out, or transform them."""

    model: Model

    max_group_count: ClassVar[int] = 25_000

    @cached_property
    def variable_names(self) -> list[str]:
        """The variables to record."""
        model = self.model.to_pymc()
        return [variable.name for variable in model.free_RVs + model.deterministics]

    def build(self) -> pm.Model:
        """The PyMC model to sample, with the outcomes as constants."""
        return self.model.to_pymc()

    def build_with_shared_inputs(self) -> tuple[pm.Model, Collection[str]]:
        """A model in which `compute_inputs` can be swapped, and the names of those it uses."""
        return share_observations(self.model.to_pymc()), self.compute_inputs().keys()

    def compute_inputs(self) -> Draws:
        """The values of the shared variables, for this model's outcomes."""
        return {get_shared_name(name): values for name, values in self.model.observations.items()}

    def choose_thinning(self, chain_count: int, draw_count: int) -> int:
        """The step between the draws that are kept."""
        return 1

    def sample_group_values(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Draw the variables that were integrated out, given the sampler's `draws`."""
        return {}

    def summarize_pooling(
        self, draws: Draws, rng: np.random.Generator
    ) -> tuple[Floats, Floats] | None:
        """Each group's data weight and draws of a new group, if they depend on `draws`."""
        return None
