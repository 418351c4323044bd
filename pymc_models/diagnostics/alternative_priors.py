"""The same data fitted under other priors."""

import os
from collections.abc import Mapping, Sequence

from checks.display.formatting import format_list
from checks.errors import InputError
from pymc_models.fitting.api import fit_model
from pymc_models.fitting.result import Fit
from pymc_models.gate.evaluation import PriorSource, read_prior
from pymc_models.gate.models import GatedModel
from pymc_models.inference.solver import SolverOptions, resolve_engine
from pymc_models.priors.types import Pooled

type AlternativePriors = Sequence[PriorSource] | Mapping[str, PriorSource]
"""Priors, named by their text or by a mapping's keys."""

DEFAULT_ALTERNATIVES = ("pooled", "flat", "complete")


def validate_fit(fit: object) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"Give a result of pymc_models.fit, not a {type(fit).__name__}.")
    return fit


def refit_by_default_engine(fit: Fit) -> Fit:
    """`fit`, without the Monte Carlo error of a sampler that its model does not need."""
    return fit if fit.engine == resolve_engine(fit.model, "auto") else _solve(fit.gated, fit)


def fit_alternatives(fit: Fit, priors: AlternativePriors | None) -> dict[str, Fit]:
    """A fit for each prior, which the gate judges by `fit`'s references but does not stop."""
    validate_fit(fit)
    if isinstance(priors, str) or (priors is not None and not priors):
        raise InputError('Give a list of priors, such as ["flat", "beta(12,88)"].')
    if not isinstance(named := priors or DEFAULT_ALTERNATIVES, Mapping):
        named = {os.fspath(p) if isinstance(p, os.PathLike) else str(p): p for p in named}
    models = {name: _build_alternative(fit, prior) for name, prior in named.items()}
    specs = [gated.model.prior.spec for gated in models.values()]
    if fit.prior.spec not in specs and (priors is None or len(models) == 1):
        models = {str(fit.prior): fit.gated, **models}  # a single prior is compared with the fit's
    return {
        name: refit_by_default_engine(fit) if gated.model.prior == fit.prior else _solve(gated, fit)
        for name, gated in models.items()
    }


def describe_simplified(fits: Mapping[str, Fit]) -> str:
    """Say which of the alternatives lack columns that another uses."""
    roles = max((fit.dataset.structure for fit in fits.values()), key=len)
    names = [name for name, fit in fits.items() if not fit.dataset.structure]
    if not (roles and names):
        return ""
    return f"The {format_list(roles)} played no part under {format_list(names)}."


def _build_alternative(fit: Fit, prior: PriorSource) -> GatedModel:
    """Only a pooled prior defines effects, so any other is fitted to the groups' totals."""
    data = fit.dataset
    return fit.gated.with_prior(
        prior, data if isinstance(read_prior(prior)[0], Pooled) else data.drop_structure()
    )


def _solve(gated: GatedModel, fit: Fit) -> Fit:
    return fit_model(gated, SolverOptions(seed=fit.seed), fit.prob, fit.interval)
