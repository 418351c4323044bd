"""How strongly groups with no structure were pooled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import (
    escape_text,
    format_count,
    format_list,
    format_probability,
)
from pymc_models.families.base import Family
from pymc_models.families.population import Hyperparameters, PopulationShape
from pymc_models.fitting.nouns import Nouns
from pymc_models.inference.exact import PartialPoolingPosterior, RobustPosterior
from pymc_models.inference.posterior import Posterior
from pymc_models.inference.quadrature import build_coarse_rule
from pymc_models.inference.robust_grid import subdivide_grids
from pymc_models.models.base import Model
from pymc_models.models.empirical import estimate_population
from pymc_models.priors.types import Complete, Empirical, Hierarchical, Pooled, Sceptical

# The spread counts as identified when its prior and posterior cdfs differ by this much.
_MIN_CDF_DISTANCE = 0.25
_DRAW_COUNT = 4000
_MAX_NAMED_OUTLIERS = 5


@dataclass(frozen=True)
class Pooling:
    """The population that the groups were fitted to come from. The fields are JSON keys."""

    kind: Literal["none", "complete", "empirical", "partial"]
    text: str
    centre: float | None = None
    """The posterior mean of the population's mean."""
    spread: float | None = None
    """The posterior mean of its spread."""
    worth: float | None = None
    """The median prior effective sample size of the population: kappa, for rates."""
    identified: bool | None = None
    """Whether the data are informative about the spread."""
    average: float | None = None
    """The mean of the groups' posterior means, under partial pooling."""
    outliers: Mapping[str, float] | None = None
    """The groups that are more likely than not to be outliers, with that probability."""
    p_size_trend: float | None = None
    """The probability that the centre trends with a group's size, if the prior allows that."""
    size_slope: float | None = None
    """The posterior mean change in the link-scale centre per unit of log size."""

    @property
    def typical(self) -> float | None:
        """The value that groups are compared with. With few, the centre can exceed them all."""
        return self.centre if self.average is None else self.average


def describe_pooling(model: Model, posterior: Posterior, nouns: Nouns) -> Pooling:
    match model.prior:
        case Complete():
            text = f"Complete pooling assumes that every group has the same {model.quantity}."
            return Pooling("complete", text, centre=float(posterior.mean[0]), spread=0.0)
        case Empirical():
            return _describe_empirical(model.totals)
        case Hierarchical() as prior:
            return _describe_partial(prior, model, posterior, nouns)
        case Sceptical():
            control = escape_text(model.data.labels[model.control_index])
            return Pooling("partial", f"Each group's lift over {control} was shrunk by the prior.")
    return Pooling("none", "The groups were not pooled: each rests on its own data and the prior.")


def _describe_empirical(totals: Family) -> Pooling:
    population = estimate_population(totals)
    centre, worth = float(population.mean), float(population.worth)
    text = f"Empirical Bayes fitted the population {population} to these data and took it as known."
    return Pooling("empirical", text, centre, float(totals.compute_spread(centre, worth)), worth)


def _sample_hyperparameters(posterior: Posterior) -> tuple[Floats, Floats, Floats, Floats]:
    """Centres, spreads and slopes, with their weights."""
    if isinstance(posterior, RobustPosterior):
        nodes, weights = subdivide_grids(posterior.quadrature.grids)
        return nodes.centre, nodes.spread, nodes.slope, weights
    if isinstance(posterior, PartialPoolingPosterior):
        rule = build_coarse_rule(posterior.profile)
        return rule.centre, rule.spread, np.zeros(len(rule.weights)), rule.weights
    draws = _draw_hyperparameters(posterior)
    return draws.centre, draws.spread, draws.slope, np.full(_DRAW_COUNT, 1 / _DRAW_COUNT)


def _draw_hyperparameters(posterior: Posterior) -> Hyperparameters:
    return Hyperparameters.from_draws(posterior.draw(_DRAW_COUNT, np.random.default_rng(0)))


def _describe_partial(
    prior: Hierarchical, model: Model, posterior: Posterior, nouns: Nouns
) -> Pooling:
    totals = model.totals
    centres, spreads, slopes, weights = _sample_hyperparameters(posterior)
    worths = totals.population(centres, spreads).worth
    worth = float(np.quantile(worths, 0.5, weights=weights, method="inverted_cdf"))
    average = float(posterior.mean.mean())
    centre, spread = float(weights @ centres), float(weights @ spreads)
    pooling = Pooling("partial", "", centre, spread, worth, average=average)
    if np.count_nonzero(totals.size) < 2:
        text = "With data on fewer than two groups, nothing can be pooled."
        return replace(pooling, text=text, identified=False)

    (average_text,) = totals.format_values(average)
    typical = f"The typical {totals.quantity}, their estimates' average, is {average_text}."
    text, identified = f"The groups were partly pooled. {typical}", True
    if isinstance(prior, Pooled):
        order = np.argsort(spreads)
        distance = np.cumsum(weights[order]) - prior.outline[1].cdf(spreads[order])
        identified = bool(np.abs(distance).max() > _MIN_CDF_DISTANCE)
    if not identified:
        text += " The spread between groups stays close to its prior, so the prior sets it."
    pooling = replace(pooling, text=text, identified=identified)
    shape = PopulationShape.from_design(prior, totals)
    if shape.has_tails:
        pooling = _add_outliers(pooling, shape, model, posterior, nouns)
    if shape.trend_probability:
        p_trend, slope = float(weights @ (slopes != 0)), float(weights @ slopes)
        pooling = _add_size_trend(pooling, shape, model, min(p_trend, 1.0), slope)
    return pooling


def _add_outliers(
    pooling: Pooling, shape: PopulationShape, model: Model, posterior: Posterior, nouns: Nouns
) -> Pooling:
    if isinstance(posterior, RobustPosterior):
        probabilities = posterior.outlier_probability.clip(max=1)
    else:
        probabilities = shape.average_over_draws(model.totals, _draw_hyperparameters(posterior))[1]
    groups = np.flatnonzero(probabilities > 0.5)
    groups = groups[np.argsort(-probabilities[groups], kind="stable")]
    outliers = {model.data.labels[group]: float(probabilities[group]) for group in groups.tolist()}
    text = describe_outliers(outliers, nouns)
    return replace(pooling, text=f"{pooling.text} {text}", outliers=outliers)


def describe_outliers(outliers: Mapping[str, float], nouns: Nouns) -> str:
    names = [
        f"{nouns.format_label(label)} (with {format_probability(probability)})"
        for label, probability in islice(outliers.items(), _MAX_NAMED_OUTLIERS)
    ]
    if other_count := len(outliers) - len(names):
        names.append(format_count(other_count, "other group"))
    if not names:
        return "The prior allows for outliers, but no group is likely to be one."
    if len(names) == 1:
        return f"One group stands apart from the rest, so it was pooled less: {names[0]}."
    return f"Some groups stand apart from the rest, so they were pooled less: {format_list(names)}."


def _add_size_trend(
    pooling: Pooling, shape: PopulationShape, model: Model, p_trend: float, slope: float
) -> Pooling:
    pooling, totals = replace(pooling, p_size_trend=p_trend, size_slope=slope), model.totals
    if p_trend <= 0.5:
        return pooling
    sizes = np.where(totals.size > 0, totals.size, np.nan)
    ends = totals.take([np.nanargmin(sizes), np.nanargmax(sizes)])
    small, large = totals.format_values(*shape.compute_centres(ends, pooling.centre, slope))
    text = (
        f"Size was used: there is {format_probability(p_trend)} that the {totals.quantity} trends "
        f"with a group's {model.total_names[1]}, so each group was pooled towards groups of its "
        f"size, from {small} for the smallest to {large} for the largest. The standard deviation "
        "between groups is that among groups of one size."
    )
    return replace(pooling, text=f"{pooling.text} {text}")
