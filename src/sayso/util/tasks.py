"""Runs code that waits, so that it is written once for sync and async callers.

A task is a generator that yields each future it needs and is sent that future's result.
"""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

type Task[T] = Generator[Future[Any], Any, T]

# The futures whose owners wait for what this thread is doing now.
_awaited_by: ContextVar[Sequence[Future[Any]]] = ContextVar("awaited_by", default=())


@dataclass
class LoopBound:
    """A caller's SDK client, and the loop that the caller is on. An async client's connections belong to that loop."""

    client: Any
    loop: asyncio.AbstractEventLoop | None = None


def start[T](task: Task[T], outcome: Future[T] | None = None) -> Future[T]:
    """Run `task` up to its first wait here, and the rest on the threads that finish its futures.

    The result goes to `outcome`, which is returned. Cancelling it cancels whatever the task is waiting for.
    """
    outcome = outcome or Future()
    _resume(task, outcome, None)
    return outcome


@dataclass(frozen=True)
class Started[T]:
    """Cancelling `outcome` ends it at once. `stopped` ends only when none of the task's code is running any more."""

    outcome: Future[T]
    stopped: Future[None]


def start_in_thread[T](task: Task[T]) -> Started[T]:
    """As `start`, for an event loop, whose own thread has no time for the task's first part."""
    started: Started[T] = Started(Future(), Future())

    def watched() -> Task[T]:
        try:
            stop_if_cancelled()
            return (yield from task)
        finally:
            finish(started.stopped, None)

    asyncio.get_running_loop().run_in_executor(None, start, watched(), started.outcome)
    return started


def wait[T](future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # Has an effect only after an interrupt, such as Ctrl-C.


def run[T](task: Task[T]) -> T:
    return wait(start(task))


def ready[T](result: T) -> Task[T]:
    """A task that has nothing to wait for."""
    yield from ()
    return result


def stop_if_cancelled() -> None:
    """For a task to call during long work between two waits, which cancelling would otherwise not reach."""
    if is_cancelled():
        raise CancelledError


def is_cancelled() -> bool:
    outcomes = _awaited_by.get()
    return bool(outcomes) and all(outcome.cancelled() for outcome in outcomes)


@contextmanager
def working_for(outcomes: Sequence[Future[Any]]) -> Iterator[None]:
    """For a thread that serves several tasks at once. The work inside is cancelled when all of them are."""
    outer = _awaited_by.set(outcomes)
    try:
        yield
    finally:
        _awaited_by.reset(outer)


def finish[T](future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):  # Its owner may have cancelled it meanwhile.
        future.set_result(result)


def fail(future: Future[Any], error: Exception) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)


def _resume[T](task: Task[T], outcome: Future[T], finished: Future[Any] | None) -> None:
    outer = _awaited_by.set((outcome,))
    try:
        failure = None if finished is None else finished.exception()
        awaited = task.throw(failure) if failure else task.send(None if finished is None else finished.result())
    except StopIteration as stop:
        finish(outcome, stop.value)
    except CancelledError:
        task.close()
        outcome.cancel()
    except Exception as error:
        fail(outcome, error)
    else:
        outcome.add_done_callback(lambda _: awaited.cancel())
        awaited.add_done_callback(lambda _: _resume(task, outcome, awaited))
    finally:
        _awaited_by.reset(outer)


class Window[T]:
    """The tasks in flight, oldest first. `make_task` is given each item with its index."""

    def __init__(self, make_task: Callable[[int, Any], Task[T]], size: Callable[[], int]) -> None:
        self.in_flight: deque[Future[T]] = deque()
        self._make_task = make_task
        self._size = size
        self._started = 0
        self._cancelled = False

    def start(self, item: object) -> None:
        self.in_flight.append(start(self._make_task(self._started, item)))
        self._started += 1
        if self._cancelled:  # An async caller starts items on a worker thread, and may have left meanwhile.
            self.cancel()

    def is_full(self) -> bool:
        return len(self.in_flight) >= self._size()

    def is_due(self) -> bool:
        """Whether to hand over the oldest result before taking another item."""
        return self.is_full() or (bool(self.in_flight) and self.in_flight[0].done())

    def cancel(self) -> None:
        self._cancelled = True
        for future in list(self.in_flight):
            future.cancel()


def drain[T](window: Window[T], items: Iterable[object]) -> Generator[T]:
    try:
        for item in items:
            window.start(item)
            while window.is_due():
                yield wait(window.in_flight.popleft())
        while window.in_flight:
            yield wait(window.in_flight.popleft())
    finally:
        window.cancel()


async def drain_async[T](
    window: Window[T], items: Iterable[object] | AsyncIterable[object], on_start: Callable[[], None]
) -> AsyncGenerator[T]:
    """Waits for the next item and for the oldest result together, since either may be the first to come."""
    on_start()
    source = aiter(items) if isinstance(items, AsyncIterable) else _as_async(items)
    has_more = True

    async def start_next() -> None:
        nonlocal has_more
        try:
            item = await anext(source)
        except StopAsyncIteration:
            has_more = False
        else:
            await asyncio.to_thread(window.start, item)

    starting: asyncio.Future[None] | None = None
    oldest: asyncio.Future[T] | None = None
    try:
        while has_more or window.in_flight:
            if has_more and not starting and not window.is_full():
                starting = asyncio.create_task(start_next())
            if window.in_flight and not oldest:
                oldest = asyncio.wrap_future(window.in_flight[0])
            await asyncio.wait([each for each in (starting, oldest) if each], return_when=asyncio.FIRST_COMPLETED)
            if oldest and oldest.done():
                window.in_flight.popleft()
                yield oldest.result()
                oldest = None
            elif starting and starting.done():
                starting.result()
                starting = None
    finally:
        window.cancel()
        if oldest:
            oldest.cancel()
        if starting:
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)  # The caller may then close its source.


async def _as_async(items: Iterable[object]) -> AsyncIterator[object]:
    for item in items:
        yield item
