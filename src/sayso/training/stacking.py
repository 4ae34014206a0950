"""Stacking: a weight for each part's logits and a bias for each answer, which pool and calibrate them at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax

from sayso.models.encoders.specs import FeatureSpec
from sayso.models.fitted.heads import Array, Ensemble, Input, LinearPredictor, Predictor

_FOLDS = 5
# A handful of weights and the biases need no more rows than this.
_MOST_ROWS = 2000
_LEAST_WEIGHT = 1e-3
# In logits: how far a weight, or the biases, are expected to move the answers where nothing better is known.
_USUAL_DEVIATION = 2.0
# Of unit vectors. Rows that are nearly alike say little about the texts that will come.
_LEAST_EMBEDDING_SPREAD = 0.3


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


@dataclass(frozen=True)
class Offset:
    """What is added to the weighted parts: a bias for each answer, and a linear head on the rows' `vectors`.

    Both have a normal prior around zero, so the head learns only what the parts get wrong. Deviations are in logits.
    """

    bias_deviation: float = _USUAL_DEVIATION
    vectors: Mapping[FeatureSpec, Array] = field(default_factory=dict)
    head_deviation: float = 0.0


class _Design:
    """An offset as a `matrix` with a line for each row, whose coefficients have a standard normal prior."""

    def __init__(self, offset: Offset, rows: int, answers: int) -> None:
        self._widths = {spec: vectors.shape[1] for spec, vectors in offset.vectors.items()}
        joined = np.hstack([np.empty((rows, 0)), *(vectors[:rows] for vectors in offset.vectors.values())])
        self._centre = joined.mean(axis=0)
        # The rows span far fewer directions than an embedding has, and the head can learn along no others.
        _, lengths, directions = np.linalg.svd(joined - self._centre, full_matrices=False)
        spread = max(float(np.sqrt(np.square(lengths).sum() / rows)), _LEAST_EMBEDDING_SPREAD)
        self._directions = directions.T * offset.head_deviation / spread
        # The more answers there are, the fewer rows each has to set its bias.
        self._constant = offset.bias_deviation / np.sqrt(answers)
        self.matrix = np.hstack([np.full((rows, 1), self._constant), (joined - self._centre) @ self._directions])

    def predictor(self, coefficients: Array) -> Ensemble:
        weights = self._directions @ coefficients[1:]
        blocks = np.split(weights.astype(np.float32), np.cumsum(list(self._widths.values()), dtype=int)[:-1])
        members = tuple(
            LinearPredictor(input=spec, columns=np.arange(len(block)), weights=block)
            for spec, block in zip(self._widths, blocks, strict=False)
        )
        return Ensemble(members=members, bias=self._constant * coefficients[0] - self._centre @ weights)


def stack(parts: Sequence[Part], offset: Offset, outcomes: Array, counted: Array) -> OutOfFold:
    """On the rows that all the parts cover. Only `counted` rows set the weights, and no row sets its own."""
    rows = min(len(part.fitted.logits) for part in parts)
    logits = np.stack([part.fitted.logits[:rows] for part in parts])
    spreads, answers = _spreads(logits), logits.shape[2]
    means = np.array([part.mean for part in parts])
    deviations = np.array([part.deviation or _USUAL_DEVIATION / own for part, own in zip(parts, spreads, strict=True)])
    design = _Design(offset, rows, answers)

    def fit(rows: Array) -> tuple[Array, Array]:
        return _fit(logits[:, rows], design.matrix[rows], outcomes[rows], means, deviations)

    used = np.flatnonzero(counted[:rows])[:_MOST_ROWS]
    stacked, folds = np.empty((rows, answers)), np.arange(rows) % _FOLDS
    for fold in range(_FOLDS):
        (weights, coefficients), own = fit(used[folds[used] != fold]), folds == fold
        stacked[own] = np.tensordot(weights, logits[:, own], 1) + design.matrix[own] @ coefficients
    weights, coefficients = fit(used)
    predictors = [*(part.fitted.predictor for part in parts), design.predictor(coefficients)]
    return OutOfFold(stacked, _weighted_sum(predictors, np.append(weights, 1.0)))


def best_loss_when_scaled(logits: Array, outcomes: Array) -> float:
    """A model that is only timid, or only overconfident, loses nothing by it: stacking will correct that."""
    logits, outcomes = logits[:_MOST_ROWS], outcomes[:_MOST_ROWS]
    deviations, design = _USUAL_DEVIATION / _spreads(logits[None]), _Design(Offset(), *logits.shape).matrix
    weights, coefficients = _fit(logits[None], design, outcomes, np.ones(1), deviations)
    logs = log_softmax(weights[0] * logits + design @ coefficients, axis=1)
    return -float(logs[np.arange(len(outcomes)), outcomes].mean())


def _spreads(logits: Array) -> Array:
    spreads: Array = np.sqrt(logits.var(axis=2).mean(axis=1)).clip(min=0.1)
    return spreads


def _fit(logits: Array, design: Array, outcomes: Array, means: Array, deviations: Array) -> tuple[Array, Array]:
    """The parts' weights, and the design's coefficients."""
    parts, rows, answers = logits.shape
    coefficients = np.zeros((design.shape[1], answers))
    if not rows:
        return means, coefficients
    # Each weight is fitted as a multiple of its part's spread, which keeps the optimiser's steps alike.
    spreads = _spreads(logits)
    flat = ((logits - logits.mean(axis=2, keepdims=True)) / spreads[:, None, None]).reshape(parts, -1)
    start, truth = np.concatenate([means * spreads, coefficients.ravel()]), np.eye(answers)[outcomes]
    stiffness = np.concatenate([(deviations * spreads) ** -2, np.ones(coefficients.size)])

    def loss(values: Array) -> tuple[float, Array]:
        summed = (values[:parts] @ flat).reshape(rows, answers) + design @ values[parts:].reshape(-1, answers)
        logs = log_softmax(summed, axis=1)
        errors, pull = np.exp(logs) - truth, stiffness * (values - start)
        gradient = np.concatenate([flat @ errors.ravel(), (design.T @ errors).ravel()]) + pull
        return pull @ (values - start) / 2 - (logs * truth).sum(), gradient

    bounds = Bounds(np.concatenate([np.zeros(parts), np.full(coefficients.size, -np.inf)]))
    values = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return values[:parts] / spreads, values[parts:].reshape(-1, answers)


def _weighted_sum(ensembles: Sequence[Ensemble], weights: Array) -> Ensemble:
    """One that got no weight drops out, and its pass with it. Members that read the same columns become one."""
    members: dict[tuple[Input, bytes], Predictor] = {}
    bias = np.zeros(len(ensembles[0].bias))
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
