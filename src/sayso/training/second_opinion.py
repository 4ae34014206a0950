"""A cascade that asks the language model only about the few states that a head is unsure of.

Most of a good head's mistakes are on those states. So they show much sooner than a random sample whether the model
helps, and the fitted folder is spared the model on all the others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from sayso.models.fitted.heads import CASCADE_FADE, READOUT, Array, Cascade, Head
from sayso.training.learners import ReadoutLearner
from sayso.training.selection import (
    LEAST_ROWS_FOR_A_CASCADE,
    Candidate,
    ModelSelection,
    Price,
    beside_the_readout,
    blended,
)
from sayso.training.sources import Sources
from sayso.training.stacking import Offset, OutOfFold, stack

_LEAST_ROWS_ASKED = 48
_MOST_SHARE_ASKED = 0.25
# Of the head's doubt, summed over all rows: how much the rows that are asked about should hold, and must.
_DOUBT_WANTED, _LEAST_DOUBT = 0.8, 0.5


@dataclass(frozen=True)
class SecondOpinion:
    """`unsure` has the positions, among the training rows, of those that `first` leaves to the language model."""

    selection: ModelSelection
    first: Candidate
    cascade: Cascade
    unsure: Array

    @classmethod
    def after(cls, selection: ModelSelection, first: Candidate) -> Self | None:
        """None if the rows are few, or the head's doubt is spread over too many of them."""
        if len(first.losses) < LEAST_ROWS_FOR_A_CASCADE or READOUT in first.names:
            return None
        confidences = softmax(first.fitted.logits, axis=1).max(axis=1)
        ascending = np.sort(confidences)
        doubt = np.cumsum(1 - ascending + 1e-12)
        last_wanted = ascending[np.searchsorted(doubt, _DOUBT_WANTED * doubt[-1])]
        # The head's own answer fades out by degrees, and should be gone by that row.
        wanted = int(np.searchsorted(ascending, 1 - (1 - last_wanted) / CASCADE_FADE))
        asked = min(max(wanted, _LEAST_ROWS_ASKED), int(_MOST_SHARE_ASKED * len(doubt)))
        unsure = np.flatnonzero(confidences < ascending[asked])
        if doubt[asked] < _LEAST_DOUBT * doubt[-1] or len(unsure) < _LEAST_ROWS_ASKED:
            return None
        share = 1 - len(unsure) / len(confidences)
        cascade = Cascade(predictor=first.fitted.predictor, confidence=float(ascending[asked]), share=share)
        return cls(selection, first, cascade, unsure)

    def reach(self, sample: int) -> int:
        """How many of the first rows of the data it takes to hold that many unsure training rows."""
        return self.selection.split.training[self.unsure[sample]] if sample < len(self.unsure) else self.first.rows

    def rows_to_ask(self, rows: int, sources: Sources) -> list[int]:
        """Among the first `rows` rows of the data: the unsure training rows, and the unsure held ones."""
        head, key = Head(predictor=self.cascade.predictor, cascade=self.cascade), self.selection.key
        held = [row for row in self.selection.held(rows) if not head.is_settled(sources.features(head, key, row))]
        training = np.array(self.selection.split.training)[self.unsure]
        return [*training[training < rows].tolist(), *held]

    def beats_first(self, price: Price) -> bool:
        return bool(self.selection.second_opinion and self.selection.second_opinion.beats(self.first, price))

    def learn(self, rows: int, answers: Mapping[int, Array]) -> None:
        """Gives the selection its candidate, from the model's `answers` to the first `rows` rows."""
        selection, training = self.selection, self.selection.training(rows)
        logits = self.first.fitted.logits[: len(training)]
        unsure = self.unsure[self.unsure < len(training)]
        readout = ReadoutLearner().fit([answers[training[each]] for each in unsure], selection.labels(rows))
        parts = beside_the_readout(readout, OutOfFold(logits[unsure], self.first.fitted.predictor))
        joined = stack(parts, Offset(), selection.outcomes[unsure], selection.counted[unsure])
        later = logits.copy()
        later[unsure] = joined.logits
        fitted = OutOfFold(blended(self.cascade, logits, later), joined.predictor)
        members = [*self.first.members, replace(selection.members[READOUT], rows=rows)]
        name = f"{self.first.name}, then {READOUT} if unsure"
        selection.second_opinion = selection.scored(name, members, fitted, self.cascade)
