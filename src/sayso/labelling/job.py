"""A table's rows, answered and handed back with their new cells. Files and data frames both come through here."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from sayso.bulk.answers import Answerer, StoredAnswer
from sayso.bulk.ray import RayCluster, RayExecutor
from sayso.bulk.runner import BulkRunner, check_limit
from sayso.bulk.store import open_store
from sayso.client import client_for
from sayso.core.questions import QuestionsInput
from sayso.data.answer_columns import PERSON, credit
from sayso.data.labelled import LabelledFile
from sayso.data.tables.states import StateColumns, StateNames
from sayso.data.tables.table import Cells, Row, Table
from sayso.errors import InvalidRequestError
from sayso.labelling.backlog import Backlog, DistinctState, answer_states, readable_states
from sayso.labelling.corrections import Corrections
from sayso.labelling.distillation import HEAD, Distiller
from sayso.labelling.options import JobOptions
from sayso.labelling.results import LabelResult, NewColumns, QuestionColumns, Tally

PENDING = "not answered yet"


class LabellingJob:
    """Making one checks what can be checked without reading the rows or loading a model.

    What it opens is closed with `resources`.
    """

    backlog: Backlog
    answerer: Answerer

    def __init__(
        self,
        table: Table,
        questions: QuestionsInput | None,
        state: StateNames,
        options: JobOptions,
        resources: ExitStack,
    ) -> None:
        self._started = time.perf_counter()
        self._keep_open = resources.enter_context
        self.table = table
        self.states = StateColumns(table, state)
        # What is left of the options after these is the client's.
        self.limit = options.pop("limit", None)
        self._fresh = options.pop("fresh", False)
        self._distillation = options.pop("distil", None)
        examples = options.pop("examples", None)
        corrections = options.pop("corrections", ())
        self._probabilities = options.pop("probabilities", False)
        on_progress = options.pop("on_progress", lambda stage, done, total: None)
        store = self._keep_open(open_store(options.pop("store", None)))
        executor = None
        if ray := options.pop("ray", None):
            executor = self._keep_open(closing(RayExecutor(RayCluster(address=ray) if isinstance(ray, str) else ray)))
        self.runner = BulkRunner(store, on_progress, executor)
        client = self._keep_open(client_for(options))
        self._settings = client.settings
        self._question_set = client.question_set(questions, examples)
        check_limit(self.limit)
        if self._distillation and client.settings.fitted:
            raise InvalidRequestError("a head is fitted to a language model, not to a fit. Leave it out.", ("fitted",))
        sources = [corrections] if isinstance(corrections, str | os.PathLike | LabelledFile) else corrections
        self.correction_files = [Path(each).expanduser() for each in sources if isinstance(each, str | os.PathLike)]
        self._corrections = Corrections(sources, self._question_set.questions, self.states.names, client)
        self._plan_columns(estimated=())
        self._distiller: Distiller | None = None

    def run(self, compute: bool = True) -> None:
        """Without `compute`, it only finds what is finished, and asks nothing of any model or server."""
        self.backlog = self._keep_open(closing(Backlog(readable_states(self._rows(), self.states))))
        self.answerer = Answerer(self.runner, self._question_set, self._settings, offline=not compute)
        if self._distillation:
            distiller = Distiller(self._distillation, self.answerer, self._settings, self.backlog, self.runner)
            self._distiller = self._keep_open(closing(distiller))
        if self._fresh:
            self.answerer.forget(key for key, _ in self.backlog.entries())
            if self._distiller:
                self._distiller.forget()
        if self._distiller and compute:
            self._distiller.run()
        elif self._distiller:
            self._distiller.open_head(offline=True)
        elif compute:
            lacking = self.backlog.where(lambda key: not self._corrections.covers(key) and self.answerer.lacks(key))
            answer_states(self.answerer, "labelling", lacking)
        if self._question_set.model.address:  # Only a server can leave an answer out of its list.
            self._plan_columns(estimated=self._estimated_questions())

    def answers(self, key: str) -> tuple[list[StoredAnswer] | None, str]:
        """Also says who answered. A person's answer wins."""
        own = self._corrections.answers(key)
        if self._corrections.covers(key):
            return list(own.values()), PERSON
        answers, model = self.answerer.answers(key), self.answerer.name
        if not answers and self._distiller and (accepted := self._distiller.accepted(key)):
            answers, model = accepted, HEAD
        if answers and own:
            answers = [own.get(name, each) for name, each in zip(self._question_set.questions, answers, strict=True)]
        return answers, credit(model, own)

    def labelled_rows(self) -> Iterator[tuple[Row, Cells]]:
        return ((row, self._new_cells(row)) for row in self._rows())

    def result(self, *notes: str) -> LabelResult:
        """Of the rows that `labelled_rows` has given."""
        tally, prefix = self._tally, self.columns.prefix
        renamed = [f"The new columns start with {prefix!r}, as a name was already taken."] if prefix else []
        return LabelResult(
            rows=tally.answered_by.total() + tally.blank + tally.failed + tally.pending,
            state_columns=self.states.names,
            answered=tally.answered_by.total(),
            blank=tally.blank,
            failed=tally.failed,
            pending=tally.pending,
            distinct_states=len(self.backlog),
            answered_by=tally.answered_by,
            head=self._distiller.fitted_folder if self._distiller else None,
            questions=tally.questions(),
            stages=self.runner.stages,
            seconds=time.perf_counter() - self._started,
            errors=tally.errors,
            notes=[
                *self.table.notes,
                *renamed,
                *tally.notes(),
                *self._corrections.notes(self.backlog),
                *(self._distiller.notes if self._distiller else ()),
                *notes,
            ],
        )

    def _rows(self) -> Iterator[Row]:
        return islice(self.table.rows(), self.limit)

    def _plan_columns(self, estimated: Collection[str]) -> None:
        confidence, certified = self._settings.confidence, self._question_set.model.certified
        each_question = [
            QuestionColumns(key, question, confidence, key in certified, self._probabilities, key in estimated)
            for key, question in self._question_set.questions.items()
        ]
        self.columns = NewColumns(each_question, self.table.columns)
        self._tally = Tally(self.columns)

    def _estimated_questions(self) -> set[str]:
        found = set()
        for key, _ in self.backlog.entries():
            answers = zip(self._question_set.questions, self.answerer.answers(key) or (), strict=False)
            found |= {question_id for question_id, answer in answers if answer.missing_labels}
        return found

    def _new_cells(self, row: Row) -> Cells:
        if problem := self.states.problem(row):
            self._tally.add_error(self.table.place(row.number), problem)
            return self.columns.unanswered(problem, {})
        if (state := self.states.state(row)) is None:
            self._tally.blank += 1
            return self.columns.unanswered(None, {})
        key = DistinctState.of(state, row.number).key
        answers, answered_by = self.answers(key)
        if answers:
            self._tally.add_answers(answers, answered_by)
            return self.columns.answered(answers, answered_by)
        if error := self.answerer.error(key):
            self._tally.add_error(self.table.place(row.number), error)
        else:
            self._tally.pending += 1
        return self.columns.unanswered(error or PENDING, self._corrections.answers(key))
