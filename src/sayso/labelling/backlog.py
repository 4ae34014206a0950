"""A table's distinct states, on disk, so that memory does not grow with the table."""

import json
import sqlite3
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sayso.bulk.answers import Answerer, AnswerWorker, json_key
from sayso.core.content import Content
from sayso.data.tables.states import StateColumns
from sayso.data.tables.table import Row, cell_text
from sayso.errors import InvalidRequestError

_serialise = json.JSONEncoder(default=cell_text).encode


class DistinctState(NamedTuple):
    """`number` is that of the first row with this state."""

    key: str
    number: int
    serialised: str

    @classmethod
    def of(cls, state: Content, number: int) -> DistinctState:
        serialised = _serialise(state)
        return cls(json_key(serialised), number, serialised)

    @property
    def state(self) -> Content:
        state: Content = json.loads(self.serialised)
        return state


def readable_states(rows: Iterable[Row], columns: StateColumns) -> Iterator[DistinctState]:
    for row in rows:
        if not columns.problem(row) and (state := columns.state(row)):
            yield DistinctState.of(state, row.number)


class Backlog:
    def __init__(self, states: Iterable[DistinctState]) -> None:
        # With no name, SQLite makes a private file that goes with the process, however that ends.
        self._database = sqlite3.connect("", check_same_thread=False)
        try:
            self._database.execute("CREATE TABLE states (key TEXT UNIQUE, number INTEGER PRIMARY KEY, state TEXT)")
            with self._database:
                self._count = self._database.executemany(
                    "INSERT OR IGNORE INTO states VALUES (?, ?, ?)", states
                ).rowcount
        except sqlite3.Error as error:
            raise InvalidRequestError(
                f"cannot write a temporary file: {error}. Set $TMPDIR to a folder with room."
            ) from None

    def __len__(self) -> int:
        return self._count

    def entries(self) -> Iterator[tuple[str, int]]:
        """Each state's key and number, in the table's order."""
        return self._database.execute("SELECT key, number FROM states ORDER BY number")

    def get(self, number: int) -> DistinctState:
        return DistinctState(*self._database.execute("SELECT * FROM states WHERE number = ?", (number,)).fetchone())

    def find(self, key: str) -> DistinctState | None:
        found = self._database.execute("SELECT * FROM states WHERE key = ?", (key,)).fetchone()
        return DistinctState(*found) if found else None

    def sample(self, size: int, from_end: bool = False) -> list[DistinctState]:
        """A key is a digest, so the lowest are a random sample: the same on every run, and part of any larger one.

        So are the highest, which overlap with those as little as they can.
        """
        query = f"SELECT * FROM states ORDER BY key {'DESC' if from_end else 'ASC'} LIMIT ?"
        return [DistinctState(*row) for row in self._database.execute(query, (size,))]

    def key_after(self, key: str) -> str | None:
        """The next in the order of `sample`. The first comes after the empty key."""
        found: str | None = self._database.execute("SELECT min(key) FROM states WHERE key > ?", (key,)).fetchone()[0]
        return found

    def where(self, is_wanted: Callable[[str], bool]) -> Subset:
        return Subset(self, array("q", (number for key, number in self.entries() if is_wanted(key))))

    def close(self) -> None:
        self._database.close()


@dataclass(frozen=True)
class Subset:
    backlog: Backlog
    numbers: array[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[DistinctState]:
        return map(self.backlog.get, self.numbers)


def answer_states(answerer: Answerer, stage: str, states: Subset | Sequence[DistinctState]) -> None:
    requests = (answerer.request(each.key, each.state) for each in states)
    answerer.runner.run(stage, AnswerWorker([answerer]), requests, count=len(states))
