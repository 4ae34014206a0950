"""Bulk work on Ray Data. Actors only compute: the table and the store stay with the process that asks."""

import logging
import math
import os
import pickle
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, cast
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from sayso.bulk.runner import Executor, Finished, InProcess, Item, Worker
from sayso.core.content import CallerModel
from sayso.errors import BackendError, InvalidRequestError, SaysoError, first_line, quote

# An actor hands over a block at a time, so a block is also what is lost with it.
_LEAST_BLOCK_ITEMS = 16
_SECONDS_TO_CONNECT = 10


class RayCluster(CallerModel):
    """A running Ray cluster. Each of the `workers` loads one model, and takes `cpus` and `gpus`.

    By default there is a worker for each machine, or with `gpus`, as many as there are GPUs for.
    """

    error_class = InvalidRequestError

    address: str = Field(description="the head's HOST:PORT, or auto")
    workers: int | None = Field(default=None, ge=1)
    cpus: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    gpus: float = Field(default=0, ge=0, allow_inf_nan=False)

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str) -> str:
        # Ray would take "local" as an order to start a cluster, and Ray Data does not work over ray://.
        parts = urlsplit(f"//{address}")
        if address != "auto" and ("/" in address or not parts.hostname or not parts.port):
            raise ValueError(f"got {quote(address)}. Give the HOST:PORT of a running cluster's head, or auto.")
        return address

    def resources(self, machines: list[dict[str, float]]) -> tuple[int, float]:
        """How many workers, and how many CPUs each. Ray itself would wait for ever for what the cluster lacks."""
        usable = [
            each for each in machines if each.get("CPU", 0) >= (self.cpus or 1) and each.get("GPU", 0) >= self.gpus
        ]
        if not usable:
            raise InvalidRequestError(
                f"no machine of the Ray cluster has {self.cpus or 1:g} CPUs and {self.gpus:g} GPUs. Ask for fewer."
            )
        slots = [int(each["GPU"] / self.gpus) if self.gpus else 1 for each in usable]
        workers = self.workers or sum(slots)
        sharing = math.ceil(workers / sum(slots))
        least = min(each["CPU"] / (own * sharing) for each, own in zip(usable, slots, strict=True))
        return workers, self.cpus or int(least) or least


class RayExecutor(Executor):
    """Joins the cluster when it is first needed, and stays until `close`."""

    def __init__(self, cluster: RayCluster) -> None:
        self.address = cluster.address
        self._cluster = cluster
        self._connection = ExitStack()

    def call[T](self, function: Callable[[], T]) -> T:
        with self._ray_errors() as ray:
            _, cpus = self._resources()
            remote = ray.remote(num_cpus=cpus, num_gpus=self._cluster.gpus, max_calls=1)(_call)
            result, error = ray.get(remote.remote(ray.cloudpickle.dumps(function), self._cluster.gpus))
        _raise_from_worker(error)
        return cast(T, result)

    def map(self, worker: Worker, items: Iterable[Item]) -> Generator[list[Finished]]:
        with self._ray_errors() as ray:
            import pyarrow as pa  # type: ignore[import-untyped]

            rest, blocks = iter(items), []
            while block := list(islice(rest, max(_LEAST_BLOCK_ITEMS, worker.concurrency))):
                blocks.append(ray.put(pa.table({"items": [pickle.dumps(block)]})))
            workers, cpus = self._resources()
            dataset = ray.data.from_arrow_refs(blocks)
            dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
            # It starts once one actor is up, and takes on the others as the cluster has room.
            pool = ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=min(workers, len(blocks)))
            results = dataset.map_batches(
                _Actor,
                fn_constructor_args=(ray.cloudpickle.dumps(worker), self._cluster.gpus),
                batch_size=None,
                batch_format="pyarrow",
                compute=pool,
                num_cpus=cpus,
                num_gpus=self._cluster.gpus,
            )
            for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for finished, error in map(pickle.loads, batch["results"].to_pylist()):
                    yield finished
                    _raise_from_worker(error)

    def close(self) -> None:
        self._connection.close()

    @cached_property
    def _ray(self) -> Any:
        return self._connection.enter_context(_connected(self._cluster.address))

    def _resources(self) -> tuple[int, float]:
        return self._cluster.resources([node["Resources"] for node in self._ray.nodes() if node["Alive"]])

    @contextmanager
    def _ray_errors(self) -> Iterator[Any]:
        ray = self._ray
        try:
            yield ray
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            raise BackendError(
                f"the Ray job failed: {reason} Check that every machine has this version of sayso."
            ) from None


class _Actor:
    """Ray restarts one that dies, and hands its block out again."""

    def __init__(self, pickled_worker: bytes, gpus: float) -> None:
        _hide_gpus_unless_given(gpus)
        self._worker = cache(partial(pickle.loads, pickled_worker))

    def __call__(self, block: Any) -> Any:
        import pyarrow as pa

        items = [item for pickled in block["items"].to_pylist() for item in pickle.loads(pickled)]
        finished, failure = [], None
        try:
            for group in InProcess().map(self._worker(), items):
                finished += group
        except SaysoError as error:
            # Raised, it would take the finished answers with it, and reach the user inside two tracebacks.
            failure = error
        return pa.table({"results": [pickle.dumps((finished, failure))]})


def _call(pickled_function: bytes, gpus: float) -> tuple[object, SaysoError | None]:
    _hide_gpus_unless_given(gpus)
    try:
        return pickle.loads(pickled_function)(), None
    except SaysoError as error:
        return None, error


def _hide_gpus_unless_given(gpus: float) -> None:
    """Ray shows every GPU to a worker that was given none, and all such workers would load onto the first."""
    if not gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")


def _raise_from_worker(error: SaysoError | None) -> None:
    if error:
        error.source = "on a Ray worker"
        raise error


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A caller's own connection is used, and left open."""
    try:
        import ray
        import ray.cloudpickle
        import ray.data
    except ImportError:
        raise InvalidRequestError(
            "this needs Ray Data. In sayso's folder, run: pip install '.[ray]'", ("ray",)
        ) from None
    is_ours = not ray.is_initialized()
    try:
        if is_ours:
            if address != "auto":
                parts = urlsplit(f"//{address}")
                # Ray would keep trying for many minutes.
                socket.create_connection((parts.hostname, parts.port or 0), _SECONDS_TO_CONNECT).close()
            # Its core would warn, on every run, about arguments that this process keeps alive anyway.
            os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            logging.getLogger("ray.data").setLevel(logging.ERROR)
    except (OSError, RuntimeError) as error:
        raise BackendError(
            f"cannot join the Ray cluster at {address} ({first_line(error)}). Check that `ray status` works here."
        ) from None
    try:
        yield ray
    finally:
        if is_ours:
            ray.shutdown()
