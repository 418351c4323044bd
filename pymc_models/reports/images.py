"""Image writers: a chart as PNG or SVG."""

import io
import textwrap
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from checks.display.formatting import escape_text
from checks.display.result import Chart, Result
from checks.errors import InputError
from pymc_models.reports.content import get_override


def write_image(result: Result, path: Path) -> None:
    """Write the first chart of `result` in the format that the suffix of `path` names."""
    if not (charts := result.charts()):
        raise InputError("This result has no plot. Write .html, .csv or .json.")
    caption = f"A rejected prior was used: {reason}" if (reason := get_override(result)) else ""
    path.write_bytes(render_chart(charts[0], path.suffix[1:].lower(), caption))


def render_chart(chart: Chart, image_format: str = "png", caption: str = "") -> bytes:
    """Render `chart` as "png" or "svg". The bytes are deterministic."""
    stream = io.BytesIO()
    metadata = {
        "Title": escape_text(chart.title),
        "Description": escape_text(chart.alt),
        **({"Date": None} if image_format == "svg" else {}),
    }
    with matplotlib.rc_context({"svg.hashsalt": "fixed"}), warnings.catch_warnings():
        # Matplotlib warns of each character that its font lacks; the table shows them all.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = chart.draw()
        if caption:
            _add_caption(figure, caption)
        bounding_box = "tight" if caption else None  # extends the image to include the caption
        figure.savefig(
            stream, format=image_format, dpi=150, metadata=metadata, bbox_inches=bounding_box
        )
    return stream.getvalue()


def _add_caption(figure: Figure, caption: str) -> None:
    """Freeze the layout of `figure`, and add `caption` below its lower edge."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    lines = textwrap.fill(escape_text(caption), 100)
    figure.text(0.01, 0, lines, va="top", size="small", parse_math=False)
