"""Finds a table's state columns, and makes of a row's cells the state that the model reads."""

import json
import re
import unicodedata
from collections.abc import Sequence
from statistics import fmean

from sayso.core.content import Content
from sayso.data.tables.headers import DEFAULT_NAMES, MARK, ROWS_SEARCHED, is_marked, is_number_like
from sayso.data.tables.table import Row, Table, is_blank, plain_name, typed_text
from sayso.errors import InvalidRequestError, quote

StateNames = str | int | Sequence[str | int] | None

# How the name of a column of text usually ends.
_TEXT_NAME = re.compile(
    r"(?:\w+ ){0,2}(?:state|text|message|review|comment|body|content|description|feedback|sentence|tweet|post|ticket"
    r"|email|question|query|prompt|input|response|note|title|subject|summary|utterance|transcript)s?"
)
_MOST_WORDS_OF_A_NAME = 3


class StateColumns:
    """One column gives its text, and several give an object.

    With no `names`, the table's first rows must bear out the default. Give them as `rows` if its file is closed.
    """

    def __init__(self, table: Table, names: StateNames, rows: Sequence[Row] | None = None) -> None:
        marked = {plain_name(own[len(MARK) :]): index for index, own in enumerate(table.columns) if is_marked(own)}
        indices = [
            marked[plain_name(name)] if plain_name(name) in marked else table.find(name) for name in as_names(names)
        ]
        self.indices = list(dict.fromkeys(indices or marked.values() or [_default_column(table, rows)]))
        own = [table.columns[index] for index in self.indices]
        self.names = [(name[len(MARK) :] if is_marked(name) else name).strip() for name in own]
        self._marked = set(marked.values())
        self._table = table

    def problem(self, row: Row) -> str | None:
        """Why the row has no state that can be trusted."""
        problems = (self._table.cell_problem(row, index) for index in self.indices)
        return row.problem or next(filter(None, problems), None)

    def state(self, row: Row) -> Content | None:
        """None if every cell is blank."""
        values = [self._value(row.cells[index], index) for index in self.indices]
        if not any(values):
            return None
        return values[0] if len(values) == 1 else dict(zip(self.names, values, strict=True))

    def _value(self, cell: object, index: int) -> Content:
        if index in self._marked:
            cell = self._table.as_added(cell)
            if isinstance(cell, str) and (stored := _from_json(cell)) is not None:
                return stored
        elif isinstance(cell, str) and self._table.is_grid and self._table.columns[index].lower() == "messages":
            turns = _from_json(cell)  # A grid can hold a conversation only as JSON.
            if isinstance(turns, list) and all(isinstance(turn, dict) and "role" in turn for turn in turns):
                return turns
        return _content(cell)


def as_names(names: StateNames) -> list[str]:
    """A data frame's columns may be named by numbers."""
    return [] if names is None else [str(names)] if isinstance(names, str | int) else list(map(str, names))


def marked_cell(state: Content) -> Content:
    """For a marked column, where JSON stands for an object or a list. Text that would pass for one is put in quotes."""
    return json.dumps(state, ensure_ascii=False) if isinstance(state, str) and _from_json(state) is not None else state


def _from_json(text: str) -> Content | None:
    """An object, a list, or the text that `marked_cell` quoted. None for any other text."""
    if not text.startswith(("{", "[", '"')):
        return None
    try:
        value: Content = json.loads(text)
    except ValueError, RecursionError:
        return None
    return None if isinstance(value, str) and _from_json(value) is None else value


def _content(cell: object) -> Content:
    """A row gives the same state in every format and from every system, so numbers and dates become text."""
    if isinstance(cell, (dict, list)):
        return cell
    text = typed_text(cell)
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " "))


def _default_column(table: Table, rows: Sequence[Row] | None) -> int:
    named = [index for index, name in enumerate(table.columns) if name.strip()]
    usual = next(filter(table.matches, DEFAULT_NAMES), None)
    if len(named) != 1 and usual is None:
        remedy = "Name the column to read with --state. " if named else ""
        raise InvalidRequestError(f"{table.name} has no column 'state'. {remedy}{table.listing()}")
    first = table.first_rows(ROWS_SEARCHED) if rows is None else rows[:ROWS_SEARCHED]
    texts = {
        index: [typed_text(row.cells[index]) for row in first if not is_blank(row.cells[index])] for index in named
    }
    index = named[0] if usual is None else table.find(usual)
    heading, own = table.columns[index], texts.pop(index)
    if not texts and table.is_grid and not _is_heading(heading, own):
        raise InvalidRequestError(
            f"{table.name} starts with {quote(heading)}, which may be its first row and not a header. "
            "If it names the column, give it as --state. If not, add a first line that says: text"
        )
    others = {table.columns[other]: cells for other, cells in texts.items()}
    if others and not any(isinstance(row.cells[index], dict | list) for row in first) and _is_attribute(own, others):
        raise InvalidRequestError(
            f"{table.name} has a column {quote(heading)}, but it holds values such as {quote(own[0])}, and may not be "
            f"the text to judge. Name the column to read with --state. {table.listing()}"
        )
    return index


def _is_heading(first: str, rest: Sequence[str]) -> bool:
    """It is a usual name, or else the one single word in a column of sentences."""
    if _TEXT_NAME.fullmatch(name := plain_name(first)) and (" " not in name or "_" in first or _are_longer(rest, name)):
        return True
    return first.strip().isidentifier() and _are_longer(rest, "word")


def _are_longer(texts: Sequence[str], name: str) -> bool:
    """All have more than one word, and most have more than the name."""
    counts = [len(text.split()) for text in texts]
    return not counts or (min(counts) > 1 and fmean(counts) > len(name.split()) + 1)


def _is_attribute(own: Sequence[str], others: dict[str, list[str]]) -> bool:
    """As a state of the USA or of a ticket is, or a count of messages: short, while the text stands elsewhere."""
    if not own or any(len(text.split()) > _MOST_WORDS_OF_A_NAME or len(text) > 30 for text in own):
        return False
    if all(re.fullmatch(r"[A-Z]{2,3}|[\d.]+", text) for text in own):
        return True
    longest = max(map(len, own))
    return any(
        _TEXT_NAME.fullmatch(plain_name(name))
        or any(len(text) > max(longest, 12) and not text.isidentifier() and not is_number_like(text) for text in cells)
        for name, cells in others.items()
    )
