"""One review: what the person may do, and the work that goes on behind the page."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any, Literal, Self

from sayso.bulk.runner import OnProgress
from sayso.config import DEFAULT_BUDGET, FeatureKind, Options
from sayso.core.questions import dump_question
from sayso.data.answer_columns import answer_cells
from sayso.data.tables.formats import STDOUT, Destination, refuse_overwriting
from sayso.errors import InvalidRequestError, quote
from sayso.labelling.label import implied_format
from sayso.review.background import Background
from sayso.review.checking import Evidence, FitOptions
from sayso.review.finishing import LABELS_FILE, QUESTIONS_FILE, Written, write_labelled, write_lessons
from sayso.review.history import History
from sayso.review.journal import JOURNAL, Goal, Label, Rewording, Setup, Step, Undo, open_journal
from sayso.review.lessons import answered
from sayso.review.models import Models
from sayso.review.rows import InputTable, Rows
from sayso.review.suggesting import Suggester
from sayso.review.teaching import Advice, Situation, Teacher
from sayso.training.bounds import parse_bounds
from sayso.util.files import digest

Job = Literal["check", "write"]

LEAST_ROWS_TO_FIT = 30
"""With fewer labels, the model answers the file."""

_SECONDS_TO_STOP = 10


class Session:
    """Making one reads the file. Hold the `lock` to read it or to act on it. docs/review.md has the arguments."""

    def __init__(
        self,
        source: InputTable,
        questions: object = None,
        *,
        state: Sequence[str] = (),
        folder: Path | None = None,
        output: Path | None = None,
        features: Sequence[FeatureKind] = (),
        budget: float = DEFAULT_BUDGET,
        store: Path | None = None,
        options: Options,
    ) -> None:
        if not source.path.is_file():
            raise InvalidRequestError(f"{source.path} is not a file. Check the path, or save what you pipe in first.")
        self.source = source
        self.folder = folder or source.path.with_name(f"{source.path.name}.review")
        self.fitted_folder = self.folder / f"{source.path.stem}.fit"
        self.output = output or self.folder / f"{source.path.stem}-labelled{source.path.suffix}"
        self.lock = threading.RLock()
        self.job: Job | None = None
        self.next_columns: list[str] | None = None
        self._is_teaching = False
        self._written: tuple[Written, str, int] | None = None
        with ExitStack() as resources:
            self.models = resources.enter_context(closing(Models(options)))
            given = self._checked(questions) if questions or self.models.was_fitted else None
            self.history = History(resources.enter_context(open_journal(self.folder)))
            # The command's own columns and questions apply when they are new, so as not to undo work in the page.
            setup = self.history.setup
            digests = {name: digest(value) for name, value in {"columns": state, "questions": given}.items() if value}
            new = {name for name in digests if digests[name] != setup.given.get(name)}
            self.rows = self._read(state if "columns" in new else setup.columns, lambda *_: None, "columns" not in new)
            resources.callback(lambda: self.rows.states.close())
            self._stamp_tried = self.rows.stamp
            self._check_output()
            # A folder that was given needs no language model, which a fit to its answers would load.
            usual: list[FeatureKind] = (
                ["words", "embedder"] if self.models.was_fitted else ["words", "embedder", "readout"]
            )
            self.fit_options = FitOptions(features or usual, budget, store)
            self._teacher = Teacher(self.folder / ".guide.fit", self.models.base.settings, store)
            resources.callback(self._teacher.close)
            self.suggester = Suggester(self.models.first, store)
            self.background = Background("sayso-review", self._work)
            asked = given if given and "questions" in new else setup.questions
            self._set_up(Setup(columns=self.rows.columns, questions=asked, given=setup.given | digests))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        self.suggester.background.start()
        self.background.start()
        return self

    def __exit__(self, *_: object) -> None:
        for background in self.background, self.suggester.background:
            background.close(_SECONDS_TO_STOP)
        self._resources.close()

    @property
    def advice(self) -> Advice:
        advice = self._teacher.advice
        return advice if advice.version == self.history.version else Advice()

    @property
    def written(self) -> Written | None:
        """The last time that the file was written, if that was for these questions."""
        return self._written[0] if self._written and self._written[1] == self.history.version else None

    @property
    def is_written_in_full(self) -> bool:
        """Whether the labelled file has everything that has been done."""
        return self._written is not None and self._written[2] == self.history.changes

    def evidence(self) -> Evidence:
        return Evidence(self.history, self.rows, self.fitted_folder)

    def visit(self, step: str) -> None:
        """Only while the person teaches is anything computed for that."""
        self._is_teaching = step == "teach"
        if self.source.stamp() not in (None, self._stamp_tried):
            self.background.retry()  # The last reading may have failed because the file was being saved.
        self.background.wake()

    def ask(self, questions: object) -> None:
        self._set_up(self.history.setup.model_copy(update={"questions": self._checked(questions)}))

    def choose_columns(self, columns: Sequence[str]) -> None:
        if not columns or not set(columns) <= set(self.rows.headings):
            raise InvalidRequestError(f"got the columns {quote(columns)}. Choose at least one of the file's.")
        self.next_columns = list(columns)
        self.stop()

    def label(self, version: str, step: Step, key: str, answers: Sequence[int]) -> None:
        """`answers` has the index of each question's answer in turn, or nothing for a row that is skipped."""
        questions, row = self.history.questions, self.rows.states.find(key)
        if version != self.history.version or not row:
            raise InvalidRequestError("The questions or the file have just changed, so that answer was not saved.")
        cells = {name: answer_cells(question) for name, question in questions.items()}
        chosen = dict(zip(questions, answers, strict=False))
        if answers and (
            len(answers) != len(cells) or any(chosen[name] not in range(len(cells[name])) for name in cells)
        ):
            raise InvalidRequestError(f"got {quote(answers)}. Give one of its answers for every question.")
        given = {name: cells[name][index] for name, index in chosen.items()}
        self.history.record(Label(id=self.history.next_id, step=step, state=row.state, answers=given))
        self.background.wake()

    def undo(self, label_id: int) -> str | None:
        """Gives the key of the label's state, unless it was undone already."""
        if not (entry := self.history.entries.get(label_id)):
            return None
        self.history.record(Undo(labels=[label_id]))
        return entry.row.key

    def bring_back_skipped(self, step: Step) -> None:
        skipped = [each.id for each in self.history.entries.values() if each.step == step and not each.answers]
        self.history.record(Undo(labels=skipped))

    def settle_rewording(self, question: str, keep: bool) -> None:
        self.history.record(Rewording(question=question, keep=keep))

    def set_goal(self, max_error: float) -> None:
        parse_bounds(max_error, self.history.questions)
        self.history.record(Goal(max_error=max_error))

    def start(self, job: Job) -> None:
        if not self.history.questions or (job == "check" and self.history.max_error is None):
            raise InvalidRequestError("It is too early for that. Write a question, and choose an error rate to check.")
        if reworded := self.history.reworded():  # Answers to another question would certify nothing about this one.
            raise InvalidRequestError(
                f"The question {quote(next(iter(reworded)))} has changed. Say first whether your answers still hold."
            )
        if self.job:
            raise InvalidRequestError("Other work is under way. Wait for it, or stop it.")
        self.job = job
        self.background.retry()

    def stop(self) -> None:
        """What the job has computed stays in the store."""
        self.job = None
        self.background.stop()
        self.background.retry()

    def retry(self) -> None:
        self.background.retry()
        self.suggester.retry()

    def _check_output(self) -> None:
        if self.output == STDOUT:
            raise InvalidRequestError("the labelled file cannot go to standard output. Name a file.", ("--output",))
        source, own = self.source.path, [self.folder / name for name in (JOURNAL, LABELS_FILE, QUESTIONS_FILE)]
        for path in own:
            refuse_overwriting(path, [source])
        Destination.of(self.output, implied_format(self.rows.format, source, self.output), [source, *own])

    def _checked(self, questions: object) -> dict[str, Any]:
        return {name: dump_question(each) for name, each in self.models.first.question_set(questions).questions.items()}

    def _set_up(self, setup: Setup) -> None:
        question_set = self.models.first.question_set(setup.questions) if setup.questions else None
        if digest(setup) != digest(self.history.setup):  # Unlike `==`, this minds the order of the options.
            self.history.record(setup)
            self.stop()
        self.suggester.ask(question_set)

    def _read(self, columns: Sequence[str], on_progress: OnProgress, may_fall_back: bool = True) -> Rows:
        labelled = defaultdict(set)
        with self.lock:
            for entry in self.history.entries.values():
                labelled[tuple(entry.columns)].add(entry.row.key)
        return Rows(self.source, columns, may_fall_back, labelled, on_progress)

    def _work(self) -> bool:
        """The file comes first, then a job that the person waits for, and then teaching."""
        if self.next_columns or self.source.stamp() not in (None, self.rows.stamp):
            self._read_again()
        elif job := self.job:
            try:
                if job == "check":
                    self._fit(self.history.max_error)
                else:
                    self._write()
            finally:
                if not self.background.is_stopping:  # Otherwise another job may have been started since.
                    self.job = None
        elif self._is_teaching and self.history.questions:
            return self._teacher.advance(self._situation(), self.background.report)
        else:
            return False
        return True

    def _read_again(self) -> None:
        wanted, self._stamp_tried = self.next_columns, self.source.stamp()
        try:
            rows = self._read(wanted or self.rows.columns, self.background.report)
        except InvalidRequestError:
            self.next_columns = self.job = None
            raise
        with self.lock:
            if rows.columns != self.history.setup.columns:
                self.history.record(self.history.setup.model_copy(update={"columns": rows.columns}))
            self.rows.states.close()
            self.rows = rows
            self.history.changes += 1
            if self.next_columns is wanted:
                self.next_columns = None
            # The certificate may not cover the new rows, and the person should see that before anything is written.
            was_waiting, self.job = self.job, None
        if was_waiting:
            raise InvalidRequestError(f"{rows.name} has changed, and was read again. Look over the page, and go on.")

    def _situation(self) -> Situation:
        with self.lock:
            history = self.history
            seen = {key for key, answers in history.answers.items() if history.is_complete(answers)}
            # A row of the check may be held out, and so must have no say in which rows the fit is trained on.
            taught = {entry.row.key for entry in history.entries.values() if entry.step != "check" and entry.answers}
            lessons = [each for key, each in answered(history, self.rows).items() if key in taught]
            return Situation(
                history.version, history.questions, self.rows.states, lessons, seen | history.skips("teach").keys()
            )

    def _fit(self, max_error: float | None) -> None:
        with self.lock:
            evidence = self.evidence()
        self.background.report("Starting", 0, 0)
        fitted = evidence.fit(max_error, self.models.base, self.fit_options, self.background.report)
        with self.lock:
            self.history.record(fitted)

    def _write(self) -> None:
        with self.lock:
            evidence = self.evidence()
        if not evidence.kept and not self.models.was_fitted and len(evidence.lessons) >= LEAST_ROWS_TO_FIT:
            self._fit(None)
        with self.lock:
            evidence, history = self.evidence(), self.history
            lessons, wire = evidence.exported(), history.setup.questions
            version, changes = history.version, history.changes
        self.background.report("Starting", 0, 0)
        write_lessons(self.folder, wire, evidence.questions, lessons)
        # A folder that was given has probably seen more rows, so only a certificate outweighs it.
        use_own_fit = evidence.is_certified if self.models.was_fitted else evidence.kept is not None
        with self.models.open_fitted(self.fitted_folder) if use_own_fit else nullcontext(self.models.first) as client:
            written = write_labelled(
                self.source,
                self.rows,
                self.output,
                evidence.questions,
                lessons,
                client,
                self.fit_options.store,
                self.background.report,
            )
        self._written = written, version, changes
