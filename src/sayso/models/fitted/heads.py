"""A fitted head: predictors from a state's features to one question's logits, and the guards around them.

Each class is also the form in which it is stored.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sayso.core.scoring import Decision, softmax
from sayso.lm.readouts.shortlist import SIMILARITY_SCALE
from sayso.models.encoders.specs import SPARSE_ENTRY, FeatureSpec, Stored, StoredArray, Vector

Array = NDArray[Any]

READOUT: Final = "readout"
Input = FeatureSpec | Literal["readout"]
"""An encoder's vector, or the probabilities that the base model gives for the question."""
Features = Mapping[Input, Vector]

CASCADE_FADE = 1.5
"""With this many times the doubt that a cascade allows, its first stage has no say at all."""
_LEAST_PROBABILITY = 1e-12
# A switch fades in over about this much cosine, so that rounding can never make a probability jump.
_FADE = 0.015
# Not "none", "general" or "unknown", nor a description: they as often mean "harmless", which strange text is not.
_ANYTHING_ELSE = re.compile(r"others?|misc(ellaneous)?|(some|any|every)thing else|out of scope|oos|off topic|fallback")


class LinearPredictor(Stored):
    """Its logits are `vector[columns] @ weights`. `columns` is sorted."""

    kind: Literal["linear"] = "linear"
    input: FeatureSpec
    columns: StoredArray
    weights: StoredArray

    def logits(self, features: Features) -> Array:
        vector = features[self.input]
        if vector.dtype != SPARSE_ENTRY:
            return product(vector[self.columns], self.weights)
        places = np.searchsorted(self.columns, vector["column"]).clip(max=len(self.columns) - 1)
        known = self.columns[places] == vector["column"]
        return product(vector["value"][known], self.weights[places[known]])


class ReadoutPredictor(Stored):
    """The base model's own log-probabilities, times `weights`, which is the inverse of a temperature."""

    kind: Literal["readout"] = "readout"
    input: Literal["readout"] = READOUT
    weights: float = 1.0

    def logits(self, features: Features) -> Array:
        return self.weights * log_probabilities(features[READOUT])


Predictor = Annotated[LinearPredictor | ReadoutPredictor, Field(discriminator="kind")]
"""Each kind has an `input`, `logits`, and `weights` by which its logits scale."""


class Ensemble(Stored):
    """The sum of its members' logits, and a bias for each answer."""

    members: tuple[Predictor, ...] = ()
    bias: StoredArray

    @property
    def inputs(self) -> list[Input]:
        return list(dict.fromkeys(member.input for member in self.members))

    def probabilities(self, features: Features) -> Array:
        return array_softmax(sum((member.logits(features) for member in self.members), start=self.bias))


def array_softmax(logits: Array) -> Array:
    return np.array(softmax(logits.tolist()))


def log_probabilities(probabilities: Array) -> Array:
    logs: Array = np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    return logs


def product(vector: Array, matrix: Array) -> Array:
    # `@` would wake BLAS's threads, which then spin on the cores that the model needs.
    result: Array = np.einsum("i,ij->j", vector, matrix)
    return result


class Cascade(Stored):
    """A cheap predictor that answers alone when its best probability is at least `confidence`.

    That was so on `share` of the training rows.
    """

    predictor: Ensemble
    confidence: float
    share: float

    def trust(self, confidence: Any) -> Any:
        """The weight of its answer. It fades out as the doubt grows, so that no probability jumps."""
        fade = (CASCADE_FADE - 1) * max(1 - self.confidence, 1e-4)
        return np.clip(1 - (self.confidence - confidence) / fade, 0, 1)


class OutOfDistribution(Stored):
    """What the training rows looked like to an embedder. A head knows nothing of text that is far from all of them.

    The rows of `references` after the first `ordinary` were labelled `catch_all`, an index among the outcomes.
    """

    input: FeatureSpec
    references: StoredArray
    ordinary: int
    least_similarity: float
    catch_all: int | None

    def adjust(self, features: Features, probabilities: Array) -> tuple[Array, bool]:
        """Gives the catch-all what is like no other option, and says whether the state is familiar."""
        similarities = product(features[self.input], self.references.T)
        if self.catch_all is not None:
            share = _switch(self.least_similarity - similarities[: self.ordinary].max())
            probabilities = (1 - share) * probabilities
            probabilities[self.catch_all] += share
        return probabilities, bool(similarities.max() >= self.least_similarity)


class RareClasses(Stored):
    """Options with too few examples to be learnt. They get the states that are much closer to their `names`."""

    input: FeatureSpec
    names: StoredArray
    outcomes: StoredArray
    least_lead: float

    def adjust(self, features: Features, probabilities: Array) -> Array:
        similarities = product(features[self.input], self.names.T)
        share = _switch(self.lead(similarities, self.outcomes) - self.least_lead)
        probabilities = (1 - share) * probabilities
        probabilities[self.outcomes] += share * array_softmax(SIMILARITY_SCALE * similarities[self.outcomes])
        return probabilities

    @staticmethod
    def lead(similarities: Array, outcomes: Array) -> Any:
        """How much closer the closest of `outcomes` is than the closest of the others."""
        return similarities[..., outcomes].max(axis=-1) - np.delete(similarities, outcomes, axis=-1).max(axis=-1)


class Head(Stored):
    """`thresholds` has, for each outcome, the least probability at which it is accepted, or None for never."""

    predictor: Ensemble
    cascade: Cascade | None = None
    rare_classes: RareClasses | None = None
    out_of_distribution: OutOfDistribution | None = None
    thresholds: tuple[float | None, ...] | None = None

    @property
    def inputs(self) -> list[Input]:
        return list(dict.fromkeys([*self.first_inputs, *self.predictor.inputs]))

    @property
    def first_inputs(self) -> list[Input]:
        """Those that every state needs."""
        first = self.cascade.predictor if self.cascade else self.predictor
        guards = [guard.input for guard in (self.rare_classes, self.out_of_distribution) if guard]
        return list(dict.fromkeys([*first.inputs, *guards]))

    def is_settled(self, features: Features) -> bool:
        """Whether the features of `first_inputs` are all that `decide` needs."""
        return bool(self.cascade and self.cascade.trust(self.cascade.predictor.probabilities(features).max()) == 1)

    def decide(self, features: Features) -> Decision:
        probabilities, familiar = self._learnt(features), True
        if self.rare_classes:
            probabilities = self.rare_classes.adjust(features, probabilities)
        if self.out_of_distribution:
            probabilities, familiar = self.out_of_distribution.adjust(features, probabilities)
        if self.thresholds is None:
            return Decision(probabilities.tolist())
        threshold = self.thresholds[probabilities.argmax()]
        sure = threshold is not None and float(probabilities.max()) >= threshold
        return Decision(probabilities.tolist(), familiar and sure)

    def _learnt(self, features: Features) -> Array:
        if self.cascade is None:
            return self.predictor.probabilities(features)
        quick = self.cascade.predictor.probabilities(features)
        trust: float = self.cascade.trust(quick.max())
        return quick if trust == 1 else trust * quick + (1 - trust) * self.predictor.probabilities(features)


def means_anything_else(option: str) -> bool:
    """Whether an option's key alone makes it the catch-all, which collects unfamiliar text."""
    return bool(_ANYTHING_ELSE.fullmatch(re.sub(r"[_-]", " ", option.lower())))


def _switch(excess: float) -> float:
    return float(1 + np.tanh(excess / _FADE / 2)) / 2
