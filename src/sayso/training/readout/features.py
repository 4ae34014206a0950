"""The hidden states that the heads are trained on. They are kept in the store, so that training resumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sayso.bulk.runner import HARMLESS_TEXT, BulkRunner, Result, Worker
from sayso.config import Settings
from sayso.core.model import Trace
from sayso.core.questions import Noul
from sayso.core.states import parse_state
from sayso.lm.heads import Array, unit_length
from sayso.lm.prompts.learned import LearnedWording, View
from sayso.models.checkpoints import tokenizer_digest, weights_digest
from sayso.models.local.model import with_resolved_precision
from sayso.models.local.reader import LocalReader, Runtime
from sayso.util.files import digest
from sayso.util.tasks import Task
from sayso.util.threads import LazyResource

_VIEWS_IN_FLIGHT = 24
# A unit vector loses nothing that matters in half the bytes.
_STORED_TYPE = np.float16


@dataclass(frozen=True)
class _Item:
    key: str
    view: View


def _layer_key(item_key: str, layer: int) -> str:
    return f"{item_key} layer {layer}"


class _HiddenStateWorker(Worker):
    concurrency = _VIEWS_IN_FLIGHT

    def __init__(self, folder: Path, settings: Settings, layers: Sequence[int]) -> None:
        self._layers = layers
        self._runtime = LazyResource(partial(Runtime, folder, settings, layers))

    def load(self) -> None:
        self._runtime.get()

    def compute(self, item: _Item) -> Task[dict[str, bytes]]:
        reader = LocalReader(self._runtime.get(), Trace())
        hidden_states = unit_length((yield from reader.hidden_states(item.view.prompt, item.view.endings)))
        return {
            _layer_key(item.key, layer): hidden_states[:, :, index].astype(_STORED_TYPE).tobytes()
            for index, layer in enumerate(self._layers)
        }

    def harmless(self, item: _Item) -> _Item:
        return _Item(item.key, LearnedWording(Noul()).views(parse_state(HARMLESS_TEXT))[0])

    def close(self) -> None:
        if runtime := self._runtime.release():
            runtime.close()


class HiddenStates:
    """Each layer is kept apart, so a second run with some of the same layers computes nothing."""

    def __init__(self, folder: Path, settings: Settings, layers: Sequence[int], runner: BulkRunner) -> None:
        settings = with_resolved_precision(settings, folder)
        self._worker = _HiddenStateWorker(folder, settings, layers)
        self._layers = layers
        self._runner = runner
        self._model = digest(weights_digest(folder), tokenizer_digest(folder), settings.precision)

    def compute(self, views: Sequence[View]) -> None:
        items = {key: _Item(key, view) for view in views for key in [self._key(view)]}
        missing = [item for item in items.values() if self.get(item.view) is None]
        try:
            done_before = len(items) - len(missing)
            self._runner.run("Reading cases", self._worker, missing, count=len(missing), done_before=done_before)
        finally:
            self._worker.close()

    def get(self, view: View) -> Array | None:
        """Unit vectors, in the shape (answers, endings, layers, hidden size). None if the model could not read it."""
        keys = [_layer_key(self._key(view), layer) for layer in self._layers]
        stored = self._runner.store.get_many(keys)
        if len(stored) < len(keys):
            return None
        shape = len(view.endings), len(next(iter(view.endings.values()))), -1
        by_layer = [np.frombuffer(Result.from_bytes(stored[key]).data, _STORED_TYPE).reshape(shape) for key in keys]
        return np.stack(by_layer, axis=2).astype(np.float32)

    def _key(self, view: View) -> str:
        return digest("hidden states", self._model, view)
