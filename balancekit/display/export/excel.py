"""A grid as an Excel sheet, in which numbers are numbers and text is never interpreted."""

import io
import math
from functools import cache
from typing import Any

lazy import xlsxwriter

from balancekit.display.export.grid import Grid, GridColumn, Span, Value, header_rows
from balancekit.display.export.rounding import HUGE, decimals, holds_p_values, rounded
from balancekit.display.export.widths import line_count, text_width
from balancekit.support.errors import BalanceError

_CHARACTERS_PER_EM = 2.2  # Excel measures a column in digits
_LINE_POINTS = 15
_PADDING, _WIDEST, _WIDEST_HEADING = 1.5, 28.0, 12.0  # in ems
_PORTRAIT = 50.0  # ems
_P_VALUE = '[<0.001]"<0.001";0.000'


def render(grid: Grid) -> bytes:
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        _Sheet(book).fill(grid)
    return file.getvalue()


class _Sheet:
    def __init__(self, book: Any) -> None:
        self.sheet = book.add_worksheet("Table")
        self.line_counts: dict[int, int] = {}
        self.style = cache(lambda **look: book.add_format({"valign": "top", **look}))

    def fill(self, grid: Grid) -> None:
        columns, sheet = grid.all_columns, self.sheet
        self.widths = list(map(_width, columns))
        for j, width in enumerate(self.widths):
            sheet.set_column(j, j, width * _CHARACTERS_PER_EM)
        top = 1 if grid.title else 0
        body = top + len(columns[0].header)
        end = body + len(columns[0].values)
        if grid.title:
            self.write_across(0, Span(grid.title, 0, len(columns)), bold=True)
        sides = ["left"] * len(grid.labels) + ["right"] * len(grid.columns)
        for row, spans in enumerate(header_rows(columns), top):
            rules = {"top": int(row == top), "bottom": int(row == body - 1)}
            for span in spans:
                side = sides[span.start] if row == body - 1 else "center"
                self.write_across(row, span, bold=True, align=side, **rules)
        for j, (column, side) in enumerate(zip(columns, sides, strict=True)):
            cells = zip(column.values, _number_formats(column), strict=True)
            for row, (value, shown) in enumerate(cells, body):
                look = {"align": side, "bottom": int(row == end - 1)}
                self.write(row, j, value, num_format="General" if side == "left" else shown, **look)
                if isinstance(value, str):
                    self.make_room(row, Span(value, j, j + 1))
        for row, note in enumerate(grid.notes, end):
            self.write_across(row, Span(note, 0, len(columns)))
        sheet.ignore_errors({"number_stored_as_text": "A:XFD"})
        sheet.freeze_panes(body, len(grid.labels))
        sheet.repeat_rows(top, body - 1)
        sheet.fit_to_pages(1, 0)
        if sum(self.widths) > _PORTRAIT:
            sheet.set_landscape()

    def write_across(self, row: int, span: Span, **look: Any) -> None:
        if span.stop - span.start > 1:
            self.sheet.merge_range(row, span.start, row, span.stop - 1, "", self.style(**look))
        self.write(row, span.start, span.text, **look)
        self.make_room(row, span)

    def make_room(self, row: int, span: Span) -> None:
        """Spreadsheets do not reliably fit a row's height to its wrapped text."""
        lines = line_count(span.text, sum(self.widths[span.start : span.stop]) - _PADDING / 2)
        if lines > self.line_counts.get(row, 1):
            self.line_counts[row] = lines
            self.sheet.set_row(row, lines * _LINE_POINTS)

    def write(self, row: int, column: int, value: Value, **look: Any) -> None:
        if not isinstance(value, str) and _is_exact(value):
            failed = self.sheet.write_number(row, column, value, self.style(**look))
        else:
            text, style = str(value), self.style(**look | {"text_wrap": True})
            if not text:
                failed = self.sheet.write_blank(row, column, None, style)
            elif text.startswith("<r>") and text.endswith("</r>"):
                # XlsxWriter would take this for its own markup, unless it comes in fragments.
                failed = self.sheet.write_rich_string(row, column, *text[:2], text[2:], style)
            else:
                failed = self.sheet.write_string(row, column, text, style)
        if failed:
            raise BalanceError(
                "Excel holds 1,048,576 rows, 16,384 columns and 32,767 characters in a cell, "
                "and this table has more. Write it as .csv."
            )


def _number_formats(column: GridColumn) -> list[str]:
    if holds_p_values(column):
        return [_P_VALUE] * len(column.values)
    return [
        "General" if isinstance(value, str) or abs(value) >= HUGE else f"{0:.{places}f}"
        for value, places in zip(column.values, decimals(column), strict=True)
    ]


def _is_exact(number: float) -> bool:
    return abs(number) < HUGE if isinstance(number, int) else math.isfinite(number)


def _width(column: GridColumn) -> float:
    heading = min(text_width(column.header[-1]), _WIDEST_HEADING)
    return min(max([heading, *map(text_width, set(rounded(column)))]), _WIDEST) + _PADDING
