"""Thresholds whose error rate is proven on held-out rows: Learn then Test, with exact binomial tests in order."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from scipy.stats import binom

from sayso.models.fitted.heads import Array
from sayso.training.dataset import MOST_HELD

RISK = 0.05
"""The chance that any bound of a fit, or of any later fit on the same rows, is certified though it does not hold."""
_STEPS = 50
# How sure a plan for more labels is to end in a certificate, if the rows so far are typical. They seldom quite are.
_POWER = 0.95
_ROUND_BOUNDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4)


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
class Evidence:
    """The answers that one bound covers: out of fold among `training_rows` rows, and among `held_rows` rows.

    The bound has to hold in each of `held`. Passing them all takes no more risk than passing one.
    """

    training: Predicted
    training_rows: int
    held: Sequence[Predicted]
    held_rows: int


@dataclass(frozen=True)
class Proof:
    """With no threshold, the counts are those of the test that failed.

    The next try is then likely to pass with `held_needed` held rows, or on these rows with the `laxer_bound`.
    """

    threshold: float | None
    accepted: int
    wrong: int
    held_needed: int | None = None
    laxer_bound: float | None = None


def risk_of(look: int, bounds: int) -> float:
    """What one of `bounds` bounds may risk on that look at the rows. Over all looks and bounds, this sums to `RISK`."""
    return RISK * 6 / (math.pi * look) ** 2 / bounds


def rows_needed(max_error: float, risk: float) -> int:
    """The fewest accepted answers that prove `max_error`, if none is wrong."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def prove(evidence: Evidence, max_error: float, risk: float, next_risk: float) -> Proof:
    """The training rows set which thresholds are tested, and in which order, before a held row is looked at."""

    def p_value(counts: tuple[int, int]) -> float:
        accepted, wrong = counts
        return float(binom.cdf(wrong, accepted, max_error))

    passed = None
    for threshold in _test_order(evidence, max_error, risk):
        counts = [held.count(threshold) for held in evidence.held]
        # Stopping at the first failure is what lets every test use the whole risk.
        if max(map(p_value, counts)) > risk:
            return passed or Proof(
                None,
                *max(counts, key=p_value),
                held_needed=_held_needed(evidence, max_error, next_risk),
                laxer_bound=_laxer_bound(evidence, max_error, next_risk),
            )
        passed = Proof(threshold, *max(counts, key=p_value))
    assert passed
    return passed


def _test_order(evidence: Evidence, max_error: float, risk: float) -> list[float]:
    """From strict to lax, starting at the one most likely to pass. A stricter one would accept too few to prove it."""
    thresholds, expected, rates = _expected_of_held_rows(evidence)
    chances = _chance_of_proof(expected, rates, max_error, risk)
    # Of near equals, the laxest, since each test on the way there is one more chance to stop short.
    first = np.flatnonzero(chances >= 0.95 * chances.max())[-1]
    return thresholds[first:]


def _laxer_bound(evidence: Evidence, max_error: float, risk: float) -> float | None:
    """From the training rows alone. A bound that was picked to suit the held rows could not be tested on them."""
    _, expected, rates = _expected_of_held_rows(evidence)
    laxer = (bound for bound in _ROUND_BOUNDS if bound > max_error)
    return next((bound for bound in laxer if _chance_of_proof(expected, rates, bound, risk).max() >= _POWER), None)


def _expected_of_held_rows(evidence: Evidence) -> tuple[list[float], Array, Array]:
    """The training rows' error curve, scaled to the number of held rows."""
    thresholds, accepted, rates = _error_curve(evidence.training)
    # A tenth is taken off, since the held rows may well have fewer above the threshold than expected.
    expected = (0.9 * accepted * evidence.held_rows / max(1, evidence.training_rows)).astype(int)
    return thresholds, expected, rates


def _held_needed(evidence: Evidence, max_error: float, risk: float) -> int | None:
    """Estimated from all the rows, since the held ones alone are too few to plan by."""
    held = max(evidence.held, key=lambda each: each.wrong.sum())
    pooled = Predicted(*map(np.concatenate, zip(astuple(evidence.training), astuple(held), strict=True)))
    return held_rows_needed(pooled, evidence.training_rows + evidence.held_rows, max_error, risk)


def held_rows_needed(answers: Predicted, among_rows: int, max_error: float, risk: float) -> int | None:
    """How many held rows are likely to prove the bound, if they are like these. None if no number will do."""
    _, accepted, rates = _error_curve(answers)
    shares = accepted / max(1, among_rows)
    for rows in np.geomspace(20, MOST_HELD, 100).astype(int):
        if _chance_of_proof((0.9 * shares * rows).astype(int), rates, max_error, risk).max() >= _POWER:
            return int(rows)
    return None


def _error_curve(rows: Predicted) -> tuple[list[float], Array, Array]:
    """Thresholds from strict to lax; for each, how many of the rows it accepts, and the error to expect of it."""
    lowest, *quantiles = np.quantile(rows.confidences if len(rows.answers) else [0.0], np.arange(_STEPS) / _STEPS)
    # However well the rows went, an answer much less sure than any of theirs is not accepted.
    thresholds = sorted({0.9 * float(lowest), *map(float, quantiles)}, reverse=True)
    # Counting alone would pick whichever threshold was lucky, so the head's own doubt has half the say.
    doubt = 1 - rows.confidences + 1e-9
    errors = (rows.wrong + doubt * rows.wrong.sum() / doubt.sum()) / 2
    is_accepted = rows.confidences >= np.array(thresholds)[:, None]
    accepted = is_accepted.sum(axis=1)
    return thresholds, accepted, ((is_accepted * errors).sum(axis=1) + 0.5) / (accepted + 1)


def _chance_of_proof(accepted: Array, rates: Array, max_error: float, risk: float) -> Array:
    allowed = np.where(accepted > 0, binom.ppf(risk, np.maximum(accepted, 1), max_error) - 1, -1)
    chances: Array = binom.cdf(allowed, accepted, rates)
    return chances
