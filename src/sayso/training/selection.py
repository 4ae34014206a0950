"""Model selection for one question. Every source joins a pool, and a costly one leaves once the others match it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sayso.core.questions import Question, Score
from sayso.data.labelled import TooFewLabelsError
from sayso.errors import quote
from sayso.models.encoders.specs import FeatureSpec
from sayso.models.fitted.heads import READOUT, Array, Cascade, Head, log_probabilities
from sayso.training.bounds import Bounds
from sayso.training.dataset import FEW_ROWS, LEAST_TRAINING_ROWS, Dataset, DistinctRow, Labels
from sayso.training.learners import ClassPrior
from sayso.training.proofs import Predicted, risk_of, rows_needed
from sayso.training.stacking import Offset, OutOfFold, Part, stack

NO_FIT = "no fit"
# With fewer ordinary rows than this, the rows picked for being hard count in the scores too.
LEAST_ORDINARY_ROWS = 30
# With fewer rows, a cut that looks harmless may only be lucky.
LEAST_ROWS_FOR_A_CASCADE = 300

# A comparison says nothing of finding the rarer answers unless this many of its rows have one.
_LEAST_CASES = 5
# Where a constant answer has a loss of 1.
_NEGLIGIBLE_GAIN = 0.002
_PERFECT = 0.01
# A handful of rows can all be right by luck.
_LEAST_ROWS_TO_BE_PERFECT = 150
# Of an even split of the rows. An answer that is rarer still gains no more weight in the loss.
_LEAST_SHARE = 0.05
# The standard deviation of a weight that a few rows should not move far.
_FIRM = 0.3
# The weight that a head is expected to have beside the readout before any row says otherwise, and its deviation.
_BESIDE_THE_READOUT = 0.25
_DEVIATION_BESIDE_THE_READOUT = 0.2


@dataclass(frozen=True)
class Price:
    """What a source must take off the loss, for the time that it adds to every answer: a share, and standard errors."""

    share: float = 0.0
    errors: float = 0.0


_AS_GOOD = Price(0.03)
# Less than the readout's own, since most states are spared it.
SECOND_OPINION_PRICE = Price(0.05, errors=1)


@dataclass(frozen=True, eq=False)
class Member:
    """What one source adds to a pool, from the first `rows` rows of the data."""

    name: str
    parts: Sequence[OutOfFold]
    rows: int
    price: Price
    embeddings: Mapping[FeatureSpec, Array] = field(default_factory=dict)
    """Of the training rows, where they are few."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """`fitted` covers the training rows that all its members do, and `losses` has the loss of each counted one."""

    name: str
    members: tuple[Member, ...]
    fitted: OutOfFold
    losses: Array
    cascade: Cascade | None = None

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def rows(self) -> int:
        """How many of the first rows of the data every member has read."""
        return min(member.rows for member in self.members)

    @property
    def rows_learnt(self) -> int:
        return max(member.rows for member in self.members)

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

    def beats(self, other: Candidate, price: Price) -> bool:
        gain, error = self.gain_over(other)
        return gain > price.share * float(other.losses.mean()) + price.errors * error + _NEGLIGIBLE_GAIN


class ModelSelection:
    def __init__(self, key: str, dataset: Dataset) -> None:
        self.key = key
        self.dataset = dataset
        self.question = dataset.questions[key]
        self.split = dataset.splits[key]
        self.rows_needed = dataset.rows_needed[key]
        self.outcomes = dataset.outcomes[key][self.split.training]
        self.members: dict[str, Member] = {}
        """By the title of their source."""
        self.dropped: set[str] = set()
        """The sources that were not worth more rows than their sample."""
        self.second_opinion: Candidate | None = None
        """A pool, and then the language model on the states that it is unsure of."""
        # Hard rows would make every candidate look worse, and less sure, than it is on ordinary ones.
        ordinary = np.array([not dataset.rows[index].hard for index in self.split.training])
        self.counted = ordinary if ordinary.sum() >= LEAST_ORDINARY_ROWS else np.ones_like(ordinary)
        self._pools: dict[frozenset[Member], Candidate] = {}

    @property
    def has_few_rows(self) -> bool:
        return len(self.outcomes) < FEW_ROWS

    @property
    def live_members(self) -> list[Member]:
        return _by_price([member for member in self.members.values() if member.name not in self.dropped])

    def training(self, rows: int) -> list[int]:
        """Those among the first `rows` rows of the data."""
        return self.dataset.training(self.key, rows)

    def held(self, rows: int) -> list[int]:
        return [index for index in self.split.held if index < rows]

    def labels(self, rows: int) -> Labels:
        return self.dataset.labels(self.key, rows)

    def predicted(self, candidate: Candidate) -> Predicted:
        """Out of fold, on the counted rows."""
        rows = len(candidate.fitted.logits)
        return Predicted.of(softmax(candidate.fitted.logits, axis=1), self.outcomes[:rows]).where(self.counted[:rows])

    def pool(self, members: Collection[Member]) -> Candidate:
        if (key := frozenset(members)) not in self._pools:
            members = _by_price(members)
            if self.has_few_rows and any(each.name == READOUT for each in members):
                parts, offset = _prior_for_few_rows(members)
            else:
                parts, offset = self._parts(members), Offset()
            fitted = stack(parts, offset, self.outcomes, self.counted)
            # One that got no weight is not in the predictor.
            used = [each for each in members if {*each.parts[-1].predictor.inputs} & {*fitted.predictor.inputs}]
            used = used or members[:1]
            self._pools[key] = self.scored(" + ".join(each.name for each in used), used, fitted)
        return self._pools[key]

    def no_fit(self) -> Candidate | None:
        """The language model's answers as they are, if it has been asked."""
        readout = self.members.get(READOUT)
        return self.scored(NO_FIT, [readout], readout.parts[0]) if readout else None

    def scored(
        self, name: str, members: Collection[Member], fitted: OutOfFold, cascade: Cascade | None = None
    ) -> Candidate:
        """The loss is a Brier score in which each answer counts alike, however rare. A constant answer gets 1.

        A score's is cumulative, so that a near miss costs less: the ranked probability score.
        """
        rows, count = fitted.logits.shape
        errors = softmax(fitted.logits, axis=1) - np.eye(count)[self.outcomes[:rows]]
        shares = np.bincount(self.outcomes[self.counted], minlength=count) / self.counted.sum()
        if isinstance(self.question, Score):
            errors, shares = errors.cumsum(axis=1)[:, :-1], shares.cumsum()[:-1]
        variances = np.maximum(shares * (1 - shares), max(_LEAST_SHARE / count, 0.5 / self.counted.sum()))
        losses = (np.square(errors) / variances).mean(axis=1)
        return Candidate(name, tuple(_by_price(members)), fitted, losses[self.counted[:rows]], cascade)

    def leader(self, free: Collection[str] = (), certifying: bool = False) -> Candidate:
        """The pool, less the members that are not worth their price. Those named `free` have none."""
        kept = self.live_members
        if certifying:
            kept = [member for member in kept if self.can_certify(member.rows)] or kept
        for member in [] if self.has_few_rows else kept[::-1]:
            others = [each for each in kept if each is not member]
            if others and not self._pays(member, others, Price() if member.name in free else member.price):
                kept = others
        pool, no_fit = self.pool(kept), self.no_fit()
        if no_fit and self.members[READOUT] in kept and not pool.beats(no_fit, Price()):
            return no_fit
        return pool

    def with_second_opinion(self, leader: Candidate) -> Candidate:
        """In place of the leader, if it is worth its price."""
        second = self.second_opinion
        if second and self.can_certify(second.rows) and second.beats(leader, SECOND_OPINION_PRICE):
            return second
        return leader

    def trails_no_fit(self, candidate: Candidate) -> bool:
        return bool((no_fit := self.no_fit()) and no_fit.beats(candidate, _AS_GOOD))

    def might_pay(self, member: Member, others: Sequence[Member]) -> bool:
        """Whether a member that has read only a sample deserves more rows."""
        rows = len(member.parts[0].logits)
        cases = (self.outcomes[:rows] != np.bincount(self.outcomes).argmax()).sum()
        return not others or cases < _LEAST_CASES or self._pays(member, others, Price(member.price.share, errors=-1))

    def is_perfect(self) -> bool:
        if not self.members or self.counted.sum() < _LEAST_ROWS_TO_BE_PERFECT:
            return False
        losses = self.leader().losses
        return len(losses) >= _LEAST_ROWS_TO_BE_PERFECT and float(losses.mean()) < _PERFECT

    def can_certify(self, rows: int) -> bool:
        """With the held rows among the first `rows` rows of the data."""
        return len(self.held(rows)) >= min(self.rows_needed, len(self.split.held))

    def _pays(self, member: Member, others: Sequence[Member], price: Price) -> bool:
        without = self.pool(others)
        # Whatever the language model costs, it stays until the others do as well as no fit.
        if member.name == READOUT and self.trails_no_fit(without):
            return True
        return self.pool([*others, member]).beats(without, price)

    def _parts(self, members: Sequence[Member]) -> list[Part]:
        readout = [each.parts[0] for each in members if each.name == READOUT]
        learnt = [each for each in members if each.name != READOUT]
        if readout and not learnt:
            return [_starting_from(readout[0])]
        if readout:
            return beside_the_readout(readout[0], self.pool(learnt).fitted)
        rows = min(each.rows for each in members)
        # A member that has read only a sample joins later, so that the others' weights are set on all their rows.
        if further := [each for each in members if each.rows > rows]:
            behind = [each for each in members if each not in further]
            return [Part(self.pool(further).fitted, 1.0, _FIRM), *_sharing(behind, 0.0)]
        class_prior = ClassPrior().fit([], self.labels(rows))
        return [*_sharing(members, 1.0), Part(class_prior, class_prior.usual_weight)]


def beside_the_readout(readout: OutOfFold, pool: OutOfFold) -> list[Part]:
    return [_starting_from(readout)._replace(mean=0.5), Part(pool, 0.7, _FIRM)]


def blended(cascade: Cascade, first: Array, later: Array) -> Array:
    """A cascade's logits, from those of its two stages."""
    quick = softmax(first, axis=1)
    trust = cascade.trust(quick.max(axis=1, keepdims=True))
    return log_probabilities(trust * quick + (1 - trust) * softmax(later, axis=1))


def _prior_for_few_rows(members: Sequence[Member]) -> tuple[list[Part], Offset]:
    """The pool starts as the readout. Firm biases, a head on the embeddings and the other members then correct it."""
    readout = next(each.parts[0] for each in members if each.name == READOUT)
    learnt = [each for each in members if each.name != READOUT]
    embeddings = {spec: vectors for each in learnt for spec, vectors in each.embeddings.items()}
    if readout.logits.shape[1] > 2:
        mean = _BESIDE_THE_READOUT
        offset = Offset(bias_deviation=1.0, vectors=embeddings, head_deviation=2.0)
    else:
        # With two answers, a head has seen only a row or two of the rarer one, and would vote it down.
        mean = 0.0
        # The wider a model's logits range, the further from zero its best cut may lie.
        offset = Offset(bias_deviation=max(1.0, 1.5 * _variation(readout)), vectors=embeddings, head_deviation=3.0)
    return [_starting_from(readout), *_sharing(learnt, mean, _DEVIATION_BESIDE_THE_READOUT)], offset


def _variation(fitted: OutOfFold) -> float:
    """Of the logits, from row to row. A confident model's is 1 or more."""
    centred = fitted.logits - fitted.logits.mean(axis=1, keepdims=True)
    return max(float(np.sqrt(centred.var(axis=0).mean())), 0.05)


def _starting_from(readout: OutOfFold) -> Part:
    """A timid model's logits may need a far greater weight."""
    return Part(readout, 1.0, max(_FIRM, 3 * (1 / _variation(readout) - 1)))


def _sharing(members: Sequence[Member], scale: float, deviation: float | None = None) -> list[Part]:
    """Parts mostly say the same thing, so together they count for no more than two of them."""
    parts = [part for member in members for part in member.parts]
    crowding = max(1.0, sum(part.usual_weight for part in parts) / 2)
    return [Part(part, scale * part.usual_weight / crowding, deviation) for part in parts]


def _by_price(members: Collection[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.price.share, member.name))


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
