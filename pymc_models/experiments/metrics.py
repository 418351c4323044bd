"""An experiment's metric, which turns its samples into data, posteriors and designs."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from checks.arrays import Floats
from pymc_models.data.dataset import Dataset
from pymc_models.decisions.arm_posterior import (
    ConjugateArmPosterior,
    ReportableArmPosterior,
    SampledArmPosterior,
)
from pymc_models.decisions.sequential.design import SequentialDesign
from pymc_models.decisions.sequential.revenue import RevenueDesign
from pymc_models.decisions.updating import (
    AnalysisPrior,
    compute_arm_posterior,
    get_analysis_prior,
    is_conjugate,
)
from pymc_models.decisions.utility import Utility
from pymc_models.decisions.value_of_information import SampleSizes
from pymc_models.distributions import Beta, Conjugate
from pymc_models.experiments.samples import ArmSample
from pymc_models.experiments.strata import invert_positive
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.families.revenue import RevenueTotals
from pymc_models.families.statistics import SufficientStatistics
from pymc_models.gate.results import GateResult, WorthUnit
from pymc_models.inference.hurdle import (
    HurdlePosterior,
    approximate_mean_orders,
    approximate_revenue,
)
from pymc_models.inference.solver import SolverOptions, solve
from pymc_models.models.factory import build_model
from pymc_models.models.spend import Spend
from pymc_models.priors.types import Fixed
from pymc_models.segmenting.contrasts import CellMeans

type MetricName = Literal["conversion", "events", "revenue", "mean"]

_PRIOR_EVENT_COUNT = 10
_PRIOR_ORDER_COUNT = 30
_APPROXIMATE_DRAW_BUDGET = 200_000


class Metric(ABC):
    family: ClassVar[type[Family]]
    quantity: ClassVar[str] = "rate"
    """The display name of an arm's parameter."""
    size_nouns: ClassVar[tuple[str, str]] = ("visitor", "visitors")
    """The unit of a size, singular and plural."""
    accepts_counts: ClassVar[bool] = True
    """Whether a round may be aggregated counts. If not, each row is one visitor's amount."""
    uses_orders: ClassVar[bool] = False
    """Whether the analysis needs the order values as well as the sufficient statistics."""

    def annotate_gate_result(self, result: GateResult, sample: ArmSample | None) -> GateResult:
        """`result` with what this metric adds to the disclosure of the prior."""
        return result

    def compute_posterior(
        self, sample: ArmSample, prior: AnalysisPrior, utility: Utility, approximate: bool = False
    ) -> ReportableArmPosterior:
        """The posterior of a `sample` of shape (arm_count, experiment_count)."""
        return compute_arm_posterior(self.build_data(sample), prior, utility, 0, approximate)

    def build_sequential_design(
        self, increments: Floats, observed: ArmSample, prior: AnalysisPrior, utility: Utility
    ) -> SequentialDesign:
        """The looks that add `increments`, shape (look_count, arm_count), at a fixed allocation."""
        rounds = [self.build_design(sizes, observed.statistics) for sizes in increments]
        return SequentialDesign(rounds, prior, utility)

    def build_next_round(self, sizes: Floats, observed: ArmSample) -> Family | SampleSizes:
        """The round whose value of information is computed."""
        return self.build_design(sizes, observed.statistics)

    @abstractmethod
    def build_data(self, sample: ArmSample) -> Family:
        """An equivalent sample of the same shape and mean, and nearly the same precision."""

    @abstractmethod
    def build_design(self, sizes: Floats, observed: SufficientStatistics) -> Family:
        """A future round with `sizes` per arm and the dispersion of the `observed` data."""

    @abstractmethod
    def estimate_variance(self, statistics: SufficientStatistics) -> Floats:
        """The regularized variance of each cell's mean, shape (segment_count, arm_count)."""


class ConversionMetric(Metric):
    family = Rates

    def build_data(self, sample: ArmSample) -> Family:
        return _round_rates(sample.statistics.total, sample.statistics.size)

    def build_design(self, sizes: Floats, observed: SufficientStatistics) -> Family:
        return Rates.from_arrays(np.zeros(len(sizes)), np.rint(sizes).clip(1))

    def estimate_variance(self, statistics: SufficientStatistics) -> Floats:
        return CellMeans.from_counts(statistics.total[..., 0], statistics.size[..., 0]).variance


class EventRateMetric(Metric):
    family = Events
    size_nouns = ("unit of exposure", "units of exposure")

    def estimate_dispersion(self, statistics: SufficientStatistics) -> Floats:
        """The variance-to-mean ratio: the amount of each total that counts as one event."""
        return np.ones(statistics.size.shape)

    def build_data(self, sample: ArmSample) -> Family:
        statistics = sample.statistics
        scale = invert_positive(self.estimate_dispersion(statistics))
        return Events.from_arrays(*_round_events(statistics.total * scale, statistics.size * scale))

    def build_design(self, sizes: Floats, observed: SufficientStatistics) -> Family:
        return Events.from_arrays(
            np.zeros(len(sizes)), sizes / self.estimate_dispersion(observed)[:, 0]
        )

    def estimate_variance(self, statistics: SufficientStatistics) -> Floats:
        # Flattened, so that a small cell's dispersion is shrunk towards that of all cells.
        cells = SufficientStatistics(*(part.reshape(-1, 1) for part in statistics))
        scale = invert_positive(self.estimate_dispersion(cells).reshape(statistics.size.shape[:-1]))
        size, events = statistics.size[..., 0] * scale, statistics.total[..., 0] * scale
        overall = (events.sum() + 0.5) / (size.sum() or 1.0)
        by_segment = (events.sum(axis=1) + 2) / (size.sum(axis=1) + 2 / overall)
        rate = (events + _PRIOR_EVENT_COUNT) / (size + _PRIOR_EVENT_COUNT / by_segment[:, None])
        return np.asarray(rate * invert_positive(size))


class QuasiPoissonRevenueMetric(EventRateMetric):
    """Revenue as the number of equal orders that has the same mean and variance.

    Experiments of format version 1 are analysed in this way, since they store no orders.
    """

    quantity = "revenue a visitor"
    size_nouns = Metric.size_nouns
    accepts_counts = False

    def estimate_dispersion(self, statistics: SufficientStatistics) -> Floats:
        # An arm without a large order so far has both a low mean and a low variance. So its
        # dispersion is shrunk towards that of all arms, but only upwards.
        size, total, squares = (part.sum(axis=-2, keepdims=True) for part in statistics)
        pooled = squares * invert_positive(total) + total * invert_positive(size) ** 2
        weight = _PRIOR_ORDER_COUNT * pooled
        shrunk = (statistics.squares + weight * pooled) * invert_positive(statistics.total + weight)
        dispersion = np.maximum(shrunk, statistics.squares * invert_positive(statistics.total))
        # Most samples of skewed orders still underestimate the variance, so the equivalent order
        # count is reduced by one standard error.
        orders = np.maximum(statistics.total * invert_positive(dispersion), 1)
        return np.asarray(dispersion * orders / np.maximum(orders - np.sqrt(orders), 1))

    def annotate_gate_result(self, result: GateResult, sample: ArmSample | None) -> GateResult:
        if result.worth is None:
            return result
        prior, data = get_analysis_prior(result.prior), result.data
        rate = prior.mean if isinstance(prior, Conjugate) else data.aggregate_all().observed[0]
        return replace(result, worth_unit=WorthUnit("pseudo-order", float(rate)))


class HurdleRevenueMetric(ConversionMetric):
    """Revenue as conversion times spend, as in `decide`. `build_data` gives the conversions."""

    quantity = RevenueTotals.quantity
    accepts_counts = False
    uses_orders = True

    def build_data(self, sample: ArmSample) -> Family:
        size, orders = sample.statistics.size, sample.orders
        buyers = np.bincount(orders.cell_index, orders.counts, size.size).reshape(size.shape)
        return _round_rates(buyers.clip(max=size), size)

    def estimate_variance(self, statistics: SufficientStatistics) -> Floats:
        return VERSION_1_REVENUE.estimate_variance(statistics)

    def annotate_gate_result(self, result: GateResult, sample: ArmSample | None) -> GateResult:
        if sample is None:
            return replace(result, subject="conversion")
        summary = self._build_spend(sample).summarize_orders(sample.orders)
        return replace(result, subject="conversion", orders=summary)

    def compute_posterior(
        self, sample: ArmSample, prior: AnalysisPrior, utility: Utility, approximate: bool = False
    ) -> ReportableArmPosterior:
        size, total, _ = sample.statistics
        if approximate:
            draws = self._approximate_draws(sample, prior, utility)
        else:
            draws = np.ascontiguousarray(self._solve(sample, prior).draws["revenue"].T)[:, None]
        # With no order there is no unit, so the arms count as empty and no rule stops.
        data = RevenueTotals.from_arrays(total, size * total.any(axis=0))
        return SampledArmPosterior(draws, utility=utility, data=data)

    def build_sequential_design(
        self, increments: Floats, observed: ArmSample, prior: AnalysisPrior, utility: Utility
    ) -> SequentialDesign:
        rounds = [Events.from_arrays(np.zeros(len(sizes)), sizes) for sizes in increments]
        analysis = prior if is_conjugate(prior) else Beta(1.0, 1.0)
        return RevenueDesign(rounds, analysis, utility, pilot=self._solve(observed, prior))

    def build_next_round(self, sizes: Floats, observed: ArmSample) -> SampleSizes:
        return SampleSizes(sizes)

    def _build_spend(self, sample: ArmSample) -> Spend:
        """Shape (experiment_count, arm_count, band_count)."""
        by_experiment = sample.rearrange(np.transpose)
        return Spend.from_orders(by_experiment.orders, by_experiment.statistics.size)

    def _solve(self, sample: ArmSample, prior: AnalysisPrior) -> HurdlePosterior:
        """The posterior of one experiment. Its seed is fixed, so a stored look is reproducible."""
        conversions = Dataset.from_totals(self.build_data(sample).take(np.s_[:, 0]))
        model = build_model(conversions, Fixed(prior) if isinstance(prior, Conjugate) else prior)
        spend = Spend.from_orders(sample.orders, sample.statistics.size[:, 0])
        return HurdlePosterior(solve(model, SolverOptions()), spend)

    def _approximate_draws(
        self, sample: ArmSample, prior: AnalysisPrior, utility: Utility
    ) -> Floats:
        """Shape (arm_count, experiment_count, draw_count)."""
        conversion = compute_arm_posterior(self.build_data(sample), prior, utility, 0, True)
        spend, rng = self._build_spend(sample), np.random.default_rng(0)
        if isinstance(conversion, SampledArmPosterior):
            return conversion.draws * approximate_mean_orders(spend, conversion.draw_count, rng)
        assert isinstance(conversion, ConjugateArmPosterior)
        beta = conversion.distribution
        assert isinstance(beta, Beta)
        count = int(np.clip(_APPROXIMATE_DRAW_BUDGET // spend.mean.size, 512, 10_000))
        return approximate_revenue(spend, Beta(beta.a.T, beta.b.T), count, rng)


class MeanMetric(Metric):
    family = Estimates
    quantity = "the mean"
    accepts_counts = False

    def build_data(self, sample: ArmSample) -> Family:
        statistics = sample.statistics
        se = np.sqrt(statistics.squares) * invert_positive(statistics.size)
        return Estimates(statistics.mean, np.where(statistics.size > 0, se, np.inf))

    def build_design(self, sizes: Floats, observed: SufficientStatistics) -> Family:
        variance = (observed.squares * invert_positive(observed.size))[:, 0]
        return Estimates(np.zeros(len(sizes)), np.sqrt(variance / sizes))

    def estimate_variance(self, statistics: SufficientStatistics) -> Floats:
        return np.asarray((statistics.squares * invert_positive(statistics.size) ** 2)[..., 0])


def _round_rates(successes: Floats, size: Floats) -> Family:
    """Round the rarer outcome to an integer, and rescale the trials to preserve the rate."""
    failures = size - successes
    rarer, size = _round_events(np.minimum(successes, failures), size)
    trials = np.rint(size)
    return Rates.from_arrays(np.where(successes <= failures, rarer, trials - rarer), trials)


def _round_events(events: Floats, size: Floats) -> tuple[Floats, Floats]:
    """Round `events` to integers, and rescale `size` to preserve the rate."""
    rounded = np.rint(events)
    return rounded, np.divide(size * rounded, events, out=size.copy(), where=rounded > 0)


VERSION_1_REVENUE = QuasiPoissonRevenueMetric()
METRICS: dict[str, Metric] = {
    "conversion": ConversionMetric(),
    "events": EventRateMetric(),
    "revenue": HurdleRevenueMetric(),
    "mean": MeanMetric(),
}
