"""Draws from the prior predictive distribution of a PyMC model."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import ancestors

from checks.arrays import Floats
from checks.errors import InputError
from checks.gate import constraints
from checks.gate.constraints import LowAcceptanceError, PotentialRole, PriorChain
from checks.gate.expressions import describe_expression, resolve_expression
from checks.gate.graphs import (
    canonicalize_graph,
    get_core_op,
    get_default_transform,
    lower_xtensors,
)
from checks.gate.interpreter import BatchValue, Interpreter

type DataOverrides = Mapping[Variable, BatchValue]
"""Values that replace those of shared variables."""

_MAX_ARRAY_SIZE = 250_000  # larger arrays leave the processor cache
_COUNT_FAMILIES = ("bernoulli", "binomial", "poisson")


class InvalidParameter(NamedTuple):
    """A parameter check of a distribution that prior draws violate."""

    variable: str
    condition: str
    proportion: float


class _EvaluationError(InputError):
    """An operation of the graph raised for every draw."""


class PriorSampler:
    """Draws variables or expressions from the prior of a model, which is not modified."""

    def __init__(
        self,
        model: pm.Model,
        names: Sequence[Any],
        *,
        long_run: bool = False,
        potentials: Mapping[str, PotentialRole] | None = None,
        chain: PriorChain | None = None,
        seed: int = 0,
    ) -> None:
        """Prepare to draw `names`, each a variable's name, a formula or a PyTensor expression.

        Args:
            long_run: Replace a count by its expected value.
            potentials: The roles of Potentials, which are inferred where omitted. With None, a
                model that has Potentials or needs MCMC is refused, so every draw is independent.
            chain: The draws of an earlier sampler with the same constrained block, for reuse.
            seed: The seed of NUTS.
        """
        self.model, self.names, self.chain = model, list(dict.fromkeys(names)), chain
        self.variables = {name: resolve_expression(model, name) for name in self.names}
        if potentials is None and model.potentials:
            raise InputError(
                f"The Potential {model.potentials[0].name!r} changes the model, and simulation "
                "would ignore it. State a constraint as a distribution, such as pm.Truncated, and "
                "a likelihood as an observed variable."
            )
        outputs = [_build_expectation(v) if long_run else v for v in self.variables.values()]
        self.block = constraints.find_constrained_block(model, outputs, potentials or {})
        # A pilot run gives the shapes and the memory per draw. Both draws may fail by chance,
        # and some of PyMC's graphs are valid only once rewritten, so a failure is retried.
        for pilot_size, is_canonical in (2, False), (50, True):
            self._graph, self._proposal = self._build_interpreters(outputs, is_canonical)
            try:
                if self.chain is None and not self._accepts_proposals(potentials):
                    self.chain = constraints.sample_by_nuts(model, self.block, seed)
                pilot = self._run_batch(pilot_size, np.random.default_rng(0), {}, keep_all=True)
                break
            except _EvaluationError:
                if is_canonical:
                    raise
        sizes = [np.size(value.array) for value in pilot.values() if value.failed is not None]
        self._batch_size = max(1, _MAX_ARRAY_SIZE * pilot_size // max([1, *sizes]))
        self.shapes = {
            name: x.shape[1:] for name, x in self._select_outputs(pilot, pilot_size).items()
        }

    @property
    def is_vectorized(self) -> bool:
        """False if an operation has had to run one draw at a time."""
        return not self._graph.sequential_count

    def get_size(self, name: Any) -> int:
        """The number of elements of `name`."""
        return math.prod(self.shapes[name])

    def draw(self, draw_count: int, rng: np.random.Generator) -> dict[Any, Floats]:
        """Draws of each variable, shape (draw_count, *shape)."""
        batches = list(self.iterate_batches(draw_count, rng))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in self.names}

    def iterate_batches(
        self, draw_count: int, rng: np.random.Generator, data: DataOverrides | None = None
    ) -> Iterator[dict[Any, Floats]]:
        """Draws of each variable, in batches of bounded memory. A draw that failed is NaN."""
        while draw_count > 0:
            batch_size = min(self._batch_size, draw_count)
            yield self._select_outputs(self._run_batch(batch_size, rng, data or {}), batch_size)
            draw_count -= batch_size

    def build_override(self, name: str, value: float) -> tuple[Variable, BatchValue]:
        """The entry of `DataOverrides` that fills the `pm.Data` container `name` with `value`."""
        block = [*self.block.variables, *self.block.potentials]
        container = self.model.named_vars.get(name)
        used = set(ancestors([*self.variables.values(), *block]))
        if not isinstance(container, SharedVariable) or container not in used:
            raise InputError(
                f"There is no pm.Data named {name!r} that the judged variables depend on. "
                f'Make the setting one, as in pm.Normal("b", 0, pm.Data("{name}", 1.0)).'
            )
        if self.chain is not None and container in ancestors(block):
            raise InputError(
                f"{name!r} affects a prior that is sampled by NUTS, so it cannot be swept. "
                "Call vet for each value."
            )
        current = container.get_value()
        if np.issubdtype(current.dtype, np.integer) and value != int(value):
            raise InputError(
                f"{name!r} has an integer dtype, unlike {value}. Initialise it with a float."
            )
        return container, BatchValue(np.full_like(current, value))

    def find_invalid_parameters(self, rng: np.random.Generator) -> list[InvalidParameter]:
        """The parameter checks that a batch of draws violates, in topological order."""
        draw_count = min(self._batch_size, 2_000)
        values, invalid = self._run_batch(draw_count, rng, {}, keep_all=True), []
        for node in self._graph.nodes:
            inputs = [values[variable] for variable in node.inputs]
            with np.errstate(all="ignore"):
                violations = self._graph.find_violations(node, inputs, draw_count)
            for condition, mask in violations.items():
                name = next((v.name for v in node.outputs if v.name), str(node.op.name))
                invalid.append(InvalidParameter(name, condition, float(mask.mean())))
        return invalid

    def _build_interpreters(
        self, outputs: list[Variable], is_canonical: bool
    ) -> tuple[Interpreter, Interpreter]:
        """The graph from the block to `outputs`, and that of the block and its log weights."""
        block = [*self.block.variables, *(self.block.log_weights or [])]
        parents = set(ancestors([*outputs, *block]))
        sortable = [
            rv
            for rv in self.model.free_RVs
            if rv in parents and constraints.is_sortable(self.model, rv)
        ]
        graph = lower_xtensors([*outputs, *block, *sortable])
        for index in range(-len(sortable), 0):
            graph = graph_replace(graph, {graph[index]: pt.sort(graph[index])})
        graph = canonicalize_graph(graph) if is_canonical else graph
        outputs, block = graph[: len(outputs)], graph[len(outputs) :][: len(block)]
        return (
            Interpreter(outputs, block[: len(self.block.variables)], stabilize=True),
            Interpreter(block, stabilize=True),
        )

    def _accepts_proposals(self, potentials: Mapping[str, PotentialRole] | None) -> bool:
        """Whether rejection sampling is efficient. Raises if not, and MCMC is not allowed."""
        try:
            if self.block.log_weights is None:
                names = ", ".join(variable.name for variable in self.block.variables)
                raise LowAcceptanceError(f"The prior of {names} cannot be sampled without MCMC.")
            self._sample_block(1, np.random.default_rng(0), {})
        except LowAcceptanceError:
            if potentials is None:
                raise
            return False
        return True

    def _sample_block(
        self, draw_count: int, rng: np.random.Generator, data: DataOverrides
    ) -> list[BatchValue]:
        variables = self.block.variables
        if not variables:
            return []
        if self.chain is None:
            with self._wrap_errors():
                return constraints.sample_by_rejection(
                    self._proposal, len(variables), draw_count, rng, data
                )
        arrays = [self.chain.draws[variable.name] for variable in variables]
        rows = rng.integers(len(arrays[0]), size=draw_count)
        return [BatchValue(array[rows], np.zeros(draw_count, dtype=bool)) for array in arrays]

    def _run_batch(
        self, draw_count: int, rng: np.random.Generator, data: DataOverrides, keep_all: bool = False
    ) -> dict[Variable, BatchValue]:
        block = zip(self._graph.inputs, self._sample_block(draw_count, rng, data), strict=True)
        with self._wrap_errors():
            return self._graph.run(draw_count, rng, {**data, **dict(block)}, keep_all)

    def _select_outputs(
        self, values: Mapping[Variable, BatchValue], draw_count: int
    ) -> dict[Any, Floats]:
        draws = {}
        for name, output in zip(self.names, self._graph.outputs, strict=True):
            if values[output].is_ragged:
                raise InputError(
                    f"The shape of {describe_expression(self.model, name)} is random. "
                    "Give it a fixed shape, or judge its sum."
                )
            draws[name] = _mask_failures(values[output], draw_count)
        return draws

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # a user's own `random` function may raise anything
            names = ", ".join(describe_expression(self.model, name) for name in self.names)
            reason = str(error).partition("\n")[0]
            raise _EvaluationError(f"Cannot simulate {names}: {reason}") from error


def list_element_labels(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[str]:
    """'rate[Northgate]', 'rate[Riverside]', ...: by coordinate where the model has them."""
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    coords = [model.coords.get(dim) for dim in dims]
    axes = [c if c and len(c) == n else range(n) for c, n in zip(coords, shape, strict=True)]
    indices = itertools.product(*(map(str, axis) for axis in axes))
    return [f"{name}[{', '.join(index)}]" if index else name for index in indices]


def get_unsplit_name(model: pm.Model, name: str) -> str:
    """The user's name for an observed variable, which PyMC splits in two if values are missing."""
    unsplit = name.removesuffix("_observed")
    return unsplit if {unsplit, f"{unsplit}_unobserved"} <= model.named_vars.keys() else name


def find_priors(model: pm.Model, names: Sequence[str]) -> list[Variable]:
    """The free variables that the named ones depend on."""
    parents = set(ancestors([model[name] for name in names]))
    return [rv for rv in model.free_RVs if rv in parents]


def is_success_count(variable: Variable) -> bool:
    """Whether `variable` counts successes in a number of trials, and so is a scaled proportion."""
    name = getattr(get_core_op(variable), "name", "")
    return name in ("binomial", "beta_binomial", "multinomial", "dirichlet_multinomial")


def is_unbounded(model: pm.Model, variable: Variable) -> bool:
    """Whether the graph implies that `variable` has no upper bound."""
    while isinstance(get_core_op(variable), ViewOp | scalar.Identity):
        variable = variable.owner.inputs[0]
    if variable in model.basic_RVs:
        return getattr(get_default_transform(variable), "name", "") == "log"
    return isinstance(get_core_op(variable), scalar.Exp)


def _build_expectation(variable: Variable) -> Variable:
    if getattr(variable.owner and variable.owner.op, "name", "") not in _COUNT_FAMILIES:
        return variable
    mean = math.prod(variable.owner.op.dist_params(variable.owner))  # p, n * p, or the rate
    return pt.broadcast_to(mean, variable.shape)


def _mask_failures(value: BatchValue, draw_count: int) -> Floats:
    """The draws as floats, with NaN in those that failed."""
    array = np.asarray(value.array, dtype=float)
    if value.failed is None:
        return np.repeat(array[None], draw_count, axis=0)
    if value.array.dtype == np.int64:  # a count that overflowed is cast to the int64 limit
        array[np.abs(array) >= 2.0**63] = np.nan
    if value.failed.any():
        array = array.copy()
        array[value.failed] = np.nan
    return array
