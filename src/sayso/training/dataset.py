"""Labelled rows as a fit needs them: each state once, in a fixed shuffled order, and split once for all questions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count

import numpy as np

from sayso.core.questions import Question, Score, outcomes
from sayso.core.states import State
from sayso.data.labelled import LabelledRow
from sayso.errors import read_from
from sayso.models.encoders.specs import duplicate_key, feature_text
from sayso.models.fitted.heads import Array

LEAST_TRAINING_ROWS = 4
FEW_ROWS = 100
"""With fewer labels than this, a comparison of two candidates is mostly noise."""
_NO_LABEL = -1
_LEAST_TRAINING_ROWS_WHEN_CERTIFYING = 20
_SHARE_HELD = 0.3
MOST_HELD = 5000


@dataclass(frozen=True)
class DistinctRow:
    """Stands for every copy of its state. It is `hard` only if no copy was drawn at random.

    `skipped` has the questions that got no label, as the row was passed over or its copies disagree with no majority.
    Such rows tend to be the difficult ones, so they stay in the random sample, where any answer counts as wrong.
    """

    place: str
    state: State
    text: str
    labels: dict[str, str]
    hard: bool
    skipped: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Labels:
    """One question's labels on some training rows, as indices of its `count` answers, and each row's fold."""

    outcomes: Array
    folds: Array
    count: int
    ordered: bool

    def splits(self) -> Iterator[tuple[Array, Array]]:
        """For each fold, the rows to train on and those to test on."""
        for fold in np.unique(self.folds):
            yield np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold)


@dataclass(frozen=True)
class Split:
    """The rows that have one question's label, by index, ascending. `rows_missing` more would let it certify."""

    training: list[int]
    held: list[int]
    rows_missing: int

    def rows_short_of(self, held: int, needed: int) -> int:
        """As `more_rows_to_hold`, but 0 if these rows would do."""
        is_enough = rows_to_hold(len(self.training) + len(self.held), needed) >= held
        return 0 if is_enough else self.more_rows_to_hold(held, needed)

    def more_rows_to_hold(self, held: int, needed: int) -> int:
        """A round number of rows more, with which `held` are held. A try that failed is not worth repeating on few."""
        rows = len(self.training) + len(self.held)
        enough = next(total for total in count(rows) if rows_to_hold(total, needed) >= held)
        more = max(enough - rows, rows // 4)
        unit = 10 ** max(1, len(str(more)) - 2)
        return int(math.ceil(more / unit) * unit)


class Dataset:
    """A row that is held out, or in a fold, is so for every question: a model that they share would leak otherwise.

    `rows_needed` is how many held rows each question needs to certify its bounds, or 0 if it has none.
    """

    def __init__(
        self, rows: Sequence[DistinctRow], questions: Mapping[str, Question], rows_needed: Mapping[str, int]
    ) -> None:
        self.rows = rows
        self.questions = questions
        self.rows_needed = rows_needed
        self.splits = split_rows(rows, rows_needed)
        self.outcomes = {}
        """By question, each row's label as an index of its answers."""
        for key, question in questions.items():
            index_of: dict[str | None, int] = {outcome: index for index, outcome in enumerate(outcomes(question))}
            self.outcomes[key] = np.array([index_of.get(row.labels.get(key), _NO_LABEL) for row in rows])
        self._folds = cache(self.deal_folds)

    @cached_property
    def row_keys(self) -> Array:
        return np.array([duplicate_key(row.text) for row in self.rows], np.uint64)

    def training(self, key: str, rows: int) -> list[int]:
        """Those among the first `rows` rows."""
        return [index for index in self.splits[key].training if index < rows]

    def training_of_any(self, rows: int) -> list[int]:
        return sorted({index for key in self.splits for index in self.training(key, rows)})

    def labels(self, key: str, rows: int) -> Labels:
        question, training = self.questions[key], self.training(key, rows)
        own, folds = self.outcomes[key][training], self._folds(rows)[training]
        return Labels(own, folds, len(outcomes(question)), ordered=isinstance(question, Score))

    def deal_folds(self, rows: int, count: int | None = None) -> Array:
        """Rows are sorted by their labels and dealt round the folds, so that each has its share of every answer."""
        training = np.array(self.training_of_any(rows), int)
        labels = [own[training] for own in self.outcomes.values()]
        # The last key counts most, and that goes to the question with the rarest answer.
        labels.sort(key=lambda own: -min(Counter(own.tolist()).values(), default=0))
        folds = np.zeros(len(self.rows), int)
        folds[training[np.lexsort(labels)]] = np.arange(len(training)) % (count or (10 if len(training) < 300 else 5))
        return folds


def split_rows(rows: Sequence[DistinctRow], rows_needed: Mapping[str, int]) -> dict[str, Split]:
    """Holds rows out only for a question that has enough to spare, spread so that any first part has its share."""
    labelled = {key: [index for index, row in enumerate(rows) if key in row.labels] for key in rows_needed}
    ordinary = {
        key: [index for index, row in enumerate(rows) if not row.hard and (key in row.labels or key in row.skipped)]
        for key in rows_needed
    }
    wanted, missing = {}, {}
    for key, needed in rows_needed.items():
        spare = min(len(ordinary[key]), len(labelled[key]) - _LEAST_TRAINING_ROWS_WHEN_CERTIFYING)
        missing[key] = max(0, needed - spare) if needed else 0
        if needed and not missing[key]:
            wanted[key] = min(rows_to_hold(len(labelled[key]), needed), spare)
    held: set[int] = set()
    for key in sorted(wanted, key=lambda key: -wanted[key] / len(ordinary[key])):
        free = [index for index in ordinary[key] if index not in held]
        more = wanted[key] - (len(ordinary[key]) - len(free))
        held.update(free[step * len(free) // more] for step in range(more))
    return {
        key: Split(
            training=[index for index in labelled[key] if index not in held],
            held=[index for index in ordinary[key] if index in held and key in wanted],
            rows_missing=missing[key],
        )
        for key in rows_needed
    }


def rows_to_hold(labelled: int, needed: int) -> int:
    usual = min(round(_SHARE_HELD * labelled), MOST_HELD)
    # The least that can certify leaves no room for a single mistake, or a single answer turned away.
    comfortable = min(3 * needed, labelled // 2)
    return max(usual, comfortable, needed)


def distinct_rows(rows: Sequence[LabelledRow]) -> tuple[list[DistinctRow], list[str]]:
    """Also gives notes on the duplicates. The order is that of a digest, so it holds as rows are added or moved."""
    copies = defaultdict(list)
    for row in rows:
        with read_from(row.place):
            copies[duplicate_key(feature_text(row.state))].append(row)
    distinct, disputed = [], []
    for _, group in sorted(copies.items()):
        labels = {}
        for key in dict.fromkeys(key for row in group for key in row.labels):
            votes = Counter(row.labels[key] for row in group if key in row.labels)
            (label, most), *others = votes.most_common(2)
            if others:
                disputed.append(group[0].place)
            if not others or others[0][1] < most:
                labels[key] = label
        first = min(group, key=lambda row: feature_text(row.state))
        is_hard = all(row.hard for row in group)
        skipped = frozenset(key for row in group for key in (*row.labels, *row.skipped) if key not in labels)
        distinct.append(DistinctRow(first.place, first.state, feature_text(first.state), labels, is_hard, skipped))
    notes = []
    if repeats := len(rows) - len(distinct):
        notes.append(f"Rows that repeat an earlier state: {repeats}. Each state counts once.")
    if disputed:
        places = ", ".join(list(dict.fromkeys(disputed))[:5])
        notes.append(
            f"Copies of these rows have different labels: {places}. The majority counts, and a tie is left out."
        )
    return distinct, notes
