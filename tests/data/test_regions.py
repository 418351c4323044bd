"""Nested regions, and labels that restart in each."""

import numpy as np
import pandas as pd
import pytest

import pymc_models as pmm
from checks import InputError
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import read_dataset

DISTRICT, SCHOOL, CLASS = np.indices((2, 3, 2)).reshape(3, -1)
CLASSES = pd.DataFrame(
    {
        "district": np.array(["North", "South"])[DISTRICT],
        "school": SCHOOL + 1,
        "class": np.array(["7A", "7B"])[CLASS],
        "successes": 20 + 40 * DISTRICT + 8 * SCHOOL,
        "trials": 100,
    }
)


def read_classes(region, table=CLASSES, role="group"):
    return read_dataset(table, ColumnSpec.from_keywords(role, group="class", region=region))


@pytest.mark.parametrize("region", [["district", "school"], "district/school"])
def test_labels_that_restart_are_named_with_their_regions(region):
    data = read_classes(region)
    assert data.labels[:3] == ["North / 1 / 7A", "North / 1 / 7B", "North / 2 / 7A"]
    assert [len(data.factors[role].labels) for role in ("region", "subregion")] == [2, 6]
    np.testing.assert_array_equal(data.totals.successes, CLASSES.successes)
    assert "2 labels make 12 groups" in data.describe_source()


def test_unique_labels_stay_as_they_are():
    table = CLASSES.assign(**{"class": list("abcdefghijkl")})
    assert read_classes("district/school", table).labels == list("abcdefghijkl")


def test_column_with_a_slash_in_its_name_is_one_level():
    data = read_classes("area/zone", CLASSES.rename(columns={"district": "area/zone"}))
    assert "subregion" not in data.factors


def test_inner_level_first_is_refused():
    with pytest.raises(InputError, match="outermost level first"):
        read_classes(["school", "district"], CLASSES.assign(school=3 * DISTRICT + SCHOOL))


def test_arm_in_two_regions_is_refused():
    with pytest.raises(InputError, match="one region only"):
        read_classes("district", role="arm")


def test_command_reports_each_level(cli):
    options = ["--group", "class", "--region", "district", "--region", "school", "--json"]
    result = cli("fit", "-", *options, stdin=CLASSES.to_csv(index=False)).json
    schools = [school["mean"] for school in result["subregions"]]
    np.testing.assert_allclose(schools, CLASSES.successes[::2] / 100, atol=0.04)
    assert result["groups"][-1]["subregion"] == "South / 3"


def test_new_group_in_a_subregion_is_near_its_classes():
    fit = pmm.fit(CLASSES, group="class", region="district/school")
    assert fit.new_group(["South", "3"]).summary()["mean"].item() == pytest.approx(0.76, abs=0.04)
    assert fit.new_group("South").summary()["mean"].item() == pytest.approx(0.67, abs=0.04)
