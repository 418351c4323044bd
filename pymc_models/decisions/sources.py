"""The inputs of a decision that are not tables: counts given by arm, and posterior draws."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import format_count, format_list
from checks.errors import InputError
from pymc_models.data.dataset import Dataset
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.registry import list_families
from pymc_models.models.factory import MAX_ARM_COUNT
from pymc_models.tables.table import MAX_COUNT

_MIN_DRAW_COUNT = 100


class ArmDraws(NamedTuple):
    """Posterior draws, with `values` of shape (chain_count, draw_count, arm_count)."""

    labels: Sequence[str]
    values: Floats
    quantity: str = "value"
    diverging: Any = None


def validate_arms(labels: Sequence[str]) -> None:
    """Raise `InputError` unless there are 2 to `MAX_ARM_COUNT` distinct labels."""
    if len(labels) < 2:
        named = f", {labels[0]!r}" if len(labels) else ""
        raise InputError(
            f"A decision needs two arms or more, but got {format_count(len(labels), 'arm')}{named}."
        )
    if len(labels) > MAX_ARM_COUNT:
        raise InputError(
            f"{len(labels):,} arms is past the limit of {MAX_ARM_COUNT:,}. Check the arm column."
        )
    if len(set(labels)) < len(labels):
        repeated = next(label for index, label in enumerate(labels) if label in labels[:index])
        raise InputError(f"The arm {repeated!r} is repeated. Give each arm once.")


def is_keyed_by_arm(source: object) -> bool:
    """Whether `source` is a dict by arm. One by column has labels, or a family's column names."""
    if not isinstance(source, Mapping):
        return False
    # Two arms may well be called y and n.
    names = {name for key in source if len(name := str(key).lower()) > 2 or len(source) > 2}
    if names and any(
        all(names & {role, *synonyms} for role, synonyms in family.synonyms.items())
        for family in list_families()
    ):
        return False
    return not any(_holds_labels(values) for values in source.values())


def is_arm_counts(source: Any) -> bool:
    """Whether `source` gives each arm a few numbers, not draws."""
    return is_keyed_by_arm(source) and all(
        isinstance(value, str) or not hasattr(value, "__len__") or len(value) <= 3
        for value in source.values()
    )


def _holds_labels(values: Any) -> bool:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        return False
    return isinstance(next(iter(values), None), str)


def read_arm_counts(arms: Sequence[tuple[object, Any]], family: type[Family] = Rates) -> Dataset:
    """Read pairs of a label and either `(10, 100)` or `"10/100"`."""
    labels = [str(label) for label, _ in arms]
    validate_arms(labels)
    pairs = [_parse_counts(str(label), value, family) for label, value in arms]
    return Dataset.from_totals(family.from_arrays(*np.array(pairs).T), labels)


def _parse_counts(label: str, value: Any, family: type[Family]) -> tuple[float, float]:
    def build_error(reason: str) -> InputError:
        reason = reason.format(*family.get_dtypes())
        return InputError(f"The arm {label!r} is given as {value!r}: {reason}.")

    parts = value
    is_counted, has_integer_size = (dtype is np.int64 for dtype in family.get_dtypes().values())
    if isinstance(value, str):
        parts, integers = value.split("/"), slice(is_counted + has_integer_size)
        if any(re.fullmatch(r"\s*[1-9]\d{0,2}(\.\d{3})+\s*", part) for part in parts[integers]):
            raise build_error("a count has no point in it. Write 1.000 as 1000")
        parts[integers] = [re.sub(r"(?<=\d),(?=\d{3}\b)", "", part) for part in parts[integers]]
    try:
        outcome, size = map(float, parts)
    except (TypeError, ValueError, OverflowError):
        raise build_error("give its {} and its {} as two numbers, such as 10/100") from None
    if not (abs(outcome) <= MAX_COUNT and abs(size) <= MAX_COUNT):
        raise build_error(f"its numbers must be finite, and at most {MAX_COUNT:,}")
    if not is_counted:
        if size <= 0:
            raise build_error("its {1} must be above zero")
    elif outcome < 0 or size < 0:
        raise build_error("neither {} nor {} can be negative")
    elif outcome % 1 or (size % 1 and has_integer_size):
        raise build_error("a count is a whole number, not a rate or a percentage")
    elif outcome > (size and size * family.conjugate.support[1]):
        raise build_error("that is more {0} than its {1} can hold. Give the {0} first")
    return outcome, size


def read_draws(source: Any, var: str | None, labels: Sequence[str] | None) -> ArmDraws | None:
    """Draws from an array, a dict of arrays, xarray or a NetCDF file; None for anything else."""
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".nc"):
        source = _load_datatree(os.fspath(source))
    if hasattr(source, "coords"):
        draws = _read_xarray(source, var)
    elif isinstance(source, np.ndarray) and source.dtype.names is None:
        values = _validate_draws(source)
        if values.ndim not in (2, 3):
            raise InputError(
                f"An array of draws has a column per arm, not the shape {source.shape}."
            )
        names = [str(arm + 1) for arm in range(values.shape[-1])]
        draws = ArmDraws(names, values.reshape(-1, *values.shape[-2:]))
    elif is_keyed_by_arm(source):
        values = _validate_draws([np.ravel(each) for each in source.values()])
        draws = ArmDraws([str(label) for label in source], values.T[None])
    else:
        return None
    if labels is not None:
        if len(labels) != len(draws.labels):
            raise InputError(f"There are {len(draws.labels)} arms but {len(labels)} labels.")
        draws = draws._replace(labels=[str(label) for label in labels])
    validate_arms(draws.labels)
    if (draw_count := draws.values[..., 0].size) < _MIN_DRAW_COUNT:
        raise InputError(
            f"{format_count(draw_count, 'draw')} per arm is too few to decide on: give at least "
            f"{_MIN_DRAW_COUNT}. Counts are given as {{'A': (10, 100), 'B': (20, 100)}}."
        )
    return draws


def _validate_draws(values: Any) -> Floats:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError("Draws must be numbers, and as many for one arm as another.") from None
    if not np.isfinite(array).all():
        raise InputError("Some draws are missing or infinite. Check the model that made them.")
    return array


def _load_datatree(path: str) -> Any:
    import xarray as xr

    try:
        return xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a NetCDF file of draws: {error}.") from error


def _read_xarray(source: Any, var: str | None) -> ArmDraws:
    groups, diverging = getattr(source, "children", {}), None
    if "sample_stats" in groups and "diverging" in groups["sample_stats"]:
        diverging = groups["sample_stats"]["diverging"].values
    source = groups.get("posterior", source)
    if hasattr(source, "data_vars"):
        variables: Mapping[str, Any] = source.data_vars
        vectors = [name for name, values in variables.items() if values.ndim == 3]
        if var is None and len(vectors) != 1:
            choices = format_list([repr(name) for name in vectors or variables], "or")
            raise InputError(f"Say with var which variable holds the arms: {choices}.")
        if var is not None and var not in variables:
            raise InputError.unknown("variable", var, variables)
        source = variables[var or vectors[0]]
    arm_dims = [dim for dim in source.dims if dim not in ("chain", "draw", "sample")]
    if len(arm_dims) != 1 or source.ndim == 1:
        raise InputError(
            f"{source.name!r} has the dimensions {source.dims}, but a decision needs chain, draw "
            "and one more, for the arms."
        )
    ordered = source.transpose(*["chain"] * ("chain" in source.dims), ..., arm_dims[0])
    values = _validate_draws(ordered)
    labels = [str(label) for label in source[arm_dims[0]].values]
    return ArmDraws(
        labels, values.reshape(-1, *values.shape[-2:]), str(source.name or "value"), diverging
    )
