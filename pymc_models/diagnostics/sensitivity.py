"""`sensitivity`: how far each estimate depends on the prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import escape_text, format_list, format_number
from checks.display.result import Chart, Column, Result
from pymc_models.diagnostics.alternative_priors import (
    AlternativePriors,
    describe_simplified,
    fit_alternatives,
)
from pymc_models.fitting.result import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Result):
    """Every group's posterior mean under each of several priors."""

    title: ClassVar[str] = "Sensitivity to the prior"
    rows_key: ClassVar[str] = "groups"

    fit: Fit
    means: Mapping[str, Floats]
    rejected: Sequence[str] = ()
    """The priors that the gate rejects, which are included only for comparison."""
    note: str = ""

    @classmethod
    def from_fits(cls, fit: Fit, alternatives: Mapping[str, Fit]) -> Self:
        means = {name: each.solved.mean for name, each in alternatives.items()}
        rejected = [
            name for name, each in alternatives.items() if each.gate_result.verdict == "reject"
        ]
        return cls(fit, means, rejected, describe_simplified(alternatives))

    @property
    def pulls(self) -> dict[str, Floats]:
        """Under each prior, each group's posterior mean minus its observed value."""
        return {name: means - self.fit.data.reported_values for name, means in self.means.items()}

    @property
    def spread(self) -> Floats:
        """The range of each group's posterior means."""
        return np.asarray(np.ptp(list(self.means.values()), axis=0))

    @property
    def text(self) -> str:
        sizes = self.fit.data.size * ~self.fit.data.is_censored
        most_sensitive, largest = int(self.spread.argmax()), int(sizes.argmax())
        means = [
            f"{format_number(m[most_sensitive])} under {name}" for name, m in self.means.items()
        ]
        sentences = [
            f"The prior matters most for {self._describe_group(most_sensitive)}: "
            f"{format_list(means)}."
        ]
        if sizes[largest] > 0:
            pulls = [
                f"{format_number(abs(p[largest]), 2)} under {name}"
                for name, p in self.pulls.items()
            ]
            sentences.append(
                f"The group with the most data, {self._describe_group(largest)}, still moves from "
                f"its own figure by {format_list(pulls)}."
            )
        if self.rejected:
            rejected = format_list(self.rejected)
            sentences.append(f"The gate rejects {rejected}, shown only for comparison.")
        return " ".join([*sentences, self.note]).rstrip()

    def columns(self) -> Mapping[str, Column]:
        means = {f"mean {name}": values for name, values in self.means.items()}
        pulls = {f"pull {name}": values for name, values in self.pulls.items()}
        return {
            "group": self.fit.labels,
            "observed": self.fit.data.reported_values,
            **means,
            **pulls,
        }

    def details(self) -> Mapping[str, object]:
        return {"rejected": self.rejected}

    def charts(self) -> Sequence[Chart]:
        return [Chart("Estimates under each prior", self.text, self.plot)]

    def provenance(self) -> Mapping[str, str]:
        return self.fit.provenance()

    def plot(self) -> "Figure":
        """The estimates side by side, for the groups where the prior matters most."""
        from pymc_models.diagnostics.plots import plot_sensitivity

        return plot_sensitivity(self.fit.labels, self.fit.data.reported_values, self.means)

    def _describe_group(self, group: int) -> str:
        return f"{escape_text(self.fit.labels[group])} ({self.fit.describe(group)})"


def sensitivity(fit: Fit, priors: AlternativePriors | None = None) -> Sensitivity:
    """Refit under several priors: by default the fit's own, pooled, flat and complete."""
    return Sensitivity.from_fits(fit, fit_alternatives(fit, priors))
