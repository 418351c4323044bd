"""Loading of the PyMC model that a `file.py:name` reference names."""

import contextlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from checks.errors import InputError

if TYPE_CHECKING:
    import pymc as pm


def is_model_reference(text: str) -> bool:
    """Whether `text` has the form `file.py` or `file.py:name`."""
    return text.endswith(".py") or text.rpartition(":")[0].endswith(".py")


def load_model(target: str) -> "pm.Model":
    """Run a file and return its model: a `pm.Model`, or a function of no arguments that builds one.

    The name is optional if the file defines exactly one model.
    """
    file, _, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    path = Path(file).expanduser()
    if not is_model_reference(target) or not path.is_file():
        raise InputError(f"There is no Python file {file or target}. Name a model as file.py:name.")

    from pymc.model.core import BaseModel  # which a frozen model derives from too

    with _run_user_code(path):
        namespace = runpy.run_path(str(path), run_name=path.stem)
    models = [key for key, value in namespace.items() if isinstance(value, BaseModel)]
    if not name and len(models) == 1:
        name = models[0]
    if name not in namespace:
        choices = models + [
            key
            for key, value in namespace.items()
            if inspect.isfunction(value) and value.__module__ == path.stem
        ]
        if not choices:
            raise InputError(f"{file} defines no pm.Model and no function. Define one of them.")
        if not name:
            raise InputError(f"{file} needs a model name, as in {file}:{choices[0]}.")
        raise InputError.unknown(f"model in {file} named", name, choices)

    model = namespace[name]
    if callable(model) and not isinstance(model, BaseModel):
        with _run_user_code(path):
            model = model()
    if not isinstance(model, BaseModel):
        raise InputError(
            f"{target} is of type {type(model).__name__}. "
            "Name a pm.Model, or a function of no arguments that returns one."
        )
    return model


@contextlib.contextmanager
def _run_user_code(path: Path) -> Iterator[None]:
    """Put the directory of `path` on `sys.path`, redirect stdout, and wrap errors."""
    directory = str(path.resolve().parent)
    sys.path.insert(0, directory)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{path} failed{location}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(directory)
