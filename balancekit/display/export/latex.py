"""A grid as a LaTeX fragment that needs only booktabs, and longtable if it is long.

The document's line width is not known here, so TeX itself picks the font's size and shares out
the spare room.
"""

import re
from collections.abc import Iterator

from balancekit.display.export.grid import Grid, Span, header_rows
from balancekit.display.export.journal import Panel, typeset
from balancekit.display.export.latex_text import WORD, escape, warn_of_missing_letters
from balancekit.display.export.widths import GAP, INDENT, Widths, line_count, spanned, split_to_fit

_ROOM = 50.0  # the ems in a line of the article class, in its smallest font
_MOST_LINES = 36  # that one page of that class holds, with room to spare
_NOTE_WIDTH = 40.0
_SIZES = {"small": 1.0, "footnotesize": 0.8, "scriptsize": 0.5, "tiny": 0.0}
"""Each size is taken if the one before it leaves the table less than this ease."""
_NOTE_SIZE = r"\ifdim1em>9pt \footnotesize\fi"  # never larger than the table's
_ALIGN = {"left": r"\raggedright", "center": r"\centering", "right": r"\raggedleft"}
_SPARE = r"\bktablespare"
_END = r" \tabularnewline"  # the alignments redefine \\
_NUMBERED = re.compile(r"(\w+ )?e?Table [A-Z]?\d", re.IGNORECASE)


def render(grid: Grid) -> bytes:
    panels = split_to_fit(typeset(grid), WORD, _ROOM)
    height = sum(_height(*panel) for panel in panels)
    long = height + sum(line_count(note, _NOTE_WIDTH) for note in grid.notes) > _MOST_LINES
    floats = bool(grid.title) and not long
    lines = [
        r"\begin{table}[htbp]" if floats else r"\par\addvspace{\medskipamount}\begingroup",
        rf"\ifdefined{_SPARE}\else\newlength{{{_SPARE}}}\fi",
    ]
    if floats:
        lines.append(_caption(grid.title, long) + r"\par\smallskip")
    lines.append(r"\linespread{1}\selectfont\setlength{\parindent}{0pt}")
    for size, ease in _SIZES.items():
        need = max(widths.total(ease) for _, widths in panels)
        lines.append(rf"\ifdim\linewidth<{need:.2f}em \{size}\fi")
    for number, (panel, widths) in enumerate(panels):
        lines += _table(panel, widths, long, "" if number else grid.title)
    for note in grid.notes:
        lines.append(rf"{{{_NOTE_SIZE}\raggedright {escape(note)}\par}}")
    lines.append(r"\end{table}" if floats else r"\endgroup\medskip")
    text = "\n".join(lines) + "\n"
    warn_of_missing_letters(text)
    return text.encode()


def _caption(title: str, long: bool) -> str:
    """LaTeX numbers the table, unless the title already does."""
    if _is_numbered_by_latex(title):
        return rf"\caption{{{escape(title)}}}"
    return rf"\caption*{{{escape(title)}}}" if long else rf"{{\centering {escape(title)}\par}}"


def _table(panel: Panel, widths: Widths, long: bool, title: str) -> Iterator[str]:
    columns = "\n".join(
        f"  p{{{_width(widths, Span('', j, j + 1))}}}" for j in range(len(panel.columns))
    )
    head = [r"\toprule", *_headings(panel, widths), r"\midrule"]
    yield rf"\setlength{{\tabcolsep}}{{{GAP / 2}em}}"
    yield rf"\setlength{{{_SPARE}}}{{\dimexpr\linewidth-{widths.total():.2f}em-1pt\relax}}"
    if not long:
        yield f"\\begin{{tabular}}{{\n{columns}}}"
        yield from (*head, *_body(panel, long), r"\bottomrule", r"\end{tabular}\par\medskip")
        return
    yield r"\setlength{\LTcapwidth}{\linewidth}\setlength{\LTpost}{\smallskipamount}"
    yield f"\\begin{{longtable}}{{\n{columns}}}"
    if title:
        yield from (_caption(title, long) + _END, *head, r"\endfirsthead")
    yield from (*head, r"\endhead", r"\bottomrule", r"\endfoot")
    yield from (*_body(panel, long), r"\end{longtable}")
    if not _is_numbered_by_latex(title):
        # Every longtable takes a number, even without a caption.
        yield r"\addtocounter{table}{-1}"


def _is_numbered_by_latex(title: str) -> bool:
    return bool(title) and not _NUMBERED.match(title)


def _width(widths: Widths, span: Span) -> str:
    share = sum(widths.shares[span.start : span.stop])
    return rf"\dimexpr{spanned(widths.least, span):.3f}em+{share:.4f}{_SPARE}\relax"


def _headings(panel: Panel, widths: Widths) -> Iterator[str]:
    *outer, last = header_rows(panel.columns)
    for row in outer:
        cells = (
            rf"\multicolumn{{{span.stop - span.start}}}{{c}}"
            + f"{{{_heading(span.text, 'center', _width(widths, span))}}}"
            for span in row
        )
        yield " & ".join(cells) + _END
        yield "".join(rf"\cmidrule(lr){{{s.start + 1}-{s.stop}}}" for s in row if s.text)
    cells = (
        _heading(span.text, column.alignment, r"\hsize")
        for span, column in zip(last, panel.columns, strict=True)
    )
    yield " & ".join(cells) + _END


def _heading(text: str, alignment: str, width: str) -> str:
    """A box that stands on its last line, so that headings of any height meet the rule."""
    return text and rf"\parbox[b]{{{width}}}{{{_ALIGN[alignment]}\strut {escape(text)}\strut}}"


def _body(panel: Panel, long: bool) -> Iterator[str]:
    """Each cell starts with a command, so a leading [ or * is no option of the row before."""
    for i, line in enumerate(panel.lines):
        cells = [
            column.cells[i] and f"{_ALIGN[column.alignment]} {escape(column.cells[i])}"
            for column in panel.data
        ]
        if panel.labels:
            indent = rf"\leftskip{line.indent * INDENT:g}em" if line.indent else ""
            cells.insert(
                0, rf"\raggedright{indent}\hangindent{INDENT:g}em\relax {escape(line.label)}"
            )
        # The star keeps a heading on the page of its first row.
        yield " & ".join(cells) + _END + ("*" if long and line.row is None else "")


def _height(panel: Panel, widths: Widths) -> int:
    """The most lines that the table can take."""
    columns = (
        [line_count(text, width) for text in (*column.header, *column.cells)]
        for column, width in zip(panel.columns, widths.least, strict=True)
    )
    return sum(map(max, zip(*columns, strict=True)))
