"""Computes what the candidates need of each row, a little at a time, and keeps it so that a fit can resume."""

import gc
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sayso import tasks
from sayso.backends import open_backend
from sayso.batch import Batch, drain
from sayso.errors import read_from
from sayso.fingerprints import digest, settings_fingerprint
from sayso.fitting.choices import OnProgress
from sayso.fitting.dataset import Row
from sayso.fitting.heads import Array
from sayso.fitting.sources import Extractor, Source, Vector, open_extractor
from sayso.questions import Question
from sayso.reads import Abilities, Backend
from sayso.rubric import Rubric
from sayso.settings import Settings
from sayso.store import Store

# At most this much work is lost to an interruption, or spent past the budget.
_SECONDS_A_CHUNK = 2.0
_TEXTS_A_CHUNK = 8


@dataclass(frozen=True)
class Clock:
    deadline: float

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class _TimedStore:
    """Each result is kept after the seconds that it took, so that a resumed fit knows the same costs."""

    def __init__(self, store: Store, dtype: type) -> None:
        self._store = store
        self._dtype = dtype
        self._seconds = 0.0
        self._results = 0

    @property
    def seconds_each(self) -> float:
        return self._seconds / max(1, self._results)

    def count(self, results: int, seconds: float) -> None:
        self._results += results
        self._seconds += seconds

    def get(self, key: str) -> Array | None:
        if (found := self._store.get(key)) is None:
            return None
        numbers: Array = np.frombuffer(found, self._dtype)
        self.count(1, float(numbers[0]))
        return numbers[1:]

    def put(self, results: Mapping[str, Any], seconds: float) -> None:
        self.count(len(results), seconds)
        each = seconds / len(results)
        self._store.put({key: np.r_[each, value].astype(self._dtype).tobytes() for key, value in results.items()})


class FeatureColumn:
    """One source's vectors for the first rows. Its model is loaded only for rows that the store lacks."""

    def __init__(
        self,
        title: str,
        find_source: Callable[[], Source],
        rows: Sequence[Row],
        settings: Settings,
        store: Store,
        report: OnProgress,
        is_cheap: bool = False,
    ) -> None:
        self.title = title
        self.is_cheap = is_cheap
        self.vectors: list[Vector] = []
        self._find_source = find_source
        self._rows = rows
        self._settings = settings
        self._report = report
        self._kept = _TimedStore(store, np.float32)
        self._kept_untimed = _TimedStore(store, np.float32)
        self._extractor: Extractor | None = None

    @cached_property
    def source(self) -> Source:
        return self._find_source()

    @property
    def seconds_a_row(self) -> float:
        return self._kept.seconds_each

    def gives(self, source: Source) -> bool:
        return bool(self.vectors) and self.source == source

    def grow(self, rows: int, clock: Clock | None) -> None:
        """Up to `rows` rows, or until the clock runs out."""
        while (done := len(self.vectors)) < rows and (not clock or clock.seconds_left > 0):
            self._report(self.title, done, rows)
            size = int(np.clip(_SECONDS_A_CHUNK / (self.seconds_a_row or _SECONDS_A_CHUNK), 1, 256))
            chunk = self._rows[done : min(done + size, rows)]
            self.vectors += self._vectors([(row.place, row.text) for row in chunk], self._kept)

    def keep_texts(self, texts: Sequence[str], clock: Clock | None) -> None:
        """Gets them ready for `of_texts`, which does not watch the clock."""
        for start in range(0, len(texts), _TEXTS_A_CHUNK):
            if not clock or clock.seconds_left > 0:
                self.of_texts(texts[start : start + _TEXTS_A_CHUNK])

    def of_texts(self, texts: Sequence[str]) -> list[Vector]:
        """For texts that are not rows, and say nothing of what a row costs."""
        return self._vectors([("", text) for text in texts], self._kept_untimed) if texts else []

    def close(self) -> None:
        held_language_model = self._extractor is not None and self.source.kind == "hidden"
        self._extractor = None
        if held_language_model:
            gc.collect()  # Its hooks make cycles, and the next model needs the memory now.

    def _vectors(self, texts: Sequence[tuple[str, str]], kept: _TimedStore) -> list[Vector]:
        if self.source.kind == "words":  # Quicker to count again than to read back.
            vectors, seconds = self._compute(texts)
            kept.count(len(vectors), seconds)
            return vectors
        fingerprint = digest(self.source, self._settings.device)
        keys = [digest(fingerprint, text) for _, text in texts]
        found = {key: kept.get(key) for key in keys}
        if missing := {key: text for key, text in zip(keys, texts, strict=True) if found[key] is None}:
            vectors, seconds = self._compute(list(missing.values()))
            computed = dict(zip(missing, vectors, strict=True))
            kept.put(computed, seconds)
            found |= computed
        return [found[key] for key in keys]

    def _compute(self, texts: Sequence[tuple[str, str]]) -> tuple[list[Vector], float]:
        extractor = self._extractor = self._extractor or open_extractor(self.source, self._settings)
        started, prepared = time.perf_counter(), []
        for place, text in texts:
            with read_from(place):
                prepared.append(extractor.prepare(text))
        return extractor.compute(prepared), time.perf_counter() - started


class ReadoutColumn:
    """The language model's own probabilities: for each question, by the index of the row."""

    def __init__(
        self,
        title: str,
        questions: Mapping[str, Question],
        rows: Sequence[Row],
        settings: Settings,
        store: Store,
        report: OnProgress,
        served: Abilities | None,
    ) -> None:
        self.title = title
        self.served = served
        self.probabilities: dict[str, dict[int, Array]] = {key: {} for key in questions}
        self._rubrics = {key: Rubric(settings, {key: question}) for key, question in questions.items()}
        self._rows = rows
        self._settings = settings
        self._report = report
        self._kept = _TimedStore(store, np.float64)
        self._backend: Backend | None = None

    @cached_property
    def _fingerprint(self) -> str:
        return settings_fingerprint(self._settings, served=self.served)

    @property
    def seconds_a_row(self) -> float:
        return self._kept.seconds_each

    @property
    def was_used(self) -> bool:
        return any(self.probabilities.values())

    def grow(self, wanted: Mapping[str, Sequence[int]], clock: Clock | None) -> None:
        """Row by row, so that the questions share the state, and all have got as far when the clock runs out."""
        if clock and clock.seconds_left <= 0:
            return
        pairs = sorted((index, key) for key, indices in wanted.items() for index in indices)
        missing = {}
        for index, key in (pair for pair in pairs if pair[0] not in self.probabilities[pair[1]]):
            stored_as = digest(self._fingerprint, self._rubrics[key].fingerprint, self._rows[index].state)
            if (found := self._kept.get(stored_as)) is None:
                missing[stored_as] = index, key
            else:
                self.probabilities[key][index] = found
        if not missing:
            return
        self._report(self.title, done := len(pairs) - len(missing), len(pairs))
        with closing(self._read(list(missing.values()))) as results:
            last = time.perf_counter()
            for (stored_as, (index, key)), probabilities in zip(missing.items(), results, strict=True):
                now = time.perf_counter()
                self.probabilities[key][index] = np.array(probabilities)
                self._kept.put({stored_as: probabilities}, now - last)
                self._report(self.title, done := done + 1, len(pairs))
                last = now
                if clock and clock.seconds_left <= 0:
                    return

    def close(self) -> None:
        if self._backend:
            self._backend.close()
            self._backend = None

    def _read(self, pairs: Sequence[tuple[int, str]]) -> Generator[list[float], None, None]:
        backend = self._backend = self._backend or open_backend(self._settings)

        def answer(_: int, pair: tuple[int, str]) -> tasks.Task[list[float]]:
            row, rubric = self._rows[pair[0]], self._rubrics[pair[1]]
            with read_from(row.place):
                (decision,) = yield from rubric.decide(backend, backend.session(diagnostics=False), row.state)
            return decision.probabilities

        return drain(Batch(answer, backend), pairs)
