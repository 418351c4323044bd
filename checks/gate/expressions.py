"""Resolution of a name, a formula such as 'home - away' or a PyTensor expression in a model."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import ancestors

from checks.errors import InputError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: pt.power,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "exp": pt.exp,
    "log": pt.log,
    "sqrt": pt.sqrt,
}


def resolve_expression(model: pm.Model, expression: str | Variable) -> Variable:
    """The variable of `model` that `expression` denotes.

    A PyTensor expression is matched by the names of its variables, so that it also applies to a
    copy of the model on which it was built.
    """
    if not isinstance(expression, str):
        named = _find_named_parents(expression, lambda name: name in model.named_vars)
        if not named:
            raise InputError(f"The expression {expression} uses no variable of the model.")
        replacements = {v: model[v.name] for v in named if v is not model[v.name]}
        return graph_replace(expression, replacements, strict=False)
    if expression in model.named_vars:
        return model[expression]
    try:
        return pt.as_tensor(
            _evaluate_formula(model, ast.parse(expression.strip(), mode="eval").body)
        )
    except InputError:
        raise
    except SyntaxError:
        raise InputError.unknown("variable", expression, model.named_vars) from None
    except (TypeError, ValueError, IndexError, ArithmeticError, RecursionError) as error:
        raise InputError(f"Cannot evaluate var={expression!r}: {error}") from error


def describe_expression(model: pm.Model, expression: str | Variable) -> str:
    """A label for `expression`: its text or name, else 'f(home, away)'."""
    if isinstance(expression, str):
        return expression
    named = _find_named_parents(expression, lambda name: name in model.named_vars)
    return expression.name or f"f({', '.join(sorted(variable.name for variable in named))})"


def _find_named_parents(expression: Variable, is_known: Callable[[str], bool]) -> list[Variable]:
    named = [variable for variable in ancestors([expression]) if is_known(variable.name)]
    return [variable for variable in ancestors([expression], named) if variable in named]


def _evaluate_formula(model: pm.Model, node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            if name not in model.named_vars:
                raise InputError.unknown("variable", name, model.named_vars)
            variable = model[name]
            return variable.values if hasattr(variable.type, "dims") else variable
        case ast.Constant(int() | float() as number):
            return number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            operands = _evaluate_formula(model, left), _evaluate_formula(model, right)
            return _OPERATORS[type(op)](*operands)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate_formula(model, operand))
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate_formula(model, argument))
        case ast.Subscript(array, index):
            return _evaluate_formula(model, array)[ast.literal_eval(index)]
    raise InputError(
        f"var holds {ast.unparse(node)!r}. A formula may use variable names, numbers, integer "
        f"indices, + - * / ** and {', '.join(_FUNCTIONS)}."
    )
