"""The gate on a PyMC model: simulate until Monte Carlo error cannot change the verdict."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.display.formatting import format_count, format_list
from checks.errors import InputError
from checks.gate.constraints import PotentialRole, PriorChain
from checks.gate.distributions import EmpiricalDistribution
from checks.gate.expectations import Expect, Statistic, validate_statistic
from checks.gate.expressions import describe_expression
from checks.gate.history import judge_against_history
from checks.gate.policy import Policy
from checks.gate.prior_predictive import (
    DataOverrides,
    PriorSampler,
    get_unsplit_name,
    is_success_count,
    is_unbounded,
    list_element_labels,
)
from checks.gate.rule import GRADES, find_faults, get_worst_grade
from checks.gate.verdict import (
    INITIAL_DRAW_COUNT,
    Judgement,
    Verdict,
    assess_prediction,
    mark_borderline,
)

MAX_ELEMENT_COUNT = 20_000
_MAX_STORED_VALUES = 2 * MAX_ELEMENT_COUNT * INITIAL_DRAW_COUNT
_MAX_SIMULATED_VALUES = 200_000_000
_MIN_PASS_DRAW_COUNT = 1_050
"""No invalid draw in this many puts their probability under 1% at four standard errors."""


class PastValues(NamedTuple):
    """The history of a variable, with one value for each of its elements."""

    var: Any
    values: Floats
    """The past values, divided by `sizes`."""
    sizes: Floats
    has_sizes: bool


class GateCriteria(NamedTuple):
    """The validated arguments of `vet`, without the model."""

    expectations: tuple[Expect, ...]
    history: PastValues | None
    potentials: Mapping[str, PotentialRole]
    policy: Policy
    seed: int


class Quantity(NamedTuple):
    """One column of what an `Expect` judges."""

    expect: Expect
    column: int
    label: str
    variable: str | None
    """The array of which this is an element, if any."""


class ModelGate:
    """Judges one model against `criteria`, under any values of its shared variables."""

    def __init__(
        self, model: pm.Model, criteria: GateCriteria, chain: PriorChain | None = None
    ) -> None:
        self.model, self.criteria = model, criteria
        variables = [expect.var for expect in criteria.expectations]
        variables += [criteria.history.var] if criteria.history else []
        self.sampler = PriorSampler(
            model,
            variables,
            potentials=criteria.potentials,
            chain=chain,
            seed=criteria.seed,
        )
        self.quantities = [q for e in criteria.expectations for q in self._list_quantities(e)]

    def judge(self, data: DataOverrides | None = None) -> Verdict:
        """The verdict, without advice. Its judgements begin with those of `quantities`."""
        rng = np.random.default_rng(self.criteria.seed)
        judgements = self._judge_quantities(rng, data)
        if self.criteria.history is not None:
            judgements.append(self._judge_history(self.criteria.history, rng, data))
        notes = describe_potentials(self.sampler)
        return Verdict(tuple(judgements), policy=self.criteria.policy, notes=notes)

    def _judge_quantities(
        self, rng: np.random.Generator, data: DataOverrides | None
    ) -> list[Judgement]:
        """Judge every quantity, with further draws of those that could still change the verdict."""
        policy, sampler = self.criteria.policy, self.sampler
        size = sum(map(sampler.get_size, sampler.names))
        draw_limit = min(policy.most_draws, _MAX_SIMULATED_VALUES // max(size, 1))
        if sampler.chain is not None:
            draw_limit = min(draw_limit, sampler.chain.effective_size)
        # Large models start with fewer draws: a clear rejection needs few, and a pass about 1,000.
        schedule = [INITIAL_DRAW_COUNT] if size <= 1_000 else [_MIN_PASS_DRAW_COUNT]
        schedule = [200, *schedule] if size > 10_000 else schedule
        supports = {
            name: (is_unbounded(self.model, variable), is_success_count(variable))
            for name, variable in sampler.variables.items()
        }
        judgements: dict[int, Judgement] = {}
        grade_bounds: dict[int, tuple[int, int]] = {}
        pending, draws = list(range(len(self.quantities))), np.empty((len(self.quantities), 0))
        while pending:
            limit = min(draw_limit, _MAX_STORED_VALUES // len(pending))
            draw_count = schedule.pop(0) if schedule else min(4 * draws.shape[1], limit)
            if draw_count <= draws.shape[1]:
                judgements |= {index: mark_borderline(judgements[index]) for index in pending}
                break
            quantities = [self.quantities[index] for index in pending]
            draws = self._extend_draws(draws, quantities, draw_count, rng, data)
            for index, (expect, _, label, variable), row in zip(
                pending, quantities, draws, strict=True
            ):
                flags = supports[expect.var] if expect.stat is None else (False, False)
                predicted = EmpiricalDistribution.from_sorted(row, *flags)
                judgement = assess_prediction(label, predicted, *expect.ranges, policy, variable)
                judgements[index] = judgement
                grade_bounds[index] = _compute_grade_bounds(judgement, predicted, policy)
            min_grade = max(lenient for lenient, _ in grade_bounds.values())
            rows = [row for row, index in enumerate(pending) if grade_bounds[index][1] > min_grade]
            pending, draws = [pending[row] for row in rows], draws[rows]
        return list(judgements.values())

    def _extend_draws(
        self,
        draws: Floats,
        quantities: list[Quantity],
        draw_count: int,
        rng: np.random.Generator,
        data: DataOverrides | None,
    ) -> Floats:
        """`draws` extended to shape (quantity_count, draw_count) and sorted, with NaN as inf."""
        runs = [list(run) for _, run in itertools.groupby(quantities, key=lambda q: id(q.expect))]
        selections = [(run[0].expect, np.array([q.column for q in run])) for run in runs]
        extended, start = np.empty((len(quantities), draw_count)), draws.shape[1]
        extended[:, :start] = draws
        for batch in self.sampler.iterate_batches(draw_count - start, rng, data):
            row = 0
            for expect, columns in selections:
                values = expect.of(batch[expect.var])
                values = values if len(columns) == values.shape[1] else values[:, columns]
                extended[row : row + len(columns), start : start + len(values)] = values.T
                row += len(columns)
            start += len(values)
        extended.sort(axis=1)
        if np.isnan(extended[:, -1]).any():
            extended[np.isnan(extended)] = np.inf
        return extended

    def _list_quantities(self, expect: Expect) -> list[Quantity]:
        size = self.sampler.get_size(expect.var)
        name = describe_expression(self.model, expect.var)
        if size == 0:
            raise InputError(f"{name!r} has no elements, so there is nothing to judge.")
        if expect.stat is not None:
            return [Quantity(expect, 0, f"{validate_statistic(expect.stat)}({name})", None)]
        low, high = expect.ranges[0]
        if not self.sampler.variables[expect.var].dtype.startswith("float") and np.ceil(low) > high:
            raise InputError(
                f"{name!r} is an integer, and none lies between {low:g} and {high:g}. For a rate, "
                "judge the variable that holds it, or a proportion of ones with stat='mean'."
            )
        if size > MAX_ELEMENT_COUNT:
            raise InputError(
                f"{name!r} has {size:,} elements, and at most {MAX_ELEMENT_COUNT:,} are judged "
                "separately. Judge its 'min' and 'max' with stat, or build the model on fewer rows."
            )
        is_formula = isinstance(expect.var, str) and expect.var not in self.model.named_vars
        prefix = f"({name})" if is_formula and self.sampler.shapes[expect.var] else name
        labels = list_element_labels(self.model, prefix, self.sampler.shapes[expect.var])
        return [Quantity(expect, column, label, name) for column, label in enumerate(labels)]

    def _judge_history(
        self, history: PastValues, rng: np.random.Generator, data: DataOverrides | None
    ) -> Judgement:
        name, size = describe_expression(self.model, history.var), len(history.values)
        if not size == self.sampler.get_size(history.var) <= MAX_ELEMENT_COUNT:
            raise InputError(
                f"{name!r} has {format_count(self.sampler.get_size(history.var), 'element')}, and "
                f"history has {size:,}. Build the model with one element per value, "
                f"up to {MAX_ELEMENT_COUNT:,}."
            )

        def simulate(sampler: PriorSampler, draw_count: int) -> Floats:
            draws = [batch[history.var] for batch in sampler.iterate_batches(draw_count, rng, data)]
            return np.concatenate(draws).reshape(draw_count, -1) / history.sizes

        return judge_against_history(
            f"{name} over its size" if history.has_sizes else name,
            history.values,
            history.sizes,
            lambda draw_count: simulate(self.sampler, draw_count),
            lambda draw_count: simulate(self._long_run_sampler, draw_count),
            self.criteria.policy,
            rng,
        )

    @cached_property
    def _long_run_sampler(self) -> PriorSampler:
        return PriorSampler(
            self.model,
            self.sampler.names,
            long_run=True,
            potentials=self.criteria.potentials,
            chain=self.sampler.chain,
        )


def build_criteria(
    model: pm.Model,
    expectations: Sequence[Expect],
    *,
    var: Any,
    plausible: Sequence[float] | None,
    possible: Sequence[float] | None,
    stat: Statistic | None,
    history: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    potentials: Mapping[str, PotentialRole] | None,
    policy: Policy,
    seed: int,
) -> GateCriteria:
    """Validate the arguments of `vet`, and resolve their defaults in `model`."""
    validate_model(model)
    for expect in expectations:
        if not isinstance(expect, Expect):
            raise InputError(f'{expect!r} is not an Expect. Write var="y", plausible=(low, high).')
    has_keywords = plausible is not None or possible is not None or stat is not None
    if has_keywords or (history is None and (var is not None or not expectations)):
        keyword_expect = Expect(_resolve_var(model, var), plausible, possible=possible, stat=stat)
        expectations = [*expectations, keyword_expect]
    if history is None and sizes is not None:
        raise InputError("sizes was given without history. Give history, or omit sizes.")
    past = None if history is None else _build_history(_resolve_var(model, var), history, sizes)
    return GateCriteria(tuple(expectations), past, potentials or {}, policy, seed)


def validate_model(model: object) -> None:
    """Raise `InputError` unless `model` is a PyMC model, frozen or not."""
    if not isinstance(model, pm.model.core.BaseModel):
        kind = f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
        hint = " After model.build(), it is model.backend.model." * (kind == "bambi.Model")
        raise InputError(f"Give a pm.Model, not a {kind.removeprefix('builtins.')}.{hint}")


def validate_vector(values: ArrayLike, name: str) -> Floats:
    """`values` as a flat array of floats. `name` identifies the argument in errors."""
    try:
        return np.ravel(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"Give numbers for the {name}, not {values!r:.60}.") from None


def describe_potentials(sampler: PriorSampler) -> tuple[str, ...]:
    """A paragraph that discloses the role given to each Potential, if there are any."""
    roles = {
        "Counted as part of the prior": [potential.name for potential in sampler.block.potentials],
        "Left out as a likelihood": sampler.block.likelihoods,
    }
    sentences = [
        f"{role}: the Potential {format_list(names)}." for role, names in roles.items() if names
    ]
    return (f"{' '.join(sentences)} The argument potentials overrides this.",) if sentences else ()


def _resolve_var(model: pm.Model, var: Any) -> Any:
    """`var`, or by default the one observed variable, or else the one free variable."""
    if var is not None:
        return var
    candidates = model.observed_RVs or model.free_RVs
    if len(candidates) != 1:
        names = format_list(list(model.named_vars), "or", 30)
        raise InputError(f"var is required for this model. Give one of {names}.")
    return get_unsplit_name(model, candidates[0].name)


def _build_history(var: Any, history: ArrayLike, sizes: ArrayLike | None) -> PastValues:
    values = validate_vector(history, "history")
    weights = validate_vector(1 if sizes is None else sizes, "sizes")
    if len(weights) not in (1, len(values)):
        raise InputError(f"There are {len(weights):,} sizes for {len(values):,} past values.")
    if not (np.isfinite(values).all() and np.isfinite(weights).all() and (weights > 0).all()):
        raise InputError("history must be finite, and sizes finite and positive.")
    weights = np.broadcast_to(weights, values.shape)
    return PastValues(var, values / weights, weights, sizes is not None)


def _compute_grade_bounds(
    judgement: Judgement, draws: EmpiricalDistribution, policy: Policy
) -> tuple[int, int]:
    """The lowest and highest index in `GRADES` that Monte Carlo error allows."""

    def compute_index(z: float) -> int:
        summary = judgement.summary.shift_by_error(draws, z, judgement.plausible)
        faults = find_faults(summary, judgement.plausible, policy)
        return GRADES.index(get_worst_grade(fault.grade for fault in faults)) if faults else 0

    return compute_index(policy.errors) if judgement.faults else 0, compute_index(-policy.errors)
