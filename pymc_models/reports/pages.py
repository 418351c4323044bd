"""Report writers: one self-contained HTML page, or Markdown."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
import numpy as np

from checks.display.formatting import escape_text
from checks.display.result import Column, Result
from checks.display.tables import measure_width
from pymc_models.reports.content import collect_provenance, find_numeric_columns
from pymc_models.reports.images import render_chart

MAX_ROW_COUNT = 10_000

_OUTCOME_LABELS = {"fail": "failed", "warn": "warned", "not run": "not run", "pass": "passed"}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "template"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["escape_text"] = escape_text


def write_html(result: Result, path: Path, command: Sequence[str]) -> None:
    """Write the text, the charts, a sortable table, the findings and the provenance."""
    header, rows, omitted_count = result.cells(MAX_ROW_COUNT)
    numeric, findings = find_numeric_columns(result), result.findings()
    orders = [
        _compute_sort_order(values[:MAX_ROW_COUNT]) if is_numeric else None
        for values, is_numeric in zip(result.columns().values(), numeric, strict=True)
    ]
    outcome_counts = Counter[str](finding.outcome for finding in findings)
    page = _TEMPLATES.get_template("report.html").render(
        title=result.title,
        paragraphs=list(map(escape_text, result.answer_paragraphs())),
        method=list(map(escape_text, result.method_paragraphs())),
        charts=[
            (chart, base64.b64encode(render_chart(chart)).decode()) for chart in result.charts()
        ],
        header=header,
        rows=rows,
        omitted_count=omitted_count,
        numeric=numeric,
        widths=[measure_width(column) for column in zip(*rows, strict=True)],
        orders=orders,
        findings=findings,
        outcomes=_OUTCOME_LABELS,
        outcome_counts=[
            (outcome, outcome_counts[outcome])
            for outcome in _OUTCOME_LABELS
            if outcome in outcome_counts
        ],
        provenance=collect_provenance(result, command),
    )
    path.write_text(page, encoding="utf-8")


def _compute_sort_order(values: Column) -> list[int]:
    """Row indices in ascending order of `values`, so that the page sorts by unrounded values."""
    try:
        return list(np.argsort(np.array(values, dtype=float), kind="stable").tolist())
    except (TypeError, ValueError):  # a column that mixes numbers with other types
        return sorted(range(len(values)), key=lambda row: str(values[row]))


def write_markdown(result: Result, path: Path, command: Sequence[str]) -> None:
    """Write the report without its charts."""
    header, rows, omitted_count = result.cells(MAX_ROW_COUNT)
    parts = [
        f"# {_escape_markdown(result.title)}",
        *map(_escape_markdown, result.answer_paragraphs()),
    ]
    if rows:
        parts.append(_format_table(header, find_numeric_columns(result), rows))
    if omitted_count:
        parts.append(f"And {omitted_count:,} more rows, which a .csv file would hold.")
    if method := result.method_paragraphs():
        parts += ["## Method", *map(_escape_markdown, method)]
    if findings := result.findings():
        checks = [(check, _OUTCOME_LABELS[outcome], detail) for check, outcome, detail in findings]
        parts += ["## Checks", _format_table(["check", "outcome", "detail"], [False] * 3, checks)]
    entries = [
        f"- {name}: {_escape_markdown(value)}"
        for name, value in collect_provenance(result, command).items()
    ]
    parts += ["## To reproduce", "\n".join(entries)]
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _format_table(
    header: Sequence[str], numeric: Sequence[bool], rows: Iterable[Sequence[str]]
) -> str:
    alignments = ["---:" if is_numeric else "---" for is_numeric in numeric]
    lines = [
        map(_escape_markdown, header),
        alignments,
        *(map(_escape_markdown, row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape_markdown(text: str) -> str:
    """Escape every character that could start markup, a link, mathematics or a table cell."""
    text = escape_text(text).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|$~]|(?<!\w)_|_(?!\w)|^[#>]|^[-+](?= )", r"\\\g<0>", text)
