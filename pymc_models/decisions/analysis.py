"""From the fit of any model to a `Decision`."""

from dataclasses import replace

import numpy as np

from checks.arrays import Floats
from pymc_models.data.dataset import Adjustment, Dataset
from pymc_models.decisions.arm_posterior import (
    ArmData,
    ConjugateArmPosterior,
    ReportableArmPosterior,
    SampledArmPosterior,
)
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.guardrails import Guardrail, GuardrailResult
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.preparation import ArmPreparation, read_metric
from pymc_models.decisions.result import Decision
from pymc_models.decisions.sampling_models import build_sampling_model
from pymc_models.decisions.sequential.scenarios import StoppingRuleSimulation
from pymc_models.decisions.sources import validate_arms
from pymc_models.decisions.utility import Utility
from pymc_models.fitting.api import fit_model
from pymc_models.fitting.result import Fit
from pymc_models.gate.models import GatedModel, PriorOptions, build_gated_model
from pymc_models.inference.exact import UnpooledPosterior
from pymc_models.inference.lift import choose_point_count
from pymc_models.inference.posterior import DrawsPosterior
from pymc_models.inference.solver import SolverOptions
from pymc_models.models.factory import needs_multilevel_model
from pymc_models.models.support import require_defined
from pymc_models.priors.types import Empirical, Fixed, Pooled, Prior, Sceptical, SharedBaseline


def choose_default_prior(dataset: Dataset) -> Prior:
    """The prior of `decide` and `plan` when none is given."""
    return Pooled() if needs_multilevel_model(dataset) else SharedBaseline()


def fit_arms(gated: GatedModel, options: DecisionOptions, command: str = "decide") -> Fit:
    """Solve the model of a test's arms, once the options are known to suit it."""
    labels = gated.model.data.labels
    validate_arms(labels)
    require_defined(gated.model.name, command)
    options.find_control(labels)
    fit = fit_model(gated, SolverOptions(seed=options.seed), options.rule.prob)
    if isinstance(fit.prior, Empirical):
        fit.checks  # noqa: B018  # evaluated now, so that its warning comes with the call
    return fit


def compare_arms(fit: Fit, utility: Utility, data: ArmData, seed: int) -> ReportableArmPosterior:
    """The posterior of the arms' payoffs: exact for independent conjugate arms, else from draws."""
    posterior, quantity = fit.posterior, fit.model.quantity
    if isinstance(posterior, UnpooledPosterior) and isinstance(fit.prior, Fixed):
        distribution = posterior.data.take(np.s_[:, None]).update(posterior.population)
        return ConjugateArmPosterior(distribution, utility=utility, data=data)
    if isinstance(posterior, DrawsPosterior):
        draws = posterior.draws[quantity]
    else:
        rng = np.random.default_rng(seed)
        draws = posterior.draw_distinct(choose_point_count(len(fit.labels)), rng)[quantity]
    if fit.dataset.adjustment and fit.dataset.spend is not None:
        draws = _adjust_revenue_draws(draws, fit.data.observed, fit.dataset.adjustment)
    return SampledArmPosterior(np.ascontiguousarray(draws.T)[:, None], utility=utility, data=data)


def _adjust_revenue_draws(draws: Floats, raw_means: Floats, adjustment: Adjustment) -> Floats:
    """Move each arm as its mean was adjusted, and rescale its spread on the log scale."""
    means = draws.mean(axis=0)
    rescaled = (draws / means) ** adjustment.size_ratios**-0.5
    shifted_means = np.maximum(means + adjustment.means - raw_means, means / 100)
    return np.asarray(rescaled * (shifted_means / rescaled.mean(axis=0)))


def _compare_on_guardrail(
    dataset: Dataset, guardrail: Guardrail, control_index: int, prob: float
) -> GuardrailResult:
    metric = read_metric(dataset, guardrail.column)
    fit = fit_model(
        build_gated_model(metric, PriorOptions(SharedBaseline())), SolverOptions(), prob
    )
    utility = Utility.from_options(len(metric.labels), lower_is_better=guardrail.lower_is_better)
    posterior, rule = compare_arms(fit, utility, fit.data, 0), guardrail.build_rule(prob)
    comparison = ArmComparison(
        metric.labels, posterior, rule, control_index, None, fit.data.quantity
    )
    return GuardrailResult(guardrail, comparison)


def find_fit_control(fit: Fit, options: DecisionOptions) -> int | None:
    """The index of the control: as `options` find it, or else the baseline of a prior on lifts."""
    if options.control is None and isinstance(fit.prior, Sceptical):
        index = fit.model.control_index
        if index or len(fit.labels) > 2:
            return index
    return options.find_control(fit.labels)


def decide_fit(
    fit: Fit, options: DecisionOptions, preparation: ArmPreparation, is_randomised: bool = False
) -> Decision:
    """`is_randomised` says that the groups are a test's arms, whose sample ratio is checked."""
    labels, options = fit.labels, options.apply_saved_rule(fit.gate_result.rule)
    validate_arms(labels)
    require_defined(fit.model.name, "decide")
    sampling_model, utility = build_sampling_model(fit), options.build_utility(len(labels))
    posterior = compare_arms(fit, utility, sampling_model.observed_data, options.seed)
    comparison = options.build_comparison(labels, posterior, fit.data.quantity)
    control_index = find_fit_control(fit, options)
    if options.guardrails:  # their limits are on lifts over a control
        control_index = control_index or 0
    if control_index != comparison.control_index:
        comparison = replace(comparison, control_index=control_index)

    simulation = None
    if options.rule or options.looks is not None or options.rates is not None:
        design = sampling_model.build_design(options, utility, control_index or 0)
        rates = options.validate_rates(design.family, len(labels))
        if options.rule:
            simulation = StoppingRuleSimulation(
                design, posterior, options.rule, rates, options.seed, sampling_model.caveat
            )
    sample_ratio = None
    if options.split is not None or (is_randomised and not fit.dataset.structure):
        sample_ratio = options.check_sample_ratio(fit.dataset)
    return Decision(
        comparison=comparison,
        fit=fit,
        gate_result=fit.gate_result,
        departures=options.departures,
        sample_ratio=sample_ratio,
        simulation=simulation,
        additional_round=sampling_model.build_additional_round(options),
        confounder=preparation.find_confounder(fit.dataset),
        guardrails=[
            _compare_on_guardrail(fit.dataset, guardrail, control_index or 0, options.prob)
            for guardrail in options.guardrails
        ],
        seed=options.seed,
    )
