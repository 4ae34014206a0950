"""The first model's answers, for the rows that the page is about to show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sayso.bulk.answers import Answerer, StoredAnswer
from sayso.bulk.runner import BulkRunner
from sayso.bulk.store import open_store
from sayso.client import SystemOneClient
from sayso.core.question_set import QuestionSet
from sayso.labelling.backlog import DistinctState, answer_states
from sayso.review.background import Background

_STORED_ROWS_AT_ONCE = 100


@dataclass
class _Asked:
    """Each by the state's key."""

    question_set: QuestionSet
    answers: dict[str, dict[str, StoredAnswer]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


class Suggester:
    """The answers go through the store, where a fit and the labelling of the file find them again."""

    def __init__(self, client: SystemOneClient, store: Path | None) -> None:
        self._client, self._store = client, store
        self._is_loaded = False
        self._asked: _Asked | None = None
        self._wanted: Sequence[DistinctState] = ()
        self.background = Background("sayso-suggestions", self._work)

    def ask(self, question_set: QuestionSet | None) -> None:
        self._asked = _Asked(question_set) if question_set else None
        self.background.retry()

    def retry(self) -> None:
        """Also the rows that failed, as a server's fault may have passed."""
        if self._asked:
            self._asked.errors = {}
        self.background.retry()

    def want(self, rows: Sequence[DistinctState]) -> None:
        """The most urgent first. They take the place of those that were wanted before."""
        self._wanted = rows
        self.background.wake()

    def answers(self, key: str) -> dict[str, StoredAnswer]:
        return self._asked.answers.get(key, {}) if self._asked else {}

    def error(self, key: str) -> str | None:
        return self._asked.errors.get(key) if self._asked else None

    def _work(self) -> bool:
        if not self._is_loaded:
            self.background.report("Loading the model", 0, 0)
            self._client.model.load()
            self._is_loaded, self.background.activity = True, None
        if not (asked := self._asked):
            return False
        waiting = [row for row in self._wanted if row.key not in asked.answers and row.key not in asked.errors]
        if waiting:
            self._answer(asked, waiting[:_STORED_ROWS_AT_ONCE])
        return bool(waiting)

    def _answer(self, asked: _Asked, rows: Sequence[DistinctState]) -> None:
        """A local model gets one row at a time, so that the one on the screen never waits behind others."""
        model = self._client.model
        with open_store(self._store) as store:
            answerer = Answerer(BulkRunner(store, lambda *_: None), asked.question_set, self._client.settings)
            lacking = []
            for row in rows:
                if not self._take(asked, answerer, row):
                    lacking.append(row)
            del lacking[model.concurrency if model.address else 1 :]
            answer_states(answerer, "suggesting", lacking)
            for row in lacking:
                if not self._take(asked, answerer, row):
                    asked.errors[row.key] = answerer.error(row.key) or "The model gave no answer."

    def _take(self, asked: _Asked, answerer: Answerer, row: DistinctState) -> bool:
        if answers := answerer.answers(row.key):
            asked.answers[row.key] = dict(zip(asked.question_set.questions, answers, strict=True))
        return bool(answers)
