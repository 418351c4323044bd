"""A future study of a design's groups, at any equal size.

It is analysed from each group's total, so regions, covariates and periods shape its true values
but lend it no precision.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import format_number
from checks.errors import InputError
from pymc_models.data.dataset import Dataset
from pymc_models.families.base import Family
from pymc_models.families.normal import Estimates
from pymc_models.fitting.api import fit_model
from pymc_models.fitting.nouns import Nouns, ReportOptions
from pymc_models.fitting.result import Fit
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.models import GatedModel, PriorOptions, build_gated_model
from pymc_models.inference.solver import SolverOptions

_MAX_TRUTH_VALUE_COUNT = 2_000_000


@dataclass(frozen=True, eq=False)
class PlannedStudy:
    gated: GatedModel
    """The model of the groups' totals, at a size of one unit each."""
    draw_truth: Callable[[np.random.Generator], Floats]
    truth_name: str
    unit: str
    nouns: Nouns
    prob: float

    @classmethod
    def from_design(cls, design: GatedModel, truth: PriorSource | None, prob: float) -> Self:
        model, data = design.model, design.model.data
        totals, unit = _scale_to_one_unit(design)
        unit_data = Dataset.from_totals(totals, data.labels)
        if data.spend is None:
            gated = design.with_data(unit_data)
        else:  # the design's prior is on conversion, not on revenue
            gated = build_gated_model(unit_data, PriorOptions())
        nouns = Nouns.from_columns(data, model.totals, ReportOptions())

        if truth is None and data.has_outcomes:
            count = int(np.clip(_MAX_TRUTH_VALUE_COUNT // len(totals), 20, 1000))
            draws = fit_model(design, SolverOptions(seed=design.options.seed)).draws(count)
            name = "the posterior of the design's outcomes"
            return cls(
                gated, lambda rng: draws[rng.integers(count)].copy(), name, unit, nouns, prob
            )
        if truth is None and model.prior.provenance.origin == "default":
            raise InputError(
                "The size depends on the groups' true values, and the default prior leaves those "
                'open. Give a design with outcomes, or a truth such as "beta(12,88)".'
            )
        source = (
            gated if truth is None else build_gated_model(unit_data, PriorOptions(truth))
        ).model

        def draw_truth(rng: np.random.Generator) -> Floats:
            return np.array(source.sample_prior(rng)[source.quantity])

        return cls(gated, draw_truth, str(source.prior), unit, nouns, prob)

    @property
    def group_count(self) -> int:
        return len(self.gated.model.totals)

    @property
    def min_size(self) -> float:
        return 1e-6 if self.unit in ("exposure", "expected", "estimates") else 1.0

    def round_size(self, size: float) -> float:
        """Up to three significant digits, and to a whole number if the units are counted."""
        step = max(10.0 ** (math.floor(math.log10(size)) - 2), self.min_size)
        rounded = float(f"{math.ceil(size / step - 1e-9) * step:.3g}")
        return int(rounded) if self.min_size == 1 else rounded

    def describe_size(self, size: float) -> str:
        phrases = {"exposure": "units of exposure", "expected": "expected events"}
        phrases["estimates"] = "times the data behind one of its present estimates"
        number = f"{size:,.0f}" if float(size).is_integer() else format_number(size)
        return f"{number} {phrases.get(self.unit, self.unit)}"

    def validate_unusual_value(self, value: float) -> None:
        lowest, highest = self.gated.model.totals.conjugate.support
        if not lowest < value < highest:
            raise InputError(f"detect must lie between {lowest:g} and {highest:g}, not {value:g}.")
        if self.group_count < 2:
            raise InputError("To detect an unusual group, the design needs at least two groups.")

    def measure_half_width(self, size: float, rng: np.random.Generator) -> float:
        """The mean half-width of the intervals in one simulated study."""
        fit = self._simulate(self.draw_truth(rng), size, rng)
        sample = rng.permutation(self.group_count)[:50]
        return float(np.ptp(fit.posterior.take(sample).interval(self.prob), axis=0).mean() / 2)

    def simulate_detection(self, value: float, size: float, rng: np.random.Generator) -> float:
        """1 if one simulated study flags a group at `value` on the correct side, else 0."""
        truth, group = self.draw_truth(rng), int(rng.integers(self.group_count))
        reference = self.gated.model.totals.reference_value
        is_above = value > (np.delete(truth, group).mean() if reference is None else reference)
        truth[group] = value
        flags = self._simulate(truth, size, rng).model_summary.flags
        return float(flags.signs[group] == (1 if is_above else -1))

    def _simulate(self, truth: Floats, size: float, rng: np.random.Generator) -> Fit:
        data, totals = self.gated.model.data, self.gated.model.totals
        if totals.is_additive:
            resized = totals.resize(round(size) if self.min_size == 1 else size)
        else:
            resized = totals.from_arrays(totals.outcome, totals.design / math.sqrt(size))
        simulated = replace(data, rows=resized.simulate(truth, rng))
        return fit_model(self.gated.with_data(simulated), SolverOptions(), self.prob)


def _scale_to_one_unit(design: GatedModel) -> tuple[Family, str]:
    """The groups' totals with the noise of a single unit, and the name of that unit."""
    data, totals = design.model.data, design.model.totals
    if totals.is_additive and data.spend is None:
        return totals.resize(1), design.model.total_names[1]
    index = data.factors["group"].index
    if data.spend is not None:
        residuals = data.spend - totals.observed[index]
        sds = np.full(len(totals), np.sqrt(np.mean(residuals**2)))
        return Estimates(totals.observed, sds), "visitors"
    if data.arm_counts is not None:
        if not data.has_outcomes:
            raise InputError("The noise of a study's effect depends on its risks. Give outcomes.")
        counts = 2 / (1 / data.arm_counts.trials).sum(axis=0)
        return totals.from_arrays(totals.outcome, totals.design * np.sqrt(counts)), "trials an arm"
    unit = "estimates" if totals.has_known_noise else "measurements"
    return Estimates(totals.outcome, totals.design * np.sqrt(np.bincount(index))), unit
