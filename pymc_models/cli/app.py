"""Behaviour shared by every command: parsing, `--json`, `--out`, and the exit status.

A command is a function that returns a Result. One with intermediate output is a generator
instead: it yields Results for the terminal, and returns the complete Result.
"""

import errno
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, get_args

from cyclopts import App, CycloptsError, Group, Parameter, UnknownCommandError, UnusedCliTokensError

from checks.errors import CheckFailed, InputError
from pymc_models.cli import terminal
from pymc_models.reports.saving import check_output_path, save

if TYPE_CHECKING:
    from checks.display.result import Result

type Stages = Generator["Result", None, "Result"]


class ExitStatus(IntEnum):
    SUCCESS = 0
    CHECK_FAILED = 1
    INPUT_ERROR = 2
    INTERNAL_ERROR = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


# Each is `pymc_models/cli/<name>.py`, imported only when it is run.
COMMANDS = {
    "demo": "See the whole method on twelve outlets.",
    "fit": "Estimate each group's rate, borrowing strength from the others.",
    "vet": "Judge a prior against what you hold plausible.",
    "check": "Look for what is wrong with a fit.",
    "compare": "Rank priors or models by held-out prediction.",
    "sensitivity": "Show each group's estimate under several priors.",
    "decide": "Choose between the arms of a test, and price the choice.",
    "plan": "See how a stopping rule behaves before you run the test.",
    "archive": "Learn the next test's sceptical prior from past tests.",
    "segments": "Find for whom a treatment works.",
    "experiment": "Run an experiment over many rounds, from one file.",
    "sbc": "Check that a model's intervals mean what they say.",
    "calibrate": "Correct a model's intervals by what simulated worlds show.",
    "track": "Score past intervals against what happened.",
}

# Printed if these commands succeed but their output fails, so that the user does not repeat them.
_STORAGE_NOTICES: dict[tuple[str, ...], str] = {
    ("experiment", "new"): "The experiment is stored.",
    ("experiment", "add"): "The round is stored: do not add it again.",
    ("experiment", "amend"): "The amendment is stored.",
}


def _get_version() -> str:
    from importlib.metadata import version

    return version("pymc-models")


app = App(
    name="pymc-models",
    help="Turn thin counts into a decision you can defend.",
    version=_get_version,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    print_error=False,
    exit_on_error=False,
)
for index, (name, summary) in enumerate(COMMANDS.items()):
    app.command(f"pymc_models.cli.{name}:{name}", name=name, help=summary, sort_key=index)
app.register_install_completion_command()
app.meta.suppress_keyboard_interrupt = False
_OUTPUT_GROUP = Group("Output", sort_key=1)


def load_command(name: str) -> None:
    """Import a command, so that its help is its full docstring instead of its COMMANDS summary."""
    if app[name].default_command:
        app[name].help = None


@app.meta.default
def _dispatch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    json: Annotated[
        bool, Parameter(group=_OUTPUT_GROUP, help="Print one JSON object, unrounded.")
    ] = False,
    out: Annotated[
        list[str] | None,
        Parameter(
            group=_OUTPUT_GROUP,
            metavar="FILE",
            help="Also write a .html report, or .csv, .xlsx, .md, .json, .nc, .png or .svg. "
            "May be repeated.",
        ),
    ] = None,
) -> int:
    command, arguments, unparsed = app.parse_args(tokens)
    _validate_integer_options(tokens)
    for path in out or ():
        check_output_path(path, inputs=[*tokens, *(token.partition("=")[2] for token in tokens)])
    injected = {"progress": sys.stderr.isatty()} if "progress" in unparsed else {}
    try:
        result = command(*arguments.args, **arguments.kwargs, **injected)
    except CheckFailed as failure:
        return _report_failure(failure, json, out or ())
    if result is None:  # --help or --version
        return ExitStatus.SUCCESS
    try:
        return _deliver(result, json, out or (), tokens)
    except BaseException:
        if notice := _STORAGE_NOTICES.get(tokens[:2]):
            terminal.print_message(notice)
        raise


def _deliver(
    outcome: "Result | Stages", as_json: bool, output_paths: Sequence[str], tokens: Sequence[str]
) -> int:
    """Save and print what a command returned. A failure of one does not prevent the other."""
    print_error: Exception | None = None
    try:
        while isinstance(outcome, Generator):
            stage = next(outcome)
            try:
                if not as_json:
                    terminal.print_result(stage, with_title=True)
            except (BrokenPipeError, InputError) as error:
                if not output_paths:
                    raise
                print_error = error
        result = outcome
    except StopIteration as stop:
        result = stop.value
    except CheckFailed as failure:
        return _report_failure(failure, as_json, output_paths)
    try:
        for path in output_paths:
            save(result, path, command=tokens)
    except InputError as error:
        raise InputError(f"{error} The command's own work is done, but not {path}.") from error
    finally:
        if as_json or result is outcome:
            _print(result, as_json)
    if print_error:
        raise print_error
    return ExitStatus.SUCCESS if result.passed else ExitStatus.CHECK_FAILED


def _report_failure(failure: CheckFailed, as_json: bool, output_paths: Sequence[str]) -> int:
    _print(failure.result, as_json)
    if output_paths:
        terminal.print_message("Nothing was written, since a check stopped the work.")
    return ExitStatus.CHECK_FAILED


def _print(result: "Result", as_json: bool) -> None:
    if as_json:
        terminal.print_json(result)
    else:
        terminal.print_result(result)


def _validate_integer_options(tokens: Sequence[str]) -> None:
    """Reject a value such as 10.000 or 2.5 for an integer option, which Cyclopts would round."""
    option, decimals = "", {}
    for token in tokens:
        if token.startswith("--"):
            option, _, token = token.partition("=")
        if re.fullmatch(r"[-+]?\d*\.\d+", token) and not re.search(r"\.00?$", token):
            decimals[option] = token
    command_app = app.parse_commands(tokens)[1][-1]
    if not decimals or not command_app.default_command:
        return
    for argument in command_app.assemble_argument_collection():
        value = decimals.get(argument.name, "")
        is_grouped_count = argument.name == "--looks" and value.endswith(".000")  # typed as float
        if is_grouped_count or (value and _has_integer_type(argument.hint)):
            raise InputError(
                f"{argument.name} takes an integer, not {value}. "
                "Write it without a decimal point or thousands separator."
            )


def _has_integer_type(hint: object) -> bool:
    return hint is int or any(map(_has_integer_type, get_args(hint)))


def _describe_usage_error(error: CycloptsError) -> str:
    chain, (token, *_) = error.command_chain or (), error.unused_tokens or [""]
    if isinstance(error, UnknownCommandError) and not chain:
        return str(InputError.unknown("command", token, COMMANDS))
    is_unused = isinstance(error, UnusedCliTokensError)
    problem = f"Unexpected argument {token!r}." if is_unused else error
    return f"{problem} See `{' '.join(['pymc-models', *chain])} --help`."


def run(tokens: Sequence[str], was_interrupted: Callable[[], bool] = lambda: False) -> int:
    """Run the command line, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: terminal.print_message(f"Warning: {message}")
            if tokens and tokens[0] in COMMANDS:
                load_command(tokens[0])
            status: int | None = app.meta(tokens)
            return status or ExitStatus.SUCCESS
    except (InputError, CycloptsError) as error:
        terminal.print_message(
            f"Error: {_describe_usage_error(error) if isinstance(error, CycloptsError) else error}"
        )
        return ExitStatus.INPUT_ERROR
    except MemoryError:
        terminal.print_message("Error: there is not enough memory. Try fewer rows or simulations.")
        return ExitStatus.INPUT_ERROR
    except KeyboardInterrupt:
        terminal.print_message("Interrupted.")
        return ExitStatus.INTERRUPTED
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 30, 0) : error.end + 30]
        terminal.print_message(f"Error: the argument in '{text}' is not valid UTF-8. Rename it.")
        return ExitStatus.INPUT_ERROR
    except BrokenPipeError:
        return ExitStatus.BROKEN_PIPE
    except Exception as error:  # Python's default status, 1, means a failed check here
        if was_interrupted():
            raise KeyboardInterrupt from error
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            terminal.print_message("Error: the disk is full. Free some space.")
            return ExitStatus.INPUT_ERROR
        traceback.print_exc()
        return ExitStatus.INTERNAL_ERROR
