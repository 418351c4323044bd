"""A result with every optional part, and labels that need escaping in some output format."""

from dataclasses import dataclass

import numpy as np

from checks.display.figures import create_figure, escape_label
from checks.display.result import Chart, Finding, Result

SPECIAL_LABELS = (
    "=1+1",
    "{=1+1}",
    "@SUM(A1)",
    "<b>bold</b>",
    "</script><img src=x onerror=\"document.title='ran'\">",
    "<r><t>x</t></r>",
    "[red]",
    ":smile:",
    "$x^$",
    "a|b *c* _d_",
    "\x1b[31mred",
    "007",
    "-5",
    "Zürich",
    "東京",
)


@dataclass(frozen=True, repr=False, eq=False)
class SampleResult(Result):
    labels: tuple = SPECIAL_LABELS
    is_passing: bool = True

    title = "A sample"

    @property
    def means(self):
        return np.random.default_rng(0).random(len(self.labels))

    @property
    def text(self):
        return f"The groups are {', '.join(self.labels[:20])}.\n\nA second paragraph."

    @property
    def passed(self):
        return self.is_passing

    def columns(self):
        rows = np.arange(len(self.labels))
        values_with_nan = np.where(rows == 1, np.nan, -rows / 7)
        return {
            "group": self.labels,
            "mean": self.means,
            "trials": 500 * rows,
            "gap": values_with_nan,
        }

    def findings(self):
        return [Finding("prior", "pass", "In range."), Finding("conflict", "fail", self.labels[3])]

    def provenance(self):
        return {"input": "sha256:" + "ab" * 32, "seed": "0"}

    def charts(self):
        return [Chart("Means", 'A "bar" for each group.', self.plot)]

    def plot(self):
        figure, axes = create_figure()
        axes.barh([escape_label(label) for label in self.labels[:20]], self.means[:20])
        return figure
