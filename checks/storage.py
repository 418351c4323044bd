"""Atomic file writes, and JSON records that carry a format name and a version."""

import codecs
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from checks.errors import InputError

type PathLike = str | os.PathLike[str]

STALE_AFTER_SECONDS = 3600  # no live writer leaves its temporary file unmodified for this long
_FORMAT_KEY = re.compile(rb'"format"\s*:\s*"(?:pymc-models )?([\w -]+)"')
_STORED_KINDS = {
    b"prior": "a saved prior",
    b"calibration": "a calibration",
    b"experiment": "an experiment",
    b"sbc-store": "part of an SBC store",
    b"sbc-part": "part of an SBC store",
}


class Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="format"):
    """A stored record. A subclass names its format with `tag=`, and has `version: Literal[1]`."""


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block raises no exception."""
    target = Path(path).expanduser().resolve()
    temporary_path = target.with_name(f"{_get_prefix(target)}{secrets.token_hex(6)}{target.suffix}")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    remove_temporary_files(target, STALE_AFTER_SECONDS)
    try:
        temporary_path.touch()
        if target.exists():
            shutil.copymode(target, temporary_path)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def remove_temporary_files(target: Path, min_age_seconds: float) -> None:
    """Remove the temporary files that killed writers of `target` left behind."""
    for path in target.parent.glob(f"{_get_prefix(target)}*"):
        with suppress(OSError):  # another user may own it
            if time.time() - path.stat().st_mtime >= min_age_seconds:
                path.unlink()


def _get_prefix(target: Path) -> str:
    """A checksum stands in for the name, which may already have the maximum length."""
    return f".tmp-{zlib.crc32(os.fsencode(target.name)):08x}-"


def identify_record(path: PathLike) -> str | None:
    """Describe the record at `path`, even a damaged one, or return None if there is none."""
    target = Path(path).expanduser()
    if not target.is_file():
        return None
    try:
        with target.open("rb") as file:
            head = file.read(4096)
            is_object = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
            formats = _FORMAT_KEY.findall(head + file.read()) if is_object else []
    except OSError as error:
        raise InputError(f"Cannot check what {path} contains: {error.strerror}.") from error
    return next((_STORED_KINDS[name] for name in formats if name in _STORED_KINDS), None)


def save(record: Record, path: PathLike) -> None:
    """Write `record` as indented JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def load[R: Record](record_type: type[R], path: PathLike) -> R:
    """Read and validate a record of `record_type`, or raise `InputError`."""
    format_name = record_type.__struct_config__.tag
    try:
        content = Path(path).expanduser().read_text(encoding="utf-8-sig")
        fields = msgspec.json.decode(content, type=dict[str, Any])
        if fields.get("format") != format_name or "version" not in fields:
            raise InputError(
                f"{path} is not a {format_name} file: it lacks that format or a version."
            )
        return msgspec.convert(fields, record_type)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a {format_name} file that this release can read: {error}. "
            "Restore it from a copy, or upgrade if a later release wrote it."
        ) from error
