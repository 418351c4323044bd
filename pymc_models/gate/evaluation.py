"""Evaluate a prior against its references. Every fit runs this first."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from checks import storage
from checks.errors import InputError
from checks.gate.policy import POLICY, Policy
from pymc_models.families.base import Family
from pymc_models.families.normal import Estimates
from pymc_models.gate.advice import attribute_rejection, suggest_prior
from pymc_models.gate.history import (
    HistoryLike,
    compute_totals,
    is_same_data,
    read_history,
    require_same_family,
)
from pymc_models.gate.references import References, validate_plausible
from pymc_models.gate.results import GateResult
from pymc_models.gate.saved import SavedPrior, is_prior_path
from pymc_models.priors.parsing import PriorLike, parse_prior
from pymc_models.priors.provenance import DataTotals, Provenance
from pymc_models.priors.types import Empirical, Prior, Sceptical

type PriorSource = PriorLike | storage.PathLike | SavedPrior
"""A prior, its text, or the file that it was saved to."""


def run_prior_gate(
    prior: PriorSource,
    data: Family,
    *,
    plausible: Sequence[float] | None = None,
    history: HistoryLike | None = None,
    override: str | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
) -> GateResult:
    """Resolve a prior's defaults for `data` and evaluate it. Raises `PriorRejected`.

    `columns` says which columns `data` came from, so that the history can be read alike.
    """
    stated, record = read_prior(prior)
    groups = None if history is None else read_history(history, columns)
    result = evaluate_prior(stated, record, data, plausible, groups, override, POLICY, seed)
    result.raise_if_rejected()
    return result


def read_prior(prior: PriorSource) -> tuple[Prior, SavedPrior | None]:
    """A prior, and its record if it came from a file."""
    if isinstance(prior, SavedPrior):
        return prior.to_prior(), prior
    if not isinstance(prior, str | os.PathLike) or (
        isinstance(prior, str) and not is_prior_path(prior)
    ):
        return parse_prior(prior), None
    record = storage.load(SavedPrior, prior)
    return record.to_prior(), record


def evaluate_prior(
    stated: Prior,
    record: SavedPrior | None,
    data: Family,
    plausible: Sequence[float] | None,
    history: Family | None,
    override: str | None,
    policy: Policy,
    seed: int,
    *,
    has_outcomes: bool = True,
    level_count: int = 0,
) -> GateResult:
    """Compare a prior with each reference that is independent of it, `record`'s included.

    Unless `has_outcomes`, `data` is a design, which only sets the scale of the defaults.
    """
    if override is not None and not (isinstance(override, str) and override.strip()):
        raise InputError(f"override={override!r} is not a written reason. Give one as text.")
    family = type(data.imputed)
    raw_ranges = [] if plausible is None else [plausible]
    candidates = [] if history is None else [(history, compute_totals(history))]
    if record:
        raw_ranges = ([record.plausible] if record.plausible else []) + raw_ranges
        candidates = _read_saved_history(record, stated, family) + candidates
        override = override or record.override
    ranges = tuple(
        dict.fromkeys(validate_plausible(bounds, stated, family) for bounds in raw_ranges)
    )

    has_outcomes = has_outcomes and bool(data.size.any())
    exclusions, histories = [], {}
    for groups, totals in candidates:
        require_same_family(groups, Estimates if isinstance(stated, Sceptical) else family)
        if has_outcomes and (is_same_data(groups, data) or totals == compute_totals(data)):
            exclusions.append("the history is the data being fitted")
        elif totals == stated.provenance.totals:
            exclusions.append("the history built the prior")
        else:
            histories[totals] = groups
    first_range, first_history = next(iter(ranges), None), next(iter(histories.values()), None)
    prior = stated
    if not isinstance(stated, Sceptical):
        prior = data.resolve_prior_defaults(stated, first_range, first_history)
    if (
        prior.provenance.origin == "history"
        and has_outcomes
        and compute_totals(data) == prior.provenance.totals
    ):
        exclusions.append("the prior was built from the data being fitted, which so count twice")

    is_version_1 = record is not None and record.version == 1 and not record.edited
    if record and (history is not None or set(ranges) - {record.plausible}):
        is_version_1 = False
    references = References(ranges, tuple(histories.values()), is_version_1, level_count)
    if isinstance(prior, Empirical):
        references, exclusions = References(), ["it predicts nothing until it has seen the data"]
    elif histories and prior.provenance == Provenance("default", "history"):
        references = replace(references, histories=())
        exclusions.append("the history set the prior's scale")
    gate = references.evaluate(prior, family, policy, seed) if references else None

    suggestion = None
    if gate is None or gate.passed:
        override = None
    elif override is None:
        suggestion = suggest_prior(prior, family, references, policy, seed)
        remedy = f'The gate would accept "{suggestion.spec}". ' if suggestion else ""
        if suggestion and not ranges:
            remedy += "That is fitted to the history, so vet it against a plausible range. "
        remedy += "To use this prior anyway, give an override with your reason."
        gate = replace(gate, advice=tuple(filter(None, [attribute_rejection(prior, gate), remedy])))
    reasons = tuple(dict.fromkeys(exclusions))
    return GateResult(
        prior, data, references, gate, reasons, override, record, suggestion, seed, has_outcomes
    )


def _read_saved_history(
    record: SavedPrior, prior: Prior, family: type[Family]
) -> list[tuple[Family, DataTotals]]:
    if record.family != family.__name__.lower():
        raise InputError(
            f"The prior was saved for {record.family}, but these are {family.__name__.lower()}. "
            "Save one for this family."
        )
    if (history := record.migrate().history) is None:
        return []
    history_family = Estimates if isinstance(prior, Sceptical) else family
    columns = {name: np.array(values) for name, values in history.columns.items()}
    lengths = {len(values) for values in columns.values()}
    if columns.keys() != history_family.synonyms.keys() or len(lengths) > 1:
        raise InputError(
            f"The saved history needs {' and '.join(history_family.synonyms)}, equally long."
        )
    groups = read_history({"group": np.arange(lengths.pop()), **columns})
    return [(groups, history.totals or compute_totals(groups))]
