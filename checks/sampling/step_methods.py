"""The step methods that `pm.sample` assigns, compiled once for many chains."""

import copy
import threading
from collections.abc import Callable

import numpy as np
import pymc as pm
from pytensor.graph.traversal import graph_inputs

from checks.arrays import NamedArrays
from checks.sampling.chains import Chain, ChainSampler, SamplerSettings


def compile_step_methods(model: pm.Model, settings: SamplerSettings) -> ChainSampler:
    """A sampler for any model. `target_accept` and `max_treedepth` are fixed at `settings`."""
    start, mcmc = model.initial_point(0), pm.sampling.mcmc
    provided, assigned = mcmc.assign_step_methods(model)
    nuts_options = {
        "target_accept": settings.target_accept,
        "max_treedepth": settings.max_treedepth,
    }
    step_options = {"nuts": nuts_options} if pm.NUTS in assigned else {}
    with model:
        step = mcmc.instantiate_steppers(model, provided, assigned, step_kwargs=step_options)
    step = pm.CompoundStep(step) if isinstance(step, list) else step
    initial_state = copy.deepcopy(step.sampling_state)
    set_data, lock = build_data_setter(model), threading.Lock()

    def sample_chain(
        data: NamedArrays, settings: SamplerSettings, draw_count: int, rng: np.random.Generator
    ) -> Chain:
        with lock:  # the step methods and their shared variables are stateful
            set_data(data)
            step.sampling_state = copy.deepcopy(initial_state)
            step.setup_chain(rng.spawn(1)[0], settings.tune, draw_count)
            point, points, diverging = start, [], []
            for iteration in range(-settings.tune, draw_count):
                if iteration == 0:
                    step.stop_tuning()
                point, stats = step.step(point)
                if iteration >= 0:
                    points.append(point)
                    diverging.append(any(stat.get("diverging", False) for stat in stats))
        values = {name: np.array([point[name] for point in points]) for name in start}
        return Chain(values, {"diverging": np.array(diverging)} if step_options else {})

    return sample_chain


def build_data_setter(model: pm.Model) -> Callable[[NamedArrays], None]:
    """A function that sets the shared variables of the observations and potentials, by name."""
    roots = graph_inputs([*model.rvs_to_values.values(), *model.potentials])
    shared = {root.name: root for root in roots if hasattr(root, "set_value")}

    def set_data(data: NamedArrays) -> None:
        for name, values in data.items():
            shared[name].set_value(values)

    return set_data
