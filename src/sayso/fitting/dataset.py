"""Labelled rows as a fit needs them: each state once, in a fixed shuffled order, and split for each question."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.errors import read_from
from sayso.evaluation.rows import LabelledRow
from sayso.fitting.sources import feature_text
from sayso.states import State

LEAST_TRAINING_ROWS = 4
_LEAST_TRAINING_ROWS_WHEN_CERTIFYING = 20
_SHARE_HELD = 0.3
_MOST_HELD = 5000


@dataclass(frozen=True)
class Row:
    """Stands for every copy of its state. A question whose copies disagree, with no majority, has no label here."""

    place: str
    state: State
    text: str
    labels: dict[str, str]
    hard: bool


@dataclass(frozen=True)
class Split:
    """Indices of rows, ascending. `held` rows take no part in training or selection."""

    training: list[int]
    held: list[int]
    rows_missing: int

    def more_rows_to_hold(self, held: int) -> int:
        """About how many more rows it takes for `held` to be held."""
        return max(1, round((held - len(self.held)) / _SHARE_HELD))


def distinct_rows(rows: Sequence[LabelledRow]) -> tuple[list[Row], list[str]]:
    """Also gives notes on the duplicates. The order is that of a digest, so it holds as rows are added or moved."""
    copies = defaultdict(list)
    for row in rows:
        with read_from(row.place):
            copies[_identity(feature_text(row.state))].append(row)
    distinct, disputed = [], []
    for _, group in sorted(copies.items()):
        labels = {}
        for key in {key: None for row in group for key in row.labels}:
            (label, count), *others = Counter(row.labels[key] for row in group if key in row.labels).most_common(2)
            if others:
                disputed.append(group[0].place)
            if not others or others[0][1] < count:
                labels[key] = label
        first = min(group, key=lambda row: feature_text(row.state))
        distinct.append(Row(first.place, first.state, feature_text(first.state), labels, any(r.hard for r in group)))
    notes = []
    if repeats := len(rows) - len(distinct):
        notes.append(f"Rows that repeat an earlier state: {repeats}. Each state counts once.")
    if disputed:
        places = ", ".join(list(dict.fromkeys(disputed))[:5])
        notes.append(
            f"Copies of these rows have different labels: {places}. The majority counts, and a tie is left out."
        )
    return distinct, notes


def split_rows(rows: Sequence[Row], key: str, rows_needed: int) -> Split:
    """Holds rows back only if there are `rows_needed` to spare, spread so that any first part has its share."""
    labelled = [index for index, row in enumerate(rows) if key in row.labels]
    ordinary = [index for index in labelled if not rows[index].hard]
    spare = min(len(ordinary), len(labelled) - _LEAST_TRAINING_ROWS_WHEN_CERTIFYING)
    if not rows_needed or spare < rows_needed:
        return Split(labelled, [], rows_needed and rows_needed - spare)
    # The least that can certify leaves no room for a single mistake, or a single answer turned away.
    wanted = max(min(round(_SHARE_HELD * len(labelled)), _MOST_HELD), min(3 * rows_needed, len(labelled) // 2))
    count = min(max(wanted, rows_needed), spare)
    held = [ordinary[step * len(ordinary) // count] for step in range(count)]
    return Split(sorted({*labelled} - {*held}), held, 0)


def _identity(text: str) -> bytes:
    """Copies may differ in case and spacing."""
    plain = re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()
    return hashlib.sha256(plain.encode()).digest()
