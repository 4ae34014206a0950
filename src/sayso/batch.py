"""Many requests in flight at once, handed back in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, Generic

from sayso import tasks
from sayso.reads import Service
from sayso.tasks import T


class Batch(Generic[T]):
    """`answer` makes the task for an item, given its index."""

    def __init__(self, answer: Callable[[int, Any], tasks.Task[T]], backend: Service) -> None:
        self.in_flight: deque[Future[T]] = deque()
        self._answer = answer
        self._most_in_flight = backend.useful_concurrency
        self._started = 0
        self._cancelled = False

    def start(self, item: object) -> None:
        self.in_flight.append(tasks.start(self._answer(self._started, item)))
        self._started += 1
        if self._cancelled:  # An async caller starts items on a worker thread, and may have left meanwhile.
            self.cancel()

    def is_due(self) -> bool:
        """Whether to hand over the oldest result before taking another item."""
        return len(self.in_flight) >= self._most_in_flight or (bool(self.in_flight) and self.in_flight[0].done())

    def cancel(self) -> None:
        self._cancelled = True
        for future in list(self.in_flight):
            future.cancel()


def drain(batch: Batch[T], items: Iterable[object]) -> Generator[T, None, None]:
    try:
        for item in items:
            batch.start(item)
            while batch.is_due():
                yield tasks.wait(batch.in_flight.popleft())
        while batch.in_flight:
            yield tasks.wait(batch.in_flight.popleft())
    finally:
        batch.cancel()


async def drain_async(
    batch: Batch[T], items: Iterable[object] | AsyncIterable[object], on_start: Callable[[], None]
) -> AsyncGenerator[T, None]:
    on_start()
    try:
        async for item in items if isinstance(items, AsyncIterable) else _as_async(items):
            await asyncio.to_thread(batch.start, item)
            while batch.is_due():
                yield await asyncio.wrap_future(batch.in_flight.popleft())
        while batch.in_flight:
            yield await asyncio.wrap_future(batch.in_flight.popleft())
    finally:
        batch.cancel()


async def _as_async(items: Iterable[object]) -> AsyncIterator[object]:
    for item in items:
        yield item
