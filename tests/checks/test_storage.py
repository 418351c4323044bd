import os
import subprocess
import sys
import time

from checks import storage

KILLED_WRITER_SCRIPT = """
import os, sys
from checks.storage import write_atomically
with write_atomically(sys.argv[1]):
    os._exit(1)
"""


def test_write_removes_only_stale_temporary_files(tmp_path, pytestconfig):
    target, unrelated = tmp_path / "a.json", tmp_path / ".tmp-notes.json"
    subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, target], cwd=pytestconfig.rootpath)
    (leftover,) = tmp_path.iterdir()
    unrelated.touch()
    with storage.write_atomically(target):
        pass
    assert leftover.exists()  # its writer could still be running
    for path in leftover, unrelated:
        os.utime(path, (0, time.time() - storage.STALE_AFTER_SECONDS - 1))
    with storage.write_atomically(target):
        pass
    assert set(tmp_path.iterdir()) == {target, unrelated}
