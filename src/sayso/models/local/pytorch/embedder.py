"""A small sentence embedder, for ranking the options of a long list against a state, and for fitted heads."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from sayso.errors import BackendError, PromptTooLongError
from sayso.models.checkpoints import loading, model_folder
from sayso.models.local.pytorch.cpu import (
    ShortInputLinear,
    has_int8_kernel,
    keep_freed_memory,
    release_helper_threads,
    swap_linears,
)
from sayso.models.local.pytorch.devices import computing, fitting_in_memory, taking_turns
from sayso.models.local.pytorch.loading import NO_FETCHED_CODE, quietly
from sayso.models.local.pytorch.pooling import Pooling, published_pooling
from sayso.models.local.tokens.chat import refuse_huge
from sayso.util.tasks import stop_if_cancelled

_WINDOW_TOKENS = 256
_WINDOW_OVERLAP = 32
# Of a batch's longest window. Padding is computed like any other token.
_LEAST_FILLED = 0.7
_BATCH_TOKENS = {"cpu": 512, "mps": 4096, "cuda": 16_384}


class Embedder:
    """Safe to share between threads. Unless `as_published`, it is mean-pooled, with no prefix."""

    def __init__(
        self, name: str, device: torch.device, max_tokens: int, revision: str | None = None, as_published: bool = True
    ) -> None:
        folder = model_folder(name, revision)
        with loading(name), quietly():
            self._pooling = published_pooling(name, revision) if as_published else Pooling()
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, split_special_tokens=True)
            model: Any = AutoModel.from_pretrained(folder, dtype=torch.float32, **NO_FETCHED_CODE)
        if device.type == "cpu":
            swap_linears(model, ShortInputLinear)
        with loading(name), fitting_in_memory(), taking_turns():
            self.model = model.to(device).eval()
        self._tokenizer.padding_side = "right"
        self._name = name
        self._folder = folder
        self._token_states: Callable[[Tensor, Tensor], Tensor] = partial(_token_states, self.model)
        keep_freed_memory()
        release_helper_threads()
        self._max_tokens = max_tokens
        self._tokenizing = threading.Lock()
        self._candidate_vectors = lru_cache(maxsize=64)(self._embed_candidates)

    def round_to_int8(self, is_tuned: bool = False) -> None:
        """If the device has a kernel and the model stays close to itself. It can then no longer be trained."""
        if self.model.device.type != "cpu" or not has_int8_kernel():
            return
        with loading(self._name), quietly():
            from sayso.models.local.pytorch.int8.encoder import int8_encoder  # numba is slow to import.

            if encoder := int8_encoder(self.model, self._tokenizer, None if is_tuned else self._folder):
                self._token_states = encoder
                del self.model.encoder
        release_helper_threads()

    def similarities(self, text: str, candidates: tuple[tuple[str, ...], ...]) -> list[float]:
        """The cosine between each candidate, the mean of its texts, and the closest part of `text`."""
        try:
            vectors = self._candidate_vectors(candidates)
            parts = self._embed(self._windows(text, self._pooling.query_prefix))
        except torch.OutOfMemoryError as error:
            raise BackendError("the embedder ran out of the GPU's memory. Lower cache_bytes.") from error
        # What all the candidates have in common says nothing about which one fits.
        centre = vectors.mean(dim=0)
        cosines = normalize(parts - centre) @ normalize(vectors - centre).T
        release_helper_threads()
        return cosines.amax(dim=0).tolist()

    def prepare(self, text: str) -> Windows:
        refuse_huge(text, self._max_tokens, lambda start: Windows(self._windows(start, self._pooling.prefix)))
        windows = Windows(self._windows(text, self._pooling.prefix))
        if len(windows) > self._max_tokens:
            raise PromptTooLongError(len(windows), self._max_tokens, at_least=True)
        return windows

    def compute(self, prepared: Sequence[Windows]) -> list[NDArray[Any]]:
        """For each text, the mean of its windows, at unit length."""
        vectors = self._embed([window for text in prepared for window in text.ids])
        return list(group_means(vectors, [len(text.ids) for text in prepared]).numpy())

    def _embed_candidates(self, candidates: Sequence[Sequence[str]]) -> Tensor:
        prefix = self._pooling.document_prefix
        vectors = self._embed([self._windows(text, prefix)[0] for texts in candidates for text in texts])
        return group_means(vectors, list(map(len, candidates)))

    def _windows(self, text: str, prefix: str) -> list[list[int]]:
        stop_if_cancelled()
        with self._tokenizing:
            encoded = self._tokenizer(
                [prefix + text],
                truncation=True,
                max_length=_WINDOW_TOKENS,
                return_overflowing_tokens=True,
                stride=_WINDOW_OVERLAP,
            )
            first, *later = encoded["input_ids"]
            if prefix and later:
                alone = self._tokenizer(prefix.rstrip(), return_special_tokens_mask=True)
                start = alone["special_tokens_mask"].index(0)
                opening = alone["input_ids"][: start + alone["special_tokens_mask"].count(0)]
                later = [opening + window[start:] for window in later]
        return [first, *later]

    @computing()
    def _embed(self, windows: Sequence[list[int]]) -> Tensor:
        return self.pooled(windows)

    def pooled(self, windows: Sequence[list[int]]) -> Tensor:
        """With gradients, if they are on. Windows of like length run together, so that little is spent on padding."""
        waiting = sorted(range(len(windows)), key=lambda index: -len(windows[index]))
        pooled = torch.empty(len(windows), self.model.config.hidden_size)
        start = 0
        while start < len(waiting):
            stop_if_cancelled()
            length = len(windows[waiting[start]])
            batch = waiting[start : start + max(1, _BATCH_TOKENS[self.model.device.type] // length)]
            batch = [index for index in batch if len(windows[index]) >= _LEAST_FILLED * length]
            inputs = self._tokenizer.pad({"input_ids": [windows[index] for index in batch]}, return_tensors="pt")
            tokens, mask = (inputs[name].to(self.model.device) for name in ("input_ids", "attention_mask"))
            pooled[batch] = self._pooling.pool(self._token_states(tokens, mask), mask).cpu()
            start += len(batch)
        return normalize(self._pooling.dense(pooled))


def _token_states(model: Any, tokens: Tensor, mask: Tensor) -> Tensor:
    states: Tensor = model(input_ids=tokens, attention_mask=mask).last_hidden_state
    return states


class Windows:
    """A text cut into overlapping pieces that the embedder can read. Its length is the text's, in tokens."""

    def __init__(self, ids: list[list[int]]) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return sum(map(len, self.ids)) - _WINDOW_OVERLAP * (len(self.ids) - 1)


def group_means(vectors: Tensor, sizes: list[int]) -> Tensor:
    return normalize(torch.stack([group.mean(dim=0) for group in vectors.split(sizes)]))
