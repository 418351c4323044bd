"""The one SBC study of a built-in model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from checks.arrays import Floats
from checks.calibration.remap import Calibration
from checks.display.formatting import format_count, format_list, format_percent
from checks.errors import InputError
from checks.sbc.ranks import MAX_DRAW_COUNT, compute_fractional_rank
from checks.sbc.study import (
    LOG_LIKELIHOOD,
    ParameterEstimate,
    SimulationFunction,
    SimulationResult,
    Study,
    record_failure,
)
from pymc_models.data.dataset import Dataset
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.models import PriorOptions, build_gated_model
from pymc_models.inference.posterior import Posterior
from pymc_models.inference.solver import EngineName, SolverOptions, compile_solver, solve
from pymc_models.models.base import Draws, Model
from pymc_models.priors.types import Empirical
from pymc_models.validation.identity import describe_study
from pymc_models.validation.populations import POPULATIONS, parse_population
from pymc_models.validation.truth import (
    UNUSUAL_GROUPS,
    Truth,
    TruthSource,
    get_true_prior,
    simulate_from_source,
)

MAX_GROUP_COUNT = 100_000
_ENGINE_DESCRIPTIONS = {
    "exact": "computed exactly",
    "laplace": "fitted by the Laplace engine",
    "nuts": "fitted by NUTS",
}
_DIMENSION_NOUNS = {
    "group": "group",
    "region": "region",
    "period": "period",
    "covariate": "covariate term",
}


def build_model_pair(
    data: Dataset, options: PriorOptions, truth: PriorSource | None
) -> tuple[Model, TruthSource]:
    """The model to fit, and what to simulate from."""
    if (group_count := len(data.labels)) > MAX_GROUP_COUNT:
        raise InputError(f"A design may have {MAX_GROUP_COUNT:,} groups, not {group_count:,}.")
    model = build_gated_model(data, options).model
    if truth is None and not isinstance(model.prior, Empirical):
        return model, model
    if population := parse_population(truth):
        if not data.totals.size.any():
            raise InputError(f"The truth {population.name} needs a group with a size above zero.")
        return model, population.resolve_centre(data.totals, data.has_outcomes, options.plausible)
    # The truth is not vetted against the range: an implausible truth is one use of simulating.
    truth_options = PriorOptions(truth or "pooled", control=options.control)
    try:
        source = build_gated_model(data, truth_options).model
    except InputError as error:
        names = format_list(list(POPULATIONS), "or")
        raise InputError(f"{error} The truth may also be {names}.") from error
    source.sample_prior(np.random.default_rng(0))  # refuses a prior that cannot be sampled
    return model, source


@dataclass(frozen=True, eq=False)
class ModelStudy(Study):
    """Draw true parameters, simulate the design, solve `model`, and rank the truth."""

    model: Model
    """Its prior stays as it was resolved, even if that took its scale from the outcomes."""
    source: TruthSource | None
    """What the truth is drawn from. None means the posterior of `model`'s own data."""
    engine: EngineName
    calibration: Calibration | None = None

    @property
    def subject(self) -> str:
        model, method = self.model, _ENGINE_DESCRIPTIONS[self.engine]
        if self.calibration:
            method += (
                f" and calibrated for intervals up to {format_percent(self.calibration.reach)}"
            )
        source = "their own posterior"
        if self.source:
            prior = get_true_prior(self.source)
            source = "that prior" if prior == model.prior else str(prior)
        sizes = [
            format_count(len(model.coords[dim]), noun)
            for dim, noun in _DIMENSION_NOUNS.items()
            if dim in model.coords
        ]
        if not model.totals.has_known_noise:
            sizes.append(format_count(model.observation_count, "measurement"))
        if model.data.spend is not None:
            return (
                f"revenue a visitor on {format_list(sizes)}, with conversion under {model.prior}, "
                f"true conversions from {source}, and the prior on spend frozen at the scale of "
                "the design's orders"
            )
        return (
            f"{model.prior} on {format_list(sizes)}, {method}, "
            f"with true {model.quantity}s from {source}"
        )

    def get_identity(self) -> object:
        return describe_study(self.model, self.source, self.engine, self.calibration)

    def get_labels(self) -> Mapping[str, Sequence[str]]:
        model = self.model
        return {
            name: [str(label) for label in model.coords[model.dims[variable][0]]]
            for name, variable in model.ranked_variables.items()
            if variable in model.dims
        }

    def prepare(self) -> SimulationFunction:
        model, source = self.model, self.source
        if model.data.has_censored_counts:  # simulated counts are exact, so the design's must be
            model = model.with_observations(model.observations)
        # Posterior SBC fits the observed and the simulated data together.
        observed_posterior = None if source else solve(model, SolverOptions())
        template = model if source else model.combine(model)
        solver = compile_solver(template, SolverOptions(self.engine, for_simulation=True))

        def simulate_outcomes(rng: np.random.Generator) -> tuple[Model, Draws]:
            if source:
                return simulate_from_source(model, source, rng)
            assert observed_posterior is not None
            draws = model.complete_draws(observed_posterior.draw(1, rng), rng)
            truth = {name: values[0] for name, values in draws.items()}
            return model.combine(model.simulate_data(truth, rng)), truth

        def simulate(rng: np.random.Generator) -> SimulationResult:
            with record_failure("unsimulable"):
                simulated, truth = simulate_outcomes(rng)
            with record_failure("failed"):
                posterior = solver(simulated, rng)
                draws = posterior.draw_distinct(MAX_DRAW_COUNT, rng)
                ranks = self._rank_truth(simulated, truth, posterior, draws, rng)
            estimates = {
                name: ParameterEstimate(truth[variable], draws[variable].mean(axis=0))
                for name, variable in model.ranked_variables.items()
                if name in ranks and UNUSUAL_GROUPS not in truth  # contraction needs a prior
            }
            return SimulationResult(ranks, failure=posterior.failure, estimates=estimates)

        return simulate

    def _rank_truth(
        self,
        model: Model,
        truth: Draws,
        posterior: Posterior,
        draws: Draws,
        rng: np.random.Generator,
    ) -> dict[str, Floats]:
        def rank(variable: str) -> Floats:
            if variable == model.quantity and posterior.is_closed_form:
                return Truth(truth[variable]).compute_pit(posterior, rng)
            return compute_fractional_rank(truth[variable], draws[variable], rng)

        if self.calibration or UNUSUAL_GROUPS in truth:  # neither concerns any other variable
            own = rank(model.quantity)
            if self.calibration:
                remapped = self.calibration.actual(own, model.group_sizes)
                own = _randomize_tails(remapped, self.calibration.reach, rng)
            unusual = (
                {UNUSUAL_GROUPS: own[truth[UNUSUAL_GROUPS]]} if UNUSUAL_GROUPS in truth else {}
            )
            return {model.quantity: own} | unusual
        complete = model.complete_draws(draws, rng)
        ranks = {
            name: rank(variable)
            for name, variable in model.ranked_variables.items()
            if variable in truth
        }
        at_truth, at_draws = map(model.compute_log_likelihood, (truth, complete))
        return ranks | {LOG_LIKELIHOOD: compute_fractional_rank(at_truth, at_draws, rng)}


def _randomize_tails(ranks: Floats, level: float, rng: np.random.Generator) -> Floats:
    """Keep only the side of a rank that is outside the central interval of this `level`."""
    tail = (1 - level) / 2
    uniform = tail * rng.random(len(ranks))
    return np.select([ranks < tail, ranks > 1 - tail], [uniform, 1 - uniform], ranks)
