"""The posterior of a meta-analysis, as independent draws by quadrature and rejection sampling."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from checks.arrays import Floats
from pymc_models.distributions import Normal
from pymc_models.families.normal import Estimates
from pymc_models.inference.hyperposterior import HyperposteriorProfile
from pymc_models.inference.posterior import IndependentDraws
from pymc_models.models.base import Draws
from pymc_models.models.meta_analysis import MetaAnalysisModel
from pymc_models.models.study_likelihood import StudyLikelihoods, sample_on_grid
from pymc_models.priors.types import Complete, Pooled

_MAX_VALUE_COUNT = 130_000  # draws times studies
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 1_000, 10_000


def solve_meta_analysis(
    model: MetaAnalysisModel, rng: np.random.Generator, draw_count: int | None = None
) -> IndependentDraws:
    totals, likelihoods = model.totals, model.likelihoods
    count = draw_count or int(
        np.clip(_MAX_VALUE_COUNT // len(totals), _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
    )
    draws: Draws = {}
    match model.prior:
        case Complete(Normal() as distribution):
            approximation = totals.take(totals.size > 0).aggregate_all().update(distribution)

            def compute_log_posterior(mu: Floats) -> Floats:
                log_likelihood = likelihoods.compute_log_likelihood(mu[:, None]).sum(axis=1)
                return np.asarray(log_likelihood + distribution.logpdf(mu))

            centres = np.full(count, approximation.mean[0])
            mu = sample_on_grid(compute_log_posterior, centres, approximation.sd, rng)
            draws = {"mu": mu, "effect": np.repeat(mu[:, None], len(totals), axis=1)}
            new_study = IndependentDraws({"effect": mu[:, None]}, "effect")
            return IndependentDraws(draws, "effect", totals.size / approximation.worth, new_study)
        case Pooled() as prior:
            evidence = _CountEvidence(totals.estimate, totals.se)
            vars(evidence)["likelihoods"] = likelihoods
            draws["mu"], draws["spread"] = HyperposteriorProfile.find(prior, evidence).draw(
                count, rng
            )

    population = model.build_population(draws)
    population = Normal(np.broadcast_to(population.mu, (count, 1)), population.sigma)
    draws["effect"] = likelihoods.sample_effects(population, rng)
    data_weight = np.atleast_2d(totals.size / (totals.size + population.worth)).mean(axis=0)
    new_study = IndependentDraws({"effect": population.draw(rng)}, "effect")
    return IndependentDraws(draws, "effect", data_weight, new_study)


class _CountEvidence(Estimates):
    """The estimates locate the hyperposterior, and the counts' likelihood evaluates it."""

    likelihoods: StudyLikelihoods

    @cached_property
    def log_evidence(self) -> Callable[..., Floats]:
        return lambda population: self.likelihoods.compute_log_marginal(population).sum(axis=-1)
