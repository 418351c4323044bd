"""The parts of a prior that forward sampling ignores: Potentials and constraining transforms.

They tie a block of variables together. The block is sampled by rejection where that is efficient
and by NUTS otherwise, and the rest of the model is drawn forward from it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import ICARRV
from pymc.distributions.transforms import Ordered
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from checks.errors import InputError
from checks.gate.graphs import (
    copy_model,
    depends_on_rng,
    get_core_op,
    get_default_transform,
    is_random_node,
)
from checks.gate.interpreter import BatchValue, Interpreter

type PotentialRole = Literal["prior", "likelihood"]

MIN_ACCEPTANCE_RATE = 0.005
_MIN_ACCEPTED_COUNT = 200
_MAX_PROPOSAL_COUNT = 40_000
_CHAIN_LENGTH = 2_500


class ConstrainedBlock(NamedTuple):
    """The random variables whose joint prior is not the one that forward sampling draws."""

    variables: list[Variable]
    potentials: list[Variable]
    """The Potentials that are terms of their prior."""
    log_weights: list[Variable] | None
    """Terms of the log ratio of the prior to forward sampling. None if there is no such ratio."""
    likelihoods: list[str]
    """The names of the Potentials that were left out as likelihoods."""


class PriorChain(NamedTuple):
    """NUTS draws of a `ConstrainedBlock`."""

    draws: Mapping[str, Any]
    effective_size: int


class LowAcceptanceError(InputError):
    """Rejection sampling accepts less than `MIN_ACCEPTANCE_RATE` of its proposals."""


def find_constrained_block(
    model: pm.Model, outputs: Sequence[Variable], roles: Mapping[str, PotentialRole]
) -> ConstrainedBlock:
    """The block that affects `outputs`. `roles` overrides the inferred role of each Potential."""
    _validate_roles(model, roles)
    constrained = [
        rv
        for rv in model.free_RVs
        if _has_unnormalized_density(rv)
        or (list_constraints(model, rv) and not is_sortable(model, rv))
    ]
    pending = {term: _find_random_parents(model, [term]) for term in constrained + model.potentials}
    relevant, terms, likelihoods = set(_find_random_parents(model, outputs)), [], []
    while linked := [term for term, parents in pending.items() if not relevant.isdisjoint(parents)]:
        for term in linked:
            parents = pending.pop(term)
            role = "prior" if term in constrained else roles.get(term.name)
            if (role or _infer_role(model, term)) == "likelihood":
                likelihoods.append(term.name)
            else:
                terms.append(term)
                relevant.update(parents)

    potentials = [term for term in terms if term not in constrained]
    for rv in filter(_is_improper, model.free_RVs):
        if rv in relevant and rv not in _find_random_parents(model, potentials):
            raise InputError(
                f"{rv.name!r} has an improper prior, which predicts nothing. "
                "Give it a proper one, however wide."
            )
    variables = _find_random_parents(model, terms)
    indicators = [_build_log_indicator(model, term) for term in terms if term in constrained]
    needs_mcmc = any(map(_is_improper, variables)) or any(term is None for term in indicators)
    log_weights = None if needs_mcmc else [*potentials, *indicators]
    return ConstrainedBlock(variables, potentials, log_weights, likelihoods)


def is_sortable(model: pm.Model, rv: Variable) -> bool:
    """Whether `rv` is ordered with i.i.d. elements, the one case in which sorting is exact."""
    op = rv.owner.op
    return (
        is_ascending_order(list_constraints(model, rv))
        and isinstance(op, RandomVariable)
        and op.ndim_supp == 0
        and all(parameter.type.shape[-1] == 1 for parameter in op.dist_params(rv.owner))
    )


def is_ascending_order(constraints: Sequence[Any]) -> bool:
    """Whether `constraints` is PyMC's `ordered` transform and no other."""
    is_ordered = [type(constraint) for constraint in constraints] == [Ordered]
    return is_ordered and constraints[0].ascending and not constraints[0].positive


@np.errstate(invalid="ignore")  # every log weight may be -inf
def sample_by_rejection(
    proposal: Interpreter,
    variable_count: int,
    draw_count: int,
    rng: np.random.Generator,
    data: Mapping[Variable, BatchValue],
) -> list[BatchValue]:
    """Draws of the first `variable_count` outputs of `proposal`; the others are log weights.

    The envelope is the largest weight among proposals worth `_MIN_ACCEPTED_COUNT` acceptances.
    That is exact for a hard constraint, and otherwise clips about 1 / 200 of the mass at most.
    """
    batches: list[list[BatchValue]] = []
    proposal_count, remaining = 2 * max(draw_count, _MIN_ACCEPTED_COUNT), draw_count
    while remaining > 0:
        values = proposal.run(proposal_count, rng, data)
        results = [values[output] for output in proposal.outputs]
        log_weight = np.zeros(proposal_count)
        for array, failed in results[variable_count:]:
            log_weight += np.reshape(array, (1 if failed is None else proposal_count, -1)).sum(
                axis=1
            )
        log_weight[~np.isfinite(log_weight)] = -np.inf
        weight = np.nan_to_num(np.exp(log_weight - log_weight.max()))
        if weight.sum() >= _MIN_ACCEPTED_COUNT:
            rows = np.flatnonzero(rng.random(proposal_count) < weight)[:remaining]
            batches.append([_select_rows(value, rows) for value in results[:variable_count]])
            remaining -= len(rows)
        elif proposal_count >= _MIN_ACCEPTED_COUNT / MIN_ACCEPTANCE_RATE:
            raise LowAcceptanceError(
                f"Under {MIN_ACCEPTANCE_RATE:.1%} of forward draws satisfy the model's Potentials "
                "and transforms. State each constraint as a distribution, such as pm.Truncated, "
                "or an ordered vector as a first value plus positive steps."
            )
        else:
            proposal_count = min(4 * proposal_count, _MAX_PROPOSAL_COUNT)
    return [
        BatchValue(*map(np.concatenate, zip(*parts, strict=True)))
        for parts in zip(*batches, strict=True)
    ]


def sample_by_nuts(model: pm.Model, block: ConstrainedBlock, seed: int) -> PriorChain:
    """Sample the model that consists of `block` alone."""
    from checks.sampling.convergence import SamplerFailed
    from checks.sampling.nuts import sample

    names = [variable.name for variable in block.variables]
    if unsupported := [
        rv.name for rv in block.variables if rv in model.observed_RVs or rv.dtype.startswith("int")
    ]:
        raise InputError(
            f"The prior of {', '.join(names)} needs NUTS, which cannot sample the discrete or "
            f"observed {unsupported[0]!r}. State each constraint as a distribution."
        )

    def keep_block(graph: FunctionGraph, clones: Mapping[Variable, Variable]) -> None:
        kept = {clones[variable] for variable in block.variables + block.potentials}
        for index in reversed(range(len(graph.outputs))):
            if graph.outputs[index] not in kept:
                graph.remove_output(index)

    try:
        samples = sample(copy_model(model, keep_block), seed=seed, draws=_CHAIN_LENGTH)
    except SamplerFailed as error:
        raise InputError(
            f"NUTS did not converge on the prior of {', '.join(names)}, which may be improper. "
            f"Give every variable a proper prior. {error}"
        ) from error
    draws = {name: np.concatenate(samples.draws[name]) for name in names}
    return PriorChain(draws, int(np.nanmin(samples.convergence.ess_bulk)))


def _validate_roles(model: pm.Model, roles: Mapping[str, PotentialRole]) -> None:
    names = [potential.name for potential in model.potentials]
    if not isinstance(roles, Mapping) or (roles and not names):
        raise InputError(f"potentials={roles!r} must map the names of pm.Potentials to roles.")
    for name, role in roles.items():
        if name not in names:
            raise InputError.unknown("Potential", name, names)
        if role not in ("prior", "likelihood"):
            raise InputError.unknown(f"role for {name} named", role, ("prior", "likelihood"))


def _infer_role(model: pm.Model, potential: Variable) -> PotentialRole:
    """The role that the graph of `potential` implies. Raises `InputError` if it is ambiguous."""

    def list_operands(variable: Variable) -> list[Variable]:
        node = variable.owner
        if node is None or is_random_node(node) or isinstance(node.op, Shape):
            return []
        is_indexing = isinstance(node.op, Subtensor | AdvancedSubtensor)
        return list(node.inputs[:1] if is_indexing else node.inputs)

    operands = list(walk([potential], list_operands, bfs=False))
    if any(operand in model.observed_RVs for operand in operands):
        return "likelihood"
    densities = [v.owner for v in operands if isinstance(get_core_op(v), CheckParameterValue)]
    has_random_density = any(depends_on_rng(c) for check in densities for c in check.inputs[1:])
    if any(map(_is_data_array, operands)):
        if has_random_density or not model.observed_RVs:
            return "likelihood"
    elif not densities or (model.observed_RVs and not has_random_density):
        return "prior"
    raise InputError(
        f"The Potential {potential.name!r} could be a term of the prior or a likelihood. Give its "
        f"role as potentials={{{potential.name!r}: 'prior'}} or 'likelihood' "
        f"(--potentials {potential.name}=prior)."
    )


def _is_data_array(variable: Variable) -> bool:
    if isinstance(variable, Constant):
        return math.prod(np.shape(variable.data)) > 1
    if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
        return math.prod(np.shape(variable.get_value(borrow=True))) > 1
    return False


def _find_random_parents(model: pm.Model, variables: Sequence[Variable]) -> list[Variable]:
    parents = set(ancestors(variables))
    return [rv for rv in model.basic_RVs if rv in parents]


def _is_improper(rv: Variable) -> bool:
    return isinstance(get_core_op(rv), FlatRV | HalfFlatRV)


def _has_unnormalized_density(rv: Variable) -> bool:
    """`pm.ICAR` omits the normalising constant, so it reweights a random `sigma`."""
    return isinstance(rv.owner.op, ICARRV) and any(map(depends_on_rng, rv.owner.inputs[2:]))


def list_constraints(model: pm.Model, rv: Variable) -> list[Any]:
    """The transforms of `rv` other than its default, which may restrict its support."""
    transform = model.rvs_to_transforms.get(rv)
    steps = getattr(transform, "transform_list", None) or [transform]
    steps = [step for step in steps if step is not None]
    if not isinstance(rv.type, pt.TensorType):  # from pymc.dims, which records no default
        return [step for step in steps if getattr(step, "name", "") == Ordered.name]
    has_default = steps and type(steps[0]) is type(get_default_transform(rv))
    return steps[1:] if has_default else steps


def _build_log_indicator(model: pm.Model, rv: Variable) -> Variable | None:
    """0 where `rv` is in the image of its transform, else -inf. None if `rv` needs MCMC."""
    if _has_unnormalized_density(rv) or not isinstance(rv.type, pt.TensorType):
        return None
    transform, inputs = model.rvs_to_transforms[rv], rv.owner.inputs
    round_trip = transform.backward(transform.forward(rv, *inputs), *inputs)
    return pt.switch(pt.le(abs(round_trip - rv), 1e-8 * abs(rv).max()), 0.0, -np.inf)


def _select_rows(value: BatchValue, rows: Any) -> BatchValue:
    assert value.failed is not None
    return BatchValue(value.array[rows], value.failed[rows])
