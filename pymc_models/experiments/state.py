"""Everything derived from an experiment's record: statistics, interim analyses, the next round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from checks.arrays import Floats
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.result import describe_inputs
from pymc_models.decisions.sequential.scenarios import StoppingRuleSimulation
from pymc_models.decisions.sequential.text import describe_revenue_simulation
from pymc_models.decisions.stopping_rules import Streak
from pymc_models.decisions.value_of_information import compute_value_of_information
from pymc_models.distributions import Conjugate
from pymc_models.experiments.allocation import compute_initial_shares, compute_next_shares
from pymc_models.experiments.plan import ExperimentPlan, get_unpooled_prior
from pymc_models.experiments.record import ExperimentRecord, LookRecord, RoundRecord
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.strata import compute_harmonic_size
from pymc_models.families.base import Family
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.gate.results import GateResult
from pymc_models.models.spend import Orders
from pymc_models.priors.types import Sceptical, SharedBaseline

MIN_LOOK_RATIO = 0.5
"""Of the planned increment. Without a minimum, a tiny round would sustain any verdict."""
OVERSIZED_RATIO = 1.5
"""Of the planned increment. A round this large may contain rows of earlier rounds."""
_EVEN_SPLIT_CAVEAT = (
    "The replays split evenly and hold the baseline still; simulate the plan for more."
)


@dataclass(frozen=True, eq=False)
class ExperimentState:
    """The analysis of a record under its current plan."""

    record: ExperimentRecord
    seed: int = 0

    @property
    def plan(self) -> ExperimentPlan:
        return self.record.plan

    @property
    def rounds(self) -> list[RoundRecord]:
        return self.record.rounds

    # Data

    @cached_property
    def round_samples(self) -> list[ArmSample]:
        """Each round with its segments combined, shape (arm_count, 1)."""
        return [
            read_sample(round_, round_.segments, self.plan.arms).combine_segments(
                self.record.get_round_plan(round_).by_segment
            )
            for round_ in self.rounds
        ]

    @cached_property
    def sample(self) -> ArmSample:
        return ArmSample.combine_rounds(self.round_samples)

    @cached_property
    def data(self) -> Family:
        """Each arm's equivalent unstratified sample, on which `decide` gives the same result."""
        return self.plan.metric_model.build_data(self.sample).take(np.s_[:, 0])

    @cached_property
    def design_effect(self) -> float:
        """The size of all the rounds over their effective size, which overdispersion lowers."""
        cells = [cell for round_ in self.rounds for cell in round_.cells]
        return sum(c.size for c in cells) / sum(c.size / c.design_effect for c in cells)

    @cached_property
    def segmented_rounds(self) -> list[RoundRecord]:
        """The rounds that were added under the current `by` columns."""
        by = self.plan.by
        return [r for r in self.rounds if by and self.record.get_round_plan(r).by == by]

    @cached_property
    def segments(self) -> list[str]:
        return list(dict.fromkeys(label for r in self.segmented_rounds for label in r.segments))

    @cached_property
    def segment_samples(self) -> list[ArmSample]:
        """Each of `segmented_rounds`, shape (segment_count, arm_count, 1)."""
        return [read_sample(r, self.segments, self.plan.arms) for r in self.segmented_rounds]

    @property
    def segment_statistics(self) -> list[SufficientStatistics]:
        return [sample.statistics for sample in self.segment_samples]

    @cached_property
    def segment_sizes(self) -> Floats:
        return np.asarray(sum(each.size.sum(axis=(1, 2)) for each in self.segment_statistics))

    @cached_property
    def gate_result(self) -> GateResult:
        return self.plan.run_gate(self.sample if self.rounds else None)

    @property
    def prior(self) -> Conjugate | Sceptical | SharedBaseline:
        return get_unpooled_prior(self.gate_result)

    # Interim analyses

    @cached_property
    def looks(self) -> list[tuple[int, LookRecord]]:
        """Each look, with its round's number counting from 1."""
        return [(number, r.look) for number, r in enumerate(self.rounds, 1) if r.look]

    @cached_property
    def increments(self) -> list[float]:
        """The size per arm that each look added, followed by the size added since the last."""
        sizes = [0.0]
        for round_ in self.rounds:
            sizes[-1] += round_.size_per_arm
            sizes += [0.0] * bool(round_.look)
        return sizes

    @property
    def planned_increment(self) -> float:
        """The size per arm that the next look should add."""
        return self.plan.get_increment(len(self.looks))

    @property
    def is_look_due(self) -> bool:
        return self.increments[-1] >= MIN_LOOK_RATIO * self.planned_increment

    @property
    def is_look_current(self) -> bool:
        """Whether the last round was a look under the current rule."""
        return bool(self.rounds and self.rounds[-1].look) and self._has_same_rule(self.rounds[-1])

    @property
    def choice(self) -> str | None:
        """The arm that the last look chose, if it stopped under the current rule."""
        number, look = self.looks[-1] if self.looks else (0, None)
        return look.choice if look and self._has_same_rule(self.rounds[number - 1]) else None

    @property
    def is_finished(self) -> bool:
        return self.choice is not None or len(self.looks) >= len(self.plan.looks)

    @cached_property
    def comparison(self) -> ArmComparison:
        """The arms after the last round, with the streak of the preceding look."""
        plan, streak = self.plan, None
        previous = next((r for r in reversed(self.rounds[:-1]) if r.look), None)
        if previous and previous.look and self._has_same_rule(previous):
            leader = plan.arms.index(previous.look.leader)
            streak = Streak(np.array([leader]), np.array([previous.look.streak]))
        posterior = plan.metric_model.compute_posterior(self.sample, self.prior, plan.utility)
        return ArmComparison(plan.arms, posterior, plan.rule, 0, streak, plan.metric_model.quantity)

    def evaluate_look(self) -> LookRecord:
        """Apply the stopping rule to the data so far."""
        comparison = self.comparison
        leader = int(comparison.evaluation.leader[0])
        return LookRecord(
            choice=comparison.choice,
            leader=comparison.labels[leader],
            expected_loss=float(comparison.posterior.expected_loss[leader, 0]),
            streak=int(comparison.evaluation.streak.rounds[0]),
            lifts={lift.arm: (lift.mean, lift.lower, lift.upper) for lift in comparison.lifts},
        )

    @cached_property
    def simulation(self) -> StoppingRuleSimulation:
        """The rule's operating characteristics at the looks taken and those still planned."""
        plan = self.plan
        increments = [*self.increments[:-1], *plan.increments[len(self.looks) :]]
        ratios = len(plan.arms) * compute_initial_shares(plan)
        sizes = np.outer(increments, ratios)
        design = plan.metric_model.build_sequential_design(
            sizes / self.design_effect, self.sample, self.prior, plan.utility
        )
        design = replace(design, display_sizes=sizes.cumsum(axis=0))
        caveats = [_EVEN_SPLIT_CAVEAT] if plan.allocation != "even" else []
        if plan.metric_model.uses_orders:
            caveats.append(describe_revenue_simulation(design.prior is self.prior))
        posterior = self.comparison.posterior
        return StoppingRuleSimulation(
            design, posterior, plan.rule, None, self.seed, " ".join(caveats)
        )

    # The next round

    @property
    def next_size(self) -> float:
        """The size per arm that the next look still needs."""
        return self.planned_increment - (0.0 if self.is_look_due else self.increments[-1])

    @cached_property
    def shares(self) -> Floats:
        """Each arm's share of the next round, for any segment not in `segment_shares`."""
        if not self.rounds:
            return compute_initial_shares(self.plan)
        return compute_next_shares(self.plan, self.prior, self.round_samples)[:, 0]

    @cached_property
    def segment_shares(self) -> dict[str, Floats]:
        if not (self.plan.by_segment and self.segments):
            return {}
        shares = compute_next_shares(self.plan, self.prior, self.segment_samples)
        return dict(zip(self.segments, shares[..., 0], strict=True))

    def get_shares(self, segments: Sequence[str]) -> Floats:
        """The next round's shares, shape (segment_count, arm_count)."""
        return np.array([self.segment_shares.get(label, self.shares) for label in segments])

    @cached_property
    def value_of_round(self) -> float:
        """The expected value of the next round's information, per visitor."""
        arm_count, shares = len(self.plan.arms), self.get_shares(self.segments or [""])
        inflation = 1 / compute_harmonic_size(shares[..., None])[:, 0, 0]
        weights = self.segment_sizes if self.segments else None
        size = arm_count * self.next_size / np.average(inflation, weights=weights)
        sizes = np.full(arm_count, size / self.design_effect)
        design = self.plan.metric_model.build_next_round(sizes, self.sample)
        return max(compute_value_of_information(self.comparison.posterior, design), 0.0)

    def build_provenance(self) -> dict[str, str]:
        entries = {"experiment": f"sha256:{self.record.checksum}", "seed": str(self.seed)}
        return describe_inputs(None, self.gate_result) | entries

    def _has_same_rule(self, round_: RoundRecord) -> bool:
        versions = self.record.plans[round_.plan :]
        return all(self.plan.has_same_rule(version.plan) for version in versions)


def read_sample(round_: RoundRecord, segments: Sequence[str], arms: Sequence[str]) -> ArmSample:
    """A round's effective sample, shape (segment_count, arm_count, 1). Other arms are skipped."""
    segment_index = {label: index for index, label in enumerate(segments)}
    block, bins = np.zeros((len(segments) * len(arms), 3)), []
    for cell in round_.cells:
        if cell.arm in arms:
            index = segment_index[cell.segment] * len(arms) + arms.index(cell.arm)
            block[index] = np.divide([cell.size, cell.total, cell.squares], cell.design_effect)
            bins += [(amount, index, count) for amount, count in cell.orders]
    amounts, cell_index, counts = np.reshape(bins, (-1, 3)).T
    statistics = SufficientStatistics(*block.T.reshape(3, len(segments), len(arms), 1))
    return ArmSample(statistics, Orders(amounts, cell_index.astype(np.int64), counts))
