"""Inspection and rewriting of the PyTensor graph of a PyMC model."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pymc as pm
import pytensor
from pymc.distributions.mixture import MixtureTransformWarning
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.utils import CheckParameterValue
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, FunctionGraph, Variable, graph_replace, rewrite_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.math import All
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.special import Softmax

from checks.sampling.model_structure import remove_initvals, unwrap_op

_SATURATING_OPS = (scalar.Exp, scalar.Expm1, scalar.Sigmoid, scalar.Erf, scalar.Erfc, Softmax)


def get_core_op(variable: Variable) -> Any:
    """The operation that computes `variable`, without an elementwise or named-dimension wrapper."""
    return unwrap_op(variable.owner and variable.owner.op)


def get_default_transform(rv: Variable) -> Any:
    """The transform that PyMC gives `rv` unless another is specified, or None."""
    with warnings.catch_warnings(action="ignore", category=MixtureTransformWarning):
        return _default_transform(rv.owner.op, rv)


def is_random_node(node: Apply) -> bool:
    return any(isinstance(variable.type, RandomType) for variable in node.inputs)


def depends_on_rng(variable: Variable, blockers: Sequence[Variable] = ()) -> bool:
    """Whether a path from `variable` to a random generator avoids `blockers`."""
    found = ancestors([variable], blockers)
    return any(isinstance(parent.type, RandomType) for parent in found)


def list_parameter_conditions(node: Apply) -> list[tuple[Variable, str]]:
    """The conditions that the log density of `node` puts on its inputs, with their messages."""
    # These derive their density from inner random variables, which are checked themselves.
    if getattr(node.op, "inline_logprob", False) or isinstance(node.op, RandomWalkRV):
        return []
    rv = next(output for output in node.outputs if not isinstance(output.type, RandomType))
    value = rv.type()
    try:
        with warnings.catch_warnings(action="ignore"):
            log_density = pm.logp(rv, value, warn_rvs=False)
    except Exception:  # no density, or a user's `logp` that fails: forward draws need neither
        return []
    parameters = [variable for variable in node.inputs if not isinstance(variable.type, RandomType)]
    checks = [
        variable.owner
        for variable in ancestors([log_density], parameters)
        if variable not in parameters and isinstance(get_core_op(variable), CheckParameterValue)
    ]
    return [
        (condition, check.op.msg)
        for check in checks
        for conjunction in check.inputs[1:]
        for condition in _split_conjunction(conjunction)
        if value not in ancestors([condition], parameters)
        and not depends_on_rng(condition, parameters)
    ]


def stabilize_graph(
    outputs: Sequence[Variable], inputs: Sequence[Variable]
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """The outputs and inputs after PyTensor's stabilisation of forms such as log(1 + exp(x)).

    The rewrites take longer than most simulations, so they run only if such a form is present.
    """
    if not any(map(_is_unstable, ancestors(outputs, inputs))):
        return outputs, inputs
    arguments = [variable.type() for variable in inputs]
    outputs = graph_replace(list(outputs), dict(zip(inputs, arguments, strict=True)), strict=False)
    return canonicalize_graph(outputs), arguments


def canonicalize_graph(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs` after the simplifying and stabilising rewrites with which PyMC compiles a graph."""
    return _rewrite(outputs, "canonicalize", "stabilize")


def lower_xtensors(variables: Sequence[Variable]) -> list[Variable]:
    """`variables` as plain tensors, with every `pymc.dims` operation in their graph lowered."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(variables)):
        return list(variables)
    tensors = [v if isinstance(v.type, TensorType) else v.values for v in variables]
    return _rewrite(tensors, "lower_xtensor")


def copy_model(
    model: pm.Model, edit: Callable[[FunctionGraph, Mapping[Variable, Variable]], None]
) -> pm.Model:
    """A copy of `model` after `edit(graph, clones)`, where `clones` maps original variables."""
    # PyMC refuses to copy a model with initial values, so they are removed and then restored.
    bare = remove_initvals(model.root)
    # PyMC would repeat the warnings that it gave when the model was defined.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        graph, clones = fgraph_from_model(bare)
        edit(graph, clones)
        copy = model_from_fgraph(graph, mutate_fgraph=True)
    copy.check_bounds = model.check_bounds
    for rv, initval in model.root.rvs_to_initial_values.items():
        if rv.name in copy.named_vars and not isinstance(initval, Variable):
            copy.set_initval(copy[rv.name], initval)
    return copy


def _rewrite(outputs: Sequence[Variable], *tags: str) -> list[Variable]:
    """A rewritten clone of `outputs` that keeps the identity of its leaves."""
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    with pytensor.config.change_flags(cxx=""):  # constant folding would invoke the C compiler
        in2out(_remove_view).rewrite(graph)
        rewrite_graph(graph, include=tags)
    return list(graph.outputs)


@node_rewriter([ViewOp])  # type: ignore[untyped-decorator]
def _remove_view(_: FunctionGraph, node: Apply) -> list[Variable]:
    """Remove the wrapper that `pm.Deterministic` adds, which blocks other rewrites."""
    return list(node.inputs)


def _split_conjunction(condition: Variable) -> Iterator[Variable]:
    """The arrays that must be true in every element for the scalar `condition` to be true."""
    op = condition.owner and condition.owner.op
    if isinstance(op, All | MakeVector | pytensor.tensor.basic.ScalarFromTensor):
        for part in condition.owner.inputs:
            yield from _split_conjunction(part)
    else:
        yield condition


def _is_unstable(variable: Variable) -> bool:
    """Whether `variable` is a logarithm or a ratio of terms that overflow or saturate."""
    return isinstance(get_core_op(variable), scalar.Log | scalar.Log1p | scalar.TrueDiv) and all(
        _has_saturating_parent(argument, depth=4) for argument in variable.owner.inputs
    )


def _has_saturating_parent(variable: Variable, depth: int) -> bool:
    if not depth or variable.owner is None or is_random_node(variable.owner):
        return False
    return isinstance(get_core_op(variable), _SATURATING_OPS) or any(
        _has_saturating_parent(parent, depth - 1) for parent in variable.owner.inputs
    )
