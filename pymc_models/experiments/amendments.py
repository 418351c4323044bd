"""Build a plan from a user's arguments, and amend it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from checks import storage
from checks.display.formatting import format_list
from checks.errors import InputError
from checks.gate.verdict import PriorRejected
from pymc_models.data.columns import find_control
from pymc_models.decisions.validators import validate_numbers
from pymc_models.distributions import Gamma
from pymc_models.experiments.metrics import METRICS, Metric
from pymc_models.experiments.plan import ExperimentPlan, get_unpooled_prior, normalize_labels
from pymc_models.experiments.record import ExperimentRecord, PlanVersion, get_timestamp
from pymc_models.gate.evaluation import PriorSource, read_prior
from pymc_models.gate.history import HistoryLike
from pymc_models.gate.saved import SavedPrior, is_prior_path
from pymc_models.priors.types import Fixed, Sceptical


class VettingOptions(NamedTuple):
    """The arguments that accompany a prior."""

    plausible: tuple[float, float] | None = None
    history: HistoryLike | None = None
    override: str | None = None

    @property
    def is_empty(self) -> bool:
        return all(value is None for value in self)


def build_initial_plan(
    source: PriorSource, options: VettingOptions, *, metric: str, **settings: Any
) -> ExperimentPlan:
    """Build a plan in which settings that are None come from the rule saved with the prior."""
    if str(metric) not in METRICS:
        raise InputError.unknown("metric", metric, METRICS)
    prior = build_saved_prior(source, METRICS[metric], options)
    saved = {name: value for name, value in asdict(prior.rule).items() if settings[name] is None}
    revenue_model = "hurdle" if metric == "revenue" else None
    return _build_plan(prior=prior, metric=metric, revenue_model=revenue_model, **settings | saved)


def amend_plan(
    record: ExperimentRecord, reason: str, changes: Mapping[str, Any]
) -> ExperimentRecord:
    """Append a plan version that applies `changes`."""
    if not isinstance(reason, str) or not reason.strip():
        raise InputError("A change of plan needs a written reason, which every status reports.")
    previous, changes = record.plan, dict(changes)
    options = VettingOptions(*(changes.pop(name, None) for name in VettingOptions._fields))
    amendable = [name for name in previous.settings if name != "metric"]
    for name in changes.keys() - amendable:
        raise InputError.unknown("setting to amend called", name, amendable)
    if "prior" in changes:
        prior = changes["prior"] or "shared"
        options = _inherit_references(options, prior, previous.prior)
        changes["prior"] = build_saved_prior(prior, previous.metric_model, options)
    elif not options.is_empty:
        raise InputError("Each of plausible, history and override goes with a prior. Give prior.")
    if "arms" in changes:
        changes = _select_arm_settings(normalize_labels(changes["arms"]), record) | changes
    plan = _build_plan(control=previous.control, **asdict(previous) | changes)
    if plan == previous:
        raise InputError("The amendment changes nothing. Give a setting with a new value.")
    version = PlanVersion(get_timestamp(), len(record.rounds), reason, plan)
    return replace(record, plans=[*record.plans, version])


def build_saved_prior(prior: PriorSource, metric: Metric, options: VettingOptions) -> SavedPrior:
    """Vet `prior`, and return the record that makes the plan independent of other files."""
    if metric.uses_orders:
        _validate_conversion_prior(prior, options)
    if is_prior_path(prior) and options.is_empty:
        return storage.load(SavedPrior, str(prior))
    from pymc_models.gate.api import vet

    family = metric.family.__name__.lower()
    with tempfile.TemporaryDirectory() as directory:
        vetting = vet(prior, family=family, save=Path(directory, "prior.json"), **options._asdict())
    if not vetting.passed or vetting.record is None:
        raise PriorRejected(vetting)
    return vetting.record


def _validate_conversion_prior(prior: PriorSource, options: VettingOptions) -> None:
    """Reject a prior that is evidently on revenue per visitor."""
    stated, record = read_prior(prior)
    if isinstance(stated, Sceptical):
        return
    is_gamma = isinstance(stated, Fixed) and isinstance(stated.distribution, Gamma)
    plausible = (
        () if options.plausible is None else validate_numbers("plausible", options.plausible)
    )
    if is_gamma or (record and record.family != "rates") or max(plausible, default=0) > 1:
        raise InputError(
            "With metric 'revenue', prior and plausible are about conversion, the share of "
            "visitors who buy: give flat, beta(5,95) or range(0.02,0.1), for example."
        )


def _build_plan(*, arms: object, control: object, **settings: Any) -> ExperimentPlan:
    """Move the control to the front, and verify that the prior suits the plan."""
    if settings["looks"] is None:
        raise InputError("A plan needs its looks: the cumulative size per arm after each round.")
    labels = normalize_labels(arms)
    control_index = find_control(labels, control)
    order = sorted(range(len(labels)), key=lambda index: index != control_index)
    for name in ("value", "cost"):
        values = () if settings[name] is None else validate_numbers(name, settings[name])
        if len(values) == len(labels):
            settings[name] = np.take(values, order)
    plan = ExperimentPlan.from_keywords(arms=[labels[index] for index in order], **settings)
    get_unpooled_prior(plan.run_gate())
    return plan


def _select_arm_settings(arms: list[str], record: ExperimentRecord) -> dict[str, list[float]]:
    """Validate a new list of `arms`, and return their existing values and costs."""
    previous = record.plan
    if previous.control not in arms:
        raise InputError(f"The control, {previous.control!r}, must stay among the arms.")
    added = [repr(arm) for arm in arms if arm not in previous.arms]
    if added and record.rounds:
        raise InputError(
            "An arm can be dropped but not added once there are data: no round so far compares "
            f"{format_list(added)} with the other arms. Start a new experiment."
        )
    return {
        name: [values[previous.arms.index(arm)] for arm in arms]
        for name, values in (("value", previous.value), ("cost", previous.cost))
        if values and len(values) > 1 and not added
    }


def _inherit_references(
    options: VettingOptions, prior: PriorSource, previous: SavedPrior
) -> VettingOptions:
    """Fill in the range and history of the `previous` prior, if both are on the same quantity."""
    if is_prior_path(prior):
        return options
    if len({isinstance(read_prior(each)[0], Sceptical) for each in (previous.prior, prior)}) > 1:
        return options
    if options.plausible is None:
        options = options._replace(plausible=previous.plausible)
    if options.history is None and (history := previous.history):
        groups = np.arange(len(next(iter(history.columns.values()))))
        options = options._replace(history={"group": groups, **history.columns})
    return options
