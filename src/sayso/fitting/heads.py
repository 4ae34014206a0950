"""A fitted head: from a state's features to one question's probabilities, and whether to accept the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.fitting.sources import Source, Vector
from sayso.readouts.shortlist import SIMILARITY_SCALE
from sayso.scoring import Decision, softmax

Array = NDArray[Any]

# A switch fades in over about this much cosine, so that rounding can never make a probability jump.
_FADE = 0.015
_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Term:
    """Adds `vector[columns] @ weights` to the logits. `columns` is sorted."""

    source: Source
    columns: Array
    weights: Array

    def logits(self, vector: Vector) -> Array:
        if isinstance(vector, np.ndarray):
            return _product(vector[self.columns], self.weights)
        places = np.searchsorted(self.columns, vector.indices).clip(max=len(self.columns) - 1)
        known = self.columns[places] == vector.indices
        return _product(vector.data[known], self.weights[places[known]])


@dataclass(frozen=True)
class Shortcut:
    """A cheap head that answers alone when its best probability is at least `confidence`, as `share` of rows were."""

    terms: tuple[Term, ...]
    bias: Array
    confidence: float
    share: float

    def probabilities(self, vectors: Mapping[Source, Vector]) -> Array:
        return _softmax(_logits(self.terms, self.bias, vectors))

    def trust(self, confidence: Any) -> Any:
        """The weight of its answer. It fades out as the doubt grows by half, so that no probability jumps."""
        return np.clip(1 - 2 * (self.confidence - confidence) / max(1 - self.confidence, 1e-4), 0, 1)


@dataclass(frozen=True)
class Neighbourhood:
    """What the training rows looked like to an embedder. A head knows nothing of text that is far from all of them.

    The rows of `references` after the first `ordinary` were labelled `catch_all`, an index among the outcomes.
    """

    source: Source
    references: Array
    ordinary: int
    least_similarity: float
    catch_all: int | None

    def adjust(self, vector: Array, probabilities: Array) -> tuple[Array, bool]:
        """Gives the catch-all what is like no other option, and says whether the state is familiar."""
        similarities = _product(vector, self.references.T)
        if self.catch_all is not None:
            share = _switch(self.least_similarity - similarities[: self.ordinary].max())
            probabilities = (1 - share) * probabilities
            probabilities[self.catch_all] += share
        return probabilities, bool(similarities.max() >= self.least_similarity)


@dataclass(frozen=True)
class Newcomers:
    """Options with too few examples to be learnt. They get the states that are much closer to their `names`."""

    source: Source
    names: Array
    outcomes: Array
    least_lead: float

    def adjust(self, vector: Array, probabilities: Array) -> Array:
        similarities = _product(vector, self.names.T)
        share = _switch(self.lead(similarities, self.outcomes) - self.least_lead)
        probabilities = (1 - share) * probabilities
        probabilities[self.outcomes] += share * _softmax(SIMILARITY_SCALE * similarities[self.outcomes])
        return probabilities

    @staticmethod
    def lead(similarities: Array, outcomes: Array) -> Any:
        return similarities[..., outcomes].max(axis=-1) - np.delete(similarities, outcomes, axis=-1).max(axis=-1)


@dataclass(frozen=True)
class Head:
    """`readout_weight` scales the language model's own log-probabilities; at 0 the model is not asked.

    `thresholds` has, for each outcome, the least probability at which it is accepted, or None for never.
    """

    terms: tuple[Term, ...]
    bias: Array
    readout_weight: float = 0.0
    shortcut: Shortcut | None = None
    newcomers: Newcomers | None = None
    neighbourhood: Neighbourhood | None = None
    thresholds: tuple[float | None, ...] | None = None

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys([*self.first_sources, *(term.source for term in self.terms)]))

    @property
    def first_sources(self) -> list[Source]:
        """Those that every state needs."""
        parts = *(self.shortcut or self).terms, self.newcomers, self.neighbourhood
        return list(dict.fromkeys(part.source for part in parts if part))

    def is_settled(self, vectors: Mapping[Source, Vector]) -> bool:
        """Whether the vectors of `first_sources` are all that `decide` needs."""
        return bool(self.shortcut and self.shortcut.trust(self.shortcut.probabilities(vectors).max()) == 1)

    def decide(self, vectors: Mapping[Source, Vector], readout: Sequence[float] | Array | None) -> Decision:
        probabilities, familiar = self._learnt(vectors, readout), True
        if self.newcomers:
            probabilities = self.newcomers.adjust(vectors[self.newcomers.source], probabilities)
        if self.neighbourhood:
            probabilities, familiar = self.neighbourhood.adjust(vectors[self.neighbourhood.source], probabilities)
        if self.thresholds is None:
            return Decision(probabilities.tolist())
        threshold = self.thresholds[probabilities.argmax()]
        sure = threshold is not None and float(probabilities.max()) >= threshold
        return Decision(probabilities.tolist(), familiar and sure)

    def _learnt(self, vectors: Mapping[Source, Vector], readout: Sequence[float] | Array | None) -> Array:
        probabilities, trust = np.zeros(len(self.bias)), 0.0
        if self.shortcut:
            probabilities = self.shortcut.probabilities(vectors)
            trust = self.shortcut.trust(probabilities.max())
        if trust < 1:
            logits = _logits(self.terms, self.bias, vectors)
            if readout is not None:
                logits = logits + self.readout_weight * log_probabilities(readout)
            probabilities = trust * probabilities + (1 - trust) * _softmax(logits)
        return probabilities


def _logits(terms: Sequence[Term], bias: Array, vectors: Mapping[Source, Vector]) -> Array:
    return sum((term.logits(vectors[term.source]) for term in terms), start=bias)


def _softmax(logits: Array) -> Array:
    return np.array(softmax(logits.tolist()))


def log_probabilities(probabilities: Sequence[float] | Array) -> Array:
    logs: Array = np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    return logs


def _switch(excess: float) -> float:
    return float(1 + np.tanh(excess / _FADE / 2)) / 2


def _product(vector: Array, matrix: Array) -> Array:
    # `@` would wake BLAS's threads, which then spin on the cores that the model needs.
    product: Array = np.einsum("i,ij->j", vector, matrix)
    return product
