"""The pooled posterior by plain quadrature: SciPy's distributions on a dense, fixed grid."""

import numpy as np
from scipy import special, stats

from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events


class Oracle:
    def __init__(self, data, log_prior, link_centres, spreads):
        """`link_centres` and `spreads` are the evenly spaced axes of the grid."""
        link_centre, spread = (axis.reshape(-1, 1) for axis in np.meshgrid(link_centres, spreads))
        y, n = data.outcome, data.design
        if isinstance(data, Rates):
            mu = special.expit(link_centre)
            kappa = 1 / (spread**2 * mu * (1 - mu))
            a, b, jacobian = mu * kappa, (1 - mu) * kappa, np.log(mu * (1 - mu))
            marginal, distribution, updated = (
                stats.betabinom.logpmf(y, n, a, b),
                stats.beta,
                (a + y, b + n - y),
            )
        elif isinstance(data, Events):
            mu, a = np.exp(link_centre), spread**-2
            b, jacobian = a / mu, link_centre
            marginal = stats.nbinom.logpmf(y, a, b / (b + n))
            distribution, updated = stats.gamma, (a + y, 0 * b * n, 1 / (b + n))
        else:
            mu, jacobian, variance = link_centre, 0, 1 / (spread**-2 + n**-2)
            marginal = stats.norm.logpdf(y, mu, np.hypot(spread, n))
            distribution, updated = (
                stats.norm,
                (variance * (mu / spread**2 + y / n**2), variance**0.5),
            )
        weights = special.softmax(marginal.sum(axis=1) + (log_prior(mu, spread) + jacobian)[:, 0])
        kept = weights > 1e-13
        self.weights, self.mu, self.spread = weights[kept], mu[kept, 0], spread[kept, 0]
        self.groups = distribution(*(parameter[kept] for parameter in updated))

    def mean(self):
        return self.weights @ self.groups.mean()

    def cdf(self, values):
        return self.weights @ self.groups.cdf(values)

    def pdf(self, values):
        return self.weights @ self.groups.pdf(values)


def build_midpoint_grid(upper, count):
    return (np.arange(count) + 0.5) * upper / count


def compute_default_log_prior(mu, spread):
    return stats.halfnorm.logpdf(spread)


class RobustOracle:
    """The default model on a product grid. Its constants are restated from the manual."""

    SHARES = np.array([0, 1e-4, 0.002, 0.02, 0.1])
    LEVEL_PROBABILITIES = np.array([0.3, 0.05, 0.1, 0.3, 0.25])

    def __init__(self, data, log_prior, link_centres, spreads, spread_median, slopes=()):
        """`slopes` are evenly spaced, and the centres are on the family's link scale."""
        slope_weights = (
            0.2 * stats.norm.pdf(slopes, 0, 0.5) * np.ptp(slopes[:2]) if len(slopes) else []
        )
        axes = np.meshgrid(link_centres, spreads, np.arange(len(slopes) + 1))
        link_centre, spread, index = (axis.reshape(-1, 1, 1) for axis in axes)
        slope, log_weight = (
            np.append(0, slopes)[index],
            np.log(np.append(0.8, slope_weights))[index],
        )

        y, n = data.outcome, data.design
        excess = (np.array([[1], [5], [25], [625]]) ** 2 - 1) * (
            spread**2 + (0.2 * spread_median) ** 2
        )
        own = link_centre + slope * (np.log(n) - np.log(n).mean())
        variance = spread**2 + excess / (1 + excess / [[16], [16], [16], [256]] * data.is_additive)
        if isinstance(data, Rates):
            mu, own = special.expit(link_centre), special.expit(own)
            a, b, jacobian = 1 / (variance * (1 - own)), 1 / (variance * own), np.log(mu * (1 - mu))
            marginal = special.betaln(a + y, b + n - y) - special.betaln(a, b)
            marginal -= special.betaln(y + 1, n - y + 1) + np.log1p(n)
            distribution, updated = stats.beta, (a + y, b + n - y)
        elif isinstance(data, Events):
            mu, a, b, jacobian = (
                np.exp(link_centre),
                1 / variance,
                np.exp(-own) / variance,
                link_centre,
            )
            marginal = stats.nbinom.logpmf(y, a, b / (b + n))
            distribution, updated = stats.gamma, (a + y, 0 * b, 1 / (b + n))
        else:
            mu, jacobian, posterior_variance = link_centre, 0, 1 / (1 / variance + n**-2.0)
            marginal = stats.norm.logpdf(y, mu, np.sqrt(variance + n**2))
            mean = posterior_variance * (mu / variance + y / n**2)
            distribution, updated = stats.norm, (mean, posterior_variance**0.5)

        mixing = np.column_stack([1 - self.SHARES, np.outer(self.SHARES, [0.55, 0.38, 0.07])])
        likelihoods = np.exp(marginal) + 1e-300
        by_level = mixing @ likelihoods
        log_joint = np.log(by_level).sum(axis=2) + np.log(self.LEVEL_PROBABILITIES)
        joint = special.softmax(log_joint + (log_prior(mu, spread) + jacobian + log_weight)[:, 0])
        inverse = joint[..., None] / by_level
        self.held_out_scores = -np.log(inverse.sum(axis=(0, 1)))
        weights, node_weights = likelihoods * (mixing.T @ inverse), joint.sum(axis=1)
        self.outlier_probability = weights[:, 1:].sum(axis=(0, 1))
        self.p_trend, self.spread_mean = (
            node_weights @ (index.ravel() > 0),
            node_weights @ spread.ravel(),
        )
        kept = weights.max(axis=2) > 1e-9
        self.weights = weights[kept]
        self.groups = distribution(*(p[kept] for p in np.broadcast_arrays(*updated)))

    def measure_error(self, mean, bounds):
        """The largest error of a mean or an 89% bound, as a share of the interval's width."""
        errors = [mean - (self.weights * self.groups.mean()).sum(axis=0)]
        for level, bound in zip((0.055, 0.945), bounds, strict=True):
            cdf, pdf = (
                (self.weights * f(bound)).sum(axis=0) for f in (self.groups.cdf, self.groups.pdf)
            )
            errors.append((cdf - level) / pdf)
        return np.max(np.abs(errors) / (bounds[1] - bounds[0]))
