"""Fit the causal forest to encoded covariates, and check the convergence of its chains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from checks.arrays import Floats, Ints
from checks.display.formatting import escape_text, format_count
from checks.display.result import Column, Finding, Result
from checks.errors import InputError
from checks.sampling.convergence import SamplerFailed
from checks.sampling.mixing import compute_chain_diagnostics
from pymc_models.segmenting.covariates import CovariateEncoder
from pymc_models.segmenting.visitors import VisitorTable

if TYPE_CHECKING:
    from pymc_models.segmenting.forest_sampler import ForestDraws

MIN_ARM_SIZE, MIN_EVENT_COUNT = 20, 5
MAX_EFFECT_COUNT = 5_000_000  # visitor_count * treatment_count
MAX_MATRIX_SIZE = 100_000_000  # visitor_count * treatment_count * feature_count
# Trees are not identified and mix slowly, so these limits are looser than the 1.01 used for NUTS.
MAX_R_HAT, MAX_VISITOR_R_HAT = 1.1, 1.3
_DIAGNOSTIC_SAMPLE_SIZE, _IMPORTANCE_SAMPLE_SIZE = 1000, 300


@dataclass(frozen=True, repr=False, eq=False)
class ForestConvergence(Result):
    """R-hat of each treatment's average effect, and the median R-hat of visitors' effects."""

    title: ClassVar[str] = "Forest diagnostics"
    rows_key: ClassVar[str] = "diagnostics"

    treatments: Sequence[str]
    r_hat: Floats
    ess: Floats
    visitor_r_hat: Floats
    chain_mean_range: Floats
    """Range of the chains' average effects, in standard errors of a difference in means."""

    @property
    def is_mixed(self) -> bool:
        return bool(((self.r_hat <= MAX_R_HAT) & (self.visitor_r_hat <= MAX_VISITOR_R_HAT)).all())

    @property
    def passed(self) -> bool:
        # With little noise, R-hat is high even when the chains differ by a negligible amount.
        return bool(((self.r_hat <= MAX_R_HAT) | (self.chain_mean_range < 1)).all())

    @property
    def text(self) -> str:
        statistics = (
            f"R-hat is {self.r_hat.max():.2f} for the average effect (limit {MAX_R_HAT}) and "
            f"{self.visitor_r_hat.max():.2f} for the median visitor's (limit {MAX_VISITOR_R_HAT})"
        )
        if self.is_mixed:
            return f"The forest's chains agree: {statistics}."
        if self.passed:
            return (
                f"The forest's chains differ in detail, even when run longer: {statistics}. "
                "The intervals span all the chains; read single visitors' effects as rough."
            )
        return (
            f"The forest did not converge, even when run longer: {statistics}. "
            "Use fewer covariates, cap extreme outcomes, or name the segments yourself."
        )

    def columns(self) -> Mapping[str, Column]:
        return {
            "arm": self.treatments,
            "r_hat": self.r_hat,
            "ess": self.ess,
            "visitor_r_hat": self.visitor_r_hat,
        }

    def findings(self) -> list[Finding]:
        if not self.passed:
            return [Finding("Convergence", "fail", self.text)]
        return [Finding("Convergence", "pass" if self.is_mixed else "warn", self.text)]


@dataclass(frozen=True, eq=False)
class ForestFit:
    """A sampled forest with its training data."""

    visitors: VisitorTable
    encoders: Sequence[CovariateEncoder]
    codes: Ints
    draws: "ForestDraws"
    convergence: ForestConvergence

    @cached_property
    def importance(self) -> Floats:
        """Permutation importance of each covariate for the effects, normalized to sum to 1.

        Split counts would mislead, since many splits leave the effects unchanged.
        """
        sample = np.random.default_rng(0).permutation(len(self.visitors))[:_IMPORTANCE_SAMPLE_SIZE]
        codes = self.codes[:, sample]
        effects, changes = self.predict_draws(codes).mean(axis=2), np.zeros(len(codes))
        for i, row in enumerate(codes):
            permuted = codes.copy()
            permuted[i] = np.roll(row, 1)
            changes[i] = ((self.predict_draws(permuted).mean(axis=2) - effects) ** 2).sum()
        return np.asarray(changes / (changes.sum() or 1))

    def predict_batches(self, codes: Ints) -> Iterator[Floats]:
        """`predict_draws` in batches of rows, which bounds the memory used."""
        return self.draws.predict_batches(np.hstack(_build_features(self.encoders, codes)))

    def predict_draws(self, codes: Ints) -> Floats:
        """Draws of the effects, shape (row_count, treatment_count, draw_count)."""
        return np.concatenate(list(self.predict_batches(codes)))


def fit_forest(
    visitors: VisitorTable,
    encoders: Sequence[CovariateEncoder],
    codes: Ints,
    rng: np.random.Generator,
    progress: bool = False,
) -> ForestFit:
    """Sample the forest, retrying once with chains three times as long, or raise SamplerFailed."""
    widths = np.array([block.shape[1] for block in _build_features(encoders, codes[:, :1])])
    _validate_size(visitors, int(widths.sum()))
    from pymc_models.segmenting.forest_sampler import CHAIN_COUNT, DRAW_COUNT, sample_forest

    features = np.hstack(_build_features(encoders, codes))
    split_probabilities = np.repeat(1 / widths / len(widths), widths)  # uniform over covariates
    monitored = features[rng.permutation(len(visitors))[:_DIAGNOSTIC_SAMPLE_SIZE]]
    for thinning in (1, 3):
        draws = sample_forest(features, split_probabilities, visitors, rng, thinning, progress)
        effects = np.concatenate(list(draws.predict_batches(monitored)))
        by_chain = effects.reshape(*effects.shape[:2], CHAIN_COUNT, DRAW_COUNT)
        convergence = diagnose_chains(by_chain, visitors)
        if convergence.is_mixed:
            break
    if not convergence.passed:
        raise SamplerFailed(convergence)
    return ForestFit(visitors, encoders, codes, draws, convergence)


def diagnose_chains(effects: Floats, visitors: VisitorTable) -> ForestConvergence:
    """Diagnose `effects` of shape (row_count, treatment_count, chain_count, draw_count)."""
    average, sizes = effects.mean(axis=0), visitors.arm_sizes
    overall = compute_chain_diagnostics(average)
    per_visitor = compute_chain_diagnostics(effects[:100].reshape(-1, *effects.shape[2:]))
    se = visitors.outcome.std() * np.sqrt(1 / sizes[1:] + 1 / sizes[0])
    return ForestConvergence(
        treatments=visitors.arms[1:],
        r_hat=overall.r_hat,
        ess=overall.ess_bulk,
        visitor_r_hat=np.median(per_visitor.r_hat.reshape(-1, len(average)), axis=0),
        chain_mean_range=np.ptp(average.mean(axis=2), axis=1) / se,
    )


def _build_features(encoders: Sequence[CovariateEncoder], codes: Ints) -> list[Floats]:
    return [encoder.build_features(row) for encoder, row in zip(encoders, codes, strict=True)]


def _validate_size(visitors: VisitorTable, feature_count: int) -> None:
    sizes = visitors.arm_sizes
    if sizes.min() < MIN_ARM_SIZE or visitors.event_count < MIN_EVENT_COUNT:
        raise InputError(
            f"The forest needs {MIN_ARM_SIZE} visitors in each arm and {MIN_EVENT_COUNT} events, "
            f"but has {sizes.min():,} in '{escape_text(visitors.arms[sizes.argmin()])}' and "
            f"{format_count(visitors.event_count, 'event')}. Collect more data, or name the "
            "segments with 'by'."
        )
    effect_count = len(visitors) * (len(sizes) - 1)
    if effect_count > (limit := min(MAX_EFFECT_COUNT, MAX_MATRIX_SIZE // feature_count)):
        raise InputError(
            f"With these covariates the forest accepts up to {limit:,} effects (visitors times "
            f"treatments), not {effect_count:,}. Use a random sample of rows, or fewer covariates."
        )
