"""One request's way from its bytes to the client and back. Whatever grows with the request runs off the event loop."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request

from sayso.client import AsyncSystemOneClient
from sayso.errors import InvalidRequestError
from sayso.questions import Choice, Noul, Question
from sayso.server.attachments import split_by_images
from sayso.server.bodies import parse_body, read_body
from sayso.server.calls import Call, merge_responses
from sayso.server.dialects.base import Dialect
from sayso.server.limits import Limits, Queue
from sayso.server.monitoring import Metrics
from sayso.server.refusals import Refusal

T = TypeVar("T")

# The long list brings in the embedder, which would otherwise be loaded by the first request that needs it.
_WARM_UP: dict[str, Question] = {
    "short": Noul(instructions="Is it a greeting?"),
    "long": Choice(instructions="Which day is it?", criteria={f"day {day}": None for day in range(1, 26)}),
}


class Service:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._queue = Queue(limits)
        self._client: AsyncSystemOneClient | None = None
        self.metrics = Metrics(self._queue)
        self.model = ""

    @property
    def ready(self) -> bool:
        return self._client is not None

    async def warm_up(self, client: AsyncSystemOneClient) -> None:
        """Load all that a request could need, and only then take requests."""
        for key, question in _WARM_UP.items():
            self.model = (await client.system_one("Hello, it is day 3.", {key: question})).model
        self._client = client

    def check_ready(self) -> AsyncSystemOneClient:
        if self._client is None:
            raise Refusal(503, "not_ready", "the model is still loading. Try again when /health answers 200.")
        return self._client

    async def answer(self, dialect: type[Dialect], request: Request) -> str:
        """The JSON of the response."""
        client = self.check_ready()
        with self._queue.place() as hold:
            body = await read_body(request, self._limits, hold)
            content_type = request.headers.get("content-type", "")
            asked, whole, calls = await asyncio.to_thread(self._understand, dialect, body, content_type)
            with _relocated(asked):
                responses = await _while_connected(request, [client.system_one(**vars(call)) for call in calls])
            response = merge_responses(responses, list(whole.questions)) if len(responses) > 1 else responses[0]
            self.metrics.count_answers(response)
            return await asyncio.to_thread(lambda: asked.reply(response).model_dump_json())

    def _understand(self, dialect: type[Dialect], body: bytes, content_type: str) -> tuple[Dialect, Call, list[Call]]:
        document, parts = parse_body(body, content_type, self._limits)
        asked = dialect.parse(document)
        asked.check_model(self.model)
        with _relocated(asked):
            whole = asked.call()
            return asked, whole, split_by_images(whole, asked.named_images(parts), self._limits)


@contextmanager
def _relocated(asked: Dialect) -> Iterator[None]:
    try:
        yield
    except InvalidRequestError as error:
        asked.relocate(error)
        raise


async def _while_connected(request: Request, calls: list[Coroutine[Any, Any, T]]) -> list[T]:
    """Cancels the calls if the caller leaves, or if one of them fails."""

    async def watch() -> None:
        await request.receive()  # The body has been read, so the only message still to come is the disconnection.
        raise ClientDisconnect

    try:
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(watch())
            running = [group.create_task(call) for call in calls]
            await asyncio.wait(running)
            watching.cancel()
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__
    return [task.result() for task in running]
