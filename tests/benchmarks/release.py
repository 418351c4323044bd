"""Time the same code under this version and under the first release, taken from the git history."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.benchmarks.harness import Timing

RELEASE, RELEASE_COMMIT = "0.1.0", "68ae2c1"
_REPOSITORY = Path(__file__).parents[2]
_SCRIPT = """
import statistics, timeit
import pymc_models as pmm
pmm.decide, pmm.plan  # imports are not timed
{setup}
print(statistics.median(timeit.repeat(lambda: {expression}, number=1, repeat={repeats})))
"""


def time_both_versions(expression, setup="", repeats=1):
    """The median time of `expression` now and in the release, each in a process of its own."""
    script = _SCRIPT.format(expression=expression, setup=setup, repeats=repeats)
    archive = ["git", "archive", RELEASE_COMMIT, "pymc_models", "checks"]
    with tempfile.TemporaryDirectory() as release_directory:
        with tarfile.open(
            fileobj=io.BytesIO(subprocess.check_output(archive, cwd=_REPOSITORY))
        ) as tar:
            tar.extractall(release_directory, filter="data")
        return _time_script(script, _REPOSITORY), _time_script(script, release_directory)


def _time_script(script, source_directory):
    env = os.environ | {"PYTHONPATH": str(source_directory)}
    with tempfile.TemporaryDirectory() as directory:
        output = subprocess.check_output([sys.executable, "-c", script], cwd=directory, env=env)
    return Timing(float(output))
