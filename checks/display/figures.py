"""The shared figure style. Figures are built without pyplot, so none opens a window."""

import io
from typing import Any

from matplotlib.figure import Figure

from checks.display.formatting import escape_text

# Okabe and Ito's palette, which stays distinct under every common colour blindness.
BLUE, ORANGE, GREEN, RED, SKY, PURPLE = PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
)
GREY = "#6B6B6B"


class NotebookFigure(Figure):
    """A figure that a notebook shows even when pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def create_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.0, 4.0), **layout: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as `Figure.subplots` returns them."""
    figure = NotebookFigure(figsize=size, dpi=120, layout="constrained")
    axes = figure.subplots(rows, columns, **layout)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=PALETTE)
    return figure, axes


def escape_label(label: object, max_length: int = 32) -> str:
    """`label` truncated to `max_length`, and escaped so that Matplotlib does not parse mathtext."""
    text = escape_text(label)
    if len(text) > max_length:
        suffix_length = max_length // 3  # labels often differ only in their suffix
        text = f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"
    return text.replace("$", r"\$")
