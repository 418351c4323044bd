"""Run the simulations of any study, with optional storage, and build the report."""

from concurrent.futures import Executor
from contextlib import ExitStack, closing

import numpy as np

from checks.display.progress import open_progress_bar
from checks.errors import InputError
from checks.sbc.report import SBC
from checks.sbc.store import SimulationStore
from checks.sbc.study import Study
from checks.sbc.workers import run_simulations
from checks.storage import PathLike

MAX_SIMULATION_COUNT = 200_000
_RERUN_COUNT = 20
MAX_RANK_COUNT = 30_000_000  # simulations times scalar quantities


def run_study(
    study: Study,
    *,
    sims: int = 1000,
    seed: int = 0,
    false_alarm: float = 0.01,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    progress: bool = False,
) -> SBC:
    """Run `study`. The ranks depend only on `study`, `sims` and `seed`.

    The keyword arguments are those of `run_sbc`.
    """
    if not isinstance(sims, int) or not 2 <= sims <= MAX_SIMULATION_COUNT:
        raise InputError(f"sims must be an integer from 2 to {MAX_SIMULATION_COUNT:,}, not {sims}.")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be a non-negative integer, not {seed}.")
    if not 1e-4 <= false_alarm <= 0.5:
        raise InputError(f"false_alarm must be from 0.0001 to 0.5, not {false_alarm}.")
    if workers is not None and workers < 1:
        raise InputError(f"workers must be 1 or more, not {workers}.")
    _validate_rank_count(sims, study.count_quantities())

    result_store = None if store is None else SimulationStore(store, study, seed)
    results = result_store.read_results(sims) if result_store else {}
    if pending := [index for index in range(sims) if index not in results]:
        with ExitStack() as stack:
            if result_store:
                stack.callback(result_store.flush)
            if progress:
                bar = open_progress_bar("Simulating", sims, len(results))
                update_progress = stack.enter_context(bar)
            batches = run_simulations(study, pending, seed, workers, executor)
            for batch in stack.enter_context(closing(batches)):
                for result in batch.values():
                    _validate_rank_count(sims, sum(p.size for p in result.positions.values()))
                results.update(batch)
                if result_store:
                    result_store.add_results(batch)
                if progress:
                    update_progress(len(results))
    ordered_results = [results[index] for index in range(sims)]
    return SBC(
        study.subject,
        ordered_results,
        study.get_labels(),
        seed,
        false_alarm,
        divergence_context=study.get_divergence_context(),
    )


def reproduces_store(study: Study, store: PathLike, seed: int) -> bool:
    """Whether running the first of the stored simulations again gives their stored ranks."""
    stored = SimulationStore(store, study, seed).read_results(MAX_SIMULATION_COUNT)
    indices = sorted(stored)[:_RERUN_COUNT]
    with closing(run_simulations(study, indices, seed, 1, None)) as batches:
        return not indices or all(
            result.positions.keys() == stored[index].positions.keys()
            and all(np.allclose(v, stored[index].positions[k]) for k, v in result.positions.items())
            for batch in batches
            for index, result in batch.items()
        )


def _validate_rank_count(simulation_count: int, quantity_count: int) -> None:
    if simulation_count * quantity_count > MAX_RANK_COUNT:
        raise InputError(
            f"sims={simulation_count:,} times {quantity_count:,} quantities exceeds the limit of "
            f"{MAX_RANK_COUNT:,} ranks. Reduce sims, or rank fewer variables."
        )
