"""One thread computes features for every caller, so that states which arrive together share a batch."""

from collections.abc import Iterable, Sequence, Sized
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from sayso.config import Settings
from sayso.errors import BackendError, first_line
from sayso.models.checkpoints import loading, model_folder
from sayso.models.encoders.specs import EmbedderFeatures, FeatureSpec, PinnedModel, TunedFeatures, Vector, WordFeatures
from sayso.util.tasks import Task, fail, finish, working_for
from sayso.util.threads import WorkerThread

if TYPE_CHECKING:
    from sayso.models.local.pytorch.embedder import Embedder
    from sayso.models.local.pytorch.tuning import Tuner

# Small enough that a new or a cancelled request is soon noticed.
_BATCH_TOKENS = {"words": 16_384, "embedder": 4096, "tuned": 4096, "hidden": 512}
# Enough for the batches of an embedder to hold texts of like length.
TEXTS_IN_FLIGHT = 256

_open_embedders: WeakValueDictionary[object, Embedder] = WeakValueDictionary()


class Encoder(Protocol):
    def prepare(self, text: str) -> Sized:
        """The text's tokens. Any thread may call this, and a text that is refused is refused here."""

    def compute(self, prepared: Sequence[Any]) -> list[Vector]:
        """One thread at a time. A text's vector does not depend on the others."""


def open_encoder(spec: FeatureSpec, settings: Settings) -> Encoder:
    if isinstance(spec, WordFeatures):
        from sayso.models.encoders.words import WordCounter

        return WordCounter(settings.max_prompt_tokens)
    if isinstance(spec, EmbedderFeatures):
        return _shared_embedder(spec, settings)
    if isinstance(spec, TunedFeatures):
        embedder = _open_embedder(spec.model, settings)
        with loading(spec.model.name):
            from sayso.models.local.pytorch.tuning import TunedEmbedder

            tuned = TunedEmbedder(embedder, spec.split, spec.changes)
        if spec.precision == "int8":
            embedder.round_to_int8(is_tuned=True)
        return tuned
    folder = model_folder(spec.model.name, spec.model.revision)
    with loading(spec.model.name):
        from sayso.models.local.pytorch.hidden import HiddenStates

    own = settings.model_copy(update={"model": spec.model.name, "precision": spec.precision})
    return HiddenStates(folder, own, spec.depths, spec.instruction, spec.before_state, spec.prefill)


def open_tuner(spec: TunedFeatures, settings: Settings) -> Tuner:
    embedder = _open_embedder(spec.model, settings)
    with loading(spec.model.name):
        from sayso.models.local.pytorch.tuning import Tuner

        return Tuner(embedder, spec.split)


def _shared_embedder(spec: EmbedderFeatures, settings: Settings) -> Embedder:
    """One that is open already serves again, as when a review fits beside its own."""
    key = spec, settings.device, settings.max_prompt_tokens
    if not (embedder := _open_embedders.get(key)):
        embedder = _open_embedder(spec.model, settings, spec.as_published)
        if spec.precision == "int8":
            embedder.round_to_int8()
        _open_embedders[key] = embedder
    return embedder


def _open_embedder(model: PinnedModel, settings: Settings, as_published: bool = True) -> Embedder:
    # torch takes seconds to import, and a head on words alone never needs it.
    with loading(model.name):
        from sayso.models.local.pytorch.devices import pick_device
        from sayso.models.local.pytorch.embedder import Embedder

    return Embedder(model.name, pick_device(settings.device), settings.max_prompt_tokens, model.revision, as_published)


@dataclass
class _Pending:
    prepared: dict[FeatureSpec, Sized]
    future: Future[dict[FeatureSpec, Vector]] = field(default_factory=Future)

    @property
    def share_of_batch(self) -> float:
        return max((len(tokens) + 1) / _BATCH_TOKENS[spec.kind] for spec, tokens in self.prepared.items())


class EncoderThread(WorkerThread[_Pending]):
    def __init__(self, specs: Iterable[FeatureSpec], settings: Settings) -> None:
        self._encoders = {spec: open_encoder(spec, settings) for spec in specs}
        super().__init__("sayso-features")

    def encode(self, text: str, specs: Iterable[FeatureSpec]) -> Task[tuple[dict[FeatureSpec, Vector], int]]:
        """The text's vectors, and the length in tokens of the longest pass."""
        encoders = self._encoders
        self.refuse_if_closed()
        job = _Pending({spec: encoders[spec].prepare(text) for spec in specs})
        self._hand_over(job)
        return (yield job.future), max(map(len, job.prepared.values()))

    def _serve(self) -> None:
        while batch := self._next_batch():
            self._run(batch)
        self._encoders = {}  # Frees the models, even while the closed client is still referenced.

    def _next_batch(self) -> list[_Pending]:
        batch: list[_Pending] = []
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

    def _run(self, batch: list[_Pending]) -> None:
        vectors: list[dict[FeatureSpec, Vector]] = [{} for _ in batch]
        try:
            self.refuse_if_closed()
            for spec, encoder in self._encoders.items():
                if wanted := [index for index, job in enumerate(batch) if spec in job.prepared]:
                    with working_for([job.future for job in batch]):
                        computed = encoder.compute([batch[index].prepared[spec] for index in wanted])
                    for index, vector in zip(wanted, computed, strict=True):
                        vectors[index][spec] = vector
        except Exception as error:
            if len(batch) > 1:
                for job in batch:  # Running each alone finds the one at fault.
                    self._run([job])
            else:
                fail(batch[0].future, error if self._closed else BackendError(f"the model failed: {first_line(error)}"))
        else:
            for job, found in zip(batch, vectors, strict=True):
                finish(job.future, found)
