"""Thresholds whose error rate is proven on held-out rows: Learn then Test, with exact binomial tests in order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import binom

from sayso.config import EVERY_ANSWER, MaxError
from sayso.core.questions import Question, outcomes
from sayso.data.labelled import parse_label
from sayso.errors import InvalidRequestError, located, quote, suggest
from sayso.models.fitted.heads import Array

Bounds = dict[int | None, float]
"""By an answer's index, and under None for all the others."""

_LEAST_RATE = 1e-4
RISK = 0.05
"""The chance that any of a question's bounds is certified though it does not hold."""
_STEPS = 50


def parse_bounds(max_error: MaxError | None, questions: Mapping[str, Question]) -> dict[str, Bounds]:
    """A key is `*`, a question's id, an answer, or `question:answer`. The more specific wins."""
    given = max_error if isinstance(max_error, Mapping | None) else {EVERY_ANSWER: max_error}
    bounds: dict[str, Bounds] = {key: {} for key in questions}
    with located("max_error"):
        for target, rate in sorted((given or {}).items(), key=lambda item: item[0] != EVERY_ANSWER):
            if isinstance(rate, bool) or not isinstance(rate, int | float) or not _LEAST_RATE <= rate < 1:
                raise InvalidRequestError(
                    f"got {quote(rate)}. Give a rate from {_LEAST_RATE} to under 1, such as 0.05."
                )
            for key, answer in _targets(str(target), questions):
                bounds[key][answer] = rate
    for key, own in bounds.items():
        if len(own) > len(outcomes(questions[key])):
            del own[None]  # Every answer has a bound of its own.
    return bounds


def _targets(target: str, questions: Mapping[str, Question]) -> list[tuple[str, int | None]]:
    if target == EVERY_ANSWER:
        return [(key, None) for key in questions]
    found: list[tuple[str, int | None]] = [(target, None)] if target in questions else []
    for key, question in questions.items():
        try:
            found.append((key, outcomes(question).index(parse_label(question, target.removeprefix(f"{key}:")))))
        except InvalidRequestError:
            continue
    if len(found) > 1:
        raise InvalidRequestError(
            f"{quote(target)} could mean more than one thing. Name its question, as in '{found[-1][0]}:{target}'."
        )
    if not found:
        known = [*questions, *(answer for question in questions.values() for answer in outcomes(question))]
        raise InvalidRequestError(
            f"{quote(target)} is no question and no answer. {suggest(target, dict.fromkeys(known))}"
        )
    return found


@dataclass(frozen=True)
class Predicted:
    """For each row, the answer given, its probability, and whether it was wrong."""

    answers: Array
    confidences: Array
    wrong: Array

    @classmethod
    def of(cls, probabilities: Array, labels: Array) -> Self:
        answers = probabilities.argmax(axis=1)
        return cls(answers, probabilities.max(axis=1), answers != labels)

    def where(self, kept: Array) -> Self:
        return type(self)(self.answers[kept], self.confidences[kept], self.wrong[kept])

    def count(self, threshold: float) -> tuple[int, int]:
        """How many are accepted at `threshold`, and how many of those are wrong."""
        accepted = self.confidences >= threshold
        return int(accepted.sum()), int(self.wrong[accepted].sum())


@dataclass(frozen=True)
class Proof:
    """Of one bound, set for `answer` or for the rest, which covers `answers`.

    With no threshold, the counts are those of the test that failed.
    """

    answer: int | None
    answers: list[int]
    max_error: float
    threshold: float | None
    accepted: int
    wrong: int
    accepted_needed: int | None


def rows_needed(max_error: float, bounds: int = 1) -> int:
    """The fewest accepted answers that prove `max_error`, if none is wrong."""
    return math.ceil(math.log(RISK / bounds) / math.log1p(-max_error))


def certify(
    bounds: Mapping[int | None, float], count: int, training: Predicted, held: Predicted, held_rows: int
) -> list[Proof]:
    """`bounds` has a rate for single answers, and under None for the rest of the `count` answers together.

    `training` is out of fold. It sets which thresholds are tested, and in which order, before `held` is looked at.
    """
    proofs = []
    for answer, max_error in bounds.items():
        answers = [each for each in range(count) if each not in bounds] if answer is None else [answer]
        scale = held_rows / max(1, len(training.answers))
        earlier, unseen = (rows.where(np.isin(rows.answers, answers)) for rows in (training, held))
        risk = RISK / len(bounds)
        thresholds = _test_order(earlier, scale, max_error, risk)
        passed = None
        for threshold in thresholds:
            # Stopping at the first failure is what lets every test use the whole risk.
            if not _proves(*unseen.count(threshold), max_error, risk):
                break
            passed = threshold
        accepted, wrong = unseen.count(thresholds[0] if passed is None else passed)
        needed = None if passed is not None else _accepted_needed(accepted, wrong, max_error, risk)
        proofs.append(Proof(answer, answers, max_error, passed, accepted, wrong, needed))
    return proofs


def _proves(accepted: int, wrong: int, max_error: float, risk: float) -> bool:
    return bool(binom.cdf(wrong, accepted, max_error) <= risk)


def _test_order(training: Predicted, scale: float, max_error: float, risk: float) -> list[float]:
    """From strict to lax, starting at the one most likely to pass. A stricter one would accept too few to prove it."""
    lowest, *quantiles = np.quantile(
        training.confidences if len(training.answers) else [0.0], np.arange(_STEPS) / _STEPS
    )
    # However well the rows went, an answer much less sure than any of theirs is not accepted.
    thresholds = sorted({0.9 * float(lowest), *map(float, quantiles)}, reverse=True)
    doubt = 1 - training.confidences + 1e-9
    spread = doubt * training.wrong.sum() / doubt.sum()

    def chance(threshold: float) -> float:
        accepted, wrong = training.count(threshold)
        # Counting alone would pick whichever threshold was lucky, so the head's own doubt has half the say.
        errors = (wrong + spread[training.confidences >= threshold].sum()) / 2
        # A tenth is taken off, since the held rows may well have fewer above the threshold than expected.
        expected = int(0.9 * accepted * scale)
        allowed = binom.ppf(risk, expected, max_error) - 1 if expected else -1
        return float(binom.cdf(allowed, expected, (errors + 0.5) / (accepted + 1)))

    # Of near equals, the laxest, since each test on the way there is one more chance to stop short.
    chances = np.array(list(map(chance, thresholds)))
    first = np.flatnonzero(chances >= 0.95 * chances.max())[-1]
    return thresholds[first:]


def _accepted_needed(accepted: int, wrong: int, max_error: float, risk: float) -> int | None:
    """How many accepted answers would prove the bound at the rate seen, or None if that rate is too high."""
    rate = wrong / max(1, accepted)
    sizes = np.arange(accepted + 1, math.ceil(100 / max_error) + accepted)
    enough = sizes[binom.cdf(np.floor(rate * sizes), sizes, max_error) <= risk]
    return int(enough[0]) if len(enough) else None
