"""Distribute simulations over processes or an executor, preparing the study once per process."""

import gc
import itertools
import multiprocessing
import os
import pickle
import secrets
import signal
import sys
import threading
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from checks.errors import InputError
from checks.sbc.study import SimulationAborted, SimulationFunction, SimulationResult, Study

type ResultBatch = dict[int, SimulationResult]

# A forked worker inherits the compiled model. Forking is safe only on Linux.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# These libraries keep thread pools, and deadlock in a child forked after they have been used.
_FORK_UNSAFE_MODULES = frozenset({"polars", "jax", "torch", "tensorflow", "duckdb"})
_MAX_WINDOWS_WORKERS = 61  # the limit of ProcessPoolExecutor there
# Later simulations drop their estimates, which bounds the memory of a long or wide run.
_MAX_ESTIMATED_SIMULATIONS = 2000
_MAX_ESTIMATED_VALUES = 2_000_000
_MAX_CACHED_STUDIES = 4  # in a long-lived worker
_simulation_cache: dict[str, SimulationFunction] = {}
_cache_lock = threading.Lock()


class _StudyTask(NamedTuple):
    cache_key: str
    pickled_study: bytes
    seed: int


def run_simulations(
    study: Study, indices: Sequence[int], seed: int, workers: int | None, executor: Executor | None
) -> Generator[ResultBatch]:
    """Run the simulations with the given `indices`, and yield batches in order of completion."""
    # The first batch is one simulation, so that invalid or oversized studies fail at once.
    batch_size = min(max(len(indices) // 100, 1), 50)
    batches = [indices[:1], *itertools.batched(indices[1:], batch_size)]
    worker_count = _choose_worker_count(workers, len(batches))
    task = _StudyTask(secrets.token_hex(), b"", seed)
    start_method: str | None = _START_METHOD
    if worker_count == 1 or (start_method != "fork" and not study.is_portable):
        start_method = None
    with ExitStack() as stack:
        stack.callback(_simulation_cache.pop, task.cache_key, None)
        if executor is None and start_method in ("fork", None):
            _simulation_cache[task.cache_key] = study.prepare()
            stack.enter_context(threadpool_limits(1))  # parallelise over simulations, not BLAS
            yield _run_batch(task, batches.pop(0))  # so that workers inherit lazy compilations
            if start_method and study.runs_user_code and _FORK_UNSAFE_MODULES & sys.modules.keys():
                start_method = None
                with suppress(pickle.PicklingError, TypeError):  # then this process runs them all
                    if study.is_portable:
                        task, start_method = _attach_study(task, study), "loky"
        else:
            task = _attach_study(task, study)
        if executor is None and start_method:
            executor = stack.enter_context(_open_process_pool(worker_count, start_method))
        if executor is None:
            yield from (_run_batch(task, batch) for batch in batches)
        else:
            yield from _submit_batches(executor, task, batches)


def _attach_study(task: _StudyTask, study: Study) -> _StudyTask:
    import cloudpickle

    return task._replace(pickled_study=cloudpickle.dumps(study))


def _choose_worker_count(requested: int | None, batch_count: int) -> int:
    if multiprocessing.current_process().daemon:  # a daemon process cannot have children
        return 1
    count = min(requested or _count_cores(), batch_count)
    return min(count, _MAX_WINDOWS_WORKERS) if sys.platform == "win32" else count


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _submit_batches(
    executor: Executor, task: _StudyTask, batches: list[Sequence[int]]
) -> Iterator[ResultBatch]:
    futures: list[Future[ResultBatch]] = []
    try:
        with warnings.catch_warnings():
            # Python warns when any thread exists at a fork, even an idle BLAS thread.
            warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
            futures.extend(executor.submit(_run_batch, task, batch) for batch in batches)
        for future in as_completed(futures):
            yield future.result()
    except _get_dead_worker_errors() as error:
        raise InputError(
            "A worker died, possibly from lack of memory. Run again with a lower value of "
            "workers; with store set, completed simulations are kept."
        ) from error
    finally:
        for future in futures:
            future.cancel()


def _get_dead_worker_errors() -> tuple[type[Exception], ...]:
    distributed = sys.modules.get("distributed")
    return (BrokenExecutor, distributed.KilledWorker) if distributed else (BrokenExecutor,)


def _run_batch(task: _StudyTask, indices: Sequence[int]) -> ResultBatch:
    with _cache_lock:
        if task.cache_key not in _simulation_cache:
            for stale_key in list(_simulation_cache)[:-_MAX_CACHED_STUDIES]:
                del _simulation_cache[stale_key]
            _simulation_cache[task.cache_key] = pickle.loads(task.pickled_study).prepare()
        run_simulation = _simulation_cache[task.cache_key]
    results = {}
    with np.errstate(all="ignore"):  # overflow in a prior's tails is recorded as a failure
        for index in indices:
            # One random stream per index makes the result independent of scheduling.
            rng = np.random.default_rng(np.random.SeedSequence(task.seed, spawn_key=[index]))
            try:
                results[index] = _limit_estimates(run_simulation(rng), index)
            except SimulationAborted as aborted:
                results[index] = aborted.result
    return results


def _limit_estimates(result: SimulationResult, index: int) -> SimulationResult:
    size = sum(ranks.size for ranks in result.positions.values())
    is_kept = index < _MAX_ESTIMATED_SIMULATIONS and index * size < _MAX_ESTIMATED_VALUES
    return result if is_kept else replace(result, estimates={})


@contextmanager
def _open_process_pool(worker_count: int, start_method: str) -> Iterator[Executor]:
    """A pool whose workers exit immediately when the block ends or the parent is killed."""
    if start_method == "loky":  # unlike "spawn", it does not run the user's script again
        from loky.backend import get_context

        context = get_context(start_method)
    else:
        context = multiprocessing.get_context(start_method)
    reader, writer = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (reader, writer))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        writer.close()
        reader.close()


def _initialize_worker(reader: Connection, writer: Connection) -> None:
    def exit_on_end_of_file() -> None:
        reader.poll(None)
        os._exit(0)

    writer.close()  # the parent now holds the only write end
    threadpool_limits(1)
    gc.freeze()  # a full collection would otherwise touch, and so copy, every inherited page
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=exit_on_end_of_file, daemon=True).start()
