"""The two exception types: invalid input, and a failed check."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from checks.display.formatting import format_list

if TYPE_CHECKING:
    from checks.display.result import Result


class InputError(ValueError):
    """Invalid input. The message names the parameter, its value and the fix. Exit status 2."""

    @classmethod
    def unknown(cls, kind: str, name: object, choices: Iterable[object]) -> "InputError":
        """The error for a `name` that is not among `choices`."""
        valid = format_list([repr(choice) for choice in choices], "or", max_items=30)
        return cls(f"There is no {kind} {name!r}. Choose from {valid}.")


class CheckFailed(Exception):
    """A check failed and stopped the call. `result` holds its findings. Exit status 1."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.text
