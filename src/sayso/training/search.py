"""Spends the time budget: cheap sources first, and each costly one on a sample that grows only while it might pay."""

import math
import time
from collections.abc import Collection, Sequence
from contextlib import closing

import numpy as np

from sayso.bulk.runner import OnProgress
from sayso.config import FeatureKind
from sayso.core.questions import outcomes
from sayso.lm.prompts.options import option_texts
from sayso.models.encoders.specs import EmbedderFeatures, HiddenFeatures
from sayso.models.fitted.heads import READOUT
from sayso.training.dataset import LEAST_TRAINING_ROWS
from sayso.training.learners import Learner, LinearLearner, NameSimilarity, ReadoutLearner
from sayso.training.second_opinion import SecondOpinion
from sayso.training.selection import SECOND_OPINION_PRICE, Member, ModelSelection, Price
from sayso.training.sources import EncoderSource, ReadoutSource, Source, Sources, TunedSource
from sayso.training.tuning import OutOfTimeError

# Every source has its turn on this many rows before any gets more.
_FIRST_ROUND_ROWS = 2000
_SAMPLE_ROWS = 150
_ROWS_AN_ANSWER_IN_A_SAMPLE = 3
# The readout has only a weight and biases to learn.
_READOUT_SAMPLES = (24, 48, 96, 192)
# Where a constant answer has a loss of 1.
_WEAK_LOSS = 0.5
_FAR_AHEAD = Price(0.15)


class Search:
    def __init__(
        self, selections: Sequence[ModelSelection], sources: Sources, deadline: float, report: OnProgress
    ) -> None:
        self.unfinished: dict[str, float] = {}
        """The sources that ran out of time, each with the seconds that it would still need, as far as is known."""
        self._selections = selections
        self._sources = sources
        self._rows = len(selections[0].dataset.rows)
        self._deadline = deadline
        self._report = report
        self._encoders: list[EncoderSource] = []
        self._learnt: dict[tuple[str, str, int], Member] = {}
        self._training_seconds_a_row = 0.0

    def run(self, kinds: Collection[FeatureKind]) -> None:
        sources = self._sources.to_try(kinds)
        self._encoders = [each for each in sources if type(each) is EncoderSource]
        readout = next((each for each in sources if isinstance(each, ReadoutSource)), None)
        if readout and (few := [each for each in self._selections if each.has_few_rows]):
            # Their fit starts from the language model's answers, so those come before anything else.
            for sample in _READOUT_SAMPLES:
                if not self._read(readout, few, sample):
                    break
        # A question with few labels must get its first candidate in this round too.
        least_rows = [_rows_holding(each, LEAST_TRAINING_ROWS, self._rows) for each in self._selections]
        limit = max(_FIRST_ROUND_ROWS, *least_rows)
        cheap: list[Source] = [each for each in self._encoders if each.is_cheap]
        for source in cheap:
            self._advance(source, min(limit, self._rows))
        costly, largest = [each for each in sources if each not in cheap], self._sources.largest_model
        if readout and largest in costly and self._model_is_far_ahead(readout):
            costly.sort(key=lambda each: each is not largest)
        for source in costly:
            self._advance(source, min(limit, self._rows))
        while limit < self._rows:
            limit *= 4
            for selection in self._selections:
                selection.dropped |= self._costly_and_unused(selection, sources)
            for source in sources:
                self._advance(source, min(limit, self._rows))
        if readout:
            self._read_held_rows(readout)

    def _model_is_far_ahead(self, readout: ReadoutSource) -> bool:
        """If so, the sources in between are unlikely to catch up, and would spend the time that its states need."""
        pools = {each: each.leader() for each in self._selections if each.members and not each.has_few_rows}
        weak = [each for each, pool in pools.items() if pool.losses.mean() > _WEAK_LOSS]
        with closing(readout):
            self._read(readout, weak, _READOUT_SAMPLES[1])
        return any((no_fit := each.no_fit()) and no_fit.beats(pools[each], _FAR_AHEAD) for each in weak)

    def _advance(self, source: Source, limit: int) -> None:
        with closing(source):
            if isinstance(source, TunedSource):
                self._advance_tuned(source, limit)
            elif isinstance(source, EncoderSource):
                self._advance_encoder(source, limit)
            elif isinstance(source, ReadoutSource):
                self._advance_readout(source)

    @property
    def _own_deadline(self) -> float:
        """Every question gets at least one candidate, whatever the budget."""
        return self._deadline if all(selection.members for selection in self._selections) else math.inf

    def _costly_and_unused(self, selection: ModelSelection, sources: Sequence[Source]) -> set[str]:
        costly = {each.title for each in sources if not (isinstance(each, EncoderSource) and each.is_cheap)}
        return (costly & selection.members.keys()) - {*selection.leader().names}

    def _hopeful(self, source: Source) -> list[ModelSelection]:
        def has_hope(selection: ModelSelection) -> bool:
            if not selection.members:
                return True
            if source.title in selection.dropped:
                return False
            if selection.has_few_rows and source.needs_many_rows and READOUT in selection.members:
                return False
            if source.title not in selection.members and source.only_after & selection.members.keys():
                return bool(source.only_after & {*selection.leader().names}) and not selection.is_perfect()
            return not selection.is_perfect()

        return list(filter(has_hope, self._selections))

    def _advance_encoder(self, source: EncoderSource, limit: int) -> None:
        scored = self._rows_scored(source, self._selections)
        while scored < limit and (hopeful := self._hopeful(source)):
            rows = limit if source.is_cheap else min(limit, max(2 * scored, self._sample_rows(hopeful)))
            rows = limit if rows > 0.7 * limit else rows
            first = self._own_deadline == math.inf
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
            member = selection.members[source.title] = self._learn(selection, source, rows)
            selection.dropped.discard(source.title)
            if is_sample and not selection.might_pay(member, self._rivals(selection, member)):
                selection.dropped.add(source.title)
        self._training_seconds_a_row = (time.monotonic() - started) / rows * len(self._selections) / len(selections)

    def _learn(self, selection: ModelSelection, source: EncoderSource, rows: int) -> Member:
        """A language model gives two parts for each depth."""
        if (key := (selection.key, source.title, rows)) not in self._learnt:
            spec, labels = source.spec, selection.labels(rows)
            vectors = source.vectors_of(selection.key, selection.training(rows))
            names = source.of_texts(option_texts(selection.question))
            blocks = [slice(None)]
            if isinstance(spec, HiddenFeatures):
                blocks = [block for own in spec.blocks(len(vectors[0])).values() for block in own]
            learners: list[Learner] = [LinearLearner(spec, block, names) for block in blocks]
            if names and isinstance(spec, EmbedderFeatures):
                learners.append(NameSimilarity(spec, names))
            parts = [learner.fit(vectors, labels) for learner in learners]
            embeds_few = selection.has_few_rows and isinstance(spec, EmbedderFeatures)
            embeddings = {spec: np.stack(vectors)} if embeds_few else {}
            self._learnt[key] = Member(source.title, parts, rows, source.price, embeddings)
        return self._learnt[key]

    def _rivals(self, selection: ModelSelection, member: Member) -> list[Member]:
        """The other encoders learn from the same sample, or none that came later could keep up."""
        live = {each.name: each for each in selection.live_members if each is not member and each.rows >= member.rows}
        rivals = [self._learn(selection, each, member.rows) for each in self._encoders if each.title in live]
        return [*rivals, live[READOUT]] if READOUT in live else rivals

    def _advance_tuned(self, source: TunedSource, rows: int) -> None:
        if source.title in self.unfinished or not self._hopeful(source):
            return
        if time.monotonic() >= self._own_deadline:
            self._note_unfinished(source, self._rows)
            return
        try:
            heads = source.tune(rows, self._own_deadline)
        except OutOfTimeError as error:
            self.unfinished[source.title] = error.seconds_needed
            return
        for selection in self._selections:
            selection.members[source.title] = Member(source.title, [heads[selection.key]], rows, source.price)
            selection.dropped.discard(source.title)

    def _advance_readout(self, source: ReadoutSource) -> None:
        opinions = self._second_opinions(source)
        for sample in _READOUT_SAMPLES:
            if not self._read(source, self._hopeful(source), sample):
                return
            if sample == _READOUT_SAMPLES[0]:
                self._ask_where_unsure(source, list(opinions.values()))
                continue
            for selection in self._selections:
                if (member := selection.members.get(READOUT)) and not selection.has_few_rows:
                    others = [each for each in selection.live_members if each is not member]
                    if selection in opinions:
                        is_needed = selection.trails_no_fit(selection.with_second_opinion(selection.pool(others)))
                    else:
                        is_needed = selection.might_pay(member, others)
                    if not is_needed:
                        selection.dropped.add(READOUT)

    def _second_opinions(self, source: ReadoutSource) -> dict[ModelSelection, SecondOpinion]:
        """One from an earlier round rests on a pool that has been replaced. If it paid, it is tried again."""
        hopeful, opinions = self._hopeful(source), {}
        for selection in (each for each in self._selections if each.members):
            leader = selection.leader()
            is_wanted = selection in hopeful or selection.with_second_opinion(leader) is not leader
            selection.second_opinion = None
            if is_wanted and (opinion := SecondOpinion.after(selection, leader)):
                opinions[selection] = opinion
        return opinions

    def _ask_where_unsure(self, source: ReadoutSource, opinions: Sequence[SecondOpinion]) -> None:
        """The last round is for those that pay, and goes on to all the rows that a certificate can use."""
        hope = Price(SECOND_OPINION_PRICE.share, errors=-1)
        for sample in (*_READOUT_SAMPLES[1:], self._rows):
            if sample == self._rows:
                paying = (each for each in opinions if each.beats_first(SECOND_OPINION_PRICE))
                opinions = [each for each in paying if each.selection.split.held]
            wanted = {each.selection.key: each.rows_to_ask(each.reach(sample), self._sources) for each in opinions}
            source.grow(wanted, self._deadline)
            if missing := sum(row not in source.probabilities[key] for key in wanted for row in wanted[key]):
                self._note_unfinished(source, missing)
                return
            for each in opinions:
                each.learn(each.reach(sample), source.probabilities[each.selection.key])
            opinions = [each for each in opinions if each.beats_first(hope)]

    def _read_held_rows(self, source: ReadoutSource) -> None:
        """A question that keeps the readout needs its answers on the held rows too, to certify them."""
        keeping = [each for each in self._selections if each.split.held and READOUT in each.leader().names]
        with closing(source):
            self._read(source, keeping, self._rows)

    def _read(self, source: ReadoutSource, selections: Sequence[ModelSelection], sample: int) -> bool:
        """Whether there was time for that many training rows of each question, and the held rows among them."""
        reach = {each: _rows_holding(each, sample, self._rows) for each in selections}
        reach = {each: rows for each, rows in reach.items() if rows > self._rows_scored(source, [each])}
        wanted = {each.key: [*each.training(rows), *each.held(rows)] for each, rows in reach.items()}
        is_first = not all(each.members for each in reach)
        source.grow(wanted, math.inf if is_first else self._deadline)
        missing = {key: [each for each in wanted[key] if each not in source.probabilities[key]] for key in wanted}
        for selection, rows in reach.items():
            training = selection.training(rows := min(missing[selection.key], default=rows))
            if len(training) >= min(len(selection.split.training), _READOUT_SAMPLES[0] // 2):
                part = ReadoutLearner().fit(source.vectors_of(selection.key, training), selection.labels(rows))
                selection.members[READOUT] = Member(READOUT, [part], rows, source.price)
        if rows_missing := sum(map(len, missing.values())):
            self._note_unfinished(source, rows_missing)
        return not rows_missing

    def _rows_scored(self, source: Source, selections: Sequence[ModelSelection]) -> int:
        return max((each.members[source.title].rows for each in selections if source.title in each.members), default=0)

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
