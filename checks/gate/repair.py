"""`repair_priors`: a copy of a model whose priors pass the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from checks.display.formatting import format_count, format_list
from checks.display.result import Chart, Column, Finding, Result
from checks.gate.advice import describe_outcome, diagnose_priors
from checks.gate.constraints import PotentialRole
from checks.gate.expectations import Expect, Statistic
from checks.gate.parameters import PriorChange, replace_parameters
from checks.gate.policy import POLICY, Policy
from checks.gate.simulation import ModelGate, build_criteria
from checks.gate.verdict import PriorRejected, Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Repair(Result):
    """A model whose priors the gate does not reject, and the changes that made it."""

    title: ClassVar[str] = "Prior repair"
    rows_key: ClassVar[str] = "changes"

    model: pm.Model
    """A copy of the model with the new priors."""
    changes: tuple[PriorChange, ...]
    verdict: Verdict
    """The gate's verdict on `model`."""
    original: Verdict
    """The gate's verdict on the model as it was given."""

    @property
    def code(self) -> str:
        """The lines that define the changed priors."""
        return "\n".join(change.code for change in self.changes)

    @property
    def text(self) -> str:
        if not self.changes:
            return f"No prior was changed. {self.original.text}"
        before = replace(self.original, advice=self.original.advice[:-1], notes=()).text
        old_priors = format_list([change.old_prior for change in self.changes])
        after = (
            f"With {format_count(len(self.changes), 'prior')} changed, it "
            f"{describe_outcome(self.verdict)}. In place of {old_priors}, write:"
        )
        lines = [change.code for change in self.changes]
        return "\n\n".join([before, *self.verdict.notes, after, *lines])

    def columns(self) -> Mapping[str, Column]:
        rows = [
            (change.name, name, _convert_value(before), _convert_value(change.after[name]))
            for change in self.changes
            for name, before in change.before.items()
            if not np.array_equal(before, change.after[name])
        ]
        names = "prior", "parameter", "before", "after"
        return {name: [row[index] for row in rows] for index, name in enumerate(names)}

    @property
    def label_columns(self) -> Sequence[str]:
        return ["prior", "parameter"]

    def details(self) -> Mapping[str, object]:
        return {
            "code": self.code,
            "verdict": self.verdict.verdict,
            "inside": self.verdict.inside,
            "original_verdict": self.original.verdict,
            "original_inside": self.original.inside,
        }

    def findings(self) -> Sequence[Finding]:
        return self.verdict.findings()

    def charts(self) -> Sequence[Chart]:
        alt = "What the prior predicts before and after the repair, against the expected range."
        return [Chart("Before and after the repair", alt, self.plot)]

    def plot(self) -> "Figure":
        """Plot the worst quantity for each reference range, before and after the repair."""
        from checks.gate.plots import plot_judgements

        pairs = zip(self.original.judgements, self.verdict.judgements, strict=True)
        worst = {a.plausible: (a, b) for a, b in sorted(pairs, key=lambda pair: pair[0].severity)}
        return plot_judgements(
            [
                replace(judgement, quantity=f"{stage}: {judgement.quantity}")
                for pair in reversed(worst.values())
                for stage, judgement in zip(("before", "after"), pair, strict=True)
            ]
        )


def repair_priors(
    model: pm.Model,
    *expectations: Expect,
    var: Any = None,
    plausible: Sequence[float] | None = None,
    possible: Sequence[float] | None = None,
    stat: Statistic | None = None,
    history: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    potentials: Mapping[str, PotentialRole] | None = None,
    policy: Policy = POLICY,
    seed: int = 0,
) -> Repair:
    """Change as few priors as possible, as little as possible, until the model passes the gate.

    Takes the arguments of `vet`. Each prior keeps its family, `model` is not modified, and
    observed values are never looked at. The result has the new `model`, the `code` of the changed
    priors, the gate's `verdict` on the new model, and a before-and-after `plot()`.

    Raises:
        PriorRejected: If the prior is rejected, and the search finds no change that passes.
    """
    criteria = build_criteria(
        model,
        expectations,
        var=var,
        plausible=plausible,
        possible=possible,
        stat=stat,
        history=history,
        sizes=sizes,
        potentials=potentials,
        policy=policy,
        seed=seed,
    )
    gate = ModelGate(model, criteria)
    original = gate.judge()
    proposal, changes, advice = (
        (None, (), ()) if original.verdict == "pass" else diagnose_priors(gate, original)
    )
    original = replace(original, advice=advice)
    inputs = {
        prior: {name: prior.convert_to_input(name, value) for name, value in values.items()}
        for prior, values in (proposal.values if proposal else {}).items()
    }
    repaired = replace_parameters(model, inputs)
    # The search's verdict is on a graph with shared parameters, so the copy itself is judged too.
    verdict = ModelGate(repaired, criteria, gate.sampler.chain).judge() if changes else original
    if not verdict.passed:
        raise PriorRejected(original)
    return Repair(repaired, changes, verdict, original)


def _convert_value(value: Any) -> Any:
    """A parameter as a float, or as a list of floats to seven significant digits."""
    rounded = [float(f"{element:.7g}") for element in np.ravel(value)]
    return rounded[0] if len(rounded) == 1 else rounded
