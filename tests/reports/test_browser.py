"""The HTML report, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from checks.display.formatting import escape_text
from pymc_models.reports.saving import save
from tests.reports.sample import SPECIAL_LABELS, SampleResult

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

RESULT = SampleResult((*SPECIAL_LABELS, "W" * 200, *(f"outlet {i}" for i in range(3000))))

# The report is opened in a frame as wide as a small phone, then sorted and searched.
DRIVER_PAGE = """<iframe style="width: 340px; height: 700px" srcdoc="%s"></iframe><pre></pre>
<script>
onload = () => {
  const page = frames[0].document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const labels = () => all("tbody tr:not([hidden]) th").map((cell) => cell.textContent);
  const sorted = (column) => (all("thead button")[column].click(), labels());
  const observations = {
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    order: all("main > :not(header)").map((part) => part.id || part.localName),
    images: all("img").map((image) => [image.alt, image.naturalWidth > 0]),
    checks: all("#checks dt").map((check) => check.textContent),
    fetched: frames[0].performance.getEntriesByType("resource").length,
    labels: labels(),
    ascending: sorted(1),
    descending: sorted(1),
    lastRows: [sorted(3).at(-1), sorted(3).at(-1)],
    byName: sorted(0).filter((label) => label.startsWith("outlet")),
  };
  page.getElementById("find").value = "ZÜR";
  page.getElementById("find").dispatchEvent(new Event("input"));
  document.querySelector("pre").textContent = JSON.stringify({ ...observations, found: labels() });
  document.querySelector("iframe").remove();
};
</script>"""


def run_chromium(page, action):
    disabled_features = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = [
        "--headless",
        "--no-first-run",
        *(f"--disable-{feature}" for feature in disabled_features),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root otherwise
    argv = [CHROMIUM, *flags, f"--user-data-dir={page.parent / 'profile'}", action, page.as_uri()]
    return subprocess.run(argv, capture_output=True, check=True, timeout=120).stdout.decode()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    save(RESULT, path)
    return path


@pytest.fixture(scope="module")
def observations(report):
    driver = report.with_name("driver.html")
    driver.write_text(DRIVER_PAGE % html.escape(report.read_text("utf-8")), "utf-8-sig")
    return json.loads(
        html.unescape(re.search("<pre>(.*)</pre>", run_chromium(driver, "--dump-dom"))[1])
    )


def test_report_orders_sections_and_fetches_nothing(observations):
    assert observations["order"] == ["text", "figure", "table", "checks", "reproduce"]
    assert observations["images"] == [['A "bar" for each group.', True]]
    assert observations["checks"] == ["prior passed", "conflict failed"]
    assert observations["fetched"] == 0


def test_report_escapes_labels(observations):
    assert observations["labels"] == list(map(escape_text, RESULT.labels))
    assert observations["title"] == RESULT.title


def test_report_has_no_horizontal_overflow_on_phone(observations):
    assert observations["overflow"] == 0


def test_table_sorts_by_unrounded_values_with_missing_last(observations):
    ascending = [escape_text(RESULT.labels[i]) for i in np.argsort(RESULT.means)]
    assert (observations["ascending"], observations["descending"]) == (ascending, ascending[::-1])
    assert observations["lastRows"] == [SPECIAL_LABELS[1]] * 2
    assert observations["byName"] == [f"outlet {i}" for i in range(3000)]


def test_search_filters_rows(observations):
    assert observations["found"] == ["Zürich"]


@pytest.mark.slow
def test_printed_report_includes_every_row(report):
    pdf = report.with_suffix(".pdf")
    run_chromium(report, f"--print-to-pdf={pdf}")
    pages = len(re.findall(rb"/Type /Page\b", pdf.read_bytes()))
    assert 3000 / 80 < pages < 3000 / 30
