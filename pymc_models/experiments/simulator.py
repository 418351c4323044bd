"""Whole experiments simulated under known true rates, in batches, and scored.

Simulated rounds get the same analysis as real ones, from the sums that a file would store.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from checks.arrays import Bools, Floats
from checks.display.formatting import format_count, format_number, format_percent
from checks.display.progress import open_progress_bar
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from pymc_models.decisions.arm_posterior import ArmPosterior
from pymc_models.decisions.result import describe_inputs
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics, TrueArmValues
from pymc_models.decisions.sequential.simulation import simulate_stopping_rule
from pymc_models.decisions.stopping_rules import RuleEvaluation
from pymc_models.decisions.text import join_paragraphs
from pymc_models.decisions.validators import validate_integer
from pymc_models.distributions import Conjugate
from pymc_models.experiments.allocation import (
    compute_initial_shares,
    compute_next_shares,
    compute_thompson_shares,
    get_min_control_share,
)
from pymc_models.experiments.plan import get_unpooled_prior
from pymc_models.experiments.plan_text import describe_plan, format_size_with_unit
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.scenarios import ExperimentScenario
from pymc_models.gate.results import GateResult
from pymc_models.priors.types import Sceptical, SharedBaseline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SIMULATION_COUNT = 100_000
_BATCH_CELL_COUNT = 1_000_000


class RoundScores(NamedTuple):
    """Each field has an entry per round: a sum over the experiments, divided by their number."""

    running: Floats
    ships: Floats
    """Stops on an arm other than the control."""
    wrong_ships: Floats
    """Those of `ships` in which the arm is truly no better than the control."""
    regret: Floats
    """The payoff that the round's visitors lost by not all getting their segment's best arm."""
    covered: Floats
    """The fraction of lifts whose credible interval contains the true lift."""
    covered_at_end: Floats
    """`covered`, for the experiments that ended in this round."""
    choice_regret: Floats
    """The regret per visitor of those experiments' choice, which is the control if none stops."""


@dataclass(frozen=True, eq=False)
class RunningExperiments:
    """A batch of simulated experiments, which are on the last axis of `rounds`."""

    scenario: ExperimentScenario
    prior: Conjugate | Sceptical | SharedBaseline
    count: int
    rounds: tuple[ArmSample, ...] = ()
    p_best: Floats | None = None
    """From the last look's posterior, which Thompson allocation reuses."""

    @cached_property
    def round_totals(self) -> list[ArmSample]:
        return [each.combine_segments(self.scenario.plan.by_segment) for each in self.rounds]

    @cached_property
    def posterior(self) -> ArmPosterior:
        plan = self.scenario.plan
        sample = ArmSample.combine_rounds(self.round_totals)
        return plan.metric_model.compute_posterior(sample, self.prior, plan.utility, True)

    @cached_property
    def true_rates(self) -> Floats:
        """Each arm's true rate, averaged over the segments and the rounds so far."""
        rates = [self.scenario.get_rates(look).mean(axis=0) for look in range(len(self.rounds))]
        weights = self.scenario.plan.increments[: len(rates)]
        return np.asarray(np.average(rates, axis=0, weights=weights))[:, None]

    def compute_allocation(self) -> Floats:
        plan = self.scenario.plan
        if not self.rounds or plan.allocation == "even":
            return compute_initial_shares(plan)[:, None]
        if self.p_best is not None and not plan.by_segment:
            return compute_thompson_shares(self.p_best, get_min_control_share(plan))
        return compute_next_shares(plan, self.prior, self.rounds)

    def advance(self, look: int, rng: np.random.Generator) -> Self:
        shares = np.broadcast_to(
            self.compute_allocation(), (*self.scenario.rates.shape, self.count)
        )
        sample = self.scenario.sample_round(look, self.scenario.plan.increments[look], shares, rng)
        return replace(self, rounds=(*self.rounds, sample))

    def select(self, tests: Bools) -> Self:
        rounds = tuple(sample.rearrange(lambda cells: cells[..., tests]) for sample in self.rounds)
        is_adaptive = self.scenario.plan.allocation == "thompson"
        p_best = self.posterior.p_best[:, tests] if is_adaptive else None
        return replace(self, count=int(tests.sum()), rounds=rounds, p_best=p_best)


@dataclass(frozen=True, eq=False)
class ExperimentProcess:
    """The `SequentialProcess` of an experiment's plan, with its allocation and segments."""

    scenario: ExperimentScenario
    prior: Conjugate | Sceptical | SharedBaseline
    control_index: int = 0

    @cached_property
    def sizes(self) -> Floats:
        return np.outer(self.scenario.plan.looks, np.ones(len(self.scenario.plan.arms)))

    @cached_property
    def batch_size(self) -> int:
        scenario, plan = self.scenario, self.scenario.plan
        cost = 20 if isinstance(self.prior, Sceptical) or plan.metric == "revenue" else 1
        return max(_BATCH_CELL_COUNT // (cost * scenario.rates.size * len(plan.looks)), 1)

    def start(self, test_count: int, rng: np.random.Generator) -> RunningExperiments:
        return RunningExperiments(self.scenario, self.prior, test_count)


def simulate_experiments(
    scenario: ExperimentScenario, sims: int, seed: int, progress: bool
) -> "ExperimentSimulation":
    if (sims := validate_integer("number of sims", sims, 1)) > MAX_SIMULATION_COUNT:
        raise InputError(f"sims must be at most {MAX_SIMULATION_COUNT:,}, not {sims:,}.")
    plan, rng = scenario.plan, np.random.default_rng(seed)
    even = np.broadcast_to(compute_initial_shares(plan)[:, None], (*scenario.rates.shape, 1))
    # A pilot round gives a flat prior its scale.
    pilot = scenario.sample_round(0, plan.get_increment(0), even, rng).combine_segments(False)
    gate_result = plan.run_gate(pilot)
    gate_result = replace(gate_result, orders=None)  # the pilot's orders scale nothing else
    scores, ended_count = np.zeros((len(RoundScores._fields), len(plan.looks))), 0
    progress_bar = (
        open_progress_bar("Simulating", sims) if progress else nullcontext(lambda _: None)
    )
    with progress_bar as report_progress:

        def record_look(look: int, state: RunningExperiments, evaluation: RuleEvaluation) -> None:
            nonlocal ended_count
            ended = evaluation.stop | (look == len(plan.looks) - 1)
            scores[:, look] += _score_round(look, state, evaluation, ended)
            report_progress(ended_count := ended_count + int(ended.sum()))

        characteristics = simulate_stopping_rule(
            ExperimentProcess(scenario, get_unpooled_prior(gate_result)),
            plan.rule,
            simulation_count=sims,
            rng=rng,
            on_look=record_look,
        )
    round_scores = RoundScores(*scores / sims)
    return ExperimentSimulation(scenario, gate_result, characteristics, round_scores, sims, seed)


def _score_round(
    look: int, state: RunningExperiments, evaluation: RuleEvaluation, ended: Bools
) -> list[float]:
    """The sum over running experiments of each field of `RoundScores`."""
    scenario, plan = state.scenario, state.scenario.plan
    payoff = plan.utility.compute_payoff(state.true_rates)
    p_above_truth = state.posterior.compute_p_lift_above(0, payoff[1:] - payoff[0])
    covered = (np.abs(p_above_truth - 0.5) <= plan.prob / 2).mean(axis=0)
    regret = TrueArmValues.from_rates(state.true_rates, plan.utility, plan.rule).regret[:, 0]
    segment_regret = TrueArmValues.from_rates(
        scenario.get_rates(look).T, plan.utility, plan.rule
    ).regret
    choice = evaluation.choice * evaluation.stop
    terms = (
        state.count,
        choice > 0,
        (choice > 0) & (regret[choice] >= regret[0] * (1 - 1e-9)),
        segment_regret.T[..., None] * state.rounds[-1].statistics.size,
        covered,
        covered * ended,
        regret[choice] * ended,
    )
    return [float(np.sum(term)) for term in terms]


@dataclass(frozen=True, repr=False, eq=False)
class ExperimentSimulation(Result):
    """The operating characteristics of a plan under given true rates, with a row per round."""

    title: ClassVar[str] = "Simulated experiments"
    rows_key: ClassVar[str] = "rounds"

    scenario: ExperimentScenario
    gate_result: GateResult
    stops: OperatingCharacteristics
    scores: RoundScores
    sims: int
    seed: int

    @property
    def p_wrong_ship(self) -> float:
        """The probability of stopping on an arm that is truly no better than the control."""
        return float(self.scores.wrong_ships.sum())

    @property
    def regret(self) -> float:
        """The payoff lost during an experiment, against giving each segment its best arm."""
        return float(self.scores.regret.sum())

    @property
    def coverage(self) -> float:
        """How often a lift's interval contains the true lift when its experiment ends."""
        return float(self.scores.covered_at_end.sum())

    def plot(self) -> "Figure":
        """The rule's stops by look."""
        from pymc_models.decisions.plots import plot_stops

        return plot_stops(self.stops)

    @property
    def text(self) -> str:
        plan, stops, scores = self.scenario.plan, self.stops, self.scores
        stopped, wrong, shipped, wrongly_shipped, covered = (
            f"{probability * self.sims:,.0f}"
            for probability in (
                stops.p_stop, stops.p_wrong, scores.ships.sum(), self.p_wrong_ship, self.coverage
            )
        )  # fmt: skip
        if plan.utility.is_monetary:
            regret = f"{format_number(self.regret)} in profit"
        elif noun := {"conversion": "conversion", "events": "event"}.get(plan.metric):
            regret = format_count(float(f"{self.regret:.3g}"), noun)
        else:
            regret = f"{format_number(self.regret)} in total outcome"
        results = [
            f"Of {format_count(self.sims, 'simulated experiment')} with {self.scenario}, "
            f"{stopped} stopped, {wrong} of them on the wrong arm.",
            f"In {shipped} an arm was shipped in place of the control, and in "
            f"{wrongly_shipped} of those it was truly no better.",
            f"An experiment took {format_size_with_unit(plan, stops.expected_trials)} an arm on "
            f"average, and its regret, against giving everyone their best arm, was {regret}.",
            f"Its choice, with the control kept if it did not stop, gave up "
            f"{format_number(scores.choice_regret.sum())} a trial.",
            f"At the end, {covered} in {self.sims:,} of the {format_percent(plan.prob)} "
            "intervals (equal-tailed) held the true lift.",
        ]
        if np.isfinite(stops.reported_lift):
            results.append(
                f"Stops reported a lead of {format_number(stops.reported_lift)} on average where "
                f"the truth was {format_number(stops.true_lift)}."
            )
        return join_paragraphs([self.gate_result.disclosure, describe_plan(plan)], results)

    def columns(self) -> Mapping[str, Column]:
        scores = self.scores
        return {
            "round": np.arange(1, len(scores.running) + 1),
            "reached": scores.running,
            "stopped": self.stops.totals.p_stop.sum(axis=1),
            "wrong_arm": self.stops.totals.p_wrong.sum(axis=1),
            "wrong_ship": scores.wrong_ships,
            "regret": scores.regret,
            "coverage": scores.covered / np.where(scores.running > 0, scores.running, np.nan),
        }

    def details(self) -> Mapping[str, object]:
        return {
            **self.stops.to_dict(),
            "p_ship": self.scores.ships.sum(),
            "p_wrong_ship": self.p_wrong_ship,
            "regret": self.regret,
            "choice_regret": self.scores.choice_regret.sum(),
            "coverage": {"nominal": self.scenario.plan.prob, "actual": self.coverage},
            **self.gate_result.details(),
        }

    def findings(self) -> Sequence[Finding]:
        return self.gate_result.findings()

    def charts(self) -> Sequence[Chart]:
        alt = "The share of simulated experiments that stop at each look, rightly and wrongly."
        return [Chart("How the plan behaves", alt, self.plot)]

    def provenance(self) -> Mapping[str, str]:
        return describe_inputs(None, self.gate_result) | {
            "truth": str(self.scenario),
            "seed": str(self.seed),
        }
