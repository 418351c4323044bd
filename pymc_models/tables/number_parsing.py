"""Parsing of numbers and booleans from text, and inference of a file's decimal mark."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from checks.arrays import Floats

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "yes", "t", "y", "wahr", "ja", "vrai", "oui"), 1.0),
    **dict.fromkeys(("false", "no", "f", "n", "falsch", "nein", "faux", "non"), 0.0),
}
# A dash or an empty cell is not among these, since some publishers write zero that way.
SUPPRESSED = re.compile(
    r"[*†‡^~]+|#|\.{1,3}|…|:|lne|n\.?[/ ]?a\.?|n/?r|d?s|c|x|np|\[[a-z]\]|\([a-z]\)|supp\.?"
    r"|(data )?(suppressed|withheld|redacted|confidential|unavailable|insufficient data)\b.*"
    r"|masked|missing|unreliable"
    r"|not (available|applicable|reported|published|shown)|no data|.*too (few|small)\b.*",
    re.IGNORECASE,
)
CENSORED = re.compile(
    r"[(\[]?((n ?)?(?P<relation>[<>]=?|[≤≥]|[lg][et]|(fewer|less|more) than|under|over)"
    r" ?(?P<limit>[\d.,]+)|(?P<lower>\d+) ?%? ?(-|\u2013|to) ?(?P<upper>\d+)"
    r"|(?P<most>\d+) ?%? or (fewer|less)|(?P<least>\d+) ?%?(\+| or more)) ?%?[)\]]?\**",
    re.IGNORECASE,
)
UNCALCULATED = "a formula with no result"
"""The text that replaces a workbook's formula if it was never calculated."""

_PERCENT_NAME = re.compile(r"%|\b(percent(age)?|per cent|pct|proportion|fraction|share|ctr|cvr)\b")
_RATE_NAME = re.compile(r"\b(rate|ratio)\b( (per|of)\b| ?\(|[\W\d]*$)|\bper (1[0,]+|thousand)")
_COUNT_NAME = re.compile(r"#|\b(count|number|num|n|numerator|denominator)\b")
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    decimal_mark: re.compile(
        rf"(?P<integer>\d*|[1-9]\d{{0,2}}(?P<grouping>[ '{other_mark}])"
        r"(?:\d{2,3}(?P=grouping))*\d{3})"
        rf"(?:[{decimal_mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal_mark, other_mark in _OTHER_MARK.items()
}
_STRICT_MARGIN = 1e-6  # turns a strict inequality into an inclusive bound
_CURRENCY_SYMBOLS = "$£€¥₹ "
_ASCII_PUNCTUATION = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """Parse `text` such as 1,234.5, $12, -3e2 or (40), or return NaN if it is not a number."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_ASCII_PUNCTUATION)
    elif text.isdigit():
        return float(text)
    body = text.strip(_CURRENCY_SYMBOLS)
    sign = "-" if body.startswith(("-", "(")) else ""
    is_parenthesized = body.startswith("(") and body.endswith(")")
    body = body[1:-1] if is_parenthesized else body[body.startswith(("-", "+")) :]
    match = _NUMBER_PATTERNS[decimal_mark].fullmatch(body.strip(_CURRENCY_SYMBOLS))
    if not match or not (match["integer"] or match["fraction"]):
        return math.nan
    integer = match["integer"].replace(match["grouping"] or " ", "")
    return float(f"{sign}{integer}.{match['fraction'] or 0}{match['exponent'] or ''}")


def parse_range(text: str, decimal_mark: str = ".") -> tuple[float, float]:
    """The inclusive bounds of a censored cell such as <5 or 10-14, or NaN for any other text."""
    if not (match := CENSORED.fullmatch(text)):
        return math.nan, math.nan
    if not match["relation"]:
        lower, upper = match["lower"] or match["least"], match["upper"] or match["most"]
        return float(lower or "-inf"), float(upper or "inf")
    relation, limit = match["relation"].lower(), parse_number(match["limit"], decimal_mark)
    if math.isnan(limit):
        return limit, limit
    margin = 0 if relation.endswith(("=", "≤", "≥", "e")) else _STRICT_MARGIN
    is_upper_limit = relation.startswith(("<", "≤", "l", "fewer", "under"))
    return (-math.inf, limit - margin) if is_upper_limit else (limit + margin, math.inf)


def is_data_value(text: str) -> bool:
    """Whether `text` is a number, a boolean or a missing-value marker, and so no column name."""
    word = text.lower()
    if word in ("", "n", "t", "f", "y"):  # equally likely to be column names
        return False
    return word in BOOLEAN_WORDS or word in MISSING or bool(_list_valid_marks(text))


def is_rate_name(name: str, values: Floats) -> bool:
    """Whether the column `name` says that its `values` are rates, and they could be."""
    words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if _RATE_NAME.search(words):
        return "per " in words or not _COUNT_NAME.search(words)
    return bool(
        _PERCENT_NAME.search(words) and not _COUNT_NAME.search(words) and values.max() <= 100
    )


def compute_resolution(values: Floats) -> float:
    """The unit of the last decimal place that the finite `values` use."""
    values = values[np.isfinite(values)]
    decimals = (d for d in range(9) if np.allclose(values.round(d), values, rtol=0, atol=1e-10))
    return 10.0 ** -next(decimals, 9)


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cell determines it (0,5 does, 1,234 does not) and all agree."""
    marks = {_list_valid_marks(cell) for cell in cells if "." in cell or "," in cell} & {".", ","}
    return marks.pop() if len(marks) == 1 else None


def _list_valid_marks(text: str) -> str:
    """The decimal marks under which `text` parses as a number."""
    return "".join(mark for mark in ".," if not math.isnan(parse_number(text, mark)))


class NumberFormat(NamedTuple):
    """File-level evidence on the decimal mark. A field is None if the file gives none."""

    decimal_mark: str | None = None
    delimiter: str | None = None

    @property
    def has_decimal_point(self) -> bool:
        """Whether 1.234 unambiguously has three decimals."""
        return self.decimal_mark == "." or (self.decimal_mark is None and self.delimiter != ";")

    def parse_column(
        self, cells: Sequence[str], *, is_count: bool
    ) -> tuple[list[float], list[bool]]:
        """Return each cell's number (NaN if it has none), and whether that number is ambiguous."""
        with_point = [parse_number(cell) for cell in cells]
        unambiguous = [False] * len(cells)
        if not any("." in cell or "," in cell for cell in cells):
            return with_point, unambiguous
        with_comma = [parse_number(cell, ",") for cell in cells]
        differs = [abs(a - b) > 0 for a, b in zip(with_point, with_comma, strict=True)]
        point_failures, comma_failures = (sum(map(math.isnan, n)) for n in (with_point, with_comma))
        if comma_failures < point_failures and self.delimiter is None:
            # A workbook's numeric cells arrive with points, possibly among text cells with commas.
            return with_comma, [d and "," not in c for c, d in zip(cells, differs, strict=True)]
        if point_failures != comma_failures or not any(differs):
            return (with_comma if comma_failures < point_failures else with_point), unambiguous
        # Only cells such as 1.234 and 1,234 remain: three decimals, or a thousands separator.
        ambiguous = [cell for cell, differ in zip(cells, differs, strict=True) if differ]
        marks = {mark for mark in ".," if any(mark in cell for cell in ambiguous)}
        is_padded = len(ambiguous) == len(cells) > 1 and all(c.endswith("000") for c in ambiguous)
        match self._resolve_mark(marks.pop(), is_count, is_padded) if len(marks) == 1 else None:
            case None:
                return with_point, differs
            case decimal_mark:
                return (with_point if decimal_mark == "." else with_comma), unambiguous

    def _resolve_mark(self, mark: str, is_count: bool, is_padded: bool) -> str | None:
        """The decimal mark of a column in which `mark` always precedes three digits, if known."""
        decimal_mark = self.decimal_mark or ("." if self.delimiter == "," else None)
        if decimal_mark == _OTHER_MARK[mark]:
            return decimal_mark
        if not is_count:
            return decimal_mark or ("." if mark == "." and self.has_decimal_point else None)
        # A count has no decimals, unless a spreadsheet padded every count with zeros.
        is_grouping = not decimal_mark and not is_padded and (mark == "," or self.delimiter == ";")
        return _OTHER_MARK[mark] if is_grouping else None
