"""Fixtures shared by all tests."""

import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

from pymc_models.cli.app import run

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")


class CommandOutput(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)


def run_cli(*args, stdin=None):
    """CommandOutput `pymc-models` in this process, which avoids repeating the imports."""
    input_bytes = stdin.encode() if isinstance(stdin, str) else stdin or b""
    streams = {
        name: io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", write_through=True)
        for name, content in {"stdin": input_bytes, "stdout": b"", "stderr": b""}.items()
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, stream in streams.items():
            patch.setattr(sys, name, stream)
        status = run([str(arg) for arg in args])
    return CommandOutput(
        status, *(streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr"))
    )


@pytest.fixture(scope="session")
def cli():
    """`cli("fit", path, "--json", stdin=None)` gives `.status`, `.stdout`, `.stderr`, `.json`."""
    return run_cli


@pytest.fixture(scope="session")
def shared_data():
    """`shared_data("surgical")` is the path of a public data set kept beside the checkout."""

    def get_path(name):
        file = (SHARED_DATA / name).with_suffix(".csv")
        if not file.exists():
            pytest.skip(f"the public data set {file.name} is absent")
        return file

    return get_path
