"""The command in a subprocess: streams, signals and imports."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pymc_models.cli.app import COMMANDS, app, load_command

HALLOWAY = Path(__file__).parents[2] / "docs" / "data" / "halloway.csv"
FIT_COMMAND = [sys.executable, "-m", "pymc_models", "fit"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")


def run_fit(*args, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*FIT_COMMAND, *args], timeout=60, **options)


def test_small_fit_imports_no_slow_module():
    process = run_fit(
        HALLOWAY, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    slow_modules = {
        "pymc",
        "arviz",
        "xarray",
        "pandas",
        "polars",
        "matplotlib",
        "scipy.stats",
        "rich",
    }
    assert "numpy" in imported
    assert not imported & slow_modules


@requires_posix
def test_broken_pipe_exits_141_without_output():
    reader, writer = os.pipe()
    os.close(reader)
    process = run_fit(HALLOWAY, stdout=writer)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_prints_one_error_line():
    with Path("/dev/full").open("wb") as full:
        process = run_fit(HALLOWAY, stdout=full, text=True)
    assert process.returncode == 2
    assert process.stderr == "Error: Cannot write the output: No space left on device.\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_unwritable_standard_error_preserves_exit_status():
    with Path("/dev/full").open("wb") as full:
        assert run_fit("absent.csv", stderr=full).returncode == 2


@requires_posix
def test_sigint_exits_130_with_one_line():
    with subprocess.Popen(
        [*FIT_COMMAND, "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"\n" * 2**20)  # exceeds the pipe buffer, so the command is reading
        process.send_signal(signal.SIGINT)
        _, message = process.communicate(timeout=60)
    assert (process.returncode, message) == (130, b"Interrupted.\n")


def test_json_is_utf8_in_any_locale():
    table = "group,successes,trials\n東京,1,10\nZürich,2,10\n".encode()
    process = run_fit("-", "--json", input=table, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert [row["group"] for row in json.loads(process.stdout)["groups"]] == ["東京", "Zürich"]


def test_out_does_not_overwrite_standard_input(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(HALLOWAY.read_bytes())
    with path.open("rb") as stream:
        assert run_fit("-", "--out", path, stdin=stream).returncode == 2
    assert path.read_bytes() == HALLOWAY.read_bytes()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_includes_example(cli, name):
    subcommands = [[sub] for sub in app[name] if not sub.startswith("-")]
    for tokens in ([name, *sub] for sub in subcommands or [[]]):
        _usage, description = cli(*tokens, "--help").stdout.split("\n", 1)
        assert " ".join(["pymc-models", *tokens]) in " ".join(description.split())


def test_completion_script_includes_options():
    for name in COMMANDS:
        load_command(name)
    script = app.generate_completion(shell="bash")
    assert all(word in script for word in [*COMMANDS, "--plausible", "--json"])


@requires_posix
def test_closed_standard_output_prints_error_and_writes_file(tmp_path):
    process = run_fit(HALLOWAY, "--out", tmp_path / "a.json", preexec_fn=lambda: os.close(1))
    assert process.returncode == 2
    assert process.stderr == b"Error: Cannot write the output: Bad file descriptor.\n"
    assert (tmp_path / "a.json").exists()


@requires_posix
def test_closed_standard_input_and_error_preserve_exit_status():
    process = run_fit("-", preexec_fn=lambda: (os.close(0), os.close(2)))
    assert (process.returncode, process.stdout) == (2, b"")


INTERRUPT_IMPORT_SCRIPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module_name = sys.argv.pop(1)

class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == module_name:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as an extension module reports it") from None

sys.meta_path.insert(0, InterruptingFinder())
import pymc_models.__main__
"""


@pytest.mark.parametrize("module_name", ["cyclopts", "numpy"])
def test_sigint_during_import_exits_130_with_one_line(module_name):
    argv = [sys.executable, "-c", INTERRUPT_IMPORT_SCRIPT, module_name, "fit", HALLOWAY]
    process = subprocess.run(argv, capture_output=True, timeout=60)
    assert (process.returncode, process.stderr) == (130, b"Interrupted.\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_file_name_that_is_not_utf8_is_escaped(cli, tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.csv")).write_bytes(HALLOWAY.read_bytes())
    run = cli("fit", path, "--json", "--out", tmp_path / "a.md", "--out", tmp_path / "a.xlsx")
    assert (run.status, run.stderr) == (0, "")
    assert "xe9.csv" in (tmp_path / "a.md").read_text("utf-8")
    assert cli("fit", path.with_suffix(".absent")).status == 2
    assert cli("decide", os.fsdecode(b"\xe9=1/10"), "B=2/10", "--json").status == 2
