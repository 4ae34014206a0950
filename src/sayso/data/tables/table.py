"""What every format has in common: named columns, and rows that can be read any number of times."""

import json
import math
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, time
from itertools import count, islice
from typing import IO, Any, Literal, NamedTuple

from sayso.errors import InvalidRequestError, quote

Format = Literal["csv", "tsv", "xlsx", "jsonl", "parquet"]
Cells = Sequence[object]

_MOST_COLUMNS_LISTED = 40


class Row(NamedTuple):
    """Has a cell for each column. A `problem` says why its cells may not be in the right ones.

    `original` is the row as its file holds it, for a format that copies it from there.
    """

    number: int
    cells: Cells
    problem: str | None = None
    original: Any = None


class Column(NamedTuple):
    """A column to write. Its cells are of the type `kind`, or None."""

    name: str
    kind: type


class ColumnLook(NamedTuple):
    """How a workbook shows a column to a person who fills it in. `choices` make a drop-down list."""

    width: int = 12
    is_hidden: bool = False
    choices: Cells = ()


class Table(ABC):
    """`notes` has whatever was guessed in reading it. `permissions` are its file's, which bound those of a copy."""

    name: str
    columns: list[str]
    format: Format | None = None
    unit = "row"
    notes: Sequence[str] = ()
    permissions: os.stat_result | None = None

    @property
    def is_grid(self) -> bool:
        """Its header is a row like any other, and its cells cannot hold objects or lists."""
        return self.format in ("csv", "tsv", "xlsx")

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """From the start. Only one pass may be under way at a time."""

    def first_rows(self, count: int) -> list[Row]:
        return list(islice(self.rows(), count))

    def cell_problem(self, row: Row, index: int) -> str | None:
        """Why a cell does not hold the value that it was meant to."""
        return None

    def check_room(self, columns: Sequence[Column]) -> None:
        """Raises if `write_extended` could not add them."""
        return

    def write_extended(self, file: IO[bytes], columns: Sequence[Column], rows: Iterable[tuple[Row, Cells]]) -> None:
        """Writes a copy in its own format, with more `columns`. `rows` pairs its rows with their new cells."""
        raise NotImplementedError

    def as_added(self, cell: object) -> object:
        """A cell that sayso may have written, without the escaping that it got then."""
        return cell

    def place(self, number: int) -> str:
        return f"{self.name} {self.unit} {number}"

    def matches(self, name: str) -> list[int]:
        """The columns of exactly that name, or else those that differ from it only in case and spacing."""
        exact = [index for index, own in enumerate(self.columns) if own == name]
        return exact or [index for index, own in enumerate(self.columns) if plain_name(own) == plain_name(name)]

    def find(self, name: str) -> int:
        found = self.matches(name)
        if len(found) > 1:
            raise InvalidRequestError(f"{self.name} has {len(found)} columns named {quote(name)}. Rename all but one.")
        if not found:
            raise InvalidRequestError(f"{self.name} has no column {quote(name)}. {self.listing()}")
        return found[0]

    def listing(self) -> str:
        names = [quote(name) for name in self.columns if name.strip()]
        more = ", ..." if len(names) > _MOST_COLUMNS_LISTED else ""
        return f"Its columns are {', '.join(names[:_MOST_COLUMNS_LISTED])}{more}." if names else "It is empty."


def error_value_problem(cell_name: str, error: str) -> str:
    return f"{cell_name} holds the spreadsheet error {error}. Mend its formula, or clear the cell."


def plain_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def distinct_names(names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """Numbers each repeat: `a`, `a_2`."""
    wanted = list(names)
    reserved, given = {*taken, *wanted}, dict[str, None]()
    for name in wanted:
        if name in given or name in taken:
            numbered = (f"{name}_{number}" for number in count(2))
            name = next(each for each in numbered if each not in given and each not in reserved)
        given[name] = None
    return list(given)


def typed_text(cell: object) -> str:
    """As a person would have typed it: 5 and not 5.0, and with no space around it."""
    return cell_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def cell_text(cell: object) -> str:
    match cell:
        case str():
            return cell
        case None:
            return ""
        case float():
            return "" if math.isnan(cell) else str(cell)
        case bool():
            return "true" if cell else "false"
        case dict() | list() | tuple():
            return json.dumps(cell, ensure_ascii=False, default=cell_text)
        case date() | time():
            return cell.isoformat()
        case bytes():
            return cell.decode(errors="backslashreplace")
    return str(cell)
