"""Priors from text such as `beta(12,88)`. The text is parsed, never evaluated."""

import ast
import inspect
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from checks.errors import InputError
from pymc_models import distributions
from pymc_models.distributions import Conjugate, Distribution
from pymc_models.priors.elicitation import Mean, Quantiles, Range
from pymc_models.priors.types import (
    Complete,
    Empirical,
    Fixed,
    Pooled,
    PooledGamma,
    Prior,
    Sceptical,
    SharedBaseline,
)

type PriorLike = str | Prior | Distribution

CHOICES = (
    "pooled, flat, shared, complete, empirical, beta(a,b), range(lo,hi), gamma(a,b), "
    "normal(m,s), mean(m,worth), quantiles(p10=x,p90=y), "
    "sceptical(sd), pooled(centre=..., spread=..., tails=light, size_trend=false) "
    "or a saved prior's file"
)

_MAX_TEXT_LENGTH = 500
_PERCENTILE = re.compile(r"p\d+(_\d+)?")  # p10, or p2_5 for 2.5 percent
_DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    name.lower(): kind
    for name in distributions.__all__
    if not inspect.isabstract(kind := getattr(distributions, name))
}
_SPELLINGS = {"center": "centre", "skeptical": "sceptical", "learned": "learnt"}
_POOLED_OPTIONS = ("tails", "size_trend")


def parse_prior(prior: PriorLike) -> Prior:
    """Convert text or a conjugate distribution to a `Prior`; return a `Prior` unchanged."""
    parsed = _parse_text(prior) if isinstance(prior, str) else prior
    if isinstance(parsed, Conjugate):
        return Fixed(parsed)
    if not isinstance(parsed, Prior):
        raise InputError(f"{prior!s} cannot be a group's prior. Choose from {CHOICES}.")
    return parsed


@lru_cache(maxsize=256)  # priors are immutable
def _parse_text(text: str) -> object:
    try:
        if len(text) > _MAX_TEXT_LENGTH:
            raise SyntaxError
        return _parse_node(ast.parse(text.strip().lower(), mode="eval").body)
    except (SyntaxError, OverflowError):
        raise InputError(f"There is no prior {text[:80]!r}. Choose from {CHOICES}.") from None


def _parse_node(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int(value) | float(value)):
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return -float(value)
        case ast.Name(name):
            return _build(name, [], {})
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {_SPELLINGS.get(k.arg or "", k.arg or ""): _parse_keyword(k) for k in keywords}
            return _build(name, [_parse_node(argument) for argument in arguments], named)
    raise SyntaxError


def _parse_keyword(keyword: ast.keyword) -> Any:
    match keyword.value:
        case ast.Name(word) | ast.Constant(str(word)) if keyword.arg in _POOLED_OPTIONS:
            return {"true": True, "false": False}.get(word, _SPELLINGS.get(word, word))
    return _parse_node(keyword.value)


def _build(name: str, arguments: list[Any], named: dict[str, Any]) -> object:
    values = [*arguments, *named.values()]
    parameters = [*arguments, *(v for k, v in named.items() if k not in _POOLED_OPTIONS)]
    numbers = all(isinstance(value, float) for value in values)
    try:
        match _SPELLINGS.get(name, name):
            case "flat" if not values:
                return Fixed()
            case "shared" if not values:
                return SharedBaseline()
            case "empirical" if not values:
                return Empirical()
            case "complete" if all(isinstance(value, Conjugate) for value in values):
                return Complete(*arguments, **named)
            case "pooled" if all(isinstance(value, Distribution) for value in parameters):
                return (PooledGamma if "shape" in named else Pooled)(*arguments, **named)
            case "range" if numbers:
                return Range(*arguments, **named)
            case "mean" if numbers:
                return Mean(*arguments, **named)
            case "quantiles" if (
                numbers and not arguments and all(map(_PERCENTILE.fullmatch, named))
            ):
                return Quantiles(
                    {float(p[1:].replace("_", ".")) / 100: v for p, v in named.items()}
                )
            case "sceptical" if len(values) == 1:
                return Sceptical(*values)
            case kind if kind in _DISTRIBUTIONS and numbers:
                return _DISTRIBUTIONS[kind](*arguments, **named).checked()
    except TypeError:  # the wrong number of arguments, or a misnamed one
        pass
    raise SyntaxError
