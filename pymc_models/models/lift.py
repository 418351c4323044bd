"""A baseline for the control, and a lift from it for every other arm.

The lift is on the family's link scale: the log odds ratio of two rates, the log ratio of two event
rates, or the difference of two estimates. Its prior may be any distribution, heavy tails included.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from checks.arrays import Floats, Ints
from pymc_models.distributions import Conjugate
from pymc_models.models.base import Draws, Model
from pymc_models.priors.types import Sceptical

if TYPE_CHECKING:
    import pymc as pm

_NORMAL_SCORES = np.linspace(-6, 6, 49)


@dataclass(frozen=True, eq=False)
class LiftModel(Model):
    prior: Sceptical
    control_index: int = 0

    def to_pymc(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        link, control = self.baseline_prior.link, self.control_index
        with pm.Model(coords=self.coords) as model:
            baseline = link.apply_link(self.baseline_prior.to_pymc("baseline"), pt)
            lifts = self.prior.lift.to_pymc("lift", dims="challenger")
            offsets = pt.concatenate([lifts[:control], pt.zeros(1), lifts[control:]])
            values = link.apply_inverse_link(baseline + offsets, pt)
            value = pm.Deterministic(self.quantity, values, dims="group")
            self.totals.observe(value, observed=self.totals.outcome.astype(float), dims="group")
        return model

    @property
    def name(self) -> str:
        return "lift"

    @property
    def baseline_prior(self) -> Conjugate:
        return self.totals.defaults(None).flat

    @property
    def challengers(self) -> Ints:
        """The indices of the arms other than the control."""
        return np.delete(np.arange(len(self.totals)), self.control_index)

    @property
    def ranked_variables(self) -> Mapping[str, str]:
        return {self.quantity: self.quantity, "lift": "lift"}

    @property
    def coords(self) -> Mapping[str, Sequence[Any]]:
        labels = self.data.labels
        return {"group": labels, "challenger": [labels[arm] for arm in self.challengers]}

    @property
    def dims(self) -> Mapping[str, Sequence[str]]:
        return {**super().dims, "lift": ["challenger"]}

    def sample_prior(self, rng: np.random.Generator) -> Draws:
        return self.resample_groups({"baseline": np.asarray(self.baseline_prior.draw(rng))}, rng)

    def resample_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        link, baseline = self.baseline_prior.link, draws["baseline"]
        lifts = self.prior.lift.draw(rng, (*baseline.shape, len(self.challengers)))
        offsets = np.insert(lifts, self.control_index, 0.0, axis=-1)
        values = link.apply_inverse_link(link.apply_link(baseline)[..., None] + offsets)
        return {"baseline": baseline, "lift": lifts, self.quantity: values}

    def compute_group_log_likelihood(self, draws: Draws, rng: np.random.Generator) -> Floats:
        result = self.totals.log_likelihood(draws["baseline"][..., None])  # right for the control
        baseline = self.baseline_prior.link.apply_link(draws["baseline"])[..., None]
        for arm in self.challengers[self.totals.size[self.challengers] > 0]:
            result[..., arm] = self._integrate_lift(arm, baseline)
        return result

    def _integrate_lift(self, arm: int, baseline: Floats) -> Floats:
        """The trapezoid rule, on nodes across the prior, the likelihood and the gap between."""
        own, lift = self.totals.take([arm]), self.prior.lift
        mean, variance = own.approximate_link_moments()
        observed, median = mean - baseline, lift.ppf(0.5)
        grids = (
            lift.ppf(special.ndtr(_NORMAL_SCORES)),
            observed + np.sqrt(variance) * _NORMAL_SCORES,
            median + (observed - median) * np.linspace(0, 1, len(_NORMAL_SCORES)),
        )
        nodes = np.sort(np.concatenate(np.broadcast_arrays(*grids), axis=-1))
        with np.errstate(all="ignore"):  # far nodes of a heavy tail overflow
            values = self.baseline_prior.link.apply_inverse_link(baseline + nodes)
            log_density = np.fmax(own.log_likelihood(values) + lift.logpdf(nodes), -np.inf)
        return np.asarray(special.logsumexp(log_density, b=np.gradient(nodes, axis=-1), axis=-1))
