"""Append or replace a round, rejecting data that would count some visitors twice."""

from collections.abc import Mapping
from itertools import product
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.decisions.sample_ratio import normalize_split
from pymc_models.experiments.reading import RoundData, RoundInput, read_round
from pymc_models.experiments.record import (
    CellRecord,
    ExperimentRecord,
    ReplacedRound,
    RoundRecord,
    get_timestamp,
)
from pymc_models.experiments.state import OVERSIZED_RATIO, ExperimentState, read_sample
from pymc_models.segmenting.partition import MAX_SEGMENT_COUNT

MAX_ROUND_COUNT = 1_000
_COINCIDENCE_HINT = "If all of these data are new, add --coincidence."


def append_round(
    record: ExperimentRecord,
    source: RoundInput,
    columns: Mapping[str, str],
    split: ArrayLike | None,
    coincidence: bool,
) -> ExperimentRecord:
    """Append `source` as the next round, with an interim analysis if one is due."""
    state, plan = ExperimentState(record), record.plan
    if len(record.rounds) >= MAX_ROUND_COUNT:
        raise InputError(f"An experiment has at most {MAX_ROUND_COUNT:,} rounds.")
    previous_columns = next((r.columns for r in reversed(record.rounds) if r.columns), {})
    data = read_round(source, plan, columns, previous_columns, record.version)
    _validate_segments(data.segments, state)
    shares = state.get_shares(data.segments)
    if split is not None:
        shares[:] = normalize_split(split, len(plan.arms))
    round_ = RoundRecord(
        added_at=get_timestamp(),
        source=PurePath(source.table.source).name,
        digest=source.table.digest,
        columns=data.columns,
        notes=list(data.notes),
        plan=len(record.plans) - 1,
        cells=_build_cells(data, plan.arms, shares),
    )
    if not coincidence:
        _reject_subtotal(data)
        _reject_duplicate(round_, state)
        _reject_cumulative_totals(round_, state)
    updated = ExperimentState(replace(record, rounds=[*record.rounds, round_]))
    has_no_revenue = plan.metric == "revenue" and not updated.sample.statistics.total.any()
    if has_no_revenue or not updated.data.size.all():
        raise InputError(
            f"{source.table.source} cannot compare the arms, for example because it has no revenue "
            "at all. Check its outcome, or add its rows together with the next round's."
        )
    look = updated.evaluate_look() if updated.is_look_due else None
    return replace(record, rounds=[*record.rounds, replace(round_, look=look)])


def retract_last_round(record: ExperimentRecord, reason: str) -> ExperimentRecord:
    """Move the last round to `record.replaced`."""
    if not isinstance(reason, str) or not reason.strip():
        raise InputError("Replacing a round needs a written reason, which every status reports.")
    if not record.rounds:
        raise InputError("There is no round to replace yet.")
    *earlier, last = record.rounds
    if last.plan != len(record.plans) - 1:
        # Otherwise a plan tuned to a round could appear to have been fixed before that round.
        raise InputError(
            "The last round cannot be replaced, since the plan was changed after it. "
            "Start a new experiment."
        )
    replaced = ReplacedRound(len(record.rounds), get_timestamp(), reason, last)
    return replace(record, rounds=earlier, replaced=[*record.replaced, replaced])


def _build_cells(data: RoundData, arms: list[str], shares: Floats) -> list[CellRecord]:
    values = np.dstack([shares, *data.statistics]).reshape(shares.size, -1).tolist()
    histograms: list[list[tuple[float, int]]] = [[] for _ in values]
    for amount, cell_index, count in zip(*(part.tolist() for part in data.orders), strict=True):
        histograms[cell_index].append((amount, count))
    effects, user_counts = data.clustering.design_effects, data.clustering.user_counts
    return [
        CellRecord(segment, arm, share, size, total, squares, orders, float(effect), int(users))
        for (segment, arm), (share, size, total, squares), orders, effect, users in zip(
            product(data.segments, arms), values, histograms, effects, user_counts, strict=True
        )
    ]


def _reject_subtotal(data: RoundData) -> None:
    size, total, _ = data.statistics.take(np.s_[..., 0])
    is_subtotal = ((2 * size == size.sum(axis=0)) & (2 * total == total.sum(axis=0))).all(axis=1)
    if is_subtotal.any() and len(is_subtotal) > 2 and total.any():
        raise InputError(
            f"The segment {data.segments[int(is_subtotal.argmax())]!r} is the sum of the others, "
            f"so every visitor would count twice. Delete its rows. {_COINCIDENCE_HINT}"
        )


def _reject_duplicate(round_: RoundRecord, state: ExperimentState) -> None:
    key = round_.content_key
    for number, other in enumerate(state.rounds, 1):
        if other.digest == round_.digest or other.content_key == key:
            raise InputError(
                f"These data were already added, as round {number} (from {other.source}). "
                + _COINCIDENCE_HINT
            )


def _reject_cumulative_totals(round_: RoundRecord, state: ExperimentState) -> None:
    if not state.rounds or round_.size_per_arm < OVERSIZED_RATIO * state.planned_increment:
        return
    *earlier, new = (
        read_sample(each, each.segments, state.plan.arms).statistics.aggregate_first_axis()
        for each in (*state.rounds, round_)
    )
    size, total, _ = np.sum(earlier, axis=0)
    if (new.size > size).all() and (np.abs(new.total) >= np.abs(total)).all():
        raise InputError(
            "These data look like running totals: far larger than the planned round, and larger "
            f"than all earlier rounds together. Give only the new data. {_COINCIDENCE_HINT}"
        )


def _validate_segments(segments: list[str], state: ExperimentState) -> None:
    if (segment_count := len({*segments, *state.segments})) > MAX_SEGMENT_COUNT:
        raise InputError(
            f"This round would make {segment_count:,} segments in all, and the limit is "
            f"{MAX_SEGMENT_COUNT:,}. Segment by values that recur from round to round."
        )
    existing = {label.casefold(): label for label in state.segments}
    for label in set(segments) - set(state.segments):
        if (spelling := existing.get(label.casefold())) and spelling not in segments:
            raise InputError(
                f"The segment {label!r} was {spelling!r} in earlier rounds. Use that spelling."
            )
