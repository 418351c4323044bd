"""The cells of a result's table as text, with enough digits to tell them apart."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from checks.display.formatting import count_digits, escape_text, format_number, round_lower_bound

MAX_LABEL_WIDTH = 32


class ColumnFormat(NamedTuple):
    heading: str
    is_percent: bool = False


def format_column(
    name: str, columns: Mapping[str, Sequence[Any]], column_format: ColumnFormat | None
) -> list[str]:
    """Numbers get the digits to resolve the column's range, and their own row's interval."""
    values, is_percent = columns[name], bool(column_format and column_format.is_percent)
    numbers = [value for value in values if _is_number(value)]
    digits = [count_digits(min(numbers), max(numbers)) if numbers else 3] * len(values)
    if bounds := _find_bounds(name, columns):
        digits = [
            count_digits(lower, upper) if _is_number(lower) and _is_number(upper) else count
            for count, lower, upper in zip(digits, *bounds, strict=True)
        ]
        if name.endswith("lower"):
            values = [
                round_lower_bound(*pair) if all(map(_is_number, pair)) else pair[0]
                for pair in zip(*bounds, strict=True)
            ]
    return [_format_cell(name, *cell, is_percent) for cell in zip(values, digits, strict=True)]


def measure_width(cells: Sequence[str]) -> int:
    """The width of a column of text, which one long cell does not set."""
    lengths = sorted(map(len, cells))
    usual = max(lengths[(len(lengths) - 1) * 9 // 10], MAX_LABEL_WIDTH)
    return max(length for length in lengths if length <= usual)


def align_rows(rows: Sequence[Sequence[str]]) -> list[str]:
    """Plain-text lines. A label that is too long for its column takes a line of its own."""
    labels, *others = zip(*rows, strict=True)
    label_width, widths = measure_width(labels), [max(map(len, column)) for column in others]
    lines = []
    for label, *rest in rows:
        if is_long := len(label) > label_width:
            lines.append(label)
        first = ("" if is_long else label).ljust(label_width)
        lines.append("  ".join([first, *map(str.rjust, rest, widths)]).rstrip())
    return lines


def _is_number(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _find_bounds(
    name: str, columns: Mapping[str, Sequence[Any]]
) -> tuple[Sequence[Any], Sequence[Any]] | None:
    """The interval that the column is a bound or the estimate of."""
    stem = name.removesuffix("lower").removesuffix("upper").removesuffix("mean").removesuffix("_")
    if name in ("median", "estimate", "average", "effect", "observed", "predicted"):
        stem = ""
    lower, upper = (f"{stem}_{end}".removeprefix("_") for end in ("lower", "upper"))
    return (columns[lower], columns[upper]) if lower in columns and upper in columns else None


def _format_cell(column: str, value: object, digits: int, is_percent: bool) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return escape_text(value)
    if column.startswith("p_"):  # a probability never reads 0 or 1
        return (
            format_number(value)
            if 0.001 <= value <= 0.999
            else "<0.001"
            if value < 0.5
            else ">0.999"
        )
    return f"{format_number(100 * value, digits)}%" if is_percent else format_number(value, digits)
