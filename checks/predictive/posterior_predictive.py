"""Posterior predictive checks of individual observations against their replicates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from checks.arrays import Bools, Floats, Ints
from checks.display.formatting import (
    escape_text,
    format_bounds,
    format_count,
    format_list,
    format_number,
)
from checks.display.result import Chart, Column, Finding, Result
from checks.errors import InputError
from checks.gate.policy import POLICY
from checks.gate.rule import TAIL
from checks.predictive.statistics import (
    StatisticCheck,
    StatisticSelection,
    check_statistics,
    resolve_statistics,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_BLOCK_SIZE = 2_000_000  # simulated values in memory at once
_MAX_ROUND_SIZE = 4_000_000  # simulated values per round of refinement
_MIN_TAIL_COUNT = 10  # replicates beyond an observation, for its p-value to be precise enough
_MIN_REPLICATE_COUNT = 100
_COVERAGE_TOLERANCE = 0.02  # negligible, and within the Monte Carlo error of the intervals
_COVERAGE_SIGNIFICANCE = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveCheck(Result):
    """Each observation with its predictive interval and two-sided p-value."""

    title: ClassVar[str] = "Predictive check"
    rows_key: ClassVar[str] = "groups"

    labels: Sequence[str]
    observed: Floats
    predicted: Floats
    """Shape (3, observation): the lower bound of the 89% interval, the median, the upper bound."""
    p_values: Floats
    coverage: float
    """The fraction of replicates inside the intervals, which for counts exceeds 89%."""
    noun: str = "observation"
    statistics: tuple[StatisticCheck, ...] = ()

    @property
    def covered_count(self) -> int:
        """The number of observations inside their intervals."""
        return int(_is_covered(self.observed, self.predicted).sum())

    @property
    def too_narrow(self) -> bool:
        """Whether a binomial test finds that the intervals cover too few observations."""
        expected = self.coverage - _COVERAGE_TOLERANCE
        p_value = special.bdtr(self.covered_count, len(self.labels), expected)
        return bool(p_value < _COVERAGE_SIGNIFICANCE)

    @property
    def failed(self) -> Bools:
        """Whether each observation is an outlier by the Benjamini-Hochberg procedure."""
        ordered = np.sort(self.p_values)
        thresholds = POLICY.false_alarms * np.arange(1, len(ordered) + 1) / len(ordered)
        return self.p_values <= ordered[ordered <= thresholds].max(initial=-1.0)

    @property
    def failures(self) -> list[str]:
        """The labels of the outliers, in increasing order of p-value."""
        return [self.labels[index] for index in self._outlier_indices]

    @property
    def failed_statistics(self) -> list[str]:
        """The labels of the statistics that the model does not reproduce, by Bonferroni's rule."""
        threshold = POLICY.false_alarms / max(len(self.statistics), 1)
        return [check.label for check in self.statistics if check.p_value <= threshold]

    @property
    def text(self) -> str:
        return "\n\n".join(finding.detail for finding in self.findings())

    def _describe_statistics(self) -> str:
        failed: list[str] = []
        passed: list[str] = []
        for check in self.statistics:
            case = _describe_value(
                check.label, check.observed, _compute_quantiles(check.replicated)
            )
            (failed if check.label in self.failed_statistics else passed).append(case)
        groups = {"The model does not reproduce": failed, "Chance allows for": passed}
        sentences = [f"{opening} {format_list(c)}." for opening, c in groups.items() if c]
        return " ".join([*sentences, "Each range is an 89 percent predictive interval."])

    def _describe_observations(self) -> str:
        total = format_count(len(self.labels), self.noun)
        opening = f"The 89 percent predictive intervals hold {self.covered_count:,} of {total}"
        if self.too_narrow:
            opening += ", too few to be chance: the model is off-centre or allows too little spread"
        if outliers := self._outlier_indices:
            cases = format_list(
                [self._describe_observation(index) for index in outliers], max_items=5
            )
            return f"{opening}. The model fails {len(outliers):,} of them: {cases}."
        conclusion = (
            "No one of them stands out"
            if self.too_narrow
            else "None is further out than chance allows"
        )
        most_extreme = self._describe_observation(int(self.p_values.argmin()))
        return f"{opening}. {conclusion}; the furthest is {most_extreme}."

    def columns(self) -> Mapping[str, Column]:
        lower, median, upper = self.predicted
        return {
            self.noun: self.labels,
            "observed": self.observed,
            "predicted": median,
            "lower": lower,
            "upper": upper,
            "p_value": self.p_values,
            "failed": self.failed,
        }

    def details(self) -> Mapping[str, object]:
        statistics = [
            {
                "statistic": check.label,
                "observed": check.observed,
                "predicted": median,
                "lower": lower,
                "upper": upper,
                "p_value": check.p_value,
                "failed": check.label in self.failed_statistics,
            }
            for check in self.statistics
            for lower, median, upper in [_compute_quantiles(check.replicated)]
        ]
        details = {"failures": self.failures, "too_narrow": self.too_narrow}
        return details | {"statistics": statistics} if statistics else details

    def findings(self) -> Sequence[Finding]:
        has_misfit = self.too_narrow or self.failed.any()
        findings = [
            Finding(self.title, "warn" if has_misfit else "pass", self._describe_observations())
        ]
        if self.statistics:
            outcome: Literal["warn", "pass"] = "warn" if self.failed_statistics else "pass"
            findings.append(Finding("Predictive statistics", outcome, self._describe_statistics()))
        return findings

    def charts(self) -> Sequence[Chart]:
        charts = [Chart("Predicted against observed", self._describe_observations(), self.plot)]
        if self.statistics:
            charts.append(Chart("Statistics", self._describe_statistics(), self.plot_statistics))
        return charts

    def plot_statistics(self) -> "Figure":
        """The predictive distribution of each statistic, with its observed value."""
        from checks.predictive.plots import plot_statistics

        return plot_statistics(self.statistics, self.failed_statistics)

    def plot(self) -> "Figure":
        """Each observation on its predictive interval, with the outliers marked."""
        from checks.predictive.plots import plot_predictions

        return plot_predictions(
            self.labels, self.observed, self.predicted, self._outlier_indices, self.noun
        )

    @property
    def _outlier_indices(self) -> list[int]:
        indices = np.flatnonzero(self.failed)
        return list(indices[np.argsort(self.p_values[indices], kind="stable")])

    def _describe_observation(self, index: int) -> str:
        return _describe_value(self.labels[index], self.observed[index], self.predicted[:, index])


def _describe_value(label: str, observed: float, quantiles: Floats) -> str:
    lower, median, upper = quantiles
    _, lower_text, upper_text = format_bounds(median, lower, upper)
    return f"{escape_text(label)} ({format_number(observed)} against {lower_text} to {upper_text})"


def check_replicates(
    observed: ArrayLike,
    replicates: ArrayLike,
    labels: Sequence[str] | None = None,
    *,
    statistics: StatisticSelection = (),
) -> PredictiveCheck:
    """Check `observed` against `replicates`, an array of shape (replicate, *observed.shape).

    `statistics` selects summary statistics to check too, as in `check_predictions`.
    """
    values, draws = np.ravel(observed).astype(float), np.asarray(replicates, dtype=float)
    is_same_shape = draws.ndim and draws.shape[1:] == np.shape(observed)
    if not values.size or not is_same_shape or len(draws) < _MIN_REPLICATE_COUNT:
        raise InputError(
            f"replicates must hold {_MIN_REPLICATE_COUNT} or more arrays of shape "
            f"{np.shape(observed)}, but has the shape {draws.shape}."
        )
    if not np.isfinite(values).all() or np.isnan(draws).any():
        raise InputError("observed must be finite, and replicates must contain no NaN.")
    names = [str(index) for index in range(len(values))] if labels is None else list(labels)
    if len(names) != len(values):
        raise InputError(f"labels has {len(names):,} entries for {len(values):,} observations.")
    named_statistics = resolve_statistics(statistics)
    statistic_checks = check_statistics(values.reshape(draws.shape[1:]), draws, named_statistics)
    draws = draws.reshape(len(draws), -1)
    predicted, tail_counts = _compute_quantiles(draws), _count_tails(values, draws)
    p_values = _compute_p_values(tail_counts, len(draws))
    if (is_extreme := tail_counts.min(axis=0) == 0).any():
        # Beyond all its own replicates, a value is ranked among all standardised residuals.
        lower, median, upper = predicted
        scale = np.where(upper > lower, upper - lower, 1)
        pooled = np.sort(abs(draws - median) / scale, None)
        residuals = abs(values - median) / scale
        exceedance_counts = pooled.size - pooled.searchsorted(residuals[is_extreme])
        pooled_p_values = (exceedance_counts + 1) / (pooled.size + 1)
        p_values[is_extreme] = np.minimum(p_values[is_extreme], pooled_p_values)
    coverage = float(_is_covered(draws, predicted).mean())
    return PredictiveCheck(
        names, values, predicted, p_values, coverage, statistics=statistic_checks
    )


def check_simulator(
    observed: Floats, simulate: Callable[[Ints, int], Floats], labels: Sequence[str], noun: str
) -> PredictiveCheck:
    """Check `observed` against `simulate(indices, draw_count)`, of shape (draw, index).

    Observations with small p-values get further rounds of draws.
    """
    size = len(observed)
    max_draw_count = int(4 * size / POLICY.false_alarms)  # enough to detect a single outlier
    predicted, tail_counts = np.empty((3, size)), np.zeros((2, size), dtype=np.int64)
    draw_counts, pending = np.zeros(size, dtype=np.int64), np.arange(size)
    coverage_sum = 0.0
    total_draws, round_draws = 0, min(max(_MAX_ROUND_SIZE // size, 200), 10_000)
    while len(pending) and round_draws > 0:
        block_count = min(len(pending), 1 + len(pending) * round_draws // _MAX_BLOCK_SIZE)
        for block in np.array_split(pending, block_count):
            draws = simulate(block, round_draws)
            tail_counts[:, block] += _count_tails(observed[block], draws)
            if not total_draws:
                predicted[:, block] = _compute_quantiles(draws)
                coverage_sum += _is_covered(draws, predicted[:, block]).sum() / round_draws
        draw_counts[pending] = total_draws = total_draws + round_draws
        round_draws = min(7 * total_draws, max_draw_count - total_draws, _MAX_BLOCK_SIZE)
        smaller_tail = tail_counts[:, pending].min(axis=0)
        selected = np.argsort(smaller_tail, kind="stable")[: _MAX_ROUND_SIZE // max(round_draws, 1)]
        pending = pending[selected[smaller_tail[selected] < _MIN_TAIL_COUNT]]
    p_values = _compute_p_values(tail_counts, draw_counts)
    return PredictiveCheck(labels, observed, predicted, p_values, coverage_sum / size, noun)


def _compute_quantiles(draws: Floats) -> Floats:
    return np.quantile(draws, [TAIL, 0.5, 1 - TAIL], axis=0, method="inverted_cdf")


def _is_covered(values: Floats, predicted: Floats) -> Bools:
    return np.asarray((predicted[0] <= values) & (values <= predicted[2]))


def _count_tails(observed: Floats, draws: Floats) -> Ints:
    """The number of `draws` at or below, and at or above, each observed value."""
    return np.array([(draws <= observed).sum(axis=0), (draws >= observed).sum(axis=0)])


def _compute_p_values(tail_counts: Ints, draw_counts: Ints | int) -> Floats:
    """Two-sided Monte Carlo p-values."""
    return np.asarray(np.minimum(2 * (tail_counts.min(axis=0) + 1) / (draw_counts + 1), 1.0))
