"""One thread computes features for every caller, so that states which arrive together share a batch."""

import threading
from collections.abc import Mapping, Sized
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue

from sayso.errors import BackendError, InvalidRequestError, first_line
from sayso.fitting.sources import Extractor, Source, Vector
from sayso.tasks import fail, finish

# Small enough that a new or a cancelled request is soon noticed.
_BATCH_TOKENS = {"words": 16_384, "embedder": 4096, "hidden": 512}


@dataclass
class _Job:
    prepared: dict[Source, Sized]
    future: Future[dict[Source, Vector]] = field(default_factory=Future)

    @property
    def share_of_batch(self) -> float:
        return max((len(tokens) + 1) / _BATCH_TOKENS[source.kind] for source, tokens in self.prepared.items())


class FeatureWorker:
    def __init__(self, extractors: Mapping[Source, Extractor]) -> None:
        self._extractors = extractors
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()
        self._submitting = threading.RLock()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="sayso-features", daemon=True)
        self._thread.start()

    def submit(self, texts: Mapping[Source, str]) -> tuple[Future[dict[Source, Vector]], int]:
        """Also gives the length in tokens of the longest pass."""
        extractors = self._extractors
        self.refuse_if_closed()
        job = _Job({source: extractors[source].prepare(text) for source, text in texts.items()})
        with self._submitting:
            self.refuse_if_closed()
            self._inbox.put(job)
        return job.future, max(map(len, job.prepared.values()))

    def refuse_if_closed(self) -> None:
        if self._closed:
            raise InvalidRequestError("the client is closed. Make a new one.")
        if not self._thread.is_alive():
            raise BackendError("this client was made in another process. Make a new one after the fork.")

    def close(self) -> None:
        with self._submitting:
            self._closed = True
            self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        while batch := self._next_batch():
            self._run(batch)
        self._extractors = {}  # Frees the models, even while the closed client is still referenced.

    def _next_batch(self) -> list[_Job]:
        batch: list[_Job] = []
        filled = 0.0
        while not batch or (filled < 1 and not self._inbox.empty()):
            job = self._inbox.get()
            if job is None:
                self._inbox.put(None)
                break
            if not job.future.done():
                batch.append(job)
                filled += job.share_of_batch
        return batch

    def _run(self, batch: list[_Job]) -> None:
        vectors: list[dict[Source, Vector]] = [{} for _ in batch]
        try:
            self.refuse_if_closed()
            for source, extractor in self._extractors.items():
                if wanted := [index for index, job in enumerate(batch) if source in job.prepared]:
                    computed = extractor.compute([batch[index].prepared[source] for index in wanted])
                    for index, vector in zip(wanted, computed, strict=True):
                        vectors[index][source] = vector
        except Exception as error:
            if len(batch) > 1:
                for job in batch:  # Running each alone finds the one at fault.
                    self._run([job])
            else:
                fail(batch[0].future, error if self._closed else BackendError(f"the model failed: {first_line(error)}"))
        else:
            for job, found in zip(batch, vectors, strict=True):
                finish(job.future, found)
