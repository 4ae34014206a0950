"""The sources of features that a fit tries, and what they cost. Each computes its rows through the bulk runner."""

import gc
import json
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from sayso.bulk.answers import Answerer, answer_all
from sayso.bulk.runner import HARMLESS_TEXT, BulkRunner, Finished, Result, Worker
from sayso.client import LazyClient, SystemOneClient
from sayso.config import DEFAULT_EMBEDDER, DEFAULT_MODEL, FeatureKind, Settings
from sayso.core.content import as_text
from sayso.errors import SaysoError
from sayso.lm.prompts.formats import INSTRUCTION
from sayso.models.checkpoints import model_folder
from sayso.models.encoders.batching import TEXTS_IN_FLIGHT, EncoderThread, open_tuner
from sayso.models.encoders.specs import (
    EmbedderFeatures,
    FeatureSpec,
    HiddenFeatures,
    PinnedModel,
    TunedFeatures,
    Vector,
    WordFeatures,
    duplicate_key,
    embedder_precision,
    vector_from_bytes,
)
from sayso.models.fitted.heads import READOUT, Array, Features, Head, Input, LinearPredictor
from sayso.models.local.model import resolved_precision
from sayso.training.dataset import Dataset, DistinctRow
from sayso.training.languages import is_english
from sayso.training.selection import Price
from sayso.training.stacking import OutOfFold
from sayso.training.tuning import Examples, Tuning, pair_in
from sayso.util.files import digest
from sayso.util.tasks import Task
from sayso.util.threads import LazyResource

SMALL_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMALL_MODEL = "ibm-granite/granite-4.0-350m"

# As shares of a model's layers. The last ones serve the next token, and say less about the text.
_DEPTHS = (1 / 4, 1 / 2, 2 / 3)
_MOST_QUESTIONS_IN_A_PROMPT = 10
# They are fixed and not measured, so that a busy machine makes the same choice. Each is above the one before.
_EMBEDDER_PRICE = Price(0.005)
_TUNED_PRICE = Price(0.01)
_LARGE_EMBEDDER_PRICE = Price(0.02)
_SMALL_MODEL_PRICE = Price(0.05, errors=1)
_LANGUAGE_MODEL_PRICE = Price(0.08, errors=1)


class BadRowsError(Exception):
    """Rows that a source cannot read, by their places. A fit goes on without them."""

    def __init__(self, errors: Mapping[str, SaysoError]) -> None:
        self.errors = errors
        for place, error in errors.items():
            error.source = place


class Source(ABC):
    """Something that a fit can learn from. Its model is loaded only for rows that the store lacks.

    If it `needs_many_rows`, it adds nothing to the language model's answers from a few. It is tried only if one of the
    sources that it comes `only_after` has earned its place.
    """

    def __init__(self, title: str, price: Price, rows: Sequence[DistinctRow], runner: BulkRunner) -> None:
        self.title = title
        self.price = price
        self.needs_many_rows = False
        self.only_after: set[str] = set()
        self._rows = rows
        self._runner = runner
        self._total_seconds = 0.0
        self._timed_rows = 0

    @property
    def seconds_a_row(self) -> float:
        return self._total_seconds / max(1, self._timed_rows)

    @abstractmethod
    def vectors_of(self, question_id: str, indices: Sequence[int]) -> list[Vector]: ...

    @abstractmethod
    def close(self) -> None:
        """Frees any model of its own until that is next needed."""

    def _count_time(self, seconds: float) -> None:
        self._total_seconds += seconds
        self._timed_rows += 1


class _Text(NamedTuple):
    key: str
    text: str


class _EncoderWorker(Worker):
    concurrency = TEXTS_IN_FLIGHT

    def __init__(self, spec: FeatureSpec, settings: Settings) -> None:
        self._spec = spec
        self._thread = LazyResource(lambda: EncoderThread([spec], settings))

    def load(self) -> None:
        self._thread.get()

    def compute(self, item: _Text) -> Task[dict[str, bytes]]:
        vectors, _ = yield from self._thread.get().encode(item.text, [self._spec])
        return {item.key: vectors[self._spec].tobytes()}

    def harmless(self, item: _Text) -> _Text:
        return item._replace(text=HARMLESS_TEXT)

    def close(self) -> None:
        if thread := self._thread.release():
            thread.close()
            if isinstance(self._spec, HiddenFeatures):
                gc.collect()  # Its hooks make cycles, and the next model needs the memory now.


class EncoderSource(Source):
    """One encoder's `vectors` for the first rows."""

    def __init__(
        self,
        title: str,
        price: Price,
        find_spec: Callable[[], FeatureSpec],
        rows: Sequence[DistinctRow],
        settings: Settings,
        runner: BulkRunner,
        is_cheap: bool = False,
    ) -> None:
        super().__init__(title, price, rows, runner)
        self.is_cheap = is_cheap
        self.vectors: list[Vector] = []
        self._find_spec = find_spec
        self._settings = settings
        self._worker: _EncoderWorker | None = None

    @cached_property
    def spec(self) -> FeatureSpec:
        return self._find_spec()

    def gives(self, wanted: Input) -> bool:
        return bool(self.vectors) and self.spec == wanted

    def vectors_of(self, question_id: str, indices: Sequence[int]) -> list[Vector]:
        return [self.vectors[index] for index in indices]

    def grow(self, rows: int, deadline: float = math.inf) -> None:
        """Up to `rows` rows, or until the deadline."""
        if time.monotonic() >= deadline:
            return
        wanted = self._rows[len(self.vectors) : rows]
        found = self._encode(self.title, [row.text for row in wanted], deadline, len(self.vectors))
        if errors := {row.place: each for row, each in zip(wanted, found, strict=True) if isinstance(each, SaysoError)}:
            raise BadRowsError(errors)
        for result in found:
            if not isinstance(result, Result):
                break
            self.vectors.append(vector_from_bytes(self.spec, result.data))
            self._count_time(result.seconds)

    def of_texts(self, texts: Sequence[str], deadline: float = math.inf) -> list[Vector]:
        """For texts that are not rows, and say nothing of what a row costs. Past the deadline, some are left out."""
        if not texts or time.monotonic() >= deadline:
            return []
        vectors = []
        for found in self._encode(f"{self.title}: the options", texts, deadline, 0):
            if isinstance(found, SaysoError):
                raise found
            if found:
                vectors.append(vector_from_bytes(self.spec, found.data))
        return vectors

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def _encode(self, stage: str, texts: Sequence[str], deadline: float, done: int) -> list[Result | SaysoError | None]:
        spec_key = digest(self.spec)
        items = [_Text(digest(spec_key, text), text) for text in texts]
        # Words are quicker to count again than to read back, and a tuned encoder's vectors serve no other fit.
        keep = not isinstance(self.spec, WordFeatures | TunedFeatures)
        found: dict[str, Result | SaysoError] = {}
        for item in items if keep else ():
            if stored := self._runner.store.get(item.key):
                found[item.key] = Result.from_bytes(stored)
        lacking = {item.key: item for item in items if item.key not in found}

        def take(finished: Finished) -> None:
            found[finished.key] = finished.error or Result(finished.results[finished.key], finished.seconds)

        self._worker = self._worker or _EncoderWorker(self.spec, self._settings)
        self._runner.run(
            stage,
            self._worker,
            lacking.values(),
            count=len(lacking),
            done_before=done + len(items) - len(lacking),
            deadline=deadline,
            keep=keep,
            on_finished=take,
        )
        return [found.get(item.key) for item in items]


class TunedSource(EncoderSource):
    """An embedder that is fine-tuned on the rows, and on any that are `model_labelled`."""

    def __init__(
        self, name: str, dataset: Dataset, model_labelled: Sequence[DistinctRow], settings: Settings, runner: BulkRunner
    ) -> None:
        title = f"tuned {PurePath(name).name}"
        super().__init__(title, _TUNED_PRICE, lambda: self._base, dataset.rows, settings, runner)
        self._name = name
        self._dataset = dataset
        # A copy of a labelled row would train the fold that tests it, or give away a held row.
        known = set(map(int, dataset.row_keys))
        self.model_labelled = [row for row in model_labelled if duplicate_key(row.text) not in known]
        self.needs_many_rows = not self.model_labelled

    def tune(self, rows: int, deadline: float) -> dict[str, OutOfFold]:
        """Each question's head. If this raises `OutOfTimeError`, the encoder of an earlier call stays as it was."""
        examples = Examples.of(self._dataset, rows, self.model_labelled, not self._base.pair)
        tuning = Tuning(self._base, self._dataset, examples, self._runner.store)
        if tuning.folds_left:
            report = partial(self._runner.on_progress, f"{self.title}: fine-tuning")
            tuning.run(open_tuner(self._base, self._settings), deadline, report)
        self.spec, heads = tuning.result(rows)
        self.vectors = []
        self.grow(rows)
        return heads

    @cached_property
    def _base(self) -> TunedFeatures:
        pair = pair_in([row.state for row in self._rows])
        return TunedFeatures(
            model=PinnedModel.find(self._name), pair=pair, precision=embedder_precision(self._settings)
        )


class ReadoutSource(Source):
    """The base model's own `probabilities`: for each question, by the index of the row."""

    def __init__(self, dataset: Dataset, client: SystemOneClient, runner: BulkRunner) -> None:
        super().__init__(READOUT, _LANGUAGE_MODEL_PRICE, dataset.rows, runner)
        self.probabilities: dict[str, dict[int, Array]] = {key: {} for key in dataset.questions}
        self._client = client
        # Each alone, as a fitted folder will ask it.
        self._question_sets = {key: client.question_set({key: each}) for key, each in dataset.questions.items()}

    @property
    def was_used(self) -> bool:
        return any(self.probabilities.values())

    def vectors_of(self, question_id: str, indices: Sequence[int]) -> list[Vector]:
        return [self.probabilities[question_id][index] for index in indices]

    def grow(self, wanted: Mapping[str, Sequence[int]], deadline: float) -> None:
        """Row by row, so that the questions share the state, and all have got as far when the time is up."""
        if not wanted or time.monotonic() >= deadline:
            return
        pairs = sorted((index, key) for key in wanted for index in wanted[key] if index not in self.probabilities[key])
        asked = [(self._answerers[key], self._rows[index].state) for index, key in pairs]
        results, _ = answer_all(self.title, asked, deadline)
        bad_rows = {}
        for (index, key), result in zip(pairs, results, strict=True):
            if isinstance(result, SaysoError):
                bad_rows[self._rows[index].place] = result
            elif result:
                self.probabilities[key][index] = np.array(result[0].probabilities)
                self._count_time(result[0].seconds)
        if bad_rows:
            raise BadRowsError(bad_rows)

    def close(self) -> None:
        if isinstance(self._client, LazyClient):  # It is the fit's own, and hidden states may need the memory.
            self._client.model.unload()

    @cached_property
    def _answerers(self) -> dict[str, Answerer]:
        """Finding the model may download it, which a fit that never gets this far is spared."""
        return {key: Answerer(self._runner, each, self._client.settings) for key, each in self._question_sets.items()}


class Sources:
    """No model is fetched or loaded until its source is first asked for a row."""

    def __init__(
        self,
        dataset: Dataset,
        client: SystemOneClient,
        hidden_model: str,
        model_labelled: Sequence[DistinctRow],
        runner: BulkRunner,
    ) -> None:
        self._settings = settings = client.settings
        self._questions = dataset.questions
        source = partial(EncoderSource, rows=dataset.rows, settings=settings, runner=runner)
        embedders = embedders_for([row.text for row in dataset.rows], settings)
        if hidden_model:
            models = [hidden_model]
        elif client.model.address:
            models = []  # A server shows no hidden states.
        else:
            models = [SMALL_MODEL, DEFAULT_MODEL] if settings.model == DEFAULT_MODEL else [settings.model]
        self._words = source("words", Price(), WordFeatures, is_cheap=True)
        find_embedder = partial(EmbedderFeatures.find, settings=settings)
        self._embedders = [
            source(PurePath(name).name, price, partial(find_embedder, name), is_cheap=name == embedders[0])
            for name, price in zip(embedders, (_EMBEDDER_PRICE, _LARGE_EMBEDDER_PRICE), strict=False)
        ]
        self._tuned = TunedSource(embedders[0], dataset, model_labelled, settings, runner)
        self._hidden = [
            source(PurePath(name).name, price, partial(self._hidden_spec, name))
            for name, price in zip(models, (_SMALL_MODEL_PRICE, _LANGUAGE_MODEL_PRICE), strict=False)
        ]
        for hidden in self._hidden:
            hidden.needs_many_rows = True
        for large in self._hidden[1:]:
            large.only_after = {self._hidden[0].title, READOUT}
        self._encoders = [self._words, *self._embedders, self._tuned, *self._hidden]
        self.readout = ReadoutSource(dataset, client, runner)
        self.largest_model = self._hidden[-1] if self._hidden else None
        self.guard = self._embedders[0]
        """The embedder that tells familiar text from strange."""

    def of(self, wanted: Input) -> Source:
        return self.readout if wanted == READOUT else self._encoder_of(wanted)

    def features(self, head: Head, question_id: str, row: int) -> Features:
        """What the head reads of one row. A row that its cascade settles may never have reached the other sources."""

        def of_row(inputs: Sequence[Input]) -> Features:
            return {each: self.of(each).vectors_of(question_id, [row])[0] for each in inputs}

        first = of_row(head.first_inputs)
        return first if head.is_settled(first) else of_row(head.inputs)

    def to_try(self, kinds: Collection[FeatureKind]) -> list[Source]:
        in_order: list[tuple[FeatureKind, Sequence[Source]]] = [
            ("words", [self._words]),
            ("embedder", self._embedders),
            ("tuned", [self._tuned]),
            ("readout", [self.readout]),
            ("hidden", self._hidden),
        ]
        return [source for kind, sources in in_order if kind in kinds for source in sources]

    def seconds_a_row(self, heads: Sequence[Head]) -> float:
        """For all the heads together. Each question has a readout of its own, but they share the other passes."""
        seconds = sum(_chance_of_needing(head, READOUT) for head in heads) * self.readout.seconds_a_row
        for spec, share in self.shares_used(heads).items():
            spared = math.prod(1 - _chance_of_needing(head, spec) for head in heads)
            seconds += (1 - spared) * share * self.of(spec).seconds_a_row
        return seconds

    def shares_used(self, heads: Sequence[Head]) -> dict[Input, float]:
        """How much of each encoder's pass the heads need. Hidden states need only the layers up to the deepest."""
        ensembles = [head.predictor for head in heads] + [head.cascade.predictor for head in heads if head.cascade]
        shares: dict[Input, float] = {}
        for member in (member for each in ensembles for member in each.members if isinstance(member, LinearPredictor)):
            spec, share = member.input, 1.0
            if isinstance(spec, HiddenFeatures):
                blocks = spec.blocks(len(self._encoder_of(spec).vectors[0]))
                depth = next(depth for depth, own in blocks.items() if member.columns[-1] < own[-1].stop)
                share = depth / spec.depths[-1]
            shares[spec] = max(share, shares.get(spec, 0))
        for head in heads:
            shares |= {guard.input: 1.0 for guard in (head.rare_classes, head.out_of_distribution) if guard}
        return shares

    def close(self) -> None:
        for source in self._encoders:
            source.close()

    def _encoder_of(self, wanted: Input) -> EncoderSource:
        return next(source for source in self._encoders if source.gives(wanted))

    def _hidden_spec(self, name: str) -> HiddenFeatures:
        revision = self._settings.revision if name == self._settings.model else None
        folder = model_folder(name, revision)
        config = json.loads((folder / "config.json").read_bytes())
        layers = config.get("text_config", config).get("num_hidden_layers") or 1
        # Ahead of the state, the questions are computed once, and every token of the state can see them.
        asked = [as_text(each.instructions) for each in self._questions.values() if each.instructions]
        lines = [f"Question: {text}\n" for text in asked] if len(asked) <= _MOST_QUESTIONS_IN_A_PROMPT else []
        return HiddenFeatures(
            model=PinnedModel.find(name, revision),
            precision=resolved_precision(self._settings, folder),
            depths=tuple(sorted({max(1, round(share * layers)) for share in _DEPTHS})),
            instruction=INSTRUCTION,
            before_state="".join(lines) + "\nText: ",
            prefill="Answer:",
        )


def embedders_for(texts: Sequence[str], settings: Settings) -> list[str]:
    """The one that the caller named, or else the default ones that know the texts' language, the cheapest first."""
    if settings.named_embedder:
        return [settings.named_embedder]
    return [SMALL_EMBEDDER, DEFAULT_EMBEDDER] if is_english(texts) else [MULTILINGUAL_EMBEDDER]


def _chance_of_needing(head: Head, wanted: Input) -> float:
    if wanted in head.first_inputs:
        return 1.0
    return 1 - head.cascade.share if head.cascade and wanted in head.inputs else 0.0
