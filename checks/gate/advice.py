"""The advice that accompanies a warning or a rejection of a PyMC model."""

from typing import NamedTuple

import numpy as np

from checks.display.formatting import format_list, format_percent
from checks.gate.attribution import Proposal, rank_priors, search_priors
from checks.gate.parameters import PriorChange
from checks.gate.simulation import ModelGate
from checks.gate.verdict import Verdict


class Diagnosis(NamedTuple):
    """The result of the search for a repair, and its text."""

    proposal: Proposal | None
    changes: tuple[PriorChange, ...]
    advice: tuple[str, ...]


def diagnose_priors(gate: ModelGate, verdict: Verdict) -> Diagnosis:
    """Search for changes that improve `verdict`, which is not a pass, and describe them."""
    priors = rank_priors(gate)
    proposal = search_priors(gate, verdict, priors)
    advice = _describe_invalid_parameters(gate, verdict)
    if proposal is None:
        names = format_list(list(dict.fromkeys(prior.rv.name for prior in priors)), "or")
        outcome = (
            f"The search found no change to the parameters of {names} that passes the gate."
            if priors
            else "No prior here has constant parameters that the search can change."
        )
        return Diagnosis(
            None, (), (*advice, f"{outcome} Check the priors' families and the range.")
        )
    changes = tuple(
        prior.describe_change(gate.model, values) for prior, values in proposal.values.items()
    )
    old_priors = format_list([change.old_prior for change in changes])
    cause = f"Most to blame {'is' if len(changes) == 1 else 'are'} {old_priors}."
    new_priors = format_list([change.new_prior for change in changes])
    remedy = f"With {new_priors}, it {describe_outcome(proposal.verdict)}."
    return Diagnosis(proposal, changes, (*advice, f"{cause} {remedy}"))


def describe_outcome(verdict: Verdict) -> str:
    """'passes the gate, with 66 percent of its mass in range', for a verdict that passed."""
    warning = f" with a warning ({verdict.ranked[0].kinds})" if verdict.verdict == "warn" else ""
    if all(judgement.history is not None for judgement in verdict.judgements):
        return f"passes the gate{warning}"
    return (
        f"passes the gate{warning}, and has {format_percent(verdict.inside)} of its mass in range"
    )


def _describe_invalid_parameters(gate: ModelGate, verdict: Verdict) -> list[str]:
    """A paragraph on the first parameter check that enough draws violate to be a fault."""
    if not any(f.kind == "impossible" for j in verdict.judgements for f in j.faults):
        return []
    invalid = gate.sampler.find_invalid_parameters(np.random.default_rng(gate.criteria.seed))
    return [
        f"In {format_percent(proportion)} of draws the parameters of {variable} violate the "
        f"condition '{condition}'. The surest fix is a prior, transform or link that enforces it."
        for variable, condition, proportion in invalid
        if proportion > gate.criteria.policy.impossible_warn
    ][:1]
