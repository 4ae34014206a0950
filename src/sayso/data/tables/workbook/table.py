"""One sheet of a workbook, as a table."""

import pickle
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO
from zipfile import ZipFile

from sayso.data.tables.headers import ROWS_SEARCHED, filled_width, find_header, named_header
from sayso.data.tables.input_file import InputFile
from sayso.data.tables.table import Cells, Column, Row, Table, cell_text, error_value_problem, is_blank, plain_name
from sayso.data.tables.workbook.extending import write_extended
from sayso.data.tables.workbook.layout import LONGEST_GAP, Layout
from sayso.data.tables.workbook.parts import Parts, Sheet, cell_reference
from sayso.data.tables.workbook.values import CellReader, ErrorValue, SheetRow, UncomputedFormula
from sayso.errors import InvalidRequestError, quote, read_from, suggest


class WorkbookTable(Table):
    """A formula's cell has the value that the spreadsheet last computed for it.

    The sheet is parsed once, into `scratch`, a private temporary database.
    """

    format = "xlsx"

    def __init__(
        self, input_file: InputFile, scratch: sqlite3.Connection, sheet: str | None, wanted: Collection[str]
    ) -> None:
        self._input, self._scratch = input_file, scratch
        with input_file.parsed_as("a workbook"), input_file.binary() as file, ZipFile(file) as archive:
            parts = Parts(archive)
            if not (sheets := parts.sheets()):
                raise InvalidRequestError(f"{input_file.name} has no sheet of cells. Save the table as .xlsx or .csv.")
            try:
                reader = CellReader(parts, scratch)
                chosen = _choose_sheet(reader, sheets, sheet, wanted, input_file.name)
                last_rows = self._store(reader.rows(chosen))
            except sqlite3.Error as error:
                raise InvalidRequestError(
                    f"cannot write a temporary file: {error}. Set $TMPDIR to a folder with room."
                ) from None
            first = _first_rows(self._stored_rows(after=0))
            header = first[find_header(list(map(_as_list, first)), wanted)] if first else SheetRow(1, {})
            self._layout = Layout(parts, chosen, reader.outline, header, last_rows, wanted)
        several = any(each.is_visible for each in sheets if each is not chosen)
        self.name = f"{input_file.name} sheet {quote(chosen.title)}" if several else input_file.name
        self.notes = [f"Read {self.name}. Choose another with --sheet."] if several and sheet is None else []
        self.columns = [cell_text(header.cells.get(column)) for column in self._layout.columns]

    def rows(self) -> Iterator[Row]:
        header, columns = self._layout.header.number, self._layout.columns
        for row in _with_short_gaps(self._stored_rows(after=header), header):
            if self._layout.is_data(row):
                yield Row(row.number, list(map(row.cells.get, columns)))

    def cell_problem(self, row: Row, index: int) -> str | None:
        cell = row.cells[index]
        if not isinstance(cell, ErrorValue | UncomputedFormula):
            return None
        name = f"the cell {cell_reference(self._layout.columns[index], row.number)}"
        if isinstance(cell, ErrorValue):
            return error_value_problem(name, cell)
        return (
            f"{name} holds the formula {quote(str(cell))}, which was never computed. Recalculate and save the workbook "
            "in a spreadsheet or, if this is text, put an apostrophe in front of it."
        )

    def check_room(self, columns: Sequence[Column]) -> None:
        with read_from(self.name):
            self._layout.place([column.name for column in columns])

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        added = ((row.number, cells) for row, cells in rows)
        with self._input.binary() as original:
            write_extended(original, file, self._layout, [column.name for column in columns], added)

    def _store(self, rows: Iterable[SheetRow]) -> dict[int, int]:
        """Gives the last row that each column fills."""
        last_rows: dict[int, int] = {}
        self._scratch.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, row BLOB)")
        for row in rows:
            last_rows |= dict.fromkeys(row.cells, row.number)
            if not all(map(is_blank, row.cells.values())):
                self._scratch.execute("INSERT INTO rows VALUES (?, ?)", (row.number, pickle.dumps(row)))
        self._scratch.commit()
        return last_rows

    def _stored_rows(self, after: int) -> Iterator[SheetRow]:
        found = self._scratch.execute("SELECT row FROM rows WHERE number > ? ORDER BY number", (after,))
        return (pickle.loads(row) for (row,) in found)


def _with_short_gaps(rows: Iterable[SheetRow], previous: int) -> Iterator[SheetRow]:
    for row in rows:
        if row.number - previous <= LONGEST_GAP:
            yield from (SheetRow(number, {}) for number in range(previous + 1, row.number))
        yield row
        previous = row.number


def _first_rows(rows: Iterable[SheetRow]) -> list[SheetRow]:
    return list(islice(_with_short_gaps(rows, 0), ROWS_SEARCHED))


def _as_list(row: SheetRow) -> Cells:
    return [row.cells.get(column) for column in range(1, max(row.cells, default=0) + 1)]


def _choose_sheet(
    reader: CellReader, sheets: Sequence[Sheet], name: str | None, wanted: Collection[str], file_name: str
) -> Sheet:
    """With no name, it is the first visible one that has the wanted columns, or else the widest."""
    if name is not None:
        if found := [sheet for sheet in sheets if plain_name(sheet.title) == plain_name(name)]:
            return min(found, key=lambda sheet: sheet.title != name)
        raise InvalidRequestError(f"{file_name} has no sheet {quote(name)}. {suggest(name, (s.title for s in sheets))}")

    def unlikeliness(sheet: Sheet) -> tuple[bool, bool, int]:
        rows = list(map(_as_list, _first_rows(reader.rows(sheet))))
        is_named = named_header(rows, wanted) is not None
        width = 0 if is_named else max(map(filled_width, rows), default=0)
        return not is_named, not sheet.is_visible, -width

    return min(sheets, key=unlikeliness)
