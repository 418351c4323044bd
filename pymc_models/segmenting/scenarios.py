"""Simulated experiments with a known effect for every visitor, to calibrate and test the forest."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from checks.arrays import Floats
from pymc_models.segmenting.visitors import OutcomeKind

type EffectShape = Literal["none", "constant", "step", "smooth"]


class SimulatedVisitors(NamedTuple):
    """The input of an analysis and, separately, the true effects."""

    table: dict[str, NDArray[Any]]
    """Columns `arm` (A is the control), `outcome`, and `x0`, `x1` and so on."""
    true_effects: Floats
    """Shape (visitor_count, treatment_count)."""


@dataclass(frozen=True)
class EffectScenario:
    """A data-generating process. Each seed draws a new baseline, effect function and sample."""

    effect_shape: EffectShape
    outcome_kind: OutcomeKind
    visitor_count: int
    covariate_count: int = 5
    arm_count: int = 2
    rate: float = 0.1
    """The typical conversion rate, for binary and revenue outcomes."""
    control_ratio: float = 1.0
    """The expected size of the control relative to each treatment."""

    @property
    def covariate_names(self) -> list[str]:
        return [f"x{j}" for j in range(self.covariate_count)]

    def simulate(self, seed: int = 0) -> SimulatedVisitors:
        """Draw one randomised experiment."""
        rng, size = np.random.default_rng(seed), self.visitor_count
        covariates = rng.random((self.covariate_count, size))
        covariates[2::3] = (np.floor(covariates[2::3] * 4) + 0.5) / 4  # every third is categorical
        a, b, c = covariates[rng.integers(self.covariate_count, size=3)]
        baseline = rng.uniform(0.3, 1) * (a - 0.5 + 0.3 * np.sin(6 * b) + 0.5 * (c > 0.6) * a)
        lifts = [self._sample_lift(covariates, rng) for _ in range(self.arm_count - 1)]
        lift = np.column_stack([np.zeros(size), *lifts])
        ratios = np.array([self.control_ratio, *[1.0] * (self.arm_count - 1)])
        rows, arm_index = np.arange(size), rng.choice(self.arm_count, size, p=ratios / ratios.sum())

        if self.outcome_kind == "continuous":
            means = 2 * baseline[:, None] + 0.5 * lift
            outcome = means[rows, arm_index] + rng.standard_t(8, size)
        else:
            base_rate = self.rate * np.exp(baseline)[:, None]
            lift_unit = base_rate if rng.random() < 0.5 else self.rate  # multiplicative or additive
            means = np.clip(base_rate + lift * lift_unit, 0, 1)
            outcome = (rng.random(size) < means[rows, arm_index]).astype(float)
        if self.outcome_kind == "revenue":
            order_value, sigma = 40 * np.exp(0.5 * b), rng.uniform(0.4, 1)
            outcome *= order_value * rng.lognormal(-(sigma**2) / 2, sigma, size)
            means *= order_value[:, None]

        table = {"arm": np.array(list("ABCDEFGH"))[arm_index], "outcome": outcome}
        labels = np.array(["north", "east", "south", "west"])
        for j, (name, values) in enumerate(zip(self.covariate_names, covariates, strict=True)):
            table[name] = labels[(values * 4).astype(int)] if j % 3 == 2 else values
        return SimulatedVisitors(table, means[:, 1:] - means[:, :1])

    def _sample_lift(self, covariates: Floats, rng: np.random.Generator) -> Floats:
        """One treatment's effect on each visitor, relative to a typical outcome."""
        a, b = covariates[rng.choice(self.covariate_count, 2, replace=self.covariate_count == 1)]
        amplitude, offset = rng.uniform(0.3, 1), rng.uniform(0, 0.3)
        is_responder = (a > rng.uniform(0.3, 0.7)) & (b > rng.choice([0, 0.4]))
        shapes = {
            "none": np.zeros(self.visitor_count),
            "constant": np.full(self.visitor_count, 0.3),
            "step": is_responder - offset,
            "smooth": 0.8 * a + 0.5 * np.sin(np.pi * b) * a - offset,
        }
        return np.asarray(amplitude * shapes[self.effect_shape])
