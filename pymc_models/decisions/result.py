"""`Decision`: the result of comparing the arms of one test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from pymc_models.data.confounding import Confounder
from pymc_models.data.dataset import Dataset
from pymc_models.decisions import text, verdict_text
from pymc_models.decisions.comparison import ArmComparison, Lift
from pymc_models.decisions.guardrails import GuardedVerdict, GuardrailResult, apply_guardrails
from pymc_models.decisions.sample_ratio import SampleRatioCheck
from pymc_models.decisions.sequential import text as replay_text
from pymc_models.decisions.sequential.scenarios import StoppingRuleSimulation
from pymc_models.decisions.sources import ArmDraws
from pymc_models.decisions.stopping_rules import RopeReading
from pymc_models.decisions.value_of_information import AdditionalRound, compute_value_of_information
from pymc_models.fitting.result import Fit
from pymc_models.gate.results import GateResult

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure

_EXTERNAL_PRIOR = "The prior is that of the model behind these draws, and was not vetted here."
_NO_SIMULATION = (
    "Draws do not say how the data arose, so the rule was not replayed: "
    "use plan to see how often it stops on the wrong arm."
)
_WITHHELD_VERDICT = "There is no verdict yet."
_UNGUARDED_SIMULATION = "The replays leave out the guardrails."
_MAX_RELATIVE_LOSS_ARM_COUNT = 100  # each arm's relative loss takes an integral over all the arms


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Decision(Result):
    """Each arm's probability of being best and expected loss; with a rule, also its verdict."""

    title: ClassVar[str] = "Decision"
    rows_key: ClassVar[str] = "arms"

    comparison: ArmComparison
    fit: Fit | None = None
    draws: ArmDraws | None = None
    """The user's own posterior draws, if the decision was made from those."""
    gate_result: GateResult | None = None
    departures: Mapping[str, object] = field(default_factory=dict)
    """The saved value of each option that overrides the rule saved with the prior."""
    sample_ratio: SampleRatioCheck | None = None
    simulation: StoppingRuleSimulation | None = None
    additional_round: AdditionalRound | None = None
    confounder: Confounder | None = None
    """A column that the user must name or decline as strata before there is a verdict."""
    guardrails: Sequence[GuardrailResult] = ()
    seed: int = 0

    @property
    def action(self) -> Literal["stop", "continue"] | None:
        """What the rule says; None if there is no rule, or a column confounds the arms."""
        if not self.comparison.rule or self.confounder:
            return None
        return "continue" if self.choice is None else "stop"

    @property
    def choice(self) -> str | None:
        """The arm to choose, if the rule stops."""
        return self._verdict.choice if self.comparison.rule and not self.confounder else None

    @property
    def leader(self) -> str:
        """The arm with the smallest expected loss."""
        return self.comparison.labels[self.comparison.ranking[0]]

    @property
    def lifts(self) -> Sequence[Lift]:
        """Every other arm's absolute and relative lift over the control."""
        return self.comparison.lifts

    @cached_property
    def value_of_round(self) -> float | None:
        """The value of information of the round given as `more`, in payoff per trial."""
        if self.additional_round is None:
            return None
        return compute_value_of_information(self.comparison.posterior, self.additional_round.design)

    @cached_property
    def relative_loss(self) -> Mapping[str, float] | None:
        """Each arm's expected loss as a fraction of its own rate, where that is defined."""
        posterior, labels = self.comparison.posterior, self.comparison.labels
        is_defined = posterior.has_positive_payoffs and not np.any(posterior.utility.cost)
        if not is_defined or len(labels) > _MAX_RELATIVE_LOSS_ARM_COUNT:
            return None
        return dict(zip(labels, posterior.compute_relative_loss()[:, 0].tolist(), strict=True))

    def plot(self) -> "Figure":
        """The posteriors of the leading arms."""
        from pymc_models.decisions.plots import plot_arms

        return plot_arms(self.comparison)

    def plot_lift(self) -> "Figure":
        """The lift, against any ROPE."""
        from pymc_models.decisions.plots import plot_lift

        return plot_lift(self.comparison)

    def plot_loss(self) -> "Figure":
        """The expected loss of each choice, against any threshold."""
        from pymc_models.decisions.plots import plot_loss

        return plot_loss(self.comparison)

    def plot_stops(self) -> "Figure":
        """The rule's stops by look, in the replays."""
        from pymc_models.decisions.plots import plot_stops

        if self.simulation is None:
            raise InputError("plot_stops needs replays. Give counts, and a threshold or a ROPE.")
        return plot_stops(self.simulation.assumed, self.simulation.identical)

    def to_pymc(self) -> "pm.Model":
        """The generative model, with the data observed."""
        if self.fit is None:
            raise InputError("A decision that was made from draws has no PyMC model.")
        return self.fit.to_pymc()

    @property
    def component_columns(self) -> Mapping[str, Column]:
        """The posterior means of the factors of the arms' parameter, such as conversion."""
        if self.fit is None or self.fit.dataset.adjustment:  # which applies to their product
            return {}
        components = self.fit.model_summary.component_columns
        return {
            name: values for name, values in components.items() if f"{name}_lower" in components
        }

    @property
    def guardrail_columns(self) -> Mapping[str, Column]:
        """Each arm's lift and reading on each guardrail. The control's are None."""
        columns: dict[str, Column] = {}
        for result in self.guardrails:
            for key in ("lift", "reading"):
                by_arm = {row["arm"]: row[key] for row in result.to_dicts()}
                columns[f"{result.guardrail.column} {key}"] = list(
                    map(by_arm.get, self.comparison.labels)
                )
        return columns

    @cached_property
    def _verdict(self) -> GuardedVerdict:
        return apply_guardrails(self.comparison, self.guardrails)

    # Rendering

    @cached_property
    def text(self) -> str:
        comparison = self.comparison
        is_split_broken = bool(self.sample_ratio and self.sample_ratio.is_mismatched)
        verdict = verdict_text.describe_verdict(comparison, is_split_broken)
        if self.confounder:
            verdict = _WITHHELD_VERDICT if comparison.rule else ""
        elif self.guardrails and comparison.rule:
            verdict = verdict_text.describe_guarded_verdict(
                self._verdict, comparison, is_split_broken
            )
        main = [
            verdict if comparison.rule else "",
            *(check.detail for check in self._checks if check.outcome in ("warn", "fail")),
            self.gate_result.disclosure if self.gate_result else _EXTERNAL_PRIOR,
            text.describe_estimates(comparison),
            text.describe_other_arms(comparison),
            text.describe_profits(comparison),
            text.describe_expected_loss(comparison),
            text.describe_trivial_effect(comparison),
            *map(verdict_text.describe_guardrail, self.guardrails),
            "" if comparison.rule else verdict,
        ]
        if self.simulation:
            main.append(replay_text.describe_simulation(self.simulation))
            main.append(_UNGUARDED_SIMULATION * bool(self.guardrails))
            if self.choice == self.leader:
                main.append(replay_text.describe_inflation(self.simulation))
        elif comparison.rule:
            main.append(_NO_SIMULATION)
        if self.additional_round and self.value_of_round is not None:
            requested, _, cost = self.additional_round
            size = text.describe_round_size(requested)
            main.append(text.describe_round_value(comparison, size, self.value_of_round, cost))
        method = [text.describe_relative_lift(comparison)]
        if fit := self.fit:
            arms = sorted((comparison.reference, comparison.challenger))
            components = (
                fit.model_summary.describe_components(arms) if self.component_columns else ""
            )
            method += [fit.dataset.describe_source(), fit.basis, components]
        if draw_count := comparison.posterior.draw_count:
            method.append(f"The figures rest on {draw_count:,} points of the joint posterior.")
        return text.join_paragraphs(main, method)

    def columns(self) -> Mapping[str, Column]:
        comparison, posterior = self.comparison, self.comparison.posterior
        columns: dict[str, Column] = {
            "arm": comparison.labels,
            "mean": posterior.parameter_mean[:, 0],
            "lower": comparison.bounds[0],
            "upper": comparison.bounds[1],
            "p_best": posterior.p_best[:, 0],
            "expected_loss": posterior.expected_loss[:, 0],
        }
        if posterior.utility.is_monetary:
            columns["profit"] = posterior.expected_payoff[:, 0]
            columns["p_profit"] = posterior.compute_p_profit()[:, 0]
        if volume := posterior.utility.volume:
            if posterior.utility.is_monetary:
                columns["total_profit"] = volume * posterior.expected_payoff[:, 0]
            columns["total_loss"] = volume * posterior.expected_loss[:, 0]

        def insert_control(values: Sequence[object]) -> Column:
            return [*values[: comparison.reference], None, *values[comparison.reference :]]

        if comparison.control_index is not None:
            _, _, *figures = zip(*comparison.lifts, strict=True)
            names = ("p_beats_control", "lift", "lift_lower", "lift_upper")
            columns |= zip(names, map(insert_control, figures), strict=False)
        if comparison.rule.rope and (rope := comparison.evaluation.rope):
            columns["p_in_rope"] = insert_control(rope.p_inside[:, 0].tolist())
            columns["reading"] = insert_control([str(RopeReading(r)) for r in rope.readings[:, 0]])
        return {**columns, **self.component_columns, **self.guardrail_columns}

    def details(self) -> Mapping[str, object]:
        comparison, next_round, split = self.comparison, self.additional_round, self.sample_ratio
        adjustment = self.fit.dataset.adjustment if self.fit else None
        return {
            "action": self.action,
            "choice": self.choice,
            "leader": self.leader,
            "unit": text.describe_unit(comparison),
            "rule": comparison.rule or None,
            "interval": {"prob": comparison.rule.prob, "kind": "eti"},
            "lifts": [lift._asdict() for lift in self.lifts],
            "relative_loss": self.relative_loss,
            "guardrails": [row for result in self.guardrails for row in result.to_dicts()],
            "confounder": self.confounder and self.confounder._asdict(),
            "effective_size_ratio": adjustment and adjustment.size_ratios,
            "replays": self.simulation and self.simulation.to_dict(),
            "next_round": next_round and {"value": self.value_of_round, "cost": next_round.cost},
            "split": split and {"broken": split.is_mismatched, "p_value": split.p_value},
            **(self.gate_result.details() if self.gate_result else {}),
            "checks": [finding._asdict() for finding in self.findings()],
            "columns": self.fit.dataset.columns if self.fit else {},
        }

    def findings(self) -> Sequence[Finding]:
        return [*(self.gate_result.findings() if self.gate_result else ()), *self._checks]

    def charts(self) -> Sequence[Chart]:
        charts = [
            Chart("The arms", "The posterior of each leading arm.", self.plot),
            Chart("The lift", "The lift's posterior and interval, and any ROPE.", self.plot_lift),
            Chart("The stakes", "Each choice's expected loss, and any threshold.", self.plot_loss),
        ]
        if self.simulation:
            alt = "The share of replays that stop at each look, rightly and wrongly."
            charts.append(Chart("How the rule behaves", alt, self.plot_stops))
        return charts

    def provenance(self) -> Mapping[str, str]:
        dataset = None if self.fit is None else self.fit.dataset
        return describe_inputs(dataset, self.gate_result) | {"seed": str(self.seed)}

    @cached_property
    def _checks(self) -> Sequence[Finding]:
        findings = [*self.fit.checks, *self.fit.posterior.findings()] if self.fit else []
        if self.confounder and self.fit and (table := self.fit.dataset.table):
            detail = verdict_text.describe_confounder(
                self.confounder, table.format_option("strata")
            )
            findings.insert(0, Finding("Confounding", "warn", detail))
        if self.draws:
            findings += _check_convergence(self.draws)
        findings += check_saved_rule(self.departures)
        if check := self.sample_ratio:
            detail = verdict_text.describe_sample_ratio(check)
            findings.append(Finding("Split", "warn" if check.is_doubtful else "pass", detail))
        return findings


def _check_convergence(draws: ArmDraws) -> Sequence[Finding]:
    if len(draws.values) == 1:
        return [Finding("Convergence", "not run", "The draws are not split into chains.")]
    from checks.sampling.convergence import diagnose

    return diagnose({draws.quantity: draws.values}, diverging=draws.diverging).findings()


def check_saved_rule(departures: Mapping[str, object]) -> list[Finding]:
    """A warning if any option overrides the rule saved with the prior."""
    return [Finding("Saved rule", "warn", verdict_text.describe_departures(departures))] * bool(
        departures
    )


def describe_inputs(dataset: Dataset | None, gate_result: GateResult | None) -> dict[str, str]:
    """The provenance of a decision's data and prior."""
    provenance = {}
    if dataset and dataset.table is not None:
        provenance = {"input": dataset.table.source, "digest": dataset.table.digest}
    elif dataset:
        arms = [f"{label}: {dataset.totals.describe(i)}" for i, label in enumerate(dataset.labels)]
        provenance = {"input": "; ".join(arms)}
    if gate_result:
        provenance["prior"] = gate_result.prior.spec
        if gate_result.override is not None:
            provenance["override"] = gate_result.override
    return provenance
