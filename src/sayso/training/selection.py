"""Model selection: one question's candidates, and the choice among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sayso.core.questions import Question
from sayso.data.labelled import TooFewLabelsError
from sayso.errors import quote
from sayso.models.fitted.heads import Array, Cascade, Head
from sayso.training.bounds import Bounds
from sayso.training.dataset import LEAST_TRAINING_ROWS, Dataset, DistinctRow, Labels
from sayso.training.learners import OutOfFold, stack
from sayso.training.proofs import risk_of, rows_needed

# A gain is noise unless it exceeds this many standard errors, plus this much Brier score.
_STANDARD_ERRORS = 1.0
_NEGLIGIBLE_GAIN = 0.001
# A sample grows only while its candidate might take this share off the loss.
_WORTHWHILE_SHARE = 0.05
# With fewer ordinary rows than this, the rows picked for being hard count in the scores too.
LEAST_ORDINARY_ROWS = 30


@dataclass(frozen=True, eq=False)
class Candidate:
    """It covers the first `rows` rows of the data. `losses` has the Brier score of each counted one."""

    names: tuple[str, ...]
    fitted: OutOfFold
    rows: int
    losses: Array
    cascade: Cascade | None = None

    @property
    def name(self) -> str:
        return " + ".join(self.names)

    @cached_property
    def head(self) -> Head:
        return Head(predictor=self.fitted.predictor, cascade=self.cascade)

    def gain_over(self, other: Candidate) -> tuple[float, float]:
        """On the rows that both cover: the fall in loss, and its standard error."""
        common = min(len(self.losses), len(other.losses))
        gains = other.losses[:common] - self.losses[:common]
        if common < 2:
            return 0.0, np.inf
        return float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(common))

    def beats(self, other: Candidate) -> bool:
        gain, error = self.gain_over(other)
        # A small sample is looked at several times as it grows, which gives luck as many chances.
        errors = _STANDARD_ERRORS * (2 if 2 * self.rows < other.rows else 1)
        return gain > errors * error + _NEGLIGIBLE_GAIN

    def might_beat(self, other: Candidate) -> bool:
        gain, error = self.gain_over(other)
        return gain + _STANDARD_ERRORS * error > _NEGLIGIBLE_GAIN + _WORTHWHILE_SHARE * float(other.losses.mean())


class ModelSelection:
    def __init__(self, key: str, dataset: Dataset) -> None:
        self.key = key
        self.dataset = dataset
        self.question = dataset.questions[key]
        self.split = dataset.splits[key]
        self.rows_needed = dataset.rows_needed[key]
        self.outcomes = dataset.outcomes[key][self.split.training]
        self.candidates: dict[str, list[Candidate]] = {}
        """By the title of their costliest source, cheapest first."""
        self.dropped: set[str] = set()
        # Hard rows would make every candidate look worse, and less sure, than it is on ordinary ones.
        ordinary = np.array([not dataset.rows[index].hard for index in self.split.training])
        self.counted = ordinary if ordinary.sum() >= LEAST_ORDINARY_ROWS else np.ones_like(ordinary)

    @property
    def all_candidates(self) -> list[Candidate]:
        return [candidate for group in self.candidates.values() for candidate in group]

    def training(self, rows: int) -> list[int]:
        """Those among the first `rows` rows of the data."""
        return self.dataset.training(self.key, rows)

    def held(self, rows: int) -> list[int]:
        return [index for index in self.split.held if index < rows]

    def labels(self, rows: int) -> Labels:
        return self.dataset.labels(self.key, rows)

    def candidate(self, names: Sequence[str], parts: Sequence[OutOfFold], rows: int) -> Candidate:
        return self.scored(names, stack(parts, self.outcomes, self.counted), rows)

    def scored(self, names: Sequence[str], fitted: OutOfFold, rows: int, cascade: Cascade | None = None) -> Candidate:
        errors = softmax(fitted.logits, axis=1)
        errors[np.arange(len(errors)), self.outcomes[: len(errors)]] -= 1
        losses = np.square(errors).sum(axis=1) / 2
        return Candidate(tuple(names), fitted, rows, losses[self.counted[: len(errors)]], cascade)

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
        least = min(cost(each.head) for each in unbeaten)
        cheapest = [each for each in unbeaten if cost(each.head) == least]
        chosen = _best([each for each in cheapest if each.rows == max(other.rows for other in cheapest)])
        assert chosen
        return chosen


def start_selections(
    questions: Mapping[str, Question], rows: Sequence[DistinctRow], bounds: Mapping[str, Bounds]
) -> tuple[Dataset, list[ModelSelection], list[str]]:
    """One for each question whose labels can teach anything, and a note for each of the others."""
    risk = risk_of(1, sum(map(len, bounds.values())) or 1)
    needed = {key: max((rows_needed(rate, risk) for rate in own.values()), default=0) for key, own in bounds.items()}
    faults: list[str] = []
    # Rows are held out for no question that is left out, so the rows are split again without it.
    while needed:
        dataset = Dataset(rows, {key: questions[key] for key in needed}, needed)
        found = {key: fault for key in needed if (fault := _fault(key, dataset))}
        if not found:
            notes = [f"{fault} It is left to the language model, with no error bound." for fault in faults]
            return dataset, [ModelSelection(key, dataset) for key in needed], notes
        faults += found.values()
        needed = {key: count for key, count in needed.items() if key not in found}
    raise TooFewLabelsError(f"nothing to fit: {faults[0]} Label more rows.")


def _fault(key: str, dataset: Dataset) -> str | None:
    labels = [dataset.rows[index].labels[key] for index in dataset.splits[key].training]
    if len(labels) < LEAST_TRAINING_ROWS:
        return f"{key!r} has {len(labels)} labelled rows, and needs at least {LEAST_TRAINING_ROWS}."
    if len(set(labels)) == 1:
        return f"{key!r} has the label {quote(labels[0])} on every row, and needs other answers too."
    return None


def _best(candidates: Sequence[Candidate]) -> Candidate | None:
    common = min((len(each.losses) for each in candidates), default=0)
    return min(candidates, key=lambda each: each.losses[:common].sum(), default=None)
