"""Where a table goes, and writing it there whole or not at all."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, get_args

from sayso.data.tables.delimited import DELIMITERS, defused, write_delimited
from sayso.data.tables.json_lines import write_json_lines
from sayso.data.tables.reading import SUFFIXES
from sayso.data.tables.table import Cells, Column, Format, Row, Table
from sayso.errors import InvalidRequestError, quote, suggest
from sayso.util.files import atomic_write

STDOUT = Path("-")


@dataclass(frozen=True)
class Destination:
    path: Path
    format: Format

    @classmethod
    def of(cls, path: Path, format: Format | None, taken: Collection[Path]) -> "Destination":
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
        return cls(path, format)

    def check_capacity(self, table: Table, limit: int | None, columns: Sequence[Column]) -> None:
        if self.format == "xlsx":
            from sayso.data.tables.workbook import check_capacity

            check_capacity(table, () if table.format == "xlsx" else islice(table.rows(), limit), len(columns))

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

    def write(self, columns: Sequence[Column], rows: Iterable[tuple[Cells, Cells]], own: Sequence[Column] = ()) -> None:
        """A row is the cells of the user's `own` columns, which stay as they are, and those of sayso's `columns`."""
        safe = defused if self.format in DELIMITERS else lambda cell: cell
        names = [*(column.name for column in own), *(str(safe(column.name)) for column in columns)]
        lines = ([*kept, *map(safe, added)] for kept, added in rows)
        with self._opened() as file:
            match self.format:
                case "xlsx":
                    from sayso.data.tables.workbook import write_workbook

                    write_workbook(file, names, lines)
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
                with atomic_write(self.path.resolve()) as staged, staged.open("wb") as file:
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
