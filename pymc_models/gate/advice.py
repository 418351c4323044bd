"""Advice after a rejection: the hyperprior that caused it, and a prior that would pass."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from checks.errors import InputError
from checks.gate.policy import Policy
from checks.gate.verdict import Verdict, judge
from pymc_models.distributions import Conjugate, HalfNormal, Normal
from pymc_models.families.base import Family
from pymc_models.gate.history import prior_from_history
from pymc_models.gate.references import References
from pymc_models.priors.elicitation import fit_quantiles
from pymc_models.priors.types import Complete, Fixed, Hierarchical, Pooled, Prior, Sceptical


def attribute_rejection(prior: Prior, verdict: Verdict) -> str:
    """For a pooled prior, a sentence that says whether to change `centre` or `spread`."""
    if not isinstance(prior, Pooled):
        return ""
    worst, (centre, spread) = verdict.ranked[0], prior.outline
    is_centre_wrong = worst.faults[0].kind != "too little spread" and (
        worst.history is not None
        or not judge(centre, worst.plausible, policy=verdict.policy).passed
    )
    spreads = [f"spread, {spread}", *(f"{k} spread, {v}" for k, v in prior.level_spreads.items())]
    hyperprior = f"centre, {centre}" if is_centre_wrong else ", with the ".join(spreads)
    return f"Most to blame is the prior on the {hyperprior}."


def suggest_prior(
    prior: Prior, family: type[Family], references: References, policy: Policy, seed: int
) -> Prior | None:
    """The first candidate that passes the gate, else the first that only warns, else None."""
    fallback = None
    conjugate = Normal if isinstance(prior, Sceptical) else family.conjugate
    for distribution in _fit_references(conjugate, references):
        for candidate in _generate_candidates(prior, distribution):
            verdict = references.evaluate(candidate, family, policy, seed)
            if verdict.verdict == "pass":
                return candidate
            fallback = fallback or (candidate if verdict.passed else None)
    return fallback


def _fit_references(conjugate: type[Conjugate], references: References) -> Iterator[Conjugate]:
    """Yield a distribution fitted to each range and each history that admits one."""
    minimum, maximum = conjugate.support
    for lower, upper in references.ranges:
        margin = (upper - lower) / 50  # a quantile cannot lie on the boundary of the support
        quantiles = (lower + margin * (lower <= minimum), upper - margin * (upper >= maximum))
        with contextlib.suppress(InputError):
            yield _round_parameters(fit_quantiles(conjugate, quantiles, (0.025, 0.975)))
    for history in references.histories:
        with contextlib.suppress(InputError):
            if distribution := prior_from_history(history).distribution:
                yield _round_parameters(distribution)


def _generate_candidates(prior: Prior, distribution: Conjugate) -> Iterator[Prior]:
    """Yield priors built on `distribution`, first with the same pooling as `prior`."""
    if isinstance(prior, Hierarchical):
        link_sd = float(f"{math.sqrt(distribution.compute_link_cumulants()[1]):.2g}")
        yield Pooled(distribution, HalfNormal(link_sd))
    elif isinstance(prior, Complete):
        yield Complete(distribution)
    yield Sceptical(distribution) if isinstance(prior, Sceptical) else Fixed(distribution)


def _round_parameters(distribution: Conjugate) -> Conjugate:
    """Round to the fewest significant digits that move the mean by under 0.05 sd."""
    if isinstance(distribution, Normal) and abs(distribution.mean) < 0.01 * distribution.sd:
        distribution = Normal(0.0, distribution.sd)  # a symmetric range leaves a mean like 4e-16
    for digit_count in range(2, 16):
        parameters = {
            name: float(f"{value:.{digit_count}g}")
            for name, value in distribution.parameters.items()
        }
        rounded = replace(distribution, **parameters)
        if abs(rounded.mean - distribution.mean) < 0.05 * distribution.sd:
            break
    return rounded
