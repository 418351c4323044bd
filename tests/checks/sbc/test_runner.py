import os
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import checks
from checks.sbc import workers as sbc_workers
from tests.checks.sbc.conjugate import (
    build_engine,
    build_line_model,
    build_mean_model,
    simulate_normal,
)

ROOT = Path(__file__).parents[3]
CORRECT_ENGINE = build_engine()
SIMS = 300


def run_sbc(engine=CORRECT_ENGINE, sims=SIMS, **options):
    return checks.run_sbc(
        simulator=simulate_normal, engine=engine, sims=sims, **{"workers": 1} | options
    )


def assert_same_result(first, second):
    assert first.to_json() == second.to_json()
    np.testing.assert_equal(first.positions, second.positions)


def sample_and_log(data, rng):
    """The correct engine. It logs its process, and hangs after 100 calls if `stall` exists."""
    with Path("calls").open("a") as log:
        print(os.getpid(), file=log)
    if Path("stall").exists():
        time.sleep(0.03 if len(read_calls()) < 100 else 600)
    return CORRECT_ENGINE(data, rng)


def read_calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture(scope="module")
def serial_result():
    return run_sbc()


def test_result_depends_on_seed_and_not_on_executor(serial_result):
    assert_same_result(serial_result, run_sbc(sample_and_log, workers=3))
    assert len(set(read_calls())) > 2
    with ThreadPoolExecutor(3) as threads:
        assert_same_result(serial_result, run_sbc(executor=threads))
    with ProcessPoolExecutor(1, get_context("spawn")) as processes:
        assert_same_result(serial_result, run_sbc(executor=processes))
    assert not np.isin(run_sbc(seed=1).positions["mu"], serial_result.positions["mu"]).any()


def test_store_is_extended_without_repeating_simulations(serial_result):
    first = run_sbc(sample_and_log, sims=100, store="store")
    assert_same_result(serial_result, run_sbc(sample_and_log, store="store"))
    assert_same_result(first, run_sbc(sample_and_log, sims=100, store="store"))
    assert len(read_calls()) == SIMS


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_interrupted_run_leaves_no_worker_and_resumes_to_same_result(serial_result, stop, workers):
    Path("stall").touch()
    code = "import tests.checks.sbc.test_runner as t; "
    code += f"t.run_sbc(t.sample_and_log, store='s', workers={workers})"
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as child:
        try:
            wait_until(lambda: len(read_calls()) >= 100)
            child.send_signal(stop)
            child.communicate(timeout=60)  # returns when every worker has closed the pipe
        finally:
            child.kill()
    assert child.returncode == -stop
    Path("stall").unlink()
    Path("calls").unlink()
    assert_same_result(serial_result, run_sbc(sample_and_log, store="s"))
    assert len(read_calls()) < SIMS - (80 if stop == signal.SIGINT else 0)


def test_store_rejects_other_seed_or_engine():
    run_sbc(sims=10, store="store")
    with pytest.raises(checks.InputError, match="made with seed 0, not 1"):
        run_sbc(seed=1, store="store")
    with pytest.raises(checks.InputError, match="another model"):
        run_sbc(build_engine(prior_mean=0.001), store="store")


def test_store_accepts_rebuilt_model_and_rejects_other_model():
    import pymc as pm

    run_sbc(model=build_mean_model(), sims=5, store="store")
    assert len(run_sbc(model=build_mean_model(), sims=9, store="store").outcomes) == 9
    with pm.Model() as wider_model:
        pm.Normal("y", pm.Normal("mu", 0, 1.01), 2.0, observed=np.zeros(8))
    for other in wider_model, build_line_model():
        with pytest.raises(checks.InputError, match="another model"):
            run_sbc(model=other, store="store")


def test_corrupt_part_is_named_and_can_be_deleted(serial_result):
    run_sbc(sims=50, store="store")
    part = next(Path("store").glob("part-*"))
    part.write_bytes(part.read_bytes()[:200])
    with pytest.raises(checks.InputError, match=f"{part.name} is corrupt"):
        run_sbc(store="store")
    part.unlink()
    assert_same_result(serial_result, run_sbc(store="store"))


@pytest.mark.parametrize(("store", "message"), [(".", "other files"), ("notes", "Cannot create")])
def test_store_requires_empty_directory(store, message):
    Path("notes").write_text("mine")
    with pytest.raises(checks.InputError, match=message):
        run_sbc(store=store)
    assert [path.name for path in Path().iterdir()] == ["notes"]


def test_result_keeps_no_draws():
    references = []

    def engine(data, rng):
        draws = CORRECT_ENGINE(data, rng)
        references.append(weakref.ref(draws["mu"]))
        return draws

    result = run_sbc(engine, sims=20)
    assert len(references) == len(result.outcomes)
    assert not any(draws() is not None for draws in references)


def test_dead_worker_is_reported():
    parent = os.getpid()
    with pytest.raises(checks.InputError, match="A worker died"):
        run_sbc(
            lambda data, rng: CORRECT_ENGINE(data, rng) if os.getpid() == parent else os._exit(1),
            workers=2,
        )


def test_dask_killed_worker_is_reported():
    distributed = pytest.importorskip("distributed")

    class FailingExecutor(ThreadPoolExecutor):
        def submit(self, *_):
            future = Future()
            future.set_exception(distributed.KilledWorker("task", None, 3))
            return future

    with pytest.raises(checks.InputError, match="A worker died"):
        run_sbc(executor=FailingExecutor())


@pytest.mark.parametrize(("platform", "expected"), [("win32", 61), ("linux", 96)])
def test_windows_is_limited_to_61_workers(platform, expected, monkeypatch):
    monkeypatch.setattr(sbc_workers, "sys", SimpleNamespace(platform=platform))
    assert sbc_workers._choose_worker_count(96, batch_count=100) == expected


POLARS_SCRIPT = """
import os, threading
import polars as pl
import checks
from tests.checks.sbc.conjugate import build_engine, simulate_normal

print("started", flush=True)
lock = {lock}

def sample(data, rng):
    assert lock
    with open("calls", "a") as log:
        print(os.getpid(), file=log)
    rows = pl.DataFrame(data).lazy().sort("y").group_by("y").len().collect()
    return build_engine()({{"y": rows["y"].sort().to_numpy()}}, rng)

print(checks.run_sbc(simulator=simulate_normal, engine=sample, sims=40, workers=2).verdict)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lock", "is_parallel"), [("True", True), ("threading.Lock()", False)], ids=["pickle", "lock"]
)
def test_polars_engine_does_not_deadlock_in_a_script_with_no_main_guard(lock, is_parallel):
    Path("script.py").write_text(POLARS_SCRIPT.format(lock=lock))
    process = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=120, check=True
    )
    assert (process.stdout.split(), process.stderr) == (["started", "pass"], "")
    assert (len(set(read_calls())) > 1) == is_parallel


def test_oversized_function_study_is_refused_after_one_simulation():
    def simulate(rng):
        return {"mu": np.zeros(200)}, {}

    def sample(data, rng):
        calls.append(data)
        return {"mu": rng.normal(size=(50, 200))}

    calls = []
    with pytest.raises(checks.InputError, match="exceeds the limit"):
        checks.run_sbc(simulator=simulate, engine=sample, sims=200_000)
    assert len(calls) == 1


def sample_or_kill_worker(data, rng):
    if len(read_calls()) >= 100 and Path("kill-next").exists():
        try:
            Path("kill-next").rename(f"killed-{os.getpid()}")
        except FileNotFoundError:  # the other worker renamed it first
            pass
        else:
            os.kill(os.getpid(), signal.SIGKILL)
    return sample_and_log(data, rng)


@pytest.mark.slow
def test_dask_recovers_from_killed_worker(serial_result):
    distributed = pytest.importorskip("distributed")
    Path("kill-next").touch()
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same_result(
            serial_result, run_sbc(sample_or_kill_worker, executor=client.get_executor())
        )
        assert len(list(Path().glob("killed-*"))) == 1
        assert str(os.getpid()) not in read_calls()
        by_nuts = checks.run_sbc(build_mean_model(), sims=20, executor=client.get_executor())
    assert_same_result(by_nuts, checks.run_sbc(build_mean_model(), sims=20, workers=1))
