"""Runs code that waits, so that it is written once for sync and async callers.

A task is a generator that yields each future it needs and is sent that future's result.
"""

import asyncio
from collections.abc import Generator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
Task = Generator[Future[Any], Any, T]

_running: ContextVar[Future[Any] | None] = ContextVar("running", default=None)


@dataclass
class LoopBound:
    """A caller's SDK client, and the loop that the caller is on. An async client's connections belong to that loop."""

    client: Any
    loop: asyncio.AbstractEventLoop | None = None


def start(task: Task[T], outcome: Future[T] | None = None) -> Future[T]:
    """Run `task` up to its first wait here, and the rest on the threads that finish its futures.

    The result goes to `outcome`, which is returned. Cancelling it cancels whatever the task is waiting for.
    """
    outcome = outcome or Future()
    _resume(task, outcome, None)
    return outcome


def wait(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # Has an effect only after an interrupt, such as Ctrl-C.


def stop_if_cancelled() -> None:
    """For a task to call during long work between two waits, which cancelling would otherwise not reach."""
    if (outcome := _running.get()) is not None and outcome.cancelled():
        raise CancelledError


def finish(future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):  # Its owner may have cancelled it meanwhile.
        future.set_result(result)


def fail(future: Future[Any], error: Exception) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)


def _resume(task: Task[T], outcome: Future[T], finished: Future[Any] | None) -> None:
    outer = _running.set(outcome)
    try:
        failure = None if finished is None else finished.exception()
        awaited = task.throw(failure) if failure else task.send(None if finished is None else finished.result())
    except StopIteration as stop:
        finish(outcome, stop.value)
    except CancelledError:
        outcome.cancel()
    except Exception as error:
        fail(outcome, error)
    else:
        outcome.add_done_callback(lambda _: awaited.cancel())
        awaited.add_done_callback(lambda _: _resume(task, outcome, awaited))
    finally:
        _running.reset(outer)
