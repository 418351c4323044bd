"""Typed provenance from the sentences that version 1 of the saved prior format stored.

Only the exact sentences that version 1 generated are recognised. Any other is a user's own text.
"""

import re

from pymc_models.priors.provenance import USER_GIVEN, DataTotals, Provenance, ScaleSource

_NUMBER = r"(-?\d[\d,]*(?:\.\d+)?(?:e[+-]\d+)?)"
_SIGNATURE = re.compile(
    rf"with {_NUMBER} (of|events? in an exposure of|with a standard error of) {_NUMBER} in all"
)
_HISTORY = re.compile(
    r"from a history of [\d,]+ groups? (with .+? in all)(?:, discounted by .+ percent)?"
)
_ARCHIVE = re.compile(
    r"learnt from [\d,]+ past tests? in .*, sha256:[0-9a-f]{12}(?: (with .+ in all))?", re.DOTALL
)
_SCALED_DEFAULTS: dict[str, ScaleSource] = {
    "the default, scaled to the plausible range": "range",
    "the default, scaled to the history": "history",
    "the default, scaled to the exposures": "exposures",
    "the default, scaled to the standard errors": "standard_errors",
}


def parse_v1_source(source: str, family: str) -> Provenance:
    """The provenance that the `source` key of a version 1 record stands for."""
    if source == "the default":
        return Provenance("default")
    if source in _SCALED_DEFAULTS and family != "rates":  # version 1 never scaled rates
        return Provenance("default", _SCALED_DEFAULTS[source])
    if match := _HISTORY.fullmatch(source):
        return Provenance("history", totals=parse_v1_signature(match[1]))
    if match := _ARCHIVE.fullmatch(source):
        return Provenance("archive", totals=parse_v1_signature(match[1] or ""))
    return USER_GIVEN


def parse_v1_signature(signature: str) -> DataTotals | None:
    """The totals in a signature such as 'with 122 of 1,020 in all', or None if it has none."""
    if not (match := _SIGNATURE.fullmatch(signature)):
        return None
    outcome, design = (float(number.replace(",", "")) for number in match.group(1, 3))
    is_additive = match[2] != "with a standard error of"
    return DataTotals.from_aggregate(outcome, design, is_additive=is_additive)
