"""The Python door. The two clients differ only in how they wait."""

import asyncio
import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from concurrent.futures import Future
from typing import Any, Literal, Self, Unpack, overload

from sayso import tasks
from sayso.answers import SystemOneResponse
from sayso.backends import open_service
from sayso.batch import Batch, drain, drain_async
from sayso.content import Content
from sayso.errors import InvalidRequestError, SaysoError, located, quote
from sayso.examples import ExampleLevel, ExamplesInput
from sayso.questions import Question, QuestionsInput
from sayso.rubric import Rubric
from sayso.settings import Options, parse_settings


class _Client:
    def __init__(
        self, client: object = None, /, *, examples: ExamplesInput | None = None, **options: Unpack[Options]
    ) -> None:
        """Load the model, downloading it first if need be. docs/python.md lists the options.

        Given an OpenAI or Anthropic `client`, or a `base_url`, ask the model behind that API instead.
        """
        options["client"] = self._hold(options.get("client") if client is None else client)
        self._settings = parse_settings(options)
        self._examples = ExampleLevel(examples)
        self._backend = open_service(self._settings)
        self._close = weakref.finalize(self, self._backend.close)

    @property
    def name(self) -> str:
        """What responses give as their `model`. If that is left to a server, it is empty until the first call."""
        return self._backend.name

    @property
    def fitted_questions(self) -> dict[str, Question]:
        """The questions of the fitted folder, which a call that gives none is asked. Empty without one."""
        return dict(self._settings.fitted.questions) if self._settings.fitted else {}

    def _hold(self, client: object) -> object:
        return client

    @property
    def needs_language_model(self) -> bool:
        """False if the fitted folder answers all of its questions without one."""
        return not self._settings.fitted or self._rubric(None, None).needs_model

    def _rubric(self, questions: QuestionsInput | None, examples: ExamplesInput | None) -> Rubric:
        return Rubric(self._settings, questions, examples, self._examples)

    def _answer(
        self,
        state: object,
        questions: QuestionsInput | None,
        messages: object,
        examples: ExamplesInput | None,
        diagnostics: bool,
    ) -> tasks.Task[SystemOneResponse]:
        return (yield from self._rubric(questions, examples).answer(self._backend, state, messages, diagnostics))

    def _batch(
        self,
        states: object,
        questions: QuestionsInput | None,
        examples: ExamplesInput | None,
        diagnostics: bool,
        errors: bool,
    ) -> Batch[Any]:
        if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable | AsyncIterable):
            raise InvalidRequestError(f"got {quote(states)}. Give a list of states, or use system_one.", ("states",))
        rubric = self._rubric(questions, examples)

        def answer(index: int, state: object) -> tasks.Task[SystemOneResponse | SaysoError]:
            try:
                with located("states", index):
                    return (yield from rubric.answer(self._backend, state, None, diagnostics))
            except SaysoError as error:
                if not errors:
                    raise
                return error

        return Batch(answer, self._backend)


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
        return tasks.wait(tasks.start(self._answer(state, questions, messages, examples, diagnostics)))

    @overload
    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: Literal[False] = False,
    ) -> Generator[SystemOneResponse, None, None]: ...

    @overload
    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool,
    ) -> Generator[SystemOneResponse | SaysoError, None, None]: ...

    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool = False,
    ) -> Generator[SystemOneResponse | SaysoError, None, None]:
        """Answer the same questions about each state: batched, in order and lazily.

        A state's error is raised in its turn, or yielded in its place if `return_errors`.
        """
        return drain(self._batch(states, questions, examples, diagnostics, return_errors), states)

    def close(self) -> None:
        """Stop the engine and free the model. Calls in flight fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSystemOneClient(_Client):
    """`SystemOneClient` for asyncio. Calls never block the loop, and cancelling one stops its work."""

    def _hold(self, client: object) -> object:
        return None if client is None else tasks.LoopBound(client)

    def _note_loop(self) -> None:
        if self._settings.client:
            self._settings.client.loop = asyncio.get_running_loop()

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
        self._note_loop()
        outcome: Future[SystemOneResponse] = Future()
        task = self._answer(state, questions, messages, examples, diagnostics)
        # Checking and tokenising a long request takes too long for the loop's own thread.
        asyncio.get_running_loop().run_in_executor(None, tasks.start, task, outcome)
        return await asyncio.wrap_future(outcome)

    @overload
    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: Literal[False] = False,
    ) -> AsyncGenerator[SystemOneResponse, None]: ...

    @overload
    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool,
    ) -> AsyncGenerator[SystemOneResponse | SaysoError, None]: ...

    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput | None = None,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool = False,
    ) -> AsyncGenerator[SystemOneResponse | SaysoError, None]:
        """As `SystemOneClient.system_one_many`, for `async for`. `states` may be async too."""
        return drain_async(
            self._batch(states, questions, examples, diagnostics, return_errors), states, self._note_loop
        )

    async def aclose(self) -> None:
        """Stop the engine and free the model. Calls in flight fail."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
