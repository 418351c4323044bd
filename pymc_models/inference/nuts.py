"""Posteriors by NUTS, each model in the parameterisation that it mixes best in."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from checks.errors import InputError
from checks.sampling.nuts import Samples, sample
from checks.sbc.engines import compile_nuts
from pymc_models.inference.exchangeable_nuts import CollapsedParameterization
from pymc_models.inference.multilevel_nuts import MultilevelParameterization
from pymc_models.inference.parameterization import Parameterization
from pymc_models.inference.posterior import IndependentDraws, NutsPosterior, Posterior
from pymc_models.inference.robust_nuts import RobustParameterization
from pymc_models.models.base import Model
from pymc_models.models.exchangeable import ExchangeableModel
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.priors.types import Hierarchical


def sample_posterior(
    model: Model,
    rng: np.random.Generator,
    solve_without_mcmc: Callable[[Model, np.random.Generator], Posterior],
    seed: int,
    progress: bool,
    stored: Samples | None = None,
) -> NutsPosterior:
    """Chains that passed every convergence check, or `SamplerFailed`.

    `solve_without_mcmc` supplies the data weights and the new group where draws cannot.
    """
    form = _parameterize(model)
    if (group_count := len(model.totals)) > form.max_group_count:
        raise InputError(
            f"NUTS stores thousands of draws a group, so it takes up to {form.max_group_count:,} "
            f"groups, not {group_count:,}. Use engine=exact."
        )
    samples = stored or sample(form.build(), seed=seed, progress=progress)
    kept = np.s_[:, :: 1 if stored else form.choose_thinning(*samples.stats["diverging"].shape)]
    draws = {name: samples.draws[name][kept] for name in form.variable_names}
    draws |= form.sample_group_values(draws, rng)
    stats = {name: values[kept] for name, values in samples.stats.items()}

    if pooling := form.summarize_pooling(draws, rng):
        data_weight, new_values = pooling
        new_draws = {model.quantity: new_values.reshape(-1, 1)}
        new_group: Posterior | None = IndependentDraws(new_draws, model.quantity)
    else:
        reference = solve_without_mcmc(model, rng)
        data_weight, new_group = reference.data_weight, reference.new_group()
    chains = replace(samples, draws=draws, stats=stats)
    return NutsPosterior(chains, model.quantity, data_weight, new_group)


def compile_for_simulation(
    template: Model,
) -> Callable[[Model, np.random.Generator], IndependentDraws]:
    """One short chain a call, for any outcomes with the prior and the design of `template`."""
    form = _parameterize(template)
    pymc_model, input_names = form.build_with_shared_inputs()
    engine = compile_nuts(pymc_model, names=form.variable_names)

    def solve(model: Model, rng: np.random.Generator) -> IndependentDraws:
        form = _parameterize(model)
        inputs = form.compute_inputs()
        draws, failure = engine({name: inputs[name] for name in input_names}, rng)
        draws |= form.sample_group_values(draws, rng)
        return IndependentDraws(draws, model.quantity, sampler_failure=failure)

    return solve


def _parameterize(model: Model) -> Parameterization:
    if isinstance(model, MultilevelModel):
        return MultilevelParameterization(model)
    if isinstance(model, ExchangeableModel) and isinstance(model.prior, Hierarchical):
        if not model.shape.is_simple:
            return RobustParameterization(model, model.prior, model.shape)
        return CollapsedParameterization(model, model.prior)
    return Parameterization(model)
