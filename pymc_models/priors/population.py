"""The shape of a population beyond its centre and spread: heavy tails and a trend with size.

    level        ~ Categorical(level_probabilities)
    component[i] ~ Categorical(weights[level])
    slope        = 0, or Normal(0, 0.5) with probability `trend_probability`
    value[i]     ~ population(link⁻¹(link(centre) + slope * log(size[i] / reference_size)),
                              compute_spreads(spread)[component[i]])

Given these, a group's posterior is conjugate. Both extensions have prior mass on being absent.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from checks.arrays import Floats, Ints
from pymc_models.distributions import Distribution, Normal
from pymc_models.distributions.links import Linear, Link, Values

MIN_GROUP_COUNT = 5
"""With fewer groups, no majority defines an outlier or a trend, and the population has neither."""
TREND_PROBABILITY = 0.2
SLOPE_PRIOR = Normal(0.0, 0.5)
"""The change in the link-scale centre per unit of log size, given that there is a trend."""
_MIN_SPREAD_RATIO = 0.2
_MIN_LOG_RATIO = -700.0  # keeps exp() above zero


@dataclass(frozen=True)
class ScaleMixture:
    """A discrete prior on how many groups have a multiple of the population's spread.

    Arrays of log likelihoods have shape (..., component_count, group_count).
    """

    scales: tuple[float, ...]
    """Each component's multiple of the spread. The first, 1, is that of ordinary groups."""
    max_extra_spreads: tuple[float, ...]
    """What each component's excess spread saturates at, on a log or log-odds link."""
    outlier_weights: tuple[float, ...]
    """The distribution of an outlier over the other components."""
    outlier_shares: tuple[float, ...]
    """The expected share of outliers at each level."""
    level_probabilities: tuple[float, ...]
    min_spread: float = 0.0
    """Outliers are as wide as at this spread even if ordinary groups are identical."""

    def scale_to(self, spread_prior: Distribution) -> "ScaleMixture":
        """This mixture in the unit of `spread_prior`."""
        return replace(self, min_spread=_MIN_SPREAD_RATIO * float(spread_prior.ppf(0.5)))

    def merge_widest(self) -> "ScaleMixture":
        """This mixture with its widest component merged into the next.

        Only the exponential tails of Beta and Gamma populations need the widest. As the sd of a
        Normal effect on a log or log-odds link, it would overflow.
        """
        *weights, next_widest, widest = self.outlier_weights
        return replace(
            self,
            scales=self.scales[:-1],
            max_extra_spreads=self.max_extra_spreads[:-1],
            outlier_weights=(*weights, next_widest + widest),
        )

    @cached_property
    def weights(self) -> Floats:
        """Component probabilities at each level, shape (level_count, component_count)."""
        shares = np.array(self.outlier_shares)[:, None]
        return np.hstack([1 - shares, shares * self.outlier_weights])

    def compute_spreads(self, spread: Values, link: Link) -> Values:
        """Each component's spread, on a new last axis. `spread` is an array or a PyTensor variable.

        It is about `spread * scales`, but at least `min_spread * scales` for outliers, whose
        excess variance also saturates on a log or log-odds `link`.
        """
        variance = spread[..., None] ** 2
        excess = (variance + self.min_spread**2) * (np.square(self.scales) - 1)
        if not isinstance(link, Linear):
            excess = excess / (1 + excess / np.square(self.max_extra_spreads))
        return (variance + excess) ** 0.5

    def compute_log_marginals(self, log_likelihoods: Floats) -> Floats:
        """Each group's log likelihood at each level, shape (..., level_count, group_count)."""
        ratios, maximum = _normalize_likelihoods(log_likelihoods)
        return np.asarray(np.log(self.weights @ ratios) + maximum)

    def compute_responsibilities(self, log_likelihoods: Floats, level_weights: Floats) -> Floats:
        """Posterior component probabilities, averaged over `level_weights` (..., level_count)."""
        ratios, _ = _normalize_likelihoods(log_likelihoods)
        return np.asarray(
            ratios * (self.weights.T @ (level_weights[..., None] / (self.weights @ ratios)))
        )

    def draw_components(
        self, log_likelihoods: Floats, index: Ints, levels: Ints, rng: np.random.Generator
    ) -> Ints:
        """Posterior components for each of `levels`, given `log_likelihoods[index]`."""
        joint = _normalize_likelihoods(log_likelihoods)[0][index] * self.weights[levels, :, None]
        totals = joint.sum(axis=1)
        return select_components(joint, rng.random(totals.shape) * totals)

    def draw_levels(self, rng: np.random.Generator, count: int) -> Ints:
        return rng.choice(len(self.outlier_shares), count, p=self.level_probabilities)


def select_components(probabilities: Floats, uniforms: Floats) -> Ints:
    """Component indices, by inverting `probabilities` at `uniforms` (..., group_count)."""
    # Several times as fast as `cumsum` along a short inner axis.
    thresholds = accumulate(np.moveaxis(probabilities, -2, 0)[:-1])
    return sum((uniforms > each for each in thresholds), np.zeros(uniforms.shape, np.int64))


def _normalize_likelihoods(log_likelihoods: Floats) -> tuple[Floats, Floats]:
    """Likelihoods relative to each group's largest, and the log of that largest."""
    maximum = log_likelihoods.max(axis=-2, keepdims=True)
    return np.exp(np.maximum(log_likelihoods - maximum, _MIN_LOG_RATIO)), maximum


LIGHT_TAILS = ScaleMixture((1.0,), (np.inf,), (), (0.0,), (1.0,))
LEARNT_TAILS = ScaleMixture(
    scales=(1.0, 5.0, 25.0, 625.0),  # the last is for gross errors, such as a wrong unit
    max_extra_spreads=(np.inf, 4.0, 4.0, 16.0),
    outlier_weights=(0.55, 0.38, 0.07),
    outlier_shares=(0.0, 0.0001, 0.002, 0.02, 0.1),
    level_probabilities=(0.3, 0.05, 0.1, 0.3, 0.25),
)
