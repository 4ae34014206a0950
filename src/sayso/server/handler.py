"""One request's way from its bytes to the client and back. Whatever grows with the request runs off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

from starlette.requests import ClientDisconnect, Request

from sayso.client import AsyncSystemOneClient
from sayso.core.answers import SystemOneResponse
from sayso.core.model import Trace
from sayso.core.questions import Choice, Noul, QuestionsInput, parse_questions
from sayso.core.work import TooMuchWorkError
from sayso.errors import AnswerError, InvalidRequestError, PromptTooLongError, RefusalError, suggest
from sayso.server.attachments import split_by_images
from sayso.server.bodies import parse_body, read_body
from sayso.server.dialects.base import ClientCall, Dialect, merge_responses
from sayso.server.errors import HttpError
from sayso.server.limits import Limits, Queue
from sayso.server.monitoring import PrometheusMetrics
from sayso.util.tasks import Started

# The long list brings in the embedder, which would otherwise be loaded by the first request that needs it.
_WARM_UP = (
    Noul(instructions="Is it a greeting?"),
    Choice(instructions="Which day is it?", criteria={f"day {day}": None for day in range(1, 26)}),
)


class RequestHandler:
    def __init__(self, limits: Limits, fitted_only: bool) -> None:
        self._limits = limits
        self.fitted_only = fitted_only
        self._queue = Queue(limits)
        self._client: AsyncSystemOneClient | None = None
        self.metrics = PrometheusMetrics(self._queue)

    @property
    def ready(self) -> bool:
        return self._client is not None

    @property
    def client(self) -> AsyncSystemOneClient:
        if self._client is None:
            raise _not_ready()
        return self._client

    @asynccontextmanager
    async def using(self, client: AsyncSystemOneClient) -> AsyncIterator[None]:
        """Load all that a request could need, and only then take requests."""
        asked: list[QuestionsInput | None] = [None] if client.fitted_questions else []
        if not self.fitted_only:
            asked += [{"sayso warm-up": question} for question in _WARM_UP]
        for questions in asked:
            # A low limit is the operator's choice, and a model that replies at all is running.
            with suppress(PromptTooLongError, TooMuchWorkError, AnswerError):
                await client.system_one("Hello, it is day 3.", questions)
        self._client = client
        try:
            yield
        finally:
            self._client = None

    async def answer(self, dialect: type[Dialect], request: Request) -> str:
        """The JSON of the response."""
        client = self.client
        with self._queue.place() as hold:
            body = await read_body(request, self._limits, hold)
            content_type = request.headers.get("content-type", "")
            asked, whole, calls = await asyncio.to_thread(self._understand, dialect, body, content_type)
            with self._mistakes_in(asked):
                responses = await _ask_while_connected(request, client, calls, dialect)
            response = merge_responses(responses, list(whole.questions)) if len(responses) > 1 else responses[0]
            self.metrics.count_answers(response)
            return await asyncio.to_thread(lambda: asked.reply(response).model_dump_json())

    def _understand(
        self, dialect: type[Dialect], body: bytes, content_type: str
    ) -> tuple[Dialect, ClientCall, list[ClientCall]]:
        document, parts = parse_body(body, content_type, self._limits)
        asked = dialect.parse(document)
        asked.check_model(self.client.name)
        with self._mistakes_in(asked):
            whole = asked.call()
            if self.fitted_only and isinstance(whole.questions, dict):
                self._refuse_unfitted(whole.questions)
            calls = split_by_images(whole, asked.named_images(parts), self._limits)
            if len(calls) > 1:
                self._refuse_too_much_together(calls)
            return asked, whole, calls

    def _refuse_too_much_together(self, calls: Sequence[ClientCall]) -> None:
        """The client checks each call by itself, but its limits are for the whole request."""
        most_questions = self.client.settings.max_questions
        parse_questions({key: each for call in calls for key, each in call.questions.items()}, most_questions)
        chars = 0
        for call in calls:
            question_set = self.client.question_set(call.questions, call.examples)
            chars += question_set.request_chars(question_set.check_state(call.state, call.messages))
            question_set.limit.check(chars)

    def _refuse_unfitted(self, question_ids: Iterable[str]) -> None:
        fitted = self.client.fitted_questions
        for key in question_ids:
            if key not in fitted:
                problem = f"this server answers only its fitted questions (--fitted-only). {suggest(key, fitted)}"
                raise InvalidRequestError(problem, ("questions", key))

    @contextmanager
    def _mistakes_in(self, asked: Dialect) -> Iterator[None]:
        try:
            yield
        except InvalidRequestError as error:
            if not self.ready:  # A forced stop closed the client, which is no mistake of the caller's.
                raise _not_ready() from None
            asked.relocate(error)
            raise


def _not_ready() -> HttpError:
    return HttpError(503, "not_ready", "the server is starting or stopping. Try again when /health answers 200.")


async def _ask_while_connected(
    request: Request, client: AsyncSystemOneClient, calls: Sequence[ClientCall], dialect: type[Dialect]
) -> list[SystemOneResponse]:
    """Cancels the calls if the caller leaves, or if one of them fails. It ends only once their work has stopped."""

    async def watch() -> None:
        await request.receive()  # The body has been read, so the only message still to come is the disconnection.
        raise ClientDisconnect

    traces = [client.new_trace(call.diagnostics) for call in calls]
    started = [
        client.start(call.state, call.questions, call.messages, call.examples, trace)
        for call, trace in zip(calls, traces, strict=True)
    ]
    try:
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(watch())
            running = [
                group.create_task(_response(each, trace, client.name, dialect))
                for each, trace in zip(started, traces, strict=True)
            ]
            await asyncio.wait(running)
            watching.cancel()
    except ExceptionGroup as failures:
        failure = failures.exceptions[0]
    else:
        return [task.result() for task in running]
    finally:
        for each in started:
            each.outcome.cancel()
    for each in started:
        await asyncio.wrap_future(each.stopped)
    raise failure


async def _response(
    started: Started[SystemOneResponse], trace: Trace, model: str, dialect: type[Dialect]
) -> SystemOneResponse:
    try:
        return await asyncio.wrap_future(started.outcome)
    except RefusalError as error:
        if not dialect.may_decline or not all(isinstance(each, RefusalError) for each in error.failures.values()):
            raise
        return SystemOneResponse(
            model=model,
            answers=dict(error.answers),
            usage=trace.usage,
            method=trace.method,
            reasoning=trace.reasoning or None,
            diagnostics=trace.readings,
        )
