"""Every example in the README and the manual runs, and prints what the page shows.

A page's blocks run in order, in a temporary copy of docs/data, where the README's paths work too:

- `pycon` blocks are doctests, and `python` blocks are executed;
- a block with `title="name"` is written to that file instead;
- in `console` blocks each `$ command` must succeed, unless `$ echo $?` follows to show its status.

Spacing is ignored and `...` stands for anything. A command shown with no output may print any.
A block with `<!-- slow -->` on the line above runs only under `-m slow`.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(
    r'(?P<slow><!-- slow -->\s*)?^(?P<indent> *)```(?P<kind>\w*)(?: title="(?P<file>.+?)")?\n'
    r"(?P<body>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


def find_examples(text):
    return [b for b in BLOCK.finditer(text) if b["file"] or b["kind"] in RUNNERS]


def run_page(blocks, cli):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        body = textwrap.dedent(block["body"])
        if block["file"]:
            Path(block["file"]).write_text(body, encoding="utf-8")
        else:
            RUNNERS[block["kind"]](body, namespace, cli)


def run_pycon(body, namespace, _):
    test = doctest.DocTestParser().get_doctest(body, namespace, "example", None, 0)
    report = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=DOCTEST_FLAGS).run(
        test, out=report.append, clear_globs=False
    )
    assert not outcome.failed, "".join(report)
    namespace.update(test.globs)


def run_console(body, _, cli):
    _, *steps = re.split(r"^\$ ", body.replace("\\\n", " "), flags=re.MULTILINE)
    steps = [step.partition("\n")[::2] for step in steps]
    assert steps, "a console block needs a line that starts with $"
    status = 0
    for (command, expected), (next_command, _) in zip(steps, [*steps[1:], ("", "")], strict=True):
        status, output = (
            (0, f"{status}\n") if command == "echo $?" else run_shell_command(command, cli)
        )
        assert status == 0 or next_command == "echo $?", f"$ {command}\n{output}\nstatus {status}"
        matches = doctest.OutputChecker().check_output(expected, output, DOCTEST_FLAGS)
        assert matches or not expected.strip(), (
            f"$ {command}\n{output}\nThe page shows:\n{expected}"
        )


def run_shell_command(command, cli):
    command = command.removeprefix("uv run ")
    program, *args = shlex.split(command, comments=True)
    if program == "pymc-models" and not {"|", "<", ">", "&&"} & set(args):
        run = cli(*args)
        return run.status, run.stderr + run.stdout
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(command, shell=True, env=env, capture_output=True, text=True)
    return process.returncode, process.stderr + process.stdout


RUNNERS = {
    "pycon": run_pycon,
    "python": lambda body, namespace, _: exec(body, namespace),
    "console": run_console,
}


def collect_cases():
    for page in PAGES:
        name, blocks = page.relative_to(ROOT).as_posix(), find_examples(page.read_text("utf-8"))
        if quick := [block for block in blocks if not block["slow"]]:
            yield pytest.param(quick, id=name)
        if quick != blocks:
            yield pytest.param(blocks, id=f"{name}-full", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def use_data_directory(tmp_path, monkeypatch):
    for directory in tmp_path, tmp_path / "docs" / "data":
        shutil.copytree(ROOT / "docs" / "data", directory, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("blocks", list(collect_cases()))
def test_page_examples_match_output(blocks, cli):
    run_page(blocks, cli)


@pytest.mark.parametrize(
    "page",
    [
        "```pycon\n>>> 1 + 1\n3\n```",
        "```console\n$ echo 2\n3\n```",
        "```console\n$ false\n```",
        "```console\n$ false\n$ echo $?\n0\n```",
    ],
)
def test_incorrect_example_fails(page, cli):
    with pytest.raises(AssertionError):
        run_page(find_examples(page), cli)
