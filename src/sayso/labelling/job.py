"""A table's rows, answered and handed back with their new cells. Files and data frames both come through here."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Unpack

from sayso.errors import InvalidRequestError, quote
from sayso.examples import ExamplesInput
from sayso.fitting.choices import OnProgress
from sayso.labelling.answerer import Answerer, Workplace
from sayso.labelling.backlog import Backlog, Item
from sayso.labelling.cluster import RayCluster
from sayso.labelling.columns import NewColumns, QuestionColumns
from sayso.labelling.distilling import HEAD, Distillation, Distiller
from sayso.labelling.outcomes import Outcome
from sayso.labelling.results import LabelResult
from sayso.labelling.tally import Tally
from sayso.questions import QuestionsInput
from sayso.rubric import Rubric
from sayso.settings import Options, parse_settings
from sayso.store import Store, open_store
from sayso.tables.states import StateColumns, StateNames
from sayso.tables.table import Cells, Row, Table

PENDING = "not answered yet"


class JobOptions(Options, total=False):
    """The client's options, and a job's own. docs/label.md lists them."""

    examples: ExamplesInput | None
    probabilities: bool
    limit: int | None
    distil: Distillation | None
    ray: RayCluster | str | None
    store: str | os.PathLike[str] | None
    fresh: bool
    on_progress: OnProgress


class Job:
    """Making one checks what can be checked without reading the rows or loading a model."""

    backlog: Backlog

    def __init__(
        self, table: Table, questions: QuestionsInput | None, state: StateNames, store: Store, options: JobOptions
    ) -> None:
        self._started = time.perf_counter()
        self.table, self.store, self.states = table, store, StateColumns(table, state)
        self.limit, self._fresh = options.pop("limit", None), options.pop("fresh", False)
        self._distillation, ray = options.pop("distil", None), options.pop("ray", None)
        cluster = RayCluster(address=ray) if isinstance(ray, str) else ray
        self._place = Workplace(store, cluster, options.pop("on_progress", lambda stage, done, total: None), [])
        examples, probabilities = options.pop("examples", None), options.pop("probabilities", False)
        self._settings = parse_settings(options)
        self._rubric = Rubric(self._settings, questions, examples)
        self._check_arguments()
        heads = self._settings.fitted.heads if self._settings.fitted else {}
        certified = {key for key, head in heads.items() if head.thresholds is not None}
        each_question = [
            QuestionColumns(key, question, self._settings.confidence, key in certified, probabilities)
            for key, question in self._rubric.questions.items()
        ]
        self.columns = NewColumns(each_question, table.columns)
        self._tally = Tally(self.columns)
        self._distiller: Distiller | None = None
        self.resources = ExitStack()

    @property
    def fingerprint(self) -> str:
        return self._model.fingerprint

    def run(self, compute: bool = True) -> None:
        """Without `compute`, it only finds what is finished, and asks nothing of any model or server."""
        keep = self.resources.enter_context
        items = (
            Item.of(state, row.number) for row in self._rows() if not row.problem and (state := self.states.state(row))
        )
        self.backlog = keep(closing(Backlog(items)))
        self._model = keep(closing(Answerer(self._settings, self._rubric, self._place, offline=not compute)))
        if self._distillation:
            arguments = self._model, self._settings, self._rubric, self.backlog, self._place
            self._distiller = keep(closing(Distiller(self._distillation, *arguments)))
        if not compute:
            if self._distiller:
                self._distiller.open_head()
            return
        if self._fresh:
            self._model.forget(key for key, _ in self.backlog.entries())
            if self._distiller:
                self._distiller.forget()
        if self._distiller:
            self._distiller.run()
        else:
            self._model.answer("labelling", self.backlog.where(self._model.lacks))

    def outcome(self, key: str) -> tuple[Outcome | None, str]:
        """Also says who answered."""
        outcome = self._model.outcome(key)
        if self._distiller and (not outcome or outcome.error) and (accepted := self._distiller.accepted(key)):
            return accepted, HEAD
        return outcome, self._model.name

    def labelled_rows(self) -> Iterator[tuple[Row, Cells]]:
        return ((row, self._new_cells(row)) for row in self._rows())

    def result(self, *notes: str) -> LabelResult:
        """Of the rows that `labelled_rows` has given."""
        tally, prefix = self._tally, self.columns.prefix
        renamed = [f"The new columns start with {prefix!r}, as a name was already taken."] if prefix else []
        return LabelResult(
            rows=tally.answered_by.total() + tally.blank + tally.failed + tally.pending,
            answered=tally.answered_by.total(),
            blank=tally.blank,
            failed=tally.failed,
            pending=tally.pending,
            distinct_states=len(self.backlog),
            answered_by=tally.answered_by,
            head=self._distiller.fitted_folder if self._distiller else None,
            questions=tally.questions(),
            stages=self._place.stages,
            seconds=time.perf_counter() - self._started,
            errors=tally.errors,
            notes=[
                *self.table.notes,
                *renamed,
                *tally.notes(),
                *(self._distiller.notes if self._distiller else ()),
                *notes,
            ],
        )

    def _rows(self) -> Iterator[Row]:
        return islice(self.table.rows(), self.limit)

    def _new_cells(self, row: Row) -> Cells:
        error = row.problem
        if not error:
            if (state := self.states.state(row)) is None:
                self._tally.blank += 1
                return self.columns.unanswered(None)
            outcome, answered_by = self.outcome(Item.of(state, row.number).key)
            if outcome is None:
                self._tally.pending += 1
                return self.columns.unanswered(PENDING)
            if not (error := outcome.error):
                self._tally.add_answers(outcome, answered_by)
                return self.columns.answered(outcome, answered_by)
        self._tally.add_error(self.table.place(row.number), error)
        return self.columns.unanswered(error)

    def _check_arguments(self) -> None:
        if self.limit is not None and (not isinstance(self.limit, int) or self.limit < 1):
            raise InvalidRequestError(f"got {quote(self.limit)}. Give a number of rows, 1 or more.", ("limit",))
        if self._distillation and self._settings.fitted:
            raise InvalidRequestError("a head is fitted to a language model, not to a fit. Leave it out.", ("fitted",))


@contextmanager
def open_job(
    table: Table, questions: QuestionsInput | None, state: StateNames, **options: Unpack[JobOptions]
) -> Iterator[Job]:
    with open_store(options.pop("store", None), "label.sqlite") as store:
        job = Job(table, questions, state, store, options)
        with job.resources:
            yield job
