"""The options that `decide` and `plan` share, and their validation against the arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.data.columns import find_control, is_control_label
from pymc_models.data.dataset import Dataset
from pymc_models.data.dispersion import has_user_rows
from pymc_models.decisions import outcomes
from pymc_models.decisions.arm_posterior import ReportableArmPosterior
from pymc_models.decisions.comparison import ArmComparison
from pymc_models.decisions.guardrails import Guardrail
from pymc_models.decisions.sample_ratio import SampleRatioCheck, normalize_split
from pymc_models.decisions.sequential.design import MAX_LOOK_SIZE, build_schedule
from pymc_models.decisions.stopping_rules import StoppingRule, Streak, find_best_arm
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.validators import validate_integer, validate_numbers, validate_per_arm
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates


@dataclass(frozen=True, eq=False, kw_only=True)
class DecisionOptions:
    """The fields are keywords of `decide`. None is unset, and may be filled from a saved rule."""

    threshold: float | None = None
    rope: tuple[float, float] | None = None
    relative_rope: bool | None = None
    sustained_rounds: int | None = None
    prob: float = 0.89
    control: str | None = None
    lower_is_better: bool | None = None
    value: ArrayLike | None = None
    cost: ArrayLike | None = None
    volume: float | None = None
    looks: ArrayLike | None = None
    rates: ArrayLike | None = None
    split: ArrayLike | None = None
    held: int = 0
    more: ArrayLike | None = None
    round_cost: float | None = None
    strata: Sequence[str] | None = None
    guardrails: Sequence[Guardrail] = ()
    seed: int = 0
    departures: Mapping[str, object] = field(default_factory=dict)
    """The saved value of each option that overrides the rule saved with the prior."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "held", validate_integer("looks held", self.held))
        object.__setattr__(self, "seed", validate_integer("seed", self.seed))

    def apply_saved_rule(self, saved: Mapping[str, Any]) -> Self:
        """These options, with the unset ones taken from the rule `saved` with a prior."""
        if not saved:
            return self
        defaults = {name: value for name, value in saved.items() if getattr(self, name) is None}
        departures = {
            name: value
            for name, value in saved.items()
            if name not in defaults
            and not np.array_equal(np.ravel(getattr(self, name)), np.ravel(value))
        }
        return replace(self, **defaults, departures=departures)

    @cached_property
    def rule(self) -> StoppingRule:
        round_count = 1 if self.sustained_rounds is None else self.sustained_rounds
        return StoppingRule(
            self.threshold, self.rope, bool(self.relative_rope), self.prob, round_count
        )

    def build_utility(self, arm_count: int) -> Utility:
        return Utility.from_options(
            arm_count, self.value, self.cost, self.volume, bool(self.lower_is_better)
        )

    def find_control(self, labels: Sequence[str]) -> int | None:
        """The index of the arm named by `control` or labelled as one; None if there is none."""
        index = find_control(labels, self.control)
        return index if self.control is not None or is_control_label(labels[index]) else None

    def build_comparison(
        self, labels: Sequence[str], posterior: ReportableArmPosterior, quantity: str
    ) -> ArmComparison:
        if self.relative_rope:
            require_positive_payoffs(posterior.has_positive_payoffs)
        streak = None
        if self.held:
            streak = Streak(find_best_arm(posterior.expected_utility), np.array([self.held]))
        control_index = self.find_control(labels)
        return ArmComparison(labels, posterior, self.rule, control_index, streak, quantity)

    def check_sample_ratio(self, data: Dataset) -> SampleRatioCheck | None:
        """The sample ratio mismatch test; None unless the arms' sizes count trials or users."""
        if self.split is not None:
            normalize_split(self.split, len(data.labels))
        if isinstance(data.rows, Rates) and has_user_rows(data):
            row_counts = np.bincount(data.factors["group"].index).astype(float)
            return SampleRatioCheck(data.labels, row_counts, self.split)
        if isinstance(data.rows, Rates):
            return SampleRatioCheck(data.labels, data.raw_totals.size, self.split)
        return None

    def build_rounds(self, data: Family) -> list[Family]:
        """The design of each round: from `looks`, or else one round of the size of `data`."""
        rounds = [data]
        if self.looks is not None:
            rounds = build_schedule(type(data), self.looks, normalize_split(self.split, len(data)))
        if len(rounds) < (required := self.rule.sustained_rounds):
            raise InputError(
                f"A rule with sustained_rounds={required} could never stop in fewer than "
                f"{required} looks. Give all the looks."
            )
        return rounds

    def validate_rates(self, family: type[Family], arm_count: int) -> Floats | None:
        """The assumed true rate of each arm; None if `rates` is unset."""
        if self.rates is None:
            return None
        rates = validate_per_arm("rates", self.rates, arm_count)
        lower, upper = family.conjugate.support
        if rates.min() < lower or rates.max() > upper:
            raise InputError(
                f"The rates {self.rates} must lie between {lower:g} and {upper:g}. "
                "For 15 percent give 0.15."
            )
        return rates

    def validate_additional_round(self, data: Family) -> Family | None:
        """The design of the round that `more` describes; None if that is unset."""
        if self.more is None:
            if self.round_cost is not None:
                raise InputError(f"round_cost={self.round_cost} needs more, the round's size.")
            return None
        sizes = validate_per_arm("further round", self.more, len(data))
        design = outcomes.build_design(type(data), sizes.clip(-1, MAX_LOOK_SIZE))
        is_valid = sizes >= 0 if outcomes.is_counted(data) else sizes > 0
        if (design.design != sizes).any() or not is_valid.all():
            raise InputError(f"more={self.more} is not a size that an arm can have.")
        cost = self.round_cost
        if cost is not None and (
            self.volume is None or validate_numbers("round cost", cost)[0] < 0
        ):
            raise InputError(
                f"round_cost={cost} must be zero or more, and needs a volume: the number of trials "
                "that the choice will apply to."
            )
        return design


def require_positive_payoffs(has_positive_payoffs: bool) -> None:
    if not has_positive_payoffs:
        raise InputError(
            "A relative ROPE has no meaning here, since a payoff can be negative. "
            "Give the ROPE as a difference."
        )
