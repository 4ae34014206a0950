"""Spends the time budget: cheap sources first, and each costly one on a sample that grows only while it might win."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

from sayso.bulk.runner import OnProgress
from sayso.core.questions import outcomes
from sayso.lm.prompts.options import option_texts
from sayso.models.encoders.specs import EmbedderFeatures, HiddenFeatures
from sayso.training.dataset import LEAST_TRAINING_ROWS
from sayso.training.learners import ClassPrior, Learner, LinearLearner, NameSimilarity, OutOfFold, ReadoutLearner
from sayso.training.selection import Candidate, ModelSelection
from sayso.training.sources import EncoderSource, ReadoutSource, Source

# Every source has its turn on this many rows before any gets more.
_FIRST_ROUND_ROWS = 2000
_SAMPLE_ROWS = 150
_ROWS_AN_ANSWER_IN_A_SAMPLE = 3
# The readout has only a temperature and biases to learn.
_READOUT_SAMPLES = (24, 48, 96)
# Below this Brier score there is nothing left to win.
_PERFECT = 0.002


class Search:
    def __init__(self, selections: Sequence[ModelSelection], rows: int, deadline: float, report: OnProgress) -> None:
        self.unfinished: dict[str, float] = {}
        """The sources that ran out of time, each with the seconds that it would still need, as far as is known."""
        self._selections = selections
        self._rows = rows
        self._deadline = deadline
        self._report = report
        self._sources: list[EncoderSource] = []
        self._parts: dict[tuple[str, str, int], dict[str, list[OutOfFold]]] = {}
        self._training_seconds_a_row = 0.0

    def run(self, sources: Sequence[Source]) -> None:
        """`sources` go from the cheapest to the costliest."""
        self._sources = [source for source in sources if isinstance(source, EncoderSource)]
        # A question with few labels must get its first candidate in this round too.
        least_rows = [_rows_holding(each, LEAST_TRAINING_ROWS, self._rows) for each in self._selections]
        limit = max(_FIRST_ROUND_ROWS, *least_rows)
        for source in sources:
            self._advance(source, min(limit, self._rows), first_round=True)
        while True:
            limit *= 4
            for source in sources:
                self._advance(source, min(limit, self._rows), first_round=False)
            if limit >= self._rows:
                return

    def _advance(self, source: Source, limit: int, first_round: bool) -> None:
        with closing(source):
            if isinstance(source, EncoderSource):
                self._advance_encoder(source, limit)
            elif isinstance(source, ReadoutSource):
                self._advance_readout(source, first_round)

    def _hopeful(self, source: Source) -> list[ModelSelection]:
        def has_room(selection: ModelSelection) -> bool:
            leader = selection.leader_before(source.title, self._rows)
            # A handful of rows can all be right by luck.
            return not leader or len(leader.losses) < _SAMPLE_ROWS or float(leader.losses.mean()) > _PERFECT

        return [
            selection for selection in self._selections if source.title not in selection.dropped and has_room(selection)
        ]

    def _advance_encoder(self, source: EncoderSource, limit: int) -> None:
        scored = self._rows_scored(source)
        while scored < limit and (hopeful := self._hopeful(source)):
            rows = limit if source.is_cheap else min(limit, max(2 * scored, self._sample_rows(hopeful)))
            rows = limit if rows > 0.7 * limit else rows
            # Every question gets at least one candidate, whatever the budget.
            first = not all(selection.candidates for selection in self._selections)
            wanted, seconds_left = rows, self._deadline - time.monotonic()
            if not first and seconds_left < self._training_seconds_a_row * rows:
                # A cheap source takes as many more rows as there is time for.
                seconds_a_row = self._training_seconds_a_row + source.seconds_a_row
                rows = int(seconds_left / seconds_a_row) if source.is_cheap and seconds_left > 0 else 0
            deadline = math.inf if first else self._deadline - self._training_seconds_a_row * rows
            if rows <= scored:
                self._note_unfinished(source, self._rows - len(source.vectors))
                return
            source.of_texts([text for selection in hopeful for text in option_texts(selection.question)], deadline)
            source.grow(rows, deadline)
            reached = min(rows, len(source.vectors))
            if reached < wanted:
                self._note_unfinished(source, self._rows - len(source.vectors))
                if reached < max(1.1 * scored, min(wanted, _SAMPLE_ROWS) / 3):
                    return
                limit = reached
            self._score(source, reached, self._selections if reached == limit else hopeful, is_sample=reached < limit)
            scored = reached

    def _score(self, source: EncoderSource, rows: int, selections: Sequence[ModelSelection], is_sample: bool) -> None:
        started = time.monotonic()
        for done, selection in enumerate(selections):
            self._report(f"{source.title}: training on {rows} rows", done, len(selections))
            if len(selection.training(rows)) < LEAST_TRAINING_ROWS:
                continue
            # On a sample, the cheaper sources learn from that sample too, or none that came later could keep up.
            rival = self._rival(selection, source, rows) if is_sample else selection.leader_before(source.title, rows)
            found = []
            for name, parts in self._variants(selection, source, rows).items():
                found.append(selection.candidate([name], [*parts, ClassPrior().fit([], selection.labels(rows))], rows))
                if rival:
                    found.append(selection.candidate([*rival.names, name], [rival.fitted, *parts], rows))
            selection.candidates[source.title] = found
            selection.dropped.discard(source.title)
            if is_sample and rival and not any(candidate.might_beat(rival) for candidate in found):
                selection.dropped.add(source.title)
        self._training_seconds_a_row = (time.monotonic() - started) / rows * len(self._selections) / len(selections)

    def _variants(self, selection: ModelSelection, source: EncoderSource, rows: int) -> dict[str, list[OutOfFold]]:
        """The parts that a source gives, by name. A language model gives a set for each depth."""
        if (key := (selection.key, source.title, rows)) not in self._parts:
            spec, labels = source.spec, selection.labels(rows)
            vectors = source.vectors_of(selection.key, selection.training(rows))
            names = source.of_texts(option_texts(selection.question))
            blocks = {source.title: [slice(None)]}
            if isinstance(spec, HiddenFeatures):
                blocks = {f"{source.title} layer {depth}": own for depth, own in spec.blocks(len(vectors[0])).items()}
            self._parts[key] = {}
            for name, own in blocks.items():
                learners: list[Learner] = [LinearLearner(spec, block, names) for block in own]
                if names and isinstance(spec, EmbedderFeatures):
                    learners.append(NameSimilarity(spec, names))
                self._parts[key][name] = [learner.fit(vectors, labels) for learner in learners]
        return self._parts[key]

    def _rival(self, selection: ModelSelection, source: EncoderSource, rows: int) -> Candidate | None:
        if not (leader := selection.leader_before(source.title, rows)):
            return None
        cheaper = [each for each in self._sources if any(map(each.gives, leader.head.inputs))]
        variants = {name: own for each in cheaper for name, own in self._variants(selection, each, rows).items()}
        parts = [part for name in leader.names for part in variants.get(name, [])]
        return selection.candidate(leader.names, [*parts, ClassPrior().fit([], selection.labels(rows))], rows)

    def _advance_readout(self, source: ReadoutSource, first_round: bool) -> None:
        """After the first round, it goes on only where it needs more held rows to certify."""
        for sample in _READOUT_SAMPLES if first_round else [self._rows]:
            hopeful = [selection for selection in self._hopeful(source) if first_round or selection.split.held]
            reach = {selection: _rows_holding(selection, sample, self._rows) for selection in hopeful}
            wanted = {
                selection.key: [*selection.training(rows), *selection.held(rows)] for selection, rows in reach.items()
            }
            first = not all(selection.candidates for selection in self._selections)
            source.grow(wanted, math.inf if first else self._deadline)
            missing = {key: [each for each in wanted[key] if each not in source.probabilities[key]] for key in wanted}
            for selection, rows in reach.items():
                self._score_readout(selection, source, min(missing[selection.key], default=rows))
            if rows_missing := sum(map(len, missing.values())):
                self._note_unfinished(source, rows_missing)
                return

    def _score_readout(self, selection: ModelSelection, source: ReadoutSource, rows: int) -> None:
        training = selection.training(rows)
        if len(training) < min(len(selection.split.training), _READOUT_SAMPLES[0] // 2):
            return
        readout = ReadoutLearner().fit(source.vectors_of(selection.key, training), selection.labels(rows))
        found = [selection.candidate([source.title], [readout], rows)]
        if leader := selection.leader_before(source.title, rows):
            found.append(selection.candidate([*leader.names, source.title], [leader.fitted, readout], rows))
            if len(training) < len(selection.split.training) and not any(each.might_beat(leader) for each in found):
                selection.dropped.add(source.title)
        selection.candidates[source.title] = found

    def _rows_scored(self, source: EncoderSource) -> int:
        groups = [selection.candidates.get(source.title, []) for selection in self._selections]
        return max((candidate.rows for group in groups for candidate in group), default=0)

    def _sample_rows(self, selections: Sequence[ModelSelection]) -> int:
        def wanted(selection: ModelSelection) -> int:
            return max(_SAMPLE_ROWS, _ROWS_AN_ANSWER_IN_A_SAMPLE * len(outcomes(selection.question)))

        return min(_rows_holding(selection, wanted(selection), self._rows) for selection in selections)

    def _note_unfinished(self, source: Source, rows_left: int) -> None:
        self.unfinished[source.title] = source.seconds_a_row * rows_left + self._training_seconds_a_row * self._rows


def _rows_holding(selection: ModelSelection, training_rows: int, rows: int) -> int:
    """How many of the first rows of the data it takes to hold that many of the question's training rows."""
    training = selection.split.training
    return training[training_rows] if training_rows < len(training) else rows
