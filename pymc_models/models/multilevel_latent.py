"""A multilevel model as the latent Gaussian model that the `laplace` engine solves."""

from pymc_models.distributions import Normal
from pymc_models.latent.likelihoods import ConjugateLikelihood, MeasurementLikelihood, RowLikelihood
from pymc_models.latent.structure import (
    TAIL_SCORE,
    Hyperprior,
    LatentModel,
    Likelihood,
    RandomEffect,
)
from pymc_models.models.multilevel_structure import MultilevelStructure


def build_latent_model(model: MultilevelStructure) -> LatentModel:
    design, layout, hyperpriors = model.design, model.layout, dict(model.hyperpriors)
    group_effect = model.group_effect
    if model.has_outliers:
        hyperpriors[TAIL_SCORE] = Hyperprior(Normal(0.0, 1.0))
    rows = model.rows.take(layout.row_order)
    likelihood: Likelihood
    if model.measurements:
        likelihood = MeasurementLikelihood.from_rows(
            rows, model.group_squares, layout.rows, layout.row_covariates
        )
    elif design.is_conjugate:
        population = RandomEffect("cell_spread") if design.cells else group_effect
        likelihood = ConjugateLikelihood(rows, layout.rows.parents, layout.leaf_count, population)
    else:
        likelihood = RowLikelihood(rows, layout.rows, layout.row_covariates)
    region_spreads = [level.spread_name for level in design.region_levels]
    return LatentModel(
        likelihood,
        hyperpriors,
        model.prior.outline[0],
        model.link,
        layout.matrix,
        tuple(level.spread_name for level in layout.dense_levels for _ in range(level.size)),
        layout.row_terms,
        tuple(zip(region_spreads, layout.nestings, strict=False)),
        layout.nestings[-1],
        group_effect if design.cells or not design.is_conjugate else None,
        layout.build_paths(model.trends) if model.trends else None,
        "cell_spread" if design.cells and not design.is_conjugate else None,
    )
