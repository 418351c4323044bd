"""A design's operating characteristics under assumed true rates, and under identical arms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.decisions.arm_posterior import ConjugateArmPosterior, ReportableArmPosterior
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics, TrueArmValues
from pymc_models.decisions.sequential.design import DesignProcess, SequentialDesign, TrueValueSource
from pymc_models.decisions.sequential.enumeration import enumerate_stops, estimate_pair_count
from pymc_models.decisions.sequential.recording import RecordedTests
from pymc_models.decisions.sequential.simulation import simulate_stopping_rule
from pymc_models.decisions.stopping_rules import StoppingRule
from pymc_models.decisions.validators import validate_integer

MAX_SIMULATION_COUNT = 1_000_000
_DEFAULT_COST, _MAX_COST = 5e5, 1e8
_MAX_INTERACTIVE_PAIR_COUNT = 1.5e6  # about a tenth of a second


def compute_operating_characteristics(
    design: SequentialDesign,
    truth: TrueValueSource,
    rule: StoppingRule,
    *,
    simulation_count: int | None = None,
    seed: int = 0,
    max_pair_count: float = 6e7,
) -> OperatingCharacteristics:
    """Enumerate every outcome if there are at most `max_pair_count`, and otherwise simulate."""
    simulation_count = _choose_simulation_count(simulation_count, design.estimate_cost(rule))
    if not callable(truth) and estimate_pair_count(design, truth, rule) <= max_pair_count:
        result = enumerate_stops(design, truth, rule)
    else:
        process = DesignProcess(design, truth, design.choose_batch_size(rule))
        rng = np.random.default_rng(seed)
        result = simulate_stopping_rule(process, rule, simulation_count=simulation_count, rng=rng)
    return _annotate(result, design, truth, rule)


def build_threshold_evaluator(
    design: SequentialDesign, truth: TrueValueSource, simulation_count: int | None, seed: int
) -> Callable[[StoppingRule], OperatingCharacteristics]:
    """Simulate once, for a search over thresholds under a prior that is expensive to apply."""
    rule, rng = StoppingRule(threshold=1.0), np.random.default_rng(seed)
    count = _choose_simulation_count(simulation_count, design.estimate_cost(rule))
    process = DesignProcess(design, truth, design.choose_batch_size(rule))
    recording = RecordedTests.record(process, count, rng)

    def evaluate(rule: StoppingRule) -> OperatingCharacteristics:
        result = simulate_stopping_rule(recording, rule, simulation_count=count, rng=rng)
        return _annotate(result, design, truth, rule)

    return evaluate


def _annotate(
    result: OperatingCharacteristics,
    design: SequentialDesign,
    truth: TrueValueSource,
    rule: StoppingRule,
) -> OperatingCharacteristics:
    """Add the looks in the user's unit and, if the true rates are fixed, the best arm."""
    if design.display_sizes is not None:
        result = replace(result, looks=design.display_sizes.mean(axis=1))
    if not isinstance(truth, np.ndarray):
        return result
    values = TrueArmValues.from_rates(truth[:, None], design.utility, rule, design.control_index)
    best = np.flatnonzero(values.regret == 0)
    best_arm = int(best[0]) if len(best) == 1 else None
    return replace(result, best_arm=best_arm, is_tied=len(best) == len(truth))


def get_true_value_source(posterior: ReportableArmPosterior) -> TrueValueSource:
    """One test's posterior, as the distribution of the true rates."""
    if isinstance(posterior, ConjugateArmPosterior):  # enumeration can integrate it out
        return posterior.distribution.take(np.s_[:, 0])
    return posterior.sample_parameters


def _choose_simulation_count(requested: int | None, cost: float) -> int:
    limit = min(MAX_SIMULATION_COUNT, max(int(_MAX_COST / cost), 1))
    if requested is None:
        return min(limit, int(np.clip(round(_DEFAULT_COST / cost, -3), 1_000, 20_000)))
    if (count := validate_integer("number of sims", requested, 1)) > limit:
        raise InputError(f"For a test of this size, sims must be 1 to {limit:,}, not {count:,}.")
    return count


@dataclass(frozen=True, eq=False)
class StoppingRuleSimulation:
    """The two scenarios that a decision reports for its rule. Each is computed on first use."""

    design: SequentialDesign
    posterior: ReportableArmPosterior
    rule: StoppingRule
    rates: Floats | None = None
    """The assumed true rates. By default they are drawn from `posterior`."""
    seed: int = 0
    caveat: str = ""
    """A sentence on how the simulated analysis differs from the decision's."""

    @cached_property
    def assumed(self) -> OperatingCharacteristics:
        truth = get_true_value_source(self.posterior) if self.rates is None else self.rates
        return self._compute_scenario(truth)

    @cached_property
    def identical(self) -> OperatingCharacteristics | None:
        """The scenario in which all arms have one payoff; None if no valid rates give that."""
        utility, sizes = self.design.utility, self.design.sizes[-1]
        rates = self.posterior.parameter_mean if self.rates is None else self.rates[:, None]
        payoff = np.average(utility.compute_payoff(rates)[:, 0], weights=sizes + 1e-300)
        tied = np.broadcast_to((payoff + utility.cost) / utility.value, rates.shape)[:, 0]
        lower, upper = self.design.family.conjugate.support
        return self._compute_scenario(tied) if ((lower <= tied) & (tied <= upper)).all() else None

    def to_dict(self) -> dict[str, object]:
        return {
            "looks": self.assumed.looks,
            "rates": "posterior" if self.rates is None else self.rates,
            **self.assumed.to_dict(),
            "p_stop_identical": self.identical and self.identical.p_stop,
        }

    def _compute_scenario(self, truth: TrueValueSource) -> OperatingCharacteristics:
        # Fewer simulations keep a decision interactive when each is expensive.
        cost = self.design.estimate_cost(self.rule)
        return compute_operating_characteristics(
            self.design,
            truth,
            self.rule,
            simulation_count=1_000 if cost <= 100 else 200 if cost <= 5_000 else 50,
            seed=self.seed,
            max_pair_count=_MAX_INTERACTIVE_PAIR_COUNT,
        )
