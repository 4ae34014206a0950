"""Stacking: a weight for each part's logits and a bias for each answer, which pool and calibrate them at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from sayso.models.fitted.heads import Array, Ensemble, Input, LinearPredictor, Predictor

_FOLDS = 5
# A handful of weights and the biases need no more rows than this.
_MOST_ROWS = 2000
_LEAST_WEIGHT = 1e-3
# In logits: how far a weight, or the biases, are expected to move the answers where nothing better is known.
_USUAL_DEVIATION = 2.0


@dataclass(frozen=True)
class OutOfFold:
    """A predictor, and for each row that it was fitted to, the logits of a copy that had not seen that row.

    `usual_weight` is what such logits tend to be worth in a stack, beside a linear head's.
    """

    logits: Array
    predictor: Ensemble
    usual_weight: float = 1.0


class Part(NamedTuple):
    """Its weight has a normal prior, from which it moves only as far as the rows carry it."""

    fitted: OutOfFold
    mean: float
    deviation: float | None = None


def stack(parts: Sequence[Part], outcomes: Array, counted: Array) -> OutOfFold:
    """On the rows that all the parts cover. Only `counted` rows set the weights, and no row sets its own."""
    rows = min(len(part.fitted.logits) for part in parts)
    logits = np.stack([part.fitted.logits[:rows] for part in parts])
    spreads, answers = _spreads(logits), logits.shape[2]
    means = np.array([part.mean for part in parts])
    deviations = np.array([part.deviation or _USUAL_DEVIATION / own for part, own in zip(parts, spreads, strict=True)])

    def fit(rows: Array) -> tuple[Array, Array]:
        return _fit(logits[:, rows], outcomes[rows], means, deviations)

    used = np.flatnonzero(counted[:rows])[:_MOST_ROWS]
    stacked, folds = np.empty((rows, answers)), np.arange(rows) % _FOLDS
    for fold in range(_FOLDS):
        weights, bias = fit(used[folds[used] != fold])
        stacked[folds == fold] = np.tensordot(weights, logits[:, folds == fold], 1) + bias
    return OutOfFold(stacked, _weighted_sum([part.fitted.predictor for part in parts], *fit(used)))


def best_loss_when_scaled(logits: Array, outcomes: Array) -> float:
    """A model that is only timid, or only overconfident, loses nothing by it: stacking will correct that."""
    logits, outcomes = logits[:_MOST_ROWS], outcomes[:_MOST_ROWS]
    deviations = _USUAL_DEVIATION / _spreads(logits[None])
    weights, bias = _fit(logits[None], outcomes, np.ones(1), deviations)
    return -float(log_softmax(weights[0] * logits + bias, axis=1)[np.arange(len(outcomes)), outcomes].mean())


def _spreads(logits: Array) -> Array:
    spreads: Array = np.sqrt(logits.var(axis=2).mean(axis=1)).clip(min=0.1)
    return spreads


def _fit(logits: Array, outcomes: Array, means: Array, deviations: Array) -> tuple[Array, Array]:
    parts, rows, answers = logits.shape
    if not rows:
        return means, np.zeros(answers)
    # Each weight is fitted as a multiple of its part's spread, which keeps the optimiser's steps alike.
    spreads = _spreads(logits)
    flat = ((logits - logits.mean(axis=2, keepdims=True)) / spreads[:, None, None]).reshape(parts, -1)
    start, truth = np.concatenate([means * spreads, np.zeros(answers)]), np.eye(answers)[outcomes]
    # The more answers there are, the fewer rows each has to set its bias.
    stiffness = np.concatenate([(deviations * spreads) ** -2, np.full(answers, answers / _USUAL_DEVIATION**2)])

    def loss(values: Array) -> tuple[float, Array]:
        logs = log_softmax((values[:parts] @ flat).reshape(rows, answers) + values[parts:], axis=1)
        errors, pull = np.exp(logs) - truth, stiffness * (values - start)
        gradient = np.concatenate([flat @ errors.ravel(), errors.sum(axis=0)]) + pull
        return pull @ (values - start) / 2 - (logs * truth).sum(), gradient

    bounds = [(0, None)] * parts + [(None, None)] * answers
    values = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return values[:parts] / spreads, values[parts:]


def _weighted_sum(ensembles: Sequence[Ensemble], weights: Array, bias: Array) -> Ensemble:
    """One that got no weight drops out, and its pass with it. Members that read the same columns become one."""
    members: dict[tuple[Input, bytes], Predictor] = {}
    for ensemble, weight in zip(ensembles, weights, strict=True):
        if weight < _LEAST_WEIGHT:
            continue
        bias = bias + weight * ensemble.bias
        for member in ensemble.members:
            is_linear = isinstance(member, LinearPredictor)
            key = member.input, member.columns.tobytes() if isinstance(member, LinearPredictor) else b""
            summed: Any = weight * member.weights + (members[key].weights if key in members else 0)
            members[key] = member.model_copy(
                update={"weights": summed.astype(np.float32) if is_linear else float(summed)}
            )
    return Ensemble(members=tuple(members.values()), bias=bias)
