"""Carries out reads in this process: prompts become tokens, and tokens become branches for the engine."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sayso.config import Settings
from sayso.core.answers import Reading, Usage
from sayso.core.model import Trace
from sayso.core.scoring import log_sum_exp
from sayso.errors import BackendError, InvalidRequestError, located
from sayso.lm.heads import Array
from sayso.lm.reads import (
    GeneratedText,
    HeadRead,
    LogitRead,
    Prompt,
    Read,
    Reader,
    ReadResult,
    Scores,
    SimilarityRead,
    TextRead,
)
from sayso.models.checkpoints import loading
from sayso.models.local.engine.engine import Engine
from sayso.models.local.engine.trie import Tokens, shared_length, trie_size
from sayso.models.local.engine.work import Branch, BranchLogits, JobResult
from sayso.models.local.tokens.chat import EncodedPrompt
from sayso.models.local.tokens.verbalizer_tree import VerbalizerTree, verbalizer_tree
from sayso.util.tasks import Task, stop_if_cancelled
from sayso.util.threads import LazyResource

if TYPE_CHECKING:
    from sayso.models.local.pytorch.embedder import Embedder
    from sayso.models.local.pytorch.vision import PreparedImage

_STEP_TOKENS = {"cpu": 256, "mps": 1024, "cuda": 4096}
_TOKENS_OF_A_SHORT_STATE = 16
# Labels with less probability than this, all together, are not what the model was about to write.
_LEAST_LABEL_MASS = 1e-6


@dataclass
class Draft:
    prompt: EncodedPrompt
    max_tokens: int
    written: Tokens = ()
    ended: bool = False

    def branch(self) -> Branch:
        return Branch(self.prompt.tokens + self.written, (), seams=self.prompt.seams, generates=True)


def generate(
    drafts: Sequence[Draft], submit: Callable[[Sequence[Branch]], Future[JobResult]], end_tokens: Collection[int]
) -> Task[int]:
    """Greedy generation, a token of each draft in every step. Returns how many tokens of the prompts were computed.

    Each token is a branch one longer than the last, so the trie is the cache.
    """
    computed_tokens = None
    while open_drafts := [draft for draft in drafts if not draft.ended and len(draft.written) < draft.max_tokens]:
        result: JobResult = yield submit([draft.branch() for draft in open_drafts])
        computed_tokens = result.computed_tokens if computed_tokens is None else computed_tokens
        for draft, logits in zip(open_drafts, result.branches, strict=True):
            assert logits.likeliest_token is not None
            draft.ended = logits.likeliest_token in end_tokens
            draft.written += () if draft.ended else (logits.likeliest_token,)
    return computed_tokens or 0


class Runtime:
    """The loaded model, and all that its requests share."""

    def __init__(self, folder: Path, settings: Settings, layers: Sequence[int] = ()) -> None:
        """With `layers`, in rising order, the model ends at the last. It gives their hidden states, and no logits."""
        self.name = settings.model
        with loading(self.name):
            # torch takes seconds to import, and a mistyped name need not wait for it.
            from sayso.models.local.pytorch.early_exit import EarlyExitRunner
            from sayso.models.local.pytorch.loading import load_model

            loaded = load_model(folder, settings, max(layers, default=None))
            runner = loaded.runner
            if layers:
                runner = EarlyExitRunner(runner, [loaded.layers[layer - 1] for layer in layers])
        self.encoder = loaded.encoder
        self.vision = loaded.vision
        self.embedder = LazyResource(partial(_load_embedder, settings, loaded.device))
        self.verbalizer_tree: Callable[[str, tuple[tuple[str, ...], ...], bool], VerbalizerTree]
        self.verbalizer_tree = lru_cache(maxsize=1024)(partial(verbalizer_tree, self.encoder))
        # The prefills after which it has been seen to answer. To look at every read would cost a product with the
        # whole vocabulary, and what keeps a model from answering is its template, not one state.
        self.answers_after: set[str] = set()
        self._usual_ending = lru_cache(maxsize=16)(self.encoder.usual_ending)
        step_tokens = settings.step_tokens or _STEP_TOKENS[loaded.device.type]
        self.concurrency = max(8, step_tokens // _TOKENS_OF_A_SHORT_STATE)
        self.engine = Engine(runner, settings.cache_bytes, step_tokens)

    def tells_apart(self, prefill: str, verbalizers: Sequence[str]) -> bool:
        """Whether the tokenizer sees these verbalizers as different from one another."""
        ending = self._usual_ending(prefill)
        try:
            self.verbalizer_tree(ending, tuple((text,) for text in verbalizers), False)
        except InvalidRequestError:
            return False
        return True

    def similarities(self, read: SimilarityRead) -> Scores:
        stop_if_cancelled()
        self.encoder.refuse_long_text(read.text)
        cosines = self.embedder.get().similarities(read.text, tuple(read.candidates.values()))
        return dict(zip(read.candidates, cosines, strict=True))

    def close(self) -> None:
        self.engine.close()
        self.embedder.release()


def _load_embedder(settings: Settings, device: Any) -> Embedder:
    from sayso.models.local.pytorch.embedder import Embedder

    embedder = Embedder(settings.embedder, device, settings.max_prompt_tokens)
    if settings.precision == "int8":
        embedder.round_to_int8()
    return embedder


@dataclass(frozen=True)
class _EncodedRead:
    read: LogitRead
    text: str
    tree: VerbalizerTree
    branches: dict[Tokens, Branch]


def _stacked(results: Sequence[BranchLogits], answers: int) -> Array:
    hidden_states: Array = np.stack([result.hidden_states for result in results])
    return hidden_states.reshape(answers, -1, *hidden_states.shape[1:])


class LocalReader(Reader):
    def __init__(self, runtime: Runtime, trace: Trace) -> None:
        self._runtime = runtime
        self._trace = trace
        self._prompts: list[Tokens] = []
        self._images: dict[str, PreparedImage] = {}
        self._computed_tokens = 0
        self._written_tokens = 0

    def read(self, reads: Sequence[Read]) -> Task[list[ReadResult]]:
        results: dict[type, Iterator[ReadResult]] = {}
        # These first, while this is still the caller's thread: loading the embedder must not hold up the engine.
        similarities = [self._runtime.similarities(read) for read in reads if isinstance(read, SimilarityRead)]
        results[SimilarityRead] = iter(similarities)
        if logit_reads := [read for read in reads if isinstance(read, LogitRead)]:
            results[LogitRead] = iter((yield from self._read_logits(logit_reads)))
        if head_reads := [read for read in reads if isinstance(read, HeadRead)]:
            results[HeadRead] = iter((yield from self._read_heads(head_reads)))
        if text_reads := [read for read in reads if isinstance(read, TextRead)]:
            results[TextRead] = iter((yield from self._write(text_reads)))
        return [next(results[type(read)]) for read in reads]

    def finish(self) -> None:
        input_tokens = trie_size(self._prompts)
        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=self._written_tokens,
            cached_tokens=max(0, input_tokens - self._computed_tokens),
            reasoning_tokens=self._written_tokens,
        )
        self._trace.spent.append(usage)

    def _write(self, reads: Sequence[TextRead]) -> Task[list[GeneratedText]]:
        encoder, prompts = self._runtime.encoder, []
        for read in reads:
            stop_if_cancelled()
            with located("questions", read.question_id):
                prompts.append(self._encode_prompt(read.prompt))
        drafts = [
            Draft(prompt, min(read.max_tokens, encoder.room_after(prompt.tokens)))
            for read, prompt in zip(reads, prompts, strict=True)
        ]
        submit = partial(self._runtime.engine.submit, asked_at=self._trace.started_at)
        self._computed_tokens += yield from generate(drafts, submit, encoder.end_tokens)
        texts = [GeneratedText(encoder.decode(draft.written)) for draft in drafts]
        for read, draft, text in zip(reads, drafts, texts, strict=True):
            self._prompts.append(draft.prompt.tokens)
            self._written_tokens += len(draft.written)
            self._trace.reasoning[read.question_id] = text.whole
            if self._trace.readings is not None:
                reading = Reading(
                    prompt=draft.prompt.text, token_ids=self._model_tokens(draft.prompt.tokens), reply=text.said
                )
                self._trace.readings.setdefault(read.question_id, []).append(reading)
        return texts

    def hidden_states(self, prompt: Prompt, endings: Mapping[str, tuple[str, ...]]) -> Task[Array]:
        """What a head is given, in the shape (answers, endings, layers, hidden size)."""
        results = yield from self._submit(self._ending_branches(prompt, endings)[1])
        return _stacked(results, len(endings))

    def _read_heads(self, reads: Sequence[HeadRead]) -> Task[list[Scores]]:
        encoded = []
        for read in reads:
            with located("questions", read.question_id):
                encoded.append(self._ending_branches(read.prompt, read.endings))
        results = iter((yield from self._submit([branch for _, branches in encoded for branch in branches])))
        scores: list[Scores] = []
        for read, (prompt, branches) in zip(reads, encoded, strict=True):
            hidden_states = _stacked([next(results) for _ in branches], len(read.endings))
            logits = dict(zip(read.endings, read.head(hidden_states), strict=True))
            scores.append(logits)
            if self._trace.readings is not None:
                reading = Reading(prompt=prompt.text, token_ids=self._model_tokens(prompt.tokens), logits=logits)
                self._trace.readings.setdefault(read.question_id, []).append(reading)
        return scores

    def _ending_branches(
        self, prompt: Prompt, endings: Mapping[str, tuple[str, ...]]
    ) -> tuple[EncodedPrompt, list[Branch]]:
        """An ending is tokenised after the prefill alone, so that a long prompt is tokenised only once."""
        stop_if_cancelled()
        encoder, encoded = self._runtime.encoder, self._encode_prompt(prompt)
        texts = [prompt.prefill + ending for own in endings.values() for ending in own]
        prefill, *continued = encoder.tokenize([prompt.prefill, *texts])
        branches = []
        for tokens in continued:
            shared = shared_length(prefill, tokens)
            stem = encoded.tokens[: len(encoded.tokens) - (len(prefill) - shared)]
            encoder.check_length(len(stem) + len(tokens) - shared)
            branches.append(Branch(stem + tokens[shared:], (), seams=encoded.seams))
        return encoded, branches

    def _submit(self, branches: Sequence[Branch]) -> Task[list[BranchLogits]]:
        result: JobResult = yield self._runtime.engine.submit(branches, self._trace.started_at)
        self._prompts += [branch.tokens for branch in branches]
        self._computed_tokens += result.computed_tokens
        return result.branches

    def _read_logits(self, reads: Sequence[LogitRead]) -> Task[list[Scores]]:
        encoded = [self._encode(read) for read in reads]
        branches = [branch for each in encoded for branch in each.branches.values()]
        results = iter((yield from self._submit(branches)))
        return [self._decode(each, {prefix: next(results) for prefix in each.branches}) for each in encoded]

    def _encode(self, read: LogitRead) -> _EncodedRead:
        stop_if_cancelled()
        with located("questions", read.question_id):
            prompt = self._encode_prompt(read.prompt)
            tree = self._runtime.verbalizer_tree(prompt.ending, tuple(read.verbalizers.values()), read.prompt.exact)
            stem = prompt.tokens[: len(prompt.tokens) - tree.merged]
            self._runtime.encoder.check_length(len(stem) + max(map(len, tree.forks)))
        wants_mass = self._trace.readings is not None or read.prompt.prefill not in self._runtime.answers_after
        branches = {}
        for prefix, fork in tree.forks.items():
            whole_vocabulary = fork.ends_a_verbalizer or (wants_mass and not prefix)
            branches[prefix] = Branch(stem + prefix, fork.next_tokens, whole_vocabulary, prompt.seams)
        return _EncodedRead(read, prompt.text, tree, branches)

    def _encode_prompt(self, prompt: Prompt) -> EncodedPrompt:
        encoder, vision = self._runtime.encoder, self._runtime.vision
        if not prompt.images:
            return encoder.encode(prompt)
        if vision is None:
            raise InvalidRequestError(
                f"the request has an image, but sayso can give {self._runtime.name!r} only text. Remove the image, "
                "or use a model such as HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        tokens = 0
        for image in prompt.images:
            self._images[image.digest] = vision.prepare(image)
            tokens += len(self._images[image.digest].tokens)
            encoder.check_length(tokens, at_least=True)  # Before the pixels of any more images take up memory.
        return encoder.encode(prompt, vision.image_token_id, {key: image.tokens for key, image in self._images.items()})

    def _decode(self, encoded: _EncodedRead, results: dict[Tokens, BranchLogits]) -> Scores:
        keys, first = encoded.read.verbalizers, results[()]
        logits = dict(zip(keys, encoded.tree.logits(results), strict=True))
        mass = None
        if first.vocabulary_total is not None:
            mass = min(1.0, math.exp(log_sum_exp(first.logits) - first.vocabulary_total))
            self._check_label_mass(encoded.read, mass)
        if self._trace.readings is not None:
            reading = Reading(
                prompt=encoded.text,
                token_ids=self._model_tokens(encoded.branches[()].tokens),
                label_token_ids={
                    key: list(map(list, paths)) for key, paths in zip(keys, encoded.tree.paths, strict=True)
                },
                logits=logits,
                label_mass=mass,
            )
            self._trace.readings.setdefault(encoded.read.question_id, []).append(reading)
        return logits

    def _check_label_mass(self, read: LogitRead, mass: float) -> None:
        if mass < _LEAST_LABEL_MASS and read.prompt.prefill not in self._runtime.answers_after:
            raise BackendError(
                f"{self._runtime.name!r} gives the answers to {read.question_id!r} next to no probability, as when a "
                "model must think first. Use a model that can answer at once."
            )
        self._runtime.answers_after.add(read.prompt.prefill)

    def _model_tokens(self, tokens: Tokens) -> list[int]:
        return self._runtime.vision.model_tokens(tokens) if self._runtime.vision else list(tokens)
