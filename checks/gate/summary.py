"""`summarize_prior_predictive`: what a prior implies, before there is a range to judge it by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm

from checks.arrays import Floats
from checks.display.formatting import format_percent
from checks.display.result import Chart, Column, Result
from checks.errors import InputError
from checks.gate.constraints import PotentialRole
from checks.gate.distributions import EmpiricalDistribution
from checks.gate.expectations import compute_statistic, validate_expression
from checks.gate.expressions import describe_expression
from checks.gate.policy import POLICY
from checks.gate.prior_predictive import PriorSampler, get_unsplit_name
from checks.gate.rule import TAIL, UNBOUNDED, summarize_prediction
from checks.gate.simulation import describe_potentials, validate_model
from checks.gate.verdict import INITIAL_DRAW_COUNT, Judgement

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SIMULATED_VALUES = 20_000_000


@dataclass(frozen=True, repr=False, eq=False)
class PriorPredictiveSummary(Result):
    """The prior predictive distribution of each variable, and of statistics of its data sets."""

    title: ClassVar[str] = "Prior predictive summary"
    rows_key: ClassVar[str] = "quantities"

    predictions: tuple[Judgement, ...]
    """Each variable's random element, followed by its statistics. None has a reference."""
    notes: tuple[str, ...]

    @property
    def text(self) -> str:
        sentences = ["The prior is not vetted, since no plausible range was given."]
        for prediction in self.predictions:
            if prediction.quantity == prediction.variable:
                sentences.append(f"{prediction.prediction}.")
                if (share := prediction.summary.impossible) > 0:
                    sentences.append(
                        f"Of its draws, {format_percent(share)} overflow or have an invalid "
                        "parameter."
                    )
        return "\n\n".join([" ".join(sentences), *self.notes])

    def columns(self) -> Mapping[str, Column]:
        summaries = [prediction.summary for prediction in self.predictions]
        return {
            "quantity": [prediction.quantity for prediction in self.predictions],
            "median": [summary.median for summary in summaries],
            "lower": [summary.lower for summary in summaries],
            "upper": [summary.upper for summary in summaries],
            "p_invalid": [summary.impossible for summary in summaries],
        }

    def details(self) -> Mapping[str, object]:
        return {"verdict": "not vetted", "draws": self.predictions[0].draws}

    def charts(self) -> Sequence[Chart]:
        return [Chart("What the prior predicts", self.text, self.plot)]

    def plot(self) -> "Figure":
        """Plot the distributions, with a panel for each variable."""
        from checks.gate.plots import plot_judgements

        return plot_judgements([j for j in self.predictions if j.variable is not None])


def summarize_prior_predictive(
    model: pm.Model,
    *variables: Any,
    potentials: Mapping[str, PotentialRole] | None = None,
    seed: int = 0,
) -> PriorPredictiveSummary:
    """Show what a model's prior predicts, with no verdict. Observed values are never looked at.

    The table gives the median and 89% interval of a random element of each variable, and of the
    mean, sd, minimum, maximum and proportion of zeros of each simulated data set.

    Args:
        model: Any `pm.Model`.
        variables: Names or expressions. By default the observed variables, or else the free ones.
        potentials: The role, 'prior' or 'likelihood', of any `pm.Potential` by name.
        seed: The seed of the draws.
    """
    validate_model(model)
    defaults = [get_unsplit_name(model, rv.name) for rv in model.observed_RVs or model.free_RVs]
    if not (names := [validate_expression(variable) for variable in variables] or defaults):
        raise InputError("The model has no random variable, so there is nothing to summarise.")
    sampler = PriorSampler(model, names, potentials=potentials or {}, seed=seed)
    if not all(sizes := [sampler.get_size(name) for name in sampler.names]):
        raise InputError(f"{sampler.names[sizes.index(0)]!r} has no elements to summarise.")
    draw_count = min(max(_MAX_SIMULATED_VALUES // sum(sizes), 200), INITIAL_DRAW_COUNT)
    rng = np.random.default_rng(seed)
    parts: dict[tuple[Any, str | None], list[Floats]] = {}
    for batch in sampler.iterate_batches(draw_count, rng):
        for name, draws in batch.items():
            flat = draws.reshape(len(draws), -1)
            columns = rng.integers(flat.shape[1], size=len(flat))
            parts.setdefault((name, None), []).append(flat[np.arange(len(flat)), columns])
            for stat in ("mean", "sd", "min", "max", "zeros") if flat.shape[1] > 1 else ():
                parts.setdefault((name, stat), []).append(compute_statistic(stat, draws))

    predictions = []
    for (name, statistic), arrays in parts.items():
        values, label = np.concatenate(arrays), describe_expression(model, name)
        if statistic == "zeros" and np.mean(values > 0) < TAIL:
            continue
        predicted = EmpiricalDistribution(values)
        summary = summarize_prediction(predicted, UNBOUNDED, UNBOUNDED, POLICY)
        quantity = f"{statistic}({label})" if statistic else label
        variable = None if statistic in ("sd", "zeros") else label  # these have their own scale
        predictions.append(
            Judgement(quantity, predicted, UNBOUNDED, summary, (), variable=variable)
        )
    return PriorPredictiveSummary(tuple(predictions), describe_potentials(sampler))
