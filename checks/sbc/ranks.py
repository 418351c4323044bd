"""Fractional ranks of true values among posterior draws, and thinning of those draws."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats, stack_elements
from checks.sampling.mixing import compute_chain_diagnostics

MAX_DRAW_COUNT = 100  # more draws add little power, and every derived quantity costs per draw
MIN_ESS = 40
MAX_R_HAT = 1.1  # looser than for a reported fit, because these chains are short


def compute_fractional_rank(truth: ArrayLike, draws: ArrayLike, rng: np.random.Generator) -> Floats:
    """The randomised rank of `truth` among independent `draws` (first axis), scaled to (0, 1).

    Ties are broken at random and uniform jitter is added, so that the result is exactly uniform
    under a correct posterior for any number of draws.
    """
    truth, draws = np.asarray(truth, dtype=float), np.asarray(draws, dtype=float)
    if np.isnan(truth).any() or np.isnan(draws).any():  # NaN ranks lowest
        truth, draws = (np.where(np.isnan(values), -np.inf, values) for values in (truth, draws))
    tie_tolerance = np.where(np.isfinite(truth), 1e-13 * np.abs(truth), 0)
    below = (draws < truth - tie_tolerance).sum(axis=0)
    above = (draws > truth + tie_tolerance).sum(axis=0)
    rank_count = len(draws) + 1
    return np.asarray((below + rng.random(truth.shape) * (rank_count - below - above)) / rank_count)


class ThinnedDraws(NamedTuple):
    """Approximately independent draws, shape (draw, ...)."""

    draws: dict[str, Floats]
    converged: bool
    """Whether every element meets `MIN_ESS` and `MAX_R_HAT`."""


def thin_chains(chains: Mapping[str, Floats]) -> ThinnedDraws:
    """Thin (chain, draw, ...) arrays to the minimum effective sample size over all elements."""
    chain_count, length = next(iter(chains.values())).shape[:2]
    r_hat, bulk, tail = compute_chain_diagnostics(stack_elements(chains, (chain_count, length)))
    # A constant element has NaN diagnostics. If all do, the chain is stuck.
    min_ess = np.fmin.reduce(np.fmin(bulk, tail))
    draw_count = MAX_DRAW_COUNT if np.isnan(min_ess) else min(min_ess, MAX_DRAW_COUNT)
    stride = math.ceil(chain_count * length / draw_count)
    return ThinnedDraws(
        {
            name: draws.reshape(chain_count * length, *draws.shape[2:])[::stride]
            for name, draws in chains.items()
        },
        converged=bool(min_ess >= MIN_ESS and np.fmax.reduce(r_hat) <= MAX_R_HAT),
    )
