"""The gate's result for a built-in prior, and the text that discloses the prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from checks.display.formatting import escape_text, format_count, format_number
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from checks.gate.policy import POLICY
from checks.gate.rule import UNBOUNDED
from checks.gate.verdict import Judgement, PriorRejected, Verdict
from pymc_models.distributions import Conjugate, Normal
from pymc_models.families.base import Family
from pymc_models.families.contrasts import Contrasts
from pymc_models.gate.assumptions import AssumptionTest
from pymc_models.gate.conflict import check_range_conflict
from pymc_models.gate.predictions import (
    PredictionRow,
    predict_exchangeable_groups,
    predict_multilevel_groups,
)
from pymc_models.gate.range_rule import assess_prior
from pymc_models.gate.references import References
from pymc_models.gate.saved import SavedPrior
from pymc_models.models.base import Model
from pymc_models.models.factory import needs_multilevel_model
from pymc_models.models.hurdle import HurdleModel
from pymc_models.models.shared_baseline import compute_shared_prior
from pymc_models.models.spend import (
    PSEUDO_ORDER_COUNT,
    OrderSummary,
)
from pymc_models.priors.types import (
    Complete,
    Empirical,
    Fixed,
    Pooled,
    Prior,
    Sceptical,
    SharedBaseline,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_VETTED = "not vetted"


class WorthUnit(NamedTuple):
    """A unit for the prior effective sample size, where the family's own would mean nothing."""

    name: str
    """In the singular: 'pseudo-order'."""
    per_size: float
    """How many of it one unit of `Family.size` amounts to."""


@dataclass(frozen=True, repr=False, eq=False)
class GateResult:
    """The prior that a fit will use, with the gate's verdict on it."""

    prior: Prior
    data: Family
    references: References
    gate: Verdict | None
    """None when there was nothing to vet against."""
    left_out: tuple[str, ...] = ()
    """The reason for each reference that was excluded."""
    override: str | None = None
    """The reason for using the prior, if it was rejected."""
    record: SavedPrior | None = None
    suggestion: Prior | None = None
    """For a rejected prior, one that the gate would accept."""
    seed: int = 0
    has_outcomes: bool = True
    """False if `data` is a design, whose outcomes are placeholders."""
    control_index: int = 0
    """The arm that a sceptical prior's lifts are measured from."""
    subject: str = ""
    """What the prior is on, in a model with several priors: 'conversion'."""
    worth_unit: WorthUnit | None = None
    orders: OrderSummary | None = None
    """For revenue, what the prior on spend was scaled to."""
    spend_gate: Verdict | None = None
    """The verdict on the prior on spend, if there are past orders."""

    def raise_if_rejected(self) -> None:
        """Raise `PriorRejected` if the verdict is 'reject' and there is no override."""
        if not self.passed:
            raise PriorRejected(Vetting.from_gate_result(self))

    @property
    def passed(self) -> bool:
        """Whether the prior may be used."""
        return self.verdict != "reject" or self.override is not None

    @property
    def verdict(self) -> str:
        """'pass', 'warn', 'reject' or 'not vetted'."""
        if self.spend_gate and not self.spend_gate.passed:
            return "reject"
        return self.gate.verdict if self.gate else NOT_VETTED

    @property
    def reasons(self) -> list[str]:
        no_reference = [] if self.left_out else ["No plausible range or history was given."]
        left_out = [f"{reason[0].upper()}{reason[1:]}." for reason in self.left_out]
        return (self.gate.reasons if self.gate else no_reference) + left_out

    @property
    def rule(self) -> dict[str, Any]:
        """The settings of `decide` that were saved with the prior."""
        settings = msgspec.structs.asdict(self.record.rule) if self.record else {}
        return {name: value for name, value in settings.items() if value is not None}

    @property
    def worth(self) -> float | None:
        """The prior effective sample size, or None if it is estimated from the groups."""
        match self.prior:
            case SharedBaseline():
                return float(self._shared_prior.worth) if self._shared_prior else None
            case Fixed(Conjugate() as given) | Complete(Conjugate() as given):
                return float(given.worth)
            case Sceptical(lift=lift) if self.has_outcomes and self.data.size.any():
                # The size per arm at which two arms estimate the lift with the prior's variance.
                total = self.data.aggregate_all()
                variance = total.approximate_link_moments()[1]
                sd = np.ptp(lift.ppf(np.array([0.158655, 0.841345]))) / 2
                return float(2 * variance[0] * total.size[0] / sd**2)
        return None

    @cached_property
    def range_conflict(self) -> AssumptionTest | None:
        """The test of the first plausible range that the data lie outside, if there is one."""
        control = self.control_index if isinstance(self.prior, Sceptical) else None
        ranges = self.references.ranges if self.has_outcomes else ()
        tests = (check_range_conflict(bounds, self.data, control) for bounds in ranges)
        return next((test for test in tests if test.found), None)

    @property
    def disclosure(self) -> str:
        """The prior, its effective sample size, its source and the gate's verdict, as text."""
        return self.disclose()

    def disclose(self, learned: float | None = None, *, with_conflict: bool = True) -> str:
        """The disclosure, with the effective sample size that a pooled prior has `learned`."""
        if (worth := self.worth) is not None:
            worth_text = f"worth {self._describe_worth(worth)}"
            worth_text += " an arm" * isinstance(self.prior, Sceptical)
            if self._shared_prior:
                worth_text = f"which starts every arm from {self._shared_prior}, {worth_text}"
        elif isinstance(self.prior, SharedBaseline):
            worth_text = "which is worth one event at the typical rate of a test's arms"
        elif isinstance(self.prior, Sceptical):
            worth_text = "whose worth in pseudo-observations depends on the base rate"
        elif learned is not None:
            worth_text = f"here worth {self._describe_worth(learned)}"
        else:
            worth_text = "which learns its worth in pseudo-observations from the groups"
        default_source = "fitted to these data" if isinstance(self.prior, Empirical) else "as given"
        source = escape_text(self.prior.source or default_source)
        subject = f"The prior on {self.subject}" if self.subject else "The prior"
        parts = [f"{subject} is {self.prior} ({source}), {worth_text}; {self._describe_verdict()}."]
        if with_conflict and self.range_conflict:
            parts.insert(0, self.range_conflict.detail)
        if self.override is not None:
            parts.append(f'It is used under an override: "{escape_text(self.override)}".')
        if self.record:
            parts.append(self.record.description)
        if self.orders:
            parts.append(_disclose_spend_prior(self.orders, self.spend_gate))
        return " ".join(parts)

    @cached_property
    def _shared_prior(self) -> Conjugate | None:
        """What a shared baseline amounts to on these data, if there are any."""
        if isinstance(self.prior, SharedBaseline) and self.has_outcomes and self.data.size.any():
            return compute_shared_prior(self.data)
        return None

    def _describe_worth(self, worth: float) -> str:
        if (unit := self.worth_unit) is None:
            return self.data.describe_worth(worth)
        return format_count(float(f"{worth * unit.per_size:.3g}"), unit.name)

    def _describe_verdict(self) -> str:
        exclusions = " and ".join(self.left_out)
        if self.gate is None:
            reason = exclusions or "no plausible range or history was given"
            return f"it is {NOT_VETTED}, since {reason}"
        ending = _describe_grade(self.gate)
        return f"{ending} against {self.references}" + (exclusions and f" ({exclusions})")

    def details(self) -> Mapping[str, object]:
        """The JSON keys `prior` and `gate`."""
        record = self.record
        return {
            "prior": {
                "name": str(self.prior),
                "spec": self.prior.spec,
                "source": self.prior.source,
                "worth": self.worth,
                "fixed_at": record.fixed_at if record else None,
                "edited": record.edited if record else None,
            },
            "gate": {
                "inside": None,
                **(self.gate.details() if self.gate else {}),
                "verdict": self.verdict,
                "reasons": self.reasons,
                "plausible": next(iter(self.references.ranges), None),
                "data_outside_range": self.range_conflict is not None,
                "override": self.override,
                "suggestion": self.suggestion.spec if self.suggestion else None,
            },
            **(
                {"spend_prior": _describe_spend_prior(self.orders, self.spend_gate)}
                if self.orders
                else {}
            ),
        }

    def findings(self) -> Sequence[Finding]:
        detail = " ".join(self.reasons)
        if self.gate is None:
            findings = [Finding("Prior gate", "not run", f"The prior is {NOT_VETTED}. {detail}")]
        else:
            detail += "" if self.override is None else f' Overridden: "{self.override}".'
            findings = [self.gate.findings()[0]._replace(detail=detail)]
        if self.spend_gate:
            findings += [self.spend_gate.findings()[0]._replace(check="Prior gate: spend")]
        if self.range_conflict:
            findings.insert(0, self.range_conflict.finding)
        if record := self.record:
            findings += [
                Finding("Prior on record", "warn" if record.edited else "pass", record.description)
            ]
        return findings

    def charts(self) -> Sequence[Chart]:
        return self.gate.charts() if self.gate else ()


@dataclass(frozen=True, repr=False, eq=False)
class Vetting(GateResult, Result):
    """The gate's verdict on a built-in prior, with what it predicts at the sizes in `data`."""

    title: ClassVar[str] = "Prior check"
    rows_key: ClassVar[str] = "predictions"

    model: Model | None = None
    """The whole model, if a design was given."""
    is_family_assumed: bool = False
    """Whether only the type of the prior's distribution showed that the family is not rates."""

    @classmethod
    def from_gate_result(cls, result: GateResult, model: Model | None = None) -> Self:
        """`result` as a displayable `Result`."""
        return cls(
            prior=result.prior,
            data=result.data,
            references=result.references,
            gate=result.gate,
            left_out=result.left_out,
            override=result.override,
            record=result.record,
            suggestion=result.suggestion,
            seed=result.seed,
            has_outcomes=result.has_outcomes,
            control_index=result.control_index,
            subject=result.subject,
            worth_unit=result.worth_unit,
            orders=result.orders,
            spend_gate=result.spend_gate,
            model=model,
        )

    @property
    def inside(self) -> float | None:
        """The prior's mass in the plausible range, or else where most of the history lies."""
        return self.gate.inside if self.gate else None

    @property
    def text(self) -> str:
        parts = [self.disclosure, self._describe_family(), self._describe_design()]
        if self.gate:
            parts += [*self.gate.reasons, " ".join(self.gate.advice)]
        elif self._rows:
            parts.append(f"{self._prediction.prediction}.")
        if self.spend_gate:
            parts += [*self.spend_gate.reasons, *self.spend_gate.advice]
        return "\n\n".join(filter(None, parts))

    def columns(self) -> Mapping[str, Column]:
        names = PredictionRow._fields
        included = names if self.references.ranges else names[:-1]
        return {name: [row[index] for row in self._rows] for index, name in enumerate(included)}

    def details(self) -> Mapping[str, object]:
        summary = {"verdict": self.verdict, "reasons": self.reasons, "inside": self.inside}
        design = {} if self.model is None else {"model": self.model.name}
        return {
            **summary,
            "family": type(self.data.imputed).__name__.lower(),
            **design,
            **super().details(),
        }

    def provenance(self) -> Mapping[str, str]:
        override = {} if self.override is None else {"override": self.override}
        return {"prior": self.prior.spec, "seed": str(self.seed), **override}

    def charts(self) -> Sequence[Chart]:
        alt = f"What {self.prior} predicts. Verdict: {self.verdict}."
        return [Chart("What the prior predicts", alt, self.plot)] if self._rows else []

    def plot(self) -> "Figure":
        """What the prior predicts, against the references."""
        if not self._rows:
            raise InputError(f"Before any data, {self.prior} predicts nothing to plot.")
        return (self.gate or Verdict((self._prediction,))).plot()

    def require(self, *, strict: bool = False) -> "Vetting":
        """For a test suite: fail on 'reject' or 'not vetted', and on 'warn' too if strict."""
        __tracebackhide__ = True
        if not self.gate or not self.passed or (strict and self.verdict != "pass"):
            raise AssertionError(self.text)
        return self

    @cached_property
    def _prediction(self) -> Judgement:
        bounds = next(iter(self.references.ranges), UNBOUNDED)
        return assess_prior(self.prior, type(self.data.imputed), bounds, POLICY)

    @property
    def _needs_measurements(self) -> bool:
        """Whether a default has no scale until the measurements exist."""
        return isinstance(self.prior, Pooled) and not (self.prior.centre and self.prior.spread)

    @cached_property
    def _rows(self) -> list[PredictionRow]:
        """Predictive quantiles in the long run, and at the design's minimum and maximum size."""
        if isinstance(self.prior, Empirical) or self._needs_measurements:
            return []
        summary, bounds = self._prediction.summary, self._prediction.plausible
        rows = [
            PredictionRow("long run", summary.median, summary.lower, summary.upper, summary.inside)
        ]
        if isinstance(self.prior, Sceptical) or isinstance(self.data, Contrasts):
            return rows  # a contrast's standard error is unknown before its outcomes
        rng = np.random.default_rng(self.seed)
        model = self.model.conversion if isinstance(self.model, HurdleModel) else self.model
        if model and needs_multilevel_model(model.data):
            return rows + predict_multilevel_groups(model, bounds, rng)
        return rows + predict_exchangeable_groups(self.prior, self.data, bounds, rng)

    def _describe_family(self) -> str:
        if not self.is_family_assumed:
            return ""
        family = type(self.data.imputed).__name__.lower()
        text = (
            f"The family was assumed to be {family} ({' and '.join(self.data.arrays)}), from the "
            "prior's distribution. To state it, give family."
        )
        match self.prior:
            case (
                Pooled(Normal() as normal)
                | Fixed(Normal() as normal)
                | Complete(Normal() as normal)
            ):
                text += (
                    " For a prior on the log odds of a rate, write "
                    f'"pooled(centre=logitnormal({normal.mu:g},{normal.sigma:g}))".'
                )
        return text

    def _describe_design(self) -> str:
        if self.model is None:
            return ""
        data = self.model.data
        parts = [
            f"The design has {format_count(len(data.labels), 'group')}, for the {self.model.name} "
            "model. No outcome was read.",
            data.describe_source(),
        ]
        if self._needs_measurements:
            parts.append(
                "The default will take its scale from the measurements. To fix it now, give a "
                "plausible range or a history."
            )
        if data.spend is not None:
            parts.append(
                "The prior on spend will take its scale from the orders, and is not vetted."
            )
        return " ".join(filter(None, parts))


def _describe_grade(gate: Verdict) -> str:
    kinds = gate.ranked[0].kinds
    return {
        "pass": "it passed the gate",
        "warn": f"it passed the gate with a warning ({kinds})",
        "reject": f"the gate rejected it ({kinds})",
    }[gate.verdict]


def _disclose_spend_prior(orders: OrderSummary, gate: Verdict | None) -> str:
    if not orders.order_count + orders.past_order_count:
        return "The prior on spend has no scale."
    verdict = f"it is {NOT_VETTED}, which takes a history of other orders"
    if gate:
        verdict = f"{_describe_grade(gate)} against the history's orders"
    return (
        f"The prior on spend ({_describe_spend_source(orders)}) is worth {PSEUDO_ORDER_COUNT:g} "
        "pseudo-orders a group, at its own prices, and allows for an unseen order of "
        f"{format_number(orders.unseen_order)}; {verdict}."
    )


def _describe_spend_prior(orders: OrderSummary, gate: Verdict | None) -> Mapping[str, object]:
    return {
        "source": _describe_spend_source(orders),
        "worth": PSEUDO_ORDER_COUNT,
        "unseen_worth": orders.unseen_weight,
        "unseen_order": orders.unseen_order,
        "verdict": gate.verdict if gate else NOT_VETTED,
    }


def _describe_spend_source(orders: OrderSummary) -> str:
    history = f" and {orders.past_order_count:,} in the history" * bool(orders.past_order_count)
    count = format_count(orders.order_count, "order")
    return f"the default, scaled to the {count} in these data{history}"
