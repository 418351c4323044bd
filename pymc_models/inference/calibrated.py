"""A posterior whose probabilities are remapped by a calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from checks.arrays import Floats, Ints
from checks.calibration.remap import Calibration, Setting
from checks.display.formatting import format_list
from checks.display.result import Finding
from checks.errors import InputError
from pymc_models.distributions.links import Values
from pymc_models.inference.posterior import IntervalKind, Posterior
from pymc_models.models.base import Draws, Model

_HDI_GRID_SIZE = 61


def describe_setting(model: Model) -> Setting:
    """The model and design that a calibration must have been made on. Files store these keys."""
    (outcome_name, size_name), sizes = model.total_names, model.group_sizes
    minimum, median, maximum = np.quantile(sizes, [0, 0.5, 1]).tolist()
    statistics = {"least": minimum, "median": median, "mean": float(sizes.mean()), "most": maximum}
    design = {f"{name} {size_name}": float(f"{value:.10g}") for name, value in statistics.items()}
    name = f"{model.prior.stored_name} on {outcome_name} and {size_name}"
    if structure := model.data.structure:
        name += f" with {format_list(structure)}"
        for dim in sorted(model.coords.keys() & {"region", "covariate", "period"}):
            design[f"{dim}s"] = len(model.coords[dim])
    return Setting(name, {"groups": len(sizes), **design})


@dataclass(frozen=True, eq=False)
class CalibratedPosterior(Posterior):
    """Each group's probabilities are remapped. Its posterior mean is unchanged."""

    raw: Posterior
    calibration: Calibration
    group_sizes: Floats
    quantity: str

    @property
    def mean(self) -> Floats:
        return self.raw.mean

    @property
    def data_weight(self) -> Floats:
        return self.raw.data_weight

    @property
    def draw_limit(self) -> int | None:
        return self.raw.draw_limit

    def quantiles(self, levels: Values) -> Floats:
        masks, strata = zip(*self.calibration.strata(self.group_sizes), strict=True)
        return np.select(masks, [self.raw.quantiles(each.stated(levels)) for each in strata])

    def cdf(self, value: Values) -> Floats:
        return self.calibration.actual(self.raw.cdf(value), self.group_sizes)

    def interval(self, prob: float = 0.89, kind: IntervalKind = "eti") -> Floats:
        if prob > self.calibration.reach:
            raise InputError(
                f"The calibration holds for intervals up to {self.calibration.reach:g}, not "
                f"prob={prob:g}. Lower prob, or use the pooled prior, which needs no calibration."
            )
        return super().interval(prob, kind)

    def compute_hdi(self, prob: float) -> Floats:
        lower_tails = (1 - prob) * np.linspace(1e-6, 1 - 1e-6, _HDI_GRID_SIZE)
        bounds = np.array([self.quantiles(lower_tails), self.quantiles(lower_tails + prob)])
        best = (bounds[1] - bounds[0]).argmin(axis=0)
        return np.asarray(bounds[:, best, np.arange(len(best))])

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        return self.remap_draws(self.raw.draw(count, rng), rng)

    def remap_draws(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Give raw draws calibrated values. They keep their ranks, and so their dependence."""
        shape = draws[self.quantity].shape
        ranks = draws[self.quantity].reshape(-1, shape[-1]).argsort(axis=0).argsort(axis=0)
        count = len(ranks)
        ordered = self.quantiles((np.arange(count) + rng.random(count)) / count)
        return draws | {self.quantity: np.take_along_axis(ordered, ranks, axis=0).reshape(shape)}

    def take(self, groups: Ints) -> Posterior:
        return replace(self, raw=self.raw.take(groups), group_sizes=self.group_sizes[groups])

    def new_group(self) -> Posterior | None:
        raise InputError(
            "The calibration was made on groups that have data, so it says nothing of a new one. "
            "Ask without the calibration, or use the pooled prior."
        )

    def findings(self) -> Sequence[Finding]:
        return [*self.raw.findings(), *self.calibration.findings()]
