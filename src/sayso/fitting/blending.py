"""Joins out-of-fold predictions into one calibrated prediction: a weight for each part, and a bias for each answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from sayso.fitting.heads import Array, Head, Term
from sayso.fitting.sources import Source

_FOLDS = 5
# A handful of weights and the biases need no more rows than this.
_MOST_ROWS = 2000
_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class Part:
    """`logits` has a row for each of the first training rows, from a model that had not seen that row.

    With few rows, the part's weight in a blend stays near `usual_weight`, shared among the parts.
    """

    logits: Array
    head: Head
    usual_weight: float = 1.0


def blend(parts: Sequence[Part], outcomes: Array, counted: Array) -> Part:
    """On the rows that all the parts cover. Only `counted` rows set the weights, and no row sets its own."""
    rows = min(len(part.logits) for part in parts)
    logits = np.stack([part.logits[:rows] for part in parts])
    usual = np.array([part.usual_weight for part in parts])
    usual /= max(1, usual.sum())
    used = np.flatnonzero(counted[:rows])[:_MOST_ROWS]
    weights, bias = _fit(logits[:, used], outcomes[used], usual)
    blended, folds = np.empty(logits.shape[1:]), np.arange(rows) % _FOLDS
    for fold in range(_FOLDS):
        others = used[folds[used] != fold]
        fold_weights, fold_bias = _fit(logits[:, others], outcomes[others], usual)
        blended[folds == fold] = np.tensordot(fold_weights, logits[:, folds == fold], 1) + fold_bias
    return Part(blended, _sum_heads([part.head for part in parts], weights, bias))


def best_loss_when_scaled(logits: Array, outcomes: Array) -> float:
    """A model that is only timid, or only overconfident, loses nothing by it: a blend will correct that."""
    logits, outcomes = logits[:_MOST_ROWS], outcomes[:_MOST_ROWS]
    weights, bias = _fit(logits[None], outcomes, np.ones(1))
    return -float(log_softmax(weights[0] * logits + bias, axis=1)[np.arange(len(outcomes)), outcomes].mean())


def _fit(logits: Array, outcomes: Array, usual: Array) -> tuple[Array, Array]:
    parts, rows, answers = logits.shape
    if not rows:
        return usual, np.zeros(answers)
    logits = logits - logits.mean(axis=2, keepdims=True)
    # Each weight is fitted as a multiple of its part's spread, so that one prior suits them all.
    spread = np.sqrt(np.square(logits).mean(axis=(1, 2))).clip(min=0.1)
    start = np.concatenate([usual * spread, np.zeros(answers)])
    # The more answers there are, the fewer rows each has to set its bias.
    stiffness = np.concatenate([np.full(parts, 0.25), np.full(answers, answers / 4)])
    flat, truth = (logits / spread[:, None, None]).reshape(parts, -1), np.eye(answers)[outcomes]

    def loss(values: Array) -> tuple[float, Array]:
        logs = log_softmax((values[:parts] @ flat).reshape(rows, answers) + values[parts:], axis=1)
        errors, pull = np.exp(logs) - truth, stiffness * (values - start)
        gradient = np.concatenate([flat @ errors.ravel(), errors.sum(axis=0)]) + pull
        return pull @ (values - start) / 2 - (logs * truth).sum(), gradient

    bounds = [(0, None)] * parts + [(None, None)] * answers
    values = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return values[:parts] / spread, values[parts:]


def _sum_heads(heads: Sequence[Head], weights: Array, bias: Array) -> Head:
    """A part that got no weight drops out, and its pass with it."""
    terms: dict[tuple[Source, bytes], Term] = {}
    readout_weight = 0.0
    for head, weight in zip(heads, weights, strict=True):
        if weight < _LEAST_WEIGHT:
            continue
        bias = bias + weight * head.bias
        readout_weight += float(weight * head.readout_weight)
        for term in head.terms:
            key = term.source, term.columns.tobytes()
            summed = weight * term.weights + (terms[key].weights if key in terms else 0)
            terms[key] = Term(term.source, term.columns, summed.astype(np.float32))
    return Head(tuple(terms.values()), bias, readout_weight)
