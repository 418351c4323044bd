"""A quick estimate of how far a model is from passing the gate, for the search over priors."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats, Ints
from checks.errors import InputError
from checks.gate.distributions import EmpiricalDistribution
from checks.gate.expectations import Expect
from checks.gate.history import compute_tail_probabilities
from checks.gate.prior_predictive import DataOverrides
from checks.gate.rule import TAIL, UNBOUNDED, find_faults, summarize_prediction
from checks.gate.simulation import ModelGate, PastValues
from checks.gate.verdict import Verdict

_MAX_COLUMN_COUNT = 48
_MAX_DISTANCE = 1e30


class SearchScore(NamedTuple):
    """The estimate for one set of parameter values. The arrays have one entry per column."""

    losses: Floats
    balances: Floats
    """The mass above the reference minus the mass below it."""
    is_acceptable: bool
    """Whether the draws pass the gate with a margin for Monte Carlo error."""

    @property
    def loss(self) -> float:
        return float(self.losses.mean() + self.losses.max()) / 2


class SearchObjective:
    """Scores parameter values on a few hundred draws, with common random numbers."""

    def __init__(self, gate: ModelGate, verdict: Verdict, effort: int) -> None:
        """`verdict` selects the columns to watch. `effort` multiplies the draws and the margin."""
        self._gate, sampler, policy = gate, gate.sampler, gate.criteria.policy
        size = sum(map(sampler.get_size, sampler.names))
        max_draw_count = 400 if sampler.is_vectorized else 150
        self._draw_count = effort**2 * min(max(400_000 // size, 32), max_draw_count)
        cost = self._draw_count * (size if sampler.is_vectorized else max(size, 10_000))
        self.max_evaluation_count = min(max(200_000_000 // cost, 60), 1_200)
        margin = min(0.15 + 0.1 * effort + self._draw_count**-0.5, 0.9)
        self._policy = replace(
            policy,
            inside=policy.inside + (1 - policy.inside) * margin,
            too_sure=min(policy.too_sure * (1 + 0.5 * effort), 0.99),
            impossible_warn=policy.impossible_warn / (3 * effort),
            far=policy.far / (2 * effort),
        )
        self._columns = [_select_columns(gate, verdict, e) for e in gate.criteria.expectations]

    def compute_score(self, data: DataOverrides) -> SearchScore | None:
        """The score under `data`, or None if the prior cannot be sampled."""
        criteria, rng = self._gate.criteria, np.random.default_rng(self._gate.criteria.seed + 1)
        parts: list[list[Floats]] = [[] for _ in criteria.expectations]
        histories = []
        try:
            for batch in self._gate.sampler.iterate_batches(self._draw_count, rng, data):
                for part, e, columns in zip(
                    parts, criteria.expectations, self._columns, strict=True
                ):
                    part.append(e.of(batch[e.var])[:, columns])
                histories += [batch[criteria.history.var]] if criteria.history else []
        except InputError:  # an extreme candidate can make a constraint or an operation fail
            return None
        with np.errstate(all="ignore"):
            scores = [
                self._score_range(expect, np.concatenate(part))
                for expect, part in zip(criteria.expectations, parts, strict=True)
            ]
            if criteria.history:
                scores.append(self._score_history(criteria.history, np.concatenate(histories)))
        losses, balances, are_acceptable = zip(*scores, strict=True)
        return SearchScore(np.concatenate(losses), np.concatenate(balances), all(are_acceptable))

    def _score_range(self, expect: Expect, draws: Floats) -> SearchScore:
        plausible, (minimum, maximum) = expect.ranges
        low, high = expect.ranges[plausible == UNBOUNDED]
        unit = high - low if math.isfinite(high - low) else 1.0
        values = np.fmax(np.fmin(draws, _MAX_DISTANCE), -_MAX_DISTANCE)  # NaN becomes the maximum
        distance = np.maximum(np.maximum(low - values, values - high), 0)
        is_impossible = (values < minimum) | (values > maximum) | ~np.isfinite(draws)
        is_outside = (distance > 0) | is_impossible
        losses = np.mean(is_outside + np.log1p(distance / unit) + 2 * is_impossible, axis=0)
        balances = np.mean(values > high, axis=0) - np.mean(values < low, axis=0)
        inside, widths = 1 - is_outside.mean(axis=0), np.zeros(draws.shape[1])
        if math.isfinite(plausible[1] - plausible[0]) and inside.max() > 0.5:
            widths = np.ptp(np.quantile(values, [TAIL, 1 - TAIL], axis=0), axis=0)
            shortfall = np.clip(np.log(self._policy.too_sure * unit / widths), 0, 3)
            losses += 0.25 * shortfall * np.maximum(2 * inside - 1, 0)
        critical = {inside.argmin(), is_impossible.sum(axis=0).argmax(), losses.argmax()}
        is_acceptable = inside.min() >= self._policy.inside and not any(
            find_faults(
                summarize_prediction(EmpiricalDistribution(column), *expect.ranges, self._policy),
                plausible,
                self._policy,
            )
            for column in draws.T[[*critical, widths.argmin()]]
        )
        return SearchScore(losses, balances, bool(is_acceptable))

    def _score_history(self, history: PastValues, draws: Floats) -> SearchScore:
        simulated = draws.reshape(len(draws), -1) / history.sizes
        values = np.fmax(np.fmin(simulated, _MAX_DISTANCE), -_MAX_DISTANCE)
        values = np.vstack([history.values, values])
        weights = history.sizes / history.sizes.sum()
        levels = values @ weights
        spreads = np.sqrt((values - levels[:, None]) ** 2 @ weights)
        unit = spreads[0] or abs(levels[0]) or 1.0
        offsets, floor = (levels[1:] - levels[0]) / unit, 0.01 * unit
        spread_ratios = (spreads[1:] + floor) / (spreads[0] + floor)
        loss = np.mean(np.log1p(abs(offsets)) + abs(np.log(spread_ratios)))
        is_acceptable = np.isfinite(simulated).all() and (
            min(compute_tail_probabilities(history.values, simulated))
            > 2 * self._policy.false_alarms
        )
        return SearchScore(np.array([loss]), np.sign(offsets).mean()[None], bool(is_acceptable))


def _select_columns(gate: ModelGate, verdict: Verdict, expect: Expect) -> Ints:
    """Columns of `expect` spread over the order of severity, with the most severe among them."""
    pairs = zip(gate.quantities, verdict.judgements, strict=False)
    ranked = sorted(
        (j.severity, quantity.column) for quantity, j in pairs if quantity.expect is expect
    )
    ranks = np.linspace(0, len(ranked) - 1, min(len(ranked), _MAX_COLUMN_COUNT)).round()
    return np.array([ranked[int(rank)][1] for rank in ranks])
