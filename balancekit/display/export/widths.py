"""Fitting a table to a page. Widths are in ems, estimated for a serif font."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from balancekit.display.export.grid import Span, header_rows
from balancekit.display.export.journal import Panel
from balancekit.display.export.rounding import MINUS

GAP = 0.8
"""Between two columns."""
INDENT = 1.0
"""For each level of a label, and for the later lines of one that wraps."""

_LETTERS = {
    " ijl.,:;'!|[]": 0.3,
    "-()frstI": 0.39,
    "acez": 0.45,
    "0123456789_go/": 0.5,
    "mMW%@#": 0.92,
    "w&<>=+": 0.78,
}
_CAPITAL, _SMALL, _SYMBOL, _IDEOGRAPH = 0.76, 0.56, 0.8, 1.0
_MARGIN = 0.15  # for the error of the estimate
_AIR = 0.6  # what a column gains where there is room
_LONGEST_WORD = 12.0  # a longer one is broken
_NARROWEST_PROSE = 9.0
_WIDEST_HEADING = 9.0
_WIDEST_CELL = 22.0


def text_width(text: str) -> float:
    """The width of the longest line, with a minus sign as wide as a plus."""
    return max(sum(map(_letter_width, line)) for line in MINUS.sub("+", text).split("\n"))


def line_count(text: str, width: float) -> int:
    return sum(math.ceil(text_width(line) / width) or 1 for line in text.split("\n"))


@dataclass(frozen=True)
class Widths:
    """As in a browser, each column gets its least width and a share of the room that is left."""

    least: Sequence[float]
    """With a line break wherever one is allowed."""
    natural: Sequence[float]
    """With breaks only in long text."""

    @classmethod
    def of(cls, panel: Panel, word: re.Pattern[str]) -> Self:
        """`word` matches a run of text that the format cannot break."""

        def longest_word(texts: Iterable[str]) -> float:
            words = {found for text in texts for found in word.findall(text)}
            return min(max(map(text_width, words), default=0), _LONGEST_WORD) + _MARGIN

        least, natural = [], []
        for column in panel.columns:
            full = max(map(text_width, column.cells), default=0) + _MARGIN
            tight = longest_word(column.cells)
            if column is panel.labels:
                indent = INDENT * max((line.indent for line in panel.lines), default=0)
                full, tight = full + indent, min(full, tight + INDENT) + indent
            if column.alignment == "left":
                tight = max(tight, min(full, _NARROWEST_PROSE))
            heading = min(text_width(column.header[-1]), _WIDEST_HEADING)
            least.append(tight)
            natural.append(max(min(full, _WIDEST_CELL), heading))
        for row in reversed(header_rows(panel.columns)):
            for span in row:
                lacking = max(longest_word([span.text]) - spanned(least, span), 0)
                for j in range(span.start, span.stop):
                    least[j] += lacking / (span.stop - span.start)
        return cls(least, [max(pair) + _AIR for pair in zip(least, natural, strict=True)])

    @property
    def shares(self) -> list[float]:
        wants = [full - tight for tight, full in zip(self.least, self.natural, strict=True)]
        return [want / sum(wants) for want in wants]

    def total(self, ease: float = 0) -> float:
        """The table's width: the least at an `ease` of 0, and the natural one at 1."""
        return (1 - ease) * sum(self.least) + ease * sum(self.natural) + GAP * len(self.least)

    def filling(self, room: float) -> list[float]:
        spare = room - self.total()
        return [least + share * spare for least, share in zip(self.least, self.shares, strict=True)]


def spanned(widths: Sequence[float], span: Span) -> float:
    return sum(widths[span.start : span.stop]) + GAP * (span.stop - span.start - 1)


def split_to_fit(panel: Panel, word: re.Pattern[str], room: float) -> list[tuple[Panel, Widths]]:
    """Halve the columns until they fit, between two spanning headings if there are several."""
    widths, count = Widths.of(panel, word), len(panel.data)
    if count == 1 or widths.total() <= room:
        return [(panel, widths)]
    outer = next(row for row in header_rows(panel.data) if len(row) > 1)
    cut = min((span.start for span in outer[1:]), key=lambda start: abs(start - count / 2))
    halves = (replace(panel, data=data) for data in (panel.data[:cut], panel.data[cut:]))
    return [part for half in halves for part in split_to_fit(half, word, room)]


@cache
def _letter_width(letter: str) -> float:
    if unicodedata.east_asian_width(letter) in ("W", "F"):
        return _IDEOGRAPH
    usual = _CAPITAL if letter.isupper() else _SMALL if letter.isalpha() else _SYMBOL
    return next((width for letters, width in _LETTERS.items() if letter in letters), usual)
