"""Properties of a result that several output formats need."""

import hashlib
import os
import platform
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from checks.display.formatting import escape_text

if TYPE_CHECKING:
    from checks.display.result import Result

_LIBRARIES = ("pymc-models", "pymc", "nutpie", "numpy", "scipy")


def find_numeric_columns(result: "Result") -> list[bool]:
    """Whether each column of `result` is numeric, and so is right-aligned."""
    return [
        not any(isinstance(v, str) for v in values[:100]) for values in result.columns().values()
    ]


def get_override(result: "Result") -> str | None:
    """The reason given for using a rejected prior, which every output format includes."""
    return result.provenance().get("override")


def collect_provenance(result: "Result", command: Sequence[str]) -> dict[str, str]:
    """The command, the result's provenance, the digests of other input files, and versions."""
    from importlib.metadata import version

    entries = {"command": shlex.join(["pymc-models", *command])} if command else {}
    entries |= result.provenance()
    digests = _hash_file_arguments(command).items()
    if files := [f"{path} {digest}" for path, digest in digests if digest != entries.get("digest")]:
        entries["files"] = "; ".join(files)
    versions = [f"{name} {version(name)}" for name in _LIBRARIES]
    entries["versions"] = ", ".join([*versions, f"Python {platform.python_version()}"])
    return {name: escape_text(value) for name, value in entries.items()}


def _hash_file_arguments(command: Sequence[str]) -> dict[str, str]:
    """The SHA-256 of each file that `command` names, as FILE, --option=FILE or FILE.py:name."""
    digests = {}
    for token in command:
        path = re.sub(r"^--[\w-]+=|(?<=\.py):\w+$", "", token)
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on an over-long name
            with Path(path).open("rb") as file:
                digests[path] = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return digests
