"""Fits a linear head by logistic regression, with a strong L2 penalty, since it has to serve unseen tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from sayso.lm.heads import Array, LinearHead

_L2 = 3.5e-4
_MOST_ITERATIONS = 60
# Options compete in a softmax. Each is also judged alone, so that its logit says whether it fits at all.
_WEIGHT_OF_AN_OPTION_ALONE = 0.3


@dataclass(frozen=True)
class Sample:
    """The hidden states of each answer that is scored, and whether each is right. A noul has one, for yes."""

    hidden_states: Array
    is_right: Sequence[bool]


class Regression:
    """Holds the samples once, standardised, for as many fits as there are folds."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        stacked = np.concatenate([sample.hidden_states for sample in samples])
        self._shape = stacked.shape[1:]
        self._features = stacked.reshape(len(stacked), -1)
        self._mean = self._features.mean(axis=0)
        self._features -= self._mean
        # Rows then have a length of about 1, so one penalty suits any model and any number of layers.
        variance = np.einsum("ij,ij->j", self._features, self._features) / len(stacked)
        self._scale = np.sqrt((variance + 1e-3 * variance.mean() + 1e-20) * len(variance))
        self._features /= self._scale
        self._targets = np.concatenate([sample.is_right for sample in samples]).astype(np.float64)
        self._sizes = np.array([len(sample.is_right) for sample in samples])
        self._starts = np.cumsum(self._sizes) - self._sizes

    def fit(self, sample_weights: Sequence[float]) -> LinearHead:
        """A sample of weight 0 is left out."""
        row_weights = np.repeat(np.divide(sample_weights, sum(sample_weights)), self._sizes)
        start = np.zeros(self._features.shape[1] + 1)
        options = {"maxiter": _MOST_ITERATIONS}
        found = minimize(self._loss, start, (row_weights,), method="L-BFGS-B", jac=True, options=options).x
        weights = (found[:-1] / self._scale).astype(np.float32)
        return LinearHead(weights.reshape(self._shape), float(found[-1] - weights @ self._mean))

    def _loss(self, parameters: NDArray[Any], row_weights: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        weights, targets = parameters[:-1], self._targets
        logits = (self._features @ weights.astype(np.float32)).astype(np.float64) + parameters[-1]
        losses, slopes = np.logaddexp(0, logits) - targets * logits, expit(logits) - targets
        if self._sizes.max() > 1:
            log_shares = logits - np.repeat(np.logaddexp.reduceat(logits, self._starts), self._sizes)
            losses = _WEIGHT_OF_AN_OPTION_ALONE * losses - targets * log_shares
            slopes = _WEIGHT_OF_AN_OPTION_ALONE * slopes + np.exp(log_shares) - targets
        slopes *= row_weights
        gradient = slopes.astype(np.float32) @ self._features + _L2 * weights
        return float(row_weights @ losses + _L2 / 2 * weights @ weights), np.append(gradient, slopes.sum())
