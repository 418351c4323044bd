"""Look up a family by its name or by the columns of a table."""

import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from functools import cache

from checks.display.formatting import format_list
from checks.errors import InputError
from pymc_models import families
from pymc_models.families.base import Family
from pymc_models.tables.table import ColumnSelectionError, Table


@cache
def list_families() -> list[type[Family]]:
    """Every family of totals in this package: adding its module registers it."""
    for module in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)
    direct = [family for family in Family.__subclasses__() if not inspect.isabstract(family)]
    # A variant of a family is read from a table only if it has column names of its own.
    variants = [v for family in direct for v in family.__subclasses__() if "synonyms" in vars(v)]
    return sorted(direct, key=lambda family: family.__name__, reverse=True) + variants


def get_family(name: str) -> type[Family]:
    """The family whose lower-case class name is `name`."""
    by_name = {family.__name__.lower(): family for family in list_families()}
    if str(name) not in by_name:
        raise InputError.unknown("family", name, by_name)
    return by_name[name]


def find_family(table: Table, columns: Mapping[str, str]) -> type[Family]:
    """The family that has the roles in `columns`, or else whose columns the table names."""
    candidates = [family for family in list_families() if columns.keys() <= family.synonyms.keys()]
    pairs = [" with ".join(map(table.format_option, f.synonyms)) for f in list_families()]
    choices = format_list(pairs, "or")
    if not candidates:
        raise InputError(f"No model reads {format_list(list(columns))}. Give {choices}.")
    if len(candidates) == 1:
        return candidates[0]

    # Columns that have the roles' own names take precedence over synonyms.
    for use_synonyms in (False, True):
        matches = [
            family
            for family in candidates
            if all(
                table.find_optional_column(role, None, synonyms if use_synonyms else ())
                for role, synonyms in family.synonyms.items()
            )
        ]
        if len(matches) == 1:
            return matches[0]
    names = format_list([repr(name) for name in table.names if name], "and", 30)
    raise ColumnSelectionError(
        f"In {table.describe_header()}, the columns ({names}) do not say which to use. "
        f"Name them: {choices}; or {table.format_option('outcome')} if a row is one trial."
    )
