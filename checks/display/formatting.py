"""Formatting of numbers, probabilities, lists and user-supplied labels."""

import math
import re
from collections.abc import Sequence

INTERVAL_NAMES = {"eti": "equal-tailed", "hdi": "highest-density"}

# Control codes move a terminal's cursor, and direction overrides reorder what follows them.
# Surrogates, from a file name that is not UTF-8, cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(label: object) -> str:
    """`label` on one line, with control characters replaced by their escape sequences."""
    return _UNPRINTABLE.sub(lambda code: ascii(code[0])[1:-1], str(label))


def format_number(value: float, digits: int = 3) -> str:
    """`value` to at least `digits` significant digits: 0.120, 0.000203, 12,346."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    if not -8 <= magnitude < 15:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def count_digits(lower: float, upper: float) -> int:
    """The significant digits that resolve a range. A range of rounding error counts as none."""
    width, size = upper - lower, max(abs(lower), abs(upper))
    if not 1e-13 * size < width < math.inf:
        return 3
    return max(3, 2 + math.floor(math.log10(size / width) + 0.5))


def round_lower_bound(lower: float, upper: float) -> float:
    """`lower`, or zero if it is negligible beside `upper`, as that of a very skewed rate is."""
    return 0.0 if 0 < lower < 1e-6 * upper < math.inf else lower


def format_bounds(estimate: float, lower: float, upper: float) -> tuple[str, str, str]:
    """An estimate and its bounds, with enough digits to distinguish the three."""
    digits = count_digits(lower, upper)
    return (
        format_number(estimate, digits),
        format_number(round_lower_bound(lower, upper), digits),
        format_number(upper, digits),
    )


def format_percent(probability: float) -> str:
    """A percentage, never rounded to 0 or 100: '97.5 percent', 'over 99.99 percent'."""
    if probability < 0.0001:
        return "under 0.01 percent"
    if probability > 0.9999:
        return "over 99.99 percent"
    decimals = 1 if 0.001 <= probability <= 0.999 else 2
    return f"{round(100 * probability, decimals):g} percent"


def format_count(amount: float, noun: str, plural: str | None = None) -> str:
    """'1 trial', '2,443 trials'."""
    number = f"{amount:,.0f}" if float(amount).is_integer() else format_number(amount)
    return f"{number} {noun if amount == 1 else plural or noun + 's'}"


def format_list(items: Sequence[str], conjunction: str = "and", max_items: int = 8) -> str:
    """'a, b and c', truncated after `max_items` items."""
    listed = (
        [*items[:max_items], f"{len(items) - max_items:,} more"]
        if len(items) > max_items
        else list(items)
    )
    if len(listed) < 2:
        return "".join(listed)
    return f"{', '.join(listed[:-1])} {conjunction} {listed[-1]}"


def format_probability(probability: float) -> str:
    """'an 89 percent probability', 'a 97.5 percent probability'."""
    percentage = format_percent(probability)
    article = "an" if re.match(r"8|1[18]\b|over|under", percentage) else "a"
    return f"{article} {percentage} probability"


def format_estimate(
    estimate: float, lower: float, upper: float, prob: float, kind: str = "eti", unit: str = ""
) -> str:
    """An estimate with its interval's level and kind, to follow 'the best estimate is'."""
    point, low, high = (text + unit for text in format_bounds(estimate, lower, upper))
    interval = f"between {low} and {high} ({INTERVAL_NAMES[kind]})"
    return f"{point}, and there is {format_probability(prob)} it lies {interval}"
