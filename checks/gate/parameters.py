"""The constant parameters of a model's priors: how they may change, and models with new values."""

import json
import keyword
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape

from checks.arrays import Floats
from checks.gate.constraints import is_ascending_order, list_constraints
from checks.gate.graphs import copy_model, depends_on_rng, get_core_op, lower_xtensors
from checks.gate.interpreter import Interpreter

type ParameterValues = Mapping[str, Floats]
"""Values by the keyword that the `pm.` constructor takes."""


class PriorFamily(NamedTuple):
    """A distribution's parameters, and the changes to them that keep the family."""

    name: str
    """The class in `pymc`."""
    keywords: tuple[str | None, ...]
    """The keyword of each parameter of the graph node, or None if the constructor has none."""
    location: tuple[str, ...]
    """The parameters that a shift adds to."""
    scalings: tuple[Mapping[str, float], ...]
    """Each maps parameters to the power of a factor. The first widens or enlarges the draws."""
    reciprocals: tuple[str, ...] = ()
    """The keywords whose reciprocal the node takes."""


def _define_location_scale(name: str, *keywords: str, at: int = 0) -> PriorFamily:
    """A family whose location and scale are the parameters `at` and `at + 1`."""
    return PriorFamily(name, keywords, (keywords[at],), ({keywords[at + 1]: 1},))


_ALPHA_BETA = ("alpha", "beta")
_CONCENTRATION = {"alpha": -1, "beta": -1}
_FAMILIES = {
    "normal": _define_location_scale("Normal", "mu", "sigma"),
    "lognormal": _define_location_scale("LogNormal", "mu", "sigma"),
    "cauchy": _define_location_scale("Cauchy", "alpha", "beta"),
    "laplace": _define_location_scale("Laplace", "mu", "b"),
    "logistic": _define_location_scale("Logistic", "mu", "s"),
    "gumbel": _define_location_scale("Gumbel", "mu", "beta"),
    "t": _define_location_scale("StudentT", "nu", "mu", "sigma", at=1),
    "skewnormal": _define_location_scale("SkewNormal", "mu", "sigma", "alpha"),
    "truncated_normal": _define_location_scale("TruncatedNormal", "mu", "sigma", "lower", "upper"),
    "multivariate_normal": PriorFamily("MvNormal", ("mu", "cov"), ("mu",), ({"cov": 2},)),
    "uniform": PriorFamily(
        "Uniform",
        ("lower", "upper"),
        ("lower", "upper"),
        ({"lower": 1, "upper": 1}, {"upper": 1}, {"lower": 1}),
    ),
    "halfnormal": PriorFamily("HalfNormal", (None, "sigma"), (), ({"sigma": 1},)),
    "halfcauchy": PriorFamily("HalfCauchy", ("beta",), (), ({"beta": 1},)),
    "halfstudentt": PriorFamily("HalfStudentT", ("nu", "sigma"), (), ({"sigma": 1},)),
    "ZeroSumNormal": PriorFamily("ZeroSumNormal", ("sigma", None), (), ({"sigma": 1},)),
    "exponential": PriorFamily("Exponential", ("lam",), (), ({"lam": -1},), ("lam",)),
    "gamma": PriorFamily("Gamma", _ALPHA_BETA, (), ({"beta": -1}, _CONCENTRATION), ("beta",)),
    "invgamma": PriorFamily("InverseGamma", _ALPHA_BETA, (), ({"beta": 1}, _CONCENTRATION)),
    "weibull": PriorFamily("Weibull", _ALPHA_BETA, (), ({"beta": 1}, {"alpha": -1})),
    "pareto": PriorFamily("Pareto", ("alpha", "m"), (), ({"m": 1}, {"alpha": -1})),
    "beta": PriorFamily("Beta", _ALPHA_BETA, (), ({"beta": -1}, {"alpha": 1}, _CONCENTRATION)),
    "dirichlet": PriorFamily("Dirichlet", ("a",), (), ({"a": -1},)),
    "poisson": PriorFamily("Poisson", ("mu",), (), ({"mu": 1},)),
}


class PriorChange(NamedTuple):
    """New parameter values for one prior."""

    name: str
    """The free variable. The prior is its own, or that of a `.dist` passed to it."""
    before: ParameterValues
    after: ParameterValues
    old_prior: str
    new_prior: str
    code: str
    """The line that defines the new prior."""


@dataclass(frozen=True, eq=False)
class AdjustablePrior:
    """A distribution in a known family with at least one constant parameter."""

    rv: Variable
    """The free variable that `node` defines, or is an unnamed component of."""
    node: Apply
    family: PriorFamily
    values: ParameterValues
    """The constant parameters."""

    @property
    def input_indices(self) -> dict[str, int]:
        """The index in `node.inputs` of each parameter."""
        offset = len(self.node.inputs) - len(self.family.keywords)
        return {name: offset + i for i, name in enumerate(self.family.keywords) if name}

    def convert_to_input(self, name: str, value: Floats) -> Floats:
        """The value of the node's input that corresponds to `value` of the keyword `name`."""
        return np.asarray(1 / value if name in self.family.reciprocals else value, dtype=float)

    def describe_change(self, model: pm.Model, values: ParameterValues) -> PriorChange:
        """The record of replacing this prior's constant parameters with `values`."""
        is_named = self.node is self.rv.owner
        subject = f"{self.rv.name} ~ " if is_named else f"the component of {self.rv.name} ~ "
        summaries = (self._format_arguments(model, v, 6).values() for v in (self.values, values))
        old, new = (f"{subject}{self.family.name}({', '.join(texts)})" for texts in summaries)
        arguments = [f"{k}={v}" for k, v in self._format_arguments(model, values, None).items()]
        arguments += self._list_options(model) if is_named else self._list_shape()
        name = json.dumps(self.rv.name, ensure_ascii=False)
        if not is_named:
            code = f"pm.{self.family.name}.dist({', '.join(arguments)})  # in {name}"
        else:
            module = "pmd" if hasattr(self.rv.type, "dims") else "pm"
            code = f"{module}.{self.family.name}({', '.join([name, *arguments])})"
            code = f"{self.rv.name} = {code}" if _is_identifier(self.rv.name) else code
        return PriorChange(self.rv.name, self.values, values, old, new, code)

    def _format_arguments(
        self, model: pm.Model, values: ParameterValues, max_size: int | None
    ) -> dict[str, str]:
        """The source text of each parameter. '...' stands for an expression or a long array."""
        arguments = {}
        for name, index in self.input_indices.items():
            source = self.node.inputs[index]
            while isinstance(get_core_op(source), DimShuffle):
                source = source.owner.inputs[0]
            if name in values:
                arguments[name] = _format_array(values[name], max_size)
            elif source.name in model.named_vars and name not in self.family.reciprocals:
                label = source.name
                arguments[name] = label if _is_identifier(label) else f"model[{label!r}]"
            else:
                arguments[name] = "..."
        return arguments

    def _list_options(self, model: pm.Model) -> list[str]:
        """The keyword arguments that keep the variable's shape, transform and initial value."""
        dims = model.named_vars_to_dims.get(self.rv.name)
        options = [f"dims={tuple(dims)!r}"] if dims else self._list_shape()
        if self.family.name == "ZeroSumNormal" and self.node.op.ndim_supp > 1:
            options.append(f"n_zerosum_axes={self.node.op.ndim_supp}")
        if constraints := list_constraints(model, self.rv):
            is_ordered = is_ascending_order(constraints)
            options.append(
                f"transform={'pm.distributions.transforms.ordered' if is_ordered else '...'}"
            )
        initval = model.rvs_to_initial_values.get(self.rv)
        if constraints and not isinstance(initval, str | Variable | None):
            options.append(f"initval={np.asarray(initval).tolist()}")
        return options

    def _list_shape(self) -> list[str]:
        output = self.node.default_output()
        shape = output.type.shape
        if None in shape:
            draw = Interpreter(lower_xtensors([output])).call([], 1, np.random.default_rng(0))[0]
            shape = draw.array.shape[1:]
        return [f"shape={shape}"] if shape else []


def find_adjustable_priors(model: pm.Model, outputs: Sequence[Variable]) -> list[AdjustablePrior]:
    """The adjustable priors on which `outputs` depend, in the model's order."""
    parents, named = set(ancestors(outputs)), set(model.basic_RVs)
    priors: dict[Apply, AdjustablePrior] = {}
    for rv in filter(parents.__contains__, model.free_RVs):

        def list_inputs(variable: Variable, rv: Variable = rv) -> list[Variable]:
            is_boundary = variable in named and variable is not rv
            if is_boundary or variable.owner is None or isinstance(variable.owner.op, Shape):
                return []
            return list(variable.owner.inputs)

        for variable in walk([rv], list_inputs):
            family = _FAMILIES.get(getattr(get_core_op(variable), "name", ""))
            if family and (variable is rv or variable not in named):
                values = _read_constant_parameters(variable.owner, family)
                prior = AdjustablePrior(rv, variable.owner, family, values)
                if values:
                    priors.setdefault(variable.owner, prior)
    return list(priors.values())


def replace_parameters(
    model: pm.Model, inputs: Mapping[AdjustablePrior, Mapping[str, Any]]
) -> pm.Model:
    """A copy of `model` in which the nodes of the priors take new inputs, given by keyword."""

    def replace_inputs(graph: FunctionGraph, clones: Mapping[Variable, Variable]) -> None:
        for prior, new_inputs in inputs.items():
            node = clones[prior.node.outputs[0]].owner  # the generator output, which is not wrapped
            arguments = list(node.inputs)
            for name, value in new_inputs.items():
                index, tensor = prior.input_indices[name], pt.as_tensor(value)
                if hasattr(node.inputs[index].type, "dims"):
                    from pytensor.xtensor import as_xtensor

                    tensor = as_xtensor(tensor, dims=node.inputs[index].type.dims)
                arguments[index] = tensor
            outputs = zip(node.outputs, node.op.make_node(*arguments).outputs, strict=True)
            graph.replace_all(outputs, import_missing=True)

    copy = copy_model(model, replace_inputs)
    for prior in inputs:  # an initial value may be outside the new support, but an order needs it
        if not list_constraints(model, prior.rv):
            copy.set_initval(copy[prior.rv.name], None)
    return copy


def _read_constant_parameters(node: Apply, family: PriorFamily) -> dict[str, Floats]:
    inputs = zip(family.keywords, node.inputs[-len(family.keywords) :], strict=True)
    constants = {
        name: variable for name, variable in inputs if name and not depends_on_rng(variable)
    }
    results = Interpreter(lower_xtensors(list(constants.values()))).call([], 1, None)
    arrays = (np.asarray(result.array, dtype=float) for result in results)
    return {
        name: 1 / array if name in family.reciprocals else array
        for name, array in zip(constants, arrays, strict=True)
    }


def _format_array(values: Floats, max_size: int | None) -> str:
    """`values` as a Python literal, without the axes that broadcasting restores."""
    while values.ndim and len(values) == 1:
        values = values[0]
    if values.ndim == 0:
        return f"{values:.7g}" if math.isfinite(values) else "None"
    if max_size is not None and values.size > max_size:
        return "..."
    return f"[{', '.join(_format_rows(row) for row in values)}]"


def _format_rows(values: Floats) -> str:
    return f"[{', '.join(map(_format_rows, values))}]" if values.ndim else f"{values:.7g}"


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)
