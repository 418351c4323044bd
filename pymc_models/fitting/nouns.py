"""The user's own words for the groups and their outcome, taken from the column names."""

import re
from dataclasses import dataclass
from typing import Self

from checks.display.formatting import escape_text
from pymc_models.data.dataset import Dataset
from pymc_models.families.base import Family
from pymc_models.families.contrasts import Contrasts

_MAX_LABEL_WORD_COUNT = 6
_MAX_NOUN_LENGTH = 40
_IDENTIFIER_SUFFIX = re.compile(r"(^| )(name|id|code|label|number|no|key)$")
_OUTCOME_ROLES = ("outcome", "measurement", "successes", "events", "observed")


@dataclass(frozen=True)
class ReportOptions:
    """How a fit is worded. None of it changes an estimate."""

    title: str | None = None
    outcome_name: str | None = None
    group_name: str | None = None
    lower_is_better: bool = False


@dataclass(frozen=True)
class Nouns:
    group: str
    """In the singular: 'hospital'."""
    outcome: str
    """'deaths'; empty if the column has only its role's name."""
    quantity: str
    """'rate of deaths'."""
    family: type[Family]
    """It formats values of the quantity."""

    @classmethod
    def from_columns(cls, data: Dataset, totals: Family, options: ReportOptions) -> Self:
        columns = data.columns
        label = _normalize(next(iter(columns.values()), "group"))
        group = _singularize(_IDENTIFIER_SUFFIX.sub("", label)) or "group"
        role = next((role for role in _OUTCOME_ROLES if role in columns), "")
        outcome = _normalize(columns[role]) if role else ""
        outcome = escape_text(options.outcome_name or ("" if outcome == role else outcome))
        quantity = totals.quantity
        if isinstance(totals, Contrasts):
            quantity = totals.scale_name
        elif outcome and data.spend is None:
            if not totals.has_known_noise:
                quantity = f"{quantity} {outcome}"
            elif not totals.is_additive:
                quantity = f"{quantity} on {outcome}"
            elif not outcome.endswith(quantity):
                quantity = (
                    f"{quantity} of {outcome}" if _is_plural(outcome) else f"{outcome} {quantity}"
                )
            else:
                quantity = outcome
        return cls(escape_text(options.group_name or group), outcome, quantity, type(totals))

    @property
    def is_percent(self) -> bool:
        return self.family.is_proportion()

    @property
    def groups(self) -> str:
        """The plural of `group`."""
        if re.search(r"[^aeiou]y$", self.group):
            return f"{self.group[:-1]}ies"
        return self.group + ("es" if re.search(r"(s|x|ch|sh)$", self.group) else "s")

    def format_label(self, label: str) -> str:
        """A label that reads as a name in a sentence: 'Northgate', but 'hospital A' or 'pump 7'."""
        words = escape_text(label).split(" ")
        name = " ".join(words[:_MAX_LABEL_WORD_COUNT]) + "…" * (len(words) > _MAX_LABEL_WORD_COUNT)
        return name if len(name) > 2 and not name[0].isdigit() else f"{self.group} {name}"

    def count_groups(self, count: int) -> str:
        return f"{count:,} {self.group if count == 1 else self.groups}"

    def format_value(self, value: float) -> str:
        return self.family.format_values(value)[0]

    def format_bounds(self, mean: float, lower: float, upper: float) -> list[str]:
        """An estimate and its bounds, with enough digits to tell them apart."""
        return self.family.format_values(mean, lower, upper)


def _normalize(column: str) -> str:
    """A column name as words in a sentence. Acronyms keep their case."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", column).split()
    text = " ".join(word if word.isupper() and word != "ID" else word.lower() for word in words)
    return text if 1 < len(text) <= _MAX_NOUN_LENGTH else ""


def _is_plural(noun: str) -> bool:
    return bool(re.search(r"[^siu]s$|sses$", noun))


def _singularize(noun: str) -> str:
    if not _is_plural(noun):
        return noun
    return re.sub(r"(?<=ss)es$|(?<=ch|sh)es$|s$", "", re.sub(r"ies$", "y", noun))
