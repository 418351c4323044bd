"""The parts of a fit's report that depend on its model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from checks.display.result import Chart, Column, Finding
from checks.errors import InputError
from pymc_models.families.base import Family
from pymc_models.fitting.effects import Change, Effect
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.fitting.flags import Flags
from pymc_models.fitting.pooling import Pooling, describe_pooling
from pymc_models.fitting.population import (
    CredibleInterval,
    Population,
    draw_shared_parameters,
    summarize_draws,
    summarize_sample,
)
from pymc_models.inference.posterior import Posterior
from pymc_models.priors.types import Complete, Hierarchical

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class ModelSummary:
    """The defaults suit a model that has nothing to report but its groups."""

    estimates: GroupEstimates

    @property
    def default_title(self) -> str:
        nouns = self.estimates.nouns
        return f"{nouns.quantity} by {nouns.group}"

    @cached_property
    def pooling(self) -> Pooling:
        return describe_pooling(self.estimates.model, self.estimates.solved, self.estimates.nouns)

    @cached_property
    def population(self) -> Population:
        estimates = self.estimates
        if not isinstance(estimates.prior, Hierarchical | Complete):
            return summarize_sample(estimates)
        draws = draw_shared_parameters(estimates)
        spreads = draws.get("spread", 0 * draws["mu"])
        return Population(*(summarize_draws(each, estimates) for each in (draws["mu"], spreads)))

    @cached_property
    def prediction(self) -> CredibleInterval | None:
        """The true value of a new group, if the groups come from an uncertain population."""
        estimates = self.estimates
        if not isinstance(estimates.prior, Hierarchical) or not (
            new := estimates.solved.new_group()
        ):
            return None
        (lower,), (upper,) = new.interval(estimates.prob, estimates.interval).tolist()
        return CredibleInterval(float(new.mean[0]), lower, upper)

    @property
    def forest_rows(self) -> Mapping[str, CredibleInterval]:
        new_group = (
            {f"a new {self.estimates.nouns.group}": self.prediction} if self.prediction else {}
        )
        return {"overall": self.population.centre, **new_group}

    @cached_property
    def typical_value(self) -> float:
        """The typical group's value; with no population, that of all the data together."""
        if (typical := self.pooling.typical) is not None:
            return typical
        return float(self.estimates.data.aggregate_all().observed[0])

    @cached_property
    def flags(self) -> Flags:
        if (reference := self.estimates.data.reference_value) is not None:
            return Flags(self.estimates, reference, is_estimated=False)
        return Flags(self.estimates, self.typical_value, self.pooling.typical is not None)

    @property
    def basis(self) -> str:
        """The conditions that the estimates are for, if the data were observed under others."""
        return ""

    @property
    def effects(self) -> Mapping[str, list[Effect]]:
        return {}

    @property
    def json_fields(self) -> Mapping[str, object]:
        return {}

    @property
    def effect_charts(self) -> Mapping[str, Chart]:
        """A chart for each key of `effects` that has one. Each `draw` takes an `ax`."""
        return {}

    @property
    def changes(self) -> list[Change] | None:
        """None if the model has no change points."""
        return None

    @property
    def trend_chart(self) -> Chart | None:
        return None

    def plot_trends(self, labels: Sequence[str] | None) -> "Figure":
        raise InputError("Trends need a fit with a period, and a group in two or more periods.")

    def locate_new_group(
        self, region: str | Sequence[str] | None, covariates: Mapping[str, float | str]
    ) -> tuple[Posterior, str]:
        """The posterior of a new group in `region` with these `covariates`, and its description."""
        raise InputError("This fit has no regions or covariates: call new_group() without them.")

    @property
    def findings(self) -> Sequence[Finding]:
        """Checks of the data that only this model needs."""
        return ()

    @property
    def data_columns(self) -> Mapping[str, Column]:
        """The table's columns before the estimates."""
        return self._observed_totals.reported_arrays

    @property
    def component_columns(self) -> Mapping[str, Column]:
        """The table's columns after the estimates."""
        return {}

    @property
    def headings(self) -> Mapping[str, str]:
        """The displayed names of this model's own columns."""
        return {}

    def describe_answer(self) -> str:
        """The opening sentences, if the model's question is not which groups stand out."""
        return ""

    def describe_group(self, group: int) -> str:
        """Format one group's data."""
        return self._observed_totals.describe(group)

    @property
    def _observed_totals(self) -> Family:
        """The totals as they were read, where the model sees an equivalent sample."""
        dataset = self.estimates.dataset
        return (
            dataset.raw_totals
            if dataset.adjustment and dataset.spend is None
            else self.estimates.data
        )

    def describe_components(self, groups: Sequence[int]) -> str:
        """Say what these groups' estimates are composed of, if they have components."""
        return ""
