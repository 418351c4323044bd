"""Convergence diagnostics of MCMC draws, each with its count, threshold and remedy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats, list_element_names, stack_elements
from checks.display.formatting import format_count, format_list
from checks.display.result import Column, Finding, Result
from checks.errors import CheckFailed, InputError
from checks.sampling.mixing import compute_chain_diagnostics

MAX_R_HAT = 1.01
MIN_ESS = 400


class DivergenceContext(NamedTuple):
    """What is known of a model and its sampler, from which the advice on divergences is chosen."""

    centred_variables: tuple[str, ...] | None = None
    """None if the model is unknown."""
    target_accept: float | None = None
    """None if the caller cannot set it."""


UNKNOWN_CONTEXT = DivergenceContext()


def describe_divergence_remedy(context: DivergenceContext) -> str:
    """The remedies that apply, the most effective first."""
    remedies = []
    if names := context.centred_variables:
        remedies.append(
            f"write {format_list(names, max_items=4)} in non-centred form, as location plus scale "
            "times a standard variable"
        )
    elif names is None:
        remedies.append("write any centred hierarchical terms in non-centred form")
    if context.target_accept is not None and context.target_accept < 0.99:
        higher = 0.95 if context.target_accept < 0.9 else 0.99
        remedies.append(f"raise target_accept from {context.target_accept:g} to {higher}")
    return ", or ".join([*remedies, "tighten the priors on scales"])


class SamplerFailed(CheckFailed):
    """The sampler did not converge, even after retries. `result` is the `Convergence`."""


@dataclass(frozen=True, repr=False, eq=False)
class Convergence(Result):
    """The diagnostics of one run of a sampler. A NaN diagnostic counts as failed."""

    title: ClassVar[str] = "Sampler diagnostics"
    rows_key: ClassVar[str] = "diagnostics"

    quantities: list[str]
    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    chains: int
    draws: int
    """Per chain, after warm-up."""
    divergences: int | None
    """None if the sampler does not report it; likewise `at_max_depth`."""
    at_max_depth: int | None
    attempts: int = 1
    context: DivergenceContext = UNKNOWN_CONTEXT

    @property
    def passed(self) -> bool:
        return all(finding.outcome != "fail" for finding in self.findings())

    @property
    def text(self) -> str:
        run = f"{format_count(self.chains, 'chain')} of {format_count(self.draws, 'draw')}"
        if self.attempts > 1:
            run += f", on attempt {self.attempts} with safer settings"
        if not self.passed:
            details = [f.detail for f in self.findings() if f.outcome in ("fail", "warn")]
            return " ".join([f"The sampler did not converge ({run}).", *details])
        min_ess = min(self.ess_bulk.min(), self.ess_tail.min())
        divergences = "no divergences, " if self.divergences == 0 else ""
        summary = (
            f"The sampler converged ({run}): {divergences}R-hat at most {self.r_hat.max():.3f} "
            f"and an effective sample size of at least {min_ess:,.0f}."
        )
        return " ".join([summary, *(f.detail for f in self.findings() if f.outcome == "warn")])

    def columns(self) -> Mapping[str, Column]:
        return {
            "quantity": self.quantities,
            "r_hat": self.r_hat,
            "ess_bulk": self.ess_bulk,
            "ess_tail": self.ess_tail,
        }

    def details(self) -> Mapping[str, object]:
        return {
            "converged": self.passed,
            "chains": self.chains,
            "draws": self.draws,
            "divergences": self.divergences,
            "at_max_depth": self.at_max_depth,
            "attempts": self.attempts,
        }

    def findings(self) -> list[Finding]:
        return [
            self._check_divergences(),
            self._check_limit("R-hat", self.r_hat, MAX_R_HAT, is_maximum=True),
            self._check_limit("Bulk ESS", self.ess_bulk, MIN_ESS, is_maximum=False),
            self._check_limit("Tail ESS", self.ess_tail, MIN_ESS, is_maximum=False),
            self._check_tree_depth(),
        ]

    def _format_draw_fraction(self, draws: int) -> str:
        return f"{draws:,} of {format_count(self.chains * self.draws, 'draw')}"

    def _check_divergences(self) -> Finding:
        if self.divergences is None:
            return Finding("Divergences", "not run", "The sampler did not report divergences.")
        if not self.divergences:
            return Finding("Divergences", "pass", "No draw diverged.")
        return Finding(
            "Divergences",
            "fail",
            f"{self._format_draw_fraction(self.divergences)} diverged, and none may: "
            f"{describe_divergence_remedy(self.context)}.",
        )

    def _check_tree_depth(self) -> Finding:
        if self.at_max_depth is None:
            return Finding("Tree depth", "not run", "The sampler did not report its tree depth.")
        if not self.at_max_depth:
            return Finding("Tree depth", "pass", "No draw reached the greatest tree depth.")
        return Finding(
            "Tree depth",
            "warn",
            f"{self._format_draw_fraction(self.at_max_depth)} reached the greatest tree depth, "
            "which is slow but not wrong: centre and scale the predictors.",
        )

    def _check_limit(self, check: str, values: Floats, limit: float, is_maximum: bool) -> Finding:
        side = "above" if is_maximum else "under"
        excess = values - limit if is_maximum else limit - values
        worst = int(excess.argmax())  # the first NaN, if there is one
        value = f"{values[worst]:.3f}" if is_maximum else f"{values[worst]:,.0f}"
        if excess[worst] <= 0:
            return Finding(check, "pass", f"{check} is never {side} {limit} (at worst {value}).")
        is_nan, name = np.isnan(values), self.quantities[worst]
        among = f"of {format_count(len(values), 'quantity', 'quantities')}"
        if is_nan.any():
            detail = (
                f"{check} cannot be computed for {is_nan.sum():,} {among}, such as {name}: look "
                "for draws that are constant or not finite, and run two or more longer chains."
            )
        else:
            detail = (
                f"{check} is {side} {limit} for {(excess > 0).sum():,} {among} (at worst {value}, "
                f"for {name}): take more draws, or look for parameters that the data cannot "
                "tell apart."
            )
        return Finding(check, "fail", detail)


def diagnose(
    draws: Mapping[str, ArrayLike],
    *,
    diverging: ArrayLike | None = None,
    at_max_depth: ArrayLike | None = None,
) -> Convergence:
    """Compute convergence diagnostics of draws from any sampler.

    Args:
        draws: An array of shape (chain, draw, ...) for each variable, or an xarray Dataset.
        diverging: Whether each draw diverged, if reported.
        at_max_depth: Whether each draw reached the maximum tree depth, if reported.
    """
    arrays = {name: np.asarray(draws[name]) for name in draws}
    sample_shapes = {array.shape[:2] for array in arrays.values()}
    if (
        len(sample_shapes) != 1
        or len(sample_shape := sample_shapes.pop()) != 2
        or 0 in sample_shape
    ):
        shapes = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"draws must all have the shape (chain, draw, ...), not {shapes}.")
    chains, length = sample_shape
    r_hat, bulk, tail = compute_chain_diagnostics(stack_elements(arrays, sample_shape))
    return Convergence(
        quantities=list_element_names({name: array.shape[2:] for name, array in arrays.items()}),
        r_hat=r_hat if chains > 1 else np.full_like(r_hat, np.nan),  # R-hat needs two chains
        ess_bulk=bulk,
        ess_tail=tail,
        chains=chains,
        draws=length,
        divergences=None if diverging is None else int(np.count_nonzero(diverging)),
        at_max_depth=None if at_max_depth is None else int(np.count_nonzero(at_max_depth)),
    )
