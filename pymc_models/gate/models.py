"""From a dataset and a stated prior, through the gate, to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from checks.gate.policy import POLICY, Policy
from checks.gate.rule import validate_bounds
from pymc_models.data.dataset import Dataset
from pymc_models.data.two_arm_studies import get_arm_options
from pymc_models.data.wild_values import set_aside_wild_values
from pymc_models.distributions import Cauchy, HalfCauchy
from pymc_models.families.base import Family
from pymc_models.gate.evaluation import PriorSource, evaluate_prior, read_prior
from pymc_models.gate.history import (
    HistoryLike,
    get_gate_totals,
    read_past_dataset,
    select_past_groups,
)
from pymc_models.gate.results import GateResult
from pymc_models.gate.spend import judge_spend_prior
from pymc_models.models.base import Model
from pymc_models.models.factory import build_model, needs_multilevel_model
from pymc_models.models.hurdle import HurdleModel
from pymc_models.priors.population import MIN_GROUP_COUNT
from pymc_models.priors.provenance import Origin, Provenance
from pymc_models.priors.types import Pooled


@dataclass(frozen=True, eq=False)
class PriorOptions:
    """A prior, and the references to vet it against."""

    prior: PriorSource = "pooled"
    plausible: Sequence[float] | None = None
    history: HistoryLike | None = None
    override: str | None = None
    control: str | None = None
    """The arm that a sceptical prior's lifts are measured from."""
    seed: int = 0
    policy: Policy = POLICY
    is_randomised: bool = False
    """Whether the groups are arms, whose sizes say nothing about their parameters."""


@dataclass(frozen=True, eq=False)
class GatedModel:
    """A model, with the gate's verdict on its prior."""

    model: Model
    gate_result: GateResult
    options: PriorOptions
    past: Dataset | None = None
    """The history as it was read."""

    def with_prior(self, prior: PriorSource, data: Dataset | None = None) -> "GatedModel":
        """The model under another prior, judged by the same references. It may be rejected."""
        references = self.gate_result.references
        plausible = next(iter(references.ranges), None)
        history = next(iter(references.histories), None)
        options = replace(self.options, prior=prior, plausible=plausible, override=None)
        return _evaluate(data or self.model.data, options, history, self.past)

    def with_data(self, data: Dataset) -> "GatedModel":
        """The model of other rows under the same resolved prior, such as one test of many."""
        model = _build(data, self.gate_result, self.options, self.past)
        return replace(self, model=model)


def evaluate_model(data: Dataset, options: PriorOptions) -> GatedModel:
    """Resolve the prior's defaults, vet it and build the model. A rejection is not raised."""
    plausible = options.plausible
    if (
        data.spend is not None
        and plausible is not None
        and validate_bounds(plausible, "plausible")[1] > 1
    ):
        raise InputError(
            "With revenue, the plausible range is that of conversion: the share of visitors who "
            "buy, such as 0.01 0.05."
        )
    past = None
    if options.history is not None:
        past = read_past_dataset(options.history, data.columns, **get_arm_options(data))
    return evaluate_model_with_past(data, options, past)


def evaluate_model_with_past(
    data: Dataset, options: PriorOptions, past: Dataset | None
) -> GatedModel:
    """As `evaluate_model`, given the history as it was read."""
    if isinstance(stated := read_prior(options.prior)[0], Pooled):
        _validate_level_spreads(stated, data)
        data = data if stated.tails == "light" else set_aside_wild_values(data)
    if past is None:
        return _evaluate(data, options, None, None)
    return _evaluate(data, replace(options, history=None), select_past_groups(past), past)


def build_gated_model(data: Dataset, options: PriorOptions) -> GatedModel:
    """As `evaluate_model`, but raises `PriorRejected` unless there is an override."""
    gated = evaluate_model(data, options)
    gated.gate_result.raise_if_rejected()
    return gated


def _list_levels(data: Dataset) -> set[str]:
    levels = {*data.factors, *(["covariate"] if data.covariates else [])}
    return levels | ({"trend", "cell"} if "period" in levels else set())


def _validate_level_spreads(prior: Pooled, data: Dataset) -> None:
    for level in prior.level_spreads:
        if level not in _list_levels(data) or not needs_multilevel_model(data):
            raise InputError(
                f"The prior has a {level}_spread, but this table's model has no such level of its "
                "own. Give the column for it, or use spread."
            )


def _evaluate(
    data: Dataset, options: PriorOptions, history: Family | None, past: Dataset | None
) -> GatedModel:
    stated, record = read_prior(options.prior)
    if isinstance(stated, Pooled) and options.is_randomised and len(data.labels) >= MIN_GROUP_COUNT:
        stated = replace(stated, size_trend=False)
    if isinstance(stated, Pooled) and data.arm_counts is not None:
        stated = stated.simplify()  # a meta-analysis has normal effects, as is standard
    result = evaluate_prior(
        stated, record, get_gate_totals(data), options.plausible, history, options.override,
        options.policy, options.seed, has_outcomes=data.has_outcomes,
        level_count=len(_list_levels(data)),
    )  # fmt: skip
    if data.adjustment:
        result = replace(result, data=data.totals)
    has_scale = result.references or result.prior.provenance.scaled_to == "history"
    if isinstance(stated, Pooled) and not (data.rows.has_known_noise or has_scale):
        # The standard errors were estimated from the outcomes, so they are not a design.
        if data.has_outcomes:
            result = replace(result, prior=_scale_to_measurements(stated, data.rows.outcome))
        elif not (stated.centre and stated.spread):
            model = _build(data, result, options, past)
            return GatedModel(model, replace(result, prior=stated), options, past)
    model = _build(data, result, options, past)
    if model.control_index:
        result = replace(result, control_index=model.control_index)
    if isinstance(model, HurdleModel):
        orders = model.orders if data.has_outcomes else None
        result = replace(result, subject="conversion", orders=orders)
        if orders and orders.order_count and orders.past_order_count:
            gate = judge_spend_prior(model.spend, _get_orders(past), options.policy, options.seed)
            override = result.override if gate.passed else options.override or result.override
            result = replace(result, spend_gate=gate, override=override)
    return GatedModel(model, result, options, past)


def _build(data: Dataset, result: GateResult, options: PriorOptions, past: Dataset | None) -> Model:
    control = result.rule.get("control") if options.control is None else options.control
    return build_model(data, result.prior, control=control, past_orders=_get_orders(past))


def _get_orders(data: Dataset | None) -> Floats:
    return np.empty(0) if data is None or data.spend is None else data.spend[data.spend > 0]


def _scale_to_measurements(prior: Pooled, values: Floats) -> Pooled:
    """`prior`, with any part that it leaves to the defaults scaled to `values`."""
    if prior.centre and prior.spread:
        return prior
    mean, sd = float(np.mean(values)), float(np.std(values))
    is_default = not (prior.centre or prior.spread)
    origin: Origin = "default_spread" if prior.centre else "default_centre"
    subject = "the default," if is_default else "as given, with its default"
    return replace(
        prior,
        centre=prior.centre or Cauchy(mean, 10 * sd),
        spread=prior.spread or HalfCauchy(sd),
        source=f"{subject} scaled to these same measurements",
        provenance=Provenance("default" if is_default else origin, "measurements"),
    )
