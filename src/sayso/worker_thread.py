"""A thread that owns a model, and takes jobs from any other thread."""

import threading
from abc import ABC, abstractmethod
from queue import SimpleQueue
from typing import Generic, TypeVar

from sayso.errors import BackendError, closed_error

J = TypeVar("J")


class WorkerThread(ABC, Generic[J]):
    """It starts serving at once, so a subclass sets its own fields first. None in the inbox means stop."""

    def __init__(self, name: str) -> None:
        self._inbox: SimpleQueue[J | None] = SimpleQueue()
        self._submitting = threading.RLock()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def refuse_if_closed(self) -> None:
        if self._closed:
            raise closed_error()
        if not self._thread.is_alive():
            raise BackendError("this client was made in another process. Make a new one after the fork.")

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
