"""Append a finished experiment to the CSV file of past tests that priors are learnt from."""

import codecs
import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from checks import storage
from checks.display.formatting import escape_text, format_count, format_list
from checks.display.result import Column, Result
from checks.errors import InputError
from pymc_models.data.columns import SYNONYMS
from pymc_models.experiments.record import lock_file
from pymc_models.experiments.state import ExperimentState
from pymc_models.families.base import Family
from pymc_models.reports.sheets import write_csv
from pymc_models.tables.reading import read_table


@dataclass(frozen=True, repr=False, eq=False)
class ArchivedExperiment(Result):
    """The rows that an experiment added to an archive."""

    title: ClassVar[str] = "Archived"
    rows_key: ClassVar[str] = "arms"

    name: str
    path: str
    test_count: int
    """The number of tests in the archive, including this one."""
    rows: Mapping[str, Column]

    @property
    def text(self) -> str:
        return (
            f"'{escape_text(self.name)}' has joined {escape_text(self.path)}, which now holds "
            f"{format_count(self.test_count, 'test')}. Its figures are weighted to compare the "
            "arms within rounds, and owe nothing to its prior. "
            "Learn the next prior with the archive command."
        )

    def columns(self) -> Mapping[str, Column]:
        return self.rows

    def details(self) -> Mapping[str, object]:
        return {"tests": self.test_count}


def archive_experiment(
    state: ExperimentState, path: storage.PathLike, name: str
) -> ArchivedExperiment:
    """Append one row per arm, creating the file if needed. Existing bytes are preserved."""
    if not state.is_finished:
        raise InputError(
            "Only a finished experiment can be archived: one that stopped, or took its last look. "
            "To end this one early, amend its looks to those already taken."
        )
    target, arms = Path(path).expanduser(), state.plan.arms
    if target.suffix.lower() != ".csv" or not name.strip():
        raise InputError(f"Give the test a name, and an archive that ends in .csv, not {path}.")
    data = state.data
    rows: dict[str, Column] = {"test": [name] * len(arms), "arm": arms, **data.arrays}
    with lock_file(target):
        existing, test_count = b"", 0
        if target.exists():
            existing, test_count, rows = _read_archive(target, name, data, rows)
        archived = ArchivedExperiment(name, str(path), test_count + 1, rows)
        with storage.write_atomically(target) as temporary_path:
            write_csv(archived, temporary_path)
            if existing:
                lines = temporary_path.read_bytes().partition(b"\n")[2]
                temporary_path.write_bytes(existing.rstrip(b"\r\n") + b"\n" + lines)
    return archived


def _read_archive(
    target: Path, name: str, data: Family, rows: Mapping[str, Column]
) -> tuple[bytes, int, dict[str, Column]]:
    """The archive's bytes, its number of tests, and `rows` arranged in its columns."""
    table = read_table(target)
    synonyms = {"test": SYNONYMS["test"], "arm": SYNONYMS["arm"], **data.synonyms}
    columns = [
        table.find_optional_column(role, None, names) or "" for role, names in synonyms.items()
    ]
    content = table.content or b""
    try:
        header = next(csv.reader(codecs.decode(content, "utf-8-sig").splitlines()))
    except (UnicodeDecodeError, csv.Error):
        header = []
    if not all(columns) or header != list(table.names):
        raise InputError(
            f"To be added to, {target} must be comma-separated UTF-8 with columns for "
            f"{format_list(list(synonyms))}. Convert it, or start another archive."
        )
    tests = table.read_labels(columns[0])
    if {name.strip(), f"'{name.strip()}"} & set(tests.labels):
        raise InputError(f"{target} already has a test named {name!r}. Give another name.")
    stored = np.column_stack(
        [table.read_numbers(column, missing_ok=True) for column in columns[2:]]
    )
    new = np.column_stack([data.outcome, data.design])
    matches = np.isclose(stored[:, None], new, rtol=1e-12, atol=0).all(axis=2)
    for test in set.intersection(*(set(tests.index[arm].tolist()) for arm in matches.T)):
        raise InputError(f"{target} already has identical data, as {tests.labels[test]!r}.")
    by_column = dict(zip(columns, rows.values(), strict=True))
    blank = [None] * len(data)
    return content, len(tests.labels), {column: by_column.get(column, blank) for column in header}
