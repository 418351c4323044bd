"""The effect of a treatment in a two-arm study, on each scale that a meta-analysis may use.

A study's two risks are determined by its effect and a baseline: half the log of the product of the
two odds. Every pair of those is valid on every scale (Richardson, Robins and Wang, 2017).
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import numpy as np
from scipy import special

from checks.arrays import Floats
from pymc_models.distributions import Cauchy, HalfCauchy, HalfNormal, Normal
from pymc_models.distributions.links import NUMPY, Linear, Link, Log, Logit, MathBackend, Values
from pymc_models.families.base import Defaults
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates

type EffectScale = Literal["log-odds-ratio", "log-risk-ratio", "difference"]

_MAX_DIFFERENCE = 1 - 1e-9


class Contrasts(Estimates):
    """Each study's observed effect and its standard error. They serve checks and plots only."""

    scale_name: ClassVar[str]
    risk_link: ClassVar[Link]
    """The effect is the difference of the two risks on this scale."""
    reference_value = 0.0

    @classmethod
    def from_counts(cls, counts: Rates) -> Self:
        """`counts` has the control and the treatment on its second-to-last axis."""
        link, trials = cls.risk_link, np.maximum(counts.trials, 1)
        # An arm with all or none has no finite observed value, so it takes a posterior mean.
        smoothed = (counts.successes + 0.5) / (trials + 1)
        is_interior = (counts.successes > 0) & (counts.failures > 0) | isinstance(link, Linear)
        points = link.apply_link(np.where(is_interior, counts.successes / trials, smoothed))
        slope = np.exp(link.compute_log_jacobian(link.apply_link(smoothed)))
        variances = smoothed * (1 - smoothed) / trials / slope**2
        variances = np.where(counts.trials > 0, variances, np.inf)
        return cls(points[..., 1, :] - points[..., 0, :], np.sqrt(variances.sum(axis=-2)))

    @staticmethod
    @abstractmethod
    def compute_risks(
        effect: Values, baseline: Values, xp: MathBackend = NUMPY
    ) -> tuple[Values, Values]:
        """The risk under the control and under the treatment."""

    def describe(self, group: int) -> str:
        return f"an observed {self.scale_name} of {self.estimate[group]:.3g}"

    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        if plausible:
            return super().defaults(plausible)._replace(flat=self.defaults(None).flat)
        return Defaults(Normal(0.0, 10.0), Cauchy(0.0, 2.5), HalfNormal(1.0))


class LogOddsRatios(Contrasts):
    scale_name, risk_link = "log odds ratio", Logit()

    @staticmethod
    def compute_risks(
        effect: Values, baseline: Values, xp: MathBackend = NUMPY
    ) -> tuple[Values, Values]:
        return xp.sigmoid(baseline - effect / 2), xp.sigmoid(baseline + effect / 2)


class LogRiskRatios(Contrasts):
    scale_name, risk_link = "log risk ratio", Log()

    @staticmethod
    def compute_risks(
        effect: Values, baseline: Values, xp: MathBackend = NUMPY
    ) -> tuple[Values, Values]:
        ratio = np.exp(-abs(effect))  # of the lower risk to the higher
        root = np.sqrt((1 - ratio) ** 2 + 4 * ratio * np.exp(-2 * baseline))
        higher = xp.minimum(2 / (1 + ratio + root), 1.0)
        lower = higher * ratio
        return xp.where(effect > 0, lower, higher), xp.where(effect > 0, higher, lower)


class RiskDifferences(Contrasts):
    scale_name, risk_link = "risk difference", Linear()

    @staticmethod
    def compute_risks(
        effect: Values, baseline: Values, xp: MathBackend = NUMPY
    ) -> tuple[Values, Values]:
        size, product = xp.minimum(abs(effect), _MAX_DIFFERENCE), np.exp(2 * baseline)
        shift = size * (1 - product)
        denominator = shift + 2 * product + np.sqrt(shift**2 + 4 * product)
        lower = 2 * product * (1 - size) / denominator
        higher = xp.minimum(lower + size, 1.0)
        return xp.where(effect > 0, lower, higher), xp.where(effect > 0, higher, lower)

    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        if plausible:
            return super().defaults(plausible)
        # Differences between rare risks are tiny, so the spread's prior is dense near zero.
        return Defaults(Normal(0.0, 0.5), Normal(0.0, 0.3), HalfCauchy(0.02))


EFFECT_SCALES: Mapping[str, type[Contrasts]] = {
    "log-odds-ratio": LogOddsRatios,
    "log-risk-ratio": LogRiskRatios,
    "difference": RiskDifferences,
}


def compute_binomial_kernel(counts: Rates, risks: tuple[Floats, Floats]) -> Floats:
    """Each study's log likelihood, less the binomial coefficients. Studies are on the last axis."""
    arms = zip(counts.successes, counts.failures, risks, strict=True)
    return np.asarray(sum(special.xlogy(y, p) + special.xlog1py(f, -p) for y, f, p in arms))
