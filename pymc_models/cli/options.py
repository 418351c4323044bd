"""Option types shared by several commands. Each command declares its own defaults."""

from typing import Annotated, Literal

from cyclopts import Group, Parameter, validators

MANY = Parameter(consume_multiple=True)
"""Accepts several values, as in `--looks 50 100`: `Annotated[list[int] | None, MANY]`."""

File = Annotated[str, Parameter(help="A CSV, TSV, xlsx or Parquet file, or - for standard input.")]
_COLUMN_GROUP = Parameter(group=Group("Columns (the usual names need no option)", sort_key=0))
Sheet = Annotated[
    str | None,
    _COLUMN_GROUP,
    Parameter(metavar="NAME", help="The sheet to read, in a workbook with several."),
]
ColumnName = Annotated[str | None, _COLUMN_GROUP, Parameter(metavar="COL")]
NestedColumns = Annotated[list[str] | None, _COLUMN_GROUP, Parameter(metavar="COL")]
ColumnNames = Annotated[list[str] | None, _COLUMN_GROUP, MANY, Parameter(metavar="COL...")]

Numbers = Annotated[list[float] | None, MANY, Parameter(metavar="N...")]
Rope = Annotated[tuple[float, float] | None, Parameter(metavar="LO HI")]

Plausible = Annotated[
    tuple[float, float] | None,
    Parameter(metavar="LO HI", help="The range you held plausible before seeing these data."),
]
History = Annotated[
    str | None, Parameter(metavar="FILE", help="A table of past data to vet the prior against.")
]
Override = Annotated[
    str | None,
    Parameter(metavar="REASON", help="Why to use a rejected prior. Every output carries it."),
]
Control = Annotated[
    str | None,
    Parameter(metavar="NAME", help="The control, for a meta-analysis or a sceptical prior."),
]
Against = Annotated[
    list[str] | None,
    MANY,
    Parameter(help="The priors to compare. By default the fit's own, pooled, flat and complete."),
]

Prob = Annotated[float, Parameter(help="The probability that each interval holds.")]
Interval = Annotated[
    Literal["eti", "hdi"], Parameter(help="Equal-tailed or highest-density intervals.")
]
Engine = Annotated[
    Literal["auto", "exact", "laplace", "nuts"],
    Parameter(help="auto is exact for plain pooling and laplace for a multilevel model."),
]
Seed = Annotated[
    int, Parameter(help="The seed of everything random.", validator=validators.Number(gte=0))
]
Sims = Annotated[int, Parameter(help="How many data sets to simulate.")]
Workers = Annotated[int | None, Parameter(help="How many cores to use. By default, all.")]
Store = Annotated[
    str | None,
    Parameter(
        metavar="DIRECTORY", help="Keep finished simulations here, to resume or extend from."
    ),
]

Progress = Annotated[bool, Parameter(parse=False)]
"""Not parsed from the command line: the app sets it if standard error is a terminal."""
