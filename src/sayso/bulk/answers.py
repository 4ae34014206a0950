"""Answers as bulk work. Each is kept under a digest of its state, its question and the model, for any job to reuse."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from pydantic_core import from_json, to_json

from sayso.bulk.runner import HARMLESS_TEXT, BulkRunner, Result, Worker, error_key
from sayso.config import Settings
from sayso.core.content import Content
from sayso.core.model import Trace
from sayso.core.question_set import QuestionSet
from sayso.core.states import State
from sayso.errors import BackendError, SaysoError
from sayso.util import tasks
from sayso.util.files import digest
from sayso.util.tasks import Task


class StoredAnswer(NamedTuple):
    """A state's questions are computed together, so each has an equal share of the tokens and of the time."""

    probabilities: list[float]
    accepted: bool | None
    missing_labels: list[str]
    computed_tokens: float
    seconds: float


class Request(NamedTuple):
    """`result_keys` has the questions that the store lacks, by id. A state that is content is still to be checked."""

    key: str
    question_set_key: str
    state: State | Content
    result_keys: dict[str, str]


def json_key(serialised: str) -> str:
    return hashlib.sha256(serialised.encode()).hexdigest()[:32]


def state_key(state: State) -> str:
    """For data, it is the `json_key` of what `json.dumps` makes of it."""
    return json_key(digest(state.turns) if state.data is None else json.dumps(state.data))


class Answerer:
    """One model's answers to one set of questions: those that are kept, and requests for the others.

    If `offline`, no other machine is asked what model it has. It is taken to have what it had on the last run.
    """

    def __init__(
        self, runner: BulkRunner, question_set: QuestionSet, settings: Settings, offline: bool = False
    ) -> None:
        self.question_set = question_set
        self.runner = runner
        self.name: str
        self.question_keys: dict[str, str]
        if address := question_set.model.address or runner.executor.address:
            options = settings.model_dump(mode="json", exclude={"max_concurrency", "deadline"})
            asked = [(key, each.question, each.examples) for key, each in question_set.checked.items()]
            last_run = digest("last run", address, options, asked)
        if address and offline:
            unknown = [question_set.model.name, dict.fromkeys(question_set.questions, "")]
            self.name, self.question_keys = from_json(runner.store.get(last_run) or to_json(unknown))
        else:
            name, self.question_keys = runner.executor.call(partial(_identify, question_set))
            self.name = question_set.model.name or name
            if address:
                runner.store.put({last_run: to_json([self.name, self.question_keys])})
        self.key = digest(self.question_keys)[:24]

    def answers(self, state: str) -> list[StoredAnswer] | None:
        """For the state with that key: an answer to each question, or None if any is lacking."""
        keys = self._result_keys(state)
        found = self.runner.store.get_many(keys)
        try:
            results = [Result.from_bytes(found[key]) for key in keys]
        except KeyError:
            return None
        return [StoredAnswer._make([*from_json(data), seconds]) for data, seconds in results]

    def error(self, state: str) -> str | None:
        """Why the state failed, the last time that it did."""
        message = self.runner.store.get(error_key(state + self.key))
        return message.decode() if message else None

    def lacks(self, state: str) -> bool:
        """So does a state that failed, which is tried again on every run."""
        return bool(self._lacking(state))

    def request(self, key: str, state: State | Content) -> Request:
        return Request(key + self.key, self.key, state, self._lacking(key))

    def forget(self, states: Iterable[str]) -> None:
        keys = (key for state in states for key in (*self._result_keys(state), error_key(state + self.key)))
        self.runner.store.forget(keys)

    def _result_keys(self, state: str) -> list[str]:
        return [state + key for key in self.question_keys.values()]

    def _lacking(self, state: str) -> dict[str, str]:
        keys = self._result_keys(state)
        found = self.runner.store.get_many(keys)
        return {name: key for name, key in zip(self.question_keys, keys, strict=True) if key not in found}


class AnswerWorker(Worker):
    """For the requests of answerers that have the same model."""

    def __init__(self, answerers: Sequence[Answerer]) -> None:
        self._question_sets = {each.key: each.question_set for each in answerers}
        self._first, self._first_keys = answerers[0].question_set, answerers[0].question_keys

    @property
    def concurrency(self) -> int:
        return self._first.model.concurrency

    def load(self) -> None:
        self._first.model.load()
        if _identify(self._first)[1] != self._first_keys:
            raise BackendError(
                "this machine's model differs from the one that the job began with. Give every machine the same "
                "weights and the same sayso, and name a precision."
            )

    def compute(self, request: Request) -> Task[dict[str, bytes]]:
        if not request.result_keys:  # Another job that shares the store has got there first.
            return {}
        question_set, trace = self._question_sets[request.question_set_key], Trace()
        state = request.state if isinstance(request.state, State) else question_set.check_state(request.state)
        decisions = yield from question_set.decide(state, trace, tuple(request.result_keys))
        usage = trace.usage
        tokens = (usage.input_tokens - usage.cached_tokens) / len(decisions)
        return {
            request.result_keys[key]: to_json([each.probabilities, each.accepted, each.missing_labels, tokens])
            for key, each in decisions.items()
        }

    def harmless(self, request: Request) -> Request:
        return request._replace(state=HARMLESS_TEXT)


def _identify(question_set: QuestionSet) -> tuple[str, dict[str, str]]:
    keys = tasks.run(question_set.model.question_keys(question_set.checked))
    return question_set.model.name, {name: keys[name][:24] for name in question_set.questions}


def answer_all(
    stage: str, asked: Sequence[tuple[Answerer, State]], deadline: float = math.inf
) -> tuple[list[list[StoredAnswer] | SaysoError | None], int]:
    """For a job that fits in memory: each state's answers, its error, or None if the time ran out first.

    Also gives the number of states that needed no work.
    """
    keys = [state_key(state) for _, state in asked]
    requests = [answerer.request(key, state) for (answerer, state), key in zip(asked, keys, strict=True)]
    lacking = {request.key: request for request in requests if request.result_keys}
    errors: dict[str, SaysoError | None] = {}
    if lacking:
        answerers = list(dict.fromkeys(answerer for answerer, _ in asked))
        answerers[0].runner.run(
            stage,
            AnswerWorker(answerers),
            lacking.values(),
            count=len(lacking),
            done_before=len(asked) - len(lacking),
            deadline=deadline,
            on_finished=lambda finished: errors.setdefault(finished.key, finished.error),
        )
    found = [
        errors.get(request.key) or answerer.answers(key)
        for (answerer, _), key, request in zip(asked, keys, requests, strict=True)
    ]
    return found, sum(not request.result_keys for request in requests)
