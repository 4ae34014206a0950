"""Finds a table's header and its state columns, and makes of a row's cells the state that the model reads."""

import unicodedata
from collections.abc import Collection, Sequence

from sayso.core.content import Content
from sayso.data.tables.table import Cells, Row, Table, cell_text, is_blank, plain_name, typed_text
from sayso.errors import InvalidRequestError

StateNames = str | int | Sequence[str | int] | None

MARK = "state: "
"""A column whose name starts with this needs no --state. The review file's do."""

_USUAL_NAMES = ("state", "messages")
ROWS_SEARCHED = 50


class StateColumns:
    """One column gives its text, and several give an object."""

    def __init__(self, table: Table, names: StateNames) -> None:
        marked = {plain_name(own[len(MARK) :]): index for index, own in enumerate(table.columns) if _is_marked(own)}
        indices = [
            marked[plain_name(name)] if plain_name(name) in marked else table.find(name) for name in as_names(names)
        ]
        self.indices = list(dict.fromkeys(indices or marked.values() or [_obvious_column(table)]))
        own = [table.columns[index] for index in self.indices]
        self.names = [(name[len(MARK) :] if _is_marked(name) else name).strip() for name in own]
        self._marked = set(marked.values())
        self._table = table

    def state(self, row: Row) -> Content | None:
        """None if every cell is blank."""
        values = [
            _content(self._table.as_added(row.cells[index]) if index in self._marked else row.cells[index])
            for index in self.indices
        ]
        if not any(values):
            return None
        return values[0] if len(values) == 1 else dict(zip(self.names, values, strict=True))


def as_names(names: StateNames) -> list[str]:
    """A data frame's columns may be named by numbers."""
    return [] if names is None else [str(names)] if isinstance(names, str | int) else list(map(str, names))


def column_names(heading: str) -> set[str]:
    """What a caller may call the column, as plain names."""
    return {plain_name(heading), *([plain_name(heading[len(MARK) :])] if _is_marked(heading) else [])}


def _is_marked(heading: str) -> bool:
    return heading.casefold().startswith(MARK)


def _obvious_column(table: Table) -> int:
    named = [index for index, name in enumerate(table.columns) if name.strip()]
    if len(named) == 1:
        return named[0]
    for name in _USUAL_NAMES:
        if table.matches(name):
            return table.find(name)
    remedy = "Name the column to read with --state. " if named else ""
    raise InvalidRequestError(f"{table.name} has no column 'state'. {remedy}{table.listing()}")


def _content(cell: object) -> Content:
    """A row gives the same state in every format and from every system, so numbers and dates become text."""
    if isinstance(cell, (dict, list)):
        return cell
    text = typed_text(cell)
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " "))


def named_header(rows: Sequence[Cells], wanted: Collection[str]) -> int | None:
    """The index of the row that has every wanted name."""
    counts = [sum(not is_blank(cell) for cell in row) for row in rows]
    names, found, in_data = set(map(plain_name, wanted)), [], False
    for index, row in enumerate(rows):
        if not in_data and names <= {name for cell in row for name in column_names(cell_text(cell))}:
            found.append(index)
        # Below a full row come data, whose cells may hold any word. An empty row starts afresh.
        in_data = counts[index] > 0 and (in_data or counts[index] == max(counts))
    # A title may be the very word that names a column.
    return min(found, key=lambda index: counts[index] < 2, default=None) if names else None


def find_header(rows: Sequence[Cells], wanted: Collection[str]) -> int:
    """If no row has the names, it is the first that is as wide as most."""
    if (named := named_header(rows, wanted)) is not None:
        return named
    widths = sorted(filter(None, map(filled_width, rows)))
    usual_width = widths[len(widths) // 2] if widths else 0
    return next((index for index, row in enumerate(rows) if filled_width(row) >= usual_width), 0)


def filled_width(cells: Cells) -> int:
    return next((width for width in range(len(cells), 0, -1) if not is_blank(cells[width - 1])), 0)
