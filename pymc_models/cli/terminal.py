"""Printing of results to standard output, and of messages to standard error."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from checks.display.formatting import escape_text
from checks.display.tables import MAX_LABEL_WIDTH
from checks.errors import InputError
from pymc_models.reports.content import find_numeric_columns

if TYPE_CHECKING:
    from checks.display.result import Result

MAX_WIDTH = 100


def print_result(result: "Result", with_title: bool = False) -> None:
    """Print a result's paragraphs and table: fitted to a terminal, or plain for a pipe."""
    if sys.stdout.isatty():
        _write_stdout(_render_styled(result, with_title))
    else:
        _write_stdout(f"{result.title}\n\n{result!r}\n\n" if with_title else f"{result!r}\n")


def print_json(result: "Result") -> None:
    """Print a result as one JSON object, in UTF-8 whatever the locale."""
    _write_stdout(result.to_json() + "\n", "utf-8")


def print_message(message: str) -> None:
    """Print an error, a warning or a notice to standard error, as one paragraph."""
    line = escape_text(" ".join(message.split("\n")))
    if sys.stderr.isatty():
        line = textwrap.fill(line, min(shutil.get_terminal_size().columns, MAX_WIDTH))
    try:
        print(line, file=sys.stderr)
    except OSError:  # the exit status must survive an unwritable standard error
        _redirect_to_null(sys.stderr)


@contextmanager
def show_spinner(message: str) -> Iterator[None]:
    """Show a spinner during a slow step, if standard error is a terminal."""
    from rich.console import Console

    with Console(stderr=True, quiet=not sys.stderr.isatty()).status(message):
        yield


def _render_styled(result: "Result", with_title: bool) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    # With markup off, a label such as [red] or :smile: is printed literally.
    console = Console(markup=False, emoji=False, highlight=False)
    header, rows, omitted_count = result.cells()
    columns = [
        Column(
            name,
            justify="right" if is_numeric else "left",
            max_width=MAX_LABEL_WIDTH,
            overflow="fold",
        )
        for name, is_numeric in zip(header, find_numeric_columns(result), strict=True)
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    for row in rows:
        table.add_row(*row)
    with console.capture() as captured:
        if with_title:
            console.rule(result.title, align="left", style="dim")
        console.print("\n\n".join(result.paragraphs()), width=min(console.width, MAX_WIDTH))
        if rows:
            console.width = 10 * MAX_WIDTH  # a wide table then wraps instead of losing digits
            console.print("", table)
        if omitted_count:
            console.print(
                f"... and {omitted_count:,} more rows: --out FILE.csv has all.", style="dim"
            )
        if with_title:
            console.print()
    return captured.get()


def _write_stdout(text: str, encoding: str | None = None) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(encoding or sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        _redirect_to_null(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"Cannot write the output: {error.strerror}.") from error


def _redirect_to_null(stream: TextIO) -> None:
    """Redirect `stream` to the null device, since the flush at exit would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
