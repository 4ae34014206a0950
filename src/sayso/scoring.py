"""The arithmetic from label logits to answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sayso.answers import Answer, ChoiceAnswer, NoulAnswer, ScoreAnswer
from sayso.errors import BackendError, quote
from sayso.questions import Choice, Noul, Question, Score

Confidence = Literal["max", "jev"]


@dataclass(frozen=True)
class Decision:
    """`probabilities` follows `outcomes(question)`. Only a fit with an error bound says whether it is `accepted`."""

    probabilities: list[float]
    accepted: bool | None = None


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
    mode = probabilities.index(max(probabilities))
    spread = math.fsum(probability * abs(level - mode) for level, probability in enumerate(probabilities))
    uniform_spread = math.fsum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return max(0.0, 1 - spread / uniform_spread)


def build_answer(
    question: Question, probabilities: Sequence[float], confidence: Confidence = "max", accepted: bool | None = None
) -> Answer:
    """`probabilities` follows `outcomes(question)`. The first option wins an exact tie."""
    best = max(probabilities)
    match question:
        case Choice():
            return ChoiceAnswer(
                choice=list(question.criteria)[probabilities.index(best)],
                confidence=best if confidence == "max" else jev_choice_confidence(probabilities),
                probabilities=dict(zip(question.criteria, probabilities, strict=True)),
                accepted=accepted,
            )
        case Score():
            return ScoreAnswer(
                score=expected_level(probabilities),
                confidence=best if confidence == "max" else jev_score_confidence(probabilities),
                legend=dict(enumerate(question.criteria)),
                probabilities=dict(enumerate(probabilities)),
                accepted=accepted,
            )
        case Noul():
            return NoulAnswer(noul=probabilities[0], accepted=accepted)
