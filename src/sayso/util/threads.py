"""Threads that own a model or an event loop, and take work from any other thread."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue

from sayso.errors import BackendError, closed_error


class WorkerThread[J](ABC):
    """It starts serving at once, so a subclass sets its own fields first. None in the inbox means stop."""

    def __init__(self, name: str) -> None:
        self._inbox: SimpleQueue[J | None] = SimpleQueue()
        self._submitting = threading.RLock()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def refuse_if_closed(self) -> None:
        _refuse_if_stopped(self._thread, self._closed)

    def close(self) -> None:
        """Fail the calls in flight and stop the thread."""
        with self._submitting:
            self._closed = True
            self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _hand_over(self, job: J) -> None:
        with self._submitting:
            self.refuse_if_closed()
            self._inbox.put(job)

    @abstractmethod
    def _serve(self) -> None: ...


class BackgroundLoop:
    """A private event loop, on which every remote call waits, whichever kind of client or caller there is."""

    def __init__(self, on_close: Callable[[], Awaitable[None]]) -> None:
        self._on_close = on_close
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._submitting = threading.RLock()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="sayso-remote", daemon=True)
        self._thread.start()

    def submit[T](self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        """Callable from any thread. Cancel the future to stop the work."""
        with self._submitting:
            _refuse_if_stopped(self._thread, self._closed)
            return asyncio.run_coroutine_threadsafe(self._unless_closed(work), self._loop)

    def close(self) -> None:
        """Fail the calls in flight and stop the thread."""
        with self._submitting:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._stop.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    async def _unless_closed[T](self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await work()
        except asyncio.CancelledError:
            if self._closed:
                raise closed_error() from None
            raise

    def _serve(self) -> None:
        self._loop.run_until_complete(self._until_stopped())
        self._loop.close()

    async def _until_stopped(self) -> None:
        await self._stop.wait()
        in_flight = asyncio.all_tasks() - {asyncio.current_task()}
        for task in in_flight:
            task.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)
        await self._on_close()
        await self._loop.shutdown_asyncgens()


class LazyResource[T]:
    """Something costly to open, such as a model. The first thread that needs it opens it, and others wait."""

    def __init__(self, open_it: Callable[[], T]) -> None:
        self._open = open_it
        self._lock = threading.RLock()
        self._opened: T | None = None
        self._released = False

    def get(self) -> T:
        with self._lock:
            if self._released:
                raise closed_error()
            if self._opened is None:
                self._opened = self._open()
            return self._opened

    def release(self) -> T | None:
        """Refuses every later use. Gives what was opened, if anything was, for the caller to close."""
        with self._lock:
            opened, self._opened, self._released = self._opened, None, True
        return opened


def _refuse_if_stopped(thread: threading.Thread, closed: bool) -> None:
    if closed:
        raise closed_error()
    if not thread.is_alive():
        raise BackendError("this client was made in another process. Make a new one after the fork.")
