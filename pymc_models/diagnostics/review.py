"""`check`: every diagnostic of a fit, in one result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, ClassVar

from checks.display.result import Chart, Column, Finding, Result
from checks.predictive.posterior_predictive import PredictiveCheck
from pymc_models.diagnostics.alternative_priors import (
    AlternativePriors,
    describe_simplified,
    fit_alternatives,
    refit_by_default_engine,
    validate_fit,
)
from pymc_models.diagnostics.comparison import Comparison
from pymc_models.diagnostics.cross_validation import cross_validate, find_groups_with_data
from pymc_models.diagnostics.sensitivity import Sensitivity
from pymc_models.fitting.pooling import describe_outliers
from pymc_models.fitting.result import Fit
from pymc_models.gate.assumptions import AssumptionTest
from pymc_models.gate.conflict import check_prior_data_conflict
from pymc_models.gate.trend import check_size_trend

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Review(Result):
    """The diagnostics of a fit. Each part is a result in its own right."""

    title: ClassVar[str] = "Checks of the fit"
    rows_key: ClassVar[str] = "groups"

    fit: Fit
    predictions: PredictiveCheck
    comparison: Comparison
    sensitivity: Sensitivity
    conflict: AssumptionTest
    trend: AssumptionTest

    @property
    def text(self) -> str:
        disclosure = self.fit.gate_result.disclose(self.fit.pooling.worth)
        outliers = self.fit.pooling.outliers
        apart = f" {describe_outliers(outliers, self.fit.nouns)}" if outliers else ""
        paragraphs = [
            f"{disclosure} {self.conflict.detail}",
            f"Each group was predicted from the others. {self.predictions.text}{apart}",
            self.trend.detail,
            self.comparison.text,
            self.sensitivity.text,
        ]
        return "\n\n".join(paragraphs)

    def columns(self) -> Mapping[str, Column]:
        return self.predictions.columns()

    def details(self) -> Mapping[str, object]:
        return {
            **self.predictions.details(),
            **self.fit.gate_result.details(),
            "conflict": self.conflict.details(),
            "trend": self.trend.details(),
            "comparison": self.comparison.to_dict(),
            "sensitivity": self.sensitivity.to_dict(),
        }

    def findings(self) -> Sequence[Finding]:
        tests = [self.conflict.finding, self.trend.finding]
        return [*self.fit.gate_result.findings(), *self.predictions.findings(), *tests]

    def charts(self) -> Sequence[Chart]:
        alt = "The prior, and below it the posterior of groups with more and more data."
        update = Chart("Prior against posterior", alt, self.plot_update)
        return [*self.predictions.charts(), update, *self.sensitivity.charts()]

    def provenance(self) -> Mapping[str, str]:
        return self.fit.provenance()

    def plot(self) -> "Figure":
        """Each group on the interval that the others predict for it."""
        return self.predictions.plot()

    def plot_update(self) -> "Figure":
        """The prior against the posterior."""
        from pymc_models.diagnostics.plots import plot_update

        return plot_update(refit_by_default_engine(self.fit))


def check(fit: Fit, against: AlternativePriors | None = None, *, seed: int = 0) -> Review:
    """Look for what is wrong with a fit.

    Args:
        fit: A result of `fit`.
        against: The priors to set side by side. By default the fit's own, pooled, flat, complete.
        seed: For the predictive check.
    """
    labels = [fit.labels[group] for group in find_groups_with_data(validate_fit(fit)).tolist()]
    own, totals = refit_by_default_engine(fit), fit.dataset.totals
    alternatives = fit_alternatives(own, against)
    leave_one_out = cache(cross_validate)  # the fit itself is usually among the alternatives
    scores = {name: leave_one_out(each).compute_log_scores() for name, each in alternatives.items()}
    return Review(
        fit,
        leave_one_out(own).check_predictions(labels, seed),
        Comparison.from_scores(scores, "prior", describe_simplified(alternatives)),
        Sensitivity.from_fits(fit, alternatives),
        check_prior_data_conflict(fit.prior, totals, fit.labels, fit.model.control_index),
        check_size_trend(totals, None if fit.dataset.structure else fit.prior),
    )
