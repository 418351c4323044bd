"""`--write` regenerates one area's sections, and leaves the others as they are."""

from types import SimpleNamespace

import pytest

from tests.benchmarks.__main__ import (
    AREA_MARKER,
    AREAS,
    PAGE_DIRECTORY,
    render_sections,
    replace_section,
    select_generators,
)
from tests.benchmarks.harness import Figures, Row, Timing

DOCSTRING = "New, fast.\n\nTiming method.\n\nAccuracy\n--------\nCoverage method.\n"
MISSED_ROW = Row("job", Timing(1.0), "peer", Timing(1.5))
COVERAGE = Figures("Coverage", ["Level"], [["89%"]])


def test_render_sections_splits_method_and_tables_by_page():
    draws = Figures("Draws", ["Count"], [[1]], page="speed")
    sections = render_sections("new", DOCSTRING, [MISSED_ROW], [COVERAGE, draws])
    for text in "Timing method.", "**missed**", "### Draws":
        assert text in sections["speed"]
        assert text not in sections["accuracy"]
    for text in "Coverage method.", "### Coverage":
        assert text in sections["accuracy"]
        assert text not in sections["speed"]


def test_render_sections_omits_speed_without_timed_jobs():
    sections = render_sections("new", "New.\n\nMethod.", [], [COVERAGE])
    assert sections["speed"] == ""
    assert "Method." in sections["accuracy"]


def test_render_sections_checks_time_limit_and_omits_empty_columns():
    rows = [Row("job", Timing(seconds), max_seconds=3) for seconds in (2.0, 4.0)]
    section = render_sections("new", DOCSTRING, rows, [])["speed"]
    assert "| job | 2.0 s | 3 s: met |\n| job | 4.0 s | 3 s: **missed** |" in section


def test_select_generators_runs_only_what_the_page_needs():
    both, single = SimpleNamespace(run=1, run_accuracy=2), SimpleNamespace(run=1)
    pages = "speed", "accuracy", None
    assert [select_generators(both, page) for page in pages] == [[1], [2], [1, 2]]
    assert [select_generators(single, page) for page in pages] == [[1]] * 3


def test_replace_section_preserves_other_areas():
    old, new = (
        render_sections("area", text, [MISSED_ROW], [])["speed"] for text in ("Old.", DOCSTRING)
    )
    page = replace_section("# Speed", "first", old)
    extended = replace_section(page, "second", new)
    assert "[Old](#old); [New, fast](#new-fast)" in extended
    assert replace_section(extended, "second", "") == page
    assert AREA_MARKER.findall(replace_section(extended, "first", new)) == ["first", "second"]


@pytest.mark.parametrize("name", ["speed", "accuracy"])
def test_every_section_belongs_to_an_area(name):
    page = (PAGE_DIRECTORY / f"{name}.md").read_text("utf-8")
    areas = AREA_MARKER.findall(page)
    assert set(areas) <= set(AREAS)
    assert len(areas) == page.count("\n## ")
