"""Answers reads with a model in this process: prompts become tokens, and tokens become branches for the engine."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Self

from sayso.answers import Reading, Usage
from sayso.errors import InvalidRequestError, located
from sayso.local.encoding import EncodedPrompt
from sayso.local.engine import Engine
from sayso.local.files import config_digest, loading, model_folder
from sayso.local.generation import Draft, generate
from sayso.local.labels import LabelTree, label_tree
from sayso.local.trie import Tokens, trie_size
from sayso.local.work import Branch, BranchLogits, JobResult
from sayso.reads import LabelRead, Notes, Prompt, Read, Result, Scores, SimilarityRead, Text, TextRead
from sayso.scoring import log_sum_exp
from sayso.settings import Settings
from sayso.tasks import Task, stop_if_cancelled

if TYPE_CHECKING:
    from sayso.local.embedder import Embedder
    from sayso.local.vision import PreparedImage

_STEP_TOKENS = {"cpu": 256, "mps": 1024, "cuda": 4096}
_TOKENS_OF_A_SHORT_STATE = 16


class LocalBackend:
    def __init__(self, settings: Settings) -> None:
        self.name = settings.model
        folder = model_folder(self.name, settings.revision)
        with loading(self.name):
            # torch takes seconds to import, and a mistyped name need not wait for it.
            from sayso.local.loading import load_model

            loaded = load_model(folder, settings)
        self.config_digest = config_digest(folder)
        self.encoder = loaded.encoder
        self.vision = loaded.vision
        self._device = loaded.device
        self._settings = settings
        self._embedder: Embedder | None = None
        self._loading_embedder = threading.Lock()
        self.label_tree: Callable[[str, tuple[tuple[str, ...], ...], bool], LabelTree]
        self.label_tree = lru_cache(maxsize=1024)(partial(label_tree, self.encoder))
        self._usual_ending = lru_cache(maxsize=16)(self.encoder.usual_ending)
        step_tokens = settings.step_tokens or _STEP_TOKENS[loaded.device.type]
        self.useful_concurrency = max(8, step_tokens // _TOKENS_OF_A_SHORT_STATE)
        self.engine = Engine(loaded.runner, settings.cache_bytes, step_tokens)

    @property
    def model(self) -> Self:
        return self

    def session(self, diagnostics: bool) -> "LocalSession":
        return LocalSession(self, diagnostics)

    def tells_apart(self, prefill: str, labels: Sequence[str]) -> bool:
        ending = self._usual_ending(prefill)
        try:
            self.label_tree(ending, tuple((label,) for label in labels), False)
        except InvalidRequestError:
            return False
        return True

    def similarities(self, read: SimilarityRead) -> Scores:
        self.encoder.refuse_long_text(read.text)
        with self._loading_embedder:
            if self._embedder is None:
                from sayso.local.embedder import Embedder

                self._embedder = Embedder(self._settings.embedder, self._device, self._settings.max_prompt_tokens)
        cosines = self._embedder.similarities(read.text, tuple(read.candidates.values()))
        return dict(zip(read.candidates, cosines, strict=True))

    def close(self) -> None:
        self.engine.close()
        self.vision = self._embedder = None


@dataclass(frozen=True)
class _EncodedRead:
    read: LabelRead
    text: str
    tree: LabelTree
    branches: dict[Tokens, Branch]


class LocalSession:
    def __init__(self, backend: LocalBackend, diagnostics: bool) -> None:
        self._backend = backend
        self._readings: dict[str, list[Reading]] | None = {} if diagnostics else None
        self._prompts: list[Tokens] = []
        self._images: dict[str, PreparedImage] = {}
        self._computed_tokens = 0
        self._written_tokens = 0
        self._notes = Notes()
        self._opened_at = time.monotonic()

    def abilities(self) -> Task[None]:
        yield from ()

    def read(self, reads: Sequence[Read]) -> Task[list[Result]]:
        # These first, while this is still the caller's thread: loading the embedder must not hold up the engine.
        similarities = iter([self._backend.similarities(read) for read in reads if isinstance(read, SimilarityRead)])
        label_reads = [read for read in reads if isinstance(read, LabelRead)]
        logits = iter((yield from self._read_labels(label_reads)) if label_reads else ())
        texts = iter((yield from self._write([read for read in reads if isinstance(read, TextRead)])))
        results: dict[type, Iterator[Result]] = {SimilarityRead: similarities, LabelRead: logits, TextRead: texts}
        return [next(results[type(read)]) for read in reads]

    def _write(self, reads: Sequence[TextRead]) -> Task[list[Text]]:
        encoder, prompts = self._backend.encoder, []
        for read in reads:
            with located("questions", read.question_id):
                prompts.append(self._encode_prompt(read.prompt))
        drafts = [
            Draft(prompt, min(read.max_tokens, encoder.room_after(prompt.tokens)))
            for read, prompt in zip(reads, prompts, strict=True)
        ]
        submit = partial(self._backend.engine.submit, asked_at=self._opened_at)
        self._computed_tokens += yield from generate(drafts, submit, encoder.end_tokens)
        texts = [Text(encoder.decode(draft.written)) for draft in drafts]
        for read, draft, text in zip(reads, drafts, texts, strict=True):
            self._prompts.append(draft.prompt.tokens)
            self._written_tokens += len(draft.written)
            self._notes.reasoning[read.question_id] = text.whole
            if self._readings is not None:
                reading = Reading(
                    prompt=draft.prompt.text, token_ids=self._model_tokens(draft.prompt.tokens), reply=text.said
                )
                self._readings.setdefault(read.question_id, []).append(reading)
        return texts

    def _read_labels(self, reads: Sequence[LabelRead]) -> Task[list[Scores]]:
        encoded = [self._encode(read) for read in reads]
        branches = [branch for each in encoded for branch in each.branches.values()]
        result: JobResult = yield self._backend.engine.submit(branches, self._opened_at)
        self._prompts += [branch.tokens for branch in branches]
        self._computed_tokens += result.computed_tokens
        results = iter(result.branches)
        return [self._decode(each, {prefix: next(results) for prefix in each.branches}) for each in encoded]

    def usage(self) -> Usage:
        input_tokens = trie_size(self._prompts)
        return Usage(
            input_tokens=input_tokens,
            output_tokens=self._written_tokens,
            cached_tokens=max(0, input_tokens - self._computed_tokens),
            reasoning_tokens=self._written_tokens,
        )

    def notes(self) -> Notes:
        return self._notes

    def readings(self) -> dict[str, list[Reading]] | None:
        return self._readings

    def _encode(self, read: LabelRead) -> _EncodedRead:
        stop_if_cancelled()
        with located("questions", read.question_id):
            prompt = self._encode_prompt(read.prompt)
            tree = self._backend.label_tree(prompt.ending, tuple(read.labels.values()), read.prompt.exact)
            stem = prompt.tokens[: len(prompt.tokens) - tree.merged]
            self._backend.encoder.check_length(len(stem) + max(map(len, tree.forks)))
        wants_mass = self._readings is not None
        branches = {
            prefix: Branch(
                stem + prefix, fork.next_tokens, fork.ends_a_label or (wants_mass and not prefix), prompt.seams
            )
            for prefix, fork in tree.forks.items()
        }
        return _EncodedRead(read, prompt.text, tree, branches)

    def _encode_prompt(self, prompt: Prompt) -> EncodedPrompt:
        encoder, vision = self._backend.encoder, self._backend.vision
        if not prompt.images:
            return encoder.encode(prompt)
        if vision is None:
            raise InvalidRequestError(
                f"the request has an image, but sayso can give {self._backend.name!r} only text. Remove the image, "
                "or use a model such as HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        tokens = 0
        for image in prompt.images:
            self._images[image.digest] = vision.prepare(image)
            tokens += len(self._images[image.digest].tokens)
            encoder.check_length(tokens, at_least=True)  # Before the pixels of any more images take up memory.
        return encoder.encode(prompt, vision.image_token_id, {key: image.tokens for key, image in self._images.items()})

    def _decode(self, encoded: _EncodedRead, results: dict[Tokens, BranchLogits]) -> Scores:
        keys, first = encoded.read.labels, results[()]
        logits = dict(zip(keys, encoded.tree.logits(results), strict=True))
        if self._readings is not None:
            assert first.vocabulary_total is not None
            reading = Reading(
                prompt=encoded.text,
                token_ids=self._model_tokens(encoded.branches[()].tokens),
                label_token_ids={
                    key: list(map(list, paths)) for key, paths in zip(keys, encoded.tree.paths, strict=True)
                },
                logits=logits,
                label_mass=min(1.0, math.exp(log_sum_exp(first.logits) - first.vocabulary_total)),
            )
            self._readings.setdefault(encoded.read.question_id, []).append(reading)
        return logits

    def _model_tokens(self, tokens: Tokens) -> list[int]:
        return self._backend.vision.model_tokens(tokens) if self._backend.vision else list(tokens)
