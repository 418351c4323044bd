"""A hash of a study that is stable across processes and changes when the study does.

A pickle is unsuitable: it omits the code of functions, and includes a model's random state.
What is hashed is part of the store format: a change invalidates existing stores.
"""

import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class StoredObject:
    """Hashes as an instance of a dataclass named `type_name` with `fields`, in that order.

    It decouples a store's fingerprint from the names in the code. Values may be nested
    `StoredObject`s. Other values hash with their type name, so a list differs from a tuple.
    """

    type_name: str
    fields: Mapping[str, object]


@dataclasses.dataclass(frozen=True)
class ModelGraph:
    """Hashes as a PyMC model did in release 0.1.0: without the code of its custom operations."""

    model: Any

    @property
    def type_name(self) -> str:
        return type(self.model).__name__


def fingerprint(subject: object) -> str:
    """SHA-256 of arrays, containers, objects, PyMC models, and functions with their globals."""
    digest = hashlib.sha256()
    visited: dict[int, object] = {}  # the reference prevents reuse of the id

    def visit(item: Any) -> None:
        is_renamed = isinstance(item, StoredObject | ModelGraph)
        type_name = item.type_name if is_renamed else type(item).__name__
        digest.update(f"\0{type_name}\0".encode())
        if isinstance(item, bytes):
            digest.update(item)
        elif isinstance(item, str | int | float | complex | np.generic | None | range | slice):
            digest.update(repr(item).encode())
        elif id(item) not in visited:
            visited[id(item)] = item
            for part in _iterate_parts(item):
                visit(part)
            if not isinstance(item, FunctionType):  # each function is hashed only once
                del visited[id(item)]

    visit(subject)
    return digest.hexdigest()


def _iterate_parts(item: Any) -> Iterator[object]:
    if isinstance(item, StoredObject):
        yield dict(item.fields)
    elif isinstance(item, ModelGraph):
        from checks.sbc.model_identity import iterate_model_structure

        yield from iterate_model_structure(item.model, with_custom_ops=False)
    elif "pymc" in sys.modules and isinstance(item, sys.modules["pymc"].Model):
        from checks.sbc.model_identity import iterate_model_structure

        yield from iterate_model_structure(item)
    elif inspect.ismodule(item) or inspect.isclass(item) or isinstance(item, np.ufunc):
        yield item.__name__
    elif isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, set | frozenset):
        yield from sorted(map(fingerprint, item))
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, FunctionType):
        yield from _iterate_function_parts(item)
    elif isinstance(item, CodeType):
        yield from (item.co_code, item.co_consts, item.co_names)
    elif hasattr(item, "__array__") and hasattr(item, "shape") and not hasattr(item, "owner"):
        array = np.asarray(item)
        yield from (array.shape, array.tolist() if array.dtype == object else array.tobytes())
    else:
        if dataclasses.is_dataclass(item):
            fields = (f for f in dataclasses.fields(item) if f.metadata.get("fingerprint", True))
            yield {field.name: getattr(item, field.name) for field in fields}
        else:
            yield {k: v for k, v in getattr(item, "__dict__", {}).items() if not k.startswith("_")}
        if callable(item):
            yield type(item).__call__


def _iterate_function_parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    for name in _iterate_names(function.__code__):
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType) and value.__module__ != function.__module__:
            value = value.__code__  # do not traverse the globals of other modules
        yield value


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
