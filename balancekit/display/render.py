"""Turning frames and sentences into terminal text and HTML."""

import textwrap
from functools import cache
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from jinja2 import Environment

WIDTH = 90


def html(template: str, /, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _templates().get_template(template).render(values)


@cache
def _templates() -> "Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("balancekit.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def shorten(text: object, most: int) -> str:
    """One printable line. The middle goes, because a name's end often holds its level."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    tail = (most - 3) // 2
    return line if len(line) <= most else f"{line[: most - 3 - tail]}...{line[-tail:]}"


def wrap(text: str, lead: str = "") -> str:
    """A paragraph that hangs from `lead`."""
    indent = " " * len(lead)
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    )


def text_table(cells: pd.DataFrame) -> str:
    """A frame of strings, with its index on the left and its columns aligned to the right."""
    columns = [[shorten(cell, 28) for cell in (name, *own)] for name, own in cells.items()]
    columns = [[cell.rjust(max(map(len, own)) + 2) for cell in own] for own in columns]
    room = max(WIDTH - sum(len(own[0]) for own in columns), 20)
    labels = [shorten(label, room) for label in (cells.index.name or "", *cells.index)]
    labels = [label.ljust(max(map(len, labels))) for label in labels]
    return "\n".join("".join(row).rstrip() for row in zip(labels, *columns, strict=True))


def fixed(value: float, digits: int = 3) -> str:
    """A number with `digits` decimals, never as -0.000, and blank if it does not apply."""
    return "" if pd.isna(value) else f"{value:z,.{digits}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
