"""The one loop under `eval`, `fit` and `label`: compute what is asked for, keep it, and get past a bad row."""

import math
import struct
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol, Self

from sayso.bulk.store import Store
from sayso.core.answers import FrozenModel
from sayso.errors import InvalidRequestError, ProviderError, SaysoError, quote
from sayso.util import tasks
from sayso.util.tasks import Task

OnProgress = Callable[[str, int, int], object]
"""Is given the name of a stage, and how many of how many of its steps are done."""

HARMLESS_TEXT = "Hello."

# What a server may answer to one text and not to another. Any other status is about the server or the key.
_STATUSES_OF_A_ROW = (400, 413, 422, 500)
_SECONDS = struct.Struct("<f")


class Item(Protocol):
    @property
    def key(self) -> str: ...


class Worker(Protocol):
    """One kind of work. An executor may send a copy to another machine."""

    @property
    def concurrency(self) -> int: ...

    def load(self) -> None: ...

    def compute(self, item: Any) -> Task[dict[str, bytes]]:
        """The item's results, by their keys in the store."""

    def harmless(self, item: Any) -> Item:
        """The same work on a text that cannot be at fault."""


class Finished(NamedTuple):
    """An item's results or its own error, and its share of the time."""

    key: str
    results: dict[str, bytes]
    error: SaysoError | None = None
    seconds: float = 0.0


class Result(NamedTuple):
    """It is kept with the time that it took, so that a resumed job knows the same costs."""

    data: bytes
    seconds: float

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(stored[_SECONDS.size :], *_SECONDS.unpack_from(stored))


class Stage(FrozenModel):
    """Work done in this run. `seconds` leaves out loading the model."""

    name: str
    states: int
    seconds: float


class Executor(Protocol):
    address: str | None

    def call[T](self, function: Callable[[], T]) -> T:
        """Calls it where the work will run."""

    def map(self, worker: Worker, items: Iterable[Item]) -> Generator[list[Finished]]:
        """Yields items as they finish, in any order. It may first yield none, to say that the worker is loaded."""


class InProcess(Executor):
    address = None

    def call[T](self, function: Callable[[], T]) -> T:
        return function()

    def map(self, worker: Worker, items: Iterable[Item]) -> Generator[list[Finished]]:
        """Not in order, since one slow row would keep many finished ones from being saved."""
        worker.load()
        yield []
        waiting, ended = iter(items), SimpleQueue[Future[dict[str, bytes]]]()
        in_flight: dict[Future[dict[str, bytes]], Item] = {}
        last_good: Item | None = None
        try:
            while True:
                while len(in_flight) < worker.concurrency and (item := next(waiting, None)):
                    future = tasks.start(worker.compute(item))
                    in_flight[future] = item
                    future.add_done_callback(ended.put)
                if not in_flight:
                    return
                done = [ended.get()]
                while not ended.empty():
                    done.append(ended.get())
                if good := [(in_flight.pop(future), future) for future in done if not future.exception()]:
                    last_good = next((item for item, future in good if future.result()), last_good)
                    yield [Finished(item.key, future.result()) for item, future in good]
                for future in done:
                    if future in in_flight:
                        item = in_flight.pop(future)
                        yield [Finished(item.key, {}, _rows_own_error(future, worker, item, last_good))]
        except SaysoError:
            answered = [future for future in in_flight if future.done() and not future.exception()]
            yield [Finished(in_flight[future].key, future.result()) for future in answered]
            raise
        finally:
            for future in in_flight:
                future.cancel()


def _rows_own_error(failed: Future[Any], worker: Worker, item: Item, last_good: Item | None) -> SaysoError:
    """The policy for a bad row. A fault of the model or of the questions is raised instead, and stops the job."""
    error = failed.exception()
    assert error is not None
    if not isinstance(error, SaysoError):
        raise error
    if isinstance(error, ProviderError) and error.status_code not in _STATUSES_OF_A_ROW:
        raise error
    if not (isinstance(error, InvalidRequestError) and last_good):
        tasks.run(worker.compute(last_good or worker.harmless(item)))  # If this fails too, the row is not to blame.
    return error


class BulkRunner:
    def __init__(self, store: Store, on_progress: OnProgress, executor: Executor | None = None) -> None:
        self.store = store
        self.on_progress = on_progress
        self.executor = executor or InProcess()
        self.stages: list[Stage] = []

    def run(
        self,
        stage: str,
        worker: Worker,
        items: Iterable[Item],
        *,
        count: int,
        done_before: int = 0,
        deadline: float = math.inf,
        keep: bool = True,
        on_finished: Callable[[Finished], object] = lambda finished: None,
    ) -> None:
        """Computes `count` items, or as many as there is time for. Nothing is loaded if there is nothing to do."""
        if not count or time.monotonic() >= deadline:
            return
        done, total = done_before, done_before + count
        self.on_progress(stage, done, total)
        seconds, since = 0.0, time.perf_counter()
        with closing(self.executor.map(worker, items)) as groups:
            for group in groups:
                elapsed, since = time.perf_counter() - since, time.perf_counter()
                if not group:
                    continue
                seconds += elapsed
                group = [finished._replace(seconds=elapsed / len(group)) for finished in group]
                if keep:
                    self._keep(group)
                for finished in group:
                    on_finished(finished)
                done += len(group)
                self.on_progress(stage, done, total)
                if time.monotonic() >= deadline:
                    break
        self.stages.append(Stage(name=stage, states=done - done_before, seconds=seconds))

    def _keep(self, group: Sequence[Finished]) -> None:
        records = {}
        for finished in group:
            if finished.error:
                records[error_key(finished.key)] = str(finished.error).encode(errors="backslashreplace")
            for key, data in finished.results.items():
                records[key] = _SECONDS.pack(finished.seconds / len(finished.results)) + data
        self.store.put(records)


def error_key(item_key: str) -> str:
    """Where the message of an item that failed is kept."""
    return f"error {item_key}"


def check_limit(limit: object) -> None:
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise InvalidRequestError(f"got {quote(limit)}. Give a number of rows, 1 or more.", ("limit",))
