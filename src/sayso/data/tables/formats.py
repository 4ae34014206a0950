"""The one place that knows every format: opening a table, and writing one whole or not at all."""

import os
import re
import sqlite3
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, get_args
from zipfile import ZipFile

from sayso.data.tables.delimited import DELIMITERS, DelimitedTable, defused, write_delimited
from sayso.data.tables.input_file import InputFile, open_input
from sayso.data.tables.json_lines import JsonLinesTable, write_json_lines
from sayso.data.tables.states import StateNames, as_names
from sayso.data.tables.table import Cells, Column, ColumnLook, Format, Row, Table
from sayso.errors import InvalidRequestError, quote, suggest
from sayso.util.files import atomic_write

SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}

_ZIP, _PARQUET = b"PK\x03\x04", b"PAR1"
_MARKUP = re.compile(r"<(?:\?xml|!doctype|html|head|meta|table)\b", re.IGNORECASE)
_SAVE_AS = "Open it in a spreadsheet, and save it as .xlsx or .csv."
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "is an old workbook (.xls), or one with a password. Save it as .xlsx, with no password.",
    b"\x1f\x8b": "is compressed. Unpack it first, or pipe it in through gunzip.",
}
STDOUT = Path("-")


@contextmanager
def open_table(
    path: Path, state: StateNames = None, sheet: str | None = None, encoding: str | None = None
) -> Iterator[Table]:
    """`-` is standard input. The header, and failing a `sheet` the sheet, is the one that has the `state` columns."""
    with open_input(path, encoding) as input_file, ExitStack() as resources:
        format = _format(input_file, path)
        if sheet is not None and format != "xlsx":
            raise InvalidRequestError(f"{input_file.name} is not a workbook, so it has no sheets. Leave --sheet out.")
        table: Table
        match format:
            case "xlsx":
                from sayso.data.tables.workbook.table import WorkbookTable

                # With no name, SQLite makes a private file that goes with the process, however that ends.
                scratch = resources.enter_context(closing(sqlite3.connect("")))
                table = WorkbookTable(input_file, scratch, sheet, as_names(state))
            case "parquet":
                from sayso.data.tables.parquet import ParquetTable

                table = ParquetTable(input_file)
            case "jsonl":
                table = JsonLinesTable(input_file)
            case _:
                table = DelimitedTable(input_file, format, as_names(state))
        table.permissions = input_file.permissions
        yield table


def _format(input_file: InputFile, path: Path) -> Format:
    with input_file.binary() as file:
        start = file.read(4)
    if not start:
        raise InvalidRequestError(f"{input_file.name} is empty. Check whatever wrote it.")
    for signature, problem in _UNREADABLE.items():
        if start.startswith(signature):
            raise InvalidRequestError(f"{input_file.name} {problem}")
    if start == _ZIP:
        _refuse_other_archives(input_file)
        return "xlsx"
    if known := SUFFIXES.get(path.suffix.lower()):
        return known
    if start == _PARQUET:
        return "parquet"
    first_line = next((line.strip() for line in input_file.lines() if line.strip()), "")
    if _MARKUP.match(first_line):  # Many programs export such a page under the name .xls.
        raise InvalidRequestError(f"{input_file.name} is HTML or XML. {_SAVE_AS}")
    return "jsonl" if first_line.startswith(("{", "[")) else "csv"


def _refuse_other_archives(input_file: InputFile) -> None:
    with input_file.parsed_as("a workbook"), input_file.binary() as file, ZipFile(file) as archive:
        names = {name.lower() for name in archive.namelist()}
    if "content.xml" in names:
        raise InvalidRequestError(f"{input_file.name} is an OpenDocument file, such as .ods. {_SAVE_AS}")
    if "xl/workbook.bin" in names:
        raise InvalidRequestError(f"{input_file.name} is a binary workbook (.xlsb). {_SAVE_AS}")
    if "[content_types].xml" not in names:
        raise InvalidRequestError(
            f"{input_file.name} is an archive, but no workbook. Unpack it, or export the table as .xlsx or .csv."
        )


@dataclass(frozen=True)
class Destination:
    """What is written is no more widely readable than a file with the `permissions`."""

    path: Path
    format: Format
    permissions: os.stat_result | None = None

    @classmethod
    def of(
        cls, path: Path, format: Format | None, taken: Collection[Path], permissions: os.stat_result | None = None
    ) -> Destination:
        """Checked before the work, which may take days. It may be none of the files that are `taken`."""
        format = format or SUFFIXES.get(path.suffix.lower())
        if format is None:
            raise InvalidRequestError(f"cannot tell which format {path} is to have. End it in {', '.join(SUFFIXES)}.")
        if format not in get_args(Format):
            raise InvalidRequestError(f"got {quote(format)}. {suggest(format, get_args(Format))}", ("format",))
        if format == "parquet":
            import sayso.data.tables.parquet  # noqa: F401
        if path != STDOUT:
            refuse_overwriting(path, taken)
            if (path.exists() and not path.is_file()) or not os.access(path.resolve().parent, os.W_OK):
                raise InvalidRequestError(f"cannot write {path}. Name a file in a folder that exists and is yours.")
        return cls(path, format, permissions)

    def check_capacity(self, table: Table, limit: int | None, columns: Sequence[Column]) -> None:
        if self.format == table.format:
            table.check_room(columns)
        elif self.format == "xlsx":
            from sayso.data.tables.workbook.writing import check_capacity

            check_capacity(table, islice(table.rows(), limit), len(columns))

    def write_extended(self, table: Table, columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        """`rows` pairs the table's rows with their cells for the new `columns`."""
        if table.format == self.format:
            with self._opened() as file:
                table.write_extended(file, columns, rows)
            return
        own = [Column(name, str) for name in table.columns]
        if self.format == "parquet":
            from sayso.data.tables.parquet import typed_columns

            own = typed_columns(table)
        self.write(columns, ((row.cells, added) for row, added in rows), own)

    def write(
        self,
        columns: Sequence[Column],
        rows: Iterable[tuple[Cells, Cells]],
        own: Sequence[Column] = (),
        looks: Sequence[ColumnLook] = (),
    ) -> None:
        """A row is the cells of the user's `own` columns, which stay as they are, and those of sayso's `columns`.

        Only a workbook has a use for `looks`, one for each column.
        """
        safe = defused if self.format in DELIMITERS else lambda cell: cell
        names = [*(column.name for column in own), *(str(safe(column.name)) for column in columns)]
        lines = ([*kept, *map(safe, added)] for kept, added in rows)
        with self._opened() as file:
            match self.format:
                case "xlsx":
                    from sayso.data.tables.workbook.writing import write_workbook

                    write_workbook(file, names, lines, looks)
                case "parquet":
                    from sayso.data.tables.parquet import write_parquet

                    write_parquet(file, [*own, *columns], lines)
                case "jsonl":
                    write_json_lines(file, names, lines)
                case _:
                    # A table that is all sayso's is meant for a spreadsheet.
                    write_delimited(file, names, lines, DELIMITERS[self.format], with_mark=not own)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            if self.path == STDOUT:
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
            else:
                with atomic_write(self.path.resolve(), self.permissions) as staged, staged.open("wb") as file:
                    yield file
        except BrokenPipeError:
            raise  # The reader has seen enough, as `head` does.
        except OSError as error:
            raise InvalidRequestError(
                f"cannot write {self.path}: {error.strerror or error}. Make room for it, or choose another path."
            ) from None


def refuse_overwriting(path: Path, taken: Collection[Path]) -> None:
    for other in taken:
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise InvalidRequestError(f"writing {path} would overwrite {other}. Choose another path.")
