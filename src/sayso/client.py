"""The Python door. The two clients differ only in how they wait."""

import asyncio
import weakref
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from concurrent.futures import Future
from typing import Any, Literal, Self, Unpack, overload

from sayso import tasks
from sayso.answers import SystemOneResponse
from sayso.content import Content
from sayso.errors import InvalidRequestError, SaysoError, located, quote
from sayso.examples import ExampleLevel, ExamplesInput
from sayso.questions import QuestionsInput
from sayso.reads import Backend
from sayso.rubric import Rubric
from sayso.settings import Options, parse_settings

# Enough short states to fill a step on a GPU.
_STATES_IN_FLIGHT = 64


class _Client:
    def __init__(self, *, examples: ExamplesInput | None = None, **options: Unpack[Options]) -> None:
        """Load the model, downloading it first if need be. docs/python.md lists the options."""
        self._settings = parse_settings(options)
        self._examples = ExampleLevel(examples)
        from sayso.local.backend import LocalBackend  # Keeps `import sayso` light.

        self._backend: Backend = LocalBackend(self._settings)
        self._close = weakref.finalize(self, self._backend.close)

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
        self, states: object, questions: QuestionsInput, examples: ExamplesInput | None, diagnostics: bool, errors: bool
    ) -> "_Batch":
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

        return _Batch(answer)


class _Batch:
    """The states of one `system_one_many` that are in flight, in order."""

    def __init__(self, answer: Callable[[int, object], tasks.Task[Any]]) -> None:
        self.in_flight: deque[Future[Any]] = deque()
        self._answer = answer
        self._started = 0
        self._cancelled = False

    def start(self, state: object) -> None:
        self.in_flight.append(tasks.start(self._answer(self._started, state)))
        self._started += 1
        if self._cancelled:  # An async caller starts states on a worker thread, and may have left meanwhile.
            self.cancel()

    def is_due(self) -> bool:
        """Whether to hand over the oldest answer before taking another state."""
        return len(self.in_flight) >= _STATES_IN_FLIGHT or (bool(self.in_flight) and self.in_flight[0].done())

    def cancel(self) -> None:
        self._cancelled = True
        for future in list(self.in_flight):
            future.cancel()


class SystemOneClient(_Client):
    """Answers typed questions with a model in this process. Share one between threads: their calls share work."""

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
        return _wait(tasks.start(self._answer(state, questions, messages, examples, diagnostics)))

    @overload
    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: Literal[False] = False,
    ) -> Generator[SystemOneResponse, None, None]: ...

    @overload
    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool,
    ) -> Generator[SystemOneResponse | SaysoError, None, None]: ...

    def system_one_many(
        self,
        states: Iterable[Content],
        questions: QuestionsInput,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool = False,
    ) -> Generator[SystemOneResponse | SaysoError, None, None]:
        """Answer the same questions about each state: batched, in order and lazily.

        A state's error is raised in its turn, or yielded in its place if `return_errors`.
        """
        return self._stream(self._batch(states, questions, examples, diagnostics, return_errors), states)

    def close(self) -> None:
        """Stop the engine and free the model. Calls in flight fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream(self, batch: _Batch, states: Iterable[Content]) -> Generator[Any, None, None]:
        try:
            for state in states:
                batch.start(state)
                while batch.is_due():
                    yield _wait(batch.in_flight.popleft())
            while batch.in_flight:
                yield _wait(batch.in_flight.popleft())
        finally:
            batch.cancel()


class AsyncSystemOneClient(_Client):
    """`SystemOneClient` for asyncio. Calls never block the loop, and cancelling one stops its work."""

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
        outcome: Future[SystemOneResponse] = Future()
        task = self._answer(state, questions, messages, examples, diagnostics)
        # Checking and tokenising a long request takes too long for the loop's own thread.
        asyncio.get_running_loop().run_in_executor(None, tasks.start, task, outcome)
        return await asyncio.wrap_future(outcome)

    @overload
    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: Literal[False] = False,
    ) -> AsyncGenerator[SystemOneResponse, None]: ...

    @overload
    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool,
    ) -> AsyncGenerator[SystemOneResponse | SaysoError, None]: ...

    def system_one_many(
        self,
        states: Iterable[Content] | AsyncIterable[Content],
        questions: QuestionsInput,
        *,
        examples: ExamplesInput | None = None,
        diagnostics: bool = False,
        return_errors: bool = False,
    ) -> AsyncGenerator[SystemOneResponse | SaysoError, None]:
        """As `SystemOneClient.system_one_many`, for `async for`. `states` may be async too."""
        return self._stream(self._batch(states, questions, examples, diagnostics, return_errors), states)

    async def aclose(self) -> None:
        """Stop the engine and free the model. Calls in flight fail."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _stream(
        self, batch: _Batch, states: Iterable[Content] | AsyncIterable[Content]
    ) -> AsyncGenerator[Any, None]:
        try:
            async for state in states if isinstance(states, AsyncIterable) else _as_async(states):
                await asyncio.to_thread(batch.start, state)
                while batch.is_due():
                    yield await asyncio.wrap_future(batch.in_flight.popleft())
            while batch.in_flight:
                yield await asyncio.wrap_future(batch.in_flight.popleft())
        finally:
            batch.cancel()


def _wait(future: Future[tasks.T]) -> tasks.T:
    try:
        return future.result()
    finally:
        future.cancel()  # Has an effect only after an interrupt, such as Ctrl-C.


async def _as_async(states: Iterable[Content]) -> AsyncIterator[Content]:
    for state in states:
        yield state
