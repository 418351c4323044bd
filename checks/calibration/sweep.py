"""Fit a calibration to simulations with known true values."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Bools, Floats
from checks.calibration.knots import fit_knots, interpolate_knots
from checks.calibration.remap import Calibration, Coverage, Stratum
from checks.errors import InputError
from checks.sbc.uniformity_tests import DEFAULT_LEVEL, NOMINAL_LEVELS, fold_ranks

MIN_WORLD_COUNT = 20
FOLD_COUNT = 5
SPREAD_STRATUM_COUNT = 4
MAX_STRATUM_COUNT = 8
MIN_STRATUM_SIZE = 4000  # positions, for a standard error of coverage of 0.005


class World(NamedTuple):
    """One simulated data set, after fitting."""

    positions: ArrayLike
    """The posterior CDF of each unit at its true value."""
    design: Mapping[str, float]
    """Measures of the size of the data, as in `Setting`."""
    spread: float
    """The dispersion of the true values."""
    sizes: ArrayLike = 0.0
    """The sample size of each unit. If given, each stratum of size gets its own remap."""


def calibrate(worlds: Iterable[World], *, model: str, population: str) -> Calibration:
    """Fit the remap that makes the positions uniform, weighting each world equally.

    Args:
        worlds: The fitted simulations.
        model: The name of the method, which a result must match to use the calibration.
        population: How the worlds were drawn, as a phrase that follows 'worlds'.
    """
    worlds = list(worlds)
    _validate_worlds(worlds)
    positions = np.concatenate([np.ravel(world.positions) for world in worlds], dtype=float)
    unit_counts = np.array([np.size(world.positions) for world in worlds])
    world_index = np.repeat(np.arange(len(worlds)), unit_counts)
    weights = 1 / unit_counts[world_index]
    sizes = np.concatenate(
        [np.broadcast_to(np.ravel(world.sizes), np.size(world.positions)) for world in worlds]
    )
    strata = _stratify(sizes, min(max(len(positions) // MIN_STRATUM_SIZE, 1), MAX_STRATUM_COUNT))

    # Cross-validate: each world is remapped by knots fitted without it.
    folds = (np.random.default_rng(0).permutation(len(worlds)) % FOLD_COUNT)[world_index]
    remapped = np.empty_like(positions)
    for stratum, fold in itertools.product(strata, range(FOLD_COUNT)):
        test, train = stratum & (folds == fold), stratum & (folds != fold)
        knots = fit_knots(positions[train], weights[train])
        remapped[test] = interpolate_knots(knots, positions[test])

    def compute_coverage(mask: Bools, level: float, spread: tuple[float, float] | None) -> Coverage:
        before, after = (
            np.bincount(world_index, weights * (fold_ranks(ranks) < level))[mask]
            for ranks in (positions, remapped)
        )
        error = float(after.std() / np.sqrt(max(len(after) - 1, 1)))
        return Coverage(spread, len(after), level, float(before.mean()), float(after.mean()), error)

    spreads = np.array([world.spread for world in worlds], dtype=float)
    all_worlds = np.ones(len(worlds), dtype=bool)
    coverage = [compute_coverage(all_worlds, level, None) for level in NOMINAL_LEVELS]
    for mask in _stratify(spreads, SPREAD_STRATUM_COUNT) if np.ptp(spreads) else ():
        spread_range = (float(spreads[mask].min()), float(spreads[mask].max()))
        coverage.append(compute_coverage(mask, DEFAULT_LEVEL, spread_range))
    measures = {name: [float(world.design[name]) for world in worlds] for name in worlds[0].design}
    by_size = [
        Stratum(float(sizes[mask].max()), fit_knots(positions[mask], weights[mask]))
        for mask in strata
    ]
    return Calibration(
        model=model,
        designs={name: (min(values), max(values)) for name, values in measures.items()},
        population=population,
        worlds=len(worlds),
        knots=fit_knots(positions, weights),
        coverage=tuple(coverage),
        by_size=tuple(by_size) if len(by_size) > 1 else (),
    )


def _validate_worlds(worlds: list[World]) -> None:
    if len(worlds) < MIN_WORLD_COUNT:
        raise InputError(
            f"A calibration needs {MIN_WORLD_COUNT} or more worlds, not {len(worlds)}."
        )
    for index, world in enumerate(worlds):
        positions = np.asarray(world.positions, dtype=float)
        in_range = positions.size and ((positions >= 0) & (positions <= 1)).all()
        if not (in_range and np.isfinite(world.spread)):
            raise InputError(f"worlds[{index}] needs positions from 0 to 1, and a finite spread.")
        if np.size(world.sizes) not in (1, positions.size):
            raise InputError(
                f"worlds[{index}].sizes has {np.size(world.sizes)} values. Pass one size for each "
                f"of the {positions.size} positions, or one for all."
            )
        if world.design.keys() != worlds[0].design.keys():
            raise InputError(
                f"worlds[{index}].design must have the keys of worlds[0].design, "
                f"{list(worlds[0].design)}, not {list(world.design)}."
            )


def _stratify(values: Floats, max_count: int) -> list[Bools]:
    """Masks of up to `max_count` strata of about equal size, in increasing order of `values`."""
    edges = np.quantile(values, np.arange(1, max_count) / max_count, method="inverted_cdf")
    strata = np.searchsorted(edges, values)
    return [strata == index for index in np.unique(strata)]
