"""A person's answers, which take the place of any model's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sayso.bulk.answers import StoredAnswer, state_key
from sayso.client import SystemOneClient
from sayso.core.questions import Question, outcomes
from sayso.data.answer_columns import READ
from sayso.data.labelled import Data, LabelledFile, labelled_rows
from sayso.data.tables.formats import open_table
from sayso.data.tables.headers import is_marked
from sayso.errors import InvalidRequestError
from sayso.labelling.backlog import Backlog


class Corrections:
    """Where two `sources` answer the same question about a state, the later one wins."""

    def __init__(
        self, sources: Iterable[Data], questions: Mapping[str, Question], state: Sequence[str], client: SystemOneClient
    ) -> None:
        self._questions = questions
        self._labels: dict[str, dict[str, str]] = {}
        self._places: dict[str, str] = {}
        for source in sources:
            data = _labelled_file(Path(source).expanduser(), state) if isinstance(source, str | os.PathLike) else source
            rows = labelled_rows(data, questions, None, client, None)
            if not (own := [row for row in rows if row.by_person and row.labels]):
                raise InvalidRequestError(
                    f"no row from {rows[0].place} on was corrected, or marked as read. Give a review file with yes "
                    f"under '{READ}' in each row that a person has checked.",
                    ("corrections",),
                )
            for row in own:
                self._labels.setdefault(key := state_key(row.state), {}).update(row.labels)
                self._places[key] = row.place

    def answers(self, key: str) -> dict[str, StoredAnswer]:
        """About the state with that key, by question. Each is certain, and accepted."""
        labels = self._labels.get(key, {})
        return {
            name: StoredAnswer([float(each == labels[name]) for each in outcomes(question)], True, [], 0, 0)
            for name, question in self._questions.items()
            if name in labels
        }

    def covers(self, key: str) -> bool:
        """Whether nothing about that state is left for a model."""
        return self._labels.get(key, {}).keys() >= self._questions.keys()

    def notes(self, backlog: Backlog) -> list[str]:
        if not (unused := [place for key, place in self._places.items() if not backlog.find(key)]):
            return []
        return [
            f"{len(unused)} of the {len(self._places)} corrected rows match the text of no row that was labelled, "
            f"and were not used. The first: {unused[0]}."
        ]


def _labelled_file(path: Path, state: Sequence[str]) -> LabelledFile:
    """A review file and labelled JSON Lines say where their states are. Any other table has the input's columns."""
    with open_table(path) as table:
        names_its_own = any(map(is_marked, table.columns)) or (table.format == "jsonl" and "labels" in table.columns)
    return LabelledFile(path, state=None if names_its_own else state, blank="skip")
