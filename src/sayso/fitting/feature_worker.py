"""One thread computes features for every caller, so that states which arrive together share a batch."""

from collections.abc import Mapping, Sized
from concurrent.futures import Future
from dataclasses import dataclass, field

from sayso.errors import BackendError, first_line
from sayso.fitting.sources import Extractor, Source, Vector
from sayso.tasks import fail, finish
from sayso.worker_thread import WorkerThread

# Small enough that a new or a cancelled request is soon noticed.
_BATCH_TOKENS = {"words": 16_384, "embedder": 4096, "hidden": 512}


@dataclass
class _Job:
    prepared: dict[Source, Sized]
    future: Future[dict[Source, Vector]] = field(default_factory=Future)

    @property
    def share_of_batch(self) -> float:
        return max((len(tokens) + 1) / _BATCH_TOKENS[source.kind] for source, tokens in self.prepared.items())


class FeatureWorker(WorkerThread[_Job]):
    def __init__(self, extractors: Mapping[Source, Extractor]) -> None:
        self._extractors = extractors
        super().__init__("sayso-features")

    def submit(self, texts: Mapping[Source, str]) -> tuple[Future[dict[Source, Vector]], int]:
        """Also gives the length in tokens of the longest pass."""
        extractors = self._extractors
        self.refuse_if_closed()
        job = _Job({source: extractors[source].prepare(text) for source, text in texts.items()})
        self._hand_over(job)
        return job.future, max(map(len, job.prepared.values()))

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
