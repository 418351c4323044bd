"""Test one variable's fractional ranks for uniformity, and classify any departure.

Each element has two ECDF tests: of its ranks, which detects bias, and of its folded ranks, which
detects a wrong width. The false-alarm rate is divided among the tests (Bonferroni), so it holds
under any dependence between quantities.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats
from checks.sbc.bands import EcdfBand, compute_ecdf_band, compute_ecdf_counts

type Miscalibration = Literal[
    "biased up", "biased down", "too narrow", "too wide", "misshapen", "mixed faults"
]

NOMINAL_LEVELS = (0.5, 0.8, 0.89, 0.95)
DEFAULT_LEVEL = 0.89
_MIN_SECONDARY_Z_SCORE = 3.0  # for a second kind of miscalibration to be reported
_BET_FRACTIONS = 1.9 * np.outer([-1, 1], 0.5 ** np.arange(6)).ravel()


def fold_ranks(ranks: Floats) -> Floats:
    """The level of the narrowest equal-tailed interval that contains each true value."""
    return np.abs(2 * ranks - 1)


@dataclass(frozen=True, eq=False)
class UniformityTest:
    """The outcome of the uniformity tests of one variable."""

    name: str
    elements: Sequence[str]
    ranks: Floats
    """Fractional ranks, shape (simulation, element)."""
    band: EcdfBand
    element_rejected: Bools
    """Whether either ECDF of each element violates `band`."""
    mean_rejected: bool
    """Whether the mean over elements of the ranks, or of the folded ranks, differs from 0.5."""

    @property
    def passed(self) -> bool:
        return not (self.mean_rejected or self.element_rejected.any())

    def compute_coverage(self, level: float, element: int | None = None) -> tuple[float, float]:
        """Empirical coverage of central intervals at `level`, and its standard error."""
        ranks = self.ranks if element is None else self.ranks[:, [element]]
        covered = (fold_ranks(ranks) < level).mean(axis=1)  # only simulations are independent
        return float(covered.mean()), float(covered.std(ddof=1) / np.sqrt(len(covered)))

    def classify(self, element: int | None = None) -> tuple[Miscalibration, ...]:
        """The kinds of miscalibration of one element or of the variable. Empty if it passed."""
        if element is not None:
            is_rejected = self.element_rejected[element]
            return _classify_ranks(self.ranks[:, [element]]) if is_rejected else ()
        if self.mean_rejected:
            return _classify_ranks(self.ranks)
        kinds = {self.classify(int(index)) for index in np.flatnonzero(self.element_rejected)}
        return ("mixed faults",) if len(kinds) > 1 else next(iter(kinds), ())


def run_uniformity_test(
    name: str, elements: Sequence[str], ranks: Floats, false_alarm: float
) -> UniformityTest:
    """Test `ranks`, shape (simulation, element), with a type I error of at most `false_alarm`."""
    simulation_count, element_count = ranks.shape
    statistics = (ranks, fold_ranks(ranks))
    mean_rejected = False
    if element_count > 1:  # the mean has most power against a small error common to all elements
        false_alarm /= 2
        mean_rejected = any(_is_mean_rejected(s.mean(axis=1), false_alarm / 2) for s in statistics)
    band = compute_ecdf_band(simulation_count, false_alarm / (2 * element_count))
    rejected = np.any([band.is_violated_by(compute_ecdf_counts(s)) for s in statistics], axis=0)
    return UniformityTest(name, elements, ranks, band, rejected, mean_rejected)


def _is_mean_rejected(values: Floats, false_alarm: float) -> bool:
    """Distribution-free test that independent `values` in [0, 1] have mean 0.5.

    The mixture of betting martingales is an e-value, so by Markov's inequality it reaches
    `1 / false_alarm` with probability at most `false_alarm`.
    """
    log_e_values = np.log1p(np.outer(_BET_FRACTIONS, values - 0.5)).sum(axis=1)
    return bool(np.logaddexp.reduce(log_e_values) >= np.log(len(_BET_FRACTIONS) / false_alarm))


def _classify_ranks(ranks: Floats) -> tuple[Miscalibration, ...]:
    """Classify `ranks` whose uniformity was rejected."""
    scores = special.ndtri(ranks.clip(1e-4, 1 - 1e-4))
    bias = _compute_z_score(0.5 - ranks)  # a posterior that is too high gives low ranks
    undercoverage = _compute_z_score(fold_ranks(ranks) - 0.5)
    # Bias alone lowers coverage too, so the scores must also be overdispersed about their mean.
    overdispersion = _compute_z_score((scores - scores.mean()) ** 2 - 1)
    z_scores: dict[Miscalibration, float] = {
        "biased up": bias,
        "biased down": -bias,
        "too narrow": min(undercoverage, overdispersion),
        "too wide": -undercoverage,
    }
    threshold = min(_MIN_SECONDARY_Z_SCORE, max(*z_scores.values(), 2.0))
    return tuple(kind for kind, z in z_scores.items() if z >= threshold) or ("misshapen",)


def _compute_z_score(values: Floats) -> float:
    """The mean of `values`, shape (simulation, element), divided by its standard error."""
    means = values.mean(axis=1)
    return float(means.mean() * np.sqrt(len(values)) / max(means.std(), 1e-9))
