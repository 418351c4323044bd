import json
import shutil
from pathlib import Path

import pytest

FILES_DIRECTORY = Path(__file__).parent / "files"


@pytest.fixture(autouse=True)
def _use_copied_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES_DIRECTORY, tmp_path / "files"))


@pytest.fixture
def expected(request):
    """The release's results by case name: `expected/priors.json` for `test_priors.py`."""
    name = request.path.stem.removeprefix("test_")
    return json.loads((FILES_DIRECTORY / "expected" / f"{name}.json").read_text("utf-8"))
