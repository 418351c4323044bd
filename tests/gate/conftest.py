from pathlib import Path

import pytest

from pymc_models.gate.history import read_history


@pytest.fixture(scope="session")
def outlets_file():
    return Path(__file__).parents[2] / "docs" / "data" / "halloway.csv"


@pytest.fixture(scope="session")
def outlets(outlets_file):
    return read_history(outlets_file)
