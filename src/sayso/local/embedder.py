"""A small sentence embedder, for ranking the options of a long list against a state."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from sayso.local.files import loading, model_folder
from sayso.local.loading import quietly

_WINDOW_TOKENS = 256
_WINDOW_OVERLAP = 32
_BATCH = 16


class Embedder:
    """Mean-pooled, as most sentence-transformers models are. Safe to share between threads."""

    def __init__(self, name: str, device: torch.device) -> None:
        folder = model_folder(name)
        with loading(name), quietly():
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, split_special_tokens=True)
            model: Any = AutoModel.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
        self._model = model.to(device).eval()
        self._lock = threading.Lock()
        self._candidate_vectors = lru_cache(maxsize=64)(self._embed_candidates)

    def similarities(self, text: str, candidates: tuple[tuple[str, ...], ...]) -> list[float]:
        """The cosine between each candidate, the mean of its texts, and the closest part of `text`."""
        with self._lock, torch.inference_mode():
            vectors = self._candidate_vectors(candidates)
            # What all the candidates have in common says nothing about which one fits.
            centre = vectors.mean(dim=0)
            windows = self._embed([text], return_overflowing_tokens=True, stride=_WINDOW_OVERLAP)
            cosines = normalize(windows - centre) @ normalize(vectors - centre).T
            return cosines.amax(dim=0).tolist()

    def _embed_candidates(self, candidates: Sequence[Sequence[str]]) -> Tensor:
        vectors = self._embed([text for texts in candidates for text in texts])
        return normalize(torch.stack([each.mean(dim=0) for each in vectors.split(list(map(len, candidates)))]))

    def _embed(self, texts: list[str], **options: Any) -> Tensor:
        encoded = self._tokenizer(texts, truncation=True, max_length=_WINDOW_TOKENS, **options)["input_ids"]
        pooled = []
        for start in range(0, len(encoded), _BATCH):
            batch = self._tokenizer.pad({"input_ids": encoded[start : start + _BATCH]}, return_tensors="pt")
            hidden = self._model(**batch.to(self._model.device)).last_hidden_state
            pooled.append((hidden * batch["attention_mask"][..., None]).sum(dim=1))
        return normalize(torch.cat(pooled))
