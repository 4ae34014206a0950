"""A copy of a workbook with new columns in one sheet: visible, and inside the range that is sorted and filtered."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from lxml import etree
from openpyxl.utils.cell import absolute_coordinate

from sayso.data.tables.table import Cells
from sayso.data.tables.workbook.layout import Layout, Placement
from sayso.data.tables.workbook.parts import (
    MOST_COLUMNS,
    Area,
    Element,
    ElementStream,
    Parts,
    Sheet,
    cell_reference,
    numbered_cells,
    numbered_rows,
)
from sayso.data.tables.workbook.writing import cell_xml, escaped, write_part

_LEAST_WIDTH = 12
_ROWS_GO_HERE = "sayso-rows"


def write_extended(
    original: IO[bytes], file: IO[bytes], layout: Layout, names: Sequence[str], added: Iterable[tuple[int, Cells]]
) -> None:
    """`added` has the new cells by row number, in order. A part that needs no change is copied byte for byte."""
    sheet, placement = layout.sheet, layout.place(names)
    with ZipFile(original) as before, ZipFile(file, "w", ZIP_DEFLATED) as after:
        parts = Parts(before)
        rows = _extended_rows(parts.stream(sheet.part, "row"), placement, added)
        changed = {sheet.part: _sheet_xml(deepcopy(layout.outline), layout.extent, placement, rows)}
        if placement.table_part:
            changed[placement.table_part] = [_serialised(_widened_table(parts.parse(placement.table_part), placement))]
        if _widen_filter_name(parts.workbook, sheet, placement):
            changed[parts.workbook_part] = [_serialised(parts.workbook)]
        for name in dict.fromkeys(before.namelist()):
            with before.open(name) as reading:
                write_part(after, name, changed.get(name) or iter(partial(reading.read, 2**16), b""))


def _serialised(root: Element) -> bytes:
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, standalone=True)


def _sheet_xml(outline: Element, extent: Area, placement: Placement, rows: Iterable[bytes]) -> Iterable[bytes]:
    for dimension in outline.iterfind("{*}dimension"):
        dimension.set("ref", str(Area(1, 1, max(placement.last, extent.right), extent.bottom)))
    _widen_ranges(outline, placement)
    _show_columns(outline, placement)
    outline.find("{*}sheetData").append(marker := etree.Comment(_ROWS_GO_HERE))
    start, _, end = _serialised(outline).partition(etree.tostring(marker))
    return chain([start], rows, [end])


def _extended_rows(stream: ElementStream, placement: Placement, added: Iterable[tuple[int, Cells]]) -> Iterator[bytes]:
    by_column = ((number, dict(enumerate(cells, placement.first))) for number, cells in added)
    waiting: Iterator[tuple[int, Mapping[int, object]]] = chain([(placement.header_row, placement.headings)], by_column)
    upcoming = next(waiting, None)
    for number, original in numbered_rows(stream):
        row = deepcopy(original)  # A copy declares only the namespaces that it uses.
        while upcoming and upcoming[0] <= number:  # An empty row has no XML, and gets no answers.
            if upcoming[0] == number:
                _add_cells(row, number, upcoming[1], is_header=number == placement.header_row)
            upcoming = next(waiting, None)
        yield etree.tostring(row, encoding="UTF-8", with_tail=False)


def _add_cells(row: Element, number: int, new: Mapping[int, object], is_header: bool) -> None:
    cells = dict(numbered_cells(row))
    for column, cell in cells.items():
        cell.set("r", cell_reference(column, number))
    neighbour = max((column for column in cells if column < min(new) and len(cells[column])), default=None)
    style = cells[neighbour].get("s") if is_header and neighbour else None
    content = "".join(cell_xml(value, column, number, style) for column, value in new.items())
    # A cell that this replaces is empty, and only there to be coloured.
    cells.update(numbered_cells(etree.fromstring(f'<row xmlns="{etree.QName(row).namespace}">{content}</row>')))
    row.attrib.pop("spans", None)
    row[:] = [*(cells[column] for column in sorted(cells)), *row.iterchildren("{*}extLst")]


def _widened(area: Area, placement: Placement) -> Area:
    """A range that ends above the rows, or starts beyond them, belongs to something else."""
    is_ours = area.bottom >= placement.header_row and area.top <= placement.header_row + 1
    return area._replace(right=max(area.right, placement.last)) if is_ours and area.left < placement.first else area


def _widen_ranges(root: Element, placement: Placement) -> None:
    for element in root.iter("{*}table", "{*}autoFilter", "{*}sortState"):
        if element.get("ref"):
            element.set("ref", str(_widened(Area.of(element.get("ref")), placement)))


def _widened_table(table: Element, placement: Placement) -> Element:
    _widen_ranges(table, placement)
    columns = table.find("{*}tableColumns")
    last_id = max(int(column.get("id")) for column in columns)
    for number, name in enumerate(placement.table_columns, last_id + 1):
        etree.SubElement(columns, columns[0].tag, id=str(number), name=escaped(name).replace("\n", "_x000a_"))
    columns.set("count", str(len(columns)))
    return table


def _widen_filter_name(workbook: Element, sheet: Sheet, placement: Placement) -> bool:
    """A filter's range is also kept under a hidden name, which is the one that LibreOffice goes by."""
    is_changed = False
    for name in workbook.iterfind("{*}definedNames/{*}definedName[@name='_xlnm._FilterDatabase']"):
        found = re.fullmatch(r"(.+!)([$A-Z\d]+:[$A-Z\d]+)", name.text or "")
        if found and name.get("localSheetId") == str(sheet.position):
            name.text = found[1] + absolute_coordinate(str(_widened(Area.of(found[2]), placement)))
            is_changed = True
    return is_changed


def _show_columns(outline: Element, placement: Placement) -> None:
    """Gives each new column a width of its own, in place of any setting that would hide it."""
    data = outline.find("{*}sheetData")
    namespace = data.tag.removesuffix("sheetData")
    settings = []
    for group in outline.findall("{*}cols"):
        for setting in group.iterchildren("{*}col"):
            start, end = int(setting.get("min")), min(int(setting.get("max")), MOST_COLUMNS)
            for left, right in [(start, min(end, placement.first - 1)), (max(start, placement.last + 1), end)]:
                if left <= right:
                    settings.append(dict(setting.attrib) | {"min": str(left), "max": str(right)})
        outline.remove(group)
    for column in range(placement.first, placement.last + 1):
        width = max(_LEAST_WIDTH, min(len(placement.headings[column]) + 3, 60))
        settings.append({"min": str(column), "max": str(column), "width": str(width), "customWidth": "1"})
    data.addprevious(group := outline.makeelement(f"{namespace}cols"))
    for attributes in sorted(settings, key=lambda each: int(each["min"])):
        etree.SubElement(group, f"{namespace}col", attributes)
