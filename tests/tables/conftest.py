import pytest

from pymc_models.tables import cells
from pymc_models.tables.reading import read_table


@pytest.fixture(params=["small", "large"])
def read_content(request, tmp_path, monkeypatch):
    """Read `content` as a file, into NumPy columns as a small one is, and into Polars ones."""
    if request.param == "large":
        monkeypatch.setattr(cells, "MIN_POLARS_ROW_COUNT", 0)

    def write_and_read(content):
        path = tmp_path / "outlets.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return write_and_read
