"""Cross-validated linear models, each on one block of features."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from sayso.fitting.blending import Part, best_loss_when_scaled
from sayso.fitting.heads import Array, Head, Term, log_probabilities
from sayso.fitting.sources import Source, Vector
from sayso.readouts.shortlist import SIMILARITY_SCALE

# For features scaled to a total variance of 1. The search starts in the middle.
_STRENGTHS = (0.3, 3.0, 30.0)
_MOST_WORD_COLUMNS = 30_000


@dataclass(frozen=True)
class Labels:
    """The training rows of one question. `outcomes` indexes its `count` answers, which have an order if `ordered`."""

    outcomes: Array
    count: int
    ordered: bool

    @property
    def folds(self) -> Array:
        """Each answer's rows are dealt round the folds, so that every fold has its share."""
        folds = np.empty(len(self.outcomes), int)
        folds[np.argsort(self.outcomes, kind="stable")] = np.arange(len(folds)) % (10 if len(folds) < 300 else 5)
        return folds

    def splits(self) -> Iterator[tuple[Array, Array]]:
        folds = self.folds
        return ((np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds))


def frequency_part(labels: Labels) -> Part:
    """How common each answer is, which the other parts leave out."""

    def logs(outcomes: Array) -> Array:
        return log_probabilities((np.bincount(outcomes, minlength=labels.count) + 1) / (len(outcomes) + labels.count))

    logits = np.empty((len(labels.outcomes), labels.count))
    for train, test in labels.splits():
        logits[test] = logs(labels.outcomes[train])
    return Part(logits, Head((), logs(labels.outcomes)))


def names_part(source: Source, vectors: Sequence[Vector], names: Sequence[Vector]) -> Part:
    """How close the state is to each option's name. It needs no examples."""
    weights = SIMILARITY_SCALE * name_directions(names).T
    term = Term(source, np.arange(len(weights)), weights)
    return Part(np.stack(vectors) @ weights, Head((term,), np.zeros(len(names))), usual_weight=0.0)


def name_directions(names: Sequence[Vector]) -> Array:
    # What all the names have in common says nothing about which one fits.
    centred = np.stack(names) - np.mean(names, axis=0)
    directions: Array = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)
    return directions


def trained_part(
    source: Source, block: slice, vectors: Sequence[Vector], names: Sequence[Vector], labels: Labels
) -> Part:
    """Each of `names` is one more example of its option, in every fold. The head is the mean of the folds' models."""
    features, columns, scale, centre = _standardise([*vectors, *names], block)
    rows = len(vectors)
    targets = np.concatenate([labels.outcomes, np.arange(len(names))])

    def cross_validate(strength: float) -> tuple[float, Part]:
        logits, models = np.empty((rows, labels.count)), []
        for train, test in labels.splits():
            train = np.concatenate([train, np.arange(rows, len(targets))])
            weights, bias = _train(features[train], targets[train], labels, strength)
            logits[test] = features[test] @ weights + bias
            models.append((weights, bias))
        weights = np.mean([weights for weights, _ in models], axis=0) * scale[:, None]
        bias = np.mean([bias for _, bias in models], axis=0) - centre @ weights
        terms = (Term(source, columns, weights),) if len(columns) else ()
        return best_loss_when_scaled(logits, labels.outcomes), Part(logits, Head(terms, bias))

    low, middle, high = _STRENGTHS
    tried = [cross_validate(middle), cross_validate(high)]
    if tried[0][0] < tried[1][0]:
        tried.append(cross_validate(low))
    return min(tried, key=lambda trial: trial[0])[1]


def _train(features: Any, targets: Array, labels: Labels, strength: float) -> tuple[Array, Array]:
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
        model = LogisticRegression(C=strength, class_weight="balanced", solver="newton-cg", tol=1e-3 / strength)
        model.fit(features, targets)
    fitted = seen[1:] if len(seen) == 2 else seen  # With two classes, it gives only the second's logit.
    weights[:, fitted], bias[fitted] = model.coef_.T, model.intercept_
    return weights, bias


def _standardise(vectors: Sequence[Vector], block: slice) -> tuple[Any, Array, Array, Array]:
    """Gives `(vectors[:, columns] - centre) * scale`, then those three."""
    if sparse.issparse(vectors[0]):
        matrix = sparse.vstack(vectors, format="csr")
        columns, counts = np.unique(matrix.indices, return_counts=True)
        commonest = np.sort(np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MOST_WORD_COLUMNS)])
        columns = columns[commonest].astype(np.int64)
        matrix, centre = matrix[:, columns], np.zeros(len(columns), np.float32)
        scale = 1 + np.log(len(vectors) / counts[commonest])  # Rare words say more.
        variance = (matrix.power(2) @ scale**2).mean()
    else:
        columns = np.arange(len(vectors[0]))[block]
        matrix = np.stack([vector[block] for vector in vectors])
        centre, spread = matrix.mean(axis=0), matrix.std(axis=0)
        # A language model's columns differ in size by orders of magnitude.
        matrix, scale = matrix - centre, 1 / (spread + 0.1 * spread.mean() + 1e-6)
        variance = np.square(spread * scale).sum()
    scale = (scale / np.sqrt(max(variance, 1e-12))).astype(np.float32)
    return sparse.csr_array(matrix * scale) if sparse.issparse(matrix) else matrix * scale, columns, scale, centre
