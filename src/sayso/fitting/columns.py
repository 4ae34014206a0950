"""Which sources a fit tries, from the cheapest to the costliest."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath

from sayso.content import as_text
from sayso.fitting.choices import Feature, OnProgress
from sayso.fitting.dataset import Row
from sayso.fitting.features import FeatureColumn, ReadoutColumn
from sayso.fitting.search import Column
from sayso.fitting.sources import EmbedderSource, HiddenSource, PinnedModel, Source, WordSource
from sayso.local.files import model_folder
from sayso.prompts.formats import INSTRUCTION
from sayso.questions import Question
from sayso.reads import Abilities
from sayso.settings import DEFAULT_EMBEDDER, DEFAULT_MODEL, Precision, Settings
from sayso.store import Store

SMALL_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SMALL_MODEL = "ibm-granite/granite-4.0-350m"

# As shares of a model's layers. The last ones serve the next token, and say less about the text.
_DEPTHS = (1 / 4, 1 / 2, 2 / 3)
_MOST_QUESTIONS_IN_A_PROMPT = 10


class Columns:
    """No model is fetched or loaded until its column is first asked for a row."""

    def __init__(
        self,
        questions: Mapping[str, Question],
        rows: Sequence[Row],
        settings: Settings,
        hidden_model: str,
        store: Store,
        report: OnProgress,
        served: Abilities | None = None,
    ) -> None:
        self._settings = settings
        self._questions = questions
        column = partial(FeatureColumn, rows=rows, settings=settings, store=store, report=report)
        embedders = [SMALL_EMBEDDER, DEFAULT_EMBEDDER] if settings.embedder == DEFAULT_EMBEDDER else [settings.embedder]
        models = [SMALL_MODEL, DEFAULT_MODEL] if settings.model == DEFAULT_MODEL else [settings.model]
        models = [] if served else models  # A server shows no hidden states.
        self._words = column("words", WordSource, is_cheap=True)
        self._embedders = [
            column(_short(name), partial(_embedder_source, name), is_cheap=name == embedders[0]) for name in embedders
        ]
        self._hidden = [
            column(_short(name), partial(self._hidden_source, name))
            for name in ([hidden_model] if hidden_model else models)
        ]
        self.readout = ReadoutColumn("readout", questions, rows, settings, store, report, served)
        self.guard = self._embedders[0]
        """The embedder that tells familiar text from strange."""

    def of(self, source: Source) -> FeatureColumn:
        return next(each for each in [self._words, *self._embedders, *self._hidden] if each.gives(source))

    def to_try(self, features: Collection[Feature]) -> list[Column]:
        kinds: list[tuple[Feature, Sequence[Column]]] = [
            ("words", [self._words]),
            ("embedder", self._embedders),
            ("hidden", self._hidden[:1]),
            # A sample of the readout costs less than enough hidden states of the same model to train on.
            ("readout", [self.readout]),
            ("hidden", self._hidden[1:]),
        ]
        return [column for kind, columns in kinds if kind in features for column in columns]

    def _hidden_source(self, name: str) -> HiddenSource:
        revision = self._settings.revision if name == self._settings.model else None
        folder = model_folder(name, revision)
        config = json.loads((folder / "config.json").read_bytes())
        layers = config.get("text_config", config).get("num_hidden_layers") or 1
        # Ahead of the state, the questions are computed once, and every token of the state can see them.
        asked = [as_text(each.instructions) for each in self._questions.values() if each.instructions]
        lines = [f"Question: {text}\n" for text in asked] if len(asked) <= _MOST_QUESTIONS_IN_A_PROMPT else []
        return HiddenSource(
            model=PinnedModel.find(name, revision),
            precision=precision_used(self._settings, folder),
            depths=tuple(sorted({max(1, round(share * layers)) for share in _DEPTHS})),
            instruction=INSTRUCTION,
            before_state="".join(lines) + "\nText: ",
            prefill="Answer:",
        )


def precision_used(settings: Settings, folder: Path) -> Precision:
    from sayso.local.precision import pick_device, pick_precision

    return pick_precision(settings.precision, pick_device(settings.device, settings.precision), folder)


def _embedder_source(name: str) -> EmbedderSource:
    return EmbedderSource(model=PinnedModel.find(name))


def _short(name: str) -> str:
    return PurePath(name).name
