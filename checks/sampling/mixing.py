"""R-hat and effective sample size, vectorised over quantities.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Arrays are
(quantity, chain, draw). A quantity that is constant, or not finite, gets NaN.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from checks.arrays import Floats

MIN_CHAIN_LENGTH = 8  # each half of a chain needs two pairs of autocorrelations
_BLOCK_SIZE = 1 << 18  # values per block, to bound memory and fit the CPU cache


class ChainDiagnostics(NamedTuple):
    """Convergence diagnostics, each of shape (quantity,)."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats


def compute_chain_diagnostics(draws: Floats) -> ChainDiagnostics:
    """Rank-normalised split R-hat, and the bulk and 5% tail effective sample sizes."""
    diagnostics = np.full((3, len(draws)), np.nan)
    if draws.shape[-1] >= MIN_CHAIN_LENGTH:
        finite_indices = np.flatnonzero(np.isfinite(draws).all(axis=(1, 2)))
        block_length = max(_BLOCK_SIZE // (draws.shape[1] * draws.shape[2]), 1)
        for start in range(0, len(finite_indices), block_length):
            block = finite_indices[start : start + block_length]
            diagnostics[:, block] = _diagnose_split_chains(_split_chains(draws[block]))
    return ChainDiagnostics(*diagnostics)


def _diagnose_split_chains(split_chains: Floats) -> ChainDiagnostics:
    scores, sorted_draws = _rank_normalize(split_chains)
    last = sorted_draws.shape[1] - 1
    low, below, above, high = (
        sorted_draws[:, index, None, None]
        for index in (int(0.05 * last), last // 2, (last + 1) // 2, int(0.95 * last))
    )
    folded, _ = _rank_normalize(np.abs(split_chains - (below + above) / 2))
    series = np.concatenate([scores, split_chains <= low, split_chains <= high], dtype=np.float64)
    bulk, left, right = _compute_ess(series).reshape(3, -1)
    # A discrete quantity may have no tail on one side, or no spread once folded.
    return ChainDiagnostics(
        np.fmax(_compute_r_hat(scores), _compute_r_hat(folded)), bulk, np.fmin(left, right)
    )


def _split_chains(draws: Floats) -> Floats:
    """Split each chain in two, so that a trend within a chain raises R-hat."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _rank_normalize(draws: Floats) -> tuple[Floats, Floats]:
    """The normal scores of the ranks of `draws` (ties averaged), and the sorted draws."""
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    order = (flat.argsort(axis=1) + size * np.arange(len(flat))[:, None]).ravel()
    sorted_draws = flat.ravel()[order]
    is_new_value = np.ones(flat.size + 1, dtype=bool)
    np.not_equal(sorted_draws[1:], sorted_draws[:-1], out=is_new_value[1:-1])
    is_new_value[::size] = True
    edges = np.flatnonzero(is_new_value)
    tie_counts = np.diff(edges)
    scores = np.empty(flat.size)
    scores[order] = np.repeat(
        _compute_blom_scores(size)[2 * (edges[:-1] % size) + tie_counts - 1], tie_counts
    )
    return scores.reshape(draws.shape), sorted_draws.reshape(flat.shape)


@lru_cache(maxsize=8)
def _compute_blom_scores(size: int) -> Floats:
    """Blom's normal scores of the ranks 1, 1.5, 2, ..., `size`."""
    return special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _compute_r_hat(chains: Floats) -> Floats:
    length = chains.shape[-1]
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    between = chains.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(between / within + (length - 1) / length))


def _compute_ess(chains: Floats) -> Floats:
    """Effective sample size by Geyer's initial monotone sequence estimator."""
    quantity_count, chain_count, length = chains.shape
    means = chains.mean(axis=2)
    padded_length = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(chains - means[..., None], padded_length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, padded_length)[:, : length - 2 + length % 2] / length
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + means.var(axis=1, ddof=1)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    pairs[:, -1] = 0
    pairs = np.minimum.accumulate(np.maximum(pairs, 0), axis=1)
    next_even = correlation[np.arange(quantity_count), 2 * (pairs > 0).sum(axis=1)]
    autocorrelation_time = 2 * pairs.sum(axis=1) - 1 + np.maximum(next_even, 0)
    size = chain_count * length
    return np.where(
        total[:, 0] > 0, size / np.maximum(autocorrelation_time, 1 / np.log10(size)), np.nan
    )
