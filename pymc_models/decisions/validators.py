"""Validation of numeric options. `name` is the option as an error message should call it."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.display.formatting import format_count
from checks.errors import InputError
from pymc_models.data.columns import list_family_roles


def validate_numbers(name: str, value: ArrayLike, allow_infinite: bool = False) -> Floats:
    """`value` as a one-dimensional array of floats, none of them NaN."""
    try:
        numbers = np.atleast_1d(np.asarray(value, float))
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    is_valid = ~np.isnan(numbers) if allow_infinite else np.isfinite(numbers)
    if numbers.ndim > 1 or not numbers.size or not is_valid.all():
        raise InputError(f"The {name} must be given as finite numbers, not {value!r}.")
    return numbers


def validate_positive(name: str, value: ArrayLike) -> float:
    """`value` as one positive float."""
    numbers = validate_numbers(name, value)
    if numbers.size > 1 or numbers[0] <= 0:
        raise InputError(f"The {name} must be one number above zero, not {value!r}.")
    return float(numbers[0])


def validate_integer(name: str, value: object, minimum: int = 0) -> int:
    """`value` as one integer of at least `minimum`."""
    if not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"The {name} must be a whole number, {minimum} or more, not {value!r}.")
    return int(value)


def validate_probability(name: str, value: object) -> float:
    """`value` as one float in the open interval (0, 1)."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must lie between 0 and 1, not {value!r}.")
    return float(value)


def validate_per_arm(name: str, value: ArrayLike, arm_count: int) -> Floats:
    """`value`, a scalar or one number per arm, broadcast to shape (arm_count,)."""
    numbers = validate_numbers(name, value)
    if len(numbers) not in (1, arm_count):
        raise InputError(
            f"There are {format_count(arm_count, 'arm')} but {len(numbers)} numbers for the "
            f"{name}. Give one number per arm, in the order of the arms."
        )
    return np.broadcast_to(numbers, arm_count)


def validate_column_roles(function_name: str, roles: Iterable[str]) -> None:
    """Raise `InputError` for an extra keyword that is not the role of any family's column."""
    for role in roles:
        if role not in list_family_roles():
            raise InputError(f"{function_name} has no option {role!r}.")


def reject_options(source: str, **options: object) -> None:
    """Raise `InputError` if any of `options` is set, since none of them applies to `source`."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"The option {name} does not apply to {source}. Leave it out.")
