"""XLSX: reading a sheet, adding cells to it, and writing a new workbook."""

import math
import re
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from lxml import etree
from lxml.etree import LxmlError
from openpyxl import Workbook, load_workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils.cell import column_index_from_string, get_column_letter
from openpyxl.utils.escape import unescape

from sayso.data.tables.input_file import InputFile
from sayso.data.tables.states import ROWS_SEARCHED, filled_width, find_header, named_header
from sayso.data.tables.table import Cells, Column, Row, Table, cell_text, is_blank, plain_name
from sayso.errors import InvalidRequestError, quote, suggest

_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
_REMEDY = "Write CSV, JSON Lines or Parquet."
# What XML cannot carry, and an underscore that would be taken for the start of such an escape.
_UNWRITABLE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_KEEP_SPACES = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}


class WorkbookTable(Table):
    """A formula's cell has the value that the spreadsheet last computed for it."""

    format = "xlsx"

    def __init__(self, input_file: InputFile, sheet: str | None, wanted: Collection[str]) -> None:
        self._input = input_file
        with (
            input_file.parsed_as("a workbook"),
            input_file.binary() as file,
            # Its warnings are of parts that it would drop on saving, which it is never asked to do.
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            chosen = _choose_sheet(book.worksheets, sheet, wanted, input_file.name)
            several = len(book.worksheets) > 1
            self._part: str = chosen._worksheet_path
            self._cells = list(_values(chosen))
        self.name = f"{input_file.name} sheet {quote(chosen.title)}" if several else input_file.name
        self.notes = [f"Read {self.name}. Choose another with --sheet."] if several and sheet is None else []
        while self._cells and not self._cells[-1]:
            self._cells.pop()
        self._header_index = find_header(self._cells[:ROWS_SEARCHED], wanted)
        header = [cell_text(cell) for cell in self._cells[self._header_index]] if self._cells else []
        self.columns = header + [""] * (max(map(len, self._cells), default=0) - len(header))

    def rows(self) -> Iterator[Row]:
        for number, cells in islice(enumerate(self._cells, 1), self._header_index + 1, None):
            yield Row(number, cells + [None] * (len(self.columns) - len(cells)))

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        added = {self._header_index + 1: [column.name for column in columns]} | {row.number: new for row, new in rows}
        with self._input.binary() as original:
            write_with_cells(original, file, self._part, len(self.columns), added)


def check_capacity(table: Table, rows: Iterable[Row], more_columns: int) -> None:
    """Before the work: a workbook would cut off what it cannot hold."""
    if (width := len(table.columns) + more_columns) > _MOST_COLUMNS:
        raise InvalidRequestError(f"the output has {width} columns, and a workbook holds {_MOST_COLUMNS}. {_REMEDY}")
    for count, row in enumerate(rows, 1):
        if count >= _MOST_ROWS:
            raise InvalidRequestError(f"{table.name} has more than the {_MOST_ROWS} rows of a workbook. {_REMEDY}")
        try:
            for cell in row.cells:
                _storable(cell)
        except InvalidRequestError as error:
            error.source = table.place(row.number)
            raise


def write_workbook(file: IO[bytes], names: Sequence[str], rows: Iterable[Cells]) -> None:
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    sheet.freeze_panes = "A2"

    def as_cell(value: Any) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # Left alone, text that starts with = would become a formula.
        return cell

    try:
        with closing(sheet):  # It writes to a temporary file meanwhile.
            for cells in chain([names], rows):
                sheet.append([as_cell(_storable(cell)) for cell in cells])
    except LxmlError as error:
        raise OSError(f"a temporary file failed ({error})") from None
    book.save(file)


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
        case int() | Decimal() if len(Decimal(cell).as_tuple().digits) <= _MOST_DIGITS:
            return cell
    text = escaped(cell_text(cell))
    if len(text) > _MOST_CHARACTERS:
        raise InvalidRequestError(
            f"a cell has {len(text)} characters, and a workbook holds {_MOST_CHARACTERS}. {_REMEDY}"
        )
    return text or None


def _choose_sheet(sheets: Sequence[Any], name: str | None, wanted: Collection[str], file_name: str) -> Any:
    """With no name, it is the first visible one that has the wanted columns, or else the widest."""
    if name is not None:
        if found := [sheet for sheet in sheets if plain_name(sheet.title) == plain_name(name)]:
            return min(found, key=lambda sheet: sheet.title != name)
        raise InvalidRequestError(f"{file_name} has no sheet {quote(name)}. {suggest(name, (s.title for s in sheets))}")

    def unlikeliness(sheet: Any) -> tuple[bool, bool, int]:
        rows = list(islice(_values(sheet), ROWS_SEARCHED))
        is_named = named_header(rows, wanted) is not None
        width = 0 if is_named else max(map(filled_width, rows), default=0)
        return not is_named, sheet.sheet_state != "visible", -width

    return min(sheets, key=unlikeliness)


def _values(sheet: Any) -> Iterator[list[object]]:
    sheet.reset_dimensions()  # Some programs record a wrong size.
    for row in sheet.iter_rows():
        cells = list(map(_value, row))
        while cells and cells[-1] is None:
            cells.pop()
        yield cells


def _value(cell: Any) -> object:
    match cell.value:
        case str(text):
            return unescape(text)
        case datetime() if is_datetime(cell.number_format) == "date" and cell.value.time() == time():
            return cell.value.date()
        case int(number) if cell.data_type == "n" and re.fullmatch("00+", cell.number_format):
            return str(number).zfill(len(cell.number_format))  # A postcode or an id, shown as 007.
    return None if is_blank(cell.value) else cell.value


def escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def write_with_cells(original: IO[bytes], file: IO[bytes], part: str, width: int, added: Mapping[int, Cells]) -> None:
    """`added` has new cells by row number, the header's first. They go to the right of the first `width` columns.

    Every other part is copied byte for byte. Saving with openpyxl would drop the computed value of every formula, and
    all that openpyxl does not know.
    """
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
