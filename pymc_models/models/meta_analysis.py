"""A random-effects meta-analysis of two-arm studies, on the binomial likelihood of their counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from checks.arrays import Bools, Floats
from checks.errors import InputError
from pymc_models.distributions import Normal
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.contrasts import Contrasts
from pymc_models.models.base import Draws, Model
from pymc_models.models.empirical import estimate_population
from pymc_models.models.study_likelihood import BASELINE_PRIOR, StudyLikelihoods
from pymc_models.priors.types import Complete, Empirical, Fixed, Pooled

if TYPE_CHECKING:
    import pymc as pm

MAX_STUDY_COUNT = 2_000


@dataclass(frozen=True, eq=False)
class MetaAnalysisModel(Model):
    """The studies' effects are normal. Each study has a baseline of its own."""

    totals: Contrasts
    counts: Rates
    """Shape (2, study_count): the control, then the treatment."""

    def __post_init__(self) -> None:
        if (study_count := len(self.totals)) > MAX_STUDY_COUNT:
            raise InputError(
                f"A meta-analysis by arm takes up to {MAX_STUDY_COUNT:,} studies, not "
                f"{study_count:,}. Give each study's estimate and se instead."
            )

    def to_pymc(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        with pm.Model(coords=self.coords) as model:
            match self.prior:
                case Pooled() as prior:  # random effects
                    mu, spread = prior.outline[0].to_pymc("mu"), prior.outline[1].to_pymc("spread")
                    effects = mu + spread * pm.Normal("effect_z", dims="group")
                    effect = pm.Deterministic("effect", effects, dims="group")
                case Complete(Normal() as distribution):  # a common effect
                    effects = pt.full(len(self.totals), distribution.to_pymc("mu"))
                    effect = pm.Deterministic("effect", effects, dims="group")
                case _:
                    effect = self.known_population.to_pymc("effect", dims="group")
            baseline = BASELINE_PRIOR.to_pymc("baseline", dims="group")
            risks = pt.stack(self.totals.compute_risks(effect, baseline, pt))
            observed = self.counts.successes.astype(float)
            self.counts.observe(risks, observed=observed, dims=("arm", "group"))
        return model

    @property
    def name(self) -> str:
        return "complete" if isinstance(self.prior, Complete) else "meta-analysis"

    @cached_property
    def likelihoods(self) -> StudyLikelihoods:
        return StudyLikelihoods(self.counts, self.totals)

    @cached_property
    def known_population(self) -> Normal:
        """The prior of each effect, where it has no hyperparameters."""
        population = self.prior.distribution if isinstance(self.prior, Fixed) else None
        if isinstance(self.prior, Empirical):
            population = estimate_population(self.totals.take(self.totals.size > 0))
        if not isinstance(population, Normal):
            raise InputError(
                f"A meta-analysis has a prior on each study's effect, not {self.prior}. Use "
                '"pooled(centre=normal(0,0.2))" to doubt that there is one.'
            )
        return population

    @property
    def ranked_variables(self) -> Mapping[str, str]:
        shared = ["mu", "spread"] if isinstance(self.prior, Pooled) else []
        return {name: name for name in ("effect", *shared)}

    @property
    def coords(self) -> Mapping[str, Sequence[Any]]:
        return {role: factor.labels for role, factor in self.data.factors.items()}

    @property
    def dims(self) -> Mapping[str, Sequence[str]]:
        by_arm = {name: ["arm", "group"] for name in self.counts.arrays}
        return {name: ["group"] for name in ("effect", "effect_z", "baseline")} | by_arm

    @property
    def observations(self) -> Draws:
        return {"successes": self.counts.successes}

    @property
    def constants(self) -> Draws:
        return {"trials": self.counts.trials}

    def sample_prior(self, rng: np.random.Generator) -> Draws:
        draws: Draws = {}
        match self.prior:
            case Pooled() as prior:
                centre, spread = prior.outline
                draws = {"mu": np.asarray(centre.draw(rng)), "spread": np.asarray(spread.draw(rng))}
            case Complete(Normal() as distribution):
                draws = {"mu": np.asarray(distribution.draw(rng))}
            case Empirical():
                raise InputError(f"No truth can be drawn from {self.prior}. Give pooled or flat.")
        return self.resample_groups(draws | {"effect": np.zeros(len(self.totals))}, rng)

    def build_population(self, draws: Draws) -> Normal:
        """The prior of each effect, given the hyperparameters in `draws`."""
        if "mu" not in draws:
            return self.known_population
        return Normal(
            draws["mu"][..., None], draws["spread"][..., None] if "spread" in draws else 0.0
        )

    def resample_groups(self, draws: Draws, rng: np.random.Generator) -> Draws:
        shape = draws["effect"].shape
        effects = self.build_population(draws).draw(rng, shape)
        return draws | {"effect": effects, "baseline": BASELINE_PRIOR.draw(rng, shape)}

    def complete_draws(self, draws: Draws, rng: np.random.Generator) -> Draws:
        added = {"baseline": self.likelihoods.sample_baselines(draws["effect"], rng)}
        if "spread" in draws:
            population = self.build_population(draws)
            added["effect_z"] = (draws["effect"] - population.mu) / population.sigma
        return added | draws

    def _compute_risks(self, draws: Draws) -> Floats:
        with np.errstate(over="ignore"):
            return np.stack(self.totals.compute_risks(draws["effect"], draws["baseline"]), axis=-2)

    def sample_observations(self, draws: Draws, rng: np.random.Generator) -> Draws:
        return {"successes": self.counts.simulate(self._compute_risks(draws), rng).successes}

    def simulate_groups(self, values: Floats, rng: np.random.Generator) -> tuple[Self, Floats]:
        draws = {"effect": values, "baseline": BASELINE_PRIOR.draw(rng, len(values))}
        return self.simulate_data(draws, rng), values

    def aggregate_observations(self, observations: Draws) -> Family:
        return self.totals.from_counts(Rates(observations["successes"], self.counts.trials))

    def with_observations(self, observations: Draws) -> Self:
        return self._with_counts(observations["successes"], self.counts.trials)

    def combine(self, other: Self) -> Self:
        own, others = self.counts, other.counts
        return self._with_counts(own.successes + others.successes, own.trials + others.trials)

    def select_groups(self, keep: Bools) -> Self:
        counts = self.counts.mask(keep)
        return replace(self, totals=self.totals.from_counts(counts), counts=counts)

    def _with_counts(self, successes: Any, trials: Any) -> Self:
        counts = Rates(successes, trials)
        return replace(self, totals=self.totals.from_counts(counts), counts=counts)

    def compute_log_likelihood(self, draws: Draws) -> Floats:
        return np.asarray(self.counts.log_likelihood(self._compute_risks(draws)).sum(axis=(-2, -1)))

    def compute_group_log_likelihood(self, draws: Draws, rng: np.random.Generator) -> Floats:
        if isinstance(self.prior, Complete):
            return self.likelihoods.compute_log_likelihood(draws["effect"])
        log_marginal = self.likelihoods.compute_log_marginal(self.build_population(draws))
        return np.broadcast_to(log_marginal, draws["effect"].shape)
