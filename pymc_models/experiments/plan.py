"""The settings of an experiment that are fixed before its data."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from checks.arrays import Floats
from checks.errors import InputError
from checks.gate.policy import POLICY
from pymc_models.data.columns import validate_distinct_columns
from pymc_models.decisions.options import require_positive_payoffs
from pymc_models.decisions.sequential.design import build_schedule
from pymc_models.decisions.sources import validate_arms
from pymc_models.decisions.stopping_rules import StoppingRule
from pymc_models.decisions.updating import get_analysis_prior
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.validators import validate_numbers
from pymc_models.distributions import Conjugate
from pymc_models.experiments.metrics import METRICS, VERSION_1_REVENUE, Metric, MetricName
from pymc_models.experiments.samples import ArmSample
from pymc_models.families.binomial import Rates
from pymc_models.gate.evaluation import evaluate_prior
from pymc_models.gate.results import GateResult
from pymc_models.gate.saved import SavedPrior
from pymc_models.priors.types import Sceptical, SharedBaseline
from pymc_models.segmenting.visitors import MAX_ARM_COUNT
from pymc_models.tables.cells import format_cell

# Changing any of these defines a new stopping rule, whose streak of looks restarts.
_RULE_FIELDS = (
    "arms", "prior", "threshold", "rope", "relative_rope", "sustained_rounds", "prob",
    "lower_is_better", "value", "cost",
)  # fmt: skip


class ExperimentPlan(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `Experiment.new`, under the same names. The first arm is the control."""

    arms: list[str]
    metric: MetricName = "conversion"
    outcome: str | None = None
    looks: list[float]
    threshold: float | None = None
    rope: tuple[float, float] | None = None
    relative_rope: bool = False
    sustained_rounds: int | None = None
    prob: float = 0.89
    lower_is_better: bool = False
    value: list[float] | None = None
    cost: list[float] | None = None
    volume: float | None = None
    round_cost: float | None = None
    by: list[str] = []
    allocation: Literal["even", "thompson"] = "even"
    by_segment: bool = False
    control_share: float | None = None
    prior: SavedPrior
    revenue_model: Literal["hurdle"] | UnsetType = UNSET
    """Not an argument. It is absent from format version 1, whose revenue is quasi-Poisson."""

    @classmethod
    def from_keywords(cls, **settings: Any) -> Self:
        """Convert and validate a user's values. A value of None selects the field's default."""
        fields = {
            name: _convert_setting(name, value)
            for name, value in settings.items()
            if value is not None and value is not UNSET
        }
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            if isinstance(error.__cause__, InputError):
                raise error.__cause__ from None
            raise InputError(f"The plan is invalid: {str(error).replace('$.', '')}.") from None

    def __post_init__(self) -> None:
        validate_arms(self.arms)
        if len(self.arms) > MAX_ARM_COUNT or not all(self.arms):
            raise InputError(f"arms must be at most {MAX_ARM_COUNT} non-empty names.")
        family = self.metric_model.family if self.metric == "events" else Rates
        build_schedule(family, self.looks, np.ones(1))
        if not self.rule:
            raise InputError(
                "A plan needs a rule: give threshold, the largest acceptable expected loss, or "
                "rope, the range of lifts that are too small to act on."
            )
        utility = self.utility
        if self.relative_rope:
            require_positive_payoffs(self.metric != "mean" and bool(np.all(utility.value > 0)))
            require_positive_payoffs(bool(np.all(utility.cost <= 0)))
        if self.round_cost is not None and not (self.volume and 0 <= self.round_cost < np.inf):
            raise InputError(
                f"round_cost={self.round_cost:g} must be non-negative, and needs a volume."
            )
        if self.outcome:
            by = [("segment column", name.casefold()) for name in self.by]
            validate_distinct_columns([("outcome", self.outcome.casefold()), *by])
        if self.by_segment and not (self.by and self.allocation == "thompson"):
            raise InputError("by_segment needs Thompson allocation, and segment columns in 'by'.")
        max_share = 1 - (len(self.arms) - 1) / 100
        if self.control_share is not None and not 0.01 <= self.control_share <= max_share:
            raise InputError(
                f"control_share must be between 0.01 and {max_share:g}, not {self.control_share:g}."
            )

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that are arguments of `Experiment.new`."""
        return {k: v for k, v in msgspec.structs.asdict(self).items() if k != "revenue_model"}

    @property
    def control(self) -> str:
        return self.arms[0]

    @property
    def metric_model(self) -> Metric:
        is_version_1 = self.metric == "revenue" and self.revenue_model is UNSET
        return VERSION_1_REVENUE if is_version_1 else METRICS[self.metric]

    @property
    def rule(self) -> StoppingRule:
        default = 1 if self.threshold is None else 2
        sustained = default if self.sustained_rounds is None else self.sustained_rounds
        return StoppingRule(self.threshold, self.rope, self.relative_rope, self.prob, sustained)

    @property
    def utility(self) -> Utility:
        return Utility.from_options(
            len(self.arms), self.value, self.cost, self.volume, self.lower_is_better
        )

    @property
    def increments(self) -> Floats:
        """The size per arm that each planned look adds."""
        return np.diff(self.looks, prepend=0.0)

    def get_increment(self, look_index: int) -> float:
        """The increment of one look. Looks beyond the plan repeat the last increment."""
        return float(self.increments[min(look_index, len(self.looks) - 1)])

    def run_gate(self, sample: ArmSample | None = None) -> GateResult:
        """Resolve the prior's defaults for `sample`, or raise `PriorRejected`."""
        data = self.metric_model.family.create_empty(len(self.arms))
        if sample is not None:
            data = self.metric_model.build_data(sample).take(np.s_[:, 0])
        prior = self.prior.to_prior()
        gate_result = evaluate_prior(prior, self.prior, data, None, None, None, POLICY, 0)
        gate_result.raise_if_rejected()
        return self.metric_model.annotate_gate_result(gate_result, sample)

    def has_same_rule(self, other: Self) -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in _RULE_FIELDS)


def get_unpooled_prior(gate_result: GateResult) -> Conjugate | Sceptical | SharedBaseline:
    """The prior in the form that `compute_arm_posterior` takes."""
    if not isinstance(
        prior := get_analysis_prior(gate_result.prior), Conjugate | Sceptical | SharedBaseline
    ):
        raise InputError(
            "An experiment's prior cannot pool its arms. Give shared, flat, a distribution such as "
            "beta(12,88), range(lo,hi), or sceptical(sd)."
        )
    return prior


def normalize_labels(labels: Any) -> list[str]:
    """One label or several, as a list of the strings that a table would hold."""
    is_collection = isinstance(labels, Iterable) and not isinstance(labels, str)
    return [format_cell(label).strip() for label in (labels if is_collection else [labels])]


def _convert_setting(name: str, value: Any) -> Any:
    """Convert to built-in types, wrapping a scalar where the field is a list."""
    if name in ("looks", "value", "cost", "rope"):
        return validate_numbers(name, value).tolist()
    if name == "by":
        return list(dict.fromkeys(normalize_labels(value)))
    return value.item() if isinstance(value, np.generic) else value
