"""`plan`: a stopping rule's operating characteristics, or the rule or size that meets targets."""

import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.data.columns import ColumnSpec, find_control
from pymc_models.data.dataset import Dataset
from pymc_models.data.reading import read_dataset
from pymc_models.decisions import outcomes
from pymc_models.decisions.analysis import (
    choose_default_prior,
    compare_arms,
    find_fit_control,
    fit_arms,
)
from pymc_models.decisions.options import DecisionOptions, require_positive_payoffs
from pymc_models.decisions.plan_result import PlanResult
from pymc_models.decisions.plan_solver import PlanTargets, solve_plan
from pymc_models.decisions.preparation import ArmPreparation
from pymc_models.decisions.sampling_models import SamplingModel, build_sampling_model
from pymc_models.decisions.sequential import text as replay_text
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics
from pymc_models.decisions.sequential.design import TrueValueSource
from pymc_models.decisions.sequential.scenarios import (
    build_threshold_evaluator,
    compute_operating_characteristics,
    get_true_value_source,
)
from pymc_models.decisions.stopping_rules import StoppingRule
from pymc_models.decisions.updating import get_analysis_prior, is_conjugate
from pymc_models.decisions.validators import (
    reject_options,
    validate_column_roles,
    validate_integer,
    validate_numbers,
)
from pymc_models.distributions import Conjugate
from pymc_models.families.base import Family
from pymc_models.families.population import PopulationShape
from pymc_models.families.registry import get_family
from pymc_models.gate.evaluation import run_prior_gate
from pymc_models.gate.models import PriorOptions, build_gated_model
from pymc_models.models.factory import MAX_ARM_COUNT
from pymc_models.models.support import require_defined
from pymc_models.priors.types import Fixed, Hierarchical, Sceptical


class _Scenario(NamedTuple):
    truth: TrueValueSource
    description: str


def plan(
    rates: ArrayLike | None = None,
    *,
    looks: ArrayLike | None = None,
    threshold: float | None = None,
    rope: tuple[float, float] | None = None,
    relative_rope: bool | None = None,
    sustained_rounds: int | None = None,
    truth: Any = None,
    arms: int | None = None,
    max_wrong: float | None = None,
    min_stop: float | None = None,
    lower_is_better: bool | None = None,
    value: ArrayLike | None = None,
    cost: ArrayLike | None = None,
    split: ArrayLike | None = None,
    prior: Any = None,
    plausible: tuple[float, float] | None = None,
    history: Any = None,
    override: str | None = None,
    family: str = "rates",
    prob: float = 0.89,
    sims: int | None = None,
    seed: int = 0,
    design: Any = None,
    control: str | None = None,
    arm: str | None = None,
    outcome: str | None = None,
    revenue: str | None = None,
    measurement: str | None = None,
    region: Sequence[str] | str | None = None,
    covariates: Sequence[str] | str | None = None,
    period: str | None = None,
    sheet: str | None = None,
    **columns: str | None,
) -> PlanResult:
    """Compute how a stopping rule will behave, before the test is run.

    >>> round(plan([0.15, 0.175], looks=[50, 100], threshold=0.001).p_wrong, 6)
    0.026986

    Args:
        rates: Each arm's true rate; one rate makes the arms identical.
        looks: The trials an arm at which the rule is applied, as running totals.
        threshold: Stop when the leading arm's expected loss is under this.
        rope: The lifts over the control that are too small to matter. One end may be infinite.
        relative_rope: Read the ROPE as shares of the control.
        sustained_rounds: At how many looks running one arm must meet the threshold: 1 if unset.
        truth: A prior to draw the true rates from. A sceptical one draws lifts from one rate.
        arms: How many arms there are, if the rates do not say. By default, two.
        max_wrong: Solve backwards for this chance of a wrong stop: for the threshold if there is
            no rule, and otherwise for the sample size, keeping the looks' proportions.
        min_stop: The chance of stopping that a solved sample size must reach. By default, 0.8.
        lower_is_better: For failures, churn and the like.
        value: What a success earns, for each arm or for all.
        cost: What a trial costs, for each arm or for all.
        split: The allocation, as a weight for each arm.
        prior: The prior that the test will be analysed under. By default, that of `decide`.
        plausible: The range to vet that prior against.
        history: Past data to vet it against.
        override: Why to use a prior that the gate rejects.
        family: "rates", or "events", for which looks are exposures.
        prob: The interval that must lie inside or outside the ROPE.
        sims: How many replays to simulate, where not every outcome can be enumerated. By default
            20,000, or fewer if they would take more than a few seconds.
        seed: Their seed.
        design: A pilot table, as `decide` takes it, which gives the arms and their model. Without
            `rates` or `truth`, the true rates are drawn from its posterior.
        control: The control arm. By default, any that is labelled "control", or else the first.
        arm: The design's column of arms.
        outcome: Its column of outcomes, if a row is one trial.
        revenue: Its column of what each visitor spent. Rates are then revenue a visitor.
        measurement: Its column of values, if a row is one measurement. Rates are then means.
        region: Its column of regions.
        covariates: Its columns of covariates.
        period: Its column of periods.
        sheet: The sheet to read, in a workbook with several.
        **columns: Its other columns, by role, as in `decide`.
    """
    options = DecisionOptions(
        threshold=threshold, rope=rope, relative_rope=relative_rope, prob=prob, looks=looks,
        sustained_rounds=sustained_rounds, lower_is_better=lower_is_better, value=value, cost=cost,
        rates=rates, seed=seed, split=split, control=control,
    )  # fmt: skip
    targets = PlanTargets(max_wrong, min_stop)
    validate_column_roles("plan", columns)
    spec = ColumnSpec.from_keywords(
        "arm", group=arm, outcome=outcome, revenue=revenue, measurement=measurement, region=region,
        covariates=covariates, period=period, by=None, sheet=sheet, **columns,
    )  # fmt: skip
    if design is not None:
        reject_options("a design, which has its own arms", arms=arms)
        dataset = read_dataset(design, spec)
        preparation = ArmPreparation.from_options(dataset, replace(options, strata=()), prior)
        dataset = preparation.adjust(dataset)
    elif spec != ColumnSpec(label_role="arm"):
        raise InputError("A column option needs design: a pilot table that has the column.")
    else:
        dataset = _build_empty_arms(get_family(family), arms, options)
    prior = choose_default_prior(dataset) if prior is None else prior
    gated = build_gated_model(
        dataset,
        PriorOptions(
            prior, plausible, history, override, control, options.seed, is_randomised=True
        ),
    )
    options = options.apply_saved_rule(gated.gate_result.rule)
    labels, utility = dataset.labels, options.build_utility(len(dataset.labels))
    if not targets:
        _require_looks_and_rule(options)

    if design is None:
        require_defined(gated.model.name, "plan")
        fit, control_index = None, find_control(labels, control)
        sampling_model = SamplingModel(
            dataset.totals.imputed, get_analysis_prior(gated.model.prior)
        )
    else:
        fit = fit_arms(gated, options, "plan")
        sampling_model, control_index = (
            build_sampling_model(fit),
            find_fit_control(fit, options) or 0,
        )
    if options.relative_rope:
        require_positive_payoffs(bool(np.all(utility.value > 0) and np.all(utility.cost <= 0)))
    true_rates = options.validate_rates(type(sampling_model.data), len(labels))
    if fit is not None and true_rates is None and truth is None:
        posterior = compare_arms(fit, utility, sampling_model.observed_data, options.seed)
        description = "true rates drawn from the design's posterior"
        scenario = _Scenario(get_true_value_source(posterior), description)
    else:
        scenario = _build_scenario(sampling_model.data, true_rates, truth, control_index)

    @cache
    def record_tests() -> Callable[[StoppingRule], OperatingCharacteristics]:
        test = sampling_model.build_design(replace(options, threshold=1.0), utility, control_index)
        return build_threshold_evaluator(test, scenario.truth, sims, options.seed)

    is_recorded = (
        options.threshold is None
        and options.rope is None
        and not is_conjugate(sampling_model.prior)
    )

    def evaluate(options: DecisionOptions) -> OperatingCharacteristics:
        _require_looks_and_rule(options)
        if is_recorded:  # the unknown is the threshold
            return record_tests()(options.rule)
        return compute_operating_characteristics(
            sampling_model.build_design(options, utility, control_index),
            scenario.truth,
            options.rule,
            simulation_count=sims,
            seed=options.seed,
        )

    solution = None
    if targets:
        solution = solve_plan(options, evaluate, targets, sampling_model.has_integer_sizes)
        options = solution.options
    return PlanResult(
        labels=labels,
        characteristics=evaluate(options),
        design=sampling_model.build_design(options, utility, control_index),
        options=options,
        gate_result=gated.gate_result,
        truth_description=scenario.description,
        solution=solution,
        sampling_model=sampling_model,
        pilot=fit,
    )


def _build_empty_arms(
    family: type[Family], arm_count: int | None, options: DecisionOptions
) -> Dataset:
    """Arms at the size of the last look, which sets the scale of a default prior."""
    if arm_count is None:
        rate_count = 1 if options.rates is None else len(validate_numbers("rates", options.rates))
        arm_count = max(rate_count, 2)
    if (arm_count := validate_integer("number of arms", arm_count, 2)) > MAX_ARM_COUNT:
        raise InputError(f"A test has 2 to {MAX_ARM_COUNT:,} arms, not {arm_count:,}.")
    labels = string.ascii_uppercase[:arm_count] if arm_count <= 26 else None
    looks = validate_numbers("looks", 1 if options.looks is None else options.looks)
    totals = outcomes.build_design(family, np.full(arm_count, looks.clip(1, 1e15).max()))
    return replace(Dataset.from_totals(totals, labels), has_outcomes=False)


def _require_looks_and_rule(options: DecisionOptions) -> None:
    if not options.rule or options.looks is None:
        raise InputError(
            "A plan needs looks and a rule: a threshold, a ROPE or both. "
            "Or give max_wrong, to solve for the one that is left out."
        )


def _build_scenario(
    arms: Family, rates: Floats | None, truth: Any, control_index: int
) -> _Scenario:
    """The source of the true rates: `rates`, or the prior `truth`."""
    if truth is None:
        if rates is None:
            raise InputError("A plan needs the true rates to assume, or a truth to draw them from.")
        return _Scenario(rates, replay_text.describe_rates(rates))
    prior, arm_count, link = run_prior_gate(truth, arms).prior, len(arms), arms.conjugate.link
    if isinstance(prior, Sceptical) != (rates is not None) or (rates is not None and np.ptp(rates)):
        raise InputError(
            "Give the true rates or a truth to draw them from, not both. "
            "Only a sceptical truth takes a rate: one, the control's."
        )

    match prior:
        case Fixed(Conjugate() as each):
            per_arm = type(each)(*(np.full(arm_count, v) for v in each.parameters.values()))
            return _Scenario(per_arm, f"true rates drawn from {each}")
        case Sceptical(lift=lift) if rates is not None:
            baseline = link.apply_link(rates[0])

            def sample_lifted(rng: np.random.Generator, count: int) -> Floats:
                lifts = np.insert(lift.draw(rng, (arm_count - 1, count)), control_index, 0, axis=0)
                return np.asarray(link.apply_inverse_link(baseline + lifts))

            return _Scenario(
                sample_lifted, f"true lifts drawn from {lift} on a rate of {rates[0]:g}"
            )
        case Hierarchical() as pooled:
            tails = PopulationShape.from_design(pooled, arms.resize(1)).tails

            def sample_pooled(rng: np.random.Generator, count: int) -> Floats:
                if (shape := PopulationShape(tails)).is_simple:
                    population = arms.population(*pooled.draw(rng, count))
                    return np.asarray(population.draw(rng, (arm_count, count)))
                values = shape.draw_hyperparameters(pooled, count, rng)
                return shape.draw_prior_values(arms, values, rng).T

            return _Scenario(sample_pooled, f"true rates drawn from {prior}")
    raise InputError(f"True rates cannot be drawn from {prior}. Give, say, beta(12,88).")
