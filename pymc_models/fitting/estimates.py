"""The numbers of a fit, which its text, plots, queries and export are functions of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from checks.arrays import Floats
from checks.calibration.remap import Calibration
from checks.errors import InputError
from pymc_models.data.dataset import Dataset
from pymc_models.families.base import Family
from pymc_models.fitting.nouns import Nouns, ReportOptions
from pymc_models.gate.models import GatedModel
from pymc_models.gate.results import GateResult
from pymc_models.inference.calibrated import CalibratedPosterior
from pymc_models.inference.posterior import IntervalKind, Posterior
from pymc_models.inference.solver import EngineName
from pymc_models.models.base import Draws, Model
from pymc_models.priors.types import Prior

MAX_SIMULATED_GROUP_COUNT = 100_000
_MAX_VALUE_COUNT = 20_000_000  # draws times the size of the largest variable
_MIN_DRAW_COUNT = 400


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupEstimates:
    """A model with its posterior, and the settings that summarise it."""

    gated: GatedModel
    solved: Posterior
    """The posterior as the solver gave it, before any calibration."""
    engine: EngineName
    calibration: Calibration | None = None
    prob: float = 0.89
    interval: IntervalKind = "eti"
    seed: int = 0
    focus: str | None = None
    """The group that the text is about; by default it is about them all."""
    report: ReportOptions = field(default_factory=ReportOptions)
    saved_input: Mapping[str, str] | None = None
    """For a reopened fit, what `describe_input` gave when it was saved."""

    @cached_property
    def nouns(self) -> Nouns:
        return Nouns.from_columns(self.dataset, self.data, self.report)

    @property
    def model(self) -> Model:
        return self.gated.model

    @property
    def gate_result(self) -> GateResult:
        return self.gated.gate_result

    @property
    def dataset(self) -> Dataset:
        return self.model.data

    @property
    def labels(self) -> Sequence[str]:
        return self.dataset.labels

    @property
    def data(self) -> Family:
        """Each group's totals."""
        return self.model.totals

    @property
    def prior(self) -> Prior:
        return self.model.prior

    @cached_property
    def posterior(self) -> Posterior:
        if self.calibration is None:
            return self.solved
        model = self.model
        return CalibratedPosterior(self.solved, self.calibration, model.group_sizes, model.quantity)

    @cached_property
    def bounds(self) -> Floats:
        """The lower and the upper bound of every group's credible interval."""
        return self.posterior.interval(self.prob, self.interval)

    def describe_input(self) -> Mapping[str, str]:
        """The name and the digest of the table, if there was one."""
        if (table := self.dataset.table) is None:
            return self.saved_input or {}
        return {"input": table.source, "digest": table.digest}

    def complete_draws(self, solved_draws: Draws, rng: np.random.Generator) -> Draws:
        """Extend draws from `solved` to every variable of the model, and calibrate them."""
        draws, posterior = self.model.complete_draws(solved_draws, rng), self.posterior
        if isinstance(posterior, CalibratedPosterior):
            return posterior.remap_draws(draws, rng)
        return draws

    def limit_draw_count(self, requested_count: int, draw_size: int) -> int:
        """Fewer draws when each holds `draw_size` values, so that memory stays bounded."""
        if (group_count := len(self.labels)) > MAX_SIMULATED_GROUP_COUNT:
            raise InputError(
                f"Ranks, predictions and netCDF files need joint draws, which are limited to "
                f"{MAX_SIMULATED_GROUP_COUNT:,} groups, not {group_count:,}. The table itself has "
                "no such limit."
            )
        return min(requested_count, max(_MAX_VALUE_COUNT // draw_size, _MIN_DRAW_COUNT))
