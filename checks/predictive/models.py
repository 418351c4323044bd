"""Posterior predictive checks and power scaling, for any PyMC model."""

import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, applys_between, graph_inputs
from pytensor.scalar import Mul
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import NormalRV
from pytensor.xtensor.math import Dot as XDot

from checks.arrays import Floats, stack_elements
from checks.display.formatting import format_list
from checks.errors import InputError
from checks.gate.interpreter import BatchValue, Interpreter
from checks.gate.prior_predictive import find_priors, get_unsplit_name, list_element_labels
from checks.predictive.posterior_predictive import PredictiveCheck, check_replicates
from checks.predictive.power_scaling import PowerScaling, compute_prior_influence
from checks.predictive.statistics import StatisticSelection, check_statistics, resolve_statistics
from checks.sampling.model_structure import remove_initvals, require_fixed_observations, unwrap_op
from checks.sampling.nuts import Samples, sample

type PosteriorTrace = xr.DataTree | Samples


def check_predictions(
    model: pm.Model,
    trace: PosteriorTrace | None = None,
    *,
    var: str | None = None,
    statistics: StatisticSelection = (),
    seed: int = 0,
) -> PredictiveCheck:
    """Find the observations that are outliers under the posterior predictive distribution.

    Args:
        model: A model with observed data.
        trace: Its posterior draws. By default, the model is sampled.
        var: The observed variable to check; by default, all of them.
        statistics: Summary statistics of each variable to check too: any of "zeros" (their
            fraction), "sd", "max", "min", "mean", "median" and "range", or functions from an
            array of the observed shape to a number, as a list or a dict by name.
        seed: The random seed of the sampler and the replicates.
    """
    observed = {get_unsplit_name(model, name): name for name in _list_observed_names(model)}
    if var is not None and var not in observed:
        raise InputError.unknown("observed variable", var, observed)
    named_statistics = resolve_statistics(statistics)
    names = [observed[var]] if var else list(observed.values())
    tree = _get_posterior_tree(model, trace, seed)
    with _suppress_library_output():
        predictive = pm.sample_posterior_predictive(
            tree, model, var_names=names, random_seed=seed, progressbar=False
        )["posterior_predictive"]
    values = {name: _evaluate_observed(model, name) for name in names}
    replicates = {n: predictive[n].to_numpy().reshape(-1, *values[n].shape) for n in names}
    result = check_replicates(
        np.concatenate(list(values.values()), axis=None),
        np.hstack([draws.reshape(len(draws), -1) for draws in replicates.values()]),
        [
            label
            for n in names
            for label in _list_observation_labels(model, tree, n, values[n].shape)
        ],
    )
    statistic_checks = [
        check_statistics(values[n], replicates[n], named_statistics, get_unsplit_name(model, n))
        for n in names
    ]
    return replace(result, statistics=tuple(itertools.chain(*statistic_checks)))


def power_scale(
    model: pm.Model,
    trace: PosteriorTrace | None = None,
    *,
    priors: Sequence[str] | None = None,
    seed: int = 0,
) -> PowerScaling:
    """ArviZ's power-scaling sensitivity, and how far the prior moves each posterior mean.

    Args:
        model: A model with observed data.
        trace: Its posterior draws. By default, the model is sampled.
        priors: The priors to scale. By default the top-level priors: also scaling a group-level
            prior, centred or not, would count the population twice.
        seed: The random seed of the sampler.
    """
    from arviz_stats import psense

    _list_observed_names(model)
    for potential in model.potentials:
        raise InputError(
            f"The Potential {potential.name!r} could be prior or likelihood, and scaling would "
            "ignore it. State it as a distribution, or as an observed variable."
        )
    free = [rv.name for rv in model.free_RVs]
    for name in (scaled := list(priors or list_top_level_priors(model))):
        if name not in free:
            raise InputError.unknown("prior", name, free)
    tree = _get_posterior_tree(model, trace, seed)
    copy = remove_initvals(model)
    pm.stats.compute_log_prior(tree, var_names=scaled, model=copy, progressbar=False)
    pm.stats.compute_log_likelihood(tree, model=copy, progressbar=False)
    draws = {name: tree["posterior"][name].to_numpy() for name in free}
    labels = [label for n in free for label in list_element_labels(model, n, draws[n].shape[2:])]

    def stack_draws(arrays: Mapping[Any, Any]) -> Floats:
        elements = stack_elements(arrays, draws[free[0]].shape[:2])
        return elements.reshape(len(elements), -1)

    def compute_sensitivity(group: str) -> Floats:
        log_density = stack_draws(tree[f"log_{group}"].data_vars).sum(axis=0)
        if np.ptp(log_density) < 1e-9:  # any power of a flat prior is the same prior
            return np.zeros(len(labels))
        with _suppress_library_output():
            sensitivities = psense(tree, var_names=free, group=group)
        values: Floats = np.concatenate([sensitivities[name] for name in free], axis=None)
        return np.nan_to_num(values)

    log_prior = stack_draws(tree["log_prior"].data_vars).sum(axis=0)
    influence = compute_prior_influence(stack_draws(draws), log_prior)
    return PowerScaling(
        labels, compute_sensitivity("prior"), compute_sensitivity("likelihood"), scaled, influence
    )


def list_top_level_priors(model: pm.Model) -> list[str]:
    """The free variables to power-scale: those whose prior depends on no other."""
    offsets = _find_offsets(model)
    names = [rv.name for rv in model.free_RVs if rv.name not in offsets]
    return [name for name in names if len(find_priors(model, [name])) == 1]


def _find_offsets(model: pm.Model) -> set[str]:
    """The offsets of a non-centred hierarchy: standard normals times another parameter."""
    free = set(model.free_RVs)

    def find_free_parents(factor: Variable) -> set[Variable]:
        return free.intersection(ancestors([factor], blockers=free))

    products = [
        list(map(find_free_parents, node.inputs))
        for node in applys_between([], model.basic_RVs)
        if isinstance(unwrap_op(node.op), Mul | Dot | XDot)
    ]
    return {
        rv.name
        for rv in free
        if rv.ndim
        and _is_standard_normal(rv)
        and any({rv} in factors and set().union(*factors) != {rv} for factors in products)
    }


def _is_standard_normal(rv: Variable) -> bool:
    if not isinstance(unwrap_op(rv.owner.op), NormalRV):
        return False
    parameters = rv.owner.inputs[-2:]
    if not all(isinstance(root, Constant) for root in graph_inputs(parameters)):
        return False
    mu, sigma = (parameter.eval(mode="FAST_COMPILE") for parameter in parameters)
    return bool(np.all(mu == 0) and np.all(sigma == 1))


@contextmanager
def _suppress_library_output() -> Iterator[None]:
    """Suppress PyMC's info log, and the FutureWarnings of ArviZ's calls to xarray."""
    log = logging.getLogger("pymc")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=FutureWarning),
            np.errstate(all="ignore"),
        ):
            yield
    finally:
        log.setLevel(level)


def _list_observed_names(model: pm.Model) -> list[str]:
    if not isinstance(model, pm.Model) or not model.observed_RVs:
        raise InputError("model must be a pm.Model with observed data. Without data, use vet.")
    require_fixed_observations(model)
    return [rv.name for rv in model.observed_RVs]


def _evaluate_observed(model: pm.Model, name: str) -> Floats:
    return np.asarray(model.rvs_to_values[model[name]].eval(mode="FAST_COMPILE"))


def _list_observation_labels(
    model: pm.Model, tree: xr.DataTree, name: str, shape: tuple[int, ...]
) -> list[str]:
    """The label of each observed value, indexed in the array that includes missing values."""
    if (unsplit_name := get_unsplit_name(model, name)) == name:
        return list_element_labels(model, name, shape)
    missing_name = f"{unsplit_name}_unobserved"
    indicators = (
        BatchValue(np.ones(shape)),
        BatchValue(np.zeros(tree["posterior"][missing_name].shape[2:])),
    )
    is_observed = (
        Interpreter([model[unsplit_name]], [model[name], model[missing_name]])
        .call(indicators, 1, None)[0]
        .array
    )
    return list(
        itertools.compress(
            list_element_labels(model, unsplit_name, is_observed.shape), is_observed.flat
        )
    )


def _get_posterior_tree(model: pm.Model, trace: PosteriorTrace | None, seed: int) -> xr.DataTree:
    """A new tree with only the posterior group, because PyMC mutates the tree it is passed."""
    trace = sample(model, seed=seed) if trace is None else trace
    tree = trace.to_datatree() if isinstance(trace, Samples) else trace
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise InputError("trace must be a DataTree with a posterior group, as pm.sample returns.")
    posterior = tree["posterior"].to_dataset()
    if missing := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise InputError(f"trace has no draws of {format_list(missing)}. Pass this model's trace.")
    return xr.DataTree.from_dict({"posterior": posterior.transpose("chain", "draw", ...)})
