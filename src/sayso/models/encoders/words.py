"""Features that need no model. They are hashed, so a fitted folder holds no list of the user's words."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from sayso.errors import PromptTooLongError
from sayso.models.encoders.specs import SPARSE_ENTRY, Vector

_COLUMNS = 2**22
_WORD = re.compile(r"\w{1,32}|[^\w\s]")
# Runs of characters catch misspellings, and the words of scripts that are written without spaces.
_RUN_LENGTHS = (2, 3, 4, 5)


class WordCounter:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._hasher = FeatureHasher(_COLUMNS, input_type="string", alternate_sign=False, dtype=np.float32)

    def prepare(self, text: str) -> list[str]:
        words = []
        for word in _WORD.finditer(unicodedata.normalize("NFKC", text).casefold()):
            words.append(word[0])
            if len(words) > self._max_tokens:
                raise PromptTooLongError(len(words), self._max_tokens, at_least=True)
        return words

    def compute(self, prepared: Sequence[Sequence[str]]) -> list[Vector]:
        counts = self._hasher.transform(map(_pieces, prepared))
        counts.data = 1 + np.log(counts.data)
        counts = normalize(counts)
        entries = np.empty(counts.nnz, SPARSE_ENTRY)
        entries["column"], entries["value"] = counts.indices, counts.data
        return [entries[start:end] for start, end in pairwise(counts.indptr)]


def _pieces(words: Sequence[str]) -> Iterator[str]:
    yield from (f"word {word}" for word in words)
    yield from (f"pair {first} {second}" for first, second in pairwise(words))
    for word in words:
        # Which digits matters less than how many: a price, a code or a telephone number.
        padded = f" {re.sub(r'[0-9]', '0', word)} "
        for length in _RUN_LENGTHS:
            yield from (padded[start : start + length] for start in range(len(padded) - length + 1))
