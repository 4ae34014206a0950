"""One question's candidates, and the choice among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sayso.errors import InvalidRequestError, quote
from sayso.fitting.blending import Part, blend
from sayso.fitting.bounds import Bounds
from sayso.fitting.certifying import rows_needed
from sayso.fitting.dataset import LEAST_TRAINING_ROWS, Row, Split, split_rows
from sayso.fitting.heads import Array, Head
from sayso.fitting.linear import Labels
from sayso.questions import Question, Score, outcomes

# A gain is noise unless it exceeds this many standard errors, plus this much Brier score.
_STANDARD_ERRORS = 1.0
_NEGLIGIBLE_GAIN = 0.001
# A sample grows only while its candidate might take this share off the loss.
_WORTHWHILE_SHARE = 0.05
# With fewer ordinary rows than this, the rows picked for being hard count in the scores too.
_LEAST_ORDINARY_ROWS = 30


@dataclass(frozen=True, eq=False)
class Candidate:
    """It covers the first `rows` rows of the data. `losses` has the Brier score of each counted one."""

    names: tuple[str, ...]
    part: Part
    rows: int
    losses: Array

    @property
    def name(self) -> str:
        return " + ".join(self.names)

    def gain_over(self, other: "Candidate") -> tuple[float, float]:
        """On the rows that both cover: the fall in loss, and its standard error."""
        common = min(len(self.losses), len(other.losses))
        gains = other.losses[:common] - self.losses[:common]
        return (float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(common))) if common > 1 else (0.0, np.inf)

    def beats(self, other: "Candidate") -> bool:
        gain, error = self.gain_over(other)
        # A small sample is looked at several times as it grows, which gives luck as many chances.
        errors = _STANDARD_ERRORS * (2 if 2 * self.rows < other.rows else 1)
        return gain > errors * error + _NEGLIGIBLE_GAIN

    def might_beat(self, other: "Candidate") -> bool:
        gain, error = self.gain_over(other)
        return gain + _STANDARD_ERRORS * error > _NEGLIGIBLE_GAIN + _WORTHWHILE_SHARE * float(other.losses.mean())


class Contest:
    def __init__(self, key: str, question: Question, rows: Sequence[Row], split: Split, rows_needed: int) -> None:
        self.key = key
        self.question = question
        self.split = split
        self.candidates: dict[str, list[Candidate]] = {}
        """By the title of their costliest source, cheapest first."""
        self.dropped: set[str] = set()
        self._rows = rows
        self.rows_needed = rows_needed

    @cached_property
    def outcomes(self) -> Array:
        return self.outcomes_of(self.split.training)

    @cached_property
    def counted(self) -> Array:
        """Hard rows would make every candidate look worse, and less sure, than it is on ordinary ones."""
        ordinary = np.array([not self._rows[index].hard for index in self.split.training])
        return ordinary if ordinary.sum() >= _LEAST_ORDINARY_ROWS else np.ones_like(ordinary)

    @property
    def all_candidates(self) -> list[Candidate]:
        return [candidate for group in self.candidates.values() for candidate in group]

    def outcomes_of(self, indices: Sequence[int]) -> Array:
        index_of = {outcome: index for index, outcome in enumerate(outcomes(self.question))}
        return np.array([index_of[self._rows[index].labels[self.key]] for index in indices], int)

    def training(self, rows: int) -> list[int]:
        """Those among the first `rows` rows of the data."""
        return [index for index in self.split.training if index < rows]

    def held(self, rows: int) -> list[int]:
        return [index for index in self.split.held if index < rows]

    def labels(self, rows: int) -> Labels:
        ordered = isinstance(self.question, Score)
        return Labels(self.outcomes[: len(self.training(rows))], len(outcomes(self.question)), ordered)

    def candidate(self, names: Sequence[str], parts: Sequence[Part], rows: int) -> Candidate:
        return self.scored(names, blend(parts, self.outcomes, self.counted), rows)

    def scored(self, names: Sequence[str], part: Part, rows: int) -> Candidate:
        errors = softmax(part.logits, axis=1)
        errors[np.arange(len(errors)), self.outcomes[: len(errors)]] -= 1
        return Candidate(tuple(names), part, rows, np.square(errors).sum(axis=1)[self.counted[: len(errors)]] / 2)

    def leader_before(self, title: str, rows: int) -> Candidate | None:
        """The best of the cheaper candidates that cover `rows` rows."""
        titles = [*self.candidates, title]
        cheaper = [each for before in titles[: titles.index(title)] for each in self.candidates[before]]
        return _best([each for each in cheaper if each.rows >= rows])

    def can_certify(self, candidate: Candidate) -> bool:
        return len(self.held(candidate.rows)) >= min(self.rows_needed, len(self.split.held))

    def choose(self, cost: Callable[[Head], float]) -> Candidate:
        """The cheapest that no other beats by more than noise; of those that cost the same, the best."""
        eligible = [each for each in self.all_candidates if self.can_certify(each)] or self.all_candidates
        # One that covers fewer rows is hard to beat for lack of evidence, so it has to win its place.
        most_rows = max(each.rows for each in eligible)
        complete = [each for each in eligible if each.rows == most_rows]
        eligible = complete + [each for each in eligible if all(each.beats(other) for other in complete)]
        unbeaten = [each for each in eligible if not any(other.beats(each) for other in eligible)] or eligible
        least = min(cost(each.part.head) for each in unbeaten)
        cheapest = [each for each in unbeaten if cost(each.part.head) == least]
        chosen = _best([each for each in cheapest if each.rows == max(other.rows for other in cheapest)])
        assert chosen
        return chosen


def open_contests(
    questions: Mapping[str, Question], rows: Sequence[Row], bounds: Mapping[str, Bounds]
) -> tuple[list[Contest], list[str]]:
    """One for each question whose labels can teach anything, and a note for each of the others."""
    contests, faults = [], []
    for key, question in questions.items():
        needed = max((rows_needed(rate, len(bounds[key])) for rate in bounds[key].values()), default=0)
        split = split_rows(rows, key, needed)
        answers = {rows[index].labels[key] for index in split.training}
        if len(split.training) < LEAST_TRAINING_ROWS:
            faults.append(f"{key!r} has {len(split.training)} labelled rows, and needs at least {LEAST_TRAINING_ROWS}.")
        elif len(answers) == 1:
            faults.append(f"{key!r} has the label {quote(answers.pop())} on every row, and needs other answers too.")
        else:
            contests.append(Contest(key, question, rows, split, needed))
    if not contests:
        raise InvalidRequestError(f"nothing to fit: {faults[0]} Label more rows.")
    return contests, [f"{fault} It is left to the language model, with no error bound." for fault in faults]


def _best(candidates: Sequence[Candidate]) -> Candidate | None:
    common = min((len(each.losses) for each in candidates), default=0)
    return min(candidates, key=lambda each: each.losses[:common].sum(), default=None)
