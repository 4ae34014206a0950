"""The Python interface. The two clients differ only in how they wait."""

import asyncio
import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager
from typing import Any, Literal, Self, Unpack, overload

from sayso.config import Options, parse_settings
from sayso.core.answers import SystemOneResponse
from sayso.core.content import Content
from sayso.core.model import Model, Trace
from sayso.core.question_set import QuestionSet
from sayso.core.questions import ExampleLevel, ExamplesInput, Question, QuestionsInput, parse_questions
from sayso.core.work import WorkLimit
from sayso.errors import InvalidRequestError, SaysoError, located, quote
from sayso.models.opening import open_model
from sayso.util import tasks
from sayso.util.tasks import Window, drain, drain_async


class _Client:
    """`settings`, `model`, `question_set` and `new_trace` are for sayso's own jobs, which take an open client."""

    def __init__(
        self, client: object = None, /, *, examples: ExamplesInput | None = None, **options: Unpack[Options]
    ) -> None:
        """Load the model, downloading it first if need be. docs/python.md lists the options.

        Given an OpenAI or Anthropic `client`, or a `base_url`, ask the model behind that API instead.
        """
        sdk_client = options.pop("client", None) if client is None else client
        self._sdk_client = None if sdk_client is None else self._hold(sdk_client)
        given = options.get("model")
        own_model = given if isinstance(given, Model) else None
        self.settings = parse_settings({**options, "model": None} if own_model else options)
        self._examples = ExampleLevel(examples)
        self.model = open_model(self.settings, self._sdk_client, own_model)
        self._close = weakref.finalize(self, self.model.close)
        try:
            self._load()
        except BaseException:
            self._close()
            raise

    @property
    def name(self) -> str:
        """What responses give as their `model`. If that is left to a server, it is empty until the first call."""
        return self.model.name

    @property
    def fitted_questions(self) -> dict[str, Question]:
        """The questions of the fitted folder, which a call that gives none is asked. Empty without one."""
        return dict(self.model.own_questions)

    def question_set(self, questions: object, examples: ExamplesInput | None = None) -> QuestionSet:
        if questions is None and self.model.own_questions:
            questions = self.model.own_questions
        parsed = parse_questions(questions, self.settings.max_questions)
        call_examples = ExampleLevel(examples)
        call_examples.refuse_misspelt_ids(parsed)
        limit = WorkLimit(self.settings.max_request_chars, lists_all_questions=self.settings.prompt == "v1")
        return QuestionSet(self.model, parsed, [call_examples, self._examples], self.settings.confidence, limit)

    def _hold(self, sdk_client: object) -> object:
        return sdk_client

    def _load(self) -> None:
        self.model.load()

    def _answer(
        self,
        state: object,
        questions: QuestionsInput | None,
        messages: object,
        examples: ExamplesInput | None,
        trace: Trace,
    ) -> tasks.Task[SystemOneResponse]:
        asked = self.question_set(questions, examples)
        return (yield from asked.answer(asked.check_state(state, messages), trace))

    def _window(
        self,
        states: object,
        questions: QuestionsInput | None,
        examples: ExamplesInput | None,
        diagnostics: bool,
        return_errors: bool,
    ) -> Window[Any]:
        if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable | AsyncIterable):
            raise InvalidRequestError(f"got {quote(states)}. Give a list of states, or use system_one.", ("states",))
        asked = self.question_set(questions, examples)

        def answer(index: int, state: object) -> tasks.Task[SystemOneResponse | SaysoError]:
            try:
                with located("states", index):
                    return (yield from asked.answer(asked.check_state(state), self.new_trace(diagnostics)))
            except SaysoError as error:
                if not return_errors:
                    raise
                return error

        return Window(answer, lambda: self.model.concurrency)

    def new_trace(self, diagnostics: bool) -> Trace:
        method = None if self.settings.method == "auto" else self.settings.method
        return Trace(readings={} if diagnostics else None, method=method)


class SystemOneClient(_Client):
    """Answers typed questions with a model in this process or behind an API. Share one between threads."""

    def system_one(
        self,
        state: Content | None = None,
        questions: QuestionsInput | None = None,
        *,
        messages: Sequence[Any] | None = None,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
    ) -> SystemOneResponse:
        """Answer `questions` about exactly one of `state` and `messages`."""
        return tasks.run(self._answer(state, questions, messages, examples, self.new_trace(diagnostics)))

    @overload
    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: Literal[False] = False,
    ) -> Generator[SystemOneResponse]: ...

    @overload
    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool,
    ) -> Generator[SystemOneResponse | SaysoError]: ...

    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool = False,
    ) -> Generator[SystemOneResponse | SaysoError]:
        """Answer the same questions about each state: batched, in order and lazily.

        A state's error is raised in its turn, or yielded in its place if `return_errors`.
        """
        return drain(self._window(states, questions, examples, diagnostics, return_errors), states)

    def close(self) -> None:
        """Stop the engine and free the model. Calls in flight fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSystemOneClient(_Client):
    """`SystemOneClient` for asyncio. Calls never block the loop, and cancelling one stops its work."""

    def _hold(self, sdk_client: object) -> object:
        return tasks.LoopBound(sdk_client)

    def _note_loop(self) -> None:
        if isinstance(self._sdk_client, tasks.LoopBound):
            self._sdk_client.loop = asyncio.get_running_loop()

    async def system_one(
        self,
        state: Content | None = None,
        questions: QuestionsInput | None = None,
        *,
        messages: Sequence[Any] | None = None,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
    ) -> SystemOneResponse:
        """Answer `questions` about exactly one of `state` and `messages`."""
        started = self.start(state, questions, messages, examples, self.new_trace(diagnostics))
        return await asyncio.wrap_future(started.outcome)

    def start(
        self,
        state: object,
        questions: QuestionsInput | None,
        messages: object,
        examples: ExamplesInput | None,
        trace: Trace,
    ) -> tasks.Started[SystemOneResponse]:
        """`system_one` for sayso's server, which also has to know when cancelled work has stopped."""
        self._note_loop()
        return tasks.start_in_thread(self._answer(state, questions, messages, examples, trace))

    @overload
    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: Literal[False] = False,
    ) -> AsyncGenerator[SystemOneResponse]: ...

    @overload
    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool,
    ) -> AsyncGenerator[SystemOneResponse | SaysoError]: ...

    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool = False,
    ) -> AsyncGenerator[SystemOneResponse | SaysoError]:
        """As `SystemOneClient.system_one_many`, for `async for`. `states` may be async too."""
        return drain_async(
            self._window(states, questions, examples, diagnostics, return_errors), states, self._note_loop
        )

    async def aclose(self) -> None:
        """Stop the engine and free the model. Calls in flight fail."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class LazyClient(SystemOneClient):
    """Loads its model only when a question needs it, which a mistake or a stored answer never does."""

    def _load(self) -> None:
        pass


@contextmanager
def client_for(options: Options) -> Iterator[SystemOneClient]:
    """For a job: the caller's own client, which stays open, or else a lazy one made from the options."""
    client = options.get("client")
    if not isinstance(client, _Client):
        with LazyClient(**options) as lazy:
            yield lazy
        return
    if not isinstance(client, SystemOneClient):
        raise InvalidRequestError("got an AsyncSystemOneClient. Give a SystemOneClient.", ("client",))
    for name, value in options.items():
        if name != "client" and value is not None:
            raise InvalidRequestError("given beside an open client, which has its own. Leave one out.", (name,))
    yield client
