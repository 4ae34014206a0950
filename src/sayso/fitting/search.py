"""Spends the time budget: cheap sources first, and each costly one on a sample that grows only while it might win."""

import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from sayso.fitting.blending import Part
from sayso.fitting.choices import OnProgress
from sayso.fitting.contest import Candidate, Contest
from sayso.fitting.dataset import LEAST_TRAINING_ROWS
from sayso.fitting.features import Clock, FeatureColumn, ReadoutColumn
from sayso.fitting.heads import Head, log_probabilities
from sayso.fitting.linear import frequency_part, names_part, trained_part
from sayso.fitting.sources import HiddenSource
from sayso.readouts.shortlist import option_texts

Column = FeatureColumn | ReadoutColumn

# Every source has its turn on this many rows before any gets more.
_FIRST_ROUND_ROWS = 2000
_SAMPLE_ROWS = 150
_ROWS_AN_ANSWER_IN_A_SAMPLE = 3
# The readout has only a temperature and biases to learn.
_READOUT_SAMPLES = (24, 48, 96)
# Below this Brier score there is nothing left to win.
_PERFECT = 0.002


class Search:
    def __init__(self, contests: Sequence[Contest], rows: int, clock: Clock, report: OnProgress) -> None:
        self.unfinished: dict[str, float | None] = {}
        """The sources that ran out of time, each with the seconds that it would still need, if known."""
        self._contests = contests
        self._rows = rows
        self._clock = clock
        self._report = report
        self._columns: list[FeatureColumn] = []
        self._parts: dict[tuple[str, str, int], dict[str, list[Part]]] = {}
        self._training_seconds_a_row = 0.0

    def run(self, columns: Sequence[Column]) -> None:
        """`columns` go from the cheapest to the costliest."""
        self._columns = [column for column in columns if isinstance(column, FeatureColumn)]
        # A question with few labels must get its first candidate in this round too.
        limit = max(
            _FIRST_ROUND_ROWS, *(_rows_holding(each, LEAST_TRAINING_ROWS, self._rows) for each in self._contests)
        )
        for column in columns:
            self._advance(column, min(limit, self._rows), first_round=True)
        while True:
            limit *= 4
            for column in columns:
                self._advance(column, min(limit, self._rows), first_round=False)
            if limit >= self._rows:
                return

    def _advance(self, column: Column, limit: int, first_round: bool) -> None:
        with closing(column):
            if isinstance(column, FeatureColumn):
                self._advance_features(column, limit)
            else:
                self._advance_readout(column, first_round)

    def _hopeful(self, column: Column) -> list[Contest]:
        def has_room(contest: Contest) -> bool:
            leader = contest.leader_before(column.title, self._rows)
            # A handful of rows can all be right by luck.
            return not leader or len(leader.losses) < _SAMPLE_ROWS or leader.losses.mean() > _PERFECT

        return [contest for contest in self._contests if column.title not in contest.dropped and has_room(contest)]

    def _advance_features(self, column: FeatureColumn, limit: int) -> None:
        scored = self._rows_scored(column)
        while scored < limit and (hopeful := self._hopeful(column)):
            rows = limit if column.is_cheap else min(limit, max(2 * scored, self._sample_rows(hopeful)))
            rows = limit if rows > 0.7 * limit else rows
            # Every question gets at least one candidate, whatever the budget.
            first = not all(contest.candidates for contest in self._contests)
            reserve = self._training_seconds_a_row * rows
            if not first and self._clock.seconds_left < reserve:
                self._note_unfinished(column, self._rows - len(column.vectors))
                return
            clock = None if first else Clock(self._clock.deadline - reserve)
            column.keep_texts([text for contest in hopeful for text in option_texts(contest.question)], clock)
            column.grow(rows, clock)
            reached = min(rows, len(column.vectors))
            if reached < rows:
                self._note_unfinished(column, self._rows - len(column.vectors))
                if reached < max(1.1 * scored, min(rows, _SAMPLE_ROWS) / 3):
                    return
                limit = reached
            self._score(column, reached, self._contests if reached == limit else hopeful, is_sample=reached < limit)
            scored = reached

    def _score(self, column: FeatureColumn, rows: int, contests: Sequence[Contest], is_sample: bool) -> None:
        started = time.monotonic()
        for done, contest in enumerate(contests):
            self._report(f"{column.title}: training on {rows} rows", done, len(contests))
            if len(contest.training(rows)) < LEAST_TRAINING_ROWS:
                continue
            # On a sample, the cheaper sources learn from that sample too, or none that came later could keep up.
            rival = self._rival(contest, column, rows) if is_sample else contest.leader_before(column.title, rows)
            found = []
            for name, parts in self._variants(contest, column, rows).items():
                found.append(contest.candidate([name], [*parts, frequency_part(contest.labels(rows))], rows))
                if rival:
                    found.append(contest.candidate([*rival.names, name], [rival.part, *parts], rows))
            contest.candidates[column.title] = found
            contest.dropped.discard(column.title)
            if is_sample and rival and not any(candidate.might_beat(rival) for candidate in found):
                contest.dropped.add(column.title)
        self._training_seconds_a_row = (time.monotonic() - started) / rows * len(self._contests) / len(contests)

    def _variants(self, contest: Contest, column: FeatureColumn, rows: int) -> dict[str, list[Part]]:
        """The parts that a source gives, by name. A language model gives a set for each depth."""
        if (key := (contest.key, column.title, rows)) not in self._parts:
            source, labels = column.source, contest.labels(rows)
            vectors = [column.vectors[index] for index in contest.training(rows)]
            names = column.of_texts(option_texts(contest.question))
            blocks = {column.title: [slice(None)]}
            if isinstance(source, HiddenSource):
                blocks = {f"{column.title} layer {depth}": own for depth, own in source.blocks(len(vectors[0])).items()}
            prior = [names_part(source, vectors, names)] if names and source.kind == "embedder" else []
            self._parts[key] = {
                name: [*(trained_part(source, block, vectors, names, labels) for block in own), *prior]
                for name, own in blocks.items()
            }
        return self._parts[key]

    def _rival(self, contest: Contest, column: FeatureColumn, rows: int) -> Candidate | None:
        if not (leader := contest.leader_before(column.title, rows)):
            return None
        cheaper = [each for each in self._columns if any(map(each.gives, leader.part.head.sources))]
        variants = {name: own for each in cheaper for name, own in self._variants(contest, each, rows).items()}
        parts = [part for name in leader.names for part in variants.get(name, [])]
        return contest.candidate(leader.names, [*parts, frequency_part(contest.labels(rows))], rows)

    def _advance_readout(self, column: ReadoutColumn, first_round: bool) -> None:
        """After the first round, it goes on only where it needs more held rows to certify."""
        for sample in _READOUT_SAMPLES if first_round else [self._rows]:
            hopeful = [contest for contest in self._hopeful(column) if first_round or contest.split.held]
            reach = {contest: _rows_holding(contest, sample, self._rows) for contest in hopeful}
            wanted = {contest.key: [*contest.training(rows), *contest.held(rows)] for contest, rows in reach.items()}
            first = not all(contest.candidates for contest in self._contests)
            column.grow(wanted, None if first else self._clock)
            missing = {key: [each for each in wanted[key] if each not in column.probabilities[key]] for key in wanted}
            for contest, rows in reach.items():
                self._score_readout(contest, column, min(missing[contest.key], default=rows))
            if rows_missing := sum(map(len, missing.values())):
                self._note_unfinished(column, rows_missing)
                return

    def _score_readout(self, contest: Contest, column: ReadoutColumn, rows: int) -> None:
        training = contest.training(rows)
        if len(training) < min(len(contest.split.training), _READOUT_SAMPLES[0] // 2):
            return
        logits = log_probabilities(np.stack([column.probabilities[contest.key][index] for index in training]))
        readout = Part(logits, Head((), np.zeros(logits.shape[1]), readout_weight=1.0))
        found = [contest.candidate([column.title], [readout], rows)]
        if leader := contest.leader_before(column.title, rows):
            found.append(contest.candidate([*leader.names, column.title], [leader.part, readout], rows))
            if len(training) < len(contest.split.training) and not any(each.might_beat(leader) for each in found):
                contest.dropped.add(column.title)
        contest.candidates[column.title] = found

    def _rows_scored(self, column: FeatureColumn) -> int:
        groups = [contest.candidates.get(column.title, []) for contest in self._contests]
        return max((candidate.rows for group in groups for candidate in group), default=0)

    def _sample_rows(self, contests: Sequence[Contest]) -> int:
        def wanted(contest: Contest) -> int:
            return max(_SAMPLE_ROWS, _ROWS_AN_ANSWER_IN_A_SAMPLE * contest.labels(0).count)

        return min(_rows_holding(contest, wanted(contest), self._rows) for contest in contests)

    def _note_unfinished(self, column: Column, rows_left: int) -> None:
        self.unfinished[column.title] = column.seconds_a_row * rows_left or None


def _rows_holding(contest: Contest, training_rows: int, rows: int) -> int:
    """How many of the first rows of the data it takes to hold that many of the question's training rows."""
    training = contest.split.training
    return training[training_rows] if training_rows < len(training) else rows
