"""Graph transformations of a PyMC model for SBC. The model itself is never mutated."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.logprob.utils import local_remove_check_parameter
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.pytensorf import constant_fold
from pytensor.compile.ops import ViewOp
from pytensor.graph import FunctionGraph, graph_replace, rewrite_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.basic import topo_constant_folding

from checks.arrays import NamedArrays
from checks.gate.interpreter import BatchValue, Interpreter
from checks.sampling.model_structure import remove_initvals, require_fixed_observations
from checks.sbc.study import LOG_LIKELIHOOD

FIRST_DATA_WEIGHT = "first_data_weight"


def get_observations(model: pm.Model) -> NamedArrays:
    """The observed values of each observed variable."""
    require_fixed_observations(model)
    data = Interpreter([model.rvs_to_values[rv] for rv in model.observed_RVs])
    values = data.call([], 1, None)
    return {
        rv.name: np.asarray(value.array, dtype=rv.dtype)
        for rv, value in zip(model.observed_RVs, values, strict=True)
    }


def get_shared_name(name: str) -> str:
    """The name of the shared variable that holds an observed variable's data."""
    return f"{name}_slot"


def share_observations(model: pm.Model, keep_first: bool = False) -> pm.Model:
    """A copy whose observed values are shared variables, replaceable after compilation.

    With `keep_first`, it also has the log-likelihood of the original data, times the shared
    variable `FIRST_DATA_WEIGHT`.
    """
    data = get_observations(model)
    shared_data = {
        name: _copy_dims(
            model[name], pytensor.shared(values, get_shared_name(name), shape=values.shape)
        )
        for name, values in data.items()
    }
    copy = pm.observe(freeze_dims_and_data(remove_initvals(model)), shared_data)
    for rv, initval in model.rvs_to_initial_values.items():
        if initval is not None and not isinstance(initval, pytensor.graph.Variable):
            copy.set_initval(copy[rv.name], initval)
    if keep_first:
        first = {copy[name]: _copy_dims(copy[name], values) for name, values in data.items()}
        weight = pytensor.shared(np.array(1.0), FIRST_DATA_WEIGHT)
        with copy:
            pm.Potential("first_data", weight * _build_log_likelihood(copy.observed_RVs, first))
    return copy


class QuantityEvaluator:
    """Evaluates the deterministics and the joint log-likelihood at given parameter values."""

    def __init__(self, model: pm.Model, names: Sequence[str], observed: Sequence[Any] = ()) -> None:
        """The log-likelihood is that of the variables in `observed`, by default all of them."""
        self.model, self.names, self.observed = model, names, observed or model.observed_RVs
        self._graph = cache(self._build_graph)

    def __call__(self, values: NamedArrays, data: NamedArrays) -> NamedArrays:
        """The quantities in `names` that `values`, each of shape (draw, ...), determine."""
        input_names = tuple(name for name in values if name in self.model.named_vars)
        names, graph = self._graph(input_names, tuple(data))
        draw_count = len(next(iter(values.values())))
        no_failures = np.zeros(draw_count, dtype=bool)
        inputs = [
            BatchValue(values[name].astype(self.model[name].dtype), no_failures)
            for name in input_names
        ]
        results = graph.call([*inputs, *map(BatchValue, data.values())], draw_count, None)
        quantities = values | {
            name: np.repeat([array], draw_count, axis=0) if failed is None else array
            for name, (array, failed) in zip(names, results, strict=True)
        }
        return {name: quantities[name] for name in self.names if name in quantities}

    def _build_graph(
        self, input_names: tuple[str, ...], observed: tuple[str, ...]
    ) -> tuple[list[str], Interpreter]:
        model = self.model
        inputs = {model[name]: _drop_dims(model[name]).type() for name in input_names + observed}
        replacements = {variable: _copy_dims(variable, value) for variable, value in inputs.items()}

        def is_determined(variables: Sequence[Any]) -> bool:
            return set(model.free_RVs).isdisjoint(
                set(ancestors(variables, replacements)) - set(replacements)
            )

        outputs = {
            variable.name: _drop_dims(graph_replace(variable, replacements, strict=False))
            for variable in model.deterministics
            if variable.name in self.names
            and variable not in replacements
            and is_determined([variable])
        }
        parents = [parent for rv in self.observed for parent in rv.owner.inputs]
        if LOG_LIKELIHOOD not in input_names and is_determined(parents):
            with suppress(NotImplementedError):  # a distribution with no logp
                log_likelihood = _build_log_likelihood(self.observed, replacements)
                roots = graph_inputs([log_likelihood])
                if not any(isinstance(root.type, RandomType) for root in roots):  # a Simulator
                    outputs[LOG_LIKELIHOOD] = log_likelihood
        return list(outputs), _build_interpreter(list(outputs.values()), list(inputs.values()))


class RoundingDetector:
    """Finds continuous data that were rounded to 0 or 1, where their density is unbounded."""

    def __init__(self, model: pm.Model) -> None:
        self._evaluators = {
            rv.name: QuantityEvaluator(model, [LOG_LIKELIHOOD], [rv])
            for rv in model.observed_RVs
            if np.dtype(rv.dtype).kind == "f"
        }

    def __call__(self, truth: NamedArrays, data: NamedArrays) -> list[str]:
        """The names of the variables with such values."""
        return [name for name in self._evaluators if self._is_rounded(name, truth, data)]

    def _is_rounded(self, name: str, truth: NamedArrays, data: NamedArrays) -> bool:
        is_zero, is_one = data[name] == 0, data[name] == 1
        if not (truth and (is_zero | is_one).any()):
            return False

        def compute_log_likelihood(offset: float) -> float:
            values = np.select([is_zero, is_one], [offset, 1 - offset], data[name])
            draw = {parameter: value[None] for parameter, value in truth.items()}
            quantities = self._evaluators[name](draw, data | {name: values})
            return float(quantities.get(LOG_LIKELIHOOD, [0.0])[0])

        # A point mass has a finite logp. A value that the model rules out has a falling density.
        if np.isfinite(compute_log_likelihood(0.0)):
            return False
        return compute_log_likelihood(1e-15) > compute_log_likelihood(1e-12)


class ConditionalSimulator:
    """Simulates a model's observed variables conditional on its free variables."""

    def __init__(self, model: pm.Model) -> None:
        self.free, self.observed = model.free_RVs, model.observed_RVs
        inputs = {rv: _drop_dims(rv).type() for rv in self.free}
        replacements = {rv: _copy_dims(rv, value) for rv, value in inputs.items()}
        outputs = graph_replace(self.observed, replacements, strict=False)
        self._graph = _build_interpreter(
            [_drop_dims(output) for output in outputs], list(inputs.values())
        )

    def __call__(self, truth: NamedArrays, rng: np.random.Generator) -> NamedArrays:
        inputs = [BatchValue(truth[rv.name].astype(rv.dtype)) for rv in self.free]
        samples = zip(self.observed, self._graph.call(inputs, 1, rng), strict=True)
        return {
            rv.name: np.where(failed is not None and failed[0], np.nan, array[0])
            for rv, (array, failed) in samples
        }


def get_element_labels(model: pm.Model) -> dict[str, list[str]]:
    """The coordinates of each variable that has one named dimension."""
    return {
        name: [str(label) for label in coords]
        for name, dims in model.named_vars_to_dims.items()
        if len(dims) == 1 and (coords := model.coords.get(dims[0]))
    }


def count_elements(variables: Sequence[Any]) -> int:
    """The total number of scalar elements, computed without drawing from any variable."""
    sizes = [_drop_dims(variable).size for variable in variables]
    folded = constant_fold(sizes, raise_not_constant=False)
    return sum(int(pytensor.tensor.as_tensor(size).eval(mode="FAST_COMPILE")) for size in folded)


def _build_log_likelihood(observed: Sequence[Any], replacements: Mapping[Any, Any]) -> Any:
    """The joint log probability of the `observed` variables at their values in `replacements`."""
    terms = []
    for rv in observed:
        others = {variable: value for variable, value in replacements.items() if variable is not rv}
        logp = pm.logp(graph_replace(rv, others, strict=False), replacements[rv], warn_rvs=False)
        terms.append(_drop_dims(logp).sum())
    return sum(terms[1:], terms[0])


def _build_interpreter(outputs: list[Any], inputs: list[Any]) -> Interpreter:
    """An interpreted graph, because compilation would cost more than all its evaluations."""
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    in2out(_remove_view_op).rewrite(graph)
    rewrite_graph(graph, include=("lower_xtensor",))
    in2out(local_remove_check_parameter).rewrite(graph)
    topo_constant_folding.rewrite(graph)
    return Interpreter(graph.outputs, inputs)


@node_rewriter([ViewOp])  # type: ignore[untyped-decorator]
def _remove_view_op(_: FunctionGraph, node: Any) -> Any:
    """Remove the `ViewOp` of `pm.Deterministic`, which blocks the lowering of xtensors."""
    return list(node.inputs)


def _drop_dims(variable: Any) -> Any:
    """A variable of `pymc.dims` without its dimension names; any other, unchanged."""
    return variable.values if hasattr(variable.type, "dims") else variable


def _copy_dims(variable: Any, value: Any) -> Any:
    """`value` as a tensor, with the dimension names of `variable` if it has any."""
    tensor = pytensor.tensor.as_tensor(value)
    if not hasattr(variable.type, "dims"):
        return tensor
    return pytensor.xtensor.as_xtensor(tensor, dims=variable.type.dims)
