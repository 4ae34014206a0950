"""A thread that works while the person reads, and says how far it has got."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from sayso.errors import SaysoError, first_line

log = logging.getLogger("sayso.review")


class StoppedError(Exception):
    """Ends the work under way, from inside its report of progress."""


@dataclass(frozen=True)
class Activity:
    """A `total` of 0 is not known. The stage began at the time `since`, when `done_before` steps were done."""

    stage: str
    done: int
    total: int
    since: float
    done_before: int

    @property
    def seconds_left(self) -> float | None:
        if self.done <= self.done_before or not self.total:
            return None
        return (time.monotonic() - self.since) / (self.done - self.done_before) * (self.total - self.done)


class Background:
    """Calls `work` until that finds nothing to do, and again after each `wake`. An `error` halts it until `retry`."""

    def __init__(self, name: str, work: Callable[[], bool]) -> None:
        self.activity: Activity | None = None
        self.error: str | None = None
        self._work = work
        self._awake = threading.Event()
        self.is_stopping = self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self.wake()

    def wake(self) -> None:
        self._awake.set()

    def retry(self) -> None:
        self.error = None
        self.wake()

    def stop(self) -> None:
        """Ends the work under way at its next report."""
        self.is_stopping = True

    def close(self, seconds: float) -> None:
        """Waits no longer than that, since nothing can stop a model that is loading."""
        self._closed = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join(seconds)

    def report(self, stage: str, done: int, total: int) -> None:
        if self.is_stopping or self._closed:
            raise StoppedError
        last = self.activity
        if last and (last.stage, last.total) == (stage, total):
            self.activity = Activity(stage, done, total, last.since, last.done_before)
        else:
            self.activity = Activity(stage, done, total, time.monotonic(), done)

    def _serve(self) -> None:
        while self._awake.wait() and not self._closed:
            self._awake.clear()
            self.is_stopping = False
            try:
                if self.error or not self._work():
                    self.activity = None
                    continue
            except StoppedError:
                pass
            except SaysoError as error:
                self.error = str(error)
            except Exception as error:
                log.exception("sayso review failed")
                self.error = f"sayso failed: {first_line(error)}. The terminal has the details. Your answers are saved."
            self.wake()
