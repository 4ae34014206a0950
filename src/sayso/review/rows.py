"""The file under review, read as `sayso label` reads it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso.bulk.runner import OnProgress
from sayso.core.states import parse_state
from sayso.data.tables.formats import open_table
from sayso.data.tables.states import StateColumns
from sayso.data.tables.table import Row, Table, typed_text
from sayso.errors import InvalidRequestError
from sayso.labelling.backlog import Backlog, DistinctState, readable_states

_STAGE = "Reading the file"
_FIRST_ROWS = 50
_ROWS_BETWEEN_REPORTS = 5000


@dataclass(frozen=True)
class InputTable:
    path: Path
    sheet: str | None = None
    encoding: str | None = None

    def stamp(self) -> tuple[int, int] | None:
        """It changes when the file does. A file may be missing for a moment while a spreadsheet saves it."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns


class Rows:
    """With no `columns`, or with `lost_columns` where it `may_fall_back`, it reads the one that has the most text.

    `labelled` has the keys of the labels that were given while other columns were read, for each such list of columns.
    `earlier_keys` then leads from a row's key to the one under which it was labelled.
    """

    def __init__(
        self,
        source: InputTable,
        columns: Sequence[str],
        may_fall_back: bool,
        labelled: dict[tuple[str, ...], set[str]],
        on_progress: OnProgress,
    ) -> None:
        self.stamp = source.stamp()
        self.count = 0
        self.earlier_keys: dict[str, str] = {}
        on_progress(_STAGE, 0, 0)
        with open_table(source.path, columns, source.sheet, source.encoding) as table:
            self.name, self.unit, self.notes = table.name, table.unit, list(table.notes)
            self.headings, self.format = table.columns, table.format
            self.first_rows = table.first_rows(_FIRST_ROWS)
            self.lost_columns = [name for name in columns if may_fall_back and not table.matches(name)]
            wanted = columns if columns and not self.lost_columns else self._wordiest_column()
            self.state_columns = StateColumns(table, wanted)
            self.columns = [table.columns[index] for index in self.state_columns.indices]
            self.states = Backlog(
                filter(_can_be_asked, readable_states(self._counted(table, on_progress), self.state_columns))
            )
            for earlier, keys in labelled.items():
                if list(earlier) != self.columns and all(map(table.matches, earlier)):
                    self._match_earlier(table, StateColumns(table, earlier), keys)

    def state_of(self, row: Row) -> DistinctState | None:
        return next(readable_states([row], self.state_columns), None)

    def _wordiest_column(self) -> str:
        lengths = {
            name: sum(len(typed_text(row.cells[index])) for row in self.first_rows)
            for index, name in enumerate(self.headings)
            if name.strip() and self.headings.count(name) == 1
        }
        if not lengths or not self.first_rows:
            raise InvalidRequestError(f"{self.name} has no rows under a line of column names. Check the file.")
        return max(lengths, key=lambda name: lengths[name])

    def _counted(self, table: Table, on_progress: OnProgress) -> Iterator[Row]:
        for self.count, row in enumerate(table.rows(), 1):
            if self.count % _ROWS_BETWEEN_REPORTS == 0:
                on_progress(_STAGE, self.count, 0)
            yield row

    def _match_earlier(self, table: Table, columns: StateColumns, keys: Collection[str]) -> None:
        for row in table.rows():
            for earlier in readable_states([row], columns):
                if earlier.key in keys and (now := self.state_of(row)) and now.key != earlier.key:
                    self.earlier_keys[now.key] = earlier.key


def _can_be_asked(row: DistinctState) -> bool:
    """Any other, such as a malformed conversation, gets its error in the labelled file."""
    try:
        parse_state(row.state)
    except InvalidRequestError:
        return False
    return True
