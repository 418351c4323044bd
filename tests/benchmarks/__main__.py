"""Run the benchmarks: `python -m tests.benchmarks [AREA...] [--page PAGE] [--write]`."""

import contextlib
import importlib
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import cyclopts

from checks.display.formatting import format_number
from tests.benchmarks.harness import Figures, Row

BENCHMARK_DIRECTORY = Path(__file__).parent
PAGE_DIRECTORY = BENCHMARK_DIRECTORY.parents[1] / "docs" / "benchmarks"
AREAS = sorted(
    path.stem
    for path in BENCHMARK_DIRECTORY.glob("[!_]*.py")
    if re.search(r"^def run(_accuracy)?\(\)", path.read_text(), re.M)
)
HEADER = ["Job", "Time", "Peer", "Ratio", "Target"]
MISSED = re.compile(r"\*\*missed\*\*|\| fail \|")  # a target, or an SBC verdict
AREA_MARKER = re.compile(r"^<!-- area: (\w+) -->$", re.M)
ACCURACY_HEADING = "Accuracy\n--------"
MIN_REPORTED_MIB = 100


def main(*areas: str, page: Literal["speed", "accuracy"] | None = None, write: bool = False) -> int:
    """Run the benchmarks of the given areas, or of all. The status is 1 if one fails or misses.

    Parameters
    ----------
    page
        Measure only what this page shows. The default areas are then those that it has.
    write
        Regenerate the areas' sections of the pages in docs/benchmarks.
    """
    if unknown := set(areas) - set(AREAS):
        raise SystemExit(f"There is no area {unknown.pop()!r}. Choose from {', '.join(AREAS)}.")
    if len(areas) == 1:
        return int(not run_area(areas[0], page, write))
    if page and not areas:
        areas = AREA_MARKER.findall((PAGE_DIRECTORY / f"{page}.md").read_text("utf-8"))
    # A process for each area isolates its caches, its memory and any exception.
    options = ["--page", page] * bool(page) + ["--write"] * write
    command = [sys.executable, "-m", "tests.benchmarks", *options]
    return max(subprocess.call([*command, area]) for area in areas or AREAS)


def run_area(area, page, write):
    """Print the area's measurements as they arrive, and return whether all met their targets."""
    module = importlib.import_module(f"tests.benchmarks.{area}")
    print(f"\n{area}", render_table(HEADER, []), sep="\n\n")
    rows, figures, start = [], [], time.perf_counter()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for item in (item for run in select_generators(module, page) for item in run()):
            is_row = isinstance(item, Row)
            (rows if is_row else figures).append(item)
            print(render_row(format_cells(item)) if is_row else render_figures(item), flush=True)
    sections = render_sections(area, module.__doc__, rows, figures)
    names = [page] if page else list(sections)
    for name in names if write else ():
        path = PAGE_DIRECTORY / f"{name}.md"
        path.write_text(replace_section(path.read_text("utf-8"), area, sections[name]), "utf-8")
    print(f"\n{area} finished in {time.perf_counter() - start:.0f} s.", flush=True)
    return not any(MISSED.search(sections[name]) for name in names)


def select_generators(module, page):
    """Those of the module's `run` and `run_accuracy` that `page` needs, or both."""
    generators = [getattr(module, name, None) for name in ("run", "run_accuracy")]
    generators = list(filter(None, generators))
    return {"speed": generators[:1], "accuracy": generators[-1:], None: generators}[page]


def render_sections(area, docstring, rows, figures):
    """The area's section of each page, by page name; empty where it has no measurements."""
    title, _, method = docstring.strip().partition("\n")
    speed_method, heading, accuracy_method = method.partition(ACCURACY_HEADING)
    methods = {"speed": speed_method, "accuracy": accuracy_method if rows or heading else method}
    tables = {"speed": [], "accuracy": []}
    if rows:
        columns = zip(HEADER, *map(format_cells, rows), strict=True)
        header, *cells = zip(*(column for column in columns if any(column[1:])), strict=True)
        notes = "\n".join(f"- {row.job}: {row.note}" for row in rows if row.note)
        tables["speed"] += [render_table(header, cells), notes]
    for item in figures:
        tables[item.page].append(render_figures(item))
    provenance = f"*`{area}`, commit {get_commit()}.*"
    sections = dict.fromkeys(tables, "")
    for page in filter(tables.get, tables):
        parts = [f"## {title.rstrip('.')}", methods[page].strip(), *tables[page], provenance]
        sections[page] = "\n\n".join(filter(None, parts))
    return sections


def replace_section(page, area, section):
    """`page` with `section` in place of the area's, and its machine and missed targets updated."""
    introduction, *parts = AREA_MARKER.split(page)
    sections = dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True)) | {area: section}
    titles = [re.match("## (.*)", text)[1] for text in filter(MISSED.search, sections.values())]
    links = "; ".join(f"[{title}](#{slugify(title)})" for title in titles)
    summary = f"Sections with a missed target: {links or 'none'}."
    blocks = [f"<!-- area: {name} -->\n\n{text}" for name, text in sections.items() if text]
    introduction = introduction.partition("Sections with a missed target")[0].strip()
    return "\n\n".join([introduction, summary, f"Machine: {describe_machine()}.", *blocks]) + "\n"


def slugify(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def get_commit():
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, cwd=BENCHMARK_DIRECTORY, text=True).strip()


def format_cells(row):
    targets = [f"{row.target:g}x"] if row.theirs and row.target else []
    targets += [f"{row.max_seconds:g} s"] if row.max_seconds else []
    targets += [f"{row.most_mib:,.0f} MiB"] if row.most_mib else []
    verdict = f"{', '.join(targets)}: {'met' if row.met else '**missed**'}" if targets else ""
    ratio = f"{format_number(row.ratio, 2)}x" if row.theirs else ""
    peer = f"{row.peer}, {format_timing(row.theirs)}" if row.theirs else row.peer
    return [row.job, format_timing(row.ours, bool(row.most_mib)), peer, ratio, verdict]


def format_timing(timing, has_memory_target=False):
    seconds, mib = timing.seconds, timing.mib or 0
    value, unit = (seconds, "s") if seconds >= 0.1 else (1000 * seconds, "ms")
    memory = f", {mib:,.0f} MiB" if has_memory_target or mib >= MIN_REPORTED_MIB else ""
    return f"{format_number(value, 2)} {unit}{memory}"


def render_figures(figures: Figures):
    parts = [
        figures.title and f"### {figures.title}",
        figures.note,
        render_table(figures.header, figures.rows),
    ]
    return "\n\n".join(filter(None, parts))


def render_table(header, rows):
    return "\n".join(map(render_row, [header, ["---"] * len(header), *rows]))


def render_row(cells):
    return (
        "| "
        + " | ".join(format_number(c) if isinstance(c, float) else str(c) for c in cells)
        + " |"
    )


def describe_machine():
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pymc", "nutpie", "numpy"))
    return (
        f"{os.cpu_count()} cores of {processor} with {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, {libraries}"
    )


if __name__ == "__main__":
    cyclopts.run(main)
