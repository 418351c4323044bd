"""MkDocs hooks that generate the home page, the navigation and the reference pages."""

import ast
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from pymc_models.cli.app import COMMANDS, app, load_command

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"
SECTIONS = {
    "how-to": "How to",
    "methods": "Methods",
    "formats": "Files",
    "benchmarks": "Benchmarks",
}


def on_config(config: MkDocsConfig) -> None:
    index = README.read_text(encoding="utf-8").partition("## Manual")[2]

    def list_pages(pattern: str) -> list[str]:
        """The pages that match `pattern`, in the order of the README's index."""
        paths = sorted(page.relative_to(DOCS).as_posix() for page in DOCS.glob(pattern))
        return sorted(paths, key=lambda page: len(index.partition(page)[0]))

    first = list_pages("tutorial.md")
    config.nav = [
        {"Home": "index.md"},
        *first,
        *({title: list_pages(f"{directory}/*.md")} for directory, title in SECTIONS.items()),
        {"Reference": ["reference/commands.md", "reference/python.md"]},
        *(page for page in list_pages("*.md") if page not in first),
    ]


def on_files(files: Files, config: MkDocsConfig) -> None:
    generated = {
        "index.md": README.read_text(encoding="utf-8").replace("](docs/", "]("),
        "reference/commands.md": render_command_reference(),
        "reference/python.md": render_python_reference(),
    }
    for path, content in generated.items():
        files.append(File.generated(config, path, content=content))


def render_command_reference() -> str:
    for name in COMMANDS:
        load_command(name)
    page = app.generate_docs().lstrip()
    page = re.sub(r"## Table of Contents\n\n(.+\n)+", "", page)  # the theme has its own
    return re.sub(r"\A# .*", "# Commands", page)


def render_python_reference() -> str:
    parts = ["# Python"]
    for package in ("pymc_models", "checks"):
        parts.append(f"## `{package}`")
        stub = ast.parse((DOCS.parent / package / "__init__.pyi").read_text(encoding="utf-8"))
        names = sorted(
            # Functions first, then classes, then whole modules.
            (not node.module, alias.name[0].isupper(), alias.name, node.module)
            for node in stub.body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        )
        parts += [
            f"::: {'.'.join(filter(None, [package, module, name]))}" for *_, name, module in names
        ]
    parts += ["## What every result offers", "::: checks.display.result.Result"]
    return "\n\n".join(parts)
