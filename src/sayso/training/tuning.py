"""Fine-tunes one embedder for all of a fit's questions.

Each fold trains a copy on the other folds' rows, which gives out-of-fold logits as for any other source. The encoder
that is kept has the mean of the copies' weights: a model soup (Wortsman et al., 2022).
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

from sayso.bulk.store import Store
from sayso.core.questions import Score, outcomes
from sayso.core.states import State
from sayso.errors import InvalidRequestError
from sayso.lm.prompts.options import option_texts
from sayso.models.encoders.specs import TunedFeatures
from sayso.models.fitted.heads import Array, Ensemble, LinearPredictor
from sayso.training.dataset import Dataset, DistinctRow, Labels
from sayso.training.learners import fit_linear
from sayso.training.stacking import OutOfFold
from sayso.util.files import digest

if TYPE_CHECKING:
    from sayso.models.local.pytorch.tuning import Texts, Tuner

_FOLDS = 3
_IN_EVERY_FOLD = -1
_BATCH_ROWS = 16
_BATCH_TOKENS = 2048
_ROWS_READ_AT_ONCE = 32
# Only the start of a long text is trained on.
_MOST_WINDOWS = 2
# A fold gets as many epochs as make about this many steps.
_STEPS = 120
_MOST_EPOCHS = 6
_PROBE_STRENGTH = 10.0
# A token that is trained on takes about as long as this many that are only read.
_TRAINING_COST = 2.5
_LEAST_SECONDS_TIMED = 3.0
_CHANGE = "change of "


class OutOfTimeError(Exception):
    def __init__(self, seconds_needed: float) -> None:
        self.seconds_needed = seconds_needed


@dataclass(frozen=True)
class Examples:
    """`targets` has each question's `columns`, with a 1 at a text's label. The first texts are the data's `rows`."""

    texts: list[str]
    targets: Array
    folds: Array
    rows: list[int]
    columns: dict[str, slice]

    @classmethod
    def of(cls, dataset: Dataset, rows: int, model_labelled: Sequence[DistinctRow], with_names: bool) -> Self:
        """The training rows among the first `rows`, then those that a model labelled, then each option's name."""
        indices = dataset.training_of_any(rows)
        labelled = [(row.text, row.labels) for row in (*(dataset.rows[index] for index in indices), *model_labelled)]
        folds = [*dataset.deal_folds(rows, _FOLDS)[indices], *(np.arange(len(model_labelled)) % _FOLDS)]
        columns, column_of = {}, dict[tuple[str, str], int]()
        for key, question in dataset.questions.items():
            start = len(column_of)
            column_of |= {(key, answer): column for column, answer in enumerate(outcomes(question), start)}
            columns[key] = slice(start, len(column_of))
            if with_names:
                names = zip(option_texts(question), outcomes(question), strict=False)
                labelled += [(text, {key: answer}) for text, answer in names]
        targets = np.zeros((len(labelled), len(column_of)), np.float32)
        for row, (_, labels) in enumerate(labelled):
            targets[row, [column_of[label] for label in labels.items() if label in column_of]] = 1
        folds += [_IN_EVERY_FOLD] * (len(labelled) - len(folds))
        return cls([text for text, _ in labelled], targets, np.array(folds), indices, columns)


def pair_in(states: Sequence[State]) -> tuple[str, str] | tuple[int, int] | None:
    """The keys or the positions of a state's two parts, if every state has just those."""

    def places(state: State) -> tuple[str, ...] | tuple[int, ...]:
        if state.turns or not isinstance(state.data, dict | list):
            return ()
        return tuple(sorted(state.data)) if isinstance(state.data, dict) else tuple(range(len(state.data)))

    first, *others = set(map(places, states))
    return first if len(first) == 2 and not others else None


class Tuning:
    """The store keeps the finished folds, so the same call resumes. Other rows for the same questions replace them."""

    def __init__(self, base: TunedFeatures, dataset: Dataset, examples: Examples, store: Store) -> None:
        self._base = base
        self._dataset = dataset
        self._examples = examples
        self._store = store
        self._key = digest("tuning", base.model, base.pair, dataset.questions)
        self._version = digest(examples.texts, _digest_of([examples.targets, examples.folds])).encode()
        stored = store.get(self._key) or b""
        self._sums = safetensors.numpy.load(stored[len(self._version) :]) if stored.startswith(self._version) else {}
        """Over the finished folds. Each adds its share of the head and of the changes, and its own rows' logits."""

    @property
    def folds_left(self) -> range:
        return range(int(self._sums["folds"][0]) if self._sums else 0, _FOLDS)

    def run(self, tuner: Tuner, deadline: float, report: Callable[[int, int], object]) -> None:
        """Raises `OutOfTimeError` as soon as it is clear that the deadline will be missed."""
        examples = self._examples
        whole = [_prepared(tuner, text) for text in examples.texts]
        starts = [each.shortened(_MOST_WINDOWS) for each in whole]
        plans = {fold: list(_batches(starts, examples.folds != fold, fold)) for fold in self.folds_left}
        trained = sum(len(starts[row]) for plan in plans.values() for batch in plan for row in batch)
        # The rows are read once to be tested, and once more by the finished encoder.
        tested = 2 * sum(map(len, whole[: len(examples.rows)]))
        pace = _Pace(sum(map(len, starts)) + _TRAINING_COST * trained + tested, deadline, report)
        frozen = _read(tuner, starts, pace)
        answers = [own.stop - own.start for own in examples.columns.values()]
        for fold, plan in plans.items():
            batches = [([starts[row] for row in rows], examples.targets[rows] / _BATCH_ROWS) for rows in plan]
            probe = self._probe(frozen, examples.folds != fold)
            head = tuner.train(batches, probe, answers, lambda done: pace.advance(done, _TRAINING_COST))
            test = np.flatnonzero(examples.folds[: len(examples.rows)] == fold)
            logits = np.zeros_like(examples.targets[: len(examples.rows)])
            logits[test] = _read(tuner, [whole[row] for row in test], pace) @ head[:-1] + head[-1]
            found = {_CHANGE + name: (own / _FOLDS).astype(np.float16) for name, own in tuner.take_changes().items()}
            found |= {"folds": np.ones(1), "head": head / _FOLDS, "logits": logits}
            self._sums = {name: self._sums.get(name, 0) + own for name, own in found.items()}
            self._store.put({self._key: self._version + safetensors.numpy.save(self._sums)})

    def result(self, rows: int) -> tuple[TunedFeatures, dict[str, OutOfFold]]:
        """The encoder, and each question's head on it."""
        changes = {name.removeprefix(_CHANGE): own for name, own in sorted(self._sums.items()) if _CHANGE in name}
        spec = self._base.model_copy(update={"changes": changes, "digest": _digest_of(list(changes.values()))})
        weights, bias, heads = self._sums["head"][:-1], self._sums["head"][-1], {}
        for key, own in self._examples.columns.items():
            member = LinearPredictor(input=spec, columns=np.arange(len(weights)), weights=weights[:, own])
            training = np.searchsorted(self._examples.rows, self._dataset.training(key, rows))
            predictor = Ensemble(members=(member,), bias=bias[own].astype(float))
            heads[key] = OutOfFold(self._sums["logits"][training, own].astype(float), predictor)
        return spec, heads

    def _probe(self, vectors: Array, training: Array) -> Array:
        """Heads that already fit the frozen vectors, so that the first steps do not wreck them (Kumar et al., 2022)."""
        heads = []
        for key, own in self._examples.columns.items():
            targets = self._examples.targets[:, own]
            used = training & targets.any(axis=1)
            ordered = isinstance(self._dataset.questions[key], Score)
            labels = Labels(targets[used].argmax(axis=1), self._examples.folds[used], targets.shape[1], ordered)
            heads.append(np.vstack(fit_linear(vectors[used], labels.outcomes, labels, _PROBE_STRENGTH)))
        return np.hstack(heads)


class _Pace:
    """Counts work in tokens read."""

    def __init__(self, work: float, deadline: float, report: Callable[[int, int], object]) -> None:
        self._work = work
        self._deadline = deadline
        self._report = report
        self._done = 0.0
        self._started = time.monotonic()

    def advance(self, done: Sequence[Texts], cost: float = 1.0) -> None:
        self._done += cost * sum(map(len, done))
        self._report(round(100 * self._done / self._work), 100)
        spent = time.monotonic() - self._started
        needed = spent * self._work / self._done
        if spent > _LEAST_SECONDS_TIMED and self._started + needed > self._deadline:
            raise OutOfTimeError(needed)


def _prepared(tuner: Tuner, text: str) -> Texts:
    """A text that is too long trains by its start. If it is a row of the fit, it is refused when it is next read."""
    try:
        return tuner.prepare(text)
    except InvalidRequestError:
        return _prepared(tuner, text[: len(text) // 2]) if text else tuner.prepare(text)


def _read(tuner: Tuner, prepared: Sequence[Texts], pace: _Pace) -> Array:
    order = np.argsort([len(each) for each in prepared], kind="stable")
    vectors = []
    for start in range(0, len(order), _ROWS_READ_AT_ONCE):
        some = [prepared[row] for row in order[start : start + _ROWS_READ_AT_ONCE]]
        vectors += tuner.compute(some)
        pace.advance(some)
    return np.stack(vectors)[np.argsort(order)]


def _batches(prepared: Sequence[Texts], training: Array, seed: int) -> Iterator[list[int]]:
    """Texts of about the same length go together, so that little is spent on padding."""
    random, rows = np.random.default_rng(seed), np.flatnonzero(training)
    lengths = np.array([len(each) for each in prepared])
    for _ in range(min(math.ceil(_STEPS * _BATCH_ROWS / len(rows)), _MOST_EPOCHS)):
        batches: list[list[int]] = [[]]
        for row in rows[np.argsort(lengths[rows] * random.uniform(0.9, 1.1, len(rows)))]:
            if len(batches[-1]) >= min(_BATCH_ROWS, _BATCH_TOKENS / lengths[row]):
                batches.append([])
            batches[-1].append(int(row))
        yield from (batches[index] for index in random.permutation(len(batches)))


def _digest_of(arrays: Sequence[Array]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
