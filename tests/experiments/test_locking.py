"""The lock on an experiment file that several users share."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pymc_models.experiments.record import lock_file
from tests.checks.test_storage import KILLED_WRITER_SCRIPT

is_root = getattr(os, "geteuid", lambda: None)() == 0


@pytest.mark.skipif(not is_root, reason="only root can act as a second user")
@pytest.mark.parametrize("is_released_lock", [False, True])
def test_second_user_acquires_first_users_lock(is_released_lock):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        path = Path(directory, "test.json")
        with lock_file(path):
            lock_path = path.with_name(".test.json.lock")
        if is_released_lock:
            lock_path.chmod(0o644)
        os.seteuid(65534)
        try:
            with lock_file(path):
                path.write_text("second user")
        finally:
            os.seteuid(0)
        assert path.stat().st_uid == 65534


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_lock_file_is_writable_by_every_user(tmp_path):
    with lock_file(tmp_path / "test.json"):
        assert (tmp_path / ".test.json.lock").stat().st_mode & 0o666 == 0o666


def test_lock_removes_temporary_file_of_killed_writer(tmp_path, pytestconfig):
    path = tmp_path / "test.json"
    subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, path], cwd=pytestconfig.rootpath)
    (leftover,) = tmp_path.iterdir()
    with lock_file(path):
        assert not leftover.exists()
