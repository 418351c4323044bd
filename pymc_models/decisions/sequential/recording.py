"""Simulated tests, analysed once at every look, that many thresholds can then be applied to."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from checks.arrays import Bools, Floats, Ints
from pymc_models.decisions.arm_posterior import ArmPosterior, ArmSummary
from pymc_models.decisions.sequential.design import DesignProcess
from pymc_models.decisions.utility import Utility


@dataclass(frozen=True, eq=False)
class _RecordedPosterior(ArmPosterior):
    """Only what a threshold on the expected loss needs, of a posterior that relates the arms."""

    means: Floats
    losses: Floats
    is_joint = True

    @property
    def parameter_mean(self) -> Floats:
        return self.means

    @property
    def expected_loss(self) -> Floats:
        return self.losses

    @property
    def p_best(self) -> Floats:
        raise TypeError("A recording holds expected losses only.")

    def compute_p_lift_above(
        self, control_index: int, margin: Any = 0.0, relative: bool = False
    ) -> Floats:
        raise TypeError("A recording holds expected losses only, so it cannot apply a ROPE.")


@dataclass(frozen=True, eq=False)
class RecordedTests:
    """Both the `SequentialProcess` of a recording, and the state of its running `tests`."""

    sizes: Floats
    control_index: int
    utility: Utility
    records: Floats
    """Shape (look_count, 5, arm_count, test_count): the true rate, posterior mean, expected loss,
    raw value and size."""
    tests: Ints
    look: int = 0

    @classmethod
    def record(cls, process: DesignProcess, test_count: int, rng: np.random.Generator) -> Self:
        """Run `test_count` tests of `process` to their last look."""
        records = np.empty((len(process.sizes), 5, process.sizes.shape[1], test_count))
        for start in range(0, test_count, process.batch_size):
            state = process.start(min(process.batch_size, test_count - start), rng)
            for look, record in enumerate(records[..., start : start + process.batch_size]):
                state = state.advance(look, rng)
                posterior = state.posterior
                assert posterior.data is not None
                record[:3] = state.true_rates, posterior.parameter_mean, posterior.expected_loss
                record[3], record[4] = posterior.data.observed, posterior.data.size
        utility, tests = process.design.utility, np.arange(test_count)
        return cls(process.sizes, process.control_index, utility, records, tests)

    @property
    def batch_size(self) -> int:
        return len(self.tests)

    @property
    def true_rates(self) -> Floats:
        return np.asarray(self.records[self.look, 0][:, self.tests])

    @property
    def posterior(self) -> ArmPosterior:
        _, means, losses, *data = self.records[self.look][..., self.tests]
        return _RecordedPosterior(means, losses, utility=self.utility, data=ArmSummary(*data))

    def start(self, test_count: int, rng: np.random.Generator) -> Self:
        return self

    def advance(self, look: int, rng: np.random.Generator) -> Self:
        return replace(self, look=look)

    def select(self, tests: Bools) -> Self:
        return replace(self, tests=self.tests[tests])
