"""The same work on Ray Data. Actors only answer: the table and the checkpoint stay with the process that asks."""

import logging
import os
import socket
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from sayso.errors import BackendError, InvalidRequestError, SaysoError, first_line, quote
from sayso.labelling.backlog import Item
from sayso.labelling.worker import Finished, Worker
from sayso.rubric import Rubric
from sayso.settings import Settings
from sayso.validation import CallerModel

# An actor hands over a block at a time, so this is also what is lost with it.
_BLOCK_STATES = {"model": 16, "heads": 256}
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
        sharing = -(-workers // sum(slots))
        least = min(each["CPU"] / (own * sharing) for each, own in zip(usable, slots, strict=True))
        return workers, self.cpus or int(least) or least


class ClusterWorker:
    def __init__(self, cluster: RayCluster, settings: Settings, rubric: Rubric) -> None:
        from sayso.fitting.sources import full_name

        if settings.client is not None:
            raise InvalidRequestError("an SDK's client cannot be sent to Ray's workers. Give a base_url.", ("ray",))
        self._cluster = cluster
        # The workers have other working directories.
        folders = {} if settings.is_remote else {"model": full_name(settings.model)}
        self._settings = settings.model_copy(update=folders | {"embedder": full_name(settings.embedder)})
        self._rubric = rubric

    def answer(self, items: Iterable[Item]) -> Generator[Finished, None, None]:
        with _connected(self._cluster.address) as ray:
            import pyarrow as pa  # type: ignore[import-untyped]

            rest, size = iter(items), _BLOCK_STATES["model" if self._rubric.needs_model else "heads"]
            groups = iter(lambda: list(islice(rest, size)), [])
            blocks = [ray.put(pa.Table.from_pylist([item._asdict() for item in group])) for group in groups]
            workers, cpus = self._cluster.resources([node["Resources"] for node in ray.nodes() if node["Alive"]])
            states = ray.data.from_arrow_refs(blocks)
            states.context.enable_progress_bars = states.context.print_on_execution_start = False
            answers = states.map_batches(
                _Actor,
                fn_constructor_args=(self._settings, self._rubric),
                batch_size=None,
                batch_format="pyarrow",
                # It starts once one actor is up, and takes on the others as the cluster has room.
                compute=ray.data.ActorPoolStrategy(
                    min_size=1, max_size=workers, initial_size=min(workers, len(blocks))
                ),
                num_cpus=cpus,
                num_gpus=self._cluster.gpus,
            )
            for batch in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                finished = dict(zip(batch["key"].to_pylist(), batch["outcome"].to_pylist(), strict=True))
                faults = [(kind, finished.pop(name)) for name, kind in _FAULTS.items() if name in finished]
                yield finished
                for kind, message in faults:
                    raise kind(f"on a Ray worker: {message.decode()}")

    def close(self) -> None:
        """The actors end with their dataset."""


_FAULTS = {"mistake": InvalidRequestError, "fault": BackendError}


class _Actor:
    """Ray restarts one that dies, and hands its block out again."""

    def __init__(self, settings: Settings, rubric: Rubric) -> None:
        self._arguments = settings, rubric
        self._worker: Worker | None = None

    def __call__(self, block: Any) -> Any:
        import pyarrow as pa

        finished: Finished = {}
        try:
            self._worker = self._worker or Worker(*self._arguments)
            for some in self._worker.answer(Item(**row) for row in block.to_pylist()):
                finished |= some
        except SaysoError as error:
            # Raised, it would take the finished answers with it, and reach the user inside two tracebacks.
            name = "mistake" if isinstance(error, InvalidRequestError) else "fault"
            finished[name] = str(error).encode(errors="backslashreplace")
        return pa.table({"key": list(finished), "outcome": list(finished.values())})


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A caller's own connection is used, and left open."""
    try:
        import ray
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
    except ray.exceptions.RayError as error:
        reason = str(error).strip().splitlines()[-1]
        raise BackendError(
            f"the Ray job failed: {reason} Check that every machine has this version of sayso."
        ) from None
    finally:
        if is_ours:
            ray.shutdown()
