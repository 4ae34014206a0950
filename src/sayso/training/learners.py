"""Learners, in scikit-learn's manner: each fits a predictor to vectors and labels. Stacking joins their results."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from sayso.lm.readouts.shortlist import SIMILARITY_SCALE
from sayso.models.encoders.specs import SPARSE_ENTRY, FeatureSpec, Vector
from sayso.models.fitted.heads import (
    Array,
    Ensemble,
    LinearPredictor,
    ReadoutPredictor,
    log_probabilities,
)
from sayso.training.dataset import FEW_ROWS, Labels
from sayso.training.stacking import OutOfFold, best_loss_when_scaled

# For features scaled to a total variance of 1. The search starts in the middle.
_STRENGTHS = (0.3, 3.0, 30.0)
_MOST_WORD_COLUMNS = 30_000


class Learner(Protocol):
    def fit(self, vectors: Sequence[Vector], labels: Labels) -> OutOfFold: ...


class ClassPrior(Learner):
    """How common each answer is, which the other learners leave out. It looks at no vector."""

    def fit(self, vectors: Sequence[Vector], labels: Labels) -> OutOfFold:
        def logs(outcomes: Array) -> Array:
            counts = np.bincount(outcomes, minlength=labels.count) + 1
            return log_probabilities(counts / counts.sum())

        logits = np.empty((len(labels.outcomes), labels.count))
        for train, test in labels.splits():
            logits[test] = logs(labels.outcomes[train])
        return OutOfFold(logits, Ensemble(bias=logs(labels.outcomes)), usual_weight=0.3)


class ReadoutLearner(Learner):
    """The base model's probabilities as they are. Stacking then finds their temperature and biases."""

    def fit(self, vectors: Sequence[Vector], labels: Labels) -> OutOfFold:
        predictor = Ensemble(members=(ReadoutPredictor(),), bias=np.zeros(labels.count))
        return OutOfFold(log_probabilities(np.stack(vectors)), predictor)


@dataclass(frozen=True)
class NameSimilarity(Learner):
    """How close the state is to the embedding of each option's name. It needs no labels."""

    spec: FeatureSpec
    names: Sequence[Vector]

    def fit(self, vectors: Sequence[Vector], labels: Labels) -> OutOfFold:
        weights = SIMILARITY_SCALE * name_directions(self.names).T
        member = LinearPredictor(input=self.spec, columns=np.arange(len(weights)), weights=weights)
        predictor = Ensemble(members=(member,), bias=np.zeros(labels.count))
        return OutOfFold(np.stack(vectors) @ weights, predictor, usual_weight=0.25)


@dataclass(frozen=True)
class LinearLearner(Learner):
    """Logistic regression on one `block` of the vectors; or for ordered levels, ridge regression.

    Each of `names` is one more example of its option, in every fold. The predictor is the mean of the folds' models.
    """

    spec: FeatureSpec
    block: slice
    names: Sequence[Vector]

    def fit(self, vectors: Sequence[Vector], labels: Labels) -> OutOfFold:
        features = _standardise([*vectors, *self.names], self.block)
        low, middle, high = _STRENGTHS
        if len(labels.outcomes) < FEW_ROWS:
            # A choice would be noise, and would change the scale of the logits, which the stack's priors rely on.
            return self._cross_validate(features, labels, high)
        tried = [self._cross_validate(features, labels, strength) for strength in (middle, high)]
        losses = [best_loss_when_scaled(each.logits, labels.outcomes) for each in tried]
        if losses[0] < losses[1]:
            tried.append(self._cross_validate(features, labels, low))
            losses.append(best_loss_when_scaled(tried[-1].logits, labels.outcomes))
        return tried[np.argmin(losses)]

    def _cross_validate(self, features: _Standardised, labels: Labels, strength: float) -> OutOfFold:
        rows = len(labels.outcomes)
        targets = np.concatenate([labels.outcomes, np.arange(len(self.names))])
        logits, models = np.empty((rows, labels.count)), []
        for train, test in labels.splits():
            train = np.concatenate([train, np.arange(rows, len(targets))])
            weights, bias = fit_linear(features.matrix[train], targets[train], labels, strength)
            logits[test] = features.matrix[test] @ weights + bias
            models.append((weights, bias))
        weights = np.mean([weights for weights, _ in models], axis=0) * features.scale[:, None]
        bias = np.mean([bias for _, bias in models], axis=0) - features.centre @ weights
        member = LinearPredictor(input=self.spec, columns=features.columns, weights=weights)
        predictor = Ensemble(members=(member,) if len(features.columns) else (), bias=bias)
        return OutOfFold(logits, predictor)


def name_directions(names: Sequence[Vector]) -> Array:
    # What all the names have in common says nothing about which one fits.
    centred = np.stack(names) - np.mean(names, axis=0)
    directions: Array = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)
    return directions


def fit_linear(features: Any, targets: Array, labels: Labels, strength: float) -> tuple[Array, Array]:
    """Weights and biases. `labels` says only how many answers there are, and whether they are ordered."""
    weights, bias = np.zeros((features.shape[1], labels.count), np.float32), np.zeros(labels.count)
    seen = np.unique(targets)
    if len(seen) < 2 or not features.shape[1]:
        return weights, bias
    with warnings.catch_warnings(action="ignore"):  # Of slow convergence and many classes. The folds are the judge.
        if labels.ordered:
            # The logits -(level - estimate)² / 2 fall away on both sides of the estimate.
            line = Ridge(alpha=3 / strength).fit(features, targets)
            levels = np.arange(labels.count)
            return np.outer(line.coef_, levels).astype(np.float32), levels * line.intercept_ - levels**2 / 2
        model = LogisticRegression(alpha=1 / strength, class_weight="balanced", solver="newton-cg", tol=1e-3 / strength)
        model.fit(features, targets)
    fitted = seen[1:] if len(seen) == 2 else seen  # With two classes, it gives only the second's logit.
    weights[:, fitted], bias[fitted] = model.coef_.T, model.intercept_
    return weights, bias


class _Standardised(NamedTuple):
    """`matrix` is `(vectors[:, columns] - centre) * scale`."""

    matrix: Any
    columns: Array
    scale: Array
    centre: Array


def _standardise(vectors: Sequence[Vector], block: slice) -> _Standardised:
    if vectors[0].dtype == SPARSE_ENTRY:
        return _standardise_words(vectors)
    matrix = np.stack([vector[block] for vector in vectors])
    centre, spread = matrix.mean(axis=0), matrix.std(axis=0)
    # A language model's columns differ in size by orders of magnitude.
    scale = 1 / (spread + 0.1 * spread.mean() + 1e-6)
    scale = _for_unit_variance(scale, np.square(spread * scale).sum())
    return _Standardised((matrix - centre) * scale, np.arange(len(vectors[0]))[block], scale, centre)


def _standardise_words(vectors: Sequence[Vector]) -> _Standardised:
    """Keeps the commonest of the columns that occur more than once."""
    entries, row_starts = np.concatenate(vectors), np.cumsum([0, *map(len, vectors)])
    columns, positions, counts = np.unique(entries["column"], return_inverse=True, return_counts=True)
    matrix = sparse.csr_array((entries["value"].copy(), positions, row_starts), shape=(len(vectors), len(columns)))
    most_kept = min((counts > 1).sum(), _MOST_WORD_COLUMNS)
    kept = np.sort(np.argsort(-counts, kind="stable")[:most_kept])
    matrix = matrix[:, kept]
    scale = 1 + np.log(len(vectors) / counts[kept])  # Rare words say more.
    scale = _for_unit_variance(scale, (matrix.power(2) @ scale**2).mean())
    centre = np.zeros(len(kept), np.float32)
    return _Standardised(sparse.csr_array(matrix * scale), columns[kept].astype(np.int64), scale, centre)


def _for_unit_variance(scale: Array, variance: float) -> Array:
    scaled: Array = scale / np.sqrt(max(variance, 1e-12))
    return scaled.astype(np.float32)
