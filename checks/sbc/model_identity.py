"""The parts of a PyMC model that a store's fingerprint hashes."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob.abstract import _logcdf
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from checks.sampling.model_structure import unwrap_op

_LIBRARY_NAMES = ("pymc", "pytensor", "abc", "builtins")


def iterate_model_structure(model: pm.Model, *, with_custom_ops: bool = True) -> Iterator[object]:
    """Everything that defines the model, including its data and excluding its random state."""
    yield [type(model.rvs_to_transforms[rv]) for rv in model.free_RVs]
    yield list(model.rvs_to_initial_values.values())
    data = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    outputs = [*model.named_vars.values(), *data]
    yield from _iterate_graph_structure(outputs)
    # Only custom operations add to the hash, so the stores of all other models stay valid.
    if with_custom_ops and has_custom_ops(model):
        # The density graph reflects a custom logp, whatever functions and modules it calls.
        for variable in model.basic_RVs:
            with suppress(NotImplementedError):
                densities = model.logp(variable, sum=False)
                yield from _iterate_graph_structure(densities)
                outputs += densities
        yield [_list_op_definition(op) for op in _iterate_ops(outputs) if _is_custom_op(op)]


def has_custom_ops(model: pm.Model) -> bool:
    """Whether the model depends on Python functions that its graph does not show."""
    return any(map(_is_custom_op, _iterate_ops(list(model.named_vars.values()))))


def _iterate_graph_structure(outputs: Sequence[Variable]) -> Iterator[object]:
    indices = {variable: index for index, variable in enumerate(ancestors(outputs))}
    for variable in indices:
        yield variable.name
        if node := variable.owner:
            yield (str(node.op), variable.index, [indices[parent] for parent in node.inputs])
            yield [getattr(node.op, "_random_fn", None), None]  # the None is part of the format
            if isinstance(node.op, HasInnerGraph):
                yield from _iterate_graph_structure(node.op.inner_outputs)
        elif isinstance(variable, Constant):
            yield variable.data
        elif hasattr(variable, "get_value") and not isinstance(variable.type, RandomType):
            yield variable.get_value(borrow=True)


def _iterate_ops(outputs: Sequence[Variable]) -> Iterator[Any]:
    for variable in ancestors(outputs):
        if variable.owner:
            yield (op := unwrap_op(variable.owner.op))
            if isinstance(op, HasInnerGraph):
                yield from _iterate_ops(op.inner_outputs)


def _is_custom_op(op: Any) -> bool:
    if isinstance(op, CustomSymbolicDistRV):  # its inner graph defines it, unless overridden
        logcdf = inspect.getclosurevars(_logcdf.dispatch(type(op))).nonlocals.get("logcdf")
        return not op.inline_logprob or (logcdf is not None and _is_user_defined(logcdf))
    return isinstance(op, CustomDistRV | SimulatorRV | FromFunctionOp) or _is_user_defined(type(op))


def _is_user_defined(definition: Any) -> bool:
    """Whether a class or function is defined outside the installed packages."""
    if definition.__module__.partition(".")[0] in _LIBRARY_NAMES:
        return False
    file = getattr(sys.modules.get(definition.__module__), "__file__", None)
    return file is None or not Path(file).is_relative_to(sysconfig.get_path("purelib"))


def _list_op_definition(op: Any) -> list[object]:
    """The functions and attributes that determine what a custom operation computes."""
    if isinstance(op, SimulatorRV):
        return [type(op).fn]
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return []  # the graphs cover these
    return [
        vars(op),
        *(
            (name, getattr(value, "__func__", value))
            for base in filter(_is_user_defined, type(op).__mro__)
            for name, value in vars(base).items()
            if not name.startswith(("__", "_abc_"))
        ),
    ]
