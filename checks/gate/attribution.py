"""The search for the fewest and smallest changes to priors that make a model pass the gate."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pytensor
from pytensor.graph.traversal import ancestors

from checks.arrays import Floats
from checks.gate.interpreter import BatchValue
from checks.gate.objective import SearchObjective, SearchScore
from checks.gate.parameters import (
    AdjustablePrior,
    ParameterValues,
    find_adjustable_priors,
    replace_parameters,
)
from checks.gate.prior_predictive import DataOverrides
from checks.gate.rule import GRADES
from checks.gate.simulation import ModelGate
from checks.gate.verdict import Verdict

_LOG10_FACTORS = (0.1, 0.4, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 50, 100)
_MAX_STEP_COUNT = 10
_REFINEMENT_COUNT = 3
_MIN_GAIN = 0.02


class PriorMove(NamedTuple):
    """One direction in which a prior may change."""

    prior: AdjustablePrior
    scaling_index: int | None
    """An index into the family's `scalings`, whose step is a log10 factor; None for a shift."""


type Steps = Mapping[PriorMove, float]


class Proposal(NamedTuple):
    """New parameter values, and the gate's verdict on them."""

    values: Mapping[AdjustablePrior, ParameterValues]
    """The changed priors, the most influential first."""
    verdict: Verdict


class _SearchPoint(NamedTuple):
    steps: Steps
    score: SearchScore | None

    @property
    def loss(self) -> float:
        return math.inf if self.score is None else self.score.loss

    @property
    def is_acceptable(self) -> bool:
        return self.score is not None and self.score.is_acceptable


def rank_priors(gate: ModelGate) -> list[AdjustablePrior]:
    """The priors that the search may change, those with the most extreme parameters first.

    Of two priors with the same effect, as in `sd * z`, the earlier one is changed.
    """
    sampler, judged = gate.sampler, list(gate.sampler.variables.values())
    fixed = set(ancestors(sampler.block.variables)) if sampler.chain else set()
    priors = find_adjustable_priors(gate.model, [*judged, *sampler.block.variables])
    return sorted(
        (prior for prior in priors if prior.rv not in fixed and _list_moves(prior)),
        key=lambda prior: (prior.rv in judged, -_compute_magnitude(prior)),
    )


def search_priors(
    gate: ModelGate, verdict: Verdict, priors: list[AdjustablePrior]
) -> Proposal | None:
    """Changes to `priors` that the gate grades better than `verdict`, or None."""
    if not priors:
        return None
    shared = {
        prior: {
            name: pytensor.shared(prior.convert_to_input(name, value), shape=value.shape)
            for name, value in prior.values.items()
        }
        for prior in priors
    }
    gate = ModelGate(replace_parameters(gate.model, shared), gate.criteria, gate.sampler.chain)

    def build_overrides(steps: Steps) -> DataOverrides:
        return {
            shared[prior][name]: BatchValue(prior.convert_to_input(name, value))
            for prior, values in _apply_steps(steps).items()
            for name, value in values.items()
        }

    best = Proposal({}, verdict)
    for effort in 1, 2:  # the search's few draws can miss a rare fault that the gate then finds
        objective = SearchObjective(gate, verdict, effort)
        point = _CoordinateSearch(objective, priors, build_overrides, gate).run()
        if point.steps:
            result = gate.judge(build_overrides(point.steps))
            # Draws that collapse to a point escape a rejection, but repair nothing.
            is_degenerate = any(f.kind == "too sure" for j in result.judgements for f in j.faults)
            if (
                GRADES.index(result.verdict) < GRADES.index(best.verdict.verdict)
                and not is_degenerate
            ):
                best = Proposal(_apply_steps(point.steps), result)
        if best.verdict.verdict == "pass" or not point.is_acceptable:
            break
    return best if best.values else None


class _CoordinateSearch:
    """Greedy coordinate descent on the loss, then backtracking to the smallest steps."""

    def __init__(
        self,
        objective: SearchObjective,
        priors: list[AdjustablePrior],
        build_overrides: Callable[[Steps], DataOverrides],
        gate: ModelGate,
    ) -> None:
        self._objective, self._build_overrides = objective, build_overrides
        self._moves = [move for prior in priors for move in _list_moves(prior)]
        self._evaluation_count = 0
        references = [np.ravel(expect.ranges) for expect in gate.criteria.expectations]
        references += [gate.criteria.history.values] if gate.criteria.history else []
        self._extent = _compute_extent(np.concatenate(references))

    def run(self) -> _SearchPoint:
        current = self._evaluate({})
        for _ in range(_MAX_STEP_COUNT):
            if current.is_acceptable or (improved := self._take_step(current)) is None:
                break
            current = improved
        return self._backtrack(current)

    def _evaluate(self, steps: Steps) -> _SearchPoint:
        self._evaluation_count += 1
        steps = {move: step for move, step in steps.items() if step}
        return _SearchPoint(steps, self._objective.compute_score(self._build_overrides(steps)))

    def _take_step(self, current: _SearchPoint) -> _SearchPoint | None:
        """The smallest single move that is acceptable, or else one that lowers the loss most."""
        accepted, max_cost, candidates = None, math.inf, []
        changed = {move.prior for move in current.steps}
        for move in sorted(self._moves, key=lambda move: move.prior not in changed):
            # An alternative to an acceptable move is worth only a small part of the budget.
            if (
                self._evaluation_count * (10 if accepted else 1)
                > self._objective.max_evaluation_count
            ):
                break
            if accepted and move.prior not in changed and changed & {accepted[0].prior}:
                break  # a further prior is never the smaller change
            # A later move replaces an acceptable one only if it is clearly smaller.
            point = self._search_line(current, move, max_cost)
            if point.is_acceptable:
                accepted, max_cost = (move, point), _compute_cost(current, point, move) / 2
            candidates.append(point)
        if accepted:
            return accepted[1]
        candidates.append(self._cap_scales(current))
        gains = [current.loss - point.loss for point in candidates]
        if candidates[-1].is_acceptable:
            return candidates[-1]
        if not max(gains) > _MIN_GAIN:
            return None
        return next(
            p for p, gain in zip(candidates, gains, strict=True) if gain >= 0.9 * max(gains)
        )

    def _search_line(self, start: _SearchPoint, move: PriorMove, max_cost: float) -> _SearchPoint:
        """An acceptable point along `move`, or else the nearest one with about the least loss."""
        assert start.score is not None
        column, origin = start.score.losses.argmax(), start.steps.get(move, 0.0)
        points = {0.0: start}

        def evaluate(step: float) -> _SearchPoint:
            points[step] = self._evaluate({**start.steps, move: origin + step})
            return points[step]

        def has_crossed(step: float) -> bool:
            """Whether most of the worst column has moved to the other side of the reference."""
            assert start.score is not None
            before, score = start.score.balances[column], points[step].score
            return score is not None and abs(before) > 0.2 and before * score.balances[column] < 0

        for grid in self._list_grids(start, move, max_cost):
            near = 0.0
            for far in grid:
                if evaluate(far).is_acceptable:
                    return points[far]
                if has_crossed(far):
                    for _ in range(50):
                        middle = (near + far) / 2
                        if evaluate(middle).is_acceptable:
                            return points[middle]
                        near, far = (near, middle) if has_crossed(middle) else (middle, far)
                        if abs(far - near) < _get_unit(start.steps, move) / 8:
                            break
                    break
                if points[far].loss > 0.5 + 1.1 * min(point.loss for point in points.values()):
                    break
                near = far

        def find_best() -> float:
            least = min(point.loss for point in points.values())
            return min((s for s, point in points.items() if point.loss <= least + 0.01), key=abs)

        # The minimum, and any acceptable interval, may lie between two points of the grid.
        for _ in range(_REFINEMENT_COUNT if find_best() else 0):
            steps = sorted(points)
            index = steps.index(best := find_best())
            for neighbour in steps[max(index - 1, 0) : index] + steps[index + 1 : index + 2]:
                if evaluate((best + neighbour) / 2).is_acceptable:
                    return points[(best + neighbour) / 2]
        return points[find_best()]

    def _list_grids(
        self, start: _SearchPoint, move: PriorMove, max_cost: float
    ) -> Iterator[list[float]]:
        """Steps of increasing size along `move`, in each direction."""
        magnitude = _compute_magnitude(move.prior) + abs(math.log10(self._extent))
        if move.scaling_index is not None:
            limit = min(magnitude + 3, max_cost)
            yield from ([sign * s for s in _LOG10_FACTORS if s <= limit] for sign in (-1, 1))
            return
        unit = _get_unit(start.steps, move)
        location = _compute_extent(move.prior.values[move.prior.family.location[0]])
        limit = min(8 * (location + self._extent + unit), unit * (10 ** min(max_cost, 300) - 1))
        if limit > unit:
            count = min(math.ceil(math.log(limit / unit, 3)) + 1, 16)
            assert start.score is not None
            sign = -1 if start.score.balances[start.score.losses.argmax()] > 0 else 1
            yield from ((s * np.geomspace(unit, limit, count)).tolist() for s in (sign, -sign))

    def _cap_scales(self, start: _SearchPoint) -> _SearchPoint:
        """Narrow all wide priors together, for models in which no single one dominates."""
        log_scales = {
            move: math.log10(_compute_extent(move.prior.values[name])) / power
            for move in self._moves
            if move.scaling_index == 0
            for name, power in [*move.prior.family.scalings[0].items()][-1:]
        }
        best, log_cap = start, max(log_scales.values(), default=-math.inf)
        while log_cap > min(math.log10(self._extent), 0) - 2 and not best.is_acceptable:
            log_cap -= max(0.5, log_cap / 4)
            steps = {
                move: min(start.steps.get(move, 0), log_cap - log_scale)
                for move, log_scale in log_scales.items()
                if log_scale > log_cap
            }
            point = self._evaluate({**start.steps, **steps})
            if point.is_acceptable or point.loss < best.loss - _MIN_GAIN:
                best = point
        return best

    def _backtrack(self, point: _SearchPoint) -> _SearchPoint:
        """Undo every change that is not needed, and shorten the others by bisection."""
        max_loss = -math.inf if point.is_acceptable else point.loss + _MIN_GAIN

        def is_sufficient(candidate: _SearchPoint) -> bool:
            return candidate.is_acceptable or candidate.loss <= max_loss

        if len(point.steps) > 1:
            for move in reversed(list(point.steps)):
                candidate = self._evaluate({**point.steps, move: 0})
                point = candidate if is_sufficient(candidate) else point
        for move in list(point.steps):
            near = 0.0
            while abs(point.steps[move] - near) > _get_unit(point.steps, move) / 8:
                middle = (near + point.steps[move]) / 2
                if middle in (near, point.steps[move]):  # the limit of floating-point precision
                    break
                candidate = self._evaluate({**point.steps, move: middle})
                point, near = (candidate, near) if is_sufficient(candidate) else (point, middle)
        return point


def _list_moves(prior: AdjustablePrior) -> list[PriorMove]:
    """The moves that touch only constant parameters.

    The shift is first, so that a misplaced prior is moved rather than widened.
    """
    options = [(None, prior.family.location), *enumerate(prior.family.scalings)]
    return [
        PriorMove(prior, index)
        for index, names in options
        if names and prior.values.keys() >= set(names)
    ]


def _apply_steps(steps: Steps) -> dict[AdjustablePrior, dict[str, Floats]]:
    """The parameter values of each changed prior, rounded so that the printed values are exact."""
    result: dict[AdjustablePrior, dict[str, Floats]] = {}
    for move, step in steps.items():
        values = result.setdefault(move.prior, dict(move.prior.values))
        if move.scaling_index is not None:
            scalings = move.prior.family.scalings
            for name, power in scalings[move.scaling_index].items():
                scaled = _scale_rounded(values[name], 10 ** (step * power))
                # Narrowing a vector of scales lowers only those above the new maximum.
                is_capped = step < 0 and power == 1 and len(scalings) == 1
                values[name] = (
                    np.asarray(np.minimum(values[name], scaled.max())) if is_capped else scaled
                )
    for move, step in steps.items():
        if move.scaling_index is None:
            values = result[move.prior]
            decimals = -math.floor(math.log10(_compute_spread(move.prior, values) / 4))
            for name in move.prior.family.location:
                values[name] = np.asarray(np.round(values[name] + step, decimals) + 0.0)
    return result


def _scale_rounded(values: Floats, factor: float) -> Floats:
    """`values` times about `factor`, such that the largest has two significant digits."""
    extent = _compute_extent(values)
    return np.asarray(values / extent * float(f"{extent * factor:.2g}"))


def _get_unit(steps: Steps, move: PriorMove) -> float:
    """A step along `move` that changes the prior noticeably."""
    if move.scaling_index is not None:
        return 0.5
    scalings = {m: s for m, s in steps.items() if m.prior is move.prior and m is not move}
    return _compute_spread(move.prior, _apply_steps(scalings).get(move.prior, move.prior.values))


def _compute_spread(prior: AdjustablePrior, values: ParameterValues) -> float:
    """The scale of a prior that has a location, or 1 if the scale is random."""
    if len(prior.family.location) == 2:
        return _compute_extent(values["upper"] - values["lower"])
    ((name, power),) = prior.family.scalings[0].items()
    return float(_compute_extent(values[name]) ** (1 / power)) if name in values else 1.0


def _compute_cost(start: _SearchPoint, end: _SearchPoint, move: PriorMove) -> float:
    """The size of a step in decades: of its factor, or of its shift relative to the scale."""
    step = abs(end.steps.get(move, 0) - start.steps.get(move, 0))
    return (
        math.log10(1 + step / _get_unit(start.steps, move)) if move.scaling_index is None else step
    )


def _compute_magnitude(prior: AdjustablePrior) -> float:
    """How many decades the most extreme parameter is from 1. A small location is not extreme."""
    decades = {name: math.log10(_compute_extent(value)) for name, value in prior.values.items()}
    return max(d if name in prior.family.location else abs(d) for name, d in decades.items())


def _compute_extent(values: Floats) -> float:
    """The largest finite absolute value, or 1 if there is none above 0."""
    return float(np.abs(values).max(where=np.isfinite(values), initial=0)) or 1.0
