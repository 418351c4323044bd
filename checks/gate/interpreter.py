"""Run a PyTensor graph on thousands of draws at once, in NumPy, without compilation.

A value that differs between draws has an extra leading axis. The operations that are tested equal
to PyMC's run on all draws together, and PyTensor runs every other one a draw at a time. A draw in
which an operation raises, or a distribution has an invalid parameter, is marked as failed.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Constant, Variable, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType, RandomType
from pytensor.tensor.shape import Shape
from scipy import sparse

from checks.arrays import Bools
from checks.gate import kernels, random_kernels
from checks.gate.graphs import is_random_node, list_parameter_conditions, stabilize_graph
from checks.gate.kernels import Kernel
from checks.gate.random_kernels import LogTail, is_vectorized_rv

_NUMERICAL_ERRORS = (ValueError, ArithmeticError, IndexError, AssertionError)


class BatchValue(NamedTuple):
    array: Any
    failed: Bools | None = None
    """Mask of the draws in which an ancestor failed. None if the value is constant over draws."""

    @property
    def is_ragged(self) -> bool:
        """Whether `array` holds an object for each draw: a sparse matrix, or a random shape."""
        return self.failed is not None and self.array.dtype == object


class Interpreter:
    """Evaluates the graph from `inputs` to `outputs` on a batch of draws."""

    def __init__(
        self, outputs: Sequence[Variable], inputs: Sequence[Variable] = (), stabilize: bool = False
    ) -> None:
        """With `stabilize`, unstable expressions are first rewritten as in PyMC's compilation."""
        if stabilize:
            outputs, inputs = stabilize_graph(outputs, inputs)
        self.outputs, self.inputs, self._stabilize = outputs, inputs, stabilize
        self.nodes = list(toposort(outputs, blockers=inputs))
        self.sequential_count = 0
        """The number of times that a node was evaluated one draw at a time."""
        variables = [*outputs, *(variable for node in self.nodes for variable in node.inputs)]
        leaves = {variable for variable in variables if variable.owner is None} - set(inputs)
        self._constants = {v: BatchValue(v.data) for v in leaves if isinstance(v, Constant)}
        self._shared = leaves - self._constants.keys()
        self._last_users = {v: node for node in self.nodes for v in node.inputs if v not in outputs}
        self._kernels: dict[tuple[Apply, tuple[bool, ...]], Kernel] = {}
        self._inner: dict[Apply, Interpreter] = {}
        self._checks: dict[Apply, _ParameterCheck] = {}

    @np.errstate(all="ignore")  # as in PyTensor, overflow and NaN are values and not warnings
    def run(
        self,
        draw_count: int,
        rng: Any,
        given: Mapping[Variable, BatchValue],
        keep_all: bool = False,
    ) -> dict[Variable, BatchValue]:
        """The values of `outputs`, and with `keep_all` those of every other variable.

        `given` holds `inputs`, and overrides shared variables.
        """
        values = self._constants | {v: _read_shared(v) for v in self._shared} | dict(given)
        for node in self.nodes:
            if node.outputs[0] in self._constants:
                continue
            inputs = [values[variable] for variable in node.inputs]
            results = self._evaluate_node(node, inputs, draw_count, rng)
            for variable, value in zip(node.outputs, results, strict=True):
                values.setdefault(variable, value)
            if all(variable in self._constants for variable in node.inputs):
                self._constants.update(zip(node.outputs, results, strict=True))
            for variable in () if keep_all else node.inputs:  # reused memory stays in the cache
                if self._last_users.get(variable) is node:
                    values.pop(variable, None)
        return values

    def call(self, inputs: Iterable[BatchValue], draw_count: int, rng: Any) -> list[BatchValue]:
        """The values of `outputs` for the given values of `inputs`."""
        values = self.run(draw_count, rng, dict(zip(self.inputs, inputs, strict=True)))
        return [values[output] for output in self.outputs]

    def find_violations(
        self, node: Apply, inputs: Sequence[BatchValue], draw_count: int
    ) -> dict[str, Bools]:
        """For each parameter check of the distribution `node`, the draws that violate it."""
        is_distribution = isinstance(node.op, RandomVariable | SymbolicRandomVariable)
        if not is_distribution or any(value.is_ragged for value in inputs):
            return {}
        if node not in self._checks:
            self._checks[node] = (
                _get_library_check(node.op, tuple(variable.type for variable in node.inputs))
                if is_vectorized_rv(node)
                else _ParameterCheck(node)
            )
        return self._checks[node].find_violations(inputs, draw_count)

    def _evaluate_node(
        self, node: Apply, inputs: list[BatchValue], draw_count: int, rng: Any
    ) -> list[BatchValue]:
        op, arrays = node.op, [value.array for value in inputs]
        varying = tuple(value.failed is not None for value in inputs)
        if any(value.is_ragged for value in inputs):
            return self._evaluate_sequentially(
                node, inputs, _merge_failures(inputs, draw_count), rng
            )
        if isinstance(op, IfElse):
            return _select_branches(inputs[0], inputs[1:])
        if is_random_node(node):
            return self._sample_node(node, inputs, draw_count, rng)
        if _has_batched_inner_graph(op, varying):
            return self._evaluate_inner_graph(node, inputs, draw_count, rng)
        if not any(varying):
            return [BatchValue(array) for array in self._get_kernel(node, varying)(*arrays)]
        if isinstance(op, Shape):
            return [BatchValue(np.array(arrays[0].shape[1:], dtype=np.int64))]

        failed = _merge_failures(inputs, draw_count)
        if isinstance(op, CheckAndRaise):
            holds = reduce(np.logical_and, arrays[1:], np.True_)
            return [BatchValue(_repeat_draws(inputs[0], draw_count), failed | ~holds)]
        if isinstance(op, kernels.VECTORIZED_OPS):
            try:
                results = self._get_kernel(node, varying)(*arrays)
                return [BatchValue(array, failed) for array in results]
            except _NUMERICAL_ERRORS:
                pass  # some draws are at fault, which the loop below isolates
        return self._evaluate_sequentially(node, inputs, failed, rng)

    def _sample_node(
        self, node: Apply, inputs: list[BatchValue], draw_count: int, rng: Any
    ) -> list[BatchValue]:
        violations = self.find_violations(node, inputs, draw_count).values()
        failed = reduce(np.logical_or, violations, _merge_failures(inputs, draw_count))
        varying = tuple(value.failed is not None for value in inputs)
        if is_vectorized_rv(node) and not varying[1]:
            return [BatchValue(None), self._sample_vectorized(node, inputs, failed, rng)]
        if isinstance(node.op, TruncatedRV) and _uses_rejection_sampling(node.op):
            return self._sample_truncated(node, inputs, failed, rng)
        if not _has_batched_inner_graph(node.op, varying):
            return self._evaluate_sequentially(node, inputs, failed, rng)
        return [
            value
            if value.array is None
            else BatchValue(_repeat_draws(value, draw_count), failed | _get_failures(value))
            for value in self._evaluate_inner_graph(node, inputs, draw_count, rng)
        ]

    def _sample_vectorized(
        self, node: Apply, inputs: list[BatchValue], failed: Bools, rng: Any
    ) -> BatchValue:
        arrays = [v.array.toarray() if sparse.issparse(v.array) else v.array for v in inputs]
        overflows = random_kernels.find_overflows(node, arrays)
        if np.any(overflows):
            is_varying = np.ndim(overflows) > node.outputs[1].ndim
            failed = failed | (not is_varying or overflows.reshape(len(failed), -1).any(axis=1))
        if failed.all() and (core_shape := random_kernels.get_core_shape(node, arrays)) is not None:
            shape = (len(failed), *random_kernels.get_batch_shape(node, arrays), *core_shape)
            return BatchValue(np.zeros(shape, node.outputs[1].dtype), failed)
        if failed.any():  # failed draws borrow valid parameters, so that the batch does not raise
            rows = np.where(failed, failed.argmin(), np.arange(len(failed)))
            arrays = [
                a if v.failed is None else a[rows] for a, v in zip(arrays, inputs, strict=True)
            ]
        try:
            return BatchValue(random_kernels.draw_batch(node, arrays, len(failed), rng), failed)
        except _NUMERICAL_ERRORS:
            return self._evaluate_sequentially(node, inputs, failed, rng)[1]

    def _sample_truncated(
        self, node: Apply, inputs: list[BatchValue], failed: Bools, rng: Any
    ) -> list[BatchValue]:
        base = node.op.base_rv_op.make_node(*node.inputs[:-2])
        values, base_failed = self._sample_vectorized(base, inputs[:-2], failed, rng)
        assert base_failed is not None
        arrays = [
            np.broadcast_to(
                array if mask is None else kernels.align_axes(array, values.ndim), values.shape
            )
            for array, mask in inputs[2:]
        ]
        is_outside = (values < arrays[-2]) | (values > arrays[-1])
        is_outside[base_failed] = False
        get_log_tails = partial(_get_log_tails, base.op, tuple(a.dtype.name for a in arrays[:-2]))
        has_underflow = random_kernels.resample_truncated(
            values, is_outside, arrays, base.op, get_log_tails, rng
        )
        failed = base_failed | has_underflow.reshape(len(failed), -1).any(axis=1)
        return [BatchValue(values, failed), *(BatchValue(None) for _ in node.outputs[1:])]

    def _evaluate_inner_graph(
        self, node: Apply, inputs: list[BatchValue], draw_count: int, rng: Any
    ) -> list[BatchValue]:
        if node not in self._inner:
            arguments = [variable.type() for variable in node.op.inner_inputs]
            outputs = node.op.fgraph.bind(arguments)
            # A library's subgraph is stable already, and rewriting could fold it into its own op.
            is_user_defined = type(node.op) is OpFromGraph or isinstance(
                node.op, Scan | CustomSymbolicDistRV
            )
            self._inner[node] = Interpreter(outputs, arguments, self._stabilize and is_user_defined)
        inner = self._inner[node]
        if isinstance(node.op, Scan):
            results = _run_scan(node.op, inner, inputs, draw_count, rng)
        else:
            results = inner.call(inputs, draw_count, rng)
        self.sequential_count += inner.sequential_count
        inner.sequential_count = 0
        return results

    def _evaluate_sequentially(
        self, node: Apply, inputs: list[BatchValue], failed: Bools, rng: Any
    ) -> list[BatchValue]:
        """Evaluate one draw at a time, and mark those that raise as failed."""
        self.sequential_count += 1
        kernel, failed = self._get_kernel(node, (False,) * len(inputs)), failed.copy()
        is_generator = [isinstance(variable.type, RandomType) for variable in node.inputs]
        results: dict[int, Sequence[Any]] = {}
        for draw in range(len(failed)):
            arrays = [
                rng.spawn(1)[0] if takes_rng else _select_draw(value, draw)
                for value, takes_rng in zip(inputs, is_generator, strict=True)
            ]
            try:
                if is_vectorized_rv(node):
                    results[draw] = [None, random_kernels.draw_batch(node, arrays, 1, rng)[0]]
                else:
                    results[draw] = kernel(*arrays)
            except _NUMERICAL_ERRORS:
                failed[draw] = True
                if draw == len(failed) - 1 and not results:
                    raise
        placeholder = next(iter(results.values()))
        rows = [results.get(draw, placeholder) for draw in range(len(failed))]
        return [
            BatchValue(None)
            if isinstance(variable.type, RandomType)
            else BatchValue(_stack_draws(column), failed)
            for variable, column in zip(node.outputs, zip(*rows, strict=True), strict=True)
        ]

    def _get_kernel(self, node: Apply, varying: tuple[bool, ...]) -> Kernel:
        if (node, varying) not in self._kernels:
            self._kernels[node, varying] = kernels.build_numpy_kernel(node, varying) or (
                _build_vectorized_kernel(node, varying)
                if any(varying)
                else kernels.build_python_kernel(node)
            )
        return self._kernels[node, varying]


class _ParameterCheck:
    """The conditions that a distribution's own log density puts on its parameters."""

    def __init__(self, node: Apply) -> None:
        conditions = list_parameter_conditions(node)
        self._messages = [message for _, message in conditions]
        self._graph = Interpreter([condition for condition, _ in conditions], node.inputs)

    def find_violations(self, inputs: Sequence[BatchValue], draw_count: int) -> dict[str, Bools]:
        violations: dict[str, Bools] = {}
        results = self._graph.call(inputs, draw_count, None)
        for message, (holds, failed) in zip(self._messages, results, strict=True):
            if not np.all(holds):
                by_draw = np.reshape(holds, (1 if failed is None else draw_count, -1)).all(axis=1)
                violations[message] = violations.get(message, np.zeros(draw_count, bool)) | ~by_draw
        return violations


@lru_cache(maxsize=256)
def _get_library_check(op: RandomVariable, input_types: tuple[Any, ...]) -> _ParameterCheck:
    """The check of a library distribution, which depends only on the types of its inputs."""
    return _ParameterCheck(op.make_node(*(input_type() for input_type in input_types)))


@cache
def _get_log_tails(op: RandomVariable, dtypes: tuple[str, ...]) -> tuple[LogTail, LogTail]:
    """PyMC's log CDF and log survival function of `op`, as functions of vectors."""
    arguments = [TensorType(dtype, (None,))() for dtype in ("float64", *dtypes)]
    rv = op.make_node(RandomGeneratorType()(), None, *arguments[1:]).default_output()

    def build_function(log_tail: Variable) -> LogTail:
        graph = Interpreter([log_tail], arguments, stabilize=True)
        return lambda *arrays: graph.call(map(BatchValue, arrays), 1, None)[0].array

    return build_function(pm.logcdf(rv, arguments[0])), build_function(pm.logccdf(rv, arguments[0]))


def _build_vectorized_kernel(node: Apply, varying: tuple[bool, ...]) -> Kernel:
    """`node` with an axis of draws on its `varying` inputs, by PyTensor's `vectorize_graph`."""
    arguments = [variable.type() for variable in node.inputs]
    inputs = [
        v if isinstance(v, Constant) else a for v, a in zip(node.inputs, arguments, strict=True)
    ]
    batched = {
        argument: TensorType(argument.dtype, (None, *getattr(argument.type, "shape", ())))()
        for argument, varies in zip(arguments, varying, strict=True)
        if varies
    }
    outputs = vectorize_graph(node.clone_with_new_inputs(inputs).outputs, batched)
    graph = Interpreter(outputs, [batched.get(argument, argument) for argument in arguments])
    return lambda *arrays: [value.array for value in graph.call(map(BatchValue, arrays), 1, None)]


def _has_batched_inner_graph(op: Any, varying: tuple[bool, ...]) -> bool:
    """True for a subgraph, and for a loop with a fixed number of steps."""
    if isinstance(op, Scan):
        return not (op.info.as_while or op.info.n_mit_mot or varying[0])
    return isinstance(op, OpFromGraph)


def _run_scan(
    op: Scan, body: Interpreter, inputs: list[BatchValue], draw_count: int, rng: Any
) -> list[BatchValue]:
    """Run the loop `op`, with each step on all draws at once."""
    step_count, all_taps = int(inputs[0].array), op.info.tap_array
    sequences = [_unstack(value) for value in op.outer_seqs(inputs)]
    buffers = [_unstack(value) for value in (*op.outer_mitsot(inputs), *op.outer_sitsot(inputs))]
    traces = [buffer[: -min(taps)] for buffer, taps in zip(buffers, all_taps, strict=True)]
    traces += [[] for _ in range(op.info.n_nit_sot)]
    untraced = list(op.outer_untraced_sit_sot(inputs))
    for step in range(step_count):
        states = [trace[tap] for trace, taps in zip(traces, all_taps, strict=False) for tap in taps]
        current = [sequence[step] for sequence in sequences]
        results = body.call(
            [*current, *states, *untraced, *op.outer_non_seqs(inputs)], draw_count, rng
        )
        for trace, result in zip(traces, results, strict=False):
            trace.append(result)
        untraced = results[len(traces) :]
    return [*(_stack(trace, draw_count) for trace in traces), *untraced]


def _select_branches(condition: BatchValue, branches: list[BatchValue]) -> list[BatchValue]:
    """`ifelse`. A failure counts only in the branch that a draw takes."""
    if_true, if_false = branches[: len(branches) // 2], branches[len(branches) // 2 :]
    if condition.failed is None:
        return if_true if condition.array else if_false
    is_true, results = condition.array != 0, []
    for pair in zip(if_true, if_false, strict=True):
        first, second = (_repeat_draws(value, len(is_true)) for value in pair)
        if first.shape != second.shape:
            raise NotImplementedError("the branches of an ifelse differ in shape.")
        array = np.where(kernels.align_axes(is_true, first.ndim), first, second)
        failed = condition.failed | np.where(is_true, *map(_get_failures, pair))
        results.append(BatchValue(array, failed))
    return results


def _uses_rejection_sampling(op: TruncatedRV) -> bool:
    """Whether PyMC draws `op` by rejection, because its base has no quantile function."""
    has_loop = any(isinstance(node.op, Scan) for node in op.fgraph.apply_nodes)
    return has_loop and isinstance(op.base_rv_op, RandomVariable)


def _merge_failures(values: Iterable[BatchValue], draw_count: int) -> Bools:
    masks = [value.failed for value in values if value.failed is not None]
    return reduce(np.logical_or, masks) if masks else np.zeros(draw_count, dtype=bool)


def _get_failures(value: BatchValue) -> Any:
    return False if value.failed is None else value.failed


def _repeat_draws(value: BatchValue, draw_count: int) -> Any:
    """`value.array` with an axis of draws."""
    if value.failed is None:
        return np.broadcast_to(value.array, (draw_count, *np.shape(value.array)))
    return value.array


def _select_draw(value: BatchValue, draw: int) -> Any:
    if value.failed is None:
        return value.array
    return value.array[draw] if value.is_ragged else value.array[draw, ...]


def _stack_draws(draws: Sequence[Any]) -> Any:
    if len({np.shape(draw) for draw in draws}) == 1 and not sparse.issparse(draws[0]):
        return np.array(draws)
    return np.fromiter(draws, dtype=object)


def _unstack(value: BatchValue) -> list[BatchValue]:
    """The slices of `value` along the first axis of its variable."""
    steps = value.array if value.failed is None else np.moveaxis(value.array, 1, 0)
    return [BatchValue(np.asarray(step), value.failed) for step in steps]


def _stack(values: list[BatchValue], draw_count: int) -> BatchValue:
    if all(value.failed is None for value in values):
        return BatchValue(np.array([value.array for value in values]))
    array = np.stack([_repeat_draws(value, draw_count) for value in values], axis=1)
    return BatchValue(array, _merge_failures(values, draw_count))


def _read_shared(variable: Variable) -> BatchValue:
    is_generator = isinstance(variable.type, RandomType)
    return BatchValue(None if is_generator else variable.get_value(borrow=True))
