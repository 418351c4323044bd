"""A directory of completed simulations, from which a run is resumed or extended."""

import time
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.errors import InputError
from checks.sbc.fingerprint import fingerprint
from checks.sbc.study import FailureKind, ParameterEstimate, SimulationResult, Study
from checks.storage import PathLike, Record, load, save

FLUSH_INTERVAL_SECONDS = 1.0

type _StoredArray = tuple[tuple[int, ...], bytes]
"""A shape, and little-endian doubles."""


class _Manifest(Record, frozen=True, tag="sbc-store"):
    version: Literal[1]
    subject: str
    fingerprint: str
    seed: int


class _StoredSimulation(msgspec.Struct, frozen=True):
    index: int
    positions: dict[str, _StoredArray]
    traits: dict[str, float]
    trouble: FailureKind | None
    error: str
    # Absent from version 1.
    estimates: dict[str, tuple[_StoredArray, _StoredArray]] = {}
    rounded_variables: tuple[str, ...] = ()


class _Part(Record, frozen=True, tag="sbc-part"):
    version: Literal[1, 2]
    fingerprint: str
    seed: int
    outcomes: list[_StoredSimulation]


class SimulationStore:
    """A manifest and immutable part files, each written atomically."""

    def __init__(self, directory: PathLike, study: Study, seed: int) -> None:
        self.directory = Path(directory).expanduser()
        self._manifest = _Manifest(1, study.subject, fingerprint(study.get_identity()), seed)
        self._buffer: list[_StoredSimulation] = []
        self._flush_time = time.monotonic()
        path = self.directory / "manifest.json"
        if path.exists():
            self._require_same_run(load(_Manifest, path), self.directory)
            return
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot create the store directory {directory}: {error.strerror}."
            ) from error
        if any(self.directory.glob("[!.]*")):
            raise InputError(
                f"{directory} contains other files. Set store to a new or empty directory."
            )
        save(self._manifest, path)

    def read_results(self, simulation_count: int) -> dict[int, SimulationResult]:
        """The stored results with an index below `simulation_count`, by index."""
        results: dict[int, SimulationResult] = {}
        for path in self.directory.glob("part-*.json"):
            try:
                part = load(_Part, path)
                results.update(
                    (stored.index, _decode_result(stored))
                    for stored in part.outcomes
                    if stored.index < simulation_count
                )
            except ValueError as error:
                raise InputError(
                    f"{path} is corrupt, or a later release wrote it. Upgrade, or delete it and "
                    "its simulations will be run again."
                ) from error
            self._require_same_run(part, path)
        return results

    def add_results(self, results: dict[int, SimulationResult]) -> None:
        """Buffer `results`, and flush if `FLUSH_INTERVAL_SECONDS` have passed."""
        self._buffer += [_encode_result(index, result) for index, result in results.items()]
        if time.monotonic() - self._flush_time > FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Write the buffered results as one part file."""
        if self._buffer:
            part = _Part(2, self._manifest.fingerprint, self._manifest.seed, self._buffer)
            save(part, self.directory / f"part-{self._buffer[0].index:06}.json")
        self._buffer, self._flush_time = [], time.monotonic()

    def _require_same_run(self, record: _Manifest | _Part, path: Path) -> None:
        if record.seed != self._manifest.seed:
            raise InputError(
                f"{path} was made with seed {record.seed}, not {self._manifest.seed}. "
                f"Set seed={record.seed}, or set store to a new directory."
            )
        if record.fingerprint != self._manifest.fingerprint:
            raise InputError(
                f"{path} was made for another model, design, simulator or engine. "
                "Give a new directory as the store."
            )


def is_store_of(directory: PathLike, study: Study) -> bool:
    """Whether `directory` is a store that was created for `study`."""
    path = Path(directory).expanduser() / "manifest.json"
    return path.is_file() and load(_Manifest, path).fingerprint == fingerprint(study.get_identity())


def _encode_result(index: int, result: SimulationResult) -> _StoredSimulation:
    return _StoredSimulation(
        index,
        {name: _encode_array(ranks) for name, ranks in result.positions.items()},
        {name: float(value) for name, value in result.metadata.items()},
        result.failure,
        result.error,
        {
            name: (_encode_array(truth), _encode_array(mean))
            for name, (truth, mean) in result.estimates.items()
        },
        result.rounded_variables,
    )


def _decode_result(stored: _StoredSimulation) -> SimulationResult:
    return SimulationResult(
        {name: _decode_array(ranks) for name, ranks in stored.positions.items()},
        stored.traits,
        stored.trouble,
        stored.error,
        {
            name: ParameterEstimate(*map(_decode_array, pair))
            for name, pair in stored.estimates.items()
        },
        stored.rounded_variables,
    )


def _encode_array(values: ArrayLike) -> _StoredArray:
    return np.shape(values), np.asarray(values, "<f8").tobytes()


def _decode_array(stored: _StoredArray) -> Floats:
    shape, content = stored
    return np.frombuffer(content, "<f8").reshape(shape)
