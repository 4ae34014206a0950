"""Label scores from the lists of likeliest tokens, which are all that most servers give."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.errors import ProviderError
from sayso.reads import LabelRead, Scores
from sayso.remote.calls import Position

# OpenAI writes -9999 for a token that it did not measure.
_UNMEASURED = -9000
_ROUNDING = 1e-3
# float32's resolution: a smaller remainder is rounding.
_LEAST_REMAINDER = 1e-7


@dataclass(frozen=True)
class LabelScores:
    """`mass` is the labels' measured share of all probability. The logits of `missing` labels are estimates."""

    logits: Scores
    mass: float | None
    missing: tuple[str, ...] = ()
    token_ids: dict[str, list[list[int]]] = field(default_factory=dict)


def read_top_lists(read: LabelRead, positions: Sequence[Position]) -> LabelScores | None:
    """None if no label is listed. A label of two letters may be split over the first two positions."""
    tidy = (lambda text: text) if read.prompt.exact else str.strip
    owners = {tidy(spelling): key for key, spellings in read.labels.items() for spelling in spellings}
    measured: dict[str, float] = defaultdict(float)
    # By the start of a label, the probability that went that way and was not followed to its end.
    begun: dict[str, float] = defaultdict(float)
    first = _probabilities(positions[0])
    for token, probability in first:
        if (text := tidy(token)) in owners:
            measured[owners[text]] += probability
        elif text and any(spelling.startswith(text) for spelling in owners):
            begun[text] += probability
    if (start := tidy(positions[0].token)) in begun and len(positions) > 1:
        reached = max((probability for token, probability in first if token == positions[0].token), default=0.0)
        for token, probability in _probabilities(positions[1]):
            begun[start] -= reached * probability
            if (text := start + token.rstrip()) in owners:
                measured[owners[text]] += reached * probability
    if not measured:
        return None
    missing = [key for key in read.labels if key not in measured]
    # A missing label gets an equal share of what is left, but cannot beat the last token that was listed.
    remainder = max(1 - math.fsum(probability for _, probability in first), _LEAST_REMAINDER)
    share = min(remainder / max(len(missing), 1), *(probability for _, probability in first))
    estimates = dict.fromkeys(missing, share)
    for start, probability in begun.items():
        heirs = [key for key in missing if tidy(read.labels[key][0]).startswith(start)]
        for key in heirs:
            estimates[key] += max(probability, 0.0) / len(heirs)
    logits = {key: math.log(max(measured.get(key) or estimates.get(key, 0.0), math.ulp(0))) for key in read.labels}
    return LabelScores(logits, min(1.0, math.fsum(measured.values())), tuple(missing))


def _probabilities(position: Position) -> list[tuple[str, float]]:
    if not all(logprob <= _ROUNDING for _, logprob in position.listed):
        raise ProviderError("the server sent a log-probability that is above 0, or not a number. Use another method.")
    return [(token, math.exp(logprob)) for token, logprob in position.listed if logprob > _UNMEASURED]
