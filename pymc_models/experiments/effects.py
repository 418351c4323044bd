"""Effects in the segments that the plan names, and the claim level of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import special

from checks.arrays import Bools, Floats
from checks.display.formatting import escape_text, format_count, format_list, format_percent
from checks.display.result import Chart, Column, Finding, Result
from pymc_models.claims import ClaimLevel
from pymc_models.decisions.text import describe_unit
from pymc_models.decisions.utility import Utility
from pymc_models.experiments.audit import audit_experiment, find_ratio_mismatches
from pymc_models.experiments.plan import ExperimentPlan
from pymc_models.experiments.state import ExperimentState
from pymc_models.experiments.strata import combine_rounds
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.priors.types import Pooled
from pymc_models.segmenting.contrasts import CellMeans, PooledEffects, pool_effects
from pymc_models.segmenting.estimates import SegmentEffect
from pymc_models.segmenting.text import describe_effect, describe_outlier_prior, format_loss

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DESCRIBED_EFFECTS = 4


def assign_claim_levels(
    state: ExperimentState, rounds: Sequence[SufficientStatistics], lower: Floats, upper: Floats
) -> list[ClaimLevel]:
    """As `compute_claim_levels`, but exploratory if a broken split puts randomisation in doubt."""
    if find_ratio_mismatches(state):
        return [ClaimLevel.EXPLORATORY] * lower.size
    return compute_claim_levels(state.plan, rounds, lower, upper)


def compute_claim_levels(
    plan: ExperimentPlan, rounds: Sequence[SufficientStatistics], lower: Floats, upper: Floats
) -> list[ClaimLevel]:
    """Flattened claim levels, from interval bounds of shape (segment_count, treatment_count)."""
    replicated = _detect_replication(plan, rounds, np.sign(upper) * (lower * upper > 0))
    return [ClaimLevel.earned(chosen_blind=True, held_again=bool(r)) for r in replicated.ravel()]


def _detect_replication(
    plan: ExperimentPlan, rounds: Sequence[SufficientStatistics], sign: Floats
) -> Bools:
    """Whether early rounds first excluded zero with this `sign`, and the later ones did too."""
    critical_z = special.ndtri(plan.rule.tail_probabilities[1])

    def excludes_zero(subset: Sequence[SufficientStatistics]) -> Bools:
        cells = compute_cell_payoffs(plan, combine_rounds(subset))
        return np.asarray(sign * cells.effect / cells.se >= critical_z)

    pending, replicated = sign != 0, np.zeros(sign.shape, bool)
    for split in range(1, len(rounds)):
        if pending.any() and (detected := pending & excludes_zero(rounds[:split])).any():
            replicated |= detected & excludes_zero(rounds[split:])
            pending &= ~detected  # one attempt per effect; more would be multiple testing
    return replicated


def compute_cell_payoffs(plan: ExperimentPlan, statistics: SufficientStatistics) -> CellMeans:
    """Each arm's mean payoff in each segment."""
    size, utility = statistics.size[..., 0], plan.utility
    if plan.metric == "conversion" and utility.is_identity:
        return CellMeans.from_counts(statistics.total[..., 0], size)
    mask = np.where(size > 0, 1.0, np.nan)
    mean = utility.compute_payoff(statistics.mean[..., 0].T).T
    variance = np.ravel(utility.value) ** 2 * plan.metric_model.estimate_variance(statistics)
    return CellMeans(np.ceil(size).astype(np.int64), mean * mask, variance * mask)


def pool_planned_effects(
    plan: ExperimentPlan, rounds: Sequence[SufficientStatistics], seed: int = 0
) -> PooledEffects:
    """Pool the effects on the payoff across segments, under the default prior."""
    cells = compute_cell_payoffs(plan, combine_rounds(rounds))
    prior = cells.to_estimates().resolve_prior_defaults(Pooled())
    return pool_effects(cells, prior, Utility(sign=plan.utility.sign), plan.prob, seed)


@dataclass(frozen=True, repr=False, eq=False)
class PlannedSegments(Result):
    """One row per planned segment and treatment."""

    title: ClassVar[str] = "Effects in the planned segments"
    rows_key: ClassVar[str] = "segments"

    state: ExperimentState

    @cached_property
    def effects(self) -> PooledEffects:
        return pool_planned_effects(self.state.plan, self.state.segment_statistics, self.state.seed)

    @cached_property
    def claims(self) -> list[ClaimLevel]:
        state, lower, upper = self.state, self.effects.lower, self.effects.upper
        return assign_claim_levels(state, state.segment_statistics, lower, upper)

    def describe_effects(self) -> str:
        """One paragraph on the largest effects whose intervals exclude zero."""
        state, effects = self.state, self.effects
        by = format_list([escape_text(name) for name in state.plan.by])
        rounds = format_count(len(state.segmented_rounds), "round")
        if len(state.segmented_rounds) < len(state.rounds):
            rounds = f"only the {rounds} added while it did"
        standing = "honest" if self.claims[0].actionable else "exploratory"
        sentences = [
            f"The plan splits by {by}, which makes {format_count(len(state.segments), 'segment')}. "
            f"Their effects are {standing} estimates from {rounds}, pooled so that a fluke shrinks."
        ]
        nonzero = np.flatnonzero(effects.lower * effects.upper > 0)
        nonzero = nonzero[np.argsort(-np.abs(effects.mean.ravel()[nonzero]), kind="stable")]
        sentences += [self._describe_row(int(index)) for index in nonzero[:_MAX_DESCRIBED_EFFECTS]]
        if (omitted_count := len(nonzero) - _MAX_DESCRIBED_EFFECTS) > 0:
            sentences.append(f"The same is clear of {omitted_count:,} smaller effects.")
        if not len(nonzero):
            sentences.append("No segment's interval excludes zero.")
        elif not state.is_finished:
            sentences.append("Wait for the experiment to finish before acting on a segment.")
        return " ".join(sentences)

    def _describe_row(self, index: int) -> str:
        state, plan, effects, claim = self.state, self.state.plan, self.effects, self.claims[index]
        segment, treatment = divmod(index, len(plan.arms) - 1)
        arm, control = plan.arms[treatment + 1], escape_text(plan.control)
        mean, lower, upper, p_better = (float(v[segment, treatment]) for v in effects[:4])
        scope = f"for '{escape_text(state.segments[segment])}'"
        text = describe_effect(SegmentEffect(arm, mean, lower, upper, claim), scope, plan.prob)
        if claim is ClaimLevel.CONFIRMED:
            text += " It is confirmed: it held again in later rounds."
        best = int(np.nanargmin(effects.expected_loss[segment]))
        if state.is_finished and best in (0, treatment + 1) and claim.actionable:
            loss = format_loss(effects.expected_loss[segment, best], 10 * (upper - lower))
            action = f"ship {escape_text(arm)}" if best else f"keep {control}"
            text += (
                f" There, {action}: the probability that {escape_text(arm)} beats {control} is "
                f"{format_percent(p_better)}, and the expected loss is {loss} "
                f"in {describe_unit(state.comparison)}."
            )
        return text

    @property
    def text(self) -> str:
        warnings = [finding.detail for finding in self.findings() if finding.outcome == "warn"]
        opening = "The prior on the segments' effects is the default pooled one; it is not vetted."
        outliers = describe_outlier_prior(Pooled(), len(self.state.segments))
        return " ".join(filter(None, [opening, outliers, *warnings, self.describe_effects()]))

    @property
    def label_columns(self) -> Sequence[str]:
        return ["segment", "arm"]

    def columns(self) -> Mapping[str, Column]:
        state, effects = self.state, self.effects
        segment, treatment = np.indices(effects.mean.shape).reshape(2, -1)
        return {
            "segment": [state.segments[i] for i in segment],
            "arm": [state.plan.arms[k + 1] for k in treatment],
            "share": (state.segment_sizes / state.segment_sizes.sum())[segment],
            "effect": effects.mean.ravel(),
            "lower": effects.lower.ravel(),
            "upper": effects.upper.ravel(),
            "p_better": effects.p_better.ravel(),
            "claim": self.claims,
            "next_share": state.get_shares(state.segments)[segment, treatment + 1],
        }

    def details(self) -> Mapping[str, object]:
        plan = self.state.plan
        return {"control": plan.control, "interval": {"prob": plan.prob, "kind": "eti"}}

    def findings(self) -> Sequence[Finding]:
        return audit_experiment(self.state)

    def provenance(self) -> Mapping[str, str]:
        return self.state.build_provenance()

    def plot(self) -> "Figure":
        """Plot each segment's effect and interval."""
        from pymc_models.experiments.plots import plot_planned_segments

        return plot_planned_segments(self.state, self.columns())

    def charts(self) -> Sequence[Chart]:
        alt = "Each planned segment's pooled effect with its interval, and whether it is confirmed."
        return [Chart(self.title, alt, self.plot)]
