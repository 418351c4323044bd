"""The renderer. A result supplies text and columns, from which every output format derives."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from checks.display.formatting import escape_text
from checks.display.tables import ColumnFormat, align_rows, format_column

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

type Column = Sequence[Any] | NDArray[Any]

MAX_DISPLAYED_ROWS = 40


class Finding(NamedTuple):
    """The name, outcome and explanation of one check."""

    check: str
    outcome: Literal["pass", "warn", "fail", "not run"]
    detail: str


class Chart(NamedTuple):
    """A figure that is drawn on demand."""

    title: str
    alt: str
    draw: Callable[..., "Figure"]
    """It needs no arguments."""


class Result(ABC):
    """Base of every result. Subclasses are `@dataclass(frozen=True, repr=False, eq=False)`."""

    title: ClassVar[str]
    rows_key: ClassVar[str] = "rows"
    """The JSON key that holds the table."""

    @property
    @abstractmethod
    def text(self) -> str:
        """The result as paragraphs, separated by blank lines."""

    @abstractmethod
    def columns(self) -> Mapping[str, Column]:
        """The table, unrounded, with its label columns first."""

    @property
    def label_columns(self) -> Sequence[str]:
        """The columns that identify a row."""
        return list(self.columns())[:1]

    @property
    def passed(self) -> bool:
        """False when this is a check that failed, which gives exit status 1."""
        return True

    def details(self) -> Mapping[str, object]:
        """The JSON keys beside the table and the text."""
        return {}

    def findings(self) -> Sequence[Finding]:
        """The checks that were run for the result."""
        return ()

    def charts(self) -> Sequence[Chart]:
        """The figures of the result, the most important first."""
        return ()

    def provenance(self) -> Mapping[str, str]:
        """The inputs that reproduce the result: the input's digest, the prior, the seed."""
        return {}

    def column_formats(self) -> Mapping[str, ColumnFormat]:
        """How columns are shown to a reader. `summary`, JSON and CSV ignore this."""
        return {}

    def answer_paragraphs(self) -> list[str]:
        """The paragraphs of `text` that a report puts before its charts."""
        return self.text.split("\n\n")

    def method_paragraphs(self) -> list[str]:
        """The rest of `text`, which a report puts under the heading Method."""
        return []

    def summary(self) -> "pd.DataFrame":
        """The table as a pandas DataFrame, indexed by its labels."""
        import pandas as pd

        columns, names = dict(self.columns()), list(self.label_columns)
        labels = [pd.Index(columns.pop(name), name=name) for name in names]
        index = pd.MultiIndex.from_arrays(labels) if len(labels) > 1 else next(iter(labels), None)
        return pd.DataFrame(columns, index=index)

    def to_json(self) -> str:
        """One strict JSON object, unrounded. NaN and infinity become null."""
        rows = msgspec.Raw(b"[" + b",".join(_encode_rows(self.columns())) + b"]")
        content = {self.rows_key: rows, **self.details(), "text": self.text}
        return msgspec.json.encode(content, enc_hook=_to_builtin).decode()

    def to_dict(self) -> dict[str, Any]:
        """The JSON object, as Python values."""
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    def cells(
        self, most: int | None = MAX_DISPLAYED_ROWS
    ) -> tuple[list[str], list[list[str]], int]:
        """The header, the first `most` rows as rounded text, and the number of omitted rows."""
        columns = self.columns()
        shown = {name: _to_builtin(values[:most]) for name, values in columns.items()}
        formats = self.column_formats()
        formatted = [format_column(name, shown, formats.get(name)) for name in shown]
        rows = [list(row) for row in zip(*formatted, strict=True)]
        total = max(map(len, columns.values()), default=0)
        headings = [
            escape_text(formats[name].heading if name in formats else name) for name in shown
        ]
        return headings, rows, total - len(rows)

    def paragraphs(self) -> list[str]:
        """The paragraphs of `text`, with control characters escaped."""
        return [escape_text(paragraph) for paragraph in self.text.split("\n\n")]

    def __repr__(self) -> str:
        parts = [
            textwrap.fill(paragraph, 100, break_on_hyphens=False) for paragraph in self.paragraphs()
        ]
        header, rows, hidden_count = self.cells()
        if rows:
            parts.append(
                "\n".join(align_rows([header, *rows]) + _describe_hidden_rows(hidden_count))
            )
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def wrap_in_tag(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        header, rows, hidden_count = self.cells()
        body = "".join(f"<tr>{wrap_in_tag('td', row)}</tr>" for row in rows)
        table = f"<table><tr>{wrap_in_tag('th', header)}</tr>{body}</table>" if rows else ""
        content = (
            wrap_in_tag("p", self.paragraphs())
            + table
            + wrap_in_tag("p", _describe_hidden_rows(hidden_count))
        )
        # The classes stop Jupyter from reading a label such as $x$ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _encode_rows(columns: Mapping[str, Column], block_size: int = 10_000) -> Iterator[bytes]:
    """The rows as JSON objects, in blocks, since a million dicts would take a gigabyte."""
    for start in range(0, max(map(len, columns.values()), default=0), block_size):
        values = [_to_builtin(column[start : start + block_size]) for column in columns.values()]
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
        yield msgspec.json.encode(rows, enc_hook=_to_builtin)[1:-1]


def _to_builtin(values: Any) -> Any:
    """NumPy arrays and scalars as built-in Python values."""
    return values.tolist() if isinstance(values, np.ndarray | np.generic) else list(values)


def _describe_hidden_rows(hidden_count: int) -> list[str]:
    return [f"... and {hidden_count:,} more rows"] if hidden_count else []
