"""How further data on a test's arms would arise, and how a simulation would analyse them."""

from dataclasses import dataclass

import numpy as np

from checks.arrays import Floats
from pymc_models.data.dataset import Adjustment
from pymc_models.decisions import outcomes
from pymc_models.decisions.arm_posterior import ArmData, ArmSummary
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.sequential import text as replay_text
from pymc_models.decisions.sequential.design import SequentialDesign
from pymc_models.decisions.sequential.revenue import RevenueDesign
from pymc_models.decisions.updating import AnalysisPrior, get_analysis_prior
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.value_of_information import AdditionalRound, SampleSizes
from pymc_models.distributions import Beta
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events
from pymc_models.fitting.result import Fit
from pymc_models.inference.exact import ExactPosterior
from pymc_models.inference.hurdle import HurdlePosterior
from pymc_models.priors.types import Fixed, Hierarchical, Sceptical

_MAX_REFITTED_ARM_COUNT = 20  # with more, refitting the population in every simulation is slow


@dataclass(frozen=True, eq=False)
class SamplingModel:
    """Each arm's total is drawn from the family of `data`, and analysed under `prior`."""

    data: Family
    prior: AnalysisPrior
    caveat: str = ""
    """A sentence on how that differs from the decision's own model."""
    units: Family | None = None
    """The arms' real sizes, if `data.size` is a precision or an effective size."""

    @property
    def observed_data(self) -> ArmData:
        """The raw results that a stop must be consistent with."""
        return self.data

    @property
    def user_design(self) -> Family:
        """The arms' sizes, in the unit of the options `looks` and `more`."""
        return self.data if self.units is None else self.units

    @property
    def has_integer_sizes(self) -> bool:
        return self.user_design.design.dtype.kind == "i"

    def build_design(
        self, options: DecisionOptions, utility: Utility, control_index: int
    ) -> SequentialDesign:
        """The test at the `looks` of `options`, or else at one look of its current size."""
        rounds = options.build_rounds(self.user_design)
        if self.units is None:
            return SequentialDesign(rounds, self.prior, utility, control_index)
        sizes = np.cumsum([design.size for design in rounds], axis=0)
        rounds = [self._convert_sizes(design.size) for design in rounds]
        return SequentialDesign(rounds, self.prior, utility, control_index, sizes)

    def build_additional_round(self, options: DecisionOptions) -> AdditionalRound | None:
        """The round that `more` and `round_cost` describe; None if `more` is unset."""
        if (design := options.validate_additional_round(self.user_design)) is None:
            return None
        return AdditionalRound(design, self._convert_round(design), options.round_cost)

    def _convert_round(self, design: Family) -> Family | SampleSizes:
        return design if self.units is None else self._convert_sizes(design.size)

    def _convert_sizes(self, real_sizes: Floats) -> Family:
        ratios = self.data.size / np.maximum(self.user_design.size, 1e-300)
        return outcomes.build_design_of_size(type(self.data), real_sizes * ratios)


@dataclass(frozen=True, eq=False, kw_only=True)
class RevenueSamplingModel(SamplingModel):
    """Visitors and orders are drawn from the hurdle model."""

    pilot: HurdlePosterior
    adjustment: Adjustment | None = None

    @property
    def observed_data(self) -> ArmData:
        # With no order there is no unit, so no threshold can be met.
        if not self.data.outcome.any():
            return self.data.create_empty(len(self.data))
        return ArmSummary(self.adjustment.means, self.data.size) if self.adjustment else self.data

    @property
    def user_design(self) -> Family:
        return outcomes.build_design(Rates, self.data.size)

    def build_design(
        self, options: DecisionOptions, utility: Utility, control_index: int
    ) -> SequentialDesign:
        sizes = [design.size for design in options.build_rounds(self.user_design)]
        ratios = self.adjustment.size_ratios if self.adjustment else 1.0
        rounds = [outcomes.build_design(Events, size * ratios) for size in sizes]
        display_sizes = np.cumsum(sizes, axis=0)
        return RevenueDesign(
            rounds, self.prior, utility, control_index, display_sizes, pilot=self.pilot
        )

    def _convert_round(self, design: Family) -> SampleSizes:
        return SampleSizes(design.size)


def build_sampling_model(fit: Fit) -> SamplingModel:
    """The fit's own model where simulating it is cheap, and otherwise one under a flat prior."""
    prior, data = fit.prior, fit.data.imputed
    if isinstance(fit.solved, HurdlePosterior):
        is_unpooled = isinstance(prior, Fixed)
        analysis = get_analysis_prior(prior) if is_unpooled else Beta(1.0, 1.0)
        caveat = replay_text.describe_revenue_simulation(is_unpooled)
        return RevenueSamplingModel(
            data, analysis, caveat, pilot=fit.solved, adjustment=fit.dataset.adjustment
        )
    units = _get_real_sizes(fit)
    can_refit = isinstance(fit.posterior, ExactPosterior) and len(data) <= _MAX_REFITTED_ARM_COUNT
    if isinstance(prior, Fixed | Sceptical) or (isinstance(prior, Hierarchical) and can_refit):
        return SamplingModel(data, get_analysis_prior(prior), units=units)
    return SamplingModel(data, data.defaults(None).flat, replay_text.UNPOOLED_SIMULATION, units)


def _get_real_sizes(fit: Fit) -> Family | None:
    """The arms' sizes as the user counts them, if those of the model's totals are not."""
    dataset = fit.dataset
    if "measurement" in dataset.columns:
        return outcomes.build_design(Rates, np.bincount(dataset.factors["group"].index))
    return dataset.raw_totals.imputed if dataset.adjustment and fit.data.is_additive else None
