"""Labelled rows in a file: JSON Lines with a `labels` object, or any table with a column for each question."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from sayso.errors import InvalidRequestError, located, quote, read_from, refuse_misspelt_ids, suggest
from sayso.questions import Question, Score
from sayso.tables.answers import ANSWERED_BY, CONFIDENCE, HARD, SUGGESTED, answer_cells, prefixes
from sayso.tables.json_lines import JsonLinesTable
from sayso.tables.reading import open_table
from sayso.tables.states import StateColumns, StateNames
from sayso.tables.table import Row, cell_text, distinct_names, is_blank, typed_text

Records = list[tuple[str, Any]]

_PREFIXES = list(islice(prefixes(), 10))


class LabelledFile:
    """A file for `evaluate` or `fit`. `labels` names the column of each question whose id is not that column's name.

    It is read once, so that standard input too can serve several evaluations.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        state: StateNames = None,
        labels: Mapping[str, str] | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._state, self._named = state, dict(labels or {})
        with open_table(Path(path).expanduser(), state, sheet, encoding) as table:
            self._table, self._rows = table, list(table.rows())
            is_nested = isinstance(table, JsonLinesTable) and "labels" in table.columns and not labels
            self._nested = [record for _, record in table.records()] if is_nested else None  # type: ignore[attr-defined]

    def records(self, questions: Mapping[str, Question] | None) -> Records:
        """Each row's place, and the row as Python callers give it."""
        table = self._table
        if self._nested is not None:
            states = None if self._state is None else StateColumns(table, self._state)
            return [
                (table.place(row.number), record | ({"state": states.state(row)} if states else {}))
                for row, record in zip(self._rows, self._nested, strict=True)
            ]
        if not self._rows:
            raise InvalidRequestError(f"{table.name} has no rows. Check the file.")
        if questions is None:
            raise InvalidRequestError(f"no questions for {table.name}. Give a questions file.")
        states = StateColumns(table, self._state)
        columns = self._label_columns(questions, states)
        if both := set(states.indices) & set(columns.values()):
            name = quote(table.columns[both.pop()])
            raise InvalidRequestError(f"the column {name} is both the state and a label. Leave it out of --state.")
        [mark_name] = distinct_names([HARD], taken=questions)
        mark = table.find(mark_name) if table.matches(mark_name) else None
        authors = [each for index in columns.values() if (each := self._author_column(index)) is not None]
        author = None if not authors or self._is_corrected(list(columns.values())) else authors[0]
        records: Records = []
        for row in self._rows:
            with read_from(place := table.place(row.number)):
                if row.problem:
                    raise InvalidRequestError(row.problem)
                if (state := states.state(row)) is not None:
                    labels = {key: self._label(row, index, questions[key]) for key, index in columns.items()}
                    record = {"state": state, "labels": labels, "hard": None if mark is None else row.cells[mark]}
                    labelled_by = None if author is None else cell_text(table.as_added(row.cells[author]))
                    records.append((place, record | {"labelled_by": labelled_by}))
        return records

    def _label_columns(self, questions: Mapping[str, Question], states: StateColumns) -> dict[str, int]:
        table, columns = self._table, {}
        for key in self._named.keys() - questions.keys():
            raise InvalidRequestError(f"no question has the id {quote(key)}. {suggest(key, questions)}", ("labels",))
        for key in questions:
            own = [name for prefix in _PREFIXES if table.matches(name := prefix + key)]
            names = [self._named[key]] if key in self._named else own
            if len(names) > 1:
                raise InvalidRequestError(
                    f"{table.name} has both {quote(names[0])} and {quote(names[1])}. "
                    f"Say which holds the labels, as in --label {key}={names[1]}."
                )
            if names:
                columns[key] = table.find(names[0])
        with read_from(table.name):
            used = {*columns.values(), *states.indices}
            others = [name for index, name in enumerate(table.columns) if index not in used]
            refuse_misspelt_ids(others, questions.keys() - columns.keys())
        if not columns:
            raise InvalidRequestError(
                f"{table.name} has no column of labels. Name one after its question, or add "
                f"--label {next(iter(questions))}=COLUMN. {table.listing()}"
            )
        return columns

    def _label(self, row: Row, index: int, question: Question) -> object:
        cell = self._table.as_added(row.cells[index])
        if is_blank(cell) or not isinstance(question, Score):
            return cell
        text = typed_text(cell)
        levels = list(map(typed_text, answer_cells(question)))
        if levels.count(text) == 1:
            return levels.index(text)
        # On a scale of "1" to "5", a cell is the level's name, and never its index.
        if text.isdigit() and any(map(str.isdigit, levels)):
            with located("labels", self._table.columns[index]):
                raise InvalidRequestError(f"{quote(text)} is none of the levels. {suggest('', levels)}")
        return cell

    def _author_column(self, index: int) -> int | None:
        """Where `sayso label` recorded who answered, if it wrote that column."""
        table, name = self._table, self._table.columns[index]
        if not table.matches(name + CONFIDENCE):
            return None
        found = (table.matches(prefix + ANSWERED_BY) for prefix in reversed(_PREFIXES) if name.startswith(prefix))
        return next((indices[0] for indices in found if indices), None)

    def _is_corrected(self, columns: Sequence[int]) -> bool:
        """A review file in which nothing was changed may not have been read, so its labels are still the model's."""
        pairs = [(own, other) for own in columns for other in self._table.matches(self._table.columns[own] + SUGGESTED)]
        return any(
            not is_blank(row.cells[own]) and cell_text(row.cells[own]).lower() != cell_text(row.cells[other]).lower()
            for row in self._rows
            for own, other in pairs
        )
