"""Any table as one plain record of text and numbers, which is all that the writers read."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from balancekit.support.errors import BalanceError

Value = str | int | float
"""A cell. A missing one is the empty string."""

_LINE_END = re.compile(r"\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_CONTROL = re.compile(r"[\x00-\x09\x0e-\x1f\x7f-\x9f]")
_NOT_A_CHARACTER = re.compile(r"[\ud800-\udfff\ufffe\uffff]")


@runtime_checkable
class HasLayout(Protocol):
    """A result that prints as a table."""

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        """The title, the table of formatted cells and the notes."""


class Headed(Protocol):
    @property
    def header(self) -> tuple[str, ...]: ...


class Span(NamedTuple):
    """A heading over the columns from `start` up to `stop`."""

    text: str
    start: int
    stop: int


@dataclass(frozen=True)
class GridColumn:
    header: tuple[str, ...]
    """From the outermost level inward."""
    values: Sequence[Value]


@dataclass(frozen=True)
class Grid:
    title: str
    labels: Sequence[GridColumn]
    """The levels of the rows, with headers as deep as the columns'."""
    columns: Sequence[GridColumn]
    columns_name: str
    """What a single level of columns is called."""
    notes: Sequence[str]

    @classmethod
    def of(cls, table: object) -> Self:
        title, frame, notes = _parts(table)
        if frame.columns.empty:
            raise BalanceError("The table has no columns, so there is nothing to write.")
        index, depth = frame.index, frame.columns.nlevels
        numbered = isinstance(index, pd.RangeIndex) and index.name is None
        labels = [
            GridColumn(("",) * (depth - 1) + (_text(name),), _values(index.get_level_values(j)))
            for j, name in enumerate([] if numbered else index.names)
        ]
        columns = [
            GridColumn(tuple(map(_text, name if depth > 1 else [name])), _values(values))
            for name, values in frame.items()
        ]
        return cls("", labels, columns, _text(frame.columns.name), ()).captioned(title, notes)

    @property
    def all_columns(self) -> list[GridColumn]:
        return [*self.labels, *self.columns]

    def captioned(self, title: object, notes: object) -> Self:
        """With this title and these notes. None keeps the present ones."""
        title = self.title if title is None else title
        notes = self.notes if notes is None else [notes] if isinstance(notes, str) else notes
        if not isinstance(title, str):
            raise BalanceError(f"A table's title is a string, not {title!r}.")
        lines = list(notes) if isinstance(notes, Iterable) else [notes]
        if not all(isinstance(line, str) for line in lines):
            raise BalanceError(f"A table's notes are a string or a list of strings, not {notes!r}.")
        return replace(self, title=_text(title), notes=[_text(line) for line in lines if line])


def header_rows(columns: Sequence[Headed]) -> list[list[Span]]:
    """Neighbours share a heading if they share those above it. The last row is never shared."""
    headers = [column.header for column in columns]
    rows, depth = [], len(headers[0])
    for level in range(1, depth):
        row, start = [], 0
        for key, group in groupby(header[:level] for header in headers):
            row.append(Span(key[-1], start, start := start + len(list(group))))
        rows.append(row)
    return [*rows, [Span(header[-1], j, j + 1) for j, header in enumerate(headers)]]


def as_text(value: Value) -> str:
    return f"{value:.{sys.float_info.dig}g}" if isinstance(value, float) else str(value)


def _parts(table: object) -> tuple[object, Any, object]:
    # Frames come first, since a column called "layout" is also an attribute.
    if isinstance(table, pd.Series):
        table = table.to_frame("" if table.name is None else table.name)
    if isinstance(table, pd.DataFrame):
        return table.attrs.get("title"), table, table.attrs.get("notes")
    if isinstance(table, HasLayout) and not isinstance(table, type):
        return table.layout()
    raise BalanceError(
        f"write_table takes a pandas DataFrame or Series, or a result such as w.effect(), not "
        f"{type(table).__name__}. For a fit, pass w.table_one() or w.balance_table()."
    )


def _values(values: Iterable[object]) -> list[Value]:
    return list(map(_value, values))


def _text(value: object) -> str:
    return as_text(_value(value))


def _value(value: Any) -> Value:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    # XML cannot hold these characters, and TeX would act on some.
    text = _CONTROL.sub(" ", _LINE_END.sub("\n", str(value)))
    return _NOT_A_CHARACTER.sub("?", text)
