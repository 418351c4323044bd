"""Which column plays which role, and the names by which a column is found without an option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from checks.errors import InputError
from pymc_models.data.dataset import REGION_ROLES
from pymc_models.families.registry import list_families
from pymc_models.tables.cells import format_cell

type LabelRole = Literal["group", "arm"]

PREFERRED_ARM_SYNONYMS = ("variant", "version", "variation", "treatment")
"""These take precedence over the arm's other synonyms, which may also describe a visitor."""
SYNONYMS: Mapping[str, tuple[str, ...]] = {
    "group": (
        "outlet", "store", "shop", "branch", "site", "hospital", "school", "study", "experiment",
        "player", "county", "pump", "machine", "segment", "arm", "variant", "name", "label",
    ),
    "arm": (
        *PREFERRED_ARM_SYNONYMS, "group", "condition", "bucket", "segment", "name", "label",
    ),
    "test": ("test_id", "experiment", "experiment_id", "study"),
    "outcome": ("converted", "conversion", "success"),
    "revenue": ("revenue", "spend"),
    "visitors": ("trials", "users", "n", "sample_size"),
}  # fmt: skip
"""By role. Each family lists the synonyms of its own two columns."""

RATE_SCALES = {"percent": 100, "proportion": 1}
"""The roles that give successes as a rate, each with the value that stands for a rate of 1."""


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """The columns that the user named. None means absent, or to be found by name."""

    label_role: LabelRole = "group"
    label: str | None = None
    outcome: str | None = None
    revenue: str | None = None
    measurement: str | None = None
    amount: str | None = None
    """Any numbers, one per unit, for a caller that estimates their noise itself."""
    family_columns: Mapping[str, str] = field(default_factory=dict)
    """A family's columns by role, such as `{"successes": "hits"}`."""
    region: tuple[str, ...] = ()
    """Nested levels, outermost first."""
    covariates: tuple[str, ...] = ()
    period: str | None = None
    test: str | None = None
    arm: str | None = None
    """The two arms of each study, for a meta-analysis."""
    control: str | None = None
    """The label of its control arm."""
    effect: str | None = None
    """The scale of its effects."""
    attributes: tuple[str, ...] = ()
    """Columns that the caller reads from `Dataset.table`, and that can play no other role."""
    sheet: str | None = None

    @classmethod
    def from_keywords(
        cls,
        label_role: LabelRole = "group",
        /,
        *,
        group: str | None = None,
        outcome: str | None = None,
        revenue: str | None = None,
        measurement: str | None = None,
        region: Sequence[str] | str | None = None,
        covariates: Sequence[str] | str | None = None,
        period: str | None = None,
        by: str | None = None,
        arm: str | None = None,
        control: str | None = None,
        effect: str | None = None,
        sheet: str | None = None,
        **family_columns: str | None,
    ) -> Self:
        """Build the specification from a public function's flat keywords."""
        if effect is not None and arm is None:
            raise InputError(f"effect={effect!r} needs arm: the column of each study's two arms.")
        names = [covariates] if isinstance(covariates, str) else covariates
        return cls(
            label_role=label_role,
            label=group,
            outcome=outcome,
            revenue=revenue,
            measurement=measurement,
            family_columns={
                role: name for role, name in family_columns.items() if name is not None
            },
            region=(region,) if isinstance(region, str) else tuple(region or ()),
            covariates=() if names is None else tuple(dict.fromkeys(names)),
            period=period,
            test=by,
            arm=arm,
            control=None if arm is None else control,
            effect=effect,
            sheet=sheet,
        )

    @property
    def value_columns(self) -> dict[str, str]:
        """The columns that are set among those that make a row one unit."""
        named = {"outcome": self.outcome, "revenue": self.revenue, "measurement": self.measurement}
        named["amount"] = self.amount
        return {role: name for role, name in named.items() if name is not None}

    @property
    def factor_columns(self) -> dict[str, str]:
        """Those of the levels of regions, `period`, `test` and `arm` that are set."""
        if len(self.region) > len(REGION_ROLES):
            raise InputError(
                f"region names {len(self.region)} nested levels, past the limit of "
                f"{len(REGION_ROLES)}. Leave one out."
            )
        regions = dict(zip(REGION_ROLES, self.region, strict=False))
        named = {**regions, "period": self.period, "test": self.test, "arm": self.arm}
        return {role: name for role, name in named.items() if name is not None}

    def split_regions(self, names: Sequence[str]) -> Self:
        """Read a region written `outer/inner` as nested levels, unless it is one of `names`."""
        known = {name.casefold() for name in names}
        levels = [[each] if each.casefold() in known else each.split("/") for each in self.region]
        return replace(self, region=tuple(level.strip() for parts in levels for level in parts))

    @property
    def requires_table(self) -> bool:
        """Whether it names a column that arrays of group totals cannot supply."""
        return bool(self.value_columns or self.factor_columns or self.covariates)


def list_family_roles() -> list[str]:
    """The valid keys of `ColumnSpec.family_columns`."""
    return [*(role for family in list_families() for role in family.synonyms), *RATE_SCALES]


def validate_distinct_columns(assignments: Sequence[tuple[str, str]]) -> None:
    """Raise `InputError` if a column occurs in two of the (role, column) pairs."""
    roles: dict[str, str] = {}
    for role, column in assignments:
        if roles.setdefault(column, role) != role:
            raise InputError(
                f"One column cannot play two roles, but {column!r} is both the {roles[column]} "
                f"and the {role}. Name another column for one of them."
            )


def is_control_label(label: str) -> bool:
    return label.casefold() == "control"


def find_control(labels: Sequence[str], name: object = None) -> int:
    """The index of the control arm: `name`, else the one labelled "control", else the first."""
    if name is None:
        matches = [index for index, label in enumerate(labels) if is_control_label(label)]
        return matches[0] if len(matches) == 1 else 0
    for label in str(name), format_cell(name):
        if label in labels:
            return labels.index(label)
    raise InputError.unknown("arm", name, labels)
