"""The saved prior format: a prior with its date, references, verdict and decision rule."""

import hashlib
import itertools
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from checks import storage
from checks.errors import InputError
from pymc_models.gate.migration import parse_v1_signature, parse_v1_source
from pymc_models.priors.parsing import parse_prior
from pymc_models.priors.provenance import DataTotals, Provenance
from pymc_models.priors.types import Pooled, Prior


class DecisionRule(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Settings of `decide`, under the names it gives them."""

    threshold: Annotated[float, msgspec.Meta(gt=0)] | None = None
    looks: list[int] | None = None
    rope: tuple[float, float] | None = None
    relative_rope: bool | None = None
    sustained_rounds: Annotated[int, msgspec.Meta(gt=0)] | None = None
    control: str | None = None
    lower_is_better: bool | None = None
    value: list[float] | None = None
    cost: list[float] | None = None

    def __post_init__(self) -> None:
        """Reject settings that `decide` would reject, since a saved file is immutable."""
        numbers = [self.threshold or 0, *(self.rope or ()), *(self.value or ()), *(self.cost or ())]
        if not all(map(math.isfinite, numbers)):
            raise ValueError("threshold, rope, value and cost must be finite")
        if self.rope and not (self.rope[0] <= 0 <= self.rope[1] and any(self.rope)):
            raise ValueError(
                f"rope={self.rope} must have ends on either side of zero, the lower first"
            )
        if any(later <= earlier for earlier, later in itertools.pairwise([0, *(self.looks or ())])):
            raise ValueError(f"looks={self.looks} must be positive and increasing")


class _RuleEnvelope(msgspec.Struct):
    """Makes a validation error name its key as `rule.threshold`."""

    rule: DecisionRule


class SavedHistory(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The history that a prior was vetted against."""

    columns: dict[str, list[int | float]]
    totals: DataTotals | UnsetType = UNSET
    """Of the whole history, of which `columns` may be a subsample."""
    signature: str | UnsetType = UNSET
    """Version 1 only: the totals as a sentence."""


class SavedPrior(
    storage.Record, frozen=True, kw_only=True, tag="pymc-models prior", forbid_unknown_fields=True
):
    """A record stays in memory as it was stored, so that every checksum over it stays valid.

    That includes the checksum of an experiment that embeds it. `migrate` gives the current version.
    """

    version: Literal[1, 2] = 2
    fixed_at: datetime
    family: str
    prior: str
    source: str = ""
    provenance: Provenance | UnsetType = UNSET
    plausible: tuple[float, float] | None = None
    verdict: str
    reasons: list[str] = []
    override: str | None = None
    rule: DecisionRule = DecisionRule()
    history: SavedHistory | None = None
    checksum: str = ""

    def __post_init__(self) -> None:
        if (self.provenance is UNSET) != (self.version == 1):
            raise ValueError("the key `provenance` is required from version 2, and absent before")

    def migrate(self) -> Self:
        """The same content in the current format version, without a checksum."""
        record = msgspec.structs.replace(self, checksum="")
        if self.version == 2:
            return record
        history = self.history and SavedHistory(
            self.history.columns, parse_v1_signature(self.history.signature or "") or UNSET
        )
        provenance = parse_v1_source(self.source, self.family)
        prior = parse_prior(self.prior)  # in version 1, `pooled` had no outliers and no size trend
        spec = prior.simplify().spec if isinstance(prior, Pooled) else self.prior
        return msgspec.structs.replace(
            record, version=2, prior=spec, provenance=provenance, history=history
        )

    def to_prior(self) -> Prior:
        """The stored prior, with its `source` and `provenance`."""
        record = self.migrate()
        assert record.provenance is not UNSET
        return replace(parse_prior(record.prior), source=self.source, provenance=record.provenance)

    @property
    def edited(self) -> bool:
        """Whether the content differs from what was saved. JSON layout is ignored."""
        return self.checksum != self._compute_checksum()

    @property
    def description(self) -> str:
        """When it was saved and whether it was edited, for the disclosure."""
        timestamp = self.fixed_at.astimezone(UTC)
        date_text = f"{timestamp.day} {timestamp:%B %Y at %H:%M} UTC"
        if self.edited:
            return f"Its file says it was fixed on {date_text}, but the file has been edited since."
        return f"It was fixed on {date_text}."

    def _compute_checksum(self) -> str:
        content = msgspec.json.encode(msgspec.structs.replace(self, checksum=""), order="sorted")
        return hashlib.sha256(content).hexdigest()


def parse_rule(settings: Mapping[str, Any]) -> DecisionRule:
    """Validate settings of `decide`, which may be NumPy values."""
    builtins = {name: np.asarray(value).tolist() for name, value in settings.items()}
    try:
        return msgspec.convert({"rule": builtins}, _RuleEnvelope).rule
    except msgspec.ValidationError as error:
        raise InputError(f"Cannot save this prior: {error}.") from None


def write_prior(record: SavedPrior, path: storage.PathLike) -> SavedPrior:
    """Save `record` and return what `path` holds. A file is never replaced, to keep its date."""
    if Path(path).suffix.lower() != ".json":
        raise InputError(f"A saved prior's name ends in .json, unlike {path}.")
    if os.path.lexists(Path(path).expanduser()):
        earlier = storage.load(SavedPrior, path)
        backdated = msgspec.structs.replace(record, fixed_at=earlier.fixed_at)
        if earlier.edited or backdated._compute_checksum() != earlier.migrate()._compute_checksum():
            raise InputError(f"{path} records another prior. Delete it first, or use a new name.")
        return earlier
    record = msgspec.structs.replace(record, checksum=record._compute_checksum())
    storage.save(record, path)
    return record


def is_prior_path(prior: object) -> bool:
    """Whether `prior` points to a saved prior."""
    return isinstance(prior, os.PathLike) or (
        isinstance(prior, str) and prior.lower().endswith(".json")
    )
