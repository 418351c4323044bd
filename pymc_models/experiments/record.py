"""The experiment file format: every plan version, and every round with its interim analysis.

The field names are JSON keys, and the checksum covers them.
"""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from checks import storage
from checks.errors import InputError
from pymc_models.experiments.plan import ExperimentPlan

_LOCK_TIMEOUT_SECONDS = 60

type PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
type PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
type NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]


class CellRecord(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The sufficient statistics of one arm in one segment of one round."""

    segment: str
    arm: str
    share: NonNegativeFloat
    """The arm's intended share of the segment's visitors."""
    size: NonNegativeFloat
    total: float
    squares: NonNegativeFloat = 0.0
    orders: list[tuple[PositiveFloat, PositiveInt]] = []
    """For revenue, a histogram of the orders: each occupied bin's mean value and count."""
    design_effect: PositiveFloat = 1.0
    """For counts, the variance of `total` over that of independent trials (overdispersion)."""
    users: Annotated[int, msgspec.Meta(ge=0)] = 0
    """The number of rows, if each is a user with several trials."""


class LookRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The outcome of one interim analysis."""

    choice: str | None
    """The chosen arm, if the rule stopped."""
    leader: str
    expected_loss: float
    streak: int
    lifts: dict[str, tuple[float, float, float]]
    """Each treatment's lift over the control, as (mean, lower, upper)."""


class RoundRecord(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    added_at: datetime
    source: str
    digest: str
    columns: dict[str, str]
    notes: list[str] = []
    plan: Annotated[int, msgspec.Meta(ge=0)]
    """The index of the plan version that was current."""
    cells: list[CellRecord]
    look: LookRecord | None = None
    """None if there were too few new data for an interim analysis."""

    @property
    def segments(self) -> list[str]:
        return list(dict.fromkeys(cell.segment for cell in self.cells))

    @property
    def size_per_arm(self) -> float:
        return sum(cell.size for cell in self.cells) / len({cell.arm for cell in self.cells})

    @property
    def content_key(self) -> object:
        """A hashable key of the data, independent of row order and file type."""
        return frozenset(
            (c.segment, c.arm, f"{c.size:.12g}", f"{c.total:.10g}") for c in self.cells
        )


class ReplacedRound(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A round that is excluded from the analysis but kept for the audit."""

    number: int
    replaced_at: datetime
    reason: str
    round: RoundRecord


class PlanVersion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A plan, with when and why it took effect."""

    fixed_at: datetime
    after_round: int
    reason: str
    plan: ExperimentPlan


class ExperimentRecord(
    storage.Record,
    frozen=True,
    kw_only=True,
    tag="pymc-models experiment",
    forbid_unknown_fields=True,
):
    version: Literal[1, 2] = 2
    """A file keeps its version. Version 2 adds `revenue_model`, and a cell's last three fields."""
    plans: Annotated[list[PlanVersion], msgspec.Meta(min_length=1)]
    rounds: list[RoundRecord] = []
    replaced: list[ReplacedRound] = []
    checksum: str = ""

    @property
    def plan(self) -> ExperimentPlan:
        """The current plan."""
        return self.plans[-1].plan

    def get_round_plan(self, round_: RoundRecord) -> ExperimentPlan:
        return self.plans[round_.plan].plan

    def compute_checksum(self) -> str:
        content = msgspec.json.encode(msgspec.structs.replace(self, checksum=""), order="sorted")
        return hashlib.sha256(content).hexdigest()


def read_record(path: storage.PathLike) -> ExperimentRecord:
    """Load the file and verify its checksum, which ignores JSON layout."""
    record = storage.load(ExperimentRecord, path)
    if record.checksum != record.compute_checksum():
        raise InputError(
            f"{path} is corrupt, or was edited by hand: its content does not match its checksum. "
            "Restore it from a backup. To change the plan, use amend."
        )
    return record


def write_record(record: ExperimentRecord, path: storage.PathLike) -> ExperimentRecord:
    """Write atomically, and return the record with its new checksum."""
    record = msgspec.structs.replace(record, checksum=record.compute_checksum())
    storage.save(record, path)
    return record


@contextmanager
def lock_file(path: storage.PathLike) -> Iterator[None]:
    """Hold an exclusive lock against other writers. Readers need none, as writes are atomic."""
    import filelock

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {target.parent}.")
    lock_path = target.with_name(f".{target.name}.lock")
    acquired: AbstractContextManager[object]
    try:
        try:
            # The lock file outlives its creator, so every user must be able to open it.
            acquired = filelock.FileLock(lock_path, mode=0o666).acquire(_LOCK_TIMEOUT_SECONDS)
        except PermissionError:
            if sys.platform == "win32" or not lock_path.exists():
                raise
            import fcntl

            # Another user's lock file may be read-only, which filelock rejects but flock accepts.
            acquired = stream = lock_path.open("rb")
            fcntl.flock(stream, fcntl.LOCK_EX)
    except filelock.Timeout:
        raise InputError(
            f"Another writer has locked {path} for {_LOCK_TIMEOUT_SECONDS} seconds. Try again."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    with acquired:
        storage.remove_temporary_files(target, min_age_seconds=0)  # no other writer is running
        yield


def get_timestamp() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
