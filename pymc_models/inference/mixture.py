"""Mixtures of conjugate distributions: a group's posterior when its population is uncertain."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate
from pymc_models.distributions.links import Linear, Values

# Halley's method converges cubically, so a step below this many sds leaves an error near 1e-6 sd.
_STEP_TOLERANCE = 0.04
_MAX_ITERATIONS = 200
_BIN_COUNT = 4096
_MAX_BINNED_SD = 0.5  # on a log or log-odds link, wider components are too skewed to merge as far


@dataclass(frozen=True, eq=False)
class Mixture:
    """One mixture for each column of `components`, shape (component_count, column_count)."""

    weights: Floats
    components: Conjugate

    def take(self, columns: Ints) -> "Mixture":
        return Mixture(self.weights, self.components.take(np.s_[:, columns]))

    def average(self, values: Floats) -> Floats:
        """The weighted mean of `values` over the component axis."""
        return self.weights @ values

    @property
    def mean(self) -> Floats:
        return self.average(self.components.mean)

    @property
    def mean_component_sd(self) -> Floats:
        return self.average(self.components.sd)

    def cdf(self, value: Values) -> Floats:
        cdf = self.components.approximate_cdf if len(self.weights) > 1 else self.components.cdf
        return np.clip(self.average(cdf(value)), 0, 1)

    def quantiles(self, levels: Floats) -> Floats:
        """Quantiles at `levels`, shape (level_count, 1) or (level_count, column_count)."""
        if len(self.weights) == 1:
            return np.asarray(self.components.ppf(levels))
        with np.errstate(all="ignore"):
            return self._solve_quantiles(special.ndtri(levels))

    def compute_hdi(self, prob: float) -> Floats:
        """The shortest intervals of mass `prob`, shape (2, column_count).

        Either both bounds have the same density, or one is a bound of the support.
        """
        from scipy.optimize.elementwise import bracket_root, find_root

        def compute_bounds(tail_logit: Floats, mixture: Mixture) -> Floats:
            lower_tail = (1 - prob) * special.expit(tail_logit)
            return mixture.quantiles(np.stack([lower_tail, lower_tail + prob]))

        def compare_densities(tail_logit: Floats, columns: Ints) -> Floats:
            mixture = self.take(columns.astype(int))
            lower, upper = (
                mixture.average(np.exp(mixture.components.logpdf(bound)))
                for bound in compute_bounds(tail_logit, mixture)
            )
            return np.nan_to_num(np.tanh(np.log(lower / upper) / 4))

        columns = np.arange(self.components.dimensions[1])
        with np.errstate(all="ignore"):
            bracket = bracket_root(
                compare_densities, -0.75, 0.75, xmin=-24, xmax=24, factor=1.3, args=(columns,),
                maxiter=5,
            ).bracket  # fmt: skip
            root = find_root(
                compare_densities, bracket, args=(columns,), tolerances={"xatol": 1e-6}
            )
            two_sided = compute_bounds(np.nan_to_num(root.x), self)
            one_sided = self.quantiles(np.array([[prob], [1 - prob]]))
        minimum, maximum = (np.full(len(columns), bound) for bound in self.components.support)
        candidates = np.array([[minimum, one_sided[0]], [one_sided[1], maximum], two_sided])
        shortest = np.argmin(candidates[:, 1] - candidates[:, 0], axis=0)
        return np.asarray(candidates[shortest, :, columns].T)

    def _approximate_quantiles(self, z: Values) -> tuple[Floats, Floats]:
        """Cornish-Fisher link-scale quantiles at normal scores `z`, and the link-scale sd."""
        means, variances, third_cumulants = self.components.compute_link_cumulants()
        mean = self.average(means)
        offsets = means - mean
        squares = offsets * offsets
        variance = self.average(variances + squares)
        third_cumulant = self.average(third_cumulants + offsets * (3 * variances + squares))
        sd = np.sqrt(variance)
        skewness = np.clip(third_cumulant / (variance * sd), -1.5, 1.5)
        return mean + sd * (z + skewness * (z * z - 1) / 6), sd

    def _solve_quantiles(self, z: Floats) -> Floats:
        """Bracketed Halley iteration on the normal score, which is nearly linear in the link."""
        link, support = self.components.link, self.components.support
        start, sd = self._approximate_quantiles(z)
        column = np.broadcast_to(np.arange(len(sd)), start.shape).ravel()
        point, target, radius = start.ravel(), np.broadcast_to(z, start.shape).ravel(), sd[column]
        # Small shape parameters put quantiles closer to the support's bounds than a float resolves.
        limits = link.apply_link(np.nextafter(support, support[::-1]))
        low, high = np.full((2, point.size), limits[:, None])
        point = np.clip(point, low, high)
        quantiles, pending = np.empty(point.size), np.arange(point.size)
        for _ in range(_MAX_ITERATIONS):
            mixture = self.take(column[pending])
            score = special.ndtri(mixture.cdf(link.apply_inverse_link(point)))
            log_densities, slopes = mixture.components.compute_link_density(point)
            densities = np.exp(log_densities)
            density = mixture.average(densities)
            derivative = density * np.sqrt(2 * np.pi) * np.exp(score * score / 2)
            curvature = mixture.average(densities * slopes) / density + score * derivative
            newton_step = (target - score) / derivative
            step = newton_step / (1 + np.clip(newton_step * curvature / 2, -0.5, 1))

            is_below = score < target
            low, high = np.where(is_below, point, low), np.where(is_below, high, point)
            accepted = (low <= point + step) & (point + step <= high) & (np.abs(step) < 3 * radius)
            expanded = point + np.where(is_below, radius, -radius)
            fallback = np.where((low < expanded) & (expanded < high), expanded, low / 2 + high / 2)
            point = np.where(accepted, point + step, fallback)
            quantiles[pending] = link.apply_inverse_link(point)

            rms_slope = np.sqrt(mixture.average(densities * slopes * slopes) / density)
            scaled_step = np.abs(step) * np.maximum(derivative, rms_slope)
            converged = accepted & (scaled_step < _STEP_TOLERANCE)
            next_value = np.nextafter(link.apply_inverse_link(low), np.inf)
            bracket_is_empty = next_value >= link.apply_inverse_link(high)
            if not (active := ~(converged | bracket_is_empty)).any():
                break
            pending, point, target, low, high, radius = (
                values[active] for values in (pending, point, target, low, high, 2 * radius)
            )
        return quantiles.reshape(start.shape)


@dataclass(frozen=True, eq=False)
class ColumnMixture(Mixture):
    """Mixtures whose `weights` differ by column, shape (component_count, column_count)."""

    def take(self, columns: Ints) -> "ColumnMixture":
        return ColumnMixture(self.weights[:, columns], self.components.take(np.s_[:, columns]))

    def average(self, values: Floats) -> Floats:
        return np.asarray((self.weights * values).sum(axis=-2))

    def _approximate_quantiles(self, z: Values) -> tuple[Floats, Floats]:
        # A wide component of little weight would dominate the link-scale cumulants.
        mean, components = self.mean, self.components
        variance = self.average(components.sd**2 + (components.mean - mean) ** 2)
        matched = components.match_moments(mean[None], variance[None])
        return Mixture(np.ones(1), matched)._approximate_quantiles(z)


def merge_components(
    weights: Floats, components: Conjugate, log_sds: Floats, bin_widths: tuple[float, float]
) -> ColumnMixture:
    """Reduce mixtures of shape (node_count, scale_count, column_count) by moment matching.

    Components of one scale and column merge if, on the link scale, they share a bin of their means
    (in sds) and of `log_sds`, which must not vary with the mean. `bin_widths` are those two widths.
    """
    means, sds = components.mean, np.broadcast_to(components.sd, weights.shape)
    totals = weights.sum(axis=0) + 1e-300
    anchors = (weights * means).sum(axis=0) / totals
    offsets = means - anchors
    # Bins are centred on the weighted mean, so that a tight cluster is not split, and are wider
    # for a scale of little weight.
    factors = np.maximum(totals, 1e-3) ** 0.25
    link, link_sds = components.link, np.exp(log_sds)
    if not isinstance(link, Linear):
        link_sds = np.minimum(link_sds, _MAX_BINNED_SD)
    link_offsets = np.nan_to_num(link.apply_link(means) - link.apply_link(anchors))
    mean_bins = link_offsets / link_sds * (factors / bin_widths[0])
    sd_bins = (log_sds - (weights * log_sds).sum(axis=0) / totals) * (factors**2 / bin_widths[1])

    node_count, scale_count, column_count = weights.shape
    kept = weights > bin_widths[1] ** 4 * 200 / node_count
    keys = np.arange(column_count) * scale_count + np.arange(scale_count)[:, None]
    for bins in mean_bins, sd_bins:
        keys = keys * _BIN_COUNT + np.clip(bins + (_BIN_COUNT + 1) / 2, 0, _BIN_COUNT - 1).astype(
            int
        )
    keys, index = np.unique(keys[kept], return_inverse=True)
    weights, offsets = weights[kept], offsets[kept]
    weight = np.bincount(index, weights)
    offset = np.bincount(index, weights * offsets) / weight
    variance = np.bincount(index, weights * (sds[kept] ** 2 + (offsets - offset[index]) ** 2))
    column, scale = np.divmod(keys // _BIN_COUNT**2, scale_count)

    # Columns with fewer components repeat their first, with no weight.
    counts = np.bincount(column, minlength=column_count)
    rows = np.arange(counts.max())[:, None]
    layout = np.cumsum(counts) - counts + rows * (rows < counts)
    merged = components.match_moments(anchors[scale, column] + offset, variance / weight)
    weight = weight[layout] * (rows < counts)
    return ColumnMixture(weight / weight.sum(axis=0), merged.take(layout))
