"""A multilevel model in PyMC, in its plain generative form."""

from typing import TYPE_CHECKING

from pymc_models.families.measurements import (
    NOISE_SPREAD_PRIOR,
    build_precision_population,
)
from pymc_models.models.multilevel_structure import MultilevelStructure
from pymc_models.models.trends import compute_step_variances

if TYPE_CHECKING:
    import pymc as pm


def build_pymc_model(structure: MultilevelStructure) -> "pm.Model":
    import pymc as pm
    import pytensor.tensor as pt

    design, tails = structure.design, structure.tails
    with pm.Model(coords=structure.coords) as model:
        variables = {"mu": structure.prior.outline[0].to_pymc("mu")}
        for name, (prior, share) in structure.spread_priors.items():
            variables[name] = pm.Deterministic(name, share * prior.to_pymc(f"{name}_unshared"))
        if structure.has_outliers:
            level = pm.Categorical("tail_level", tails.level_probabilities)
            weights = pt.as_tensor(tails.weights)[level]
            variables["component"] = pm.Categorical("component", weights, dims="group")
        for level in design.explicit_levels:
            name, z = level.effect_name, pm.Normal(f"{level.name}_z", dims=level.dim)
            effects = structure.compute_sds(variables, level.spread_name) * z
            variables[name] = pm.Deterministic(name, effects, dims=level.dim)
        if trends := structure.trends:
            variables["change_size"] = structure.hyperpriors["change_size"][0].to_pymc(
                "change_size"
            )
            probability = trends.change_prior.to_pymc("change_probability")
            sds = pt.sqrt(pt.stack(compute_step_variances(variables, trends.durations), -1))
            weights = pt.stack([1 - probability, probability])
            steps = pm.NormalMixture("trend_step", weights, 0.0, sds, dims="trend_step_index")
            path = trends.accumulate_steps(steps, pt)
            variables["trend_effect"] = pm.Deterministic("trend_effect", path, dims="cell")

        values = structure.compute_expected(variables, "rows", pt)
        reported = structure.compute_expected(variables, "groups", pt)
        if design.is_conjugate:
            last = design.levels[-1]
            centres = pt.zeros(last.size)[last.groups].set(reported)[last.rows].set(values)
            sds = structure.compute_sds(variables, last.spread_name)
            cells = structure.rows.population(centres, sds).to_pymc("cell_value", dims=last.dim)
            values, reported = cells[last.rows], cells[last.groups]
        pm.Deterministic(structure.quantity, reported, dims="group")

        if structure.measurements is None:
            observed = structure.rows.outcome.astype(float)
            structure.rows.observe(values, observed=observed, dims=structure.observation_dim)
            return model
        noise = structure.hyperpriors["noise"].distribution.to_pymc("noise")
        noise_spread = NOISE_SPREAD_PRIOR.to_pymc("noise_spread")
        precisions = build_precision_population(noise, noise_spread)
        precision = precisions.to_pymc("precision", dims="group")
        sd = pm.Deterministic("sd", precision**-0.5, dims="group")
        observed, row_index = structure.measurements
        sigma = sd[structure.observation_groups]
        pm.Normal("measurement", values[row_index], sigma, observed=observed, dims="row")
    return model
