"""A new workbook, and the XML of the cells that sayso writes."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, zip_longest
from typing import IO
from xml.sax.saxutils import escape
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import to_excel

from sayso.data.tables.table import Cells, ColumnLook, Row, Table, cell_text
from sayso.data.tables.workbook.parts import MOST_COLUMNS, MOST_ROWS, cell_reference
from sayso.errors import InvalidRequestError, read_from

OTHER_FORMATS = "Write CSV, JSON Lines or Parquet."

_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
# What XML cannot carry, and an underscore that would be taken for the start of such an escape.
_UNWRITABLE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATED = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_WRAPPED = '<alignment vertical="top" wrapText="1"/>'
# Each `{more}` is filled in only for a workbook with drop-down lists, which stand on a hidden sheet.
_PARTS = {
    "[Content_Types].xml": f"""<Types xmlns="{_SCHEMAS}/package/2006/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
<Default Extension="xml" ContentType="application/xml"/>
<Override PartName="/xl/workbook.xml" ContentType="{_CONTENT}.sheet.main+xml"/>
<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_CONTENT}.worksheet+xml"/>
<Override PartName="/xl/styles.xml" ContentType="{_CONTENT}.styles+xml"/>{{more}}
</Types>""",
    "_rels/.rels": f"""<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">
<Relationship Id="rId1" Type="{_RELATED}/officeDocument" Target="xl/workbook.xml"/>
</Relationships>""",
    "xl/workbook.xml": f"""<workbook xmlns="{_MAIN}" xmlns:r="{_RELATED}">
<bookViews><workbookView/></bookViews>
<sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/>{{more}}</sheets>
</workbook>""",
    "xl/_rels/workbook.xml.rels": f"""<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">
<Relationship Id="rId1" Type="{_RELATED}/worksheet" Target="worksheets/sheet1.xml"/>
<Relationship Id="rId2" Type="{_RELATED}/styles" Target="styles.xml"/>{{more}}
</Relationships>""",
    "xl/styles.xml": f"""<styleSheet xmlns="{_MAIN}">
<numFmts count="3">
<numFmt numFmtId="164" formatCode="yyyy-mm-dd h:mm:ss"/>
<numFmt numFmtId="165" formatCode="yyyy-mm-dd"/>
<numFmt numFmtId="166" formatCode="[hh]:mm:ss"/>
</numFmts>
<fonts count="2">
<font><sz val="11"/><name val="Calibri"/></font><font><b/><sz val="11"/><name val="Calibri"/></font>
</fonts>
<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>
<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>
<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>
<cellXfs count="7">
<xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>
<xf numFmtId="164" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>
<xf numFmtId="165" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>
<xf numFmtId="21" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>
<xf numFmtId="166" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>
<xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0" applyAlignment="1">{_WRAPPED}</xf>
<xf numFmtId="0" fontId="1" fillId="0" borderId="0" xfId="0" applyFont="1" applyAlignment="1">{_WRAPPED}</xf>
</cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>
</styleSheet>""",
}
_MORE_FOR_LISTS = {
    "[Content_Types].xml": f'<Override PartName="/xl/worksheets/sheet2.xml" ContentType="{_CONTENT}.worksheet+xml"/>',
    "xl/workbook.xml": '<sheet name="Lists" sheetId="2" state="hidden" r:id="rId3"/>',
    "xl/_rels/workbook.xml.rels": (
        f'<Relationship Id="rId3" Type="{_RELATED}/worksheet" Target="worksheets/sheet2.xml"/>'
    ),
}
# Their places in cellXfs above. A datetime is also a date, so it comes first.
_STYLES = {datetime: "1", date: "2", time: "3", timedelta: "4"}
_WRAPPED_STYLE, _HEADING_STYLE = "5", "6"
_FROZEN_HEADER = """<sheetViews><sheetView workbookViewId="0">
<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>
</sheetView></sheetViews>"""


def check_capacity(table: Table, rows: Iterable[Row], more_columns: int) -> None:
    """Before the work: a workbook would cut off what it cannot hold."""
    if (width := len(table.columns) + more_columns) > MOST_COLUMNS:
        raise InvalidRequestError(
            f"the output has {width} columns, and a workbook holds {MOST_COLUMNS}. {OTHER_FORMATS}"
        )
    for count, row in enumerate(rows, 1):
        if count >= MOST_ROWS:
            raise InvalidRequestError(f"{table.name} has more than the {MOST_ROWS} rows of a workbook. {OTHER_FORMATS}")
        with read_from(table.place(row.number)):
            for cell in row.cells:
                _storable(cell)


def write_workbook(
    file: IO[bytes], names: Sequence[str], rows: Iterable[Cells], looks: Sequence[ColumnLook] = ()
) -> None:
    """With `looks`, it is laid out for a person to read and to fill in."""
    heading_style, style = (_HEADING_STYLE, _WRAPPED_STYLE) if looks else (None, None)
    lines = chain(_rows_xml([names], 1, heading_style), _rows_xml(rows, 2, style))
    lists = list(zip_longest(*(look.choices for look in looks)))
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, content in _PARTS.items():
            more = _MORE_FOR_LISTS.get(name, "") if lists else ""
            write_part(archive, name, [f"{_DECLARATION}{content.format(more=more)}".encode()])
        _write_sheet(archive, 1, lines, before=_FROZEN_HEADER + _widths_xml(looks), after=_drop_downs_xml(looks))
        if lists:
            _write_sheet(archive, 2, _rows_xml(lists, 1, None))


def _write_sheet(archive: ZipFile, number: int, rows: Iterable[str], before: str = "", after: str = "") -> None:
    start, end = f'{_DECLARATION}<worksheet xmlns="{_MAIN}">{before}<sheetData>', f"</sheetData>{after}</worksheet>"
    write_part(archive, f"xl/worksheets/sheet{number}.xml", map(str.encode, chain([start], rows, [end])))


def _widths_xml(looks: Sequence[ColumnLook]) -> str:
    columns = "".join(
        f'<col min="{number}" max="{number}" width="{look.width}" customWidth="1" hidden="{int(look.is_hidden)}"/>'
        for number, look in enumerate(looks, 1)
    )
    return columns and f"<cols>{columns}</cols>"


def _drop_downs_xml(looks: Sequence[ColumnLook]) -> str:
    """A list that is written out in its rule could hold no comma, and only 255 characters."""
    lengths = {get_column_letter(number): len(look.choices) for number, look in enumerate(looks, 1) if look.choices}
    rules = "".join(
        f'<dataValidation type="list" allowBlank="1" sqref="{letter}2:{letter}{MOST_ROWS}">'
        f"<formula1>Lists!${letter}$1:${letter}${length}</formula1></dataValidation>"
        for letter, length in lengths.items()
    )
    return rules and f"<dataValidations>{rules}</dataValidations>"


def write_part(archive: ZipFile, name: str, chunks: Iterable[bytes]) -> None:
    size = 0
    with archive.open(name, "w") as part:
        for chunk in chunks:
            size += len(chunk)
            if size > ZIP64_LIMIT:  # Spreadsheets differ on how a larger part has to be stored.
                raise InvalidRequestError(f"the sheet would take more than 2 GB of a workbook. {OTHER_FORMATS}")
            part.write(chunk)


def _rows_xml(rows: Iterable[Cells], first: int, style: str | None) -> Iterator[str]:
    for number, cells in enumerate(rows, first):
        content = "".join(cell_xml(cell, column, number, style) for column, cell in enumerate(cells, 1))
        yield f'<row r="{number}">{content}</row>'


def cell_xml(cell: object, column: int, row: int, style: str | None = None) -> str:
    """Text is written as text, whatever it starts with. An empty cell takes no XML."""
    match value := _storable(cell):
        case None:
            return ""
        case str():
            kind, content = "inlineStr", f'<is><t xml:space="preserve">{escape(value)}</t></is>'
        case bool():
            kind, content = "b", f"<v>{int(value)}</v>"
        case date() | time() | timedelta():
            style = next(number for each, number in _STYLES.items() if isinstance(value, each))
            kind, content = "n", f"<v>{to_excel(value)}</v>"  # type: ignore[no-untyped-call]
        case _:
            kind, content = "n", f"<v>{value}</v>"
    styled = f' s="{style}"' if style and style.isdigit() else ""
    return f'<c r="{cell_reference(column, row)}" t="{kind}"{styled}>{content}</c>'


def _storable(cell: object) -> object:
    """The cell itself if a workbook can hold it exactly, or else its text."""
    match cell:
        case datetime() | time() if cell.tzinfo:
            pass
        case date() if cell.year < 1900:
            pass
        case bool() | date() | time() | timedelta():
            return cell
        case float() if math.isfinite(cell):
            return cell
        case int() | Decimal() if math.isfinite(Decimal(cell)) and len(Decimal(cell).as_tuple().digits) <= _MOST_DIGITS:
            return cell
    text = escaped(cell_text(cell))
    if len(text) > _MOST_CHARACTERS:
        raise InvalidRequestError(
            f"a cell has {len(text)} characters, and a workbook holds {_MOST_CHARACTERS}. {OTHER_FORMATS}"
        )
    return text or None


def escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
