"""A fit as a DataTree for ArviZ, with every variable of its PyMC model."""

import math
from collections.abc import Mapping

import numpy as np
import xarray as xr
from arviz_base import from_dict

from checks.arrays import Floats
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.models.base import Draws, Model

_CHAIN_COUNT = 4


def build_datatree(estimates: GroupEstimates, draw_count: int, power_scaling: bool) -> xr.DataTree:
    """See `Fit.to_datatree`."""
    model, rng = estimates.model, np.random.default_rng(estimates.seed)
    solved_draws, sample_stats = _draw_chains(estimates, draw_count, rng)
    posterior = estimates.complete_draws(solved_draws, rng)
    dims = {name: list(each) for name, each in model.dims.items()}
    observed = model.observations

    if power_scaling:
        log_likelihood = {"all_data": model.compute_log_likelihood(posterior)}
        predicted = model.sample_observations(posterior, rng)
    else:
        name = _get_total_name(model)
        log_likelihood = {
            name: _add_jitter(model.compute_group_log_likelihood(posterior, rng), rng)
        }
        # Leave-one-out weights apply to predictions that did not use the group's own data either.
        predicted = model.sample_observations(model.resample_groups(posterior, rng), rng)
        predicted[name] = model.aggregate_observations(predicted).outcome
        observed, dims[name] = observed | {name: model.totals.outcome}, ["group"]

    if model.data.has_censored_counts:  # an imputed count is not an observation
        observed = {}

    groups = {
        "posterior": posterior,
        "posterior_predictive": predicted,
        "log_likelihood": log_likelihood,
        **({"observed_data": observed} if observed else {}),
        "constant_data": model.constants,
        **({"sample_stats": sample_stats} if sample_stats else {}),
    }
    coords = {dim: list(labels) for dim, labels in model.coords.items()}
    tree: xr.DataTree = from_dict(groups, dims=dims, coords=coords)
    if power_scaling:
        _add_log_prior(tree, model, rng)
    return tree


def _add_log_prior(tree: xr.DataTree, model: Model, rng: np.random.Generator) -> None:
    import pymc as pm

    from checks.predictive.models import list_top_level_priors

    graph = model.to_pymc()
    pm.stats.compute_log_prior(
        tree, var_names=list_top_level_priors(graph), model=graph, progressbar=False
    )
    for variable in tree["log_prior"].data_vars.values():
        variable.values = _add_jitter(variable.values, rng)


def _draw_chains(
    estimates: GroupEstimates, draw_count: int, rng: np.random.Generator
) -> tuple[Draws, Draws]:
    """Draws of shape (chain, draw, ...), and the sampler's statistics if there was a sampler."""
    draw_size = estimates.model.observation_count
    if samples := estimates.solved.samples:
        available = samples.stats["diverging"].size
        step = math.ceil(available / estimates.limit_draw_count(available, draw_size))

        def thin(arrays: Mapping[str, Floats]) -> Draws:
            return {name: values[:, ::step] for name, values in arrays.items()}

        return thin(samples.draws), thin(samples.stats)
    length = estimates.limit_draw_count(_CHAIN_COUNT * draw_count, draw_size) // _CHAIN_COUNT
    draws = estimates.solved.draw(_CHAIN_COUNT * length, rng)  # independent, but ArviZ needs chains
    return {name: d.reshape(_CHAIN_COUNT, length, *d.shape[1:]) for name, d in draws.items()}, {}


def _get_total_name(model: Model) -> str:
    """The variable that holds each group's outcome: the observed one, if it is by group."""
    name = model.total_names[0]
    is_observed = name in model.observations and list(model.dims[name]) == ["group"]
    return name if is_observed else f"group_{name}"


def _add_jitter(log_density: Floats, rng: np.random.Generator) -> Floats:
    """ArviZ refuses to smooth weights that are all equal, as they are under a fixed prior."""
    return log_density + rng.uniform(-1e-9, 1e-9, log_density.shape)
