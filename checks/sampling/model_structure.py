"""Properties of a PyMC model that determine how it can be sampled."""

from typing import Any, Literal

import pymc as pm
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random import basic as random_ops
from pytensor.tensor.random.type import RandomType

from checks.errors import InputError

type SamplerName = Literal["nuts", "gibbs", "steps"]

# The scale or covariance is the last parameter of each.
_LOCATION_SCALE_OPS = (
    random_ops.NormalRV,
    random_ops.LogNormalRV,
    random_ops.StudentTRV,
    random_ops.CauchyRV,
    random_ops.LaplaceRV,
    random_ops.MvNormalRV,
)


def select_sampler(model: pm.Model) -> SamplerName:
    """NUTS if possible, NUTS within Gibbs for discrete variables, or else PyMC's step methods."""
    require_fixed_observations(model)
    if not has_gradient(model):
        return "steps"
    discrete = [model.values_to_rvs[value] for value in model.discrete_value_vars]
    if any(getattr(rv.owner.op, "ndim_supp", 0) for rv in discrete):
        return "steps"  # updating one element at a time cannot keep a sum constraint
    return "gibbs" if discrete else "nuts"


def has_gradient(model: pm.Model) -> bool:
    """Whether the log density is deterministic, and differentiable in the continuous variables."""
    if any(
        isinstance(rv.owner.op, pm.distributions.simulator.SimulatorRV) for rv in model.basic_RVs
    ):
        return False
    log_density = model.logp()
    try:
        grad(log_density, model.continuous_value_vars, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        return False
    return True


def require_fixed_observations(model: pm.Model) -> None:
    """Raise `InputError` if observed values are random, as those of `pm.Minibatch` are."""
    for rv in model.observed_RVs:
        roots = graph_inputs([model.rvs_to_values[rv]])
        if any(isinstance(root.type, RandomType) for root in roots):
            raise InputError(
                f"{rv.name!r} observes a random minibatch, but this check needs one fixed data "
                "set. Build the model on the full data, without pm.Minibatch and total_size."
            )


def list_centred_variables(model: pm.Model) -> tuple[str, ...]:
    """The free location-scale variables whose scale depends on another free variable."""
    free = set(model.free_RVs)
    return tuple(
        rv.name
        for rv in model.free_RVs
        if isinstance(unwrap_op(rv.owner.op), _LOCATION_SCALE_OPS)
        and not free.isdisjoint(ancestors(rv.owner.inputs[-1:]))
    )


def unwrap_op(op: Any) -> Any:
    """The operation that a `Blockwise`, an `Elemwise` or an xtensor operation wraps."""
    op = getattr(op, "core_op", op)
    return getattr(op, "scalar_op", op)


def remove_initvals(model: pm.Model) -> pm.Model:
    """A shallow copy without initial values, which PyMC's model transformations refuse."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.free_RVs))
    return copy
