"""The result of a power-scaling analysis, and the size of the prior's effect on each estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import format_list, format_number
from checks.display.result import Column, Finding, Result

type PowerScalingDiagnosis = Literal["", "conflict", "prior decides", "sensitive"]

SENSITIVITY_THRESHOLD = 0.05
"""The threshold of Kallioinen and others (2023), which ArviZ also uses."""


class PriorInfluence(NamedTuple):
    """The effect of the prior's power on each parameter. Each array has shape (parameter,)."""

    mean: Floats
    sd: Floats
    shift: Floats
    """The change in the posterior mean per doubling of the power, to first order."""
    precision_share: Floats
    """The derivative of log precision in log power: the prior's share of a normal's precision."""


def compute_prior_influence(draws: Floats, log_prior: Floats) -> PriorInfluence:
    """From `draws`, shape (parameter, draw), and the log prior density at each draw.

    The derivative of a posterior expectation in the prior's power is its covariance with the log
    prior, so this needs no importance weights.
    """
    mean, variance = draws.mean(axis=1), draws.var(axis=1)
    deviations, weights = draws - mean[:, None], (log_prior - log_prior.mean()) / len(log_prior)
    share = -(deviations**2 @ weights) / np.where(variance > 0, variance, 1)
    return PriorInfluence(mean, np.sqrt(variance), np.log(2) * deviations @ weights, share)


@dataclass(frozen=True, repr=False, eq=False)
class PowerScaling(Result):
    """The sensitivity of each marginal posterior to power-scaling the prior or likelihood."""

    title: ClassVar[str] = "Power scaling"
    rows_key: ClassVar[str] = "parameters"

    labels: Sequence[str]
    prior: Floats
    likelihood: Floats
    scaled: Sequence[str]
    """The priors that were scaled."""
    influence: PriorInfluence

    @property
    def diagnoses(self) -> list[PowerScalingDiagnosis]:
        """For each parameter: 'conflict', 'prior decides', 'sensitive', or '' if insensitive."""
        return [self._diagnose(index) for index in range(len(self.labels))]

    @property
    def text(self) -> str:
        templates: dict[PowerScalingDiagnosis, str] = {
            "conflict": "Prior and data both pull on {} ({}), so the two may conflict.",
            "prior decides": "The prior, more than the data, decides {} ({}).",
            "sensitive": "The prior has some influence on {} ({}).",
        }
        diagnoses, sentences = np.array(self.diagnoses), []
        for diagnosis, template in templates.items():
            if indices := np.flatnonzero(diagnoses == diagnosis).tolist():
                names = format_list([self.labels[index] for index in indices], max_items=5)
                sentences.append(template.format(names, self._describe_largest_shift(indices)))
        insensitive = f"No parameter is sensitive to the prior on {format_list(list(self.scaled))}."
        return " ".join(sentences) or insensitive

    def columns(self) -> Mapping[str, Column]:
        return {
            "parameter": self.labels,
            "prior": self.prior,
            "likelihood": self.likelihood,
            "diagnosis": self.diagnoses,
            "mean": self.influence.mean,
            "sd": self.influence.sd,
            "shift": self.influence.shift,
        }

    def findings(self) -> Sequence[Finding]:
        return [Finding(self.title, "warn" if any(self.diagnoses) else "pass", self.text)]

    def _diagnose(self, index: int) -> PowerScalingDiagnosis:
        if self.prior[index] < SENSITIVITY_THRESHOLD:
            return ""
        if self.likelihood[index] >= SENSITIVITY_THRESHOLD:
            return "conflict"
        # Group effects shield a hyperparameter from the likelihood, however strong the data.
        return "prior decides" if self.influence.precision_share[index] > 0.5 else "sensitive"

    def _describe_largest_shift(self, indices: list[int]) -> str:
        mean, sd, shift, _ = self.influence
        index = max(indices, key=lambda index: abs(shift[index]) / sd[index])
        subject = "its mean" if len(indices) == 1 else f"the mean of {self.labels[index]} most,"
        return (
            f"doubling the prior's weight moves {subject} from {format_number(mean[index])} to "
            f"about {format_number(mean[index] + shift[index])}, or "
            f"{abs(shift[index]) / sd[index]:.2f} posterior standard deviations"
        )
