"""Implementations of single graph nodes, as functions of arrays.

An argument marked as varying has an extra leading axis of draws, and so have the results.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.tensor import basic, elemwise, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import SortOp
from pytensor.tensor.utils import import_func_from_string

type Kernel = Callable[..., Sequence[Any]]

_IDENTITY_OPS = (
    ViewOp,
    SpecifyAssumptions,
    MinibatchRandomVariable,
    basic.ScalarFromTensor,
    basic.TensorFromScalar,
)
VECTORIZED_OPS = (
    *_IDENTITY_OPS,
    Blockwise,
    basic.Alloc,
    basic.ExtractDiag,
    basic.Join,
    basic.MakeVector,
    elemwise.CAReduce,
    elemwise.DimShuffle,
    elemwise.Elemwise,
    extra_ops.CumOp,
    math.Argmax,
    math.Dot,
    Reshape,
    SpecifyShape,
    SortOp,
    subtensor.AdvancedIncSubtensor,
    subtensor.AdvancedSubtensor,
    subtensor.IncSubtensor,
    subtensor.Subtensor,
)
"""The operations that run on all draws at once. The tests compare each with PyMC."""

_SCALAR_FUNCTIONS: dict[type, Callable[..., Any]] = {
    scalar.Add: lambda *terms: reduce(np.add, terms),
    scalar.Mul: lambda *factors: reduce(np.multiply, factors),
    scalar.Cast: np.asarray,
    scalar.Identity: np.asarray,
    scalar.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    scalar.Second: lambda template, value: np.broadcast_arrays(template, value)[1],
    scalar.Softplus: lambda x: np.logaddexp(0, x),
}


def build_numpy_kernel(node: Apply, varying: tuple[bool, ...]) -> Kernel | None:
    """A direct NumPy implementation of a frequent operation, or None."""
    op = node.op
    if isinstance(op, _IDENTITY_OPS) and varying[0] == any(varying):
        return lambda array, *_: [np.asarray(array)]
    if isinstance(op, elemwise.Elemwise):
        return _build_elemwise_kernel(node)
    if not any(varying):
        return None
    if isinstance(op, elemwise.DimShuffle):
        axes = [0, *(axis + 1 for axis in (*op.shuffle, *op.drop))]
        index = (slice(None), *(None if axis == "x" else slice(None) for axis in op.new_order))
        return lambda array: [array.transpose(axes)[(..., *[0] * len(op.drop))][index]]
    if isinstance(op, basic.MakeVector):
        return lambda *items: [np.stack(np.broadcast_arrays(*items), axis=-1).astype(op.dtype)]
    if isinstance(op, basic.Join):
        return lambda *parts: [np.concatenate(_add_draw_axis(parts, varying), axis=op.axis + 1)]
    if isinstance(op, basic.Alloc) and not any(varying[1:]):
        return lambda value, *size: [
            np.broadcast_to(align_axes(value, len(size) + 1), (len(value), *size))
        ]
    if isinstance(op, subtensor.IncSubtensor) and not any(varying[2:]):
        return partial(_assign_subtensor, op, varying)
    if isinstance(op, math.Dot) or isinstance(getattr(op, "core_op", None), math.Dot):
        return lambda left, right: [_multiply_matrices(left, right)]
    return None


def build_python_kernel(node: Apply) -> Kernel:
    """PyTensor's own implementation of `node`, for one draw."""
    if type(node.op).perform is Op.perform or isinstance(node.op, HasInnerGraph):
        arguments = [variable.type() for variable in node.inputs]
        outputs = node.clone_with_new_inputs(arguments).outputs
        compiled: Kernel = pytensor.function(arguments, outputs, on_unused_input="ignore")
        return compiled
    # Unprepared, a Blockwise compiles its core, and an Elemwise evaluates 1 / 4 as 0.
    if isinstance(node.op, Blockwise | elemwise.Elemwise):
        node = node.clone()
        node.op.prepare_node(node, None, None, "py")

    def perform(*arrays: Any) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, arrays, storage)
        return [cell[0] for cell in storage]

    return perform


def align_axes(array: Any, ndim: int) -> Any:
    """A varying `array` with axes inserted after the first, so that it has `ndim` axes."""
    return np.expand_dims(array, tuple(range(1, 1 + ndim - array.ndim)))


def _build_elemwise_kernel(node: Apply) -> Kernel | None:
    """All inputs have the same rank, so NumPy broadcasts constants over the axis of draws."""
    scalar_op, dtype = node.op.scalar_op, np.dtype(node.outputs[0].dtype)
    function = _SCALAR_FUNCTIONS.get(type(scalar_op))
    if function is None:
        name, *arity = getattr(scalar_op, "nfunc_spec", None) or [None]
        if arity != [len(node.inputs), 1]:
            return None
        function = import_func_from_string(name)
    input_dtype = dtype if dtype.kind == "f" else None  # NumPy's exp of an int8 is a float16
    return lambda *arrays: [
        np.asarray(function(*(np.asarray(array, input_dtype) for array in arrays)), dtype)
    ]


def _add_draw_axis(arrays: Sequence[Any], varying: tuple[bool, ...]) -> list[Any]:
    draw_count = len(arrays[varying.index(True)])
    return [
        array if varies else np.broadcast_to(array, (draw_count, *np.shape(array)))
        for array, varies in zip(arrays, varying, strict=True)
    ]


def _assign_subtensor(
    op: subtensor.IncSubtensor, varying: tuple[bool, ...], target: Any, update: Any, *indices: Any
) -> list[Any]:
    target, update = _add_draw_axis((target, update), varying[:2])
    index = (slice(None), *subtensor.unflatten_index_variables([*map(int, indices)], op.idx_list))
    result = target.copy()
    update = align_axes(update, result[index].ndim)
    result[index] = update if op.set_instead_of_inc else result[index] + update
    return [result]


def _multiply_matrices(left: Any, right: Any) -> Any:
    if left.ndim == 2 and right.ndim == 3 and right.shape[-1] == 1:  # design matrix @ coefficients
        return (right[..., 0] @ left.T)[..., None]
    return left @ right
