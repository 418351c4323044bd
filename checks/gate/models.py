"""`vet` and `sweep`: the gate for any PyMC model."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import pymc as pm
from numpy.typing import ArrayLike

from checks.display.formatting import format_count
from checks.display.result import Chart, Column, Result
from checks.errors import InputError
from checks.gate.advice import diagnose_priors
from checks.gate.constraints import PotentialRole
from checks.gate.expectations import Expect, Statistic
from checks.gate.policy import POLICY, Policy
from checks.gate.rule import GRADES, Grade
from checks.gate.simulation import ModelGate, build_criteria, validate_vector
from checks.gate.verdict import Judgement, Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SETTING_COUNT = 10_000


def vet(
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
) -> Verdict:
    """Judge what a model's prior predicts. Observed values are never looked at.

    A warning or a rejection comes with advice, which has itself been put through the gate.

    Args:
        model: Any `pm.Model`, with or without observed data.
        expectations: Several `Expect`s, in place of or beside the one that the keywords state.
        var: The variable or expression to judge; by default the model's one observed variable.
        plausible: The range in which its values would not surprise you.
        possible: The hard limits, such as `(0, math.inf)` for a height.
        stat: Judge this statistic of each simulated data set, and not every element.
        history: Past values of `var`, one for each of its elements.
        sizes: The trials or exposure of each, when `var` and `history` are counts.
        potentials: The role, 'prior' or 'likelihood', of any `pm.Potential` by name. An omitted
            role is inferred from the Potential's graph.
        policy: The thresholds.
        seed: The verdict does not depend on it, but the last digits of the figures do.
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
    verdict = gate.judge()
    if verdict.verdict == "pass":
        return verdict
    return replace(verdict, advice=diagnose_priors(gate, verdict).advice)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """The gate's verdict on each setting of a prior."""

    title: ClassVar[str] = "Prior sweep"
    rows_key: ClassVar[str] = "settings"

    settings: Mapping[str, Sequence[float]]
    worst_cases: Sequence[Judgement]
    """For each setting, the most severe judgement."""

    @property
    def verdicts(self) -> list[Grade]:
        return [judgement.grade for judgement in self.worst_cases]

    @property
    def text(self) -> str:
        passes, warns, rejects = map(self.verdicts.count, GRADES)
        return (
            f"Of {format_count(len(self.verdicts), 'setting')}, the gate passes {passes:,}, "
            f"warns of {warns:,} and rejects {rejects:,}."
        )

    @property
    def label_columns(self) -> Sequence[str]:
        return list(self.settings)

    def columns(self) -> Mapping[str, Column]:
        return {
            **self.settings,
            "verdict": self.verdicts,
            "fault": [judgement.kinds for judgement in self.worst_cases],
            "p_inside": [judgement.summary.inside for judgement in self.worst_cases],
        }

    def charts(self) -> Sequence[Chart]:
        return [Chart(self.title, self.text, self.plot)]

    def plot(self) -> "Figure":
        """Plot the prediction of each setting against the plausible range."""
        from checks.gate.plots import plot_judgements

        names = [
            ", ".join(f"{name}={value:.3g}" for name, value in zip(self.settings, row, strict=True))
            for row in zip(*self.settings.values(), strict=True)
        ]
        return plot_judgements(
            [replace(j, quantity=name) for j, name in zip(self.worst_cases, names, strict=True)]
        )


def sweep(
    model: pm.Model,
    settings: Mapping[str, ArrayLike],
    *expectations: Expect,
    var: Any = None,
    plausible: Sequence[float] | None = None,
    possible: Sequence[float] | None = None,
    stat: Statistic | None = None,
    potentials: Mapping[str, PotentialRole] | None = None,
    policy: Policy = POLICY,
    seed: int = 0,
) -> Sweep:
    """`vet` under every combination of `settings`, which maps `pm.Data` names to numbers to try."""
    criteria = build_criteria(
        model,
        expectations,
        var=var,
        plausible=plausible,
        possible=possible,
        stat=stat,
        potentials=potentials,
        policy=policy,
        seed=seed,
    )
    if not isinstance(settings, Mapping):
        raise InputError('settings must map pm.Data names to values, as in {"sd": [1, 10]}.')
    grids = [validate_vector(grid, f"setting {name}").tolist() for name, grid in settings.items()]
    if not grids or not 0 < math.prod(map(len, grids)) <= MAX_SETTING_COUNT:
        raise InputError(f"settings must have 1 to {MAX_SETTING_COUNT:,} combinations.")
    gate, rows = ModelGate(model, criteria), list(itertools.product(*grids))
    verdicts = (gate.judge(dict(map(gate.sampler.build_override, settings, row))) for row in rows)
    # A judgement's draws are a view that would keep those of every other element in memory.
    worst_cases = [copy.deepcopy(verdict.ranked[0]) for verdict in verdicts]
    return Sweep(dict(zip(settings, zip(*rows, strict=True), strict=True)), worst_cases)
