"""Adds cells to one sheet of a workbook, and copies every other part byte for byte.

Loading and saving it with openpyxl would drop the computed value of every formula, and all that openpyxl does not know.
"""

import re
import shutil
from collections.abc import Mapping
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from lxml import etree
from openpyxl.utils.cell import column_index_from_string, get_column_letter

from sayso.tables.table import Cells

# What XML cannot carry, and an underscore that would be taken for the start of such an escape.
_UNWRITABLE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_KEEP_SPACES = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}


def escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def write_with_cells(original: IO[bytes], file: IO[bytes], part: str, width: int, added: Mapping[int, Cells]) -> None:
    """`added` has new cells by row number, the header's first. They go to the right of the first `width` columns."""
    with ZipFile(original) as before, ZipFile(file, "w", ZIP_DEFLATED) as after:
        for name in dict.fromkeys(before.namelist()):
            with before.open(name) as reading:
                if name == part:
                    sheet = etree.parse(reading, etree.XMLParser(resolve_entities=False))
                    _add_cells(sheet.getroot(), width, added)
                    after.writestr(name, etree.tostring(sheet, encoding="UTF-8", xml_declaration=True, standalone=True))
                else:
                    with after.open(name, "w") as writing:
                        shutil.copyfileobj(reading, writing)


def _add_cells(sheet: Any, width: int, added: Mapping[int, Cells]) -> None:
    # A formula that has no computed value was read as blank, but its column is taken.
    formulas = (formula.getparent() for formula in sheet.iterfind("{*}sheetData/{*}row/{*}c/{*}f"))
    width = max(width, max(map(_column_number, formulas), default=0))
    header, number = next(iter(added)), 0
    last = width + len(added[header])
    for row in sheet.iterfind("{*}sheetData/{*}row"):
        number = int(row.get("r", number + 1))
        if number not in added:
            continue
        row.attrib.pop("spans", None)
        cells = [(_column_number(cell), cell) for cell in row.iterfind("{*}c")]
        position = sum(column <= width for column, _ in cells)
        style = cells[position - 1][1].get("s") if number == header and position else None
        for column, cell in cells:
            if width < column <= last:
                row.remove(cell)  # It is empty, and only there to be coloured.
        for column, value in reversed(list(enumerate(added[number], width + 1))):
            if value is not None:
                row.insert(position, _cell(row, f"{get_column_letter(column)}{number}", value, style))
    for dimension in sheet.iterfind("{*}dimension"):
        dimension.set("ref", f"A1:{get_column_letter(last)}{number}")


def _column_number(cell: Any) -> int:
    reference = cell.get("r")
    return int(
        column_index_from_string(reference.rstrip("0123456789")) if reference else cell.getparent().index(cell) + 1
    )


def _cell(row: Any, reference: str, value: object, style: str | None) -> Any:
    namespace = row.tag.removesuffix("row")
    cell = row.makeelement(f"{namespace}c", {"r": reference} | ({"s": style} if style else {}))
    if isinstance(value, str):
        cell.set("t", "inlineStr")  # Text, whatever it starts with.
        etree.SubElement(etree.SubElement(cell, f"{namespace}is"), f"{namespace}t", _KEEP_SPACES).text = escaped(value)
    else:
        cell.set("t", "b" if isinstance(value, bool) else "n")
        etree.SubElement(cell, f"{namespace}v").text = str(int(value) if isinstance(value, bool) else value)
    return cell
