import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest
from markdown_it import MarkdownIt

from checks.display.formatting import escape_text
from checks.errors import InputError
from pymc_models.reports import pages, sheets
from pymc_models.reports.saving import WRITERS, save
from tests.reports.sample import SPECIAL_LABELS, SampleResult


@pytest.fixture
def save_result(tmp_path):
    def write(name, result=None):
        save(result or SampleResult(), tmp_path / name)
        return tmp_path / name

    return write


def test_csv_is_unrounded_and_escapes_formulas(save_result):
    content = save_result("a.csv").read_text("utf-8")
    assert content.startswith("\ufeff")
    rows = list(csv.DictReader(content[1:].splitlines()))
    expected = [f"'{label}" if label[0] in "=@" else label for label in SPECIAL_LABELS]
    assert [row["group"] for row in rows] == expected
    assert [float(row["mean"]) for row in rows] == SampleResult().means.tolist()
    assert rows[1]["gap"] == ""


def test_ascii_csv_has_no_byte_order_mark(save_result):
    assert save_result("a.CSV", SampleResult(tuple("abcd"))).read_bytes().startswith(b"group,")


def test_xlsx_preserves_cell_types(save_result):
    workbook = openpyxl.load_workbook(save_result("a.xlsx"))
    labels, means, *_ = workbook["Table"].iter_cols(min_row=2)
    assert {cell.data_type for cell in labels} == {"s"}
    assert [cell.value.strip().replace("_x001B_", "\x1b") for cell in labels] == list(
        SPECIAL_LABELS
    )
    np.testing.assert_allclose([cell.value for cell in means], SampleResult().means, rtol=1e-15)
    assert ("conflict: fail", "<b>bold</b>") in workbook["Summary"].values


def test_xlsx_rejects_row_count_above_limit(save_result, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_XLSX_ROW_COUNT", 3)
    with pytest.raises(InputError, match=r"Write \.csv"):
        save_result("a.xlsx")


def test_markdown_escapes_labels(save_result):
    html = MarkdownIt().enable("table").render(save_result("a.md").read_text("utf-8"))
    page = ElementTree.fromstring(f"<page>{html}</page>")
    assert [row[0].text for row in page.find("table/tbody")] == list(
        map(escape_text, SPECIAL_LABELS)
    )
    assert page.find("p").text == SampleResult().paragraphs()[0]


@pytest.mark.parametrize("name", ["a.md", "a.html"])
def test_report_states_omitted_row_count(save_result, monkeypatch, name):
    monkeypatch.setattr(pages, "MAX_ROW_COUNT", 4)
    content = save_result(name).read_text("utf-8")
    assert "11 more rows" in content or "the other 11" in content


def test_json_file_matches_to_dict(save_result):
    assert json.loads(save_result("a.json").read_bytes()) == SampleResult().to_dict()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "signature"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_image_is_deterministic(save_result, name, signature):
    first = save_result(name).read_bytes()
    assert first.startswith(signature)
    assert save_result(name).read_bytes() == first


@pytest.mark.parametrize("suffix", [".html", ".md", ".csv", ".svg"])
def test_output_includes_override_reason(save_result, suffix):
    class Overridden(SampleResult):
        def provenance(self):
            return {"override": "new pricing"}

    assert "new pricing" in save_result(f"a{suffix}", Overridden()).read_text("utf-8")


@pytest.mark.parametrize("suffix", [".html", ".md", ".csv", ".xlsx", ".json"])
def test_save_accepts_result_without_table(save_result, suffix):
    class TextOnly(SampleResult):
        def columns(self):
            return {}

        def charts(self):
            return []

    assert save_result(f"a{suffix}", TextOnly()).exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", "Choose from '.html'"), ("absent/a.csv", "no directory"), ("a.nc", "no posterior")],
)
def test_invalid_destination_is_rejected_without_leaving_files(
    save_result, tmp_path, name, message
):
    with pytest.raises(InputError, match=message):
        save_result(name)
    assert not list(tmp_path.iterdir())


FULL_DISK_SCRIPT = """
import resource, sys
from checks.errors import InputError
from pymc_models.reports.saving import save
from tests.reports.sample import SampleResult
import matplotlib.font_manager
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for path in sys.argv[1:]:
    try:
        save(SampleResult(), path)
    except InputError as error:
        print(error)
"""


def test_failed_write_preserves_existing_file(tmp_path, pytestconfig):
    pytest.importorskip("resource")
    paths = [tmp_path / f"old{suffix}" for suffix in WRITERS if suffix != ".nc"]
    for path in paths:
        path.write_text("old")
    argv = [sys.executable, "-B", "-c", FULL_DISK_SCRIPT, *paths]
    process = subprocess.run(argv, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert process.stdout.count("File too large") == len(paths), process.stderr
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "old")
