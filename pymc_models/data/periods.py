"""A column of period labels, parsed and sorted by time.

Every label of a column must parse in one format. If several formats fit and disagree on the order,
the column is rejected.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Literal

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.tables.cells import Factor
from pymc_models.tables.table import Table

MAX_PERIOD_COUNT = 500
_MAX_REGULAR_SPARSITY = 1.5  # month lengths vary, and a period may be absent
_PERIODS_PER_YEAR = {"h": 2, "q": 4, "w": 53}
_EPOCH = datetime(2000, 1, 1)

_FISCAL_YEAR = re.compile(
    r"(?:[FS]Y ?)?(\d{4}|(?<=[Y ])\d\d)[-/\u2013](\d\d)?(\d\d)", re.IGNORECASE
)
_YEAR_AND_PART = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-/ ]?(?P<unit>[QWH])[a-z]*[- ]?(?P<number>\d+)",
        r"(?P<unit>[QWH])[a-z]*[- ]?(?P<number>\d+)[-/, ]+(?:FY)?(?P<year>\d{4}|\d\d)",
        r"(?P<year>\d{4})[-/]\d\d (?P<unit>[QH])(?P<number>\d)",  # of a fiscal year
        r"(?P<unit>[QH])(?P<number>\d) (?P<year>\d{4})[-/]\d\d",
    )
]
# A hyphen after a word is a separator (Week-1), except in t-1 or beside labels without one.
_NUMBERED = [
    re.compile(r"(?![tT]-)([^\d.-]*[^\d. -](?:-| - ))(\d+(?:\.\d+)?)"),
    re.compile(r"([^\d.-]*)(-?\d+(?:\.\d+)?)"),
]

type _TimeParser = Callable[[str], float]
"""Maps a label to a time in the parser's own unit. Raises ValueError or returns NaN otherwise."""


def read_periods(table: Table, column: str) -> tuple[Factor, dict[str, float]]:
    """The periods from first to last, and the time of each label in any one unit."""
    labels, index = table.read_factor(column)
    if len(labels) > MAX_PERIOD_COUNT:
        raise InputError(
            f"Column {column!r} has {len(labels):,} periods, past the limit of {MAX_PERIOD_COUNT}. "
            "Use longer ones, such as months."
        )
    times, first, sorted_index = np.unique(
        _parse_times(table, column), return_index=True, return_inverse=True
    )
    reason = "every row is in this period, so nothing can drift. Leave the period out"
    table.reject_rows(np.full(len(table), len(times) < 2), column, reason)
    periods = Factor([labels[i] for i in first], sorted_index[index])
    return periods, dict(zip(periods.labels, times.tolist(), strict=True))


def _parse_times(table: Table, column: str) -> Floats:
    """The time of each distinct label of `column`."""
    labels, index = table.read_labels(column)
    best_partial = np.full(len(labels), np.nan)
    for parsers in _list_parser_groups(labels):
        readings = {name: _parse_all(parse, labels) for name, parse in parsers.items()}
        if complete := {name: t for name, t in readings.items() if np.isfinite(t).all()}:
            return _choose_reading(complete, table, column)
        best_partial = max([best_partial, *readings.values()], key=lambda t: np.isfinite(t).sum())
    reason = (
        "write every period alike, as a number or like 2024-03, 2024-03-31, Mar 2024 or 2024-Q1"
    )
    table.reject_rows(~np.isfinite(best_partial)[index], column, reason)
    return best_partial


def _choose_reading(readings: dict[str, Floats], table: Table, column: str) -> Floats:
    """The evenly spaced one of several `readings`, unless that would be a guess at the order."""
    regular = {n: t for n, t in readings.items() if _compute_sparsity(t) <= _MAX_REGULAR_SPARSITY}
    candidates = regular or readings
    if {"day first", "month first"} <= readings.keys():  # both are too common to rule out
        candidates = candidates | {name: readings[name] for name in ("day first", "month first")}
    name = min(candidates, key=lambda name: _compute_sparsity(candidates[name]))
    times = candidates[name]
    for other_name, other in candidates.items():
        differs = (
            np.argsort(times).argsort() != np.argsort(other).argsort()
            if regular
            else times != other
        )
        reason = (
            f"the periods can be read {name} or {other_name}, which differ in order or spacing. "
            "Write them like 2024-03-31 or 2024-03"
        )
        table.reject_rows(differs[table.read_labels(column).index], column, reason)
    return times


def _compute_sparsity(times: Floats) -> float:
    """The mean gap between consecutive `times` over the smallest: 1 if they are evenly spaced."""
    gaps = np.diff(np.unique(times))
    return float(gaps.mean() / gaps.min()) if gaps.size else 1.0


def _list_parser_groups(labels: Sequence[str]) -> list[Mapping[str, _TimeParser]]:
    """Named parsers. A group's parsers compete, and the first group that fits is used."""
    return [
        {
            "as months": partial(_parse_month, formats=("%Y %m", "%m %Y", "%b %Y", "%Y %b")),
            "as fiscal years": _parse_fiscal_year,
        },
        {"as ISO dates": _parse_iso_date},
        *({"as parts of years": partial(_parse_year_part, pattern=p)} for p in _YEAR_AND_PART),
        {"as month names": _unwrap_year(partial(_parse_month, formats=("%b",)), labels, 12, 1)},
        {
            "as month and year": partial(_parse_month, formats=("%b %y", "%y %b")),
            "as month and day": _unwrap_year(_parse_day_of_year, labels, 366, 92),
        },
        *({"as numbers": partial(_parse_numbered, pattern=p, first=labels[0])} for p in _NUMBERED),
        {
            "day first": partial(_parse_date, first_field="day"),
            "month first": partial(_parse_date, first_field="month"),
            "year first": partial(_parse_date, first_field="year"),
        },
    ]


def _parse_all(parse: _TimeParser, labels: Sequence[str]) -> Floats:
    def try_parse(label: str) -> float:
        try:
            return parse(label)
        except (ValueError, OverflowError):
            return np.nan

    return np.array([try_parse(label) for label in labels])


def _parse_formats(label: str, formats: Sequence[str], year: str = "") -> datetime:
    """Parse `label` with any separators, and with month names in full or abbreviated."""
    text = re.sub(r"^((?:19|20)\d\d)M?(\d\d)$", r"\1 \2", label)  # 202403 and 2024M03
    text = " ".join(re.findall(r"[^\W\d]+|\d+", text.lower())).replace("sept ", "sep ")
    for pattern in [*formats, *(pattern.replace("%b", "%B") for pattern in formats)]:
        try:
            return datetime.strptime(f"{text} {year}".strip(), pattern + " %Y" * bool(year))
        except ValueError:
            continue
    raise ValueError(label)


def _parse_month(label: str, formats: Sequence[str]) -> float:
    if re.fullmatch(r"-.*|\d+\.\d", label):  # a negative number or a decimal year
        return np.nan
    date = _parse_formats(label, formats)
    return 12 * date.year + date.month


def _parse_day_of_year(label: str) -> float:
    return (_parse_formats(label, ("%b %d", "%d %b"), year="2000") - _EPOCH).days


def _unwrap_year(
    parse: _TimeParser, labels: Sequence[str], year_length: int, max_step: int
) -> _TimeParser:
    """With no year, labels that advance in file order, as Nov, Dec, Jan do, cross into the next."""
    times = _parse_all(parse, labels)
    steps = np.diff(times) % year_length
    if (steps <= max_step).all() and steps.sum() < year_length:
        return lambda label: (parse(label) - times[0]) % year_length
    return parse


def _parse_fiscal_year(label: str) -> float:
    match = _FISCAL_YEAR.fullmatch(label)
    return int(match[1]) if match and (int(match[1]) + 1) % 100 == int(match[3]) else np.nan


def _parse_iso_date(label: str) -> float:
    start = re.sub(r"/\d{4}-\d\d-\d\d$", "", label)  # pandas writes a week as an interval
    return (datetime.fromisoformat(start).replace(tzinfo=None) - _EPOCH).total_seconds()


def _parse_date(label: str, first_field: Literal["day", "month", "year"]) -> float:
    """Parse a complete date whose first number is its `first_field`."""
    from dateutil.parser import parse

    date: datetime
    date, other = (
        parse(
            label,
            default=default,
            ignoretz=True,
            dayfirst=first_field == "day",
            yearfirst=first_field == "year",
        )
        for default in (_EPOCH, datetime(2004, 3, 2))
    )
    # dateutil fills absent fields from `default`, and swaps fields that are out of range.
    first_number = re.search(r"\d+", label)
    value = getattr(date, first_field)
    if date != other or not first_number or int(first_number[0]) not in (value, value % 100):
        return np.nan
    return (date - _EPOCH).total_seconds()


def _parse_year_part(label: str, pattern: re.Pattern[str]) -> float:
    if not (match := pattern.fullmatch(label)):
        return np.nan
    return int(match["year"]) * _PERIODS_PER_YEAR[match["unit"].lower()] + int(match["number"])


def _parse_numbered(label: str, pattern: re.Pattern[str], first: str) -> float:
    """Parse a number after the same prefix as the `first` label has."""
    match, first_match = pattern.fullmatch(label), pattern.fullmatch(first)
    return float(match[2]) if match and first_match and match[1] == first_match[1] else np.nan
