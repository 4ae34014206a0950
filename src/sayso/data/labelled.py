"""Labelled rows, from a file or from Python, all checked before any model work."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sayso.client import SystemOneClient
from sayso.core.question_set import QuestionSet
from sayso.core.questions import ExamplesInput, Noul, Question
from sayso.core.states import State
from sayso.data.answer_columns import ANSWERED_BY, CONFIDENCE, HARD, READ, SUGGESTED, credited_model, prefixes
from sayso.data.labels import BadCells, Blank, Conventions, LabelReader, Records, is_blank_label, parse_label
from sayso.data.reviews import UNMARKED, ReviewMarks, own_column
from sayso.data.tables.formats import open_table
from sayso.data.tables.json_lines import JsonLinesTable
from sayso.data.tables.states import StateColumns, StateNames
from sayso.data.tables.table import Row, cell_text, is_blank
from sayso.errors import InvalidRequestError, SaysoError, located, quote, read_from, refuse_misspelt_ids, suggest

_PREFIXES = list(islice(prefixes(), 10))


class LabelledFile:
    """A file for `evaluate` or `fit`. `labels` names the column of each question whose id is not that column's name.

    It is JSON Lines with a `labels` object, or any table. It is read once, so that standard input too can serve several
    evaluations. `blank` says whether a blank yes/no label means "no" or is one to "skip", and `levels_from` whether
    numbers count a score's levels from 0 or from 1. Each is needed only where the labels leave it in doubt.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        state: StateNames = None,
        labels: Mapping[str, str] | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        blank: Blank | None = None,
        levels_from: int | None = None,
    ) -> None:
        self.conventions = Conventions(blank, levels_from)
        self._state, self._named = state, dict(labels or {})
        with open_table(Path(path).expanduser(), state, sheet, encoding) as table:
            self._table, self._rows = table, list(table.rows())
            self.permissions = table.permissions
            self._nested = None
            if isinstance(table, JsonLinesTable) and "labels" in table.columns and not labels:
                self._nested = list(table.records())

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
        states = StateColumns(table, self._state, self._rows)
        columns = self._label_columns(questions, states)
        self._refuse_bad_rows(states, columns.values())
        if both := set(states.indices) & set(columns.values()):
            name = quote(table.columns[both.pop()])
            raise InvalidRequestError(f"the column {name} is both the state and a label. Leave it out of --state.")
        hard = own_column(table, HARD, questions)
        author = next((each for index in columns.values() if (each := self._author_column(index)) is not None), None)
        suggestions = {
            own: other for own in columns.values() for other in table.matches(table.columns[own] + SUGGESTED)
        }
        marks = ReviewMarks(table, self._rows, suggestions, questions) if suggestions else None
        records: Records = []
        for row in self._rows:
            with read_from(place := table.place(row.number)):
                if (state := states.state(row)) is not None:
                    labels = {key: table.as_added(row.cells[index]) for key, index in columns.items()}
                    record = {"state": state, "labels": labels, "hard": None if hard is None else row.cells[hard]}
                    labelled_by = (
                        None if author is None else credited_model(cell_text(table.as_added(row.cells[author])))
                    )
                    record |= _as_reviewed(marks, row, labels, labelled_by) if marks else {"labelled_by": labelled_by}
                    records.append((place, record))
        return records

    def _refuse_bad_rows(self, states: StateColumns, label_columns: Collection[int]) -> None:
        table, bad = self._table, BadCells()
        for row in self._rows:
            for problem in filter(None, [states.problem(row), *(table.cell_problem(row, at) for at in label_columns)]):
                bad.add(table.place(row.number), problem)
        bad.refuse()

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

    def _author_column(self, index: int) -> int | None:
        """Where `sayso label` recorded who answered, if it wrote that column."""
        table, name = self._table, self._table.columns[index]
        if not table.matches(name + CONFIDENCE):
            return None
        found = (table.matches(prefix + ANSWERED_BY) for prefix in reversed(_PREFIXES) if name.startswith(prefix))
        return next((indices[0] for indices in found if indices), None)


def _as_reviewed(marks: ReviewMarks, row: Row, labels: Mapping[str, object], model: str | None) -> dict[str, Any]:
    """What a review file changes in a row's record. Only a row that a person has read has true labels."""
    if not marks.any_read:
        unmarked = {"hard": True, "unmarked": True, "corrected": marks.was_read(row)} if marks.any_changed else {}
        return {"labelled_by": model or "the model that suggested them", **unmarked}
    if marks.was_read(row):
        return {"skipped": [key for key, label in labels.items() if is_blank(label)]}
    return {"labels": {}, "skipped": list(labels) if marks.was_reached(row) else []}


_MARK = Noul()


Data = str | os.PathLike[str] | LabelledFile | Iterable[Mapping[str, Any]]


class TooFewLabelsError(InvalidRequestError):
    """The rows are well formed, but their labels give nothing to score or to fit."""


@dataclass(frozen=True)
class LabelledRow:
    """`labels` maps a question's id to its right outcome. A question with no label here is not scored.

    A `hard` row was picked for being hard, so it is no part of a random sample. `labelled_by` names the model
    that gave its labels, if one did. `skipped` has the questions that a person passed over, and `unmarked` means
    that its review file was corrected, but does not say which rows were read. A person gave its labels if
    it is `by_person`, which in such a file only the changed rows are.
    """

    place: str
    state: State
    question_set: QuestionSet
    labels: dict[str, str]
    hard: bool = False
    labelled_by: str | None = None
    skipped: tuple[str, ...] = ()
    unmarked: bool = False
    by_person: bool = True


def labelled_rows(
    data: Data, questions: object, examples: ExamplesInput | None, client: SystemOneClient, limit: int | None
) -> list[LabelledRow]:
    has_shared = questions is not None or bool(client.fitted_questions)
    shared = client.question_set(questions, examples) if has_shared else None
    source = LabelledFile(data) if isinstance(data, str | os.PathLike) else data
    records = _records(source, shared, limit)
    conventions = source.conventions if isinstance(source, LabelledFile) else Conventions(blank="skip")
    reader = LabelReader(shared.questions if shared else {}, records, conventions)
    rows, label_ids = [], set[str]()
    for place, record in records[:limit]:
        with read_from(place):
            if not isinstance(record, Mapping) or not isinstance(record.get("labels"), Mapping):
                raise InvalidRequestError(
                    f'got {quote(record)}. Write a row as {{"state": ..., "labels": {{"question id": answer}}}}.'
                )
            question_set = client.question_set(record["questions"], examples) if record.get("questions") else shared
            if question_set is None:
                raise InvalidRequestError("no questions. Give a questions file, or each row its own.")
            label_ids.update(map(str, record["labels"]))
            labels = reader.read(place, record, question_set.questions)
            skipped, unmarked = tuple(record.get("skipped") or ()), bool(record.get("unmarked"))
            if labels or skipped:
                state = question_set.check_state(record.get("state"), record.get("messages"))
                labelled_by = str(record.get("labelled_by") or "") or None
                hard = _is_hard(record.get("hard"))
                by_person = not labelled_by or bool(record.get("corrected"))
                rows.append(
                    LabelledRow(place, state, question_set, labels, hard, labelled_by, skipped, unmarked, by_person)
                )
    reader.finish()
    if not any(row.labels for row in rows):
        found = f"the rows have labels for {quote(sorted(label_ids))}" if label_ids else "no row has labels"
        raise TooFewLabelsError(f"nothing to score: {found}. Key each row's labels by the ids of the questions.")
    return rows


def models_that_labelled(rows: Iterable[LabelledRow]) -> str | None:
    """Figures on their labels are agreement with them, and not accuracy."""
    return " and ".join(dict.fromkeys(row.labelled_by for row in rows if row.labelled_by)) or None


def label_notes(rows: Sequence[LabelledRow]) -> list[str]:
    """On labels that are not known to be true."""
    if not (labelled_by := models_that_labelled(rows)):
        return []
    note = f"The labels are the answers of {labelled_by}, so these figures are agreement with that model, not accuracy."
    if any(row.unmarked for row in rows):
        return [f"{note} {UNMARKED}"]
    return [
        f"{note} If a person has checked them, put yes in a review file's column '{READ}', or remove any other file's "
        f"column '{ANSWERED_BY}'."
    ]


def failure_notes(failures: Sequence[SaysoError], rows: int) -> list[str]:
    """`failures` has an error for each row that was left out, with the row's place as its source."""
    if not failures:
        return []
    return [f"{len(failures)} of {rows} rows got no usable answer, and are left out. The first: {failures[0]}"]


def _records(source: Data, shared: QuestionSet | None, limit: int | None) -> Records:
    """All that there are, since they tell how to read each other's labels. Only an iterator stops at the `limit`."""
    if isinstance(source, LabelledFile):
        return source.records(shared.questions if shared else None)
    assert isinstance(source, Iterable)
    given = source if isinstance(source, Sequence) else islice(source, limit)
    return [(f"row {number}", record) for number, record in enumerate(given, 1)]


def _is_hard(mark: object) -> bool:
    with located("hard"):
        return not is_blank_label(_MARK, mark) and parse_label(_MARK, mark) == "true"
