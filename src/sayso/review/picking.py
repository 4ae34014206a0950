"""Active learning: which rows to show next. Those that teach most are doubtful, varied, and may have a rare answer."""

from collections.abc import Sequence

import numpy as np

from sayso.models.fitted.heads import Array


def informativeness(probabilities: Array, label_counts: Array) -> Array:
    """For one question, each row's share of what is left to learn: its margin, weighted for rare answers."""
    ranked = np.sort(np.pad(probabilities, ((0, 0), (1, 0))), axis=1)
    doubt = 1 - (ranked[:, -1] - ranked[:, -2])
    rarity = probabilities @ (1 / (label_counts + 1))
    weights: Array = np.square(doubt) * np.sqrt(rarity) + 1e-12
    return weights / float(weights.sum())


def pick(candidates: Array, labelled: Array, weights: Sequence[Array], count: int) -> list[int]:
    """Indices into `candidates`, best first. They and the `labelled` rows are embeddings.

    A row scores by its `weights`, one for each question that has a fit, and by how much closer it would bring the other
    rows to a labelled one (greedy facility location). That prefers a typical row to an outlier, and avoids near copies.
    """
    # What all the rows have in common says nothing about how they differ.
    centre = np.concatenate([candidates, labelled]).mean(axis=0)
    candidates, labelled = _unit_length(candidates - centre), _unit_length(labelled - centre)
    similarities = candidates @ candidates.T
    covered = (candidates @ labelled.T).max(axis=1, initial=0)
    weight = np.sum(weights, axis=0) if weights else 1
    picked: list[int] = []
    for _ in range(min(count, len(candidates))):
        scores = weight * np.sqrt((similarities - covered).clip(min=0).sum(axis=1))
        scores[picked] = -1
        picked.append(int(scores.argmax()))
        covered = np.maximum(covered, similarities[picked[-1]])
    return picked


def _unit_length(vectors: Array) -> Array:
    scaled: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
    return scaled
