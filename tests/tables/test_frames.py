"""Reading of in-memory tables."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from checks.errors import InputError
from pymc_models.tables.reading import read_table

COLUMNS = {"group": ["b", "007", "b"], "n": [3, 10**12, 0], "x": [0.5, None, 2.0]}
CONSTRUCTORS = {
    "dict": dict,
    "records": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas, Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas, categories": lambda columns: pd.DataFrame(columns, dtype="category"),
    "pandas, indexed": lambda columns: pd.DataFrame(columns).set_index("group"),
    "pandas, filtered": lambda columns: pd.DataFrame(columns, index=[9, 4, 7]),
    "dict of Series": lambda columns: dict(pd.DataFrame(columns).items()),
    "Polars": pl.DataFrame,
    "Polars, lazy": pl.LazyFrame,
    "Polars, categories": lambda columns: pl.DataFrame(columns).cast({"group": pl.Categorical}),
    "Arrow": pa.table,
}


@pytest.mark.parametrize("kind", CONSTRUCTORS)
def test_frame_types_give_identical_columns_after_pickling(kind):
    table = pickle.loads(pickle.dumps(read_table(CONSTRUCTORS[kind](COLUMNS))))
    labels, index = table.read_factor("group")
    assert (labels, index.tolist()) == (["b", "007"], [0, 1, 0])
    assert table.read_counts("n").tolist() == COLUMNS["n"]
    np.testing.assert_equal(table.read_covariate("x"), [0.5, np.nan, 2])
    for read in (table.read_numbers, table.read_factor):
        with pytest.raises(InputError, match=r"row 1 \(counting from 0\), column 'x' is empty"):
            read("x")


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize("values", [[7, 3], [7.0, 3.0], ["7", "3"]])
def test_read_factor_formats_array_values(values, size):
    labels, index = read_table({"group": np.resize(values, size)}).read_factor("group")
    assert labels == ["7", "3"]
    np.testing.assert_equal(index, np.arange(size) % 2)


def test_unnamed_text_index_becomes_group_column():
    assert read_table(pd.DataFrame({"n": [1]}, index=["a"])).read_factor("group").labels == ["a"]


def test_read_numbers_does_not_alias_frame():
    columns = {"x": np.array([1.0, 2.0])}
    for frame in (columns, pd.DataFrame(columns, copy=False)):
        assert not np.shares_memory(read_table(frame).read_numbers("x"), columns["x"])


def test_digest_depends_on_values():
    def compute_digest(**changes):
        return read_table(pd.DataFrame(COLUMNS | changes)).digest

    assert compute_digest() == compute_digest()
    assert (
        len(
            {
                compute_digest(),
                compute_digest(n=[3, 1, 0]),
                compute_digest(group=["b", "007", "007"]),
            }
        )
        == 3
    )


def test_digest_accepts_list_column():
    for kind in (pd.DataFrame, pl.DataFrame):
        assert read_table(kind({"n": [1, 2], "tags": [["a"], ["b"]]})).digest.startswith("sha256")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, "Give a file's path"),
        (np.ones((2, 2)), "Give a file's path"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        ({"a": 1}, "one value a row"),
        ({}, "no rows"),
        (pd.DataFrame({"a": []}), "no rows"),
    ],
)
def test_non_table_source_is_rejected(source, message):
    with pytest.raises(InputError, match=message):
        read_table(source)
