"""A grid as CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re

from balancekit.display.export.grid import Grid, Value
from balancekit.display.export.rounding import NUMBER

_FORMULA_STARTS = ("=", "+", "-", "@")
_TOKEN = re.compile(r"[^\s()]+")
_BETWEEN_NUMBERS = ("to", "vs", "-")


def render(grid: Grid) -> bytes:
    columns = grid.all_columns
    rows = [
        *([[grid.title]] if grid.title else []),
        *zip(*((*column.header, *column.values) for column in columns), strict=True),
        *([note] for note in grid.notes),
    ]
    csv.writer(text := io.StringIO()).writerows(map(_inert, row) for row in rows)
    # Without the byte order mark, Excel assumes the system's code page.
    return text.getvalue().encode("utf-8-sig")


def _inert(value: Value) -> Value:
    """An apostrophe before what could be a formula. Cells of numbers call nothing, and stay."""
    if not isinstance(value, str) or not value.lstrip().startswith(_FORMULA_STARTS):
        return value
    if all(token in _BETWEEN_NUMBERS or NUMBER.fullmatch(token) for token in _TOKEN.findall(value)):
        return value
    return f"'{value}"
