"""Write a result atomically, in the format that the file's suffix names."""

import os
import pkgutil
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from checks.errors import InputError
from checks.storage import PathLike, identify_record, write_atomically

if TYPE_CHECKING:
    from checks.display.result import Result

# Each writer takes a result and a path, and is imported only when its format is requested.
WRITERS = {
    ".html": "pages:write_html",
    ".md": "pages:write_markdown",
    ".csv": "sheets:write_csv",
    ".xlsx": "sheets:write_xlsx",
    ".json": "saving:write_json",
    ".nc": "saving:write_netcdf",
    ".png": "images:write_image",
    ".svg": "images:write_image",
}
_REPORT_SUFFIXES = (".html", ".md", ".xlsx")  # their writers also take and record the command


def save(result: "Result", path: PathLike, *, command: Sequence[str] = ()) -> None:
    """Write `result` to a .html, .csv, .xlsx, .md, .json, .nc, .png or .svg file.

    A report records `command`, the arguments of `pymc-models` that gave the result, if any did.
    """
    check_output_path(path)
    suffix = Path(path).suffix.lower()
    write = pkgutil.resolve_name(f"{__package__}.{WRITERS[suffix]}")
    if suffix in _REPORT_SUFFIXES:
        write = partial(write, command=command)
    with write_atomically(path) as temporary_path:
        write(result, temporary_path)


def check_output_path(path: PathLike, inputs: Iterable[str] = ()) -> None:
    """As `check_destination`, but also reject one of the `inputs`, and any stored record."""
    check_destination(path)
    if any(_is_same_file(Path(path).expanduser(), source) for source in inputs):
        raise InputError(f"{path} is a file that this command uses. Write to another file.")
    if kind := identify_record(path):
        raise InputError(f"{path} is {kind}, which no output replaces. Write to another file.")


def check_destination(path: PathLike) -> None:
    """Raise an InputError unless `path` has a known suffix and a writable directory."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in WRITERS:
        raise InputError.unknown("output format", target.suffix, WRITERS)
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {target.parent}.")
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory. Give a file name.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its directory is not writable.")


def write_json(result: "Result", path: Path) -> None:
    """Write the object that `--json` prints."""
    path.write_text(result.to_json() + "\n", encoding="utf-8")


def write_netcdf(result: "Result", path: Path) -> None:
    """Write the posterior draws as an ArviZ DataTree, and for a fit what `load_fit` needs."""
    if not hasattr(result, "to_datatree"):
        raise InputError("This result has no posterior draws for netCDF. Write .csv or .json.")
    # Serialized in memory, since HDF5 does not fail cleanly on a full disk.
    tree = getattr(result, "to_saved_datatree", result.to_datatree)()
    path.write_bytes(tree.to_netcdf(engine="h5netcdf"))


def _is_same_file(target: Path, source: str) -> bool:
    try:
        if source == "-":
            return os.path.samestat(target.stat(), os.fstat(0))
        other = Path(source).expanduser()  # it may not exist yet
        return other.resolve() == target.resolve() or other.samefile(target)
    except (OSError, RuntimeError, ValueError):  # most arguments are not files at all
        return False
