"""The arithmetic from logits to answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sayso.core.answers import Answer, ChoiceAnswer, NoulAnswer, ScoreAnswer
from sayso.core.questions import Choice, Noul, Question, Score
from sayso.errors import BackendError, quote

Confidence = Literal["max", "jev"]


@dataclass(frozen=True)
class Decision:
    """`probabilities` follows `outcomes(question)`. Only a model with an error bound says whether it is `accepted`.

    The probabilities of the outcomes in `missing_labels` are estimates.
    """

    probabilities: list[float]
    accepted: bool | None = None
    missing_labels: tuple[str, ...] = ()


def log_sum_exp(logits: Sequence[float]) -> float:
    if any(math.isnan(logit) or logit == math.inf for logit in logits):
        raise BackendError(
            f"the model gave the label scores {quote(list(logits))}, which are not all numbers. "
            "Try precision='float32', or another model."
        )
    peak = max(logits)
    return peak if peak == -math.inf else peak + math.log(math.fsum(math.exp(logit - peak) for logit in logits))


def softmax(logits: Sequence[float]) -> list[float]:
    total = log_sum_exp(logits)
    if total == -math.inf:
        raise BackendError("the model gave every label a probability of zero. Try another model.")
    return [math.exp(logit - total) for logit in logits]


def blend(first: Sequence[float], second: Sequence[float], share_of_second: float) -> list[float]:
    return [(1 - share_of_second) * one + share_of_second * other for one, other in zip(first, second, strict=True)]


def expected_level(probabilities: Sequence[float]) -> float:
    return math.fsum(level * probability for level, probability in enumerate(probabilities))


def v1_noul(digit_probabilities: Sequence[float]) -> float:
    """Prompt v1's mapping from the digits 1 to 9 onto 0.01 to 0.99."""
    rating = expected_level(digit_probabilities) + 1
    return min(0.99, max(0.01, 0.01 + (rating / 10 - 0.1) * (0.98 / 0.8)))


def jev_choice_confidence(probabilities: Sequence[float]) -> float:
    """How far the best option stands above a uniform guess."""
    chance = 1 / len(probabilities)
    return 1.0 if chance == 1 else max(0.0, (max(probabilities) - chance) / (1 - chance))


def jev_score_confidence(probabilities: Sequence[float]) -> float:
    """One less the spread around the most probable level, relative to the spread of a uniform guess."""
    count = len(probabilities)
    if count == 1:
        return 1.0
    mode = most_probable(probabilities)
    spread = math.fsum(probability * abs(level - mode) for level, probability in enumerate(probabilities))
    uniform_spread = math.fsum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return max(0.0, 1 - spread / uniform_spread)


def most_probable(probabilities: Sequence[float]) -> int:
    """The first outcome wins an exact tie."""
    return probabilities.index(max(probabilities))


def confidence_of(question: Question, probabilities: Sequence[float], formula: Confidence) -> float:
    match formula, question:
        case "jev", Choice():
            return jev_choice_confidence(probabilities)
        case "jev", Score():
            return jev_score_confidence(probabilities)
    return max(probabilities)


def build_answer(question: Question, decision: Decision, confidence: Confidence = "max") -> Answer:
    probabilities = decision.probabilities
    extensions: dict[str, Any] = {"accepted": decision.accepted, "missing_labels": decision.missing_labels}
    match question:
        case Choice():
            return ChoiceAnswer(
                choice=list(question.criteria)[most_probable(probabilities)],
                confidence=confidence_of(question, probabilities, confidence),
                probabilities=dict(zip(question.criteria, probabilities, strict=True)),
                **extensions,
            )
        case Score():
            return ScoreAnswer(
                score=expected_level(probabilities),
                confidence=confidence_of(question, probabilities, confidence),
                legend=dict(enumerate(question.criteria)),
                probabilities=dict(enumerate(probabilities)),
                **extensions,
            )
        case Noul():
            return NoulAnswer(noul=probabilities[0], **extensions)
