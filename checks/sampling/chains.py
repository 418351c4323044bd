"""The settings and the interface that the MCMC samplers share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from checks.arrays import NamedArrays


class SamplerSettings(NamedTuple):
    """The settings of one attempt."""

    target_accept: float
    tune: int
    draw_multiplier: int
    """The factor applied to the requested number of draws."""
    max_treedepth: int = 10


class Chain(NamedTuple):
    """One chain after warm-up. Every array has shape (draw, ...)."""

    values: NamedArrays
    """The model's unconstrained value variables, by name."""
    stats: NamedArrays
    """Sampler statistics, by their names in ArviZ."""


type ChainSampler = Callable[[NamedArrays, SamplerSettings, int, np.random.Generator], Chain]
"""Takes new values of shared variables by name, settings, the number of draws and a generator."""
