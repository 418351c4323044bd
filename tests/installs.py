"""Install the last commit as users do, and run it: `python -m tests.installs [CASE...]`.

This takes some minutes and needs uv and a package index, so pytest leaves it out.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CASES = {
    f"{method}-{python}": (method, python)
    for method in ("wheel", "git")
    for python in ("3.12", "3.13")
} | {"lowest-3.12": ("lowest", "3.12")}
UV = os.environ.get("UV", "uv")  # `uv run` sets it; a version manager may hide uv outside the clone
TEST_TOOLS = ("pytest", "hypothesis", "mpmath", "openpyxl")


def run_process(*argv, cwd, status=0):
    process = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    if process.returncode != status:
        sys.exit(
            f"{argv} gave status {process.returncode}:\n{process.stdout[-9000:]}{process.stderr}"
        )
    return process.stdout + process.stderr


def check_installation(method, python, directory):
    source, bin_directory = (
        directory / "source",
        directory / "venv" / ("Scripts" if os.name == "nt" else "bin"),
    )
    run_process("git", "clone", ROOT, source, cwd=directory)
    run_process(UV, "venv", "--python", python, "venv", cwd=directory)
    install = (UV, "pip", "install", "--python", "venv")
    if method == "lowest":
        lowest_options = (
            "--resolution",
            "lowest-direct",
            "--all-extras",
            "-r",
            source / "pyproject.toml",
        )
        run_process(*install, *lowest_options, cwd=directory)
        run_process(*install, source, *TEST_TOOLS, cwd=directory)
        run_process(bin_directory / "pytest", "-q", "--tb=line", cwd=source)
        return
    if method == "wheel":
        run_process(UV, "build", "--out-dir", "dist", source, cwd=directory)
        run_process(*install, *directory.glob("dist/*.whl"), cwd=directory)
    else:
        run_process(*install, f"git+{source.as_uri()}", cwd=directory)
    run_smoke_test(
        bin_directory / "pymc-models", source / "docs" / "data" / "halloway.csv", directory
    )
    assert {"checks", "pymc_models"} <= {p.parent.name for p in directory.glob("venv/**/py.typed")}


def run_smoke_test(program, table, directory):
    assert "Northgate" in run_process(program, "demo", cwd=directory)
    output_options = [
        f"--out=fit.{suffix}" for suffix in ("html", "md", "csv", "xlsx", "nc", "png")
    ]
    fit = json.loads(run_process(program, "fit", table, "--json", *output_options, cwd=directory))
    assert abs(fit["groups"][0]["mean"] - 0.120418) < 1e-5
    assert "Northgate" in run_process(program, "fit", "fit.xlsx", "--sheet", "Table", cwd=directory)
    (directory / "visitors.csv").write_text(
        "arm,bought,age\n" + "A,0,30\nA,1,40\nB,0,50\nB,1,60\n" * 99
    )
    forest = "segments visitors.csv --arm arm --control A --outcome bought --covariates age"
    assert "[forest]" in run_process(program, *forest.split(), cwd=directory, status=2)


if __name__ == "__main__":
    if set(sys.argv[1:]) - set(CASES):
        sys.exit(f"The cases are {', '.join(CASES)}.")
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            check_installation(*CASES[name], Path(temporary_directory))
        print(name, "works", flush=True)
