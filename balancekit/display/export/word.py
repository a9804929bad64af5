"""A grid as a Word document. Rules and repeated rows need XML, for which python-docx has no API."""

import io
import re
from collections.abc import Sequence
from typing import Any

lazy import docx
lazy from docx.enum.section import WD_ORIENT
lazy from docx.enum.style import WD_STYLE_TYPE
lazy from docx.enum.text import WD_ALIGN_PARAGRAPH
lazy from docx.oxml.ns import qn
lazy from docx.oxml.parser import OxmlElement
lazy from docx.shared import Pt

from balancekit.display.export.grid import Grid, header_rows
from balancekit.display.export.journal import Panel, typeset
from balancekit.display.export.rounding import MINUS
from balancekit.display.export.widths import GAP, INDENT, Widths, split_to_fit

_FONT = "Times New Roman"
_WORD = re.compile(r"\S+")
# Lengths are in points. The text is narrow enough for both A4 and US Letter.
_PAGE = (612, 792)
_PORTRAIT, _LANDSCAPE = 451, 720
_TITLE_SIZE, _NOTE_SIZE, _SMALLEST = 11, 8, 7
_ROW_SPACE, _BLOCK_SPACE = 1.5, 6
_TWIPS = 20  # in a point
_HEAVY, _LIGHT = 8, 4  # rules, in eighths of a point
_SETTINGS = (
    (_PORTRAIT, 10, 1.0),
    (_PORTRAIT, 9, 0.8),
    (_PORTRAIT, 8, 0.4),
    (_LANDSCAPE, 9, 0.8),
    (_LANDSCAPE, 8, 0.0),
    (_LANDSCAPE, _SMALLEST, 0.0),
)
"""The text's width, the font's size and the ease that they need. The first that fits is used."""


def render(grid: Grid) -> bytes:
    panels = split_to_fit(typeset(grid), _WORD, _LANDSCAPE / _SMALLEST)
    room, size = next(
        (room, size)
        for room, size, ease in _SETTINGS
        if all(widths.total(ease) * size <= room for _, widths in panels) or size == _SMALLEST
    )
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    _set_page(document.sections[0], room)
    if grid.title:
        title = _style(document, "Table Title", _TITLE_SIZE, _BLOCK_SPACE)
        title.font.bold = title.paragraph_format.keep_with_next = True
        document.add_paragraph(grid.title, title)
    body = _style(document, "Table Text", size, _ROW_SPACE)
    note = _style(document, "Table Note", _NOTE_SIZE, _ROW_SPACE)
    for number, (panel, widths) in enumerate(panels):
        if number:
            # Word joins tables that touch.
            document.add_paragraph(style=note).paragraph_format.space_after = Pt(_BLOCK_SPACE)
        _add_table(document, panel, widths, room, size, body.style_id)
    for text in grid.notes:
        document.add_paragraph(text, note)
    document.save(file := io.BytesIO())
    return file.getvalue()


def _set_page(section: Any, room: int) -> None:
    width, height = sorted(_PAGE, reverse=room == _LANDSCAPE)
    section.orientation = WD_ORIENT.LANDSCAPE if width > height else WD_ORIENT.PORTRAIT
    section.page_width, section.page_height = Pt(width), Pt(height)
    section.left_margin = section.right_margin = Pt((width - room) / 2)


def _style(document: Any, name: str, size: int, space: float) -> Any:
    style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
    style.font.name, style.font.size = _FONT, Pt(size)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(space)
    style.paragraph_format.line_spacing = 1
    return style


def _add_table(
    document: Any, panel: Panel, widths: Widths, room: int, size: int, style: str
) -> None:
    columns = panel.columns
    table = document.add_table(0, 0)
    table.autofit = False
    for width in widths.filling(room / size):
        table.add_column(Pt((width + GAP) * size))
    xml = document.element.body.tbl_lst[-1]
    margins = _element("tblCellMar", *(_margin(side, GAP / 2 * size) for side in ("left", "right")))
    xml.tblPr.insert_element_before(margins, "w:tblLook")

    headings = header_rows(columns)
    for level, spans in enumerate(headings, 1):
        cells = _add_row(table, xml, "cantSplit", "tblHeader")
        for text, start, stop in spans:
            cell = cells[start].merge(cells[stop - 1]) if stop - start > 1 else cells[start]
            spanning = level < len(headings)
            _fill(cell, text, style, "center" if spanning else columns[start].alignment, True)
            if spanning and text:
                # The paragraph's border stops short of its neighbour's, as a cell's would not.
                own = xml.tr_lst[-1].tc_at_grid_offset(start).p_lst[0].pPr
                own.insert_element_before(_element("pBdr", _rule("bottom", _LIGHT)), "w:jc")
    for i, line in enumerate(panel.lines):
        for column, cell in zip(columns, _add_row(table, xml, "cantSplit"), strict=True):
            look = _fill(cell, column.cells[i], style, column.alignment, line.row is None)
            if column is panel.labels:
                look.left_indent = Pt((line.indent + 1) * INDENT * size)
                look.first_line_indent = Pt(-INDENT * size)
    _draw_rules(xml.tr_lst, len(headings))


def _add_row(table: Any, xml: Any, *properties: str) -> Any:
    cells = table.add_row().cells
    xml[-1].get_or_add_trPr().extend(map(_element, properties))
    return cells


def _fill(cell: Any, text: str, style: str, alignment: str, keep_with_next: bool) -> Any:
    """Write the cell, and return its paragraph's format."""
    [paragraph] = cell.paragraphs
    run = paragraph.add_run().element
    # Setting the style by its ID saves a search through all styles for each cell.
    run.getparent().style = style
    first, *signed = MINUS.split(text)
    run.text = first
    for rest in signed:
        run.append(_element("noBreakHyphen"))
        run = paragraph.add_run(rest).element
    paragraph.alignment = getattr(WD_ALIGN_PARAGRAPH, alignment.upper())
    paragraph.paragraph_format.keep_with_next = keep_with_next or None
    return paragraph.paragraph_format


def _draw_rules(rows: Sequence[Any], headings: int) -> None:
    for i, row in enumerate(rows):
        rules = {"top": _HEAVY} if i == 0 else {}
        if i in (headings - 1, len(rows) - 1):
            rules["bottom"] = _LIGHT if i < len(rows) - 1 else _HEAVY
        for cell in row.tc_lst:
            if rules:
                cell.tcPr.append(
                    _element("tcBorders", *map(_rule, rules, rules.values(), strict=True))
                )
            if i < headings:
                cell.tcPr.append(_element("vAlign", val="bottom"))


def _rule(side: str, weight: int) -> Any:
    return _element(side, val="single", sz=weight, space=1, color="auto")


def _margin(side: str, points: float) -> Any:
    return _element(side, w=round(points * _TWIPS), type="dxa")


def _element(tag: str, *children: Any, **attributes: object) -> Any:
    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(v) for name, v in attributes.items()})
    element.extend(children)
    return element
