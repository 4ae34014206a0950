"""A private event loop, on which every remote call waits, whichever kind of client or caller there is."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from sayso.errors import BackendError, closed_error
from sayso.tasks import T


class BackgroundLoop:
    def __init__(self, on_close: Callable[[], Awaitable[None]]) -> None:
        self._on_close = on_close
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._submitting = threading.RLock()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="sayso-remote", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        """Callable from any thread. Cancel the future to stop the work."""
        with self._submitting:
            if self._closed:
                raise closed_error()
            if not self._thread.is_alive():
                raise BackendError("this client was made in another process. Make a new one after the fork.")
            return asyncio.run_coroutine_threadsafe(self._unless_closed(work), self._loop)

    def close(self) -> None:
        """Fail the calls in flight and stop the thread."""
        with self._submitting:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._stop.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    async def _unless_closed(self, work: Callable[[], Awaitable[T]]) -> T:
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
