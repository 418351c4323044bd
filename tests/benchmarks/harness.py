"""Timing functions and result types for benchmarks.

An area is a module in this directory. Its `run()` starts in an empty temporary directory, and
yields a `Row` for each timed job and `Figures` for anything else. Its docstring is the title and
method of its section on the speed page; the part under an underlined "Accuracy" heading, or all of
it if no job is timed, is the method of its section on the accuracy page.

An area may yield all its accuracy figures from a second generator, `run_accuracy()`. Then
`--page speed` skips that, and `--page accuracy` skips `run()`.
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

# A child inherits its parent's peak memory, so a small process starts the one that is measured.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_RSS_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


class Timing(NamedTuple):
    seconds: float
    mib: float | None = None
    value: object = None
    """The last call's return value, so that its accuracy can be checked too."""

    def scaled(self, factor):
        """The time of a job `factor` times as large. Say so in the row's note."""
        return self._replace(seconds=self.seconds * factor)


class Row(NamedTuple):
    job: str
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None
    target: float | None = 2
    """The minimum ratio of the peer's time to ours."""
    most_mib: float | None = None
    note: str = ""
    max_seconds: float | None = None

    @property
    def ratio(self):
        return self.theirs.seconds / self.ours.seconds if self.theirs else None

    @property
    def met(self):
        is_fast_enough = not (self.theirs and self.target) or self.ratio >= self.target
        is_fast_enough &= self.max_seconds is None or self.ours.seconds <= self.max_seconds
        return is_fast_enough and (self.most_mib is None or (self.ours.mib or 0) <= self.most_mib)


class Figures(NamedTuple):
    """A table of measurements other than the timed jobs."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    page: Literal["speed", "accuracy"] = "accuracy"


def time_call(call, *, repeats=5, warm=True):
    """The median time of `call()` in this process, and how far it raised resident memory."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # reset this process's peak resident memory
    before, times = _read_memory_mib("VmRSS"), []
    for _ in range(warm + repeats):
        value = None  # otherwise the previous result counts towards this call's memory
        start = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - start)
    growth = before and _read_memory_mib("VmHWM") - before
    return Timing(statistics.median(times[warm:]), growth, value)


def time_command(*args, **options):
    """The whole-process time and peak memory of `pymc-models ARGS`."""
    return time_process(sys.executable, "-m", "pymc_models", *args, **options)


def time_script(code, *args, **options):
    """The whole-process time and peak memory of a Python script, given as text."""
    return time_process(sys.executable, "-c", code, *args, **options)


def time_process(*argv, repeats=3, warm=True, status=0):
    """The median time and peak memory of any program, which must exit with `status`."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    runs = []
    for _ in range(warm + repeats):
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, argv)]
        completed = subprocess.run(launch, capture_output=True, text=True, env=env, check=True)
        exit_status, seconds, peak = map(float, completed.stdout.split())
        if exit_status != status:
            raise RuntimeError(f"{argv} exited with status {exit_status:.0f}:\n{completed.stderr}")
        runs.append((seconds, peak / _RSS_UNITS_PER_MIB))
    return Timing(*map(statistics.median, zip(*runs[warm:], strict=True)))


def _read_memory_mib(field):
    with contextlib.suppress(OSError):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
