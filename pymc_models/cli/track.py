"""`pymc-models track`."""

from dataclasses import replace

from checks.display.formatting import escape_text
from checks.display.result import Result
from checks.errors import InputError
from pymc_models.cli.options import ColumnName, File, Sheet


def track(
    file: File,
    /,
    *,
    lower: ColumnName = None,
    upper: ColumnName = None,
    actual: ColumnName = None,
    prob: float | None = None,
    sheet: Sheet = None,
) -> Result:
    """Score past intervals against what happened. The status is 1 if they were not as claimed.

    Example: `pymc-models track forecasts.csv --actual redeemed`

    Args:
        lower: The column of lower bounds.
        upper: The column of upper bounds.
        actual: The column of observed values. An empty cell is a value not yet observed.
        prob: The probability that the intervals claimed. By default, the column prob, or 0.89.
    """
    from checks.calibration.track import track_record
    from pymc_models.tables.reading import read_table

    table = read_table(file, sheet=sheet)
    columns = {
        "lower": table.find_column("lower", lower, ("low", "lo", "lower_bound")),
        "upper": table.find_column("upper", upper, ("high", "hi", "upper_bound")),
        "actual": table.find_column("actual", actual, ("observed", "outcome", "truth", "seen")),
    }
    if len(set(columns.values())) < len(columns):
        raise InputError("--lower, --upper and --actual must name three different columns.")
    low, high = table.read_numbers(columns["lower"]), table.read_numbers(columns["upper"])
    table.reject_rows(
        low > high, columns["lower"], f"it is above the upper end in {columns['upper']!r}"
    )
    observed = table.read_numbers(columns["actual"], missing_ok=True)
    if prob is None and (column := table.find_optional_column("prob", None, ("nominal", "level"))):
        levels, columns["prob"] = table.read_numbers(column), column
        table.reject_rows((levels <= 0) | (levels >= 1), column, "give 89 percent as 0.89")
        record = track_record(low, high, observed, prob=levels)
    else:
        record = track_record(low, high, observed, prob=0.89 if prob is None else prob)
    roles = ", ".join(f"'{escape_text(name)}' as {role}" for role, name in columns.items())
    return replace(record, notes=(*table.notes, f"Columns used: {roles}."))
